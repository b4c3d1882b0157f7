//! A module cut short after one of the model's nodes, so that what it has computed so far can be compared.

use std::collections::{HashMap, HashSet};

use super::{Graph, Module, Node, Op, Value};
use crate::{Symbol, Tensor};

/// Cut `k` ends with the `k`th node of the model that computes something. Its outputs are only the values that the
/// rest of the model reads, so all before them is fused and laid out as in the whole.
pub struct Cuts<'a> {
    module: &'a Module,
    /// By value: whether it is computed, and no input, weight or view of a weight.
    is_computed: Vec<bool>,
    /// How many of the graph's nodes each cut has.
    ends: Vec<usize>,
}

impl<'a> Cuts<'a> {
    /// The module has no state: see [`Module::with_state_as_ports`].
    pub fn new(module: &'a Module) -> Self {
        let graph = &module.graph;
        let [mut is_weight, mut is_computed] = [(); 2].map(|()| vec![false; graph.types.len()]);
        let mut ends: Vec<usize> = Vec::new();
        for (position, node) in graph.nodes.iter().enumerate() {
            let is_view =
                matches!(node.op, Op::Const(_) | Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. });
            if is_view && node.inputs.iter().all(|input| is_weight[input.position()]) {
                is_weight[node.outputs[0].position()] = true;
                continue;
            }
            node.outputs.iter().for_each(|output| is_computed[output.position()] = true);
            ends.pop_if(|end| graph.nodes[*end - 1].origin == node.origin);
            ends.push(position + 1);
        }
        Self { module, is_computed, ends }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// The node of the model that a cut ends with.
    pub fn last_node(&self, cut: usize) -> &str {
        &self.module.graph.nodes[self.ends[cut] - 1].origin
    }

    /// A cut as a module with the inputs of the whole. Values that are `known` become constants, which spares the
    /// interpreter their work.
    pub fn module(&self, cut: usize, known: &HashMap<Value, Tensor>) -> Module {
        let whole = &self.module.graph;
        let (before, after) = whole.nodes.split_at(self.ends[cut]);
        let read: HashSet<&Value> = after.iter().flat_map(|node| &node.inputs).chain(&whole.outputs).collect();
        let is_output = |value: &&Value| self.is_computed[value.position()] && read.contains(value);
        let outputs: Vec<Value> = before.iter().flat_map(|node| &node.outputs).filter(is_output).copied().collect();
        let undefined: HashSet<Symbol> = after.iter().flat_map(|node| node.op.defined_sizes()).collect();
        let mut checks = whole.checks.clone();
        checks.retain(|check| !check.nonnegative.symbols().iter().any(|symbol| undefined.contains(symbol)));
        Module {
            input_names: self.module.input_names.clone(),
            output_names: outputs.iter().map(|value| format!("%{}", value.0)).collect(),
            graph: Graph {
                types: whole.types.clone(),
                inputs: whole.inputs.clone(),
                nodes: needed_nodes(before, &outputs, known),
                outputs,
                checks,
            },
            ..Module::default()
        }
    }
}

fn needed_nodes(nodes: &[Node], outputs: &[Value], known: &HashMap<Value, Tensor>) -> Vec<Node> {
    let (mut needed, mut kept) = (outputs.iter().collect::<HashSet<_>>(), Vec::new());
    for node in nodes.iter().rev() {
        let wanted: Vec<&Value> = node.outputs.iter().filter(|output| needed.contains(output)).collect();
        if node.op.defined_sizes().is_empty() && wanted.iter().all(|output| known.contains_key(output)) {
            kept.extend(wanted.into_iter().map(|output| Node {
                op: Op::Const(known[output].clone()),
                inputs: Vec::new(),
                outputs: vec![*output],
                origin: node.origin.clone(),
            }));
        } else {
            needed.extend(&node.inputs);
            kept.push(node.clone());
        }
    }
    kept.reverse();
    kept
}

impl Module {
    /// The same graph, with each state as one more input and one more output.
    pub fn with_state_as_ports(mut self) -> Self {
        for state in std::mem::take(&mut self.states) {
            self.input_names.push(state.name.clone());
            self.output_names.push(state.name);
        }
        self
    }
}
