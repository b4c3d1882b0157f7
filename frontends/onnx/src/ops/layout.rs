//! Operators that move elements without reading them.

use tosac_middle::tosa::{Builder, MAX_ELEMENTS, PadMode, Value, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, ensure, error};

use super::Convert::{Many, One};
use super::Table;
use super::support::{axes_or_all, channels_last, dims, wrap_axes};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("Concat", One(concat)),
    ("DepthToSpace", One(depth_to_space)),
    ("Expand", One(|b, n| with_sizes(b, n, ops::expand))),
    ("Flatten", One(flatten)),
    ("Pad", One(pad)),
    ("Reshape", One(reshape)),
    ("Slice", One(slice)),
    ("SpaceToDepth", One(space_to_depth)),
    ("Split", Many(split)),
    ("Squeeze", One(squeeze)),
    ("Tile", One(|b, n| with_sizes(b, n, Builder::tile))),
    ("Transpose", One(transpose)),
    ("Unsqueeze", One(unsqueeze)),
];

fn with_sizes(b: &mut Builder, n: &Node, apply: fn(&mut Builder, Value, &[Expr]) -> Result<Value>) -> Result<Value> {
    let sizes = b.require_extents(n.input(1)?)?;
    apply(b, n.input(0)?, &sizes)
}

fn concat(b: &mut Builder, n: &Node) -> Result<Value> {
    let inputs = n.inputs()?;
    b.concat(&inputs, b.axis(inputs[0], n.required("axis")?)?)
}

fn flatten(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axis) = (n.input(0)?, n.or("axis", 1)?);
    let shape = b.shape(x);
    let axis = if axis == shape.len() as i64 { shape.len() } else { wrap_axis(axis, shape.len())? };
    b.reshape(x, &[&shape[..axis], &shape[axis..]].map(|extents| extents.iter().copied().product()))
}

fn reshape(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, mut shape) = (n.input(0)?, b.require_sizes(n.input(1)?)?);
    if !n.flag("allowzero")? {
        let old = b.shape(x);
        for (axis, extent) in shape.iter_mut().enumerate().filter(|(_, extent)| **extent == Expr::ZERO) {
            *extent = *old.get(axis).ok_or_else(|| error!("it copies axis {axis} of {}", b.ty(x)))?;
        }
        for (entry, &copied) in shape.iter_mut().zip(&old).filter(|(entry, _)| is_read(**entry)) {
            *entry = *entry + (Expr::ONE - entry.maximum(-*entry).maximum(0).minimum(1)) * copied;
        }
        forbid_late_copies(b, &old, &shape)?;
    }
    ops::reshape_inferring(b, x, &shape)
}

/// Whether a size is any number that the model computes.
fn is_read(size: Expr) -> bool {
    size.symbols().iter().any(|symbol| symbol.min < 0)
}

/// An open size that turns out to be 0 would copy its axis too. Refuses a call in which that gives another valid shape,
/// which takes a second extent that is 0 or inferred.
fn forbid_late_copies(b: &mut Builder, old: &[Expr], shape: &[Expr]) -> Result<()> {
    for (axis, (&extent, &copied)) in shape.iter().zip(old).enumerate() {
        if extent.as_constant().is_some() || is_read(extent) || b.canonical(extent) == b.canonical(copied) {
            continue;
        }
        let others = shape.iter().enumerate().filter(|&(other, _)| other != axis);
        let least_other = others.fold(Expr::ONE, |least, (_, &other)| least.minimum(other));
        let message =
            format!("a size of 0 would copy axis {axis}, but it was compiled for {extent} above 0: use --shape");
        b.check((extent - 1).maximum(-copied).maximum(least_other - 1), &message)?;
    }
    Ok(())
}

fn slice(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let mut bounds = |name, position| match n.opset {
        ..10 => Ok(n.required::<Vec<i64>>(name)?.into_iter().map(Expr::from).collect()),
        _ => b.require_sizes(n.input(position)?),
    };
    let (starts, ends) = (bounds("starts", 1)?, bounds("ends", 2)?);
    let axes = n.ints(b, "axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.optional(4).map_or_else(|| Ok(vec![Expr::ONE; starts.len()]), |steps| b.require_sizes(steps))?;
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "its starts, ends, axes and steps differ in length"
    );
    for (k, axis) in wrap_axes(&axes, b.rank(x))?.into_iter().enumerate() {
        let Some(step) = steps[k].as_constant() else {
            x = slice_by_open_step(b, x, axis, [starts[k], ends[k], steps[k]])?;
            continue;
        };
        let start = if step < 0 { backward_start(starts[k], b.dim(x, axis)) } else { starts[k] };
        x = ops::strided_slice(b, x, axis, Some(start), Some(ends[k]), step)?;
    }
    Ok(x)
}

