//! Writes a program as a folder of SPIR-V shaders for `tosac-vulkan` to run.

mod backend;
mod folder;
mod shader;

pub use backend::Vulkan;
pub use shader::Shader;
pub use tosac_manifest::vulkan::{DeviceKind, Feature, Gpu};
