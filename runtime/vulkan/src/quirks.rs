//! What some drivers list, but do wrongly or slowly.
//!
//! The entries that name a vendor follow what ggml's and ncnn's Vulkan backends turn off. None was seen with tosac.

use ash::vk::{self, DriverId};
use tosac_manifest::vulkan::{DeviceKind, Feature, Gpu};

const AMD: u32 = 0x1002;
const INTEL: u32 = 0x8086;
const QUALCOMM: u32 = 0x5143;
const APPLE: u32 = 0x106b;
const VERISILICON: u32 = 0x1_0002;

/// What tells one device and driver from another.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traits {
    pub vendor: u32,
    pub model: u32,
    pub api_version: u32,
    pub driver: DriverId,
    pub kind: DeviceKind,
    pub least_subgroup_size: u32,
    /// Whether dot products of signed bytes are `Accelerated`, and those of signed with unsigned ones.
    pub has_fast_dots: bool,
    pub has_fast_mixed_dots: bool,
}

impl Traits {
    /// That generation brought both AMD's matrix instructions and its mixed dot products.
    fn is_before_rdna3(&self) -> bool {
        self.vendor == AMD && !self.has_fast_mixed_dots
    }
}

#[derive(Clone, Copy)]
enum Part {
    Matrices,
    Subgroups,
    Feature(Feature),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flaw {
    /// Nothing new is compiled to use it, and a variant that does is the last choice.
    Slow,
    /// The device counts as lacking it.
    Wrong,
}

struct Quirk {
    part: Part,
    flaw: Flaw,
    reason: &'static str,
    applies: fn(&Traits) -> bool,
}

const QUIRKS: &[Quirk] = &[
    Quirk {
        part: Part::Matrices,
        flaw: Flaw::Wrong,
        reason: "cooperative matrices, which AMD's own drivers also list for GPUs without them",
        applies: |own| {
            own.is_before_rdna3() && matches!(own.driver, DriverId::AMD_PROPRIETARY | DriverId::AMD_OPEN_SOURCE)
        },
    },
    Quirk {
        part: Part::Matrices,
        flaw: Flaw::Slow,
        reason: "cooperative matrices, which are emulated before RDNA 3",
        applies: Traits::is_before_rdna3,
    },
    Quirk {
        part: Part::Matrices,
        flaw: Flaw::Slow,
        reason: "cooperative matrices, which are slow before Xe2",
        // Xe2 has no subgroups of 8.
        applies: |own| {
            let is_exempt = (own.kind, own.driver) == (DeviceKind::Integrated, DriverId::INTEL_PROPRIETARY_WINDOWS);
            own.vendor == INTEL && own.least_subgroup_size < 16 && !is_exempt
        },
    },
    Quirk {
        part: Part::Matrices,
        flaw: Flaw::Wrong,
        reason: "cooperative matrices, whose unrolled tiles break Adreno's drivers",
        applies: |own| own.vendor == QUALCOMM,
    },
    Quirk {
        part: Part::Matrices,
        flaw: Flaw::Wrong,
        reason: "cooperative matrices, which crash lavapipe where its subgroups are wider than they are",
        applies: |own| own.driver == DriverId::MESA_LLVMPIPE && own.least_subgroup_size > 8,
    },
    Quirk {
        part: Part::Subgroups,
        flaw: Flaw::Wrong,
        reason: "subgroups, which MoltenVK is trusted with only on Apple's GPUs",
        // Their operations fail on AMD's. On Intel's, Metal chooses a size for each pipeline.
        applies: |own| own.driver == DriverId::MOLTENVK && own.vendor != APPLE,
    },
    Quirk {
        part: Part::Feature(Feature::Storage16),
        flaw: Flaw::Wrong,
        reason: "16-bit storage, which is faulty in this driver for the Vivante GC1700",
        applies: |own| {
            (own.vendor, own.model, own.api_version) == (VERISILICON, 0x7000_6214, vk::make_api_version(0, 1, 1, 82))
        },
    },
    Quirk {
        part: Part::Feature(Feature::IntegerDot),
        flaw: Flaw::Slow,
        reason: "integer dot products, which are not accelerated",
        // A software driver's own schedule decides what suits it.
        applies: |own| !own.has_fast_dots && own.kind != DeviceKind::Software,
    },
];

impl Part {
    /// Says whether the device had it.
    fn remove_from(self, gpu: &mut Gpu) -> bool {
        match self {
            Self::Matrices => !std::mem::take(&mut gpu.matrices).is_empty(),
            Self::Subgroups => !std::mem::take(&mut gpu.subgroup_sizes).is_empty(),
            Self::Feature(feature) => gpu.features.remove(&feature),
        }
    }
}

/// A device, once its quirks are known.
pub(crate) struct Trusted {
    /// What is worth using, and all that gives right results.
    pub preferred: Gpu,
    pub usable: Gpu,
    pub set_aside: Vec<&'static str>,
}

pub(crate) fn apply(listed: Gpu, traits: &Traits) -> Trusted {
    let mut trusted = Trusted { preferred: listed.clone(), usable: listed, set_aside: Vec::new() };
    for quirk in QUIRKS.iter().filter(|quirk| (quirk.applies)(traits)) {
        if quirk.flaw == Flaw::Wrong {
            quirk.part.remove_from(&mut trusted.usable);
        }
        trusted.set_aside.extend(quirk.part.remove_from(&mut trusted.preferred).then_some(quirk.reason));
    }
    let has_dots = trusted.preferred.features.contains(&Feature::IntegerDot);
    trusted.preferred.slow_mixed_dots = has_dots && traits.has_fast_dots && !traits.has_fast_mixed_dots;
    trusted
}

#[cfg(test)]
mod tests {
    use tosac_manifest::vulkan::MatrixShape;

