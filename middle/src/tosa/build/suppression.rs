//! Greedy non-maximum suppression.

use super::{Builder, Loop, Step, counted_loop};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Unary, Value};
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

impl Builder {
    /// `[B, C, most]`: the `i32` positions of the boxes kept, best first, and then -1. Ties go to the lower position.
    ///
    /// Each step keeps one box of every class, so the work is `N` times the number kept, with no `N * N` table.
    pub fn suppress(&mut self, spec: &Suppression) -> Result<Value> {
        Ok(self.keep_best(spec, None)?[0])
    }

    /// The positions as [`Self::suppress`] gives them, and the scores that those boxes had left, and then zeros.
    pub fn suppress_softly(&mut self, spec: &Suppression, decay: &Decay) -> Result<(Value, Value)> {
        self.keep_best(spec, Some(decay)).map(|kept| (kept[0], kept[1]))
    }

    fn keep_best(&mut self, spec: &Suppression, decay: Option<&Decay>) -> Result<Vec<Value>> {
        let Suppression { boxes, scores, most, .. } = *spec;
        let fits = self.rank(scores) == 3 && self.rank(boxes) == 3 && self.dim(boxes, 2) == Expr::from(4);
        ensure!(fits, "boxes of {} and scores of {} are not [B, N, 4] and [B, C, N]", self.ty(boxes), self.ty(scores));
        let count =
            self.require_equal(self.dim(boxes, 1), self.dim(scores, 2), "the numbers of boxes and of scores")?;
        let none = self.full(&[self.dim(scores, 0), self.dim(scores, 1), most], Scalar::from(-1))?;
        let mut kept = vec![none];
        if decay.is_some() {
            kept.push(self.full(&self.shape(none), Scalar::zero(self.dtype(scores)))?);
        }
        if count == Expr::ZERO || most == Expr::ZERO {
            return Ok(kept);
        }
        // Minus infinity marks a box that is out of the running.
        let (out, is_nan) = (self.scalar_like(scores, f64::NEG_INFINITY), self.is_nan(scores)?);
        let finite = self.binary_scalar(Binary::Maximum, scores, f32::MIN.into())?;
        let mut remaining = self.select(is_nan, out, finite)?;
        if let Some(eligible) = spec.eligible {
            remaining = self.select(eligible, remaining, out)?;
        }
        let (positions, places) = (self.iota(count)?, self.iota(most)?);
        let candidates = self.unsqueeze(boxes, 1)?;

        let steps = Loop { limit: most.minimum(count), carried: &[vec![remaining], kept].concat(), running: None };
        let result = counted_loop(self, &steps, |b, step, carried| {
            let (best, best_score) =
                (b.arg_max(carried[0], 2, false)?, b.reduce(ReduceOp::Max, carried[0], &[2], true)?);
            let (best_box, found) = (b.gather(boxes, best, 1, 1)?, b.greater(best_score, out)?);
            let (best_box, best) = (b.unsqueeze(best_box, 2)?, b.unsqueeze(best, 2)?);
            let overlap = b.overlap(candidates, best_box)?;
            let overlaps = b.greater(overlap, spec.iou_threshold)?;
            let (is_best, is_place) = (b.equal(positions, best)?, b.equal(places, step)?);
            let (dropped, is_filled) = (b.or(overlaps, is_best)?, b.and(is_place, found)?);
            let scores = decay.map_or(Ok(carried[0]), |decay| b.decayed(carried[0], overlap, decay))?;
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

    fn decayed(&mut self, scores: Value, overlap: Value, decay: &Decay) -> Result<Value> {
        let exponent = self.mul(overlap, overlap)?;
        let exponent = self.binary_scalar(Binary::Mul, exponent, -0.5 / decay.sigma)?;
        let factor = self.unary(Unary::Exp, exponent)?;
        let (lowered, overlaps) = (self.mul(scores, factor)?, self.binary_scalar(Binary::Greater, overlap, 0.0)?);
        let scores = self.select(overlaps, lowered, scores)?;
        let (stays, out) = (self.greater(scores, decay.least_score)?, self.scalar_like(scores, f64::NEG_INFINITY));
        self.select(stays, scores, out)
    }

    /// The intersection over union of two tensors of boxes, of rank 4, which broadcast.
    fn overlap(&mut self, first: Value, second: Value) -> Result<Value> {
        let (first, second) = (self.split(first, 3, &[Expr::ONE; 4])?, self.split(second, 3, &[Expr::ONE; 4])?);
        let common =
            (0..4).map(|k| self.binary(if k < 2 { Binary::Maximum } else { Binary::Minimum }, first[k], second[k]));
        let common = common.collect::<Result<Vec<_>>>()?;
        let (first, second, intersection) = (self.area(&first)?, self.area(&second)?, self.area(&common)?);
        let both = self.add(first, second)?;
        let union = self.sub(both, intersection)?;
        // Two empty boxes give NaN, which exceeds nothing.
        let ratio = self.div(intersection, union)?;
        self.squeeze(ratio, 3)
    }

    fn area(&mut self, corners: &[Value]) -> Result<Value> {
        let (height, width) = (self.sub(corners[2], corners[0])?, self.sub(corners[3], corners[1])?);
        let (height, width) = (self.relu(height)?, self.relu(width)?);
        self.mul(height, width)
    }
}
