//! The sine, the cosine and the tangent, for any angle.

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2};

use super::exponential::ROUNDER;
use super::term::Term;
use crate::DType;
use crate::scalar::UnaryOp;

/// `pi / 2` in parts. The first has 12 digits and the next two 16, so their multiples up to 256 are exact.
const QUARTER_TURN: [f32; 4] = [1.570_800_8, -4.454_399_5e-6, -5.564_437_8e-11, 6.123_234e-17];
/// The angles that those multiples reach.
const MODERATE: f32 = 400.0;
/// The binary digits of `2 / pi`, from 32 before the point.
const TWO_OVER_PI: [u32; 8] =
    [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041, 0xfe51_63ab];
/// `(sin(r) - r) / r^3` and `(cos(r) - 1) / r^2` in `r^2`, for `|r| <= pi / 4`.
const SIN_TAIL: [f32; 3] = [-1.666_665_4e-1, 8.332_106e-3, -1.950_784_6e-4];
const COS_TAIL: [f32; 4] = [-0.5, 4.166_664_6e-2, -1.388_730_4e-3, 2.443_12e-5];
/// `(tan(r) - r) / r^3` likewise.
const TAN_TAIL: [f32; 7] =
    [3.333_335e-1, 1.333_265_2e-1, 5.406_138_3e-2, 2.127_437_5e-2, 1.085_667_2e-2, 6.235_207_5e-5, 4.390_037e-3];

/// Within 3 ULP.
pub(super) fn sin(x: Term) -> Term {
    let [quadrant, r] = reduce(x.abs());
    sine_in(quadrant, r).flip_sign(x.sign_bit())
}

/// Within 3 ULP.
pub(super) fn cos(x: Term) -> Term {
    let [quadrant, r] = reduce(x.abs());
    sine_in(quadrant + 1, r)
}

/// Within 4 ULP, plus what a division errs beyond rounding.
pub(super) fn tan(x: Term) -> Term {
    let [quadrant, r] = reduce(x.abs());
    let square = r * r;
    let tangent = square.polynomial(&TAN_TAIL).fma(square * r, r);
    (quadrant & 1).eq(0).select(tangent, x.like(-1.0) / tangent).flip_sign(x.sign_bit())
}

/// With Vulkan's own functions, within `2^-11` of the true value.
pub(super) fn rough_sin(x: Term) -> Term {
    let [quadrant, r] = reduce(x.abs());
    rough_sine_in(quadrant, r).flip_sign(x.sign_bit())
}

pub(super) fn rough_cos(x: Term) -> Term {
    let [quadrant, r] = reduce(x.abs());
    rough_sine_in(quadrant + 1, r)
}

fn rough_sine_in<'a>(quadrant: Term<'a>, r: Term<'a>) -> Term<'a> {
    let sine = by_quadrant(quadrant, r.unary(UnaryOp::Sin), r.unary(UnaryOp::Cos));
    r.eq(r).select(sine, r)
}

fn by_quadrant<'a>(quadrant: Term<'a>, sin: Term<'a>, cos: Term<'a>) -> Term<'a> {
    (quadrant & 1).eq(0).select(sin, cos).flip_sign((quadrant & 2) << 30)
}

/// `sin(quadrant * pi / 2 + r)`.
fn sine_in<'a>(quadrant: Term<'a>, r: Term<'a>) -> Term<'a> {
    let square = r * r;
    let (sin, cos) = (square.polynomial(&SIN_TAIL).fma(square * r, r), square.polynomial(&COS_TAIL).fma(square, 1.0));
    by_quadrant(quadrant, sin, cos)
}

/// The nearest number of quarter turns, right in its two lowest bits, and the angle that is left.
fn reduce(angle: Term) -> [Term; 2] {
    let rounded = angle.fma(FRAC_2_PI, ROUNDER);
    let turns = rounded - ROUNDER;
    let rest = QUARTER_TURN.iter().fold(angle, |rest, &part| turns.fma(-part, rest));
    angle.unless_below(MODERATE, [rounded.bits(), rest], || reduce_exactly(angle))
}

/// Multiplies the mantissa by the 96 digits of `2 / pi` that matter at its exponent.
fn reduce_exactly(angle: Term) -> [Term; 2] {
    let bits = angle.bits();
    let (mantissa, first_digit) = ((bits & 0x007f_ffff) | 0x0080_0000, (bits >> 23) - 120);
    let (first_word, shift) = (first_digit >> 5, first_digit & 31);
    let starts_at = [1, 2, 3, 4].map(|word: u32| first_word.eq(word));
    let words = [0, 1, 2, 3].map(|k| {
        let later = starts_at.iter().zip(&TWO_OVER_PI[k + 1..]);
        later.fold(bits.like(TWO_OVER_PI[k]), |word, (starts, &digits)| starts.select(bits.like(digits), word))
    });
    let window = [0, 1, 2].map(|k| (words[k] << shift) | (words[k + 1] >> 1 >> (shift ^ 31)));

    // The product has two bits before the point and 62 after it.
    let carried = high_product(mantissa, window[2]);
    let low = mantissa * window[1] + carried;
    let high = mantissa * window[0] + high_product(mantissa, window[1]) + (low >> 31);
    let high = low.lt(carried).select(high + 1, high);
    let quadrant = (high + (1 << 29)) >> 30;
    let (high, low) = ((high - (quadrant << 30)).bitcast(DType::I32), low.bitcast(DType::I32));

    let leading = high.convert(DType::F32).high_half();
    let rest = low.convert(DType::F32).fma(0.5f32.powi(32), (high - leading.convert(DType::I32)).convert(DType::F32));
    let unit = 0.5f32.powi(30);
    let small = leading.fma((QUARTER_TURN[1] + QUARTER_TURN[2]) * unit, rest * (FRAC_PI_2 * unit));
    [quadrant, angle.lt(f32::INFINITY).select(leading.fma(QUARTER_TURN[0] * unit, small), f32::NAN)]
}

/// The upper 32 bits of the product of two `u32`.
fn high_product<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let ([a_low, a_high], [b_low, b_high]) = ([a & 0xffff, a >> 16], [b & 0xffff, b >> 16]);
    let first = a_high * b_low + ((a_low * b_low) >> 16);
    let second = a_low * b_high + (first & 0xffff);
    a_high * b_high + (first >> 16) + (second >> 16)
}
