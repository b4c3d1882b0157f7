//! Matrix products and convolutions. Channels come last.

use super::Builder;
use super::shape::product;
use crate::tosa::{MAX_ELEMENTS, Op, Value, Window};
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
fn spans(axes: usize, kernel: &[usize], stride: &[usize], dilation: &[usize]) -> Result<Vec<Expr>> {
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

impl Builder {
    /// NumPy's `matmul`. A right operand without batches stays one matrix.
    pub fn matmul(&mut self, a: Value, b: Value) -> Result<Value> {
        self.matmul_about(a, b, None)
    }

    pub(super) fn matmul_about(&mut self, a: Value, b: Value, zero_point: Option<Value>) -> Result<Value> {
        let (a_rank, b_rank) = (self.rank(a), self.rank(b));
        ensure!(a_rank > 0 && b_rank > 0, "a matrix product cannot take a scalar");
        let (a, b) = (self.with_rank(a, a_rank.max(2))?, if b_rank == 1 { self.unsqueeze(b, 1)? } else { b });
        let (a_shape, b_shape) = (self.shape(a), self.shape(b));
        let ((a_batch, a_matrix), (b_batch, b_matrix)) =
            (a_shape.split_at(a_shape.len() - 2), b_shape.split_at(b_shape.len() - 2));
        let mut shape = self.broadcast_shapes(a_batch, b_batch)?;
        let operands = if product(b_batch) == Expr::ONE {
            let rows = [Expr::ONE, product(a_batch) * a_matrix[0], a_matrix[1]];
            [self.reshape(a, &rows)?, self.reshape(b, &prepend(Expr::ONE, b_matrix))?]
        } else {
            let mut batched = |x: Value, matrix: &[Expr]| {
                let x = self.broadcast_to(x, &[&shape, matrix].concat())?;
                self.reshape(x, &prepend(product(&shape), matrix))
            };
            [batched(a, a_matrix)?, batched(b, b_matrix)?]
        };
        let result = self.op(Op::MatMul, &[&operands[..], zero_point.as_slice()].concat())?;
        shape.extend((a_rank > 1).then_some(a_matrix[0]));
        shape.extend((b_rank > 1).then_some(b_matrix[1]));
        self.reshape(result, &shape)
    }

    /// `x [N, spatial.., C]` and `weights [OC, kernel.., C / groups]`, with one to three spatial axes.
    pub fn convolution(&mut self, x: Value, weights: Value, bias: Option<Value>, how: &Convolution) -> Result<Value> {
        self.convolution_about(x, weights, bias, None, how)
    }

    pub(super) fn convolution_about(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        zero_point: Option<Value>,
        how: &Convolution,
    ) -> Result<Value> {
        let kernel = self.kernel_extents(x, weights)?;
        let operands = |all: [Value; 3]| [&all[..], zero_point.as_slice()].concat();
        let (spatial, outputs) = (kernel.len(), self.dim(weights, 0));
        let (window, bias) = (self.window(x, &kernel, how)?, self.bias_or_zeros(x, bias, outputs)?);
        if spatial == 1 {
            let (x, weights, how) = self.as_one_row(x, weights, window.pad, how)?;
            let result = self.convolution_about(x, weights, Some(bias), zero_point, &how)?;
            return self.squeeze(result, 1);
        }
        let groups = how.groups;
        let multiplier =
            outputs.exact_div(groups).filter(|_| groups > 1 && self.dim(weights, spatial + 1) == Expr::ONE);
        match (spatial, multiplier) {
            (2, Some(multiplier)) => {
                let weights = self.move_axis(weights, 0, 3)?;
                let weights =
                    self.reshape(weights, &[kernel[0].into(), kernel[1].into(), groups.into(), multiplier])?;
                self.op(Op::DepthwiseConv2d { window }, &operands([x, weights, bias]))
            }
            (2, None) => self.op(Op::Conv2d { window, groups }, &operands([x, weights, bias])),
            _ => self.op(Op::Conv3d { window, groups }, &operands([x, weights, bias])),
        }
    }

    /// `x [N, H, W, C]` and `weights [KH, KW, C, M]`. The number of groups is not read.
    pub fn depthwise_convolution(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        how: &Convolution,
    ) -> Result<Value> {
        ensure!(self.rank(x) == 4 && self.rank(weights) == 4, "a depthwise convolution needs operands of rank 4");
        let window = self.window(x, &self.static_dims(weights, 0..2, "a kernel's size")?, how)?;
        let bias = self.bias_or_zeros(x, bias, self.dim(weights, 2) * self.dim(weights, 3))?;
        self.op(Op::DepthwiseConv2d { window }, &[x, weights, bias])
    }

    /// Operands as for [`Self::convolution`]. The padding crops the whole result, or extends it where it is
    /// negative; the same padding leaves `input * stride`.
    pub fn transposed_convolution(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        how: &Convolution,
    ) -> Result<Value> {
        let kernel = self.kernel_extents(x, weights)?;
        let spans = spans(kernel.len(), &kernel, &how.stride, &how.dilation)?;
        let crop = how.padding.split(kernel.len(), |axis| spans[axis] - how.stride[axis])?;
        let bias = self.bias_or_zeros(x, bias, self.dim(weights, 0))?;
        if kernel.len() == 1 {
            let (x, weights, how) = self.as_one_row(x, weights, crop, how)?;
            let result = self.transposed_convolution(x, weights, Some(bias), &how)?;
            return self.squeeze(result, 1);
        }
        let has_gaps = kernel.iter().zip(&spans).any(|(&taps, &span)| span != taps.into());
        if has_gaps && self.dtype(x).is_float() {
            return self.convolve_spread_input([x, weights, bias], &spans, &crop, how);
        }
        let weights = self.with_zeros_between(weights, &how.dilation)?;
        let out_pad: Vec<[Expr; 2]> = crop.iter().map(|amounts| amounts.map(|amount| -amount)).collect();
        match (&out_pad[..], &how.stride[..]) {
            (&[rows, columns], &[down, across]) => {
                let op = Op::TransposeConv2d { out_pad: [rows, columns], stride: [down, across], groups: how.groups };
                self.op(op, &[x, weights, bias])
            }
            _ => self.convolve_phases([x, weights, bias], &out_pad, &how.stride, how.groups),
        }
    }

    /// Moves the entries of the spatial axes a step apart.
    fn with_zeros_between(&mut self, x: Value, steps: &[usize]) -> Result<Value> {
        let steps: Vec<i64> = [1].into_iter().chain(steps.iter().map(|&step| step as i64)).collect();
        let zero = self.scalar_like(x, 0.0);
        self.spread(x, &steps, zero)
    }

    /// A dilated transposed convolution as a plain one. Zeros between the weights would turn an infinite input into NaN
    /// at outputs that do not depend on it.
    fn convolve_spread_input(
        &mut self,
        [x, weights, bias]: [Value; 3],
        spans: &[Expr],
        crop: &[[Expr; 2]],
        how: &Convolution,
    ) -> Result<Value> {
        let margins = spans.iter().zip(crop).map(|(&span, crop)| crop.map(|amount| span - 1 - amount));
        let spread = self.with_zeros_between(x, &how.stride)?;
        let padded = self.pad_spatial(spread, margins.collect())?;
        let weights = (1..=spans.len()).try_fold(weights, |weights, axis| self.reverse(weights, axis))?;
        let how = Convolution { padding: Padding::Valid, stride: vec![1; spans.len()], ..how.clone() };
        self.convolution(padded, weights, Some(bias), &how)
    }

    fn pad_spatial(&mut self, x: Value, margins: Vec<[Expr; 2]>) -> Result<Value> {
        let none = vec![[Expr::ZERO; 2]];
        self.pad(x, &[none.clone(), margins, none].concat(), Scalar::zero(self.dtype(x)))
    }

    /// A transposed convolution as plain ones that give each phase of the stride as channels of its own.
    pub(in crate::tosa) fn convolve_phases(
        &mut self,
        [x, weights, bias]: [Value; 3],
        out_pad: &[[Expr; 2]],
        stride: &[usize],
        groups: usize,
    ) -> Result<Value> {
        let (kernel, outputs) = (self.kernel_extents(x, weights)?, self.dim(weights, 0));
        let Some(per_group) = outputs.exact_div(groups).filter(|_| groups > 0) else {
            bail!("{outputs} output channels do not split into {groups} groups");
        };
        let (spatial, phases) = (kernel.len(), stride.iter().map(|&step| Expr::from(step)).collect::<Vec<_>>());
        let (mut padding, mut kept) = (Vec::new(), Vec::new());
        for (axis, &[before, after]) in out_pad.iter().enumerate() {
            // Step `q` of the plain convolution gives positions `q * stride..` of the whole result.
            let (extent, step, taps) = (self.dim(x, axis + 1), stride[axis], kernel[axis].div_ceil(stride[axis]));
            let end = (extent - 1) * step + kernel[axis] + after;
            let first = (-before / step).minimum(taps - 1);
            padding.push([Expr::from(taps - 1) - first, (end.ceil_div(step) - extent).maximum(0)]);
            kept.push((-before - first * step, end + before));
        }
        let operands = [
            self.pad_spatial(x, padding)?,
            self.phase_weights(weights, &kernel, stride, [groups.into(), per_group])?,
            self.reshape(bias, &[&[groups.into()], &vec![Expr::ONE; spatial][..], &[per_group]].concat())?,
        ];
        // The last phases may have a tap fewer. A weight of zero in its place would turn an infinite input into NaN.
        let is_float = self.dtype(x).is_float();
        let longer = kernel.iter().zip(stride).map(|(length, step)| if is_float { length % step } else { 0 });
        let result = self.convolve_alike_phases(operands, &longer.collect::<Vec<_>>(), groups)?;

        let steps = self.shape(result)[..=spatial].to_vec();
        let interleaved = (1..=spatial).flat_map(|axis| [axis, spatial + 1 + axis]);
        let perms: Vec<usize> = [0].into_iter().chain(interleaved).chain([spatial + 1, 2 * spatial + 2]).collect();
        let result = self.transpose(result, &perms)?;
        let whole: Vec<Expr> = steps[1..].iter().zip(&phases).map(|(&steps, &step)| steps * step).collect();
        let result = self.reshape(result, &[&steps[..1], &whole, &[outputs]].concat())?;
        kept.into_iter()
            .zip(1..)
            .try_fold(result, |result, ((start, size), axis)| self.slice_axis(result, axis, start, size))
    }

    /// From a padded input, weights `[G, phases.., O, taps.., C]` and a bias `[G, 1.., O]` to `[N, steps.., G, phases..,
    /// O]`. `longer` has an entry for each of the last spatial axes: unless that is 0, only so many phases have the
    /// first tap.
    fn convolve_alike_phases(
        &mut self,
        [x, weights, bias]: [Value; 3],
        longer: &[usize],
        groups: usize,
    ) -> Result<Value> {
        let (spatial, shape) = (self.rank(x) - 2, self.shape(weights));
        let (outputs, filter) = shape.split_at(spatial + 2);
        if let Some((&count, later)) = longer.split_first() {
            if count == 0 {
                return self.convolve_alike_phases([x, weights, bias], later, groups);
            }
            let axis = spatial - later.len();
            let parts = self.split(weights, axis, &[count.into(), outputs[axis] - count])?;
            let shorter = self.slice_axis(parts[1], spatial + 1 + axis, Expr::ONE, filter[axis - 1] - 1)?;
            let moved = self.slice_axis(x, axis, Expr::ONE, self.dim(x, axis) - 1)?;
            let results = [
                self.convolve_alike_phases([x, parts[0], bias], later, groups)?,
                self.convolve_alike_phases([moved, shorter, bias], later, groups)?,
            ];
            return self.concat(&results, spatial + 1 + axis);
        }
        let steps = (0..spatial).map(|axis| self.dim(x, axis + 1) + 1 - filter[axis]);
        let result_shape: Vec<Expr> =
            [self.dim(x, 0)].into_iter().chain(steps).chain(outputs.iter().copied()).collect();
        if filter[..spatial].contains(&Expr::ZERO) {
            return self.broadcast_to(bias, &result_shape);
        }
        let (bias, channels) = (self.broadcast_to(bias, outputs)?, product(outputs));
        let (weights, bias) = (self.reshape(weights, &prepend(channels, filter))?, self.reshape(bias, &[channels])?);
        let ones = vec![1; spatial];
        let how = Convolution { padding: Padding::Valid, stride: ones.clone(), dilation: ones, groups };
        let result = self.convolution(x, weights, Some(bias), &how)?;
        self.reshape(result, &result_shape)
    }

    /// From `[G * O, taps * stride.., C]` to `[G, stride.., O, taps.., C]`, with the taps reversed.
    fn phase_weights(
        &mut self,
        weights: Value,
        kernel: &[usize],
        stride: &[usize],
        outputs: [Expr; 2],
    ) -> Result<Value> {
        let (spatial, channels) = (kernel.len(), self.dim(weights, kernel.len() + 1));
        let taps: Vec<Expr> = kernel.iter().zip(stride).map(|(length, &step)| length.div_ceil(step).into()).collect();
        let (mut padding, mut split) = (vec![[Expr::ZERO; 2]; spatial + 2], outputs.to_vec());
        for axis in 0..spatial {
            padding[axis + 1][1] = taps[axis] * stride[axis] - kernel[axis];
            split.extend([taps[axis], stride[axis].into()]);
        }
        split.push(channels);
        let weights = self.pad(weights, &padding, Scalar::zero(self.dtype(weights)))?;
        let weights = self.reshape(weights, &split)?;
        let tap_axes = (1..=spatial).map(|axis| 2 * axis);
        let weights = tap_axes.clone().try_fold(weights, |weights, axis| self.reverse(weights, axis))?;
        let phase_axes = tap_axes.clone().map(|axis| axis + 1);
        let perms: Vec<usize> =
            [0].into_iter().chain(phase_axes).chain([1]).chain(tap_axes).chain([2 * spatial + 2]).collect();
        self.transpose(weights, &perms)
    }

    fn as_one_row(
        &mut self,
        x: Value,
        weights: Value,
        pad: Vec<[Expr; 2]>,
        how: &Convolution,
    ) -> Result<(Value, Value, Convolution)> {
        let padding = Padding::Explicit(prepend([Expr::ZERO; 2], &pad));
        let (stride, dilation) = (prepend(1, &how.stride), prepend(1, &how.dilation));
        Ok((self.unsqueeze(x, 1)?, self.unsqueeze(weights, 1)?, Convolution { padding, stride, dilation, ..*how }))
    }

    pub(super) fn kernel_extents(&self, x: Value, weights: Value) -> Result<Vec<usize>> {
        let rank = self.rank(x);
        ensure!(
            (3..=5).contains(&rank),
            "a convolution has one to three spatial axes, but its input is {}",
            self.ty(x)
        );
        ensure!(self.rank(weights) == rank, "the weights {} must have rank {rank}", self.ty(weights));
        self.static_dims(weights, 1..rank - 1, "a kernel's size")
    }

    pub(super) fn window(&self, x: Value, kernel: &[usize], how: &Convolution) -> Result<Window> {
        let pad = how.padding.resolve(&self.shape(x)[1..=kernel.len()], kernel, &how.stride, &how.dilation)?;
        Ok(Window { pad, stride: how.stride.clone(), dilation: how.dilation.clone() })
    }

    fn bias_or_zeros(&mut self, x: Value, bias: Option<Value>, channels: Expr) -> Result<Value> {
        bias.map_or_else(|| self.full(&[channels], Scalar::zero(self.dtype(x))), Ok)
    }
}
