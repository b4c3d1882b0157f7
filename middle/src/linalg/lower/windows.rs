//! Convolution, pooling and resizing. Padding is an op of its own, which fusion may turn into guards.

use super::{Lowering, sum_of_products};
use crate::linalg::{BodyBuilder, NodeId, TensorId};
use crate::scalar::{BinaryOp, CompareOp, ReduceOp};
use crate::tosa::{ResizeAxis, ResizeMode, Window};
use crate::{DType, Expr, Index, Result, Scalar, TensorType, ensure};

impl Lowering {
    fn pad_for(&mut self, input: TensorId, window: &Window, fill: Scalar) -> TensorId {
        let none = [[Expr::ZERO; 2]];
        self.pad(input, [&none, window.pad.as_slice(), &none].concat(), fill)
    }

    fn taps(&mut self, kernel: impl IntoIterator<Item = impl Into<Expr>>) -> Vec<Index> {
        kernel.into_iter().map(|extent| self.binder(extent)).collect()
    }

    /// Without `groups`, it is depthwise.
    pub(super) fn convolution(
        &mut self,
        operands: [TensorId; 3],
        zero_point: Option<TensorId>,
        window: &Window,
        groups: Option<usize>,
        ty: &TensorType,
    ) -> TensorId {
        let [input, weights, bias] = operands;
        let padded = self.pad_for(input, window, Scalar::zero(self.ty(input).dtype));
        let filter = self.shape(weights);
        self.generic(ty, |lowering, body, at| {
            let (channel, axes) = (at[at.len() - 1], at.len() - 2);
            let binders = lowering.taps(if groups.is_some() { &filter[1..] } else { &filter[..axes] }.iter().copied());
            let taps: Vec<Expr> = binders.iter().map(|&binder| binder.into()).collect();
            let (source_channel, weight_index) = match groups {
                Some(groups) => (
                    channel / (filter[0] / groups) * binders[axes].extent + binders[axes],
                    [vec![channel], taps].concat(),
                ),
                None => (channel / filter[3], [taps, vec![channel / filter[3], channel % filter[3]]].concat()),
            };
            let element = lowering.read(body, padded, tap_index(&at, &binders[..axes], window, source_channel));
            let weight = lowering.read(body, weights, weight_index);
            let weight = lowering.centered(body, weight, zero_point);
            let sum = sum_of_products(body, binders, [element, weight], ty.dtype);
            let is_shared = lowering.ty(bias).shape[0] == Expr::ONE;
            let bias = lowering.read(body, bias, vec![if is_shared { Expr::ZERO } else { channel }]);
            body.binary(BinaryOp::Add, sum, bias)
        })
    }

    pub(super) fn pool(
        &mut self,
        input: TensorId,
        op: ReduceOp,
        kernel: &[usize],
        window: &Window,
        ty: &TensorType,
    ) -> TensorId {
        if let Some((first, rest)) =
            separated(kernel, window).filter(|_| ty.shape[2..=kernel.len()].iter().all(|extent| !extent.is_at_most(3)))
        {
            let mut shape = self.shape(input);
            shape[1] = ty.shape[1];
            let down = self.pool(input, op, &first.0, &first.1, &TensorType { shape, ..ty.clone() });
            return self.pool(down, op, &rest.0, &rest.1, ty);
        }
        let padded = self.pad_for(input, window, op.identity(self.ty(input).dtype));
        self.generic(ty, |lowering, body, at| {
            let taps = lowering.taps(kernel.iter().copied());
            let element = lowering.read(body, padded, tap_index(&at, &taps, window, at[3]));
            let element = body.convert(element, ty.dtype);
            body.reduce(op, taps, element)
        })
    }

    pub(super) fn average_pool(
        &mut self,
        input: TensorId,
        kernel: &[usize],
        window: &Window,
        ty: &TensorType,
    ) -> TensorId {
        let wide = TensorType { dtype: if ty.dtype.is_float() { ty.dtype } else { DType::I32 }, ..ty.clone() };
        let sums = self.pool(input, ReduceOp::Sum, kernel, window, &wide);
        let shape = self.shape(input);
        self.generic(ty, |lowering, body, at| {
            let taps_inside = (0..kernel.len()).map(|axis| {
                let start = at[axis + 1] * window.stride[axis] - window.pad[axis][0];
                let first = (-start).ceil_div(window.dilation[axis]).maximum(0);
                let end = (shape[axis + 1] - start).ceil_div(window.dilation[axis]).minimum(kernel[axis]);
                (end - first).maximum(0)
            });
            let count: Expr = taps_inside.product();
            let sum = lowering.read(body, sums, at);
            if ty.dtype.is_integer() {
                let mean = super::integer::rounded_quotient(body, sum, count.maximum(1));
                return body.convert(mean, ty.dtype);
            }
            let count = as_float(body, count, ty.dtype);
            body.binary(BinaryOp::Div, sum, count)
        })
    }

