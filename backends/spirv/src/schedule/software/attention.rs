//! Attention with a few queries for each thread. All threads read the same keys and values, so those are no gathers.

use tosac_middle::Expr;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::linalg::Attention;
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{ProgramBuilder, Tiling, View};

use super::Driver;
use crate::schedule::attention::{Results, weigh};
use crate::schedule::{locate, locate_clamped};

const ALWAYS: &Guard = &Guard::ALWAYS;
/// The most multiplications that a thread has for one key. Channels are unrolled, so this bounds the code.
const MOST_PRODUCTS: usize = 512;
const MOST_QUERIES: usize = 4;
const KEYS_PER_STEP: usize = 2;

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

    Tiling::new(attention.key.shape[2], KEYS_PER_STEP, 1).each(&mut b, &mut |b, block| {
        let keys: Vec<Expr> = (0..block.steps).map(|step| block.start + step).collect();
        let read = |b: &mut Builder, view: &View, key, channel: usize| {
            view.load(b, &[at[0], at[1], key, channel.into()], ALWAYS)
        };
        let mut products = vec![vec![b.constant(0f32); keys.len()]; rows.len()];
        for channel in 0..shape.depth {
            for (step, &key) in keys.iter().enumerate() {
                let element = read(b, &attention.key, key, channel);
                for (row, sums) in rows.iter().zip(&mut products) {
                    sums[step] = b.fma(row.query[channel], element, sums[step]);
                }
            }
        }
        let weighed: Vec<_> = rows.iter().zip(products).map(|(row, own)| row.weigh(b, attention, &keys, own)).collect();
        for channel in 0..shape.channels {
            let values: Vec<Value> = keys.iter().map(|&key| read(b, &attention.value, key, channel)).collect();
            for (row, (factor, weights)) in rows.iter().zip(&weighed) {
                let so_far = b.get(row.sums[channel]);
                let scaled = b.binary(BinaryOp::Mul, so_far, *factor);
                let next = weights.iter().zip(&values).fold(scaled, |sum, (&weight, &value)| b.fma(weight, value, sum));
                b.set(row.sums[channel], next);
            }
        }
    });
    rows.iter().for_each(|row| row.store(&mut b, results));
    program.dispatch(b);
}

struct Row {
    /// The batch, the head and the query.
    at: [Expr; 3],
    query: Vec<Value>,
    /// The greatest score so far, and the sums of the weights and the weighted values relative to that.
    greatest: Variable,
    total: Variable,
    sums: Vec<Variable>,
}

impl Row {
    fn new(b: &mut Builder, attention: &Attention<View>, shape: Shape, at: [Expr; 3]) -> Self {
        let (lowest, zero) = (b.constant(f32::NEG_INFINITY), b.constant(0f32));
        let read = |channel: usize| attention.query.load(b, &[at[0], at[1], at[2], channel.into()], ALWAYS);
        let query = (0..shape.depth).map(read).collect();
        let sums = (0..shape.channels).map(|_| b.variable(zero)).collect();
        Self { at, query, greatest: b.variable(lowest), total: b.variable(zero), sums }
    }

    fn with(&self, last: Expr) -> [Expr; 4] {
        [self.at[0], self.at[1], self.at[2], last]
    }

    /// What rescales the sums so far, and the weights of the keys that have these products.
    fn weigh(
        &self,
        b: &mut Builder,
        attention: &Attention<View>,
        keys: &[Expr],
        products: Vec<Value>,
    ) -> (Value, Vec<Value>) {
        let scale = b.constant(attention.scale);
        let score = |(product, &key)| {
            let scaled = b.binary(BinaryOp::Mul, product, scale);
            let bias = attention.mask.as_ref().map(|mask| mask.load(b, &self.with(key), ALWAYS));
            bias.map_or(scaled, |bias| b.binary(BinaryOp::Add, scaled, bias))
        };
        let scores: Vec<Value> = products.into_iter().zip(keys).map(score).collect();
        let earlier = b.get(self.greatest);
        let greatest = scores.iter().fold(earlier, |greatest, &score| b.combine(ReduceOp::Max, greatest, score));
        b.set(self.greatest, greatest);

        let mut relative = |score| weigh(b, score, greatest);
        let (factor, weights) = (relative(earlier), scores.into_iter().map(relative).collect::<Vec<_>>());
        let total = b.get(self.total);
        let scaled = b.binary(BinaryOp::Mul, total, factor);
        let total = weights.iter().fold(scaled, |total, &weight| b.binary(BinaryOp::Add, total, weight));
        b.set(self.total, total);
        (factor, weights)
    }

    fn store(&self, b: &mut Builder, results: &Results) {
        let total = b.get(self.total);
        for (channel, &sum) in self.sums.iter().enumerate() {
            let sum = b.get(sum);
            results.store_mean(b, self.with(channel.into()), sum, total);
        }
    }
}
