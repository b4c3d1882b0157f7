//! Fourier transforms. A short one is a product with a constant basis, and a long one is split into short ones. The
//! last axis of a signal holds its real part, and its imaginary part if it has one.

use std::f64::consts::TAU;

use tosac_middle::tosa::{Builder, Convolution, Padding, Value};
use tosac_middle::{Expr, Result, Scalar, Tensor, ensure, error};

use super::Convert::One;
use super::Table;
use super::support::{along, dims, fixed, positions, rank_from, require_size, scaled, single};
use crate::node::Node;

pub const OPERATORS: Table = &[("DFT", One(dft)), ("STFT", One(stft))];

const LONGEST: usize = 1 << 22;
/// A basis grows with the square of its length.
const LONGEST_BASIS: usize = 4096;
/// Up to this length one product does little more work than several passes.
const SHORT: usize = 256;
/// The length that is split off in each pass, at most, unless the least factor is greater.
const RADIX: usize = 32;

#[derive(Clone, Copy)]
struct Transform {
    length: usize,
    inverse: bool,
    /// The spectrum has only its first half, and the signal is real.
    onesided: bool,
}

impl Transform {
    fn new(length: Expr, inverse: bool, onesided: bool) -> Result<Self> {
        let length = fixed(length, "the length of a Fourier transform")?;
        ensure!((1..=LONGEST).contains(&length), "its length is {length}, but must be from 1 to {LONGEST}");
        Ok(Self { length, inverse, onesided })
    }

    fn bins(&self) -> usize {
        if self.onesided { self.length / 2 + 1 } else { self.length }
    }

    /// `[outputs, their parts, inputs, their parts]`. Only as many inputs as `available` take part.
    fn basis(&self, b: &mut Builder, signal: Value, available: usize) -> Result<Value> {
        let parts = fixed(b.dim(signal, b.rank(signal) - 1), "the last axis of a signal")?;
        ensure!(matches!(parts, 1 | 2), "the last axis of a signal must be 1 or 2, not {parts}");
        ensure!(self.length <= LONGEST_BASIS, "its length has a prime factor over {LONGEST_BASIS}, {}", self.length);
        let shape = match self.inverse {
            false => [self.bins(), 2, available.min(self.length), parts],
            true => [self.length, if self.onesided { 1 } else { 2 }, available.min(self.bins()), parts],
        };
        let (dtype, roots) = (b.dtype(signal), self.roots());
        let elements = (0..shape.iter().product()).map(|flat: usize| {
            let (rest, part) = (flat / parts, flat % parts);
            let (input, row) = (rest % shape[2], rest / shape[2]);
            let (sin, cos) = roots[row / shape[1] * input % self.length];
            Scalar::from_f64(dtype, [[cos, -sin], [sin, cos]][row % shape[1]][part] * self.weight(input))
        });
        Ok(b.constant(Tensor::from_scalars(dtype, shape.to_vec(), elements)?))
    }

    /// The length of the first pass, if the transform is split.
    fn radix(&self) -> Option<usize> {
        let mut candidates = (2..=RADIX).rev().chain(RADIX..=self.length.isqrt());
        candidates.find(|&radix| self.length > SHORT && self.length.is_multiple_of(radix))
    }

    /// From `[rows, available, parts]` to `[rows, outputs, their parts]`.
    fn apply(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let [rows, available, parts] = dims(b, x)?;
        let available = fixed(available, "the axis of a Fourier transform")?;
        let inputs = available.min(if self.inverse { self.bins() } else { self.length });
        let mut x = b.slice_axis(x, 1, Expr::ZERO, inputs.into())?;
        let Some(radix) = self.radix() else {
            let basis = self.basis(b, x, inputs)?;
            let [outputs, output_parts, ..] = dims::<4>(b, basis)?;
            let basis = b.reshape(basis, &[outputs * output_parts, parts * inputs])?;
            let (x, basis) = (b.reshape(x, &[rows, parts * inputs])?, b.transpose(basis, &[1, 0])?);
            let y = b.matmul(x, basis)?;
            return b.reshape(y, &[rows, outputs, output_parts]);
        };
        let dtype = b.dtype(x);
        if self.inverse && self.onesided {
            let copies = (0..inputs).map(|input| Scalar::from_f64(dtype, self.copies(input)));
            let copies = b.constant(Tensor::from_scalars(dtype, vec![inputs, 1], copies)?);
            x = b.mul(x, copies)?;
        }
        let none = [Expr::ZERO; 2];
        let x = b.pad(x, &[none, [Expr::ZERO, (self.length - inputs).into()], none], Scalar::zero(dtype))?;
        let y = self.in_two_passes(b, x, radix)?;
        match (self.onesided, self.inverse) {
            (true, true) => b.slice_axis(y, 2, Expr::ZERO, Expr::ONE),
            _ => b.slice_axis(y, 1, Expr::ZERO, self.bins().into()),
        }
    }

