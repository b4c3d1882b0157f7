//! Finds the composites that exporters spell out.
//!
//! The builder shares equal nodes, so a guess is confirmed by building it and getting the same value back.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::scalar::ReduceOp;
use crate::tosa::ops::GELU_CUBIC;
use crate::tosa::{Binary, Builder, Op, Unary, Value, ops};
use crate::{Expr, Result};

pub(super) fn composite(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    if !b.dtype(value).is_float() {
        return Ok(None);
    }
    for recognize in [norm, softmax, gelu, rotary] {
        if let Some(found) = recognize(b, value)?.filter(|&found| b.ty(found) == b.ty(value)) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// The axes along which `reduced` has shrunk to 1.
fn reduced_axes(b: &Builder, whole: Value, reduced: Value) -> Vec<usize> {
    (0..b.rank(whole)).filter(|&axis| b.dim(whole, axis) != b.dim(reduced, axis)).collect()
}

/// `x / sqrt(mean(x * x) + epsilon)`, where `x` may have had its mean taken off.
fn norm(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let divided = b
        .operands_of(&Op::Binary(Binary::Divide), value)
        .and_then(|[x, root]| Some((x, b.argument_of(Unary::Sqrt, root)?)));
    let multiplied = |[x, inverse]: [Value; 2]| Some((x, b.argument_of(Unary::Rsqrt, inverse)?));
    let found = divided.or_else(|| b.either_order(Binary::Mul, value).into_iter().find_map(multiplied));
    let Some((x, sum)) = found else { return Ok(None) };
    // The mean may have dropped its axes, and the sum have got them back.
    let Some((mean_square, epsilon)) = b.with_number(Binary::Add, b.before_reshape(sum)) else { return Ok(None) };
    let (axes, square) = (reduced_axes(b, x, sum), b.mul(x, x)?);
    if axes.is_empty() || ops::mean(b, square, &axes, b.rank(mean_square) == b.rank(x))? != mean_square {
        return Ok(None);
    }
    match b.operands_of(&Op::Binary(Binary::Sub), x) {
        Some([source, mean]) if ops::mean(b, source, &axes, true)? == mean => {
            ops::layer_norm(b, source, &axes, epsilon).map(Some)
        }
        _ => ops::rms_norm(b, x, &axes, epsilon).map(Some),
    }
}

/// `exp(x - max(x)) / sum(exp(x - max(x)))`.
fn softmax(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some([exp, sum]) = b.operands_of(&Op::Binary(Binary::Divide), value) else { return Ok(None) };
    let shifted = b.argument_of(Unary::Exp, exp).and_then(|shifted| b.operands_of(&Op::Binary(Binary::Sub), shifted));
    let (Some([x, maximum]), &[axis]) = (shifted, &reduced_axes(b, exp, sum)[..]) else { return Ok(None) };
    if b.reduce(ReduceOp::Max, x, &[axis], true)? != maximum || b.reduce(ReduceOp::Sum, exp, &[axis], true)? != sum {
        return Ok(None);
    }
    ops::softmax(b, x, axis).map(Some)
}

/// Exporters round their constants.
fn is_near(found: f64, expected: f64) -> bool {
    (found - expected).abs() <= 1e-6 * expected.abs()
}

/// `x * (1 + curve(x)) / 2`, with the half on any factor.
fn gelu(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let spellings = |value: Value| [(value, 1.0)].into_iter().chain(b.scaled(value));
    let products = spellings(value).flat_map(|(product, outer)| {
        b.either_order(Binary::Mul, product).into_iter().flat_map(move |[x, gate]| {
            spellings(x).flat_map(move |(x, on_x)| {
                spellings(gate).map(move |(gate, on_gate)| (x, gate, outer * on_x * on_gate))
            })
        })
    });
    let found = products.filter(|(.., factor)| *factor == 0.5).find_map(|(x, gate, _)| {
        let (curve, _) = b.with_number(Binary::Add, gate).filter(|(_, one)| *one == 1.0)?;
        let (tanh, slope) = (b.argument_of(Unary::Tanh, curve), FRAC_2_PI.sqrt());
        let expected =
            if tanh.is_some() { [0.0, slope, 0.0, slope * GELU_CUBIC] } else { [0.0, FRAC_1_SQRT_2, 0.0, 0.0] };
        let found = cubic(b, tanh.or(b.argument_of(Unary::Erf, curve))?, x, 6)?;
        found.into_iter().zip(expected).all(|(found, expected)| is_near(found, expected)).then_some((x, tanh.is_some()))
    });
    found.map(|(x, tanh)| ops::gelu(b, x, tanh)).transpose()
}

/// The coefficients, from the constant up, if a value is a cubic in `x` built in at most `depth` levels.
fn cubic(b: &Builder, value: Value, x: Value, depth: usize) -> Option<[f64; 4]> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    let Some((Op::Binary(op), operands)) = b.parts(value) else { return Some([b.number(value)?, 0.0, 0.0, 0.0]) };
    let depth = depth.checked_sub(1)?;
    let (p, q) = (cubic(b, operands[0], x, depth)?, cubic(b, operands[1], x, depth)?);
    let degree = |terms: [f64; 4]| terms.iter().rposition(|&term| term != 0.0).unwrap_or(0);
    match op {
        Binary::Add => Some(std::array::from_fn(|k| p[k] + q[k])),
        Binary::Mul if degree(p) + degree(q) <= 3 => {
            Some(std::array::from_fn(|k| (0..=k).map(|j| p[j] * q[k - j]).sum()))
        }
        Binary::Divide if degree(q) == 0 => Some(p.map(|term| term / q[0])),
        _ => None,
    }
}

/// `x * cos + concat(-second_half(x), first_half(x)) * sin`.
fn rotary(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let Some(last) = b.rank(value).checked_sub(1) else { return Ok(None) };
    let Some(half) = b.dim(value, last).exact_div(2) else { return Ok(None) };
    for [along, across] in b.either_order(Binary::Add, value) {
        for [turned, sin] in b.either_order(Binary::Mul, across) {
            let Some([negated, first]) = b.operands_of(&Op::Concat { axis: last }, turned) else { continue };
            for [x, cos] in b.either_order(Binary::Mul, along) {
                if b.ty(x) == b.ty(value)
                    && first == b.slice_axis(x, last, Expr::ZERO, half)?
                    && b.argument_of(Unary::Negate, negated) == Some(b.slice_axis(x, last, half, half)?)
                {
                    return ops::rotary(b, x, cos, sin, false).map(Some);
                }
            }
        }
    }
    Ok(None)
}
