//! The operand of a contraction that is read in vectors. Constants are packed at compile time into panels
//! that a tile reads from end to end.

use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, Builder, Stmt, Value};
use tosac_middle::linalg::Load;
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Packing, Point, ProgramBuilder, Stage, Tile};
use tosac_middle::{DType, Expr, Index};

use super::contraction::Product;
use super::loops;
use crate::Cpu;

/// Weights that a 16-bit type holds exactly are stored in it, and widened in registers. That pays where they come
/// from far and may serve few rows.
const NARROW_FROM_ELEMENTS: usize = 1 << 15;
const NARROW_UP_TO_ROWS: i64 = 16;

pub struct RightOperand {
    buffer: BufferId,
    /// As stored, which may be narrower than the source's.
    dtype: DType,
    pub source_dtype: DType,
    /// The offset of column 0, in the stage's indices.
    base: Expr,
    panels: Option<Panels>,
}

#[derive(Clone, Copy)]
struct Panels {
    width: usize,
    /// Of one panel, in elements.
    size: usize,
    /// The position along the depth, in the stage's indices.
    line: Expr,
}

/// The offset of a load's column 0, and the distance between its columns.
fn columns_of(load: &Load<BufferId>, product: &Product) -> (Expr, Option<Expr>) {
    (load.index[0].at_origin(&product.columns), product.columns.last().and_then(|&last| load.index[0].stride(last)))
}

impl RightOperand {
    pub fn prepare(stage: &Stage, product: &Product, width: usize, cpu: &Cpu, program: &mut ProgramBuilder) -> Self {
        let (load, dtype) = (&product.right, stage.body.dtype(product.sum));
        Self::pack(load, product, width, program).unwrap_or_else(|| match columns_of(load, product) {
            (base, Some(Expr::ONE)) => Self { buffer: load.source, dtype, source_dtype: dtype, base, panels: None },
            _ => Self::transpose(load, dtype, product, cpu, program),
        })
    }

    /// Packs a load of a constant that changes with the column.
    pub fn pack(load: &Load<BufferId>, product: &Product, width: usize, program: &mut ProgramBuilder) -> Option<Self> {
        let (source, (base, _)) = (load.source, columns_of(load, product));
        let depth: Vec<Index> = product.depth.iter().copied().filter(|&index| base.mentions(index)).collect();
        let outer: Vec<Index> = product.outer.iter().copied().filter(|&index| base.mentions(index)).collect();
        let (source_dtype, elements) = program.as_constant(source).map(|weights| (weights.dtype(), weights.len()))?;
        let few_rows = product.problem.rows.lower_bound().is_some_and(|least| least <= NARROW_UP_TO_ROWS);
        let dtype =
            if few_rows && elements >= NARROW_FROM_ELEMENTS { program.narrowest_type(source)? } else { source_dtype };
        let buffer =
            Packing { outer: &outer, columns: &product.columns, width }.rearrange(load, &depth, dtype, program)?;

        let (size, line) = (total_extent(&depth).as_usize()? * width, flat_position(&depth));
        let base = flat_position(&outer) * (product.problem.columns.as_usize()?.div_ceil(width) * size) + line * width;
        Some(Self { buffer, dtype, source_dtype, base, panels: Some(Panels { width, size, line }) })
    }

    /// Copies an operand that is known only at run time so that its columns are contiguous.
    fn transpose(
        load: &Load<BufferId>,
        dtype: DType,
        product: &Product,
        cpu: &Cpu,
        program: &mut ProgramBuilder,
    ) -> Self {
        let lines: Vec<Index> = product
            .outer
            .iter()
            .chain(&product.depth)
            .copied()
            .filter(|&index| load.index[0].mentions(index))
            .collect();
        let buffer = loops::copy_in_order(load, dtype, &[lines.as_slice(), &product.columns].concat(), cpu, program);
        Self { buffer, dtype, source_dtype: dtype, base: flat_position(&lines) * product.problem.columns, panels: None }
    }

    /// A tile's vectors, at a point that has the outer and depth indices.
    pub fn load(&self, b: &mut Builder, point: &Point, columns: Tile) -> Vec<Value> {
        let stored: Vec<Value> = (0..columns.steps).map(|vector| self.stored(b, point, columns, vector)).collect();
        stored.into_iter().map(|vector| b.convert(vector, DType::F32)).collect()
    }

    /// One of those vectors, in the type that it is stored in.
    pub fn stored(&self, b: &mut Builder, point: &Point, columns: Tile, vector: usize) -> Value {
        let array = b.parameter(self.buffer, self.dtype, Access::Read);
        let (base, (column, exists)) = (point.at(self.base), &columns.positions()[vector]);
        match self.panels {
            Some(Panels { width, size, .. }) => {
                b.load(array, base + columns.start / width * size + *column - columns.start, &Guard::ALWAYS)
            }
            None => b.load(array, base + *column, exists),
        }
    }

    /// Fetches a part of the next panel. The tiles `0..tiles` that run over this panel fetch it all between them.
    pub fn prefetch(&self, b: &mut Builder, point: &Point, columns: Tile, tile: Expr, tiles: usize) {
        let Some(Panels { width, size, line }) = self.panels else { return };
        let step = width.div_ceil(tiles);
        if step > 16 {
            return;
        }
        let (array, position) = (b.parameter(self.buffer, self.dtype, Access::Read), point.at(line));
        let next_panel = point.at(self.base) - position * width + (columns.start / width + 1) * size;
        b.push(Stmt::Prefetch(array, next_panel + (tile * (size / width) + position) * step));
    }
}
