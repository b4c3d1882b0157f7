//! Loads a model on a device that the application made.

use std::ffi::CStr;
use std::path::Path;

use ash::vk;
use tosac_manifest::vulkan::Gpu;
use tosac_manifest::{Result, ensure, error};

use crate::Model;
use crate::capabilities::FeatureFlags;
use crate::context::Context;
use crate::device::PhysicalDevice;
use crate::enabled::{feature_names, missing};
use crate::folder::Folder;
use crate::loader::Loader;

/// What a device must be made with, to run the best variant of a folder that it supports.
pub struct Requirements {
    needs: Gpu,
    extensions: Vec<&'static CStr>,
    flags: FeatureFlags,
}

impl Requirements {
    /// Fails, with the cause, if the physical device can run no variant.
    ///
    /// # Safety
    /// The instance is from `entry`, was made for Vulkan 1.1 or later, and has the physical device.
    pub unsafe fn of(
        folder: &Path,
        entry: &ash::Entry,
        instance: vk::Instance,
        physical_device: vk::PhysicalDevice,
    ) -> Result<Self> {
        let folder = Folder::open(folder)?;
        // SAFETY: the caller's promise.
        let loader = unsafe { Loader::borrow(entry, instance) }?;
        let physical = usable(&loader, physical_device, None)?;
        Ok(Self::new(&physical, &folder.variants[folder.variants_for(&physical.info)?[0]].needs))
    }

    pub(crate) fn new(physical: &PhysicalDevice, needs: &Gpu) -> Self {
        let subset = physical.is_subset.then_some(ash::khr::portability_subset::NAME);
        let extensions = crate::capabilities::extensions(needs).into_iter().chain(subset).collect();
        Self { needs: needs.clone(), extensions, flags: FeatureFlags::default() }
    }

    /// The device extensions, as Vulkan 1.1 needs them.
    pub fn extensions(&self) -> &[&'static CStr] {
        &self.extensions
    }

    /// The features by their names in Vulkan's structures, for an application that fills those in itself.
    pub fn feature_names(&self) -> Vec<&'static str> {
        feature_names(&self.needs)
    }

    /// The same features as a chain for `VkDeviceCreateInfo`, for an application that has none of its own.
    pub fn features(&mut self) -> vk::PhysicalDeviceFeatures2<'_> {
        self.flags = FeatureFlags::of(&self.needs);
        self.flags.chain(|name| self.extensions.contains(&name))
    }
}

/// The handles of an application, which keeps and destroys them.
#[derive(Clone, Copy)]
pub struct ApplicationDevice<'a> {
    pub entry: &'a ash::Entry,
    /// Made for Vulkan 1.1 or later.
    pub instance: vk::Instance,
    pub physical_device: vk::PhysicalDevice,
    pub device: vk::Device,
    /// Shows which features and extensions are on. Without it, the model uses none.
    pub made_with: Option<&'a vk::DeviceCreateInfo<'a>>,
    /// Loading, `run` and `reset` submit to it and wait.
    pub queue: vk::Queue,
    pub queue_family: u32,
}

impl Model {
    /// Loads the best variant that the device has the features for. `cache` is as in [`Options`](crate::Options).
    ///
    /// # Safety
    /// The handles belong together, and outlive the model and its prepared calls. No other thread uses the queue
    /// during this function, `run` or `reset`.
    pub unsafe fn load_on(folder: &Path, device: &ApplicationDevice, cache: Option<&Path>) -> Result<Self> {
        let folder = Folder::open(folder)?;
        // SAFETY: the caller's promise.
        let loader = unsafe { Loader::borrow(device.entry, device.instance) }?;
        let physical = usable(&loader, device.physical_device, Some(device.queue_family))?;
        let variants = folder.variants_for(&physical.info)?;
        // SAFETY: the description was good enough to make a device.
        let missing = |variant: usize| unsafe { missing(&folder.variants[variant].needs, device.made_with) };
        let enabled: Vec<usize> = variants.iter().copied().filter(|&variant| missing(variant).is_empty()).collect();
        ensure!(!enabled.is_empty(),
            Device: "the device was made without what the model was compiled to use: {}. Enable that, or add baseline \
                 to --gpu", missing(variants[0]).join(", "));
        // SAFETY: the caller's promise.
        let context = unsafe { Context::borrow(loader, physical, device.device, device.queue) };
        Self::new(|_| Ok(context.clone()), folder, &enabled, cache)
    }
}

fn usable(loader: &Loader, handle: vk::PhysicalDevice, queue_family: Option<u32>) -> Result<PhysicalDevice> {
    PhysicalDevice::describe(loader, handle, queue_family)?
        .ok_or_else(|| error!(Device: "the device does not have Vulkan 1.1, or its queue cannot compute"))
}
