//! An ahead-of-time compiler from ONNX, TFLite and TOSA models to C and Vulkan.
//!
//! [`import`] reads a model. A [`Compiler`] writes it as a self-contained folder, which [`Model::load`] runs, or
//! prepares it to run at once:
//!
//! ```
//! use std::path::Path;
//!
//! use tosac::{Compiler, ImportOptions, Model, Target, Tolerance};
//!
//! let module = tosac::import(Path::new("models/shapes/model.onnx"), &ImportOptions::default())?;
//! let inputs = [tosac::read_tensor(Path::new("models/shapes/triangle.npy"))?];
//!
//! let outputs = Compiler::new(Target::c("native")?).prepare(module.clone())?.run(&inputs)?;
//! let expected = Model::interpret(module)?.run(&inputs)?;
//! Tolerance::WHOLE_MODEL.compare(&outputs, &expected)?;
//! # Ok::<(), tosac::Error>(())
//! ```
//!
//! Each format (`onnx`, `tflite`, `tosa`) and each target (`c`, `vulkan`) is a cargo feature, as are `pictures`, `tune`
//! and the command, `cli`. All are on by default. A build script needs only one format and one target.

// What only a missing feature would use is left idle. The full build finds code that nothing uses.
#![cfg_attr(not(feature = "cli"), allow(unused))]

/// The result of `$body`, or in a build without the feature a refusal that names it.
macro_rules! with_feature {
    ($feature:literal, $body:expr) => {
        cfg_select! {
            feature = $feature => { $body }
            _ => { Err(crate::lacks_feature($feature)) }
        }
    };
}

// The command names the library as its users do.
#[cfg(feature = "cli")]
extern crate self as tosac;

mod case;
/// The `tosac` command, for its program and for the Python package.
#[cfg(feature = "cli")]
#[doc(hidden)]
#[path = "../cli/commands/mod.rs"]
pub mod commands;
mod compare;
mod compiler;
mod divergence;
mod file_kind;
mod import;
mod input;
pub mod inspect;
mod labels;
mod libraries;
mod model;
mod npy;
mod output_folder;
mod pipeline;
mod profile;
mod quantize;
mod report;
mod sizing;
mod steps;
mod target;
mod tensor_file;
#[cfg(feature = "tune")]
mod tune;
#[cfg(feature = "vulkan")]
mod vulkan;

pub use case::{Case, DataSet};
pub use compare::{Difference, Tolerance};
pub use compiler::Compiler;
pub use divergence::{Divergence, Search};
pub use file_kind::FileKind;
pub use import::{ModelFormat, import};
#[cfg(feature = "pictures")]
pub use input::Picture;
pub use input::{Extent, Fitted, InputFile, InputSpec, Interface, Layout, Npz, PictureOptions};
pub use labels::{Label, Labels};
pub use libraries::cpus_for;
pub use model::{Model, every_core, view};
pub use output_folder::write_file;
pub use pipeline::Stage;
pub use profile::{DispatchProfile, Limits, Profile};
pub use quantize::{Figures, MOST_SAMPLES, Outcome, Sample, read_recipe};
pub use report::Report;
pub use sizing::{Sizes, Sizing};
pub use steps::{split_steps, stack_steps, with_examples};
pub use target::Target;
pub use tensor_file::{TensorFormat, read_tensor, write_outputs, write_tensor};
pub use tosac_cpu::{Cpu, Platform};
pub use tosac_gpu::Precision;
pub use tosac_manifest::vulkan::Gpu;
pub use tosac_manifest::{Library, Manifest, Name, Normalization, PortMetadata, Quantization, TensorView, Triple};
pub use tosac_middle::tosa::rounding::{Bits, Recipe};
pub use tosac_middle::tosa::{Binding, DimName, DimRange, ImportOptions, Module};
pub use tosac_middle::{DType, Error, ErrorKind, Result, Tensor};
#[cfg(feature = "tune")]
pub use tune::{Contest, Machine, Tuning};
#[cfg(feature = "vulkan")]
pub use vulkan::VulkanOptions;

#[cfg(not(feature = "cli"))]
fn lacks_feature(feature: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this build of tosac lacks the cargo feature {feature:?}"))
}
