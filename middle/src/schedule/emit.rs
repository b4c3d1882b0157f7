//! Evaluates a stage's body in a kernel, at points that a schedule chooses.
//!
//! A schedule that computes a node its own way, as a contraction does its sum, sets that node's value at the
//! point. Everything fused around the node then follows.

use std::collections::HashMap;

use super::stage::Table;
use super::{Fault, ProgramBuilder, Stage, Tiling, typical_stride};
use crate::expr::Guard;
use crate::kernel::{Access, Builder, Value, Variable, lanes_of};
use crate::limits::MAX_ELEMENTS;
use crate::linalg::{Load, Node, NodeId};
use crate::program::BufferId;
use crate::range::Range;
use crate::scalar::{BinaryOp, ReduceOp};
use crate::{DType, Expr, Index};

/// Values for some of a stage's indices, and what is known there so far.
///
/// Values are visible only in the block that computed them, so a nested block works on its own clone.
#[derive(Clone, Debug, Default)]
pub struct Point {
    indices: Vec<(Index, Expr)>,
    /// Where the point exists. Elsewhere nothing is read or written.
    guard: Guard,
    values: HashMap<NodeId, Value>,
}

impl Point {
    /// A clone in which `index` is `value`. That may mention the lane, and must be in range where the guard holds.
    pub fn with(&self, index: Index, value: Expr) -> Self {
        self.with_all(&[index], &[value])
    }

    pub fn with_all(&self, indices: &[Index], values: &[Expr]) -> Self {
        let mut point = self.clone();
        point.indices.extend(indices.iter().copied().zip(values.iter().copied()));
        point
    }

    pub fn guarded(mut self, guard: &Guard) -> Self {
        self.guard = self.guard.and(guard);
        self
    }

    pub fn set(&mut self, node: NodeId, value: Value) {
        self.values.insert(node, value);
    }

    /// An expression of the stage, in the kernel's indices.
    pub fn at(&self, expression: Expr) -> Expr {
        expression.with_indices(&self.indices)
    }

    fn value_of(&self, index: Index) -> Option<Expr> {
        self.indices.iter().find(|(own, _)| *own == index).map(|&(_, value)| value)
    }

    fn condition(&self, guard: &Guard) -> Guard {
        guard.map(|condition| {
            // A condition that changes only between whole vectors is the same in every lane.
            let condition = self.at(condition);
            let coarse = condition / lanes_of(&[condition]);
            if lanes_of(&[coarse]) == 1 { coarse } else { condition }
        })
    }
}

/// How the emitter builds the loops of a reduction.
#[derive(Clone, Copy, Debug)]
pub struct ReductionStyle {
    /// A reduction whose points are scalar runs this many lanes along a binder, where that reads contiguously.
    pub lanes: usize,
    /// An innermost binder of at most this extent is unrolled, so that neighbouring points share loads.
    pub unroll: usize,
}

impl ReductionStyle {
    pub const PLAIN: Self = Self { lanes: 1, unroll: 1 };
}

/// Enough independent sums to hide the latency of an addition.
const CHAINS: usize = 4;

pub struct Emitter<'a> {
    stage: &'a Stage,
    free: Vec<Vec<Index>>,
    style: ReductionStyle,
    tables: HashMap<NodeId, Table>,
    fault: Option<Fault>,
}

struct Reduction<'a> {
    op: ReduceOp,
    value: NodeId,
    /// Where the value is the identity, so that the step can be skipped.
    needed: &'a Guard,
    /// The innermost binder, if vectors run along it.
    vector: Option<Tiling>,
    /// For each point, one for each chain.
    totals: Vec<Vec<Variable>>,
}

impl<'a> Emitter<'a> {
    pub fn new(stage: &'a Stage, style: ReductionStyle, program: &mut ProgramBuilder) -> Self {
        let fault = (!stage.gathers().is_empty()).then(|| program.fault("an index is out of range"));
        Self { stage, free: stage.body.free_indices(), style, tables: stage.tables(), fault }
    }

    pub(super) fn without_lookups(stage: &'a Stage) -> Self {
        Self {
            stage,
            free: stage.body.free_indices(),
            style: ReductionStyle::PLAIN,
            tables: HashMap::new(),
            fault: None,
        }
    }

    pub fn depends_on(&self, node: NodeId, index: Index) -> bool {
        self.free[node.position()].contains(&index)
    }

