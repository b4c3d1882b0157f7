//! Attention with an online softmax, which sees one block of keys at a time.
//!
//! With many queries, vectors run across them: keys and values are then read as scalars in any layout, and
//! the softmax needs no work across lanes. The last few queries, such as a decoder's one, go one at a time.

mod shorts;
mod transposing;

use std::fmt::{self, Display, Formatter};
use std::ops::Range;

use shorts::{Rows, Scale, Shorts};
use tosac_middle::expr::{Guard, flat_position};
use tosac_middle::kernel::{Access, Builder, DotOp, Stmt, Storage, Value, Variable};
use tosac_middle::linalg::Load;
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Attention, ProgramBuilder, Softmax, Tile, Tiling, View, sizes};
use tosac_middle::{DType, Expr, Index, Result, Scalar, error};

use super::microkernel::{Accumulators, in_passes};
use super::{balanced_tile, grid, loops};
use crate::Cpu;

/// A block's scores stay in the first cache level.
const KEYS_PER_BLOCK: [usize; 2] = [96, 48];
/// Up to this many queries are cheaper one at a time than in a vector of their own.
const FEW_QUERIES: usize = 3;
const ALWAYS: &Guard = &Guard::ALWAYS;

/// Transposes the mask's tensors of queries by keys, where several heads would each gather from them.
pub fn with_mask_across_queries(attention: &Attention, cpu: &Cpu, program: &mut ProgramBuilder) -> Attention {
    let (mut attention, iterators) = (attention.clone(), attention.iterators());
    let [batch, head, query, key] = [0, 1, 2, 3].map(|axis| iterators[axis]);
    if let Some(mask) = attention.mask.as_mut().filter(|_| head.extent != Expr::ONE) {
        mask.body = mask.body.map_loads(|b, load, dtype| {
            let is_scattered = !matches!(load.index[0].stride(query), Some(Expr::ZERO | Expr::ONE));
            if !is_scattered || load.mentions(head) || !load.guard.is_always() {
                return b.load(load, dtype);
            }
            let order: Vec<Index> = [batch, key, query].into_iter().filter(|&index| load.mentions(index)).collect();
            let source = loops::copy_in_order(&load, dtype, &order, cpu, program);
            b.load(Load { source, index: vec![flat_position(&order)], ..load }, dtype)
        });
    }
    attention
}

pub fn schedule(attention: &Attention, cpu: &Cpu, program: &mut ProgramBuilder) -> Result<()> {
    let [batch, heads, queries, width] = [0, 1, 2, 3].map(|axis| attention.query.shape[axis]);
    let fixed =
        |extent: Expr| extent.as_usize().ok_or_else(|| error!("attention needs heads of a fixed size, not {extent}"));
    let widths = [fixed(width)?, fixed(attention.output.shape[3])?];
    let keys = attention.key.shape[2];
    let products = batch * heads * queries * keys * (widths[0] + widths[1]);
    let multiplying = products.estimate() as f64 / cpu.lanes() as f64 * cpu.multiply_cycles(None);
    let work = products.as_constant().map(|_| multiplying);
    let problem = format!("attention of {} over {} keys", sizes([batch, heads, queries, width]), sizes([keys]));
    let plans = Plan::candidates(queries, widths, multiplying, cpu);
    program.choose(problem, plans, |plan, program| {
        let [key_width, value_width] = widths;
        let block = plan.query_vectors * cpu.lanes();
        let whole_vectors =
            (queries + (cpu.lanes() - 1 - FEW_QUERIES.min(cpu.lanes() / 2))) / cpu.lanes() * cpu.lanes();
        let in_vectors = whole_vectors.minimum(queries);
        let shorts = Shorts::are_faster(attention, key_width, cpu)
            .then(|| Shorts::of(attention, widths, in_vectors.minimum(1), cpu, program));
        let head = |index: &[Expr], shorts| Head {
            attention,
            cpu,
            batch: index[0],
            head: index[1],
            plan,
            shorts,
            key_width,
            value_width,
        };
        grid::dispatch(cpu, program, &[batch, heads, in_vectors.ceil_div(block)], work, |b, index| {
            head(&index, shorts.as_ref()).many(b, index[2] * block, in_vectors)
        });
        grid::dispatch(cpu, program, &[batch, heads, queries - in_vectors], work, |b, index| {
            head(&index, None).one(b, in_vectors + index[2])
        });
    });
    Ok(())
}

