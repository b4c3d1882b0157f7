//! Convolutions and matrix products.

use tosac_middle::tosa::{Builder, Convolution, Padding, Value, ops};
use tosac_middle::{DType, Expr, Result, bail, ensure, error};

use super::Lowering::One;
use super::Table;
use super::elementwise::activate;
use crate::file::options::{BatchMatMul, Conv2d, Conv3d, DepthwiseConv2d, FullyConnected, TransposeConv};
use crate::node::{Node, all_positive};

pub const OPERATORS: Table = &[
    ("BATCH_MATMUL", One(batch_matmul)),
    ("CONV_2D", One(conv_2d)),
    ("CONV_3D", One(conv_3d)),
    ("CONV_3D_TRANSPOSE", One(conv_3d_transpose)),
    ("DEPTHWISE_CONV_2D", One(depthwise_conv_2d)),
    ("FULLY_CONNECTED", One(fully_connected)),
    ("TRANSPOSE_CONV", One(transpose_conv)),
    (r#"custom "Convolution2DTransposeBias""#, One(mediapipe_transpose_conv)),
];

pub fn padding(code: i8) -> Result<Padding> {
    match code {
        0 => Ok(Padding::SameUpper),
        1 => Ok(Padding::Valid),
        _ => bail!("its padding {code} is unknown"),
    }
}

pub fn ungrouped(padding_code: i8, stride: &[i32], dilation: &[i32]) -> Result<Convolution> {
    let (stride, dilation) = (all_positive("stride", stride)?, all_positive("dilation", dilation)?);
    Ok(Convolution { padding: padding(padding_code)?, stride, dilation, groups: 1 })
}

/// How many times `part` goes into a number of channels.
pub fn channel_ratio(whole: Expr, part: Expr) -> Result<usize> {
    let (whole, part) = (whole.fixed("the number of channels")?, part.fixed("the number of channels")?);
    ensure!(whole > 0 && whole.is_multiple_of(part), "{whole} channels are not a multiple of {part}");
    Ok(whole / part)
}

fn conv_2d(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: Conv2d = n.options()?;
    let ((x, [_, _, _, channels]), (weights, [_, _, _, group])) = (n.ranked(b, 0)?, n.ranked(b, 1)?);
    let window = ungrouped(o.padding, &[o.stride_y, o.stride_x], &[o.dilation_y, o.dilation_x])?;
    let groups = if channels.as_usize().is_some() { channel_ratio(channels, group)? } else { 1 };
    let result = ops::convolution(b, x, weights, n.optional(2)?, &Convolution { groups, ..window })?;
    activate(b, result, o.activation)
}

fn depthwise_conv_2d(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: DepthwiseConv2d = n.options()?;
    let ((x, [_, _, _, channels]), (weights, [_, height, width, outputs])) = (n.ranked(b, 0)?, n.ranked(b, 1)?);
    let weights = b.reshape(weights, &[height, width, channels, channel_ratio(outputs, channels)?.into()])?;
    let window = ungrouped(o.padding, &[o.stride_y, o.stride_x], &[o.dilation_y, o.dilation_x])?;
    let result = ops::depthwise_convolution(b, x, weights, n.optional(2)?, &window)?;
    activate(b, result, o.activation)
}

fn window_3d(o: &Conv3d) -> Result<Convolution> {
    ungrouped(o.padding, &[o.stride_z, o.stride_y, o.stride_x], &[o.dilation_z, o.dilation_y, o.dilation_x])
}

fn conv_3d(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: Conv3d = n.options()?;
    let weights = b.transpose(n.input(1)?, &[4, 0, 1, 2, 3])?;
    let result = ops::convolution(b, n.input(0)?, weights, n.optional(2)?, &window_3d(&o)?)?;
    activate(b, result, o.activation)
}

fn conv_3d_transpose(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: Conv3d = n.options()?;
    let weights = b.transpose(n.input(1)?, &[3, 0, 1, 2, 4])?;
    let result = transposed_to_shape(b, n, weights, window_3d(&o)?)?;
    activate(b, result, o.activation)
}

fn transpose_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: TransposeConv = n.options()?;
    let result = transposed_to_shape(b, n, n.input(1)?, ungrouped(o.padding, &[o.stride_y, o.stride_x], &[1, 1])?)?;
    activate(b, result, o.activation)
}

