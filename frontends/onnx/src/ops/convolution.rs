//! Convolutions, and the window attributes that pools share with them.

use tosac_middle::tosa::{Builder, Convolution, Padding, Value, ops};
use tosac_middle::{Expr, Result, ensure};

use super::Convert::One;
use super::support::{channels_last, rank_from};
use super::{Table, activation};
use crate::node::Node;

pub const OPERATORS: Table = &[("Conv", One(conv)), ("ConvTranspose", One(conv_transpose))];

pub const MICROSOFT: Table = &[("FusedConv", One(fused_conv)), ("NhwcConv", One(channels_last_conv))];

/// An attribute with `count` entries, each `least` or more, which is also their default.
pub fn per_axis(n: &Node, name: &str, count: usize, least: usize) -> Result<Vec<usize>> {
    let values = n.get::<Vec<usize>>(name)?.filter(|values| !values.is_empty()).unwrap_or_else(|| vec![least; count]);
    let fits = values.len() == count && values.iter().all(|&value| value >= least);
    ensure!(fits, "its attribute {name:?} is {values:?}, but must have {count} entries of {least} or more");
    Ok(values)
}

pub fn explicit_pads(n: &Node, spatial: usize) -> Result<Vec<[Expr; 2]>> {
    let pads = per_axis(n, "pads", 2 * spatial, 0)?;
    Ok((0..spatial).map(|axis| [pads[axis].into(), pads[spatial + axis].into()]).collect())
}

pub fn padding(n: &Node, spatial: usize) -> Result<Padding> {
    let explicit = Padding::Explicit(explicit_pads(n, spatial)?);
    let choices = [
        ("NOTSET", explicit.clone()),
        ("", explicit),
        ("SAME_UPPER", Padding::SameUpper),
        ("SAME_LOWER", Padding::SameLower),
        ("VALID", Padding::Valid),
    ];
    n.choice("auto_pad", &choices)
}

/// The attributes, and the kernel's extents.
pub fn geometry(b: &Builder, n: &Node, [x, weights]: [Value; 2]) -> Result<(Convolution, Vec<usize>)> {
    let spatial = rank_from(b, x, 3)? - 2;
    ensure!(b.rank(weights) == b.rank(x), "weights of {} do not fit an input of {}", b.ty(weights), b.ty(x));
    let kernel = b.shape(weights)[2..].iter().map(|&extent| extent.fixed("the kernel")).collect::<Result<Vec<_>>>()?;
    let stated = n.or("kernel_shape", kernel.clone())?;
    ensure!(stated == kernel, "its kernel_shape is {stated:?}, but its weights are {}", b.ty(weights));
    let convolution = Convolution {
        padding: padding(n, spatial)?,
        stride: per_axis(n, "strides", spatial, 1)?,
        dilation: per_axis(n, "dilations", spatial, 1)?,
        groups: n.or("group", 1)?,
    };
    ensure!(convolution.groups > 0, "it has no groups");
    Ok((convolution, kernel))
}

fn conv(b: &mut Builder, n: &Node) -> Result<Value> {
    convolve(b, n, [n.input(0)?, n.input(1)?])
}

fn convolve(b: &mut Builder, n: &Node, [x, weights]: [Value; 2]) -> Result<Value> {
    let (convolution, kernel) = geometry(b, n, [x, weights])?;
    let weights = b.move_axis(weights, 1, kernel.len() + 1)?;
    channels_last(b, x, |b, x| ops::convolution(b, x, weights, n.optional(2), &convolution))
}

/// The weights too have their channels last. The builder cancels the transposes.
fn channels_last_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let last = rank_from(b, n.input(0)?, 3)? - 1;
    let operands = [b.move_axis(n.input(0)?, last, 1)?, b.move_axis(n.input(1)?, last, 1)?];
    let y = convolve(b, n, operands)?;
    b.move_axis(y, 1, last)
}

fn fused_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let y = conv(b, n)?;
    let (y, parameters) = (ops::plus_optional(b, y, n.optional(3))?, n.or("activation_params", Vec::<f32>::new())?);
    activation::fused(b, n, y, [0, 1].map(|k| parameters.get(k).copied().map(f64::from)))
}

fn conv_transpose(b: &mut Builder, n: &Node) -> Result<Value> {
    let (mut convolution, kernel) = geometry(b, n, [n.input(0)?, n.input(1)?])?;
    let (x, weights) = (n.input(0)?, n.input(1)?);
    convolution.padding = Padding::Explicit(crops(n, &convolution, &b.shape(x)[2..], &kernel)?);

    // From [C, M / groups, kernel..] to [M, kernel.., C / groups].
    let (shape, groups) = (b.shape(weights), convolution.groups);
    let weights = b.reshape(weights, &[&[groups.into(), shape[0] / groups], &shape[1..]].concat())?;
    let weights = b.move_axis(weights, 1, shape.len())?;
    let weights = b.reshape(weights, &[&[shape[1] * groups], &shape[2..], &[shape[0] / groups]].concat())?;
    channels_last(b, x, |b, x| ops::transposed_convolution(b, x, weights, n.optional(2), &convolution))
}

/// How much of a transposed convolution's full result is cut from each side.
fn crops(n: &Node, convolution: &Convolution, input: &[Expr], kernel: &[usize]) -> Result<Vec<[Expr; 2]>> {
    let spatial = input.len();
    let extra = per_axis(n, "output_padding", spatial, 0)?;
    let stated = n.get::<Vec<usize>>("output_shape")?.filter(|shape| !shape.is_empty());
    let fits = stated.as_ref().is_none_or(|shape| [spatial, spatial + 2].contains(&shape.len()));
    ensure!(fits, "its output_shape must have {spatial} entries");
    let crop = |axis: usize| {
        let reach = (Expr::from(kernel[axis]) - 1) * convolution.dilation[axis] + 1;
        let full = (input[axis] - 1) * convolution.stride[axis] + reach;
        let size = match (&stated, &convolution.padding) {
            (Some(shape), _) => shape[shape.len() - spatial + axis].into(),
            (None, Padding::Explicit(pads)) => return [pads[axis][0], pads[axis][1] - extra[axis]],
            (None, Padding::Valid) => full + extra[axis],
            (None, Padding::SameUpper | Padding::SameLower) => input[axis] * convolution.stride[axis],
        };
        let total = (full + extra[axis] - size).maximum(0);
        let before = if matches!(convolution.padding, Padding::SameUpper) { total / 2 } else { total - total / 2 };
        [before, full - size - before]
    };
    Ok((0..spatial).map(crop).collect())
}
