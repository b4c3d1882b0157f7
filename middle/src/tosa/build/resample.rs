//! Resizes one axis by a weighted gather, for the filters and positions that TOSA's `resize` lacks.

use super::{Builder, Coordinates, Interpolation, ResizedAxis, Resizing, Rounding};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Unary, Value};
use crate::{DType, Expr, Result, error};

impl Builder {
    /// The tables of positions and weights fold to constants wherever the sizes are fixed.
    pub(super) fn resample(&mut self, x: Value, resized: &ResizedAxis, resizing: &Resizing) -> Result<Value> {
        let (axis, input) = (resized.axis, self.dim(x, resized.axis));
        let positions = self.sample_positions(resized, input, resizing.coordinates)?;
        let sampled = match resizing.interpolation {
            Interpolation::Nearest(rounding) => {
                let nearest = self.round_positions(positions, rounding)?;
                self.gather_clamped(x, nearest, axis)?
            }
            _ => {
                let (taps, weights) = self.filter_taps(positions, resized, input, resizing)?;
                let (values, weights) = (self.gather_clamped(x, taps, axis)?, self.cast(weights, self.dtype(x))?);
                let weights = self.with_trailing_axes(weights, self.rank(x) - axis - 1)?;
                let terms = self.mul(values, weights)?;
                self.reduce(ReduceOp::Sum, terms, &[axis + 1], false)?
            }
        };
        let Coordinates::Crop { outside } = resizing.coordinates else { return Ok(sampled) };
        let inside = self.lies_within(positions, input)?;
        let inside = self.with_trailing_axes(inside, self.rank(x) - axis - 1)?;
        let outside = self.scalar_like(x, outside.into());
        self.select(inside, sampled, outside)
    }

    fn with_trailing_axes(&mut self, x: Value, count: usize) -> Result<Value> {
        self.reshape(x, &[self.shape(x), vec![Expr::ONE; count]].concat())
    }

    fn float_size(&mut self, size: Expr) -> Result<Value> {
        self.size(DType::F32, size)
    }

    fn lies_within(&mut self, positions: Value, extent: Expr) -> Result<Value> {
        let (after_first, last) =
            (self.binary_scalar(Binary::GreaterEqual, positions, 0.0)?, self.float_size(extent - 1)?);
        let before_last = self.greater_equal(last, positions)?;
        self.and(after_first, before_last)
    }

    fn clamped(&mut self, positions: Value, extent: Expr) -> Result<Value> {
        let (positions, last) = (self.relu(positions)?, self.float_size(extent - 1)?);
        self.minimum(positions, last)
    }

    fn gather_clamped(&mut self, x: Value, positions: Value, axis: usize) -> Result<Value> {
        let positions = self.clamped(positions, self.dim(x, axis))?;
        let positions = self.cast(positions, DType::I32)?;
        self.gather(x, positions, axis, 0)
    }

    fn sample_positions(&mut self, resized: &ResizedAxis, input: Expr, coordinates: Coordinates) -> Result<Value> {
        let outputs = self.iota(resized.size)?;
        let outputs = self.cast(outputs, DType::F32)?;
        if let Coordinates::AlignCorners | Coordinates::Crop { .. } = coordinates {
            return self.spread_positions(outputs, resized, input, coordinates != Coordinates::AlignCorners);
        }
        let (size, extent) = (self.float_size(resized.size)?, self.float_size(input)?);
        let scale = match resized.scale {
            Some(scale) => self.scalar(scale),
            None => self.div(size, extent)?,
        };
        let centre = if coordinates == Coordinates::Asymmetric { 0.0 } else { 0.5 };
        let centres = self.binary_scalar(Binary::Add, outputs, centre)?;
        let scaled = self.div(centres, scale)?;
        let positions = self.binary_scalar(Binary::Sub, scaled, centre)?;
        match coordinates {
            Coordinates::TfHalfPixel => Ok(scaled),
            Coordinates::PytorchHalfPixel => {
                let has_several = self.float_size((resized.size - 1).minimum(1))?;
                self.mul(positions, has_several)
            }
            Coordinates::HalfPixelSymmetric => {
                let covered = self.div(size, scale)?;
                let spare = self.sub(extent, covered)?;
                let shift = self.binary_scalar(Binary::Mul, spare, 0.5)?;
                self.add(positions, shift)
            }
            _ => Ok(positions),
        }
    }

