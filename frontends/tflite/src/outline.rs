//! What a file says of itself, without lowering any of it.

use std::collections::HashSet;
use std::path::Path;

use tosac_frontend::{Outline, StatedTensor};
use tosac_middle::Result;

use crate::file::entry::Entry;
use crate::{file, survey};

/// Covers the subgraphs that the signature can run.
pub fn outline(path: &Path, signature: Option<&str>) -> Result<Outline> {
    let model = file::read(path)?;
    let Entry { subgraph: number, input_names, output_names } = model.entry(signature)?;
    let entry = &model.subgraphs[number];
    let stated = |(&index, name): (&i32, String)| {
        let tensor = entry.tensor(index);
        StatedTensor { name, dtype: tensor.dtype().ok(), shape: tensor.declared_shape().ok() }
    };
    let mut outline = Outline {
        inputs: entry.inputs.iter().zip(input_names).map(stated).collect(),
        outputs: entry.outputs.iter().zip(output_names).map(stated).collect(),
        ..Outline::default()
    };
    let mut counted = HashSet::new();
    for subgraph in survey::reached_subgraphs(&model, number).into_iter().map(|number| &model.subgraphs[number]) {
        for operator in &subgraph.operators {
            outline.add_operator(model.operator_codes[operator.code as usize].name());
        }
        for tensor in &subgraph.tensors {
            let has_data = model.buffers.get(tensor.buffer as usize).is_some_and(|buffer| !buffer.data.is_empty());
            if has_data && counted.insert(tensor.buffer) {
                outline.add_constant(tensor.stored_dtype().ok(), tensor.shape.iter().copied());
            }
        }
    }
    Ok(outline)
}
