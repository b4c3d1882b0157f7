//! Reads and writes TOSA flatbuffers.

mod export;
mod import;
mod operators;
mod schema;
#[cfg(test)]
mod tests;
mod types;

use std::path::Path;

use tosac_middle::Result;
use tosac_middle::tosa::{Declaration, ImportOptions, Module, Obstacles, Outline};

pub use export::{export, is_exported};

/// What a file holds in its second four bytes.
const IDENTIFIER: &str = "TOSA";

/// Reads a model. Its weights stay in the mapped file, which must not change while they are in use.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Module> {
    import::import(&read(path)?, options)
}

/// What a model says of its inputs, without importing its operators.
pub fn declaration(path: &Path) -> Result<Declaration> {
    Ok(Declaration { inputs: import::declared_inputs(&read(path)?)?, ..Declaration::default() })
}

pub fn outline(path: &Path) -> Result<Outline> {
    import::outline(&read(path)?)
}

/// Every refusal of a model. Fails only for a file that is past reading.
pub fn obstacles(path: &Path, options: &ImportOptions) -> Result<Obstacles> {
    import::obstacles(&read(path)?, options)
}

fn read(path: &Path) -> Result<schema::File> {
    schema::decode(&tosac_middle::file::map(path)?).map_err(|cause| cause.within(path.display()))
}
