//! Prints kernels as C99, over a thin vector layer.

mod index;
mod kernel;
mod scalar;
mod vector;

pub use kernel::kernel;

use crate::Cpu;

/// What the text of [`kernel`] calls. Without the processor's compiler flags, vectors become plain loops.
pub fn prelude(cpu: &Cpu) -> String {
    let plain = include_str!("support/plain.h");
    let intrinsics = match cpu.features {
        features if features.contains(&"avx512f") => {
            Some(("defined(__AVX512F__) && defined(__AVX512DQ__)", include_str!("support/avx512.h")))
        }
        features if features.contains(&"avx2") => {
            Some(("defined(__AVX2__) && defined(__FMA__)", include_str!("support/avx2.h")))
        }
        _ => None,
    };
    let vectors = intrinsics
        .map_or(plain.into(), |(available, layer)| format!("#if {available}\n{layer}\n#else\n{plain}#endif\n"));
    let (scalars, derived) = (include_str!("support/scalar.h"), include_str!("support/derived.h"));
    format!("#define TOSAC_LANES {}\n\n{}\n{scalars}\n{vectors}\n{derived}", cpu.lanes, include_str!("support/index.h"))
}
