//! The processor as data: schedules read nothing else about it.

use std::collections::BTreeSet;

use tosac_middle::kernel::DotOp;
use tosac_middle::{Result, bail, ensure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The instruction set, as `--cpu` names it. `native` becomes the name of the host's.
    pub name: &'static str,
    /// How many `f32` a vector holds.
    pub lanes: usize,
    pub vector_registers: usize,
    /// One core's data caches.
    pub l1_bytes: usize,
    pub l2_bytes: usize,
    /// The dot product of bytes that is faster than two of 16-bit integers, if there is one.
    pub byte_dot: Option<DotOp>,
    /// Instruction set extensions, as GCC names them.
    pub features: &'static [&'static str],
    /// Whether it has no operating system, and so little memory that saving it comes before speed.
    pub is_microcontroller: bool,
    /// Lesser processors for which a folder holds code too. Schedules ignore them.
    pub fallbacks: CpuSet,
}

/// Some of the processors that have a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuSet(u32);

const PORTABLE: Cpu = Cpu {
    name: "portable",
    lanes: 4,
    vector_registers: 16,
    l1_bytes: 32 << 10,
    l2_bytes: 256 << 10,
    byte_dot: None,
    features: &[],
    is_microcontroller: false,
    fallbacks: CpuSet(0),
};

/// It lists no features, since its code runs anywhere and the firmware's own options choose the instructions.
const CORTEX_M0: Cpu = Cpu { name: "cortex-m0", lanes: 1, is_microcontroller: true, ..PORTABLE };
const CORTEX_M4: Cpu = Cpu { name: "cortex-m4", byte_dot: Some(DotOp::I8), ..CORTEX_M0 };

const AVX512: Cpu = Cpu {
    name: "x86-64-v4",
    lanes: 16,
    vector_registers: 32,
    l2_bytes: 1 << 20,
    byte_dot: Some(DotOp::U8Short),
    features: &["avx2", "fma", "avx512f", "avx512dq", "avx512vl", "avx512bw"],
    ..PORTABLE
};

const NEON: Cpu =
    Cpu { name: "armv8-a", vector_registers: 32, byte_dot: Some(DotOp::I8Short), features: &["neon"], ..PORTABLE };

/// From least to most capable.
const KNOWN: &[Cpu] = &[
    CORTEX_M0,
    CORTEX_M4,
    Cpu { name: "cortex-m7", ..CORTEX_M4 },
    PORTABLE,
    Cpu {
        name: "x86-64-v3",
        lanes: 8,
        l2_bytes: 512 << 10,
        byte_dot: Some(DotOp::U8Short),
        features: &["avx2", "fma", "f16c"],
        ..PORTABLE
    },
    Cpu {
        name: "x86-64-v3-vnni",
        lanes: 8,
        l2_bytes: 1 << 20,
        byte_dot: Some(DotOp::U8),
        features: &["avx2", "fma", "f16c", "avxvnni"],
        ..PORTABLE
    },
    AVX512,
    Cpu {
        name: "x86-64-v4-vnni",
        byte_dot: Some(DotOp::U8),
        features: &["avx2", "fma", "avx512f", "avx512dq", "avx512vl", "avx512bw", "avx512vnni"],
        ..AVX512
    },
    NEON,
    Cpu {
        name: "armv8.2-a+dotprod",
        l1_bytes: 64 << 10,
        byte_dot: Some(DotOp::I8),
        features: &["neon", "dotprod"],
        ..NEON
    },
];

impl Cpu {
    /// One name, or several between commas. Of several, it is the most capable, with the others as its fallbacks.
    pub fn from_name(names: &str) -> Result<Self> {
        let named = names.split(',').map(|name| Self::single(name.trim())).collect::<Result<Vec<_>>>()?;
        let rank = |cpu: &Self| KNOWN.iter().position(|known| known.name == cpu.name).unwrap_or(0);
        let best = named.iter().max_by_key(|cpu| rank(cpu)).cloned().unwrap_or(PORTABLE);
        let others = named.iter().filter(|cpu| cpu.name != best.name).fold(0, |set, cpu| set | 1 << rank(cpu));
        ensure!(
            others == 0 || named.iter().all(|cpu| !cpu.is_microcontroller),
            "a microcontroller cannot be one of several processors: compile a folder for each"
        );
        Ok(Self { fallbacks: CpuSet(others), ..best })
    }

    /// This processor and then each fallback, from most to least capable.
    pub fn variants(&self) -> Vec<Self> {
        let fallbacks = KNOWN.iter().enumerate().rev().filter(|(rank, _)| self.fallbacks.0 >> rank & 1 == 1);
        let own = Self { fallbacks: CpuSet::default(), ..self.clone() };
        [own].into_iter().chain(fallbacks.map(|(_, cpu)| cpu.clone())).collect()
    }

