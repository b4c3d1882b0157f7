//! Matmuls and convolutions: register tiles over packed panels, with fused work applied to each tile.
//!
//! All row indices run as one loop, so a convolution needs no im2col buffer and its tiles cross image rows.

use std::fmt::{self, Display, Formatter};

use tosac_middle::expr::{Guard, extents, total_extent, unflatten};
use tosac_middle::kernel::{Builder, Storage, Value};
use tosac_middle::linalg::{Load, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Contraction, Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tile};
use tosac_middle::schedule::{are_one_index, sizes, typical_stride};
use tosac_middle::{DType, Expr, Index, Scalar};

use super::decoded::{self, Decoded, Formula};
use super::grid::Grid;
use super::integer::{Operands, Place, WordSums};
use super::microkernel::{Accumulators, Problem, TileShape};
use super::right_operand::RightOperand;
use crate::Cpu;

/// With fewer columns, vectors are better spent along another index.
const FEWEST_COLUMNS: i64 = 3;
/// Fused work that takes more operations runs in a loop over the stored tile, which keeps the code small.
const INLINE_OPERATIONS: f64 = 14.0;
const MOST_CANDIDATES: usize = 4;

/// A contraction with its indices in the order of the loops.
pub struct Product {
    pub sum: NodeId,
    pub left: NodeId,
    pub right: Load<BufferId>,
    /// Indices that tiles do not span.
    pub outer: Vec<Index>,
    pub rows: Vec<Index>,
    /// One index to the right operand.
    pub columns: Vec<Index>,
    pub depth: Vec<Index>,
    pub problem: Problem,
    /// The factors, if the sum is of integers. The problem's depth then counts words.
    pub integers: Option<Operands>,
    /// How the right factor is computed, if it is more than a load. `right` is then its largest constant.
    pub formula: Option<Formula>,
}

impl Product {
    pub fn cycles(&self, cpu: &Cpu) -> f64 {
        self.tiles(cpu)[0].1 * total_extent(&self.outer).estimate() as f64
    }

    /// Is the same in every model that has it.
    pub fn name(&self, stage: &Stage) -> String {
        let [outer, rows, columns, depth] =
            [&self.outer, &self.rows, &self.columns, &self.depth].map(|indices| sizes(extents(indices)));
        format!("{} product of {outer} times {rows} by {columns} over {depth}", stage.body.dtype(self.sum))
    }

    /// Whether the right operand is packed at compile time.
    pub fn is_constant(&self, program: &ProgramBuilder) -> bool {
        self.integers.as_ref().map_or(program.as_constant(self.right.source).is_some(), Operands::is_constant)
    }

    fn is_contiguous(&self, offset: Expr) -> bool {
        self.columns.last().is_some_and(|&last| offset.stride(last) == Some(Expr::ONE))
    }

    fn packing(&self, program: &ProgramBuilder) -> Packing {
        match (self.is_constant(program), &self.integers, &self.formula) {
            (true, Some(_), _) => Packing::Words,
            (true, _, Some(_)) => Packing::Codes,
            (true, ..) => Packing::Panels,
            (false, None, _) if self.is_contiguous(self.right.index[0]) => Packing::InPlace,
            (false, ..) => Packing::Copied,
        }
    }

    /// Those of the loads that the right factor is made of.
    pub fn right_offsets(&self, stage: &Stage) -> Vec<Expr> {
        self.formula.as_ref().map_or(vec![self.right.index[0]], |formula| formula.offsets(stage))
    }

    fn tiles(&self, cpu: &Cpu) -> Vec<(TileShape, f64)> {
        let decoding = if self.formula.is_some() { decoded::SCRATCH_REGISTERS } else { 0 };
        let scratch = self.integers.as_ref().map_or(decoding, |integers| integers.scratch_registers(cpu));
        self.problem.tiles(scratch, self.integers.as_ref().map(|integers| integers.likely_dot(cpu)), cpu)
    }
}

