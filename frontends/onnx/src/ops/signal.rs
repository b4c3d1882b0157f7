//! Fourier transforms, as products with a constant basis. The last axis of a signal holds its real part, and its
//! imaginary part if it has one.

use std::f64::consts::TAU;

use tosac_middle::tosa::{Builder, Convolution, Padding, Value};
use tosac_middle::{Expr, Result, Scalar, Tensor, ensure, error};

use super::Convert::One;
use super::Table;
use super::support::{along, dims, fixed, rank_from, require_size, single};
use crate::node::Node;

pub const OPERATORS: Table = &[("DFT", One(dft)), ("STFT", One(stft))];

/// The basis grows with the square of the length.
const LONGEST: usize = 4096;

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
    fn weight(&self, input: usize) -> f64 {
        let copies = if self.onesided && !(2 * input).is_multiple_of(self.length) { 2.0 } else { 1.0 };
        if self.inverse { copies / self.length as f64 } else { 1.0 }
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
    let basis = Transform::new(length, inverse, onesided)?.basis(b, x, available)?;
    let [outputs, output_parts, inputs, parts] = dims(b, basis)?;

    let x = b.slice_axis(x, axis, Expr::ZERO, inputs)?;
    let x = b.move_axis(x, axis, last)?;
    let batch = &b.shape(x)[..last];
    let (rows, basis) = (
        b.reshape(x, &[batch, &[inputs * parts]].concat())?,
        b.reshape(basis, &[outputs * output_parts, inputs * parts])?,
    );
    let basis = b.transpose(basis, &[1, 0])?;
    let y = b.matmul(rows, basis)?;
    let y = b.reshape(y, &[batch, &[outputs, output_parts]].concat())?;
    b.move_axis(y, last, axis)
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
