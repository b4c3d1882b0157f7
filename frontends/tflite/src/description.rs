//! A model as LiteRT's interface describes it, with the files that hold its weights.

use bytes::Bytes;
use serde_json::{Value, json};
use tosac_middle::{ErrorKind, Result};

use crate::file::schema::{Alias, Model, Signature, TensorInfo};

/// Imports nothing, so it also describes a model that cannot be compiled.
pub fn describe(file: Bytes) -> Result<Value> {
    let model = crate::file::decode(file).map_err(|cause| cause.or_kind(ErrorKind::ModelFile))?;
    let signature = |signature: &Signature| {
        let aliases = |all: &[Alias]| all.iter().map(|alias| json!([alias.name, alias.tensor])).collect::<Value>();
        let Signature { name, subgraph, inputs, outputs } = signature;
        json!({"name": name, "subgraph": subgraph, "inputs": aliases(inputs), "outputs": aliases(outputs)})
    };
    Ok(json!({
        "data_files": model.external_files.iter().map(|file| file.path.as_str()).collect::<Value>(),
        "signatures": model.signatures.iter().map(signature).collect::<Value>(),
        "subgraphs": (0..model.subgraphs.len()).map(|number| subgraph(&model, number)).collect::<Result<Value>>()?,
    }))
}

/// `signature` is what compiles it, and `input_names` are those that its inputs then have.
fn subgraph(model: &Model, number: usize) -> Result<Value> {
    let own = &model.subgraphs[number];
    let signature = model.signatures.iter().find(|signature| number > 0 && signature.subgraph as usize == number);
    let signature = signature.map(|signature| signature.name.as_str());
    let entry = (number == 0 || signature.is_some()).then(|| model.entry(signature)).transpose()?;
    Ok(json!({
        "signature": signature,
        "input_names": entry.map(|entry| entry.input_names),
        "inputs": own.inputs,
        "outputs": own.outputs,
        "tensors": own.tensors.iter().map(tensor).collect::<Value>(),
    }))
}

fn tensor(tensor: &TensorInfo) -> Value {
    json!({
        "name": tensor.name,
        "dtype": tensor.unpacked_dtype().ok().map(|dtype| dtype.to_string()),
        "shape": tensor.shape,
        "shape_signature": if tensor.signature.is_empty() { &tensor.shape } else { &tensor.signature },
        "scales": tensor.quantization.scales,
        "zero_points": tensor.quantization.zero_points,
        "quantized_dimension": tensor.quantization.axis,
    })
}
