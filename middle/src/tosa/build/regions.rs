//! Control flow, and the step from the builder's nodes to graphs.

use std::collections::{BTreeSet, HashMap};

use super::{Builder, Frame, FrameId, Known};
use crate::expr::Atom;
use crate::tosa::infer::infer;
use crate::tosa::{Check, Extension, Graph, Node, Op, Value};
use crate::{DType, Expr, Result, Scalar, Symbol, TensorType, ensure, error, limits};

/// A finished branch, loop condition or loop body.
pub struct Region {
    frame: Frame,
    outputs: Vec<Value>,
}

impl Builder {
    /// Starts a region. It may use any value of the regions around it.
    pub fn open_region(&mut self) {
        self.frames_opened += 1;
        self.enter(Frame { id: self.frames_opened, ..Frame::default() });
    }

    /// Starts a loop's condition or body, and gives its parameter for each initial value.
    pub fn open_loop_region(&mut self, initial: &[Value]) -> Vec<Value> {
        self.open_region();
        initial.iter().map(|&value| self.input(self.ty(value).clone())).collect()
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

    fn enter(&mut self, frame: Frame) {
        self.enclosing.push(std::mem::replace(&mut self.frame, frame));
    }

    /// Builds on at the end of a region, to give it other outputs.
    fn extend(
        &mut self,
        region: Region,
        build: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Region> {
        self.enter(region.frame);
        let outputs = build(self, &region.outputs);
        let closed = self.close_region(&[])?;
        Ok(Region { outputs: outputs?, ..closed })
    }

    /// The first `count` entries along an axis. Unless the count is known, their number is a fresh symbol.
    pub fn truncate(&mut self, data: Value, axis: usize, count: Value) -> Result<Value> {
        let extent = self.expect_axis(data, axis)?;
        let read_before = self.frames().find_map(|frame| frame.counts.get(&count).copied());
        if let Some(size) = read_before.or_else(|| self.as_sizes(count)?.first().copied()) {
            return self.slice_axis(data, axis, Expr::ZERO, size);
        }
        let has_room = self.size_definitions.len() < limits::MAX_SIZES_FROM_DATA;
        ensure!(has_room, "more than the limit of {} sizes depend on the data", limits::MAX_SIZES_FROM_DATA);
        let size = Symbol::new(&self.interface.fresh_name("count"), 0, Some(extent));
        let result = self.op(Op::Extension(Extension::Truncate { axis, size }), &[data, count])?;
        self.frame.counts.insert(count, size.into());
        Ok(result)
    }

    /// Runs one of two regions without parameters. An extent on which they differ becomes a fresh symbol.
    pub fn cond_if(&mut self, condition: Value, then_region: Region, else_region: Region) -> Result<Vec<Value>> {
        let count = then_region.outputs.len();
        ensure!(count == else_region.outputs.len(), "the branches give different numbers of results");
        let (mut types, mut open_axes) = (Vec::new(), Vec::new());
        for (output, (&a, &b)) in then_region.outputs.iter().zip(&else_region.outputs).enumerate() {
            let alike = self.dtype(a) == self.dtype(b) && self.rank(a) == self.rank(b);
            ensure!(alike, "the branches give {} and {}, which differ in type or rank", self.ty(a), self.ty(b));
            let mut shape = Vec::new();
            for (axis, (a, b)) in self.shape(a).into_iter().zip(self.shape(b)).enumerate() {
                let bound =
                    self.bound_outside(a, then_region.frame.id).maximum(self.bound_outside(b, else_region.frame.id));
                open_axes.extend((a != bound || b != bound).then_some((output, axis)));
                shape.push(bound);
            }
            types.push(TensorType::new(self.dtype(a), shape));
        }
        let pad_outputs = |b: &mut Self, outputs: &[Value]| {
            let mut results = outputs.iter().zip(&types).map(|(&v, ty)| b.pad_to(v, ty)).collect::<Result<Vec<_>>>()?;
            for &(output, axis) in &open_axes {
                results.push(b.size(DType::I32, b.dim(outputs[output], axis))?);
            }
            Ok(results)
        };
        let regions = [self.extend(then_region, pad_outputs)?, self.extend(else_region, pad_outputs)?];
        let ([then_graph, else_graph], captured) = self.region_graphs(regions, false);
        let condition = self.reshape(condition, &[])?;
        let mut results =
            self.control(Op::CondIf { then_graph, else_graph }, [&[condition], &captured[..]].concat())?;
        for ((output, axis), extent) in open_axes.into_iter().zip(results.split_off(count)) {
            results[output] = self.truncate(results[output], axis, extent)?;
        }
        Ok(results)
    }

    /// Whether an extent has none of the sizes that the open region defines.
    pub fn is_known_outside(&self, extent: Expr) -> bool {
        self.bound_outside(extent, self.frame.id) == extent
    }

    /// An extent with the sizes that a region defines put at their maxima.
    fn bound_outside(&self, extent: Expr, region: FrameId) -> Expr {
        extent.substitute(&|atom| {
            let Atom::Symbol(symbol) = atom else { return None };
            let is_inside = self.nodes[*self.size_definitions.get(&symbol)?].1 == region;
            symbol.max.filter(|_| is_inside).map(|max| self.bound_outside(max, region))
        })
    }

    fn pad_to(&mut self, value: Value, ty: &TensorType) -> Result<Value> {
        let padding = self.shape(value).iter().zip(&ty.shape).map(|(&own, &whole)| [Expr::ZERO, whole - own]).collect();
        let padded = self.op(Op::Pad { padding, value: Scalar::zero(ty.dtype) }, &[value])?;
        self.conform(padded, ty, "the results of the branches")
    }

    /// Both regions have a parameter for each initial value. `body` gives their next values, of the same types.
    pub fn while_loop(&mut self, initial: &[Value], condition: Region, body: Region) -> Result<Vec<Value>> {
        const WHAT: &str = "the shapes of a loop's value from one pass to the next";
        let types: Vec<TensorType> = body.frame.parameters.iter().map(|&value| self.ty(value).clone()).collect();
        let conform_all = |b: &mut Self, values: &[Value]| {
            ensure!(values.len() == types.len(), "a loop carries {} values, not {}", types.len(), values.len());
            values.iter().zip(&types).map(|(&value, ty)| b.conform(value, ty, WHAT)).collect::<Result<Vec<_>>>()
        };
        let (operands, body) = (conform_all(self, initial)?, self.extend(body, conform_all)?);
        let ([condition, body], captured) = self.region_graphs([condition, body], true);
        let mut results = self.control(Op::WhileLoop { condition, body }, [operands, captured].concat())?;
        results.truncate(initial.len());
        Ok(results)
    }

    fn control(&mut self, op: Op, operands: Vec<Value>) -> Result<Vec<Value>> {
        let mut types: Vec<TensorType> = operands.iter().map(|&operand| self.ty(operand).clone()).collect();
        let results = infer(&op, &mut types, self)?;
        Ok(self.push(op, operands, results))
    }

    /// The graphs of two regions, and the outer values that both take after their parameters.
    fn region_graphs(&self, regions: [Region; 2], is_loop: bool) -> ([Box<Graph>; 2], Vec<Value>) {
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
    pub(super) fn needed(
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
