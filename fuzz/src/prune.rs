//! Cuts a model down to what one output needs. Runs are then short, each mutation counts, and findings are small.

use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use crate::format::Format;
use crate::tree::{Field, Message, Value};

/// The ids of the fields that tie a graph together.
struct Wiring {
    /// From the root to the main graph.
    path: &'static [u32],
    nodes: u32,
    inputs: u32,
    outputs: u32,
    node_inputs: u32,
    node_outputs: u32,
    /// Lists of tables that each describe one tensor, with the field of its name.
    declarations: &'static [(u32, u32)],
}

const ONNX: Wiring =
    Wiring { path: &[7], nodes: 1, inputs: 11, outputs: 12, node_inputs: 1, node_outputs: 2, declarations: &[(5, 8)] };
const TFLITE: Wiring =
    Wiring { path: &[2], nodes: 3, inputs: 1, outputs: 2, node_inputs: 1, node_outputs: 2, declarations: &[] };
const TOSA: Wiring = Wiring {
    path: &[1, 1],
    nodes: 1,
    inputs: 3,
    outputs: 4,
    node_inputs: 3,
    node_outputs: 4,
    declarations: &[(2, 0), (5, 0)],
};

/// An ONNX port is a table with its name in this field. Other ports are bare names or indices.
const PORT_NAME: u32 = 1;

pub fn prune(format: Format, root: &mut Message, rng: &mut SmallRng) {
    let wiring = match format {
        Format::Onnx => &ONNX,
        Format::Tflite => &TFLITE,
        Format::Tosa => &TOSA,
        Format::OnnxTensor => return,
    };
    if let Some(graph) = wiring.path.iter().try_fold(&mut *root, |outer, &id| outer.children_mut(id).next()) {
        wiring.keep_one_output(graph, rng);
    }
    if format == Format::Tflite {
        drop_unused_tables(root);
    }
}

fn name(value: &Value, field: u32) -> &Value {
    if let Value::Message(table) = value { table.values(field).next().unwrap_or(value) } else { value }
}

impl Wiring {
    fn keep_one_output(&self, graph: &mut Message, rng: &mut SmallRng) {
        let Some(output) = graph.values(self.outputs).choose(rng).cloned() else { return };
        let mut needed = vec![name(&output, PORT_NAME).clone()];
        graph.fields.reverse();
        graph.fields.retain(|field| match &field.value {
            Value::Message(node) if field.id == self.nodes => self.is_needed(node, &mut needed),
            value => field.id != self.outputs || *value == output,
        });
        graph.fields.reverse();
        for &(list, named_by) in self.declarations.iter().chain([&(self.inputs, PORT_NAME)]) {
            graph.fields.retain(|field| field.id != list || needed.contains(name(&field.value, named_by)));
        }
    }

    /// If the node is needed, so is all that it mentions.
    fn is_needed(&self, node: &Message, needed: &mut Vec<Value>) -> bool {
        let outputs = || node.values(self.node_outputs);
        let is_needed = outputs().next().is_none() || outputs().any(|output| needed.contains(output));
        if is_needed {
            needed.extend(outputs().cloned());
            node.visit(&mut |inner| {
                needed.extend(inner.values(self.node_inputs).filter(|_| inner.kind == "node").cloned())
            });
        }
        is_needed
    }
}

/// TFLite refers to tensors, buffers and operator codes by position.
fn drop_unused_tables(model: &mut Message) {
    if let Some(graph) = model.children_mut(2).next() {
        drop_unused(graph, 0, &[("graph", 1), ("graph", 2), ("node", 1), ("node", 2), ("node", 8)]);
    }
    drop_unused(model, 4, &[("tensor", 2)]);
    drop_unused(model, 1, &[("node", 0)]);
}

/// The first entry stays, since an absent reference means it.
fn drop_unused(owner: &mut Message, list: u32, references: &[(&str, u32)]) {
    let refers = |kind: &str, field: &Field| references.contains(&(kind, field.id));
    let position = |field: &Field| field.value.number().map(|number| number as i32).filter(|&number| number >= 0);
    let mut used = vec![0];
    owner.visit(&mut |table| used.extend(table.fields.iter().filter(|f| refers(table.kind, f)).filter_map(position)));
    used.sort();
    used.dedup();
    owner.visit_mut(&mut |Message { kind, fields }| {
        for field in fields.iter_mut().filter(|field| refers(kind, field)) {
            if let (Some(old), Value::Number(number, _)) = (position(field), &mut field.value) {
                *number = used.partition_point(|&other| other < old) as i64;
            }
        }
    });
    let mut positions = 0..;
    owner.fields.retain(|field| field.id != list || positions.next().is_some_and(|at| used.contains(&at)));
}
