//! If, Loop and Scan.

use tosac_middle::tosa::{Binary, Builder, Loop, Region, Step, Value, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, ensure, error};

use super::Convert::Typed;
use super::Table;
use super::support::{rank_from, require_size, zeros};
use crate::graph::{Importer, Operand};
use crate::node::Node;
use crate::proto::GraphProto;

pub const OPERATORS: Table = &[("If", Typed(branch)), ("Loop", Typed(repeat)), ("Scan", Typed(scan))];

/// Loops count in `i32`.
const MOST_STEPS: Expr = Expr::constant(i32::MAX as i64);

fn values(operands: &[Operand]) -> Vec<Value> {
    operands.iter().map(|operand| operand.value).collect()
}

/// The values, with the types of `like`.
fn typed(like: &[Operand], values: &[Value]) -> Vec<Operand> {
    like.iter().zip(values).map(|(operand, &value)| operand.with(value)).collect()
}

fn branch<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let (then_graph, else_graph) = (n.required("then_branch")?, n.required("else_branch")?);
    let condition = importer.builder.reshape(n.input(0)?, &[])?;
    let holds = match importer.builder.as_condition(condition) {
        Some(holds) => holds,
        None => match both_branches(importer, condition, [then_graph, else_graph]) {
            Ok(results) => return Ok(results),
            // The branches differ in rank, or one does not fit these shapes: the condition decides a shape.
            Err(cause) => match importer.builder.require_constant(condition) {
                Ok(known) => known.at(0).bits() != 0,
                Err(advice) => return Err(error!("{cause}; a known condition would leave one branch, but {advice}")),
            },
        },
    };
    importer.graph(if holds { then_graph } else { else_graph }, &[])
}

fn both_branches<'a>(
    importer: &mut Importer<'a>,
    condition: Value,
    graphs: [&'a GraphProto; 2],
) -> Result<Vec<Operand>> {
    let mut region = |graph| -> Result<(Region, Vec<Operand>)> {
        importer.builder.open_region();
        let results = importer.graph(graph, &[]);
        let region = importer.builder.close_region(&values(results.as_deref().unwrap_or_default()));
        results.and_then(|results| Ok((region?, results)))
    };
    let ((then_region, like), (else_region, _)) = (region(graphs[0])?, region(graphs[1])?);
    Ok(typed(&like, &importer.builder.cond_if(condition, then_region, else_region)?))
}

fn repeat<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let (body, carried): (&GraphProto, _) = (n.required("body")?, n.operands_from(2)?);
    ensure!(body.output.len() > carried.len(), "its body must give a condition and {} values", carried.len());
    let b = &mut importer.builder;
    let (limit, count) = trip_limit(b, n.optional(0), body.output.len() > 1 + carried.len())?;
    // Whether the step after `last` runs.
    let goes_on = |b: &mut Builder, condition: Value, last: Value| {
        let (condition, next) = (b.reshape(condition, &[])?, b.binary_scalar(Binary::Add, last, 1.0)?);
        let Some(count) = count else { return Ok(condition) };
        let in_range = b.less(next, count)?;
        b.and(condition, in_range)
    };
    let (condition, before_first) = (n.optional(1).unwrap_or_else(|| b.scalar(true)), b.scalar(-1i64));
    let condition_shape = b.shape(condition);
    let spec = Loop { limit, carried: &values(&carried), running: Some(goes_on(b, condition, before_first)?) };

    let mut like = Vec::new();
    let result = ops::counted_loop(importer, &spec, |importer, step, current| {
        let b = &mut importer.builder;
        // The body runs only while its condition holds.
        let (step, holds) = (iteration_number(b, step, limit)?, b.full(&condition_shape, true.into())?);
        let counters = [Operand::widen(b, step)?, Operand::widen(b, holds)?];
        like = importer.graph(body, &[counters.as_slice(), &typed(&carried, current)].concat())?;
        let running = goes_on(&mut importer.builder, like.remove(0).value, step)?;
        let (next, stacked) = like.split_at(carried.len());
        Ok(Step { carried: values(next), stacked: values(stacked), running: Some(running) })
    })?;
    Ok(typed(&like, &[result.carried, result.stacked].concat()))
}

/// The number of a step, as `i64`. In a bounded loop it is a symbol, so that the body can slice by it.
fn iteration_number(b: &mut Builder, step: Value, limit: Expr) -> Result<Value> {
    if limit == MOST_STEPS {
        return b.cast(step, DType::I64);
    }
    let room = zeros(b, DType::I32, &[(limit - 1).maximum(0), Expr::ZERO])?;
    let done = b.truncate(room, 0, step)?;
    b.size(DType::I64, b.dim(done, 0))
}

