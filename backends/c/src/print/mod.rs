//! Prints kernels as C99, over a thin vector layer.

mod code;
mod index;
mod inline;
mod kernel;
mod names;
mod saturation;
mod scalar;
mod vector;

pub use kernel::kernel;
pub(crate) use kernel::kernel_unless_printed;

use tosac_cpu::Header;

use crate::Cpu;

/// What the text of [`kernel`] calls, but for `math.h`. Without the processor's compiler flags, vectors become plain loops.
pub fn prelude(cpu: &Cpu) -> String {
    let (index, scalars, dots) =
        (include_str!("support/index.h"), include_str!("support/scalar.h"), include_str!("support/dot.h"));
    let plain = include_str!("support/plain.h");
    let (saturate, dsp) = (include_str!("support/saturate.h"), include_str!("support/dsp.h"));
    let intrinsics = match cpu.isa.header {
        Header::Dsp => {
            return format!("{index}\n{scalars}\n{saturate}\n{dots}\n{dsp}");
        }
        Header::Helium => {
            let available = "defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && defined(__ARMEL__)";
            let (helium, derived) = (include_str!("support/helium.h"), include_str!("support/derived.h"));
            let layers = format!("{dots}\n{dsp}\n#if {available}\n{helium}#else\n#include <math.h>\n{plain}#endif\n");
            return format!("#define TOSAC_LANES 4\n\n{index}\n{scalars}\n{saturate}\n{layers}\n{derived}");
        }
        Header::Avx512 => Some((
            "defined(__AVX512DQ__) && defined(__AVX512BW__) && defined(__AVX512VL__)",
            include_str!("support/avx512.h"),
        )),
        Header::Avx2 => {
            Some(("defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)", include_str!("support/avx2.h")))
        }
        Header::Neon => Some((
            "defined(_M_ARM64) || (defined(__ARM_NEON) && defined(__ARM_FEATURE_FMA) && !defined(__ARM_BIG_ENDIAN))",
            concat!(include_str!("support/neon_base.h"), "\n", include_str!("support/neon.h")),
        )),
        Header::Wasm => Some(("defined(__wasm_simd128__) && defined(__clang__)", include_str!("support/wasm.h"))),
        Header::Plain => None,
    };
    let vectors = intrinsics
        .map_or(plain.into(), |(available, layer)| format!("#if {available}\n{layer}\n#else\n{plain}#endif\n"));
    let derived = include_str!("support/derived.h");
    let narrow = if has_narrow_layer(cpu) { include_str!("support/narrow.h") } else { "" };
    format!("#define TOSAC_LANES {}\n\n{index}\n{scalars}\n{dots}\n{vectors}\n{derived}{narrow}", cpu.lanes())
}

/// Whether kernels may call what `narrow.h` lists.
fn has_narrow_layer(cpu: &Cpu) -> bool {
    matches!(cpu.isa.header, Header::Neon | Header::Wasm)
}
