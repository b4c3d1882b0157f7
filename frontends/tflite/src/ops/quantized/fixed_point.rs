//! Exponentials, reciprocals and roots in 32-bit fixed point. A number has 31 bits of fraction, less its `whole_bits`.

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

/// `1 / (1 + exp(-x))`.
pub fn logistic(x: Term, whole_bits: i32) -> Term {
    let above = twice_inverse_of_one_plus(exp_of_negative(-x.unary(Unary::Abs), whole_bits)).doubled(1);
    x.at_least(1).select(above, x.at_least(0).select(fixed(0.5, 0), x.like(ONE) - above))
}

pub fn tanh(x: Term, whole_bits: i32) -> Term {
    let decay = exp_of_negative(-x.unary(Unary::Abs), whole_bits + 1);
    let above = (twice_inverse_of_one_plus(decay) - fixed(1.0, 2)).doubled(2);
    x.at_least(1).select(above, x.at_least(0).select(0, -above))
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
