//! The linalg IR: each tensor as a function of its indices.
//!
//! Fusion is substitution of one such function into another, so one mechanism serves every operator.

mod attention;
mod body;
mod fuse;
mod ir;
mod lower;
mod parse;
mod pools;
mod print;
mod signs;
mod split;
#[cfg(test)]
mod tests;
mod verify;

pub use attention::{Attention, Mask, find_key_ranges, flag_infinite_masks};
pub use body::{Body, BodyBuilder, Factor, Load, Node, NodeId, Product};
pub(crate) use fuse::is_windowed;
pub use fuse::{FusionPolicy, fuse};
pub use ir::*;
pub use lower::lower;
pub use parse::parse;
pub use pools::sum_rows_first;
pub use signs::quantize_to;
pub(crate) use split::find_split;

/// A change to a function that keeps its meaning, with its name.
pub type Pass = (&'static str, fn(&mut Function));
