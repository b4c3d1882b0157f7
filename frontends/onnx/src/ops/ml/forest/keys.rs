//! Features and bounds as `i32` keys in the same order. Those compare exactly on every target, even on one that flushes
//! denormals, and fill its vectors.

use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar};

use super::splits::Splits;
use crate::ops::ml::search::lower_bound;
use crate::ops::ml::{constant, vector};

pub struct Keys {
    /// For each split.
    pub bounds: Vec<i32>,
    /// For each column.
    features: Value,
    of_missing: Value,
    ranking: Option<Ranking>,
}

/// An `f64` has too many bits for a key, so it becomes its place among the bounds of its column.
struct Ranking {
    sorted: Value,
    /// The first and the last bound of each column.
    ends: [Value; 2],
    longest: usize,
}

impl Keys {
    /// For features of `f32` or `f64`.
    pub fn new(b: &mut Builder, splits: &Splits, dtype: DType) -> Result<Self> {
        let features = vector(b, splits.columns.iter().map(|column| column.feature as i32).collect())?;
        let of_missing = splits.columns.iter().map(|column| if column.missing_is_low { i32::MIN } else { i32::MAX });
        let of_missing = constant(b, &[splits.columns.len(), 1], of_missing.collect())?;
        let (bounds, ranking) = match dtype {
            DType::F64 => Ranking::of(b, splits).map(|(bounds, ranking)| (bounds, Some(ranking)))?,
            _ => (splits.splits.iter().map(|split| ordinal(split.bound, dtype) as i32).collect(), None),
        };
        Ok(Self { bounds, features, of_missing, ranking })
    }

    /// From `[rows, features]` to `[columns, rows]`.
    pub fn of(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (dtype, by_feature) = (b.dtype(x), b.transpose(x, &[1, 0])?);
        let columns = ops::gather(b, by_feature, self.features, 0, 0)?;
        let integer = if dtype == DType::F64 { DType::I64 } else { DType::I32 };
        let (bits, but_sign) = (b.bitcast(columns, integer)?, b.scalar(Scalar::highest(integer)));
        let magnitude = b.binary(Binary::BitwiseAnd, bits, but_sign)?;
        let (is_negative, negated) = (b.is_negative(bits)?, b.unary(Unary::Negate, magnitude)?);
        let mut keys = b.select(is_negative, negated, magnitude)?;
        if let Some(Ranking { sorted, ends, longest }) = self.ranking {
            keys = lower_bound(b, sorted, ends, longest, keys)?;
        }
        let infinity = b.scalar(Scalar::from_i64(integer, ordinal(f64::INFINITY, dtype)));
        let is_missing = b.greater(magnitude, infinity)?;
        b.select(is_missing, self.of_missing, keys)
    }
}

/// For the greatest float of a type that is at most the bound: the bits of its magnitude, with its sign.
fn ordinal(bound: f64, dtype: DType) -> i64 {
    let nearest = bound as f32;
    let below = if f64::from(nearest) > bound { nearest.next_down() } else { nearest };
    let magnitude = if dtype == DType::F64 { bound.abs().to_bits() as i64 } else { below.abs().to_bits().into() };
    if bound < 0.0 { -magnitude } else { magnitude }
}

impl Ranking {
    /// Also gives the key of each split's bound.
    fn of(b: &mut Builder, splits: &Splits) -> Result<(Vec<i32>, Self)> {
        let mut sorted = vec![vec![i64::MAX]; splits.columns.len()];
        splits.splits.iter().for_each(|split| sorted[split.column].push(ordinal(split.bound, DType::F64)));
        let mut starts = vec![0];
        for bounds in &mut sorted {
            bounds.sort_unstable();
            bounds.dedup();
            starts.push(starts[starts.len() - 1] + bounds.len() as i32);
        }
        let rank = |column: usize, bound| starts[column] + sorted[column].partition_point(|&own| own < bound) as i32;
        let bounds = splits.splits.iter().map(|split| rank(split.column, ordinal(split.bound, DType::F64))).collect();
        let (count, longest) = (sorted.len(), sorted.iter().map(Vec::len).max().unwrap_or(1));
        let first = constant(b, &[count, 1], starts[..count].to_vec())?;
        let last = constant(b, &[count, 1], starts[1..].iter().map(|next| next - 1).collect())?;
        Ok((bounds, Self { sorted: vector(b, sorted.concat())?, ends: [first, last], longest }))
    }
}
