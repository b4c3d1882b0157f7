//! Scan.

use tosac_middle::tosa::{Builder, Loop, Step, Value, ops, wrap_axis};
use tosac_middle::{Expr, Result, ensure, error};

use super::Convert::Typed;
use super::Table;
use super::sequence::values;
use super::support::rank_from;
use crate::graph::{Importer, Operand};
use crate::node::Node;
use crate::proto::GraphProto;

pub const OPERATORS: Table = &[("Scan", Typed(scan))];

/// The values, with the types of `like`.
fn typed(like: &[Operand], values: &[Value]) -> Vec<Operand> {
    like.iter().zip(values).map(|(operand, &value)| operand.with(value)).collect()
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
