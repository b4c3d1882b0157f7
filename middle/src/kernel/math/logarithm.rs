//! The logarithm, and the functions built on it.

use std::f32::consts::FRAC_1_SQRT_2;

use super::exponential::{EXP_RANGE, LN_2_HIGH, LN_2_LOW, exp, exp_reducing};
use super::term::Term;
use crate::DType;
use crate::scalar::UnaryOp;

/// `(ln(1 + f) - f) / f^2` for `sqrt(1/2) <= 1 + f <= sqrt(2)`.
const LOG_TAIL: [f32; 8] = [
    -4.999_999e-1,
    3.333_394_8e-1,
    -2.500_178_5e-1,
    1.996_213_6e-1,
    -1.656_996_9e-1,
    1.491_703_7e-1,
    -1.431_081e-1,
    8.741_004e-2,
];
/// The series of `(2 * atanh(s) - 2 * s) / s^3` in `s^2`.
const ATANH_TAIL: [f32; 5] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0];

/// `(e, m)` such that a positive, finite `x` is `2^e * m`, with `sqrt(1/2) <= m < sqrt(2)`.
fn exponent_and_mantissa(x: Term) -> (Term, Term) {
    let is_subnormal = x.lt(f32::MIN_POSITIVE);
    let offset = is_subnormal.select(x * 8_388_608.0, x).bits() - FRAC_1_SQRT_2.to_bits();
    let exponent = (offset.bitcast(DType::I32) >> 23).convert(DType::F32);
    let mantissa = ((offset & 0x007f_ffff) + FRAC_1_SQRT_2.to_bits()).float_from_bits();
    (is_subnormal.select(exponent - 23.0, exponent), mantissa)
}

/// Within 2 ULP.
pub(super) fn log(x: Term) -> Term {
    let (exponent, mantissa) = exponent_and_mantissa(x);
    let f = mantissa - 1.0;
    let log = exponent.fma(LN_2_HIGH, f.polynomial(&LOG_TAIL).fma(f * f, exponent * LN_2_LOW) + f);
    let of_nonpositive = x.eq(0.0).select(x.like(f32::NEG_INFINITY), f32::NAN);
    x.like(0.0).lt(x).select(x.lt(f32::INFINITY).select(log, x), of_nonpositive)
}

/// Within 2 ULP. What rounding takes from `1 + x` is added back.
pub(super) fn log1p(x: Term) -> Term {
    let sum = x + 1.0;
    let is_ordinary = x.like(0.0).lt(sum) & sum.lt(16_777_216.0);
    let lost = is_ordinary.select((x - (sum - 1.0)) / sum, 0.0);
    sum.eq(1.0).select(x, log(sum) + lost)
}

/// `log(1 + exp(x))`, within 4 ULP.
pub(super) fn softplus(x: Term) -> Term {
    x.at_least(0.0) + log1p(exp(-x.abs()))
}

/// The logarithm of a positive, finite `x` as a high half and the rest, to about 28 digits.
fn extended_log(x: Term) -> (Term, Term) {
    // ln(m) is 2 * atanh(s), where s = (m - 1) / (m + 1).
    let (exponent, mantissa) = exponent_and_mantissa(x);
    let (above, sum) = (mantissa - 1.0, mantissa + 1.0);
    let (inverse, sum_high) = (x.like(1.0) / sum, sum.high_half());
    let (s_high, sum_low) = ((above * inverse).high_half(), mantissa - (sum_high - 1.0));
    let s_low = (above - s_high * sum_high - s_high * sum_low) * inverse;
    let s = s_high + s_low;
    let square = s * s;
    let small = exponent.fma(LN_2_LOW, square.polynomial(&ATANH_TAIL).fma(square * s, s_low + s_low));
    let (whole, leading) = (exponent * LN_2_HIGH, s_high + s_high);
    let high = (whole + leading + small).high_half();
    (high, whole - high + leading + small)
}

/// Within 16 ULP.
pub(super) fn pow<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    // From this exponent on, the power of any base but 1 is 0 or infinite.
    const LARGE: f32 = 4_294_967_296.0;
    let (base, exponent) = (x.abs(), y.at_least(-LARGE).at_most(LARGE));
    let ((log_high, log_low), exponent_high) = (extended_log(base), exponent.high_half());
    let (high, low) = (exponent_high * log_high, (exponent - exponent_high).fma(log_high, exponent * log_low));
    let sum = high + low;
    let clamped = sum.at_least(EXP_RANGE[0]).at_most(EXP_RANGE[1]);
    let in_range = clamped.eq(sum);
    let (high, low) = (in_range.select(high, clamped), in_range.select(low, 0.0));
    let power = exp_reducing(clamped, |n| n.fma(-LN_2_HIGH, high) + n.fma(-LN_2_LOW, low));

    let (is_zero, is_infinite) = (base.eq(0.0), base.eq(f32::INFINITY));
    let limit = (is_zero ^ y.lt(0.0)).select(x.like(0.0), f32::INFINITY);
    let power = (is_zero | is_infinite).select(limit, power);
    let (floor, half) = (y.unary(UnaryOp::Floor), y * 0.5);
    let is_odd = floor.eq(y) & half.unary(UnaryOp::Floor).ne(half) & y.like(0.5).lt(y.abs());
    let power = power.flip_sign(is_odd.select(x.sign_bit(), 0));
    let is_undefined = (x.lt(0.0) & base.lt(f32::INFINITY) & floor.ne(y)) | x.ne(x) | y.ne(y);
    (y.eq(0.0) | x.eq(1.0)).select(x.like(1.0), is_undefined.select(x.like(f32::NAN), power))
}
