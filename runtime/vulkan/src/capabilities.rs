//! What a device can do: asked of its driver, and turned on.

use std::collections::BTreeSet;
use std::ffi::CStr;

use ash::prelude::VkResult;
use ash::{amd, arm, ext, khr, nv, vk};
use tosac_manifest::Result;
use tosac_manifest::vulkan::{DeviceKind, Feature, Gpu, MatrixShape, SUBGROUPED_THREADS};

use crate::loader::{Loader, failure};
use crate::quirks::{self, Traits, Trusted};

/// The extensions that bring `needs` to Vulkan 1.1.
pub(crate) fn extensions(needs: &Gpu) -> BTreeSet<&'static CStr> {
    let of_feature = |feature: &Feature| match feature {
        Feature::Int16 | Feature::Int64 | Feature::Float64 | Feature::Storage16 => None,
        Feature::SubgroupArithmetic | Feature::SubgroupShuffle => None,
        Feature::Int8 | Feature::Float16 => Some(khr::shader_float16_int8::NAME),
        Feature::Storage8 => Some(khr::_8bit_storage::NAME),
        Feature::SpecialFloat16
        | Feature::SpecialFloat32
        | Feature::SpecialFloat64
        | Feature::RoundFloat16ToEven
        | Feature::RoundAllFloatsToEven
        | Feature::DenormalFloat16
        | Feature::DenormalFloat16And64 => Some(khr::shader_float_controls::NAME),
        Feature::IntegerDot => Some(khr::shader_integer_dot_product::NAME),
    };
    let mut names: BTreeSet<_> = needs.features.iter().filter_map(of_feature).collect();
    if !needs.subgroup_sizes.is_empty() {
        names.insert(ext::subgroup_size_control::NAME);
    }
    if !needs.matrices.is_empty() {
        names.extend([khr::cooperative_matrix::NAME, khr::vulkan_memory_model::NAME]);
    }
    names
}

/// The structures through which features are both asked for and turned on.
#[derive(Default)]
pub(crate) struct FeatureFlags {
    core: vk::PhysicalDeviceFeatures,
    storage16: vk::PhysicalDevice16BitStorageFeatures<'static>,
    storage8: vk::PhysicalDevice8BitStorageFeatures<'static>,
    narrow: vk::PhysicalDeviceShaderFloat16Int8Features<'static>,
    dot: vk::PhysicalDeviceShaderIntegerDotProductFeatures<'static>,
    subgroups: vk::PhysicalDeviceSubgroupSizeControlFeatures<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixFeaturesKHR<'static>,
    memory_model: vk::PhysicalDeviceVulkanMemoryModelFeatures<'static>,
}

impl FeatureFlags {
    /// The flags that turn `needs` on.
    pub fn of(needs: &Gpu) -> Self {
        let mut flags = Self::default();
        for (feature, flag) in flags.by_feature() {
            *flag = needs.features.contains(&feature).into();
        }
        let (has_subgroups, has_matrices) = (!needs.subgroup_sizes.is_empty(), !needs.matrices.is_empty());
        flags.subgroups = flags.subgroups.subgroup_size_control(has_subgroups).compute_full_subgroups(has_subgroups);
        flags.matrices.cooperative_matrix = has_matrices.into();
        // With that model on, the atomic stores of narrow elements need its device scope.
        flags.memory_model =
            flags.memory_model.vulkan_memory_model(has_matrices).vulkan_memory_model_device_scope(has_matrices);
        flags
    }

    fn by_feature(&mut self) -> [(Feature, &mut vk::Bool32); 8] {
        [
            (Feature::Int8, &mut self.narrow.shader_int8),
            (Feature::Int16, &mut self.core.shader_int16),
            (Feature::Int64, &mut self.core.shader_int64),
            (Feature::Float16, &mut self.narrow.shader_float16),
            (Feature::Float64, &mut self.core.shader_float64),
            (Feature::Storage8, &mut self.storage8.storage_buffer8_bit_access),
            (Feature::Storage16, &mut self.storage16.storage_buffer16_bit_access),
            (Feature::IntegerDot, &mut self.dot.shader_integer_dot_product),
        ]
    }

    /// Links the structures of those extensions that `has` accepts.
    pub fn chain(&mut self, has: impl Fn(&CStr) -> bool) -> vk::PhysicalDeviceFeatures2<'_> {
        let optional: [(_, &mut dyn vk::ExtendsPhysicalDeviceFeatures2); _] = [
            (khr::_8bit_storage::NAME, &mut self.storage8),
            (khr::shader_float16_int8::NAME, &mut self.narrow),
            (khr::shader_integer_dot_product::NAME, &mut self.dot),
            (ext::subgroup_size_control::NAME, &mut self.subgroups),
            (khr::cooperative_matrix::NAME, &mut self.matrices),
            (khr::vulkan_memory_model::NAME, &mut self.memory_model),
        ];
        let chain = vk::PhysicalDeviceFeatures2::default().features(self.core).push_next(&mut self.storage16);
        optional.into_iter().filter(|(name, _)| has(name)).fold(chain, |chain, (_, next)| chain.push_next(next))
    }
}

