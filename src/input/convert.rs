//! Gives a tensor an input's element type.

use tosac_manifest::Quantization;
use tosac_middle::{Scalar, ensure};

use super::scaling::scale_array;
use super::{Fitted, InputSpec, PictureOptions};
use crate::{DType, Result, Tensor};

impl InputSpec {
    /// Floats are rounded to a float input and quantized for a quantized one. No other value may change, except that
    /// `u8` data is scaled as pixels for a float input, and for a quantized one if `pictures` has a normalisation.
    pub fn convert(&self, tensor: &Tensor, pictures: &PictureOptions) -> Result<Fitted> {
        if tensor.dtype() == DType::U8
            && (self.dtype.is_float() || self.quantization.and(pictures.normalization.as_ref()).is_some())
        {
            return scale_array(tensor, self, pictures);
        }
        self.convert_numbers(tensor)
    }

    pub(super) fn convert_numbers(&self, tensor: &Tensor) -> Result<Fitted> {
        let (from, to) = (tensor.dtype(), self.dtype);
        if from == to {
            return Ok(Fitted { tensor: tensor.clone(), changes: Vec::new() });
        }
        ensure!(!from.is_code() && !to.is_code(), "the data is {from}, which is not converted to {to}");
        if let Some(quantization) = self.quantization.filter(|_| from.is_float()) {
            return quantize(tensor, to, quantization);
        }
        ensure!(
            self.quantization.is_none() || from.bytes() > to.bytes(),
            "the data is {from}, which could be real values or quantized ones: \
             save it as floats to have it quantized, or as {to}"
        );
        let convert = |element: Scalar| match element.dtype().is_float() || to.is_float() {
            true => Scalar::from_f64(to, element.to_f64()),
            false => Scalar::from_bits(to, element.to_i128() as u64),
        };
        let converted = Tensor::from_scalars(to, tensor.shape().into(), tensor.scalars().map(convert))?;
        for (position, (before, after)) in tensor.scalars().zip(converted.scalars()).enumerate() {
            ensure!(is_kept(before, after), "element {position} is {before} as {from}, which {to} cannot hold");
        }
        Ok(Fitted { tensor: converted, changes: vec![format!("converted from {from} to {to}")] })
    }
}

fn is_kept(before: Scalar, after: Scalar) -> bool {
    if before.dtype().is_float() && after.dtype().is_float() {
        return before.to_f64().is_finite() == after.to_f64().is_finite();
    }
    before.to_i128() == after.to_i128() && before.to_f64() == after.to_f64()
}

fn quantize(tensor: &Tensor, to: DType, Quantization { scale, zero_point }: Quantization) -> Result<Fitted> {
    let level = |element: Scalar| f64::from((element.to_f64() as f32 / scale).round()) + f64::from(zero_point);
    ensure!(!tensor.scalars().any(|element| level(element).is_nan()), "the data holds NaN, which cannot be quantized");
    let mut clamped = 0usize;
    let elements = tensor.scalars().map(level).map(|level| {
        let element = Scalar::from_f64(to, level);
        clamped += usize::from(element.to_f64() != level);
        element
    });
    let quantized = Tensor::from_scalars(to, tensor.shape().into(), elements)?;
    let mut changes = vec![format!("quantized to {to} with scale {scale} and zero point {zero_point}")];
    if clamped > 0 {
        changes.push(format!("{clamped} of {} values clamped to its range", tensor.len()));
    }
    Ok(Fitted { tensor: quantized, changes })
}
