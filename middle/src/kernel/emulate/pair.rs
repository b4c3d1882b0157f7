//! The 64-bit integers, as two `u32` halves.

use crate::kernel::term::Term;
use crate::scalar::{BinaryOp, CompareOp, UnaryOp};
use crate::{DType, Index};

const TWO_TO_32: f32 = 4_294_967_296.0;

#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub low: Term<'a>,
    pub high: Term<'a>,
    pub is_signed: bool,
}

/// Every bit is a copy of the top one.
fn sign_mask(word: Term) -> Term {
    (word.bitcast(DType::I32) >> 31).bits()
}

impl<'a> Pair<'a> {
    /// Extends a boolean, or an integer of at most 32 bits.
    pub fn extend(x: Term<'a>) -> Self {
        let (low, is_signed) = (x.convert(DType::U32), x.dtype().is_signed());
        Self { low, high: if is_signed { sign_mask(low) } else { low.like(0) }, is_signed }
    }

    /// Truncates a float32 or a float64. Each step is exact.
    pub fn truncate(x: Term<'a>) -> Self {
        let constant = |value: f32| x.like(value).convert(x.dtype());
        let high = (x.abs() * constant(TWO_TO_32.recip())).unary(UnaryOp::Floor);
        let low = x.abs() - high * constant(TWO_TO_32);
        let magnitude = Self { low: low.convert(DType::U32), high: high.convert(DType::U32), is_signed: true };
        magnitude.negate_if(x.lt(0))
    }

    pub fn halves(self) -> Vec<Term<'a>> {
        vec![self.low, self.high]
    }

    /// The nearest float32 or float64, rounded once.
    pub fn to_float(self, dtype: DType) -> Term<'a> {
        let magnitude = self.magnitude();
        let Self { low, high, .. } = magnitude;
        let rounded = if dtype == DType::F64 {
            high.convert(dtype) * low.like(TWO_TO_32).convert(dtype) + low.convert(dtype)
        } else {
            // The upper half's exponent tells how far to shift. The lowest bit stands for all that are lost.
            let exponent = high.convert(DType::F32).bits() >> 23;
            let excess = (exponent.binary(BinaryOp::Max, 126) - 126).binary(BinaryOp::Min, 32);
            let leading = magnitude.shift_right(excess);
            let is_inexact = leading.shift_left(excess).low.ne(low);
            (leading.low | is_inexact.convert(DType::U32)).convert(dtype) * ((excess + 127) << 23).float_from_bits()
        };
        self.is_negative().select(-rounded, rounded)
    }

    pub fn unary(self, op: UnaryOp) -> Option<Self> {
        match op {
            UnaryOp::Neg => Some(self.negate()),
            UnaryOp::Abs => Some(self.magnitude()),
            _ => None,
        }
    }

    /// A division loops, over an index of this unused id.
    pub fn binary(self, op: BinaryOp, other: Self, index_id: u32) -> Option<Self> {
        Some(match op {
            BinaryOp::Add => {
                let low = self.low + other.low;
                self.with(low, self.high + other.high + low.lt(other.low).convert(DType::U32))
            }
            BinaryOp::Sub => self.subtract(other),
            BinaryOp::Mul => self.multiply(other),
            BinaryOp::Div => self.divide(other, Index::new(index_id, 64)),
            BinaryOp::Min => self.or_else(self.compare(CompareOp::Less, other), other),
            BinaryOp::Max => self.or_else(other.compare(CompareOp::Less, self), other),
            BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => {
                self.with(self.low.binary(op, other.low), self.high.binary(op, other.high))
            }
            BinaryOp::ShiftLeft => self.shift_left(other.low),
            BinaryOp::ShiftRight => self.shift_right(other.low),
            _ => return None,
        })
    }

    pub fn compare(self, op: CompareOp, other: Self) -> Term<'a> {
        let by_high = if op == CompareOp::LessEqual { CompareOp::Less } else { op };
        let by_high = self.ordered_high().compare(by_high, other.ordered_high());
        self.high.eq(other.high).select(self.low.compare(op, other.low), by_high)
    }

    fn with(self, low: Term<'a>, high: Term<'a>) -> Self {
        Self { low, high, ..self }
    }

    fn ordered_high(self) -> Term<'a> {
        if self.is_signed { self.high.bitcast(DType::I32) } else { self.high }
    }

    fn is_negative(self) -> Term<'a> {
        self.ordered_high().lt(0)
    }

    /// This number where `condition` holds, and `other` elsewhere.
    fn or_else(self, condition: Term<'a>, other: Self) -> Self {
        self.with(condition.select(self.low, other.low), condition.select(self.high, other.high))
    }

    fn subtract(self, other: Self) -> Self {
        self.with(self.low - other.low, self.high - other.high - self.low.lt(other.low).convert(DType::U32))
    }

    fn negate(self) -> Self {
        let zero = self.low.like(0);
        self.with(zero, zero).subtract(self)
    }

    fn negate_if(self, condition: Term<'a>) -> Self {
        self.negate().or_else(condition, self)
    }

    fn magnitude(self) -> Self {
        if self.is_signed { Self { is_signed: false, ..self.negate_if(self.is_negative()) } } else { self }
    }

    fn multiply(self, other: Self) -> Self {
        let (a, b) = (self.low, other.low);
        let signed_carry = a.bitcast(DType::I32).binary(BinaryOp::MulHigh, b.bitcast(DType::I32)).bits();
        let carry = signed_carry + (sign_mask(a) & b) + (sign_mask(b) & a);
        self.with(a * b, carry + a * other.high + self.high * b)
    }

    /// Long division. The bits of the quotient come in as those of the dividend go out.
    fn divide(self, other: Self, index: Index) -> Self {
        let (dividend, divisor, zero) = (self.magnitude(), other.magnitude(), self.low.like(0));
        let step = |[low, high, rest_low, rest_high]: [Term<'a>; 4]| {
            let rest = dividend.with(rest_low << 1 | high >> 31, rest_high << 1 | rest_low >> 31);
            let fits = divisor.compare(CompareOp::LessEqual, rest);
            let rest = rest.subtract(divisor).or_else(fits, rest);
            [low << 1 | fits.convert(DType::U32), high << 1 | low >> 31, rest.low, rest.high]
        };
        let [low, high, ..] = Term::iterate(index, [dividend.low, dividend.high, zero, zero], step);
        self.with(low, high).negate_if(self.is_negative() ^ other.is_negative())
    }

    /// The bits that cross between the halves move in two steps, since no word shifts by 32.
    fn shift_left(self, amount: Term<'a>) -> Self {
        let within = amount & 31;
        let (low, crossing) = (self.low << within, self.low >> 1 >> (within ^ 31));
        self.with(low, self.high << within | crossing).or_else(amount.lt(32), self.with(low.like(0), low))
    }

    fn shift_right(self, amount: Term<'a>) -> Self {
        let (within, ordered) = (amount & 31, self.ordered_high());
        let (high, crossing) = ((ordered >> within.bitcast(ordered.dtype())).bits(), self.high << 1 << (within ^ 31));
        let fill = if self.is_signed { sign_mask(high) } else { high.like(0) };
        self.with(self.low >> within | crossing, high).or_else(amount.lt(32), self.with(high, fill))
    }
}
