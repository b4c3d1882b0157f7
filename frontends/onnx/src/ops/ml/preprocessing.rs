//! Operators that select, scale and fill in features, which lie along the last axis.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tensor::Element;
use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, ensure};

use super::vector;
use crate::node::Node;
use crate::ops::support::rank_from;

pub fn extract_features(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, indices) = (n.input(0)?, n.input(1)?);
    let rank = rank_from(b, x, 1)?.max(2);
    let (x, indices) = (b.with_rank(x, rank)?, b.reshape(indices, &[ops::product(&b.shape(indices))])?);
    ops::gather(b, x, indices, rank - 1, 0)
}

pub fn binarize(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let real = b.cast(x, if b.dtype(x).is_float() { b.dtype(x) } else { DType::F64 })?;
    let is_above = b.binary_scalar(Binary::Greater, real, n.or("threshold", 0.0)?)?;
    b.cast(is_above, b.dtype(x))
}

/// Each input is cut, or filled with zeros, to its stated width.
pub fn join_features(b: &mut Builder, n: &Node) -> Result<Value> {
    let (inputs, widths) = (n.inputs()?, n.required::<Vec<usize>>("inputdimensions")?);
    ensure!(inputs.len() == widths.len(), "it has {} inputs, but {} widths", inputs.len(), widths.len());
    let mut parts = Vec::new();
    for (x, width) in inputs.into_iter().zip(widths) {
        let x = b.with_rank(x, b.rank(x).max(2))?;
        let (rows, features) = (b.dim(x, 0), ops::product(&b.shape(x)[1..]));
        let x = b.reshape(x, &[rows, features])?;
        let x = b.cast(x, DType::F32)?;
        parts.push(b.pad(x, &[[Expr::ZERO; 2], [Expr::ZERO, Expr::from(width) - features]], 0f32.into())?);
    }
    b.concat(&parts, 1)
}

pub fn impute(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    n.ignore(&["replaced_value_float", "replaced_value_int64"]);
    let (imputed, is_missing) = if b.dtype(x).is_float() {
        let replaced: f64 = n.or("replaced_value_float", 0.0)?;
        let is_missing = if replaced.is_nan() { b.is_nan(x)? } else { b.binary_scalar(Binary::Equal, x, replaced)? };
        (by_feature::<f32>(b, x, n.required("imputed_value_floats")?)?, is_missing)
    } else {
        let (wide, replaced) = (b.cast(x, DType::I64)?, b.scalar(n.or("replaced_value_int64", 0i64)?));
        (by_feature::<i64>(b, x, n.required("imputed_value_int64s")?)?, b.equal(wide, replaced)?)
    };
    b.select(is_missing, imputed, x)
}

/// A row whose norm is 0 stays as it is.
pub fn normalize(b: &mut Builder, n: &Node) -> Result<Value> {
    type Norm = fn(&mut Builder, Value, usize) -> Result<Value>;
    let norms: [(&str, Norm); 3] = [
        ("MAX", |b, x, axis| b.reduce(ReduceOp::Max, x, &[axis], true)),
        ("L1", |b, x, axis| {
            let magnitudes = b.unary(Unary::Abs, x)?;
            b.reduce(ReduceOp::Sum, magnitudes, &[axis], true)
        }),
        ("L2", |b, x, axis| {
            let squares = b.mul(x, x)?;
            let sum = b.reduce(ReduceOp::Sum, squares, &[axis], true)?;
            b.unary(Unary::Sqrt, sum)
        }),
    ];
    let x = b.cast(n.input(0)?, DType::F32)?;
    ensure!(matches!(b.rank(x), 1 | 2), "it takes a row or a matrix, not {}", b.ty(x));
    let norm = n.choice("norm", &norms)?(b, x, b.rank(x) - 1)?;
    let (is_zero, one) = (b.binary_scalar(Binary::Equal, norm, 0.0)?, b.scalar(1f32));
    let divisor = b.select(is_zero, one, norm)?;
    b.div(x, divisor)
}

pub fn scale(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let x = b.cast(x, if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?;
    let offset = by_feature(b, x, n.or("offset", vec![0f32])?)?;
    let factor = by_feature(b, x, n.or("scale", vec![1f32])?)?;
    let centred = b.sub(x, offset)?;
    let scaled = b.mul(centred, factor)?;
    b.cast(scaled, DType::F32)
}

/// One number for all features of `x`, or one for each, in its type.
fn by_feature<T: Element + Send>(b: &mut Builder, x: Value, numbers: Vec<T>) -> Result<Value> {
    let features = b.dim(x, rank_from(b, x, 1)? - 1);
    if numbers.len() != 1 {
        b.require_equal(features, numbers.len().into(), "the features of its input and of its attributes")?;
    }
    let numbers = vector(b, numbers)?;
    b.cast(numbers, b.dtype(x))
}
