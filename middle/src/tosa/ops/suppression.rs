//! Greedy non-maximum suppression.

use super::{Loop, Step, arg_max, counted_loop, gather, relu, split};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, BoxForm, Builder, Composite, Op, Unary, Value};
use crate::{Expr, Result, Scalar, ensure};

/// The boxes of `B` images, each scored for `C` classes.
pub struct Suppression {
    /// `[B, N, 4]`. A box of no area overlaps nothing.
    pub boxes: Value,
    pub form: BoxForm,
    /// `[B, C, N]`.
    pub scores: Value,
    /// Of rank 0. Only a box with a greater score may be kept.
    pub least_score: Value,
    /// Whether one with an equal score may too.
    pub keeps_least: bool,
    /// Of rank 0. A box is dropped if its intersection over union with a kept one is greater.
    pub iou_threshold: Value,
    /// How many boxes to keep for each class.
    pub most: Expr,
}

/// `[B, C, most]`: the `i32` positions of the boxes kept, best first, and then -1. Ties go to the lower position.
pub fn suppress(b: &mut Builder, spec: &Suppression) -> Result<Value> {
    let Suppression { boxes, form, scores, least_score, keeps_least, iou_threshold, most } = *spec;
    count_boxes(b, spec)?;
    let composite = Composite::Suppression { form, keeps_least, most };
    b.op(Op::Composite(composite), &[boxes, scores, least_score, iou_threshold])
}

/// Each step keeps one box of every class, so the work is `N` times the number kept, with no `N * N` table.
pub(super) fn suppress_step_by_step(b: &mut Builder, spec: &Suppression) -> Result<Value> {
    Ok(keep_best(b, spec, None)?[0])
}

/// Each box kept multiplies the others' scores by `exp(-overlap^2 / (2 * sigma))`, and one that falls to the least
/// score is dropped. Gives the positions as [`suppress`] does, and the scores that those boxes had left, and then zeros.
pub fn suppress_softly(b: &mut Builder, spec: &Suppression, sigma: f64) -> Result<(Value, Value)> {
    keep_best(b, spec, Some(sigma)).map(|kept| (kept[0], kept[1]))
}

fn count_boxes(b: &mut Builder, &Suppression { boxes, scores, .. }: &Suppression) -> Result<Expr> {
    let fits = b.rank(scores) == 3 && b.rank(boxes) == 3;
    ensure!(fits, "boxes of {} and scores of {} are not [B, N, 4] and [B, C, N]", b.ty(boxes), b.ty(scores));
    b.require_equal(b.dim(boxes, 1), b.dim(scores, 2), "the numbers of boxes and of scores")
}

fn ordered_corners(b: &mut Builder, boxes: Value, form: BoxForm) -> Result<Value> {
    let halves = split(b, boxes, 2, &[Expr::from(2); 2])?;
    let corners = match form {
        BoxForm::Ordered => return Ok(boxes),
        BoxForm::Corners => [b.minimum(halves[0], halves[1])?, b.maximum(halves[0], halves[1])?],
        BoxForm::Centred => {
            let reach = b.binary_scalar(Binary::Mul, halves[1], 0.5)?;
            [b.sub(halves[0], reach)?, b.add(halves[0], reach)?]
        }
    };
    b.concat(&corners, 2)
}

fn keep_best(b: &mut Builder, spec: &Suppression, sigma: Option<f64>) -> Result<Vec<Value>> {
    let Suppression { scores, most, least_score, .. } = *spec;
    let (count, boxes) = (count_boxes(b, spec)?, ordered_corners(b, spec.boxes, spec.form)?);
    let none = b.full(&[b.dim(scores, 0), b.dim(scores, 1), most], Scalar::from(-1))?;
    let mut kept = vec![none];
    if sigma.is_some() {
        kept.push(b.full(&b.shape(none), Scalar::zero(b.dtype(scores)))?);
    }
    if count == Expr::ZERO || most == Expr::ZERO {
        return Ok(kept);
    }
    // Minus infinity marks a box that is out of the running.
    let out = b.scalar_like(scores, f64::NEG_INFINITY);
    let finite = b.binary_scalar(Binary::Maximum, scores, f32::MIN.into())?;
    let eligible =
        b.binary(if spec.keeps_least { Binary::GreaterEqual } else { Binary::Greater }, scores, least_score)?;
    let remaining = b.select(eligible, finite, out)?;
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
        let scores = sigma.map_or(Ok(carried[0]), |sigma| decayed(b, carried[0], overlap, sigma, least_score))?;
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

fn decayed(b: &mut Builder, scores: Value, overlap: Value, sigma: f64, least_score: Value) -> Result<Value> {
    let exponent = b.mul(overlap, overlap)?;
    let exponent = b.binary_scalar(Binary::Mul, exponent, -0.5 / sigma)?;
    let factor = b.unary(Unary::Exp, exponent)?;
    let (lowered, overlaps) = (b.mul(scores, factor)?, b.binary_scalar(Binary::Greater, overlap, 0.0)?);
    let scores = b.select(overlaps, lowered, scores)?;
    let (stays, out) = (b.greater(scores, least_score)?, b.scalar_like(scores, f64::NEG_INFINITY));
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
