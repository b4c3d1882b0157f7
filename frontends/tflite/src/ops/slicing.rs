//! Slices, splits and padding.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, PadMode, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, bail, ensure};

use super::Lowering::{Many, Move, One};
use super::Table;
use super::indexing::{checked_indices, saturated};
use super::quantized::compute;
use crate::file::options::{MirrorPad, Split, Stack, StridedSlice};
use crate::node::{Node, positive};

pub const OPERATORS: Table = &[
    ("MIRROR_PAD", One(mirror_pad)),
    ("PAD", One(pad)),
    ("PADV2", One(pad)),
    ("SLICE", Move(slice)),
    ("SPLIT", Many(split)),
    ("SPLIT_V", Many(split_v)),
    ("STRIDED_SLICE", Move(strided_slice)),
    ("UNPACK", Many(unpack)),
];

/// The `[before, after]` of each of `count` axes.
pub fn pairs(b: &mut Builder, n: &Node, position: usize, count: usize) -> Result<Vec<[Expr; 2]>> {
    let amounts = b.require_sizes(n.input(position)?)?;
    ensure!(amounts.len() == 2 * count, "input {position} has {} elements for {count} axes", amounts.len());
    amounts.iter().try_for_each(|&amount| b.check(amount, "a margin must not be negative"))?;
    Ok(amounts.as_chunks().0.to_vec())
}

fn pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let padding = pairs(b, n, 1, b.rank(x))?;
    match n.optional(2)? {
        Some(value) => ops::pad_with(b, x, &padding, value),
        None => b.pad(x, &padding, n.zero(b.dtype(x))?),
    }
}

fn mirror_pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let mode = match n.options::<MirrorPad>()?.mode {
        0 => PadMode::Reflect,
        1 => PadMode::Symmetric,
        mode => bail!("its mode {mode} is unknown"),
    };
    let x = n.input(0)?;
    let padding = pairs(b, n, 1, b.rank(x))?;
    ops::pad_from_edges(b, x, &padding, mode)
}

fn piece_count(n: &Node, count: i32) -> Result<usize> {
    let outputs = n.operator.outputs.len();
    ensure!(count as usize == outputs, "it counts {count} outputs, but has {outputs}");
    positive("number of outputs", count)
}

fn split(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (x, count) = (n.input(1)?, piece_count(n, n.options::<Split>()?.count)?);
    let axis = n.axis(b, 0, x)?;
    ops::split(b, x, axis, &vec![b.dim(x, axis) / count; count])
}

fn split_v(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    piece_count(n, n.options::<Split>()?.count)?;
    let x = n.input(0)?;
    let ((mut stated, [_]), axis) = (n.ranked(b, 1)?, n.axis(b, 2, x)?);
    // A size of -1 takes what the others leave.
    if b.as_sizes(stated).is_none() {
        let (room, sum) = (b.size(b.dtype(stated), b.dim(x, axis) - 1)?, b.reduce(ReduceOp::Sum, stated, &[0], false)?);
        let (rest, takes_rest) = (b.sub(room, sum)?, b.binary_scalar(Binary::Equal, stated, -1.0)?);
        stated = b.select(takes_rest, rest, stated)?;
    }
    let mut sizes = b.require_sizes(stated)?;
    if let Some(rest) = sizes.iter().position(|size| size.as_constant() == Some(-1)) {
        sizes[rest] = b.dim(x, axis) - 1 - sizes.iter().copied().sum::<Expr>();
    }
    ops::split(b, x, axis, &sizes)
}

fn unpack(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (x, o): (_, Stack) = (n.input(0)?, n.options()?);
    let axis = b.axis(x, o.axis.into())?;
    let pieces = ops::split(b, x, axis, &vec![Expr::ONE; piece_count(n, o.count)?])?;
    pieces.into_iter().map(|piece| b.squeeze(piece, axis)).collect()
}

/// An integer that places a slice. In a loop it is often the counter.
#[derive(Clone, Copy)]
enum Bound {
    Known(Expr),
    /// An `i32` scalar.
    Computed(Value),
}

impl Bound {
    fn constant(self) -> Option<i64> {
        if let Self::Known(size) = self { size.as_constant() } else { None }
    }

    fn value(self, b: &mut Builder) -> Result<Value> {
        match self {
            Self::Known(size) => b.size(DType::I32, size),
            Self::Computed(value) => Ok(value),
        }
    }
}

