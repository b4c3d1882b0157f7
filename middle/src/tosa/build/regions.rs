//! Regions, and the step from the builder's nodes to graphs.

use std::collections::{BTreeSet, HashMap};

use super::{Builder, Frame, FrameId, Known};
use crate::tosa::{Check, Graph, Node, Value};
use crate::{Expr, Result, ensure, error, limits};

/// A finished branch, loop condition or loop body.
pub struct Region {
    pub(super) frame: Frame,
    pub(super) outputs: Vec<Value>,
}

impl Region {
    pub(super) fn canonical(&self, extent: Expr) -> Expr {
        self.frame.aliases.apply(extent)
    }

    pub(super) fn is_known_outside(&self, extent: Expr) -> bool {
        self.frame.is_known_outside(extent)
    }

    /// An extent with the sizes that the region defines put at their maxima.
    pub(super) fn bound_outside(&self, extent: Expr) -> Option<Expr> {
        extent.greatest_over(&self.frame.sizes)
    }
}

impl Frame {
    fn is_known_outside(&self, extent: Expr) -> bool {
        !extent.mentions_any(&self.sizes)
    }
}

impl Builder {
    /// Starts a region. It may use any value of the regions around it.
    pub fn open_region(&mut self) {
        self.frames_opened += 1;
        self.enter(Frame { id: self.frames_opened, aliases: self.frame.aliases.clone(), ..Frame::default() });
    }

    /// Says that the open region is a loop's body, with this `i32` as the number of its pass.
    pub(in crate::tosa) fn set_loop_counter(&mut self, counter: Value) {
        self.frame.counter = Some(counter);
    }

    /// The number of the pass of each loop around the next node, outermost first.
    pub fn loop_counters(&self) -> Vec<Value> {
        self.frames().filter_map(|frame| frame.counter).collect()
    }

    pub fn close_region(&mut self, outputs: &[Value]) -> Result<Region> {
        limits::check_nesting(self.enclosing.len())?;
        let outer = self.enclosing.pop().ok_or_else(|| error!("no region is open"))?;
        Ok(Region { frame: std::mem::replace(&mut self.frame, outer), outputs: outputs.to_vec() })
    }

    /// Drops the regions that a refusal left open, so that the model's own graph can be built on.
    pub fn abandon_regions(&mut self) {
        if let Some(outermost) = std::mem::take(&mut self.enclosing).into_iter().next() {
            self.frame = outermost;
        }
    }

    /// Opens a region again, to add to it.
    pub fn reopen_region(&mut self, region: Region) {
        self.enter(region.frame);
    }

    fn enter(&mut self, frame: Frame) {
        self.enclosing.push(std::mem::replace(&mut self.frame, frame));
    }

    /// Builds on at the end of a region, to give it other outputs.
    pub fn extend(
        &mut self,
        region: Region,
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Region> {
        self.enter(region.frame);
        let outputs = build(self, &region.outputs);
        let closed = self.close_region(&[])?;
        Ok(Region { outputs: outputs?, ..closed })
    }

    /// Whether an extent has none of the sizes that the open region defines.
    pub fn is_known_outside(&self, extent: Expr) -> bool {
        self.frame.is_known_outside(extent)
    }

    /// The graphs of two regions, and the outer values that both take after their parameters.
    pub(super) fn region_graphs(&self, regions: [Region; 2], is_loop: bool) -> ([Box<Graph>; 2], Vec<Value>) {
        let needs = regions.each_ref().map(|r| self.needed(Some(r.frame.id), &r.outputs, &r.frame.checks));
        let mut captured: BTreeSet<Value> = needs.iter().flat_map(|(_, inputs)| inputs).copied().collect();
        for parameter in regions.iter().flat_map(|region| &region.frame.parameters) {
            captured.remove(parameter);
        }
        let captured: Vec<Value> = captured.into_iter().collect();
        let graphs = [0, 1].map(|which| {
            let Region { frame, outputs } = &regions[which];
            let passed_on = if is_loop && which == 1 { &captured[..] } else { &[] };
            let (inputs, outputs) = ([&frame.parameters, &captured[..]].concat(), [outputs, passed_on].concat());
            Box::new(self.assemble(&needs[which].0, &inputs, &outputs, frame.checks.clone()))
        });
        (graphs, captured)
    }

    /// The outermost graph, whose inputs are all that [`Self::input`] made.
    pub fn into_graph(self, outputs: &[Value]) -> Result<Graph> {
        ensure!(self.enclosing.is_empty(), "a region was left open");
        let (nodes, inputs) = self.needed(Some(self.frame.id), outputs, &self.frame.checks);
        let parameters: BTreeSet<_> = self.frame.parameters.iter().collect();
        ensure!(inputs.iter().all(|input| parameters.contains(input)), "a value is used outside its region");
        Ok(self.assemble(&nodes, &self.frame.parameters, outputs, self.frame.checks.clone()))
    }

    /// The nodes of one frame, or of any, that the outputs and checks need; and the other values that they read.
    pub(in crate::tosa) fn needed(
        &self,
        frame: Option<FrameId>,
        outputs: &[Value],
        checks: &[Check],
    ) -> (Vec<usize>, Vec<Value>) {
        let (mut nodes, mut inputs, mut pending) = (BTreeSet::new(), BTreeSet::new(), outputs.to_vec());
        let is_inside = |node: usize| frame.is_none_or(|frame| self.nodes[node].1 == frame);
        let need_sizes = |pending: &mut Vec<Value>, size: Expr| {
            let definitions = size.symbols().into_iter().filter_map(|symbol| self.size_definitions.get(&symbol));
            pending.extend(definitions.filter(|&&node| is_inside(node)).map(|&node| self.nodes[node].0.outputs[0]));
        };
        checks.iter().for_each(|check| need_sizes(&mut pending, check.nonnegative));
        while let Some(value) = pending.pop() {
            let is_known = !matches!(self.known(value), Known::Nothing);
            let Some(position) = self.values[value.position()].node.filter(|&node| is_known || is_inside(node)) else {
                inputs.insert(value);
                continue;
            };
            if nodes.insert(position) {
                let node = &self.nodes[position].0;
                pending.extend(&node.inputs);
                if !self.size_definitions.is_empty() {
                    node.op.visit_expressions(&mut |size| need_sizes(&mut pending, size));
                }
            }
        }
        (nodes.into_iter().collect(), inputs.into_iter().collect())
    }

    pub(super) fn assemble(&self, nodes: &[usize], inputs: &[Value], outputs: &[Value], checks: Vec<Check>) -> Graph {
        let (mut types, mut numbers) = (Vec::new(), HashMap::new());
        let mut renumber = |values: &[Value]| -> Vec<Value> {
            let number = |&value: &Value| {
                *numbers.entry(value).or_insert_with(|| {
                    types.push(self.ty(value).clone());
                    Value::new(types.len() - 1)
                })
            };
            values.iter().map(number).collect()
        };
        let inputs = renumber(inputs);
        let copy =
            |node: &Node| Node { inputs: renumber(&node.inputs), outputs: renumber(&node.outputs), ..node.clone() };
        let nodes = nodes.iter().map(|&position| &self.nodes[position].0).map(copy).collect();
        let outputs = renumber(outputs);
        Graph { types, inputs, nodes, outputs, checks }
    }
}
