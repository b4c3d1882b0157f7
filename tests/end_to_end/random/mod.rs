//! Seeded random models on both targets, against the interpreter.

mod generator;
mod graphs;
mod math;
mod networks;
mod operators;
