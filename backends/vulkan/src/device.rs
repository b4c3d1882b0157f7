//! Finds devices, and describes them.

use std::fmt;

use ash::vk;
use tosac_manifest::vulkan::Gpu;
use tosac_manifest::{Error, Result};

use crate::capabilities;
use crate::loader::{Loader, failure};

#[derive(Clone, Debug)]
pub struct DeviceInfo {
    pub name: String,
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
    /// None if the queue has no timestamps.
    pub timestamp_bits: u32,
    pub tick_nanoseconds: f64,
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
    let described = handles.into_iter().filter_map(|handle| describe(loader, handle).transpose());
    let mut devices: Vec<PhysicalDevice> = described.collect::<Result<_>>()?;
    if devices.is_empty() {
        return Err(Error("Vulkan is installed, but no device has Vulkan 1.1 and a compute queue".into()));
    }
    devices.sort_by_key(|device| device.info.gpu.kind);
    Ok(devices)
}

fn describe(loader: &Loader, handle: vk::PhysicalDevice) -> Result<Option<PhysicalDevice>> {
    let instance = &loader.instance;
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
    let info = DeviceInfo {
        name: properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(),
        version: (vk::api_version_major(properties.api_version), vk::api_version_minor(properties.api_version)),
        gpu: capabilities::describe(loader, handle, &properties)?,
        allocation_bytes: maintenance.max_memory_allocation_size,
        loop_limit: loop_limit(&properties),
    };
    Ok(Some(PhysicalDevice {
        handle,
        queue_family: family as u32,
        timestamp_bits: families[family].timestamp_valid_bits,
        tick_nanoseconds: properties.limits.timestamp_period.into(),
        info,
    }))
}

/// Lavapipe 22 has the limit and 26 does not, so every release before 26 is taken to have it.
fn loop_limit(properties: &vk::PhysicalDeviceProperties) -> Option<u64> {
    let is_lavapipe = properties.vendor_id == vk::VendorId::MESA.as_raw() as u32
        && properties.device_type == vk::PhysicalDeviceType::CPU;
    (is_lavapipe && vk::api_version_major(properties.driver_version) < 26).then_some(65_535)
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, version: (major, minor), gpu, .. } = self;
        writeln!(f, "{name}: {}, Vulkan {major}.{minor}", format!("{:?}", gpu.kind).to_lowercase())?;
        writeln!(f, "  workgroup: {} threads, {} KiB shared", gpu.threads, gpu.shared_bytes >> 10)?;
        writeln!(f, "  shader: {} storage buffers of {} MiB", gpu.bindings, gpu.binding_bytes >> 20)?;
        if let Some(limit) = self.loop_limit {
            writeln!(f, "  loops: fewer than {limit} iterations in one thread")?;
        }
        if let Some(units) = gpu.compute_units {
            writeln!(f, "  compute units: {units}")?;
        }
        writeln!(f, "  subgroup sizes: {}", listed(&gpu.subgroup_sizes))?;
        writeln!(f, "  cooperative matrices: {}", listed(&gpu.matrices))?;
        write!(f, "  features: {}", listed(gpu.features.iter().map(|feature| feature.vulkan_name())))
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
