//! Padding of some axes, and with something other than a constant.

use super::{floor_mod, gather};
use crate::tosa::{Binary, Builder, Value};
use crate::{DType, Expr, Result, Scalar, ensure};

/// How `a b c` goes on to the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadMode {
    /// `c b | a b c`
    Reflect,
    /// `b a | a b c`
    Symmetric,
    /// `a a | a b c`
    Edge,
    /// `b c | a b c`
    Wrap,
}

/// Adds so many entries at the end of one axis. A negative amount crops.
pub fn pad_end(b: &mut Builder, x: Value, axis: usize, amount: Expr, value: Scalar) -> Result<Value> {
    b.expect_axis(x, axis)?;
    let mut padding = vec![[Expr::ZERO; 2]; b.rank(x)];
    padding[axis][1] = amount;
    b.pad(x, &padding, value)
}

/// Cuts the end of an axis off, or pads it with zeros.
pub fn with_extent(b: &mut Builder, x: Value, axis: usize, extent: Expr) -> Result<Value> {
    pad_end(b, x, axis, extent - b.expect_axis(x, axis)?, Scalar::zero(b.dtype(x)))
}

/// The padding of a whole `[N, spatial.., C]`, from that of its spatial axes.
pub fn image_padding(spatial: &[[Expr; 2]]) -> Vec<[Expr; 2]> {
    [&[[Expr::ZERO; 2]], spatial, &[[Expr::ZERO; 2]]].concat()
}

/// `value` has one element. A negative amount crops.
pub fn pad_with(b: &mut Builder, x: Value, padding: &[[Expr; 2]], value: Value) -> Result<Value> {
    let value = b.reshape(value, &[])?;
    if let Some(constant) = b.as_scalar(value) {
        return b.pad(x, padding, constant);
    }
    let inside = b.full(&b.shape(x), true.into())?;
    let inside = b.pad(inside, padding, false.into())?;
    let padded = b.pad(x, padding, Scalar::zero(b.dtype(x)))?;
    b.select(inside, padded, value)
}

/// Moves the elements of the first axes a step apart, with `fill` between them.
pub fn spread(b: &mut Builder, mut x: Value, steps: &[i64], fill: Value) -> Result<Value> {
    for (axis, &step) in steps.iter().enumerate().filter(|&(_, &step)| step > 1) {
        let (mut shape, mut padding) = (b.shape(x), vec![[Expr::ZERO; 2]; b.rank(x) + 1]);
        (shape[axis], padding[axis + 1][1]) = (shape[axis] * step, (step - 1).into());
        let columns = b.unsqueeze(x, axis + 1)?;
        let padded = pad_with(b, columns, &padding, fill)?;
        let merged = b.reshape(padded, &shape)?;
        x = b.slice_axis(merged, axis, Expr::ZERO, (shape[axis] - (step - 1)).maximum(0))?;
    }
    Ok(x)
}

/// A negative amount crops, before any padding.
pub fn pad_from_edges(b: &mut Builder, x: Value, padding: &[[Expr; 2]], mode: PadMode) -> Result<Value> {
    ensure!(padding.len() == b.rank(x), "padding for {} axes does not fit {}", padding.len(), b.ty(x));
    let crops: Vec<_> = padding.iter().map(|amounts| amounts.map(|amount| amount.minimum(0))).collect();
    let mut x = b.pad(x, &crops, Scalar::zero(b.dtype(x)))?;
    for (axis, amounts) in padding.iter().enumerate() {
        let [before, after] = amounts.map(|amount| amount.maximum(0));
        if before + after == Expr::ZERO {
            continue;
        }
        let extent = b.dim(x, axis);
        b.check(extent - (before + after).minimum(1), "an empty axis has no edge to pad from")?;
        let available = extent - i64::from(mode == PadMode::Reflect);
        x = if mode == PadMode::Edge && Expr::ONE.is_at_most(extent) {
            pad_with_edges(b, x, axis, [before, after])?
        } else if mode != PadMode::Edge && before.is_at_most(available) && after.is_at_most(available) {
            pad_with_slices(b, x, axis, [before, after], mode)?
        } else {
            let (steps, start) = (b.iota(before + extent + after)?, b.size(DType::I32, before)?);
            let positions = b.sub(steps, start)?;
            let positions = confine_positions(b, positions, extent, mode)?;
            gather(b, x, positions, axis, 0)?
        };
    }
    Ok(x)
}

fn pad_with_edges(b: &mut Builder, x: Value, axis: usize, [before, after]: [Expr; 2]) -> Result<Value> {
    let last = b.dim(x, axis) - 1;
    let mut repeated = |start: Expr, count: Expr| {
        let (edge, mut multiples) = (b.slice_axis(x, axis, start, Expr::ONE)?, vec![Expr::ONE; b.rank(x)]);
        multiples[axis] = count;
        b.tile(edge, &multiples)
    };
    let pieces = [repeated(Expr::ZERO, before)?, x, repeated(last, after)?];
    b.concat(&pieces, axis)
}

fn pad_with_slices(b: &mut Builder, x: Value, axis: usize, [before, after]: [Expr; 2], mode: PadMode) -> Result<Value> {
    let (extent, skipped) = (b.dim(x, axis), Expr::from(i64::from(mode == PadMode::Reflect)));
    let source = if mode == PadMode::Wrap { x } else { b.reverse(x, axis)? };
    let first = b.slice_axis(source, axis, extent - skipped - before, before)?;
    let last = b.slice_axis(source, axis, skipped, after)?;
    b.concat(&[first, x, last], axis)
}

/// Where `i32` positions read in an axis that is padded without end.
pub fn confine_positions(b: &mut Builder, positions: Value, extent: Expr, mode: PadMode) -> Result<Value> {
    let (period, mirror) = match mode {
        PadMode::Edge => {
            let (positions, last) =
                (b.binary_scalar(Binary::Maximum, positions, 0.0)?, b.size(DType::I32, extent - 1)?);
            return b.minimum(positions, last);
        }
        PadMode::Wrap => (extent, extent * 2),
        PadMode::Reflect => ((extent * 2 - 2).maximum(1), extent * 2 - 2),
        PadMode::Symmetric => (extent * 2, extent * 2 - 1),
    };
    let (period, mirror) = (b.size(DType::I32, period)?, b.size(DType::I32, mirror)?);
    let forward = floor_mod(b, positions, period)?;
    let backward = b.sub(mirror, forward)?;
    b.minimum(forward, backward)
}
