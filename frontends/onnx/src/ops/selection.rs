//! Operators whose results depend on the data in their order or their size.

use tosac_middle::tosa::{Binary, Builder, Suppression, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar};

use super::Convert::{Many, One};
use super::Table;
use super::support::{dims, require_size, scaled, single};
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
    let (boxes, scores) = (corners(b, n.input(0)?, n.flag("center_point_box")?)?, n.input(1)?);
    let [images, classes, count] = dims(b, scores)?;
    let mut scalar = |position, default: Scalar| {
        let given = n.optional(position).unwrap_or_else(|| b.scalar(default));
        b.reshape(given, &[])
    };
    let (limit, iou_threshold, least_score) =
        (scalar(2, 0i64.into())?, scalar(3, 0f32.into())?, scalar(4, 0f32.into())?);
    let eligible = n.optional(4).map(|_| b.greater(scores, least_score)).transpose()?;
    let most = b.as_sizes(limit).map_or(Ok(count), |limit| single(&limit, "the limit"))?.maximum(0).minimum(count);
    let kept = ops::suppress(b, &Suppression { boxes, scores, eligible, iou_threshold, most })?;

    // A limit that is data cuts the result here.
    let place = ops::positions(b, most, 2, 3)?;
    let place = b.cast(place, DType::I64)?;
    let (is_kept, is_wanted) = (b.binary_scalar(Binary::GreaterEqual, kept, 0.0)?, b.less(place, limit)?);
    let selected = b.and(is_kept, is_wanted)?;
    let columns = [ops::positions(b, images, 0, 3)?, ops::positions(b, classes, 1, 3)?, kept, selected].map(|column| {
        let column = b.broadcast_to(column, &[images, classes, most])?;
        b.reshape(column, &[images * classes * most])
    });
    let columns = columns.into_iter().collect::<Result<Vec<_>>>()?;
    let triples = ops::stack(b, &columns[..3], 1)?;
    let triples = ops::compress(b, triples, columns[3], 0)?;
    b.cast(triples, DType::I64)
}

/// The least and the greatest corner of each box, from any two opposite ones or from a centre and a size.
fn corners(b: &mut Builder, boxes: Value, centred: bool) -> Result<Value> {
    let [_, _, _] = dims(b, boxes)?;
    let halves = ops::split(b, boxes, 2, &[Expr::from(2); 2])?;
    let corners = if centred {
        let reach = scaled(b, halves[1], 0.5)?;
        [b.sub(halves[0], reach)?, b.add(halves[0], reach)?]
    } else {
        [b.minimum(halves[0], halves[1])?, b.maximum(halves[0], halves[1])?]
    };
    b.concat(&corners, 2)
}
