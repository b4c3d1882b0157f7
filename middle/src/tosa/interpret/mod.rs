//! Runs a graph in the plainest way. It folds constants, and is the reference for the backends.

mod elementwise;
mod integer;
mod lanes;
mod movement;
mod window;

use std::collections::HashMap;

use super::footprint::work;
use super::infer::check_limits;
use super::{Builder, Check, Composite, Extension, Graph, Module, Node, Op, OpenAxis, Value, ops};
use crate::expr::Atom;
use crate::limits::{Budget, MAX_ELEMENTS};
use crate::{DType, Expr, Result, Scalar, Symbol, Tensor, TensorType, bail, ensure, error};

/// What a pass of a loop costs for each node besides its work, in elements.
const NODE_OVERHEAD: u64 = 256;

/// An instance of a model, which keeps its state between calls.
pub struct Interpreter {
    module: Module,
    state: Vec<Tensor>,
}

impl Interpreter {
    pub fn new(module: Module) -> Self {
        let mut interpreter = Self { module, state: Vec::new() };
        interpreter.reset();
        interpreter
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn reset(&mut self) {
        self.state = self.module.states.iter().map(|state| state.initial.clone()).collect();
    }

    /// Starts the sequence of random numbers anew, from this seed.
    pub fn set_seed(&mut self, seed: u64) {
        if let Some(position) = self.module.set_seed(seed) {
            self.state[position] = self.module.states[position].initial.clone();
        }
    }

    /// Takes the inputs and gives the outputs in the model's order. A call that fails leaves the state as it was.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Module { graph, input_names, output_names, states, .. } = &self.module;
        ensure!(
            inputs.len() == input_names.len(),
            "the model takes {} inputs, not {}",
            input_names.len(),
            inputs.len()
        );
        let arguments = [inputs, &self.state].concat();
        let names = input_names.iter().chain(states.iter().map(|state| &state.name));
        let mut sizes = Sizes::default();
        for ((name, &input), argument) in names.zip(&graph.inputs).zip(&arguments) {
            sizes.bind_type(graph.ty(input), argument).map_err(|error| error.within(format!("input {name:?}")))?;
        }
        let mut outputs = run_graph(graph, arguments, sizes, &mut { Budget::UNLIMITED })?;
        self.state = outputs.split_off(output_names.len());
        Ok(outputs)
    }
}

/// The values of the symbols that are known so far.
#[derive(Clone, Default)]
pub(super) struct Sizes(HashMap<Symbol, i64>);

impl Sizes {
    fn value(&self, expression: Expr) -> Result<i64> {
        let value = expression.as_constant().or_else(|| expression.evaluate(&self.0));
        value.ok_or_else(|| error!("the size {expression} is not known; fix it with --shape or --dim"))
    }

    fn bind(&mut self, symbol: Symbol, value: i64) -> Result<()> {
        ensure!(value >= symbol.min, "{symbol} is {value}, but must be at least {}", symbol.min);
        if let Some(max) = symbol.max {
            let max = self.value(max)?;
            ensure!(value <= max, "{symbol} is {value}, but must be at most {max}");
        }
        self.0.insert(symbol, value);
        Ok(())
    }

    fn bind_axes(&mut self, open: &[OpenAxis], values: &[Tensor]) -> Result<()> {
        open.iter().try_for_each(|open| self.bind(open.size, values[open.value].shape()[open.axis] as i64))
    }

    fn bind_type(&mut self, ty: &TensorType, tensor: &Tensor) -> Result<()> {
        ensure!(ty.dtype == tensor.dtype() && ty.rank() == tensor.shape().len(), "expected {ty}, not {}", tensor.ty());
        check_limits(&tensor.ty())?;
        for (&extent, &found) in ty.shape.iter().zip(tensor.shape()) {
            if let Some(Atom::Symbol(symbol)) = extent.as_atom()
                && !self.0.contains_key(&symbol)
            {
                self.bind(symbol, found as i64)?;
            }
            let expected = self.value(extent)?;
            ensure!(expected == found as i64, "expected {ty}, not {}: {found} should be {expected}", tensor.ty());
        }
        Ok(())
    }

