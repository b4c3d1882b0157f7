//! Bounds on arithmetic in floats, so that a size which follows from bounded ones is bounded too.

use super::Builder;
use crate::limits::MAX_ELEMENTS;
use crate::tosa::{Binary, Op, Unary, Value};
use crate::{DType, Expr};

/// How many operators are looked at for one bound.
const MOST_STEPS: usize = 256;
/// More than the relative error of a rounding to float32.
const SLACK: f64 = 1e-6;

impl Builder {
    /// A bound on an integer of rank 0 that provably is not negative, and fits an `i32`.
    pub(super) fn greatest_count(&self, value: Value) -> Option<i64> {
        let [low, high] = self.interval(value, &mut { MOST_STEPS })?;
        (low > -1.0 && high < MAX_ELEMENTS as f64).then(|| (high as i64).max(1))
    }

    fn interval(&self, value: Value, steps: &mut usize) -> Option<[f64; 2]> {
        *steps = steps.checked_sub(1)?;
        let dtype = Some(self.dtype(value)).filter(|dtype| matches!(dtype, DType::F32 | DType::F64 | DType::I64))?;
        if let Some(number) = self.as_scalar(value) {
            return Some([number.to_f64(); 2]).filter(|[number, _]| number.is_finite());
        }
        if let Some(&[size]) = self.as_sizes(value).as_deref() {
            let [low, high] = [Expr::lower_bound, Expr::upper_bound].map(|bound| bound(size));
            return Some([low? as f64, high? as f64]);
        }
        let node = self.producer(value)?;
        let mut operand = |position: usize| self.interval(node.inputs[position], steps);
        let ends: Vec<f64> = match node.op {
            Op::Reshape { .. } => return operand(0),
            Op::Cast(_) if dtype == DType::I64 => operand(0)?.map(f64::round_ties_even).into(),
            Op::Cast(_) => operand(0)?.into(),
            Op::Unary(Unary::Floor) => operand(0)?.map(f64::floor).into(),
            Op::Unary(Unary::Ceil) => operand(0)?.map(f64::ceil).into(),
            Op::Unary(Unary::Round) => operand(0)?.map(f64::round_ties_even).into(),
            Op::Unary(Unary::Sqrt) => operand(0)?.map(f64::sqrt).into(),
            Op::Unary(Unary::Reciprocal) => operand(0).filter(|[low, _]| *low > 0.0)?.map(f64::recip).into(),
            Op::Select => [operand(1)?, operand(2)?].concat(),
            Op::Binary(op) => {
                let (a, b) = (operand(0)?, operand(1)?);
                let apply: fn(f64, f64) -> f64 = match op {
                    Binary::Add => |a, b| a + b,
                    Binary::Sub => |a, b| a - b,
                    Binary::Mul => |a, b| a * b,
                    Binary::Divide if b[0] > 0.0 => |a, b| a / b,
                    Binary::Minimum => f64::min,
                    Binary::Maximum => f64::max,
                    _ => return None,
                };
                a.into_iter().flat_map(|a| b.map(|b| apply(a, b))).collect()
            }
            _ => return None,
        };
        // Nothing may overflow in between.
        ends.iter().all(|end| end.abs() < 1e15).then_some(())?;
        let [low, high] = [f64::min, f64::max].map(|pick| ends.iter().copied().fold(ends[0], pick));
        Some([low - low.abs() * SLACK, high + high.abs() * SLACK])
    }
}
