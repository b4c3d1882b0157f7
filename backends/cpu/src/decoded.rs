//! Weights that are stored as codes, with scales and zero points, and decoded as a product needs them.
//!
//! The right factor is then a formula in several constants. Each is packed in panels, and the emitter evaluates the
//! formula on their vectors, whatever it is.

use tosac_middle::expr::total_extent;
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::linalg::{Load, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, Stage, Tile};
use tosac_middle::{Expr, Tensor};

use super::contraction::{Product, spread};
use super::right_operand::RightOperand;

/// The registers that decoding takes from a tile.
pub const SCRATCH_REGISTERS: usize = 2;
/// Up to so many rows, narrow weights are decoded or widened in registers.
pub const MOST_ROWS: usize = 4;

pub struct Formula {
    root: NodeId,
    loads: Vec<NodeId>,
}

impl Formula {
    /// The factor, if it is computed from constants that can be packed.
    pub fn of(stage: &Stage, root: NodeId, program: &ProgramBuilder) -> Option<Self> {
        let mut loads = Vec::new();
        for (id, load) in stage.body.loads_beneath(root).filter(|(_, load)| load.lookups.is_empty()) {
            let offset = load.index[0];
            let is_strided = offset.symbols().is_empty()
                && offset.indices().iter().all(|&index| {
                    index.extent.as_usize().is_some() && offset.stride(index).and_then(Expr::as_constant).is_some()
                });
            if !is_strided || !load.guard.is_always() || program.as_constant(load.source).is_none() {
                return None;
            }
            loads.insert(0, id);
        }
        loads.sort_by_key(|&id| stage.body.load(id).map(|load| -elements(load)));
        Some(Self { root, loads })
    }

    /// The constants that `root` is computed from, other than through `sum`.
    pub fn around(stage: &Stage, root: NodeId, sum: NodeId, program: &ProgramBuilder) -> Self {
        let is_factor = |id: NodeId| stage.body.loads_beneath(sum).any(|(own, _)| own == id);
        let constants = stage.body.loads_beneath(root).filter(|(_, load)| program.as_constant(load.source).is_some());
        Self { root, loads: constants.map(|(id, _)| id).filter(|&id| !is_factor(id)).collect() }
    }

    /// The largest constant.
    pub fn codes<'a>(&self, stage: &'a Stage) -> Option<&'a Load<BufferId>> {
        stage.body.load(*self.loads.first()?)
    }

    pub fn offsets(&self, stage: &Stage) -> Vec<Expr> {
        self.loads.iter().filter_map(|&id| Some(stage.body.load(id)?.index[0])).collect()
    }
}

fn elements(load: &Load<BufferId>) -> i64 {
    total_extent(&load.index[0].indices()).estimate()
}

pub struct Decoded {
    root: NodeId,
    /// The constants that change with the column, largest first.
    pub parts: Vec<(NodeId, RightOperand)>,
    /// The others with their offsets, such as the shift of each code in a byte.
    uniform: Vec<(NodeId, Tensor, Expr)>,
}

impl Decoded {
    pub fn prepare(
        stage: &Stage,
        product: &Product,
        formula: &Formula,
        width: usize,
        program: &mut ProgramBuilder,
    ) -> Self {
        let part = |&id: &NodeId| Some((id, RightOperand::pack(stage.body.load(id)?, product, width, program)?));
        let parts: Vec<(NodeId, RightOperand)> = formula.loads.iter().filter_map(part).collect();
        let others = formula.loads.iter().filter(|&id| parts.iter().all(|(part, _)| part != id));
        let constant = |&id: &NodeId| {
            let load = stage.body.load(id)?;
            Some((id, program.as_constant(load.source)?.clone(), load.index[0]))
        };
        Self { root: formula.root, uniform: others.filter_map(constant).collect(), parts }
    }

    /// A tile's vectors, at a point that has the outer and depth indices.
    pub fn load(
        &self,
        b: &mut Builder,
        emitter: &Emitter,
        product: &Product,
        point: &Point,
        columns: Tile,
    ) -> Vec<Value> {
        let decode = |vector| {
            let mut own = self.at(b, product, point, columns, vector);
            emitter.value(b, self.root, &mut own)
        };
        (0..columns.steps).map(decode).collect()
    }

    /// The point of one of those vectors, with its constants loaded.
    pub fn at(&self, b: &mut Builder, product: &Product, point: &Point, columns: Tile, vector: usize) -> Point {
        let (column, exists) = &columns.positions()[vector];
        let mut own = spread(point, &product.columns, *column).guarded(exists);
        for (id, part) in &self.parts {
            let stored = part.stored(b, point, columns, vector);
            own.set(*id, b.convert(stored, part.source_dtype));
        }
        for (id, values, offset) in &self.uniform {
            own.at(*offset).as_usize().inspect(|&position| own.set(*id, b.constant(values.at(position))));
        }
        own
    }
}
