//! The fast Fourier transform. A length splits into factors, each of which is a product with a small matrix.

use std::f64::consts::TAU;

use super::Builder;
use crate::tosa::Value;
use crate::{DType, Expr, Result, Scalar, Tensor, ensure, error};

/// A matrix product runs so much faster than the steps between factors that smaller ones gain nothing.
const LARGEST_FACTOR: usize = 64;
/// A length that does not split is one matrix, which grows with its square.
const LONGEST_UNSPLIT: usize = 4096;
const LONGEST: usize = 1 << 22;

/// A real part, and an imaginary part unless it is zero.
type Signal = (Value, Option<Value>);

impl Builder {
    /// The real and imaginary parts of the transform along an axis. Neither direction divides by the length.
    pub fn fourier(&mut self, real: Value, imaginary: Option<Value>, axis: usize, inverse: bool) -> Result<[Value; 2]> {
        let length = self.expect_axis(real, axis)?.as_usize();
        let length = length.ok_or_else(|| error!("the length of a Fourier transform must be fixed: use --shape"))?;
        ensure!((1..=LONGEST).contains(&length), "a Fourier transform has a length from 1 to {LONGEST}, not {length}");
        ensure!(self.dtype(real).is_float(), "a Fourier transform cannot take {}", self.dtype(real));
        let (ty, last) = (self.ty(real).clone(), self.rank(real) - 1);
        let signal = self.each_part((real, imaginary), |b, part| {
            let part = b.conform(part, &ty, "the real and imaginary parts")?;
            b.move_axis(part, axis, last)
        })?;
        let [real, imaginary] = self.transform_rows(signal, length, if inverse { TAU } else { -TAU })?;
        Ok([self.move_axis(real, last, axis)?, self.move_axis(imaginary, last, axis)?])
    }

    fn transform_rows(&mut self, signal: Signal, length: usize, turn: f64) -> Result<[Value; 2]> {
        let (dtype, shape) = (self.dtype(signal.0), self.shape(signal.0));
        let Some(first) = first_factor(length) else {
            ensure!(
                length <= LONGEST_UNSPLIT,
                "a Fourier transform's length has the prime factor {length}, which is over {LONGEST_UNSPLIT}"
            );
            let roots = self.roots(dtype, [length; 2], length, turn)?;
            return self.complex_product(signal, roots, Self::matmul);
        };
        let (rest, rows) = (length / first, shape[..shape.len() - 1].iter().copied().product::<Expr>());
        let swap = |b: &mut Self, part| {
            let grid = b.reshape(part, &[rows, first.into(), rest.into()])?;
            b.transpose(grid, &[0, 2, 1])
        };
        let strided = self.each_part(signal, swap)?;
        let [real, imaginary] = self.transform_rows(strided, first, turn)?;
        let twiddles = self.roots(dtype, [rest, first], length, turn)?;
        let [real, imaginary] = self.complex_product((real, Some(imaginary)), twiddles, Self::mul)?;
        let turned = self.each_part((real, Some(imaginary)), |b, part| b.transpose(part, &[0, 2, 1]))?;
        let [real, imaginary] = self.transform_rows(turned, rest, turn)?.map(|part| {
            let in_order = swap(self, part)?;
            self.reshape(in_order, &shape)
        });
        Ok([real?, imaginary?])
    }

    fn each_part(&mut self, signal: Signal, build: impl Fn(&mut Self, Value) -> Result<Value>) -> Result<Signal> {
        Ok((build(self, signal.0)?, signal.1.map(|part| build(self, part)).transpose()?))
    }

    /// The cosine and the sine of `turn * row * column / period`, exact on the axes.
    fn roots(&mut self, dtype: DType, [rows, columns]: [usize; 2], period: usize, turn: f64) -> Result<[Value; 2]> {
        self.budget.spend_on(&[2, rows, columns])?;
        let [cosines, sines] = [libm::cos, libm::sin].map(|wave| {
            let root = |step: usize| {
                let value = wave(turn * step as f64 / period as f64);
                Scalar::from_f64(dtype, if (4 * step).is_multiple_of(period) { value.round() } else { value })
            };
            let roots: Vec<Scalar> = (0..period).map(root).collect();
            let elements = (0..rows * columns).map(|at| roots[at / columns * (at % columns) % period]);
            Tensor::from_scalars(dtype, vec![rows, columns], elements)
        });
        Ok([self.constant(cosines?), self.constant(sines?)])
    }

    fn complex_product(
        &mut self,
        (real, imaginary): Signal,
        [cosines, sines]: [Value; 2],
        times: fn(&mut Self, Value, Value) -> Result<Value>,
    ) -> Result<[Value; 2]> {
        let (along, across) = (times(self, real, cosines)?, times(self, real, sines)?);
        let Some(imaginary) = imaginary else { return Ok([along, across]) };
        let (lost, gained) = (times(self, imaginary, sines)?, times(self, imaginary, cosines)?);
        Ok([self.sub(along, lost)?, self.add(across, gained)?])
    }
}

/// The greatest small factor that is no more than what it leaves, or else the least, unless the length is small or prime.
fn first_factor(length: usize) -> Option<usize> {
    let most = if length <= LARGEST_FACTOR { 0 } else { length.isqrt() };
    (2..=most.min(LARGEST_FACTOR)).rev().chain(LARGEST_FACTOR..=most).find(|&factor| length.is_multiple_of(factor))
}
