//! A Vulkan device as data: what a compiled model may use, or what one needs.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::{DType, Result, error};

/// The most threads in a workgroup whose subgroups have a fixed size.
pub const SUBGROUPED_THREADS: u32 = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// Chooses among schedules. A folder needs no kind.
    #[serde(default)]
    pub kind: DeviceKind,
    /// Multiprocessors, compute units or shader cores, where the driver says. A folder needs no number of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compute_units: Option<u32>,
    /// Threads in one workgroup.
    pub threads: u32,
    /// Memory that one workgroup shares.
    pub shared_bytes: u32,
    /// Storage buffers that one shader binds.
    pub bindings: u32,
    /// The size of one binding.
    pub binding_bytes: u32,
    pub features: BTreeSet<Feature>,
    /// The sizes that a pipeline's subgroups are sure to have, and to be full at, if it asks.
    #[serde(default)]
    pub subgroup_sizes: BTreeSet<u32>,
    /// The products of matrices that a subgroup computes as one.
    #[serde(default)]
    pub matrices: BTreeSet<MatrixShape>,
    /// The count of iterations in one thread at which the driver silently ends loops, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loop_limit: Option<u32>,
    /// Whether only dot products of signed bytes are accelerated, and not those of signed with unsigned ones.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub slow_mixed_dots: bool,
}

/// In order of preference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeviceKind {
    Discrete,
    Integrated,
    Virtual,
    Software,
    #[default]
    Other,
}

/// The product of a `rows` by `depth` matrix and a `depth` by `columns` one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MatrixShape {
    pub rows: u32,
    pub columns: u32,
    pub depth: u32,
    /// `f16`, with sums of `f32`; or `i8`, with sums of `i32`.
    #[serde(default = "float16")]
    pub factors: DType,
}

fn float16() -> DType {
    DType::F16
}

impl fmt::Display for MatrixShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{} {}", self.rows, self.columns, self.depth, self.factors)
    }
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
    /// The same for all widths at once, which is the only way on a device whose rounding modes are not independent.
    RoundAllFloatsToEven,
    /// Denormal float16 numbers are not flushed to zero.
    DenormalFloat16,
    /// The same, on a device that must treat float64 alike.
    DenormalFloat16And64,
    /// Sums over a subgroup.
    SubgroupArithmetic,
    /// The threads of a subgroup exchange values.
    SubgroupShuffle,
    /// Dot products of the four bytes of two words.
    IntegerDot,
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
            Self::RoundAllFloatsToEven => "shaderRoundingModeRTEFloat16/32/64",
            Self::DenormalFloat16 => "shaderDenormPreserveFloat16",
            Self::DenormalFloat16And64 => "shaderDenormPreserveFloat16/64",
            Self::SubgroupArithmetic => "VK_SUBGROUP_FEATURE_ARITHMETIC_BIT",
            Self::SubgroupShuffle => "VK_SUBGROUP_FEATURE_SHUFFLE_BIT",
            Self::IntegerDot => "shaderIntegerDotProduct",
        }
    }
}

impl Gpu {
    /// What every Vulkan 1.1 device has.
    pub fn baseline() -> Self {
        Self { threads: 128, shared_bytes: 16 << 10, bindings: 4, binding_bytes: 128 << 20, ..Self::default() }
    }

    /// Reads one description, or the first of a list of them.
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read(path).map_err(|cause| error!("cannot read {}: {cause}", path.display()))?;
        Self::parse(&text).map_err(|cause| error!("{} does not describe a GPU: {cause}", path.display()))
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        let first = match serde_json::from_slice(text).map_err(|cause| cause.to_string())? {
            serde_json::Value::Array(list) => list.into_iter().next().ok_or("the list is empty")?,
            one => one,
        };
        let gpu: Self = serde_json::from_value(first).map_err(|cause| cause.to_string())?;
        if let Some(shortfall) = gpu.shortfall(&Self::baseline()) {
            return Err(format!("every Vulkan device has {shortfall}"));
        }
        if gpu.binding_bytes > i32::MAX as u32 {
            return Err(format!("binding_bytes is at most {}", i32::MAX));
        }
        let sides = gpu.matrices.iter().flat_map(|shape| [shape.rows, shape.columns, shape.depth]);
        match sides.chain(gpu.subgroup_sizes.iter().copied()).find(|&size| !size.is_power_of_two() || size > 128) {
            Some(size) => Err(format!("a subgroup's size or a matrix's side is a power of two up to 128, not {size}")),
            None => Ok(gpu),
        }
    }

    /// Whether the driver runs shaders on the processor.
    pub fn is_software(&self) -> bool {
        self.kind == DeviceKind::Software
    }

    /// The compute units, or as many as are usual for the kind.
    pub fn units(&self) -> u32 {
        self.compute_units.unwrap_or(if self.kind == DeviceKind::Discrete { 32 } else { 8 }).max(1)
    }

    /// Grows to cover `other` too.
    pub fn include(&mut self, other: &Self) {
        self.threads = self.threads.max(other.threads);
        self.shared_bytes = self.shared_bytes.max(other.shared_bytes);
        self.bindings = self.bindings.max(other.bindings);
        self.binding_bytes = self.binding_bytes.max(other.binding_bytes);
        self.features.extend(&other.features);
        self.subgroup_sizes.extend(&other.subgroup_sizes);
        self.matrices.extend(&other.matrices);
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
            .chain(needs.subgroup_sizes.difference(&self.subgroup_sizes).map(|size| format!("subgroups of {size}")))
            .chain(needs.matrices.difference(&self.matrices).map(|shape| format!("{shape} cooperative matrices")))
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
        let matrices = [MatrixShape { rows: 16, columns: 8, depth: 16, factors: DType::I8 }].into();
        let needs = Gpu { subgroup_sizes: [32].into(), matrices, ..Gpu::default() };
        assert_eq!(larger.shortfall(&needs).unwrap(), "subgroups of 32, 16x8x16 i8 cooperative matrices");
    }

    #[test]
    fn a_description_is_read_alone_or_from_a_list_and_must_be_possible() {
        let parse = |gpu: &Gpu| Gpu::parse(&serde_json::to_vec(&[gpu]).unwrap());
        let baseline = Gpu::baseline();
        assert_eq!(Gpu::parse(&serde_json::to_vec(&baseline).unwrap()), Ok(baseline.clone()));
        assert_eq!(parse(&baseline), Ok(baseline.clone()));
        assert!(parse(&Gpu { threads: 0, ..baseline.clone() }).unwrap_err().contains("128 threads"));
        assert!(parse(&Gpu { subgroup_sizes: [24].into(), ..baseline }).unwrap_err().contains("not 24"));
        assert_eq!(Gpu::parse(b"[]").unwrap_err(), "the list is empty");
    }
}
