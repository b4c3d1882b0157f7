//! Seeded random models on both targets, against the interpreter.

mod awkward;
mod bounded;
mod draw;
mod generator;
mod graphs;
mod long_axes;
mod masks;
mod math;
mod networks;
mod operators;
mod oracle;
