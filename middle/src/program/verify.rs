//! The program verifier. In a valid program:
//!
//! - Every kernel is valid.
//! - Each input, output and state has a buffer of its own, with its role and element type. A constant's
//!   weights fill its buffer, and a state's first value fits in its buffer.
//! - A dispatch gives each parameter a buffer of its element type, and writes no input and no constant.
//! - A temporary or an output is read only after a step that may have written it.
//! - The status, a condition and a size are `i32`, and there is a status if there are faults.
//! - An input's extent is a constant or a bare symbol. A symbol that is neither an input's nor carried is read or
//!   set on every path to its uses, among which are the capacities of a dispatch's arguments and of outputs.

use std::collections::HashSet;

use super::Weights;
use super::ir::*;
use crate::expr::Atom;
use crate::kernel::Access;
use crate::{DType, Expr, Result, Symbol, bail, ensure, error};

impl Program {
    pub fn verify(&self) -> Result<()> {
        for (position, kernel) in self.kernels.iter().enumerate() {
            kernel.verify().map_err(|error| error.within(KernelId::new(position)))?;
        }
        let mut verifier = Verifier {
            program: self,
            kernel_symbols: self.kernels.iter().map(|kernel| kernel.symbols()).collect(),
            data_symbols: self.data_symbols().collect(),
            symbols: self.entry_symbols()?,
            written: self.status.into_iter().collect(),
        };
        for (position, buffer) in self.buffers.iter().enumerate() {
            verifier.declaration(buffer).map_err(|error| error.within(BufferId::new(position)))?;
        }
        verifier.interface()?;
        verifier.steps(&self.steps)?;
        let output_extents = self.outputs.iter().flat_map(|port| port.ty.shape.iter().copied());
        let capacities = self.outputs.iter().map(|port| self.buffer(port.buffer).elements);
        let mut final_sizes = output_extents.chain(capacities).chain(self.carried_sizes.iter().map(|size| size.next));
        final_sizes.try_for_each(|size| verifier.known(&size.symbols())).map_err(|error| error.within("at the end"))
    }

    fn entry_symbols(&self) -> Result<HashSet<Symbol>> {
        let mut symbols: HashSet<Symbol> = self.carried_sizes.iter().map(|size| size.symbol).collect();
        for port in &self.inputs {
            for extent in port.ty.shape.iter().filter(|extent| extent.as_usize().is_none()) {
                let Some(Atom::Symbol(symbol)) = extent.as_atom() else {
                    bail!("input {:?} has extent {extent}, which is neither a size nor a symbol", port.name);
                };
                symbols.insert(symbol);
            }
        }
        Ok(symbols)
    }
}

struct Verifier<'a> {
    program: &'a Program,
    /// By [`KernelId`].
    kernel_symbols: Vec<Vec<Symbol>>,
    data_symbols: HashSet<Symbol>,
    /// Those that have values.
    symbols: HashSet<Symbol>,
    written: HashSet<BufferId>,
}

