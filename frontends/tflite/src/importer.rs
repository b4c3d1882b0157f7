//! Walks the subgraphs of a model, and keeps track of its tensors and variables.

mod obstacles;

use std::collections::{BTreeMap, HashMap};

pub use obstacles::obstacles;
use tosac_middle::tosa::{Builder, DeclaredDim, DeclaredInput, ImportOptions, Module, Value};
use tosac_middle::{Result, ensure, error, limits};

use crate::file::entry::Entry;
use crate::file::schema::{Model, Operator, Subgraph};
use crate::file::tensors::Quantization;
use crate::node::{Node, Operand, VariableKey};
use crate::{ops, survey};

pub struct Importer<'a> {
    pub b: Builder,
    /// The value that each variable has at this point of the model.
    pub variables: BTreeMap<VariableKey, Value>,
    /// The variables that are kept between calls, with their values at the start of one.
    pub states: BTreeMap<VariableKey, Value>,
    /// The subgraphs being lowered, outermost first.
    pub callers: Vec<i32>,
    model: &'a Model,
    /// The operators in the file, and those lowered so far.
    held: usize,
    lowered: usize,
}

/// The tensors of one call of a subgraph.
struct Scope<'a> {
    number: usize,
    subgraph: &'a Subgraph,
    tensors: HashMap<i32, Operand>,
}

pub fn import(model: &Model, options: &ImportOptions) -> Result<Module> {
    let Entry { subgraph, input_names, output_names } = model.entry(options.signature.as_deref())?;
    let reached = survey::reached_subgraphs(model, subgraph);
    survey::check_operators(model, &reached)?;
    let mut importer = Importer::new(model);
    let entry = &model.subgraphs[subgraph];
    let inputs = importer.declare_inputs(entry, &input_names, options)?;
    reached.into_iter().try_for_each(|subgraph| importer.declare_variable_tensors(subgraph))?;
    let results = importer.call(subgraph as i32, inputs)?;
    let Importer { mut b, variables, states, .. } = importer;
    for (key, state) in states {
        b.set_state(state, variables[&key])?;
    }
    let mut outputs = Vec::new();
    for ((&index, name), result) in entry.outputs.iter().zip(&output_names).zip(results) {
        outputs.push((name.clone(), b.cast(result.tensor()?, entry.tensor(index).dtype()?)?));
    }
    b.finish(outputs)
}

pub fn declared_inputs(entry: &Subgraph, names: &[String]) -> Result<Vec<DeclaredInput>> {
    let declare = |(&index, name): (&i32, &String)| {
        let tensor = entry.tensor(index);
        Ok(DeclaredInput { name: name.clone(), dtype: tensor.dtype()?, shape: Some(tensor.declared_shape()?) })
    };
    entry.inputs.iter().zip(names).map(declare).collect()
}

fn nodes(subgraph: &Subgraph) -> usize {
    let operators = subgraph.operators.iter().map(|own| own.inputs.len() + own.outputs.len());
    operators.chain([subgraph.inputs.len() + subgraph.outputs.len()]).map(limits::weight_of_node).sum()
}

impl AsMut<Builder> for Importer<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl<'a> Importer<'a> {
    fn new(model: &'a Model) -> Self {
        let (variables, states) = Default::default();
        let (mut b, held) = (Builder::new(), model.subgraphs.iter().map(nodes).sum());
        model.buffers.iter().for_each(|buffer| b.budget.allow_for_weights(buffer.data.len()));
        Self { b, variables, states, callers: Vec::new(), model, held, lowered: 0 }
    }

    fn declare_inputs(&mut self, entry: &Subgraph, names: &[String], options: &ImportOptions) -> Result<Vec<Operand>> {
        let mut declared = declared_inputs(entry, names)?;
        // As in LiteRT, any axis can be given another size. The operators decide whether that works.
        let resized = declared.iter_mut().filter(|input| options.shapes.iter().any(|(name, _)| *name == input.name));
        for dim in resized.flat_map(|input| input.shape.iter_mut().flatten()) {
            if let DeclaredDim::Fixed(extent) = *dim {
                *dim = DeclaredDim::Stored(extent);
            }
        }
        let inputs = self.b.declare_inputs(&declared, options)?;
        inputs.into_iter().map(|input| self.b.widen(input).map(Operand::Tensor)).collect()
    }

    /// A variable tensor that the subgraph computes or is given starts afresh in each call, and is no state.
    fn declare_variable_tensors(&mut self, number: usize) -> Result<()> {
        let subgraph = &self.model.subgraphs[number];
        let mut is_state: Vec<bool> = subgraph.tensors.iter().map(|tensor| tensor.is_variable).collect();
        for &index in subgraph.operators.iter().flat_map(|operator| &operator.outputs).chain(&subgraph.inputs) {
            is_state[index as usize] = false;
        }
        for (index, tensor) in (0..).zip(&subgraph.tensors).filter(|&(index, _)| is_state[index as usize]) {
            let zeros = tensor.zeros(&mut self.b.budget)?;
            let zeros = self.b.constant(zeros);
            let zeros = self.b.widen(zeros)?;
            self.declare_state(VariableKey::Tensor { subgraph: number, tensor: index }, &tensor.name, zeros)?;
        }
        Ok(())
    }

