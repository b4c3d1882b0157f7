//! Resizes one axis by a weighted gather, for the filters and positions that TOSA's `resize` lacks.

use super::{
    Coordinates, Interpolation, ResizedAxis, Resizing, Rounding, Scale, gather, polynomial, relu, where_or,
    with_trailing_axes,
};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Unary, Value};
use crate::{DType, Expr, Result};

/// The tables of positions and weights fold to constants wherever the sizes are fixed.
pub(super) fn resample(b: &mut Builder, x: Value, resized: &ResizedAxis, resizing: &Resizing) -> Result<Value> {
    let (axis, input) = (resized.axis, b.dim(x, resized.axis));
    let positions = sample_positions(b, resized, input, resizing.coordinates)?;
    let sampled = match resizing.interpolation {
        Interpolation::Nearest(rounding) => {
            let nearest = round_positions(b, positions, rounding)?;
            gather_clamped(b, x, nearest, axis)?
        }
        _ => {
            let (taps, weights) = filter_taps(b, positions, resized, input, resizing)?;
            let (values, weights) = (gather_clamped(b, x, taps, axis)?, b.cast(weights, b.dtype(x))?);
            let weights = with_trailing_axes(b, weights, b.rank(x) - axis + 1)?;
            let terms = b.mul(values, weights)?;
            b.reduce(ReduceOp::Sum, terms, &[axis + 1], false)?
        }
    };
    let Coordinates::Crop { outside } = resizing.coordinates else { return Ok(sampled) };
    let inside = lies_within(b, positions, input)?;
    let inside = with_trailing_axes(b, inside, b.rank(x) - axis)?;
    where_or(b, inside, sampled, outside.into())
}

fn float_size(b: &mut Builder, size: Expr) -> Result<Value> {
    b.size(DType::F32, size)
}

fn lies_within(b: &mut Builder, positions: Value, extent: Expr) -> Result<Value> {
    let (after_first, last) = (b.binary_scalar(Binary::GreaterEqual, positions, 0.0)?, float_size(b, extent - 1)?);
    let before_last = b.greater_equal(last, positions)?;
    b.and(after_first, before_last)
}

fn gather_clamped(b: &mut Builder, x: Value, positions: Value, axis: usize) -> Result<Value> {
    let positions = clamped(b, positions, b.dim(x, axis))?;
    let positions = b.cast(positions, DType::I32)?;
    gather(b, x, positions, axis, 0)
}

fn scale_of(b: &mut Builder, resized: &ResizedAxis, input: Expr) -> Result<Value> {
    match resized.scale {
        Some(Scale::Fixed(scale)) => Ok(b.scalar(scale)),
        Some(Scale::Computed(scale)) => Ok(scale),
        None => {
            let (size, extent) = (float_size(b, resized.size)?, float_size(b, input)?);
            b.div(size, extent)
        }
    }
}

fn sample_positions(b: &mut Builder, resized: &ResizedAxis, input: Expr, coordinates: Coordinates) -> Result<Value> {
    let outputs = b.iota(resized.size)?;
    let outputs = b.cast(outputs, DType::F32)?;
    if let Coordinates::AlignCorners | Coordinates::Crop { .. } = coordinates {
        return spread_positions(b, outputs, resized, input, coordinates != Coordinates::AlignCorners);
    }
    let (size, extent) = (float_size(b, resized.size)?, float_size(b, input)?);
    let scale = scale_of(b, resized, input)?;
    let centre = if coordinates == Coordinates::Asymmetric { 0.0 } else { 0.5 };
    let centres = b.binary_scalar(Binary::Add, outputs, centre)?;
    let scaled = b.div(centres, scale)?;
    let positions = b.binary_scalar(Binary::Sub, scaled, centre)?;
    match coordinates {
        Coordinates::TfHalfPixel => Ok(scaled),
        Coordinates::PytorchHalfPixel => {
            let has_several = float_size(b, (resized.size - 1).minimum(1))?;
            b.mul(positions, has_several)
        }
        Coordinates::HalfPixelSymmetric => {
            let covered = b.div(size, scale)?;
            let spare = b.sub(extent, covered)?;
            let shift = b.binary_scalar(Binary::Mul, spare, 0.5)?;
            b.add(positions, shift)
        }
        _ => Ok(positions),
    }
}

