//! Attention as two tiled products with an online softmax between them, so only one tile of scores exists.
//!
//! The heads that share a key and value head are rows of one matrix, so they share its loads too.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Stmt, Value, Variable};
use tosac_middle::linalg::Attention;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use tosac_middle::schedule::{ProgramBuilder, View};
use tosac_middle::{DType, Expr};

use super::tile::{Operand, Panel, Side, Sums};
use super::{accumulate, locate, locate_clamped, when_inside};

const THREADS: usize = Side::LEAST_THREADS * Side::LEAST_THREADS;
const KEYS: Side = Side { threads: Side::LEAST_THREADS, registers: 4 };
const MOST_QUERIES: usize = 32;
/// A wider value head takes several groups, each of which works the scores out.
const MOST_CHANNELS: usize = 64;
/// A longer step would take the four panels past 16 KiB.
const DEPTH_STEP: usize = 8;

pub(super) fn schedule(attention: &Attention<View>, output: &View, program: &mut ProgramBuilder) {
    let [batches, heads, queries, channels] = [0, 1, 2, 3].map(|axis| output.shape[axis]);
    let shared_heads = attention.key.shape[1];
    let row_extents = [heads / shared_heads, queries];
    let row_count = row_extents[0] * queries;
    let [rows, columns] = [(row_count, MOST_QUERIES), (channels, MOST_CHANNELS)]
        .map(|(extent, widest)| Side::covering(extent, widest, widest / Side::LEAST_THREADS));

    let grid = [batches, shared_heads, row_count.ceil_div(rows.width()), channels.ceil_div(columns.width())];
    let mut b = Builder::new(grid.into_iter().product(), THREADS);
    let group = b.group();
    let at = locate(&mut b, group, &grid);
    let tile = Tile {
        attention,
        batch: at[0],
        shared_head: at[1],
        row_extents,
        first_row: at[2] * rows.width(),
        first_channel: at[3] * columns.width(),
        rows,
        weights: Panel::new(&mut b, DType::F32, rows.width(), KEYS.width()),
        values: Panel::new(&mut b, DType::F32, columns.width(), KEYS.width()),
        row_factors: Panel::new(&mut b, DType::F32, rows.width(), 1),
    };

    let sums = Sums::new(&mut b, DType::F32, rows, columns);
    let softmax = Softmax::new(&mut b);
    b.repeat(tile.keys().ceil_div(KEYS.width()), |b, block| {
        let first_key = block * KEYS.width();
        tile.score(b, first_key);
        tile.load_values(b, first_key);
        b.push(Stmt::Barrier);
        tile.for_own_row(b, |b, row| softmax.absorb(b, &tile, row, first_key));
        b.push(Stmt::Barrier);
        sums.scale_rows(b, tile.row_factors);
        sums.add_panels(b, [tile.weights, tile.values]);
        b.push(Stmt::Barrier);
    });
    tile.for_own_row(&mut b, |b, row| {
        let total = b.get(softmax.total);
        tile.row_factors.store(b, row, Expr::ZERO, total);
    });
    b.push(Stmt::Barrier);
    tile.store(&mut b, &sums, output);
    program.dispatch(b);
}

/// What one group computes.
struct Tile<'a> {
    attention: &'a Attention<View>,
    batch: Expr,
    shared_head: Expr,
    /// A row is a head among those that share keys, and a query.
    row_extents: [Expr; 2],
    first_row: Expr,
    first_channel: Expr,
    rows: Side,
    /// For each row and each key of a block: first the product, then the score, then its exponential.
    weights: Panel,
    values: Panel,
    /// What rescales each row's sums after a block; at the end, its total weight.
    row_factors: Panel,
}

