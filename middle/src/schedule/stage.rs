//! A generic op whose tensors have their places, so that every access is one offset into a buffer.

use std::collections::HashMap;

use super::View;
use crate::expr::{extents, flat_position, total_extent, unflatten};
use crate::linalg::{Body, BodyBuilder, Load, NodeId, TensorId, find_split, identity_map, iterators};
use crate::program::BufferId;
use crate::range::Range;
use crate::{DType, Expr, Index, Scalar};

#[derive(Clone, Debug)]
pub struct Stage {
    /// Parallel loops, in the order of the output's layout, outermost first. None has extent 1.
    pub iterators: Vec<Index>,
    /// Each load has one index, its offset.
    pub body: Body<BufferId>,
    pub output: BufferId,
    pub output_offset: Expr,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Table {
    pub start: Expr,
    pub entries: usize,
}

/// Turns a body's indexing maps into offsets. `locate` gives the buffer and the offset of a tensor's element.
pub(super) fn resolve(body: &Body, locate: impl Fn(TensorId, &[Expr]) -> (BufferId, Expr)) -> Body<BufferId> {
    body.map_loads(|builder, Load { source, index, guard, lookups }, dtype| {
        let (source, offset) = locate(source, &index);
        builder.load(Load { source, index: vec![offset], guard, lookups }, dtype)
    })
}

/// As [`resolve`], where each tensor has a view.
pub(super) fn resolve_in(body: &Body, views: &HashMap<TensorId, View>) -> Body<BufferId> {
    resolve(body, |tensor, index| (views[&tensor].buffer, views[&tensor].offset_of(index)))
}

impl Stage {
    /// Splits indices where that removes a division, and merges those that every access takes as one.
    pub fn new(body: Body<BufferId>, output: &View) -> Self {
        let all = iterators(&output.shape);
        let iterators =
            output.order().into_iter().map(|axis| all[axis]).filter(|index| index.extent != Expr::ONE).collect();
        let output_offset = output.offset_of(&identity_map(&output.shape));
        let mut stage = Self { iterators, body, output: output.buffer, output_offset };
        stage.split_indices();
        stage.merge_indices();
        stage
    }

    pub fn copy(from: &View, to: &View) -> Self {
        let index = vec![from.offset_of(&identity_map(&from.shape))];
        Self::new(Body::build(|body| body.read(from.buffer, index, from.dtype)), to)
    }

    pub fn fill(value: Scalar, to: &View) -> Self {
        Self::new(Body::build(|body| body.constant(value)), to)
    }

    pub fn dtype(&self) -> DType {
        self.body.dtype(self.body.root())
    }

    pub fn elements(&self) -> Expr {
        total_extent(&self.iterators)
    }

    /// Whether vectors can run along `index`: all that changes with it has a type that vectors hold, and no
    /// data-dependent index does, those of tables aside.
    pub fn can_vectorise(&self, index: Index) -> bool {
        self.has_vectors_along(index, false, |_| false)
    }

    /// As [`Self::can_vectorise`], for a target whose vectors also hold float64.
    pub fn can_vectorise_with_doubles(&self, index: Index) -> bool {
        self.has_vectors_along(index, true, |_| false)
    }

    /// As [`Self::can_vectorise_with_doubles`], where vectors can also gather words from anywhere in a buffer.
    pub fn can_vectorise_with_gathers(&self, index: Index) -> bool {
        self.has_vectors_along(index, true, |id| {
            let is_plain = |load: &Load<BufferId>, &(entry, position): &(Index, NodeId)| {
                // A lane without an element reads the buffer's first, so there must be one.
                matches!(self.body.dtype(position), DType::I32 | DType::I64)
                    && (entry.extent - 1).is_nonnegative()
                    && load.index[0].stride(entry).is_some_and(|stride| stride.indices().is_empty())
            };
            let is_gather = |load: &Load<BufferId>| load.lookups.iter().all(|lookup| is_plain(load, lookup));
            self.body.dtype(id).bits() == 32
                && self.body.load(id).is_some_and(|load| load.guard.is_always() && is_gather(load))
        })
    }

    fn has_vectors_along(&self, index: Index, has_doubles: bool, can_gather: impl Fn(NodeId) -> bool) -> bool {
        let (free, tables) = (self.body.free_indices(), self.tables());
        let varies = |node: NodeId| free[node.position()].contains(&index);
        let has_vectors = |dtype| dtype != DType::U64 && (has_doubles || dtype != DType::F64);
        let is_uniform = |load: &Load<BufferId>| load.lookups.iter().all(|&(_, value)| !varies(value));
        (!self.iterators.contains(&index) || has_vectors(self.dtype()))
            && self.body.nodes().all(|(id, _)| !varies(id) || has_vectors(self.body.dtype(id)))
            && self.body.loads().all(|(id, load)| tables.contains_key(&id) || is_uniform(load) || can_gather(id))
    }

