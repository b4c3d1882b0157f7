//! The TOSA graph that every frontend produces.

mod graph;
mod op;
mod options;

pub use graph::{Check, Graph, Module, Node, State, Value};
pub use op::*;
pub use options::{Binding, DimName, DimRange, ImportOptions};