    /// Spreads the outputs evenly over the region. A lone one lies at its start, or its middle if `is_crop`.
    fn spread_positions(&mut self, outputs: Value, resized: &ResizedAxis, input: Expr, is_crop: bool) -> Result<Value> {
        let [start, end] = if is_crop { resized.region.map(f64::from) } else { [0.0, 1.0] };
        let is_lone = self.float_size((Expr::from(2) - resized.size).maximum(0))?;
        let shift = self.binary_scalar(Binary::Mul, is_lone, if is_crop { 0.5 } else { 0.0 })?;
        let (last, gaps) = (self.float_size(input - 1)?, self.float_size((resized.size - 1).maximum(1))?);
        let steps = self.add(outputs, shift)?;
        let steps = self.binary_scalar(Binary::Mul, steps, end - start)?;
        let steps = self.mul(steps, last)?;
        let (steps, first) = (self.div(steps, gaps)?, self.binary_scalar(Binary::Mul, last, start)?);
        self.add(first, steps)
    }

    fn round_positions(&mut self, positions: Value, rounding: Rounding) -> Result<Value> {
        let (shift, round) = match rounding {
            Rounding::HalfDown => (-0.5, Unary::Ceil),
            Rounding::HalfUp => (0.5, Unary::Floor),
            Rounding::Floor => (0.0, Unary::Floor),
            Rounding::Ceil => (0.0, Unary::Ceil),
        };
        let shifted = self.binary_scalar(Binary::Add, positions, shift)?;
        self.unary(round, shifted)
    }

    /// The positions and the weights of the taps, both `[outputs, taps]`.
    fn filter_taps(
        &mut self,
        at: Value,
        resized: &ResizedAxis,
        input: Expr,
        resizing: &Resizing,
    ) -> Result<(Value, Value)> {
        let scale = if resizing.antialias { resized.fixed_scale(input) } else { Some(1.0) };
        let scale = scale.ok_or_else(|| error!("an antialiased resize needs a fixed scale"))?.clamp(1e-6, 1.0);
        let radius = if resizing.interpolation == Interpolation::Linear { 1.0 } else { 2.0 };
        let reach = (radius / scale).ceil();
        let (at, steps) = (self.unsqueeze(at, 1)?, self.iota(Expr::from(2 * reach as i64))?);
        let (below, steps) = (self.unary(Unary::Floor, at)?, self.cast(steps, DType::F32)?);
        let steps = self.binary_scalar(Binary::Add, steps, 1.0 - reach)?;
        let taps = self.add(below, steps)?;
        let distances = self.sub(taps, at)?;
        let distances = self.unary(Unary::Abs, distances)?;
        let distances = self.binary_scalar(Binary::Mul, distances, scale)?;
        let mut weights = self.filter_weights(distances, resizing.interpolation)?;
        if resizing.exclude_outside {
            let (inside, zero) = (self.lies_within(taps, input)?, self.scalar(0f32));
            weights = self.select(inside, weights, zero)?;
        }
        let total = self.reduce(ReduceOp::Sum, weights, &[1], true)?;
        let weights = self.div(weights, total)?;
        self.without_zero_weights(at, taps, weights, input)
    }

    /// A weight of zero would not hide an infinity. So such taps move to the nearest pixel, and share its weight.
    fn without_zero_weights(&mut self, at: Value, taps: Value, weights: Value, input: Expr) -> Result<(Value, Value)> {
        let nearest = self.round_positions(at, Rounding::HalfUp)?;
        let nearest = self.clamped(nearest, input)?;
        let (is_unused, is_nearest) = (self.binary_scalar(Binary::Equal, weights, 0.0)?, self.equal(taps, nearest)?);
        let shares = self.or(is_unused, is_nearest)?;
        let ones = self.cast(shares, DType::F32)?;
        let (shared, count) = (self.mul(weights, ones)?, self.reduce(ReduceOp::Sum, ones, &[1], true)?);
        let shared = self.reduce(ReduceOp::Sum, shared, &[1], true)?;
        let share = self.div(shared, count)?;
        Ok((self.select(shares, nearest, taps)?, self.select(shares, share, weights)?))
    }

    fn filter_weights(&mut self, distances: Value, interpolation: Interpolation) -> Result<Value> {
        let Interpolation::Cubic { a } = interpolation else {
            let tent = self.horner(distances, &[-1.0, 1.0])?;
            return self.relu(tent);
        };
        let (a, distances) = (f64::from(a), self.binary_scalar(Binary::Minimum, distances, 2.0)?);
        let near = self.horner(distances, &[a + 2.0, -a - 3.0, 0.0, 1.0])?;
        let far = self.horner(distances, &[1.0, -5.0, 8.0, -4.0])?;
        let (is_far, far) =
            (self.binary_scalar(Binary::Greater, distances, 1.0)?, self.binary_scalar(Binary::Mul, far, a)?);
        self.select(is_far, far, near)
    }

    /// A polynomial, from its highest coefficient down.
    fn horner(&mut self, x: Value, coefficients: &[f64]) -> Result<Value> {
        let highest = self.scalar_like(x, coefficients[0]);
        coefficients[1..].iter().try_fold(highest, |sum, &coefficient| {
            let product = self.mul(sum, x)?;
            self.binary_scalar(Binary::Add, product, coefficient)
        })
    }
}
