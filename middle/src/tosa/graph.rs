//! Graphs, and the module that gives one an interface.

use std::collections::BTreeMap;
use std::sync::Arc;

pub use tosac_manifest::Quantization as PortQuantization;

use super::{Op, PortMetadata};
use crate::{Expr, Tensor, TensorType};

crate::id_type! {
    /// A tensor in one [`Graph`].
    Value
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    /// The node of the model file that this one came from, as messages name it.
    pub origin: Arc<str>,
}

/// Nodes in execution order. A region is a graph of its own: it sees only its inputs and symbols.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// By [`Value`].
    pub types: Vec<TensorType>,
    pub inputs: Vec<Value>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Value>,
    /// Tested whenever the graph runs, each as soon as its symbols are known.
    pub checks: Vec<Check>,
}

impl Graph {
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.types[value.position()]
    }
}

/// A fact about sizes that could not be proved at compile time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// Must be 0 or more. An equality is two checks.
    pub nonnegative: Expr,
    pub message: String,
}

/// A tensor that an instance keeps between calls.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub name: String,
    /// The value after a reset. A symbolic extent of the state has a constant maximum, and starts as here.
    pub initial: Tensor,
}

/// A whole model.
///
/// The graph's inputs are the named inputs and then one for each state; its outputs are the named outputs
/// and then each state's next value. An extent of an input is a constant or a bare symbol.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    pub graph: Graph,
    pub input_names: Vec<String>,
    pub output_names: Vec<String>,
    pub states: Vec<State>,
    /// What the integers of some inputs and outputs stand for, by name. It has no effect on results.
    pub quantization: BTreeMap<String, PortQuantization>,
    /// What else the file says of them, which has no effect on results either.
    pub metadata: BTreeMap<String, PortMetadata>,
}
