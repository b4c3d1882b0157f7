//! Compares results with expected ones.

use serde::Deserialize;
use tosac_middle::{Scalar, bail, ensure};

use crate::{DType, Result, Tensor};

/// A float passes if `|got - expected| <= atol + atol_of_largest * largest + rtol * |expected|`, where `largest` is
/// the greatest finite magnitude in the expected tensor. Integers, infinities and NaN must match.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
    pub atol_of_largest: f64,
    /// If set, it replaces the others, for integers too: a bound on `|got - expected| / |expected|` over a tensor.
    pub relative_l2: Option<f64>,
}

/// That of ONNX's own operator tests.
impl Default for Tolerance {
    fn default() -> Self {
        Self { rtol: 1e-3, atol: 1e-7, ..Self::EXACT }
    }
}

impl Tolerance {
    pub const EXACT: Self = Self { rtol: 0.0, atol: 0.0, atol_of_largest: 0.0, relative_l2: None };

    /// Allows for float32 sums taken in another order, through many layers.
    pub const WHOLE_MODEL: Self = Self { rtol: 1e-3, atol: 1e-6, atol_of_largest: 1e-4, relative_l2: None };

    /// Returns the largest absolute difference, or an error that describes the first output that fails.
    pub fn compare(&self, got: &[Tensor], expected: &[Tensor]) -> Result<f64> {
        ensure!(got.len() == expected.len(), "there are {} outputs, but {} were expected", got.len(), expected.len());
        got.iter().zip(expected).enumerate().try_fold(0.0, |largest: f64, (position, (got, expected))| {
            self.check(got, expected).map_err(|cause| cause.within(format_args!("output {position}")))?;
            Ok(differences(got, expected).fold(largest, f64::max))
        })
    }

    fn check(&self, got: &Tensor, expected: &Tensor) -> Result<()> {
        ensure!(got.ty() == expected.ty(), "it is {}, but {} was expected", got.ty(), expected.ty());
        let magnitudes = || expected.scalars().map(|element| element.to_f64().abs());
        if let Some(bound) = self.relative_l2 {
            let error = norm(differences(got, expected)) / norm(magnitudes()).max(1e-30);
            ensure!(error <= bound, "its relative L2 error is {error:.3e}, over the bound of {bound}");
            return Ok(());
        }
        let atol = self.atol + self.atol_of_largest * magnitudes().filter(|size| size.is_finite()).fold(0.0, f64::max);
        let mut wrong = (0..got.len()).filter(|&at| !self.is_close(got.at(at), expected.at(at), atol));
        if let Some(at) = wrong.next() {
            let (count, all) = (wrong.count() + 1, got.len());
            bail!(
                "{count} of {all} elements differ; element {at} is {}, but {} was expected",
                got.at(at),
                expected.at(at)
            );
        }
        Ok(())
    }

    fn is_close(&self, got: Scalar, expected: Scalar, atol: f64) -> bool {
        // Unless all is to be exact, a 16-bit result may round the other way.
        let rtol = match expected.dtype() {
            DType::F16 if *self != Self::EXACT => self.rtol.max(1.0 / 512.0),
            DType::BF16 if *self != Self::EXACT => self.rtol.max(1.0 / 64.0),
            dtype if dtype.is_float() => self.rtol,
            _ => return got == expected,
        };
        let (got, expected) = (got.to_f64(), expected.to_f64());
        if expected.is_finite() {
            (got - expected).abs() <= atol + rtol * expected.abs()
        } else {
            got == expected || (got.is_nan() && expected.is_nan())
        }
    }
}

fn differences(got: &Tensor, expected: &Tensor) -> impl Iterator<Item = f64> {
    got.scalars().zip(expected.scalars()).map(|(got, expected)| (got.to_f64() - expected.to_f64()).abs())
}

fn norm(elements: impl Iterator<Item = f64>) -> f64 {
    elements.map(|element| element * element).sum::<f64>().sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(tolerance: Tolerance, got: &[f32], expected: &[f32]) -> bool {
        let tensor = |elements: &[f32]| Tensor::from_vec(vec![elements.len()], elements.to_vec()).unwrap();
        tolerance.compare(&[tensor(got)], &[tensor(expected)]).is_ok()
    }

    #[test]
    fn special_values_must_match() {
        let (nan, infinity) = (f32::NAN, f32::INFINITY);
        assert!(passes(Tolerance::EXACT, &[nan, infinity, 0.0], &[nan, infinity, -0.0]));
        for (got, expected) in [(nan, 1.0), (1.0, nan), (1.0, infinity), (infinity, 1.0), (-infinity, infinity)] {
            assert!(!passes(Tolerance::WHOLE_MODEL, &[got], &[expected]));
        }
    }

    #[test]
    fn each_bound_counts() {
        assert!(passes(Tolerance::WHOLE_MODEL, &[100.05, 0.005], &[100.0, 0.0]));
        assert!(!passes(Tolerance::default(), &[100.05, 0.005], &[100.0, 0.0]));
        let l2 = Tolerance { relative_l2: Some(0.1), ..Tolerance::EXACT };
        assert!(passes(l2, &[3.4, 4.0], &[3.0, 4.0]));
        assert!(!passes(l2, &[3.6, 4.0], &[3.0, 4.0]) && !passes(l2, &[f32::NAN, 4.0], &[3.0, 4.0]));
    }

    #[test]
    fn integers_types_and_shapes_are_exact() {
        let refusal =
            |got: Tensor| Tolerance::WHOLE_MODEL.compare(&[got], &[Tensor::scalar(1i64 << 60)]).unwrap_err().0;
        assert!(refusal(Tensor::scalar((1i64 << 60) + 1)).starts_with("output 0: 1 of 1 elements differ"));
        assert_eq!(refusal(Tensor::scalar(1i32)), "output 0: it is i32[], but i64[] was expected");
    }
}