    /// The binder along which a reduction's vectors run when its points are scalar.
    pub fn vector_binder(&self, reduction: NodeId) -> Option<Index> {
        let body = &self.stage.body;
        let is_contiguous = |binder: Index| {
            // A gather of words costs no more in a vector than one by one.
            let is_gathered = |id: NodeId| {
                body.dtype(id).bits() == 32 && body.node(id).operands().iter().any(|&at| self.depends_on(at, binder))
            };
            let strides = body
                .loads()
                .filter(|&(id, _)| self.depends_on(id, binder) && !is_gathered(id))
                .map(|(_, load)| load.index[0].stride(binder));
            let (contiguous, others): (Vec<_>, Vec<_>) = strides.partition(|&stride| stride == Some(Expr::ONE));
            contiguous.len() > others.len()
        };
        let binders = body.node(reduction).bound_indices().into_iter();
        let mut suitable = binders.filter(|&binder| {
            binder.extent.estimate() >= 4 && self.stage.can_vectorise_with_gathers(binder) && is_contiguous(binder)
        });
        suitable.next_back().filter(|_| self.style.lanes > 1 && body.dtype(reduction) != DType::Bool)
    }

    /// Evaluates the body at the points and stores the results. The points share their reduction loops.
    pub fn store(&self, b: &mut Builder, points: &mut [Point]) {
        self.reduce_up_to(b, self.stage.body.root(), points);
        for point in points {
            let value = self.value(b, self.stage.body.root(), point);
            self.store_value(b, point, value);
        }
    }

    pub fn store_value(&self, b: &mut Builder, point: &Point, value: Value) {
        let output = b.parameter(self.stage.output, self.stage.dtype(), Access::Write);
        b.store(output, point.at(self.stage.output_offset), &point.guard, value);
    }

    fn is_determined(&self, node: NodeId, point: &Point) -> bool {
        self.free[node.position()].iter().all(|&index| point.value_of(index).is_some())
    }

    /// Evaluates all that the points' indices determine, so that inner loops need not.
    pub fn hoist(&self, b: &mut Builder, points: &mut [Point]) {
        self.reduce_up_to(b, self.stage.body.root(), points);
        for point in points {
            for (id, _) in self.stage.body.nodes() {
                // A lookup may report an error, so it waits until its element is needed.
                if self.is_determined(id, point) && self.fault.is_none() {
                    self.value(b, id, point);
                }
            }
        }
    }

    /// Operands come before their users, so stopping at a reduction's element leaves that reduction out.
    fn reduce_up_to(&self, b: &mut Builder, last: NodeId, points: &mut [Point]) {
        for reduction in self.stage.body.reductions().filter(|&reduction| reduction <= last) {
            if points
                .first()
                .is_some_and(|point| self.is_determined(reduction, point) && !point.values.contains_key(&reduction))
            {
                self.reduce(b, reduction, points);
            }
        }
    }

    /// A vector if the node changes with the lane, else a scalar.
    pub fn value(&self, b: &mut Builder, node: NodeId, point: &mut Point) -> Value {
        if let Some(&value) = point.values.get(&node) {
            return value;
        }
        let (body, dtype) = (&self.stage.body, self.stage.body.dtype(node));
        if matches!(body.node(node), Node::Reduce { .. }) {
            self.reduce(b, node, std::slice::from_mut(point));
            return point.values[&node];
        }
        let operands: Vec<Value> =
            body.node(node).operands().into_iter().map(|operand| self.value(b, operand, point)).collect();
        let value = match *body.node(node) {
            Node::Const(value) => b.constant(value),
            Node::FromIndex(expression) => b.index_value(point.at(expression), dtype),
            Node::Test(ref guard) => b.test(&point.condition(guard)),
            Node::Load(ref load) => match self.tables.get(&node) {
                Some(&Table { start, entries }) => {
                    let array = b.parameter(load.source, dtype, Access::Read);
                    b.lookup(array, start, entries, operands[0])
                }
                None if operands.iter().any(|&position| b.ty(position).lanes > 1) => {
                    self.gather(b, load, dtype, &operands, point)
                }
                None => self.load(b, load, dtype, &operands, point),
            },
            Node::Unary(op, _) => b.unary(op, operands[0]),
            Node::Binary(op, ..) => b.binary(op, operands[0], operands[1]),
            Node::Compare(op, ..) => b.compare(op, operands[0], operands[1]),
            Node::Select(..) => b.select(operands[0], operands[1], operands[2]),
            Node::Bitcast(_) => b.bitcast(operands[0], dtype),
            Node::Convert(_) | Node::Reduce { .. } => b.convert(operands[0], dtype),
        };
        point.set(node, value);
        value
    }

