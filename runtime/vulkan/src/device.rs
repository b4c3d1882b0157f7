//! Finds devices, and describes them.

use std::ffi::CStr;
use std::fmt;

use ash::{ext, khr, vk};
use tosac_manifest::vulkan::{DeviceKind, Gpu};
use tosac_manifest::{Result, ensure, error};

use crate::capabilities;
use crate::loader::{Loader, failure, lists, system_entry};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    pub name: String,
    /// Tells one make of device and release of its driver from another. It can be a file's name.
    pub identity: String,
    /// The major and minor version of Vulkan.
    pub version: (u32, u32),
    /// What is worth using of it.
    pub gpu: Gpu,
    /// What its driver lists besides, each with the reason why that is not used.
    pub set_aside: Vec<&'static str>,
    /// All that gives right results, however slowly.
    pub(crate) usable: Gpu,
    /// The most memory that one buffer can have.
    pub allocation_bytes: u64,
}

#[derive(Clone)]
pub(crate) struct PhysicalDevice {
    pub handle: vk::PhysicalDevice,
    pub queue_family: u32,
    /// None if the queue has no timestamps.
    pub timestamp_bits: u32,
    pub tick_nanoseconds: f64,
    pub has_budgets: bool,
    /// Otherwise its subgroups have one size, which a pipeline must not ask for.
    pub chooses_subgroup_size: bool,
    /// Whether the driver sits on another API, which a device must acknowledge with an extension.
    pub is_subset: bool,
    pub info: DeviceInfo,
}

/// The devices that can run models, with the default one first. It is an error if there is none.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(physical_devices(&Loader::new(system_entry()?)?)?.into_iter().map(|device| device.info).collect())
}

/// The device at a position of [`devices`], or with `choice` in its name; or else the default one.
pub fn choose_device(choice: Option<&str>) -> Result<DeviceInfo> {
    Ok(named(physical_devices(&Loader::new(system_entry()?)?)?, choice.unwrap_or("0"))?.info)
}

/// What the default device can do.
pub fn native_gpu() -> Result<Gpu> {
    Ok(choose_device(None)?.gpu)
}

/// Not empty, and with the default device first.
pub(crate) fn physical_devices(loader: &Loader) -> Result<Vec<PhysicalDevice>> {
    // SAFETY: the instance is alive.
    let handles = match unsafe { loader.instance.enumerate_physical_devices() } {
        // That is how the loader says that its drivers found no hardware.
        Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
        handles => handles.map_err(failure)?,
    };
    let described = handles.into_iter().filter_map(|handle| PhysicalDevice::describe(loader, handle, None).transpose());
    let mut devices: Vec<PhysicalDevice> = described.collect::<Result<_>>()?;
    ensure!(!devices.is_empty(), Device: "Vulkan is installed, but no device has Vulkan 1.1 and a compute queue");
    devices.sort_by_key(|device| device.info.gpu.kind);
    Ok(devices)
}

/// The device at a position of the list, or else the first with `choice` in its name.
pub(crate) fn named(mut devices: Vec<PhysicalDevice>, choice: &str) -> Result<PhysicalDevice> {
    let by_name = || devices.iter().position(|device| device.info.name.to_lowercase().contains(&choice.to_lowercase()));
    // One digit is in most names, so it is only a position.
    let position = choice.parse().ok().filter(|&number| number < devices.len().max(10)).or_else(by_name);
    if let Some(position) = position.filter(|&position| position < devices.len()) {
        return Ok(devices.swap_remove(position));
    }
    let known = devices.iter().enumerate().map(|(position, device)| format!("{position} is {}", device.info.name));
    Err(error!(Device: "there is no Vulkan device {choice:?}: {}", listed(known)))
}