fn bounds(b: &mut Builder, n: &Node, position: usize, count: usize) -> Result<Vec<Bound>> {
    let (vector, [length]) = n.ranked(b, position)?;
    ensure!(length == count.into(), "input {position} has {length} elements, not {count}");
    if b.as_sizes(vector).is_some() {
        return Ok(b.require_sizes(vector)?.into_iter().map(Bound::Known).collect());
    }
    let vector = saturated(b, vector)?;
    let elements = ops::split(b, vector, 0, &vec![Expr::ONE; count])?;
    elements.into_iter().map(|element| b.reshape(element, &[]).map(Bound::Computed)).collect()
}

/// The extent that the converter proved an axis of the result to have.
fn stated_extent(n: &Node, axis: usize) -> Option<Expr> {
    n.output(0).ok()?.signature.get(axis).filter(|&&extent| extent >= 0).map(|&extent| extent.into())
}

/// `size` entries from `start`.
fn window(b: &mut Builder, x: Value, axis: usize, start: Bound, size: Bound) -> Result<Value> {
    let extent = b.dim(x, axis);
    match (start, size) {
        (Bound::Known(start), Bound::Known(size)) => b.slice_axis(x, axis, start, size),
        (_, Bound::Known(size)) if size == extent => Ok(x),
        (Bound::Known(start), Bound::Computed(size)) => {
            let rest = b.slice_axis(x, axis, start, extent - start)?;
            b.truncate(rest, axis, size)
        }
        (Bound::Computed(start), size) => {
            let step = b.scalar(1);
            stepped_window(b, x, axis, [start, step], size)
        }
    }
}

fn stepped_window(b: &mut Builder, x: Value, axis: usize, [start, step]: [Value; 2], size: Bound) -> Result<Value> {
    let counter = match size {
        Bound::Known(size) => b.iota(size)?,
        Bound::Computed(size) => b.iota(b.dim(x, axis)).and_then(|all| b.truncate(all, 0, size))?,
    };
    let positions = compute(b, [counter, step, start], |[counter, step, start]| counter * step + start)?;
    let positions = checked_indices(b, positions)?;
    ops::gather(b, x, positions, axis, 0)
}

/// A size of -1 takes the rest of the axis.
fn slice(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let (starts, sizes) = (bounds(b, n, 1, b.rank(x))?, bounds(b, n, 2, b.rank(x))?);
    for (axis, (start, size)) in starts.into_iter().zip(sizes).enumerate() {
        let size = match (start, size, stated_extent(n, axis)) {
            (_, Bound::Known(size), _) if size.as_constant() != Some(-1) => Bound::Known(size),
            (Bound::Known(start), Bound::Known(_), _) => Bound::Known(b.dim(x, axis) - start),
            (_, _, Some(extent)) => Bound::Known(extent),
            _ => {
                let (start, size, extent) = (start.value(b)?, size.value(b)?, Bound::Known(b.dim(x, axis)).value(b)?);
                let (rest, takes_rest) = (b.sub(extent, start)?, b.binary_scalar(Binary::Equal, size, -1.0)?);
                Bound::Computed(b.select(takes_rest, rest, size)?)
            }
        };
        x = window(b, x, axis, start, size)?;
    }
    Ok(x)
}