/// Spreads the outputs evenly over the region. A lone one lies at its start, or its middle if `is_crop`.
fn spread_positions(
    b: &mut Builder,
    outputs: Value,
    resized: &ResizedAxis,
    input: Expr,
    is_crop: bool,
) -> Result<Value> {
    let [start, end] = resized.region.filter(|_| is_crop).unwrap_or_else(|| [b.scalar(0f32), b.scalar(1f32)]);
    let is_lone = float_size(b, (Expr::from(2) - resized.size).maximum(0))?;
    let shift = b.binary_scalar(Binary::Mul, is_lone, if is_crop { 0.5 } else { 0.0 })?;
    let (last, gaps) = (float_size(b, input - 1)?, float_size(b, (resized.size - 1).maximum(1))?);
    let steps = b.add(outputs, shift)?;
    let width = b.sub(end, start)?;
    let steps = b.mul(steps, width)?;
    let steps = b.mul(steps, last)?;
    let (steps, first) = (b.div(steps, gaps)?, b.mul(last, start)?);
    b.add(first, steps)
}

fn round_positions(b: &mut Builder, positions: Value, rounding: Rounding) -> Result<Value> {
    let (shift, round) = match rounding {
        Rounding::HalfDown => (-0.5, Unary::Ceil),
        Rounding::HalfUp => (0.5, Unary::Floor),
        Rounding::Floor => (0.0, Unary::Floor),
        Rounding::Ceil => (0.0, Unary::Ceil),
    };
    let shifted = b.binary_scalar(Binary::Add, positions, shift)?;
    b.unary(round, shifted)
}

/// The positions and the weights of the taps, both `[outputs, taps]`.
fn filter_taps(
    b: &mut Builder,
    at: Value,
    resized: &ResizedAxis,
    input: Expr,
    resizing: &Resizing,
) -> Result<(Value, Value)> {
    let scale = if resizing.antialias { scale_of(b, resized, input)? } else { b.scalar(1f32) };
    let scale = b.clamp(scale, 1e-6, 1.0)?;
    let radius = b.scalar(if resizing.interpolation == Interpolation::Linear { 1f32 } else { 2.0 });
    let reach = b.div(radius, scale)?;
    let reach = b.unary(Unary::Ceil, reach)?;
    let reach = b.cast(reach, DType::I64)?;
    let reach = b.require_extents(reach)?[0];
    let (at, steps, first) = (b.unsqueeze(at, 1)?, b.iota(reach * 2)?, float_size(b, Expr::ONE - reach)?);
    let (below, steps) = (b.unary(Unary::Floor, at)?, b.cast(steps, DType::F32)?);
    let steps = b.add(steps, first)?;
    let taps = b.add(below, steps)?;
    let distances = b.sub(taps, at)?;
    let distances = b.unary(Unary::Abs, distances)?;
    let distances = b.mul(distances, scale)?;
    let mut weights = filter_weights(b, distances, resizing.interpolation)?;
    if resizing.exclude_outside {
        let inside = lies_within(b, taps, input)?;
        weights = where_or(b, inside, weights, 0.0)?;
    }
    let total = b.reduce(ReduceOp::Sum, weights, &[1], true)?;
    let weights = b.div(weights, total)?;
    without_zero_weights(b, at, taps, weights, input)
}

/// A weight of zero would not hide an infinity. So such taps move to the nearest pixel, and share its weight.
fn without_zero_weights(
    b: &mut Builder,
    at: Value,
    taps: Value,
    weights: Value,
    input: Expr,
) -> Result<(Value, Value)> {
    let nearest = round_positions(b, at, Rounding::HalfUp)?;
    let nearest = clamped(b, nearest, input)?;
    let (is_unused, is_nearest) = (b.binary_scalar(Binary::Equal, weights, 0.0)?, b.equal(taps, nearest)?);
    let shares = b.or(is_unused, is_nearest)?;
    let ones = b.cast(shares, DType::F32)?;
    let (shared, count) = (b.mul(weights, ones)?, b.reduce(ReduceOp::Sum, ones, &[1], true)?);
    let shared = b.reduce(ReduceOp::Sum, shared, &[1], true)?;
    let share = b.div(shared, count)?;
    Ok((b.select(shares, nearest, taps)?, b.select(shares, share, weights)?))
}

fn clamped(b: &mut Builder, positions: Value, extent: Expr) -> Result<Value> {
    let (positions, last) = (relu(b, positions)?, float_size(b, extent - 1)?);
    b.minimum(positions, last)
}

fn filter_weights(b: &mut Builder, distances: Value, interpolation: Interpolation) -> Result<Value> {
    let Interpolation::Cubic { a } = interpolation else {
        let tent = polynomial(b, distances, &[-1.0, 1.0])?;
        return relu(b, tent);
    };
    let (a, distances) = (f64::from(a), b.binary_scalar(Binary::Minimum, distances, 2.0)?);
    let near = polynomial(b, distances, &[a + 2.0, -a - 3.0, 0.0, 1.0])?;
    let far = polynomial(b, distances, &[1.0, -5.0, 8.0, -4.0])?;
    let (is_far, far) = (b.binary_scalar(Binary::Greater, distances, 1.0)?, b.binary_scalar(Binary::Mul, far, a)?);
    b.select(is_far, far, near)
}