pub fn recognise(stage: &Stage, cpu: &Cpu, program: &ProgramBuilder) -> Option<Product> {
    let found = Contraction::of(stage)?;
    let options =
        [found.clone(), found.transposed()].into_iter().filter_map(|option| oriented(stage, option, cpu, program));
    let penalty = |product: &Product| {
        let size = |extent: Expr| extent.estimate() as f64;
        let Problem { rows, columns, depth, .. } = product.problem;
        let moving = |lines: Expr| cpu.costs.transposed_element * size(lines) * size(columns);
        let transposing = if product.packing(program) == Packing::Copied { moving(depth) } else { 0.0 };
        let scattering = if product.is_contiguous(stage.output_offset) { 0.0 } else { moving(rows) };
        (product.tiles(cpu)[0].1 + transposing + scattering) * size(total_extent(&product.outer))
    };
    options.min_by(|a, b| penalty(a).total_cmp(&penalty(b)))
}

/// The product with vectors along the columns, if that is worth it.
fn oriented(stage: &Stage, found: Contraction, cpu: &Cpu, program: &ProgramBuilder) -> Option<Product> {
    let Contraction { sum, left, batch, mut rows, mut columns, mut depth, .. } = found;
    let (integers, formula) = match (stage.body.dtype(sum), [left, found.right].map(|id| stage.body.load(id))) {
        (DType::F32, [Some(_), Some(_)]) => (None, None),
        (DType::F32, [Some(_), None]) => (None, Some(Formula::of(stage, found.right, program)?)),
        _ => (Some(Operands::of(stage, sum, [left, found.right], program)?), None),
    };
    let plain = |node: NodeId| {
        let load = stage.body.load(stage.body.factor(node)?.load)?;
        (load.guard.is_always() && load.lookups.is_empty()).then_some(load)
    };
    let right = formula.as_ref().map_or_else(|| plain(found.right), |formula| formula.codes(stage))?.clone();
    let (left_offset, right_offset) = (plain(left)?.index[0], right.index[0]);
    let right_offsets = formula.as_ref().map_or(vec![right_offset], |formula| formula.offsets(stage));

    columns.sort_by(|&a, &b| typical_stride(right_offset, b).total_cmp(&typical_stride(right_offset, a)));
    let runs = columns.chunk_by(|&outer, &inner| right_offsets.iter().all(|&own| are_one_index(own, outer, inner)));
    let widest = runs.max_by_key(|run| total_extent(run).estimate())?.to_vec();
    let step = right_offset.stride(*widest.last()?)?;
    let is_constant = program.as_constant(right.source).is_some();
    let is_ready = integers.as_ref().map_or(is_constant || step == Expr::ONE, Operands::is_constant);
    let slides = depth
        .iter()
        .any(|&binder| typical_stride(right_offset, binder) == typical_stride(right_offset, widest[widest.len() - 1]));
    let reuse = total_extent(&rows).estimate();
    let is_depthwise = rows.is_empty() && !batch.is_empty() && !is_constant;
    if total_extent(&widest).estimate() < FEWEST_COLUMNS
        || (!is_ready && (reuse < 4 || slides))
        || is_depthwise
        || !widest.iter().all(|&index| stage.can_vectorise(index))
    {
        return None;
    }

    let mut outer = batch;
    outer.extend(columns.into_iter().filter(|index| !widest.contains(index)));
    let is_run =
        |&a: &Index, &b: &Index| [left_offset, stage.output_offset].iter().all(|&offset| are_one_index(offset, a, b));
    let run = rows.chunk_by(is_run).next_back().unwrap_or_default().to_vec();
    if total_extent(&run).as_constant().is_none() {
        // Crossing runs would take a division by an open size for each row of each tile.
        outer.extend(rows.drain(..rows.len() - run.len()));
    }
    depth.sort_by(|&a, &b| typical_stride(left_offset, b).total_cmp(&typical_stride(left_offset, a)));
    let steps = total_extent(&depth).ceil_div(integers.as_ref().map_or(1, |integers| integers.likely_dot(cpu).parts()));
    let problem =
        Problem { rows: total_extent(&rows), columns: total_extent(&widest), depth: steps, run: total_extent(&run) };
    Some(Product { sum, left, right, outer, rows, columns: widest, depth, problem, integers, formula })
}

