//! Exponentials and reciprocals in 32-bit fixed point. A number has 31 bits of fraction, less its `whole_bits`.

use tosac_middle::tosa::{Binary, Unary};

use super::term::Term;

/// The fraction nearest to 1.
const ONE: i32 = i32::MAX;

fn fixed(real: f64, whole_bits: i32) -> i32 {
    (real * 2f64.powi(31 - whole_bits)).round() as i32
}

/// `exp(x)` for `x <= 0`: a series for its part within a quarter, and a factor for each higher bit.
pub fn exp_of_negative(x: Term, whole_bits: i32) -> Term {
    let quarter = fixed(0.25, whole_bits);
    let part = (x & (quarter - 1)) - quarter;
    let mut result = exp_near_an_eighth(part << whole_bits);
    for power in -2..whole_bits.min(5) {
        let is_set = ((part - x) & (quarter << (power + 2))).at_least(1);
        result = is_set.select(result.times(fixed((-2f64.powi(power)).exp(), 0)), result);
    }
    x.binary(Binary::Equal, 0).select(ONE, result)
}

/// Taylor's series to the fourth power, about -1/8.
fn exp_near_an_eighth(x: Term) -> Term {
    let (step, at_centre) = (x + fixed(0.125, 0), fixed((-0.125f64).exp(), 0));
    let square = step.times(step);
    let higher = (square.times(square).shifted_away(2) + square.times(step)).times(fixed(1.0 / 3.0, 0));
    (step + (higher + square).shifted_away(1)).times(at_centre) + at_centre
}

/// `2 / (1 + x)` for a fraction `x >= 0`, with two whole bits, by three steps of Newton's method.
fn twice_inverse_of_one_plus(x: Term) -> Term {
    let divisor = (x >> 1) + fixed(0.5, 0);
    let guess = divisor.times(fixed(-32.0 / 17.0, 2)) + fixed(48.0 / 17.0, 2);
    (0..3).fold(guess, |guess, _| guess + (guess.times(x.like(fixed(1.0, 2)) - divisor.times(guess)) << 2))
}

/// The fraction and the number of bits to shift it right by, which together are `1 / x`, for `x > 0`.
pub fn reciprocal(x: Term, whole_bits: i32) -> (Term, Term) {
    let headroom = x.unary(Unary::Clz);
    (twice_inverse_of_one_plus((x << headroom) & ONE).doubled(1), x.like(whole_bits) - headroom)
}

/// The greatest integer that fits these whole bits after a left shift.
pub fn input_radius(whole_bits: i32, left_shift: i32) -> i32 {
    (f64::from((1 << whole_bits) - 1) * 2f64.powi(31 - whole_bits - left_shift)) as i32
}
