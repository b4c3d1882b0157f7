//! Arithmetic, comparisons, activations and casts.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar, Tensor, bail};

use super::Lowering::One;
use super::Table;
use crate::file::options::{Activated, Bucketize, Gelu, LeakyRelu, RepeatedTypes};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("ABS", One(|b, n| b.unary(Unary::Abs, n.input(0)?))),
    ("CEIL", One(|b, n| b.unary(Unary::Ceil, n.input(0)?))),
    ("COS", One(|b, n| b.unary(Unary::Cos, n.input(0)?))),
    ("EXP", One(|b, n| b.unary(Unary::Exp, n.input(0)?))),
    ("FLOOR", One(|b, n| b.unary(Unary::Floor, n.input(0)?))),
    ("LOG", One(|b, n| b.unary(Unary::Log, n.input(0)?))),
    ("LOGICAL_NOT", One(|b, n| b.not(n.input(0)?))),
    ("NEG", One(|b, n| b.unary(Unary::Negate, n.input(0)?))),
    ("ROUND", One(|b, n| b.unary(Unary::Round, n.input(0)?))),
    ("RSQRT", One(|b, n| b.unary(Unary::Rsqrt, n.input(0)?))),
    ("SIGN", One(|b, n| ops::sign(b, n.input(0)?))),
    ("SIN", One(|b, n| b.unary(Unary::Sin, n.input(0)?))),
    ("SQRT", One(|b, n| b.unary(Unary::Sqrt, n.input(0)?))),
    ("SQUARE", One(|b, n| square(b, n.input(0)?))),
    // Activations.
    ("ELU", One(|b, n| ops::elu(b, n.float(b, 0)?, 1.0))),
    ("GELU", One(|b, n| ops::gelu(b, n.float(b, 0)?, n.options::<Gelu>()?.approximate))),
    ("HARD_SWISH", One(|b, n| ops::hard_swish(b, n.float(b, 0)?))),
    ("LEAKY_RELU", One(|b, n| ops::leaky_relu(b, n.float(b, 0)?, n.options::<LeakyRelu>()?.slope.into()))),
    ("LOGISTIC", One(|b, n| b.unary(Unary::Sigmoid, n.input(0)?))),
    ("PRELU", One(|b, n| ops::prelu(b, n.float(b, 0)?, n.input(1)?))),
    ("RELU", One(|b, n| ops::relu(b, n.input(0)?))),
    ("RELU6", One(|b, n| b.clamp(n.input(0)?, 0.0, 6.0))),
    ("RELU_0_TO_1", One(|b, n| b.clamp(n.input(0)?, 0.0, 1.0))),
    ("RELU_N1_TO_1", One(|b, n| b.clamp(n.input(0)?, -1.0, 1.0))),
    ("TANH", One(|b, n| b.unary(Unary::Tanh, n.input(0)?))),
    // Two operands or more.
    ("ADD", One(|b, n| activated(b, n, Builder::add))),
    ("ADD_N", One(|b, n| n.inputs()?[1..].iter().try_fold(n.input(0)?, |sum, &term| b.add(sum, term)))),
    ("ATAN2", One(|b, n| b.binary(Binary::Atan2, n.input(0)?, n.input(1)?))),
    ("BITWISE_XOR", One(|b, n| b.binary(Binary::BitwiseXor, n.input(0)?, n.input(1)?))),
    ("DIV", One(|b, n| activated(b, n, Builder::div))),
    ("FLOOR_DIV", One(|b, n| ops::floor_div(b, n.input(0)?, n.input(1)?))),
    ("FLOOR_MOD", One(|b, n| ops::floor_mod(b, n.input(0)?, n.input(1)?))),
    ("LOGICAL_AND", One(|b, n| b.and(n.input(0)?, n.input(1)?))),
    ("LOGICAL_OR", One(|b, n| b.or(n.input(0)?, n.input(1)?))),
    ("MAXIMUM", One(|b, n| b.maximum(n.input(0)?, n.input(1)?))),
    ("MINIMUM", One(|b, n| b.minimum(n.input(0)?, n.input(1)?))),
    ("MUL", One(|b, n| activated(b, n, Builder::mul))),
    ("POW", One(|b, n| ops::pow(b, n.input(0)?, n.input(1)?))),
    ("RIGHT_SHIFT", One(right_shift)),
    ("SQUARED_DIFFERENCE", One(|b, n| b.sub(n.input(0)?, n.input(1)?).and_then(|difference| square(b, difference)))),
    ("SUB", One(|b, n| activated(b, n, Builder::sub))),
    // Comparisons.
    ("BUCKETIZE", One(bucketize)),
    ("EQUAL", One(|b, n| b.equal(n.input(0)?, n.input(1)?))),
    ("GREATER", One(|b, n| b.greater(n.input(0)?, n.input(1)?))),
    ("GREATER_EQUAL", One(|b, n| b.greater_equal(n.input(0)?, n.input(1)?))),
    ("LESS", One(|b, n| b.greater(n.input(1)?, n.input(0)?))),
    ("LESS_EQUAL", One(|b, n| b.greater_equal(n.input(1)?, n.input(0)?))),
    ("NOT_EQUAL", One(|b, n| b.equal(n.input(0)?, n.input(1)?).and_then(|equal| b.not(equal)))),
    ("SELECT", One(select_rows)),
    ("SELECT_V2", One(|b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?))),
    // Changes of type. Sparse, half-precision and quantized tensors are already expanded.
    ("CAST", One(cast)),
    ("DENSIFY", One(|_, n| n.input(0))),
    ("DEQUANTIZE", One(|b, n| n.float(b, 0))),
    ("ZEROS_LIKE", One(|b, n| b.full(&b.shape(n.input(0)?), Scalar::zero(b.dtype(n.input(0)?))))),
];

