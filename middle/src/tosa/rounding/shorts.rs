//! Numbers of 16 bits in place of float32, with scales for the rows and the columns, so that there is no range to leave.
//! Integers are as exact as float16, and have its speed where a processor lacks it.

use half::f16;

use super::Rates;
use super::layer::Layer;
use crate::tosa::ops::{BlockWeights, GREATEST_HALF, GREATEST_NORM, LONGEST_BLOCK, MOST_HALVES_IN_BLOCK};
use crate::tosa::passes::rewrite;
use crate::tosa::{Builder, Module, Value};
use crate::{DType, Result, Tensor};

/// The error grows as the root of a block's length, and at this one is that of float16.
const MOST_TERMS: usize = 1152;
const _: () = assert!(MOST_TERMS <= LONGEST_BLOCK);

impl Layer {
    pub(super) fn in_shorts(&self, b: &mut Builder, dtype: DType) -> Result<Option<Value>> {
        let Some(matrix) = self.matrix(b)? else { return Ok(None) };
        let is_half = dtype == DType::F16;
        let (most, unit) = if is_half { (MOST_HALVES_IN_BLOCK, 2) } else { (MOST_TERMS, 1) };
        let fewest = self.depth.div_ceil(most);
        let is_even = |&blocks: &usize| self.depth.is_multiple_of(blocks * unit);
        let blocks = (fewest..=2 * fewest).find(is_even).unwrap_or(fewest);
        let length = self.depth.div_ceil(blocks).next_multiple_of(unit);
        let code_of = |steps: f32| if is_half { f16::from_f32(steps).to_bits() as i16 } else { nearest(steps) as i16 };
        let (mut codes, mut scales) = (vec![0i16; self.outputs * blocks * length], Vec::new());
        let parts = matrix.chunks(self.depth).flat_map(|row| row.chunks(length));
        for (part, codes) in parts.zip(codes.chunks_mut(length)) {
            let greatest = part.iter().fold(0f32, |greatest, weight| greatest.max(weight.abs()));
            let norm = part.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>().sqrt();
            let for_integers = (norm / GREATEST_NORM).max(f64::from(greatest) / f64::from(i16::MAX));
            let scale = if is_half { f64::from(greatest) / GREATEST_HALF } else { for_integers };
            let scale = (scale as f32).max(f32::MIN_POSITIVE);
            codes.iter_mut().zip(part).for_each(|(code, weight)| *code = code_of(weight / scale));
            scales.push(scale);
        }
        let shape = vec![self.outputs, blocks, length];
        let codes = Tensor::from_bytes(dtype, shape, Tensor::from_vec(vec![codes.len()], codes)?.bytes().clone())?;
        let weights = BlockWeights {
            bits: 16,
            codes: b.weight(codes),
            scales: b.weight(Tensor::from_vec(vec![self.outputs, blocks], scales)?),
            zero_points: b.constant(Tensor::from_vec(vec![1, 1], vec![0])?),
        };
        self.with_blocks(b, weights).map(Some)
    }
}

/// For numbers under 2^22. Unlike `round`, it is no call on a plain x86-64.
pub(super) fn nearest(x: f32) -> f32 {
    const WHOLE: f32 = 1.5 * (1 << 23) as f32;
    x + WHOLE - WHOLE
}

/// Each layer that is faster so.
pub fn in_shorts(module: Module, rates: &Rates) -> Result<Module> {
    rewrite(module, &|b, value, _| match Layer::of(b, value) {
        Some(layer) if layer.gains_from_shorts(b, rates) => layer.in_shorts(b, rates.short),
        _ => Ok(None),
    })
}
