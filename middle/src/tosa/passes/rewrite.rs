//! Copies a module through a builder, and lets a rule replace each value as it appears.

use std::collections::{BTreeMap, HashMap};

use crate::tosa::{Builder, Extension, Graph, Module, Node, Op, OpenAxis, Region, Value};
use crate::{Result, Symbol, TensorType};

/// Gives a replacement of the same type, or nothing. What comes before the value has been rewritten already.
pub(in crate::tosa) type Rule<'a> = dyn Fn(&mut Builder, Value, &Context) -> Result<Option<Value>> + 'a;

pub(in crate::tosa) struct Context<'a> {
    /// The old graph's value, unless it lies in a loop or a branch.
    pub original: Option<Value>,
    /// The new module's inputs, and the new operands of the old node.
    pub inputs: &'a [Value],
    pub operands: &'a [Value],
    /// How often the old graph reads what each new value stands for.
    readers: &'a HashMap<Value, usize>,
}

impl Context<'_> {
    pub(super) fn is_shared(&self, value: Value) -> bool {
        self.readers.get(&value).is_some_and(|&readers| readers > 1)
    }
}

pub(in crate::tosa) fn rewrite(module: Module, rule: &Rule) -> Result<Module> {
    rewrite_with(module, &BTreeMap::new(), rule)
}

/// As [`rewrite`], with other symbols in place of some of the inputs'.
pub(super) fn rewrite_with(module: Module, symbols: &BTreeMap<Symbol, Symbol>, rule: &Rule) -> Result<Module> {
    let mut rewriter =
        Rewriter { b: Builder::new(), readers: HashMap::new(), inputs: Vec::new(), top: &module.graph, rule };
    let graph = &module.graph;
    symbols.iter().for_each(|(&old, &new)| rewriter.b.substitute_size(old, new.into()));
    let mut input = |&input: &Value| rewriter.b.input(rewriter.canonical(graph.ty(input)));
    let inputs: Vec<Value> = graph.inputs.iter().map(&mut input).collect();
    rewriter.b.assume(&graph.checks);
    rewriter.b.merge_equal_inputs(&inputs[inputs.len() - module.states.len()..]);
    rewriter.inputs = inputs.clone();
    let outputs = rewriter.graph(graph, &inputs)?;
    let outputs =
        outputs.into_iter().map(|output| rewriter.b.with_canonical_type(output)).collect::<Result<Vec<_>>>()?;
    let graph = rewriter.b.into_graph(&outputs)?;
    Ok(Module { graph, ..module })
}

struct Rewriter<'a> {
    b: Builder,
    readers: HashMap<Value, usize>,
    inputs: Vec<Value>,
    top: &'a Graph,
    rule: &'a Rule<'a>,
}

impl Rewriter<'_> {
    fn canonical(&self, ty: &TensorType) -> TensorType {
        TensorType::new(ty.dtype, ty.shape.iter().map(|&extent| self.b.canonical(extent)))
    }

    fn graph(&mut self, graph: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let readers = graph.reader_counts();
        let mut copies: HashMap<Value, Value> = graph.inputs.iter().copied().zip(inputs.iter().copied()).collect();
        for node in &graph.nodes {
            let operands: Vec<Value> = node.inputs.iter().map(|input| copies[input]).collect();
            let results = self.node(graph, node, &operands).map_err(|error| error.in_nodes([&node.origin]))?;
            for (&old, new) in node.outputs.iter().zip(results) {
                *self.readers.entry(new).or_default() += readers[old.position()];
                copies.insert(old, new);
            }
        }
        graph.checks.iter().for_each(|check| self.b.add_check(check.clone()));
        Ok(graph.outputs.iter().map(|output| copies[output]).collect())
    }

    fn node(&mut self, graph: &Graph, node: &Node, operands: &[Value]) -> Result<Vec<Value>> {
        self.b.set_origin(&node.origin);
        match &node.op {
            Op::CondIf { then_graph, else_graph, open } => {
                if let Some(condition) = self.b.as_condition(operands[0]) {
                    let results = self.graph(if condition { then_graph } else { else_graph }, &operands[1..])?;
                    for &OpenAxis { value, axis, size } in open {
                        self.b.substitute_size(size, self.b.dim(results[value], axis));
                    }
                    return Ok(results);
                }
                let mut branch = |graph: &Graph| {
                    self.b.open_region();
                    self.region(graph, &operands[1..], &(0..graph.outputs.len()).collect::<Vec<_>>())
                };
                let regions = [branch(then_graph)?, branch(else_graph)?];
                self.b.set_origin(&node.origin);
                let open = open.iter().map(|&own| OpenAxis { size: self.b.redefine_size(own.size), ..own }).collect();
                let types: Vec<_> = node.outputs.iter().map(|&output| self.canonical(graph.ty(output))).collect();
                self.b.cond_if_giving(&types, open, operands[0], regions)
            }
            Op::WhileLoop { condition, body, open } => {
                let changes = |&k: &usize| body.inputs[k] != body.outputs[k] || open.iter().any(|own| own.value == k);
                let changing: Vec<usize> = (0..operands.len()).filter(changes).collect();
                let renumbered =
                    |own: &OpenAxis| OpenAxis { value: changing.partition_point(|&k| k < own.value), ..*own };
                let open: Vec<_> = open.iter().map(renumbered).collect();
                let initial: Vec<Value> = changing.iter().map(|&k| operands[k]).collect();
                let replaced = |changed: Vec<Value>| {
                    let mut all = operands.to_vec();
                    changing.iter().zip(changed).for_each(|(&k, value)| all[k] = value);
                    all
                };
                let mut region = |graph: &Graph, kept: &[usize]| {
                    let inputs = replaced(self.b.open_loop_region(&initial, &open));
                    self.region(graph, &inputs, kept)
                };
                let regions = [region(condition, &[0])?, region(body, &changing)?];
                self.b.set_origin(&node.origin);
                self.b.while_loop(&initial, &open, regions).map(replaced)
            }
            &Op::Extension(Extension::NameSize { size, value }) => {
                let size = self.b.redefine_size(size);
                Ok(vec![self.b.op(Op::Extension(Extension::NameSize { size, value }), operands)?])
            }
            op => {
                let value = self.b.op(op.clone(), operands)?;
                let original = std::ptr::eq(graph, self.top).then(|| node.outputs[0]);
                let context = Context { original, inputs: &self.inputs, operands, readers: &self.readers };
                Ok(vec![(self.rule)(&mut self.b, value, &context)?.unwrap_or(value)])
            }
        }
    }

    /// Fills the open region with a copy of a graph, and closes it with the listed outputs.
    fn region(&mut self, graph: &Graph, inputs: &[Value], kept: &[usize]) -> Result<Region> {
        self.b.assume(&graph.checks);
        let outputs = self.graph(graph, inputs)?;
        self.b.close_region(&kept.iter().map(|&output| outputs[output]).collect::<Vec<_>>())
    }
}
