//! Composites, and the decompositions that define them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::{Suppression, attend, exp_below_maximum, inverse_rms, mean, suppress_step_by_step};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Composite, Op, Unary, Value};
use crate::{Expr, Result, Scalar};

/// The weight of the cube in GELU's approximation by `tanh`.
pub(in crate::tosa) const GELU_CUBIC: f64 = 0.044715;

pub fn softmax(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    b.op(Op::Composite(Composite::Softmax { axis }), &[x])
}

pub fn layer_norm(b: &mut Builder, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
    let epsilon = Scalar::from_f64(b.dtype(x), epsilon);
    b.op(Op::Composite(Composite::LayerNorm { axes: axes.to_vec(), epsilon }), &[x])
}

pub fn rms_norm(b: &mut Builder, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
    let epsilon = Scalar::from_f64(b.dtype(x), epsilon);
    b.op(Op::Composite(Composite::RmsNorm { axes: axes.to_vec(), epsilon }), &[x])
}

pub fn gelu(b: &mut Builder, x: Value, tanh: bool) -> Result<Value> {
    b.op(Op::Composite(Composite::Gelu { tanh }), &[x])
}

pub fn rotary(b: &mut Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Result<Value> {
    let operands = [x, b.with_rank(cos, b.rank(x))?, b.with_rank(sin, b.rank(x))?];
    b.op(Op::Composite(Composite::Rotary { interleaved }), &operands)
}

/// Builds what a composite means from other operators. The operands must suit it.
pub(in crate::tosa) fn decomposition(b: &mut Builder, composite: &Composite, operands: &[Value]) -> Result<Value> {
    let x = operands[0];
    match composite {
        Composite::Softmax { axis } => {
            let exp = exp_below_maximum(b, x, *axis)?;
            let sum = b.reduce(ReduceOp::Sum, exp, &[*axis], true)?;
            let inverse = b.unary(Unary::Reciprocal, sum)?;
            b.mul(exp, inverse)
        }
        Composite::LayerNorm { axes, epsilon } => {
            // The second round takes off the first one's rounding, which a flat row would magnify.
            let centred = (0..2).try_fold(x, |x, _| {
                let mean = mean(b, x, axes, true)?;
                b.sub(x, mean)
            })?;
            divide_by_root_mean_square(b, centred, axes, *epsilon)
        }
        Composite::RmsNorm { axes, epsilon } => divide_by_root_mean_square(b, x, axes, *epsilon),
        Composite::Gelu { tanh } => {
            let gate = if *tanh { approximate_normal_cdf(b, x) } else { normal_cdf(b, x) }?;
            b.mul(x, gate)
        }
        Composite::Rotary { interleaved } => rotate_pairs(b, x, operands[1], operands[2], *interleaved),
        Composite::Attention { scale, mask, nan_rows } => attend(b, operands, *scale, mask, *nan_rows),
        Composite::ScaledProduct { bits } => super::product_in_floats(b, operands, *bits),
        &Composite::Suppression { form, keeps_least, most } => {
            let [scores, least_score, iou_threshold] = [operands[1], operands[2], operands[3]];
            suppress_step_by_step(
                b,
                &Suppression { boxes: x, form, scores, least_score, keeps_least, iou_threshold, most },
            )
        }
    }
}

fn divide_by_root_mean_square(b: &mut Builder, x: Value, axes: &[usize], epsilon: Scalar) -> Result<Value> {
    let inverse = inverse_rms(b, x, axes, epsilon.to_f64())?;
    b.mul(x, inverse)
}

fn normal_cdf(b: &mut Builder, x: Value) -> Result<Value> {
    let scaled = b.binary_scalar(Binary::Mul, x, FRAC_1_SQRT_2)?;
    let erf = b.unary(Unary::Erf, scaled)?;
    let half = b.binary_scalar(Binary::Mul, erf, 0.5)?;
    b.binary_scalar(Binary::Add, half, 0.5)
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which is cheaper and keeps its digits near 0.
fn approximate_normal_cdf(b: &mut Builder, x: Value) -> Result<Value> {
    let (slope, square) = (2.0 * FRAC_2_PI.sqrt(), b.mul(x, x)?);
    let factor = b.binary_scalar(Binary::Mul, square, slope * GELU_CUBIC)?;
    let factor = b.binary_scalar(Binary::Add, factor, slope)?;
    let argument = b.mul(x, factor)?;
    b.unary(Unary::Sigmoid, argument)
}

/// With the two members of a pair along an axis of their own, `x * cos + reverse(x) * [-sin, sin]`.
fn rotate_pairs(b: &mut Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Result<Value> {
    let (shape, last) = (b.shape(x), b.rank(x) - 1);
    let member = last + usize::from(interleaved);
    let mut by_member = |operand: Value| {
        let mut split = b.shape(operand);
        let members = if split[last] == shape[last] { 2 } else { 1 };
        split[last] = split[last] / members;
        split.insert(member, members.into());
        b.reshape(operand, &split)
    };
    let (pairs, cos, sin) = (by_member(x)?, by_member(cos)?, by_member(sin)?);
    let mut sign_shape = vec![1; last + 2];
    sign_shape[member] = 2;
    let signs = b.sizes(b.dtype(x), sign_shape, vec![(-1).into(), Expr::ONE])?;
    let (partners, signed_sin) = (b.reverse(pairs, member)?, b.mul(sin, signs)?);
    let (along, across) = (b.mul(pairs, cos)?, b.mul(partners, signed_sin)?);
    let turned = b.add(along, across)?;
    b.reshape(turned, &shape)
}
