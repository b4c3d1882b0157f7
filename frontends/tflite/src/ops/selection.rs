//! Operators that choose elements by their values.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, BoxForm, Builder, Suppression, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use super::Lowering::{Many, One};
use super::Table;
use crate::file::options::RepeatedTypes;
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("NON_MAX_SUPPRESSION_V4", Many(|b, n| suppress(b, n, 0.0).map(|[positions, _, count]| vec![positions, count]))),
    ("NON_MAX_SUPPRESSION_V5", Many(suppress_with_scores)),
    ("TOPK_V2", Many(top_k)),
    ("UNIQUE", Many(unique)),
    ("WHERE", One(true_positions)),
];

fn top_k(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let (x, k) = (n.input(0)?, n.input(1)?);
    let axis = b.axis(x, -1)?;
    let (values, positions) = match b.as_sizes(k).as_deref() {
        Some(&[k]) => ops::top_k(b, x, axis, k, true)?,
        _ => {
            let every = b.iota(b.dim(x, axis))?;
            let kept = b.truncate(every, 0, k)?;
            ops::top_k(b, x, axis, b.dim(kept, 0), true)?
        }
    };
    Ok(vec![values, b.cast(positions, n.output_dtype(1)?)?])
}

fn unique(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    n.options::<RepeatedTypes>()?;
    let unique = ops::unique(b, n.ranked::<1>(b, 0)?.0, false)?;
    Ok(vec![unique.values, b.cast(unique.inverse, n.output_dtype(1)?)?])
}

fn true_positions(b: &mut Builder, n: &Node) -> Result<Value> {
    let positions = ops::non_zero(b, n.input(0)?)?;
    let positions = b.transpose(positions, &[1, 0])?;
    b.cast(positions, DType::I64)
}

fn suppress_with_scores(b: &mut Builder, n: &mut Node) -> Result<Vec<Value>> {
    let sigma = b.reshape(n.input(5)?, &[])?;
    let sigma = b.require_constant(sigma)?.at(0).to_f64();
    ensure!(sigma >= 0.0, "its sigma is {sigma}, but must be 0 or more");
    Ok(suppress(b, n, sigma)?.into())
}

/// The positions and the scores of the boxes kept, padded with zeros, and their number.
fn suppress(b: &mut Builder, n: &Node, sigma: f64) -> Result<[Value; 3]> {
    let ((boxes, [_, _]), (scores, [_]), most) = (n.ranked(b, 0)?, n.ranked(b, 1)?, n.size(b, 2)?);
    let (boxes, all_scores) = (b.with_rank(boxes, 3)?, b.with_rank(scores, 3)?);
    // Here an overlap that equals the threshold suppresses, so pass the float just below it.
    let (iou_threshold, least_score) = (b.reshape(n.input(3)?, &[])?, b.reshape(n.input(4)?, &[])?);
    let iou_threshold = b.binary_scalar(Binary::Mul, iou_threshold, 1f32.next_down().into())?;
    let iou_threshold = b.binary_scalar(Binary::Sub, iou_threshold, f32::MIN_POSITIVE.into())?;
    let (form, keeps_least) = (BoxForm::Corners, false);
    let suppression = Suppression { boxes, form, scores: all_scores, least_score, keeps_least, iou_threshold, most };
    let (kept, scores) = if sigma > 0.0 {
        ops::suppress_softly(b, &suppression, sigma)?
    } else {
        let kept = ops::suppress(b, &suppression)?;
        (kept, rows_or_zeros(b, scores, kept)?)
    };
    let kept = b.reshape(kept, &[most])?;
    Ok([ops::relu(b, kept)?, b.reshape(scores, &[most])?, count_found(b, kept)?])
}

/// The rows of `x` at some positions, with zeros where a position is -1.
pub fn rows_or_zeros(b: &mut Builder, x: Value, positions: Value) -> Result<Value> {
    let padded = ops::pad_end(b, x, 0, Expr::ONE, Scalar::zero(b.dtype(x)))?;
    ops::gather(b, padded, positions, 0, 0)
}

/// How many of a vector of positions are not -1.
pub fn count_found(b: &mut Builder, positions: Value) -> Result<Value> {
    let is_found = b.binary_scalar(Binary::GreaterEqual, positions, 0.0)?;
    let ones = b.cast(is_found, DType::I32)?;
    b.reduce(ReduceOp::Sum, ones, &[0], false)
}
