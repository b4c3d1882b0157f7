//! Places for the tensors that scatters write and gathers read.

use std::collections::HashMap;

use super::{Destination, Placer};
use crate::expr::{Atom, total_extent};
use crate::linalg::{Block, Body, Load, Op, OpKind, TensorId, identity_map, iterators};
use crate::program::Role;
use crate::schedule::{View, typical_stride};
use crate::{Expr, Result};

/// A copy in another order pays if gathers read each element this often.
const READS_PER_COPY: f64 = 2.0;

/// A resize is one too, whose positions are formulas that stop at the edges.
pub(super) fn is_gather(load: &Load) -> bool {
    let clamps = |atom: Atom| matches!(atom, Atom::Min(..) | Atom::Max(..)) && !Expr::from(atom).indices().is_empty();
    !load.lookups.is_empty() || load.index.iter().any(|at| at.atoms().any(clamps))
}

impl Placer<'_> {
    /// Lets a scatter work where a reshape or a transpose of its result is wanted.
    pub(super) fn place_scatters(&mut self, block: &Block) {
        let is_scatter = |op: &&Op| matches!(op.kind, OpKind::Scatter { .. });
        let mut scattered: Vec<TensorId> = block.ops.iter().filter(is_scatter).map(|op| op.results[0]).collect();
        scattered.sort();
        for op in &block.ops {
            let OpKind::Generic(body) = &op.kind else { continue };
            let (Some(load), Some(Destination::Exact(wanted))) =
                (body.as_view(), self.destinations.get(&op.results[0]))
            else {
                continue;
            };
            let ty = self.function.ty(load.source);
            if scattered.binary_search(&load.source).is_err() || ty.elements() != wanted.ty().elements() {
                continue;
            }
            let mut places = [[0, 1, 2], [1, 0, 2]]
                .into_iter()
                .map(|order| View { offset: wanted.offset, ..View::dense(wanted.buffer, ty, &order) });
            let fits = |place: &View| place.offset_of(&load.index) == wanted.offset_of(&identity_map(&wanted.shape));
            if let Some(place) = places.find(fits).filter(|_| self.uses[load.source.position()] == 1) {
                self.destinations.insert(load.source, Destination::Exact(place));
            }
        }
    }

    /// Copies what an op, or any inside it, gathers from, if no vector could read it as it lies. Sampling an image then
    /// reads all channels of a pixel at once, and a loop makes no copy of its own.
    pub(super) fn lay_out_for_gathers(&mut self, op: &Op) -> Result<()> {
        let Some(lanes) = self.scheduler.vector_lanes() else { return Ok(()) };
        let mut wanted = Vec::new();
        let mut survey = |op: &Op| {
            if let OpKind::Generic(body) = &op.kind {
                wanted.extend(self.axes_to_move_inside(body, &self.function.ty(op.results[0]).shape, lanes));
            }
        };
        survey(op);
        op.kind.blocks().into_iter().for_each(|block| block.visit(&mut survey));
        if let (false, OpKind::Generic(body)) = (wanted.is_empty(), &op.kind)
            && (body.as_product().is_some() || body.loads().all(|(_, load)| load.lookups.is_empty()))
            && matches!(self.destinations.get(&op.results[0]), Some(Destination::Exact(_)))
        {
            // The result has the copy's order too, and a second copy transposes it.
            self.destinations.remove(&op.results[0]);
        }
        for (tensor, axis) in wanted {
            if !self.gathered.contains_key(&tensor) {
                self.schedule_waiting()?;
                self.program.origins.clone_from(&op.origins);
                let (from, ty) = (self.views[&tensor].clone(), self.function.ty(tensor));
                let mut order = from.order();
                order.sort_by_key(|&own| own == axis);
                let copy = View::dense(self.program.buffer_for(ty, Role::Temporary), ty, &order);
                self.copy(&from, &copy)?;
                self.gathered.insert(tensor, copy);
            }
        }
        Ok(())
    }

    fn axes_to_move_inside(&self, body: &Body, shape: &[Expr], lanes: usize) -> Vec<(TensorId, usize)> {
        let gathers: Vec<&Load> = body.loads().map(|(_, load)| load).filter(|load| is_gather(load)).collect();
        let taps = body.as_product().filter(|_| gathers.len() == 1).map(|sum| total_extent(&sum.binders).estimate());
        let is_nearest = matches!(gathers[..], [only] if only.lookups.is_empty());
        if gathers.is_empty() || is_nearest || (body.reductions().next().is_some() && taps.is_none()) {
            return Vec::new();
        }
        let elements = |shape: &[Expr]| shape.iter().map(|extent| extent.estimate() as f64).product::<f64>();
        let mut reads: HashMap<TensorId, f64> = HashMap::new();
        gathers
            .iter()
            .for_each(|load| *reads.entry(load.source).or_default() += elements(shape) * taps.unwrap_or(1) as f64);
        let free = body.free_indices();
        let inner_axis = |load: &&Load| {
            let view = self.views.get(&load.source).filter(|view| !self.program.is_constant(view.buffer))?;
            let mut shared = iterators(shape);
            shared.retain(|index| index.extent.typical_count() >= lanes / 2);
            shared.retain(|&index| load.index.iter().all(|at| at.stride(index).is_some()));
            shared.retain(|index| load.lookups.iter().all(|&(_, position)| !free[position.position()].contains(index)));
            let is_dense = shared.iter().any(|&index| typical_stride(view.offset_of(&load.index), index) == 1.0);
            let axes = shared.iter().filter_map(|&index| load.index.iter().position(|&at| at == index.into()));
            let pays = !is_dense && reads[&load.source] >= READS_PER_COPY * elements(&view.shape);
            Some((load.source, axes.max_by_key(|&axis| view.shape[axis].estimate()).filter(|_| pays)?))
        };
        gathers.iter().filter_map(inner_axis).collect()
    }
}
