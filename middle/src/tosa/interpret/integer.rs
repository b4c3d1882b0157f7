//! Rescaling and tables.

use crate::tosa::{Rescale, RescaleRounding};
use crate::{DType, Result, Scalar, Tensor};

pub(super) fn rescale(input: &Tensor, how: &Rescale) -> Result<Tensor> {
    let (dtype, min, max) = (how.min.dtype(), how.min.to_i64(), how.max.to_i64());
    let scales = how.multiplier.iter().zip(&how.shift).cycle();
    let results = input.scalars().zip(scales).map(|(x, (&multiplier, &shift))| {
        let scaled = match how.rounding {
            RescaleRounding::Single => nearest(x.to_i128() * i128::from(multiplier), shift),
            RescaleRounding::Double => {
                let doubled = (x.to_i128() << (31 - shift).max(0)) as i32;
                let high = nearest(i128::from(doubled) * i128::from(multiplier), 31);
                high.signum() * nearest(high.abs(), (shift - 31).max(0))
            }
        };
        let moved = (scaled as i32).wrapping_add(how.output_zp as i32);
        Scalar::from_i64(dtype, i64::from(moved).max(min).min(max))
    });
    Tensor::from_scalars(dtype, input.shape().to_vec(), results)
}

/// `x / 2^shift`, with ties upwards.
fn nearest(x: i128, shift: i64) -> i128 {
    (x + (1 << shift >> 1)) >> shift
}

pub(super) fn look_up(input: &Tensor, table: &Tensor) -> Result<Tensor> {
    let first = if input.dtype() == DType::I8 { i8::MIN.into() } else { 0 };
    let entries = input.scalars().map(|x| table.at((x.to_i64() - first).clamp(0, table.len() as i64 - 1) as usize));
    Tensor::from_scalars(table.dtype(), input.shape().to_vec(), entries)
}