impl PhysicalDevice {
    /// Nothing for a device without Vulkan 1.1, or whose queue family, if one is given, cannot compute.
    pub fn describe(loader: &Loader, handle: vk::PhysicalDevice, queue_family: Option<u32>) -> Result<Option<Self>> {
        let instance = &loader.instance;
        // SAFETY: the handle is from this instance.
        let (properties, families, extensions) = unsafe {
            (
                instance.get_physical_device_properties(handle),
                instance.get_physical_device_queue_family_properties(handle),
                instance.enumerate_device_extension_properties(handle).map_err(failure)?,
            )
        };
        let has = |name: &CStr| lists(&extensions, name);
        let computing = (0..).zip(&families).filter(|&(position, family)| {
            family.queue_flags.contains(vk::QueueFlags::COMPUTE) && queue_family.is_none_or(|given| given == position)
        });
        // A queue without graphics does not take turns with the display.
        let best = computing.min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS));
        let (Some((queue_family, family)), vk::API_VERSION_1_1..) = (best, properties.api_version) else {
            return Ok(None);
        };
        let (trusted, chooses_subgroup_size) = capabilities::describe(loader, handle, &properties, has)?;
        let info = DeviceInfo {
            name: properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned(),
            identity: identity(&properties),
            version: (vk::api_version_major(properties.api_version), vk::api_version_minor(properties.api_version)),
            gpu: trusted.preferred,
            set_aside: trusted.set_aside,
            usable: trusted.usable,
            allocation_bytes: allocation_bytes(instance, handle, has(khr::maintenance4::NAME)),
        };
        Ok(Some(Self {
            handle,
            queue_family,
            timestamp_bits: family.timestamp_valid_bits,
            tick_nanoseconds: properties.limits.timestamp_period.into(),
            has_budgets: has(ext::memory_budget::NAME),
            chooses_subgroup_size,
            is_subset: has(khr::portability_subset::NAME),
            info,
        }))
    }

    pub fn is_discrete(&self) -> bool {
        self.info.gpu.kind == DeviceKind::Discrete
    }
}

fn identity(properties: &vk::PhysicalDeviceProperties) -> String {
    let vk::PhysicalDeviceProperties { vendor_id, device_id, driver_version, pipeline_cache_uuid, .. } = *properties;
    format!("{vendor_id:x}-{device_id:x}-{driver_version:x}-{:032x}", u128::from_be_bytes(pipeline_cache_uuid))
}

/// The lesser of the limits on an allocation and on a buffer, where the device states the second.
fn allocation_bytes(instance: &ash::Instance, handle: vk::PhysicalDevice, limits_buffers: bool) -> u64 {
    let mut allocations = vk::PhysicalDeviceMaintenance3Properties::default();
    let mut buffers = vk::PhysicalDeviceMaintenance4Properties::default().max_buffer_size(u64::MAX);
    let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut allocations);
    if limits_buffers {
        chain = chain.push_next(&mut buffers);
    }
    // SAFETY: each chained structure belongs to Vulkan 1.1, or to an extension that the device lists.
    unsafe { instance.get_physical_device_properties2(handle, &mut chain) };
    allocations.max_memory_allocation_size.min(buffers.max_buffer_size).min(isize::MAX as u64)
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, version: (major, minor), gpu, .. } = self;
        writeln!(f, "{name}: {}, Vulkan {major}.{minor}", format!("{:?}", gpu.kind).to_lowercase())?;
        writeln!(f, "  workgroup: {} threads, {} KiB shared", gpu.threads, gpu.shared_bytes >> 10)?;
        writeln!(f, "  shader: {} storage buffers of {} MiB", gpu.bindings, gpu.binding_bytes >> 20)?;
        if let Some(limit) = gpu.loop_limit {
            writeln!(f, "  loops: fewer than {limit} iterations in one thread")?;
        }
        if let Some(units) = gpu.compute_units {
            writeln!(f, "  compute units: {units}")?;
        }
        writeln!(f, "  subgroup sizes: {}", listed(&gpu.subgroup_sizes))?;
        writeln!(f, "  cooperative matrices: {}", listed(&gpu.matrices))?;
        self.set_aside.iter().try_for_each(|reason| writeln!(f, "  not used: {reason}"))?;
        write!(f, "  features: {}", listed(gpu.features.iter().map(|feature| feature.vulkan_name())))
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}