    fn load(&self, b: &mut Builder, load: &Load<BufferId>, dtype: DType, looked_up: &[Value], point: &Point) -> Value {
        let uniform = |guard: &Guard| Guard::new(guard.conditions().iter().copied().filter(|&c| lanes_of(&[c]) == 1));
        let mut point = Point { values: HashMap::new(), indices: point.indices.clone(), guard: point.guard.clone() };
        let mut guard = point.condition(&load.guard);
        for ((&(index, _), &value), fault) in load.lookups.iter().zip(looked_up).zip(self.fault.iter().cycle()) {
            let (position, inside) = fault.checked_index(b, value, index.extent, &uniform(&guard.and(&point.guard)));
            point.indices.push((index, position));
            guard = guard.and(&inside);
        }
        let offset = point.at(load.index[0]);
        let is_vector = lanes_of(&[offset]).max(lanes_of(guard.conditions())) > 1;
        let guard = guard.and(&if is_vector { point.guard } else { uniform(&point.guard) });
        let array = b.parameter(load.source, dtype, Access::Read);
        b.load(array, offset, &guard)
    }

    /// A load whose lookups differ from lane to lane, as [`Stage::can_vectorise_with_gathers`] allows it.
    fn gather(
        &self,
        b: &mut Builder,
        load: &Load<BufferId>,
        dtype: DType,
        looked_up: &[Value],
        point: &Point,
    ) -> Value {
        let (ranges, offset) = (self.stage.body.ranges(), load.index[0]);
        let at_first: Vec<(Index, Expr)> = load.lookups.iter().map(|&(index, _)| (index, Expr::ZERO)).collect();
        let mut position = b.index_value(point.at(offset.with_indices(&at_first)), DType::I32);
        let mut exists = b.test(&point.guard);
        for ((&(index, node), &value), fault) in load.lookups.iter().zip(looked_up).zip(self.fault.iter().cycle()) {
            let Range { low, high } = ranges[node.position()];
            if low < 0 || !Expr::from(high as i64 + 1).is_at_most(index.extent) {
                exists = fault.checked_lanes(b, value, index.extent, exists);
            }
            let stride = b.index_value(offset.stride(index).unwrap_or(Expr::ZERO), DType::I32);
            let value = b.convert(value, DType::I32);
            position = b.fma(value, stride, position);
        }
        let (array, first) = (b.parameter(load.source, dtype, Access::Read), b.constant(0));
        let position = b.select(exists, position, first);
        b.lookup(array, Expr::ZERO, MAX_ELEMENTS as usize, position)
    }

    /// The guard outside which a reduction's element is the identity.
    fn needed(&self, op: ReduceOp, value: NodeId) -> &Guard {
        const ALWAYS: &Guard = &Guard::ALWAYS;
        let body = &self.stage.body;
        match (op, body.node(value)) {
            (ReduceOp::Sum, Node::Load(load)) => &load.guard,
            (ReduceOp::Sum, &Node::Binary(BinaryOp::Mul, factor, _)) => self.needed(op, factor),
            (_, &Node::Select(condition, _, otherwise)) => match (body.node(condition), body.node(otherwise)) {
                (Node::Test(guard), &Node::Const(fill)) if fill == op.identity(fill.dtype()) => guard,
                _ => ALWAYS,
            },
            _ => ALWAYS,
        }
    }

