//! Which calls of the vector layer do an instruction. Where none does, the printer loops over the lanes.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Inst, Value};
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::{DType, Expr, Index};

/// The C type of a vector, and the prefix of its functions.
pub(super) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "vf",
        DType::Bool => "vm",
        _ => "vi",
    }
}

/// An instruction that does not touch memory. `dtype` is the result's, and `operand` that of the last operand.
pub(super) fn call(inst: &Inst, dtype: DType, operand: DType, name: &dyn Fn(Value) -> String) -> Option<String> {
    use BinaryOp::*;
    let (own, of_operand) = (type_name(dtype), type_name(operand));
    let function = match (inst, operand) {
        (Inst::Splat(a), DType::U32) => return Some(format!("vi_splat((int32_t){})", name(*a))),
        (Inst::Splat(_), _) => format!("{own}_splat"),
        (Inst::Unary(op, _), DType::F32) => format!("vf_{op}"),
        (Inst::Binary(ShiftRight, ..), DType::U32) => "vi_shr_unsigned".into(),
        (Inst::Binary(op @ (And | Or | Xor), ..), _)
        | (Inst::Binary(op, ..), DType::F32)
        | (Inst::Binary(op @ (Add | Sub | Mul | ShiftLeft | ShiftRight), ..), DType::I32 | DType::U32)
        | (Inst::Binary(op @ (Min | Max), ..), DType::I32) => format!("{own}_{op}"),
        (Inst::Compare(op, ..), DType::F32 | DType::I32) => format!("{of_operand}_{op}"),
        (Inst::Compare(op, a, b), DType::U32) => {
            let [a, b] = [a, b].map(|value| format!("vi_xor({}, vi_splat(INT32_MIN))", name(*value)));
            return Some(format!("vi_{op}({a}, {b})"));
        }
        (Inst::Select(..), _) => format!("{own}_select"),
        (Inst::Fma(..), _) => "vf_fma".into(),
        (Inst::Convert(a) | Inst::Bitcast(a), _) if own == of_operand => return Some(name(*a)),
        (Inst::Convert(a), DType::Bool) => {
            return Some(format!("{own}_select({}, {own}_splat(1), {own}_splat(0))", name(*a)));
        }
        (Inst::Convert(a), _) if dtype == DType::Bool => {
            return Some(format!("{of_operand}_ne({}, {of_operand}_splat(0))", name(*a)));
        }
        (Inst::Convert(_), _) if dtype == DType::I32 || operand == DType::I32 => format!("{own}_from_{of_operand}"),
        (Inst::Bitcast(_), _) => format!("{own}_from_bits"),
        (Inst::Horizontal(ReduceOp::Sum, _), DType::F32) => "vf_sum".into(),
        _ => return None,
    };
    Some(format!("{function}({})", inst.operands().into_iter().map(name).collect::<Vec<_>>().join(", ")))
}

/// An expression as `first + step * lane`, if the step is a constant.
pub(super) fn along_lanes(expression: Expr, lane: Index) -> Option<(Expr, i64)> {
    let step = expression.stride(lane)?.as_constant()?;
    Some((expression - Expr::from(lane) * step, step))
}

/// A guard as the conditions that all lanes share, and a mask for the rest.
pub(super) fn split_guard(
    guard: &Guard,
    lane: Index,
    print: &dyn Fn(Expr) -> String,
) -> Option<(Guard, Option<String>)> {
    let (mut uniform, mut masks) = (Vec::new(), Vec::new());
    for &condition in guard.conditions() {
        match along_lanes(condition, lane)? {
            (_, 0) => uniform.push(condition),
            (first, step @ ..0) => masks.push(format!("vm_first({})", print(first / -step + 1))),
            (first, step) => masks.push(format!("vm_not(vm_first({}))", print((-first).ceil_div(step)))),
        }
    }
    Some((Guard::new(uniform), masks.into_iter().reduce(|a, b| format!("vm_and({a}, {b})"))))
}
