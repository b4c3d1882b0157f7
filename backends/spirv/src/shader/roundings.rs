//! Which roundings of a kernel matter.
//!
//! A driver may fuse and regroup the float operations that are not `NoContraction`. That moves a result by a last
//! place, which is harmless unless something magnifies it. The mark is dear on MoltenVK, where it makes each sum and
//! product a call that is not optimised.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use tosac_middle::DType;
use tosac_middle::kernel::{Inst, Kernel, Stmt, Value};
use tosac_middle::scalar::{BinaryOp, ReduceOp, UnaryOp};

/// Regrouping with a constant outside these magnitudes could overflow, or lose a NaN, a zero's sign or a rounding.
const ORDINARY: RangeInclusive<f64> = 1.0 / 1_048_576.0..=1_048_576.0;

/// The values whose instructions must be computed as they are written.
pub(super) fn strict_values(kernel: &Kernel) -> HashSet<Value> {
    let mut survey = Survey { kernel, origins: HashMap::new(), cancelling: HashSet::new() };
    let definitions: Vec<_> = kernel.definitions().collect();
    let mut strict: HashSet<Value> = definitions.iter().filter_map(|&(value, inst)| survey.add(value, inst)).collect();
    // All that leads to a magnified value is magnified too.
    let mut magnified = HashSet::new();
    for &(value, inst) in definitions.iter().rev() {
        if magnified.contains(&value) || survey.magnifies(value, inst) {
            magnified.extend(inst.operands());
            strict.insert(value);
        }
    }
    &strict - &running_sums(kernel)
}

struct Survey<'a> {
    kernel: &'a Kernel,
    /// The instruction behind each value, past those that only move lanes.
    origins: HashMap<Value, &'a Inst>,
    /// Differences, and the sums that go on from them.
    cancelling: HashSet<Value>,
}

impl<'a> Survey<'a> {
    fn constant(&self, value: Value) -> Option<f64> {
        if let Inst::Const(constant) = self.origins[&value] { Some(constant.to_f64()) } else { None }
    }

    fn dtype(&self, value: Value) -> DType {
        self.kernel.ty(value).dtype
    }

    /// Gives the value back if it is strict for its own sake.
    fn add(&mut self, value: Value, inst: &'a Inst) -> Option<Value> {
        let origin = if let Inst::Splat(own) | Inst::Lane(own, _) = inst { self.origins[own] } else { inst };
        self.origins.insert(value, origin);
        let (dtype, operands) = (self.dtype(value), inst.operands());
        if !dtype.is_float() {
            return None;
        }
        let cancels = match *inst {
            Inst::Binary(BinaryOp::Sub, ..) | Inst::Unary(UnaryOp::Neg, _) => true,
            Inst::Binary(BinaryOp::Add, ..) | Inst::Splat(_) | Inst::Lane(..) | Inst::Join(_) => {
                operands.iter().any(|operand| self.cancelling.contains(operand))
            }
            Inst::Fma(.., addend) => self.cancelling.contains(&addend),
            _ => false,
        };
        self.cancelling.extend(cancels.then_some(value));
        let is_extreme = |&operand: &Value| self.constant(operand).is_some_and(|own| !ORDINARY.contains(&own.abs()));
        let is_strict = match *inst {
            // A driver would drop a rounding whose result is widened again.
            Inst::Convert(from) => {
                dtype.bits() < self.dtype(from).bits() || matches!(self.origins[&from], Inst::Convert(_))
            }
            _ if dtype.bits() < 32 || operands.iter().any(is_extreme) => true,
            // A range reduction takes away the parts of a constant in turn.
            Inst::Fma(_, factor, _) => self.constant(factor).is_some(),
            // Powers of two, and divisors, are applied in an order that stays in range.
            Inst::Binary(BinaryOp::Mul, ..) => operands.iter().any(|own| matches!(self.origins[own], Inst::Bitcast(_))),
            Inst::Binary(BinaryOp::Div, _, divisor) => {
                matches!(self.origins[&divisor], Inst::Binary(BinaryOp::Mul, ..))
            }
            _ => false,
        };
        is_strict.then_some(value)
    }

    /// Whether the last place of an operand can decide much of the result.
    fn magnifies(&self, value: Value, inst: &Inst) -> bool {
        let operands = inst.operands();
        if !operands.iter().any(|&operand| self.dtype(operand).is_float()) {
            return false;
        }
        match *inst {
            Inst::Binary(BinaryOp::Add | BinaryOp::Sub, ..) | Inst::Fma(..) => self.cancelling.contains(&value),
            Inst::Compare(..) | Inst::Bitcast(_) | Inst::Across(..) => true,
            // A maximum must equal one of the values when they are computed again, as in a softmax.
            Inst::Binary(BinaryOp::Min | BinaryOp::Max, a, b) => self.constant(a).or(self.constant(b)).is_none(),
            Inst::Horizontal(op, _) => matches!(op, ReduceOp::Min | ReduceOp::Max),
            _ => rounds_to_whole(self.kernel, value, inst),
        }
    }
}

fn rounds_to_whole(kernel: &Kernel, value: Value, inst: &Inst) -> bool {
    match *inst {
        Inst::Unary(op, _) => matches!(op, UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::RoundEven),
        Inst::Convert(source) => kernel.ty(value).dtype.is_integer() && kernel.ty(source).dtype.is_float(),
        _ => false,
    }
}

/// The float32 results of `fma` that add to a variable, and go back into it. A driver that splits one may
/// fuse it again only if it is not strict.
fn running_sums(kernel: &Kernel) -> HashSet<Value> {
    let (mut read_from, mut added_to, mut sums) = (HashMap::new(), HashMap::new(), HashSet::new());
    kernel.visit(&mut |stmt| match *stmt {
        Stmt::Let(value, Inst::Get(variable)) => drop(read_from.insert(value, variable)),
        Stmt::Let(value, Inst::Fma(.., addend)) if kernel.ty(value).dtype == DType::F32 => {
            added_to.extend(read_from.get(&addend).map(|&variable| (value, variable)));
        }
        Stmt::Set(variable, value) if added_to.get(&value) == Some(&variable) => drop(sums.insert(value)),
        _ => {}
    });
    sums
}

/// The float32 quotients that lead to a rounding to a whole number, where an error in the last place becomes one of 1.
pub(super) fn rounded_quotients(kernel: &Kernel) -> HashSet<Value> {
    let (mut is_rounded, mut quotients) = (vec![false; kernel.values.len()], HashSet::new());
    for (value, inst) in Vec::from_iter(kernel.definitions()).into_iter().rev() {
        if rounds_to_whole(kernel, value, inst) || is_rounded[value.position()] {
            inst.operands().into_iter().for_each(|operand| is_rounded[operand.position()] = true);
            if matches!(inst, Inst::Binary(BinaryOp::Div, ..)) && kernel.ty(value).dtype == DType::F32 {
                quotients.insert(value);
            }
        }
    }
    quotients
}
