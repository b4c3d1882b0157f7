//! Refuses code for instructions that this processor lacks, before it can crash on one.

use tosac_manifest::{Build, Error, Result};

pub(super) fn check(build: &Build) -> Result<()> {
    let features = build.flags.iter().filter(|flag| !flag.contains('=')).filter_map(|flag| flag.strip_prefix("-m"));
    let missing: Vec<&str> = features.filter(|feature| !is_present(feature)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error(format!(
        "the folder was compiled for {}, and this processor lacks {}: compile it here, or with --cpu portable",
        build.cpu,
        missing.join(", ")
    )))
}

/// By the name that C compilers use. One that this release does not know counts as missing.
#[cfg(target_arch = "x86_64")]
fn is_present(feature: &str) -> bool {
    macro_rules! detect {
        ($($name:tt)*) => { match feature { $($name => is_x86_feature_detected!($name),)* _ => false } };
    }
    detect!("avx" "avx2" "fma" "f16c" "bmi2" "avxvnni" "avx512f" "avx512bw" "avx512dq" "avx512vl" "avx512vnni")
}

#[cfg(not(target_arch = "x86_64"))]
fn is_present(_: &str) -> bool {
    false
}
