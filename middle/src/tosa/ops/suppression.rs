//! Greedy non-maximum suppression.

use super::{Loop, Step, arg_max, counted_loop, gather, relu, split};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Builder, Unary, Value};
use crate::{Expr, Result, Scalar, ensure};

/// The boxes of `B` images, each scored for `C` classes.
pub struct Suppression {
    /// `[B, N, 4]`: the least `y` and `x`, and then the greatest. A box of no area overlaps nothing.
    pub boxes: Value,
    /// `[B, C, N]`.
    pub scores: Value,
    /// Booleans of the shape of `scores`: which boxes may be kept. `None` is all.
    pub eligible: Option<Value>,
    /// Of rank 0. A box is dropped if its intersection over union with a kept one is greater.
    pub iou_threshold: Value,
    /// How many boxes to keep for each class.
    pub most: Expr,
}

/// Makes suppression soft: each box kept multiplies the others' scores by `exp(-overlap^2 / (2 * sigma))`.
pub struct Decay {
    pub sigma: f64,
    /// Of rank 0. A box whose score falls to this is dropped.
    pub least_score: Value,
}

/// `[B, C, most]`: the `i32` positions of the boxes kept, best first, and then -1. Ties go to the lower position.
///
/// Each step keeps one box of every class, so the work is `N` times the number kept, with no `N * N` table.
pub fn suppress(b: &mut Builder, spec: &Suppression) -> Result<Value> {
    Ok(keep_best(b, spec, None)?[0])
}

/// The positions as [`suppress`] gives them, and the scores that those boxes had left, and then zeros.
pub fn suppress_softly(b: &mut Builder, spec: &Suppression, decay: &Decay) -> Result<(Value, Value)> {
    keep_best(b, spec, Some(decay)).map(|kept| (kept[0], kept[1]))
}

fn keep_best(b: &mut Builder, spec: &Suppression, decay: Option<&Decay>) -> Result<Vec<Value>> {
    let Suppression { boxes, scores, most, .. } = *spec;
    let fits = b.rank(scores) == 3 && b.rank(boxes) == 3 && b.dim(boxes, 2) == Expr::from(4);
    ensure!(fits, "boxes of {} and scores of {} are not [B, N, 4] and [B, C, N]", b.ty(boxes), b.ty(scores));
    let count = b.require_equal(b.dim(boxes, 1), b.dim(scores, 2), "the numbers of boxes and of scores")?;
    let none = b.full(&[b.dim(scores, 0), b.dim(scores, 1), most], Scalar::from(-1))?;
    let mut kept = vec![none];
    if decay.is_some() {
        kept.push(b.full(&b.shape(none), Scalar::zero(b.dtype(scores)))?);
    }
    if count == Expr::ZERO || most == Expr::ZERO {
        return Ok(kept);
    }
    // Minus infinity marks a box that is out of the running.
    let (out, is_nan) = (b.scalar_like(scores, f64::NEG_INFINITY), b.is_nan(scores)?);
    let finite = b.binary_scalar(Binary::Maximum, scores, f32::MIN.into())?;
    let mut remaining = b.select(is_nan, out, finite)?;
    if let Some(eligible) = spec.eligible {
        remaining = b.select(eligible, remaining, out)?;
    }
    let (positions, places) = (b.iota(count)?, b.iota(most)?);
    let candidates = b.unsqueeze(boxes, 1)?;

    let steps = Loop { limit: most.minimum(count), carried: &[vec![remaining], kept].concat(), running: None };
    let result = counted_loop(b, &steps, |b, step, carried| {
        let (best, best_score) = (arg_max(b, carried[0], 2, false)?, b.reduce(ReduceOp::Max, carried[0], &[2], true)?);
        let (best_box, found) = (gather(b, boxes, best, 1, 1)?, b.greater(best_score, out)?);
        let (best_box, best) = (b.unsqueeze(best_box, 2)?, b.unsqueeze(best, 2)?);
        let overlap = overlap(b, candidates, best_box)?;
        let overlaps = b.greater(overlap, spec.iou_threshold)?;
        let (is_best, is_place) = (b.equal(positions, best)?, b.equal(places, step)?);
        let (dropped, is_filled) = (b.or(overlaps, is_best)?, b.and(is_place, found)?);
        let scores = decay.map_or(Ok(carried[0]), |decay| decayed(b, carried[0], overlap, decay))?;
        let mut next = vec![b.select(dropped, out, scores)?];
        for (&earlier, newest) in carried[1..].iter().zip([best, best_score]) {
            next.push(b.select(is_filled, newest, earlier)?);
        }
        Ok(Step {
            carried: next,
            stacked: Vec::new(),
            running: Some(b.reduce(ReduceOp::Max, found, &[0, 1, 2], false)?),
        })
    })?;
    Ok(result.carried[1..].to_vec())
}

fn decayed(b: &mut Builder, scores: Value, overlap: Value, decay: &Decay) -> Result<Value> {
    let exponent = b.mul(overlap, overlap)?;
    let exponent = b.binary_scalar(Binary::Mul, exponent, -0.5 / decay.sigma)?;
    let factor = b.unary(Unary::Exp, exponent)?;
    let (lowered, overlaps) = (b.mul(scores, factor)?, b.binary_scalar(Binary::Greater, overlap, 0.0)?);
    let scores = b.select(overlaps, lowered, scores)?;
    let (stays, out) = (b.greater(scores, decay.least_score)?, b.scalar_like(scores, f64::NEG_INFINITY));
    b.select(stays, scores, out)
}

/// The intersection over union of two tensors of boxes, of rank 4, which broadcast.
fn overlap(b: &mut Builder, first: Value, second: Value) -> Result<Value> {
    let (first, second) = (split(b, first, 3, &[Expr::ONE; 4])?, split(b, second, 3, &[Expr::ONE; 4])?);
    let common = (0..4).map(|k| b.binary(if k < 2 { Binary::Maximum } else { Binary::Minimum }, first[k], second[k]));
    let common = common.collect::<Result<Vec<_>>>()?;
    let (first, second, intersection) = (area(b, &first)?, area(b, &second)?, area(b, &common)?);
    let both = b.add(first, second)?;
    let union = b.sub(both, intersection)?;
    // Two empty boxes give NaN, which exceeds nothing.
    let ratio = b.div(intersection, union)?;
    b.squeeze(ratio, 3)
}

fn area(b: &mut Builder, corners: &[Value]) -> Result<Value> {
    let (height, width) = (b.sub(corners[2], corners[0])?, b.sub(corners[3], corners[1])?);
    let (height, width) = (relu(b, height)?, relu(b, width)?);
    b.mul(height, width)
}
