//! Windows and filter banks for spectra. They are worked out at compile time, except a window of open size.

use std::f64::consts::TAU;

use tosac_middle::tosa::{Builder, Unary, ops};
use tosac_middle::{DType, Result, Scalar, Tensor, ensure};

use super::Convert::Typed;
use super::Table;
use super::support::{require_size, scaled, single};
use crate::graph::Operand;
use crate::node::Node;
use crate::tensor;

pub const OPERATORS: Table = &[
    ("BlackmanWindow", Typed(|i, n| window(&mut i.builder, n, [0.42, 0.5, 0.08]))),
    ("HammingWindow", Typed(|i, n| window(&mut i.builder, n, hamming(n)?))),
    ("HannWindow", Typed(|i, n| window(&mut i.builder, n, [0.5, 0.5, 0.0]))),
    ("MelWeightMatrix", Typed(|i, n| mel_weights(&mut i.builder, n))),
];

/// The most elements that are worked out.
const LARGEST: i64 = 1 << 24;

fn count(b: &mut Builder, n: &Node, position: usize) -> Result<usize> {
    let count = single(&b.require_ints(n.input(position)?)?, "a size")?;
    ensure!((0..=LARGEST).contains(&count), "its input {position} is {count}, but must be from 0 to {LARGEST}");
    Ok(count as usize)
}

fn result_type(n: &Node) -> Result<DType> {
    let dtype = tensor::dtype(n.or::<i64>("output_datatype", 1)?)?;
    ensure!(!dtype.is_code(), "it cannot give a tensor of {dtype}");
    Ok(dtype)
}

fn result(b: &mut Builder, n: &Node, shape: Vec<usize>, elements: impl Iterator<Item = f64>) -> Result<Vec<Operand>> {
    let dtype = result_type(n)?;
    b.budget.spend_on(&shape)?;
    let tensor = Tensor::from_scalars(dtype, shape, elements.map(|element| Scalar::from_f64(dtype, element)))?;
    Ok(vec![Operand::constant(b, tensor)?])
}

fn hamming(n: &Node) -> Result<[f64; 3]> {
    Ok(if n.opset < 29 { [25.0 / 46.0, 21.0 / 46.0, 0.0] } else { [n.or("alpha", 0.54)?, n.or("beta", 0.46)?, 0.0] })
}

/// A sum of cosines, with these coefficients and alternating signs.
fn window(b: &mut Builder, n: &Node, [mean, first, second]: [f64; 3]) -> Result<Vec<Operand>> {
    let (size, overlap) = (require_size(b, n.input(0)?, "its size")?, i64::from(!n.or("periodic", true)?));
    if size.as_constant().is_none() {
        let (positions, period) = (b.iota(size)?, b.size(DType::F32, size - overlap)?);
        let positions = b.cast(positions, DType::F32)?;
        let turns = b.div(positions, period)?;
        let angles = scaled(b, turns, TAU)?;
        let cosines = b.unary(Unary::Cos, angles)?;
        let window = ops::polynomial(b, cosines, &[2.0 * second, -first, mean - second])?;
        let window = ops::cast_truncating(b, window, result_type(n)?)?;
        return Ok(vec![Operand::widen(b, window)?]);
    }
    let size = count(b, n, 0)?;
    let period = size as f64 - overlap as f64;
    let angles = (0..size).map(|position| TAU * position as f64 / period);
    result(b, n, vec![size], angles.map(|angle| mean + second * (2.0 * angle).cos() - first * angle.cos()))
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to whole bins of the spectrum.
fn mel_weights(b: &mut Builder, n: &Node) -> Result<Vec<Operand>> {
    let (bands, length, rate) = (count(b, n, 0)?, count(b, n, 1)?, count(b, n, 2)?);
    let bins = length / 2 + 1;
    ensure!(bins * bands <= LARGEST as usize, "its result has more than {LARGEST} elements");
    let mut pitch = |position| -> Result<f64> {
        let hertz: Vec<Scalar> = b.require_list(n.input(position)?)?.scalars().collect();
        Ok((single(&hertz, "a frequency")?.to_f64() / 700.0).ln_1p())
    };
    let (low, high) = (pitch(3)?, pitch(4)?);
    let hertz = |corner: usize| 700.0 * (low + (high - low) * corner as f64 / (bands + 2) as f64).exp_m1();
    let corners: Vec<f64> = (0..bands + 2).map(|k| ((length + 1) as f64 * hertz(k) / rate as f64).floor()).collect();
    let weight = |bin: f64, [left, peak, right]: [f64; 3]| match bin {
        _ if bin == peak => 1.0,
        _ if bin < peak => ((bin - left) / (peak - left)).max(0.0),
        _ => ((right - bin) / (right - peak)).max(0.0),
    };
    let row = |bin: usize| corners.windows(3).map(move |at| weight(bin as f64, [at[0], at[1], at[2]]));
    result(b, n, vec![bins, bands], (0..bins).flat_map(row))
}
