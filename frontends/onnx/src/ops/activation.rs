//! Activation functions.

use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{Expr, Result, Scalar, bail};

use super::Convert::{self, One};
use super::Table;
use super::support::{in_floats, scaled};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("Celu", One(celu)),
    ("Elu", One(|b, n| ops::elu(b, n.input(0)?, n.or("alpha", 1.0)?))),
    ("GeGLU", One(|b, n| gelu(b, n).and_then(|gate| b.mul(gate, n.input(1)?)))),
    ("Gelu", One(gelu)),
    ("HardSigmoid", One(|b, n| ops::hard_sigmoid(b, n.input(0)?, n.or("alpha", 0.2)?, n.or("beta", 0.5)?))),
    ("HardSwish", One(|b, n| ops::hard_swish(b, n.input(0)?))),
    ("Hardmax", One(|b, n| along_axis(b, n, hardmax))),
    ("LeakyRelu", One(|b, n| ops::leaky_relu(b, n.input(0)?, n.or("alpha", 0.01)?))),
    ("LogSoftmax", One(|b, n| along_axis(b, n, ops::log_softmax))),
    ("Mish", One(mish)),
    ("PRelu", One(|b, n| ops::prelu(b, n.input(0)?, n.input(1)?))),
    ("Relu", One(|b, n| ops::relu(b, n.input(0)?))),
    ("Selu", One(selu)),
    ("Shrink", One(|b, n| in_floats(b, n.input(0)?, |b, x| shrink(b, n, x)))),
    ("Sigmoid", Convert::Unary(Unary::Sigmoid)),
    ("Softmax", One(|b, n| along_axis(b, n, ops::softmax))),
    ("Softplus", Convert::Unary(Unary::Softplus)),
    ("Softsign", One(|b, n| softsign(b, n.input(0)?))),
    ("SwiGLU", One(|b, n| swish(b, n.input(0)?, n.or("alpha", 1.0)?).and_then(|gate| b.mul(gate, n.input(1)?)))),
    ("Swish", One(|b, n| swish(b, n.input(0)?, n.or("alpha", 1.0)?))),
    ("Tanh", Convert::Unary(Unary::Tanh)),
    ("ThresholdedRelu", One(|b, n| thresholded_relu(b, n.input(0)?, n.or("alpha", 1.0)?))),
];

pub const MICROSOFT: Table = &[
    ("BiasAdd", One(|b, n| b.add(n.input(0)?, n.input(1)?).and_then(|biased| b.add(biased, n.input(2)?)))),
    ("BiasGelu", One(|b, n| biased_gelu(b, n, false))),
    ("BiasSplitGelu", One(split_gelu)),
    ("FastGelu", One(|b, n| biased_gelu(b, n, true))),
    ("GatedAdd", One(|b, n| b.mul(n.input(1)?, n.input(2)?).and_then(|gated| b.add(n.input(0)?, gated)))),
    ("Gelu", One(|b, n| ops::gelu(b, n.input(0)?, false))),
    ("QuickGelu", One(|b, n| swish(b, n.input(0)?, n.or("alpha", 1.702)?))),
];

fn gelu(b: &mut Builder, n: &Node) -> Result<Value> {
    ops::gelu(b, n.input(0)?, n.choice("approximate", &[("none", false), ("tanh", true)])?)
}

fn biased_gelu(b: &mut Builder, n: &Node, tanh: bool) -> Result<Value> {
    let x = ops::plus_optional(b, n.input(0)?, n.optional(1))?;
    ops::gelu(b, x, tanh)
}

/// The second half of the last axis gates the first.
fn split_gelu(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = b.add(n.input(0)?, n.input(1)?)?;
    let last = b.axis(x, -1)?;
    let halves = ops::split(b, x, last, &[b.dim(x, last) / 2; 2])?;
    let gate = ops::gelu(b, halves[1], false)?;
    b.mul(halves[0], gate)
}

fn celu(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, alpha) = (n.input(0)?, n.or("alpha", 1.0)?);
    let below = b.binary_scalar(Binary::Minimum, x, 0.0)?;
    let below = scaled(b, below, 1.0 / alpha)?;
    let below = b.unary(Unary::Expm1, below)?;
    let (below, above) = (scaled(b, below, alpha)?, ops::relu(b, x)?);
    b.add(below, above)
}

fn selu(b: &mut Builder, n: &Node) -> Result<Value> {
    let y = ops::elu(b, n.input(0)?, n.or("alpha", 1.673_263_192_176_818_8)?)?;
    scaled(b, y, n.or("gamma", 1.050_701_022_148_132_3)?)
}

fn mish(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let soft = b.unary(Unary::Softplus, x)?;
    let gate = b.unary(Unary::Tanh, soft)?;
    b.mul(x, gate)
}

