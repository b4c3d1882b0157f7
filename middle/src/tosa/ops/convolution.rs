//! Matrix products and convolutions. Channels come last.

use super::{image_padding, product, split, spread};
use crate::tosa::{Builder, MAX_ELEMENTS, Op, Value, Window};
use crate::{Expr, Result, Scalar, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub enum Padding {
    /// `[before, after]` for each spatial axis.
    Explicit(Vec<[Expr; 2]>),
    /// Enough for `ceil(input / stride)` outputs, with an odd unit at the end.
    SameUpper,
    /// The same, with an odd unit at the start.
    SameLower,
    Valid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Convolution {
    pub padding: Padding,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub groups: usize,
}

impl Padding {
    /// The `[before, after]` of each spatial axis, for an input with these spatial extents.
    pub fn resolve(
        &self,
        input: &[Expr],
        kernel: &[usize],
        stride: &[usize],
        dilation: &[usize],
    ) -> Result<Vec<[Expr; 2]>> {
        let spans = spans(input.len(), kernel, stride, dilation)?;
        self.split(input.len(), |axis| {
            let outputs = input[axis].ceil_div(stride[axis]);
            ((outputs - 1) * stride[axis] + spans[axis] - input[axis]).maximum(0)
        })
    }

    fn split(&self, axes: usize, same_total: impl Fn(usize) -> Expr) -> Result<Vec<[Expr; 2]>> {
        let totals = (0..axes).map(same_total);
        Ok(match self {
            Self::Explicit(padding) if padding.len() == axes => padding.clone(),
            Self::Explicit(padding) => bail!("the padding describes {} axes, not {axes}", padding.len()),
            Self::SameUpper => totals.map(|total| [total / 2, total - total / 2]).collect(),
            Self::SameLower => totals.map(|total| [total - total / 2, total / 2]).collect(),
            Self::Valid => vec![[Expr::ZERO; 2]; axes],
        })
    }
}

/// How far each axis of a dilated kernel reaches.
pub(super) fn spans(axes: usize, kernel: &[usize], stride: &[usize], dilation: &[usize]) -> Result<Vec<Expr>> {
    for (name, list) in [("kernel", kernel), ("stride", stride), ("dilation", dilation)] {
        ensure!(list.len() == axes, "the {name} describes {} axes, not {axes}", list.len());
        let fits = list.iter().all(|entry| (1..=MAX_ELEMENTS as usize).contains(entry));
        ensure!(fits, "the {name} {list:?} must lie between 1 and {MAX_ELEMENTS}");
    }
    Ok(kernel.iter().zip(dilation).map(|(&taps, &apart)| Expr::from(taps - 1) * apart + 1).collect())
}

fn prepend<T: Clone>(first: T, rest: &[T]) -> Vec<T> {
    [&[first], rest].concat()
}

/// NumPy's `matmul`. A right operand without batches stays one matrix.
pub fn matmul(b: &mut Builder, left: Value, right: Value) -> Result<Value> {
    matmul_about(b, left, right, None)
}

pub(super) fn matmul_about(b: &mut Builder, left: Value, right: Value, zero_point: Option<Value>) -> Result<Value> {
    let (left_rank, right_rank) = (b.rank(left), b.rank(right));
    ensure!(left_rank > 0 && right_rank > 0, "a matrix product cannot take a scalar");
    let (left, right) =
        (b.with_rank(left, left_rank.max(2))?, if right_rank == 1 { b.unsqueeze(right, 1)? } else { right });
    let (left_shape, right_shape) = (b.shape(left), b.shape(right));
    let ((left_batch, left_matrix), (right_batch, right_matrix)) =
        (left_shape.split_at(left_shape.len() - 2), right_shape.split_at(right_shape.len() - 2));
    let mut shape = b.broadcast_shapes(left_batch, right_batch)?;
    let operands = if product(right_batch) == Expr::ONE {
        let rows = [Expr::ONE, product(left_batch) * left_matrix[0], left_matrix[1]];
        [b.reshape(left, &rows)?, b.reshape(right, &prepend(Expr::ONE, right_matrix))?]
    } else {
        let mut batched = |x: Value, matrix: &[Expr]| {
            let x = b.broadcast_to(x, &[&shape, matrix].concat())?;
            b.reshape(x, &prepend(product(&shape), matrix))
        };
        [batched(left, left_matrix)?, batched(right, right_matrix)?]
    };
    let result = b.op(Op::MatMul, &[&operands[..], zero_point.as_slice()].concat())?;
    shape.extend((left_rank > 1).then_some(left_matrix[0]));
    shape.extend((right_rank > 1).then_some(right_matrix[1]));
    b.reshape(result, &shape)
}

/// `x [N, spatial.., C]` and `weights [OC, kernel.., C / groups]`, with one to three spatial axes.
pub fn convolution(b: &mut Builder, x: Value, weights: Value, bias: Option<Value>, how: &Convolution) -> Result<Value> {
    convolution_about(b, x, weights, bias, None, how)
}

pub(super) fn convolution_about(
    b: &mut Builder,
    x: Value,
    weights: Value,
    bias: Option<Value>,
    zero_point: Option<Value>,
    how: &Convolution,
) -> Result<Value> {
    let kernel = kernel_extents(b, x, weights)?;
    let operands = |all: [Value; 3]| [&all[..], zero_point.as_slice()].concat();
    let (spatial, outputs) = (kernel.len(), b.dim(weights, 0));
    let (window, bias) = (window(b, x, &kernel, how)?, bias_or_zeros(b, x, bias, outputs)?);
    if spatial == 1 {
        let (x, weights, how) = as_one_row(b, x, weights, window.pad, how)?;
        let result = convolution_about(b, x, weights, Some(bias), zero_point, &how)?;
        return b.squeeze(result, 1);
    }
    let groups = how.groups;
    let multiplier = outputs.exact_div(groups).filter(|_| groups > 1 && b.dim(weights, spatial + 1) == Expr::ONE);
    match (spatial, multiplier) {
        (2, Some(multiplier)) => {
            let weights = b.move_axis(weights, 0, 3)?;
            let weights = b.reshape(weights, &[kernel[0].into(), kernel[1].into(), groups.into(), multiplier])?;
            b.op(Op::DepthwiseConv2d { window }, &operands([x, weights, bias]))
        }
        (2, None) => b.op(Op::Conv2d { window, groups }, &operands([x, weights, bias])),
        _ => b.op(Op::Conv3d { window, groups }, &operands([x, weights, bias])),
    }
}

/// `x [N, H, W, C]` and `weights [KH, KW, C, M]`. The number of groups is not read.
pub fn depthwise_convolution(
    b: &mut Builder,
    x: Value,
    weights: Value,
    bias: Option<Value>,
    how: &Convolution,
) -> Result<Value> {
    ensure!(b.rank(x) == 4 && b.rank(weights) == 4, "a depthwise convolution needs operands of rank 4");
    let window = window(b, x, &b.static_dims(weights, 0..2, "a kernel's size")?, how)?;
    let bias = bias_or_zeros(b, x, bias, b.dim(weights, 2) * b.dim(weights, 3))?;
    b.op(Op::DepthwiseConv2d { window }, &[x, weights, bias])
}

/// Operands as for [`convolution()`]. The padding crops the whole result, or extends it where it is
/// negative; the same padding leaves `input * stride`.
pub fn transposed_convolution(
    b: &mut Builder,
    x: Value,
    weights: Value,
    bias: Option<Value>,
    how: &Convolution,
) -> Result<Value> {
    let kernel = kernel_extents(b, x, weights)?;
    let spans = spans(kernel.len(), &kernel, &how.stride, &how.dilation)?;
    let crop = how.padding.split(kernel.len(), |axis| spans[axis] - how.stride[axis])?;
    let bias = bias_or_zeros(b, x, bias, b.dim(weights, 0))?;
    if kernel.len() == 1 {
        let (x, weights, how) = as_one_row(b, x, weights, crop, how)?;
        let result = transposed_convolution(b, x, weights, Some(bias), &how)?;
        return b.squeeze(result, 1);
    }
    let has_gaps = kernel.iter().zip(&spans).any(|(&taps, &span)| span != taps.into());
    if has_gaps && b.dtype(x).is_float() {
        return convolve_spread_input(b, [x, weights, bias], &spans, &crop, how);
    }
    let weights = with_zeros_between(b, weights, &how.dilation)?;
    let out_pad: Vec<[Expr; 2]> = crop.iter().map(|amounts| amounts.map(|amount| -amount)).collect();
    match (&out_pad[..], &how.stride[..]) {
        (&[rows, columns], &[down, across]) => {
            let op = Op::TransposeConv2d { out_pad: [rows, columns], stride: [down, across], groups: how.groups };
            b.op(op, &[x, weights, bias])
        }
        _ => convolve_phases(b, [x, weights, bias], &out_pad, &how.stride, how.groups),
    }
}

/// Moves the entries of the spatial axes a step apart.
fn with_zeros_between(b: &mut Builder, x: Value, steps: &[usize]) -> Result<Value> {
    let steps: Vec<i64> = [1].into_iter().chain(steps.iter().map(|&step| step as i64)).collect();
    let zero = b.scalar_like(x, 0.0);
    spread(b, x, &steps, zero)
}

/// A dilated transposed convolution as a plain one. Zeros between the weights would turn an infinite input into NaN
/// at outputs that do not depend on it.
fn convolve_spread_input(
    b: &mut Builder,
    [x, weights, bias]: [Value; 3],
    spans: &[Expr],
    crop: &[[Expr; 2]],
    how: &Convolution,
) -> Result<Value> {
    let margins = spans.iter().zip(crop).map(|(&span, crop)| crop.map(|amount| span - 1 - amount));
    let spread = with_zeros_between(b, x, &how.stride)?;
    let padded = b.pad(spread, &image_padding(&margins.collect::<Vec<_>>()), Scalar::zero(b.dtype(x)))?;
    let weights = (1..=spans.len()).try_fold(weights, |weights, axis| b.reverse(weights, axis))?;
    let how = Convolution { padding: Padding::Valid, stride: vec![1; spans.len()], ..how.clone() };
    convolution(b, padded, weights, Some(bias), &how)
}

/// A transposed convolution as plain ones that give each phase of the stride as channels of its own.
pub(in crate::tosa) fn convolve_phases(
    b: &mut Builder,
    [x, weights, bias]: [Value; 3],
    out_pad: &[[Expr; 2]],
    stride: &[usize],
    groups: usize,
) -> Result<Value> {
    let (kernel, outputs) = (kernel_extents(b, x, weights)?, b.dim(weights, 0));
    let Some(per_group) = outputs.exact_div(groups).filter(|_| groups > 0) else {
        bail!("{outputs} output channels do not split into {groups} groups");
    };
    let (spatial, phases) = (kernel.len(), stride.iter().map(|&step| Expr::from(step)).collect::<Vec<_>>());
    let (mut padding, mut kept) = (Vec::new(), Vec::new());
    for (axis, &[before, after]) in out_pad.iter().enumerate() {
        // Step `q` of the plain convolution gives positions `q * stride..` of the whole result.
        let (extent, step, taps) = (b.dim(x, axis + 1), stride[axis], kernel[axis].div_ceil(stride[axis]));
        let end = (extent - 1) * step + kernel[axis] + after;
        let first = (-before / step).minimum(taps - 1);
        padding.push([Expr::from(taps - 1) - first, (end.ceil_div(step) - extent).maximum(0)]);
        kept.push((-before - first * step, end + before));
    }
    let operands = [
        b.pad(x, &image_padding(&padding), Scalar::zero(b.dtype(x)))?,
        phase_weights(b, weights, &kernel, stride, [groups.into(), per_group])?,
        b.reshape(bias, &[&[groups.into()], &vec![Expr::ONE; spatial][..], &[per_group]].concat())?,
    ];
    // The last phases may have a tap fewer. A weight of zero in its place would turn an infinite input into NaN.
    let is_float = b.dtype(x).is_float();
    let longer = kernel.iter().zip(stride).map(|(length, step)| if is_float { length % step } else { 0 });
    let result = convolve_alike_phases(b, operands, &longer.collect::<Vec<_>>(), groups)?;

    let steps = b.shape(result)[..=spatial].to_vec();
    let interleaved = (1..=spatial).flat_map(|axis| [axis, spatial + 1 + axis]);
    let perms: Vec<usize> = [0].into_iter().chain(interleaved).chain([spatial + 1, 2 * spatial + 2]).collect();
    let result = b.transpose(result, &perms)?;
    let whole: Vec<Expr> = steps[1..].iter().zip(&phases).map(|(&steps, &step)| steps * step).collect();
    let result = b.reshape(result, &[&steps[..1], &whole, &[outputs]].concat())?;
    kept.into_iter().zip(1..).try_fold(result, |result, ((start, size), axis)| b.slice_axis(result, axis, start, size))
}

/// From a padded input, weights `[G, phases.., O, taps.., C]` and a bias `[G, 1.., O]` to `[N, steps.., G, phases..,
/// O]`. `longer` has an entry for each of the last spatial axes: unless that is 0, only so many phases have the
/// first tap.
fn convolve_alike_phases(
    b: &mut Builder,
    [x, weights, bias]: [Value; 3],
    longer: &[usize],
    groups: usize,
) -> Result<Value> {
    let (spatial, shape) = (b.rank(x) - 2, b.shape(weights));
    let (outputs, filter) = shape.split_at(spatial + 2);
    if let Some((&count, later)) = longer.split_first() {
        if count == 0 {
            return convolve_alike_phases(b, [x, weights, bias], later, groups);
        }
        let axis = spatial - later.len();
        let parts = split(b, weights, axis, &[count.into(), outputs[axis] - count])?;
        let shorter = b.slice_axis(parts[1], spatial + 1 + axis, Expr::ONE, filter[axis - 1] - 1)?;
        let moved = b.slice_axis(x, axis, Expr::ONE, b.dim(x, axis) - 1)?;
        let results = [
            convolve_alike_phases(b, [x, parts[0], bias], later, groups)?,
            convolve_alike_phases(b, [moved, shorter, bias], later, groups)?,
        ];
        return b.concat(&results, spatial + 1 + axis);
    }
    let steps = (0..spatial).map(|axis| b.dim(x, axis + 1) + 1 - filter[axis]);
    let result_shape: Vec<Expr> = [b.dim(x, 0)].into_iter().chain(steps).chain(outputs.iter().copied()).collect();
    if filter[..spatial].contains(&Expr::ZERO) {
        return b.broadcast_to(bias, &result_shape);
    }
    let (bias, channels) = (b.broadcast_to(bias, outputs)?, product(outputs));
    let (weights, bias) = (b.reshape(weights, &prepend(channels, filter))?, b.reshape(bias, &[channels])?);
    let ones = vec![1; spatial];
    let how = Convolution { padding: Padding::Valid, stride: ones.clone(), dilation: ones, groups };
    let result = convolution(b, x, weights, Some(bias), &how)?;
    b.reshape(result, &result_shape)
}

/// From `[G * O, taps * stride.., C]` to `[G, stride.., O, taps.., C]`, with the taps reversed.
fn phase_weights(
    b: &mut Builder,
    weights: Value,
    kernel: &[usize],
    stride: &[usize],
    outputs: [Expr; 2],
) -> Result<Value> {
    let (spatial, channels) = (kernel.len(), b.dim(weights, kernel.len() + 1));
    let taps: Vec<Expr> = kernel.iter().zip(stride).map(|(length, &step)| length.div_ceil(step).into()).collect();
    let (mut padding, mut split) = (vec![[Expr::ZERO; 2]; spatial + 2], outputs.to_vec());
    for axis in 0..spatial {
        padding[axis + 1][1] = taps[axis] * stride[axis] - kernel[axis];
        split.extend([taps[axis], stride[axis].into()]);
    }
    split.push(channels);
    let weights = b.pad(weights, &padding, Scalar::zero(b.dtype(weights)))?;
    let weights = b.reshape(weights, &split)?;
    let tap_axes = (1..=spatial).map(|axis| 2 * axis);
    let weights = tap_axes.clone().try_fold(weights, |weights, axis| b.reverse(weights, axis))?;
    let phase_axes = tap_axes.clone().map(|axis| axis + 1);
    let perms: Vec<usize> =
        [0].into_iter().chain(phase_axes).chain([1]).chain(tap_axes).chain([2 * spatial + 2]).collect();
    b.transpose(weights, &perms)
}

fn as_one_row(
    b: &mut Builder,
    x: Value,
    weights: Value,
    pad: Vec<[Expr; 2]>,
    how: &Convolution,
) -> Result<(Value, Value, Convolution)> {
    let padding = Padding::Explicit(prepend([Expr::ZERO; 2], &pad));
    let (stride, dilation) = (prepend(1, &how.stride), prepend(1, &how.dilation));
    Ok((b.unsqueeze(x, 1)?, b.unsqueeze(weights, 1)?, Convolution { padding, stride, dilation, ..*how }))
}

pub(super) fn kernel_extents(b: &Builder, x: Value, weights: Value) -> Result<Vec<usize>> {
    let rank = b.rank(x);
    ensure!((3..=5).contains(&rank), "a convolution has one to three spatial axes, but its input is {}", b.ty(x));
    ensure!(b.rank(weights) == rank, "the weights {} must have rank {rank}", b.ty(weights));
    b.static_dims(weights, 1..rank - 1, "a kernel's size")
}

pub(super) fn window(b: &Builder, x: Value, kernel: &[usize], how: &Convolution) -> Result<Window> {
    let pad = how.padding.resolve(&b.shape(x)[1..=kernel.len()], kernel, &how.stride, &how.dilation)?;
    Ok(Window { pad, stride: how.stride.clone(), dilation: how.dilation.clone() })
}

fn bias_or_zeros(b: &mut Builder, x: Value, bias: Option<Value>, channels: Expr) -> Result<Value> {
    bias.map_or_else(|| b.full(&[channels], Scalar::zero(b.dtype(x))), Ok)
}
