//! What the user says about a model's inputs.

use crate::Tensor;

/// The options of every frontend.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// `--signature`: which of a TFLite file's entry points is the model.
    pub signature: Option<String>,
    /// `--shape`: an input's name, and its extents.
    pub shapes: Vec<(String, Vec<usize>)>,
    /// `--dim`.
    pub ranges: Vec<DimRange>,
    /// `--bind`: an input's name, and its value. The input becomes a constant and leaves the interface.
    pub bindings: Vec<(String, Binding)>,
    /// The tensors that one call will be given, with an input's name or else in the model's order. The model
    /// is specialised to their shapes, and to the values of only those that decide a shape or an axis. All of
    /// them stay in the interface.
    pub examples: Vec<(Option<String>, Tensor)>,
    /// The positions in `examples` of those whose values change from call to call. Only their shapes count.
    pub changing_examples: Vec<usize>,
    /// `--state`: an output's name and an input's name, which may each hold one `*`.
    pub states: Vec<(String, String)>,
    /// `--last`: the outputs `[.., S, C]` of which only the last of `S` positions is wanted.
    pub last_positions: Vec<String>,
    /// `--seed`: what an instance draws its random numbers from, until it is given another.
    pub seed: u64,
}

#[derive(Clone, Debug)]
pub enum Binding {
    Tensor(Tensor),
    /// Numbers as typed, one for each element or one for all. They take the input's type and shape.
    Literals(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct DimRange {
    pub dim: DimName,
    pub min: usize,
    /// Inclusive.
    pub max: usize,
}

#[derive(Clone, Debug)]
pub enum DimName {
    /// The name that the model gives the dimension.
    Symbol(String),
    Axis {
        input: String,
        axis: usize,
    },
}
