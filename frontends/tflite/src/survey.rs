//! Looks over a whole model before any of it is lowered, so that one refusal names all that it lacks.

use std::collections::BTreeSet;

use tosac_middle::Result;
use tosac_middle::tosa::Unsupported;

use crate::file::options::{CallOnce, Composite, If, While};
use crate::file::schema::{Model, Operator};
use crate::file::tensors::Quantization;
use crate::ops;

/// The subgraphs that can run, if all that they hold is supported.
pub fn supported_subgraphs(model: &Model) -> Result<BTreeSet<usize>> {
    let names: Vec<String> = model.operator_codes.iter().map(|code| code.name()).collect();
    let (mut reached, mut pending) = (BTreeSet::from([0]), vec![0]);
    while let Some(subgraph) = pending.pop() {
        for operator in &model.subgraphs[subgraph].operators {
            // Lowering reports bad options and missing subgraphs, with the operator's name.
            let callees = callees(&names[operator.code as usize], operator).unwrap_or_default();
            let callees = callees.into_iter().map(|callee| callee as usize);
            pending.extend(callees.filter(|&callee| callee < model.subgraphs.len() && reached.insert(callee)));
        }
    }
    check_operators(model, &reached, &names)?;
    Ok(reached)
}

fn callees(name: &str, operator: &Operator) -> Result<Vec<i32>> {
    match name {
        "IF" => operator.options().map(|options: If| vec![options.then_subgraph, options.else_subgraph]),
        "WHILE" => operator.options().map(|options: While| vec![options.condition, options.body]),
        "CALL_ONCE" => operator.options().map(|options: CallOnce| vec![options.subgraph]),
        "STABLEHLO_COMPOSITE" => operator.options().map(|options: Composite| vec![options.decomposition]),
        _ => Ok(Vec::new()),
    }
}

fn check_operators(model: &Model, subgraphs: &BTreeSet<usize>, names: &[String]) -> Result<()> {
    let mut unsupported = Unsupported::default();
    for subgraph in subgraphs.iter().map(|&subgraph| &model.subgraphs[subgraph]) {
        for (position, operator) in subgraph.operators.iter().enumerate() {
            let name = &names[operator.code as usize];
            if ops::find(name, subgraph.quantization(operator)).is_none() {
                let kind = if ops::find(name, Quantization::None).is_some() {
                    format!("quantized {name}")
                } else {
                    name.clone()
                };
                unsupported.add(kind, subgraph.operator_name(position));
            }
        }
    }
    unsupported.check()
}
