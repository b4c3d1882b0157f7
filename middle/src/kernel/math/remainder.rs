//! The remainder of a float division, by long division of the mantissas.

use super::exponential::ROUNDER;
use super::term::Term;
use crate::DType;

/// The binary digits of the quotient that one step finds. A float estimate of so many errs by less than 1.
const DIGITS: u32 = 19;
/// From the least denormal's exponent to the greatest number's.
const WIDEST_GAP: u32 = 276;
const INFINITY: u32 = 0x7f80_0000;

/// Exact, and with the sign of `x`.
pub(super) fn fmod<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let (x_bits, y_bits) = (x.bits() & 0x7fff_ffff, y.bits() & 0x7fff_ffff);
    let ([dividend, x_exponent], [divisor, y_exponent]) = (normalised(x_bits), normalised(y_bits));
    let (is_below, inverse) = (x_bits.lt(y_bits), x.like(1.0) / to_float(divisor));
    // The rest stays smaller than the divisor, with either sign, so it is right although the products wrap.
    let step = |[rest, gap]: [Term<'a>; 2]| {
        let digits = gap.lt(DIGITS).select(gap, DIGITS);
        let quotient = (to_float(rest) * power_of_two(digits + 127)).fma(inverse, ROUNDER).bits() - ROUNDER.to_bits();
        [(rest << digits) - quotient * divisor, gap - digits]
    };
    let [rest, gap] = step([dividend, is_below.select(x_bits.like(0), x_exponent - y_exponent)]);
    let further_steps = || [(1..WIDEST_GAP.div_ceil(DIGITS)).fold([rest, gap], |state, _| step(state))[0]];
    let [rest] = to_float(gap).unless_below(1.0, [rest], further_steps);
    let rest = (rest >> 31).eq(0).select(rest, rest + divisor);

    let scale = y_exponent - 46;
    let magnitude = to_float(rest) * power_of_two(scale >> 1) * power_of_two(scale - (scale >> 1));
    let result = is_below.select(x, magnitude.flip_sign(x.sign_bit()));
    let result = x_bits.lt(INFINITY).select(result, f32::NAN);
    (y_bits - 1).lt(INFINITY).select(result, f32::NAN)
}

/// A mantissa of 24 digits, for a denormal too, and an exponent: the number is `mantissa * 2^(exponent - 300)`.
fn normalised(bits: Term) -> [Term; 2] {
    let (exponent, is_denormal) = (bits >> 23, (bits >> 23).eq(0));
    let mantissa = to_float(is_denormal.select(bits, with_leading_one(bits))).bits();
    [with_leading_one(mantissa), is_denormal.select(bits.like(1), exponent) + (mantissa >> 23)]
}

fn with_leading_one(bits: Term) -> Term {
    (bits & 0x007f_ffff) | 0x0080_0000
}

/// Reads the bits as a signed integer.
fn to_float(bits: Term) -> Term {
    bits.bitcast(DType::I32).convert(DType::F32)
}

fn power_of_two(biased_exponent: Term) -> Term {
    (biased_exponent << 23).float_from_bits()
}
