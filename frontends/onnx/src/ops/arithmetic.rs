//! Elementwise arithmetic, comparisons and logic.

use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Result};

use super::Convert::{self, One};
use super::Table;
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("Abs", Convert::Unary(Unary::Abs)),
    ("Add", Convert::Binary(Binary::Add)),
    ("And", Convert::Binary(Binary::LogicalAnd)),
    ("BitShift", One(bit_shift)),
    ("BitwiseAnd", Convert::Binary(Binary::BitwiseAnd)),
    ("BitwiseNot", Convert::Unary(Unary::BitwiseNot)),
    ("BitwiseOr", Convert::Binary(Binary::BitwiseOr)),
    ("BitwiseXor", Convert::Binary(Binary::BitwiseXor)),
    ("Ceil", Convert::Unary(Unary::Ceil)),
    ("Clip", One(clip)),
    ("Cos", Convert::Unary(Unary::Cos)),
    ("Div", One(|b, n| b.div(n.input(0)?, n.input(1)?))),
    ("Equal", Convert::Binary(Binary::Equal)),
    ("Erf", Convert::Unary(Unary::Erf)),
    ("Exp", Convert::Unary(Unary::Exp)),
    ("Expm1", Convert::Unary(Unary::Expm1)),
    ("Log1p", Convert::Unary(Unary::Log1p)),
    ("Tan", Convert::Unary(Unary::Tan)),
    ("Asin", Convert::Unary(Unary::Asin)),
    ("Acos", Convert::Unary(Unary::Acos)),
    ("Atan", Convert::Unary(Unary::Atan)),
    ("Sinh", Convert::Unary(Unary::Sinh)),
    ("Cosh", Convert::Unary(Unary::Cosh)),
    ("Asinh", Convert::Unary(Unary::Asinh)),
    ("Acosh", Convert::Unary(Unary::Acosh)),
    ("Atanh", Convert::Unary(Unary::Atanh)),
    ("Floor", Convert::Unary(Unary::Floor)),
    ("Greater", Convert::Binary(Binary::Greater)),
    ("GreaterOrEqual", Convert::Binary(Binary::GreaterEqual)),
    ("IsInf", One(is_inf)),
    ("IsNaN", One(|b, n| b.is_nan(n.input(0)?))),
    ("Less", One(|b, n| b.greater(n.input(1)?, n.input(0)?))),
    ("LessOrEqual", One(|b, n| b.greater_equal(n.input(1)?, n.input(0)?))),
    ("Log", Convert::Unary(Unary::Log)),
    ("Max", One(|b, n| fold(b, n, Binary::Maximum))),
    ("Mean", One(mean)),
    ("Min", One(|b, n| fold(b, n, Binary::Minimum))),
    ("Mod", One(modulo)),
    ("Mul", Convert::Binary(Binary::Mul)),
    ("Neg", Convert::Unary(Unary::Negate)),
    ("Not", Convert::Unary(Unary::LogicalNot)),
    ("Or", Convert::Binary(Binary::LogicalOr)),
    ("Pow", One(|b, n| ops::pow(b, n.input(0)?, n.input(1)?))),
    ("Reciprocal", Convert::Unary(Unary::Reciprocal)),
    ("Round", Convert::Unary(Unary::Round)),
    ("Sign", One(|b, n| ops::sign(b, n.input(0)?))),
    ("Sin", Convert::Unary(Unary::Sin)),
    ("Sqrt", Convert::Unary(Unary::Sqrt)),
    ("Sub", Convert::Binary(Binary::Sub)),
    ("Sum", One(|b, n| fold(b, n, Binary::Add))),
    ("Where", One(|b, n| b.select(n.input(0)?, n.input(1)?, n.input(2)?))),
    ("Xor", Convert::Binary(Binary::LogicalXor)),
];

fn fold(b: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let inputs = n.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |result, &next| b.binary(op, result, next))
}

fn mean(b: &mut Builder, n: &Node) -> Result<Value> {
    let sum = fold(b, n, Binary::Add)?;
    b.binary_scalar(Binary::Divide, sum, n.proto.input.len() as f64)
}

fn bit_shift(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let right = if b.dtype(x).is_signed() { Binary::ArithmeticRightShift } else { Binary::LogicalRightShift };
    n.required::<&str>("direction")?;
    b.binary(n.choice("direction", &[("LEFT", Binary::LogicalLeftShift), ("RIGHT", right)])?, x, n.input(1)?)
}

fn clip(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?;
    let greatest = if b.dtype(x) == DType::F64 { f64::MAX } else { f32::MAX.into() };
    let bounds = if n.opset < 11 {
        let bounds = [n.or("min", f64::from(f32::MIN))?, n.or("max", f64::from(f32::MAX))?];
        bounds.map(|bound| Some(b.scalar_like(x, bound)))
    } else {
        // A bound that is left out is the farthest finite number.
        let is_float = b.dtype(x).is_float();
        [(1, -greatest), (2, greatest)]
            .map(|(at, end)| n.optional(at).or_else(|| is_float.then(|| b.scalar_like(x, end))))
    };
    let [low, high] = bounds.map(|bound| bound.and_then(|bound| b.as_scalar(bound)).map(|bound| bound.to_f64()));
    if let (Some(low), Some(high)) = (low, high)
        && low <= high
        && b.dtype(x).is_float()
    {
        return b.clamp(x, low, high);
    }
    for (op, bound) in [Binary::Maximum, Binary::Minimum].into_iter().zip(bounds) {
        if let Some(bound) = bound {
            let bound = b.reshape(bound, &[])?;
            x = b.binary(op, x, bound)?;
        }
    }
    Ok(x)
}

fn is_inf(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let mut matches = |attribute, infinity| {
        // Nothing equals a NaN.
        b.binary_scalar(Binary::Equal, x, if n.or(attribute, true)? { infinity } else { f64::NAN })
    };
    let (positive, negative) =
        (matches("detect_positive", f64::INFINITY)?, matches("detect_negative", -f64::INFINITY)?);
    b.or(positive, negative)
}

fn modulo(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, y) = (n.input(0)?, n.input(1)?);
    if n.flag("fmod")? { ops::truncated_mod(b, x, y) } else { ops::floor_mod(b, x, y) }
}
