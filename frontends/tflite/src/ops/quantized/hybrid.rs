//! Quantized operands of operators that give floats.

use tosac_middle::tosa::ops::BlockWeights;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Tensor, ensure};

use super::format::{formats, parameters};
use crate::file::schema::{Blocks, TensorInfo};
use crate::node::{Node, Operand};
use crate::ops::Lowering::One;
use crate::ops::Table;
use crate::ops::indexing::checked_indices;

/// Operators that give floats, and read their quantized operands themselves.
pub const HYBRID: Table = &[("EMBEDDING_LOOKUP", One(embedding_lookup))];

/// Operators on floats that take symmetric weights. Old files label these `u8`, though they are signed.
const TAKE_WEIGHTS: &[&str] = &[
    "BATCH_MATMUL",
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    "BIDIRECTIONAL_SEQUENCE_RNN",
    "CONV_2D",
    "DEPTHWISE_CONV_2D",
    "FULLY_CONNECTED",
    "LSTM",
    "RNN",
    "SVDF",
    "TRANSPOSE_CONV",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    "UNIDIRECTIONAL_SEQUENCE_RNN",
];

pub fn has_hybrid_form(name: &str) -> bool {
    TAKE_WEIGHTS.contains(&name) || matches!(name, "DEQUANTIZE" | r#"custom "TFLite_Detection_PostProcess""#)
}

/// Replaces the quantized operands of an operator that gives floats by their real values.
pub fn dequantize_operands(b: &mut Builder, n: &mut Node, name: &str) -> Result<()> {
    for position in (0..n.operands.len()).filter(|_| has_hybrid_form(name)) {
        if n.input_info(position).is_ok_and(TensorInfo::is_quantized) {
            let codes = Codes::read(b, n, position, TAKE_WEIGHTS.contains(&name))?;
            if (name, position) == ("FULLY_CONNECTED", 1) {
                n.block_weights = codes.for_rounded_input(b)?;
            }
            n.operands[position] = Some(Operand::Tensor(codes.real(b)?));
        }
    }
    Ok(())
}

/// Dequantizes only the rows that it picks.
fn embedding_lookup(b: &mut Builder, n: &Node) -> Result<Value> {
    let (rows, mut table) = (checked_indices(b, n.input(0)?)?, Codes::read(b, n, 1, true)?);
    table.elements = ops::gather(b, table.elements, rows, 0, 0)?;
    for parameter in [&mut table.scales, &mut table.zero_points] {
        if b.rank(*parameter) > 0 && b.dim(*parameter, 0) != Expr::ONE {
            *parameter = ops::gather(b, *parameter, rows, 0, 0)?;
        }
    }
    table.real(b)
}

/// The integers of an operand, with scales and zero points that broadcast over them.
#[derive(Clone, Copy)]
struct Codes {
    elements: Value,
    scales: Value,
    zero_points: Value,
    /// The width of an element, if each byte holds several.
    packed_bits: Option<usize>,
    /// Whether the last axis is split into blocks and their elements.
    is_blocked: bool,
}

impl Codes {
    fn read(b: &mut Builder, n: &Node, position: usize, are_weights: bool) -> Result<Self> {
        let (mut elements, tensor) = (n.input(position)?, n.input_info(position)?);
        let is_mislabelled = are_weights && b.dtype(elements) == DType::U8;
        if is_mislabelled {
            elements = b.cast(elements, DType::I8)?;
        }
        let codes = match tensor.blocks()? {
            Some(blocks) => Self::by_blocks(b, n, elements, &blocks)
                .map_err(|cause| cause.within(format_args!("tensor {:?}", tensor.name)))?,
            None => {
                let mut formats = formats(tensor)?;
                formats.iter_mut().filter(|_| is_mislabelled).for_each(|format| format.zero_point = 0);
                let [scales, zero_points] = parameters(b, elements, tensor, &formats)?;
                Self { elements, scales, zero_points, packed_bits: None, is_blocked: false }
            }
        };
        codes.kept_packed(b, n, tensor)
    }

    fn by_blocks(b: &mut Builder, n: &Node, matrix: Value, stated: &Blocks) -> Result<Self> {
        ensure!(b.rank(matrix) == 2, "only a matrix can be quantized by blocks");
        let ([rows, depth], size) = ([0, 1].map(|axis| b.dim(matrix, axis)), stated.size()?);
        let blocks = depth / size;
        ensure!(blocks * size == depth, "its rows of {depth} do not divide into blocks of {size}");
        let scales = n.constant(b, stated.scales)?;
        let fits = scales.dtype().is_float() && Expr::from(scales.len()) == rows * blocks;
        ensure!(fits, "it needs {} scales of a float type", rows * blocks);
        // Old converters leave the index at 0 where there are none.
        if stated.zero_points > 0 {
            let are_zero = n.constant(b, stated.zero_points)?.scalars().all(|point| point.to_f64() == 0.0);
            ensure!(are_zero, "its blocks have zero points other than 0, which is not supported");
        }
        let scales = b.constant(scales);
        let scales = b.reshape(scales, &[rows, blocks, Expr::ONE])?;
        let (elements, scales) = (b.reshape(matrix, &[rows, blocks, size.into()])?, b.cast(scales, DType::F32)?);
        Ok(Self { elements, scales, zero_points: b.scalar(0f32), packed_bits: None, is_blocked: true })
    }

    /// A large matrix of less than a byte for each element is read from the file's own layout.
    fn kept_packed(self, b: &mut Builder, n: &Node, tensor: &TensorInfo) -> Result<Self> {
        let (Some(bits), Some(mut shape)) = (tensor.packed_bits(), b.ty(self.elements).static_shape()) else {
            return Ok(self);
        };
        let is_large = tensor.shape.len() == 2 && shape.iter().product::<usize>() > ops::MOST_UNPACKED;
        let Some(last) = shape.last_mut().filter(|last| is_large && last.is_multiple_of(8 / bits)) else {
            return Ok(self);
        };
        *last /= 8 / bits;
        // Flipping its sign bit makes a field unsigned, which is quicker to unpack.
        let (middle, bytes) = (1 << (bits - 1), n.model.data(tensor));
        let signs = u8::MAX / (2 * middle - 1) * middle;
        b.budget.spend_on(&[bytes.len()])?;
        let elements = b.constant(Tensor::from_vec(shape, bytes.iter().map(|byte| byte ^ signs).collect())?);
        let zero_points = b.binary_scalar(Binary::Add, self.zero_points, middle.into())?;
        Ok(Self { elements, zero_points, packed_bits: Some(bits), ..self })
    }

    /// TFLite itself rounds the input of such a layer to bytes. A small one gains nothing from that.
    fn for_rounded_input(self, b: &mut Builder) -> Result<Option<BlockWeights>> {
        let (bits, shape) = (self.packed_bits.unwrap_or(8), b.ty(self.elements).static_shape().unwrap_or_default());
        let (rows, blocks, bytes) = match shape[..] {
            [rows, bytes] if b.rank(self.scales) < 2 || b.dim(self.scales, 1) == Expr::ONE => (rows, 1, bytes),
            [rows, blocks, bytes] if self.is_blocked => (rows, blocks, bytes),
            _ => return Ok(None),
        };
        let length = bytes * 8 / bits;
        if rows * blocks * length <= ops::MOST_UNPACKED
            || !BlockWeights::suit(length)
            || b.dtype(self.elements).bytes() > 1
            || !b.is_constant(self.elements)
        {
            return Ok(None);
        }
        let (mut codes, mut zero_points) =
            (b.reshape(self.elements, &[rows, blocks, bytes].map(Expr::from))?, self.zero_points);
        if b.dtype(codes) == DType::I8 {
            let unsigned = b.require_constant(codes)?.bytes().iter().map(|byte| byte ^ 0x80).collect();
            (codes, zero_points) = (
                b.weight(Tensor::from_vec(vec![rows, blocks, bytes], unsigned)?),
                b.binary_scalar(Binary::Add, zero_points, 128.0)?,
            );
        }
        let scales = if self.is_blocked { b.squeeze(self.scales, 2)? } else { self.scales };
        BlockWeights::of(b, bits, codes, scales, zero_points)
    }

    fn real(self, b: &mut Builder) -> Result<Value> {
        let codes = self.packed_bits.map_or(Ok(self.elements), |bits| ops::unpacked(b, self.elements, bits))?;
        (if self.is_blocked { ops::dequantize_blocks } else { ops::dequantize })(
            b,
            codes,
            self.scales,
            self.zero_points,
        )
    }
}
