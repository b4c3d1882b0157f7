//! Imports TFLite models into TOSA.

mod description;
mod file;
mod importer;
mod metadata;
mod node;
mod ops;
mod outline;
mod survey;

use std::collections::BTreeSet;
use std::path::Path;

pub use description::describe;
use tosac_frontend::{Declaration, Frontend};
use tosac_middle::Result;
use tosac_middle::tosa::{ImportOptions, Module};

pub const FRONTEND: Frontend = Frontend {
    name: "tflite",
    import,
    declaration: |path, options| declare(path, &file::read(path)?, options.signature.as_deref()),
    outline: |path, options| outline::outline(path, options.signature.as_deref()),
    obstacles: importer::obstacles,
};

/// Reads a model. Its weights stay in the mapped file, which must not change while they are in use.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Module> {
    let model = file::read(path)?;
    let module = importer::import(&model, options)?;
    let Declaration { quantization, metadata, .. } = declare(path, &model, options.signature.as_deref())?;
    Ok(Module { quantization, metadata, ..module })
}

fn declare(path: &Path, model: &file::schema::Model, signature: Option<&str>) -> Result<Declaration> {
    let entry = model.entry(signature)?;
    let subgraph = &model.subgraphs[entry.subgraph];
    let ports = subgraph.inputs.iter().zip(&entry.input_names).chain(subgraph.outputs.iter().zip(&entry.output_names));
    let format = |(&index, name): (&i32, &String)| Some((name.clone(), ops::port_format(subgraph.tensor(index))?));
    Ok(Declaration {
        inputs: importer::declared_inputs(subgraph, &entry.input_names)?,
        quantization: ports.filter_map(format).collect(),
        metadata: metadata::read(&tosac_frontend::file::map(path)?, model, &entry),
    })
}

/// The kinds of operator that a model can run, supported or not. Only a builtin's name has no space.
pub fn operators(path: &Path, signature: Option<&str>) -> Result<BTreeSet<String>> {
    let model = file::read(path)?;
    Ok(survey::reached_operators(&model, model.entry(signature)?.subgraph))
}