/// A structure whose extension the device lacks stays zero.
#[derive(Default)]
struct Properties {
    subgroups: vk::PhysicalDeviceSubgroupProperties<'static>,
    floats: vk::PhysicalDeviceFloatControlsProperties<'static>,
    sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'static>,
    matrices: vk::PhysicalDeviceCooperativeMatrixPropertiesKHR<'static>,
    dots: vk::PhysicalDeviceShaderIntegerDotProductProperties<'static>,
    driver: vk::PhysicalDeviceDriverProperties<'static>,
    nvidia: vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV<'static>,
    amd: vk::PhysicalDeviceShaderCoreProperties2AMD<'static>,
    arm: vk::PhysicalDeviceShaderCoreBuiltinsPropertiesARM<'static>,
}

impl Properties {
    fn chain(&mut self, has: impl Fn(&CStr) -> bool) -> vk::PhysicalDeviceProperties2<'_> {
        let optional: [(_, &mut dyn vk::ExtendsPhysicalDeviceProperties2); _] = [
            (khr::shader_float_controls::NAME, &mut self.floats),
            (ext::subgroup_size_control::NAME, &mut self.sizes),
            (khr::cooperative_matrix::NAME, &mut self.matrices),
            (khr::shader_integer_dot_product::NAME, &mut self.dots),
            (khr::driver_properties::NAME, &mut self.driver),
            (nv::shader_sm_builtins::NAME, &mut self.nvidia),
            (amd::shader_core_properties2::NAME, &mut self.amd),
            (arm::shader_core_builtins::NAME, &mut self.arm),
        ];
        let chain = vk::PhysicalDeviceProperties2::default().push_next(&mut self.subgroups);
        optional.into_iter().filter(|(name, _)| has(name)).fold(chain, |chain, (_, next)| chain.push_next(next))
    }

    fn features(&self) -> impl Iterator<Item = (Feature, vk::Bool32)> {
        use vk::ShaderFloatControlsIndependence as Independence;
        let Self { floats, subgroups, .. } = self;
        let rounds_each_width = floats.rounding_mode_independence == Independence::ALL;
        let rounds_all_widths = floats.shader_rounding_mode_rte_float16
            & floats.shader_rounding_mode_rte_float32
            & floats.shader_rounding_mode_rte_float64;
        let (keeps_denormals, independence) =
            (floats.shader_denorm_preserve_float16, floats.denorm_behavior_independence);
        let keeps_both = keeps_denormals & floats.shader_denorm_preserve_float64;
        let offers = |operations| subgroups.supported_operations.contains(operations).into();
        [
            (Feature::SpecialFloat16, floats.shader_signed_zero_inf_nan_preserve_float16),
            (Feature::SpecialFloat32, floats.shader_signed_zero_inf_nan_preserve_float32),
            (Feature::SpecialFloat64, floats.shader_signed_zero_inf_nan_preserve_float64),
            (Feature::RoundFloat16ToEven, floats.shader_rounding_mode_rte_float16 & u32::from(rounds_each_width)),
            (Feature::RoundAllFloatsToEven, rounds_all_widths),
            (Feature::DenormalFloat16, keeps_denormals & u32::from(independence == Independence::ALL)),
            (Feature::DenormalFloat16And64, keeps_both & u32::from(independence != Independence::NONE)),
            (Feature::SubgroupArithmetic, offers(vk::SubgroupFeatureFlags::ARITHMETIC)),
            (Feature::SubgroupShuffle, offers(vk::SubgroupFeatureFlags::SHUFFLE)),
        ]
        .into_iter()
    }

    fn chooses_subgroup_size(&self) -> bool {
        self.sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
    }

    /// A pipeline that cannot choose has the device's usual size, since none of ours lets that vary.
    fn subgroup_sizes(&self, flags: &FeatureFlags, threads: u32) -> BTreeSet<u32> {
        let Self { sizes, subgroups, .. } = self;
        let can_fill = flags.subgroups.subgroup_size_control & flags.subgroups.compute_full_subgroups == vk::TRUE;
        let is_offered = |size: u32| match self.chooses_subgroup_size() {
            true => {
                (sizes.min_subgroup_size..=sizes.max_subgroup_size).contains(&size)
                    && sizes.max_compute_workgroup_subgroups.saturating_mul(size) >= threads.min(SUBGROUPED_THREADS)
            }
            false => size == subgroups.subgroup_size,
        };
        (0..8).map(|power| 1 << power).filter(|&size| can_fill && is_offered(size)).collect()
    }

    fn compute_units(&self) -> Option<u32> {
        let counts = [self.nvidia.shader_sm_count, self.amd.active_compute_unit_count, self.arm.shader_core_count];
        counts.into_iter().find(|&count| count > 0)
    }
}

