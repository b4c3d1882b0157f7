//! Losses of classifiers.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Unary, Value, ops};
use tosac_middle::{DType, Result};

use super::Convert::{Many, One};
use super::Table;
use super::support::rank_from;
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("NegativeLogLikelihoodLoss", One(|b, n| negative_likelihood(b, n, n.input(0)?))),
    ("SoftmaxCrossEntropyLoss", Many(cross_entropy)),
];

#[derive(Clone, Copy)]
enum Summary {
    WeightedMean,
    Sum,
    None,
}

fn cross_entropy(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let logarithms = ops::log_softmax(b, n.input(0)?, 1)?;
    Ok(vec![negative_likelihood(b, n, logarithms)?, logarithms])
}

/// From the logarithms of the classes' probabilities, along axis 1.
fn negative_likelihood(b: &mut Builder, n: &Node, logarithms: Value) -> Result<Value> {
    let (axes, labels): (Vec<usize>, _) = ((0..rank_from(b, logarithms, 2)? - 1).collect(), n.input(1)?);
    let counts = match n.get::<i64>("ignore_index")? {
        Some(ignored) => {
            let (ignored, labels) = (b.scalar(ignored), b.cast(labels, DType::I64)?);
            let is_ignored = b.equal(labels, ignored)?;
            b.not(is_ignored)?
        }
        None => b.full(&b.shape(labels), true.into())?,
    };
    let labels = ops::where_or(b, counts, labels, 0.0)?;
    let weights = match n.optional(2) {
        Some(of_classes) => ops::gather(b, of_classes, labels, 0, 0)?,
        None => b.scalar_like(logarithms, 1.0),
    };
    let (weights, column) = (ops::where_or(b, counts, weights, 0.0)?, b.unsqueeze(labels, 1)?);
    let chosen = ops::gather_elements(b, logarithms, column, 1)?;
    let chosen = b.squeeze(chosen, 1)?;
    let losses = b.unary(Unary::Negate, chosen)?;
    let losses = b.mul(losses, weights)?;
    let losses = ops::where_or(b, counts, losses, 0.0)?;

    let total = b.reduce(ReduceOp::Sum, losses, &axes, false)?;
    match n.choice("reduction", &[("mean", Summary::WeightedMean), ("sum", Summary::Sum), ("none", Summary::None)])? {
        Summary::None => Ok(losses),
        Summary::Sum => Ok(total),
        Summary::WeightedMean => {
            let weight = b.reduce(ReduceOp::Sum, weights, &axes, false)?;
            b.div(total, weight)
        }
    }
}
