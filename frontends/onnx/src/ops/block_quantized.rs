//! ONNX Runtime's operators on weights of a few bits, which have a scale for each block. The codes stay packed.

use tosac_middle::tosa::ops::BlockWeights;
use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Tensor, bail, ensure};

use super::Convert::{One, Typed};
use super::Table;
use super::quantization::per_block;
use super::support::{dims, rank_from};
use crate::graph::{Importer, Operand};
use crate::narrow;
use crate::node::Node;
use crate::quantized::{Grid, Scaled};

pub const MICROSOFT: Table =
    &[("GatherBlockQuantized", Typed(gather)), ("MatMulBnb4", One(matmul_bnb4)), ("MatMulNBits", One(matmul_n_bits))];

/// What the codes of bitsandbytes' 4-bit float stand for, in twelfths. The upper eight are their negatives.
const FLOAT4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// QLoRA's NormalFloat4: quantiles of the normal distribution.
const NORMAL_FLOAT4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// How rows of weights are stored: as unsigned codes, several in a byte, with the lowest bits first.
#[derive(Clone, Copy)]
pub struct Blocks {
    pub bits: usize,
    /// The number of codes that share a scale.
    pub size: usize,
}

pub fn code_bits(n: &Node, attribute: &str) -> Result<usize> {
    let bits = n.or(attribute, 4)?;
    ensure!([2, 4, 8].contains(&bits), "its weights must have 2, 4 or 8 bits, not {bits}");
    Ok(bits)
}

fn block_size(size: usize) -> Result<usize> {
    ensure!(size >= 4 && size.is_power_of_two(), "its block_size, {size}, must be a power of two from 4 on");
    Ok(size)
}

impl Blocks {
    /// One zero point for each of the `scales`, or one for all. The given ones are floats, or packed along each row.
    pub fn zero_points(self, b: &mut Builder, given: Option<Value>, scales: Value) -> Result<Value> {
        let (mut shape, last) = (b.shape(scales), rank_from(b, scales, 1)? - 1);
        match given {
            None => Ok(b.scalar(1 << (self.bits - 1))),
            Some(plain) if b.dtype(plain).is_float() => b.reshape(plain, &shape),
            Some(packed) => {
                shape[last] = (shape[last] * self.bits).ceil_div(8);
                let packed = b.reshape(packed, &shape)?;
                let padded = ops::unpacked(b, packed, self.bits)?;
                b.slice_axis(padded, last, Expr::ZERO, b.dim(scales, last))
            }
        }
    }

    /// A small matrix gains nothing from bytes. Zero points that are floats need not be whole.
    fn for_rounded_input(
        self,
        b: &mut Builder,
        packed: Value,
        scales: Value,
        zero_points: Value,
    ) -> Result<Option<BlockWeights>> {
        let is_large = !(b.ty(scales).elements() * self.size).is_at_most(ops::MOST_UNPACKED);
        if !is_large || !BlockWeights::suit(self.size) || b.dtype(zero_points).is_float() {
            return Ok(None);
        }
        let codes = b.reshape(packed, &[&b.shape(scales)[..], &[(self.size * self.bits / 8).into()]].concat())?;
        BlockWeights::of(b, self.bits, codes, scales, zero_points)
    }

    /// The rows that `packed` stands for, in whole blocks. `scales` is `[rows.., blocks]`.
    pub fn dequantize(self, b: &mut Builder, packed: Value, scales: Value, zero_points: Value) -> Result<Value> {
        let shape = b.shape(scales);
        let packed = b.reshape(packed, &[&shape[..], &[(self.size * self.bits / 8).into()]].concat())?;
        let integers = ops::unpacked(b, packed, self.bits)?;
        let grid = Grid { scale: scales, zero_point: zero_points, dtype: DType::U8 };
        let grid = grid.map(b, |b, parameter| b.unsqueeze(parameter, shape.len()))?;
        ops::dequantize_blocks(b, integers, grid.scale, grid.zero_point)
    }
}

