//! Attention as two tiled products with an online softmax between them, so only one tile of scores exists.
//!
//! The heads that share a key and value head are rows of one matrix, so they share its loads too. A thread has the
//! same four rows in both products, and the team that has those rows shares their softmax.

mod products;
mod results;

use std::fmt;

use products::{Method, Products};
use results::Results;
use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::schedule::{Attention, ProgramBuilder, Score, Softmax, View, sizes};
use tosac_middle::{DType, Expr, Index};

use super::device::Device;
use super::span::Span;
use super::team::{Team, TeamShape};
use super::tile::{Feed, Operand, Panel, Read, Side, Sums, stream};
use super::{QUAD, accumulate, is_at_most, locate, locate_clamped};

/// The rows of a tile, where there are few and where there are many.
const FEW_ROWS: usize = 16;
const MANY_ROWS: usize = 32;
/// As float16, the greatest weight is this, so that small ones keep their digits.
const GREATEST_HALF_WEIGHT: f32 = 16_384.0;
/// The most that teams take of shared memory.
const TEAM_BYTES: usize = 2 << 10;
/// What teams of 16 threads take. Those of 8 fit the 16 KiB of every device.
const WIDE_TEAM_BYTES: usize = 32 << 10;
/// How many groups share the keys of few rows, and the most keys that are not worth sharing.
const PARTS: usize = 16;
const FEW_KEYS: usize = 256;

pub(super) fn schedule(attention: &Attention, device: &Device, program: &mut ProgramBuilder) {
    let results = Results::new(attention);
    let [batches, shared_heads] = [0, 1].map(|axis| attention.key.shape[axis]);
    // Decoding has a tile for each head, which would leave most of the device idle.
    let is_split = if attention.key.shape[2].is_at_most(FEW_KEYS) {
        Expr::ZERO
    } else {
        is_at_most(results.rows(), FEW_ROWS as i64).minimum(is_at_most(batches * shared_heads, device.units))
    };
    let outer = sizes([batches, shared_heads, results.rows(), attention.keys()]);
    let problem = format!("attention {outer} over {}", sizes([attention.key.shape[3], results.output.shape[3]]));
    if is_split != Expr::ONE {
        let rows = if results.rows().is_at_most(FEW_ROWS) { FEW_ROWS } else { MANY_ROWS };
        program.choose(&problem, Plan::candidates(attention, rows, 1, device), |plan, program| {
            Tile::dispatch(&results, plan, Expr::ONE - is_split, device, program)
        });
    }
    if is_split != Expr::ZERO {
        let plans = Plan::candidates(attention, FEW_ROWS, PARTS, device);
        program.choose(format!("{problem}, with few rows"), plans, |plan, program| {
            let parts = results.in_parts(is_split, program);
            Tile::dispatch(&parts, plan, is_split, device, program);
            parts.merge(plan.sides[1].width(), is_split, program);
        });
    }
}

#[derive(Clone, Copy)]
struct Plan {
    /// Rows, keys and channels. A wider value head takes several groups, each of which works the scores out.
    sides: [Side; 3],
    /// How many groups share the keys.
    parts: usize,
    method: Method,
}

impl Plan {
    /// Rules rank them, so their costs are equal.
    fn candidates(attention: &Attention, rows: usize, parts: usize, device: &Device) -> Vec<(Self, f64)> {
        let channels = attention.output.shape[3].typical_count();
        let threads = if channels > 8 * QUAD && device.shared_bytes >= WIDE_TEAM_BYTES { 16 } else { 8 };
        let quads = channels.div_ceil(threads * QUAD).min(2);
        let sides = [Side { threads: rows / QUAD, quads: 1 }, Side { threads, quads: 1 }, Side { threads, quads }];
        // Few rows are bound by their keys and values, not by arithmetic.
        let unit = device.matrices.filter(|_| rows == MANY_ROWS && Expr::ONE.is_at_most(attention.key.shape[3]));
        let matrices = unit.and_then(|unit| Method::with_matrices(unit, sides, device.shared_bytes - TEAM_BYTES));
        let methods = matrices.into_iter().chain(Method::in_registers(device));
        methods.map(|method| (Self { sides, parts, method }, 0.0)).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([rows, keys, channels], threads) =
            (self.sides.map(Side::width), self.sides[0].threads * self.sides[1].threads);
        write!(f, "{rows} rows by {keys} keys by {channels} channels, {threads} threads, ")?;
        write!(f, "step {}, split {}", self.method.step, self.parts)?;
        f.write_str(if self.method.unit.is_some() { ", in matrices" } else { "" })
    }
}

