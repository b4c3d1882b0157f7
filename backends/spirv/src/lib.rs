//! Schedules a model for a GPU, and writes it as a folder of SPIR-V shaders for `tosac-vulkan` to run.

mod folder;
mod schedule;
mod shader;

pub use folder::{memory_plan, write_folder, write_variants};
pub use schedule::{Options, Precision, Scheduled, Tunable, fusion_policy, schedule};
pub use shader::Shader;
pub use tosac_manifest::vulkan::{DeviceKind, Feature, Gpu};
