//! Contractions as register tiles over packed panels, with fused work applied to each tile.
//!
//! All row indices run as one loop, so a convolution needs no im2col buffer and its tiles cross image rows.

mod depth;
mod tiles;

use std::fmt::{self, Display, Formatter};

use depth::Cut;
use tiles::{Group, Tiles};
use tosac_middle::Expr;
use tosac_middle::expr::{extents, total_extent};
use tosac_middle::kernel::Builder;
use tosac_middle::schedule::{Point, ProgramBuilder, Stage};

use crate::contraction::{Packing, Product};
use crate::grid::Grid;
use crate::microkernel::TileShape;
use crate::right_operand::RightOperand;
use crate::{Cpu, MOST_STACK_BYTES, decoded};

const MOST_CANDIDATES: usize = 4;
/// The most terms of a panel that are widened or decoded at a time, if the first cache holds them.
const STAGED_TERMS: usize = 256;
/// A group that does so takes at least about this many rows, to share the cost.
const STAGED_ROWS: usize = 96;

pub struct Direct {
    shape: TileShape,
    blocking: Blocking,
    packing: Packing,
    cut: Cut,
    /// Whether each block of a panel is first written to the stack as float32, unless there is only one row.
    is_staged: bool,
    cycles: f64,
}

impl Direct {
    /// Each is in at least about as many pieces as are `wanted`. One piece is a part of a chain, which needs the stack.
    pub fn candidates(product: &Product, wanted: i64, cpu: &Cpu, program: &mut ProgramBuilder) -> Vec<(Self, f64)> {
        let (packing, Product { depth, problem, .. }) = (product.packing(program), product);
        let is_narrow =
            packing == Packing::Codes || (packing != Packing::Words && RightOperand::is_narrow(product, program));
        let plan = |(shape, cycles): (TileShape, f64)| {
            let line_bytes = problem.line_bytes(shape, cpu);
            let staged = Cut::into_blocks(depth, (cpu.l1_bytes * 3 / 4 / line_bytes).min(STAGED_TERMS));
            let fits = (staged.terms() * line_bytes).is_at_most(MOST_STACK_BYTES / 2);
            let is_staged = is_narrow && fits && wanted > 1 && !problem.rows.is_at_most(decoded::MOST_ROWS);
            let is_deep = problem.can_cut_depth && !(problem.depth * line_bytes).is_at_most(cpu.l2_bytes / 2);
            let cut = match is_deep && wanted > 1 && !problem.rows.is_at_most(shape.rows) {
                _ if is_staged => staged,
                true => Cut::into_blocks(depth, cpu.l2_bytes / 4 / line_bytes),
                false => Cut::whole(depth),
            };
            let mut blocking = Blocking::new(product, shape, wanted, cpu);
            if is_staged || cut.blocks() > 1 {
                let fitting = MOST_STACK_BYTES / 2 / line_bytes / shape.rows;
                blocking.tiles_per_block = blocking.tiles_per_block.max(STAGED_ROWS / shape.rows).min(fitting);
            }
            let cycles = cycles * total_extent(&product.outer).estimate() as f64;
            (Self { shape, blocking, packing, cut, is_staged, cycles }, cycles)
        };
        product.tiles(cpu).into_iter().take(MOST_CANDIDATES).map(plan).collect()
    }

