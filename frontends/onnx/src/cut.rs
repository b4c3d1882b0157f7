//! A model cut short after one of its nodes, so that what it has computed so far can be compared with another engine.

use std::collections::HashSet;
use std::path::Path;

use tosac_middle::Result;
use tosac_middle::tosa::{ImportOptions, Module};

use crate::proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::{model, node};

/// Cut `k` ends with node `k` of the main graph. Its outputs are the values that the rest of the model reads.
pub struct Cuts<'a> {
    path: &'a Path,
    proto: ModelProto,
    graph: GraphProto,
}

impl<'a> Cuts<'a> {
    pub fn read(path: &'a Path) -> Result<Self> {
        let (proto, graph) = model::read(path)?;
        Ok(Self { path, proto, graph })
    }

    pub fn count(&self) -> usize {
        self.graph.node.len()
    }

    /// The node that a cut ends with, as messages name it.
    pub fn last_node(&self, cut: usize) -> String {
        node::describe(&self.graph.node[cut])
    }

    /// The names of a cut's outputs.
    pub fn outputs(&self, cut: usize) -> Vec<&str> {
        let (before, after) = self.graph.node.split_at(cut + 1);
        let mut read = HashSet::new();
        collect_reads(after, &self.graph.output, &mut read);
        let computed = before.iter().flat_map(|node| &node.output).map(String::as_str);
        computed.filter(|name| !name.is_empty() && read.contains(name)).collect()
    }

    pub fn import(&self, cut: usize, options: &ImportOptions) -> Result<Module> {
        let declare = |name: &str| ValueInfoProto { name: name.into(), ..ValueInfoProto::default() };
        let mut graph = self.graph.clone();
        graph.node.truncate(cut + 1);
        graph.output = self.outputs(cut).into_iter().map(declare).collect();
        model::import_graph(self.path, &self.proto, &graph, options)
    }
}

/// A subgraph may read any name of the graphs around it.
pub fn collect_reads<'a>(nodes: &'a [NodeProto], outputs: &'a [ValueInfoProto], read: &mut HashSet<&'a str>) {
    read.extend(outputs.iter().map(|output| output.name.as_str()));
    for node in nodes {
        read.extend(node.input.iter().map(String::as_str));
        for graph in node.attribute.iter().filter_map(|attribute| attribute.graph.as_ref()) {
            collect_reads(&graph.node, &graph.output, read);
        }
    }
}
