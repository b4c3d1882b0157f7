//! Layers in bytes, with scales that calibration has fixed. What lies between them stays in floats, and fuses into them.

use std::collections::HashMap;

use super::Scales;
use super::layer::Layer;
use super::shorts::nearest;
use crate::tosa::{Binary, Builder, Convolution, Op, Padding, Quantized, Value, ops};
use crate::{DType, Expr, Result, Tensor};

/// So many products of bytes fit 32 bits.
pub(super) const MOST_TERMS: usize = 33_025;

/// The step at which the greatest of these numbers is the greatest signed byte. It is never zero.
pub(super) fn byte_scale(row: &[f32]) -> f32 {
    (row.iter().fold(0f32, |greatest, own| greatest.max(own.abs())) / 127.0).max(f32::MIN_POSITIVE)
}

/// The bytes that tensors have been rounded to.
pub(super) struct Codes {
    dtype: DType,
    known: HashMap<(Value, usize), (Scales, Value)>,
}

/// The operand of a view that keeps an axis whole, and that axis there.
fn seen_through(b: &Builder, value: Value, axis: usize) -> Option<(Op, Value, usize)> {
    let (op, operands) = b.parts(value)?;
    let axis = match &op {
        Op::Transpose { perms } => perms[axis],
        Op::Reshape { .. } => {
            let place = |shape: &[Expr], axis: usize| (shape[axis], ops::product(&shape[axis..]));
            let (wanted, before) = (place(&b.shape(value), axis), b.shape(operands[0]));
            (0..before.len()).find(|&own| place(&before, own) == wanted)?
        }
        _ => return None,
    };
    Some((op, operands[0], axis))
}

/// The tensor that a layer's input is a view of, and the channels' axis there.
pub(super) fn origin_of(b: &Builder, input: Value) -> (Value, usize) {
    let mut origin = (input, b.rank(input) - 1);
    while let Some((_, operand, axis)) = seen_through(b, origin.0, origin.1) {
        origin = (operand, axis);
    }
    origin
}

/// A constant that broadcasts along the other axes of `like`.
fn along(b: &mut Builder, numbers: Vec<f32>, like: Value, axis: usize) -> Result<Value> {
    let mut shape = vec![1; b.rank(like)];
    shape[axis] = numbers.len();
    Ok(b.weight(Tensor::from_vec(shape, numbers)?))
}

impl Codes {
    pub fn new(dtype: DType) -> Self {
        Self { dtype, known: HashMap::new() }
    }

    fn zero_point(&self, scales: &Scales) -> i32 {
        i32::from(scales.zero_point) - if self.dtype == DType::I8 { 128 } else { 0 }
    }

    /// It is rounded as early as it can be, so that pools and copies move bytes.
    fn of(&mut self, b: &mut Builder, value: Value, scales: &Scales, axis: usize) -> Result<Value> {
        if let Some(&(_, codes)) = self.known.get(&(value, axis)).filter(|(own, _)| own == scales) {
            return Ok(codes);
        }
        let pooled = b.parts(value).filter(|(op, _)| matches!(op, Op::MaxPool2d { .. }) && axis == 3);
        let codes = match seen_through(b, value, axis).or(pooled.map(|(op, operands)| (op, operands[0], axis))) {
            Some((op, operand, axis)) => {
                let codes = self.of(b, operand, scales, axis)?;
                b.op(op, &[codes])?
            }
            None => {
                let factors = along(b, scales.steps.iter().map(|step| step.recip()).collect(), value, axis)?;
                let steps = b.mul(value, factors)?;
                let steps = b.binary_scalar(Binary::Add, steps, self.zero_point(scales).into())?;
                b.cast(steps, self.dtype)?
            }
        };
        self.known.insert((value, axis), (scales.clone(), codes));
        Ok(codes)
    }