    /// Evaluates one reduction at the points, which share its loops.
    pub fn reduce(&self, b: &mut Builder, node: NodeId, points: &mut [Point]) {
        let Node::Reduce { op, ref binders, value } = *self.stage.body.node(node) else { return };
        let positions: Vec<Expr> =
            self.free[node.position()].iter().filter_map(|&index| points[0].value_of(index)).collect();
        let has_lanes = points[0].indices.iter().any(|&(_, position)| lanes_of(&[position]) > 1);
        let along = self.vector_binder(node).filter(|_| !has_lanes);

        let offsets: Vec<Expr> = self.stage.body.loads().map(|(_, load)| load.index[0]).collect();
        let span = |binder: Index| offsets.iter().map(|&offset| typical_stride(offset, binder)).sum::<f64>();
        let mut binders = binders.clone();
        binders.sort_by(|&x, &y| (Some(x) == along).cmp(&(Some(y) == along)).then(span(y).total_cmp(&span(x))));
        // Where vectors run along a window's rows, the points are above each other, and share loads that way.
        let is_shared = |&binder: &Index| {
            let [first, second, ..] = &*points else { return false };
            let moves_alike = |&offset: &Expr| {
                offset.mentions(binder) && offset.stride(binder) == Some(second.at(offset) - first.at(offset))
            };
            along.is_none() && binder.extent.is_at_most(self.style.unroll) && offsets.iter().any(moves_alike)
        };
        binders.sort_by_key(is_shared);

        let vector = along.map(|binder| {
            let vectors = (binder.extent.typical_count() / self.style.lanes).max(1);
            Tiling::new(binder.extent, CHAINS.div_ceil(points.len()).min(vectors), self.style.lanes)
        });
        let identity = op.identity(self.stage.body.dtype(node));
        let lanes = vector.map_or(lanes_of(&positions), |tiling| tiling.lanes);
        let chains = vector.map_or(1, |tiling| tiling.steps);
        let totals = points.iter().map(|_| (0..chains).map(|_| b.splat_variable(identity, lanes)).collect()).collect();
        let reduction = Reduction { op, value, needed: self.needed(op, value), vector, totals };
        self.reduction_loops(b, &reduction, &binders, points);

        for (point, chains) in points.iter_mut().zip(&reduction.totals) {
            let mut total = b.get(chains[0]);
            for &chain in &chains[1..] {
                let part = b.get(chain);
                total = b.combine(op, total, part);
            }
            point.set(node, if vector.is_some() { b.horizontal(op, total) } else { total });
        }
    }

    fn reduction_loops(&self, b: &mut Builder, reduction: &Reduction, binders: &[Index], points: &[Point]) {
        let at = |position: Expr| points.iter().map(|point| point.with(binders[0], position)).collect::<Vec<_>>();
        match (binders, reduction.vector) {
            ([], _) => {
                let mut points = points.to_vec();
                self.reduce_up_to(b, reduction.value, &mut points);
                points
                    .iter_mut()
                    .zip(&reduction.totals)
                    .for_each(|(point, chains)| self.step(b, reduction, point, chains[0], &Guard::ALWAYS));
            }
            ([_], Some(tiling)) => tiling.each(b, &mut |b, tile| {
                for (chain, (position, exists)) in tile.positions().into_iter().enumerate() {
                    for (point, chains) in at(position).into_iter().zip(&reduction.totals) {
                        self.step(b, reduction, &mut point.guarded(&exists), chains[chain], &exists);
                    }
                }
            }),
            ([only], None) if only.extent.as_usize().is_some_and(|extent| extent <= self.style.unroll) => {
                (0..only.extent.constant_term())
                    .for_each(|position| self.reduction_loops(b, reduction, &[], &at(position.into())));
            }
            ([outer, inner @ ..], _) => b.repeat(outer.extent, |b, position| {
                let points = at(position);
                b.when(&shared_conditions(reduction.needed, &points), |b| {
                    self.reduction_loops(b, reduction, inner, &points)
                });
            }),
        }
    }

    /// Combines the `element` at a point with the total that `so_far` gives once the operands have been evaluated.
    pub fn combine(
        &self,
        b: &mut Builder,
        op: ReduceOp,
        element: NodeId,
        point: &mut Point,
        so_far: impl FnOnce(&mut Builder) -> Value,
    ) -> Value {
        if let (ReduceOp::Sum, &Node::Binary(BinaryOp::Mul, left, right)) = (op, self.stage.body.node(element)) {
            let (left, right, so_far) = (self.value(b, left, point), self.value(b, right, point), so_far(b));
            return b.fma(left, right, so_far);
        }
        let (element, so_far) = (self.value(b, element, point), so_far(b));
        b.combine(op, so_far, element)
    }

    /// Adds one element to a total. Lanes outside `exists` leave it as it is.
    fn step(&self, b: &mut Builder, reduction: &Reduction, point: &mut Point, total: Variable, exists: &Guard) {
        let next = self.combine(b, reduction.op, reduction.value, point, |b| b.get(total));
        let next = if exists.is_always() {
            next
        } else {
            let (exists, so_far) = (b.test(exists), b.get(total));
            b.select(exists, next, so_far)
        };
        b.set(total, next);
    }
}

/// The conditions of `guard` that are already decided, and alike for all points and lanes.
fn shared_conditions(guard: &Guard, points: &[Point]) -> Guard {
    let decided = guard
        .conditions()
        .iter()
        .filter(|condition| condition.indices().iter().all(|&index| points[0].value_of(index).is_some()));
    Guard::new(decided.filter_map(|&condition| {
        let first = points[0].at(condition);
        (lanes_of(&[first]) == 1 && points.iter().all(|point| point.at(condition) == first)).then_some(first)
    }))
}