/// A plan in which each register tile sums the whole depth.
pub struct Direct {
    shape: TileShape,
    blocking: Blocking,
    packing: Packing,
    cycles: f64,
}

/// How the right operand comes to be read in vectors.
#[derive(Clone, Copy, PartialEq)]
enum Packing {
    Panels,
    Codes,
    Words,
    InPlace,
    Copied,
}

impl Direct {
    /// Each is in at least about as many pieces as are `wanted`.
    pub fn candidates(product: &Product, wanted: i64, cpu: &Cpu, program: &ProgramBuilder) -> Vec<(Self, f64)> {
        let plan = |(shape, cycles): (TileShape, f64)| {
            let (blocking, packing) = (Blocking::new(product, shape, wanted, cpu), product.packing(program));
            let cycles = cycles * total_extent(&product.outer).estimate() as f64;
            (Self { shape, blocking, packing, cycles }, cycles)
        };
        product.tiles(cpu).into_iter().take(MOST_CANDIDATES).map(plan).collect()
    }
}

impl Display for Direct {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let order = if self.blocking.panels_first { "panels" } else { "blocks" };
        let packing = match self.packing {
            Packing::Panels => "packed weights",
            Packing::Codes => "packed codes, decoded in registers",
            Packing::Words => "packed words",
            Packing::InPlace => "operand in place",
            Packing::Copied => "operand copied",
        };
        write!(f, "direct, {}, blocks of {} tiles, {order} first, {packing}", self.shape, self.blocking.tiles_per_block)
    }
}

pub fn grid<'a>(
    stage: &'a Stage,
    product: &'a Product,
    plan: Direct,
    cpu: &Cpu,
    program: &mut ProgramBuilder,
) -> Grid<'a> {
    let Direct { shape, blocking, cycles, .. } = plan;
    let [rows, columns] = shape.tilings(&product.problem, cpu);
    let summation = match (&product.integers, &product.formula) {
        (Some(operands), _) => Summation::Words(WordSums::prepare(stage, product, operands, columns, cpu, program)),
        (_, Some(formula)) => Summation::Decoded(Decoded::prepare(stage, product, formula, columns.size(), program)),
        _ => Summation::Floats(RightOperand::prepare(stage, product, columns.size(), cpu, program)),
    };
    let emitter = Emitter::new(stage, ReductionStyle::PLAIN, program);
    let tiles =
        Tiles { stage, product, emitter, summation, lanes: cpu.lanes(), tiles_per_panel: blocking.tiles_per_panel };

    let (blocks, panels) = (rows.count().ceil_div(blocking.tiles_per_block), columns.count());
    let mut extents = extents(&product.outer);
    extents.extend(if blocking.panels_first { [panels, blocks] } else { [blocks, panels] });
    let work = stage.elements().as_constant().map(|_| cycles);
    let build = move |b: &mut Builder, given: &Point, index: Vec<Expr>| {
        let (outer, &[first, second]) = index.split_last_chunk().unwrap_or((&[], &[Expr::ZERO; 2]));
        let (block, panel) = if blocking.panels_first { (second, first) } else { (first, second) };
        let point = given.with_all(&product.outer, outer);
        let first_row = if blocking.panels_first { Expr::ZERO } else { block * rows.count() / blocks * shape.rows };
        columns.share(b, panel, panels, &mut |b, columns| {
            rows.share(b, block, blocks, &mut |b, rows| {
                tiles.tile(b, &point, rows, columns, (rows.start - first_row) / shape.rows)
            });
        });
    };
    Grid { extents, work, build: Box::new(build) }
}