impl<'a> Verifier<'a> {
    fn buffer(&self, id: BufferId, dtype: DType) -> Result<&'a Buffer> {
        let buffer = self.program.buffers.get(id.position()).ok_or_else(|| error!("{id} is not declared"))?;
        ensure!(buffer.dtype == dtype, "{id} holds {}, not {dtype}", buffer.dtype);
        Ok(buffer)
    }

    fn known(&self, symbols: &[Symbol]) -> Result<()> {
        match symbols.iter().find(|symbol| !self.symbols.contains(symbol)) {
            Some(symbol) => bail!("symbol {symbol} has no value here"),
            None => Ok(()),
        }
    }

    fn declaration(&self, buffer: &Buffer) -> Result<()> {
        let is_of_inputs = buffer.role == Role::Input;
        let is_due = |symbol: &Symbol| is_of_inputs || !self.data_symbols.contains(symbol);
        self.known(&buffer.elements.symbols().into_iter().filter(is_due).collect::<Vec<_>>())?;
        ensure!(buffer.elements.indices().is_empty(), "its capacity mentions an index");
        if let Role::Constant(weights @ (Weights::Dense(source) | Weights::Packed { source, .. })) = &buffer.role {
            let (dtype, elements) = (source.dtype(), weights.elements());
            let is_narrowed = matches!(weights, Weights::Packed { .. })
                && (dtype, buffer.dtype.bytes()) == (DType::F32, 2)
                && buffer.dtype.is_float();
            let fits = (dtype == buffer.dtype || is_narrowed) && buffer.elements == elements.into();
            ensure!(fits, "its weights are {dtype}[{elements}], not {}[{}]", buffer.dtype, buffer.elements);
        }
        Ok(())
    }

    fn interface(&self) -> Result<()> {
        let program = self.program;
        let ports = |ports: &'a [Port], role: Role| {
            ports
                .iter()
                .map(move |port| (&port.name, port.buffer, port.ty.dtype.carrier(), port.ty.elements(), role.clone()))
        };
        let states = program.states.iter().map(|state| {
            (&state.name, state.buffer, state.initial.dtype(), Expr::from(state.initial.len()), Role::State)
        });
        let mut taken = HashSet::new();
        for (name, id, dtype, elements, role) in
            ports(&program.inputs, Role::Input).chain(ports(&program.outputs, Role::Output)).chain(states)
        {
            let buffer = self.buffer(id, dtype).map_err(|error| error.within(format_args!("{role} {name:?}")))?;
            ensure!(buffer.role == role, "{role} {name:?}: {id} has another role");
            ensure!(taken.insert(id), "{role} {name:?}: {id} is taken");
            ensure!(!(buffer.elements - elements).is_negative(), "{role} {name:?}: {id} is too small");
            ensure!(role != Role::State || buffer.elements.as_usize().is_some(), "state {name:?} has an open capacity");
        }
        match program.status {
            Some(status) => self.read(status, DType::I32).map_err(|error| error.within("the status")),
            None if program.faults.is_empty() => Ok(()),
            None => bail!("the program has faults, but no status"),
        }
    }

    fn read(&self, id: BufferId, dtype: DType) -> Result<()> {
        let buffer = self.buffer(id, dtype)?;
        let starts_undefined = matches!(buffer.role, Role::Temporary | Role::Output) && buffer.elements != Expr::ZERO;
        ensure!(!starts_undefined || self.written.contains(&id), "{id} is read before it is written");
        Ok(())
    }

    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    /// Verifies steps that may not run, and returns the symbols that are known after them.
    fn branch(&mut self, steps: &[Step]) -> Result<HashSet<Symbol>> {
        let before = self.symbols.clone();
        self.steps(steps)?;
        Ok(std::mem::replace(&mut self.symbols, before))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Dispatch(dispatch) => {
                self.dispatch(dispatch).map_err(|error| error.within(format_args!("`{dispatch}`")))
            }
            Step::Check(check) => self.known(&check.nonnegative.symbols()).map_err(|error| error.within("a check")),
            Step::ReadSize { symbol, buffer } => {
                self.symbols.insert(*symbol);
                self.read(*buffer, DType::I32).map_err(|error| error.within(format_args!("size {symbol}")))
            }
            Step::SetSize { symbol, value } => {
                self.known(&value.symbols()).map_err(|error| error.within(format_args!("size {symbol}")))?;
                self.symbols.insert(*symbol);
                Ok(())
            }
            Step::If { condition, then_steps, else_steps } => {
                self.read(*condition, DType::I32).map_err(|error| error.within("a condition"))?;
                self.symbols = &self.branch(then_steps)? & &self.branch(else_steps)?;
                Ok(())
            }
            Step::While { test, condition, body, turns } => {
                self.known(&turns.map(Expr::symbols).unwrap_or_default())
                    .map_err(|error| error.within("a loop's turns"))?;
                self.steps(test)?;
                self.read(*condition, DType::I32).map_err(|error| error.within("a condition"))?;
                self.branch(body).map(drop)
            }
        }
    }

    fn dispatch(&mut self, Dispatch { kernel: id, arguments, .. }: &Dispatch) -> Result<()> {
        let kernel = self.program.kernels.get(id.position()).ok_or_else(|| error!("{id} is not declared"))?;
        self.known(&self.kernel_symbols[id.position()])?;
        let count = kernel.parameters().count();
        ensure!(arguments.len() == count, "{id} takes {count} arguments, not {}", arguments.len());
        let mut written = Vec::new();
        for (&argument, (array, access)) in arguments.iter().zip(kernel.parameters()) {
            let dtype = kernel.array(array).dtype;
            self.known(&self.buffer(argument, dtype)?.elements.symbols())?;
            if access == Access::Read {
                self.read(argument, dtype)?;
            } else {
                let role = &self.buffer(argument, dtype)?.role;
                ensure!(!matches!(role, Role::Input | Role::Constant(_)), "{argument} cannot be written");
                written.push(argument);
            }
        }
        self.written.extend(written);
        Ok(())
    }
}
