//! The top of each tree, where all splits are decided, whether a row reaches them or not.
//!
//! The outcomes are the bits of one word, and an exit is taken if those on its path have the right values. That is more
//! comparisons than a walk makes, but each is the same for a whole vector of rows, and none waits for another.

use std::cmp::Reverse;

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Result, Scalar, Tensor};

use super::ROW_MULTIPLE;
use super::arrangement::Arrangement;
use super::splits::{Place, Splits};
use crate::ops::ml::constant;

/// The bits of an `i32`, but for its sign.
const MOST_SPLITS: usize = 31;

#[derive(Clone, Copy)]
struct Exit {
    place: Place,
    /// The bits of the splits on its path, and their values.
    path: i32,
    outcomes: i32,
}

const NEVER_TAKEN: Exit = Exit { place: Place::NO_VOTES, path: 0, outcomes: -1 };

struct Crown {
    splits: Vec<usize>,
    exits: Vec<Exit>,
}

pub struct Crowns<'a> {
    forest: &'a Splits,
    crowns: Vec<Crown>,
    turns: usize,
    /// The splits of the largest.
    width: usize,
    /// The most splits that are left after an exit.
    pub height_below: usize,
}

impl Crown {
    /// Grows towards the deepest leaves, which leaves the shortest walk.
    fn of(forest: &Splits, root: Place) -> Self {
        let (mut splits, mut exits) = (Vec::new(), vec![Exit { place: root, path: 0, outcomes: 0 }]);
        while splits.len() < MOST_SPLITS {
            exits.sort_by_key(|exit| (forest.height(exit.place), Reverse(exit.path.count_ones())));
            let Some(&Exit { place: Place::Split(split), path, outcomes }) = exits.last() else { break };
            let ([low, high], bit) = (forest.splits[split].next, 1 << splits.len());
            exits.pop();
            exits.push(Exit { place: low, path: path | bit, outcomes });
            exits.push(Exit { place: high, path: path | bit, outcomes: outcomes | bit });
            splits.push(split);
        }
        Self { splits, exits }
    }
}

impl<'a> Crowns<'a> {
    pub fn of(b: &mut Builder, forest: &'a Splits, arrangement: &Arrangement) -> Result<Self> {
        let &Arrangement { ref roots, turns } = arrangement;
        b.budget.spend_on(&[roots.len(), MOST_SPLITS])?;
        let crowns: Vec<Crown> = roots.iter().map(|&root| Crown::of(forest, root)).collect();
        let width = crowns.iter().map(|crown| crown.splits.len()).fold(1, usize::max);
        let heights = crowns.iter().flat_map(|crown| &crown.exits).map(|exit| forest.height(exit.place));
        Ok(Self { forest, height_below: heights.max().unwrap_or(0), crowns, turns, width })
    }

    /// Up to how many rows a walk from the roots takes less time than the crowns do for the smallest batch.
    pub fn rows_that_walk_faster(&self, height: usize) -> usize {
        // A split and an exit for a whole vector cost about as much as one row's step.
        (self.width + ROW_MULTIPLE * self.height_below) / height.max(1)
    }

    /// `[trees, 1, rows]`: the outcomes of the splits, for the trees of one turn.
    pub fn decide(&self, b: &mut Builder, keys: Value, bounds: &[i32], turn: Value) -> Result<Value> {
        let of_split = |b: &mut Builder, field: &dyn Fn(usize) -> i32| {
            let entry = |crown: &Crown, at: usize| crown.splits.get(at).map_or(0, |&split| field(split)).into();
            self.table(b, turn, DType::I32, self.width, entry)
        };
        let columns = of_split(b, &|split| self.forest.splits[split].column as i32)?;
        let (columns, bounds) = (b.squeeze(columns, 2)?, of_split(b, &|split| bounds[split])?);
        let tested = ops::gather(b, keys, columns, 0, 0)?;
        let is_above = b.greater(tested, bounds)?;
        let bits = constant(b, &[self.width, 1], (0..self.width).map(|at| 1i32 << at).collect())?;
        let bits = ops::where_or(b, is_above, bits, 0.0)?;
        b.reduce(ReduceOp::Sum, bits, &[1], true)
    }

    /// `[trees, rows]`: the `meaning` of the exit that those outcomes lead to.
    pub fn exits(
        &self,
        b: &mut Builder,
        words: Value,
        turn: Value,
        dtype: DType,
        meaning: impl Fn(Place) -> Scalar,
    ) -> Result<Value> {
        let of_exit = |b: &mut Builder, dtype: DType, field: &dyn Fn(&Exit) -> Scalar| {
            self.table(b, turn, dtype, self.width + 1, |crown, at| field(crown.exits.get(at).unwrap_or(&NEVER_TAKEN)))
        };
        let paths = of_exit(b, DType::I32, &|exit| exit.path.into())?;
        let outcomes = of_exit(b, DType::I32, &|exit| exit.outcomes.into())?;
        let on_path = b.binary(Binary::BitwiseAnd, words, paths)?;
        let (is_taken, meanings) = (b.equal(on_path, outcomes)?, of_exit(b, dtype, &|exit| meaning(exit.place))?);
        let taken = ops::where_or(b, is_taken, meanings, 0.0)?;
        b.reduce(ReduceOp::Sum, taken, &[1], false)
    }

    /// `[trees, length, 1]`, for the trees of one turn.
    fn table(
        &self,
        b: &mut Builder,
        turn: Value,
        dtype: DType,
        length: usize,
        entry: impl Fn(&Crown, usize) -> Scalar,
    ) -> Result<Value> {
        let entries = self.crowns.iter().flat_map(|crown| (0..length).map(|at| entry(crown, at)));
        let shape = vec![self.turns, self.crowns.len() / self.turns, length, 1];
        let table = b.weight(Tensor::from_scalars(dtype, shape, entries)?);
        ops::row(b, table, turn)
    }
}
