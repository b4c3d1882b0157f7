//! Which calls of the vector layer do an instruction. Where none does, the printer loops over the lanes.

use std::collections::HashMap;

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{DotOp, Inst, Kernel, Value};
use tosac_middle::range::Range;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use tosac_middle::{DType, Expr, Index};

use super::kernel::name;

/// The C type of a vector, and the prefix of its functions. A lane of `vi` holds a narrow integer extended to
/// 32 bits, and a 16-bit float as its bits.
pub(super) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "vf",
        DType::Bool => "vm",
        DType::I64 => "vl",
        DType::F64 => "vd",
        _ => "vi",
    }
}

/// The name of the function that loads or stores elements of this type.
pub(super) fn access(verb: &str, dtype: DType) -> Option<String> {
    Some(match (dtype, dtype.bits()) {
        (DType::Bool, _) => return None,
        (_, 32 | 64) => format!("{}_{verb}", type_name(dtype)),
        (_, bits) => format!("vi_{verb}_{}{bits}", if dtype.is_signed() && verb == "load" { 'i' } else { 'u' }),
    })
}

/// The value of a narrow type that has the same low bits.
pub(super) fn wrapped(dtype: DType, vector: String) -> String {
    match dtype.bits() {
        32.. => vector,
        bits if dtype.is_signed() => format!("vi_shr(vi_shl({vector}, vi_splat({0})), vi_splat({0}))", 32 - bits),
        bits => format!("vi_and({vector}, vi_splat({}))", (1 << bits) - 1),
    }
}

/// Chooses calls, from what is known of a kernel's values.
pub(super) struct Selector<'a> {
    kernel: &'a Kernel,
    definitions: HashMap<Value, &'a Inst>,
    ranges: Vec<Range>,
    /// Whether a minimum or a maximum of floats is fast only if it treats a NaN on either side alike.
    has_even_extremes: bool,
}

impl<'a> Selector<'a> {
    pub fn new(kernel: &'a Kernel, has_even_extremes: bool) -> Self {
        Self { kernel, definitions: kernel.definitions().collect(), ranges: kernel.ranges(), has_even_extremes }
    }

