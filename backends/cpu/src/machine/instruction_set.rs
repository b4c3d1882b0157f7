//! What code may use. Its text goes into C and commands, so it is built in, and a description can only name it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String")]
pub struct InstructionSet {
    /// As `--cpu` and manifests spell it.
    pub name: &'static str,
    /// Another set, whose folders also get code for this one if that is faster. `--cpu` does not take its own name.
    pub extends: Option<&'static str>,
    /// How many `f32` a vector holds.
    pub lanes: usize,
    pub vector_registers: usize,
    /// Whether a multiplication can take one lane of a register for all, so that one load serves several steps.
    #[serde(default)]
    pub multiplies_by_lane: bool,
    /// Whether vectors of four lanes can be zipped, and their dot products are fast enough to pay for that.
    #[serde(default)]
    pub zips: bool,
    /// Whether a shift is one instruction only with one count for all lanes.
    #[serde(default)]
    pub shifts_lanes_alike: bool,
    /// Whether its compilers load all that a straight run of code reads before they use any of it.
    #[serde(default)]
    pub spills_when_unrolled: bool,
    pub header: Header,
    /// As Rust names it. Code without one runs anywhere, and the user's own options choose the instructions.
    pub architecture: Option<&'static str>,
    /// Extensions as GCC names them, each with what a C compiler defines where it may use it.
    #[serde(default)]
    pub features: BTreeMap<&'static str, &'static str>,
    /// For GCC and Clang. Without them the same source compiles to plain loops.
    #[serde(default)]
    pub flags: Vec<String>,
    /// MSVC has one option for each vector width, and defines no macro for the extensions that come with it.
    #[serde(default)]
    pub msvc_flags: Vec<String>,
}

/// The C header that spells its operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Header {
    /// No vectors, but the saturations and packed integers of a Cortex-M.
    Dsp,
    /// Those, and vectors of integers.
    Helium,
    Plain,
    Avx2,
    Avx512,
    Neon,
    Wasm,
}

impl From<InstructionSet> for String {
    fn from(set: InstructionSet) -> Self {
        set.name.into()
    }
}