/// A group is one panel of columns by one block of rows.
struct Blocking {
    tiles_per_block: usize,
    /// Whether groups go through all blocks for each panel, rather than all panels for each block.
    panels_first: bool,
    /// How many tiles share the prefetching of the next panel; 1 where panels stay in cache and need none.
    tiles_per_panel: usize,
}

impl Blocking {
    fn new(product: &Product, shape: TileShape, wanted: i64, cpu: &Cpu) -> Self {
        let (size, [rows, columns]) = (Expr::typical_count, shape.tilings(&product.problem, cpu));
        let Problem { depth, columns: width, .. } = product.problem;
        // The taps of a window read what neighbouring rows read, so only its channels count.
        let term_bytes = 4 / product.integers.as_ref().map_or(1, |integers| integers.likely_dot(cpu).parts());
        let row_bytes = term_bytes * product.depth.iter().map(|index| size(index.extent)).max().unwrap_or(1);
        let (left_bytes, right_bytes) = (row_bytes * size(rows.extent), 4 * size(depth) * size(width));
        let tiles = size(rows.count());
        let groups = size(columns.count()) * size(total_extent(&product.outer));
        let for_threads = tiles.div_ceil((wanted as usize).div_ceil(groups));
        let fitting = |bytes: usize| (bytes / (row_bytes * rows.steps)).max(2);
        if wanted == 1 {
            // A row of an image, with weights that stay in cache.
            Self { tiles_per_block: tiles, panels_first: true, tiles_per_panel: 1 }
        } else if right_bytes > left_bytes && left_bytes <= cpu.l2_bytes / 2 {
            // Each thread should read its own part of the larger operand.
            Self { tiles_per_block: for_threads, panels_first: true, tiles_per_panel: tiles }
        } else if right_bytes <= cpu.l2_bytes / 4 {
            Self {
                tiles_per_block: fitting(cpu.l1_bytes / 2).min(for_threads),
                panels_first: false,
                tiles_per_panel: 1,
            }
        } else {
            let tiles_per_block = fitting(cpu.l2_bytes / 3).min(tiles);
            Self { tiles_per_block, panels_first: false, tiles_per_panel: tiles_per_block }
        }
    }
}

enum Summation {
    Floats(RightOperand),
    Decoded(Decoded),
    Words(WordSums),
}

struct Tiles<'a> {
    stage: &'a Stage,
    product: &'a Product,
    emitter: Emitter<'a>,
    summation: Summation,
    lanes: usize,
    tiles_per_panel: usize,
}

/// A point with a flat position spread over several indices.
pub fn spread(point: &Point, indices: &[Index], position: Expr) -> Point {
    point.with_all(indices, &unflatten(position, &extents(indices)))
}

pub fn repeat_all(b: &mut Builder, indices: &[Index], at: &[Expr], build: &mut dyn FnMut(&mut Builder, &[Expr])) {
    match indices.get(at.len()) {
        Some(index) => b.repeat(index.extent, |b, position| repeat_all(b, indices, &[at, &[position]].concat(), build)),
        None => build(b, at),
    }
}

