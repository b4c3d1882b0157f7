//! Elementwise operators. Floats are computed in `f64` and rounded once; integers in `i128`, and wrapped.

use std::cmp::Ordering;

use super::broadcast_positions;
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Op, Unary};
use crate::{DType, Result, Scalar, Tensor};

pub(super) fn evaluate(op: &Op, operands: &[Tensor], dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
    let elements = |operand: usize| {
        let tensor = &operands[operand];
        broadcast_positions(tensor.shape(), &shape).map(move |position| tensor.at(position))
    };
    let first = elements(0);
    let results: Box<dyn Iterator<Item = Scalar>> = match *op {
        Op::Unary(op) => Box::new(first.map(move |a| unary(op, a))),
        Op::Binary(op) => Box::new(first.zip(elements(1)).map(move |(a, b)| binary(op, a, b))),
        Op::Clamp { min, max } => {
            Box::new(first.map(move |a| binary(Binary::Minimum, binary(Binary::Maximum, a, min), max)))
        }
        Op::Select => {
            let choices = elements(1).zip(elements(2));
            Box::new(first.zip(choices).map(|(condition, (a, b))| if condition.bits() != 0 { a } else { b }))
        }
        Op::Bitcast(_) => Box::new(first.map(|a| Scalar::from_bits(dtype, a.bits()))),
        _ => Box::new(first.map(|a| cast(a, dtype))),
    };
    Tensor::from_scalars(dtype, shape.clone(), results)
}

fn cast(a: Scalar, dtype: DType) -> Scalar {
    match (a.dtype().is_float(), dtype) {
        (true, _) if dtype.is_integer() => Scalar::from_f64(dtype, a.to_f64().round_ties_even()),
        (false, DType::F32) => Scalar::from(a.to_i128() as f32),
        (false, _) if dtype.carrier().is_integer() => Scalar::from_bits(dtype, a.to_i128() as u64),
        _ => Scalar::from_f64(dtype, a.to_f64()),
    }
}

