//! Finds devices, and describes them.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::fmt;

use ash::{khr, vk};
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_manifest::{Error, Result};

use crate::loader::{Loader, failure, lists};

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceKind {
    Discrete,
    Integrated,
    Virtual,
    Software,
    Other,
}

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
    pub kind: DeviceKind,
    /// The major and minor version of Vulkan.
    pub version: (u32, u32),
    pub gpu: Gpu,
    /// The most memory that one buffer can have.
    pub allocation_bytes: u64,
    /// The count of iterations in one thread at which the driver silently ends loops, if it does.
    pub loop_limit: Option<u64>,
}

pub(crate) struct PhysicalDevice {
    pub handle: vk::PhysicalDevice,
    pub queue_family: u32,
    pub info: DeviceInfo,
}

/// The devices that can run models, with the default one first. It is an error if there is none.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(physical_devices(&Loader::new()?)?.into_iter().map(|device| device.info).collect())
}

/// What the default device can do.
pub fn native_gpu() -> Result<Gpu> {
    Ok(devices()?.swap_remove(0).gpu)
}

/// Not empty, and with the default device first.
pub(crate) fn physical_devices(loader: &Loader) -> Result<Vec<PhysicalDevice>> {
    // SAFETY: the instance is alive.
    let handles = match unsafe { loader.instance.enumerate_physical_devices() } {
        // That is how the loader says that its drivers found no hardware.
        Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
        handles => handles.map_err(failure)?,
    };
    let described = handles.into_iter().filter_map(|handle| describe(&loader.instance, handle).transpose());
    let mut devices: Vec<PhysicalDevice> = described.collect::<Result<_>>()?;
    if devices.is_empty() {
        return Err(Error("Vulkan is installed, but no device has Vulkan 1.1 and a compute queue".into()));
    }
    devices.sort_by_key(|device| device.info.kind);
    Ok(devices)
}

fn describe(instance: &ash::Instance, handle: vk::PhysicalDevice) -> Result<Option<PhysicalDevice>> {
    // SAFETY: the handle is from this instance.
    let (properties, families) = unsafe {
        (instance.get_physical_device_properties(handle), instance.get_physical_device_queue_family_properties(handle))
    };
    let computes = |family: &vk::QueueFamilyProperties| family.queue_flags.contains(vk::QueueFlags::COMPUTE);
    let (Some(family), vk::API_VERSION_1_1..) = (families.iter().position(computes), properties.api_version) else {
        return Ok(None);
    };
    let mut maintenance = vk::PhysicalDeviceMaintenance3Properties::default();
    // SAFETY: the device has Vulkan 1.1, which defines the chained structure.
    unsafe {
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut maintenance);
        instance.get_physical_device_properties2(handle, &mut chain);
    }
    let limits = properties.limits;
    let info = DeviceInfo {
        name: properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(),
        kind: match properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::Integrated,
            vk::PhysicalDeviceType::VIRTUAL_GPU => DeviceKind::Virtual,
            vk::PhysicalDeviceType::CPU => DeviceKind::Software,
            _ => DeviceKind::Other,
        },
        version: (vk::api_version_major(properties.api_version), vk::api_version_minor(properties.api_version)),
        gpu: Gpu {
            threads: limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]),
            shared_bytes: limits.max_compute_shared_memory_size,
            bindings: limits.max_per_stage_descriptor_storage_buffers.min(limits.max_descriptor_set_storage_buffers),
            // Shaders address bytes with signed 32-bit offsets.
            binding_bytes: limits.max_storage_buffer_range.min(i32::MAX as u32),
            features: features(instance, handle)?,
        },
        allocation_bytes: maintenance.max_memory_allocation_size,
        loop_limit: loop_limit(&properties),
    };
    Ok(Some(PhysicalDevice { handle, queue_family: family as u32, info }))
}

/// Lavapipe 22 has the limit and 26 does not, so every release before 26 is taken to have it.
fn loop_limit(properties: &vk::PhysicalDeviceProperties) -> Option<u64> {
    let is_lavapipe = properties.vendor_id == vk::VendorId::MESA.as_raw() as u32
        && properties.device_type == vk::PhysicalDeviceType::CPU;
    (is_lavapipe && vk::api_version_major(properties.driver_version) < 26).then_some(65_535)
}

