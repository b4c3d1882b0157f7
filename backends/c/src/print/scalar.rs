//! Scalar types, constants and operations. Integer arithmetic goes through unsigned types, so that it wraps.

use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use tosac_middle::{DType, Scalar};

pub(super) fn type_name(dtype: DType) -> String {
    match dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        _ => format!("{}int{}_t", if dtype.is_signed() { "" } else { "u" }, dtype.bits()),
    }
}

pub(super) fn literal(value: Scalar) -> String {
    let (dtype, bits) = (value.dtype(), value.bits());
    match dtype {
        DType::F32 if value.to_f64().is_finite() => format!("{:?}f", value.to_f64() as f32),
        DType::F64 if value.to_f64().is_finite() => format!("{:?}", value.to_f64()),
        DType::F32 | DType::F64 => format!("{dtype}_from_bits({bits:#x}u)"),
        _ if dtype.is_signed() && value == Scalar::lowest(dtype) => format!("INT{}_MIN", dtype.bits()),
        _ if dtype.is_signed() => value.to_string(),
        _ => format!("{bits}u"),
    }
}

fn wrapping(dtype: DType, a: &str, operator: &str, b: &str) -> String {
    let wide = if dtype.bits() > 32 { "uint64_t" } else { "uint32_t" };
    format!("({})(({wide}){a} {operator} ({wide}){b})", type_name(dtype))
}

/// Math functions have been expanded by now, except those on `f64`, which the C library computes.
pub(super) fn unary(op: UnaryOp, dtype: DType, a: &str) -> String {
    let function = match op {
        UnaryOp::Neg if dtype.is_float() => return format!("-{a}"),
        UnaryOp::Neg => return wrapping(dtype, "0", "-", a),
        UnaryOp::Abs if dtype.is_signed() => return format!("{a} < 0 ? {} : {a}", wrapping(dtype, "0", "-", a)),
        _ if !dtype.is_float() => return a.into(),
        UnaryOp::Sigmoid => return format!("1.0 / (1.0 + exp(-{a}))"),
        UnaryOp::Tanh if dtype == DType::F64 => return format!("TOSAC_TANH({a})"),
        UnaryOp::Softplus => return format!("fmax({a}, 0.0) + log1p(exp(-fabs({a})))"),
        UnaryOp::Abs => "fabs",
        UnaryOp::RoundEven => "rint",
        _ => op.name(),
    };
    format!("{function}{}({a})", if dtype == DType::F32 { "f" } else { "" })
}

pub(super) fn binary(op: BinaryOp, dtype: DType, a: &str, b: &str) -> String {
    let operator = match op {
        BinaryOp::Min | BinaryOp::Max if a == b => return a.into(),
        BinaryOp::Min => return format!("{a} < {b} ? {a} : {b}"),
        BinaryOp::Max => return format!("{a} > {b} ? {a} : {b}"),
        BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::Fmod => return format!("{op}({a}, {b})"),
        BinaryOp::MulHigh | BinaryOp::MulQ31 => return format!("i32_{op}({a}, {b})"),
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::Div => "/",
        BinaryOp::And => "&",
        BinaryOp::Or => "|",
        BinaryOp::Xor => "^",
        BinaryOp::ShiftLeft => "<<",
        BinaryOp::ShiftRight => ">>",
    };
    match op {
        _ if dtype.is_float() => format!("{a} {operator} {b}"),
        BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::ShiftLeft => wrapping(dtype, a, operator, b),
        _ => format!("({})({a} {operator} {b})", type_name(dtype)),
    }
}

pub(super) fn compare(op: CompareOp, dtype: DType, a: &str, b: &str) -> String {
    match op {
        // Compilers warn of an integer that is compared with itself.
        _ if a == b && !dtype.is_float() => u8::from(matches!(op, CompareOp::Equal | CompareOp::LessEqual)).to_string(),
        CompareOp::Equal => format!("{a} == {b}"),
        CompareOp::NotEqual => format!("{a} != {b}"),
        CompareOp::Less => format!("{a} < {b}"),
        CompareOp::LessEqual => format!("{a} <= {b}"),
    }
}

pub(super) fn combine(op: ReduceOp, dtype: DType, total: &str, element: &str) -> String {
    let plain = |op| binary(op, dtype, element, total);
    let extreme =
        |op| if dtype.is_float() { format!("{element} != {element} ? {element} : {}", plain(op)) } else { plain(op) };
    match op {
        ReduceOp::Sum if dtype != DType::Bool => plain(BinaryOp::Add),
        ReduceOp::Product => plain(BinaryOp::Mul),
        ReduceOp::Min => extreme(BinaryOp::Min),
        ReduceOp::Sum | ReduceOp::Max => extreme(BinaryOp::Max),
    }
}

pub(super) fn convert(from: DType, to: DType, a: &str) -> String {
    match (from, to) {
        (DType::F16 | DType::BF16, _) | (_, DType::F16 | DType::BF16) => format!("{to}_from_{from}({a})"),
        (_, DType::Bool) => format!("{a} != 0"),
        _ => format!("({}){a}", type_name(to)),
    }
}

pub(super) fn bitcast(from: DType, to: DType, a: &str) -> String {
    let is_c_float = |dtype| matches!(dtype, DType::F32 | DType::F64);
    let bits = if is_c_float(from) { format!("{from}_bits({a})") } else { a.into() };
    if is_c_float(to) {
        format!("{to}_from_bits((uint{}_t){bits})", to.bits())
    } else {
        format!("({}){bits}", type_name(to))
    }
}