    fn shape(&self, ty: &TensorType) -> Result<Vec<usize>> {
        let extents = ty.shape.iter().map(|&extent| self.value(extent)).collect::<Result<Vec<_>>>()?;
        check_limits(&TensorType::new(ty.dtype, extents.iter().copied()))?;
        Ok(extents.into_iter().map(|extent| extent as usize).collect())
    }

    /// Tests the checks whose symbols are known, and leaves the others.
    fn test(&self, pending: &mut Vec<&Check>) -> Result<()> {
        for check in std::mem::take(pending) {
            match self.value(check.nonnegative) {
                Ok(value) => {
                    ensure!(value >= 0, "{}", check.message);
                }
                Err(_) => pending.push(check),
            }
        }
        Ok(())
    }
}

pub(super) fn run_graph(
    graph: &Graph,
    arguments: Vec<Tensor>,
    mut sizes: Sizes,
    budget: &mut Budget,
) -> Result<Vec<Tensor>> {
    let mut pending: Vec<&Check> = graph.checks.iter().collect();
    sizes.test(&mut pending)?;
    let mut readers = graph.reader_counts();
    let mut values: HashMap<Value, Tensor> = graph.inputs.iter().copied().zip(arguments).collect();
    // A tensor is freed by its last reader.
    let mut read = |values: &mut HashMap<Value, Tensor>, list: &[Value]| -> Result<Vec<Tensor>> {
        let read_one = |value: &Value| {
            readers[value.position()] -= 1;
            let tensor = if readers[value.position()] == 0 { values.remove(value) } else { values.get(value).cloned() };
            tensor.ok_or_else(|| error!("%{} is used before it is defined", value.0))
        };
        list.iter().map(read_one).collect()
    };
    for node in &graph.nodes {
        let operands = read(&mut values, &node.inputs)?;
        let results = run_node(graph, node, operands, &mut sizes, budget)?;
        if !node.op.defined_sizes().is_empty() {
            sizes.test(&mut pending)?;
        }
        values.extend(node.outputs.iter().copied().zip(results));
    }
    read(&mut values, &graph.outputs)
}

fn run_node(
    graph: &Graph,
    node: &Node,
    mut operands: Vec<Tensor>,
    sizes: &mut Sizes,
    budget: &mut Budget,
) -> Result<Vec<Tensor>> {
    let is_true = |condition: &Tensor| condition.at(0).bits() != 0;
    match &node.op {
        Op::CondIf { then_graph, else_graph, open } => {
            let branch = if is_true(&operands.remove(0)) { then_graph } else { else_graph };
            let results = run_graph(branch, operands, sizes.clone(), budget)?;
            sizes.bind_axes(open, &results).map(|()| results)
        }
        Op::WhileLoop { condition, body, open } => {
            sizes.bind_axes(open, &operands)?;
            while is_true(&run_graph(condition, operands.clone(), sizes.clone(), budget)?[0]) {
                budget.spend(NODE_OVERHEAD * (1 + condition.nodes.len() + body.nodes.len()) as u64)?;
                operands = run_graph(body, operands, sizes.clone(), budget)?;
                sizes.bind_axes(open, &operands)?;
            }
            Ok(operands)
        }
        op => {
            let ty = graph.ty(node.outputs[0]);
            let bound = match *op {
                Op::Extension(Extension::ReadSize { size }) => {
                    sizes.bind(size, operands[0].at(0).to_i64().clamp(-MAX_ELEMENTS, MAX_ELEMENTS))
                }
                Op::Extension(Extension::NameSize { size, value }) => sizes.value(value).and_then(|value| {
                    ensure!(value < MAX_ELEMENTS || size.max.is_some(), "{size} is too large");
                    sizes.bind(size, value)
                }),
                _ => Ok(()),
            };
            let paid = bound.and_then(|()| sizes.shape(ty)).and_then(|shape| budget.spend(work(op, &operands, &shape)));
            let result = paid.and_then(|()| evaluate(op, &operands, ty, sizes));
            Ok(vec![result.map_err(|error| error.in_nodes([&node.origin]))?])
        }
    }
}

