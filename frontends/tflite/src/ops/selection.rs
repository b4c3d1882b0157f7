//! Operators that choose elements by their values.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Suppression, Value};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use super::Lowering::{Many, One};
use super::Table;
use crate::file::options::RepeatedTypes;
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("NON_MAX_SUPPRESSION_V4", Many(|b, n| suppress(b, n).map(|[positions, _, count]| vec![positions, count]))),
    ("NON_MAX_SUPPRESSION_V5", Many(suppress_with_scores)),
    ("TOPK_V2", Many(top_k)),
    ("UNIQUE", Many(unique)),
    ("WHERE", One(true_positions)),
];

fn top_k(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (x, k) = (n.input(0)?, n.input(1)?);
    let axis = b.axis(x, -1)?;
    let (values, positions) = match b.as_sizes(k).as_deref() {
        Some(&[k]) => b.top_k(x, axis, k, true)?,
        _ => {
            let every = b.iota(b.dim(x, axis))?;
            let kept = b.truncate(every, 0, k)?;
            b.top_k(x, axis, b.dim(kept, 0), true)?
        }
    };
    Ok(vec![values, b.cast(positions, n.output_dtype(1)?)?])
}

fn unique(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.options::<RepeatedTypes>()?;
    let unique = b.unique(n.ranked::<1>(b, 0)?.0, false)?;
    Ok(vec![unique.values, b.cast(unique.inverse, n.output_dtype(1)?)?])
}

fn true_positions(b: &mut Builder, n: &Node) -> Result<Value> {
    let positions = b.non_zero(n.input(0)?)?;
    let positions = b.transpose(positions, &[1, 0])?;
    b.cast(positions, DType::I64)
}

fn suppress_with_scores(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let sigma = b.require_constant(n.input(5)?)?;
    ensure!(sigma.scalars().all(|sigma| sigma.to_f64() == 0.0), "soft suppression is not supported: sigma must be 0");
    Ok(suppress(b, n)?.into())
}

/// The positions and the scores of the boxes kept, padded with zeros, and their number.
fn suppress(b: &mut Builder, n: &Node) -> Result<[Value; 3]> {
    let ((boxes, [_, _]), (scores, [_]), most) = (n.ranked(b, 0)?, n.ranked(b, 1)?, n.size(b, 2)?);
    let corners = b.split(boxes, 1, &[Expr::from(2); 2])?;
    let ordered = [b.minimum(corners[0], corners[1])?, b.maximum(corners[0], corners[1])?];
    let (boxes, all_scores) = (b.concat(&ordered, 1)?, b.with_rank(scores, 3)?);
    // Here an overlap that equals the threshold suppresses, so pass the float just below it.
    let (iou_threshold, least_score) = (b.reshape(n.input(3)?, &[])?, b.reshape(n.input(4)?, &[])?);
    let iou_threshold = b.binary_scalar(Binary::Mul, iou_threshold, 1f32.next_down().into())?;
    let iou_threshold = b.binary_scalar(Binary::Sub, iou_threshold, f32::MIN_POSITIVE.into())?;
    let (boxes, eligible) = (b.with_rank(boxes, 3)?, Some(b.greater(all_scores, least_score)?));
    let kept = b.suppress(&Suppression { boxes, scores: all_scores, eligible, iou_threshold, most })?;
    let kept = b.reshape(kept, &[most])?;
    Ok([b.relu(kept)?, rows_or_zeros(b, scores, kept)?, count_found(b, kept)?])
}

/// The rows of `x` at a vector of positions, with zeros where a position is -1.
pub fn rows_or_zeros(b: &mut Builder, x: Value, positions: Value) -> Result<Value> {
    let mut padding = vec![[Expr::ZERO; 2]; b.rank(x)];
    padding[0][1] = Expr::ONE;
    let padded = b.pad(x, &padding, Scalar::zero(b.dtype(x)))?;
    b.gather(padded, positions, 0, 0)
}

/// How many of a vector of positions are not -1.
pub fn count_found(b: &mut Builder, positions: Value) -> Result<Value> {
    let is_found = b.binary_scalar(Binary::GreaterEqual, positions, 0.0)?;
    let ones = b.cast(is_found, DType::I32)?;
    b.reduce(ReduceOp::Sum, ones, &[0], false)
}
