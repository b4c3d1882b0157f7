//! Ranges, and NumPy's ways to rearrange a tensor.

use super::floor_div;
use crate::tosa::build::is_huge;
use crate::tosa::{Binary, Builder, MAX_ELEMENTS, MAX_RANK, Unary, Value};
use crate::{DType, Expr, Result, ensure};

/// The same along one of `rank` axes. The others have extent 1.
pub fn positions(b: &mut Builder, extent: Expr, axis: usize, rank: usize) -> Result<Value> {
    let iota = b.iota(extent)?;
    b.reshape(iota, &(0..rank).map(|own| if own == axis { extent } else { Expr::ONE }).collect::<Vec<_>>())
}

/// `start, start + delta, ...`, stopping before `limit`. Each operand has one element.
pub fn range(b: &mut Builder, start: Value, limit: Value, delta: Value) -> Result<Value> {
    let [start, limit, delta] = [b.reshape(start, &[])?, b.reshape(limit, &[])?, b.reshape(delta, &[])?];
    let (dtype, step) = (b.dtype(start), b.as_setting(delta)?.map(|step| step.at(0)));
    ensure!(b.dtype(delta) == dtype, "a range of {dtype} cannot have a step of {}", b.dtype(delta));
    ensure!(step.is_none_or(|step| step.to_f64() != 0.0), "the step of a range cannot be 0");
    let count = match step.filter(|_| !dtype.is_float()) {
        Some(step) if b.are_sizes_known(start)? && b.are_sizes_known(limit)? => {
            steps_between(b.require_sizes(start)?[0], b.require_sizes(limit)?[0], step.to_i64())
        }
        _ => {
            let steps = computed_steps(b, start, limit, delta)?;
            b.require_sizes(steps)?[0]
        }
    };
    let count = b.manageable(count.maximum(0), None)?;
    let positions = b.iota(count)?;
    let positions = b.cast(positions, dtype)?;
    let offsets = b.binary(Binary::Mul, positions, delta)?;
    b.add(offsets, start)
}

/// `ceil((limit - start) / delta)`, as `i64`.
fn computed_steps(b: &mut Builder, start: Value, limit: Value, delta: Value) -> Result<Value> {
    if b.dtype(start).is_float() {
        let span = b.sub(limit, start)?;
        let steps = b.div(span, delta)?;
        let steps = b.unary(Unary::Ceil, steps)?;
        return b.cast(steps, DType::I64);
    }
    let [start, limit, delta] = [b.cast(start, DType::I64)?, b.cast(limit, DType::I64)?, b.cast(delta, DType::I64)?];
    if b.as_scalar(delta) == Some(1i64.into()) {
        return b.sub(limit, start);
    }
    let backwards = b.sub(start, limit)?;
    let steps = floor_div(b, backwards, delta)?;
    b.unary(Unary::Negate, steps)
}

/// One extent may be -1, and takes what the others leave.
pub fn reshape_inferring(b: &mut Builder, x: Value, shape: &[Expr]) -> Result<Value> {
    ensure!(shape.len() <= MAX_RANK, "a tensor has rank {}, but the limit is {MAX_RANK}", shape.len());
    let (mut shape, open) = (shape.iter().map(|&extent| b.canonical(extent)).collect::<Vec<_>>(), (-1).into());
    let Some(axis) = shape.iter().position(|&extent| extent == open) else {
        let shape = with_inferred_entry(b, product(&b.shape(x)), &shape)?;
        return b.reshape(x, &shape);
    };
    ensure!(!shape[axis + 1..].contains(&open), "only one extent of {shape:?} can be inferred");
    shape.remove(axis);
    let mut shape = shape.into_iter().map(|extent| b.manageable(extent, None)).collect::<Result<Vec<_>>>()?;
    b.align_factors(&b.shape(x), &shape)?;
    let others = b.canonical(product(&shape));
    ensure!(others != Expr::ZERO, "no extent can be inferred beside the 0 in {shape:?}");
    shape.insert(axis, product(&b.shape(x)) / others);
    b.reshape(x, &shape)
}

/// A shape of `elements`, from one in which an entry that the model computes may turn out to be -1.
fn with_inferred_entry(b: &mut Builder, elements: Expr, shape: &[Expr]) -> Result<Vec<Expr>> {
    let is_computed = |entry: Expr| !entry.is_nonnegative() && entry.symbols().iter().any(|symbol| symbol.min < 0);
    if !shape.iter().copied().any(is_computed) {
        return Ok(shape.to_vec());
    }
    let mut given = Vec::new();
    for &entry in shape {
        b.check(entry + 1, "an entry of its shape is under -1")?;
        given.push(if is_computed(entry) {
            b.manageable(entry.maximum(0) + (-entry).maximum(0), None)?
        } else {
            entry
        });
    }
    let inferred = elements / product(&given);
    let most = Some(elements).filter(|&elements| Expr::ONE.is_at_most(elements));
    let extent = |(&entry, &own): (&Expr, &Expr)| match is_computed(entry) {
        true => b.manageable(own + (-entry).maximum(0) * (inferred - 1), most),
        false => Ok(entry),
    };
    shape.iter().zip(&given).map(extent).collect()
}