/// What one group computes.
struct Tile<'a> {
    results: &'a Results<'a>,
    /// The batch, and the head of keys and values.
    head: [Expr; 2],
    /// The tile's position along the rows and along the channels.
    place: [Expr; 2],
    sides: [Side; 3],
    team: Team,
    method: Method,
    products: Products,
}

impl<'a> Tile<'a> {
    fn dispatch(results: &'a Results, plan: Plan, is_used: Expr, device: &Device, program: &mut ProgramBuilder) {
        let (output, key, Plan { sides, parts, method }) = (results.output, &results.attention.key, plan);
        let (rows, blocks) = (sides[0].width(), key.shape[2].ceil_div(sides[1].width()));
        let used_parts = if parts > 1 { blocks.minimum(parts) } else { Expr::ONE };
        let tiles = [results.rows().ceil_div(rows), output.shape[3].ceil_div(sides[2].width())];
        let grid = [output.shape[0], key.shape[1], tiles[0], tiles[1], used_parts];
        let shape = TeamShape { size: sides[1].threads, teams: sides[0].threads, is_adjacent: true };
        let mut b = Builder::new(grid.into_iter().product::<Expr>() * is_used, shape.threads());
        let group = b.group();
        // A kernel has subgroups of one size.
        let subgroup = device.subgroup.map(|own| method.unit.map_or(own, |unit| unit.subgroup));
        let (at, team) = (locate(&mut b, group, &grid), Team::new(&mut b, shape, &Device { subgroup, ..*device }));
        let products = Products::new(&mut b, method, sides, [team.number, team.member]);
        let mut tile = Self { results, head: [at[0], at[1]], place: [at[2], at[3]], sides, team, method, products };

        let sums = Sums::new(&mut b, DType::F32, [sides[0], sides[2]], tile.own_quads());
        let softmax = Softmax::new(&mut b, QUAD);
        let keys = results.keys_of(&mut b, tile.head, tile.row(Expr::ZERO), rows);
        let (first, end) = (keys.start / sides[1].width() + at[4], keys.end.ceil_div(sides[1].width()));
        b.repeat((end - first).ceil_div(parts), |b, step| {
            let block = b.let_index(step * parts + first, blocks);
            tile.absorb(b, block, &softmax, &sums);
        });
        let own = b.get(softmax.total);
        let statistics = [b.get(softmax.greatest), tile.team.combine(&mut b, ReduceOp::Sum, own)];
        tile.store(&mut b, &sums, statistics, at[4]);
        program.dispatch(b);
    }

    fn own_quads(&self) -> [Expr; 2] {
        [self.team.number, self.team.member]
    }

    fn panel(&self, b: &mut Builder, side: usize, depth: usize, runs_along_depth: bool) -> Panel {
        Panel::new(b, self.method.panel(self.sides[side], depth, runs_along_depth), 1)
    }

