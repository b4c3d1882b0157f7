//! Inputs, outputs and state.

use super::Placer;
use crate::expr::Atom;
use crate::linalg::{State, TensorId};
use crate::program::{CarriedSize, Port, Role, StateSlot};
use crate::schedule::View;
use crate::{Expr, Result, TensorType, bail, ensure, error};

impl Placer<'_> {
    /// Places the inputs and the state, and returns the places of the outputs.
    pub(super) fn place_interface(&mut self) -> Result<Vec<View>> {
        let function = self.function;
        for (name, tensor) in &function.inputs {
            let (port, view) = self.port(name, *tensor, Role::Input);
            self.program.program.inputs.push(port);
            self.views.insert(*tensor, view);
        }
        let mut targets = Vec::new();
        for (name, &tensor) in function.output_names.iter().zip(&function.body.results) {
            let (port, view) = self.port(name, tensor, Role::Output);
            self.program.program.outputs.push(port);
            targets.push(view);
        }
        for (state, &next) in function.states.iter().zip(self.next_states()) {
            self.place_state(state, next).map_err(|error| error.within(format!("state {:?}", state.name)))?;
            self.direct_to_state(state, next);
        }
        Ok(targets)
    }

    fn port(&mut self, name: &str, tensor: TensorId, role: Role) -> (Port, View) {
        let ty = self.function.ty(tensor);
        let buffer = self.program.buffer_for(ty, role);
        (Port { name: name.into(), ty: ty.clone(), buffer }, View::row_major(buffer, ty))
    }

    fn place_state(&mut self, state: &State, next: TensorId) -> Result<()> {
        let (ty, next) = (self.function.ty(state.current), self.function.ty(next));
        for ((extent, &initial), &next) in ty.shape.iter().zip(state.initial.shape()).zip(&next.shape) {
            let Some(Atom::Symbol(symbol)) = extent.as_atom() else {
                ensure!(*extent == next, "an extent of {extent} cannot become {next}");
                continue;
            };
            ensure!(state.initial.is_empty(), "a state with an open extent must start empty");
            let carried = CarriedSize { symbol, initial: initial as i64, next };
            let sizes = &mut self.program.program.carried_sizes;
            match sizes.iter().find(|known| known.symbol == symbol) {
                Some(known) if *known != carried => bail!("{symbol} would become both {} and {next}", known.next),
                Some(_) => {}
                None => sizes.push(carried),
            }
        }
        let capacity = capacity(ty)?;
        let buffer = self.program.buffer_for(&capacity, Role::State);
        let slot = StateSlot { name: state.name.clone(), buffer, initial: state.initial.clone() };
        self.program.program.states.push(slot);
        self.views.insert(state.current, View { shape: ty.shape.clone(), ..View::row_major(buffer, &capacity) });
        Ok(())
    }

    pub(super) fn next_home(&self, state: &State, next: TensorId) -> View {
        let current = &self.views[&state.current];
        current.part(&vec![Expr::ZERO; current.shape.len()], self.function.ty(next).shape.clone())
    }

    pub(super) fn update_states(&mut self) -> Result<()> {
        let next = self.next_states();
        let homes: Vec<View> =
            self.function.states.iter().zip(next).map(|(state, &next)| self.next_home(state, next)).collect();
        self.overwrite(next, &homes)
    }
}

impl<'a> Placer<'a> {
    fn next_states(&self) -> &'a [TensorId] {
        &self.function.body.results[self.function.output_names.len()..]
    }
}

/// The type at its largest. A state has these strides at every size, so that it can grow in place.
fn capacity(ty: &TensorType) -> Result<TensorType> {
    let greatest =
        |extent: &Expr| extent.upper_bound().ok_or_else(|| error!("the extent {extent} needs an upper bound"));
    Ok(TensorType::new(ty.dtype, ty.shape.iter().map(greatest).collect::<Result<Vec<_>>>()?))
}
