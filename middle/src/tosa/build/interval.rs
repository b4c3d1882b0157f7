//! Bounds on arithmetic in floats, so that a size which follows from bounded ones is bounded too.

use super::Builder;
use super::sizes::MAX_SIZES;
use crate::DType;
use crate::limits::MAX_ELEMENTS;
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Op, Unary, Value};

/// How many operators are looked at for one bound.
const MOST_STEPS: usize = 256;
/// More than the relative error of one operator in float32.
const SLACK: f64 = 1e-4;

impl Builder {
    /// A bound on an integer of rank 0 that provably is not negative, and fits an `i32`.
    pub(super) fn greatest_count(&self, value: Value) -> Option<i64> {
        let [low, high] = self.interval(value, &mut { MOST_STEPS })?;
        (low > -1.0 && high < MAX_ELEMENTS as f64).then(|| (high as i64).max(1))
    }

    /// Of all the elements of a small tensor.
    fn interval(&self, value: Value, steps: &mut usize) -> Option<[f64; 2]> {
        *steps = steps.checked_sub(1)?;
        let dtype = Some(self.dtype(value)).filter(|dtype| matches!(dtype, DType::F32 | DType::F64 | DType::I64))?;
        let count = |value: Value| self.ty(value).elements().as_usize().filter(|count| (1..=MAX_SIZES).contains(count));
        count(value)?;
        if let Some(tensor) = self.as_constant(value) {
            return hull(tensor.scalars().map(|number| number.to_f64()).collect());
        }
        if let Some(sizes) = self.as_sizes(value) {
            let ends = sizes.into_iter().flat_map(|size| [size.lower_bound(), size.upper_bound()]);
            return hull(ends.map(|end| Some(end? as f64)).collect::<Option<_>>()?);
        }
        let node = self.producer(value)?;
        let mut operand = |position: usize| self.interval(node.inputs[position], steps);
        let ends: Vec<f64> = match node.op {
            Op::Reshape { .. } | Op::Slice { .. } | Op::Gather => return operand(0),
            Op::Concat { .. } => (0..node.inputs.len()).map(operand).collect::<Option<Vec<_>>>()?.concat(),
            Op::Reduce { op, .. } => {
                let (ends, terms) = (operand(0)?, count(node.inputs[0])? / count(value)?);
                match op {
                    ReduceOp::Min | ReduceOp::Max => ends.into(),
                    ReduceOp::Sum => ends.map(|end| end * terms as f64).into(),
                    ReduceOp::Product => (ends[0] >= 0.0).then(|| ends.map(|end| end.powi(terms as i32)))?.into(),
                }
            }
            Op::Cast(_) if dtype == DType::I64 => operand(0)?.map(f64::round_ties_even).into(),
            Op::Cast(_) => operand(0)?.into(),
            Op::Clamp { min, max } => operand(0)?.map(|end| end.max(min.to_f64()).min(max.to_f64())).into(),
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
        hull(ends).map(|[low, high]| [low - low.abs() * SLACK, high + high.abs() * SLACK])
    }
}

/// The least and the greatest, if all are far from overflow.
fn hull(numbers: Vec<f64>) -> Option<[f64; 2]> {
    let are_modest = numbers.iter().all(|number| number.abs() < 1e15);
    are_modest.then(|| [f64::min, f64::max].map(|pick| numbers.iter().copied().fold(numbers[0], pick)))
}
