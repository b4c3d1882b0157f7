//! The TOSA graph that every frontend produces.

mod arithmetic;
mod attention;
mod build;
mod cut;
mod float64;
mod footprint;
mod graph;
mod infer;
mod interpret;
mod op;
pub mod ops;
mod options;
mod passes;
mod random_state;
pub mod rounding;
#[cfg(test)]
mod tests;
mod text;
mod verify;
mod visit;

pub use crate::limits::{MAX_ELEMENTS, MAX_RANK};
pub use attention::{NanRows, ScoreStep};
pub use build::*;
pub use cut::Cuts;
pub use float64::Disturbance;
pub use graph::{Check, Graph, Module, Node, PortQuantization, State, Value};
pub use interpret::Interpreter;
pub use op::*;
pub use ops::{
    Activation, Bounded, Cell, CellKind, Convolution, Coordinates, Coupling, Destination, GateNorm, Gru, Interpolation,
    Loop, LoopResult, Lstm, Masking, Multiplier, PadMode, Padding, Pool, Projection, Quantized, Ragged, ResizedAxis,
    Resizing, Rounding, Scale, Sequence, Step, Suppression, Unique,
};
pub use options::{Binding, DimName, DimRange, ImportOptions};
pub use passes::{PASSES, Pass, decompose, expand_composites, optimize, with_last_position};
pub use random_state::{RANDOM_STATE, seed_in};
pub use text::parse;
pub use tosac_manifest::{Normalization, PortMetadata};
pub use verify::verify;