/// Floats times weights that are packed by column.
fn matmul_n_bits(b: &mut Builder, n: &Node) -> Result<Value> {
    // The least accuracy that will do. Float32 is the highest, and serves for all but bytes.
    let may_round_input = n.or("accuracy_level", 0i64)? == 4;
    n.only_default("weight_prepacked", 0)?;
    let (depth, columns): (usize, usize) = (n.required("K")?, n.required("N")?);
    let blocks = Blocks { bits: code_bits(n, "bits")?, size: block_size(n.required("block_size")?)? };
    let scales = b.reshape(n.input(2)?, &[columns, depth.div_ceil(blocks.size)].map(Expr::from))?;
    let zero_points = blocks.zero_points(b, n.optional(3), scales)?;
    let weights = match n.optional(4).filter(|&groups| !is_in_order(b, groups, blocks.size)) {
        None if may_round_input
            && let Some(weights) = blocks.for_rounded_input(b, n.input(1)?, scales, zero_points)? =>
        {
            let x = n.input(0)?;
            ensure!(b.dtype(x) == DType::F32, "it cannot take {}", b.ty(x));
            let last = rank_from(b, x, 1)? - 1;
            b.require_equal(b.dim(x, last), depth.into(), "the input's last extent and K")?;
            let product = ops::rounded_product(b, x, weights)?;
            return ops::plus_optional(b, product, n.optional(5));
        }
        None => {
            let whole_blocks = blocks.dequantize(b, n.input(1)?, scales, zero_points)?;
            b.slice_axis(whole_blocks, 1, Expr::ZERO, depth.into())?
        }
        // GPTQ may put any position of a column into any block.
        Some(groups) => {
            let [_] = dims(b, groups)?;
            let bytes = b.dim(scales, 1) * (blocks.size * blocks.bits / 8);
            let packed = b.reshape(n.input(1)?, &[columns.into(), bytes])?;
            let (codes, groups) =
                (ops::unpacked(b, packed, blocks.bits)?, b.slice_axis(groups, 0, Expr::ZERO, depth.into())?);
            let grid = Grid { scale: scales, zero_point: zero_points, dtype: DType::U8 };
            let grid = grid.map(b, |b, parameter| ops::gather(b, parameter, groups, 1, 0))?;
            Scaled { integers: b.slice_axis(codes, 1, Expr::ZERO, depth.into())?, grid }.real(b)?
        }
    };
    ops::dense(b, n.input(0)?, weights, n.optional(5))
}

/// Whether each position is known to be in the block where it is stored.
fn is_in_order(b: &Builder, groups: Value, size: usize) -> bool {
    b.as_constant(groups).is_some_and(|groups| {
        groups.scalars().enumerate().all(|(position, group)| group.to_i64() == (position / size) as i64)
    })
}

/// Floats times weights whose codes index a table. Blocks run on from one column to the next.
fn matmul_bnb4(b: &mut Builder, n: &Node) -> Result<Value> {
    n.ignore(&["training_mode"]);
    n.only_default("transB", 1)?;
    let table = match n.required::<i64>("quant_type")? {
        0 => [12.0, -12.0].into_iter().flat_map(|unit| FLOAT4_TWELFTHS.map(|twelfths| twelfths / unit)).collect(),
        1 => NORMAL_FLOAT4.to_vec(),
        other => bail!("its quant_type, {other}, must be 0 or 1"),
    };
    let (depth, columns): (usize, usize) = (n.required("K")?, n.required("N")?);
    let (count, block) = (Expr::from(depth * columns), block_size(n.required("block_size")?)?);
    let (packed, blocks) = (b.reshape(n.input(1)?, &[count.ceil_div(2)])?, count.ceil_div(block));
    let packed = ops::with_extent(b, packed, 0, blocks * (block / 2))?;
    let packed = b.reshape(packed, &[blocks, (block / 2).into()])?;
    let codes = ops::unpacked_by(b, packed, 4, vec![4, 0])?;
    let codes = b.cast(codes, DType::I32)?;
    let numbers = ops::table(b, codes, Tensor::from_vec(vec![16], table)?)?;
    let scales = b.reshape(n.input(2)?, &[blocks, Expr::ONE])?;
    let weights = b.mul(numbers, scales)?;
    let weights = b.reshape(weights, &[blocks * block])?;
    let weights = b.slice_axis(weights, 0, Expr::ZERO, count)?;
    let weights = b.reshape(weights, &[columns, depth].map(Expr::from))?;
    ops::dense(b, n.input(0)?, weights, None)
}

