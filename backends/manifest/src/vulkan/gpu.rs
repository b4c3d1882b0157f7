//! A Vulkan device as data: what a compiled model may use, or what one needs.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// Threads in one workgroup.
    pub threads: u32,
    /// Memory that one workgroup shares.
    pub shared_bytes: u32,
    /// Storage buffers that one shader binds.
    pub bindings: u32,
    /// The size of one binding.
    pub binding_bytes: u32,
    pub features: BTreeSet<Feature>,
}

/// What Vulkan 1.1 leaves optional.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Feature {
    Int8,
    Int16,
    Int64,
    Float16,
    Float64,
    /// 8-bit elements in buffers, booleans among them.
    Storage8,
    Storage16,
    /// NaN, infinities and the sign of zero survive optimisation.
    SpecialFloat16,
    SpecialFloat32,
    SpecialFloat64,
    /// Conversions to float16 round to the nearest even value.
    RoundFloat16ToEven,
}

impl Feature {
    /// The name in the Vulkan specification.
    pub fn vulkan_name(self) -> &'static str {
        match self {
            Self::Int8 => "shaderInt8",
            Self::Int16 => "shaderInt16",
            Self::Int64 => "shaderInt64",
            Self::Float16 => "shaderFloat16",
            Self::Float64 => "shaderFloat64",
            Self::Storage8 => "storageBuffer8BitAccess",
            Self::Storage16 => "storageBuffer16BitAccess",
            Self::SpecialFloat16 => "shaderSignedZeroInfNanPreserveFloat16",
            Self::SpecialFloat32 => "shaderSignedZeroInfNanPreserveFloat32",
            Self::SpecialFloat64 => "shaderSignedZeroInfNanPreserveFloat64",
            Self::RoundFloat16ToEven => "shaderRoundingModeRTEFloat16",
        }
    }
}

impl Gpu {
    /// What every Vulkan 1.1 device has.
    pub fn baseline() -> Self {
        Self { threads: 128, shared_bytes: 16 << 10, bindings: 4, binding_bytes: 128 << 20, features: BTreeSet::new() }
    }

    /// Grows to cover `other` too.
    pub fn include(&mut self, other: &Self) {
        self.threads = self.threads.max(other.threads);
        self.shared_bytes = self.shared_bytes.max(other.shared_bytes);
        self.bindings = self.bindings.max(other.bindings);
        self.binding_bytes = self.binding_bytes.max(other.binding_bytes);
        self.features.extend(&other.features);
    }

    /// Lists the parts of `needs` that this device does not meet, if there are any.
    pub fn shortfall(&self, needs: &Self) -> Option<String> {
        let limits = [
            (needs.threads, self.threads, "threads in a workgroup"),
            (needs.shared_bytes, self.shared_bytes, "bytes of shared memory"),
            (needs.bindings, self.bindings, "storage buffers in one shader"),
            (needs.binding_bytes, self.binding_bytes, "bytes in one storage buffer"),
        ];
        let exceeded = limits.into_iter().filter(|(needed, limit, _)| needed > limit);
        let missing: Vec<String> = exceeded
            .map(|(needed, limit, what)| format!("{needed} {what} (the limit is {limit})"))
            .chain(needs.features.difference(&self.features).map(|feature| feature.vulkan_name().to_owned()))
            .collect();
        (!missing.is_empty()).then(|| missing.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortfall_names_each_limit_and_feature() {
        let needs = Gpu { threads: 256, bindings: 4, features: [Feature::Int64].into(), ..Gpu::default() };
        let shortfall = Gpu::baseline().shortfall(&needs);
        assert_eq!(shortfall.unwrap(), "256 threads in a workgroup (the limit is 128), shaderInt64");
        let mut larger = Gpu::baseline();
        larger.include(&needs);
        assert_eq!(larger.shortfall(&needs), None);
    }
}
