//! Reads a module.

use std::collections::HashMap;

use super::attributes::{attribute, is_operator, read_operator};
use crate::text::Parser;
use crate::tosa::infer::{expect_types, infer};
use crate::tosa::verify::Proved;
use crate::tosa::{Check, Graph, Module, Node, Op, State, Value, verify};
use crate::{Result, TensorType, ensure};

/// Reads the text that a [`Module`] prints as, and verifies it.
pub fn parse(source: &str) -> Result<Module> {
    let module = Parser::parse_all(source, module)?;
    verify(&module).map(|()| module)
}

fn module(p: &mut Parser) -> Result<Module> {
    p.symbol_declarations()?;
    let input_names = p.expect("inputs").and_then(|()| p.read())?;
    let output_names = p.expect("outputs").and_then(|()| p.read())?;
    let mut states = Vec::new();
    while p.eat("state") {
        states.push(State { name: p.string()?, initial: p.expect("=").and_then(|()| p.read())? });
    }
    Ok(Module { graph: graph(p)?, input_names, output_names, states, ..Module::default() })
}

fn graph(p: &mut Parser) -> Result<Graph> {
    let mut reader = GraphReader::default();
    p.expect("graph")?;
    reader.graph.inputs = p.list("(", ")", |p| {
        let name = p.expect("%").and_then(|()| p.word())?;
        reader.define(name, p.expect(":").and_then(|()| p.read())?)
    })?;
    p.expect("{")?;
    while p.eat("check") {
        let nonnegative = p.expr()?;
        p.expect(">= 0")?;
        reader.graph.checks.push(Check { nonnegative, message: p.string()? });
    }
    while !p.eat("return") {
        reader.node(p)?;
    }
    reader.graph.outputs = reader.operands(p)?;
    p.expect("}").map(|()| reader.graph)
}

#[derive(Default)]
struct GraphReader<'a> {
    graph: Graph,
    values: HashMap<&'a str, Value>,
}

impl<'a> GraphReader<'a> {
    fn define(&mut self, name: &'a str, ty: TensorType) -> Result<Value> {
        let value = Value::new(self.graph.types.len());
        ensure!(self.values.insert(name, value).is_none(), "%{name} is defined twice");
        self.graph.types.push(ty);
        Ok(value)
    }

    fn operands(&self, p: &mut Parser) -> Result<Vec<Value>> {
        p.list("(", ")", |p| {
            p.expect("%").and_then(|()| p.named("a defined value", |name| self.values.get(name).copied()))
        })
    }

    fn node(&mut self, p: &mut Parser<'a>) -> Result<()> {
        let results = p.list("", "=", |p| {
            let name = p.expect("%").and_then(|()| p.word())?;
            Ok((name, p.eat(":").then(|| p.read::<TensorType>()).transpose()?))
        })?;
        let (name, inputs) = (p.named("an operator", |name| is_operator(name).then_some(name))?, self.operands(p)?);
        let open = if p.sees("open") { attribute(p, "open")? } else { Vec::new() };
        let mut region = || p.nested(graph).map(Box::new);
        let op = match name {
            "cond_if" => Op::CondIf { then_graph: region()?, else_graph: region()?, open },
            "while_loop" => Op::WhileLoop { condition: region()?, body: region()?, open },
            _ => read_operator(p, name)?,
        };
        let origin = p.eat("from").then(|| p.string()).transpose()?.unwrap_or_default();
        let mut operands: Vec<TensorType> = inputs.iter().map(|&input| self.graph.ty(input).clone()).collect();
        let types =
            infer(&op, &mut operands, &mut Proved).map_err(|error| error.within(format!("the {} above", op.name())))?;
        ensure!(types.len() == results.len(), "the {} above has {} results", op.name(), types.len());
        let mut outputs = Vec::new();
        for ((name, stated), ty) in results.into_iter().zip(types) {
            stated.map_or(Ok(()), |stated| expect_types("the results above", &[stated], std::slice::from_ref(&ty)))?;
            outputs.push(self.define(name, ty)?);
        }
        self.graph.nodes.push(Node { op, inputs, outputs, origin: origin.into() });
        Ok(())
    }
}
