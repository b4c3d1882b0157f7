//! Kernel values with operators, so that an expansion reads as its formula.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use crate::kernel::{Inst, Stmt, Type, Value, Variable};
use crate::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use crate::{DType, Expr, Index, Scalar};

/// The kernel's tables of types, and the statements of one expansion.
pub(super) struct Emitter {
    pub values: Vec<Type>,
    pub variables: Vec<Type>,
    pub lanes: usize,
    pub stmts: Vec<Stmt>,
}

#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    emitter: &'a RefCell<Emitter>,
    value: Value,
}

/// A term, or a number that takes the type of the term beside it.
pub(super) trait Operand<'a> {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Operand<'a> for f32 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.emit(Inst::Const(self.into()), DType::F32)
    }
}

impl<'a> Operand<'a> for u32 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.emit(Inst::Const(Scalar::from_i64(other.dtype(), self.into())), other.dtype())
    }
}

macro_rules! operators {
    ($($name:ident $method:ident => $op:ident),*) => {
        $(impl<'a, T: Operand<'a>> $name<T> for Term<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        })*
    };
}
operators!(Add add => Add, Sub sub => Sub, Mul mul => Mul, Div div => Div, Shl shl => ShiftLeft, Shr shr => ShiftRight);
operators!(BitAnd bitand => And, BitOr bitor => Or, BitXor bitxor => Xor);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

const SIGN: u32 = 1 << 31;

impl<'a> Term<'a> {
    pub(super) fn new(emitter: &'a RefCell<Emitter>, value: Value) -> Self {
        Self { emitter, value }
    }

    pub(super) fn compute(emitter: &'a RefCell<Emitter>, inst: Inst, dtype: DType) -> Self {
        Self::new(emitter, Value::new(0)).emit(inst, dtype)
    }

    fn with<R>(self, work: impl FnOnce(&mut Emitter) -> R) -> R {
        work(&mut self.emitter.borrow_mut())
    }

    fn emit_lanes(self, inst: Inst, ty: Type) -> Self {
        let value = self.with(|emitter| {
            let value = Value::new(emitter.values.len());
            emitter.values.push(ty);
            emitter.stmts.push(Stmt::Let(value, inst));
            value
        });
        Self { value, ..self }
    }

    fn emit(self, inst: Inst, dtype: DType) -> Self {
        self.emit_lanes(inst, Type { dtype, lanes: self.with(|emitter| emitter.lanes) })
    }

    /// The last statement computes this term, and now defines `value` instead.
    pub(super) fn finish_as(self, value: Value) {
        self.with(|emitter| {
            if let Some(Stmt::Let(last, _)) = emitter.stmts.last_mut() {
                *last = value;
            }
        });
    }

    /// Gives `value` this term's type, and defines it as a copy.
    pub(super) fn copy_to(self, value: Value) {
        self.with(|emitter| {
            emitter.values[value.position()] = emitter.values[self.value.position()];
            emitter.stmts.push(Stmt::Let(value, Inst::Bitcast(self.value)));
        });
    }

    pub(super) fn value(self) -> Value {
        self.value
    }

    pub(super) fn dtype(self) -> DType {
        self.with(|emitter| emitter.values[self.value.position()].dtype)
    }

    pub(super) fn like(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    pub(super) fn unary(self, op: UnaryOp) -> Self {
        self.emit(Inst::Unary(op, self.value), self.dtype())
    }

    pub(super) fn binary(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        self.emit(Inst::Binary(op, self.value, self.like(other).value), self.dtype())
    }

    pub(super) fn compare(self, op: CompareOp, other: impl Operand<'a>) -> Self {
        self.emit(Inst::Compare(op, self.value, self.like(other).value), DType::Bool)
    }

    pub(super) fn eq(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Equal, other)
    }

