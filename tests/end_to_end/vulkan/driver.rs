//! A loader that wraps the real one, to look like a discrete GPU, to count calls, and to make them fail.
//!
//! Its device has memory that the host cannot map, and mappable memory that is not coherent: the host gets a copy,
//! which only a flush or an invalidation passes on. All its state is the calling thread's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::sync::LazyLock;
use std::{mem, ptr, slice};

use tosac_vulkan::ash::vk::{MemoryPropertyFlags as Flags, TaggedStructure};
use tosac_vulkan::ash::{self, vk};
use tosac_vulkan::{Model, Options};

const TYPES: [(Flags, u32); 3] = [
    (Flags::DEVICE_LOCAL, 0),
    (Flags::HOST_VISIBLE, 1),
    (Flags::from_raw(Flags::HOST_VISIBLE.as_raw() | Flags::HOST_CACHED.as_raw()), 1),
];

#[derive(Default)]
pub struct Driver {
    /// What is left of the device's own heap.
    pub budget: Option<u64>,
    pub largest_allocation: Option<u64>,
    /// After this many calls that can fail, one does, with the result.
    pub failure: Option<(usize, vk::Result)>,
    /// Submissions do nothing, and are reported done, as Vulkan lets a lost device do.
    pub is_silently_lost: bool,
    /// Change what the device says of itself. The second takes the start of a chain of properties.
    pub vendor: Option<u32>,
    pub doctor: Option<unsafe fn(*mut c_void)>,
    /// Only for models of one shader, since other threads build further ones.
    pub pipelines: Option<Pipelines>,
    pub fallible_calls: usize,
    pub counts: Counts,
    /// Buffers, allocations and pools, ever.
    pub objects_made: usize,
    /// The length of the data that the last pipeline cache started with.
    pub cached_bytes: Option<usize>,
    pub allocations: HashMap<vk::DeviceMemory, Allocation>,
    /// Looked up only while the runtime does so, which keeps other threads off the loader's list of instances.
    real_functions: HashMap<&'static str, vk::PFN_vkVoidFunction>,
    real_type: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub submissions: usize,
    pub waits: usize,
    /// Of command buffers, and what went into them.
    pub recordings: usize,
    pub barriers: usize,
    pub descriptor_updates: usize,
}

/// The calls that `work` makes.
pub fn counts(work: impl FnOnce()) -> Counts {
    driver(|driver| driver.counts = Counts::default());
    work();
    driver(|driver| driver.counts)
}

pub fn load(folder: &Path, cache: Option<&Path>) -> Result<Model, String> {
    let options = Options { entry: Some(entry()), cache: cache.map(Into::into), device: None };
    Model::load_with(folder, &options).map_err(|error| error.to_string())
}

#[derive(Default)]
pub struct Pipelines {
    /// This many of the next ones fail.
    pub failing: usize,
    /// For each that was built, whether it asked for full subgroups, and for which size.
    pub subgroups: Vec<(bool, Option<u32>)>,
}

pub struct Allocation {
    pub flags: Flags,
    pub bytes: usize,
    /// The real mapping, and the host's copy.
    mapping: Option<(*mut u8, Vec<u8>)>,
}

thread_local! {
    static DRIVER: RefCell<Driver> = RefCell::default();
}

// SAFETY: this is the system's loader.
pub static SYSTEM: LazyLock<ash::Entry> = LazyLock::new(|| unsafe { ash::Entry::load() }.unwrap());

pub fn driver<T>(use_it: impl FnOnce(&mut Driver) -> T) -> T {
    DRIVER.with_borrow_mut(use_it)
}

fn entry() -> ash::Entry {
    // SAFETY: each wrapper has the signature of the function that it stands for.
    unsafe { ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr }) }
}

fn injected() -> Option<vk::Result> {
    driver(|driver| {
        driver.fallible_calls += 1;
        let (left, result) = driver.failure.take()?;
        driver.failure = left.checked_sub(1).map(|left| (left, result));
        (left == 0).then_some(result)
    })
}

