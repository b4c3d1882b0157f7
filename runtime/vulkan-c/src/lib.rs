//! The functions of `include/tosac_vk.h`, which states what each asks of its caller.

#![expect(clippy::missing_safety_doc, reason = "the header is the contract")]

mod application;
mod boundary;
mod model;

pub use application::*;
pub use boundary::tosac_vk_error;
pub use model::*;