    pub fn declare_state(&mut self, key: VariableKey, name: &str, initial: Value) -> Result<()> {
        let initial = self.b.require_constant(initial)?;
        let state = self.b.state(name, initial);
        self.states.insert(key.clone(), state);
        self.variables.insert(key, state);
        Ok(())
    }

    pub fn subgraph(&self, number: i32) -> Result<&'a Subgraph> {
        self.model.subgraphs.get(number as usize).ok_or_else(|| error!("there is no subgraph {number}"))
    }

    pub fn kind(&self, operator: &Operator) -> String {
        self.model.operator_codes[operator.code as usize].name()
    }

    /// Lowers a subgraph in place.
    pub fn call(&mut self, number: i32, arguments: Vec<Operand>) -> Result<Vec<Operand>> {
        let subgraph = self.subgraph(number)?;
        let (wanted, given) = (subgraph.inputs.len(), arguments.len());
        ensure!(wanted == given, "subgraph {number} takes {wanted} inputs, but is given {given}");
        ensure!(!self.callers.contains(&number), "subgraph {number} calls itself");
        limits::check_nesting(self.callers.len())?;
        self.lowered += nodes(subgraph);
        limits::check_nodes(self.held, self.lowered)?;
        let tensors = subgraph.inputs.iter().copied().zip(arguments).collect();
        let mut scope = Scope { number: number as usize, subgraph, tensors };
        self.callers.push(number);
        (0..subgraph.operators.len()).try_for_each(|position| self.operator(&mut scope, position))?;
        self.callers.pop();
        subgraph.outputs.iter().map(|&index| self.read(&mut scope, index)).collect()
    }

    fn operator(&mut self, scope: &mut Scope, position: usize) -> Result<()> {
        let kind = self.kind(&scope.subgraph.operators[position]);
        let origin = format!("{kind} {}", scope.subgraph.operator_name(position));
        self.b.set_origin(&origin);
        self.lower(scope, position, &kind).map_err(|error| error.in_nodes([origin]))
    }

    fn lower(&mut self, scope: &mut Scope, position: usize, kind: &str) -> Result<()> {
        let operator = &scope.subgraph.operators[position];
        let operands = operator.inputs.iter().map(|&index| (index >= 0).then(|| self.read(scope, index)).transpose());
        let operands = operands.collect::<Result<_>>()?;
        let mut node = Node::new(self.model, operator, scope.subgraph, operands);
        let quantization = scope.subgraph.quantization(operator);
        if quantization == Quantization::Hybrid {
            ops::dequantize_operands(&mut self.b, &mut node, kind)?;
        }
        let results =
            ops::find(kind, quantization).ok_or_else(|| error!("it is not supported"))?.apply(self, &mut node)?;
        ensure!(!node.has_unread_options(), "it has options that are not supported");
        let (listed, given) = (operator.outputs.len(), results.len());
        ensure!(listed == given, "it lists {listed} outputs, but gives {given}");
        for (&index, mut result) in operator.outputs.iter().zip(results) {
            if let Operand::Tensor(value) = result {
                result = Operand::Tensor(self.b.with_manageable_shape(value)?);
                let (stated, computed) = (scope.subgraph.tensor(index).dtype()?, self.b.dtype(value));
                ensure!(stated.working() == computed, "its result has type {stated}, but its inputs give {computed}");
            }
            let (is_new, tensor) = (scope.tensors.insert(index, result).is_none(), scope.subgraph.tensor(index));
            ensure!(is_new || tensor.is_variable, "its result {:?} already has a value", tensor.name);
        }
        node.updates.iter().try_for_each(|&(input, value)| self.update(scope, operator.inputs[input], value))
    }

    fn read(&mut self, scope: &mut Scope, index: i32) -> Result<Operand> {
        if let Some(operand) = scope.tensors.get(&index) {
            return Ok(operand.clone());
        }
        if let Some(&value) = self.variables.get(&VariableKey::Tensor { subgraph: scope.number, tensor: index }) {
            return Ok(Operand::Tensor(value));
        }
        let constant = self.model.constant(scope.subgraph.tensor(index), &mut self.b.budget)?;
        let constant = self.b.constant(constant);
        let operand = Operand::Tensor(self.b.widen(constant)?);
        scope.tensors.insert(index, operand.clone());
        Ok(operand)
    }

    fn update(&mut self, scope: &mut Scope, index: i32, value: Value) -> Result<()> {
        let tensor = scope.subgraph.tensor(index);
        ensure!(tensor.is_variable, "its state {:?} is not a variable tensor", tensor.name);
        match self.variables.get_mut(&VariableKey::Tensor { subgraph: scope.number, tensor: index }) {
            Some(variable) => *variable = value,
            None => drop(scope.tensors.insert(index, Operand::Tensor(value))),
        }
        Ok(())
    }
}
