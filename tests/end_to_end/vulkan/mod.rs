//! What is particular to the Vulkan target. The validation layer is on, and a finding fails the call.

mod batches;
mod devices;
mod driver;
mod embedding;
mod emulation;
mod gpu_grids;
mod gpu_scans;
mod gpu_schedules;
mod gpu_weights;
pub mod harness;
mod large_tensors;
mod precision;
mod quirks;
mod residual;
mod runtime;
mod schedules;
mod shaders;
mod software;
