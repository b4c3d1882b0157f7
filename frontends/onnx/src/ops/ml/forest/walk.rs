//! Walks all rows down all trees in step, until the last has reached a leaf.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::ops::{Loop, Step};
use tosac_middle::tosa::{Binary, Builder, Op, Value, ops};
use tosac_middle::{DType, Result};

use super::keys::Keys;
use super::splits::{Place, Splits};
use crate::ops::ml::vector;

/// A place is a record of a column, a bound and the two next places, so that a step reads one cache line.
const RECORD_BITS: u32 = 2;
const BOUND: f64 = 1.0;
const NEXT: f64 = 2.0;
/// So many steps make one kernel, after which the loop looks whether all have arrived.
const STEPS_AT_ONCE: usize = 4;

pub struct Walk {
    /// A leaf leads to itself.
    records: Value,
    first_split: i32,
}

/// Where a place's record starts.
pub fn position(place: Place, splits: &Splits) -> i32 {
    (place.number(splits) << RECORD_BITS) as i32
}

impl Walk {
    pub fn new(b: &mut Builder, splits: &Splits, keys: &Keys) -> Result<Self> {
        let at = |place| position(place, splits);
        let leaves = (0..splits.leaves.len()).map(|leaf| [0, 0, at(Place::Leaf(leaf)), at(Place::Leaf(leaf))]);
        let others = (splits.splits.iter().zip(&keys.bounds))
            .map(|(split, &bound)| [split.column as i32, bound, at(split.next[0]), at(split.next[1])]);
        let records = vector(b, leaves.chain(others).flatten().collect())?;
        Ok(Self { records, first_split: at(Place::Split(0)) })
    }

    /// From a position for each tree and row to the numbers of leaves, which are at most `height` steps away.
    pub fn to_leaves(
        &self,
        b: &mut Builder,
        keys: Value,
        starts: Value,
        row_axis: usize,
        height: usize,
    ) -> Result<Value> {
        let passes = height.div_ceil(STEPS_AT_ONCE).max(1);
        let until_arrived = Loop { limit: passes.into(), carried: &[starts], running: None };
        let result = ops::counted_loop(b, &until_arrived, |b, _, carried| {
            let next = (0..height.div_ceil(passes)).try_fold(carried[0], |at, _| self.step(b, keys, at, row_axis))?;
            let furthest = b.reduce(ReduceOp::Max, next, &[0, 1], false)?;
            let running = Some(b.binary_scalar(Binary::GreaterEqual, furthest, self.first_split.into())?);
            Ok(Step { carried: vec![next], stacked: Vec::new(), running })
        })?;
        b.binary_scalar(Binary::ArithmeticRightShift, result.carried[0], RECORD_BITS.into())
    }

    fn step(&self, b: &mut Builder, keys: Value, at: Value, row_axis: usize) -> Result<Value> {
        let field = |b: &mut Builder, at: Value, offset: f64| {
            let position = b.binary_scalar(Binary::Add, at, offset)?;
            b.op(Op::Table, &[position, self.records])
        };
        let (column, bound) = (field(b, at, 0.0)?, field(b, at, BOUND)?);
        // The clamp changes nothing, but spares the gather its check.
        let column = b.clamp(column, 0.0, (b.dim(keys, 0).constant_term() - 1) as f64)?;
        let (by_row, column) = (b.transpose(keys, &[1, 0])?, b.move_axis(column, row_axis, 0)?);
        let by_row = b.unsqueeze(by_row, 2)?;
        let key = b.op(Op::Gather, &[by_row, column])?;
        let key = b.squeeze(key, 2)?;
        let key = b.move_axis(key, 0, row_axis)?;
        let is_above = b.greater(key, bound)?;
        let side = b.cast(is_above, DType::I32)?;
        let chosen = b.add(at, side)?;
        field(b, chosen, NEXT)
    }
}