/// Describes a device that has Vulkan 1.1, and says whether its pipelines can choose their subgroups' size.
pub(crate) fn describe(
    loader: &Loader,
    handle: vk::PhysicalDevice,
    core: &vk::PhysicalDeviceProperties,
    has: impl Fn(&CStr) -> bool + Copy,
) -> Result<(Trusted, bool)> {
    let instance = &loader.instance;
    let (mut flags, mut properties) = (FeatureFlags::default(), Properties::default());
    let mut chain = flags.chain(has);
    // SAFETY: each chained structure belongs to Vulkan 1.1, or to an extension that the device lists.
    unsafe {
        instance.get_physical_device_features2(handle, &mut chain);
        instance.get_physical_device_properties2(handle, &mut properties.chain(has));
    }
    flags.core = chain.features;
    let limits = core.limits;
    let threads = limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
    let subgroup_sizes = properties.subgroup_sizes(&flags, threads);
    let has_matrices = flags.matrices.cooperative_matrix & flags.memory_model.vulkan_memory_model == vk::TRUE
        && flags.memory_model.vulkan_memory_model_device_scope == vk::TRUE
        && properties.matrices.cooperative_matrix_supported_stages.contains(vk::ShaderStageFlags::COMPUTE);
    let supported = flags.by_feature().map(|(feature, flag)| (feature, *flag)).into_iter().chain(properties.features());
    let listed = Gpu {
        kind: match core.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::Integrated,
            vk::PhysicalDeviceType::VIRTUAL_GPU => DeviceKind::Virtual,
            vk::PhysicalDeviceType::CPU => DeviceKind::Software,
            _ => DeviceKind::Other,
        },
        compute_units: properties.compute_units(),
        threads,
        shared_bytes: limits.max_compute_shared_memory_size,
        bindings: limits.max_per_stage_descriptor_storage_buffers.min(limits.max_descriptor_set_storage_buffers),
        // Shaders address bytes with signed 32-bit offsets.
        binding_bytes: limits.max_storage_buffer_range.min(i32::MAX as u32),
        features: supported.filter(|&(_, flag)| flag == vk::TRUE).map(|(feature, _)| feature).collect(),
        subgroup_sizes,
        loop_limit: loop_limit(core),
        matrices: if has_matrices {
            matrices(&loader.entry, instance, handle).map_err(failure)?
        } else {
            BTreeSet::new()
        },
        slow_mixed_dots: false,
    };
    let traits = Traits {
        vendor: core.vendor_id,
        model: core.device_id,
        api_version: core.api_version,
        driver: properties.driver.driver_id,
        kind: listed.kind,
        least_subgroup_size: properties.sizes.min_subgroup_size,
        has_fast_dots: properties.dots.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE,
        has_fast_mixed_dots: properties.dots.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated == vk::TRUE,
    };
    Ok((quirks::apply(listed, &traits), properties.chooses_subgroup_size()))
}

/// Lavapipe 22 has the limit and 26 does not, so every release before 26 is taken to have it.
fn loop_limit(properties: &vk::PhysicalDeviceProperties) -> Option<u32> {
    let is_lavapipe = properties.vendor_id == vk::VendorId::MESA.as_raw() as u32
        && properties.device_type == vk::PhysicalDeviceType::CPU;
    (is_lavapipe && vk::api_version_major(properties.driver_version) < 26).then_some(65_535)
}

fn matrices(
    entry: &ash::Entry,
    instance: &ash::Instance,
    handle: vk::PhysicalDevice,
) -> VkResult<BTreeSet<MatrixShape>> {
    use vk::ComponentTypeKHR as Type;
    let _instances = crate::loader::lock_instances();
    let functions = khr::cooperative_matrix::Instance::new(entry, instance);
    // SAFETY: the device lists the extension.
    let offered = unsafe { functions.get_physical_device_cooperative_matrix_properties(handle) }?;
    let usable = offered.iter().filter(|offer| {
        offer.scope == vk::ScopeKHR::SUBGROUP
            && offer.saturating_accumulation == vk::FALSE
            && [offer.m_size, offer.n_size, offer.k_size].iter().all(|side| side.is_power_of_two() && *side <= 128)
    });
    let shape = |offer: &vk::CooperativeMatrixPropertiesKHR| {
        let factors = match [offer.a_type, offer.b_type, offer.c_type, offer.result_type] {
            [Type::FLOAT16, Type::FLOAT16, Type::FLOAT32, Type::FLOAT32] => tosac_manifest::DType::F16,
            [Type::SINT8, Type::SINT8, Type::SINT32, Type::SINT32] => tosac_manifest::DType::I8,
            _ => return None,
        };
        Some(MatrixShape { rows: offer.m_size, columns: offer.n_size, depth: offer.k_size, factors })
    };
    Ok(usable.filter_map(shape).collect())
}
