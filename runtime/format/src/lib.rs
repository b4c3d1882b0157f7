//! What a compiled folder says about itself, and the interface of a loaded model.
//!
//! This crate does not depend on the compiler, so that running a folder does not pull the compiler in.

mod arena;
mod folder;
mod instance;
mod manifest;
mod name;
mod size;
mod solve;
pub mod vulkan;

pub use arena::{ArenaLayout, ArenaOffsets, Place};
pub use folder::files_under;
pub use instance::{Instance, TensorView};
pub use manifest::*;
pub use name::{LONGEST_CHARACTERS, Name, identifier};
pub use size::{Operation, Size, Sizes};

/// Why a folder or a call was refused, as a message for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T, E = Error> = std::result::Result<T, E>;