    pub(super) fn resize(
        &mut self,
        input: TensorId,
        mode: ResizeMode,
        axes: &[ResizeAxis; 2],
        ty: &TensorType,
    ) -> Result<TensorId> {
        let is_nearest = mode == ResizeMode::NearestNeighbor;
        ensure!(is_nearest || ty.dtype.is_float(), "a bilinear resize is computed only on floats, not on {}", ty.dtype);
        let shape = self.shape(input);
        Ok(self.generic(ty, |lowering, body, at| {
            // In units of 1 / scale_n.
            let positions = [0, 1].map(|k| at[k + 1] * axes[k].scale_d + axes[k].offset);
            let sample = |body: &mut BodyBuilder, position: [Expr; 2]| {
                let [y, x] = [0, 1].map(|k| position[k].minimum(shape[k + 1] - 1).maximum(0));
                lowering.read(body, input, vec![at[0], y, x, at[3]])
            };
            if is_nearest {
                return sample(body, [0, 1].map(|k| (positions[k] * 2 + axes[k].scale_n) / (axes[k].scale_n * 2)));
            }
            let [y, x] = [0, 1].map(|k| positions[k] / axes[k].scale_n);
            let [down, right] = [0, 1].map(|k| {
                let part = as_float(body, positions[k] % axes[k].scale_n, ty.dtype);
                let (whole, zero) = (as_float(body, axes[k].scale_n, ty.dtype), as_float(body, Expr::ZERO, ty.dtype));
                let is_between = match is_always_between(&axes[k]) {
                    true => body.constant(true),
                    false => body.compare(CompareOp::Less, zero, part),
                };
                (body.binary(BinaryOp::Div, part, whole), is_between)
            });
            let rows = [y, y + 1].map(|y| {
                let ends = [x, x + 1].map(|x| sample(body, [y, x]));
                interpolate(body, ends, right)
            });
            interpolate(body, rows, down)
        }))
    }
}

type Pool = (Vec<usize>, Window);

/// A pool along its first axis and then along the others, if that saves most of its work.
fn separated(kernel: &[usize], window: &Window) -> Option<(Pool, Pool)> {
    /// Storing an element and reading it again costs about as much as this many taps.
    const ROUND_TRIP: usize = 8;
    let (others, strides): (usize, usize) = (kernel[1..].iter().product(), window.stride[1..].iter().product());
    let part = |is_kept: fn(usize) -> bool| {
        let (mut kernel, mut window) = (kernel.to_vec(), window.clone());
        for axis in (0..kernel.len()).filter(|&axis| !is_kept(axis)) {
            (kernel[axis], window.stride[axis], window.pad[axis]) = (1, 1, [Expr::ZERO; 2]);
        }
        (kernel, window)
    };
    let pays = (kernel[0] + ROUND_TRIP).saturating_mul(strides) + others < kernel[0].saturating_mul(others);
    pays.then(|| (part(|axis| axis == 0), part(|axis| axis > 0)))
}

/// Whether it is known that no output position lies on a pixel of the input.
fn is_always_between(axis: &ResizeAxis) -> bool {
    let [Some(unit), Some(step), Some(offset)] = [axis.scale_n, axis.scale_d, axis.offset].map(Expr::as_constant)
    else {
        return false;
    };
    offset.checked_rem(num_integer::gcd(unit, step)).is_some_and(|rest| rest != 0)
}

/// The element of the padded input that a tap reads for the output at `at`.
fn tap_index(at: &[Expr], taps: &[Index], window: &Window, channel: Expr) -> Vec<Expr> {
    let spatial =
        taps.iter().enumerate().map(|(k, &tap)| at[k + 1] * window.stride[k] + Expr::from(tap) * window.dilation[k]);
    [at[0]].into_iter().chain(spatial).chain([channel]).collect()
}

fn as_float(body: &mut BodyBuilder, value: Expr, dtype: DType) -> NodeId {
    if let Some(value) = value.as_constant() {
        return body.constant(Scalar::from_i64(dtype, value));
    }
    let integer = body.index_value(value, DType::I32);
    body.convert(integer, dtype)
}

/// A weighted sum. Stepping by the difference would overflow, and turn two equal infinities into NaN.
fn interpolate(body: &mut BodyBuilder, [from, to]: [NodeId; 2], (share, is_between): (NodeId, NodeId)) -> NodeId {
    if from == to {
        return from;
    }
    let one = body.constant(Scalar::from_i64(body.dtype(share), 1));
    let rest = body.binary(BinaryOp::Sub, one, share);
    let (near, far) = (body.binary(BinaryOp::Mul, from, rest), body.binary(BinaryOp::Mul, to, share));
    let sum = body.binary(BinaryOp::Add, near, far);
    // A weight of zero would not hide an infinity.
    body.select(is_between, sum, from)
}
