//! Fourier transforms. The last axis of a signal holds its real part, and its imaginary part if it has one.

use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, ensure, error};

use super::Convert::One;
use super::Table;
use super::support::{along, dims, rank_from, require_size, scaled, single};
use crate::node::Node;

pub const OPERATORS: Table = &[("DFT", One(dft)), ("STFT", One(stft))];

/// The transform along an axis, which is first cut or padded to `length`.
fn transform(b: &mut Builder, signal: Value, axis: usize, length: Expr, inverse: bool) -> Result<Value> {
    let last = b.rank(signal) - 1;
    let parts = b.dim(signal, last).fixed("the last axis of a signal")?;
    ensure!(matches!(parts, 1 | 2), "the last axis of a signal must be 1 or 2, not {parts}");
    let signal = ops::with_extent(b, signal, axis, length)?;
    let (real, imaginary) =
        (ops::entry(b, signal, last, 0)?, (parts == 2).then(|| ops::entry(b, signal, last, 1)).transpose()?);
    let spectrum = ops::fourier(b, real, imaginary, axis, inverse)?;
    ops::stack(b, &spectrum, last)
}

/// With `onesided`, only the first half of the spectrum is kept.
fn forward(b: &mut Builder, signal: Value, axis: usize, length: Expr, onesided: bool) -> Result<Value> {
    let spectrum = transform(b, signal, axis, length, false)?;
    if onesided { ops::with_extent(b, spectrum, axis, length / 2 + 1) } else { Ok(spectrum) }
}

/// `length` times the real signal whose spectrum has this first half. Most bins also stand for their mirror images.
fn from_half(b: &mut Builder, spectrum: Value, axis: usize, length: usize) -> Result<Value> {
    let (dtype, rank) = (b.dtype(spectrum), b.rank(spectrum));
    let bins = b.dim(spectrum, axis).fixed("the axis of half a spectrum")?.min(length / 2 + 1);
    b.budget.spend_on(&[bins])?;
    let copies = (0..bins).map(|bin| Scalar::from_i64(dtype, if bin == 0 || 2 * bin == length { 1 } else { 2 }));
    let copies = b.constant(Tensor::from_scalars(dtype, vec![bins], copies)?);
    let (half, copies) = (ops::with_extent(b, spectrum, axis, bins.into())?, along(b, copies, axis, rank)?);
    let weighted = b.mul(half, copies)?;
    let signal = transform(b, weighted, axis, length.into(), true)?;
    ops::with_extent(b, signal, rank - 1, Expr::ONE)
}

fn dft(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, inverse, onesided) = (n.input(0)?, n.flag("inverse")?, n.flag("onesided")?);
    let axis = match n.optional(2) {
        Some(axis) => single(&b.require_ints(axis)?, "the axis")?,
        None => n.or("axis", if n.opset < 20 { 1 } else { -2 })?,
    };
    let (axis, last) = (b.axis(x, axis)?, rank_from(b, x, 2)? - 1);
    ensure!(axis < last, "it cannot transform the axis of real and imaginary parts");
    let natural = if inverse && onesided { b.dim(x, axis) * 2 - 2 } else { b.dim(x, axis) };
    let length = n.optional(1).map_or(Ok(natural), |length| require_size(b, length, "dft_length"))?;
    let count = length.fixed("the length of a Fourier transform")?;
    let unscaled = match (inverse, onesided) {
        (false, _) => return forward(b, x, axis, length, onesided),
        (true, false) => transform(b, x, axis, length, true)?,
        (true, true) => from_half(b, x, axis, count)?,
    };
    scaled(b, unscaled, 1.0 / count as f64)
}

/// From `[batch, samples, parts]` to `[batch, frames, length, parts]`.
fn frames(b: &mut Builder, signal: Value, length: Expr, step: Expr) -> Result<Value> {
    let [_, samples, _] = dims(b, signal)?;
    b.check(step - 1, "its frame_step must be positive")?;
    b.check(samples - length, "the signal is shorter than one frame")?;
    let count = ((samples - length) / step + 1).maximum(0);
    let (frames, within) = (ops::positions(b, count, 0, 2)?, ops::positions(b, length, 1, 2)?);
    let step = b.size(DType::I32, step.minimum(samples))?;
    let starts = b.mul(frames, step)?;
    let places = b.add(starts, within)?;
    ops::gather(b, signal, places, 1, 0)
}

fn stft(b: &mut Builder, n: &Node) -> Result<Value> {
    let signal = if b.rank(n.input(0)?) == 2 { b.unsqueeze(n.input(0)?, 2)? } else { n.input(0)? };
    let (step, window) = (require_size(b, n.input(1)?, "frame_step")?, n.optional(2));
    let length = match n.optional(3) {
        Some(length) => require_size(b, length, "frame_length")?,
        None => b.ty(window.ok_or_else(|| error!("it has neither a window nor a frame_length"))?).elements(),
    };
    let mut frames = frames(b, signal, length, step)?;
    if let Some(window) = window {
        let window = along(b, window, 0, 2)?;
        frames = b.mul(frames, window)?;
    }
    forward(b, frames, 2, length, n.or("onesided", true)?)
}
