//! Reads a TFLite file.

pub mod entry;
pub mod flexbuffer;
mod opcodes;
pub mod options;
pub mod schema;
mod sparse;
pub mod tensors;

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;
use schema::{Buffer, Model, Subgraph, TensorInfo};
use tosac_frontend::file::{self, ExternalData};
use tosac_frontend::flatbuffer::attach;
use tosac_middle::limits::quoted;
use tosac_middle::{Result, ensure, error};

const DAMAGED: &str = "the TFLite file is truncated or damaged";

pub fn read(path: &Path) -> Result<Model> {
    let model = decode(file::map(path)?).and_then(|model| attach_external(model, &ExternalData::beside(path)));
    model.map_err(|cause| cause.within(path.display()).or_kind(tosac_middle::ErrorKind::ModelFile))
}

/// Every index of a tensor, a buffer or an operator code in the result is in range.
pub fn decode(file: Bytes) -> Result<Model> {
    ensure!(file.get(4..8) == Some(b"TFL3"), "not a TFLite model: the file lacks the identifier TFL3");
    let damaged = || error!("{DAMAGED}");
    let mut model: Model = tosac_frontend::flatbuffer::decode(&file, 0).map_err(|_| damaged())?;
    ensure!(model.version == 3, "the file has schema version {}, and only version 3 is supported", model.version);
    ensure!(!model.subgraphs.is_empty(), "the model has no subgraph");
    let buffers = model.buffers.iter_mut().map(|buffer| (&mut buffer.data, buffer.offset, buffer.size));
    let operators = model.subgraphs.iter_mut().flat_map(|subgraph| &mut subgraph.operators);
    let options = operators.map(|own| (&mut own.custom_options, own.custom_offset, own.custom_size));
    attach(&file, buffers.chain(options)).ok_or_else(damaged)?;
    let in_range = model.subgraphs.iter().all(|subgraph| indices_are_in_range(&model, subgraph));
    ensure!(in_range, "{DAMAGED}: it refers to a tensor, a buffer or an operator code that it lacks");
    Ok(model)
}

/// Gives each tensor that is kept in another file a buffer like any other.
fn attach_external(mut model: Model, files: &ExternalData) -> Result<Model> {
    let by_id: HashMap<_, _> = model.external_buffers.iter().map(|buffer| (buffer.id, buffer)).collect();
    // Buffer 0 stands for no data.
    model.buffers.resize_with(model.buffers.len().max(1), Buffer::default);
    let tensors = model.subgraphs.iter_mut().flat_map(|subgraph| &mut subgraph.tensors);
    for tensor in tensors.filter(|tensor| tensor.external_buffer != 0) {
        let (name, buffer) = (&tensor.name, by_id.get(&tensor.external_buffer));
        let found = buffer.and_then(|buffer| Some((buffer, model.external_files.get(buffer.file as usize)?)));
        let (buffer, file) =
            found.ok_or_else(|| error!("{DAMAGED}: it does not say which file holds tensor {name:?}"))?;
        let packing = buffer.packing.as_str();
        ensure!(matches!(packing, "" | "unpacked"), "tensor {name:?} is packed as {packing:?}, which is not supported");
        let data = files.read(&file.path, buffer.offset as usize, Some(buffer.length as usize));
        let data = data.map_err(|cause| cause.within(format_args!("tensor {name:?}")))?;
        tensor.buffer = model.buffers.len() as u32;
        model.buffers.push(Buffer { data, ..Buffer::default() });
    }
    Ok(model)
}

fn indices_are_in_range(model: &Model, subgraph: &Subgraph) -> bool {
    let is_tensor = |&index: &i32| usize::try_from(index).is_ok_and(|index| index < subgraph.tensors.len());
    subgraph.inputs.iter().chain(&subgraph.outputs).all(is_tensor)
        && subgraph.tensors.iter().all(|tensor| tensor.buffer == 0 || (tensor.buffer as usize) < model.buffers.len())
        && subgraph.operators.iter().all(|operator| {
            (operator.code as usize) < model.operator_codes.len()
                && operator.inputs.iter().all(|index| *index == -1 || is_tensor(index))
                && operator.outputs.iter().all(is_tensor)
        })
}

impl Subgraph {
    pub fn tensor(&self, index: i32) -> &TensorInfo {
        &self.tensors[index as usize]
    }

    /// Operators have no names, so one goes by its first result's, or else by its position.
    pub fn operator_name(&self, position: usize) -> String {
        let result = self.operators[position].outputs.first().map(|&index| &self.tensor(index).name);
        result.filter(|name| !name.is_empty()).map_or_else(|| format!("#{position}"), |name| quoted(name))
    }
}
