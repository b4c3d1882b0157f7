//! What the frontends share: their interface, the reading of files, and the listing of refusals.

mod declaration;
pub mod file;
#[cfg(feature = "flatbuffer")]
pub mod flatbuffer;
mod outline;
mod unsupported;

use std::path::Path;

pub use declaration::Declaration;
pub use outline::{Obstacles, Outline, StatedTensor};
use tosac_middle::Result;
use tosac_middle::tosa::{ImportOptions, Module};
pub use unsupported::Unsupported;

/// All that the driver asks of a model format.
pub struct Frontend {
    pub name: &'static str,
    /// The weights stay in the mapped file, which must not change while they are in use.
    pub import: fn(&Path, &ImportOptions) -> Result<Module>,
    pub declaration: fn(&Path, &ImportOptions) -> Result<Declaration>,
    pub outline: fn(&Path, &ImportOptions) -> Result<Outline>,
    /// Fails only for a file that is past reading.
    pub obstacles: fn(&Path, &ImportOptions) -> Result<Obstacles>,
}