/// The gradient of a convolution over the shape in input 0, whose padding says where the result starts.
fn transposed_to_shape(b: &mut Builder, n: &Node, weights: Value, window: Convolution) -> Result<Value> {
    let how = cropped_to_shape(b, n, weights, window)?;
    ops::transposed_convolution(b, n.input(2)?, weights, n.optional(3)?, &how)
}

pub fn cropped_to_shape(b: &mut Builder, n: &Node, weights: Value, window: Convolution) -> Result<Convolution> {
    let (shape, x, axes) = (n.sizes(b, 0)?, n.input(2)?, window.stride.len());
    let ranks = [shape.len(), b.rank(weights), b.rank(x)];
    ensure!(ranks == [axes + 2; 3], "its output, weights and input have ranks {ranks:?}, not {}", axes + 2);
    let kernel: Vec<usize> = (1..=axes).map(|axis| b.dim(weights, axis).fixed("the kernel")).collect::<Result<_>>()?;
    let forward = window.padding.resolve(&shape[1..=axes], &kernel, &window.stride, &window.dilation)?;
    let crop = forward.iter().enumerate().map(|(axis, &[before, _])| {
        let full =
            (b.dim(x, axis + 1) - 1) * window.stride[axis] + (Expr::from(kernel[axis]) - 1) * window.dilation[axis] + 1;
        [before, full - before - shape[axis + 1]]
    });
    Ok(Convolution { padding: Padding::Explicit(crop.collect()), ..window })
}

/// Its options are a C struct of integers: the padding counted from 1, and the strides along x and y.
fn mediapipe_transpose_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let words: Vec<i32> = n.operator.custom_options.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect();
    let [padding @ (1 | 2), stride_x, stride_y, ref rest @ ..] = words[..] else { bail!("its options are damaged") };
    ensure!(rest.iter().all(|&word| word == 0), "it has options that are not supported");
    let window = ungrouped(padding as i8 - 1, &[stride_y, stride_x], &[1, 1])?;
    let result = ops::transposed_convolution(b, n.input(0)?, n.input(1)?, n.optional(2)?, &window)?;
    // Engines disagree on the size of some padded results, and then the file's own shapes show which it meant.
    let (stored_input, stored) = (n.subgraph.tensor(n.operator.inputs[0]), &n.output(0)?.shape);
    let is = |shape: &[i32], value| shape.iter().map(|&extent| Expr::from(extent)).eq(b.shape(value));
    if is(&stored_input.shape, n.input(0)?) && !stored.is_empty() && !is(stored, result) {
        bail!("the file gives its result the shape {stored:?}, but its options give {}", b.ty(result));
    }
    Ok(result)
}

fn fully_connected(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: FullyConnected = n.options()?;
    ensure!(o.weights_format == 0, "shuffled weights are not supported");
    let (x, (weights, [_, depth])) = (n.float(b, 0)?, n.ranked(b, 1)?);
    let rows = if o.keep_rank { x } else { ops::reshape_inferring(b, x, &[Expr::from(-1), depth])? };
    let result = match n.block_weights.filter(|_| b.dtype(rows) == DType::F32 && b.shape(rows).last() == Some(&depth)) {
        Some(weights) => {
            let product = ops::rounded_product(b, rows, weights)?;
            ops::plus_optional(b, product, n.optional(2)?)?
        }
        None => ops::dense(b, rows, weights, n.optional(2)?)?,
    };
    activate(b, result, o.activation)
}

fn batch_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    n.float(b, 0)?;
    let [left, right] = matrices(b, n)?;
    ops::matmul(b, left, right)
}

/// The operands of BATCH_MATMUL, transposed as its options say.
pub fn matrices(b: &mut Builder, n: &Node) -> Result<[Value; 2]> {
    let o: BatchMatMul = n.options()?;
    let mut operand = |position, transposed| {
        let x = n.input(position)?;
        let rows = b.rank(x).checked_sub(2).ok_or_else(|| error!("input {position} is not a matrix"))?;
        if transposed { b.move_axis(x, rows, rows + 1) } else { Ok(x) }
    };
    Ok([operand(0, o.transpose_left)?, operand(1, o.transpose_right)?])
}
