//! Elementwise work on tensors whose layouts differ, in squares of as many vectors as each has lanes.
//!
//! An access that lies across the vectors is made along its own dense index instead, through a private square that is
//! transposed in between.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, ArrayId, Builder, Stmt, Storage, Value};
use tosac_middle::linalg::NodeId;
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Emitter, Point, Stage, Tile};
use tosac_middle::{DType, Expr, Index, Scalar};

/// Vectors read elements that are this near each other well enough as they lie.
const WIDEST_STRIDE: i64 = 4;
/// A square's worth of code pays only for this many of them.
const FEWEST_SQUARES: usize = 4;
/// A small square that is unrolled stays in registers.
const MOST_UNROLLED_NODES: usize = 12;
/// A smaller tensor is likely to be in the second cache.
const FEWEST_FETCHED: usize = 1 << 17;
const BYTES_AHEAD: usize = 128;

pub struct Transposes<'a> {
    stage: &'a Stage,
    /// Vectors run along the first, and the accesses below are dense along the second.
    pub indices: [Index; 2],
    loads: Vec<NodeId>,
    has_store: bool,
    lanes: usize,
}

impl<'a> Transposes<'a> {
    pub fn find(stage: &'a Stage, vector: Index, lanes: usize) -> Option<Self> {
        let is_wide = |index: Index| index.extent.typical_count() >= (lanes / 2).max(2);
        let is_large = stage.elements().typical_count() >= FEWEST_SQUARES * lanes * lanes;
        if lanes == 1 || !is_wide(vector) || !is_large || stage.body.reductions().next().is_some() {
            return None;
        }
        let with_partner = |&across: &Index| {
            let crosses = |offset: Expr, dtype: DType, nearest: i64| {
                let is_far = offset.stride(vector).is_some_and(|stride| stride.estimate() > nearest);
                is_far && offset.stride(across) == Some(Expr::ONE) && dtype.bytes() <= 4
            };
            let loads = stage.body.loads().filter(|(id, load)| {
                load.lookups.is_empty() && crosses(load.index[0], stage.body.dtype(*id), WIDEST_STRIDE)
            });
            let (loads, has_store) =
                (loads.map(|(id, _)| id).collect(), crosses(stage.output_offset, stage.dtype(), 1));
            Self { stage, indices: [vector, across], loads, has_store, lanes }
        };
        let partners = stage.iterators.iter().filter(|&&index| index != vector && is_wide(index));
        partners.map(with_partner).filter(|own| own.accesses() > 0).max_by_key(Self::accesses)
    }

    fn accesses(&self) -> usize {
        self.loads.len() + usize::from(self.has_store)
    }

    /// Computes and stores the square of these tiles of the two indices.
    pub fn square(&self, b: &mut Builder, emitter: &Emitter, outer: &Point, tiles: [Tile; 2]) {
        let body = &self.stage.body;
        let load = |&node: &NodeId| {
            let square = self.array(b, body.dtype(node));
            self.each_row(b, outer, tiles, 1, |b, point, row| {
                let value = point.map(|mut point| {
                    body.load(node).inspect(|load| {
                        self.fetch_ahead(b, &point, (load.source, body.dtype(node), Access::Read), load.index[0])
                    });
                    emitter.value(b, node, &mut point)
                });
                self.put(b, square, row, value, body.dtype(node));
            });
            b.push(Stmt::Transpose(square));
            (node, square)
        };
        let loaded: Vec<(NodeId, ArrayId)> = self.loads.iter().map(load).collect();
        let results = self.has_store.then(|| self.array(b, self.stage.dtype()));
        self.each_row(b, outer, tiles, 0, |b, point, row| {
            let value = point.map(|mut point| {
                loaded.iter().for_each(|&(node, square)| point.set(node, take(b, square, row, body.dtype(node))));
                let value = emitter.value(b, body.root(), &mut point);
                if results.is_none() {
                    self.store(b, emitter, &point, value);
                }
                value
            });
            results.inspect(|&results| self.put(b, results, row, value, self.stage.dtype()));
        });
        let Some(results) = results else { return };
        b.push(Stmt::Transpose(results));
        self.each_row(b, outer, tiles, 1, |b, point, row| {
            if let Some(point) = point {
                let value = take(b, results, row, self.stage.dtype());
                self.store(b, emitter, &point, value);
            }
        });
    }

