//! One look over a whole model before any of it is converted, so that a refusal lists all that is missing.

use std::collections::HashMap;

use tosac_middle::tosa::Unsupported;
use tosac_middle::{Result, ensure};

use crate::model::Model;
use crate::proto::{FunctionProto, GraphProto, NodeProto};
use crate::{node, ops};

/// How many nodes a model may have once its functions are inlined.
const MOST_NODES: usize = 5_000_000;
/// How deeply subgraphs and function calls may nest.
const DEEPEST: usize = 64;

/// Fails for a model that is too large or too deep.
pub fn unsupported<'a>(model: &'a Model<'a>, graph: &'a GraphProto) -> Result<Unsupported> {
    let mut survey = Survey { model, unsupported: Unsupported::default(), functions: HashMap::new() };
    let size = survey.nodes(&graph.node, 0)?;
    ensure!(size.nodes <= MOST_NODES, "with its functions inlined, the model has more than {MOST_NODES} nodes");
    Ok(survey.unsupported)
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    /// The levels of nesting below.
    height: usize,
}

struct Survey<'a> {
    model: &'a Model<'a>,
    unsupported: Unsupported,
    functions: HashMap<*const FunctionProto, Size>,
}

impl<'a> Survey<'a> {
    fn nodes(&mut self, nodes: &'a [NodeProto], depth: usize) -> Result<Size> {
        check_depth(depth)?;
        let mut size = Size { nodes: nodes.len(), height: 0 };
        for node in nodes {
            let mut nested = Vec::new();
            if let Some(function) = self.model.function(node) {
                nested.push(self.function(function, depth + 1)?);
            } else if ops::find(node).is_none() {
                self.unsupported.add(node::operator(node).escape_debug().to_string(), node::name(node));
            }
            for graph in node.attribute.iter().filter_map(|attribute| attribute.graph.as_ref()) {
                nested.push(self.nodes(&graph.node, depth + 1)?);
            }
            for inner in nested {
                size =
                    Size { nodes: size.nodes.saturating_add(inner.nodes), height: size.height.max(inner.height + 1) };
            }
        }
        check_depth(depth + size.height)?;
        Ok(size)
    }

    fn function(&mut self, function: &'a FunctionProto, depth: usize) -> Result<Size> {
        let key = std::ptr::from_ref(function);
        if !self.functions.contains_key(&key) {
            let size = self.nodes(&function.node, depth)?;
            self.functions.insert(key, size);
        }
        Ok(self.functions[&key])
    }
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth <= DEEPEST, "a function calls itself, or functions and subgraphs nest more than {DEEPEST} deep");
    Ok(())
}
