//! Looks over a whole model before any of it is lowered, so that one refusal names all that it lacks.

use std::collections::BTreeSet;

use tosac_frontend::Unsupported;
use tosac_middle::{Result, error};

use crate::file::options::{CallOnce, Case, Composite, If, While};
use crate::file::schema::{Model, Operator};
use crate::file::tensors::Quantization;
use crate::ops;

/// What the user can do about the operators whose names start so.
const REMEDIES: &[(&[&str], &str)] = &[
    (
        &["Flex "],
        "Flex operators run only inside TensorFlow. Convert the model again without SELECT_TF_OPS; the converter \
         then says which layers to replace. Fixed input shapes often remove the need for them.",
    ),
    (
        &["custom "],
        "The file does not say what a custom operator computes. Convert the model with builtin operators in its \
         place, or cut the model there and compute that step in your own program.",
    ),
    (&["custom \"edgetpu-"], "This model is compiled for the Edge TPU. Use the file that it was compiled from."),
    (&["STABLEHLO_RNG_"], "Make the random numbers an input of the model."),
    (&["HASHTABLE"], "Look the keys up in your own program, and make the results an input of the model."),
];

fn operator_names(model: &Model) -> Vec<String> {
    model.operator_codes.iter().map(|code| code.name()).collect()
}

/// The subgraphs that can run.
pub fn reached_subgraphs(model: &Model, entry: usize) -> BTreeSet<usize> {
    let names = operator_names(model);
    let (mut reached, mut pending) = (BTreeSet::from([entry]), vec![entry]);
    while let Some(subgraph) = pending.pop() {
        for operator in &model.subgraphs[subgraph].operators {
            // Lowering reports bad options and missing subgraphs, with the operator's name.
            let callees = callees(&names[operator.code as usize], operator).unwrap_or_default();
            let callees = callees.into_iter().map(|callee| callee as usize);
            pending.extend(callees.filter(|&callee| callee < model.subgraphs.len() && reached.insert(callee)));
        }
    }
    reached
}

/// The kinds of operator that can run.
pub fn reached_operators(model: &Model, entry: usize) -> BTreeSet<String> {
    let names = operator_names(model);
    let operators =
        reached_subgraphs(model, entry).into_iter().flat_map(|subgraph| &model.subgraphs[subgraph].operators);
    operators.map(|operator| names[operator.code as usize].clone()).collect()
}

fn callees(name: &str, operator: &Operator) -> Result<Vec<i32>> {
    match name {
        "IF" => operator.options().map(|options: If| vec![options.then_subgraph, options.else_subgraph]),
        "WHILE" => operator.options().map(|options: While| vec![options.condition, options.body]),
        "CALL_ONCE" => operator.options().map(|options: CallOnce| vec![options.subgraph]),
        "STABLEHLO_CASE" => operator.options().map(|options: Case| options.branches),
        "STABLEHLO_COMPOSITE" => operator.options().map(|options: Composite| vec![options.decomposition]),
        _ => Ok(Vec::new()),
    }
}

pub fn check_operators(model: &Model, subgraphs: &BTreeSet<usize>) -> Result<()> {
    let (names, mut unsupported, mut lacking) = (operator_names(model), Unsupported::default(), BTreeSet::new());
    for subgraph in subgraphs.iter().map(|&subgraph| &model.subgraphs[subgraph]) {
        for (position, operator) in subgraph.operators.iter().enumerate() {
            let name = &names[operator.code as usize];
            if ops::find(name, subgraph.quantization(operator)).is_none() {
                let kind = if ops::find(name, Quantization::None).is_some() {
                    format!("quantized {name}")
                } else {
                    name.clone()
                };
                lacking.insert(name);
                unsupported.add(kind, subgraph.operator_name(position));
            }
        }
    }
    let applies = |starts: &[&str]| lacking.iter().any(|name| starts.iter().any(|start| name.starts_with(start)));
    let remedies = REMEDIES.iter().filter(|(starts, _)| applies(starts)).map(|(_, remedy)| format!("\n{remedy}"));
    unsupported.check().map_err(|refusal| error!("{refusal}{}", remedies.collect::<String>()))
}
