//! What this processor says about itself.

#[cfg(target_arch = "x86_64")]
pub fn has(feature: &str) -> bool {
    macro_rules! detect {
        ($($name:tt)*) => { match feature { $($name => is_x86_feature_detected!($name),)* _ => false } };
    }
    detect!("avx2" "fma" "f16c" "avxvnni" "avx512f" "avx512dq" "avx512vl" "avx512bw" "avx512vnni")
}

#[cfg(target_arch = "aarch64")]
pub fn has(feature: &str) -> bool {
    feature == "neon" || (feature == "dotprod" && std::arch::is_aarch64_feature_detected!("dotprod"))
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn has(_feature: &str) -> bool {
    false
}

#[cfg(target_arch = "x86_64")]
pub fn l2_bytes() -> Option<usize> {
    const CACHE_LEAF: u32 = 0x8000_0006;
    let kibibytes = std::arch::x86_64::__cpuid(CACHE_LEAF).ecx >> 16;
    (kibibytes >= 128).then_some(kibibytes as usize * 1024)
}

#[cfg(not(target_arch = "x86_64"))]
pub fn l2_bytes() -> Option<usize> {
    None
}
