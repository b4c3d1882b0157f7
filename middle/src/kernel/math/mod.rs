//! Replaces math functions by arithmetic that every target has, and that vectorises.
//!
//! Each function states its greatest error in units in the last place (ULP). The bounds hold whether or not
//! `Fma` is fused. NaN, infinities and signed zeros give what C gives. A result below the least normal
//! number may be flushed to zero.

mod angles;
mod exponential;
mod hyperbolic;
mod logarithm;
mod remainder;
mod short;
#[cfg(test)]
mod tests;
mod trigonometry;

use std::cell::RefCell;
use std::collections::HashSet;

use super::rewrite::rewrite;
use super::term::{self, Emitter, Term};
use super::{Builder, Inst, Kernel, Stmt, Value};
use crate::DType;
use crate::scalar::{BinaryOp, UnaryOp};

/// Expands the functions on `f32` and the count of leading zeros, and removes the values that nothing reads.
pub fn expand_math(kernel: &mut Kernel) {
    expand_with(kernel, function);
}

/// As [`expand_math`], for results that need only the digits of a float16. It leaves to the target `exp` and `exp2`
/// within the range of float32, and `sin` and `cos` within an eighth of a turn.
pub fn expand_rough_math(kernel: &mut Kernel) {
    expand_with(kernel, rough_function);
}

/// As [`expand_math`], with shorter formulas where they have the digits of a float16.
pub fn expand_short_math(kernel: &mut Kernel) {
    expand_with(kernel, |op| match op {
        UnaryOp::Sigmoid => Some(short::sigmoid),
        UnaryOp::Erf => Some(short::erf),
        _ => function(op),
    });
}

/// Which of the three expansions a target has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Math {
    Exact,
    Short,
    Rough,
}

type Functions = fn(UnaryOp) -> Option<fn(Term) -> Term>;

fn expand_with(kernel: &mut Kernel, function: Functions) {
    let clamped = nonpositive_values(kernel);
    rewrite(kernel, |emitter, stmt| match stmt {
        Stmt::Let(value, Inst::Unary(UnaryOp::Exp, x)) if clamped.contains(&x) => {
            exponential::exp_of_nonpositive(Term::new(emitter, x)).finish_as(value)
        }
        Stmt::Let(value, ref inst) => match expand(emitter, value, inst, function) {
            Some(result) => result.finish_as(value),
            None => emitter.borrow_mut().stmts.push(stmt),
        },
        _ => emitter.borrow_mut().stmts.push(stmt),
    });
}

/// The `f32` that are constants of at most 0, or have been clamped to one.
fn nonpositive_values(kernel: &Kernel) -> HashSet<Value> {
    let mut found = HashSet::new();
    kernel.visit(&mut |stmt| match *stmt {
        Stmt::Let(value, Inst::Const(own)) if own.dtype() == DType::F32 && own.to_f64() <= 0.0 => {
            found.insert(value);
        }
        Stmt::Let(value, Inst::Splat(bound) | Inst::Binary(BinaryOp::Min, bound, _)) if found.contains(&bound) => {
            found.insert(value);
        }
        _ => {}
    });
    found
}

impl Builder {
    /// The exponential of an `f32` that is at most 0, as in a softmax, in fewer steps than any other needs.
    pub fn exp_of_nonpositive(&mut self, x: Value, math: Math) -> Value {
        match math {
            Math::Exact => self.expansion(x, exponential::exp_of_nonpositive),
            Math::Short => self.expansion(x, short::exp_of_nonpositive),
            Math::Rough => self.unary(UnaryOp::Exp, x),
        }
    }
}

fn expand<'a>(emitter: &'a RefCell<Emitter>, value: Value, inst: &Inst, function: Functions) -> Option<Term<'a>> {
    let ty = emitter.borrow().values[value.position()];
    let term = |operand: Value| Term::new(emitter, operand);
    Some(match *inst {
        Inst::Unary(UnaryOp::Clz, x) => leading_zeros(term(x)),
        _ if ty.dtype != DType::F32 => return None,
        Inst::Unary(op, x) => function(op)?(term(x)),
        Inst::Binary(BinaryOp::Pow, x, y) => logarithm::pow(term(x), term(y)),
        Inst::Binary(BinaryOp::Fmod, x, y) => remainder::fmod(term(x), term(y)),
        Inst::Binary(BinaryOp::Atan2, y, x) => angles::atan2(term(y), term(x)),
        _ => return None,
    })
}

fn rough_function(op: UnaryOp) -> Option<fn(Term) -> Term> {
    Some(match op {
        UnaryOp::Exp => exponential::rough_exp,
        UnaryOp::Exp2 => exponential::rough_exp2,
        UnaryOp::Sigmoid => exponential::rough_sigmoid,
        UnaryOp::Sin => trigonometry::rough_sin,
        UnaryOp::Cos => trigonometry::rough_cos,
        _ => return function(op),
    })
}

fn function(op: UnaryOp) -> Option<fn(Term) -> Term> {
    Some(match op {
        UnaryOp::Exp => exponential::exp,
        UnaryOp::Exp2 => exponential::exp2,
        UnaryOp::Expm1 => exponential::expm1,
        UnaryOp::Sigmoid => exponential::sigmoid,
        UnaryOp::Tanh => exponential::tanh,
        UnaryOp::Erf => exponential::erf,
        UnaryOp::Log => logarithm::log,
        UnaryOp::Log1p => logarithm::log1p,
        UnaryOp::Softplus => logarithm::softplus,
        UnaryOp::Sin => trigonometry::sin,
        UnaryOp::Cos => trigonometry::cos,
        UnaryOp::Tan => trigonometry::tan,
        UnaryOp::Asin => angles::asin,
        UnaryOp::Acos => angles::acos,
        UnaryOp::Atan => angles::atan,
        UnaryOp::Sinh => hyperbolic::sinh,
        UnaryOp::Cosh => hyperbolic::cosh,
        UnaryOp::Asinh => hyperbolic::asinh,
        UnaryOp::Acosh => hyperbolic::acosh,
        UnaryOp::Atanh => hyperbolic::atanh,
        _ => return None,
    })
}

/// A binary search for the highest set bit, in any integer type.
fn leading_zeros(mut x: Term) -> Term {
    let bits = x.dtype().bits();
    let (mut count, is_negative) = (x.like(bits), x.lt(0));
    for width in (0..bits.ilog2()).rev().map(|level| 1u32 << level) {
        let high = x >> width;
        let is_set = high.ne(0);
        (x, count) = (is_set.select(high, x), is_set.select(count - width, count));
    }
    is_negative.select(x.like(0), count - x)
}