pub const TANH: i8 = 4;

/// Applies the activation that an operator's options fuse into it.
pub fn activate(b: &mut Builder, x: Value, activation: i8) -> Result<Value> {
    match activation_range(activation)? {
        [f64::NEG_INFINITY, _] => Ok(x),
        [_, f64::INFINITY] => ops::relu(b, x),
        [min, max] => b.clamp(x, min, max),
    }
}

pub fn activation_range(activation: i8) -> Result<[f64; 2]> {
    match activation {
        0 => Ok([f64::NEG_INFINITY, f64::INFINITY]),
        1 => Ok([0.0, f64::INFINITY]),
        2 => Ok([-1.0, 1.0]),
        3 => Ok([0.0, 6.0]),
        TANH => bail!("the fused activation TANH is supported only in recurrent operators"),
        5 => bail!("the fused activation SIGN_BIT is not supported"),
        _ => bail!("the fused activation {activation} is unknown"),
    }
}

pub fn square(b: &mut Builder, x: Value) -> Result<Value> {
    b.mul(x, x)
}

fn activated(b: &mut Builder, n: &Node, apply: fn(&mut Builder, Value, Value) -> Result<Value>) -> Result<Value> {
    let result = apply(b, n.input(0)?, n.input(1)?)?;
    activate(b, result, n.options::<Activated>()?.activation)
}

fn right_shift(b: &mut Builder, n: &Node) -> Result<Value> {
    let dtype = b.dtype(n.input(0)?);
    let amount = b.clamp(n.input(1)?, 0.0, (dtype.bits() - 1).into())?;
    let shift = if dtype.is_signed() { Binary::ArithmeticRightShift } else { Binary::LogicalRightShift };
    b.binary(shift, n.input(0)?, amount)
}

fn bucketize(b: &mut Builder, n: &Node) -> Result<Value> {
    let Bucketize { boundaries } = n.options()?;
    let boundaries = b.constant(Tensor::from_vec(vec![boundaries.len()], boundaries)?);
    let x = n.input(0)?;
    let (axis, dtype) = (b.rank(x), if b.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 });
    let (x, boundaries) = (b.cast(x, dtype)?, b.cast(boundaries, dtype)?);
    let x = b.unsqueeze(x, axis)?;
    let below = b.greater(boundaries, x)?;
    let passed = b.not(below)?;
    let passed = b.cast(passed, DType::I32)?;
    b.reduce(ReduceOp::Sum, passed, &[axis], false)
}

/// Here a condition of rank 1 runs along the first axis.
fn select_rows(b: &mut Builder, n: &Node) -> Result<Value> {
    let (mut condition, if_true) = (n.input(0)?, n.input(1)?);
    if b.rank(condition) == 1 {
        condition = ops::with_trailing_axes(b, condition, b.rank(if_true))?;
    }
    b.select(condition, if_true, n.input(2)?)
}

fn cast(b: &mut Builder, n: &Node) -> Result<Value> {
    n.options::<RepeatedTypes>()?;
    let result = ops::cast_truncating(b, n.input(0)?, n.output_dtype(0)?)?;
    b.widen(result)
}
