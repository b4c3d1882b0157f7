//! What a folder compiled for Vulkan holds besides its manifest and weights.

mod gpu;
mod plan;

pub use gpu::{DeviceKind, Feature, Gpu, MatrixShape, SUBGROUPED_THREADS};
pub use plan::*;
