//! Loops over a reduction's binders that branch once on whether a tap lies in the padding.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::Builder;
use tosac_middle::linalg::{Body, Load, Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::Point;
use tosac_middle::{Index, Scalar};

use super::layer::Loop;

/// The innermost loop takes this many taps in a pass.
const UNROLL: usize = 4;

type Visit<'a> = &'a mut dyn FnMut(&mut Builder, &mut [Point]);

#[derive(Clone, Copy)]
pub struct Taps<'a> {
    body: &'a Body<BufferId>,
    /// The guard of a load under the element, until there has been a branch on it.
    padding: Option<&'a Guard>,
}

impl<'a> Taps<'a> {
    pub fn new(body: &'a Body<BufferId>, element: NodeId) -> Self {
        let plain_loads = body.loads_beneath(element).filter(|(_, load)| load.lookups.is_empty());
        Self { body, padding: plain_loads.map(|(_, load)| &load.guard).find(|guard| !guard.is_always()) }
    }

    /// Calls `visit` with the points at every value of the binders.
    pub fn each(self, b: &mut Builder, binders: &[Index], points: &[Point], visit: Visit) {
        if let Some(padding) = self.padding.filter(|guard| !binders.iter().any(|&binder| guard.mentions(binder))) {
            return self.branch(b, padding, binders, points, visit);
        }
        let [binder, inner @ ..] = binders else { return visit(b, &mut points.to_vec()) };
        Loop::whole(*binder).tiles(b, if inner.is_empty() { UNROLL } else { 1 }, &mut |b, first, length| {
            for step in 0..length {
                let points: Vec<Point> = points.iter().map(|point| point.with(*binder, first + step)).collect();
                self.each(b, inner, &points, visit);
            }
        });
    }

    fn branch(self, b: &mut Builder, padding: &Guard, binders: &[Index], points: &[Point], visit: Visit) {
        let decided = Self { padding: None, ..self };
        let at = |point: &Point| padding.map(|condition| point.at(condition));
        let inside = at(&points[0]);
        if inside.is_always() || inside.is_never() || points.iter().any(|point| at(point) != inside) {
            return decided.each(b, binders, points, visit);
        }
        b.when_else(&inside, |b, holds| {
            let mut points = points.to_vec();
            for (id, node) in self.body.nodes().filter(|_| !holds) {
                if matches!(node, Node::Test(guard) | Node::Load(Load { guard, .. }) if guard == padding) {
                    let zero = b.constant(Scalar::zero(self.body.dtype(id)));
                    points.iter_mut().for_each(|point| point.set(id, zero));
                }
            }
            decided.each(b, binders, &points, visit);
        });
    }
}
