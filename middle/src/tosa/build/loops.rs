//! Loops that count their steps, and stack what each step gives.

use super::Builder;
use crate::tosa::{Binary, Op, Value};
use crate::{DType, Expr, Result, Scalar, TensorType, ensure};

pub struct Loop<'a> {
    /// The most steps that run.
    pub limit: Expr,
    pub carried: &'a [Value],
    /// Whether the first step runs; `None` is true.
    pub running: Option<Value>,
}

/// What one step of a [`Loop`] gives.
pub struct Step {
    pub carried: Vec<Value>,
    pub stacked: Vec<Value>,
    /// Whether the next step runs; `None` is true.
    pub running: Option<Value>,
}

pub struct LoopResult {
    pub carried: Vec<Value>,
    /// Each has a new first axis, with an entry for every step that ran.
    pub stacked: Vec<Value>,
}

/// Builds `body` once, from the step's number (an `i32` of rank 0) and the carried values. The context is a
/// [`Builder`], or something that owns one.
pub fn counted_loop<C: AsMut<Builder>>(
    context: &mut C,
    spec: &Loop,
    body: impl FnOnce(&mut C, Value, &[Value]) -> Result<Step>,
) -> Result<LoopResult> {
    let b = context.as_mut();
    let running = b.flag(spec.running)?;
    let starts = b.as_condition(running) == Some(true);
    let first = b.scalar(0);
    if starts && spec.limit == Expr::ONE {
        let step = body(context, first, spec.carried)?;
        let stacked = step.stacked.iter().map(|&value| context.as_mut().unsqueeze(value, 0)).collect::<Result<_>>()?;
        return Ok(LoopResult { carried: step.carried, stacked });
    }

    let mut initial = [&[first, running], spec.carried].concat();
    b.open_region();
    let parameters = b.parameters_like(&initial);
    let step = body(context, parameters[0], &parameters[2..]);
    let b = context.as_mut();
    let next = step.and_then(|step| Ok((b.next_values(spec, parameters[0], &step)?, step.stacked)));
    let (next, stacked) = match next {
        Ok(next) => next,
        Err(cause) => return b.close_region(&[]).and(Err(cause)),
    };
    let runs_to_limit = starts && b.as_condition(next[1]) == Some(true);
    let rows: Vec<TensorType> = stacked.iter().map(|&value| b.ty(value).clone()).collect();
    let body = b.close_region(&next)?;

    for row in &rows {
        initial.push(b.full(&[Expr::ONE, spec.limit, row.elements()], Scalar::zero(row.dtype))?);
    }
    b.open_region();
    let parameters = b.parameters_like(&initial);
    let limit = b.size(DType::I32, spec.limit)?;
    let in_range = b.less(parameters[0], limit)?;
    let goes_on = if runs_to_limit { in_range } else { b.and(in_range, parameters[1])? };
    let condition = b.close_region(&[goes_on])?;

    let results = b.while_loop(&initial, condition, body)?;
    let (carried, buffers) = results[2..].split_at(spec.carried.len());
    let stacked = b.filled_rows(buffers, &rows, (!runs_to_limit).then_some(results[0]))?;
    Ok(LoopResult { carried: carried.to_vec(), stacked })
}

impl AsMut<Builder> for Builder {
    fn as_mut(&mut self) -> &mut Builder {
        self
    }
}

impl Builder {
    /// The entry at `position`, an integer of rank 0, of the first axis.
    pub fn row(&mut self, x: Value, position: Value) -> Result<Value> {
        let shape = self.shape(x);
        ensure!(!shape.is_empty(), "a tensor of rank 0 has no rows");
        let rows = self.reshape(x, &[Expr::ONE, shape[0], shape[1..].iter().copied().product()])?;
        let position = self.reshape(position, &[Expr::ONE; 2])?;
        let row = self.op(Op::Gather, &[rows, position])?;
        self.reshape(row, &shape[1..])
    }

    fn flag(&mut self, flag: Option<Value>) -> Result<Value> {
        match flag {
            Some(flag) => self.reshape(flag, &[]),
            None => Ok(self.scalar(true)),
        }
    }

    fn parameters_like(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|&value| self.input(self.ty(value).clone())).collect()
    }

    /// The counter, the flag, the carried values, and a buffer for each stacked value with this step's row in it.
    fn next_values(&mut self, spec: &Loop, counter: Value, step: &Step) -> Result<Vec<Value>> {
        ensure!(step.carried.len() == spec.carried.len(), "a loop's body must give as many values as it takes");
        let mut next = vec![self.binary_scalar(Binary::Add, counter, 1.0)?, self.flag(step.running)?];
        next.extend(&step.carried);
        let position = self.reshape(counter, &[Expr::ONE; 2])?;
        for &value in &step.stacked {
            let is_steady =
                self.shape(value).into_iter().all(|extent| self.bound_outside(extent, self.frame.id) == extent);
            ensure!(is_steady, "a loop stacks values of {}, whose size may change from step to step", self.ty(value));
            let elements = self.ty(value).elements();
            let buffer = self.input(TensorType::new(self.dtype(value), [Expr::ONE, spec.limit, elements]));
            let row = self.reshape(value, &[Expr::ONE, Expr::ONE, elements])?;
            next.push(self.op(Op::Scatter { combine: None }, &[buffer, position, row])?);
        }
        Ok(next)
    }

    /// Gives each buffer its rows' shape, and cuts all to `count` rows, under one symbol.
    fn filled_rows(&mut self, buffers: &[Value], rows: &[TensorType], count: Option<Value>) -> Result<Vec<Value>> {
        let mut filled: Vec<Value> = Vec::new();
        for (&buffer, row) in buffers.iter().zip(rows) {
            let all = self.reshape(buffer, &[&[self.dim(buffer, 1)], row.shape.as_slice()].concat())?;
            filled.push(match (count, filled.first()) {
                (None, _) => all,
                (Some(count), None) => self.truncate(all, 0, count)?,
                (Some(_), Some(&first)) => self.slice_axis(all, 0, Expr::ZERO, self.dim(first, 0))?,
            });
        }
        Ok(filled)
    }
}
