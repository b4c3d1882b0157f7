//! Prints a module.

use std::fmt::{self, Display, Formatter};

use super::attributes::attributes;
use crate::text::{Text, write_symbols};
use crate::tosa::{Graph, Module, Node, Value};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut sizes = Vec::new();
        self.graph.visit_expressions(&mut |size| sizes.push(size));
        write_symbols(f, sizes)?;
        writeln!(f, "inputs {} outputs {}", self.input_names.write(), self.output_names.write())?;
        for state in &self.states {
            writeln!(f, "state {:?} = {}", state.name, state.initial.write())?;
        }
        write_graph(f, &self.graph, "")?;
        writeln!(f)
    }
}

fn names(values: &[Value]) -> String {
    values.iter().map(|value| format!("%{}", value.0)).collect::<Vec<_>>().join(", ")
}

fn definitions(graph: &Graph, values: &[Value]) -> String {
    values.iter().map(|&value| format!("%{}: {}", value.0, graph.ty(value))).collect::<Vec<_>>().join(", ")
}

fn write_graph(f: &mut Formatter<'_>, graph: &Graph, outer: &str) -> fmt::Result {
    let indent = format!("{outer}  ");
    writeln!(f, "graph({}) {{", definitions(graph, &graph.inputs))?;
    for check in &graph.checks {
        writeln!(f, "{indent}check {} >= 0 {:?}", check.nonnegative, check.message)?;
    }
    graph.nodes.iter().try_for_each(|node| write_node(f, graph, node, &indent))?;
    write!(f, "{indent}return({})\n{outer}}}", names(&graph.outputs))
}

fn write_node(f: &mut Formatter<'_>, graph: &Graph, node: &Node, indent: &str) -> fmt::Result {
    write!(f, "{indent}{} = {}({})", definitions(graph, &node.outputs), node.op.name(), names(&node.inputs))?;
    for (name, text) in attributes(&node.op) {
        write!(f, " {name}={text}")?;
    }
    for region in node.op.regions() {
        f.write_str(" ")?;
        write_graph(f, region, indent)?;
    }
    if !node.origin.is_empty() {
        write!(f, " from {:?}", node.origin)?;
    }
    writeln!(f)
}
