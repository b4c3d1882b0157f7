//! The Fourier transform that audio models start with, and the operators that make its result real again.

use std::f64::consts::TAU;

use tosac_middle::tosa::{Builder, Unary, Value};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, bail, ensure};

use super::Lowering::{General, One};
use super::Table;
use super::elementwise::square;
use crate::importer::Importer;
use crate::node::{Node, Operand};

pub const OPERATORS: Table = &[
    ("COMPLEX_ABS", One(magnitude)),
    ("IMAG", One(|_, n| Ok(parts(n)?.1))),
    ("REAL", One(|_, n| Ok(parts(n)?.0))),
    ("RFFT2D", General(real_transform)),
];

/// The transform is a matrix product, whose weights grow with the square of its length.
const LONGEST: i64 = 4096;

fn parts(n: &Node) -> Result<(Value, Value)> {
    let &Operand::Complex(real, imaginary) = n.operand(0)? else { bail!("its input is not complex") };
    Ok((real, imaginary))
}

fn magnitude(b: &mut Builder, n: &Node) -> Result<Value> {
    let (real, imaginary) = parts(n)?;
    let (real, imaginary) = (square(b, real)?, square(b, imaginary)?);
    let power = b.add(real, imaginary)?;
    b.unary(Unary::Sqrt, power)
}

/// The real and imaginary parts of the first columns of the transform's symmetric matrix.
fn basis(b: &mut Builder, length: usize, columns: usize) -> Result<(Value, Value)> {
    let mut part = |wave: fn(f64) -> f64| -> Result<Value> {
        let period: Vec<f32> = (0..length).map(|step| wave(-TAU * step as f64 / length as f64) as f32).collect();
        let elements = (0..length * columns).map(|at| period[(at / columns) * (at % columns) % length]).collect();
        Ok(b.constant(Tensor::from_vec(vec![length, columns], elements)?))
    };
    Ok((part(f64::cos)?, part(f64::sin)?))
}

fn real_transform(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let b = &mut importer.b;
    let (x, lengths) = (n.input(0)?, b.require_ints(n.input(1)?)?);
    let [height @ 1..=LONGEST, width @ 1..=LONGEST] = lengths[..] else {
        bail!("it needs two lengths from 1 to {LONGEST}, but has {lengths:?}");
    };
    let rows = b.axis(x, -2)?;
    ensure!(b.dtype(x) == DType::F32, "its input has type {}, not f32", b.dtype(x));
    let mut padding = vec![[Expr::ZERO; 2]; rows];
    padding.extend([(height, rows), (width, rows + 1)].map(|(to, axis)| [Expr::ZERO, Expr::from(to) - b.dim(x, axis)]));
    let x = b.pad(x, &padding, Scalar::zero(DType::F32))?;
    let (cosines, sines) = basis(b, width as usize, width as usize / 2 + 1)?;
    let (real, imaginary) = (b.matmul(x, cosines)?, b.matmul(x, sines)?);
    if height == 1 {
        return Ok(vec![Operand::Complex(real, imaginary)]);
    }
    let (cosines, sines) = basis(b, height as usize, height as usize)?;
    let (cosine_real, cosine_imaginary) = (b.matmul(cosines, real)?, b.matmul(cosines, imaginary)?);
    let (sine_real, sine_imaginary) = (b.matmul(sines, real)?, b.matmul(sines, imaginary)?);
    Ok(vec![Operand::Complex(b.sub(cosine_real, sine_imaginary)?, b.add(sine_real, cosine_imaginary)?)])
}
