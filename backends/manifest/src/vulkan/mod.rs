//! What a folder compiled for Vulkan holds besides its manifest and weights.

mod gpu;
mod plan;

pub use gpu::{Feature, Gpu};
pub use plan::*;
