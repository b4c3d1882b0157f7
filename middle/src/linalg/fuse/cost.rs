//! When computing a tensor inside its reader beats storing it.

use super::FusionPolicy;
use crate::expr::total_extent;
use crate::linalg::{Body, FIRST_BINDER, Load, Node, NodeId, TensorId, find_split, iterators};
use crate::{DType, Expr, Index};

/// Bounds the size of a kernel, and so the time that fusion and the target's compiler take.
const MOST_NODES: usize = 160;
/// Writing an element and reading it again costs about as much as this many operations.
const ROUND_TRIP: f64 = 24.0;
/// Starting a kernel costs about as much as this many operations.
const LAUNCH: f64 = 2000.0;
/// A sum of products that reads each element more often than this keeps a plain load as its operand.
const HIGH_REUSE: f64 = 4.0;
/// A kernel that reduces rows is parallel only across them, so it needs this many, or this few elements.
const ENOUGH_ROWS: i64 = 4;
const FEW_ELEMENTS: f64 = 65_536.0;

/// The kind of reduction that a tensor comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Upstream {
    Plain,
    /// A contraction or a sliding window, which needs a schedule of its own.
    Tiled,
}

pub(super) struct Candidate<'a> {
    pub tensor: TensorId,
    pub producer: &'a Body,
    pub shape: &'a [Expr],
    pub upstream: Option<Upstream>,
    /// For each tensor, whether it comes from constants alone.
    pub weights: &'a [bool],
    pub reader: &'a Body,
    pub reader_shape: &'a [Expr],
}

pub(super) fn should_inline(candidate: &Candidate, policy: FusionPolicy) -> bool {
    let Candidate { tensor, producer, reader, .. } = *candidate;
    let loads: Vec<(NodeId, &Load)> = reader.loads().filter(|(_, load)| load.source == tensor).collect();
    let mut operands: Vec<TensorId> = reader.loads().chain(producer.loads()).map(|(_, load)| load.source).collect();
    operands.retain(|&operand| operand == tensor || !candidate.weights[operand.position()]);
    operands.sort();
    operands.dedup();
    if operands.len() > policy.max_operands + 1
        || reader.nodes().len() + loads.len() * producer.nodes().len() > MOST_NODES
        || loads.iter().any(|(_, load)| !load.lookups.is_empty())
    {
        return false;
    }
    let only_load = match loads[..] {
        [(id, load)] if load.guard.is_always() => Some((id, load)),
        _ => None,
    };
    let spreads_over_rows =
        only_load.is_some_and(|(_, load)| policy.row_reductions && candidate.spreads_over_rows(load));
    if producer.reductions().next().is_none() {
        let decodes = only_load.is_some_and(|(id, load)| policy.decoded_weights && candidate.is_decoded(id, load));
        return spreads_over_rows || decodes || candidate.recomputing_is_cheap(&loads);
    }
    spreads_over_rows
        || only_load.is_some_and(|(id, load)| {
            (candidate.is_epilogue(load) && !gathers_at(reader, id)) || candidate.extends_reduction(id, load)
        })
}

impl Candidate<'_> {
    fn recomputing_is_cheap(&self, loads: &[(NodeId, &Load)]) -> bool {
        let counts = self.reader.evaluations(elements(self.reader_shape));
        let evaluations: f64 = loads.iter().map(|(id, _)| counts[id.position()]).sum();
        let needed = elements(self.shape);
        if evaluations <= needed {
            return true;
        }
        let is_factor = |factors: [NodeId; 2]| loads.iter().any(|(id, _)| factors.contains(id));
        let feeds_tiles = evaluations > HIGH_REUSE * needed && self.reader.factor_loads().is_some_and(is_factor);
        if feeds_tiles || self.upstream == Some(Upstream::Tiled) || is_windowed(self.reader) {
            return false;
        }
        (evaluations - needed) * self.producer.nodes().map(|(_, node)| node.operations()).sum::<f64>()
            <= ROUND_TRIP * needed + LAUNCH
    }

    /// Whether the tensor is part of the weights of a float matmul.
    fn is_decoded(&self, id: NodeId, load: &Load) -> bool {
        let Some(product) = self.reader.as_product().filter(|_| self.weights[self.tensor.position()]) else {
            return false;
        };
        let (free, all) = (self.reader.free_indices(), iterators(self.reader_shape));
        let is_input = |factor: NodeId| {
            self.reader.load(factor).is_some_and(|input| !self.weights[input.source.position()] && !slides(input))
        };
        let Some(side) = product.factors.iter().position(|&factor| is_input(factor)) else { return false };
        let [input, weights] = [side, 1 - side].map(|side| &free[product.factors[side].position()]);
        self.reader.dtype(product.sum) == DType::F32
            && id <= product.factors[1 - side]
            && all.last().is_some_and(|column| weights.contains(column) && !input.contains(column))
            && load.index.iter().flat_map(|at| at.indices()).all(|index| weights.contains(&index))
    }

    /// Whether the reader takes each element once, as it comes, and reduces nothing itself.
    fn is_epilogue(&self, load: &Load) -> bool {
        self.reader.reductions().next().is_none() && is_one_to_one(load, &iterators(self.reader_shape), self.shape)
    }

    /// Whether the two are one reduction over more axes.
    fn extends_reduction(&self, id: NodeId, load: &Load) -> bool {
        let Node::Reduce { op: inner, .. } = *self.producer.node(self.producer.root()) else { return false };
        let [reduction] = self.reader.reductions().collect::<Vec<_>>()[..] else { return false };
        let Node::Reduce { op, binders, value } = self.reader.node(reduction) else { return false };
        let indices = [iterators(self.reader_shape), binders.clone()].concat();
        let is_simple = self.producer.reductions().count() == 1 && !is_windowed(self.reader);
        // A contraction's tiles would not survive, but a plain sum of products has none.
        let keeps_schedule = !is_windowed(self.producer)
            || self.producer.factor_loads().is_none_or(|factors| !has_both_sides(self.producer, factors));
        (*op, *value) == (inner, id) && is_simple && keeps_schedule && is_one_to_one(load, &indices, self.shape)
    }

    /// Whether the tensor has one element for each row of the reader, and comes from a reduction of a row.
    fn spreads_over_rows(&self, load: &Load) -> bool {
        let mut row: Vec<Index> = load.index.iter().flat_map(|at| at.indices()).collect();
        row.sort();
        row.dedup();
        let free = self.reader.free_indices();
        let row_count = total_extent(&row);
        self.upstream == Some(Upstream::Plain)
            && row.iter().all(|index| index.id < FIRST_BINDER)
            && load.index.iter().all(|at| at.as_constant().is_some() || at.as_atom().is_some())
            && is_one_to_one(load, &row, self.shape)
            && !is_windowed(self.reader)
            && self.reader.reductions().all(|reduction| free[reduction.position()] == row)
            && (row_count.estimate() >= ENOUGH_ROWS || elements(self.reader_shape) <= FEW_ELEMENTS)
    }
}

