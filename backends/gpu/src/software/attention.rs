//! Attention with a few queries for each thread. All threads read the same keys and values, so those are no gathers.

use tosac_middle::Expr;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{Attention, ProgramBuilder, Score, Tiling, View, Weight};

use super::Driver;
use crate::attention::Results;
use crate::{locate, locate_clamped};

const ALWAYS: &Guard = &Guard::ALWAYS;
/// The most multiplications that a thread has for one key. Channels are unrolled, so this bounds the code.
const MOST_PRODUCTS: usize = 512;
const MOST_QUERIES: usize = 4;
const KEYS_PER_STEP: usize = 2;
/// A block is summed by itself, so that many keys lose few digits.
const KEYS_PER_BLOCK: usize = 128;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The channels of a key, and of a value.
    depth: usize,
    channels: usize,
    queries: usize,
    threads: usize,
}

impl Shape {
    /// `None` if the heads are open, or too wide to unroll.
    pub fn choose(results: &Results, driver: Driver) -> Option<Self> {
        let Attention { key, value, .. } = results.attention;
        let (depth, channels) = (key.shape[3].as_usize()?, value.shape[3].as_usize()?);
        // An open number of queries is often 1.
        let filling = results.rows().as_usize().map_or(2, |rows| rows / (2 * driver.lanes)).clamp(1, MOST_QUERIES);
        let queries = filling.min(MOST_PRODUCTS / (depth + channels).max(1));
        (queries > 0).then_some(Self { depth, channels, queries, threads: driver.lanes })
    }
}

pub(super) fn schedule(results: &Results, shape: Shape, program: &mut ProgramBuilder) {
    let (attention, width) = (results.attention, shape.queries * shape.threads);
    let grid = [results.output.shape[0], attention.key.shape[1], results.rows().ceil_div(width)];
    let mut b = Builder::new(grid.into_iter().product(), shape.threads);
    let (group, thread) = (b.group(), b.thread());
    let at = locate(&mut b, group, &grid);
    let row = |step: usize| {
        let own = locate_clamped(&mut b, at[2] * width + thread + step * shape.threads, &results.row_extents);
        let [batch, head, query, _] = results.index([at[0], at[1]], &own, Expr::ZERO);
        Row::new(&mut b, attention, shape, [batch, head, query])
    };
    let rows: Vec<Row> = (0..shape.queries).map(row).collect();

    let keys = results.keys_of(&mut b, [at[0], at[1]], at[2] * width, width);
    let count = keys.end - keys.start;
    let absorb = |b: &mut Builder, sums: &[Sums], first: Expr, count: Expr| {
        Tiling::new(count, KEYS_PER_STEP, 1).each(b, &mut |b, tile| {
            let keys: Vec<Expr> = (0..tile.steps).map(|step| first + tile.start + step).collect();
            absorb_keys(b, attention, [at[0], at[1]], &rows, sums, &keys);
        });
    };
    let fresh = |b: &mut Builder| rows.iter().map(|_| Sums::new(b, shape.channels)).collect::<Vec<_>>();
    let whole = fresh(&mut b);
    if count.is_at_most(KEYS_PER_BLOCK) {
        absorb(&mut b, &whole, keys.start, count);
    } else {
        b.repeat(count.ceil_div(KEYS_PER_BLOCK), |b, block| {
            let (done, added) = (block * KEYS_PER_BLOCK, fresh(b));
            let before: Vec<Value> = rows.iter().map(|row| b.get(row.greatest)).collect();
            let length =
                b.let_index((count - done).minimum(KEYS_PER_BLOCK), attention.keys().minimum(KEYS_PER_BLOCK) + 1);
            absorb(b, &added, keys.start + done, length);
            for (((row, whole), added), before) in rows.iter().zip(&whole).zip(&added).zip(before) {
                let greatest = b.get(row.greatest);
                let factor = attention.factor(b, before, greatest);
                whole.rescale_and_add(b, factor, added);
            }
        });
    }
    for (row, sums) in rows.iter().zip(&whole) {
        let total = b.get(sums.total);
        for (channel, &sum) in sums.values.iter().enumerate() {
            let sum = b.get(sum);
            results.store_mean(&mut b, row.with(channel.into()), sum, total);
        }
    }
    program.dispatch(b);
}

