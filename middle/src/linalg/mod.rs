//! The linalg IR: each tensor as a function of its indices.
//!
//! Fusion is substitution of one such function into another, so one mechanism serves every operator.

mod body;
mod fuse;
mod ir;
mod lower;
mod parse;
mod print;
mod split;
#[cfg(test)]
mod tests;
mod verify;

pub use body::{Body, BodyBuilder, Factor, Load, Node, NodeId, Product};
pub use fuse::{FusionPolicy, fuse};
pub use ir::*;
pub use lower::lower;
pub use parse::parse;
pub(crate) use split::find_split;
