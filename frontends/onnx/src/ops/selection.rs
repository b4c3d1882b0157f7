//! Operators whose results depend on the data in their order or their size.

use tosac_middle::tosa::{Binary, BoxForm, Builder, Suppression, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar};

use super::Convert::{Many, One};
use super::Table;
use super::support::{dims, require_size, single};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("Compress", One(compress)),
    ("NonMaxSuppression", One(non_max_suppression)),
    ("NonZero", One(|b, n| ops::non_zero(b, n.input(0)?).and_then(|indices| b.cast(indices, DType::I64)))),
    ("TopK", Many(top_k)),
    ("Unique", Many(unique)),
];

/// The first input and its axis. Without the attribute, the input is flattened.
fn input_and_axis(b: &mut Builder, n: &Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    match n.get("axis")? {
        Some(axis) => Ok((x, b.axis(x, axis)?)),
        None => Ok((b.reshape(x, &[b.ty(x).elements()])?, 0)),
    }
}

fn compress(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axis) = input_and_axis(b, n)?;
    ops::compress(b, x, n.input(1)?, axis)
}

fn top_k(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    // Any order will do where a sorted one is not asked for.
    n.ignore(&["sorted"]);
    let x = n.input(0)?;
    let k = if n.opset < 10 { n.required::<i64>("k")?.into() } else { require_size(b, n.input(1)?, "k")? };
    let (values, positions) = ops::top_k(b, x, n.axis(b, x, -1)?, k, n.or("largest", true)?)?;
    Ok(vec![values, b.cast(positions, DType::I64)?])
}

fn unique(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = input_and_axis(b, n)?;
    let rows = b.move_axis(x, axis, 0)?;
    let unique = ops::unique(b, rows, n.or("sorted", true)?)?;
    let values = b.move_axis(unique.values, 0, axis);
    let numbers = [unique.first, unique.inverse, unique.counts].map(|numbers| b.cast(numbers, DType::I64));
    [values].into_iter().chain(numbers).collect()
}

fn non_max_suppression(b: &mut Builder, n: &Node) -> Result<Value> {
    let (boxes, scores) = (n.input(0)?, n.input(1)?);
    let form = if n.flag("center_point_box")? { BoxForm::Centred } else { BoxForm::Corners };
    let [images, classes, count] = dims(b, scores)?;
    let mut scalar = |position, default: Scalar| {
        let given = n.optional(position).unwrap_or_else(|| b.scalar(default));
        b.reshape(given, &[])
    };
    let (limit, iou_threshold, least_score) =
        (scalar(2, 0i64.into())?, scalar(3, 0f32.into())?, scalar(4, f32::NEG_INFINITY.into())?);
    let (most, keeps_least) = (limited(b, limit, count)?, n.optional(4).is_none());
    let kept = ops::suppress(b, &Suppression { boxes, form, scores, least_score, keeps_least, iou_threshold, most })?;

    let kept = b.reshape(kept, &[images * classes * most])?;
    let is_kept = b.binary_scalar(Binary::GreaterEqual, kept, 0.0)?;
    let places = ops::true_positions(b, is_kept)?;
    let (most, classes) = (b.size(DType::I32, most)?, b.size(DType::I32, classes)?);
    let line = b.div(places, most)?;
    let columns = [b.div(line, classes)?, ops::truncated_mod(b, line, classes)?, ops::gather(b, kept, places, 0, 0)?];
    let triples = ops::stack(b, &columns, 1)?;
    b.cast(triples, DType::I64)
}

/// A number of boxes, brought into `0..=count`.
fn limited(b: &mut Builder, limit: Value, count: Expr) -> Result<Expr> {
    if let Some(limit) = b.as_sizes(limit) {
        return Ok(single(&limit, "the limit")?.maximum(0).minimum(count));
    }
    let (limit, most, all) = (ops::relu(b, limit)?, b.size(b.dtype(limit), count)?, b.iota(count)?);
    let limit = b.minimum(limit, most)?;
    b.truncate(all, 0, limit).map(|wanted| b.dim(wanted, 0))
}
