//! Gives each dispatch all the nodes of the model that it stands for.
//!
//! A dispatch names only the last node of a pattern that was recognised or folded, such as attention, and no view that
//! it reads through. Those others belong with the nearest reader that some dispatch does name.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use tosac_middle::tosa::{Graph, Op, Value};

use crate::DispatchProfile;

/// `graph` is as it was imported.
pub fn complete_sources(dispatches: &mut [DispatchProfile], graph: &Graph) {
    // A node's other dispatches only pad for it, or took one of its views into their own work.
    let claim = |own: &DispatchProfile| (own.operations > 0.0, Reverse(own.nodes.len()), own.operations);
    let mut homes = HashMap::<String, usize>::new();
    for (position, dispatch) in dispatches.iter().enumerate() {
        for node in &dispatch.nodes {
            let known = homes.entry(node.clone()).or_insert(position);
            if claim(dispatch) >= claim(&dispatches[*known]) {
                *known = position;
            }
        }
    }
    let mut absorbed = vec![Vec::new(); dispatches.len()];
    absorb(graph, &homes, &mut HashSet::new(), &mut absorbed);
    for (dispatch, last_first) in dispatches.iter_mut().zip(absorbed) {
        dispatch.nodes.splice(0..0, last_first.into_iter().rev().map(String::from));
    }
}

fn absorb<'a>(
    graph: &'a Graph,
    named: &HashMap<String, usize>,
    placed: &mut HashSet<&'a str>,
    absorbed: &mut [Vec<&'a str>],
) {
    let mut readers = HashMap::<Value, usize>::new();
    for node in graph.nodes.iter().rev().filter(|node| !matches!(node.op, Op::Const(_))) {
        node.op.regions().into_iter().for_each(|region| absorb(region, named, placed, absorbed));
        let own = named.get(&*node.origin);
        let Some(&home) = own.or_else(|| node.outputs.iter().find_map(|output| readers.get(output))) else { continue };
        if own.is_none() && !node.origin.is_empty() && placed.insert(&node.origin) {
            absorbed[home].push(&node.origin);
        }
        readers.extend(node.inputs.iter().map(|&input| (input, home)));
    }
}
