//! The loops of one group of a [`Direct`] plan: its blocks of depth, its register tiles, and their fused work.

use tosac_middle::expr::{Guard, extents};
use tosac_middle::kernel::{ArrayId, Builder, Value};
use tosac_middle::linalg::NodeId;
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tile, Tiling, are_one_index};
use tosac_middle::{DType, Expr, Index, Scalar};

use super::Direct;
use super::depth::{Block, Cut, Term};
use crate::Cpu;
use crate::contraction::{Product, spread};
use crate::decoded::Decoded;
use crate::integer::WordSums;
use crate::microkernel::{Accumulators, Fetching, Place};
use crate::right_operand::RightOperand;

/// Fused work that takes more operations runs in a loop over the stored tile, which keeps the code small.
const INLINE_OPERATIONS: f64 = 14.0;
/// So does any fused work after this many steps, beside which storing the tile costs nothing.
const INLINE_STEPS: usize = 128;
/// Codes that share a byte are decoded side by side.
const MOST_CODES: usize = 8;
const ALWAYS: &Guard = &Guard::ALWAYS;

enum Summation {
    Floats(RightOperand),
    Decoded(Decoded),
    Words(Box<WordSums>),
}

pub struct Tiles<'a> {
    stage: &'a Stage,
    product: &'a Product,
    plan: Direct,
    emitter: Emitter<'a>,
    summation: Summation,
    lanes: usize,
    steps_per_load: usize,
}

/// The `block`-th of `blocks` shares of the rows, by one panel.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub outer: &'a Point,
    pub rows: Tiling,
    pub block: Expr,
    pub blocks: Expr,
    pub columns: Tile,
    /// The first of the tiles that fetch the next panel between them, and how many they are.
    pub sharing: Option<(Expr, Expr)>,
}

/// Rows of a panel's width on the stack.
#[derive(Clone, Copy)]
struct Lines {
    array: ArrayId,
    width: usize,
    lanes: usize,
}

impl Lines {
    fn offset(self, line: Expr, vector: usize) -> Expr {
        line * self.width + vector * self.lanes + Index::lane(self.lanes)
    }

    fn load(self, b: &mut Builder, line: Expr, vector: usize) -> Value {
        b.load(self.array, self.offset(line, vector), ALWAYS)
    }

    fn store(self, b: &mut Builder, line: Expr, vector: usize, value: Value) {
        b.store(self.array, self.offset(line, vector), ALWAYS, value);
    }
}

impl<'a> Tiles<'a> {
    pub fn new(stage: &'a Stage, product: &'a Product, plan: Direct, cpu: &Cpu, program: &mut ProgramBuilder) -> Self {
        let [_, columns] = plan.shape.tilings(&product.problem, cpu);
        let summation = match (&product.integers, &product.formula) {
            (Some(operands), _) => {
                Summation::Words(Box::new(WordSums::prepare(stage, product, operands, columns, cpu, program)))
            }
            (_, Some(formula)) => {
                Summation::Decoded(Decoded::prepare(stage, product, formula, columns.size(), program))
            }
            _ => Summation::Floats(RightOperand::prepare(stage, product, columns.size(), cpu, program)),
        };
        let emitter = Emitter::new(stage, ReductionStyle::PLAIN, program);
        Self { stage, product, plan, emitter, summation, lanes: cpu.lanes(), steps_per_load: cpu.steps_per_load(None) }
    }