    pub(super) fn ne(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::NotEqual, other)
    }

    pub(super) fn lt(self, other: impl Operand<'a>) -> Self {
        self.compare(CompareOp::Less, other)
    }

    pub(super) fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        self.emit(Inst::Select(self.value, if_true.value, if_true.like(if_false).value), if_true.dtype())
    }

    /// `self * factor + addend`.
    pub(super) fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        self.emit(Inst::Fma(self.value, self.like(factor).value, self.like(addend).value), DType::F32)
    }

    /// The coefficients start with the constant.
    pub(super) fn polynomial(self, coefficients: &[f32]) -> Self {
        let (highest, lower) = (coefficients[coefficients.len() - 1], &coefficients[..coefficients.len() - 1]);
        lower.iter().rev().fold(self.like(highest), |sum, &coefficient| sum.fma(self, coefficient))
    }

    pub(super) fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub(super) fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    /// A NaN stays, as for `at_most`.
    pub(super) fn at_least(self, bound: f32) -> Self {
        self.like(bound).binary(BinaryOp::Max, self)
    }

    pub(super) fn at_most(self, bound: f32) -> Self {
        self.like(bound).binary(BinaryOp::Min, self)
    }

    pub(super) fn convert(self, dtype: DType) -> Self {
        self.emit(Inst::Convert(self.value), dtype)
    }

    pub(super) fn bitcast(self, dtype: DType) -> Self {
        self.emit(Inst::Bitcast(self.value), dtype)
    }

    pub(super) fn bits(self) -> Self {
        self.bitcast(DType::U32)
    }

    pub(super) fn float_from_bits(self) -> Self {
        self.bitcast(DType::F32)
    }

    pub(super) fn sign_bit(self) -> Self {
        self.bits() & SIGN
    }

    /// Negates where the top bit of `bits` is set.
    pub(super) fn flip_sign(self, bits: Self) -> Self {
        (self.bits() ^ bits).float_from_bits()
    }

    /// The leading 12 digits, so that the product of two such halves is exact.
    pub(super) fn high_half(self) -> Self {
        (self.bits() & 0xffff_f000).float_from_bits()
    }

    /// The bits of any type, extended with zeros to the unsigned type `word`.
    pub(super) fn into_word(self, word: DType) -> Self {
        let dtype = self.dtype();
        if dtype == DType::Bool { self } else { self.bitcast(dtype.unsigned()) }.convert(word)
    }

    /// Undoes [`Self::into_word`].
    pub(super) fn word_as(self, dtype: DType) -> Self {
        if dtype == DType::Bool { self.convert(dtype) } else { self.convert(dtype.unsigned()).bitcast(dtype) }
    }

    pub(super) fn into_variable(self) -> Variable {
        self.with(|emitter| {
            let variable = Variable::new(emitter.variables.len());
            emitter.variables.push(emitter.values[self.value.position()]);
            emitter.stmts.push(Stmt::Set(variable, self.value));
            variable
        })
    }

    /// Applies `step` once for each value of a new index, in a loop.
    pub(super) fn iterate<const N: usize>(
        index: Index,
        initial: [Self; N],
        step: impl FnOnce([Self; N]) -> [Self; N],
    ) -> [Self; N] {
        let (first, variables) = (initial[0], initial.map(Self::into_variable));
        let current = || std::array::from_fn(|k| first.emit(Inst::Get(variables[k]), initial[k].dtype()));
        let start = first.with(|emitter| emitter.stmts.len());
        let next = step(current());
        first.with(|emitter| {
            let mut body = emitter.stmts.split_off(start);
            body.extend(variables.into_iter().zip(next).map(|(variable, next)| Stmt::Set(variable, next.value)));
            emitter.stmts.push(Stmt::For { index, start: Expr::ZERO, end: index.extent, body });
        });
        current()
    }

    /// The values of `usual`, or those that `rare` builds if any lane of this term reaches `limit` or is NaN.
    pub(super) fn unless_below<const N: usize>(
        self,
        limit: f32,
        usual: [Self; N],
        rare: impl FnOnce() -> [Self; N],
    ) -> [Self; N] {
        let scalar = |dtype| Type { dtype, lanes: 1 };
        let is_below = self.lt(limit);
        let mut all_below = is_below;
        if self.with(|emitter| emitter.lanes) > 1 {
            let marks = is_below.select(self.like(0.0), 1.0);
            let count = self.emit_lanes(Inst::Horizontal(ReduceOp::Sum, marks.value), scalar(DType::F32));
            let zero = self.emit_lanes(Inst::Const(0f32.into()), scalar(DType::F32));
            all_below = self.emit_lanes(Inst::Compare(CompareOp::Equal, count.value, zero.value), scalar(DType::Bool));
        }
        let variables = usual.map(Self::into_variable);
        let start = self.with(|emitter| emitter.stmts.len());
        for ((variable, usual), rare) in variables.into_iter().zip(usual).zip(rare()) {
            let chosen = is_below.select(usual, rare);
            self.with(|emitter| emitter.stmts.push(Stmt::Set(variable, chosen.value)));
        }
        self.with(|emitter| {
            let else_body = emitter.stmts.split_off(start);
            emitter.stmts.push(Stmt::If { condition: all_below.value, then_body: Vec::new(), else_body });
        });
        std::array::from_fn(|k| self.emit(Inst::Get(variables[k]), usual[k].dtype()))
    }
}
