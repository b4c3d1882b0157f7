//! Exponentials, logarithms, reciprocals and roots in fixed point. Each number has some `whole_bits`, and the rest of
//! its word is a sign and a fraction.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, SQRT_2};

use tosac_middle::tosa::{Binary, Unary};

use super::term::{Operand, Term};

/// The size of a number. A term holds either in 32 bits.
#[derive(Clone, Copy, PartialEq)]
pub struct Word {
    bits: i32,
}

impl Word {
    pub const NARROW: Self = Self { bits: 16 };
    pub const WIDE: Self = Self { bits: 32 };

    /// The fraction nearest to 1.
    fn one(self) -> i32 {
        i32::MAX >> (32 - self.bits)
    }

    fn fixed(self, real: f64, whole_bits: i32) -> i32 {
        (real * 2f64.powi(self.bits - 1 - whole_bits)).round() as i32
    }

    fn times(self, x: Term, y: impl Operand) -> Term {
        if self == Self::WIDE { x.times(y) } else { (x * y + (1 << 14)) >> 15 }
    }

    fn doubled(self, x: Term, shift: i32) -> Term {
        if self == Self::WIDE { x.doubled(shift) } else { (x << shift).saturated_to_16_bits() }
    }

    /// `exp(x)` for `x <= 0`: a series for its part within a quarter, and a factor for each higher bit.
    pub fn exp_of_negative(self, x: Term, whole_bits: i32) -> Term {
        let quarter = self.fixed(0.25, whole_bits);
        let part = (x & (quarter - 1)) - quarter;
        let mut result = self.exp_near_an_eighth(part << whole_bits);
        for power in -2..whole_bits.min(5) {
            let is_set = ((part - x) & (quarter << (power + 2))).at_least(1);
            result = is_set.select(self.times(result, self.fixed((-2f64.powi(power)).exp(), 0)), result);
        }
        if whole_bits > 5 {
            result = x.at_least(self.fixed(-32.0, whole_bits)).select(result, 0);
        }
        x.binary(Binary::Equal, 0).select(self.one(), result)
    }

    /// Taylor's series to the fourth power, about -1/8.
    fn exp_near_an_eighth(self, x: Term) -> Term {
        let (step, at_centre) = (x + self.fixed(0.125, 0), self.fixed((-0.125f64).exp(), 0));
        let square = self.times(step, step);
        let higher = self.times(square, square).shifted_away(2) + self.times(square, step);
        let higher = self.times(higher, self.fixed(1.0 / 3.0, 0));
        let sum = self.times(step + (higher + square).shifted_away(1), at_centre) + at_centre;
        if self == Self::WIDE { sum } else { sum.saturated_to_16_bits() }
    }

    /// `2 / (1 + x)` for a fraction `x >= 0`, with two whole bits, by three steps of Newton's method.
    fn twice_inverse_of_one_plus(self, x: Term) -> Term {
        let (divisor, one) = ((x >> 1) + self.fixed(0.5, 0), x.like(self.fixed(1.0, 2)));
        let guess = self.times(divisor, self.fixed(-32.0 / 17.0, 2)) + self.fixed(48.0 / 17.0, 2);
        (0..3).fold(guess, |guess, _| guess + (self.times(guess, one - self.times(divisor, guess)) << 2))
    }

    fn inverse_of_one_plus(self, x: Term) -> Term {
        self.doubled(self.twice_inverse_of_one_plus(x), 1)
    }

    /// `1 / (1 + exp(-x))`.
    pub fn logistic(self, x: Term, whole_bits: i32) -> Term {
        let above = self.inverse_of_one_plus(self.exp_of_negative(-x.unary(Unary::Abs), whole_bits));
        x.at_least(1).select(above, x.at_least(0).select(self.fixed(0.5, 0), x.like(self.one()) - above))
    }

    pub fn tanh(self, x: Term, whole_bits: i32) -> Term {
        let decay = self.exp_of_negative(-x.unary(Unary::Abs), whole_bits + 1);
        let above = self.doubled(self.twice_inverse_of_one_plus(decay) - self.fixed(1.0, 2), 2);
        x.at_least(1).select(above, x.at_least(0).select(0, -above))
    }
}

// The functions from here on have only the wide form.

const ONE: i32 = i32::MAX;

fn fixed(real: f64, whole_bits: i32) -> i32 {
    Word::WIDE.fixed(real, whole_bits)
}

/// The fraction and the number of bits to shift it right by, which together are `1 / x`, for `x > 0`.
pub fn reciprocal(x: Term, whole_bits: i32) -> (Term, Term) {
    let headroom = x.unary(Unary::Clz);
    (Word::WIDE.inverse_of_one_plus((x << headroom) & ONE), x.like(whole_bits) - headroom)
}

/// `log(x)` for `x >= 1`, with `result_bits` whole bits. Powers of `sqrt(2)` bring `x` near to `2^(-1/4)`, where a
/// ratio of polynomials serves.
pub fn log<'a>(x: Term<'a>, whole_bits: Term<'a>, result_bits: i32) -> Term<'a> {
    let (sum_bits, root, half_root) = (result_bits + 1, SQRT_2.sqrt(), fixed(FRAC_1_SQRT_2, 0));
    let (headroom, quarter) = (x.unary(Unary::Clz) - 1, fixed(0.25, sum_bits));
    let normal = x << headroom;
    // Dividing by `sqrt(2)` frees a bit of a number in the lower part of its octave.
    let is_low = x.times(half_root).unary(Unary::Clz).at_least(headroom + 2);
    let near = normal.times(half_root).doubled(1).binary(Binary::Minimum, is_low.select(ONE, normal));
    let power = ((whole_bits - headroom) << (31 - sum_bits)) - is_low.select(3 * quarter, quarter);

    let centre = fixed(1.0 / root, 0);
    let (mean, step) = ((near >> 1) + (centre / 2 + 1), (near - centre) * 2);
    let square = step.times(step);
    let numerator = step.times(near) + step.times(square).times(fixed(11.0 / 240.0 * root, 0));
    let factor = step + square.times(fixed(root / 20.0, 0)) + fixed(2.0 / root - root, 0);
    let inverse = Word::WIDE.inverse_of_one_plus(mean.times(factor) + step.times(fixed(root / 4.0, 0)));
    (power.times(fixed(LN_2, 0)) + numerator.shifted_away(sum_bits).times(inverse)).doubled(1)
}

/// The fraction and the exponent of `1 / sqrt(x)` for an integer, by five steps of Newton's method.
pub fn inverse_root(x: Term) -> (Term, Term) {
    let pairs = ((x.unary(Unary::Clz) - 1) >> 1) - 1;
    let normal = pairs.at_least(0).select(x << (pairs * 2), x >> 2);
    let half = (normal >> 1).shifted_away(1);
    let root = (0..5).fold(x.like(fixed(1.0, 3)), |guess, _| {
        let cube = guess.times(guess).times(guess).doubled(6);
        (guess.times(fixed(1.5, 3)) - half.times(cube)).doubled(3)
    });
    let (fraction, exponent) = (root.times(fixed(0.5f64.sqrt(), 0)), pairs - 11);
    let is_over_one = x.at_least(2);
    (is_over_one.select(fraction << exponent.clamp(0, 31), ONE), is_over_one.select(exponent.clamp(-31, 0), 0))
}

/// The greatest integer that fits these whole bits after a left shift.
pub fn input_radius(whole_bits: i32, left_shift: i32) -> i32 {
    (f64::from((1 << whole_bits) - 1) * 2f64.powi(31 - whole_bits - left_shift)) as i32
}
