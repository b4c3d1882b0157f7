//! Replaces a function of two bytes by `(x * m + y * n + c) >> shift`, where that is the same for every pair.

use super::{Destination, every_byte};
use crate::range::Range;
use crate::tosa::{Binary, Builder, Value};
use crate::{DType, Result, Scalar};

/// Smaller tensors do not repay the search.
const FEWEST_ELEMENTS: i64 = 512;

struct Plane {
    slopes: [i64; 2],
    constant: i64,
    shift: i64,
}

/// The elementwise function `exact`, which is close to a plane with these slopes, clamped to `to`.
pub fn nearly_linear(
    b: &mut Builder,
    operands: [Value; 2],
    slopes: [f64; 2],
    to: Destination,
    exact: impl Fn(&mut Builder, [Value; 2]) -> Result<Value>,
) -> Result<Value> {
    let dtypes = operands.map(|operand| b.dtype(operand));
    let is_large = operands.iter().any(|&operand| b.ty(operand).elements().estimate() >= FEWEST_ELEMENTS);
    if !is_large || dtypes.iter().any(|dtype| !matches!(dtype, DType::I8 | DType::U8)) {
        return exact(b, operands);
    }

    // A builder keeps all that it folds, so one of its own tries the pairs.
    b.budget.spend_on(&[256, 256])?;
    let mut trial = Builder::new();
    let pairs =
        [every_byte(dtypes[0], vec![256, 1])?, every_byte(dtypes[1], vec![1, 256])?].map(|all| trial.constant(all));
    let results = exact(&mut trial, pairs)?;
    let results: Vec<i64> = trial.require_constant(results)?.scalars().map(Scalar::to_i64).collect();
    let firsts = dtypes.map(|dtype| Scalar::lowest(dtype).to_i64());
    let Some(plane) = fit(&results, firsts, slopes, [to.min, to.max].map(Scalar::to_i64)) else {
        return exact(b, operands);
    };

    let [x, y] = [0, 1].map(|side| {
        let wide = b.cast(operands[side], DType::I32)?;
        b.binary_scalar(Binary::Mul, wide, plane.slopes[side] as f64)
    });
    let x = b.binary_scalar(Binary::Add, x?, plane.constant as f64)?;
    let sum = b.add(x, y?)?;
    let shifted = b.binary_scalar(Binary::ArithmeticRightShift, sum, plane.shift as f64)?;
    let clamped = b.clamp(shifted, to.min.to_f64(), to.max.to_f64())?;
    b.cast(clamped, to.min.dtype())
}

/// Tries the finest shifts that 32 bits allow, with the slopes rounded each way.
fn fit(results: &[i64], firsts: [i64; 2], slopes: [f64; 2], bounds: [i64; 2]) -> Option<Plane> {
    let reach = 128.0 * (slopes[0].abs() + slopes[1].abs()).max(1.0);
    let finest = (30.0 - reach.log2()).ceil() as i64;
    let mut candidates = (finest.max(2) - 2..=finest).rev().flat_map(|shift| {
        let nearest = slopes.map(|slope| (slope * 2f64.powi(shift as i32)).round() as i64);
        [0, -1, 1].into_iter().flat_map(move |x| [0, -1, 1].map(|y| ([nearest[0] + x, nearest[1] + y], shift)))
    });
    candidates.find_map(|(slopes, shift)| {
        let constant = constant_for(results, firsts, slopes, shift, bounds)?;
        let at = |x: i64, y: i64| (firsts[0] + x) * slopes[0] + (firsts[1] + y) * slopes[1] + constant;
        let fits = |value: i64| Range { low: value.into(), high: value.into() }.fits(DType::I32);
        [constant, at(0, 0), at(0, 255), at(255, 0), at(255, 255)].into_iter().all(fits).then_some(Plane {
            slopes,
            constant,
            shift,
        })
    })
}

/// Each result confines the constant to an interval, which is open on one side where the result is a bound.
fn constant_for(results: &[i64], firsts: [i64; 2], slopes: [i64; 2], shift: i64, bounds: [i64; 2]) -> Option<i64> {
    let (mut least, mut most) = (i64::from(i32::MIN), i64::from(i32::MAX));
    for (x, row) in (firsts[0]..).zip(results.chunks(256)) {
        for (y, &result) in (firsts[1]..).zip(row) {
            let first = (result << shift) - x * slopes[0] - y * slopes[1];
            if result > bounds[0] {
                least = least.max(first);
            }
            if result < bounds[1] {
                most = most.min(first + (1 << shift) - 1);
            }
        }
        if least > most {
            return None;
        }
    }
    Some(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(function: impl Fn(i64, i64) -> i64) -> Vec<i64> {
        (0..1 << 16).map(|pair| function(pair / 256, pair % 256).clamp(10, 255)).collect()
    }

    #[test]
    fn a_plane_is_taken_only_if_it_gives_every_result() {
        let slopes = [0.731_234_5, -0.412_345_6];
        let mut wanted = results(|x, y| (x as f64 * slopes[0] + y as f64 * slopes[1] + 90.3).floor() as i64);
        let Plane { slopes: [m, n], constant, shift } = fit(&wanted, [0, 0], slopes, [10, 255]).unwrap();
        assert_eq!(results(|x, y| (x * m + y * n + constant) >> shift), wanted);
        wanted[128 * 256 + 128] += 2;
        assert!(fit(&wanted, [0, 0], slopes, [10, 255]).is_none());
    }
}
