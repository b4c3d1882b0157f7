//! The 16-bit floats, as their bits in a `u32`. Integer arithmetic does the rounding, so no float mode matters.

use crate::DType;
use crate::kernel::term::Term;
use crate::scalar::{BinaryOp, UnaryOp};

const INFINITY: u32 = 0x7f80_0000;
const HALF_INFINITY: u32 = 0x7c00;
/// The fraction bits that a float32 has beyond those of a float16.
const EXTRA_BITS: u32 = 13;
/// The difference of the two exponent biases, in a float32's exponent field.
const REBIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL: u32 = 0x400;
/// The float16 numbers below the least normal one are the multiples of one over this.
const SUBNORMAL_SCALE: f32 = 16_777_216.0;

/// The float32 of the same value.
pub(super) fn widen(bits: Term, dtype: DType) -> Term {
    if dtype == DType::BF16 {
        return (bits << 16).float_from_bits();
    }
    let magnitude = bits & 0x7fff;
    let subnormal = (magnitude.convert(DType::F32) * SUBNORMAL_SCALE.recip()).bits();
    let shifted = magnitude << EXTRA_BITS;
    let normal = magnitude.lt(HALF_INFINITY).select(shifted + REBIAS, shifted | INFINITY);
    (magnitude.lt(LEAST_NORMAL).select(subnormal, normal) | (bits & 0x8000) << 16).float_from_bits()
}

/// Rounds a float32 to the nearest even value.
pub(super) fn round(x: Term, dtype: DType) -> Term {
    let magnitude = x.bits() & 0x7fff_ffff;
    let (rounded, nan) = if dtype == DType::BF16 {
        (drop_bits(magnitude, 16), 0x7fc0)
    } else {
        let subnormal = (magnitude.float_from_bits() * SUBNORMAL_SCALE).unary(UnaryOp::RoundEven).convert(DType::U32);
        let normal = drop_bits(magnitude - REBIAS, EXTRA_BITS).binary(BinaryOp::Min, HALF_INFINITY);
        (magnitude.lt(REBIAS + (LEAST_NORMAL << EXTRA_BITS)).select(subnormal, normal), 0x7e00)
    };
    magnitude.lt(INFINITY + 1).select(rounded, nan) | x.sign_bit() >> 16
}

/// A right shift that rounds to the nearest even value.
fn drop_bits(bits: Term, count: u32) -> Term {
    (bits + ((bits >> count) & 1) + ((1u32 << (count - 1)) - 1)) >> count
}