/// # Safety
/// `next` starts a valid chain.
pub unsafe fn chained<'a, T: TaggedStructure>(next: *mut c_void) -> Option<&'a mut T> {
    // SAFETY: each link starts with its type and the next link.
    unsafe {
        let link = next.cast::<vk::BaseOutStructure>().as_ref()?;
        if link.s_type == T::STRUCTURE_TYPE { next.cast::<T>().as_mut() } else { chained(link.p_next.cast()) }
    }
}

/// Defines `wrapper`, which finds a function by its name. In each body, `real` is the function that is wrapped.
macro_rules! wrap {
    ($real:ident; $(fn $name:ident($($argument:ident: $ty:ty),*) $(-> $result:ty)? $body:block)*) => {
        const WRAPPED: &[&str] = &[$(concat!(stringify!($name), "\0")),*];

        fn wrapper(name: &CStr) -> vk::PFN_vkVoidFunction {
            $(#[expect(non_snake_case)]
            unsafe extern "system" fn $name($($argument: $ty),*) $(-> $result)? {
                type Function = unsafe extern "system" fn($($ty),*) $(-> $result)?;
                let found = driver(|driver| driver.real_functions[concat!(stringify!($name), "\0")]);
                // SAFETY: the function has this signature, and the arguments are valid as Vulkan's caller gave them.
                unsafe {
                    let $real = mem::transmute::<vk::PFN_vkVoidFunction, Option<Function>>(found).unwrap();
                    $body
                }
            })*
            let function = match name.to_str() {
                $(Ok(stringify!($name)) => $name as *const (),)*
                _ => ptr::null(),
            };
            // SAFETY: Vulkan passes every function as this type.
            unsafe { mem::transmute::<*const (), vk::PFN_vkVoidFunction>(function) }
        }
    };
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    if instance != vk::Instance::null() {
        // SAFETY: the instance is the caller's, and each name ends with a zero.
        let real =
            |&name: &&'static str| (name, unsafe { SYSTEM.get_instance_proc_addr(instance, name.as_ptr().cast()) });
        driver(|driver| driver.real_functions = WRAPPED.iter().map(real).collect());
    }
    // SAFETY: the arguments are valid as Vulkan's caller gave them.
    unsafe { wrapper(CStr::from_ptr(name)).or_else(|| SYSTEM.get_instance_proc_addr(instance, name)) }
}

type Callbacks<'a> = *const vk::AllocationCallbacks<'a>;

fn make(real: impl FnOnce() -> vk::Result) -> vk::Result {
    driver(|driver| driver.objects_made += 1);
    injected().unwrap_or_else(real)
}

/// Copies between each range's real mapping and the host's copy.
fn pass_on(ranges: &[vk::MappedMemoryRange], copy: impl Fn(*mut u8, &mut Vec<u8>)) -> vk::Result {
    for range in ranges {
        assert_eq!((range.offset, range.size), (0, vk::WHOLE_SIZE));
        driver(|driver| {
            let (real, host) = driver.allocations.get_mut(&range.memory).unwrap().mapping.as_mut().unwrap();
            copy(*real, host);
        });
    }
    injected().unwrap_or(vk::Result::SUCCESS)
}

