//! Real numbers that are held as integers, and the steps between the two.
//!
//! A dequantized tensor is an ordinary float value, but its integers are remembered. An operator that can work on
//! those does, and the float value is dropped if nothing else reads it.

pub mod groups;
pub mod products;

use std::collections::HashMap;

use tosac_middle::tosa::{Binary, Builder, Op, Unary, Value};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use crate::graph::Operand;
use crate::narrow;

/// How many operators may lie between dequantized tensors and the quantization whose scale is folded into theirs.
const FOLDED_DEPTH: usize = 3;

/// A greater ratio of scales is not folded: the steps could overflow, where the numbers that they stand for cancel.
const GREATEST_RATIO: f64 = (1u64 << 32) as f64;

/// The numbers `(integer - zero_point) * scale`. Both values broadcast to the integers, and have rank 0 if uniform.
#[derive(Clone, Copy, PartialEq)]
pub struct Grid {
    /// In float32.
    pub scale: Value,
    pub zero_point: Value,
    /// The integers' type in the model.
    pub dtype: DType,
}

#[derive(Clone, Copy)]
pub struct Scaled {
    /// Sums that may pass `i32` are held in float32.
    pub integers: Value,
    pub grid: Grid,
}

/// The integers behind each dequantized value.
#[derive(Default)]
pub struct Dequantized(HashMap<Value, Scaled>);

/// A parameter with rank 0, if all of its elements are known to be the same.
pub fn collapsed(b: &mut Builder, parameter: Value) -> Result<Value> {
    match b.as_scalar(parameter) {
        Some(only) => Ok(b.scalar(only)),
        None if b.ty(parameter).elements() == Expr::ONE => b.reshape(parameter, &[]),
        None => Ok(parameter),
    }
}

/// Of the elements, if they are known.
fn greatest_magnitude(b: &Builder, x: Value) -> Option<f64> {
    Some(b.as_constant(x)?.scalars().fold(0.0, |greatest, element| element.to_f64().abs().max(greatest)))
}

/// The zero point of integers of `dtype`, which is 0 if it is left out.
pub fn zero_point(b: &mut Builder, given: Option<Operand>, dtype: DType) -> Result<Value> {
    let Some(given) = given else { return Ok(b.scalar(Scalar::zero(dtype.carrier()))) };
    ensure!(given.dtype == dtype, "a zero point of {} does not fit a quantized tensor of {dtype}", given.dtype);
    collapsed(b, given.value)
}

impl Grid {
    pub fn new(b: &mut Builder, scale: Operand, zero: Option<Operand>, dtype: DType) -> Result<Self> {
        let scale = narrow::decode(b, scale)?;
        let scale = b.cast(scale, DType::F32)?;
        Ok(Self { scale: collapsed(b, scale)?, zero_point: zero_point(b, zero, dtype)?, dtype })
    }

    /// Rearranges the parameters that are not uniform.
    pub fn map(self, b: &mut Builder, mut f: impl FnMut(&mut Builder, Value) -> Result<Value>) -> Result<Self> {
        let mut apply = |parameter| if b.rank(parameter) == 0 { Ok(parameter) } else { f(b, parameter) };
        Ok(Self { scale: apply(self.scale)?, zero_point: apply(self.zero_point)?, ..self })
    }

    pub fn is_uniform(self, b: &Builder) -> bool {
        b.rank(self.scale) == 0 && b.rank(self.zero_point) == 0
    }

    /// Whether the parameters change along no axis but this one.
    pub fn follows(self, b: &Builder, axis: usize) -> bool {
        let is_flat = |(other, extent): (usize, Expr)| other == axis || extent == Expr::ONE;
        [self.scale, self.zero_point]
            .into_iter()
            .all(|parameter| b.shape(parameter).into_iter().enumerate().all(is_flat))
    }

    /// The one scale, if it is known and keeps the order of numbers.
    fn positive_scale(self, b: &Builder) -> Option<f64> {
        b.as_scalar(self.scale).map(Scalar::to_f64).filter(|&scale| scale > 0.0 && scale.is_finite())
    }

