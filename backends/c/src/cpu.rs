//! The processor as data: schedules read nothing else about it.

use tosac_middle::{Result, bail};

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
    /// Instruction set extensions, as GCC's `-m` options name them.
    pub features: &'static [&'static str],
}

const PORTABLE: Cpu =
    Cpu { name: "portable", lanes: 4, vector_registers: 16, l1_bytes: 32 << 10, l2_bytes: 256 << 10, features: &[] };

/// From least to most capable.
const KNOWN: [Cpu; 3] = [
    PORTABLE,
    Cpu { name: "x86-64-v3", lanes: 8, l2_bytes: 512 << 10, features: &["avx2", "fma"], ..PORTABLE },
    Cpu {
        name: "x86-64-v4",
        lanes: 16,
        vector_registers: 32,
        l2_bytes: 1 << 20,
        features: &["avx2", "fma", "avx512f", "avx512dq", "avx512vl", "avx512bw"],
        ..PORTABLE
    },
];

impl Cpu {
    pub fn from_name(name: &str) -> Result<Self> {
        if name == "native" {
            return Ok(Self::native());
        }
        match KNOWN.into_iter().find(|cpu| cpu.name == name) {
            Some(cpu) => Ok(cpu),
            None => bail!("unknown processor {name:?}: choose native, {}", KNOWN.map(|cpu| cpu.name).join(", ")),
        }
    }

    /// Asks the processor itself, since a C compiler may be older than it.
    pub fn native() -> Self {
        let best = KNOWN.into_iter().rfind(Self::runs_here).unwrap_or(PORTABLE);
        Self { l2_bytes: host::l2_bytes().unwrap_or(best.l2_bytes), ..best }
    }

    /// What one core streams from memory. It has kept pace with the vector width.
    pub fn memory_bytes_per_cycle(&self) -> f64 {
        0.6 * self.lanes as f64
    }

    pub fn runs_here(&self) -> bool {
        self.features.iter().all(|feature| host::has(feature))
    }

    /// For GCC and Clang. Without them the same source compiles to plain loops.
    pub fn compiler_flags(&self) -> Vec<String> {
        self.features.iter().map(|feature| format!("-m{feature}")).collect()
    }
}

#[cfg(target_arch = "x86_64")]
mod host {
    pub fn has(feature: &str) -> bool {
        macro_rules! detect {
            ($($name:tt)*) => { match feature { $($name => is_x86_feature_detected!($name),)* _ => false } };
        }
        detect!("avx2" "fma" "avx512f" "avx512dq" "avx512vl" "avx512bw")
    }

    pub fn l2_bytes() -> Option<usize> {
        const CACHE_LEAF: u32 = 0x8000_0006;
        let kibibytes = std::arch::x86_64::__cpuid(CACHE_LEAF).ecx >> 16;
        (kibibytes >= 128).then_some(kibibytes as usize * 1024)
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod host {
    pub fn has(_feature: &str) -> bool {
        false
    }

    pub fn l2_bytes() -> Option<usize> {
        None
    }
}
