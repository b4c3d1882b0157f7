//! Records a classifier into an application's command buffer, on the application's device and buffers.
//!
//! `application_device FOLDER INPUT`, where INPUT holds the raw bytes of the model's one input, whose shape is fixed.

use std::error::Error;
use std::path::Path;
use std::{env, fs, ptr};

use tosac_vulkan::ash::{self, vk};
use tosac_vulkan::{ApplicationDevice, BufferRange, Instance, Model, Requirements};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Stands for a renderer: it has a device, and buffers that the host can see.
pub struct Application {
    device: ash::Device,
    queue: vk::Queue,
    pool: vk::CommandPool,
    memory_types: vk::PhysicalDeviceMemoryProperties,
    buffers: Vec<(vk::Buffer, vk::DeviceMemory)>,
}

impl Application {
    /// Makes a device with what the folder needs, and loads the model on it.
    ///
    /// # Safety
    /// The instance is from `entry`. The model is dropped first, then the application, then the instance.
    pub unsafe fn new(entry: &ash::Entry, instance: &ash::Instance, folder: &Path) -> Result<(Self, Model)> {
        // SAFETY: each description borrows all that it points at, and the caller answers for the lifetimes.
        unsafe {
            let physical_device = instance.enumerate_physical_devices()?[0];
            let families = instance.get_physical_device_queue_family_properties(physical_device);
            let family = families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE));
            let queue_family = family.ok_or("the device cannot compute")? as u32;

            let mut requirements = Requirements::of(folder, entry, instance.handle(), physical_device)?;
            let extensions: Vec<_> = requirements.extensions().iter().map(|name| name.as_ptr()).collect();
            let mut features = requirements.features();
            let queues =
                [vk::DeviceQueueCreateInfo::default().queue_family_index(queue_family).queue_priorities(&[1.0])];
            let description = vk::DeviceCreateInfo::default()
                .queue_create_infos(&queues)
                .enabled_extension_names(&extensions)
                .push_next(&mut features);
            let device = instance.create_device(physical_device, &description, None)?;
            let application = Self {
                queue: device.get_device_queue(queue_family, 0),
                pool: device.create_command_pool(
                    &vk::CommandPoolCreateInfo::default().queue_family_index(queue_family),
                    None,
                )?,
                memory_types: instance.get_physical_device_memory_properties(physical_device),
                buffers: Vec::new(),
                device,
            };
            let handles = ApplicationDevice {
                entry,
                instance: instance.handle(),
                physical_device,
                device: application.device.handle(),
                made_with: Some(&description),
                queue: application.queue,
                queue_family,
            };
            let model = Model::load_on(folder, &handles, None)?;
            Ok((application, model))
        }
    }

    /// A buffer, and its bytes, which live as long as the application.
    pub fn buffer(&mut self, bytes: u64) -> Result<(BufferRange, *mut [u8])> {
        let usage = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        let visible = vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
        // SAFETY: the memory meets the buffer's requirements, and the host can see it.
        unsafe {
            let buffer = self.device.create_buffer(&vk::BufferCreateInfo::default().size(bytes).usage(usage), None)?;
            let needed = self.device.get_buffer_memory_requirements(buffer);
            let suits = |&(k, ty): &(u32, &vk::MemoryType)| {
                needed.memory_type_bits >> k & 1 == 1 && ty.property_flags.contains(visible)
            };
            let (index, _) =
                (0..).zip(self.memory_types.memory_types_as_slice()).find(suits).ok_or("no memory suits")?;
            let allocation = vk::MemoryAllocateInfo::default().allocation_size(needed.size).memory_type_index(index);
            let memory = self.device.allocate_memory(&allocation, None)?;
            self.buffers.push((buffer, memory));
            self.device.bind_buffer_memory(buffer, memory, 0)?;
            let start = self.device.map_memory(memory, 0, bytes, vk::MemoryMapFlags::empty())?;
            Ok((BufferRange { buffer, offset: 0, bytes }, ptr::slice_from_raw_parts_mut(start.cast(), bytes as usize)))
        }
    }

    /// Has `record` fill a command buffer, runs that, and waits.
    pub fn frame(&mut self, record: impl FnOnce(vk::CommandBuffer) -> tosac_vulkan::Result<()>) -> Result<()> {
        let one = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
        // SAFETY: only this thread uses the pool and the queue.
        unsafe {
            let commands = self.device.allocate_command_buffers(&one)?;
            self.device.begin_command_buffer(commands[0], &vk::CommandBufferBeginInfo::default())?;
            record(commands[0])?;
            self.device.end_command_buffer(commands[0])?;
            self.device.queue_submit(
                self.queue,
                &[vk::SubmitInfo::default().command_buffers(&commands)],
                vk::Fence::null(),
            )?;
            self.device.queue_wait_idle(self.queue)?;
            self.device.free_command_buffers(self.pool, &commands);
        }
        Ok(())
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        // SAFETY: each frame was waited for, and the model is gone.
        unsafe {
            for &(buffer, memory) in &self.buffers {
                self.device.destroy_buffer(buffer, None);
                self.device.free_memory(memory, None);
            }
            self.device.destroy_command_pool(self.pool, None);
            self.device.destroy_device(None);
        }
    }
}

/// # Safety
/// The instance is from `entry`.
pub unsafe fn scores(entry: &ash::Entry, instance: &ash::Instance, folder: &Path, input: &[u8]) -> Result<Vec<f32>> {
    // SAFETY: variables are dropped last to first. The buffers are used by one frame, and read after it.
    unsafe {
        let (mut application, mut model) = Application::new(entry, instance, folder)?;
        let shape = model.manifest().inputs[0].shape_for(&Default::default())?;
        let call = model.prepare(&[&shape])?;

        let (from, input_bytes) = application.buffer(input.len() as u64)?;
        let (to, output_bytes) = application.buffer(call.output_bytes().next().ok_or("the model has no output")?)?;
        (*input_bytes).copy_from_slice(input);
        application.frame(|commands| model.record(&call, commands, &[from], &[to]))?;
        call.check()?;
        Ok((*output_bytes).as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
    }
}

fn main() -> Result<()> {
    let [_, folder, input] = &env::args_os().collect::<Vec<_>>()[..] else {
        Err("usage: application_device FOLDER INPUT")?
    };
    let version = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
    // SAFETY: this is the system's loader, and the instance outlives all that is made from it.
    unsafe {
        let entry = ash::Entry::load()?;
        let instance = entry.create_instance(&vk::InstanceCreateInfo::default().application_info(&version), None)?;
        println!("{:?}", scores(&entry, &instance, folder.as_ref(), &fs::read(input)?)?);
        instance.destroy_instance(None);
    }
    Ok(())
}