/// Computes the one result, of type `result`, of an operator without regions.
pub(super) fn evaluate(op: &Op, operands: &[Tensor], result: &TensorType, sizes: &Sizes) -> Result<Tensor> {
    let mut op = op.clone();
    for expression in op.expressions_mut() {
        *expression = sizes.value(*expression)?.into();
    }
    let (dtype, shape) = (result.dtype, sizes.shape(result)?);
    if shape.contains(&0) && !matches!(op, Op::Scatter { .. }) {
        return Tensor::from_bytes(dtype, shape, Vec::new());
    }
    match &op {
        Op::Const(tensor) => Ok(tensor.clone()),
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Clamp { .. } | Op::Cast(_) | Op::Bitcast(_) => {
            elementwise::evaluate(&op, operands, dtype, shape)
        }
        Op::Rescale(rescale) => integer::rescale(&operands[0], rescale),
        Op::Table => integer::look_up(&operands[0], &operands[1]),
        Op::MatMul
        | Op::Conv2d { .. }
        | Op::Conv3d { .. }
        | Op::DepthwiseConv2d { .. }
        | Op::TransposeConv2d { .. } => window::contract(&op, operands, dtype, shape),
        Op::AvgPool2d { kernel, window } => window::pool(&operands[0], kernel, window, true, shape),
        Op::MaxPool2d { kernel, window } => window::pool(&operands[0], kernel, window, false, shape),
        Op::Resize { mode, axes } => window::resize(&operands[0], *mode, axes, shape),
        Op::Reduce { op, axis } => lanes::reduce(&operands[0], *op, *axis, shape),
        Op::ArgMax { axis } => lanes::arg_max(&operands[0], *axis, shape),
        Op::Extension(Extension::Scan { op, axis }) => lanes::scan(&operands[0], *op, *axis),
        Op::Extension(Extension::ArgSort { axis, descending, .. }) => {
            lanes::arg_sort(&operands[0], *axis, *descending, shape)
        }
        Op::Extension(Extension::Sizes { elements, .. }) => {
            Tensor::from_vec(shape, elements.iter().map(|element| element.constant_term()).collect())
        }
        Op::Extension(Extension::Iota { .. }) => Tensor::from_vec(shape.clone(), (0..shape[0] as i32).collect()),
        Op::Composite(composite) => run_decomposition(composite, operands),
        Op::CondIf { .. } | Op::WhileLoop { .. } => bail!("{} has regions", op.name()),
        _ => movement::evaluate(&op, operands, shape),
    }
}

fn run_decomposition(composite: &Composite, operands: &[Tensor]) -> Result<Tensor> {
    let mut b = Builder::new();
    let inputs: Vec<Value> = operands.iter().map(|operand| b.input(operand.ty())).collect();
    let result = ops::decomposition(&mut b, composite, &inputs)?;
    let graph = b.into_graph(&[result])?;
    Ok(run_graph(&graph, operands.to_vec(), Sizes::default(), &mut { Budget::UNLIMITED })?.remove(0))
}

fn row_major_strides(shape: &[usize]) -> Vec<i64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as i64).collect()
}

/// `offset + index . strides` for each index of `shape`, in row-major order.
fn positions(shape: &[usize], strides: &[i64], offset: i64) -> impl Iterator<Item = usize> + use<> {
    let mut axes: Vec<(usize, usize, i64)> = shape.iter().zip(strides).map(|(&n, &stride)| (0, n, stride)).collect();
    let mut position = offset;
    (0..shape.iter().product()).map(move |_: usize| {
        let current = position as usize;
        for (at, extent, stride) in axes.iter_mut().rev() {
            *at += 1;
            if at < extent {
                position += *stride;
                break;
            }
            *at = 0;
            position -= *stride * (*extent as i64 - 1);
        }
        current
    })
}

/// The position in a tensor of shape `from` that each element of its broadcast to `to` reads.
pub(super) fn broadcast_positions(from: &[usize], to: &[usize]) -> impl Iterator<Item = usize> + use<> {
    let strides = row_major_strides(from).into_iter().zip(from).map(|(stride, &n)| if n == 1 { 0 } else { stride });
    positions(to, &strides.collect::<Vec<_>>(), 0)
}

fn from_floats(dtype: DType, shape: Vec<usize>, elements: impl IntoIterator<Item = f64>) -> Result<Tensor> {
    Tensor::from_scalars(dtype, shape, elements.into_iter().map(|element| Scalar::from_f64(dtype, element)))
}
