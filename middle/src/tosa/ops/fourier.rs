//! The fast Fourier transform. A length splits into factors, each of which is a product with a small matrix.

use std::f64::consts::TAU;

use super::{matmul, product};
use crate::tosa::{Builder, Value};
use crate::{DType, Result, Scalar, Tensor, ensure, error};

/// A matrix product runs so much faster than the steps between factors that smaller ones gain nothing.
const LARGEST_FACTOR: usize = 64;
/// A length that does not split is one matrix, which grows with its square.
const LONGEST_UNSPLIT: usize = 4096;
const LONGEST: usize = 1 << 22;

/// A real part, and an imaginary part unless it is zero.
type Signal = (Value, Option<Value>);

/// The real and imaginary parts of the transform along an axis. Neither direction divides by the length.
pub fn fourier(
    b: &mut Builder,
    real: Value,
    imaginary: Option<Value>,
    axis: usize,
    inverse: bool,
) -> Result<[Value; 2]> {
    let length = b.expect_axis(real, axis)?.as_usize();
    let length = length.ok_or_else(|| error!("the length of a Fourier transform must be fixed: use --shape"))?;
    ensure!((1..=LONGEST).contains(&length), "a Fourier transform has a length from 1 to {LONGEST}, not {length}");
    ensure!(b.dtype(real).is_float(), "a Fourier transform cannot take {}", b.dtype(real));
    let (ty, last) = (b.ty(real).clone(), b.rank(real) - 1);
    let signal = each_part(b, (real, imaginary), |b, part| {
        let part = b.conform(part, &ty, "the real and imaginary parts")?;
        b.move_axis(part, axis, last)
    })?;
    let [real, imaginary] = transform_rows(b, signal, length, if inverse { TAU } else { -TAU })?;
    Ok([b.move_axis(real, last, axis)?, b.move_axis(imaginary, last, axis)?])
}

fn transform_rows(b: &mut Builder, signal: Signal, length: usize, turn: f64) -> Result<[Value; 2]> {
    let (dtype, shape) = (b.dtype(signal.0), b.shape(signal.0));
    let Some(first) = first_factor(length) else {
        ensure!(
            length <= LONGEST_UNSPLIT,
            "a Fourier transform's length has the prime factor {length}, which is over {LONGEST_UNSPLIT}"
        );
        let roots = roots(b, dtype, [length; 2], length, turn)?;
        return complex_product(b, signal, roots, matmul);
    };
    let (rest, rows) = (length / first, product(&shape[..shape.len() - 1]));
    let swap = |b: &mut Builder, part| {
        let grid = b.reshape(part, &[rows, first.into(), rest.into()])?;
        b.transpose(grid, &[0, 2, 1])
    };
    let strided = each_part(b, signal, swap)?;
    let [real, imaginary] = transform_rows(b, strided, first, turn)?;
    let twiddles = roots(b, dtype, [rest, first], length, turn)?;
    let [real, imaginary] = complex_product(b, (real, Some(imaginary)), twiddles, Builder::mul)?;
    let turned = each_part(b, (real, Some(imaginary)), |b, part| b.transpose(part, &[0, 2, 1]))?;
    let [real, imaginary] = transform_rows(b, turned, rest, turn)?.map(|part| {
        let in_order = swap(b, part)?;
        b.reshape(in_order, &shape)
    });
    Ok([real?, imaginary?])
}

fn each_part(b: &mut Builder, signal: Signal, build: impl Fn(&mut Builder, Value) -> Result<Value>) -> Result<Signal> {
    Ok((build(b, signal.0)?, signal.1.map(|part| build(b, part)).transpose()?))
}

/// The cosine and the sine of `turn * row * column / period`, exact on the axes.
fn roots(b: &mut Builder, dtype: DType, [rows, columns]: [usize; 2], period: usize, turn: f64) -> Result<[Value; 2]> {
    b.budget.spend_on(&[2, rows, columns])?;
    let [cosines, sines] = [libm::cos, libm::sin].map(|wave| {
        let root = |step: usize| {
            let value = wave(turn * step as f64 / period as f64);
            Scalar::from_f64(dtype, if (4 * step).is_multiple_of(period) { value.round() } else { value })
        };
        let roots: Vec<Scalar> = (0..period).map(root).collect();
        let elements = (0..rows * columns).map(|at| roots[at / columns * (at % columns) % period]);
        Tensor::from_scalars(dtype, vec![rows, columns], elements)
    });
    Ok([b.constant(cosines?), b.constant(sines?)])
}

fn complex_product(
    b: &mut Builder,
    (real, imaginary): Signal,
    [cosines, sines]: [Value; 2],
    times: fn(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<[Value; 2]> {
    let (along, across) = (times(b, real, cosines)?, times(b, real, sines)?);
    let Some(imaginary) = imaginary else { return Ok([along, across]) };
    let (lost, gained) = (times(b, imaginary, sines)?, times(b, imaginary, cosines)?);
    Ok([b.sub(along, lost)?, b.add(across, gained)?])
}

/// The greatest small factor that is no more than what it leaves, or else the least, unless the length is small or prime.
fn first_factor(length: usize) -> Option<usize> {
    let most = if length <= LARGEST_FACTOR { 0 } else { length.isqrt() };
    (2..=most.min(LARGEST_FACTOR)).rev().chain(LARGEST_FACTOR..=most).find(|&factor| length.is_multiple_of(factor))
}
