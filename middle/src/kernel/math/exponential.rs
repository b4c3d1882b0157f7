//! The exponential, and the functions built on it. All reduce their argument to `n * ln 2 + r`.

use std::f32::consts::{LN_2, LOG2_E};

use super::term::Term;
use crate::scalar::UnaryOp;

/// Adding this rounds to a whole number, which the low bits of the sum then hold.
pub(super) const ROUNDER: f32 = 12_582_912.0;
/// `ln 2` in two parts. The first has few digits, so its multiples are exact.
pub(super) const LN_2_HIGH: f32 = 355.0 / 512.0;
pub(super) const LN_2_LOW: f32 = -2.121_944_4e-4;
/// Beyond these, `exp` is 0 or infinite.
pub(super) const EXP_RANGE: [f32; 2] = [-104.0, 89.0];

/// `(exp(r) - 1 - r) / r^2` for `|r| <= ln 2 / 2`.
const EXP_TAIL: [f32; 5] = [4.999_999_7e-1, 1.666_654_6e-1, 4.166_743_5e-2, 8.366_263e-3, 1.387_066_3e-3];
/// `ln(erfc(x)) / x + 1` for `0 <= x <= 4`, fitted for the error that it causes in `erf`.
const LOG_ERFC: [f32; 8] = [
    -1.283_792_1e-1,
    -6.366_164e-1,
    -1.028_149_8e-1,
    1.932_327_4e-2,
    -2.078_209e-4,
    -1.250_280_2e-3,
    3.804_982_7e-4,
    -4.064_131e-5,
];

/// The `n` nearest to `x / ln 2`, and bits whose lowest nine hold `n + bias`.
pub(super) fn doublings(x: Term, bias: f32) -> (Term, Term) {
    let rounded = x.fma(LOG2_E, ROUNDER + bias);
    (rounded - (ROUNDER + bias), rounded.bits())
}

pub(super) fn power_of_two(biased_exponent: Term) -> Term {
    (biased_exponent << 23).float_from_bits()
}

fn exp_near_zero(r: Term) -> Term {
    r.polynomial(&EXP_TAIL).fma(r, 1.0).fma(r, 1.0)
}

/// Within 2 ULP.
pub(super) fn exp(x: Term) -> Term {
    let x = x.at_least(EXP_RANGE[0]).at_most(EXP_RANGE[1]);
    exp_reducing(x, |n| n.fma(-LN_2_LOW, n.fma(-LN_2_HIGH, x)))
}

/// As [`exp`], for `x <= 0`, and with 0 for a result below 2^-126.
pub(super) fn exp_of_nonpositive(x: Term) -> Term {
    // At the bound the power of two is 0.
    let x = x.at_least(-88.0);
    let (n, exponent) = doublings(x, 127.0);
    exp_near_zero(n.fma(-LN_2_LOW, n.fma(-LN_2_HIGH, x))) * power_of_two(exponent)
}

/// The exponential of a number near `x`, which lies in [`EXP_RANGE`]. `remainder` takes `n * ln 2` from it.
pub(super) fn exp_reducing<'a>(x: Term<'a>, remainder: impl FnOnce(Term<'a>) -> Term<'a>) -> Term<'a> {
    // Two factors reach both ends of the range, where one would leave it.
    let (n, exponents) = doublings(x, 254.0);
    let half = exponents >> 1;
    exp_near_zero(remainder(n)) * power_of_two(half) * power_of_two(exponents - half)
}

/// Within 3 ULP, plus what a division errs beyond rounding.
pub(super) fn sigmoid(x: Term) -> Term {
    // At the upper bound the power of two is infinite, which gives 0.
    let y = (-x).at_least(-87.0).at_most(EXP_RANGE[1]);
    let (n, exponent) = doublings(y, 127.0);
    let r = n.fma(-LN_2_LOW, n.fma(-LN_2_HIGH, y));
    x.like(1.0) / exp_near_zero(r).fma(power_of_two(exponent), 1.0)
}

/// `exp(y) - 1` for `-87 <= y <= 0`. Where `n` is large enough to make `r` inexact, `r` hardly matters.
fn exp_minus_one(y: Term) -> Term {
    let (n, exponent) = doublings(y, 127.0);
    let (r, scale) = (n.fma(-LN_2, y), power_of_two(exponent));
    r.polynomial(&EXP_TAIL).fma(r * r, r).fma(scale, scale - 1.0)
}

/// Within 3 ULP, plus what a division errs beyond rounding.
pub(super) fn tanh(x: Term) -> Term {
    let magnitude = x.abs();
    let below_one = exp_minus_one(magnitude.at_most(10.0) * -2.0);
    // The quotient may err, but the limit is exact.
    let quotient = x.like(9.1).lt(magnitude).select(x.like(1.0), (below_one / (below_one + 2.0)).abs());
    quotient.flip_sign(x.sign_bit())
}

/// `1 - exp(ln(erfc(x)))`, within 3 ULP.
pub(super) fn erf(x: Term) -> Term {
    let magnitude = x.abs().at_most(4.0);
    let log_erfc = magnitude.polynomial(&LOG_ERFC).fma(magnitude, -magnitude);
    exp_minus_one(log_erfc).abs().flip_sign(x.sign_bit())
}

/// Within 2 ULP, and exact for whole numbers.
pub(super) fn exp2(x: Term) -> Term {
    let x = x.at_least(-150.0).at_most(128.25);
    exp_reducing(x * LN_2, |n| (x - n) * LN_2)
}

/// Within 3 ULP.
pub(super) fn expm1(x: Term) -> Term {
    const SERIES: [f32; 7] = [1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0, 1.0 / 40320.0];
    let clamped = x.at_least(-20.0).at_most(EXP_RANGE[1]);
    // Half the power of two is finite wherever the result is.
    let (n, exponent) = doublings(clamped, 126.0);
    let (r, half_scale) = (n.fma(-LN_2_LOW, n.fma(-LN_2_HIGH, clamped)), power_of_two(exponent));
    let half = r.polynomial(&SERIES).fma(r * r, r).fma(half_scale, half_scale - 0.5);
    x.abs().lt(1e-10).select(x, half + half)
}

/// Vulkan's own is within `3 + 2|x|` ULP: a fortieth of a float16's last place, at worst.
pub(super) fn rough_exp(x: Term) -> Term {
    by_target(UnaryOp::Exp, x, 87.0)
}

pub(super) fn rough_exp2(x: Term) -> Term {
    by_target(UnaryOp::Exp2, x, 126.0)
}

pub(super) fn rough_sigmoid(x: Term) -> Term {
    x.like(1.0) / (rough_exp(-x) + 1.0)
}

/// The target promises nothing for a NaN or near the ends of the range, so its results there are not used.
fn by_target(op: UnaryOp, x: Term, limit: f32) -> Term {
    let beyond = x.lt(0.0).select(x.like(0.0), x * f32::INFINITY);
    x.abs().lt(limit).select(x.unary(op), beyond)
}
