//! The Fourier transform that audio models start with, and the operators that make its result real again.

use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, bail, ensure};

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

fn parts(n: &Node) -> Result<(Value, Value)> {
    let &Operand::Complex(real, imaginary) = n.operand(0)? else { bail!("its input is not complex") };
    Ok((real, imaginary))
}

/// As C's `hypot`. Parts whose squares would leave the range of a float are first scaled by a power of two.
fn magnitude(b: &mut Builder, n: &Node) -> Result<Value> {
    const FAR: f64 = (1u64 << 50) as f64;
    const STEP: f64 = (1u128 << 90) as f64;
    let (real, imaginary) = parts(n)?;
    let (real, imaginary) = (b.unary(Unary::Abs, real)?, b.unary(Unary::Abs, imaginary)?);
    let larger = b.maximum(real, imaginary)?;
    let (is_huge, is_usual) =
        (b.binary_scalar(Binary::Greater, larger, FAR)?, b.binary_scalar(Binary::Greater, larger, FAR.recip())?);
    let mut factor = |of_huge: f64| {
        let [huge, usual, tiny] = [of_huge, 1.0, of_huge.recip()].map(|factor| b.scalar_like(larger, factor));
        let rest = b.select(is_usual, usual, tiny)?;
        b.select(is_huge, huge, rest)
    };
    let (inward, outward) = (factor(STEP.recip())?, factor(STEP)?);
    let [real, imaginary] = [real, imaginary].map(|part| b.mul(part, inward).and_then(|scaled| square(b, scaled)));
    let power = b.add(real?, imaginary?)?;
    let root = b.unary(Unary::Sqrt, power)?;
    b.mul(root, outward)
}

fn real_transform(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let b = &mut importer.b;
    let (x, lengths) = (n.input(0)?, b.require_ints(n.input(1)?)?);
    let [height @ (1..), width @ (1..)] = lengths[..] else {
        bail!("it needs two positive lengths, but has {lengths:?}");
    };
    let rows = b.axis(x, -2)?;
    ensure!(b.dtype(x) == DType::F32, "its input has type {}, not f32", b.dtype(x));
    let mut padding = vec![[Expr::ZERO; 2]; rows];
    padding.extend([(height, rows), (width, rows + 1)].map(|(to, axis)| [Expr::ZERO, Expr::from(to) - b.dim(x, axis)]));
    let x = b.pad(x, &padding, Scalar::zero(DType::F32))?;
    let [real, imaginary] = ops::fourier(b, x, None, rows + 1, false)?;
    let [real, imaginary] =
        [real, imaginary].map(|part| b.slice_axis(part, rows + 1, Expr::ZERO, (width / 2 + 1).into()));
    let mut spectrum = [real?, imaginary?];
    if height > 1 {
        spectrum = ops::fourier(b, spectrum[0], Some(spectrum[1]), rows, false)?;
    }
    Ok(vec![Operand::Complex(spectrum[0], spectrum[1])])
}
