//! Attention with an online softmax, which sees one block of keys at a time.
//!
//! With many queries, vectors run across them: keys and values are then read as scalars in any layout, and
//! the softmax needs no work across lanes. The last few queries, such as a decoder's one, go one at a time.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, ArrayId, Builder, Stmt, Storage, Value, Variable};
use tosac_middle::linalg::Attention;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::schedule::{ProgramBuilder, Tile, Tiling, View};
use tosac_middle::{DType, Expr, Index, Result, Scalar, error};

use super::microkernel::Accumulators;
use super::{MOST_STACK_BYTES, balanced_tile, grid};
use crate::Cpu;

/// A block's scores stay in the first cache level.
const KEYS_PER_BLOCK: usize = 96;
/// Up to this many queries are cheaper one at a time than in a vector of their own.
const FEW_QUERIES: usize = 3;
/// How far ahead queries and results are fetched while they are transposed.
const ROWS_AHEAD: usize = 6;
const ALWAYS: &Guard = &Guard::ALWAYS;

pub fn schedule(attention: &Attention<View>, output: &View, cpu: &Cpu, program: &mut ProgramBuilder) -> Result<()> {
    let [batch, heads, queries, width] = [0, 1, 2, 3].map(|axis| attention.query.shape[axis]);
    let fixed =
        |extent: Expr| extent.as_usize().ok_or_else(|| error!("attention needs heads of a fixed size, not {extent}"));
    let sizes = (fixed(width)?, fixed(output.shape[3])?);
    // More queries at once read keys and values less often, if there are that many and their scratch is small.
    let wide = cpu.vector_registers / 8;
    let query_vectors =
        if queries.typical_count() >= 8 * wide * cpu.lanes && sizes.0 + sizes.1 <= 256 { wide } else { 2 };
    let head = |index: &[Expr]| Head {
        attention,
        output,
        cpu,
        batch: index[0],
        head: index[1],
        query_vectors,
        key_width: sizes.0,
        value_width: sizes.1,
    };
    let products = batch * heads * queries * attention.key.shape[2] * (sizes.0 + sizes.1);
    let work = products.as_constant().map(|products| products as f64 / cpu.lanes as f64);

    let block = query_vectors * cpu.lanes;
    let fits_the_stack = (sizes.0 + KEYS_PER_BLOCK + sizes.1) * block * DType::F32.bytes() <= MOST_STACK_BYTES;
    let whole_vectors = (queries + (cpu.lanes - 1 - FEW_QUERIES.min(cpu.lanes / 2))) / cpu.lanes * cpu.lanes;
    let in_vectors = if fits_the_stack { whole_vectors.minimum(queries) } else { Expr::ZERO };
    grid::dispatch(program, &[batch, heads, in_vectors.ceil_div(block)], work, |b, index| {
        head(&index).many(b, index[2] * block, in_vectors)
    });
    grid::dispatch(program, &[batch, heads, queries - in_vectors], work, |b, index| {
        head(&index).one(b, in_vectors + index[2])
    });
    Ok(())
}

struct Head<'a> {
    attention: &'a Attention<View>,
    output: &'a View,
    cpu: &'a Cpu,
    batch: Expr,
    head: Expr,
    query_vectors: usize,
    key_width: usize,
    value_width: usize,
}

/// The greatest score so far and the sum of the weights relative to it, for a query in each lane or for one.
struct Softmax {
    greatest: Variable,
    total: Variable,
}

impl Softmax {
    fn new(b: &mut Builder, lanes: usize) -> Self {
        Self { greatest: splat_variable(b, f32::NEG_INFINITY, lanes), total: splat_variable(b, 0.0, lanes) }
    }

    /// Takes in a block's greatest score. Returns what to subtract from its scores, and the factor by which
    /// earlier sums shrink.
    fn rebase(&self, b: &mut Builder, greatest_in_block: Value) -> (Value, Value) {
        let before = b.get(self.greatest);
        let greatest = b.binary(BinaryOp::Max, greatest_in_block, before);
        b.set(self.greatest, greatest);
        // While every key is masked, subtracting minus infinity would give NaN.
        let (masked, zero) = (b.constant(f32::NEG_INFINITY), b.constant(0f32));
        let is_masked = b.compare(CompareOp::Equal, greatest, masked);
        let base = b.select(is_masked, zero, greatest);
        let (factor, total) = (weight(b, before, base), b.get(self.total));
        let total = b.binary(BinaryOp::Mul, total, factor);
        b.set(self.total, total);
        (base, factor)
    }

