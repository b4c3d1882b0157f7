//! The text form of a module.
//!
//! ```text
//! symbol n from 0 to 64
//! inputs ["x"] outputs ["y"]
//! state "total" = f32[1] {0.0}
//! graph(%0: f32[n], %1: f32[1]) {
//!   check n - 1 >= 0 "x is empty"
//!   %2: f32[1] = reduce(%0) op=sum axis=0 from "ReduceSum"
//!   %3: f32[1] = add(%2, %1)
//!   return(%3, %3)
//! }
//! ```
//!
//! A node's regions follow its operands, each as a `graph`. When text is read, a value may have any word for
//! its name, and a node's result types and origin may be left out.

mod attributes;
mod parse;
mod print;

pub use parse::parse;
