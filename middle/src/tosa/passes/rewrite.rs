//! Copies a module through a builder, and lets a rule replace each value as it appears.

use std::collections::HashMap;

use crate::Result;
use crate::tosa::{Builder, Extension, Graph, Module, Node, Op, Region, Value};

/// Gives a replacement of the same type, or nothing. What comes before the value has been rewritten already.
pub(super) type Rule<'a> = dyn Fn(&mut Builder, Value, &Readers) -> Result<Option<Value>> + 'a;

/// How often the old graph reads what each new value stands for.
#[derive(Default)]
pub(super) struct Readers(HashMap<Value, usize>);

impl Readers {
    pub(super) fn is_shared(&self, value: Value) -> bool {
        self.0.get(&value).is_some_and(|&readers| readers > 1)
    }
}

pub(super) fn rewrite(module: Module, rule: &Rule) -> Result<Module> {
    let mut rewriter = Rewriter { b: Builder::new(), readers: Readers::default(), rule };
    let graph = &module.graph;
    let inputs: Vec<Value> = graph.inputs.iter().map(|&input| rewriter.b.input(graph.ty(input).clone())).collect();
    rewriter.b.assume(&graph.checks);
    let outputs = rewriter.graph(graph, &inputs)?;
    let outputs =
        outputs.into_iter().map(|output| rewriter.b.with_canonical_type(output)).collect::<Result<Vec<_>>>()?;
    Ok(Module { graph: rewriter.b.into_graph(&outputs)?, ..module })
}

struct Rewriter<'a> {
    b: Builder,
    readers: Readers,
    rule: &'a Rule<'a>,
}

impl Rewriter<'_> {
    fn graph(&mut self, graph: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        let readers = graph.reader_counts();
        let mut copies: HashMap<Value, Value> = graph.inputs.iter().copied().zip(inputs.iter().copied()).collect();
        for node in &graph.nodes {
            let operands: Vec<Value> = node.inputs.iter().map(|input| copies[input]).collect();
            let results = self.node(node, &operands).map_err(|error| error.in_nodes([&node.origin]))?;
            for (&old, new) in node.outputs.iter().zip(results) {
                *self.readers.0.entry(new).or_default() += readers[old.position()];
                copies.insert(old, new);
            }
        }
        graph.checks.iter().for_each(|check| self.b.add_check(check.clone()));
        Ok(graph.outputs.iter().map(|output| copies[output]).collect())
    }

    fn node(&mut self, node: &Node, operands: &[Value]) -> Result<Vec<Value>> {
        self.b.set_origin(&node.origin);
        match &node.op {
            Op::CondIf { then_graph, else_graph } => {
                if let Some(condition) = self.b.as_condition(operands[0]) {
                    return self.graph(if condition { then_graph } else { else_graph }, &operands[1..]);
                }
                let then_region = self.region(then_graph, &operands[1..], None)?;
                let else_region = self.region(else_graph, &operands[1..], None)?;
                self.b.set_origin(&node.origin);
                self.b.cond_if(operands[0], then_region, else_region)
            }
            Op::WhileLoop { condition, body } => {
                let changing: Vec<usize> = (0..operands.len()).filter(|&k| body.inputs[k] != body.outputs[k]).collect();
                let test = self.region(condition, operands, Some((&changing, &[0])))?;
                let pass = self.region(body, operands, Some((&changing, &changing)))?;
                self.b.set_origin(&node.origin);
                let initial: Vec<Value> = changing.iter().map(|&k| operands[k]).collect();
                let mut results = operands.to_vec();
                for (&k, last) in changing.iter().zip(self.b.while_loop(&initial, test, pass)?) {
                    results[k] = last;
                }
                Ok(results)
            }
            &Op::Extension(Extension::Truncate { axis, size }) => {
                let size = self.b.redefine_size(size);
                Ok(vec![self.b.op(Op::Extension(Extension::Truncate { axis, size }), operands)?])
            }
            op => {
                let value = self.b.op(op.clone(), operands)?;
                Ok(vec![(self.rule)(&mut self.b, value, &self.readers)?.unwrap_or(value)])
            }
        }
    }

    /// A region that captures its operands. A loop's has the listed ones as parameters, and the listed outputs.
    fn region(&mut self, graph: &Graph, operands: &[Value], of_loop: Option<(&[usize], &[usize])>) -> Result<Region> {
        self.b.open_region();
        let mut inputs = operands.to_vec();
        for &parameter in of_loop.map_or(&[][..], |(parameters, _)| parameters) {
            inputs[parameter] = self.b.input(self.b.ty(operands[parameter]).clone());
        }
        let mut outputs = self.graph(graph, &inputs)?;
        if let Some((_, kept)) = of_loop {
            outputs = kept.iter().map(|&output| outputs[output]).collect();
        }
        self.b.close_region(&outputs)
    }
}
