//! An open device, and the objects that belong to it.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use tosac_manifest::Result;
use tosac_manifest::vulkan::Gpu;

use crate::Requirements;
use crate::device::PhysicalDevice;
use crate::loader::{Loader, failure};

/// Each model has one, even where several share an application's device.
pub(crate) struct Context {
    pub device: ash::Device,
    /// Only the model's [`Queue`](crate::queue::Queue) uses it.
    pub queue: vk::Queue,
    pub physical: PhysicalDevice,
    pub loader: Arc<Loader>,
    is_own: bool,
}

impl Context {
    /// Makes a device with `needs`, which `physical` meets, turned on.
    pub fn new(loader: Arc<Loader>, physical: PhysicalDevice, needs: &Gpu) -> Result<Arc<Self>> {
        let mut requirements = Requirements::new(&physical, needs);
        let extensions: Vec<_> = requirements.extensions().iter().map(|name| name.as_ptr()).collect();
        let mut features = requirements.features();
        let queues =
            [vk::DeviceQueueCreateInfo::default().queue_family_index(physical.queue_family).queue_priorities(&[1.0])];
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions)
            .push_next(&mut features);
        // SAFETY: `info` borrows all that it points at, and asks for one queue and only what the device has.
        unsafe {
            let device = loader.instance.create_device(physical.handle, &info, None).map_err(failure)?;
            let queue = device.get_device_queue(physical.queue_family, 0);
            Ok(Arc::new(Self { device, queue, physical, loader, is_own: true }))
        }
    }

    /// # Safety
    /// The device is of `physical` and the queue of its family, and both outlive the result.
    pub unsafe fn borrow(loader: Loader, physical: PhysicalDevice, device: vk::Device, queue: vk::Queue) -> Arc<Self> {
        // SAFETY: the device is of this instance.
        let device = unsafe { ash::Device::load(loader.instance.fp_v1_0(), device) };
        Arc::new(Self { device, queue, physical, loader: Arc::new(loader), is_own: false })
    }

    /// Takes charge of a new object of this device.
    pub fn own<Handle: Copy>(
        self: &Arc<Self>,
        made: VkResult<Handle>,
        destroy: Destroy<Handle>,
    ) -> Result<Owned<Handle>> {
        Ok(Owned { handle: made.map_err(failure)?, context: self.clone(), destroy })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.is_own {
            // SAFETY: every object holds its context, so none is left.
            unsafe { self.device.destroy_device(None) }
        }
    }
}

type Destroy<Handle> = unsafe fn(&ash::Device, Handle, Option<&vk::AllocationCallbacks>);

/// A Vulkan object that is destroyed when dropped.
pub(crate) struct Owned<Handle: Copy> {
    pub handle: Handle,
    pub context: Arc<Context>,
    destroy: Destroy<Handle>,
}

impl<Handle: Copy> Drop for Owned<Handle> {
    fn drop(&mut self) {
        // SAFETY: the object is this device's, and every submission has been waited for.
        unsafe { (self.destroy)(&self.context.device, self.handle, None) }
    }
}
