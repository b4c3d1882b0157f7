//! The operand of a contraction that is read in vectors. Constants are packed at compile time into panels
//! that a tile reads from end to end.

use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, Builder, Value};
use tosac_middle::linalg::{Body, Load};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Packing, Point, ProgramBuilder, Stage, Tile};
use tosac_middle::{DType, Expr, Index, TensorType};

use super::contraction::Product;
use super::loops;
use super::microkernel::{Ahead, Fetching};
use crate::Cpu;

/// Weights that a 16-bit type holds exactly are stored in it. That pays where they come from far,
/// and may serve few rows.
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
    size: Expr,
}

/// The offset of a load's column 0, and the distance between its columns.
fn columns_of(load: &Load<BufferId>, product: &Product) -> (Expr, Option<Expr>) {
    (load.index[0].at_origin(&product.columns), product.columns.last().and_then(|&last| load.index[0].stride(last)))
}

/// `None` unless the source is a constant.
fn stored_type(source: BufferId, product: &Product, program: &mut ProgramBuilder) -> Option<DType> {
    let (dtype, elements) = program.as_constant(source).map(|weights| (weights.dtype(), weights.len()))?;
    let few_rows = product.problem.rows.lower_bound().is_some_and(|least| least <= NARROW_UP_TO_ROWS);
    if few_rows && dtype == DType::F32 && elements >= NARROW_FROM_ELEMENTS {
        program.narrowest_type(source)
    } else {
        Some(dtype)
    }
}

impl RightOperand {
    /// Whether it will be stored in floats of 16 bits.
    pub fn is_narrow(product: &Product, program: &mut ProgramBuilder) -> bool {
        stored_type(product.right.source, product, program).is_some_and(DType::is_half)
    }

    pub fn prepare(stage: &Stage, product: &Product, width: usize, cpu: &Cpu, program: &mut ProgramBuilder) -> Self {
        let (load, dtype) = (&product.right, product.dtype);
        Self::pack(load, product, width, program).unwrap_or_else(|| match columns_of(load, product) {
            _ if product.wants_panels() => Self::copy(stage, product, Some(width), cpu, program),
            (base, Some(Expr::ONE)) => Self { buffer: load.source, dtype, source_dtype: dtype, base, panels: None },
            _ => Self::copy(stage, product, None, cpu, program),
        })
    }

    /// Packs a load of a constant that changes with the column.
    pub fn pack(load: &Load<BufferId>, product: &Product, width: usize, program: &mut ProgramBuilder) -> Option<Self> {
        let (source, (base, _)) = (load.source, columns_of(load, product));
        let depth: Vec<Index> = product.depth.iter().copied().filter(|&index| base.mentions(index)).collect();
        let outer: Vec<Index> = product.outer.iter().copied().filter(|&index| base.mentions(index)).collect();
        let (source_dtype, dtype) = (program.as_constant(source)?.dtype(), stored_type(source, product, program)?);
        let buffer =
            Packing { outer: &outer, columns: &product.columns, width }.rearrange(load, &depth, dtype, program)?;

        let (size, line) = (total_extent(&depth).as_usize()? * width, flat_position(&depth));
        let base = flat_position(&outer) * (product.problem.columns.as_usize()?.div_ceil(width) * size) + line * width;
        Some(Self { buffer, dtype, source_dtype, base, panels: Some(Panels { width, size: size.into() }) })
    }

    /// Copies an operand that is known only at run time so that its columns are contiguous: into panels, given a width.
    fn copy(stage: &Stage, product: &Product, width: Option<usize>, cpu: &Cpu, program: &mut ProgramBuilder) -> Self {
        let (load, dtype, columns) = (&product.right, product.dtype, product.problem.columns);
        let mentioned = |all: &[Index]| all.iter().copied().filter(|&index| load.index[0].mentions(index)).collect();
        let [outer, depth]: [Vec<Index>; 2] = [mentioned(&product.outer), mentioned(&product.depth)];
        let lines = [outer.as_slice(), &depth].concat();
        let (Some(width), (first, Some(step))) = (width, columns_of(load, product)) else {
            let buffer =
                loops::copy_in_order(load, dtype, &[lines.as_slice(), &product.columns].concat(), cpu, program);
            return Self { buffer, dtype, source_dtype: dtype, base: flat_position(&lines) * columns, panels: None };
        };
        let (panel, within) =
            (Index::new(stage.fresh_id(), columns.ceil_div(width)), Index::new(stage.fresh_id() + 1, width));
        let (column, size) = (Expr::from(panel) * width + within, total_extent(&depth) * width);
        let base = flat_position(&outer) * panel.extent * size + flat_position(&depth) * width;
        let element = Load { index: vec![first + column * step], guard: Guard::below(column, columns), ..load.clone() };
        let output = program.temporary(&TensorType::new(dtype, [total_extent(&outer) * panel.extent * size])).buffer;
        let iterators =
            [lines, vec![panel, within]].concat().into_iter().filter(|index| index.extent != Expr::ONE).collect();
        let (body, output_offset) = (Body::build(|body| body.load(element, dtype)), base + size * panel + within);
        loops::schedule(&Stage { iterators, body, output, output_offset }, cpu, program);
        Self { buffer: output, dtype, source_dtype: dtype, base, panels: Some(Panels { width, size }) }
    }

    /// A tile's vectors, at a point that has the outer and depth indices.
    pub fn load(&self, b: &mut Builder, point: &Point, columns: Tile) -> Vec<Value> {
        let stored: Vec<Value> = (0..columns.steps).map(|vector| self.stored(b, point, columns, vector)).collect();
        stored.into_iter().map(|vector| b.convert(vector, self.source_dtype)).collect()
    }

    /// One of those vectors, in the type that it is stored in.
    pub fn stored(&self, b: &mut Builder, point: &Point, columns: Tile, vector: usize) -> Value {
        let array = b.parameter(self.buffer, self.dtype, Access::Read);
        let (base, (column, exists)) = (point.at(self.base), &columns.positions()[vector]);
        match self.panels {
            Some(Panels { width, size }) => {
                // The small tiles at the end of an open extent start inside a panel.
                let panel = columns.start / width;
                b.load(array, base + panel * size + *column - panel * width, &Guard::ALWAYS)
            }
            None => b.load(array, base + *column, exists),
        }
    }

    /// What follows the block of `terms` that begins at `start`, in a panel of the whole `depth`.
    pub fn ahead(
        &self,
        b: &mut Builder,
        start: &Point,
        columns: Tile,
        [terms, depth]: [Expr; 2],
        fetching: Fetching,
    ) -> Option<Ahead> {
        let Panels { width, size } = self.panels.filter(|_| fetching.tiles != Expr::ONE || self.dtype.is_half())?;
        let per_term = size.as_usize().zip(depth.as_usize()).map_or(width, |(size, depth)| size.div_ceil(depth.max(1)));
        let (array, first) = (b.parameter(self.buffer, self.dtype, Access::Read), columns.start / width * size);
        Some(fetching.ahead(b, array, start.at(self.base) + first, [per_term, self.dtype.bytes()], terms))
    }
}