fn unary(op: Unary, a: Scalar) -> Scalar {
    let dtype = a.dtype();
    let float = |function: fn(f64) -> f64| Scalar::from_f64(dtype, function(a.to_f64()));
    match op {
        Unary::Abs if dtype.is_float() => float(f64::abs),
        Unary::Negate if dtype.is_float() => float(|x| -x),
        Unary::Abs => Scalar::from_bits(dtype, a.to_i128().unsigned_abs() as u64),
        Unary::Negate => Scalar::from_bits(dtype, a.bits().wrapping_neg()),
        Unary::BitwiseNot => Scalar::from_bits(dtype, !a.bits()),
        Unary::LogicalNot => Scalar::from(a.bits() == 0),
        Unary::Clz => Scalar::from_bits(dtype, (a.bits().leading_zeros() - (64 - dtype.bits())).into()),
        Unary::Ceil => float(f64::ceil),
        Unary::Floor => float(f64::floor),
        Unary::Round => float(f64::round_ties_even),
        Unary::Cos => float(libm::cos),
        Unary::Sin => float(libm::sin),
        Unary::Erf => float(libm::erf),
        Unary::Exp => float(libm::exp),
        Unary::Log => float(libm::log),
        Unary::Tanh => float(libm::tanh),
        Unary::Sigmoid => float(|x| 1.0 / (1.0 + libm::exp(-x))),
        Unary::Exp2 => float(libm::exp2),
        Unary::Expm1 => float(libm::expm1),
        Unary::Log1p => float(libm::log1p),
        Unary::Tan => float(libm::tan),
        Unary::Asin => float(libm::asin),
        Unary::Acos => float(libm::acos),
        Unary::Atan => float(libm::atan),
        Unary::Sinh => float(libm::sinh),
        Unary::Cosh => float(libm::cosh),
        Unary::Asinh => float(libm::asinh),
        // For some negative numbers, the crate's own gives a number.
        Unary::Acosh => float(|x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        Unary::Atanh => float(libm::atanh),
        Unary::Softplus => float(|x| x.max(0.0) + libm::log1p(libm::exp(-x.abs()))),
        Unary::Reciprocal => float(f64::recip),
        Unary::Sqrt => float(f64::sqrt),
        Unary::Rsqrt => float(|x| x.sqrt().recip()),
    }
}

fn compare(a: Scalar, b: Scalar) -> Option<Ordering> {
    if a.dtype().is_float() { a.to_f64().partial_cmp(&b.to_f64()) } else { Some(a.to_i128().cmp(&b.to_i128())) }
}

/// The order of sorting, in which a NaN is greatest.
pub(super) fn total_order(a: Scalar, b: Scalar) -> Ordering {
    compare(a, b).unwrap_or_else(|| a.to_f64().is_nan().cmp(&b.to_f64().is_nan()))
}

fn binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    let dtype = a.dtype();
    let float = |function: fn(f64, f64) -> f64| Scalar::from_f64(dtype, function(a.to_f64(), b.to_f64()));
    let bits = |bits: u64| Scalar::from_bits(dtype, bits);
    let shift = u32::try_from(b.bits()).ok().filter(|&amount| amount < dtype.bits());
    match op {
        Binary::Add if dtype.is_float() => float(|x, y| x + y),
        Binary::Sub if dtype.is_float() => float(|x, y| x - y),
        Binary::Mul if dtype.is_float() => float(|x, y| x * y),
        Binary::Divide => float(|x, y| x / y),
        Binary::Fmod => float(libm::fmod),
        Binary::Atan2 => float(libm::atan2),
        Binary::Pow => float(libm::pow),
        Binary::Add => bits(a.bits().wrapping_add(b.bits())),
        Binary::Sub => bits(a.bits().wrapping_sub(b.bits())),
        Binary::Mul => bits(a.bits().wrapping_mul(b.bits())),
        Binary::MulQ31 => bits(((a.to_i128() * b.to_i128() + (1 << 30)) >> 31) as u64),
        Binary::IntDiv => bits(a.to_i128().checked_div(b.to_i128()).unwrap_or(0) as u64),
        Binary::BitwiseAnd | Binary::LogicalAnd => bits(a.bits() & b.bits()),
        Binary::BitwiseOr | Binary::LogicalOr => bits(a.bits() | b.bits()),
        Binary::BitwiseXor | Binary::LogicalXor => bits(a.bits() ^ b.bits()),
        Binary::LogicalLeftShift => bits(shift.map_or(0, |amount| a.bits() << amount)),
        Binary::LogicalRightShift => bits(shift.map_or(0, |amount| a.bits() >> amount)),
        Binary::ArithmeticRightShift => bits((a.to_i128() >> shift.unwrap_or(64)) as u64),
        Binary::Equal => compare(a, b).is_some_and(Ordering::is_eq).into(),
        Binary::Greater => compare(a, b).is_some_and(Ordering::is_gt).into(),
        Binary::GreaterEqual => compare(a, b).is_some_and(Ordering::is_ge).into(),
        Binary::Maximum | Binary::Minimum => match compare(a, b) {
            None => Scalar::from_f64(dtype, f64::NAN),
            Some(Ordering::Less) if op == Binary::Maximum => b,
            Some(Ordering::Greater) if op == Binary::Minimum => b,
            Some(_) => a,
        },
    }
}

pub(super) fn combine(op: ReduceOp, total: Scalar, element: Scalar) -> Scalar {
    binary(op.into(), total, element)
}

/// The running results of a reduction, whose floats accumulate in `f64`.
pub(super) fn running(
    op: ReduceOp,
    dtype: DType,
    elements: impl Iterator<Item = Scalar>,
) -> impl Iterator<Item = Scalar> {
    let wide = if dtype.is_float() { DType::F64 } else { dtype };
    elements.scan(op.identity(wide), move |total, element| {
        *total = combine(op, *total, cast(element, wide));
        Some(cast(*total, dtype))
    })
}