#[derive(Clone, Copy)]
struct Plan {
    query_vectors: usize,
    keys_per_block: usize,
}

impl Plan {
    /// `multiplying` is the cycles of the products alone.
    fn candidates(queries: Expr, widths: [usize; 2], multiplying: f64, cpu: &Cpu) -> Vec<(Self, f64)> {
        // The scratch grows with the queries and with the heads' width.
        let wide = Some(cpu.isa.vector_registers / 8).filter(|&wide| wide > 2 && widths[0] + widths[1] <= 256);
        let plan = |query_vectors: usize, keys_per_block: usize| {
            // More queries at once read keys and values less often, but half a block of them is likely to be idle.
            let queries = queries.typical_count() as f64;
            let lanes = (queries + (query_vectors * cpu.lanes() / 2) as f64) * (1.0 + 0.125 / query_vectors as f64);
            // Each block of keys rescales the sums.
            (
                Self { query_vectors, keys_per_block },
                lanes / queries * multiplying * (1.0 + 1.0 / keys_per_block as f64),
            )
        };
        wide.into_iter().chain([2]).flat_map(|vectors| KEYS_PER_BLOCK.map(|keys| plan(vectors, keys))).collect()
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "online softmax, {} vectors of queries, blocks of {} keys", self.query_vectors, self.keys_per_block)
    }
}

struct Head<'a> {
    attention: &'a Attention,
    cpu: &'a Cpu,
    batch: Expr,
    head: Expr,
    plan: Plan,
    shorts: Option<&'a Shorts>,
    key_width: usize,
    value_width: usize,
}

/// A direction in the left operand of a product.
#[derive(Clone, Copy)]
enum Along {
    Rows,
    Terms,
}

/// A block of keys in a [`Softmax`].
struct Block {
    greatest: Value,
    /// Rescales the sums of values from earlier blocks.
    factor: Value,
    /// Of its own weights. A block is summed by itself, so that many keys lose few digits.
    total: Variable,
}

impl Block {
    fn start(b: &mut Builder, softmax: &Softmax, attention: &Attention, before: Value, lanes: usize) -> Self {
        let (greatest, factor) = softmax.rebase(b, attention, before);
        Self { greatest, factor, total: b.splat_variable(0f32, lanes) }
    }
}

fn scaled(b: &mut Builder, sum: Value, scales: &[Value]) -> Value {
    let sum = b.convert(sum, DType::F32);
    scales.iter().fold(sum, |product, &scale| b.binary(BinaryOp::Mul, product, scale))
}

