//! Computes a model's layers in fewer bits. Unlike the passes, all of this changes results, and so must be asked for.
//!
//! A [`Survey`] lists the layers of an optimised module. [`Statistics`] of their inputs give each its [`Scales`], and a
//! [`Recipe`] then says all that is done to each.

mod bytes;
mod caches;
mod cost;
mod integers;
mod layer;
mod nibbles;
mod recipe;
mod shorts;
mod statistics;
mod survey;
mod tables;
mod undo;

pub use caches::with_half_caches;
pub use cost::Rates;
pub use integers::{float_nodes, with_every_tensor};
pub use recipe::{Bits, Choice, Machine, Recipe, Scales};
pub use shorts::in_shorts;
pub use statistics::Statistics;
pub use survey::{Survey, Surveyed};
pub use undo::without_rounded_inputs;
