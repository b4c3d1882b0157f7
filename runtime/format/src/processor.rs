//! What this machine's processor can run.

use crate::BuildVariant;

/// Whether it has an instruction set extension, as GCC names it.
pub fn has(feature: &str) -> bool {
    #[cfg(target_arch = "x86_64")]
    macro_rules! detect {
        ($($name:tt)*) => { $(feature == $name && is_x86_feature_detected!($name))||* };
    }
    #[cfg(target_arch = "x86_64")]
    return detect!("avx2" "fma" "f16c" "avxvnni" "avx512f" "avx512dq" "avx512vl" "avx512bw" "avx512vnni");
    #[cfg(target_arch = "aarch64")]
    return feature == "neon"
        || (feature == "dotprod" && std::arch::is_aarch64_feature_detected!("dotprod"))
        || (feature == "fp16" && std::arch::is_aarch64_feature_detected!("fp16"))
        || (feature == "i8mm" && std::arch::is_aarch64_feature_detected!("i8mm"));
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    return feature.is_empty();
}

/// Whether it has all that a variant's options turn on, such as `-mavx2` or `-march=armv8.2-a+dotprod`.
pub fn runs(variant: &BuildVariant) -> bool {
    let takes = |flag: &String| match flag.strip_prefix("-march=") {
        Some(architecture) => has("neon") && architecture.split('+').skip(1).all(has),
        None => flag.strip_prefix("-m").is_some_and(has),
    };
    // NEON needs no option.
    (has("neon") || !variant.cpu.starts_with("arm")) && variant.flags.iter().all(takes)
}

/// The architecture whose C compilers take a variant's option.
pub fn architecture_of(flag: &str) -> &'static str {
    match flag.split_once('=') {
        Some(("-march", name)) if name.starts_with("armv8") => "aarch64",
        Some(_) => "arm",
        None => "x86_64",
    }
}
