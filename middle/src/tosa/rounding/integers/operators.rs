//! The integer forms of the operators between layers.

use super::{Grid, Twin, Twins};
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Bounded, Builder, Op, Quantized, ResizeMode, Value, ops};
use crate::{DType, Result, Tensor};

/// A constant that is added to a sum leaves it this much room in 32 bits.
pub(super) const GREATEST_TERM: f64 = (1 << 29) as f64;
/// The coarser term of a sum has this many steps for each of its own.
const FINER: f64 = 4096.0;

/// Integers with one step.
struct Term {
    steps: Bounded,
    step: f64,
}

impl Twins {
    /// The twin of a float result, whose own grid is `grid`.
    pub(super) fn operator(&self, b: &mut Builder, result: Value, grid: Grid) -> Result<Option<Twin>> {
        let Some((mut op, operands)) = b.parts(result) else { return Ok(None) };
        if let Some(twin) = self.on_sums(b, &op, &operands, result)? {
            return Ok(Some(twin));
        }
        if let Some(twin) = self.function(b, &op, &operands, result)? {
            return Ok(Some(twin));
        }
        match op {
            Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul)) => self.arithmetic(b, op, &operands),
            Op::Reduce { op: ReduceOp::Sum, axis } => {
                let count = b.dim(operands[0], axis).upper_bound().filter(|&count| count < 1 << 23);
                let Some((Term { steps, step }, count)) = self.term(b, operands[0])?.zip(count) else {
                    return Ok(None);
                };
                let sums = Bounded { value: b.op(op, &[steps.value])?, magnitude: steps.magnitude * count };
                Ok(Some(Twin::Sums { sums, steps: vec![step] }))
            }
            Op::Concat { .. } | Op::Binary(Binary::Maximum | Binary::Minimum) => {
                let parts = operands.iter().map(|&own| self.on_grid(b, own, grid)).collect::<Result<Vec<_>>>()?;
                Ok(Some(Twin::on(b.op(op, &parts)?, grid)))
            }
            Op::Pad { ref mut value, .. } => {
                *value = grid.scalar(*value);
                let codes = self.on_grid(b, operands[0], grid)?;
                Ok(Some(Twin::on(b.op(op, &[codes])?, grid)))
            }
            Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Slice { .. }
            | Op::Reverse { .. }
            | Op::Tile { .. }
            | Op::Gather
            | Op::MaxPool2d { .. }
            | Op::AvgPool2d { .. }
            | Op::Resize { mode: ResizeMode::NearestNeighbor, .. }
            | Op::Reduce { op: ReduceOp::Max | ReduceOp::Min, .. } => {
                let Some((codes, grid)) = self.bytes(b, operands[0])? else { return Ok(None) };
                Ok(Some(Twin::on(b.op(op, &[&[codes], &operands[1..]].concat())?, grid)))
            }
            _ => Ok(None),
        }
    }

    /// A result that depends only on the order of a tensor's elements.
    pub(super) fn order(&self, b: &mut Builder, result: Value) -> Result<Option<Value>> {
        let Some((op @ Op::ArgMax { .. }, operands)) = b.parts(result) else { return Ok(None) };
        self.bytes(b, operands[0])?.map(|(codes, _)| b.op(op, &[codes])).transpose()
    }

    /// Sums take a bias, a factor or another shape before they are rounded.
    fn on_sums(&self, b: &mut Builder, op: &Op, operands: &[Value], result: Value) -> Result<Option<Twin>> {
        let side = usize::from(matches!(op, Op::Binary(Binary::Add | Binary::Mul)) && b.is_constant(operands[0]));
        let Some(Twin::Sums { sums, steps }) = operands.get(side).and_then(|own| self.twins.get(own)) else {
            return Ok(None);
        };
        let (shape, other) = (b.shape(sums.value), operands.get(1 - side).and_then(|&own| b.as_constant(own)).cloned());
        let is_by_channel =
            |own: &Tensor| own.shape().last().is_none_or(|&last| last == own.len()) && b.shape(result) == shape;
        let numbers = other.filter(is_by_channel).map(|own| own.scalars().map(|own| own.to_f64()).collect::<Vec<_>>());
        let each = |numbers: &[f64], combine: fn(f64, f64) -> f64| -> Vec<f64> {
            (0..numbers.len().max(steps.len()))
                .map(|at| combine(numbers[at % numbers.len()], steps[at % steps.len()]))
                .collect()
        };
        let (sums, steps) = match (op, numbers) {
            (Op::Reshape { shape: new }, _) if steps.len() == 1 || new.last() == shape.last() => {
                (Bounded { value: b.reshape(sums.value, new)?, ..*sums }, steps.clone())
            }
            (Op::Binary(Binary::Mul), Some(factors)) if factors.iter().all(|&own| own > 0.0) => {
                (*sums, each(&factors, |factor, step| factor * step))
            }
            (Op::Binary(Binary::Divide), Some(divisors)) if divisors.iter().all(|&own| own > 0.0) => {
                (*sums, each(&divisors, |divisor, step| step / divisor))
            }
            (Op::Binary(Binary::Add), Some(biases)) => {
                let terms = each(&biases, |bias, step| (bias / step).round());
                let magnitude = terms.iter().fold(0f64, |most, own| most.max(own.abs())) + sums.magnitude as f64;
                if magnitude > i32::MAX.into() || shape.is_empty() {
                    return Ok(None);
                }
                let terms =
                    b.constant(Tensor::from_vec(vec![terms.len()], terms.iter().map(|&own| own as i32).collect())?);
                (Bounded { value: b.add(sums.value, terms)?, magnitude: magnitude as i64 }, steps.clone())
            }
            _ => return Ok(None),
        };
        Ok(Some(Twin::Sums { sums, steps }))
    }

    /// Elementwise work on one tensor of bytes and on numbers is done for each byte now.
    fn function(&self, b: &mut Builder, op: &Op, operands: &[Value], result: Value) -> Result<Option<Twin>> {
        if !matches!(op, Op::Unary(_) | Op::Binary(_) | Op::Clamp { .. }) {
            return Ok(None);
        }
        let (mut source, mut arguments) = (None, Vec::new());
        for &operand in operands {
            let reals = match (b.as_scalar(operand), self.twins.get(&operand)) {
                (Some(number), _) => vec![number.to_f64() as f32; 256],
                (None, twin) => {
                    let own = match twin {
                        Some(Twin::Bytes { codes, grid, reals }) => Some((*codes, *grid, reals.clone())),
                        _ => self.bytes(b, operand)?.map(|(codes, grid)| (codes, grid, grid.reals())),
                    };
                    match own {
                        Some((codes, grid, reals)) if *source.get_or_insert((codes, grid)) == (codes, grid) => reals,
                        _ => return Ok(None),
                    }
                }
            };
            arguments.push(b.constant(Tensor::from_vec(vec![256], reals)?));
        }
        let Some((codes, grid)) = source.filter(|&(codes, _)| b.shape(codes) == b.shape(result)) else {
            return Ok(None);
        };
        let reals = b.op(op.clone(), &arguments)?;
        Ok(Some(Twin::Bytes { codes, grid, reals: b.require_constant(reals)?.to_vec()? }))
    }

    fn term(&self, b: &mut Builder, value: Value) -> Result<Option<Term>> {
        if b.is_constant(value) {
            let reals = b.require_constant(value)?;
            let step =
                reals.scalars().fold(f64::MIN_POSITIVE, |most, own| most.max(own.to_f64().abs())) / f64::from(i16::MAX);
            let steps = reals.scalars().map(|own| (own.to_f64() / step).round() as i32).collect();
            let steps = Bounded {
                value: b.constant(Tensor::from_vec(reals.shape().into(), steps)?),
                magnitude: i16::MAX.into(),
            };
            return Ok(step.is_finite().then_some(Term { steps, step }));
        }
        let Some((value, Grid { step, zero_point })) = self.bytes(b, value)? else { return Ok(None) };
        Ok(Some(Term { steps: ops::centered(b, Quantized { value, zero_point })?, step }))
    }

    fn arithmetic(&self, b: &mut Builder, op: Binary, operands: &[Value]) -> Result<Option<Twin>> {
        let Some((left, right)) = self.term(b, operands[0])?.zip(self.term(b, operands[1])?) else { return Ok(None) };
        if op == Binary::Mul {
            let sums = Bounded {
                value: b.mul(left.steps.value, right.steps.value)?,
                magnitude: left.steps.magnitude * right.steps.magnitude,
            };
            return Ok(Some(Twin::Sums { sums, steps: vec![left.step * right.step] }));
        }
        let reach = |term: &Term| term.step * term.steps.magnitude as f64;
        let step = reach(&left).max(reach(&right)) / 255.0 / FINER;
        let mut finer = |operand: Value, term: &Term| match b.is_constant(operand) {
            true => b.binary_scalar(Binary::Divide, operand, step).and_then(|steps| b.cast(steps, DType::I32)),
            false => b.binary_scalar(Binary::Mul, term.steps.value, (term.step / step).round()),
        };
        let (left, right) = (finer(operands[0], &left)?, finer(operands[1], &right)?);
        Ok(Some(Twin::Sums {
            sums: Bounded { value: b.binary(op, left, right)?, magnitude: 2 * 256 * FINER as i64 },
            steps: vec![step],
        }))
    }
}