    /// Cooley and Tukey's step, on the whole signal: it is a matrix of `radix` rows, whose columns are transformed,
    /// turned, and transformed along the rows.
    fn in_two_passes(&self, b: &mut Builder, x: Value, radix: usize) -> Result<Value> {
        let ([rows, _, parts], rest, dtype) = (dims(b, x)?, self.length / radix, b.dtype(x));
        let mut pass = |x: Value, length: usize, parts: Expr, turns: Option<[Tensor; 2]>| {
            let (count, two) = (Expr::from(self.length / length), Expr::from(2));
            let x = b.reshape(x, &[rows, length.into(), count, parts])?;
            let x = b.transpose(x, &[0, 2, 1, 3])?;
            let x = b.reshape(x, &[rows * count, length.into(), parts])?;
            let y = Self { length, onesided: false, ..*self }.apply(b, x)?;
            let y = b.reshape(y, &[rows, count, length.into(), two])?;
            let Some([cos, sin]) = turns.map(|tables| tables.map(|table| b.constant(table))) else { return Ok(y) };
            let swapped = b.reverse(y, 3)?;
            let (kept, crossed) = (b.mul(y, cos)?, b.mul(swapped, sin)?);
            b.add(kept, crossed)
        };
        let roots = self.roots();
        let table = |entry: fn((f64, f64)) -> [f64; 2]| {
            let entries = (0..self.length).flat_map(|flat| entry(roots[flat / radix * (flat % radix)]));
            Tensor::from_scalars(dtype, vec![rest, radix, 2], entries.map(|entry| Scalar::from_f64(dtype, entry)))
        };
        let turns = [table(|(_, cos)| [cos, cos])?, table(|(sin, _)| [-sin, sin])?];
        let columns = pass(x, radix, parts, Some(turns))?;
        let y = pass(columns, rest, 2.into(), None)?;
        let y = b.transpose(y, &[0, 2, 1, 3])?;
        b.reshape(y, &[rows, self.length.into(), 2.into()])
    }

    /// The sine and cosine of each root of unity, exact on the axes.
    fn roots(&self) -> Vec<(f64, f64)> {
        let turn = if self.inverse { TAU } else { -TAU };
        let root = |k: usize| match (turn * k as f64 / self.length as f64).sin_cos() {
            (sin, cos) if (4 * k).is_multiple_of(self.length) => (sin.round(), cos.round()),
            root => root,
        };
        (0..self.length).map(root).collect()
    }

    /// A bin of half a spectrum also stands for its mirror image.
    fn copies(&self, input: usize) -> f64 {
        if self.onesided && !(2 * input).is_multiple_of(self.length) { 2.0 } else { 1.0 }
    }

    fn weight(&self, input: usize) -> f64 {
        if self.inverse { self.copies(input) / self.length as f64 } else { 1.0 }
    }
}

fn dft(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, inverse, onesided) = (n.input(0)?, n.flag("inverse")?, n.flag("onesided")?);
    let axis = match n.optional(2) {
        Some(axis) => single(&b.require_ints(axis)?, "the axis")?,
        None => n.or("axis", if n.opset < 20 { 1 } else { -2 })?,
    };
    let (axis, last) = (b.axis(x, axis)?, rank_from(b, x, 2)? - 2);
    ensure!(axis <= last, "it cannot transform the axis of real and imaginary parts");
    let available = fixed(b.dim(x, axis), "the axis of a Fourier transform")?;
    let natural = if inverse && onesided { Expr::from(available) * 2 - 2 } else { available.into() };
    let length = n.optional(1).map_or(Ok(natural), |length| require_size(b, length, "dft_length"))?;
    let x = b.move_axis(x, axis, last)?;
    let shape = b.shape(x);
    let (batch, signal) = shape.split_at(last);
    let x = b.reshape(x, &[&[batch.iter().copied().product()], signal].concat())?;
    let y = Transform::new(length, inverse, onesided)?.apply(b, x)?;
    let y = b.reshape(y, &[batch, &b.shape(y)[1..]].concat())?;
    b.move_axis(y, last, axis)
}

/// Transforms copies of a signal's frames.
fn framed(b: &mut Builder, signal: Value, window: Option<Value>, step: usize, transform: Transform) -> Result<Value> {
    let ([batch, samples, parts], length) = (dims(b, signal)?, Expr::from(transform.length));
    ensure!(step > 0, "its frame_step is 0");
    b.check(samples - length, "the signal is shorter than one frame")?;
    let count = ((samples - length) / step + 1).maximum(0);
    let (frames, within) = (positions(b, count, 0, 2)?, positions(b, length, 1, 2)?);
    let starts = scaled(b, frames, step as f64)?;
    let places = b.add(starts, within)?;
    let mut frames = b.gather(signal, places, 1, 0)?;
    if let Some(window) = window {
        let window = along(b, window, 0, 2)?;
        frames = b.mul(frames, window)?;
    }
    let frames = b.reshape(frames, &[batch * count, length, parts])?;
    let y = transform.apply(b, frames)?;
    b.reshape(y, &[batch, count, transform.bins().into(), 2.into()])
}

fn stft(b: &mut Builder, n: &Node) -> Result<Value> {
    let signal = if b.rank(n.input(0)?) == 2 { b.unsqueeze(n.input(0)?, 2)? } else { n.input(0)? };
    let ([batch, _, parts], window) = (dims(b, signal)?, n.optional(2));
    let step = fixed(require_size(b, n.input(1)?, "frame_step")?, "frame_step")?;
    let length = match n.optional(3) {
        Some(length) => require_size(b, length, "frame_length")?,
        None => b.ty(window.ok_or_else(|| error!("it has neither a window nor a frame_length"))?).elements(),
    };
    let transform = Transform::new(length, false, n.or("onesided", true)?)?;
    if transform.radix().is_some() {
        return framed(b, signal, window, step, transform);
    }
    let (basis, bins) = (transform.basis(b, signal, transform.length)?, Expr::from(transform.bins()));
    let mut filters = b.reshape(basis, &[bins * 2, length, parts])?;
    if let Some(window) = window {
        let window = along(b, window, 1, 3)?;
        filters = b.mul(filters, window)?;
    }
    let convolution = Convolution { padding: Padding::Valid, stride: vec![step], dilation: vec![1], groups: 1 };
    let y = b.convolution(signal, filters, None, &convolution)?;
    b.reshape(y, &[batch, b.dim(y, 1), bins, 2.into()])
}