impl Tile<'_> {
    fn keys(&self) -> Expr {
        self.attention.key.shape[2]
    }

    /// An index into the query, the mask or the output.
    fn in_row(&self, row: &[Expr], last: Expr) -> [Expr; 4] {
        [self.batch, self.shared_head * self.row_extents[0] + row[0], row[1], last]
    }

    /// Reads the key or the value.
    fn read_shared(&self, b: &mut Builder, view: &View, key: Expr, channel: Expr) -> Value {
        view.load(b, &[self.batch, self.shared_head, key, channel], &Guard::ALWAYS)
    }

    fn for_own_row(&self, b: &mut Builder, build: impl FnOnce(&mut Builder, Expr)) {
        when_inside(b, b.thread(), &[self.rows.width().into()], |b, row| build(b, row[0]));
    }

    fn score(&self, b: &mut Builder, first_key: Expr) {
        let Attention { query, key, .. } = self.attention;
        let queries = Operand {
            start: self.first_row,
            extents: &self.row_extents,
            runs_along_depth: has_channels_innermost(query),
            read: &|b, row, channel| query.load(b, &self.in_row(row, channel[0]), &Guard::ALWAYS),
        };
        let keys = Operand {
            start: first_key,
            extents: &[self.keys()],
            runs_along_depth: has_channels_innermost(key),
            read: &|b, at, channel| self.read_shared(b, key, at[0], channel[0]),
        };
        let products = Sums::new(b, DType::F32, self.rows, KEYS);
        products.add_product(b, [queries, keys], &[query.shape[3]], DEPTH_STEP);
        products.store_in(b, self.weights);
    }

    fn load_values(&self, b: &mut Builder, first_key: Expr) {
        let value = &self.attention.value;
        let operand = Operand {
            start: self.first_channel,
            extents: &[value.shape[3]],
            runs_along_depth: !has_channels_innermost(value),
            read: &|b, channel, key| self.read_shared(b, value, key[0], channel[0]),
        };
        self.values.fill(b, THREADS, &operand, first_key, &[self.keys()]);
    }

    /// Scales and masks a product. A key past the end scores minus infinity.
    fn finish_score(&self, b: &mut Builder, product: Value, row: &[Expr], key: Expr) -> Value {
        let (scale, exists) = (b.constant(self.attention.scale), Guard::below(key, self.keys()));
        let mut score = b.binary(BinaryOp::Mul, product, scale);
        if let Some(mask) = &self.attention.mask {
            let bias = mask.load(b, &self.in_row(row, key), &exists);
            score = b.binary(BinaryOp::Add, score, bias);
        }
        let (exists, lowest) = (b.test(&exists), b.constant(f32::NEG_INFINITY));
        b.select(exists, score, lowest)
    }

    fn store(&self, b: &mut Builder, sums: &Sums, output: &View) {
        let zero = b.constant(0f32);
        let masked = b.constant(if self.attention.zero_masked_rows { 0.0 } else { f32::NAN });
        let has_keys = b.test(&Guard::below(Expr::ZERO, self.keys()));
        let without_weight = b.select(has_keys, masked, zero);
        sums.each(b, |b, [row, column], sum| {
            let total = self.row_factors.load(b, row, Expr::ZERO);
            let (mean, is_empty) = (b.binary(BinaryOp::Div, sum, total), b.compare(CompareOp::Equal, total, zero));
            let result = b.select(is_empty, without_weight, mean);
            let channel = self.first_channel + column;
            when_inside(b, self.first_row + row, &self.row_extents, |b, row| {
                output.store(b, &self.in_row(&row, channel), &Guard::below(channel, output.shape[3]), result);
            });
        });
    }
}

fn has_channels_innermost(view: &View) -> bool {
    view.order().last() == Some(&3)
}

/// One row's greatest score so far, and the sum of its weights relative to that.
struct Softmax {
    greatest: Variable,
    total: Variable,
}

impl Softmax {
    fn new(b: &mut Builder) -> Self {
        let (lowest, zero) = (b.constant(f32::NEG_INFINITY), b.constant(0f32));
        Self { greatest: b.variable(lowest), total: b.variable(zero) }
    }

    /// Turns a block of a row's products into weights.
    fn absorb(&self, b: &mut Builder, tile: &Tile, row: Expr, first_key: Expr) {
        let at = locate_clamped(b, tile.first_row + row, &tile.row_extents);
        let earlier = b.get(self.greatest);
        b.repeat(KEYS.width().into(), |b, key| {
            let product = tile.weights.load(b, row, key);
            let score = tile.finish_score(b, product, &at, first_key + key);
            tile.weights.store(b, row, key, score);
            accumulate(b, ReduceOp::Max, self.greatest, score);
        });

        // While every key is masked, there is no finite score to measure from.
        let (greatest, lowest, zero) = (b.get(self.greatest), b.constant(f32::NEG_INFINITY), b.constant(0f32));
        let is_masked = b.compare(CompareOp::Equal, greatest, lowest);
        let origin = b.select(is_masked, zero, greatest);
        let weigh = |b: &mut Builder, score| {
            let distance = b.binary(BinaryOp::Sub, score, origin);
            b.unary(UnaryOp::Exp, distance)
        };
        let factor = weigh(b, earlier);
        tile.row_factors.store(b, row, Expr::ZERO, factor);
        accumulate(b, ReduceOp::Product, self.total, factor);
        b.repeat(KEYS.width().into(), |b, key| {
            let score = tile.weights.load(b, row, key);
            let weight = weigh(b, score);
            tile.weights.store(b, row, key, weight);
            accumulate(b, ReduceOp::Sum, self.total, weight);
        });
    }
}
