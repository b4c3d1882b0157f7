//! The processor as data: schedules read nothing else about it.

mod costs;
mod description;
mod instruction_set;

use std::path::Path;

pub use costs::{Costs, Multiply};
pub use description::all_features;
use description::instruction_sets;
pub use instruction_set::{Header, InstructionSet};
use serde::{Deserialize, Serialize};
use tosac_middle::kernel::DotOp;
use tosac_middle::tosa::rounding::Rates;
use tosac_middle::{DType, Result, ensure};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cpu {
    #[serde(rename = "instruction_set", deserialize_with = "description::by_name")]
    pub isa: &'static InstructionSet,
    pub platform: Platform,
    pub aim: Aim,
    /// One core's data caches.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// Of floats, of 16-bit integers, and then of bytes, of float16 and of matrices of bytes where those are fast.
    pub multiplies: Vec<Multiply>,
    pub costs: Costs,
    /// Lesser processors for which a folder holds code too. Schedules ignore them.
    #[serde(skip)]
    pub fallbacks: Vec<Cpu>,
    /// Whether schedules may be only as accurate as float16.
    #[serde(skip)]
    pub may_round: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Platform {
    Hosted,
    /// There are no threads and no files.
    BareMetal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aim {
    Speed,
    LeastRam,
}

impl Cpu {
    /// What [`Self::from_name`] takes, or else the path of a description in JSON.
    pub fn from_name_or_file(text: &str) -> Result<Self> {
        Self::from_name(text).or_else(|cause| match Path::new(text) {
            path if path.is_file() => description::read(path),
            _ => Err(cause),
        })
    }

    /// One name, or several between commas. Of several, it is the most capable, with the others as its fallbacks.
    pub fn from_name(names: &str) -> Result<Self> {
        let single =
            |name| if name == "native" { Ok(Self::native()) } else { description::changed(name, <_>::default()) };
        let mut named = names.split(',').map(str::trim).map(single).collect::<Result<Vec<_>>>()?;
        named.sort_by_key(|cpu| instruction_sets().position(|set| set == cpu.isa));
        named.reverse();
        named.dedup_by_key(|cpu| cpu.isa);
        ensure!(
            named.len() == 1 || named.iter().all(|cpu| cpu.platform == Platform::Hosted && !cpu.is_webassembly()),
            "WebAssembly or a microcontroller cannot be one of several processors: compile a folder for each"
        );
        let best = named.remove(0);
        // `native` may be among them, and what it adds to its instruction set is true only of the best.
        let fallbacks = named.iter().map(|cpu| Self::from_name(cpu.isa.name)).collect::<Result<_>>()?;
        Ok(Self { fallbacks, ..best })
    }

    /// This processor and then each fallback, from most to least capable; or else the sets that extend it.
    pub fn variants(&self) -> Vec<Self> {
        let variant = |own: Self| Self { fallbacks: Vec::new(), may_round: self.may_round, ..own };
        [self].into_iter().chain(&self.fallbacks).cloned().chain(description::extensions(self)).map(variant).collect()
    }

    /// Asks the processor itself, since a C compiler may be older than it.
    pub fn native() -> Self {
        let known = instruction_sets().filter_map(|set| Self::from_name(set.name).ok());
        let best = known.rev().find(Self::runs_here).expect("portable code runs anywhere");
        Self { l2_bytes: native_l2_bytes().unwrap_or(best.l2_bytes), ..best }
    }

    pub fn lanes(&self) -> usize {
        self.isa.lanes
    }

    /// How many elements of a type are worth taking at once.
    pub(crate) fn lanes_for(&self, dtype: DType) -> usize {
        if dtype.bytes() <= 4 { self.lanes() } else { 1 }
    }

    /// The cycles of some bytes, given those of a vector.
    pub(crate) fn cycles_of(&self, bytes: f64, per_vector: f64) -> f64 {
        bytes / (4 * self.lanes()) as f64 * per_vector
    }

    /// The dot product of bytes that is faster than two of 16-bit integers, if there is one.
    pub(crate) fn byte_dot(&self) -> Option<DotOp> {
        self.multiplies.iter().filter_map(Multiply::dot).find(|dot| dot.parts() == 4)
    }

    pub(crate) fn has_dot(&self, dot: DotOp) -> bool {
        self.multiplies.iter().any(|own| own.dot() == Some(dot))
    }

    /// How many steps of a tile one load of a row serves, with this dot product or else with floats.
    pub(crate) fn steps_per_load(&self, dot: Option<DotOp>) -> usize {
        if self.isa.multiplies_by_lane && matches!(dot, None | Some(DotOp::I8 | DotOp::I8Square)) {
            self.lanes()
        } else {
            1
        }
    }

    /// Those of a dot product, or else of a multiply-add of floats.
    pub(crate) fn multiply_cycles(&self, dot: Option<DotOp>) -> f64 {
        self.multiplies.iter().find(|own| own.dot() == dot).map_or(self.costs.operation, |own| own.cycles)
    }

    pub fn rates(&self) -> Rates {
        // Without VNNI, a product and its sum are two instructions, and those of bytes three.
        let (shorts, bytes) = match self.byte_dot() {
            Some(DotOp::U8) => (2.0, 4.0),
            Some(DotOp::U8Short) => (1.5, 2.0),
            Some(DotOp::I8) => (1.0, 4.0),
            _ => (1.0, 1.0),
        };
        // Each short block of float16 is widened and scaled.
        let (short, shorts) = if self.has_dot(DotOp::F16) { (DType::F16, 1.5) } else { (DType::I16, shorts) };
        let (lanes, costs) = (self.lanes() as f64, &self.costs);
        let floats = lanes / self.multiply_cycles(None);
        Rates {
            floats,
            shorts: floats * shorts,
            bytes: floats * bytes,
            short,
            elements: lanes / costs.operation,
            streamed_bytes: costs.l3_byte.recip(),
        }
    }

    pub fn is_webassembly(&self) -> bool {
        self.isa.header == Header::Wasm
    }

    pub fn runs_here(&self) -> bool {
        self.isa.features.keys().all(|feature| tosac_manifest::processor::has(feature))
    }
}

#[cfg(target_arch = "x86_64")]
fn native_l2_bytes() -> Option<usize> {
    const CACHE_LEAF: u32 = 0x8000_0006;
    let kibibytes = std::arch::x86_64::__cpuid(CACHE_LEAF).ecx >> 16;
    (kibibytes >= 128).then_some(kibibytes as usize * 1024)
}

#[cfg(not(target_arch = "x86_64"))]
fn native_l2_bytes() -> Option<usize> {
    None
}