fn slice_by_open_step(b: &mut Builder, x: Value, axis: usize, [start, end, step]: [Expr; 3]) -> Result<Value> {
    let (extent, is_negative) = (b.dim(x, axis), |size: Expr| (-size).maximum(0).minimum(1));
    let (backwards, stride) =
        (is_negative(step), b.manageable(step.maximum(-step).minimum(extent + 1), Some(extent + 1))?);
    b.check(stride - 1, "a slice's step cannot be 0")?;
    let place = |position: Expr, low: Expr| {
        let position = position.as_constant().map_or(position, |own| own.clamp(-MAX_ELEMENTS, MAX_ELEMENTS).into());
        (position + is_negative(position) * extent).maximum(low).minimum(extent - backwards)
    };
    let (first, sign) = (place(start, Expr::ZERO), Expr::ONE - backwards * 2);
    let span = b.manageable(((place(end, -backwards) - first) * sign).maximum(0), Some(extent))?;
    let count = b.manageable(span.ceil_div(stride), Some(extent))?;
    // Named sizes keep the ends of `i32` out of the kernels.
    let (first, backwards) = (b.manageable(first.maximum(0), Some(extent))?, b.manageable(backwards, None)?);
    let (first, step) = (b.size(DType::I32, first)?, b.size(DType::I32, stride * (Expr::ONE - backwards * 2))?);
    let steps = b.iota(count)?;
    let offsets = b.mul(steps, step)?;
    let positions = b.add(first, offsets)?;
    ops::gather(b, x, positions, axis, 0)
}

/// A backward slice that starts before its axis starts at the first element, where Python's would be empty.
fn backward_start(start: Expr, extent: Expr) -> Expr {
    match start.as_constant() {
        Some(-1..) => start,
        Some(start) => (extent + start.max(-MAX_ELEMENTS)).maximum(0),
        None if start.is_nonnegative() => start,
        None => start.maximum(-extent),
    }
}

fn split(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, parts) = (n.input(0)?, n.proto.output.len());
    let axis = n.axis(b, x, 0)?;
    ensure!(
        parts > 0 && n.or("num_outputs", parts)? == parts,
        "it has {parts} outputs, which is not its number of parts"
    );
    let sizes: Vec<Expr> = if let Some(sizes) = n.get::<Vec<i64>>("split")? {
        sizes.into_iter().map(Expr::from).collect()
    } else if let Some(sizes) = n.optional(1) {
        b.require_extents(sizes)?
    } else {
        let extent = b.dim(x, axis);
        let each = if n.opset < 18 { extent / parts } else { extent.ceil_div(parts) };
        let last = if n.opset < 18 { each } else { extent - each * (parts - 1) };
        (1..=parts).map(|part| if part == parts { last } else { each }).collect()
    };
    ensure!(sizes.len() == parts, "it has {parts} outputs, but {} sizes", sizes.len());
    ops::split(b, x, axis, &sizes)
}

fn squeeze(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axes) = (n.input(0)?, n.ints(b, "axes", 1)?.unwrap_or_default());
    ops::squeeze_axes(b, x, &wrap_axes(&axes, b.rank(x))?)
}

fn unsqueeze(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axes) = (n.input(0)?, n.ints(b, "axes", 1)?.ok_or_else(|| error!("it has no axes"))?);
    let mut shape = b.shape(x);
    let mut axes = wrap_axes(&axes, shape.len() + axes.len())?;
    axes.sort();
    for axis in axes {
        shape.insert(axis, Expr::ONE);
    }
    b.reshape(x, &shape)
}

fn transpose(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let reversed: Vec<i64> = (0..b.rank(x) as i64).rev().collect();
    b.transpose(x, &wrap_axes(&n.or("perm", reversed)?, b.rank(x))?)
}

fn pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (amounts, value) = if n.opset < 11 {
        let amounts = n.required::<Vec<i64>>("pads")?.into_iter().map(Expr::from).collect();
        (amounts, b.scalar_like(x, n.or("value", 0.0)?))
    } else {
        let value = n.optional(2).filter(|&value| b.ty(value).elements() != Expr::ZERO);
        (b.require_sizes(n.input(1)?)?, value.unwrap_or_else(|| b.scalar_like(x, 0.0)))
    };
    let axes = axes_or_all(n.optional(3).map(|axes| b.require_ints(axes)).transpose()?, b.rank(x))?;
    ensure!(amounts.len() == 2 * axes.len(), "it has {} pads for {} axes", amounts.len(), axes.len());
    let mut padding = vec![[Expr::ZERO; 2]; b.rank(x)];
    for (k, &axis) in axes.iter().enumerate() {
        padding[axis] = [amounts[k], amounts[axes.len() + k]];
    }
    use PadMode::{Edge, Reflect, Wrap};
    match n
        .choice("mode", &[("constant", None), ("reflect", Some(Reflect)), ("edge", Some(Edge)), ("wrap", Some(Wrap))])?
    {
        Some(mode) => ops::pad_from_edges(b, x, &padding, mode),
        None => ops::pad_with(b, x, &padding, value),
    }
}

/// The block's size, and whether a block's elements are adjacent among the channels.
fn blocks(n: &Node) -> Result<(usize, bool)> {
    Ok((n.required("blocksize")?, n.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(b: &mut Builder, n: &Node) -> Result<Value> {
    let (block, channels_outermost) = blocks(n)?;
    channels_last(b, n.input(0)?, |b, x| ops::depth_to_space(b, x, block, channels_outermost))
}

fn space_to_depth(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, (block, channels_outermost)) = (n.input(0)?, blocks(n)?);
    let y = channels_last(b, x, |b, x| ops::space_to_depth(b, x, block))?;
    if !channels_outermost {
        return Ok(y);
    }
    let shape @ [batch, _, height, width] = dims(b, y)?;
    let y = b.reshape(y, &[batch, Expr::from(block) * block, b.dim(x, 1), height, width])?;
    let y = b.move_axis(y, 2, 1)?;
    b.reshape(y, &shape)
}
