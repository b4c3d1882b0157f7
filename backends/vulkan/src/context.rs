//! An open device, and the objects that belong to it.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ash::prelude::VkResult;
use ash::vk;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};
use gpu_allocator::{AllocationSizes, AllocatorDebugSettings};
use tosac_manifest::vulkan::Gpu;
use tosac_manifest::{Error, Result};

use crate::capabilities::{FeatureFlags, extensions};
use crate::device::{PhysicalDevice, physical_devices};
use crate::loader::{Loader, failure};

/// Buffers below this size share allocations.
const MEMORY_BLOCK_BYTES: u64 = 16 << 20;

pub(crate) struct Context {
    pub device: ash::Device,
    pub physical: PhysicalDevice,
    pub loader: Loader,
    queue: Mutex<vk::Queue>,
    /// Dropped by hand, before the device.
    allocator: ManuallyDrop<Mutex<Allocator>>,
}

impl Context {
    /// Opens the most preferred device that meets `needs`.
    pub fn new(needs: &Gpu) -> Result<Arc<Self>> {
        let loader = Loader::new()?;
        let physical = choose(physical_devices(&loader)?, needs)?;
        let device = create_device(&loader.instance, &physical, needs).map_err(failure)?;
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: loader.instance.clone(),
            device: device.clone(),
            physical_device: physical.handle,
            debug_settings: AllocatorDebugSettings::default(),
            buffer_device_address: false,
            allocation_sizes: AllocationSizes::new(MEMORY_BLOCK_BYTES, MEMORY_BLOCK_BYTES),
        });
        let allocator = allocator.expect("the allocator refuses only a null physical device");
        // SAFETY: the device was made with one queue of this family.
        let queue = Mutex::new(unsafe { device.get_device_queue(physical.queue_family, 0) });
        Ok(Arc::new(Self { device, physical, loader, queue, allocator: ManuallyDrop::new(Mutex::new(allocator)) }))
    }

    pub fn allocator(&self) -> MutexGuard<'_, Allocator> {
        self.allocator.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs command buffers and waits for them. So between calls, the device uses no object.
    ///
    /// # Safety
    /// Each is recorded, and all that it refers to is alive.
    pub unsafe fn submit(&self, commands: &[vk::CommandBuffer]) -> Result<()> {
        let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the lock keeps the queue to this thread, and the caller answers for the commands.
        unsafe {
            let submission = vk::SubmitInfo::default().command_buffers(commands);
            self.device.queue_submit(*queue, &[submission], vk::Fence::null()).map_err(failure)?;
            self.device.queue_wait_idle(*queue).map_err(failure)?;
        }
        self.loader.check_validation()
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
        // SAFETY: every object holds its context, so none is left, and the allocator is not used again.
        unsafe {
            ManuallyDrop::drop(&mut self.allocator);
            self.device.destroy_device(None);
        }
    }
}

fn choose(devices: Vec<PhysicalDevice>, needs: &Gpu) -> Result<PhysicalDevice> {
    let default = &devices[0].info;
    let refusal = default.gpu.shortfall(needs).map(|shortfall| {
        format!("{} lacks what the model was compiled to use: {shortfall}. Compile it for this device", default.name)
    });
    let able = devices.into_iter().find(|device| device.info.gpu.shortfall(needs).is_none());
    able.ok_or_else(|| Error(refusal.unwrap_or_default()))
}

fn create_device(instance: &ash::Instance, physical: &PhysicalDevice, needs: &Gpu) -> VkResult<ash::Device> {
    let (extensions, mut flags) = (extensions(needs), FeatureFlags::of(needs));
    let mut chain = flags.chain(|name| extensions.contains(name));
    let names: Vec<_> = extensions.iter().map(|name| name.as_ptr()).collect();
    let queues =
        [vk::DeviceQueueCreateInfo::default().queue_family_index(physical.queue_family).queue_priorities(&[1.0])];
    let info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_extension_names(&names)
        .push_next(&mut chain);
    // SAFETY: `info` borrows all that it points at, and asks only for what the device has.
    unsafe { instance.create_device(physical.handle, &info, None) }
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
