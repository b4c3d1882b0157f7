//! Branches, loops, calls and resource variables. Every variable passes through every region.

use tosac_middle::tosa::{Loop, Region, Step, Value, ops};
use tosac_middle::{DType, Result, bail, ensure, error};

use super::Lowering::General;
use super::Table;
use crate::file::options::{CallOnce, Case, Composite, If, VarHandle, While};
use crate::importer::Importer;
use crate::node::{Node, Operand, VariableKey};

pub const OPERATORS: Table = &[
    ("ASSIGN_VARIABLE", General(assign_variable)),
    ("CALL_ONCE", General(call_once)),
    ("IF", General(branch)),
    ("READ_VARIABLE", General(read_variable)),
    ("STABLEHLO_CASE", General(|i, n| case(i, n, 0, &n.options::<Case>()?.branches))),
    ("STABLEHLO_COMPOSITE", General(|i, n| i.call(n.options::<Composite>()?.decomposition, n.operands_from(0)?))),
    ("VAR_HANDLE", General(var_handle)),
    ("WHILE", General(repeat)),
];

fn var_handle(_: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let VarHandle { container, name } = n.options()?;
    Ok(vec![Operand::Resource(VariableKey::Resource { container, name })])
}

fn handle(n: &Node) -> Result<VariableKey> {
    let Operand::Resource(key) = n.operand(0)? else { bail!("input 0 does not come from VAR_HANDLE") };
    Ok(key.clone())
}

fn read_variable(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let value = importer.variables.get(&handle(n)?).ok_or_else(|| error!("the variable may have no value yet"))?;
    Ok(vec![Operand::Tensor(*value)])
}

fn assign_variable(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    importer.variables.insert(handle(n)?, n.input(1)?);
    Ok(Vec::new())
}

/// Runs at compile time: what the subgraph assigns is the state after a reset.
fn call_once(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    ensure!(importer.callers.len() == 1, "it is supported only in the main subgraph");
    let earlier = std::mem::take(&mut importer.variables);
    importer.call(n.options::<CallOnce>()?.subgraph, Vec::new())?;
    for (key, initial) in std::mem::replace(&mut importer.variables, earlier) {
        let VariableKey::Resource { name, .. } = key.clone() else { bail!("it changes a variable tensor") };
        ensure!(!importer.variables.contains_key(&key), "it sets variable {name:?}, which already has a value");
        importer.declare_state(key, &name, initial)?;
    }
    Ok(Vec::new())
}

fn tensors(operands: &[Operand]) -> Result<Vec<Value>> {
    operands.iter().map(Operand::tensor).collect()
}

/// Closes the open region with what `lower` gives, and then with the variables. Those it made stay inside.
fn close_with_variables(
    importer: &mut Importer,
    lower: impl FnOnce(&mut Importer) -> Result<Vec<Value>>,
) -> Result<Region> {
    let outer = importer.variables.clone();
    let mut results = lower(importer)?;
    results.extend(outer.keys().map(|key| importer.variables[key]));
    importer.variables = outer;
    importer.b.close_region(&results)
}

/// Gives the variables the last of `values`, and returns the others.
fn take_variables(importer: &mut Importer, mut values: Vec<Value>) -> Vec<Value> {
    let of_variables = values.split_off(values.len() - importer.variables.len());
    importer.variables.values_mut().zip(of_variables).for_each(|(variable, value)| *variable = value);
    values
}

/// `lower` is told whether the condition holds.
fn either(
    importer: &mut Importer,
    condition: Value,
    lower: &dyn Fn(&mut Importer, bool) -> Result<Vec<Operand>>,
) -> Result<Vec<Operand>> {
    if let Some(holds) = importer.b.as_condition(condition) {
        return lower(importer, holds);
    }
    let mut region = |holds| {
        importer.b.open_region();
        close_with_variables(importer, |importer| tensors(&lower(importer, holds)?))
    };
    let (then_region, else_region) = (region(true)?, region(false)?);
    let results = importer.b.cond_if(condition, then_region, else_region)?;
    Ok(take_variables(importer, results).into_iter().map(Operand::Tensor).collect())
}

fn branch(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let o: If = n.options()?;
    either(importer, n.input(0)?, &|importer, holds| {
        importer.call(if holds { o.then_subgraph } else { o.else_subgraph }, n.operands_from(1)?)
    })
}

/// A binary search among the branches from number `first` on. An index outside them all takes the last.
fn case(importer: &mut Importer, n: &Node, first: usize, branches: &[i32]) -> Result<Vec<Operand>> {
    let (earlier, later) = match branches {
        [] => bail!("it has no branch"),
        &[only] => return importer.call(only, n.operands_from(1)?),
        _ => branches.split_at(branches.len() / 2),
    };
    let (b, middle) = (&mut importer.b, first + earlier.len());
    let (index, bound) = (b.bitcast(n.input(0)?, DType::U32)?, b.size(DType::U32, middle.into())?);
    let is_earlier = b.less(index, bound)?;
    either(importer, is_earlier, &|importer, is_earlier| {
        if is_earlier { case(importer, n, first, earlier) } else { case(importer, n, middle, later) }
    })
}

/// The operands of a loop. Only those that its body changes are carried, so constants stay constants.
struct LoopOperands {
    all: Vec<Operand>,
    carried: Vec<usize>,
}

impl LoopOperands {
    fn carried_of(&self, operands: &[Operand]) -> Result<Vec<Value>> {
        self.carried.iter().map(|&position| operands[position].tensor()).collect()
    }

    /// The operands after `values` replace the carried ones, and then the variables.
    fn with(&self, importer: &mut Importer, values: Vec<Value>) -> Vec<Operand> {
        let mut operands = self.all.clone();
        for (&position, value) in self.carried.iter().zip(take_variables(importer, values)) {
            operands[position] = Operand::Tensor(value);
        }
        operands
    }
}

fn repeat(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (o, all): (While, _) = (n.options()?, n.operands_from(0)?);
    let body = importer.subgraph(o.body)?;
    let counts = [body.inputs.len(), body.outputs.len()];
    ensure!(counts == [all.len(); 2], "it has {} operands, but its body takes and gives {counts:?}", all.len());
    let carried = (0..all.len()).filter(|&position| body.inputs[position] != body.outputs[position]).collect();
    let operands = LoopOperands { all, carried };
    let mut initial = operands.carried_of(&operands.all)?;
    initial.extend(importer.variables.values());

    let proceeds = |importer: &mut Importer, arguments: Vec<Operand>| {
        let variables = importer.variables.clone();
        let results = tensors(&importer.call(o.condition, arguments)?)?;
        ensure!(importer.variables == variables, "its condition changes a variable, which is not supported");
        ensure!(results.len() == 1, "its condition gives {} results", results.len());
        Ok(results.first().copied())
    };
    let (running, outer) = (proceeds(importer, operands.all.clone())?, importer.variables.clone());
    let spec = Loop { limit: Loop::ENDLESS, carried: &initial, running };
    // The converter writes a list of results as a tensor that each pass cuts and joins again.
    let result = ops::changing_loop(
        importer,
        &spec,
        |_, _| true,
        |importer, _, current| {
            importer.variables = outer.clone();
            let arguments = operands.with(importer, current.to_vec());
            let next = importer.call(o.body, arguments)?;
            let mut carried = operands.carried_of(&next)?;
            carried.extend(outer.keys().map(|key| importer.variables[key]));
            Ok(Step { carried, stacked: Vec::new(), running: proceeds(importer, next)? })
        },
    )?;
    importer.variables = outer;
    Ok(operands.with(importer, result.carried))
}