/// Whether a node's value is a position in more than one plain table. Not every target's vectors can look that up, and
/// a reduction that gave it would then lose its own.
fn gathers_at(body: &Body, position: NodeId) -> bool {
    let is_table =
        |load: &Load| matches!((&load.index[..], &load.lookups[..]), ([at], [(entry, _)]) if *at == Expr::from(*entry));
    let mut gathers = body.loads().filter(|(_, load)| !load.lookups.is_empty() && !is_table(load));
    gathers.any(|(gather, _)| body.loads_beneath(gather).any(|(id, _)| id == position))
}

fn elements(shape: &[Expr]) -> f64 {
    shape.iter().map(|extent| extent.typical_count() as f64).product()
}

/// Whether, as `indices` run, the load reads each element of `shape` once, by loops that tiles can follow.
fn is_one_to_one(load: &Load, indices: &[Index], shape: &[Expr]) -> bool {
    let mut indices: Vec<Index> = indices.iter().copied().filter(|index| index.extent != Expr::ONE).collect();
    if total_extent(&indices) != shape.iter().copied().product() {
        return false;
    }
    let mut map = load.index.clone();
    let mut fresh_id = indices.iter().map(|index| index.id + 1).max().unwrap_or(0);
    while let Some(split) = find_split(&map, &indices, fresh_id) {
        map.iter_mut().for_each(|at| *at = at.with_indices(&split.substitution()));
        indices.retain(|&index| index != split.index);
        indices.extend([split.outer, split.inner]);
        fresh_id += 2;
    }
    indices.iter().all(|&index| {
        let mut axes = map.iter().filter(|at| at.mentions(index));
        axes.next().is_some_and(|at| at.stride(index).is_some()) && axes.next().is_none()
    })
}

fn slides(load: &Load) -> bool {
    load.index.iter().any(|at| {
        let (iterators, binders): (Vec<Index>, Vec<Index>) = at.indices().iter().partition(|index| index.id < FIRST_BINDER);
        // A reshaped row, `i * n + k` with `k < n`, is no window.
        let is_row = matches!((&iterators[..], &binders[..]), ([i], [k]) if at.stride(*i) == Some(k.extent) && k.extent.estimate() > 8);
        !iterators.is_empty() && !binders.is_empty() && load.lookups.is_empty() && !is_row
    })
}

/// Whether `factor` changes with an iterator along which `other` stays the same, at least for a while.
fn has_own_iterator(body: &Body, factor: NodeId, other: NodeId) -> bool {
    let free = body.free_indices();
    free[factor.position()].iter().filter(|index| index.id < FIRST_BINDER).any(|&iterator| {
        let in_groups = body.load(other).is_some_and(|load| load.index.iter().any(|at| at.stride(iterator).is_none()));
        !free[other.position()].contains(&iterator) || in_groups
    })
}

fn has_both_sides(body: &Body, [a, b]: [NodeId; 2]) -> bool {
    has_own_iterator(body, a, b) && has_own_iterator(body, b, a)
}

/// Whether the body is a matmul or a convolution, depthwise ones aside.
pub(super) fn is_contraction(body: &Body) -> bool {
    body.factor_loads().is_some_and(|[a, b]| {
        let reuses = |a, b| has_own_iterator(body, a, b) && body.load(a).is_some_and(|load| !slides(load));
        has_both_sides(body, [a, b]) || reuses(a, b) || reuses(b, a)
    })
}

/// Whether the body is a contraction or reduces a sliding window.
pub(crate) fn is_windowed(body: &Body) -> bool {
    is_contraction(body) || body.loads().any(|(_, load)| slides(load))
}