    /// The value as its bytes give it.
    pub fn share(&mut self, b: &mut Builder, value: Value, scales: &Scales, axis: usize) -> Result<Value> {
        let codes = self.of(b, value, scales, axis)?;
        let (steps, zero_point) = (along(b, scales.steps.clone(), value, axis)?, b.scalar(self.zero_point(scales)));
        let rounded = ops::dequantize(b, codes, steps, zero_point)?;
        self.known.insert((rounded, axis), (scales.clone(), codes));
        Ok(rounded)
    }

    pub fn layer(&mut self, b: &mut Builder, layer: &Layer, scales: &Scales, means: &[f32]) -> Result<Option<Value>> {
        let Some(weights) = layer.in_bytes(b, &scales.steps, means)? else { return Ok(None) };
        let value = self.of(b, layer.input, scales, b.rank(layer.input) - 1)?;
        let sums = layer.sums(b, Quantized { value, zero_point: self.zero_point(scales) }, weights.codes, None)?;
        let (sums, last) = (b.cast(sums.value, DType::F32)?, b.rank(sums.value) - 1);
        let (steps, biases) = (along(b, weights.steps, sums, last)?, along(b, weights.corrections, sums, last)?);
        let (scaled, biases) = (b.mul(sums, steps)?, ops::plus_optional(b, biases, layer.bias)?);
        b.add(scaled, biases).map(Some)
    }
}

pub(super) struct ByteWeights {
    pub codes: Tensor,
    /// For each output, what a unit of its sum stands for, and what the weights' rounding takes from its mean.
    pub steps: Vec<f32>,
    pub corrections: Vec<f32>,
}

impl Layer {
    /// For an input whose channels have these `steps` and `means`. Either list may be shorter: one for all, or none.
    pub(super) fn in_bytes(&self, b: &mut Builder, steps: &[f32], means: &[f32]) -> Result<Option<ByteWeights>> {
        let Some(mut matrix) = self.matrix(b)?.filter(|_| self.depth <= MOST_TERMS) else { return Ok(None) };
        let width = self.channels(b) / self.groups;
        let (mut codes, mut units, mut corrections) = (Vec::with_capacity(matrix.len()), Vec::new(), Vec::new());
        for (output, row) in matrix.chunks_mut(self.depth).enumerate() {
            let first = output / (self.outputs / self.groups) * width;
            let step = |term: usize| steps[(first + term % width) % steps.len()];
            row.iter_mut().enumerate().for_each(|(term, weight)| *weight *= step(term));
            let unit = byte_scale(row);
            let mut correction = 0.0;
            for (term, weight) in row.iter().enumerate() {
                let code = nearest(weight / unit);
                correction +=
                    means.get(first + term % width).map_or(0.0, |mean| (weight - code * unit) / step(term) * mean);
                codes.push(code as i8);
            }
            units.push(unit);
            corrections.push(correction);
        }
        Ok(Some(ByteWeights {
            codes: Tensor::from_vec(vec![self.outputs, self.depth], codes)?,
            steps: units,
            corrections,
        }))
    }

    pub(super) fn sums(
        &self,
        b: &mut Builder,
        x: Quantized,
        codes: Tensor,
        bias: Option<Value>,
    ) -> Result<ops::Bounded> {
        let codes = b.weight(codes);
        let Some(window) = self.window() else {
            let value = b.transpose(codes, &[1, 0])?;
            return ops::integer_matmul(b, x, Quantized { value, zero_point: 0 }, bias);
        };
        let [height, width] = self.kernel(b);
        let value = b.reshape(codes, &[self.outputs, height, width, self.depth / (height * width)].map(Expr::from))?;
        let (padding, stride, dilation) =
            (Padding::Explicit(window.pad.clone()), window.stride.clone(), window.dilation.clone());
        let how = Convolution { padding, stride, dilation, groups: self.groups };
        ops::integer_convolution(b, x, Quantized { value, zero_point: 0 }, bias, &how)
    }
}