    pub fn definition(&self, value: Value) -> Option<&'a Inst> {
        self.definitions.get(&value).copied()
    }

    fn fits(&self, value: Value, dtype: DType) -> bool {
        self.ranges[value.position()].fits(dtype)
    }

    fn apply(&self, function: &str, operands: &[Value]) -> String {
        format!("{function}({})", operands.iter().copied().map(name).collect::<Vec<_>>().join(", "))
    }

    /// An instruction that does not touch memory, and whose result is of `dtype`.
    pub fn call(&self, inst: &Inst, dtype: DType) -> Option<String> {
        let operand = self.kernel.ty(*inst.operands().last()?).dtype;
        let (own, of_operand) = (type_name(dtype), type_name(operand));
        let is_int32 = of_operand == "vi" && operand.is_integer();
        let function = match (inst, operand) {
            (&Inst::Splat(a), DType::U32) => return Some(format!("vi_splat((int32_t){})", name(a))),
            (&Inst::Lane(a, lane), DType::F32 | DType::I32) => return Some(format!("{own}_lane({}, {lane})", name(a))),
            (&Inst::Dot(DotOp::I8, a, b, sum), _) if let Some((words, lane)) = self.spread_lane(a) => {
                return Some(format!("vi_dot_i8_lane({}, {lane}, {}, {})", name(words), name(b), name(sum)));
            }
            (_, DType::F32)
                if self.has_even_extremes
                    && let Some(call) = self.even_extreme(inst) =>
            {
                return Some(call);
            }
            (Inst::Zip(half, bytes, ..), _) => format!("vi_zip_{half}_{bytes}"),
            (Inst::Join(_), DType::I32) => "vi_join".into(),
            (Inst::Splat(_), _) => format!("{own}_splat"),
            (Inst::Unary(op, _), DType::F32) => format!("vf_{op}"),
            (&Inst::Binary(op, a, b), _) if is_int32 => return self.integer(op, a, b, dtype),
            (Inst::Binary(op, ..), DType::F32 | DType::Bool) => format!("{own}_{op}"),
            (&Inst::Compare(op, a, b), DType::U32) => {
                let [a, b] = [a, b].map(|value| format!("vi_xor({}, vi_splat(INT32_MIN))", name(value)));
                return Some(format!("vi_{op}({a}, {b})"));
            }
            (Inst::Compare(op, ..), _) if is_int32 || matches!(operand, DType::F32 | DType::I64) => {
                format!("{of_operand}_{op}")
            }
            (Inst::Select(..), _) if dtype != DType::F64 => format!("{own}_select"),
            (Inst::Fma(..), DType::F32 | DType::F64) => format!("{own}_fma"),
            (Inst::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul | BinaryOp::Div), ..), DType::F64) => {
                format!("vd_{op}")
            }
            (Inst::Binary(op @ (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Min | BinaryOp::Max), ..), DType::I64) => {
                format!("vl_{op}")
            }
            (Inst::Dot(op, ..), _) => format!("vi_dot_{op}"),
            (&Inst::Convert(a), _) => return self.convert(a, operand, dtype),
            (&Inst::Bitcast(a), _) if own == "vi" && of_operand == "vi" => return Some(wrapped(dtype, name(a))),
            (&Inst::Bitcast(a), _) if dtype == operand => return Some(name(a)),
            (Inst::Bitcast(_), _) if dtype.bits() == 32 => format!("{own}_from_bits"),
            (Inst::Horizontal(ReduceOp::Sum, _), DType::F32) => "vf_sum".into(),
            (&Inst::Horizontal(ReduceOp::Sum, a), DType::I32) => match self.definitions.get(&a)? {
                &&Inst::Convert(mask) if self.kernel.ty(mask).dtype == DType::Bool => {
                    return Some(self.apply("vm_count", &[mask]));
                }
                _ => "vi_sum".into(),
            },
            (Inst::Horizontal(ReduceOp::Min, _), DType::F32 | DType::I32) => format!("{own}_least"),
            (Inst::Horizontal(ReduceOp::Max, _), DType::F32 | DType::I32) => format!("{own}_greatest"),
            (Inst::Compress(..), _) => "vi_compress".into(),
            _ => return None,
        };
        Some(self.apply(&function, &inst.operands()))
    }

    /// A minimum or a maximum in which any NaN wins, or in which it loses to a constant.
    fn even_extreme(&self, inst: &Inst) -> Option<String> {
        let constant = |vector: Value| {
            let &Inst::Splat(scalar) = self.definition(vector)? else { return None };
            let &Inst::Const(value) = self.definition(scalar)? else { return None };
            Some(value.to_f64()).filter(|value| !value.is_nan())
        };
        // These calls take -0 for less than 0, where the instruction gives the second of two that are equal.
        let is_clear =
            |vector, may_be_zero: bool| constant(vector).is_some_and(|x| x != 0.0 || (may_be_zero && x.to_bits() == 0));
        match *inst {
            Inst::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) if is_clear(a, op == BinaryOp::Min) => {
                Some(self.apply(&format!("vf_{op}_or_nan"), &[b, a]))
            }
            Inst::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) if is_clear(b, op == BinaryOp::Max) => {
                Some(self.apply(&format!("vf_{op}_number"), &[a, b]))
            }
            Inst::Select(is_nan, x, extreme) => {
                let &Inst::Binary(op @ (BinaryOp::Min | BinaryOp::Max), a, b) = self.definition(extreme)? else {
                    return None;
                };
                (a == x && *self.definition(is_nan)? == Inst::Compare(CompareOp::NotEqual, x, x))
                    .then(|| self.apply(&format!("vf_{op}_or_nan"), &[a, b]))
            }
            _ => None,
        }
    }

    /// One call for adding all the products of two vectors' bytes to a scalar.
    pub fn sum_of_dots(&self, inst: &Inst) -> Option<String> {
        let &Inst::Binary(BinaryOp::Add, x, y) = inst else { return None };
        [(x, y), (y, x)].into_iter().find_map(|(sum, part)| {
            let &Inst::Horizontal(ReduceOp::Sum, dots) = self.definition(part)? else { return None };
            let &Inst::Dot(DotOp::I8, a, b, start) = self.definition(dots)? else { return None };
            (self.ranges[start.position()] == Range { low: 0, high: 0 })
                .then(|| self.apply("i32_add_dots", &[a, b, sum]))
        })
    }

    /// The vector of which a value has one lane in all its own.
    fn spread_lane(&self, value: Value) -> Option<(Value, usize)> {
        let &Inst::Splat(scalar) = self.definition(value)? else { return None };
        if let &Inst::Lane(vector, lane) = self.definition(scalar)? { Some((vector, lane)) } else { None }
    }

    fn integer(&self, op: BinaryOp, a: Value, b: Value, dtype: DType) -> Option<String> {
        use BinaryOp::*;
        let plain = self.apply(&format!("vi_{op}"), &[a, b]);
        Some(match (op, self.definitions.get(&a)) {
            (Add, Some(&&Inst::Binary(Mul, x, y))) if self.fits(x, DType::I16) && self.fits(y, DType::I16) => {
                wrapped(dtype, self.apply("vi_short_fma", &[x, y, b]))
            }
            (Add | Sub | Mul | ShiftLeft, _) => wrapped(dtype, plain),
            (ShiftRight, _) if dtype == DType::U32 => self.apply("vi_shr_unsigned", &[a, b]),
            (Min | Max | Div, _) if dtype != DType::U32 => plain,
            (And | Or | Xor | ShiftRight | MulHigh | MulQ31, _) => plain,
            _ => return None,
        })
    }

    fn truncated(&self, float: Value) -> String {
        match self.definitions.get(&float) {
            Some(&&Inst::Unary(UnaryOp::RoundEven, unrounded)) => self.apply("vi_nearest", &[unrounded]),
            _ => self.apply("vi_from_vf", &[float]),
        }
    }

    /// The function and the vector for a store, which is the `plain` one unless it can saturate.
    pub fn store(&self, plain: String, value: Value) -> (String, String) {
        match self.saturating(value).filter(|_| !plain.ends_with("masked")) {
            Some(vector) => (format!("vi_store_saturated_{}", self.kernel.ty(value).dtype), vector),
            None => (plain, self.stored(value)),
        }
    }

    /// A vector for a store, which takes only the low bits of a narrow integer.
    fn stored(&self, value: Value) -> String {
        let dtype = self.kernel.ty(value).dtype;
        match self.definitions.get(&value).filter(|_| dtype.is_integer() && dtype.bytes() < 4) {
            _ if dtype == DType::Bool => format!("vi_select({}, vi_splat(1), vi_splat(0))", name(value)),
            Some(&&Inst::Convert(a)) if self.kernel.ty(a).dtype == DType::F32 => self.truncated(a),
            Some(&&Inst::Convert(a)) if self.kernel.ty(a).dtype == DType::I32 => name(a),
            _ => name(value),
        }
    }

    /// If a byte is an `i32` that was clamped to the top of its type, a vector that saturates to it.
    fn saturating(&self, value: Value) -> Option<String> {
        let dtype = self.kernel.ty(value).dtype;
        let (&&Inst::Convert(wide), DType::I8 | DType::U8) = (self.definitions.get(&value)?, dtype) else {
            return None;
        };
        let unclamped = |value: Value, op: BinaryOp, end: i128| match self.definitions.get(&value) {
            Some(&&Inst::Binary(own, bound, x)) if own == op => {
                (self.ranges[bound.position()] == Range { low: end, high: end }).then_some(x)
            }
            _ => None,
        };
        let Range { low, high } = Range::of(dtype);
        let is_exact = self.kernel.ty(wide).dtype == DType::I32 && self.fits(wide, dtype);
        let above = unclamped(wide, BinaryOp::Min, high).filter(|_| is_exact)?;
        Some(name(unclamped(above, BinaryOp::Max, low).unwrap_or(above)))
    }

    fn convert(&self, a: Value, from: DType, to: DType) -> Option<String> {
        let (own, of_operand, operand) = (type_name(to), type_name(from), name(a));
        Some(match (from, to) {
            (DType::F16, DType::F32) => format!("vf_from_f16({operand})"),
            (DType::F32, DType::F16) => format!("vi_f16_from_vf({operand})"),
            (DType::BF16, DType::F32) => format!("vf_from_bits(vi_shl({operand}, vi_splat(16)))"),
            (DType::I64, _) if to.is_integer() => wrapped(to, format!("vi_from_vl({operand})")),
            (_, DType::I64) if from.is_integer() && from != DType::U32 => format!("vl_from_vi({operand})"),
            _ if [from, to].iter().any(|own| own.is_half() || own.bytes() == 8) => return None,
            (DType::Bool, _) => format!("{own}_select({operand}, {own}_splat(1), {own}_splat(0))"),
            (_, DType::Bool) => format!("{of_operand}_ne({operand}, {of_operand}_splat(0))"),
            (DType::U32, DType::F32) | (DType::F32, DType::U32) => return None,
            (_, DType::F32) => format!("vf_from_vi({operand})"),
            // Even a NaN must give a value of the type, which may index a table.
            (DType::F32, _) => wrapped(to, self.truncated(a)),
            _ if self.fits(a, to) => operand,
            _ => wrapped(to, operand),
        })
    }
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
