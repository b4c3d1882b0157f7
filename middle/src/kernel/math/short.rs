//! The commonest activations in about half the steps, for results that need only the digits of a float16.

use std::f32::consts::LOG2_E;

use super::exponential::{EXP_RANGE, doublings, power_of_two};
use super::term::Term;

/// `2^f` for `|f| <= 1 / 2`, with a relative error of 1.1e-4.
const EXP2: [f32; 4] = [1.0, 0.693_282_95, 0.242_211_25, 0.055_009_03];
/// `erf(x) / x` by `x^2`. Past 2.92 it gives more than 1.
const ERF: [f32; 9] = [
    1.128_304_6,
    -3.755_452_7e-1,
    1.114_999_2e-1,
    -2.544_279_7e-2,
    4.379_522_5e-3,
    -5.453_759e-4,
    4.568_667e-5,
    -2.273_469_8e-6,
    5.030_531e-8,
];

/// Two factors of `exp(x)`, for `x` from -88 to 89. The second is 0 at one end, and infinite at the other.
fn factors(x: Term) -> (Term, Term) {
    let (n, exponent) = doublings(x, 127.0);
    (x.fma(LOG2_E, -n).polynomial(&EXP2), power_of_two(exponent))
}

pub(super) fn exp_of_nonpositive(x: Term) -> Term {
    let (fraction, power) = factors(x.at_least(-88.0));
    fraction * power
}

pub(super) fn sigmoid(x: Term) -> Term {
    let (fraction, power) = factors((-x).at_least(-87.0).at_most(EXP_RANGE[1]));
    x.like(1.0) / fraction.fma(power, 1.0)
}

pub(super) fn erf(x: Term) -> Term {
    ((x * x).polynomial(&ERF) * x).at_least(-1.0).at_most(1.0)
}