fn shrink(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let (bias, limit) = (n.or("bias", 0.0)?, n.or("lambd", 0.5)?);
    let (above, lowered) = (b.binary_scalar(Binary::Greater, x, limit)?, b.binary_scalar(Binary::Sub, x, bias)?);
    let (low, raised) = (b.scalar_like(x, -limit), b.binary_scalar(Binary::Add, x, bias)?);
    let (below, rest) = (b.greater(low, x)?, ops::where_or(b, above, lowered, 0.0)?);
    b.select(below, raised, rest)
}

fn softsign(b: &mut Builder, x: Value) -> Result<Value> {
    let magnitude = b.unary(Unary::Abs, x)?;
    let divisor = b.binary_scalar(Binary::Add, magnitude, 1.0)?;
    b.div(x, divisor)
}

pub fn swish(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    let argument = scaled(b, x, alpha)?;
    let gate = b.unary(Unary::Sigmoid, argument)?;
    b.mul(x, gate)
}

fn thresholded_relu(b: &mut Builder, x: Value, threshold: f64) -> Result<Value> {
    let above = b.binary_scalar(Binary::Greater, x, threshold)?;
    ops::where_or(b, above, x, 0.0)
}

type AlongAxis = fn(&mut Builder, Value, usize) -> Result<Value>;

fn along_axis(b: &mut Builder, n: &Node, apply: AlongAxis) -> Result<Value> {
    let x = n.input(0)?;
    as_of_opset(b, x, n.axis(b, x, if n.opset < 13 { 1 } else { -1 })?, n.opset, apply)
}

/// Before opset 13, Softmax and its kin work on all the axes from `axis` on as if they were one.
pub fn as_of_opset(b: &mut Builder, x: Value, axis: usize, opset: i64, apply: AlongAxis) -> Result<Value> {
    if opset >= 13 {
        return apply(b, x, axis);
    }
    let shape = b.shape(x);
    let flat = b.reshape(x, &[&shape[..axis], &[ops::product(&shape[axis..])]].concat())?;
    let y = apply(b, flat, axis)?;
    b.reshape(y, &shape)
}

fn hardmax(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    // An empty axis has no greatest element, so it is given one.
    let candidates = ops::pad_end(b, x, axis, (Expr::ONE - b.dim(x, axis)).maximum(0), Scalar::zero(b.dtype(x)))?;
    let greatest = ops::arg_max(b, candidates, axis, false)?;
    let greatest = b.unsqueeze(greatest, axis)?;
    let all = ops::positions(b, b.dim(x, axis), axis, b.rank(x))?;
    let chosen = b.equal(all, greatest)?;
    b.cast(chosen, b.dtype(x))
}

type Parametric = fn(&mut Builder, Value, f64, f64) -> Result<Value>;

/// An activation that an attribute names, after the defaults of the alpha and the beta that it has.
pub fn named_function(name: &str) -> Result<(Option<f64>, Option<f64>, Parametric)> {
    Ok(match name.to_lowercase().as_str() {
        "affine" => (Some(1.0), Some(0.0), |b, x, alpha, beta| {
            let y = scaled(b, x, alpha)?;
            b.binary_scalar(Binary::Add, y, beta)
        }),
        "clip" => (Some(f64::NEG_INFINITY), Some(f64::INFINITY), Builder::clamp),
        "elu" => (Some(1.0), None, |b, x, alpha, _| ops::elu(b, x, alpha)),
        "hardsigmoid" => (Some(0.2), Some(0.5), ops::hard_sigmoid),
        "leakyrelu" => (Some(0.01), None, |b, x, alpha, _| ops::leaky_relu(b, x, alpha)),
        "relu" => (None, None, |b, x, _, _| ops::relu(b, x)),
        "scaledtanh" => (Some(1.0), Some(1.0), |b, x, alpha, beta| {
            let y = scaled(b, x, beta)?;
            let y = b.unary(Unary::Tanh, y)?;
            scaled(b, y, alpha)
        }),
        "sigmoid" => (None, None, |b, x, _, _| b.unary(Unary::Sigmoid, x)),
        "softplus" => (None, None, |b, x, _, _| b.unary(Unary::Softplus, x)),
        "softsign" => (None, None, |b, x, _, _| softsign(b, x)),
        "tanh" => (None, None, |b, x, _, _| b.unary(Unary::Tanh, x)),
        "thresholdedrelu" => (Some(1.0), None, |b, x, alpha, _| thresholded_relu(b, x, alpha)),
        _ => bail!("its activation {name:?} is not supported"),
    })
}

/// Applies the activation that ONNX Runtime has fused into a node.
pub fn fused(b: &mut Builder, n: &Node, x: Value, [alpha, beta]: [Option<f64>; 2]) -> Result<Value> {
    let Some(name) = n.get("activation")? else { return Ok(x) };
    let (default_alpha, default_beta, apply) = named_function(name)?;
    apply(b, x, alpha.or(default_alpha).unwrap_or(0.0), beta.or(default_beta).unwrap_or(0.0))
}