wrap! {
    real;
    fn vkGetDeviceProcAddr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
        let builds = CStr::from_ptr(name) == c"vkCreateComputePipelines";
        let is_watched = !builds || driver(|driver| driver.pipelines.is_some());
        wrapper(CStr::from_ptr(name)).filter(|_| is_watched).or_else(|| real(device, name))
    }
    fn vkGetPhysicalDeviceProperties(device: vk::PhysicalDevice, out: *mut vk::PhysicalDeviceProperties) {
        real(device, out);
        (*out).device_type = vk::PhysicalDeviceType::DISCRETE_GPU;
        (*out).vendor_id = driver(|driver| driver.vendor).unwrap_or((*out).vendor_id);
    }
    fn vkGetPhysicalDeviceProperties2(device: vk::PhysicalDevice, out: *mut vk::PhysicalDeviceProperties2) {
        real(device, out);
        driver(|driver| driver.doctor).inspect(|doctor| doctor((*out).p_next));
        let limits = chained::<vk::PhysicalDeviceMaintenance3Properties>((*out).p_next);
        if let Some((limits, bytes)) = limits.zip(driver(|driver| driver.largest_allocation)) {
            limits.max_memory_allocation_size = bytes;
        }
    }
    fn vkGetPhysicalDeviceMemoryProperties2(device: vk::PhysicalDevice, out: *mut vk::PhysicalDeviceMemoryProperties2) {
        real(device, out);
        let (memory, coherent) = (&mut (*out).memory_properties, Flags::HOST_VISIBLE | Flags::HOST_COHERENT);
        let real_type = memory.memory_types.iter().position(|ty| ty.property_flags.contains(coherent)).unwrap();
        driver(|driver| driver.real_type = real_type as u32);
        (memory.memory_type_count, memory.memory_heap_count) = (3, 2);
        let types = TYPES.map(|(property_flags, heap_index)| vk::MemoryType { property_flags, heap_index });
        memory.memory_types[..3].copy_from_slice(&types);
        memory.memory_heaps.fill(vk::MemoryHeap::default().size(1 << 30));
        let left = driver(|driver| driver.budget).unwrap_or(1 << 29);
        match chained::<vk::PhysicalDeviceMemoryBudgetPropertiesEXT>((*out).p_next) {
            Some(budget) => {
                budget.heap_usage.fill(1000);
                budget.heap_budget[..2].copy_from_slice(&[1000 + left, 1 << 30]);
            }
            None => memory.memory_heaps[0].size = left,
        }
    }
    fn vkGetBufferMemoryRequirements(device: vk::Device, buffer: vk::Buffer, out: *mut vk::MemoryRequirements) {
        real(device, buffer, out);
        (*out).memory_type_bits = 0b111;
    }
    fn vkAllocateMemory(
        device: vk::Device, info: *const vk::MemoryAllocateInfo, callbacks: Callbacks, out: *mut vk::DeviceMemory
    ) -> vk::Result {
        let of_real_type = (*info).memory_type_index(driver(|driver| driver.real_type));
        let result = make(|| real(device, &of_real_type, callbacks, out));
        if result == vk::Result::SUCCESS {
            let (flags, bytes) = (TYPES[(*info).memory_type_index as usize].0, (*info).allocation_size as usize);
            driver(|driver| driver.allocations.insert(*out, Allocation { flags, bytes, mapping: None }));
        }
        result
    }
    fn vkFreeMemory(device: vk::Device, memory: vk::DeviceMemory, callbacks: Callbacks) {
        driver(|driver| driver.allocations.remove(&memory));
        real(device, memory, callbacks);
    }
    fn vkMapMemory(
        device: vk::Device, memory: vk::DeviceMemory, offset: u64, size: u64,
        flags: vk::MemoryMapFlags, out: *mut *mut c_void
    ) -> vk::Result {
        let is_visible = driver(|driver| driver.allocations[&memory].flags.contains(Flags::HOST_VISIBLE));
        let refusal = (!is_visible).then_some(vk::Result::ERROR_MEMORY_MAP_FAILED).or_else(injected);
        let result = refusal.unwrap_or_else(|| real(device, memory, offset, size, flags, out));
        if result == vk::Result::SUCCESS {
            driver(|driver| {
                let allocation = driver.allocations.get_mut(&memory).unwrap();
                *out = allocation.mapping.insert(((*out).cast(), vec![0xa5; allocation.bytes])).1.as_mut_ptr().cast();
            });
        }
        result
    }
    fn vkFlushMappedMemoryRanges(_device: vk::Device, count: u32, ranges: *const vk::MappedMemoryRange) -> vk::Result {
        let _ = real;
        pass_on(slice::from_raw_parts(ranges, count as usize), |real, host| real.copy_from(host.as_ptr(), host.len()))
    }
    fn vkInvalidateMappedMemoryRanges(
        _device: vk::Device, count: u32, ranges: *const vk::MappedMemoryRange
    ) -> vk::Result {
        let _ = real;
        pass_on(slice::from_raw_parts(ranges, count as usize), |real, host| real.copy_to(host.as_mut_ptr(), host.len()))
    }
    fn vkCreateBuffer(
        device: vk::Device, info: *const vk::BufferCreateInfo, callbacks: Callbacks, out: *mut vk::Buffer
    ) -> vk::Result {
        make(|| real(device, info, callbacks, out))
    }
    fn vkCreateDescriptorPool(
        device: vk::Device, info: *const vk::DescriptorPoolCreateInfo,
        callbacks: Callbacks, out: *mut vk::DescriptorPool
    ) -> vk::Result {
        make(|| real(device, info, callbacks, out))
    }
    fn vkAllocateCommandBuffers(
        device: vk::Device, info: *const vk::CommandBufferAllocateInfo, out: *mut vk::CommandBuffer
    ) -> vk::Result {
        make(|| real(device, info, out))
    }
    fn vkCreatePipelineCache(
        device: vk::Device, info: *const vk::PipelineCacheCreateInfo, callbacks: Callbacks, out: *mut vk::PipelineCache
    ) -> vk::Result {
        driver(|driver| driver.cached_bytes = Some((*info).initial_data_size));
        real(device, info, callbacks, out)
    }
    fn vkCreateComputePipelines(
        device: vk::Device, cache: vk::PipelineCache, count: u32, infos: *const vk::ComputePipelineCreateInfo,
        callbacks: Callbacks, out: *mut vk::Pipeline
    ) -> vk::Result {
        let stage = (*infos).stage;
        let size = chained::<vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo>(stage.p_next.cast_mut());
        let is_full = stage.flags.contains(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
        let fails = driver(|driver| {
            let Pipelines { failing, subgroups } = driver.pipelines.as_mut().unwrap();
            subgroups.extend((*failing == 0).then_some((is_full, size.map(|size| size.required_subgroup_size))));
            std::mem::replace(failing, failing.saturating_sub(1)) > 0
        });
        if fails { vk::Result::ERROR_UNKNOWN } else { real(device, cache, count, infos, callbacks, out) }
    }
    fn vkEndCommandBuffer(commands: vk::CommandBuffer) -> vk::Result {
        driver(|driver| driver.counts.recordings += 1);
        let result = real(commands);
        injected().unwrap_or(result)
    }
    fn vkUpdateDescriptorSets(
        device: vk::Device, writes: u32, written: *const c_void, copies: u32, copied: *const c_void
    ) {
        driver(|driver| driver.counts.descriptor_updates += writes as usize);
        real(device, writes, written, copies, copied);
    }
    fn vkCmdPipelineBarrier(
        commands: vk::CommandBuffer, from: u32, to: u32, flags: u32, memories: u32, of_memory: *const c_void,
        buffers: u32, of_buffers: *const c_void, images: u32, of_images: *const c_void
    ) {
        driver(|driver| driver.counts.barriers += 1);
        real(commands, from, to, flags, memories, of_memory, buffers, of_buffers, images, of_images);
    }
    fn vkQueueSubmit(queue: vk::Queue, count: u32, submissions: *const vk::SubmitInfo, fence: vk::Fence) -> vk::Result {
        driver(|driver| driver.counts.submissions += 1);
        let count = if driver(|driver| driver.is_silently_lost) { 0 } else { count };
        injected().unwrap_or_else(|| real(queue, count, submissions, fence))
    }
    fn vkWaitForFences(
        device: vk::Device, count: u32, fences: *const vk::Fence, all: vk::Bool32, timeout: u64
    ) -> vk::Result {
        driver(|driver| driver.counts.waits += 1);
        injected().unwrap_or_else(|| real(device, count, fences, all, timeout))
    }
}
