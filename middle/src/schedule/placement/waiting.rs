//! Work that has its places and is not scheduled yet, so that a target may put neighbours in one dispatch.

use std::sync::Arc;

use super::Placer;
use crate::linalg::{Body, Op, OpKind, TensorId, identity_map};
use crate::program::Step;
use crate::schedule::{Layer, Scatter, Stage, View, stage};
use crate::{Expr, Result};

#[derive(Default)]
pub(super) struct Waiting {
    /// These are independent of each other, and come before the layers.
    scatters: Vec<Scatter>,
    scatter_origins: Vec<Arc<str>>,
    pub layers: Vec<Layer>,
}

impl Placer<'_> {
    /// Whether what waits may go on waiting while `op` is placed.
    pub(super) fn may_wait_for(&self, op: &Op) -> bool {
        match op.kind {
            OpKind::Constant(_) | OpKind::Generic(_) => true,
            OpKind::Assemble { .. } | OpKind::Scatter { .. } => {
                self.scheduler.shares_dispatches() && !self.sizes_before.contains_key(&op.results[0])
            }
            _ => false,
        }
    }

    /// Copies `source` into `whole`, which has more to come.
    pub(super) fn copy_part(&mut self, source: TensorId, whole: TensorId, output: View) -> Result<()> {
        if output.has_elements_of(&self.views[&source]) {
            return Ok(());
        }
        let body = Body::build(|body| body.read(source, identity_map(&output.shape), output.dtype));
        self.compute_part(body, whole, output)
    }

    pub(super) fn compute_part(&mut self, body: Body, whole: TensorId, output: View) -> Result<()> {
        if output.shape.contains(&Expr::ZERO) {
            return Ok(());
        }
        let operands = body.loads().map(|(_, load)| (load.source, self.views[&load.source].clone())).collect();
        let stage = Stage::new(stage::resolve_in(&body, &operands), &output);
        if !self.scheduler.shares_dispatches() {
            return self.scheduler.generic(stage, &mut self.program);
        }
        // No reader can stand in for it, since it is only a part.
        let (uses, origins) = (usize::MAX, self.program.origins.clone());
        self.waiting.layers.push(Layer { stage, output, body, result: whole, operands, uses, origins });
        Ok(())
    }

    pub(super) fn add_scatter(&mut self, scatter: Scatter) -> Result<()> {
        if !self.waiting.layers.is_empty() || self.waiting.scatters.iter().any(|own| own.conflicts_with(&scatter)) {
            self.schedule_waiting()?;
        }
        self.waiting.scatters.push(scatter);
        self.waiting.scatter_origins.extend(self.program.origins.clone());
        if self.scheduler.shares_dispatches() { Ok(()) } else { self.schedule_waiting() }
    }

    pub(super) fn schedule_waiting(&mut self) -> Result<()> {
        let Waiting { scatters, mut scatter_origins, layers } = std::mem::take(&mut self.waiting);
        let current = self.program.origins.clone();
        if !scatters.is_empty() {
            scatter_origins.dedup();
            self.program.origins = scatter_origins;
            self.scheduler.scatter(&scatters, &mut self.program);
        }
        let mut rest = &layers[..];
        while let Some(first) = rest.first() {
            self.program.origins.clone_from(&first.origins);
            let count = self.schedule_first(rest).map_err(|error| error.in_nodes(&first.origins))?;
            self.program.size.check()?;
            rest = &rest[count..];
        }
        self.program.origins = current;
        Ok(())
    }

    /// Schedules the first layer, with any that the target joins to it. Says how many that makes.
    fn schedule_first(&mut self, layers: &[Layer]) -> Result<usize> {
        let Some(count) = self.scheduler.together(layers, &mut self.program) else {
            return self.scheduler.generic(layers[0].stage.clone(), &mut self.program).map(|()| 1);
        };
        self.program.attribute_to(&layers[..count]);
        if let Some(Step::Dispatch(dispatch)) = self.program.program.steps.last_mut() {
            dispatch.origins.clone_from(&self.program.origins);
        }
        Ok(count)
    }
}