    use super::*;

    #[test]
    fn each_driver_loses_only_what_it_is_known_to_do_badly() {
        let listed = Gpu {
            features: [Feature::IntegerDot, Feature::Storage16].into(),
            subgroup_sizes: [32].into(),
            matrices: [MatrixShape { rows: 16, columns: 16, depth: 16, factors: tosac_manifest::DType::F16 }].into(),
            ..Gpu::baseline()
        };
        let of = |vendor, driver| Traits {
            vendor,
            driver,
            has_fast_dots: true,
            has_fast_mixed_dots: true,
            ..Traits::default()
        };
        let rdna2 = |driver| Traits { has_fast_mixed_dots: false, ..of(AMD, driver) };
        let intel = |least_subgroup_size, kind, driver| Traits { least_subgroup_size, kind, ..of(INTEL, driver) };
        let (windows, matrices) = (DriverId::INTEL_PROPRIETARY_WINDOWS, "16x16x16 f16 cooperative matrices");
        let nvidia = of(0x10de, DriverId::NVIDIA_PROPRIETARY);
        let vivante =
            Traits { vendor: VERISILICON, model: 0x7000_6214, api_version: vk::API_VERSION_1_1 + 82, ..nvidia };
        let cases = [
            (nvidia, "", ""),
            (Traits { has_fast_dots: false, ..nvidia }, "shaderIntegerDotProduct", ""),
            (Traits { has_fast_dots: false, kind: DeviceKind::Software, ..nvidia }, "", ""),
            (of(AMD, DriverId::AMD_PROPRIETARY), "", ""),
            (rdna2(DriverId::AMD_PROPRIETARY), matrices, matrices),
            (rdna2(DriverId::MESA_RADV), matrices, ""),
            (intel(8, DeviceKind::Discrete, windows), matrices, ""),
            (intel(8, DeviceKind::Integrated, windows), "", ""),
            (intel(16, DeviceKind::Discrete, DriverId::INTEL_OPEN_SOURCE_MESA), "", ""),
            (of(QUALCOMM, DriverId::QUALCOMM_PROPRIETARY), matrices, matrices),
            (Traits { least_subgroup_size: 8, ..of(0, DriverId::MESA_LLVMPIPE) }, "", ""),
            (Traits { least_subgroup_size: 16, ..of(0, DriverId::MESA_LLVMPIPE) }, matrices, matrices),
            (of(AMD, DriverId::MOLTENVK), "subgroups of 32", "subgroups of 32"),
            (of(APPLE, DriverId::MOLTENVK), "", ""),
            (vivante, "storageBuffer16BitAccess", "storageBuffer16BitAccess"),
        ];
        for (position, (traits, avoided, refused)) in cases.into_iter().enumerate() {
            let Trusted { preferred, usable, set_aside } = apply(listed.clone(), &traits);
            assert_eq!(preferred.slow_mixed_dots, !traits.has_fast_mixed_dots, "case {position}");
            let lost = [preferred, usable].map(|gpu| gpu.shortfall(&listed).unwrap_or_default());
            assert_eq!(lost, [avoided, refused], "case {position}");
            assert_eq!(set_aside.len(), usize::from(!avoided.is_empty()), "case {position}");
        }
    }
}