/// Adds a few keys to each row's sums.
fn absorb_keys(b: &mut Builder, attention: &Attention, head: [Expr; 2], rows: &[Row], sums: &[Sums], keys: &[Expr]) {
    let read = |b: &mut Builder, view: &View, key, channel: usize| {
        view.load(b, &[head[0], head[1], key, channel.into()], ALWAYS)
    };
    let mut products = vec![vec![b.constant(0f32); keys.len()]; rows.len()];
    for channel in 0..rows[0].query.len() {
        for (step, &key) in keys.iter().enumerate() {
            let element = read(b, &attention.key, key, channel);
            for (row, sums) in rows.iter().zip(&mut products) {
                sums[step] = b.fma(row.query[channel], element, sums[step]);
            }
        }
    }
    let weighed: Vec<_> = rows.iter().zip(products).map(|(row, own)| row.weigh(b, attention, keys, own)).collect();
    for (sums, (factor, weights)) in sums.iter().zip(&weighed) {
        b.update(sums.total, BinaryOp::Mul, factor.in_total);
        weights.iter().for_each(|weight| b.update(sums.total, BinaryOp::Add, weight.in_total));
    }
    for channel in 0..sums[0].values.len() {
        let values: Vec<Value> = keys.iter().map(|&key| read(b, &attention.value, key, channel)).collect();
        for (sums, (factor, weights)) in sums.iter().zip(&weighed) {
            let so_far = b.get(sums.values[channel]);
            let scaled = b.binary(BinaryOp::Mul, so_far, factor.of_value);
            let next =
                weights.iter().zip(&values).fold(scaled, |sum, (weight, &value)| b.fma(weight.of_value, value, sum));
            b.set(sums.values[channel], next);
        }
    }
}

struct Row {
    /// The batch, the head and the query.
    at: [Expr; 3],
    query: Vec<Value>,
    /// The greatest score so far.
    greatest: Variable,
}

impl Row {
    fn new(b: &mut Builder, attention: &Attention, shape: Shape, at: [Expr; 3]) -> Self {
        let read = |channel: usize| attention.scaled_query(b, &[at[0], at[1], at[2], channel.into()], ALWAYS);
        Self { at, query: (0..shape.depth).map(read).collect(), greatest: b.splat_variable(Attention::NO_SCORE, 1) }
    }

    fn with(&self, last: Expr) -> [Expr; 4] {
        [self.at[0], self.at[1], self.at[2], last]
    }

    /// What rescales the sums so far, and the weights of the keys that have these products.
    fn weigh(
        &self,
        b: &mut Builder,
        attention: &Attention,
        keys: &[Expr],
        products: Vec<Value>,
    ) -> (Weight, Vec<Weight>) {
        let score = |(product, &key)| attention.flagged(b, product, self.with(key), ALWAYS);
        let scores: Vec<Score> = products.into_iter().zip(keys).map(score).collect();
        let earlier = b.get(self.greatest);
        scores.iter().for_each(|score| b.update(self.greatest, BinaryOp::Max, score.value));
        let greatest = b.get(self.greatest);
        let weights = scores.into_iter().map(|score| attention.weight(b, score, greatest)).collect();
        (attention.factor(b, earlier, greatest), weights)
    }
}

/// Of a row's weights and weighted values, relative to its greatest score.
struct Sums {
    total: Variable,
    values: Vec<Variable>,
}

impl Sums {
    fn new(b: &mut Builder, channels: usize) -> Self {
        Self { total: b.splat_variable(0f32, 1), values: (0..channels).map(|_| b.splat_variable(0f32, 1)).collect() }
    }

    fn rescale_and_add(&self, b: &mut Builder, factor: Weight, added: &Self) {
        let values = self.values.iter().zip(&added.values).map(|(&sum, &added)| (sum, factor.of_value, added));
        for (sum, factor, added) in values.chain([(self.total, factor.in_total, added.total)]) {
            let (so_far, added) = (b.get(sum), b.get(added));
            let next = b.fma(so_far, factor, added);
            b.set(sum, next);
        }
    }
}