    /// Rounds a number of steps to even, moves it by the zero point, and saturates.
    pub fn nearest(self, b: &mut Builder, mut steps: Value) -> Result<Value> {
        if b.as_scalar(self.zero_point).is_none_or(|zero| zero.bits() != 0) {
            let (whole, zero) = (b.unary(Unary::Round, steps)?, b.cast(self.zero_point, b.dtype(steps))?);
            steps = b.add(whole, zero)?;
        }
        if let Some([low, high]) = narrow::integer_range(self.dtype) {
            steps = b.clamp(steps, low, high)?;
        }
        b.cast(steps, self.dtype.carrier())
    }
}

impl Scaled {
    pub fn new(b: &mut Builder, x: Operand, scale: Operand, zero: Option<Operand>) -> Result<Self> {
        Ok(Self { integers: x.value, grid: Grid::new(b, scale, zero, x.dtype)? })
    }

    pub fn real(self, b: &mut Builder) -> Result<Value> {
        let steps = self.steps(b)?;
        b.mul(steps, self.grid.scale)
    }

    /// The distances from the zero point, in float32.
    fn steps(self, b: &mut Builder) -> Result<Value> {
        let mut decoded = |value| {
            let value = narrow::decode(b, Operand { value, dtype: self.grid.dtype })?;
            b.cast(value, DType::F32)
        };
        let (number, zero) = (decoded(self.integers)?, decoded(self.grid.zero_point)?);
        b.sub(number, zero)
    }
}

impl Dequantized {
    pub fn get(&self, value: Value) -> Option<Scaled> {
        self.0.get(&value).copied()
    }

    pub fn remember(&mut self, value: Value, scaled: Scaled) {
        self.0.insert(value, scaled);
    }

    /// A concatenation is quantized piece by piece, so that it is never stored as floats.
    pub fn quantize(&self, b: &mut Builder, x: Value, grid: Grid) -> Result<Value> {
        match b.producer(x).map(|node| (&node.op, node.inputs.clone())) {
            Some((&Op::Concat { axis }, pieces)) if grid.is_uniform(b) => {
                let pieces = pieces.into_iter().map(|piece| self.quantize_whole(b, piece, grid));
                let pieces = pieces.collect::<Result<Vec<_>>>()?;
                b.concat(&pieces, axis)
            }
            _ => self.quantize_whole(b, x, grid),
        }
    }

    fn quantize_whole(&self, b: &mut Builder, x: Value, grid: Grid) -> Result<Value> {
        let folded = match self.get(x).filter(|source| source.grid.dtype.bytes() <= 2) {
            Some(source) if source.grid == grid => return Ok(source.integers),
            // A mere change of grid meets exact ties, which only the division decides as ONNX defines.
            Some(_) => None,
            None => self.steps(b, x, grid, FOLDED_DEPTH)?,
        };
        let steps = folded.map_or_else(|| b.div(x, grid.scale), Ok)?;
        grid.nearest(b, steps)
    }

    /// `x / scale`, if the division can be folded into the scales of the tensors that `x` comes from.
    fn steps(&self, b: &mut Builder, x: Value, grid: Grid, depth: usize) -> Result<Option<Value>> {
        if let Some(mut source) = self.get(x) {
            source.grid.scale = b.div(source.grid.scale, grid.scale)?;
            let is_tame = greatest_magnitude(b, source.grid.scale).is_none_or(|ratio| ratio <= GREATEST_RATIO);
            return is_tame.then(|| source.real(b)).transpose();
        }
        let (Some(node), Some(scale), Some(depth)) = (b.producer(x), grid.positive_scale(b), depth.checked_sub(1))
        else {
            return Ok(None);
        };
        match (&node.op, &node.inputs[..]) {
            (&Op::Clamp { min, max }, &[inner]) => {
                let steps = self.steps(b, inner, grid, depth)?;
                let [low, high] = [min, max].map(|bound| bound.to_f64() / scale);
                steps.map(|steps| b.clamp(steps, low, high)).transpose()
            }
            (&Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)), &[left, right]) => {
                let Some(left) = self.steps(b, left, grid, depth)? else { return Ok(None) };
                let right = match op {
                    Binary::Mul => Some(right),
                    _ if b.as_constant(right).is_some() => Some(b.div(right, grid.scale)?),
                    _ => self.steps(b, right, grid, depth)?,
                };
                right.map(|right| b.binary(op, left, right)).transpose()
            }
            _ => Ok(None),
        }
    }
}