/// The extension that brings a feature to Vulkan 1.1, if it needs one.
pub(crate) fn extension(feature: Feature) -> Option<&'static CStr> {
    match feature {
        Feature::Int16 | Feature::Int64 | Feature::Float64 | Feature::Storage16 => None,
        Feature::Int8 | Feature::Float16 => Some(khr::shader_float16_int8::NAME),
        Feature::Storage8 => Some(khr::_8bit_storage::NAME),
        Feature::SpecialFloat16 | Feature::SpecialFloat32 | Feature::SpecialFloat64 | Feature::RoundFloat16ToEven => {
            Some(khr::shader_float_controls::NAME)
        }
    }
}

/// The structures through which features are both asked for and turned on.
#[derive(Default)]
pub(crate) struct FeatureFlags {
    pub storage16: vk::PhysicalDevice16BitStorageFeatures<'static>,
    pub storage8: vk::PhysicalDevice8BitStorageFeatures<'static>,
    pub narrow: vk::PhysicalDeviceShaderFloat16Int8Features<'static>,
}

impl FeatureFlags {
    /// Links the structures of those extensions that `has` accepts.
    pub fn chain(&mut self, has: impl Fn(&CStr) -> bool) -> vk::PhysicalDeviceFeatures2<'_> {
        let mut chain = vk::PhysicalDeviceFeatures2::default().push_next(&mut self.storage16);
        if has(khr::_8bit_storage::NAME) {
            chain = chain.push_next(&mut self.storage8);
        }
        if has(khr::shader_float16_int8::NAME) {
            chain = chain.push_next(&mut self.narrow);
        }
        chain
    }
}

fn features(instance: &ash::Instance, handle: vk::PhysicalDevice) -> Result<BTreeSet<Feature>> {
    // SAFETY: the handle is from this instance.
    let extensions = unsafe { instance.enumerate_device_extension_properties(handle) }.map_err(failure)?;
    let (mut flags, mut floats) = (FeatureFlags::default(), vk::PhysicalDeviceFloatControlsProperties::default());
    let mut chain = flags.chain(|name| lists(&extensions, name));
    // SAFETY: each chained structure belongs to Vulkan 1.1, or to an extension that the device lists.
    unsafe {
        instance.get_physical_device_features2(handle, &mut chain);
        if lists(&extensions, khr::shader_float_controls::NAME) {
            let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut floats);
            instance.get_physical_device_properties2(handle, &mut properties);
        }
    }
    let core = chain.features;
    let rounds_each_width = floats.rounding_mode_independence == vk::ShaderFloatControlsIndependence::ALL;
    let supported = [
        (Feature::Int8, flags.narrow.shader_int8),
        (Feature::Int16, core.shader_int16),
        (Feature::Int64, core.shader_int64),
        (Feature::Float16, flags.narrow.shader_float16),
        (Feature::Float64, core.shader_float64),
        (Feature::Storage8, flags.storage8.storage_buffer8_bit_access),
        (Feature::Storage16, flags.storage16.storage_buffer16_bit_access),
        (Feature::SpecialFloat16, floats.shader_signed_zero_inf_nan_preserve_float16),
        (Feature::SpecialFloat32, floats.shader_signed_zero_inf_nan_preserve_float32),
        (Feature::SpecialFloat64, floats.shader_signed_zero_inf_nan_preserve_float64),
        (Feature::RoundFloat16ToEven, floats.shader_rounding_mode_rte_float16 & u32::from(rounds_each_width)),
    ];
    Ok(supported.into_iter().filter(|&(_, flag)| flag == vk::TRUE).map(|(feature, _)| feature).collect())
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, kind, version: (major, minor), gpu, .. } = self;
        writeln!(f, "{name}: {}, Vulkan {major}.{minor}", format!("{kind:?}").to_lowercase())?;
        writeln!(f, "  workgroup: {} threads, {} KiB shared", gpu.threads, gpu.shared_bytes >> 10)?;
        writeln!(f, "  shader: {} storage buffers of {} MiB", gpu.bindings, gpu.binding_bytes >> 20)?;
        if let Some(limit) = self.loop_limit {
            writeln!(f, "  loops: fewer than {limit} iterations in one thread")?;
        }
        let features: Vec<&str> = gpu.features.iter().map(|feature| feature.vulkan_name()).collect();
        write!(f, "  features: {}", if features.is_empty() { "none".into() } else { features.join(", ") })
    }
}