    fn feed<'b>(
        &self,
        b: &mut Builder,
        side: usize,
        operand: Operand<'b>,
        tile: Expr,
        runs_along_depth: bool,
    ) -> Feed<'b> {
        let panel = self.panel(b, side, self.method.step, runs_along_depth);
        Feed::new(b, operand, panel, tile, self.threads())
    }

    fn threads(&self) -> usize {
        self.sides[0].threads * self.sides[1].threads
    }

    /// Adds a block of keys to the softmax and to the sums.
    fn absorb(&mut self, b: &mut Builder, block: Expr, softmax: &Softmax, sums: &Sums) {
        let products = self.multiply_keys(b, block);
        let scores = std::array::from_fn(|row| {
            let product = b.get(products.rows[row][0]);
            self.score(b, product, row, block)
        });
        let (weights, factors) = self.weigh(b, softmax, scores);
        let (keys, [rows, own_keys]) = (self.sides[1].width(), self.own_quads());
        let panel = self.panel(b, 0, keys, true);
        let scales = self.method.unit.map(|_| self.half_scales(b));
        let scaled = |b: &mut Builder, value: Value, which: usize| {
            scales.map_or(value, |scales| b.binary(BinaryOp::Mul, value, scales[which]))
        };
        for (row, weights) in weights.into_iter().enumerate() {
            let weights = scaled(b, weights, 0);
            let weights = b.convert(weights, panel.shape.dtype);
            panel.store_terms(b, rows, row, own_keys, weights);
        }

        let value = &self.results.attention.value;
        let read = |b: &mut Builder, channel: &[Expr], key: &[Expr]| self.read_shared(b, value, key[0], channel[0]);
        let values = operand(&value.shape[3..], value.shape[2], &read);
        let values = self.feed(b, 2, values, self.place[1], !has_channels_innermost(value));
        // A block is summed by itself, so that many keys lose few digits.
        let (terms, steps) = (self.method.step, keys / self.method.step);
        let added = self.products.sum(b, 2, |b, add| {
            stream(b, [&values], 1, [block * steps, steps.into()], |b, step, [values]| {
                add(b, [panel.skipping(step * terms), values]);
            });
        });
        for (row, (sums, added)) in sums.rows.iter().zip(&added.rows).enumerate() {
            for (&sum, &added) in sums.iter().zip(added) {
                let (so_far, factor, added) = (b.get(sum), b.lane(factors, row), b.get(added));
                let added = scaled(b, added, 1);
                let next = b.fma(so_far, factor, added);
                b.set(sum, next);
            }
        }
    }

    /// What takes weights into float16's range, and what takes their sums back.
    fn half_scales(&self, b: &mut Builder) -> [Value; 2] {
        let (own, wanted) = (self.results.attention.greatest_weight(b), b.constant(GREATEST_HALF_WEIGHT));
        [b.binary(BinaryOp::Div, wanted, own), b.binary(BinaryOp::Div, own, wanted)]
    }

    /// Turns each row's quad of scores into weights. Also gives what rescales each row's earlier sums. The team shares
    /// the greatest scores, but each thread totals only its own weights.
    fn weigh(&mut self, b: &mut Builder, softmax: &Softmax, scores: [Score; QUAD]) -> ([Value; QUAD], Value) {
        let (earlier, own) = (b.get(softmax.greatest), reduce_each(b, ReduceOp::Max, scores.map(|score| score.value)));
        let of_block = self.team.combine(b, ReduceOp::Max, own);
        accumulate(b, ReduceOp::Max, softmax.greatest, of_block);
        let (greatest, factors) = softmax.rebase(b, self.results.attention, earlier);
        let weights = std::array::from_fn(|row| {
            let greatest = b.lane(greatest, row);
            self.results.attention.weight(b, scores[row], greatest)
        });
        let added = reduce_each(b, ReduceOp::Sum, weights.map(|weight| weight.in_total));
        accumulate(b, ReduceOp::Sum, softmax.total, added);
        (weights.map(|weight| weight.of_value), factors)
    }

    fn multiply_keys(&self, b: &mut Builder, block: Expr) -> Sums {
        let attention @ Attention { query, key, .. } = self.results.attention;
        let read_query = |b: &mut Builder, row: &[Expr], channel: &[Expr]| {
            attention.scaled_query(b, &self.results.index(self.head, row, channel[0]), &Guard::ALWAYS)
        };
        // Rounding a wide key would move large scores too far, so matrices take it as the sum of two float16.
        let is_cut = self.method.unit.is_some() && key.dtype == DType::F32;
        let read_key = [0, 1].map(|part| {
            move |b: &mut Builder, at: &[Expr], channel: &[Expr]| {
                let whole = self.read_shared(b, key, at[0], channel[0]);
                if is_cut { in_two_halves(b, whole)[part] } else { whole }
            }
        });
        let depth = query.shape[3];
        let queries = operand(&self.results.row_extents, depth, &read_query);
        let queries = self.feed(b, 0, queries, self.place[0], has_channels_innermost(query));
        let panel = self.panel(b, 1, self.method.step, has_channels_innermost(key));
        let steps = [Expr::ZERO, depth.ceil_div(self.method.step)];
        self.products.sum(b, 1, |b, add| {
            for read in &read_key[..=usize::from(is_cut)] {
                let keys = Feed::new(b, operand(&key.shape[2..3], depth, read), panel, block, self.threads());
                stream(b, [&queries, &keys], 1, steps, |b, _, panels| add(b, panels));
            }
        })
    }

    /// Reads the key or the value.
    fn read_shared(&self, b: &mut Builder, view: &View, key: Expr, channel: Expr) -> Value {
        view.load(b, &[self.head[0], self.head[1], key, channel], &Guard::ALWAYS)
    }

    fn row(&self, in_tile: Expr) -> Expr {
        self.place[0] * self.sides[0].width() + in_tile
    }

    /// Masks the products of one of the thread's rows. A key past the end is hidden.
    fn score(&self, b: &mut Builder, products: Value, row: usize, block: Expr) -> Score {
        let attention = self.results.attention;
        let keys = block * self.sides[1].width() + self.team.member * QUAD + Index::lane(QUAD);
        let row = locate_clamped(b, self.row(self.team.number * QUAD + row), &self.results.row_extents);
        attention.flagged(b, products, self.results.index(self.head, &row, keys), &Guard::below(keys, attention.keys()))
    }

    /// `statistics` are vectors of the thread's rows: their greatest scores, and their total weights.
    fn store(&self, b: &mut Builder, sums: &Sums, statistics: [Value; 2], part: Expr) {
        let (rows, channels) = (Span::new(self.results.row_extents.into(), false), self.results.channels());
        sums.each(b, channels.lanes, |b, own_row, [row, column], sums| {
            let statistics = statistics.map(|vector| pick_lane(b, vector, own_row));
            let column = self.place[1] * (self.sides[2].width() / channels.lanes) + column;
            rows.when_inside(b, self.row(row), |b, row| {
                channels.when_inside(b, column, |b, channel| {
                    let index = self.results.index(self.head, &row, channel[0]);
                    self.results.store(b, index, part, sums, statistics);
                });
            });
        });
    }
}

