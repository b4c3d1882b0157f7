//! Recognises a matmul or a convolution, and decides which of its indices the tiles span.

use tosac_middle::expr::{extents, total_extent, unflatten};
use tosac_middle::kernel::{Builder, DotOp};
use tosac_middle::linalg::{Load, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Contraction, Point, ProgramBuilder, Stage, are_one_index, sizes, typical_stride};
use tosac_middle::{DType, Expr, Index};

use super::decoded::{self, Formula};
use super::integer::Operands;
use super::microkernel::{Problem, TileShape};
use crate::Cpu;

/// With fewer columns, vectors are better spent along another index.
const FEWEST_COLUMNS: i64 = 3;
/// A tile that crosses runs of an open length takes a division for each row, which only such a depth makes up for.
const CROSSING_DEPTH: i64 = 256;
/// The least product whose right operand is copied into panels as the model runs.
const PANEL_ROWS: i64 = 192;
const PANEL_COLUMNS: i64 = 256;
const PANEL_DEPTH: i64 = 128;

/// A contraction with its indices in the order of the loops.
pub struct Product {
    pub sum: NodeId,
    /// The sum over blocks, if `sum` is one block's. The depth then starts with its binders.
    pub total: Option<NodeId>,
    pub dtype: DType,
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

/// How the right operand comes to be read in vectors.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    Panels,
    Codes,
    Words,
    InPlace,
    Copied,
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

    /// Whether a right operand that is known only at run time is worth copying into panels. As it lies, the lines of a
    /// panel share a few cache sets, and nothing fetches them ahead.
    pub fn wants_panels(&self) -> bool {
        let [rows, columns, depth] = [self.problem.rows, self.problem.columns, self.problem.depth].map(Expr::estimate);
        let slides = self.depth.iter().any(|&binder| typical_stride(self.right.index[0], binder) < columns as f64);
        let is_transposed = !self.is_contiguous(self.right.index[0]);
        (is_transposed || (rows >= PANEL_ROWS && !slides)) && columns >= PANEL_COLUMNS && depth >= PANEL_DEPTH
    }

    fn is_contiguous(&self, offset: Expr) -> bool {
        self.columns.last().is_some_and(|&last| offset.stride(last) == Some(Expr::ONE))
    }

    pub fn packing(&self, program: &ProgramBuilder) -> Packing {
        match (self.is_constant(program), &self.integers, &self.formula) {
            (true, Some(_), _) => Packing::Words,
            (true, _, Some(_)) => Packing::Codes,
            (true, ..) => Packing::Panels,
            (false, None, _) if self.is_contiguous(self.right.index[0]) && !self.wants_panels() => Packing::InPlace,
            (false, ..) => Packing::Copied,
        }
    }

    /// Those of the loads that the right factor is made of.
    pub fn right_offsets(&self, stage: &Stage) -> Vec<Expr> {
        self.formula.as_ref().map_or(vec![self.right.index[0]], |formula| formula.offsets(stage))
    }

    pub fn tiles(&self, cpu: &Cpu) -> Vec<(TileShape, f64)> {
        // Codes that serve more rows are decoded before the tiles run.
        let decoding = if self.formula.is_some() && self.problem.rows.is_at_most(decoded::MOST_ROWS) {
            decoded::SCRATCH_REGISTERS
        } else {
            0
        };
        let scratch = self.integers.as_ref().map_or(decoding, |integers| integers.scratch_registers(cpu));
        let dot = |own: &Operands| if own.take_squares(self, cpu) { DotOp::I8Square } else { own.likely_dot(cpu) };
        self.problem.tiles(scratch, self.integers.as_ref().map(dot), cpu)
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
        let is_gathered = product.integers.is_some() || !product.is_contiguous(product.right.index[0]);
        let transposing = if product.packing(program) == Packing::Copied && is_gathered { moving(depth) } else { 0.0 };
        let scattering = if product.is_contiguous(stage.output_offset) { 0.0 } else { moving(rows) };
        (product.tiles(cpu)[0].1 + transposing + scattering) * size(total_extent(&product.outer))
    };
    options.min_by(|a, b| penalty(a).total_cmp(&penalty(b)))
}

/// The product with vectors along the columns, if that is worth it.
fn oriented(stage: &Stage, found: Contraction, cpu: &Cpu, program: &ProgramBuilder) -> Option<Product> {
    let Contraction { sum, left, batch, mut rows, mut columns, mut depth, total, .. } = found;
    let (integers, formula) = match (stage.body.dtype(sum), [left, found.right].map(|id| stage.body.load(id))) {
        (DType::F32, _) if total.is_some() => {
            (Some(Operands::of_halves(stage, sum, [left, found.right], cpu, program)?), None)
        }
        (DType::F32 | DType::F64, [Some(_), Some(_)]) => (None, None),
        (DType::F32, [Some(_), None]) => (None, Some(Formula::of(stage, found.right, program)?)),
        _ => (Some(Operands::of(stage, sum, [left, found.right], program)?), None),
    };
    if total.is_some() && !integers.as_ref().is_some_and(Operands::is_constant) {
        return None;
    }
    let plain = |node: NodeId| stage.body.plain_load(node);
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
        || !widest.iter().all(|&index| stage.can_vectorise_with_doubles(index))
    {
        return None;
    }

    let mut outer = batch;
    outer.extend(columns.into_iter().filter(|index| !widest.contains(index)));
    let is_run =
        |&a: &Index, &b: &Index| [left_offset, stage.output_offset].iter().all(|&offset| are_one_index(offset, a, b));
    let run = rows.chunk_by(is_run).next_back().unwrap_or_default().to_vec();
    if total_extent(&run).as_constant().is_none() && total_extent(&depth).estimate() < CROSSING_DEPTH {
        outer.extend(rows.drain(..rows.len() - run.len()));
    }
    depth.sort_by(|&a, &b| typical_stride(left_offset, b).total_cmp(&typical_stride(left_offset, a)));
    depth.splice(..0, total.iter().flat_map(|&total| stage.body.node(total).bound_indices()));
    let steps = total_extent(&depth).ceil_div(integers.as_ref().map_or(1, |integers| integers.likely_dot(cpu).parts()));
    let problem = Problem {
        rows: total_extent(&rows),
        columns: total_extent(&widest),
        depth: steps,
        run: total_extent(&run),
        registers_per_vector: if stage.body.dtype(sum) == DType::F64 { 2 } else { 1 },
        can_cut_depth: integers.is_none() && steps.as_constant().is_some(),
    };
    Some(Product {
        sum,
        total,
        dtype: stage.body.dtype(sum),
        left,
        right,
        outer,
        rows,
        columns: widest,
        depth,
        problem,
        integers,
        formula,
    })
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
