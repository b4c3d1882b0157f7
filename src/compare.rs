//! Compares results with expected ones.

use std::fmt;

use serde::Deserialize;
use tosac_middle::{Scalar, bail, ensure, error};

use crate::{DType, Error, Precision, Result, Tensor};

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

/// How far a tensor is from the expected one. Both figures are infinite where types, shapes, infinities or NaN
/// do not match.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// The largest `|got - expected|` of an element.
    pub largest: f64,
    /// `|got - expected| / |expected|` over the whole tensor.
    pub relative_l2: f64,
    /// Why the tolerance does not allow it, if it does not.
    pub failure: Option<Error>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "largest difference {:.2e}, relative L2 error {:.2e}", self.largest, self.relative_l2)
    }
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

    /// What a model that was compiled with `precision` is held to, where this is for float32.
    pub fn at_precision(self, precision: Precision) -> Self {
        const HALF_ERROR: f64 = 1e-2;
        let widened = Self { relative_l2: Some(self.relative_l2.unwrap_or(0.0).max(HALF_ERROR)), ..self };
        if precision == Precision::F32 { self } else { widened }
    }

    /// Returns the largest absolute difference, or an error that describes the first output that fails.
    pub fn compare(&self, got: &[Tensor], expected: &[Tensor]) -> Result<f64> {
        ensure!(got.len() == expected.len(), "there are {} outputs, but {} were expected", got.len(), expected.len());
        got.iter().zip(expected).enumerate().try_fold(0.0, |all: f64, (position, (got, expected))| {
            match self.measure(got, expected) {
                Difference { failure: Some(cause), .. } => Err(cause.within(format_args!("output {position}"))),
                Difference { largest, .. } => Ok(all.max(largest)),
            }
        })
    }

    /// The error of one tensor, whether it passes or not.
    pub fn measure(&self, got: &Tensor, expected: &Tensor) -> Difference {
        if got.ty() != expected.ty() {
            let failure = Some(error!("it is {}, but {} was expected", got.ty(), expected.ty()));
            return Difference { largest: f64::INFINITY, relative_l2: f64::INFINITY, failure };
        }
        let relative_l2 = norm(differences(got, expected)) / norm(finite_magnitudes(expected)).max(1e-30);
        let failure = self.check(got, expected, relative_l2).err();
        Difference { largest: differences(got, expected).fold(0.0, f64::max), relative_l2, failure }
    }

    /// Allows all that this does, and the rounding of values inside a model.
    pub(crate) fn inside_a_model(self) -> Self {
        let Self { rtol, atol, atol_of_largest, .. } = Self::WHOLE_MODEL;
        Self {
            rtol: self.rtol.max(rtol),
            atol: self.atol.max(atol),
            atol_of_largest: self.atol_of_largest.max(atol_of_largest),
            ..self
        }
    }

    fn check(&self, got: &Tensor, expected: &Tensor, relative_l2: f64) -> Result<()> {
        if let Some(bound) = self.relative_l2 {
            ensure!(relative_l2 <= bound, "its relative L2 error is {relative_l2:.3e}, over the bound of {bound}");
            return Ok(());
        }
        let atol = self.atol + self.atol_of_largest * finite_magnitudes(expected).fold(0.0, f64::max);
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
    got.scalars().zip(expected.scalars()).map(|(got, expected)| match (got.to_f64(), expected.to_f64()) {
        (got, expected) if got == expected || (got.is_nan() && expected.is_nan()) => 0.0,
        (got, expected) if got.is_nan() || expected.is_nan() => f64::INFINITY,
        (got, expected) => (got - expected).abs(),
    })
}

fn finite_magnitudes(tensor: &Tensor) -> impl Iterator<Item = f64> {
    tensor.scalars().map(|element| element.to_f64().abs()).filter(|size| size.is_finite())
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
    fn errors_are_measured_whether_they_pass_or_not() {
        let tensor = |elements: [f32; 3]| Tensor::from_vec(vec![3], elements.to_vec()).unwrap();
        let measure = |got| Tolerance::EXACT.measure(&tensor(got), &tensor([3.0, 4.0, f32::NAN]));
        let Difference { largest, relative_l2, failure } = measure([3.0, 4.5, f32::NAN]);
        assert_eq!((largest, relative_l2, failure.is_some()), (0.5, 0.1, true));
        assert_eq!(measure([3.0, 4.0, 0.0]).largest, f64::INFINITY);
    }

    #[test]
    fn integers_types_and_shapes_are_exact() {
        let refusal = |got: Tensor| {
            Tolerance::WHOLE_MODEL.compare(&[got], &[Tensor::scalar(1i64 << 60)]).unwrap_err().to_string()
        };
        assert!(refusal(Tensor::scalar((1i64 << 60) + 1)).starts_with("output 0: 1 of 1 elements differ"));
        assert_eq!(refusal(Tensor::scalar(1i32)), "output 0: it is i32[], but i64[] was expected");
    }
}