fn strided_slice(b: &mut Builder, n: &Node) -> Result<Value> {
    let (mut x, o): (_, StridedSlice) = (n.input(0)?, n.options()?);
    let count = n.ranked::<1>(b, 3)?.1[0].fixed("the number of strides")?;
    ensure!(count < 32 && o.ellipses.count_ones() <= 1, "its slice has too many entries or ellipses");
    let (begins, ends, steps) = (bounds(b, n, 1, count)?, bounds(b, n, 2, count)?, bounds(b, n, 3, count)?);
    let has = |mask: i32, entry: usize| mask >> entry & 1 == 1;
    let mut axis = 0;
    for (entry, &step) in steps.iter().enumerate() {
        if has(o.ellipses, entry) {
            let later = (entry + 1..steps.len()).filter(|&later| !has(o.new_axes, later)).count();
            axis = axis.max(b.rank(x).saturating_sub(later));
            continue;
        }
        if has(o.new_axes, entry) {
            x = b.unsqueeze(x, axis)?;
            axis += 1;
            continue;
        }
        ensure!(axis < b.rank(x), "its slice has more axes than its input");
        let begin = (!has(o.open_begins, entry)).then_some(begins[entry]);
        if has(o.dropped_axes, entry) {
            x = pick(b, x, axis, begin.unwrap_or(Bound::Known(Expr::ZERO)))?;
            continue;
        }
        let end = (!has(o.open_ends, entry)).then_some(ends[entry]);
        ensure!(step.constant() != Some(0), "a slice's step cannot be 0");
        x = match (begin, end, step.constant()) {
            (Some(Bound::Computed(_)), _, _) | (_, Some(Bound::Computed(_)), _) | (_, _, None) => {
                computed_range(b, x, axis, [begin, end], step, o.ends_are_lengths, stated_extent(n, axis))?
            }
            (_, _, Some(step)) => known_range(b, x, axis, [begin, end], step, o.ends_are_lengths)?,
        };
        axis += 1;
    }
    Ok(x)
}

/// One entry, counted from the end if negative, without its axis.
fn pick(b: &mut Builder, x: Value, axis: usize, position: Bound) -> Result<Value> {
    match position {
        Bound::Known(at) if at.is_negative() || at.is_nonnegative() => {
            ops::entry(b, x, axis, if at.is_negative() { at + b.dim(x, axis) } else { at })
        }
        _ => position.value(b).and_then(|position| ops::gather(b, x, position, axis, 0)),
    }
}

fn known_range(
    b: &mut Builder,
    x: Value,
    axis: usize,
    range: [Option<Bound>; 2],
    step: i64,
    is_length: bool,
) -> Result<Value> {
    let [begin, end] = range.map(|bound| if let Some(Bound::Known(at)) = bound { Some(at) } else { None });
    let (true, Some(length)) = (is_length, end) else { return ops::strided_slice(b, x, axis, begin, end, step) };
    let rest = ops::strided_slice(b, x, axis, begin, None, step.signum())?;
    ops::strided_slice(b, rest, axis, None, Some((length * step.signum()).maximum(0)), step.saturating_abs())
}

fn computed_range(
    b: &mut Builder,
    x: Value,
    axis: usize,
    [begin, end]: [Option<Bound>; 2],
    step: Bound,
    end_is_length: bool,
    stated: Option<Expr>,
) -> Result<Value> {
    let (is_dense, step, extent) = (step.constant() == Some(1), step.value(b)?, b.size(DType::I32, b.dim(x, axis))?);
    // A slice that runs backwards starts at the last entry, and may end at -1.
    let low = compute(b, [step], |[step]| step >> 31)?;
    let high = b.add(extent, low)?;
    let within_axis = |b: &mut Builder, position| b.maximum(position, low).and_then(|above| b.minimum(above, high));
    let place = |b: &mut Builder, bound: Option<Bound>, [forwards, backwards]: [Value; 2]| {
        let Some(position) = bound.map(|bound| bound.value(b)).transpose()? else {
            let is_forwards = b.binary_scalar(Binary::Equal, low, 0.0)?;
            return b.select(is_forwards, forwards, backwards);
        };
        compute(b, [position, extent], |[at, extent]| at.at_least(0).select(at, at + extent))
            .and_then(|position| within_axis(b, position))
    };
    let start = place(b, begin, [low, high])?;
    let size = match stated {
        Some(size) => Bound::Known(size),
        None => {
            let end = match end {
                Some(length) if end_is_length => {
                    length.value(b).and_then(|length| b.add(start, length)).and_then(|end| within_axis(b, end))?
                }
                _ => place(b, end, [high, low])?,
            };
            // A step of 0 gives a negative size, which fails the call.
            Bound::Computed(compute(b, [start, end, step], |[start, end, step]| {
                let span = step.at_least(0).select(end - start, start - end);
                let stride = step.unary(Unary::Abs).binary(Binary::Maximum, 1);
                let size = span.at_least(1).select((span - 1).binary(Binary::IntDiv, stride) + 1, 0);
                step.binary(Binary::Equal, 0).select(-1, size)
            })?)
        }
    };
    if is_dense {
        window(b, x, axis, Bound::Computed(start), size)
    } else {
        stepped_window(b, x, axis, [start, step], size)
    }
}
