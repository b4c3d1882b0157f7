//! Linear models.

use tosac_middle::tosa::{Binary, Builder, Op, Value, ops};
use tosac_middle::{Result, ensure};

use super::scores::{Evidence, Transform, class_labels, label};
use super::{float_samples, matrix, vector};
use crate::node::Node;

pub fn classifier(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    n.ignore(&["multi_class"]);
    let (labels, transform) = (class_labels(n, "classlabels_ints")?, Transform::of(n)?);
    let intercepts: Vec<f32> = n.or("intercepts", vec![0.0; labels.len()])?;
    let (columns, classes) = (intercepts.len(), labels.len());
    ensure!(columns == classes || (columns, classes) == (1, 2), "it has {columns} intercepts for {classes} classes");
    let scores = affine(b, n, columns, intercepts)?;
    let (class, scores) = if columns == classes {
        (ops::arg_max(b, scores, 1, false)?, transform.apply(b, scores)?)
    } else {
        (b.binary_scalar(Binary::Greater, scores, 0.0)?, transform.apply_to_both(b, scores, Evidence::Probability)?)
    };
    Ok(vec![label(b, labels, class)?, scores])
}

pub fn regressor(b: &mut Builder, n: &Node) -> Result<Value> {
    let (targets, intercepts) = (n.or("targets", 1)?, n.or("intercepts", Vec::new())?);
    let count = intercepts.len();
    ensure!(count == 0 || count == targets, "it has {count} intercepts for {targets} targets");
    let scores = affine(b, n, targets, intercepts)?;
    Transform::of(n)?.apply(b, scores)
}

/// Scores from the attribute `coefficients`, which has a row for each column of them.
pub fn affine(b: &mut Builder, n: &Node, columns: usize, intercepts: Vec<f32>) -> Result<Value> {
    let weights = matrix(b, n, "coefficients", columns)?;
    let x = samples_for(b, n, weights)?;
    let scores = products(b, x, weights)?;
    let intercepts = (!intercepts.is_empty()).then(|| vector(b, intercepts)).transpose()?;
    ops::plus_optional(b, scores, intercepts)
}

/// The input, whose rows must be as long as those of `weights`.
pub fn samples_for(b: &mut Builder, n: &Node, weights: Value) -> Result<Value> {
    let features = b.static_dims(weights, 1..2, "the number of features")?[0];
    float_samples(b, n, features)
}

/// The dot product of each row of `x` with each row of `weights`.
pub fn products(b: &mut Builder, x: Value, weights: Value) -> Result<Value> {
    let (shape, weights) = ([b.dim(x, 0), b.dim(weights, 0)], b.transpose(weights, &[1, 0])?);
    let operands = [b.with_rank(x, 3)?, b.with_rank(weights, 3)?];
    let products = b.op(Op::MatMul, &operands)?;
    b.reshape(products, &shape)
}
