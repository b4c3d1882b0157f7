//! The operators that converters from PyTorch and JAX keep from StableHLO, for want of an older builtin.

mod indexing;
mod windows;

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Value};
use tosac_middle::{DType, Result, bail, ensure};

use super::Lowering::{General, One};
use super::Table;
use crate::importer::Importer;
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("DILATE", One(windows::dilate)),
    ("REDUCE_WINDOW", One(windows::reduce_window)),
    ("STABLEHLO_ADD", One(|b, n| arithmetic(b, n, Binary::Add, Binary::LogicalOr))),
    ("STABLEHLO_AND", One(|b, n| arithmetic(b, n, Binary::BitwiseAnd, Binary::LogicalAnd))),
    ("STABLEHLO_GATHER", One(indexing::gather)),
    ("STABLEHLO_MAXIMUM", One(|b, n| arithmetic(b, n, Binary::Maximum, Binary::LogicalOr))),
    ("STABLEHLO_MINIMUM", One(|b, n| arithmetic(b, n, Binary::Minimum, Binary::LogicalAnd))),
    ("STABLEHLO_MULTIPLY", One(|b, n| arithmetic(b, n, Binary::Mul, Binary::LogicalAnd))),
    ("STABLEHLO_PAD", One(windows::pad)),
    ("STABLEHLO_REDUCE_WINDOW", General(windows::reduce_window_by_subgraph)),
    ("STABLEHLO_SCATTER", General(indexing::scatter)),
    ("STABLEHLO_SHIFT_LEFT", One(|b, n| b.binary(Binary::LogicalLeftShift, n.input(0)?, n.input(1)?))),
];

fn arithmetic(b: &mut Builder, n: &Node, on_numbers: Binary, on_booleans: Binary) -> Result<Value> {
    let op = if b.dtype(n.input(0)?) == DType::Bool { on_booleans } else { on_numbers };
    b.binary(op, n.input(0)?, n.input(1)?)
}

/// How a subgraph combines an old element and a new one. `None` if the new one replaces the old.
fn combiner(importer: &Importer, number: i32) -> Result<Option<ReduceOp>> {
    let body = importer.subgraph(number)?;
    let (&[old, new], &[result]) = (&body.inputs[..], &body.outputs[..]) else {
        bail!("subgraph {number} must combine two elements into one")
    };
    if result == new {
        return Ok(None);
    }
    let too_much = format!("subgraph {number} must be one sum, product, minimum or maximum of its inputs");
    let [operator] = &body.operators[..] else { bail!("{too_much}") };
    let takes_both = operator.inputs == [old, new] || operator.inputs == [new, old];
    ensure!(takes_both && operator.outputs == [result] && !operator.has_options(), "{too_much}");
    Ok(Some(match importer.kind(operator).trim_start_matches("STABLEHLO_") {
        "ADD" => ReduceOp::Sum,
        "MUL" | "MULTIPLY" => ReduceOp::Product,
        "MINIMUM" | "LOGICAL_AND" => ReduceOp::Min,
        "MAXIMUM" | "LOGICAL_OR" => ReduceOp::Max,
        _ => bail!("{too_much}"),
    }))
}

/// An option that has an entry for each axis.
fn for_each_axis<'a>(what: &str, values: &'a [i64], rank: usize) -> Result<&'a [i64]> {
    ensure!(values.len() == rank, "its {what} are {values:?}, but it has {rank} axes");
    let limit = i64::from(i32::MAX);
    ensure!(values.iter().all(|value| (-limit..=limit).contains(value)), "its {what} {values:?} are too large");
    Ok(values)
}
