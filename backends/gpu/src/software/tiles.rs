//! Builds the kernel of a plan: each thread computes its own tile, with no barrier and no branch.
//!
//! A tile or a thread that would pass an edge is moved back. It then stores again what another one stores.

use std::collections::HashMap;

use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage};
use tosac_middle::{Expr, Index};

use super::nest::{Nest, Unrolled};
use super::plan::Plan;
use crate::{locate, locate_clamped};

pub(super) fn schedule(stage: &Stage, nest: &Nest, plan: &Plan, program: &mut ProgramBuilder) {
    let emitter = Emitter::new(stage, ReductionStyle::PLAIN, program);
    let tiles: Vec<Expr> = nest.rows.iter().zip(&plan.tile).map(|(row, &size)| row.extent.ceil_div(size)).collect();
    // There are groups along each row index that is not spread, and last along all the spread ones as one.
    let (mut grid, spread) = (plan.of_kind(&tiles, false), plan.of_kind(&tiles, true));
    grid.push(spread.iter().copied().product::<Expr>().ceil_div(plan.threads));
    let mut b = Builder::new(grid.iter().copied().product(), plan.threads);
    let (group, thread) = (b.group(), b.thread());
    let shared = locate(&mut b, group, &grid);
    let own = locate_clamped(&mut b, shared[grid.len() - 1] * plan.threads + thread, &spread);
    let mut numbers = [shared.into_iter(), own.into_iter()];
    let along = |(row, index): (usize, &Index)| {
        let number = numbers[usize::from(plan.is_spread[row])].next().unwrap_or(Expr::ZERO);
        tile_positions(&mut b, number, plan.tile[row], index.extent)
    };
    let places = combinations(nest.rows.iter().enumerate().map(along).collect());
    let points = places.iter().map(|at| Point::default().with_all(&nest.rows, at)).collect();

    let mut tile = Tile { stage, nest, emitter, places, points };
    for (&node, loops) in nest.reductions.iter().zip(&plan.loops) {
        tile.reduce(&mut b, node, loops);
    }
    tile.store(&mut b, &plan.loops[nest.reductions.len()]);
    program.dispatch(b);
}

/// The positions of one of the tiles along an index.
fn tile_positions(b: &mut Builder, number: Expr, size: usize, extent: Expr) -> Vec<Expr> {
    let mut start = number * size;
    if extent.exact_div(size).is_none() {
        if !Expr::from(size).is_at_most(extent) {
            return (0..size).map(|step| b.let_index((start + step).minimum(extent - 1), extent)).collect();
        }
        start = b.let_index(start.minimum(extent - size), extent + 1 - size);
    }
    (0..size).map(|step| start + step).collect()
}

/// Every way to take one item from each list, with the last changing fastest.
fn combinations(lists: Vec<Vec<Expr>>) -> Vec<Vec<Expr>> {
    lists.into_iter().fold(vec![Vec::new()], |starts, list| {
        starts.iter().flat_map(|start| list.iter().map(move |&item| [start.as_slice(), &[item]].concat())).collect()
    })
}

/// Runs the loops, and gives `build` the positions of each step's terms.
fn each_step(b: &mut Builder, loops: &Unrolled, at: &[Expr], build: &mut dyn FnMut(&mut Builder, &[Vec<Expr>])) {
    if let Some(steps) = loops.steps().nth(at.len()) {
        return b.repeat(steps, |b, step| each_step(b, loops, &[at, &[step]].concat(), build));
    }
    let along = at.iter().zip(&loops.factors).map(|(&step, &size)| (0..size).map(|k| step * size + k).collect());
    build(b, &combinations(along.collect()));
}

struct Tile<'a> {
    stage: &'a Stage,
    nest: &'a Nest,
    emitter: Emitter<'a>,
    /// The rows' positions at each point.
    places: Vec<Vec<Expr>>,
    points: Vec<Point>,
}

/// The values of one step, by node and the positions that it depends on. Most points share their factors.
type Known = HashMap<(NodeId, Vec<Expr>), Value>;

impl Tile<'_> {
    fn reduce(&mut self, b: &mut Builder, node: NodeId, loops: &Unrolled) {
        let Node::Reduce { op, value, .. } = *self.stage.body.node(node) else { return };
        let identity = b.constant(op.identity(self.stage.body.dtype(node)));
        let totals: Vec<Variable> = self.points.iter().map(|_| b.variable(identity)).collect();
        each_step(b, loops, &[], &mut |b, terms| {
            let mut known = Known::new();
            for (point, &total) in totals.iter().enumerate() {
                let mut at = |b: &mut Builder, node, term| self.value(b, node, point, &loops.indices, term, &mut known);
                let so_far = b.get(total);
                let next = match (op, self.stage.body.node(value)) {
                    (ReduceOp::Sum, &Node::Binary(BinaryOp::Mul, left, right)) => {
                        terms.iter().fold(so_far, |sum, term| {
                            let (left, right) = (at(b, left, term), at(b, right, term));
                            b.fma(left, right, sum)
                        })
                    }
                    // Combining the terms first keeps a long sum's small ones from being rounded away one by one.
                    _ => {
                        let elements: Vec<Value> = terms.iter().map(|term| at(b, value, term)).collect();
                        let part = elements.into_iter().reduce(|part, element| b.combine(op, part, element));
                        part.map_or(so_far, |part| b.combine(op, so_far, part))
                    }
                };
                b.set(total, next);
            }
        });
        self.points.iter_mut().zip(totals).for_each(|(point, total)| point.set(node, b.get(total)));
    }

    fn value(
        &self,
        b: &mut Builder,
        node: NodeId,
        point: usize,
        binders: &[Index],
        term: &[Expr],
        known: &mut Known,
    ) -> Value {
        let all = self.nest.rows.iter().zip(&self.places[point]).chain(binders.iter().zip(term));
        let key = all.filter(|(index, _)| self.nest.free[node.position()].contains(index)).map(|(_, &at)| at).collect();
        let evaluate = || self.emitter.value(b, node, &mut self.points[point].with_all(binders, term));
        *known.entry((node, key)).or_insert_with(evaluate)
    }

    fn store(&mut self, b: &mut Builder, within: &Unrolled) {
        if !within.indices.is_empty() {
            self.emitter.hoist(b, &mut self.points);
        }
        each_step(b, within, &[], &mut |b, terms| {
            for (point, term) in self.points.iter().flat_map(|point| terms.iter().map(move |term| (point, term))) {
                self.emitter.store(b, &mut [point.with_all(&within.indices, term)]);
            }
        });
    }
}