/// Broadcasts `x` against `shape`, where an extent of 1 keeps that of `x`.
pub fn expand(b: &mut Builder, x: Value, shape: &[Expr]) -> Result<Value> {
    let shape = b.broadcast_shapes(&b.shape(x), shape)?;
    b.broadcast_to(x, &shape)
}

/// Joins tensors along a new axis.
pub fn stack(b: &mut Builder, parts: &[Value], axis: usize) -> Result<Value> {
    let parts = parts.iter().map(|&part| b.unsqueeze(part, axis)).collect::<Result<Vec<_>>>()?;
    b.concat(&parts, axis)
}

/// Python's `x[start:end:step]`: negative positions count from the end, and all are clamped.
pub fn strided_slice(
    b: &mut Builder,
    x: Value,
    axis: usize,
    start: Option<Expr>,
    end: Option<Expr>,
    step: i64,
) -> Result<Value> {
    ensure!(step != 0, "a slice's step cannot be 0");
    let (extent, step) = (b.expect_axis(x, axis)?, step.clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
    let (low, high) = if step > 0 { (Expr::ZERO, extent) } else { ((-1).into(), extent - 1) };
    let place = |position: Expr| match b.canonical(position) {
        position if is_huge(position) => [low, high][usize::from(position.is_nonnegative())],
        position => position + (-position).maximum(0).minimum(1) * extent,
    };
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (start, end) = (start.map_or(from, place), end.map_or(to, place));
    // Subtracting clamped ends would mention the extent twice, and double the expression with each slice.
    let reaches = [end - start, end - from, to - start].map(|reach| reach * step.signum());
    let size = reaches.into_iter().fold(extent, Expr::minimum).maximum(0).ceil_div(step.abs());
    let size = b.manageable(size, Some(extent))?;
    let start = b.manageable(start.maximum(low).minimum(high) - low, Some(extent))? + low;
    b.slice_stepping(x, axis, start, size, step)
}

pub fn split(b: &mut Builder, x: Value, axis: usize, sizes: &[Expr]) -> Result<Vec<Value>> {
    let (extent, total) = (b.expect_axis(x, axis)?, sizes.iter().copied().sum());
    b.require_equal(extent, total, "an extent and the sum of its parts")?;
    let mut end = Expr::ZERO;
    let part = |&size: &Expr| {
        end = end + size;
        b.slice_axis(x, axis, end - size, size)
    };
    sizes.iter().map(part).collect()
}

/// How many steps from `start` reach or pass `limit`. Two constants may be further apart than an `i64` holds.
fn steps_between(start: Expr, limit: Expr, step: i64) -> Expr {
    let (Some(first), Some(last)) = (start.as_constant(), limit.as_constant()) else {
        return ((limit - start) * step.signum()).ceil_div(step.saturating_abs());
    };
    let span = if (last > first) == (step > 0) { last.abs_diff(first) } else { 0 };
    i64::try_from(span.div_ceil(step.unsigned_abs())).unwrap_or(i64::MAX).into()
}

pub fn product(extents: &[Expr]) -> Expr {
    extents.iter().copied().product()
}

/// The entry at one position of an axis, which is removed.
pub fn entry(b: &mut Builder, x: Value, axis: usize, position: impl Into<Expr>) -> Result<Value> {
    let slice = b.slice_axis(x, axis, position.into(), Expr::ONE)?;
    b.squeeze(slice, axis)
}

/// Removes axes of extent 1, which may be listed twice. With none listed, it removes all. The rank must be static, so
/// an open extent is then checked not to be 1.
pub fn squeeze_axes(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let shape = b.shape(x);
    for &extent in shape.iter().filter(|extent| axes.is_empty() && extent.as_constant().is_none()) {
        let message = format!("a Squeeze without axes was compiled for {extent} other than 1; compile with --shape");
        b.check((extent - 2).maximum(-extent), &message)?;
    }
    let is_removed = |axis: &usize| if axes.is_empty() { shape[*axis] == Expr::ONE } else { axes.contains(axis) };
    (0..shape.len()).rev().filter(is_removed).try_fold(x, |x, axis| b.squeeze(x, axis))
}

/// Adds axes of extent 1 at the end, if it has fewer than `rank`.
pub fn with_trailing_axes(b: &mut Builder, x: Value, rank: usize) -> Result<Value> {
    b.reshape(x, &[b.shape(x), vec![Expr::ONE; rank.saturating_sub(b.rank(x))]].concat())
}