    /// The loads that have an index which is data, tables aside.
    pub fn gathers(&self) -> Vec<NodeId> {
        let tables = self.tables();
        let gathers = self.body.loads().filter(|(id, load)| !load.lookups.is_empty() && !tables.contains_key(id));
        gathers.map(|(id, _)| id).collect()
    }

    /// The loads that read a table at a position that is always inside it.
    pub(super) fn tables(&self) -> HashMap<NodeId, Table> {
        let ranges = std::cell::LazyCell::new(|| self.body.ranges());
        let table = |load: &Load<BufferId>| {
            let [(index, position)] = load.lookups[..] else { return None };
            let (start, entries) = (load.index[0] - index, index.extent.as_usize()?);
            let Range { low, high } = ranges[position.position()];
            let is_inside = low >= 0 && high < entries as i128 && load.guard.is_always();
            (is_inside && start.indices().is_empty()).then_some(Table { start, entries })
        };
        self.body.loads().filter_map(|(id, load)| Some((id, table(load)?))).collect()
    }

    fn expressions(&self) -> Vec<Expr> {
        [self.body.expressions(), vec![self.output_offset]].concat()
    }

    fn binders(&self) -> Vec<Vec<Index>> {
        self.body.reductions().map(|reduction| self.body.node(reduction).bound_indices()).collect()
    }

    /// An id that no index of the stage has, nor any above it.
    pub fn fresh_id(&self) -> u32 {
        let bound = self.body.nodes().flat_map(|(_, node)| node.bound_indices());
        bound.chain(self.iterators.iter().copied()).map(|index| index.id + 1).max().unwrap_or(0)
    }

    /// The stage with all that it reads of `producer`'s result computed in its place. The result must fill its buffer,
    /// and be read without guards.
    pub fn absorbing(&self, producer: &Self) -> Option<Self> {
        if producer.output_offset != flat_position(&producer.iterators)
            || producer.body.loads().any(|(_, load)| !load.lookups.is_empty())
            || self.body.loads().any(|(_, load)| load.source == producer.output && !load.is_plain())
        {
            return None;
        }
        let renamed = |binder: Index| (binder, Index::new(self.fresh_id() + binder.id, binder.extent).into());
        let binders: Vec<(Index, Expr)> = producer.binders().concat().into_iter().map(renamed).collect();
        let body = self.body.map_loads(|builder, load, dtype| {
            if load.source != producer.output {
                return builder.load(load, dtype);
            }
            let at = unflatten(load.index[0], &extents(&producer.iterators));
            let values: Vec<_> = producer.iterators.iter().copied().zip(at).chain(binders.iter().copied()).collect();
            builder.graft(&producer.body, &values, &mut BodyBuilder::load)
        });
        Some(Self { body, ..self.clone() })
    }

    fn substitute(&mut self, values: &[(Index, Expr)]) {
        self.body = self.body.with_indices(values);
        self.output_offset = self.output_offset.with_indices(values);
    }

    fn split_indices(&mut self) {
        loop {
            let candidates = [self.iterators.clone(), self.binders().concat()].concat();
            let Some(split) = find_split(&self.expressions(), &candidates, self.fresh_id()) else { return };
            self.substitute(&split.substitution());
            if let Some(position) = self.iterators.iter().position(|&iterator| iterator == split.index) {
                self.iterators.splice(position..=position, [split.outer, split.inner]);
            }
        }
    }

    /// Merges the indices that every access takes as one.
    pub fn merge_indices(&mut self) {
        loop {
            let (expressions, binders) = (self.expressions(), self.binders());
            let neighbours = self.iterators.windows(2).map(|pair| (pair[0], pair[1]));
            let of_one_reduction =
                binders.iter().flat_map(|own| own.iter().flat_map(|&a| own.iter().map(move |&b| (a, b))));
            let Some((outer, inner)) = neighbours.chain(of_one_reduction).find(|&(outer, inner)| {
                outer != inner && expressions.iter().all(|&expression| are_one_index(expression, outer, inner))
            }) else {
                return;
            };
            // Since they step as one, the inner index can take the whole range.
            let merged = Index::new(self.fresh_id(), outer.extent * inner.extent);
            self.substitute(&[(outer, Expr::ZERO), (inner, merged.into())]);
            self.iterators.retain(|&iterator| iterator != outer);
            self.iterators.iter_mut().filter(|iterator| **iterator == inner).for_each(|iterator| *iterator = merged);
        }
    }
}

/// Whether the expression depends on the two only through `outer * inner.extent + inner`.
pub fn are_one_index(expression: Expr, outer: Index, inner: Index) -> bool {
    matches!((expression.stride(outer), expression.stride(inner)), (Some(big), Some(small)) if big == small * inner.extent)
}