impl Head<'_> {
    /// The index of an element of this head. Several query heads may share one of keys and values.
    fn index(&self, view: &View, row: Expr, feature: Expr) -> [Expr; 4] {
        [self.batch, self.head / (self.attention.query.shape[1] / view.shape[1]), row, feature]
    }

    /// Reads a key or a value.
    fn shared(&self, b: &mut Builder, view: &View, key: Expr, feature: Expr, guard: &Guard) -> Value {
        let element = view.load(b, &self.index(view, key, feature), guard);
        b.convert(element, DType::F32)
    }

    /// The rows of one head are far apart, so the processor does not fetch them ahead by itself.
    fn prefetch(&self, b: &mut Builder, view: &View, row: Expr) {
        const CACHE_LINE: usize = 16;
        let access = if *view == self.attention.output { Access::Write } else { Access::Read };
        let width = view.shape[3].as_usize().filter(|_| view.strides[3] == Expr::ONE).unwrap_or(0);
        for feature in (0..width).step_by(CACHE_LINE) {
            let array = b.parameter(view.buffer, view.dtype, access);
            b.push(Stmt::Prefetch(array, view.offset_of(&self.index(view, row, feature.into()))));
        }
    }

    fn at(&self, query: Expr, last: Expr) -> [Expr; 4] {
        [self.batch, self.head, query, last]
    }

    /// Runs `build` with the first key and the length of each block that may count for `count` queries from `first` on.
    fn each_block(&self, b: &mut Builder, first: Expr, count: Expr, build: impl FnOnce(&mut Builder, Expr, Expr)) {
        let keys_per_block = self.plan.keys_per_block;
        let Range { start, end } = self.attention.keys_of(b, count, |_, row| [self.batch, self.head, first + row]);
        // Integers hold the values of two keys together.
        let start = if self.shorts.is_some() { start / 2 * 2 } else { start };
        b.repeat((end - start).ceil_div(keys_per_block), |b, block| {
            let first = start + block * keys_per_block;
            let whole = (end - start).exact_div(keys_per_block).is_some();
            let length = if whole { keys_per_block.into() } else { (end - first).minimum(keys_per_block) };
            let length = b.let_index(length, Expr::from(keys_per_block + 1));
            build(b, first, length);
        });
    }

    /// The queries from `first` on, in vectors. Those from `end` on do not exist.
    fn many(&self, b: &mut Builder, first: Expr, end: Expr) {
        let (lanes, Plan { query_vectors, keys_per_block }) = (self.cpu.lanes(), self.plan);
        let block = query_vectors * lanes;
        let [queries, scores, sums] = [self.key_width, keys_per_block, self.value_width].map(|rows| Rows {
            array: b.array(DType::F32, Storage::Private(rows.max(1) * block)),
            vectors: query_vectors,
            lanes,
        });

        self.read_queries(b, queries, first, end);
        let query_scales = self.shorts.map(|_| queries.round_queries(b, self.key_width)).unwrap_or_default();
        let zero = b.constant(0f32);
        b.repeat(self.value_width.into(), |b, feature| {
            (0..query_vectors).for_each(|vector| b.store(sums.array, sums.slot(feature, vector), ALWAYS, zero))
        });
        let softmax: Vec<Softmax> = (0..query_vectors).map(|_| Softmax::new(b, lanes)).collect();

        self.each_block(b, first, (end - first).minimum(block), |b, first_key, length| {
            let before: Vec<Value> = softmax.iter().map(|softmax| b.get(softmax.greatest)).collect();
            Tiling::new(length, self.tallest().min(12), 1).each(b, &mut |b, keys| {
                let key = |row: Expr| first_key + keys.start + row;
                let (depth, dense) = (self.key_width.into(), self.by_lane(&self.attention.key).then_some(Along::Terms));
                let tile = self.products(b, queries, depth, keys.steps, dense, |b, row, term| match self.shorts {
                    Some(shorts) => shorts.two_features(b, self.index(&self.attention.key, key(row), term)),
                    None => self.shared(b, &self.attention.key, key(row), term, ALWAYS),
                });
                tile.finish(b, |b, row, vector, mut score| {
                    if let Some(shorts) = self.shorts {
                        let of_key = shorts.scale(b, self.index(&self.attention.key, key(row.into()), Expr::ZERO));
                        score = scaled(b, score, &[of_key, query_scales[vector].step]);
                    }
                    let query = first + vector * lanes + Index::lane(lanes);
                    let score =
                        self.attention.masked(b, score, self.at(query, key(row.into())), &Guard::below(query, end));
                    b.update(softmax[vector].greatest, BinaryOp::Max, score);
                    b.store(scores.array, scores.slot(keys.start + row, vector), ALWAYS, score);
                });
            });
            let rebase = |(softmax, before): (&Softmax, Value)| Block::start(b, softmax, self.attention, before, lanes);
            let rebased: Vec<Block> = softmax.iter().zip(before).map(rebase).collect();
            let weight_scales = self.weigh(b, scores, &rebased, first_key, length);
            for (softmax, block) in softmax.iter().zip(&rebased) {
                let added = b.get(block.total);
                b.update(softmax.total, BinaryOp::Add, added);
            }
            let (features, values) = (Expr::from(self.value_width), &self.attention.value);
            Tiling::new(features, balanced_tile(features, self.tallest()), 1).each(b, &mut |b, features| {
                let dense = self.by_lane(values).then_some(Along::Rows);
                let tile = self.products(b, scores, length, features.steps, dense, |b, row, term| match self.shorts {
                    Some(shorts) => {
                        shorts.of_two_keys(b, self.index(values, first_key / 2 + term, features.start + row))
                    }
                    None => self.shared(b, values, first_key + term, features.start + row, ALWAYS),
                });
                tile.finish(b, |b, row, vector, added| {
                    let added = weight_scales.get(vector).map_or(added, |scale| scaled(b, added, &[scale.step]));
                    let slot = sums.slot(features.start + row, vector);
                    let so_far = b.load(sums.array, slot, ALWAYS);
                    let sum = b.fma(so_far, rebased[vector].factor, added);
                    b.store(sums.array, slot, ALWAYS, sum);
                });
            });
        });

        let normalisers: Vec<Value> = softmax.iter().map(|softmax| softmax.normaliser(b, self.attention)).collect();
        b.repeat(self.value_width.into(), |b, feature| {
            for (vector, sum) in sums.row(b, feature).into_iter().enumerate() {
                let result = b.binary(BinaryOp::Mul, sum, normalisers[vector]);
                b.store(sums.array, sums.slot(feature, vector), ALWAYS, result);
            }
        });
        self.write_results(b, sums, first, end);
    }

    /// The most rows of a tile.
    fn tallest(&self) -> usize {
        let (registers, vectors) = (self.cpu.isa.vector_registers, self.plan.query_vectors);
        match self.cpu.steps_per_load(None) {
            1 => (registers - 2) / vectors - 1,
            lanes => (registers - vectors) / (vectors + 1) / lanes * lanes,
        }
    }

    /// Whether products take the features of these keys or values from the lanes of vectors.
    fn by_lane(&self, view: &View) -> bool {
        self.shorts.is_none() && self.cpu.steps_per_load(None) > 1 && view.strides[3] == Expr::ONE
    }

    /// Sums over `depth` rows of `right`. `left` gives a scalar for a row of the tile and a term, or a pair of terms.
    /// Where it is `dense`, it also gives vectors.
    fn products(
        &self,
        b: &mut Builder,
        right: Rows,
        depth: Expr,
        rows: usize,
        dense: Option<Along>,
        left: impl Fn(&mut Builder, Expr, Expr) -> Value,
    ) -> Accumulators {
        let (zero, terms) =
            if self.shorts.is_some() { (Scalar::from(0), depth.ceil_div(2)) } else { (0f32.into(), depth) };
        let tile = Accumulators::zeros(b, rows, right.vectors, zero, right.lanes);
        let (lanes, lane) = (right.lanes, Index::lane(right.lanes));
        in_passes(b, [terms; 2], if dense.is_some() { lanes } else { 1 }, &mut |b, first, steps| {
            for step in 0..steps {
                let scalar = |b: &mut Builder, row: usize| {
                    let (at, term, taken) = match dense {
                        Some(Along::Terms) if steps == lanes => (row.into(), first + lane, step),
                        Some(Along::Rows) if row < rows / lanes * lanes => {
                            (Expr::from(lane) + row / lanes * lanes, first + step, row % lanes)
                        }
                        _ => (row.into(), first + step, 0),
                    };
                    let loaded = left(b, at, term);
                    b.lane(loaded, taken)
                };
                if self.shorts.is_some() {
                    let words = right.words(b, first + step);
                    tile.add_by(b, &words, scalar, |b, x, y, sum| b.dot(DotOp::I16, x, y, sum));
                } else {
                    let floats = right.row(b, first + step);
                    tile.add(b, &floats, scalar);
                }
            }
        });
        tile
    }

    /// Turns a block's scores into weights. Those in integers take in the values' scales, and have scales of their own.
    fn weigh(&self, b: &mut Builder, scores: Rows, blocks: &[Block], first_key: Expr, length: Expr) -> Vec<Scale> {
        let (Attention { key: keys, value: values, .. }, keys_per_block) = (self.attention, self.plan.keys_per_block);
        let rounded = blocks.iter().filter(|_| self.shorts.is_some());
        let bounds: Vec<[Variable; 2]> =
            rounded.map(|_| [(); 2].map(|()| b.splat_variable(0f32, scores.lanes))).collect();
        b.repeat(length, |b, key| {
            let index = self.index(values, first_key + key, Expr::ONE);
            for (vector, score) in scores.row(b, key).into_iter().enumerate() {
                let mut weight = self.attention.weight(b, score.into(), blocks[vector].greatest);
                b.update(blocks[vector].total, BinaryOp::Add, weight.in_total);
                if let Some(shorts) = self.shorts {
                    let scale = shorts.scale(b, index);
                    weight.of_value = b.binary(BinaryOp::Mul, weight.of_value, scale);
                    b.update(bounds[vector][0], BinaryOp::Max, weight.of_value);
                    b.update(bounds[vector][1], BinaryOp::Add, weight.of_value);
                }
                b.store(scores.array, scores.slot(key, vector), ALWAYS, weight.of_value);
            }
            if let Some(shorts) = self.shorts {
                shorts.prefetch_values(b, index);
            } else {
                self.prefetch(b, values, first_key + key);
                self.prefetch(b, keys, first_key + keys_per_block + key);
            }
        });
        let scale = |bounds: &[Variable; 2]| {
            let [greatest, sum] = bounds.map(|own| b.get(own));
            Scale::for_weights(b, greatest, sum)
        };
        let scales: Vec<Scale> = bounds.iter().map(scale).collect();
        if self.shorts.is_some() {
            b.when(&Guard::below(length, keys_per_block.into()), |b| {
                let zero = b.constant(0f32);
                (0..scores.vectors).for_each(|vector| b.store(scores.array, scores.slot(length, vector), ALWAYS, zero));
            });
            scores.round(b, length.ceil_div(2), &scales);
        }
        scales
    }

    /// One query, with vectors along the features.
    fn one(&self, b: &mut Builder, query: Expr) {
        let lanes = self.cpu.lanes();
        let vectors = |width: usize| Tile::covering(width, lanes).positions();
        let scores = b.array(DType::F32, Storage::Private(self.plan.keys_per_block));
        let query_vectors: Vec<Value> = vectors(self.key_width)
            .iter()
            .map(|(feature, exists)| self.attention.scaled_query(b, &self.at(query, *feature), exists))
            .collect();
        let zeros = |b: &mut Builder| -> Vec<Variable> {
            vectors(self.value_width).iter().map(|_| b.splat_variable(0f32, lanes)).collect()
        };
        let (sums, softmax) = (zeros(b), Softmax::new(b, 1));

        self.each_block(b, query, Expr::ONE, |b, first_key, length| {
            let before = b.get(softmax.greatest);
            b.repeat(length, |b, key| {
                let mut products = b.constant(0f32);
                for ((feature, exists), &query) in vectors(self.key_width).iter().zip(&query_vectors) {
                    let element = self.shared(b, &self.attention.key, first_key + key, *feature, exists);
                    products = b.fma(query, element, products);
                }
                let score = b.horizontal(ReduceOp::Sum, products);
                let score = self.attention.masked(b, score, self.at(query, first_key + key), ALWAYS);
                b.update(softmax.greatest, BinaryOp::Max, score);
                b.store(scores, key, ALWAYS, score);
            });
            let (block, added) = (Block::start(b, &softmax, self.attention, before, lanes), zeros(b));
            b.repeat(length.ceil_div(lanes), |b, vector| {
                let key = vector * lanes + Index::lane(lanes);
                let exists = Guard::below(key, length);
                let score = b.load(scores, key, &exists);
                let weight = self.attention.weight(b, score.into(), block.greatest);
                let (is_real, zero) = (b.test(&exists), b.constant(0f32));
                let in_total = b.select(is_real, weight.in_total, zero);
                b.update(block.total, BinaryOp::Add, in_total);
                b.store(scores, key, &exists, weight.of_value);
            });
            let total = b.get(block.total);
            let total = b.horizontal(ReduceOp::Sum, total);
            b.update(softmax.total, BinaryOp::Add, total);
            b.repeat(length, |b, key| {
                let weight = b.load(scores, key, ALWAYS);
                for ((feature, exists), &sum) in vectors(self.value_width).iter().zip(&added) {
                    let element = self.shared(b, &self.attention.value, first_key + key, *feature, exists);
                    b.modify(sum, |b, so_far| b.fma(weight, element, so_far));
                }
            });
            for (&sum, &added) in sums.iter().zip(&added) {
                let (so_far, added) = (b.get(sum), b.get(added));
                let next = b.fma(so_far, block.factor, added);
                b.set(sum, next);
            }
        });

        let normaliser = softmax.normaliser(b, self.attention);
        for ((feature, exists), &sum) in vectors(self.value_width).iter().zip(&sums) {
            let sum = b.get(sum);
            let result = b.binary(BinaryOp::Mul, sum, normaliser);
            self.attention.output.store(b, &self.at(query, *feature), exists, result);
        }
    }
}
