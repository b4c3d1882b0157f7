//! Imports TFLite models into TOSA.

mod file;
mod importer;
mod node;
mod ops;
mod survey;

use std::collections::BTreeSet;
use std::path::Path;

use tosac_middle::Result;
use tosac_middle::tosa::{ImportOptions, Module};

/// Reads a model. Its weights stay in the mapped file, which must not change while they are in use.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Module> {
    importer::import(&file::read(path)?, options)
}

/// The kinds of operator that a model can run, supported or not. Only a builtin's name has no space.
pub fn operators(path: &Path, signature: Option<&str>) -> Result<BTreeSet<String>> {
    let model = file::read(path)?;
    Ok(survey::reached_operators(&model, model.entry(signature)?.subgraph))
}