    /// The factor that normalises the weighted sums.
    fn normaliser(&self, b: &mut Builder, zero_masked_rows: Value) -> Value {
        let (zero, one, total) = (b.constant(0f32), b.constant(1f32), b.get(self.total));
        let (inverse, is_empty) = (b.binary(BinaryOp::Div, one, total), b.compare(CompareOp::Equal, total, zero));
        let gives_zeros = b.binary(BinaryOp::And, is_empty, zero_masked_rows);
        b.select(gives_zeros, zero, inverse)
    }
}

fn weight(b: &mut Builder, score: Value, base: Value) -> Value {
    let relative = b.binary(BinaryOp::Sub, score, base);
    b.exp_of_nonpositive(relative)
}

fn update(b: &mut Builder, variable: Variable, op: BinaryOp, operand: Value) {
    let so_far = b.get(variable);
    let next = b.binary(op, operand, so_far);
    b.set(variable, next);
}

fn splat_variable(b: &mut Builder, start: f32, lanes: usize) -> Variable {
    let start = b.constant(start);
    let start = b.widen(start, lanes);
    b.variable(start)
}

impl Head<'_> {
    fn keys(&self) -> Expr {
        self.attention.key.shape[2]
    }

    /// The index of an element of this head. Several query heads may share one of keys and values.
    fn index(&self, view: &View, row: Expr, feature: Expr) -> [Expr; 4] {
        [self.batch, self.head / (self.attention.query.shape[1] / view.shape[1]), row, feature]
    }

    /// Reads a key or a value.
    fn shared(&self, b: &mut Builder, view: &View, key: Expr, feature: Expr, guard: &Guard) -> Value {
        view.load(b, &self.index(view, key, feature), guard)
    }

    /// The rows of one head are far apart, so the processor does not fetch them ahead by itself.
    fn prefetch(&self, b: &mut Builder, view: &View, row: Expr) {
        const CACHE_LINE: usize = 16;
        let access = if view == self.output { Access::Write } else { Access::Read };
        let width = view.shape[3].as_usize().filter(|_| view.strides[3] == Expr::ONE).unwrap_or(0);
        for feature in (0..width).step_by(CACHE_LINE) {
            let array = b.parameter(view.buffer, view.dtype, access);
            b.push(Stmt::Prefetch(array, view.offset_of(&self.index(view, row, feature.into()))));
        }
    }

    fn scaled_query(&self, b: &mut Builder, query: Expr, feature: Expr, guard: &Guard) -> Value {
        let element = self.attention.query.load(b, &[self.batch, self.head, query, feature], guard);
        let scale = b.constant(self.attention.scale);
        b.binary(BinaryOp::Mul, element, scale)
    }

    fn masked(&self, b: &mut Builder, score: Value, query: Expr, key: Expr, guard: &Guard) -> Value {
        let Some(mask) = &self.attention.mask else { return score };
        let index = [self.batch, self.head, query, key];
        let varies = tosac_middle::kernel::lanes_of(&[mask.offset_of(&index)]) > 1;
        let bias = mask.load(b, &index, if varies { guard } else { ALWAYS });
        b.binary(BinaryOp::Add, score, bias)
    }

    /// Without keys the sum is empty, and so zero.
    fn zero_masked_rows(&self, b: &mut Builder) -> Value {
        if self.attention.zero_masked_rows { b.constant(true) } else { b.test(&Guard::new([-self.keys()])) }
    }

    /// Runs `build` with the first key of each block, and the block's length.
    fn each_block(&self, b: &mut Builder, build: impl FnOnce(&mut Builder, Expr, Expr)) {
        b.repeat(self.keys().ceil_div(KEYS_PER_BLOCK), |b, block| {
            let first = block * KEYS_PER_BLOCK;
            let whole = self.keys().exact_div(KEYS_PER_BLOCK).is_some();
            let length = if whole { KEYS_PER_BLOCK.into() } else { (self.keys() - first).minimum(KEYS_PER_BLOCK) };
            let length = b.let_index(length, Expr::from(KEYS_PER_BLOCK + 1));
            build(b, first, length);
        });
    }

    /// The queries from `first` on, in vectors. Those from `end` on do not exist.
    fn many(&self, b: &mut Builder, first: Expr, end: Expr) {
        let lanes = self.cpu.lanes;
        let block = self.query_vectors * lanes;
        let [queries, scores, sums] = [self.key_width, KEYS_PER_BLOCK, self.value_width]
            .map(|rows| b.array(DType::F32, Storage::Private(rows.max(1) * block)));
        let slot = |row: Expr, vector: usize| row * block + vector * lanes + Index::lane(lanes);
        let row_of = |b: &mut Builder, array: ArrayId, row: Expr| {
            (0..self.query_vectors).map(|vector| b.load(array, slot(row, vector), ALWAYS)).collect::<Vec<_>>()
        };
        let tallest = (self.cpu.vector_registers - 2) / self.query_vectors - 1;

        b.repeat(block.into(), |b, column| {
            let exists = Guard::below(first + column, end);
            self.prefetch(b, &self.attention.query, first + column + ROWS_AHEAD);
            b.repeat(self.key_width.into(), |b, feature| {
                let element = self.scaled_query(b, first + column, feature, &exists);
                b.store(queries, feature * block + column, ALWAYS, element);
            });
        });
        let zero = b.constant(0f32);
        b.repeat(self.value_width.into(), |b, feature| {
            (0..self.query_vectors).for_each(|vector| b.store(sums, slot(feature, vector), ALWAYS, zero))
        });
        let softmax: Vec<Softmax> = (0..self.query_vectors).map(|_| Softmax::new(b, lanes)).collect();

        self.each_block(b, |b, first_key, length| {
            let greatest: Vec<Variable> =
                (0..self.query_vectors).map(|_| splat_variable(b, f32::NEG_INFINITY, lanes)).collect();
            Tiling::new(length, tallest.min(12), 1).each(b, &mut |b, keys| {
                let tile = Accumulators::zeros(b, keys.steps, self.query_vectors, Scalar::from(0f32), lanes);
                b.repeat(self.key_width.into(), |b, feature| {
                    let right = row_of(b, queries, feature);
                    tile.add(b, &right, |b, row| {
                        self.shared(b, &self.attention.key, first_key + keys.start + row, feature, ALWAYS)
                    });
                });
                tile.finish(b, |b, row, vector, score| {
                    let query = first + vector * lanes + Index::lane(lanes);
                    let score = self.masked(b, score, query, first_key + keys.start + row, &Guard::below(query, end));
                    update(b, greatest[vector], BinaryOp::Max, score);
                    b.store(scores, slot(keys.start + row, vector), ALWAYS, score);
                });
            });
            let rebased: Vec<(Value, Value)> = softmax
                .iter()
                .zip(greatest)
                .map(|(softmax, greatest)| {
                    let greatest = b.get(greatest);
                    softmax.rebase(b, greatest)
                })
                .collect();
            b.repeat(length, |b, key| {
                for (vector, score) in row_of(b, scores, key).into_iter().enumerate() {
                    let weight = weight(b, score, rebased[vector].0);
                    update(b, softmax[vector].total, BinaryOp::Add, weight);
                    b.store(scores, slot(key, vector), ALWAYS, weight);
                }
                let Attention { key: keys, value: values, .. } = self.attention;
                self.prefetch(b, values, first_key + key);
                self.prefetch(b, keys, first_key + KEYS_PER_BLOCK + key);
            });
            let features = Expr::from(self.value_width);
            Tiling::new(features, balanced_tile(features, tallest), 1).each(b, &mut |b, features| {
                let tile = Accumulators::new(b, features.steps, self.query_vectors, |b, row, vector| {
                    let so_far = b.load(sums, slot(features.start + row, vector), ALWAYS);
                    b.binary(BinaryOp::Mul, so_far, rebased[vector].1)
                });
                b.repeat(length, |b, key| {
                    let right = row_of(b, scores, key);
                    tile.add(b, &right, |b, row| {
                        self.shared(b, &self.attention.value, first_key + key, features.start + row, ALWAYS)
                    });
                });
                tile.finish(b, |b, row, vector, sum| b.store(sums, slot(features.start + row, vector), ALWAYS, sum));
            });
        });

        let zero_masked_rows = self.zero_masked_rows(b);
        let normalisers: Vec<Value> = softmax.iter().map(|softmax| softmax.normaliser(b, zero_masked_rows)).collect();
        b.repeat(self.value_width.into(), |b, feature| {
            for (vector, sum) in row_of(b, sums, feature).into_iter().enumerate() {
                let result = b.binary(BinaryOp::Mul, sum, normalisers[vector]);
                b.store(sums, slot(feature, vector), ALWAYS, result);
            }
        });
        b.for_range(Expr::ZERO, (end - first).minimum(block), block.into(), |b, column| {
            self.prefetch(b, self.output, first + column + ROWS_AHEAD);
            b.repeat(self.value_width.into(), |b, feature| {
                let result = b.load(sums, feature * block + column, ALWAYS);
                self.output.store(b, &[self.batch, self.head, first + column, feature], ALWAYS, result);
            });
        });
    }

    /// One query, with vectors along the features.
    fn one(&self, b: &mut Builder, query: Expr) {
        let lanes = self.cpu.lanes;
        let vectors = |width: usize| Tile::covering(width, lanes).positions();
        let scores = b.array(DType::F32, Storage::Private(KEYS_PER_BLOCK));
        let query_vectors: Vec<Value> = vectors(self.key_width)
            .iter()
            .map(|(feature, exists)| self.scaled_query(b, query, *feature, exists))
            .collect();
        let sums: Vec<Variable> = vectors(self.value_width).iter().map(|_| splat_variable(b, 0.0, lanes)).collect();
        let softmax = Softmax::new(b, 1);

        self.each_block(b, |b, first_key, length| {
            let greatest = splat_variable(b, f32::NEG_INFINITY, 1);
            b.repeat(length, |b, key| {
                let mut products = b.constant(0f32);
                for ((feature, exists), &query) in vectors(self.key_width).iter().zip(&query_vectors) {
                    let element = self.shared(b, &self.attention.key, first_key + key, *feature, exists);
                    products = b.fma(query, element, products);
                }
                let score = b.horizontal(ReduceOp::Sum, products);
                let score = self.masked(b, score, query, first_key + key, ALWAYS);
                update(b, greatest, BinaryOp::Max, score);
                b.store(scores, key, ALWAYS, score);
            });
            let greatest = b.get(greatest);
            let (base, factor) = softmax.rebase(b, greatest);
            sums.iter().for_each(|&sum| update(b, sum, BinaryOp::Mul, factor));
            b.repeat(length.ceil_div(lanes), |b, vector| {
                let key = vector * lanes + Index::lane(lanes);
                let exists = Guard::below(key, length);
                let score = b.load(scores, key, &exists);
                let weight = weight(b, score, base);
                b.store(scores, key, &exists, weight);
            });
            b.repeat(length, |b, key| {
                let weight = b.load(scores, key, ALWAYS);
                update(b, softmax.total, BinaryOp::Add, weight);
                for ((feature, exists), &sum) in vectors(self.value_width).iter().zip(&sums) {
                    let (element, so_far) =
                        (self.shared(b, &self.attention.value, first_key + key, *feature, exists), b.get(sum));
                    let next = b.fma(weight, element, so_far);
                    b.set(sum, next);
                }
            });
        });

        let zero_masked_rows = self.zero_masked_rows(b);
        let normaliser = softmax.normaliser(b, zero_masked_rows);
        for ((feature, exists), &sum) in vectors(self.value_width).iter().zip(&sums) {
            let sum = b.get(sum);
            let result = b.binary(BinaryOp::Mul, sum, normaliser);
            self.output.store(b, &[self.batch, self.head, query, *feature], exists, result);
        }
    }
}
