//! Branches, loops, constants and variables.

use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{Result, ensure, error};

use super::Lowering::{Declaration, General, One};
use super::node::Node;
use super::{Importer, Table};
use crate::schema::Graphs;

pub const OPERATORS: Table = &[
    ("COND_IF", General(branch)),
    ("CONST", Declaration),
    ("CONST_SHAPE", Declaration),
    ("IDENTITY", One(identity)),
    ("VARIABLE", Declaration),
    // A variable is a tensor that is written more than once, so these are copies.
    ("VARIABLE_READ", One(identity)),
    ("VARIABLE_WRITE", One(identity)),
    ("WHILE_LOOP", General(repeat)),
];

fn identity(_: &mut Builder, n: &Node) -> Result<Value> {
    n.operands().map(|[x]| x)
}

fn branch(importer: &mut Importer, n: &Node) -> Result<Vec<Value>> {
    let (&condition, operands) = n.inputs.split_first().ok_or_else(|| error!("it has no condition"))?;
    let (graphs, before): (Graphs, _) = (n.attributes()?, importer.with_variables(operands));
    let mut region = |name| {
        importer.b.open_region();
        let results = importer.call(name, &before)?;
        importer.b.close_region(&results)
    };
    let (then_region, else_region) = (region(&graphs.first)?, region(&graphs.second)?);
    let results = importer.b.cond_if(condition, then_region, else_region)?;
    Ok(importer.take_variables(results))
}

fn repeat(importer: &mut Importer, n: &Node) -> Result<Vec<Value>> {
    let (graphs, initial): (Graphs, _) = (n.attributes()?, importer.with_variables(&n.inputs));
    let parameters = importer.b.open_loop_region(&initial, &[]);
    let tested = importer.call(&graphs.first, &parameters)?;
    let (verdict, variables) = tested.split_at(tested.len() - importer.variables.len());
    ensure!(parameters.ends_with(variables), "a loop's condition cannot write a variable");
    let condition = importer.b.close_region(verdict)?;

    let parameters = importer.b.open_loop_region(&initial, &[]);
    let next = importer.call(&graphs.second, &parameters)?;
    let body = importer.b.close_region(&next)?;
    let results = importer.b.while_loop(&initial, &[], [condition, body])?;
    Ok(importer.take_variables(results))
}

/// Variables pass through control flow after its own operands and results.
impl Importer<'_> {
    fn with_variables(&self, values: &[Value]) -> Vec<Value> {
        values.iter().chain(self.variables.values()).copied().collect()
    }

    fn take_variables(&mut self, mut values: Vec<Value>) -> Vec<Value> {
        let latest = values.split_off(values.len() - self.variables.len());
        self.variables.values_mut().zip(latest).for_each(|(variable, value)| *variable = value);
        values
    }

    fn call(&mut self, name: &str, inputs: &[Value]) -> Result<Vec<Value>> {
        let block = *self.graphs.get(name).ok_or_else(|| error!("the model has no graph {name:?}"))?;
        let inputs = self.take_variables(inputs.to_vec());
        let results = self.block(block, &inputs)?;
        Ok(self.with_variables(&results))
    }
}
