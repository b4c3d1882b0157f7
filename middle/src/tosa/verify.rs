//! The TOSA verifier. In a valid module:
//!
//! - Each value is defined once, as an input or by a node, before it is read. A region reads only its own.
//! - A node's result types are those that inference gives. Extents that must agree are the same expression,
//!   and no demand on sizes, such as that a slice lies inside its operand, is provably false.
//! - No tensor exceeds [`super::MAX_RANK`] or, as far as can be proved, [`super::MAX_ELEMENTS`].
//! - A symbol is an extent of an input, or is defined by one node before it is mentioned, in the same
//!   graph or one around it. No two symbols share a name, and no expression mentions an index.
//! - The graph has an input and an output for each name and state. An input's extent is a constant or a symbol.
//! - A state's initial and next values fit its type, whose symbols have constant maxima.

use std::collections::{HashMap, HashSet};

use super::infer::{Facts, check_limits, expect_types, infer};
use super::{Graph, Module, Node, Op, State, Value};
use crate::expr::Atom;
use crate::{Expr, Result, Symbol, TensorType, bail, ensure, error};

pub fn verify(module: &Module) -> Result<()> {
    let Module { graph, input_names, output_names, states, .. } = module;
    let counts = [input_names.len() + states.len(), output_names.len() + states.len()];
    ensure!(counts == [graph.inputs.len(), graph.outputs.len()], "the names and states do not match the graph");
    let mut scope = Scope::default();
    for &extent in types(graph, &graph.inputs)?.iter().flat_map(|ty| &ty.shape) {
        match extent.as_atom() {
            Some(Atom::Symbol(symbol)) if scope.0.get(symbol.name()) == Some(&symbol) => {}
            Some(Atom::Symbol(symbol)) => scope.define(symbol)?,
            _ if extent.as_usize().is_some() => {}
            _ => bail!("an input's extent must be a constant or a symbol, not {extent}"),
        }
    }
    scope.graph(graph)?;
    let ports = graph.inputs[input_names.len()..].iter().zip(&graph.outputs[output_names.len()..]);
    for (state, (&current, &next)) in states.iter().zip(ports) {
        verify_state(state, graph.ty(current), graph.ty(next))
            .map_err(|e| e.within(format!("state {:?}", state.name)))?;
    }
    Ok(())
}

fn verify_state(state: &State, ty: &TensorType, next: &TensorType) -> Result<()> {
    ensure!(ty.shape.iter().all(|extent| extent.upper_bound().is_some()), "{ty} has no greatest size");
    for other in [&state.initial.ty(), next] {
        let extents_fit =
            ty.shape.iter().zip(&other.shape).all(|(own, other)| own.as_constant().is_none() || own == other);
        ensure!(ty.dtype == other.dtype && ty.rank() == other.rank() && extents_fit, "{other} does not fit {ty}");
    }
    Ok(())
}

fn types(graph: &Graph, values: &[Value]) -> Result<Vec<TensorType>> {
    let ty =
        |value: &Value| graph.types.get(value.position()).cloned().ok_or_else(|| error!("%{} has no type", value.0));
    values.iter().map(ty).collect()
}

/// The symbols that may be mentioned, by name.
#[derive(Clone, Default)]
struct Scope(HashMap<&'static str, Symbol>);

impl Scope {
    fn define(&mut self, symbol: Symbol) -> Result<()> {
        symbol.max.map_or(Ok(()), |max| self.expression(max))?;
        ensure!(self.0.insert(symbol.name(), symbol).is_none(), "{symbol} is defined twice");
        Ok(())
    }

    fn expression(&self, expression: Expr) -> Result<()> {
        ensure!(expression.indices().is_empty(), "{expression} mentions an index");
        match expression.symbols().into_iter().find(|symbol| self.0.get(symbol.name()) != Some(symbol)) {
            Some(symbol) => bail!("{symbol} is mentioned before it is defined"),
            None => Ok(()),
        }
    }

    fn graph(mut self, graph: &Graph) -> Result<()> {
        types(graph, &graph.inputs)?.iter().try_for_each(check_limits)?;
        let mut defined = HashSet::new();
        define_values(&mut defined, &graph.inputs)?;
        for node in &graph.nodes {
            expect_defined(&defined, &node.inputs)
                .and_then(|()| self.node(graph, node))
                .and_then(|()| define_values(&mut defined, &node.outputs))
                .map_err(|error| error.within(format!("{} ({})", node.op.name(), node.origin)))?;
        }
        graph.checks.iter().try_for_each(|check| self.expression(check.nonnegative))?;
        expect_defined(&defined, &graph.outputs)
    }

    fn node(&mut self, graph: &Graph, node: &Node) -> Result<()> {
        let regions = node.op.regions();
        if regions.is_empty() {
            node.op.clone().expressions_mut().into_iter().try_for_each(|expression| self.expression(*expression))?;
        }
        let before = (!regions.is_empty()).then(|| self.clone());
        node.op.defined_sizes().into_iter().try_for_each(|size| self.define(size))?;
        let inside = if let (Op::CondIf { .. }, Some(before)) = (&node.op, &before) { before } else { &*self };
        regions.into_iter().try_for_each(|region| inside.clone().graph(region))?;
        let inferred = infer(&node.op, &mut types(graph, &node.inputs)?, &mut Proved)?;
        inferred.iter().flat_map(|ty| &ty.shape).try_for_each(|&extent| self.expression(extent))?;
        expect_types("the results", &types(graph, &node.outputs)?, &inferred)
    }
}

fn define_values(defined: &mut HashSet<Value>, values: &[Value]) -> Result<()> {
    values.iter().find(|&&value| !defined.insert(value)).map_or(Ok(()), |value| bail!("%{} is defined twice", value.0))
}

fn expect_defined(defined: &HashSet<Value>, values: &[Value]) -> Result<()> {
    let missing = values.iter().find(|value| !defined.contains(value));
    missing.map_or(Ok(()), |value| bail!("%{} is read before it is defined", value.0))
}

/// Adds no checks.
pub(super) struct Proved;

impl Facts for Proved {
    fn equal(&mut self, a: Expr, b: Expr, what: &str) -> Result<Expr> {
        ensure!(a == b, "{what} must agree, but are {a} and {b}");
        Ok(a)
    }

    fn nonnegative(&mut self, size: Expr, message: &dyn Fn() -> String) -> Result<()> {
        ensure!(!size.is_negative(), "{}", message());
        Ok(())
    }
}
