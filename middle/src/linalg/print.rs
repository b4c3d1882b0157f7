//! The text form of linalg.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};
use std::hash::Hash;

use super::*;
use crate::expr::Atom;
use crate::text::{Text, write_symbols};
use crate::{Expr, Index};

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

crate::display_ids!(TensorId = "%", NodeId = "v");

fn ranged(index: Index) -> String {
    format!("{index} < {}", index.extent)
}

impl<S: Display> Display for Node<S> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Const(value) => write!(f, "const {value}"),
            Self::FromIndex(expression) => write!(f, "index {expression}"),
            Self::Test(guard) => write!(f, "test {guard}"),
            Self::Load(load) => {
                write!(f, "load {}[{}]", load.source, list(&load.index))?;
                if !load.guard.is_always() {
                    write!(f, " if {}", load.guard)?;
                }
                if !load.lookups.is_empty() {
                    write!(
                        f,
                        " with ({})",
                        list(load.lookups.iter().map(|(index, value)| format!("{} = {value}", ranged(*index))))
                    )?;
                }
                Ok(())
            }
            Self::Unary(op, a) => write!(f, "{op} {a}"),
            Self::Binary(op, a, b) => write!(f, "{op} {a}, {b}"),
            Self::Compare(op, a, b) => write!(f, "{op} {a}, {b}"),
            Self::Select(a, b, c) => write!(f, "select {a}, {b}, {c}"),
            Self::Bitcast(a) => write!(f, "bitcast {a}"),
            Self::Convert(a) => write!(f, "convert {a}"),
            Self::Reduce { op, binders, value } => {
                write!(f, "reduce {op} ({}) {value}", list(binders.iter().copied().map(ranged)))
            }
        }
    }
}

/// One node a line, indented by the formatter's width.
impl<S: Display + Copy + Eq + Hash> Display for Body<S> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let indent = " ".repeat(f.width().unwrap_or(0));
        let mut declared = HashMap::new();
        for (id, node) in self.nodes() {
            // A binder is mentioned before the node that binds it, so its extent comes first.
            for index in node.expressions().into_iter().flat_map(Expr::indices).chain(node.bound_indices()) {
                if index.id >= FIRST_BINDER && declared.insert(index.id, index) != Some(index) {
                    writeln!(f, "{indent}bound {}", ranged(index))?;
                }
            }
            writeln!(f, "{indent}{id}: {} = {node}", self.dtype(id))?;
        }
        Ok(())
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_symbols(f, self.defining_sizes())?;
        for (name, tensor) in &self.inputs {
            writeln!(f, "input {name:?} {}", self.typed(&[*tensor]))?;
        }
        for state in &self.states {
            writeln!(f, "state {:?} {} = {}", state.name, self.typed(&[state.current]), state.initial.write())?;
        }
        self.write_ops(f, &self.body, 0)?;
        let (outputs, next) = self.body.results.split_at(self.output_names.len());
        self.output_names.iter().zip(outputs).try_for_each(|(name, tensor)| writeln!(f, "output {name:?} {tensor}"))?;
        self.states.iter().zip(next).try_for_each(|(state, tensor)| writeln!(f, "next {:?} {tensor}", state.name))
    }
}

impl Function {
    /// The sizes that give symbols their values.
    fn defining_sizes(&self) -> Vec<Expr> {
        let arguments = self.inputs.iter().map(|input| input.1).chain(self.states.iter().map(|state| state.current));
        let mut sizes: Vec<Expr> = arguments.flat_map(|tensor| self.ty(tensor).shape.clone()).collect();
        sizes.extend(self.defined_sizes(&self.body).into_iter().map(|symbol| Expr::from(Atom::Symbol(symbol))));
        sizes
    }

    fn typed(&self, tensors: &[TensorId]) -> String {
        list(tensors.iter().map(|&tensor| format!("{tensor}: {}", self.ty(tensor))))
    }

    fn write_ops(&self, f: &mut Formatter<'_>, block: &Block, depth: usize) -> fmt::Result {
        let (indent, inner) = (" ".repeat(depth), depth + 2);
        for op in &block.ops {
            let equals = if op.results.is_empty() { "" } else { " = " };
            write!(f, "{indent}{}{equals}{}", self.typed(&op.results), self.heading(&op.kind))?;
            if let OpKind::Generic(body) = &op.kind {
                write!(f, " {{\n{body:inner$}{indent}}}")?;
            }
            if let OpKind::Attention(Attention { mask: Some(Mask { score, body }), .. }) = &op.kind {
                write!(f, " mask {} {{\n{body:inner$}{indent}}}", self.typed(&[*score]))?;
            }
            for block in op.kind.blocks() {
                writeln!(f, " {{")?;
                self.write_ops(f, block, inner)?;
                write!(f, "{indent}  yield ({})\n{indent}}}", list(&block.results))?;
            }
            let origins: Vec<_> =
                op.origins.iter().filter(|origin| !origin.is_empty()).map(|origin| format!("{origin:?}")).collect();
            writeln!(f, "{}{}", if origins.is_empty() { "" } else { " from " }, list(origins))?;
        }
        Ok(())
    }

    fn heading(&self, kind: &OpKind) -> String {
        let operands = list(kind.operands());
        match kind {
            OpKind::Constant(value) => format!("const {}", value.write()),
            OpKind::Generic(_) => "generic".into(),
            OpKind::Assemble { pieces, fill } => {
                let pieces = pieces.iter().map(|piece| {
                    let axes = piece.axes.iter().map(|axis| axis.map_or("_".into(), |axis| axis.to_string()));
                    format!("{} axes [{}] at [{}]", piece.source, list(axes), list(&piece.offset))
                });
                format!("assemble ({}){}", list(pieces), fill.map(|fill| format!(" fill {fill}")).unwrap_or_default())
            }
            OpKind::Attention(Attention { query, key, value, scale, key_ranges, nan_rows, .. }) => {
                let ranges = key_ranges.map(|ranges| format!(" key_ranges {ranges}")).unwrap_or_default();
                format!("attention ({query}, {key}, {value}) scale {scale} nan_rows {nan_rows}{ranges}")
            }
            OpKind::Scatter { combine, .. } => {
                format!("scatter ({operands}) {}", combine.map_or("replace", |op| op.name()))
            }
            OpKind::Suppress { form, keeps_least, .. } => {
                format!("suppress ({operands}) {form} keeps_least {keeps_least}")
            }
            OpKind::Scan { op, axis, .. } => format!("scan ({operands}) {op} axis {axis}"),
            OpKind::ArgSort { axis, descending, .. } => {
                format!("arg_sort ({operands}) axis {axis} descending {descending}")
            }
            OpKind::Check(check) => format!("check {} >= 0 else {:?}", check.nonnegative, check.message),
            OpKind::ReadSize { symbol, .. } => format!("read_size {symbol} = {operands}"),
            OpKind::SetSize { symbol, value } => format!("set_size {symbol} = {value}"),
            OpKind::If { .. } => format!("if {operands}"),
            OpKind::While { carried, .. } => format!("while ({}) = ({operands})", self.typed(carried)),
        }
    }
}
