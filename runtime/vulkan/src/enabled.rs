//! Reads which features and extensions a device was made with.

use std::ffi::CStr;

use ash::khr::shader_float_controls;
use ash::vk::{self, TaggedStructure};
use tosac_manifest::vulkan::Gpu;

use crate::capabilities::{FeatureFlags, extensions};

/// The flags that turn `needs` on.
pub(crate) fn feature_names(needs: &Gpu) -> Vec<&'static str> {
    let mut flags = FeatureFlags::of(needs);
    // SAFETY: ash builds a valid chain.
    unsafe { enabled(&vk::DeviceCreateInfo::default().push_next(&mut flags.chain(|_| true))) }
}

/// The features and extensions for `needs` that a device was made without.
///
/// # Safety
/// The description's pointers are valid.
pub(crate) unsafe fn missing(needs: &Gpu, made_with: Option<&vk::DeviceCreateInfo>) -> Vec<String> {
    let info = &made_with.copied().unwrap_or_default();
    // SAFETY: the caller's promise.
    let (enabled, has_float_controls) = unsafe {
        let mut names =
            (0..info.enabled_extension_count as usize).map(|k| CStr::from_ptr(*info.pp_enabled_extension_names.add(k)));
        let is_core = find::<vk::PhysicalDeviceVulkan12Features>(info).is_some();
        (enabled(info), is_core || names.any(|name| name == shader_float_controls::NAME))
    };
    // Each other extension has a flag, which can be set only with the extension or a Vulkan that includes it.
    let float_controls = extensions(needs).take(shader_float_controls::NAME).filter(|_| !has_float_controls);
    let flags = feature_names(needs).into_iter().filter(|name| !enabled.contains(name));
    flags.map(String::from).chain(float_controls.map(|name| name.to_string_lossy().into_owned())).collect()
}

/// # Safety
/// The description's chain is valid.
unsafe fn find<T: TaggedStructure + Copy>(info: &vk::DeviceCreateInfo) -> Option<T> {
    let mut next = info.p_next.cast::<vk::BaseInStructure>();
    // SAFETY: each link starts with its type and the next link.
    unsafe {
        while next.as_ref()?.s_type != T::STRUCTURE_TYPE {
            next = (*next).p_next;
        }
        Some(*next.cast())
    }
}

/// Of the flags that a model may need, those which are set: in an extension's structure, or in a version's.
///
/// # Safety
/// The description's pointers are valid.
unsafe fn enabled(info: &vk::DeviceCreateInfo) -> Vec<&'static str> {
    use vk::{
        PhysicalDevice8BitStorageFeatures as Storage8, PhysicalDevice16BitStorageFeatures as Storage16,
        PhysicalDeviceCooperativeMatrixFeaturesKHR as Matrices, PhysicalDeviceShaderFloat16Int8Features as Narrow,
        PhysicalDeviceShaderIntegerDotProductFeatures as Dot, PhysicalDeviceSubgroupSizeControlFeatures as Subgroups,
        PhysicalDeviceVulkan11Features as Vulkan11, PhysicalDeviceVulkan12Features as Vulkan12,
        PhysicalDeviceVulkan13Features as Vulkan13, PhysicalDeviceVulkanMemoryModelFeatures as MemoryModel,
    };
    macro_rules! is_set {
        ($flag:ident in $($structure:ident),+) => {
            $(find::<$structure>(info).is_some_and(|found| found.$flag == vk::TRUE))||+
        };
    }
    // SAFETY: the caller's promise.
    let flags = unsafe {
        let chained = find::<vk::PhysicalDeviceFeatures2>(info).map(|found| found.features);
        let core = chained.or(info.p_enabled_features.as_ref().copied()).unwrap_or_default();
        [
            ("shaderInt16", core.shader_int16 == vk::TRUE),
            ("shaderInt64", core.shader_int64 == vk::TRUE),
            ("shaderFloat64", core.shader_float64 == vk::TRUE),
            ("storageBuffer16BitAccess", is_set!(storage_buffer16_bit_access in Storage16, Vulkan11)),
            ("storageBuffer8BitAccess", is_set!(storage_buffer8_bit_access in Storage8, Vulkan12)),
            ("shaderInt8", is_set!(shader_int8 in Narrow, Vulkan12)),
            ("shaderFloat16", is_set!(shader_float16 in Narrow, Vulkan12)),
            ("vulkanMemoryModel", is_set!(vulkan_memory_model in MemoryModel, Vulkan12)),
            ("vulkanMemoryModelDeviceScope", is_set!(vulkan_memory_model_device_scope in MemoryModel, Vulkan12)),
            ("shaderIntegerDotProduct", is_set!(shader_integer_dot_product in Dot, Vulkan13)),
            ("subgroupSizeControl", is_set!(subgroup_size_control in Subgroups, Vulkan13)),
            ("computeFullSubgroups", is_set!(compute_full_subgroups in Subgroups, Vulkan13)),
            ("cooperativeMatrix", is_set!(cooperative_matrix in Matrices)),
        ]
    };
    flags.into_iter().filter_map(|(name, is_set)| is_set.then_some(name)).collect()
}

#[cfg(test)]
mod tests {
    use tosac_manifest::vulkan::Feature;

    use super::*;

    #[test]
    fn features_count_in_the_structures_of_later_versions() {
        let features = [Feature::Int8, Feature::Int64, Feature::IntegerDot, Feature::SpecialFloat32].into();
        let needs = Gpu { features, ..Gpu::default() };
        let core = vk::PhysicalDeviceFeatures::default().shader_int64(true);
        let mut version_12 = vk::PhysicalDeviceVulkan12Features::default().shader_int8(true);
        let info = vk::DeviceCreateInfo::default().enabled_features(&core).push_next(&mut version_12);
        // SAFETY: ash builds a valid chain.
        let [some, all] = [Some(&info), None].map(|info| unsafe { missing(&needs, info) });
        assert_eq!(some, ["shaderIntegerDotProduct"]);
        assert_eq!(all, ["shaderInt64", "shaderInt8", "shaderIntegerDotProduct", "VK_KHR_shader_float_controls"]);
    }
}
