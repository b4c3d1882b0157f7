//! Functions of 16-bit values, which the kernels interpolate between 513 samples.

use tosac_middle::{Result, Tensor};

use super::format::Format;
use super::term::Term;

/// A function of 16-bit values at 513 points, each moved to halve the error in the middle of its step.
pub fn samples(input: Format, output: Format, function: impl Fn(f32) -> f32) -> Result<Tensor> {
    let ends = |format: Format| [-32768, 32767].map(|end| format.scale * (end - format.zero_point) as f32);
    let ([first, last], [lowest, highest]) = (ends(input), ends(output));
    let (step, gain) = ((last - first) / 512.0, 65536.0 / (highest - lowest));
    let at = |x: f32| function(x) * gain;
    let inner = (0..512).map(|k| {
        let (start, end) = (first + k as f32 * step, first + (k + 1) as f32 * step);
        let error = ((at(end) + at(start).round()) / 2.0).round() - at(start + step / 2.0).round();
        at(start).round() - (error / 2.0).round()
    });
    Tensor::from_vec(vec![513], inner.chain([at(last).round()]).map(|entry| entry as i16).collect())
}

/// Reads such samples at `x`, which saturates to 16 bits.
pub fn interpolate<'a>(x: Term<'a>, samples: &Tensor) -> Term<'a> {
    let x = x.saturated_to_16_bits();
    let [start, end] = [256, 257].map(|middle| ((x >> 7) + middle).look_up(samples));
    start + (((end - start).wrapped_to_16_bits() * (x & 127) + 64) >> 7)
}
