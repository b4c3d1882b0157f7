//! Multiplies integers by ratios of scales, as the reference kernels do.

use tosac_middle::Result;
use tosac_middle::tosa::{Bounded, Builder, Destination, Multiplier, RescaleRounding, Value, ops};

/// Multiplies by a real number as most kernels do.
pub fn scale_by(b: &mut Builder, x: Bounded, real: f64, to: Destination) -> Result<Value> {
    rescale(b, x, &[Multiplier::of(real)], to)
}

/// For a sum of 32 bits, with one multiplier or one for each position of the last axis.
///
/// The kernels shift left by the exponent, however great. x86-64 and AArch64 take that count modulo 32.
pub fn rescale(b: &mut Builder, x: Bounded, multipliers: &[Multiplier], to: Destination) -> Result<Value> {
    let wrapped = |&Multiplier { fraction, exponent }: &Multiplier| match exponent {
        ..-31 => Multiplier::of(0.0),
        _ => Multiplier { fraction, exponent: exponent % 32 },
    };
    ops::rescale(b, x, &multipliers.iter().map(wrapped).collect::<Vec<_>>(), RescaleRounding::Double, to)
}

/// For a sum of 64 bits. The kernels shift its product with 15 bits right, by a count that is taken modulo 64.
pub fn rescale_wide(b: &mut Builder, x: Bounded, multipliers: &[Multiplier], to: Destination) -> Result<Value> {
    let wrapped = |&multiplier: &Multiplier| {
        let exponent = 15 - (15 - multiplier.exponent).rem_euclid(64);
        let excess = (-31 - exponent).max(0);
        Multiplier { fraction: shortened(multiplier).fraction >> excess, exponent: exponent + excess }
    };
    ops::rescale(b, x, &multipliers.iter().map(wrapped).collect::<Vec<_>>(), RescaleRounding::Single, to)
}

/// Rounded to 15 bits.
pub fn shortened(multiplier: Multiplier) -> Multiplier {
    Multiplier { fraction: multiplier.fraction.saturating_add(1 << 15) & !0xffff, ..multiplier }
}
