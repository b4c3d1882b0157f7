//! Prints a program's text form: its buffers, its interface, its kernels and then its steps.

use std::fmt::{self, Display, Formatter};

use super::Weights;
use super::ir::*;
use crate::expr::Atom;
use crate::text::{Text, write_symbols};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let symbols = self.carried_sizes.iter().map(|size| size.symbol).chain(self.data_symbols());
        let extents = self.inputs.iter().flat_map(|port| port.ty.shape.iter().copied());
        write_symbols(f, extents.chain(symbols.map(|symbol| Atom::Symbol(symbol).into())))?;
        for (position, Buffer { dtype, elements, role }) in self.buffers.iter().enumerate() {
            writeln!(f, "buffer {}: {dtype}[{elements}] {role}", BufferId::new(position))?;
        }
        for (keyword, ports) in [("input", &self.inputs), ("output", &self.outputs)] {
            for Port { name, ty, buffer } in ports {
                writeln!(f, "{keyword} {name:?}: {ty} in {buffer}")?;
            }
        }
        for StateSlot { name, buffer, initial } in &self.states {
            writeln!(f, "state {name:?}: {} in {buffer}", initial.write())?;
        }
        for CarriedSize { symbol, initial, next } in &self.carried_sizes {
            writeln!(f, "carry {symbol} from {initial} to {next}")?;
        }
        if let Some(status) = self.status {
            writeln!(f, "status {status}")?;
        }
        for fault in &self.faults {
            writeln!(f, "fault {fault:?}")?;
        }
        for (position, kernel) in self.kernels.iter().enumerate() {
            write!(f, "\ndefine {} = {kernel}", KernelId::new(position))?;
        }
        write!(f, "\nsteps ")?;
        print_steps(f, &self.steps, 0)?;
        writeln!(f)
    }
}

fn print_steps(f: &mut Formatter<'_>, steps: &[Step], depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    writeln!(f, "{{")?;
    for step in steps {
        write!(f, "{indent}  ")?;
        match step {
            Step::Dispatch(dispatch) => dispatch.fmt(f)?,
            Step::Check(check) => write!(f, "check {} >= 0 else {:?}", check.nonnegative, check.message)?,
            Step::ReadSize { symbol, buffer } => write!(f, "read {symbol} = {buffer}")?,
            Step::SetSize { symbol, value } => write!(f, "set {symbol} = {value}")?,
            Step::If { condition, then_steps, else_steps } => {
                write!(f, "if {condition} ")?;
                print_steps(f, then_steps, depth + 1)?;
                write!(f, " else ")?;
                print_steps(f, else_steps, depth + 1)?;
            }
            Step::While { test, condition, body, turns } => {
                write!(f, "loop ")?;
                print_steps(f, test, depth + 1)?;
                write!(f, " while {condition} ")?;
                print_steps(f, body, depth + 1)?;
                turns.map_or(Ok(()), |turns| write!(f, " turns {turns}"))?;
            }
        }
        writeln!(f)?;
    }
    write!(f, "{indent}}}")
}

impl Display for Dispatch {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let arguments: Vec<String> = self.arguments.iter().map(BufferId::to_string).collect();
        write!(f, "dispatch {}({})", self.kernel, arguments.join(", "))?;
        if !self.origins.is_empty() {
            write!(f, " for {:?}", self.origins)?;
        }
        if self.plan.is_empty() { Ok(()) } else { write!(f, " by {:?}", self.plan) }
    }
}

impl Display for Role {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input => f.write_str("input"),
            Self::Output => f.write_str("output"),
            Self::State => f.write_str("state"),
            Self::Temporary => f.write_str("temporary"),
            Self::Constant(Weights::Dense(tensor)) => write!(f, "constant {}", tensor.write()),
            Self::Constant(Weights::Packed { source, offset, axes, columns }) => {
                let axes: Vec<String> = axes
                    .iter()
                    .map(|axis| format!("({}, {}, {})", axis.extent, axis.stride, axis.column_step))
                    .collect();
                write!(f, "packed {} offset {offset} columns {columns} axes [{}]", source.write(), axes.join(", "))
            }
        }
    }
}

crate::display_ids!(BufferId = "b", KernelId = "k");