fn operand<'a>(positions: &[Expr], depth: Expr, read: &'a Read<'a>) -> Operand<'a> {
    Operand {
        positions: Span::new(positions.into(), true),
        depth: Span::new(vec![depth], true),
        packs_bytes: false,
        flips_signs: false,
        read,
        load: None,
    }
}

/// A float32's first 11 digits, and the rest.
fn in_two_halves(b: &mut Builder, whole: Value) -> [Value; 2] {
    let (bits, kept) = (b.bitcast(whole, DType::I32), b.constant(-1 << 13));
    let high = b.binary(BinaryOp::And, bits, kept);
    let high = b.bitcast(high, DType::F32);
    // An infinity has no rest.
    let (is_whole, zero) = (b.compare(CompareOp::Equal, high, whole), b.constant(0f32));
    let rest = b.binary(BinaryOp::Sub, whole, high);
    [high, b.select(is_whole, zero, rest)]
}

fn has_channels_innermost(view: &View) -> bool {
    view.order().last() == Some(&3)
}

fn reduce_each(b: &mut Builder, op: ReduceOp, rows: [Value; QUAD]) -> Value {
    let reduced = rows.map(|row| b.horizontal(op, row));
    b.join(reduced.into())
}

fn pick_lane(b: &mut Builder, vector: Value, lane: Expr) -> Value {
    let first = b.lane(vector, 0);
    (1..QUAD).fold(first, |earlier, own| {
        let (is_reached, element) = (b.test(&Guard::new([lane - own])), b.lane(vector, own));
        b.select(is_reached, element, earlier)
    })
}