    fn single(name: &str) -> Result<Self> {
        if name == "native" {
            return Ok(Self::native());
        }
        match KNOWN.iter().find(|cpu| cpu.name == name) {
            Some(cpu) => Ok(cpu.clone()),
            None => bail!(
                "unknown processor {name:?}: choose native, {}",
                KNOWN.iter().map(|cpu| cpu.name).collect::<Vec<_>>().join(", ")
            ),
        }
    }

    /// Asks the processor itself, since a C compiler may be older than it.
    pub fn native() -> Self {
        let best = KNOWN.iter().rfind(|cpu| cpu.runs_here()).cloned().unwrap_or(PORTABLE);
        Self { l2_bytes: host::l2_bytes().unwrap_or(best.l2_bytes), ..best }
    }

    /// What one core streams from memory. It has kept pace with the vector width.
    pub fn memory_bytes_per_cycle(&self) -> f64 {
        0.6 * self.lanes as f64
    }

    pub fn runs_here(&self) -> bool {
        self.features.iter().all(|feature| host::has(feature))
    }

    /// Whether this machine's C compiler can be expected to take [`Self::compiler_flags`].
    pub fn has_host_architecture(&self) -> bool {
        std::env::consts::ARCH == if self.features.contains(&"neon") { "aarch64" } else { "x86_64" }
    }

    /// For GCC and Clang. Without them the same source compiles to plain loops.
    pub fn compiler_flags(&self) -> Vec<String> {
        let flag = |&feature| match feature {
            "neon" => None,
            "dotprod" => Some(format!("-march={}", self.name)),
            _ => Some(format!("-m{feature}")),
        };
        self.features.iter().filter_map(flag).collect()
    }

    /// MSVC has one option for each vector width, and defines no macro for the extensions that come with it.
    pub fn msvc_flags(&self) -> Vec<String> {
        let width = [("avx512f", "/arch:AVX512"), ("avx2", "/arch:AVX2")];
        let Some((_, width)) = width.iter().find(|(feature, _)| self.features.contains(feature)) else {
            return Vec::new();
        };
        let unnamed = ["fma", "f16c", "avxvnni", "avx512vnni"].into_iter().filter(|own| self.features.contains(own));
        [width.to_string()].into_iter().chain(unnamed.map(|feature| format!("/D{}", feature_macro(feature)))).collect()
    }
}

/// Every feature of a known processor, once.
pub fn all_features() -> impl Iterator<Item = &'static str> {
    let features = KNOWN.iter().flat_map(|cpu| cpu.features.iter().copied());
    features.collect::<BTreeSet<_>>().into_iter()
}

/// What a C compiler defines where it may use a feature.
pub fn feature_macro(feature: &str) -> String {
    match feature {
        "neon" => "__ARM_NEON".into(),
        "dotprod" => "__ARM_FEATURE_DOTPROD".into(),
        _ => format!("__{}__", feature.to_ascii_uppercase()),
    }
}

#[cfg(target_arch = "x86_64")]
mod host {
    pub fn has(feature: &str) -> bool {
        macro_rules! detect {
            ($($name:tt)*) => { match feature { $($name => is_x86_feature_detected!($name),)* _ => false } };
        }
        detect!("avx2" "fma" "f16c" "avxvnni" "avx512f" "avx512dq" "avx512vl" "avx512bw" "avx512vnni")
    }

    pub fn l2_bytes() -> Option<usize> {
        const CACHE_LEAF: u32 = 0x8000_0006;
        let kibibytes = std::arch::x86_64::__cpuid(CACHE_LEAF).ecx >> 16;
        (kibibytes >= 128).then_some(kibibytes as usize * 1024)
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod host {
    #[cfg(target_arch = "aarch64")]
    pub fn has(feature: &str) -> bool {
        feature == "neon" || (feature == "dotprod" && std::arch::is_aarch64_feature_detected!("dotprod"))
    }

    #[cfg(not(target_arch = "aarch64"))]
    pub fn has(_feature: &str) -> bool {
        false
    }

    pub fn l2_bytes() -> Option<usize> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_ordered_by_capability() {
        let cpu = Cpu::from_name("x86-64-v3, portable,x86-64-v4,portable").unwrap();
        let expected = ["x86-64-v4", "x86-64-v3", "portable"].map(|name| Cpu::from_name(name).unwrap());
        assert_eq!(cpu.variants(), expected);
        for wrong in ["", "portable,", "cortex-m4,portable", "cortex-m0,cortex-m4"] {
            assert!(Cpu::from_name(wrong).is_err(), "{wrong}");
        }
    }
}