impl Tiles<'_> {
    /// `right` gives the vectors at a point of the depth. `streamed` is the bulk of what it reads.
    fn float_sums(
        &self,
        b: &mut Builder,
        place: &Place,
        streamed: Option<&RightOperand>,
        right: impl Fn(&mut Builder, &Point) -> Vec<Value>,
    ) -> Accumulators {
        let Product { left, depth, .. } = self.product;
        let sums = Accumulators::zeros(b, place.rows.len(), place.columns.steps, Scalar::from(0f32), self.lanes);
        // Codes that share a byte are decoded side by side.
        let in_byte = depth.last().filter(|&&last| !self.product.right.index[0].mentions(last));
        let codes = in_byte.and_then(|last| last.extent.as_usize()).filter(|&codes| codes <= 8);
        let looped = &depth[..depth.len() - usize::from(codes.is_some())];
        repeat_all(b, looped, &[], &mut |b, at| {
            if let Some(streamed) = streamed.filter(|_| self.tiles_per_panel > 1) {
                let point = place.outer.with_all(depth, &[at, &[Expr::ZERO]].concat());
                streamed.prefetch(b, &point, place.columns, place.number, self.tiles_per_panel);
            }
            for code in 0..codes.unwrap_or(1) {
                let at = &[at, &[code.into()]].concat();
                let right = right(b, &place.outer.with_all(depth, at));
                sums.add(b, &right, |b, step| self.emitter.value(b, *left, &mut place.rows[step].with_all(depth, at)));
            }
        });
        sums
    }

    fn tile(&self, b: &mut Builder, outer: &Point, rows: Tile, columns: Tile, number: Expr) {
        let in_row = |point: &Point, step: Expr| spread(point, &self.product.rows, rows.start + step);
        let row_points: Vec<Point> = (0..rows.steps).map(|step| in_row(outer, step.into())).collect();
        let place = Place { outer, rows: &row_points, columns, number, tiles_per_panel: self.tiles_per_panel };
        let (sums, dtype, result) = match &self.summation {
            Summation::Floats(right) => {
                let load = |b: &mut Builder, point: &Point| right.load(b, point, columns);
                (self.float_sums(b, &place, Some(right), load), DType::F32, self.product.sum)
            }
            Summation::Decoded(right) => {
                let load = |b: &mut Builder, point: &Point| right.load(b, &self.emitter, self.product, point, columns);
                let codes = right.parts.first().map(|(_, codes)| codes);
                (self.float_sums(b, &place, codes, load), DType::F32, self.product.sum)
            }
            Summation::Words(words) => (words.tile(b, &place), words.dtype(), words.result()),
        };

        let in_column = |(column, exists): (Expr, Guard)| spread(outer, &self.product.columns, column).guarded(&exists);
        let mut column_points: Vec<Point> = columns.positions().into_iter().map(in_column).collect();
        let finish = |b: &mut Builder, step: Expr, column: &Point, total| {
            let (mut point, total) = (in_row(column, step), b.convert(total, self.stage.body.dtype(result)));
            point.set(self.product.sum, total);
            point.set(result, total);
            self.emitter.store(b, &mut [point]);
        };
        if rows.steps == 1 || self.has_light_epilogue() {
            return sums.finish(b, |b, step, vector, total| finish(b, step.into(), &column_points[vector], total));
        }
        let stored = b.array(dtype, Storage::Private(rows.steps * columns.steps * self.lanes));
        let offset = |step: Expr, vector: usize| (step * columns.steps + vector) * self.lanes + Index::lane(self.lanes);
        sums.finish(b, |b, step, vector, total| b.store(stored, offset(step.into(), vector), &Guard::ALWAYS, total));
        self.emitter.hoist(b, &mut column_points);
        b.repeat(rows.steps.into(), |b, step| {
            for (vector, column) in column_points.iter().enumerate() {
                let total = b.load(stored, offset(step, vector), &Guard::ALWAYS);
                finish(b, step, column, total);
            }
        });
    }

    fn has_light_epilogue(&self) -> bool {
        let body = &self.stage.body;
        let is_fused = |id: NodeId| {
            id != self.product.sum && !self.product.depth.iter().any(|&binder| self.emitter.depends_on(id, binder))
        };
        let scatters = |offset: Expr| {
            !matches!(self.product.columns.last().and_then(|&last| offset.stride(last)), Some(Expr::ZERO | Expr::ONE))
        };
        let fused: Vec<_> = body.nodes().filter(|&(id, _)| is_fused(id)).collect();
        let mut offsets =
            fused.iter().filter_map(|&(id, _)| Some(body.load(id)?.index[0])).chain([self.stage.output_offset]);
        fused.iter().map(|(_, node)| node.operations()).sum::<f64>() <= INLINE_OPERATIONS && !offsets.any(scatters)
    }
}
