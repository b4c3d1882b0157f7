//! One look over a whole model before any of it is converted, so that a refusal lists all that is missing.

use std::collections::HashMap;

use tosac_frontend::Unsupported;
use tosac_middle::{Result, error, limits};

use crate::model::Model;
use crate::proto::{FunctionProto, GraphProto, NodeProto};
use crate::{node, ops};

/// Fails for a model that is too large or too deep.
pub fn unsupported<'a>(model: &'a Model<'a>, graph: &'a GraphProto) -> Result<Unsupported> {
    let mut survey = Survey { model, unsupported: Unsupported::default(), functions: HashMap::new(), held: 0 };
    let size = survey.nodes(&graph.node, 0)?;
    limits::check_nodes(survey.held, size.nodes)?;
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
    /// A function that is still being looked over has no size.
    functions: HashMap<*const FunctionProto, Option<Size>>,
    held: usize,
}

impl<'a> Survey<'a> {
    fn nodes(&mut self, nodes: &'a [NodeProto], depth: usize) -> Result<Size> {
        limits::check_nesting(depth)?;
        let mut size = Size { nodes: nodes.iter().map(|node| self.weight(node)).sum(), height: 0 };
        self.held += size.nodes;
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
        limits::check_nesting(depth + size.height)?;
        Ok(size)
    }

    /// How many nodes one counts as. Each use of it goes through these lists.
    fn weight(&self, node: &'a NodeProto) -> usize {
        let graphs = node.attribute.iter().filter_map(|attribute| attribute.graph.as_ref());
        let of_graphs: usize = graphs.map(|own| own.input.len() + own.output.len() + own.weight_names().count()).sum();
        let of_callee = self.model.function(node).map_or(0, |callee| {
            callee.input.len() + callee.output.len() + callee.attribute.len() + callee.attribute_defaults.len()
        });
        let own = node.input.len() + node.output.len() + node.attribute.len();
        limits::weight_of_node(own + of_graphs + of_callee)
    }

    fn function(&mut self, function: &'a FunctionProto, depth: usize) -> Result<Size> {
        let key = std::ptr::from_ref(function);
        if !self.functions.contains_key(&key) {
            self.functions.insert(key, None);
            let size = self.nodes(&function.node, depth)?;
            self.functions.insert(key, Some(size));
        }
        self.functions[&key].ok_or_else(|| error!("the function {:?} calls itself", function.name))
    }
}
