//! The hyperbolic functions but `tanh`, and their inverses, in forms that neither cancel nor overflow.

use std::f32::consts::LN_2;

use super::exponential::{LN_2_HIGH, LN_2_LOW, exp_reducing};
use super::logarithm::log1p;
use super::term::Term;

/// `(sinh(x) - x) / x^3` in `x^2`, for `|x| <= 1`.
const SINH_TAIL: [f32; 3] = [1.666_671_8e-1, 8.330_211e-3, 2.037_740_5e-4];
/// From here on, `x^2 + 1` is `x^2`.
const FAR: f32 = 1e9;

/// `exp(x) / 2` and `exp(-x) / 2` for `x >= 0`. The first is finite a little further than `exp(x)` is.
fn half_exponentials(x: Term) -> (Term, Term) {
    let x = x.at_most(89.6);
    let rising = exp_reducing(x - LN_2, |n| (n + 1.0).fma(-LN_2_LOW, (n + 1.0).fma(-LN_2_HIGH, x)));
    (rising, x.like(0.25) / rising.at_most(FAR))
}

/// Within 3 ULP.
pub(super) fn sinh(x: Term) -> Term {
    let (magnitude, square) = (x.abs(), x * x);
    let (rising, falling) = half_exponentials(magnitude);
    let near = square.polynomial(&SINH_TAIL).fma(square * magnitude, magnitude);
    magnitude.lt(1.0).select(near, rising - falling).flip_sign(x.sign_bit())
}

/// Within 3 ULP.
pub(super) fn cosh(x: Term) -> Term {
    let (rising, falling) = half_exponentials(x.abs());
    rising + falling
}

/// `log(1 + excess)`, or `log(2 * x)` where `excess` would be `2 * x` or overflow.
fn log_of_excess<'a>(x: Term<'a>, excess: Term<'a>) -> Term<'a> {
    let is_near = x.lt(FAR);
    log1p(is_near.select(excess, x)) + is_near.select(x.like(0.0), LN_2)
}

/// Within 3 ULP, plus what a division errs beyond rounding.
pub(super) fn asinh(x: Term) -> Term {
    let (magnitude, square) = (x.abs(), x * x);
    log_of_excess(magnitude, magnitude + square / ((square + 1.0).sqrt() + 1.0)).flip_sign(x.sign_bit())
}

/// Within 3 ULP.
pub(super) fn acosh(x: Term) -> Term {
    let above = x - 1.0;
    x.lt(1.0).select(x.like(f32::NAN), log_of_excess(x, above + above.fma(above, above + above).sqrt()))
}

/// Within 3 ULP, plus what a division errs beyond rounding.
pub(super) fn atanh(x: Term) -> Term {
    let magnitude = x.abs();
    let (double, is_small) = (magnitude + magnitude, magnitude.lt(0.5));
    let quotient = is_small.select(double * magnitude, double) / (x.like(1.0) - magnitude);
    let inside = log1p(is_small.select(double + quotient, quotient)) * 0.5;
    let at_edge = magnitude.eq(1.0).select(x.like(f32::INFINITY), f32::NAN);
    magnitude.lt(1.0).select(inside, at_edge).flip_sign(x.sign_bit())
}