    fn store(&self, b: &mut Builder, emitter: &Emitter, point: &Point, value: Value) {
        self.fetch_ahead(b, point, (self.stage.output, self.stage.dtype(), Access::Write), self.stage.output_offset);
        emitter.store_value(b, point, value);
    }

    /// An access that is dense along the longer index is one of more streams than a processor follows by itself.
    fn fetch_ahead(
        &self,
        b: &mut Builder,
        point: &Point,
        (buffer, dtype, access): (BufferId, DType, Access),
        offset: Expr,
    ) {
        let [first, second] = self.indices;
        let longer = if first.extent.estimate() > second.extent.estimate() { first } else { second };
        if offset.stride(longer) == Some(Expr::ONE) && self.stage.elements().typical_count() >= FEWEST_FETCHED {
            let (array, start) =
                (b.parameter(buffer, dtype, access), point.at(offset).at_origin(&[Index::lane(self.lanes)]));
            b.push(Stmt::Prefetch(array, start + BYTES_AHEAD / dtype.bytes()));
        }
    }

    /// Loops over the vectors that run `along` one of the indices. `build` gets the point, unless the
    /// row is past the end, and the row's offsets in a square.
    fn each_row(
        &self,
        b: &mut Builder,
        outer: &Point,
        tiles: [Tile; 2],
        along: usize,
        mut build: impl FnMut(&mut Builder, Option<Point>, Expr),
    ) {
        let lane = Index::lane(self.lanes);
        let [(vector, exists), (rows, rows_exist)] = [along, 1 - along].map(|own| tiles[own].positions().remove(0));
        let mut take_row = |b: &mut Builder, row: Expr| {
            let of_row = |expression: Expr| expression.with_indices(&[(lane, row)]);
            let point = outer.with(self.indices[along], vector).with(self.indices[1 - along], of_row(rows));
            b.either(&rows_exist.map(of_row), |b, is_inside| {
                build(b, is_inside.then(|| point.clone().guarded(&exists)), row * self.lanes + lane)
            });
        };
        if self.lanes * self.stage.body.nodes().len() <= MOST_UNROLLED_NODES && exists.and(&rows_exist).is_always() {
            (0..self.lanes).for_each(|row| take_row(b, row.into()));
        } else {
            b.repeat(self.lanes.into(), take_row);
        }
    }

    fn array(&self, b: &mut Builder, dtype: DType) -> ArrayId {
        b.array(word(dtype), Storage::Private(self.lanes * self.lanes))
    }

    /// A row that does not exist holds zeros.
    fn put(&self, b: &mut Builder, square: ArrayId, row: Expr, value: Option<Value>, dtype: DType) {
        let value = match value {
            Some(value) if dtype.is_half() => b.bitcast(value, DType::U16),
            Some(value) => value,
            None => b.constant(Scalar::zero(word(dtype))),
        };
        let value = b.convert(value, word(dtype));
        b.store(square, row, &Guard::ALWAYS, value);
    }
}

/// The type in which a square holds an element.
fn word(dtype: DType) -> DType {
    if dtype.bytes() == 4 { dtype } else { DType::I32 }
}

fn take(b: &mut Builder, square: ArrayId, row: Expr, dtype: DType) -> Value {
    let value = b.load(square, row, &Guard::ALWAYS);
    let value = b.convert(value, if dtype.is_half() { DType::U16 } else { dtype });
    if dtype.is_half() { b.bitcast(value, dtype) } else { value }
}