    pub fn run(&self, b: &mut Builder, group: &Group) {
        let (Direct { cut, is_staged, .. }, Group { rows, columns, .. }) = (&self.plan, *group);
        let is_cut = cut.blocks() > 1;
        if !is_cut && !is_staged && (rows.steps == 1 || self.has_light_epilogue()) {
            return cut.each(b, Expr::ONE, |b, block| {
                rows.share(b, group.block, group.blocks, &mut |b, tile| {
                    let (sums, points) = (self.sums(b, group, tile, block, None), self.column_points(group));
                    sums.finish(b, |b, row, vector, sum| {
                        let point = self.in_row(b, &points[vector], tile.start + row);
                        self.finish(b, point, sum)
                    });
                });
            });
        }
        let mut lines = |name: &'static str, dtype: DType, count: usize| {
            let width = columns.steps * self.lanes;
            Lines { array: b.scratch(name, dtype, count * width), width, lanes: self.lanes }
        };
        let dtype = if let Summation::Words(words) = &self.summation { words.dtype() } else { self.product.dtype };
        let kept = lines("sums", dtype, rows.steps * if is_cut { self.plan.blocking.tiles_per_block } else { 1 });
        let staged = is_staged.then(|| lines("panel", DType::F32, cut.terms().typical_count()));
        let has_rows = Guard::below(Expr::ONE, rows.extent);
        let numbers = rows.share_of(group.block, group.blocks);
        // A lone row takes the whole depth in the first pass.
        let passes =
            if *is_staged { (rows.extent - 1).maximum(0).minimum(1) } else { Expr::ONE } * (cut.blocks() - 1) + 1;
        cut.each(b, passes, |b, block| {
            staged.inspect(|&staged| b.when(&has_rows, |b| self.stage_panel(b, group, block, staged)));
            b.for_range(numbers.start, numbers.end, rows.count(), |b, number| {
                let first_kept = if is_cut { numbers.start } else { number } * rows.steps;
                let keep = |b: &mut Builder, tile: Tile, block: &Block, staged: Option<Lines>| {
                    self.sums(b, group, tile, block, staged).finish(b, |b, row, vector, mut sum| {
                        let line = tile.start + row - first_kept;
                        if block.number != Expr::ZERO {
                            let earlier =
                                b.load(kept.array, kept.offset(line, vector), &Guard::new([block.number - 1]));
                            sum = b.binary(BinaryOp::Add, earlier, sum);
                        }
                        kept.store(b, line, vector, sum);
                    });
                };
                b.either(if *is_staged { &has_rows } else { ALWAYS }, |b, has_rows| match has_rows {
                    true => Tiling { has_fine_rest: true, ..rows }
                        .share(b, number, rows.count(), &mut |b, tile| keep(b, tile, block, staged)),
                    false => Cut::whole(&self.product.depth)
                        .each(b, Expr::ONE, |b, all| keep(b, Tile::covering(1, 1), all, None)),
                });
                b.when(&Guard::new([block.number + 1 - passes]), |b| {
                    self.finish_kept(b, group, number * rows.steps, kept, first_kept)
                });
            });
        });
    }

    fn stage_panel(&self, b: &mut Builder, group: &Group, block: &Block, staged: Lines) {
        block.each(b, self.codes_in_byte(), &mut |b, terms| {
            for Term { at, slot } in terms {
                let vectors = self.right(b, &group.outer.with_all(&self.product.depth, at), group.columns);
                vectors.into_iter().enumerate().for_each(|(vector, value)| staged.store(b, *slot, vector, value));
            }
        });
    }

    /// How many terms share an element of the right operand.
    fn codes_in_byte(&self) -> usize {
        let Product { depth, right, .. } = self.product;
        let last = depth.last().filter(|&&last| !right.index[0].mentions(last));
        last.and_then(|last| last.extent.as_usize()).filter(|&codes| codes <= MOST_CODES).unwrap_or(1)
    }

    /// The float vectors of the right operand, at a point that has the outer and depth indices.
    fn right(&self, b: &mut Builder, point: &Point, columns: Tile) -> Vec<Value> {
        match &self.summation {
            Summation::Floats(right) => right.load(b, point, columns),
            Summation::Decoded(right) => right.load(b, &self.emitter, self.product, point, columns),
            Summation::Words(_) => unreachable!("words are summed as integers"),
        }
    }

    /// A register tile's sums over a block.
    fn sums(&self, b: &mut Builder, group: &Group, tile: Tile, block: &Block, staged: Option<Lines>) -> Accumulators {
        let (Product { left, depth, dtype, .. }, Group { outer, columns, .. }) = (self.product, *group);
        let rows: Vec<Point> = (0..tile.steps).map(|row| self.in_row(b, outer, tile.start + row)).collect();
        let is_lone = self.plan.is_staged && staged.is_none();
        let fetching = group.sharing.map(|(first, tiles)| match is_lone || tiles.is_at_most(1) {
            true => Fetching::ALONE,
            false => Fetching { tile: tile.start / group.rows.steps - first, tiles },
        });
        let streamed = match &self.summation {
            Summation::Floats(right) => Some(right),
            Summation::Decoded(right) => right.parts.first().map(|(_, codes)| codes),
            Summation::Words(words) => {
                return words.tile(b, &self.emitter, self.product, &Place { outer, rows: &rows, columns, fetching });
            }
        };
        let sums = Accumulators::zeros(b, tile.steps, columns.steps, Scalar::zero(*dtype), self.lanes);
        let (start, terms) = (outer.with_all(depth, &block.starts), block.capacity());
        let ahead = streamed.zip(fetching).and_then(|(right, fetching)| {
            right.ahead(b, &start, columns, [terms, self.product.problem.depth], fetching)
        });
        let offset = self.stage.body.load(*left).map_or(Expr::ZERO, |load| load.index[0]);
        let codes = if staged.is_none() { self.codes_in_byte() } else { 1 };
        let is_contiguous = depth.last().is_some_and(|&last| offset.stride(last) == Some(Expr::ONE));
        let per_load = if is_contiguous && codes == 1 && *dtype == DType::F32 { self.steps_per_load } else { 1 };
        let mut step = |b: &mut Builder, terms: &[Term]| {
            ahead.as_ref().inspect(|ahead| ahead.fetch(b, terms[0].slot));
            let mut run = terms[0].at.clone();
            run.iter_mut().rev().take(1).for_each(|last| *last = *last + Index::lane(self.lanes));
            let in_vectors = rows.iter().filter(|_| per_load > 1 && terms.len() > 1);
            let runs: Vec<Value> =
                in_vectors.map(|row| self.emitter.value(b, *left, &mut row.with_all(depth, &run))).collect();
            for (lane, Term { at, slot }) in terms.iter().enumerate() {
                let right = match staged {
                    Some(staged) => (0..columns.steps).map(|vector| staged.load(b, *slot, vector)).collect(),
                    None => self.right(b, &outer.with_all(depth, at), columns),
                };
                sums.add(b, &right, |b, row| match runs.get(row) {
                    Some(&run) => b.lane(run, lane),
                    None => self.emitter.value(b, *left, &mut rows[row].with_all(depth, at)),
                });
            }
        };
        match staged {
            Some(_) if depth.is_sorted_by(|&a, &b| are_one_index(offset, a, b)) => {
                block.each_as_one(b, per_load, &mut step)
            }
            _ => block.each(b, codes.max(per_load), &mut step),
        }
        sums
    }

    fn in_row(&self, b: &mut Builder, point: &Point, row: Expr) -> Point {
        let rows = &self.product.rows;
        match rows.iter().skip(1).all(|index| index.extent.as_constant().is_some()) {
            true => spread(point, rows, row),
            // A C compiler does not move a division by an open size out of a loop.
            false => point.with_all(rows, &b.unflatten(row, &extents(rows))),
        }
    }

    fn column_points(&self, group: &Group) -> Vec<Point> {
        let point = |(column, exists)| spread(group.outer, &self.product.columns, column).guarded(&exists);
        group.columns.positions().into_iter().map(point).collect()
    }

    /// Does the fused work on one vector of sums.
    fn finish(&self, b: &mut Builder, mut point: Point, sum: Value) {
        let result = if let Summation::Words(words) = &self.summation { words.result() } else { self.product.sum };
        let sum = b.convert(sum, self.stage.body.dtype(result));
        point.set(self.product.sum, sum);
        point.set(result, sum);
        self.emitter.store(b, &mut [point]);
    }

    /// The same for the tile that begins at row `start`, of whatever height. The first kept line is row `first_kept`.
    fn finish_kept(&self, b: &mut Builder, group: &Group, start: Expr, kept: Lines, first_kept: Expr) {
        let (Tiling { extent, steps, .. }, mut points) = (group.rows, self.column_points(group));
        let height = if extent.exact_div(steps).is_some() { steps.into() } else { (extent - start).minimum(steps) };
        self.emitter.hoist(b, &mut points);
        // A tile that stays within a line of an image finds that line once.
        let rows = &self.product.rows;
        let is_in_line = matches!(rows[..], [_, .., last] if last.extent.exact_div(steps).is_some());
        let first = is_in_line.then(|| b.unflatten(start, &extents(rows)));
        b.for_range(Expr::ZERO, height, steps.into(), |b, step| {
            let (row, mut at) = (b.let_index(start + step, extent), first.clone());
            at.iter_mut().flat_map(|at| at.last_mut()).for_each(|last| *last = *last + step);
            for (vector, column) in points.iter().enumerate() {
                let sum = kept.load(b, start + step - first_kept, vector);
                let point = at.as_ref().map_or_else(|| self.in_row(b, column, row), |at| column.with_all(rows, at));
                self.finish(b, point, sum);
            }
        });
    }

    fn has_light_epilogue(&self) -> bool {
        let (body, Product { sum, depth, columns, problem, .. }) = (&self.stage.body, self.product);
        let is_fused = |id: NodeId| id != *sum && !depth.iter().any(|&binder| self.emitter.depends_on(id, binder));
        let scatters = |offset: Expr| {
            !matches!(columns.last().and_then(|&last| offset.stride(last)), Some(Expr::ZERO | Expr::ONE))
        };
        let fused: Vec<_> = body.nodes().filter(|&(id, _)| is_fused(id)).collect();
        let mut offsets =
            fused.iter().filter_map(|&(id, _)| Some(body.load(id)?.index[0])).chain([self.stage.output_offset]);
        problem.depth.typical_count() <= INLINE_STEPS
            && fused.iter().map(|(_, node)| node.operations()).sum::<f64>() <= INLINE_OPERATIONS
            && !offsets.any(scatters)
    }
}
