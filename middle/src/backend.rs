//! What the driver needs of a target. A backend only states its parts: the driver runs them, and verifies each result.

use std::collections::BTreeMap;
use std::path::Path;

use tosac_manifest::{Manifest, Name, Quantization};

use crate::Result;
use crate::kernel::{self, Kernel};
use crate::linalg::{self, Function, FusionPolicy};
use crate::program::{MemoryPlan, Program, Usage};
use crate::schedule::{Scheduled, Winners};
use crate::tosa::rounding::Rates;

/// Of the quantized inputs and outputs, by name.
pub type Scales = BTreeMap<String, Quantization>;

/// A target for one machine, and for any lesser ones that a folder holds code for too.
pub trait Backend {
    /// One for each of those machines alone, the best first. All else but [`Self::write`] is about the first.
    fn variants(&self) -> Vec<Box<dyn Backend>>;

    /// Whether a folder should hold more variants than the first, whose program this is.
    fn needs_other_variants(&self, _first: &Program) -> bool {
        true
    }

    /// Such as "C for x86-64-v3".
    fn title(&self) -> String;

    /// Differs wherever the machine's description does, so that winners apply only where they won.
    fn machine(&self) -> String;

    /// For a target on which layers can take [fewer bits](crate::tosa::rounding) than it stores, how fast they are.
    fn rates(&self) -> Option<Rates> {
        None
    }

    /// Whether its scheduler takes non-maximum suppression and scaled products. Otherwise the first becomes a loop,
    /// and the second a product of floats that are not rounded.
    fn takes_composites(&self) -> bool {
        false
    }

    /// How many groups run at once at the least, if the machine's description says.
    fn compute_units(&self) -> Option<u32> {
        None
    }

    /// Whether a vector's shift is fast only with one count for all lanes.
    fn shifts_lanes_alike(&self) -> bool {
        false
    }

    fn fusion_policy(&self) -> FusionPolicy;

    /// What follows fusion, in order.
    fn passes(&self) -> Vec<linalg::Pass>;

    fn schedule(&self, function: &Function, winners: &Winners) -> Result<Scheduled>;

    /// What leaves each kernel with only what the printer takes, in order.
    fn kernel_passes(&self) -> Vec<kernel::Pass<'_>>;

    fn memory_plan(&self, program: &Program) -> Result<MemoryPlan>;

    /// What [`Self::print`] gives.
    fn language(&self) -> &'static str;

    /// A kernel for people to read. Fails if it needs more than the machine has.
    fn print(&self, kernel: &Kernel, name: &str, usage: &Usage) -> Result<String>;

    /// Fills an empty folder from a program for each of the first few variants. The driver writes the manifest.
    fn write(&self, programs: Vec<Program>, name: &Name, scales: &Scales, folder: &Path) -> Result<Manifest>;

    /// A program whose second dispatch only reads memory, and whose third only multiplies and adds.
    fn limits_program(&self) -> Option<Program> {
        None
    }
}
