//! What becomes of a model's scores, which are `[rows, columns]`: transforms, and the labels of classes.

use std::f64::consts::{PI, SQRT_2};

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, Tensor, ensure};

use crate::node::Node;
use crate::ops::support::{rank_from, scaled};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

/// In the order in which `TreeEnsemble` numbers them.
pub const TRANSFORMS: [(&str, Transform); 5] = [
    ("NONE", Transform::None),
    ("SOFTMAX", Transform::Softmax),
    ("LOGISTIC", Transform::Logistic),
    ("SOFTMAX_ZERO", Transform::SoftmaxZero),
    ("PROBIT", Transform::Probit),
];

/// What the one score of a classifier of two classes says of the second. Under the logistic, it is always a margin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    Probability,
    Margin,
}

impl Transform {
    pub fn of(n: &Node) -> Result<Self> {
        n.choice("post_transform", &TRANSFORMS)
    }

    /// ONNX Runtime applies none but the probit to a single column.
    pub fn apply(self, b: &mut Builder, scores: Value) -> Result<Value> {
        match self {
            Self::Probit => probit(b, scores),
            Self::None => Ok(scores),
            _ if b.dim(scores, 1) == Expr::ONE => Ok(scores),
            Self::Logistic => b.unary(Unary::Sigmoid, scores),
            Self::Softmax => ops::softmax(b, scores, 1),
            Self::SoftmaxZero => softmax_of_nonzero(b, scores),
        }
    }

    /// Makes a column for each of two classes from that of the second.
    pub fn apply_to_both(self, b: &mut Builder, score: Value, evidence: Evidence) -> Result<Value> {
        let opposite = if evidence == Evidence::Margin || self == Self::Logistic {
            b.unary(Unary::Negate, score)?
        } else {
            let one = b.scalar_like(score, 1.0);
            b.sub(one, score)?
        };
        let both = b.concat(&[opposite, score], 1)?;
        if matches!(self, Self::Logistic | Self::Probit) { self.apply(b, both) } else { Ok(both) }
    }
}

/// Scores of about 0 take no share.
fn softmax_of_nonzero(b: &mut Builder, scores: Value) -> Result<Value> {
    let greatest = b.reduce(ReduceOp::Max, scores, &[1], true)?;
    let (shifted, magnitudes) = (b.sub(scores, greatest)?, b.unary(Unary::Abs, scores)?);
    let (powers, counts) = (b.unary(Unary::Exp, shifted)?, b.binary_scalar(Binary::Greater, magnitudes, 1e-7)?);
    let shares = ops::where_or(b, counts, powers, 0.0)?;
    let total = b.reduce(ReduceOp::Sum, shares, &[1], true)?;
    b.div(shares, total)
}

/// Through Winitzki's approximation of the inverse error function, as in ONNX's reference and in ONNX Runtime.
fn probit(b: &mut Builder, probability: Value) -> Result<Value> {
    const A: f64 = 0.147;
    let centred = ops::polynomial(b, probability, &[2.0, -1.0])?;
    let square = b.mul(centred, centred)?;
    let negated = b.unary(Unary::Negate, square)?;
    let log = b.unary(Unary::Log1p, negated)?;
    let middle = ops::polynomial(b, log, &[0.5, 2.0 / (PI * A)])?;
    let (square, part) = (b.mul(middle, middle)?, scaled(b, log, 1.0 / A)?);
    let discriminant = b.sub(square, part)?;
    let root = b.unary(Unary::Sqrt, discriminant)?;
    let difference = b.sub(root, middle)?;
    let difference = b.unary(Unary::Abs, difference)?;
    let (magnitude, sign) = (b.unary(Unary::Sqrt, difference)?, ops::sign(b, centred)?);
    let inverse = b.mul(magnitude, sign)?;
    scaled(b, inverse, SQRT_2)
}

/// A classifier's labels, of which there is at least one.
pub fn class_labels(n: &Node, name: &str) -> Result<Vec<i64>> {
    let has_strings = n.get::<Vec<&str>>("classlabels_strings")?.is_some_and(|names| !names.is_empty());
    ensure!(!has_strings, "strings as labels are supported only in a model's main graph");
    let labels: Vec<i64> = n.required(name)?;
    ensure!(!labels.is_empty(), "it has no classes");
    Ok(labels)
}

/// The label of each row, from the position of its class.
pub fn label(b: &mut Builder, labels: Vec<i64>, class: Value) -> Result<Value> {
    let class = b.cast(class, DType::I32)?;
    let class = b.reshape(class, &[b.dim(class, 0)])?;
    if labels.iter().copied().eq(0..labels.len() as i64) {
        return b.cast(class, DType::I64);
    }
    ops::table(b, class, Tensor::from_vec(vec![labels.len()], labels)?)
}

/// The maps stay a tensor, and their keys become its labels.
pub fn zip_map(b: &mut Builder, n: &Node) -> Result<Value> {
    let scores = n.input(0)?;
    let (numbers, names) = (n.get::<Vec<i64>>("classlabels_int64s")?, n.get::<Vec<&str>>("classlabels_strings")?);
    let keys = numbers.unwrap_or_default().len().max(names.unwrap_or_default().len());
    b.require_equal(b.dim(scores, rank_from(b, scores, 1)? - 1), keys.into(), "its scores and its labels")?;
    Ok(scores)
}
