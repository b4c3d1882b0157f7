//! Integer arithmetic on tensors, written with operators.

use std::cell::RefCell;

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Destination, Multiplier, Unary, Value, ops};
use tosac_middle::{DType, Error, Result, Tensor};

use super::scaling::rescale;

struct Context {
    b: RefCell<Builder>,
    /// After a failure, each operation gives its own operand.
    failure: RefCell<Option<Error>>,
}

#[derive(Clone, Copy)]
pub struct Term<'a> {
    context: &'a Context,
    pub value: Value,
}

/// Builds a formula of some values, which it sees as `i32`.
pub fn compute<const N: usize>(
    b: &mut Builder,
    values: [Value; N],
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Result<Value> {
    let context = Context { b: RefCell::new(std::mem::take(b)), failure: RefCell::default() };
    let result = formula(values.map(|value| Term { context: &context, value }.cast(DType::I32))).value;
    *b = context.b.into_inner();
    context.failure.into_inner().map_or(Ok(result), Err)
}

/// A term, or a constant.
pub trait Operand {
    fn beside(self, term: Term) -> Value;
}

impl Operand for Term<'_> {
    fn beside(self, _: Term) -> Value {
        self.value
    }
}

impl Operand for i32 {
    fn beside(self, term: Term) -> Value {
        term.context.b.borrow_mut().scalar(self)
    }
}

macro_rules! binary {
    ($($trait:ident::$method:ident => $op:ident),*) => {
        $(impl<T: Operand> std::ops::$trait<T> for Term<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        })*
    };
}
binary!(Add::add => Add, Sub::sub => Sub, Mul::mul => Mul, BitAnd::bitand => BitwiseAnd);
binary!(Shl::shl => LogicalLeftShift, Shr::shr => ArithmeticRightShift);

impl std::ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Negate)
    }
}

impl Term<'_> {
    /// Any other operation of the builder.
    pub fn then(self, build: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Self {
        let mut failure = self.context.failure.borrow_mut();
        if failure.is_none() {
            match build(&mut self.context.b.borrow_mut(), self.value) {
                Ok(value) => return Self { value, ..self },
                Err(error) => *failure = Some(error),
            }
        }
        self
    }

    pub fn like(self, constant: i32) -> Self {
        Self { value: constant.beside(self), ..self }
    }

    pub fn unary(self, op: Unary) -> Self {
        self.then(|b, x| b.unary(op, x))
    }

    pub fn binary(self, op: Binary, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.then(|b, x| b.binary(op, x, other))
    }

    pub fn cast(self, dtype: DType) -> Self {
        self.then(|b, x| b.cast(x, dtype))
    }

    pub fn clamp(self, min: i32, max: i32) -> Self {
        self.then(|b, x| b.clamp(x, min.into(), max.into()))
    }

    /// Adds the zero point, clamps and narrows.
    pub fn store(self, to: Destination) -> Self {
        (self + to.zero_point).clamp(to.min.to_i64() as i32, to.max.to_i64() as i32).cast(to.min.dtype())
    }

    pub fn saturated_to_16_bits(self) -> Self {
        self.clamp(i16::MIN.into(), i16::MAX.into())
    }

    pub fn wrapped_to_16_bits(self) -> Self {
        self.cast(DType::I16).cast(DType::I32)
    }

    pub fn at_least(self, other: impl Operand) -> Self {
        self.binary(Binary::GreaterEqual, other)
    }

    pub fn select(self, if_true: impl Operand, if_false: impl Operand) -> Self {
        let (if_true, if_false) = (if_true.beside(self), if_false.beside(self));
        self.then(|b, condition| b.select(condition, if_true, if_false))
    }

    pub fn sum(self, axis: usize) -> Self {
        self.then(|b, x| b.reduce(ReduceOp::Sum, x, &[axis], true))
    }

    /// The entry at each position.
    pub fn look_up(self, entries: &Tensor) -> Self {
        self.then(|b, x| ops::table(b, x, entries.clone())).cast(DType::I32)
    }

    /// The product of two fractions of 31 bits.
    pub fn times(self, other: impl Operand) -> Self {
        self.binary(Binary::MulQ31, other)
    }

    pub fn scaled(self, by: Multiplier) -> Self {
        self.then(|b, x| rescale(b, x.into(), &[by], Destination::of(DType::I32, 0)))
    }

    /// As [`Self::scaled`], by a multiplier that is computed.
    pub fn scaled_by(self, fraction: Self, exponent: Self) -> Self {
        let high = (self << exponent.clamp(0, 31)).times(fraction);
        exponent.at_least(0).select(high, (high + (high >> 31)).shifted_to_nearest(-exponent))
    }

    /// `self / 2^shift`, with ties upwards. The shift is positive.
    pub fn shifted_to_nearest(self, shift: impl Operand) -> Self {
        let shift = Self { value: shift.beside(self), ..self };
        let halves = self >> (shift - 1);
        halves - (halves >> 1)
    }

    /// `self / 2^shift`, with ties away from zero.
    pub fn shifted_away(self, shift: i32) -> Self {
        if shift == 0 { self } else { (self + (self >> 31)).shifted_to_nearest(shift) }
    }

    /// `self * 2^shift`, which saturates.
    pub fn doubled(self, shift: i32) -> Self {
        let most = i32::MAX >> shift;
        self.at_least(most + 1).select(i32::MAX, self.clamp(-most - 1, i32::MAX) << shift)
    }
}
