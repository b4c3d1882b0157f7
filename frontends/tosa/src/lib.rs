//! Reads and writes TOSA flatbuffers.

mod export;
mod import;
mod operators;
mod schema;
#[cfg(test)]
mod tests;
mod types;

use std::path::Path;

use tosac_frontend::{Declaration, Frontend};
use tosac_middle::Result;

pub use export::{export, is_exported};

/// What a file holds in its second four bytes.
const IDENTIFIER: &str = "TOSA";

pub const FRONTEND: Frontend = Frontend {
    name: "tosa",
    import: |path, options| import::import(&read(path)?, options),
    declaration: |path, _| Ok(Declaration { inputs: import::declared_inputs(&read(path)?)?, ..Declaration::default() }),
    outline: |path, _| import::outline(&read(path)?),
    obstacles: |path, options| import::obstacles(&read(path)?, options),
};

fn read(path: &Path) -> Result<schema::File> {
    schema::decode(&tosac_frontend::file::map(path)?)
        .map_err(|cause| cause.within(path.display()).or_kind(tosac_middle::ErrorKind::ModelFile))
}
