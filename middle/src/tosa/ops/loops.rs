//! Loops that count their steps, and stack what each step gives.

use super::product;
use crate::tosa::{Binary, Builder, Op, OpenAxis, Value};
use crate::{DType, Expr, Result, Scalar, TensorType, ensure};

pub struct Loop<'a> {
    /// The most steps that run.
    pub limit: Expr,
    pub carried: &'a [Value],
    /// Whether the first step runs; `None` is true.
    pub running: Option<Value>,
}

impl Loop<'_> {
    /// The limit of a loop that has none, since steps are counted in `i32`.
    pub const ENDLESS: Expr = Expr::constant(i32::MAX as i64);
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
    loop_with_open_axes(context, spec, &[], body)
}

/// As [`counted_loop`], for carried values whose extents may change. `body` is built until those are all found.
///
/// A next extent that the body reads from data may well be the same. Where `is_said_to_stay` holds for a value and an
/// axis, it is checked to be.
pub fn changing_loop<C: AsMut<Builder>>(
    context: &mut C,
    spec: &Loop,
    is_said_to_stay: impl Fn(usize, usize) -> bool,
    mut body: impl FnMut(&mut C, Value, &[Value]) -> Result<Step>,
) -> Result<LoopResult> {
    // A body may mean nothing for an empty tensor, which is there to grow.
    let shapes = spec.carried.iter().map(|&value| context.as_mut().shape(value));
    let mut changing = axes_where(shapes, |_, _, extent| extent == Expr::ZERO);
    let mut open = Vec::new();
    loop {
        for (value, axis) in std::mem::take(&mut changing) {
            open.push(context.as_mut().open_axis(OWN_VALUES + value, axis)?);
        }
        let result = loop_with_open_axes(context, spec, &open, |context, step, current| {
            let (next, b) = (body(context, step, current)?, context.as_mut());
            changing = axes_where(current.iter().map(|&value| b.shape(value)), |value, axis, extent| {
                let next = next.carried.get(value).and_then(|&next| b.expect_axis(next, axis).ok());
                let is_open = open.iter().any(|own| (own.value, own.axis) == (OWN_VALUES + value, axis));
                let stays = |next: Expr| match b.is_known_outside(next) {
                    true => b.are_likely_equal(extent, next),
                    false => is_said_to_stay(value, axis) && !open.iter().any(|own| next.symbols().contains(&own.size)),
                };
                !is_open && !next.is_none_or(stays)
            });
            ensure!(changing.is_empty(), "the loop is built again");
            Ok(next)
        });
        if changing.is_empty() {
            return result;
        }
    }
}

fn axes_where(
    shapes: impl Iterator<Item = Vec<Expr>>,
    holds: impl Fn(usize, usize, Expr) -> bool,
) -> Vec<(usize, usize)> {
    let axes =
        shapes.enumerate().flat_map(|(value, shape)| (0..).zip(shape).map(move |(axis, own)| (value, axis, own)));
    axes.filter(|&(value, axis, extent)| holds(value, axis, extent)).map(|(value, axis, _)| (value, axis)).collect()
}

/// The counter and the flag come before the carried values.
const OWN_VALUES: usize = 2;

fn loop_with_open_axes<C: AsMut<Builder>>(
    context: &mut C,
    spec: &Loop,
    open: &[OpenAxis],
    body: impl FnOnce(&mut C, Value, &[Value]) -> Result<Step>,
) -> Result<LoopResult> {
    let b = context.as_mut();
    let running = flag(b, spec.running)?;
    let starts = b.as_condition(running) == Some(true);
    let first = b.scalar(0);
    if starts && spec.limit == Expr::ONE {
        let step = body(context, first, spec.carried)?;
        let stacked = step.stacked.iter().map(|&value| context.as_mut().unsqueeze(value, 0)).collect::<Result<_>>()?;
        return Ok(LoopResult { carried: step.carried, stacked });
    }

    let mut initial = [&[first, running], spec.carried].concat();
    let parameters = b.open_loop_region(&initial, open);
    b.set_loop_counter(parameters[0]);
    let step = body(context, parameters[0], &parameters[OWN_VALUES..]);
    let b = context.as_mut();
    let next = step.and_then(|step| Ok((next_values(b, spec, parameters[0], &step)?, step.stacked)));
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
    let parameters = b.open_loop_region(&initial, open);
    let limit = b.size(DType::I32, spec.limit)?;
    let in_range = b.less(parameters[0], limit)?;
    let goes_on = if runs_to_limit { in_range } else { b.and(in_range, parameters[1])? };
    let condition = b.close_region(&[goes_on])?;

    let results = b.while_loop(&initial, open, [condition, body])?;
    let (carried, buffers) = results[OWN_VALUES..].split_at(spec.carried.len());
    let stacked = filled_rows(b, buffers, &rows, (!runs_to_limit).then_some(results[0]))?;
    Ok(LoopResult { carried: carried.to_vec(), stacked })
}

/// The entry at `position`, an integer of rank 0, of the first axis.
pub fn row(b: &mut Builder, x: Value, position: Value) -> Result<Value> {
    let shape = b.shape(x);
    ensure!(!shape.is_empty(), "a tensor of rank 0 has no rows");
    let rows = b.reshape(x, &[Expr::ONE, shape[0], product(&shape[1..])])?;
    let position = b.reshape(position, &[Expr::ONE; 2])?;
    let row = b.op(Op::Gather, &[rows, position])?;
    b.reshape(row, &shape[1..])
}

fn flag(b: &mut Builder, flag: Option<Value>) -> Result<Value> {
    match flag {
        Some(flag) => b.reshape(flag, &[]),
        None => Ok(b.scalar(true)),
    }
}

/// The counter, the flag, the carried values, and a buffer for each stacked value with this step's row in it.
fn next_values(b: &mut Builder, spec: &Loop, counter: Value, step: &Step) -> Result<Vec<Value>> {
    ensure!(step.carried.len() == spec.carried.len(), "a loop's body must give as many values as it takes");
    let mut next = vec![b.binary_scalar(Binary::Add, counter, 1.0)?, flag(b, step.running)?];
    next.extend(&step.carried);
    let position = b.reshape(counter, &[Expr::ONE; 2])?;
    for &value in &step.stacked {
        let is_steady = b.shape(value).into_iter().all(|extent| b.is_known_outside(extent));
        ensure!(is_steady, "a loop stacks values of {}, whose size may change from step to step", b.ty(value));
        let elements = b.ty(value).elements();
        let buffer = b.input(TensorType::new(b.dtype(value), [Expr::ONE, spec.limit, elements]));
        let row = b.reshape(value, &[Expr::ONE, Expr::ONE, elements])?;
        next.push(b.op(Op::Scatter { combine: None }, &[buffer, position, row])?);
    }
    Ok(next)
}

/// Gives each buffer its rows' shape, and cuts all to `count` rows.
fn filled_rows(b: &mut Builder, buffers: &[Value], rows: &[TensorType], count: Option<Value>) -> Result<Vec<Value>> {
    let fill = |(&buffer, row): (&Value, &TensorType)| {
        let all = b.reshape(buffer, &[&[b.dim(buffer, 1)], row.shape.as_slice()].concat())?;
        count.map_or(Ok(all), |count| b.truncate(all, 0, count))
    };
    buffers.iter().zip(rows).map(fill).collect()
}
