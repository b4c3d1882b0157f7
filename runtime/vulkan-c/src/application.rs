//! The application's device, and calls that are recorded into its command buffer.

use std::ffi::{CString, c_char};
use std::ptr;

use tosac_vulkan::ash::{self, vk};
use tosac_vulkan::{ApplicationDevice, BufferRange, PreparedCall, Result};

use crate::boundary::{c_string, create, destroy, given, guarded, items, path};
use crate::{Model, Tensor};

/// C sees the fields up to `features`. The rest is what they point at.
#[repr(C)]
pub struct Requirements {
    extension_count: u32,
    extensions: *const *const c_char,
    feature_count: u32,
    feature_names: *const *const c_char,
    features: *const vk::PhysicalDeviceFeatures2<'static>,
    _pointers: [Vec<*const c_char>; 2],
    _names: Vec<CString>,
    head: vk::PhysicalDeviceFeatures2<'static>,
    inner: tosac_vulkan::Requirements,
}

impl Requirements {
    fn new(inner: tosac_vulkan::Requirements) -> Box<Self> {
        let names: Vec<CString> = inner.feature_names().into_iter().map(c_string).collect();
        let extensions: Vec<_> = inner.extensions().iter().map(|name| name.as_ptr()).collect();
        let features: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let mut all = Box::new(Self {
            extension_count: extensions.len() as u32,
            extensions: extensions.as_ptr(),
            feature_count: features.len() as u32,
            feature_names: features.as_ptr(),
            features: ptr::null(),
            _pointers: [extensions, features],
            _names: names,
            head: Default::default(),
            inner,
        });
        // The chain points into `inner`, so it is linked once that has its last place.
        let chain = all.inner.features();
        (all.head.p_next, all.head.features) = (chain.p_next, chain.features);
        all.features = &raw const all.head;
        all
    }
}

#[repr(C)]
pub struct Device<'a> {
    get_instance_proc_addr: Option<vk::PFN_vkGetInstanceProcAddr>,
    instance: vk::Instance,
    physical_device: vk::PhysicalDevice,
    device: vk::Device,
    made_with: Option<&'a vk::DeviceCreateInfo<'a>>,
    queue: vk::Queue,
    queue_family: u32,
}

/// # Safety
/// The function is Vulkan's.
unsafe fn entry(function: Option<vk::PFN_vkGetInstanceProcAddr>) -> Result<ash::Entry> {
    let get_instance_proc_addr = given(function, "get_instance_proc_addr")?;
    // SAFETY: the caller's promise.
    Ok(unsafe { ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr }) })
}

fn handle<Handle: vk::Handle + Copy>(handle: Handle, name: &str) -> Result<Handle> {
    given((!handle.is_null()).then_some(handle), name)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tosac_vk_get_requirements(
    folder: *const c_char,
    get_instance_proc_addr: Option<vk::PFN_vkGetInstanceProcAddr>,
    instance: vk::Instance,
    physical_device: vk::PhysicalDevice,
    requirements: Option<&mut *mut Requirements>,
) -> bool {
    // SAFETY: the caller passes a C string, and handles that belong together.
    create(requirements, || unsafe {
        let (folder, entry) = (given(path(folder)?, "the folder")?, entry(get_instance_proc_addr)?);
        let (instance, physical) = (handle(instance, "the instance")?, handle(physical_device, "the physical device")?);
        tosac_vulkan::Requirements::of(folder, &entry, instance, physical).map(Requirements::new)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_free_requirements(requirements: Option<Box<Requirements>>) {
    destroy(requirements);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tosac_vk_load_on(
    folder: *const c_char,
    device: Option<&Device>,
    cache: *const c_char,
    model: Option<&mut *mut Model>,
) -> bool {
    // SAFETY: the caller passes C strings, and handles that belong together and outlive the model.
    create(model, || unsafe {
        let theirs = given(device, "the device")?;
        let device = ApplicationDevice {
            entry: &entry(theirs.get_instance_proc_addr)?,
            instance: handle(theirs.instance, "the instance")?,
            physical_device: handle(theirs.physical_device, "the physical device")?,
            device: handle(theirs.device, "the device")?,
            made_with: theirs.made_with,
            queue: handle(theirs.queue, "the queue")?,
            queue_family: theirs.queue_family,
        };
        tosac_vulkan::Model::load_on(given(path(folder)?, "the folder")?, &device, path(cache)?).map(Model::new)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tosac_vk_prepare(
    model: Option<&mut Model>,
    inputs: *const Tensor,
    input_count: usize,
    outputs: *mut Tensor,
    output_count: usize,
    call: Option<&mut *mut PreparedCall>,
) -> bool {
    // SAFETY: the caller passes that many inputs, and has room for each of the model's outputs.
    create(call, || unsafe {
        let model = given(model, "the model")?;
        model.check_counts(input_count, output_count, outputs)?;
        let shapes = items(inputs, input_count, "inputs")?.iter().map(|input| input.shape());
        let call = model.inner.prepare(&shapes.collect::<Result<Vec<_>>>()?)?;
        for (position, (bytes, shape)) in call.output_bytes().zip(call.output_shapes()).enumerate() {
            outputs.add(position).write(Tensor::new(ptr::null(), bytes as usize, shape));
        }
        Ok(Box::new(call))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_free_call(call: Option<Box<PreparedCall>>) {
    destroy(call);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tosac_vk_record(
    model: Option<&mut Model>,
    call: Option<&PreparedCall>,
    commands: vk::CommandBuffer,
    inputs: *const BufferRange,
    input_count: usize,
    outputs: *const BufferRange,
    output_count: usize,
) -> bool {
    // SAFETY: the header asks what `Model::record` does.
    guarded(|| unsafe {
        let (inputs, outputs) = (items(inputs, input_count, "inputs")?, items(outputs, output_count, "outputs")?);
        let (call, commands) = (given(call, "the call")?, handle(commands, "the command buffer")?);
        given(model, "the model")?.inner.record(call, commands, inputs, outputs)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tosac_vk_check(call: Option<&PreparedCall>) -> bool {
    // SAFETY: the header asks that the command buffer has run.
    guarded(|| unsafe { given(call, "the call")?.check() })
}