/// Dequantizes only the entries that it picks. An index outside the table gives zeros.
fn gather(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (b, table, scales) = (&mut importer.builder, n.operand(0)?, n.operand(2)?);
    let (rank, zero_points) = (b.rank(table.value), n.optional(3));
    let fits = zero_points.into_iter().chain([scales.value]).all(|parameter| b.rank(parameter) == rank);
    ensure!(fits, "its scales and zero points must have the rank of {}", b.ty(table.value));
    let axis = b.axis(table.value, n.or("gather_axis", 0)?)?;
    let blocked = b.axis(table.value, n.or("quantize_axis", 1)?)?;
    let size = match n.or("block_size", 128)? {
        0 => b.dim(table.value, blocked).fixed("the size of a block")?.max(1),
        stated => block_size(stated)?,
    };
    let (indices, is_inside) = confined(b, n.input(1)?, b.dim(table.value, axis))?;

    let blocks = Blocks { bits: code_bits(n, "bits")?, size };
    let (integers, zero_point) = if table.dtype == DType::U8 {
        ensure!(axis < blocked && blocked == rank - 1, "blocks of u8 must lie along the last axis, after gather_axis");
        let packed = ops::gather(b, table.value, indices, axis, 0)?;
        (ops::unpacked(b, packed, blocks.bits)?, blocks.zero_points(b, zero_points, scales.value)?)
    } else {
        ensure!(table.dtype.is_code(), "it cannot take a table of {}", table.dtype);
        let zero_point = zero_points.unwrap_or_else(|| b.scalar_like(table.value, 0.0));
        (narrow::gather(b, table, indices, axis)?, zero_point)
    };
    let grid = Grid { scale: scales.value, zero_point, dtype: table.dtype }.map(b, |b, parameter| {
        if blocked == axis {
            let whole = per_block(b, parameter, table.value, axis, size)?;
            return ops::gather(b, whole, indices, axis, 0);
        }
        let mut shape = b.shape(parameter);
        shape[axis] = b.dim(table.value, axis);
        let parameter = b.broadcast_to(parameter, &shape)?;
        let picked = ops::gather(b, parameter, indices, axis, 0)?;
        per_block(b, picked, integers, if blocked < axis { blocked } else { blocked + b.rank(indices) - 1 }, size)
    })?;
    let rows = Scaled { integers, grid }.real(b)?;
    let is_inside = ops::with_trailing_axes(b, is_inside, b.rank(rows) - axis)?;
    Ok(vec![scales.with(ops::where_or(b, is_inside, rows, 0.0)?)])
}

/// The indices with 0 in place of those that lie outside an axis, and which ones lie inside.
fn confined(b: &mut Builder, indices: Value, extent: Expr) -> Result<(Value, Value)> {
    let (first, end) = (b.size(b.dtype(indices), -extent)?, b.size(b.dtype(indices), extent)?);
    let (from_first, before_end) = (b.greater_equal(indices, first)?, b.less(indices, end)?);
    let is_inside = b.and(from_first, before_end)?;
    Ok((ops::where_or(b, is_inside, indices, 0.0)?, is_inside))
}
