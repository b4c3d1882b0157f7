//! Runs a folder that tosac compiled for Vulkan, without the compiler.
//!
//! The Vulkan loader is opened at run time, so a program that links this crate starts without one.

mod barriers;
mod buffer;
mod capabilities;
mod context;
mod device;
mod executor;
mod loader;
mod memory;
mod model;
mod pipeline;
mod recording;
mod timer;

pub use device::{DeviceInfo, devices, native_gpu};
pub use model::Model;
pub use tosac_manifest::vulkan::DeviceKind;