    pub fn grid<'a>(self, stage: &'a Stage, product: &'a Product, cpu: &Cpu, program: &mut ProgramBuilder) -> Grid<'a> {
        let Blocking { tiles_per_block, panels_first, prefetches } = self.blocking;
        let [rows, columns] = self.shape.tilings(&product.problem, cpu);
        let (blocks, panels) = (rows.count().ceil_div(tiles_per_block), columns.count());
        let mut extents = extents(&product.outer);
        extents.extend(if panels_first { [panels, blocks] } else { [blocks, panels] });
        let work = stage.elements().as_constant().map(|_| self.cycles);
        // Groups that follow each other on one panel share the fetching of the next.
        let shares_panel = panels_first && self.cut.blocks() == 1;
        let sharing = if shares_panel { rows.count() } else { rows.count().minimum(tiles_per_block) };
        let tiles = Tiles::new(stage, product, self, cpu, program);
        let build = move |b: &mut Builder, given: &Point, index: Vec<Expr>| {
            let (outer, &[first, second]) = index.split_last_chunk().unwrap_or((&[], &[Expr::ZERO; 2]));
            let (block, panel) = if panels_first { (second, first) } else { (first, second) };
            let outer = &given.with_all(&product.outer, outer);
            let first_sharing = if shares_panel { Expr::ZERO } else { rows.share_of(block, blocks).start };
            let sharing = prefetches.then_some((first_sharing, sharing));
            columns.share(b, panel, panels, &mut |b, columns| {
                tiles.run(b, &Group { outer, rows, block, blocks, columns, sharing });
            });
        };
        Grid { extents, work, build: Box::new(build) }
    }
}

impl Display for Direct {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let order = if self.blocking.panels_first { "panels" } else { "blocks" };
        let packing = match self.packing {
            Packing::Panels if self.is_staged => "packed weights, widened for each block",
            Packing::Panels => "packed weights",
            Packing::Codes if self.is_staged => "packed codes, decoded for each block",
            Packing::Codes => "packed codes, decoded in registers",
            Packing::Words => "packed words",
            Packing::InPlace => "operand in place",
            Packing::Copied => "operand copied",
        };
        write!(f, "direct, {}, blocks of {} tiles", self.shape, self.blocking.tiles_per_block)?;
        if self.cut.blocks() > 1 {
            write!(f, " and {} terms", self.cut.terms())?;
        }
        write!(f, ", {order} first, {packing}")
    }
}

/// A group is one panel of columns by one block of rows.
#[derive(Clone, Copy)]
struct Blocking {
    tiles_per_block: usize,
    /// Whether groups go through all blocks for each panel, rather than all panels for each block.
    panels_first: bool,
    /// Whether tiles fetch the next panel, which they need not where panels stay in cache.
    prefetches: bool,
}

impl Blocking {
    fn new(product: &Product, shape: TileShape, wanted: i64, cpu: &Cpu) -> Self {
        let (size, [rows, columns]) = (Expr::typical_count, shape.tilings(&product.problem, cpu));
        let (depth, width) = (product.problem.depth, product.problem.columns);
        // The taps of a window read what neighbouring rows read, so only its channels count.
        let term_bytes = 4 * product.problem.registers_per_vector
            / product.integers.as_ref().map_or(1, |integers| integers.likely_dot(cpu).parts());
        let channels = product.depth.iter().map(|index| size(index.extent)).max().unwrap_or(1);
        let row_bytes = term_bytes * if product.formula.is_some() { size(depth) } else { channels };
        let (left_bytes, right_bytes) = (row_bytes * size(rows.extent), 4 * size(depth) * size(width));
        let tiles = size(rows.count());
        let groups = size(columns.count()) * size(total_extent(&product.outer));
        let for_threads = tiles.div_ceil((wanted as usize).div_ceil(groups));
        let fitting = |bytes: usize| (bytes / (row_bytes * rows.steps)).max(2);
        let (tiles_per_block, panels_first, prefetches) = if wanted == 1 {
            // A row of an image, with weights that stay in cache.
            (tiles, true, false)
        } else if right_bytes > left_bytes && left_bytes <= cpu.l2_bytes / 2 {
            // Each thread should read its own part of the larger operand.
            (for_threads, true, true)
        } else if right_bytes <= cpu.l2_bytes / 4 {
            (fitting(cpu.l1_bytes / 2).min(for_threads), false, false)
        } else {
            (fitting(cpu.l2_bytes / 3).min(tiles), false, true)
        };
        Self { tiles_per_block, panels_first, prefetches }
    }
}