/// A bound on the steps, and the trip count as data where that bound does not enforce it.
fn trip_limit(b: &mut Builder, count: Option<Value>, stacks: bool) -> Result<(Expr, Option<Value>)> {
    let limit = match count {
        Some(count) if stacks || b.as_sizes(count).is_some() => require_size(b, count, "the trip count")?.maximum(0),
        Some(count) => return Ok((MOST_STEPS, Some(b.reshape(count, &[])?))),
        None => MOST_STEPS,
    };
    let is_unbounded = MOST_STEPS.is_at_most(limit);
    ensure!(!(stacks && is_unbounded), "it has scan outputs but no bound on its trip count, so their size is unknown");
    Ok((if is_unbounded { MOST_STEPS } else { limit }, None))
}

/// The axis and the direction of each of a Scan's inputs or outputs.
struct Sweep {
    axis: i64,
    reverse: bool,
}

impl Sweep {
    fn read(n: &Node, axes: &str, directions: &str, count: usize) -> Result<Vec<Self>> {
        let (axes, directions) = (n.or(axes, vec![0i64; count])?, n.or(directions, vec![0i64; count])?);
        ensure!(axes.len() == count && directions.len() == count, "it must have {count} axes and directions");
        Ok(axes.into_iter().zip(directions).map(|(axis, direction)| Self { axis, reverse: direction != 0 }).collect())
    }

    fn oriented(&self, b: &mut Builder, rows: Value) -> Result<Value> {
        if self.reverse { b.reverse(rows, 0) } else { Ok(rows) }
    }
}

fn scan<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let (body, scanned): (&GraphProto, usize) = (n.required("body")?, n.required("num_scan_inputs")?);
    let is_batched = n.opset < 9;
    let operands = n.operands_from(usize::from(is_batched))?;
    let states = operands.len().checked_sub(scanned).filter(|&states| scanned > 0 && states <= body.output.len());
    let states =
        states.ok_or_else(|| error!("its num_scan_inputs, {scanned}, does not fit its inputs and its body"))?;
    let inputs =
        Sweep::read(n, "scan_input_axes", if is_batched { "directions" } else { "scan_input_directions" }, scanned)?;
    let outputs = Sweep::read(n, "scan_output_axes", "scan_output_directions", body.output.len() - states)?;
    let sweep = |importer: &mut Importer<'a>, operands: &[Operand]| sweep(importer, body, operands, &inputs, &outputs);
    if is_batched {
        for_each_row(importer, &[], &operands, |importer, _, rows| sweep(importer, rows))
    } else {
        sweep(importer, &operands)
    }
}

fn sweep<'a>(
    importer: &mut Importer<'a>,
    body: &'a GraphProto,
    operands: &[Operand],
    inputs: &[Sweep],
    outputs: &[Sweep],
) -> Result<Vec<Operand>> {
    let (b, (states, scanned)) = (&mut importer.builder, operands.split_at(operands.len() - inputs.len()));
    let mut sequences = Vec::new();
    for (operand, sweep) in scanned.iter().zip(inputs) {
        let rows = b.move_axis(operand.value, b.axis(operand.value, sweep.axis)?, 0)?;
        sequences.push(operand.with(sweep.oriented(b, rows)?));
    }
    let mut results = for_each_row(importer, states, &sequences, |importer, states, rows| {
        importer.graph(body, &[states, rows].concat())
    })?;
    let b = &mut importer.builder;
    for (result, sweep) in results[states.len()..].iter_mut().zip(outputs) {
        let rows = sweep.oriented(b, result.value)?;
        result.value = b.move_axis(rows, 0, wrap_axis(sweep.axis, b.rank(rows))?)?;
    }
    Ok(results)
}

/// Runs `body` on the states and on each row of the sequences. It gives the next states, and then rows to stack.
fn for_each_row<'a>(
    importer: &mut Importer<'a>,
    states: &[Operand],
    sequences: &[Operand],
    body: impl FnOnce(&mut Importer<'a>, &[Operand], &[Operand]) -> Result<Vec<Operand>>,
) -> Result<Vec<Operand>> {
    let b = &mut importer.builder;
    let mut limit = None;
    for sequence in sequences {
        rank_from(b, sequence.value, 1)?;
        let length = b.dim(sequence.value, 0);
        limit = Some(b.require_equal(limit.unwrap_or(length), length, "the lengths of the scanned inputs")?);
    }
    let spec = Loop { limit: limit.unwrap_or(Expr::ZERO), carried: &values(states), running: None };
    let mut like = Vec::new();
    let result = ops::counted_loop(importer, &spec, |importer, step, current| {
        let rows =
            sequences.iter().map(|sequence| Ok(sequence.with(ops::row(&mut importer.builder, sequence.value, step)?)));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        like = body(importer, &typed(states, current), &rows)?;
        let (next, stacked) = like.split_at(states.len());
        Ok(Step { carried: values(next), stacked: values(stacked), running: None })
    })?;
    Ok(typed(&like, &[result.carried, result.stacked].concat()))
}
