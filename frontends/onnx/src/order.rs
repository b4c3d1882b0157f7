//! Puts nodes in execution order. The format asks for it, but some tools, such as ONNX Runtime's float16 converter,
//! do not keep to that.

use std::collections::{HashMap, HashSet};

use tosac_middle::limits::quoted;
use tosac_middle::{Result, error};

use crate::node;
use crate::proto::{FunctionProto, GraphProto, NodeProto};

/// The names that a graph reads from the graphs around it. They may repeat.
type Captured = Vec<String>;

/// Sorts a graph and its subgraphs. Nodes that are in order stay as they are.
pub fn sort_graph(graph: &mut GraphProto) -> Result<Captured> {
    let mut nodes = std::mem::take(&mut graph.node);
    let given = graph.input.iter().map(|input| &input.name).chain(graph.weight_names());
    let captured = sort(&mut nodes, given, graph.output.iter().map(|output| &output.name));
    graph.node = nodes;
    captured
}

pub fn sort_function(function: &mut FunctionProto) -> Result<()> {
    sort(&mut function.node, function.input.iter(), function.output.iter()).map(drop)
}

fn sort<'a>(
    nodes: &mut Vec<NodeProto>,
    given: impl Iterator<Item = &'a String>,
    outputs: impl Iterator<Item = &'a String>,
) -> Result<Captured> {
    let of_subgraphs = nodes.iter_mut().map(sort_subgraphs).collect::<Result<Vec<_>>>()?;
    let given: HashSet<&str> = given.map(String::as_str).chain([""]).collect();
    let mut producers = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !given.contains(name.as_str())) {
            producers.entry(name.as_str()).or_insert(position);
        }
    }
    let reads = |position: usize| nodes[position].input.iter().chain(&of_subgraphs[position]).map(String::as_str);
    let is_outer = |name: &&str| !given.contains(name) && !producers.contains_key(name);
    let mut captured: Captured = (0..nodes.len()).flat_map(reads).filter(is_outer).map(String::from).collect();
    captured.extend(outputs.filter(|name| is_outer(&name.as_str())).cloned());

    let needs = |position| reads(position).filter_map(|name| Some((*producers.get(name)?, name)));
    let order = producers_first(nodes, needs)?;
    if !order.is_sorted() {
        *nodes = order.into_iter().map(|position| std::mem::take(&mut nodes[position])).collect();
    }
    Ok(captured)
}

fn sort_subgraphs(node: &mut NodeProto) -> Result<Captured> {
    let graphs = node.attribute.iter_mut().filter_map(|attribute| attribute.graph.as_deref_mut());
    let captured = graphs.map(sort_graph).collect::<Result<Vec<_>>>();
    Ok(captured.map_err(|cause| cause.in_nodes([node::describe(node)]))?.into_iter().flatten().collect())
}

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Ahead,
    Waiting,
    Placed,
}

/// A depth-first search. `needs` gives the nodes that one reads from, each with the name that it reads.
fn producers_first<'a, Needs: Iterator<Item = (usize, &'a str)>>(
    nodes: &[NodeProto],
    needs: impl Fn(usize) -> Needs,
) -> Result<Vec<usize>> {
    let (mut visits, mut order, mut waiting) = (vec![Visit::Ahead; nodes.len()], Vec::new(), Vec::new());
    for root in 0..nodes.len() {
        if visits[root] == Visit::Ahead {
            waiting.push((root, needs(root)));
        }
        while let Some((position, unseen)) = waiting.last_mut() {
            visits[*position] = Visit::Waiting;
            match unseen.find(|&(producer, _)| visits[producer] != Visit::Placed) {
                Some((producer, name)) if visits[producer] == Visit::Waiting => {
                    let cycle = error!("its output {} depends on itself: the graph has a cycle", quoted(name));
                    return Err(cycle.in_nodes([node::describe(&nodes[producer])]));
                }
                Some((producer, _)) => waiting.push((producer, needs(producer))),
                None => {
                    visits[*position] = Visit::Placed;
                    order.push(*position);
                    waiting.pop();
                }
            }
        }
    }
    Ok(order)
}
