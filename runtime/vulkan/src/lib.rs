//! Runs a folder that tosac compiled for Vulkan, without the compiler.
//!
//! [`Model::load`] opens a device of its own, and [`Instance::run`] takes and gives tensors in host memory:
//!
//! ```no_run
//! use tosac_vulkan::{DType, Instance, Model, TensorView};
//!
//! let pixels = [0; 4 * 16 * 16];
//! let mut model = Model::load("out".as_ref())?;
//! model.run(&[TensorView { dtype: DType::F32, shape: &[1, 16, 16], bytes: &pixels }])?;
//! let probabilities = model.output(0).expect("the model has an output").bytes;
//! # Ok::<(), tosac_vulkan::Error>(())
//! ```
//!
//! An application that uses Vulkan itself makes its device with a folder's [`Requirements`], and hands it to
//! [`Model::load_on`]. [`Model::prepare`] and [`Model::record`] then put a call into its command buffer, between its
//! own buffers.
//!
//! The Vulkan loader is opened at run time, so a program that links this crate starts without one.

mod application;
mod barriers;
mod bindings;
mod buffer;
mod capabilities;
mod commands;
mod context;
mod device;
mod enabled;
mod executor;
mod folder;
mod grid;
mod heaps;
mod launch;
mod layout;
mod loader;
mod memory;
mod model;
mod pacing;
mod pipeline;
mod pipeline_cache;
mod prepared;
mod queue;
mod quirks;
mod reports;
mod staging;
mod timer;

pub use application::{ApplicationDevice, Requirements};
pub use ash;
pub use device::{DeviceInfo, choose_device, devices, native_gpu};
pub use model::{Model, Options};
pub use prepared::{BufferRange, PreparedCall};
pub use tosac_manifest::vulkan::DeviceKind;
pub use tosac_manifest::{DType, DType as ElementType, Error, ErrorKind, Instance, Manifest, Result, TensorView};
