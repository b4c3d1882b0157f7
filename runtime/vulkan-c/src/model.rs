//! A model, and calls on host memory.

use std::ffi::{CString, c_char, c_void};
use std::ptr;

use tosac_manifest::{Size, ensure};
use tosac_vulkan::{Instance, Options, Result, TensorView};

use crate::boundary::{c_string, create, destroy, given, guarded, items, path, text};

#[repr(C)]
pub struct Port {
    name: *const c_char,
    dtype: *const c_char,
    element_bytes: usize,
    rank: usize,
    shape: *const usize,
}

#[repr(C)]
pub struct Tensor {
    data: *const c_void,
    bytes: usize,
    rank: usize,
    shape: *const usize,
}

impl Tensor {
    pub(crate) fn new(data: *const u8, bytes: usize, shape: &[usize]) -> Self {
        Self { data: data.cast(), bytes, rank: shape.len(), shape: shape.as_ptr() }
    }

    /// # Safety
    /// The tensor's `shape` is null, or has `rank` extents.
    pub(crate) unsafe fn shape<'a>(&self) -> Result<&'a [usize]> {
        // SAFETY: the caller's promise.
        unsafe { items(self.shape, self.rank, "an input's shape") }
    }
}

/// Ports for C, and what they point at.
struct Ports {
    described: Vec<Port>,
    _storage: Vec<(CString, CString, Vec<usize>)>,
}

impl Ports {
    fn new(ports: &[tosac_manifest::Port]) -> Self {
        let extent = |size: &Size| if let Size::Constant(fixed) = *size { fixed as usize } else { usize::MAX };
        let store = |port: &tosac_manifest::Port| {
            (c_string(&port.name), c_string(&port.dtype.to_string()), port.shape.iter().map(extent).collect())
        };
        let storage: Vec<(_, _, Vec<usize>)> = ports.iter().map(store).collect();
        let described = ports.iter().zip(&storage).map(|(port, (name, dtype, shape))| Port {
            name: name.as_ptr(),
            dtype: dtype.as_ptr(),
            element_bytes: port.dtype.bytes(),
            rank: shape.len(),
            shape: shape.as_ptr(),
        });
        Self { described: described.collect(), _storage: storage }
    }
}

pub struct Model {
    pub(crate) inner: tosac_vulkan::Model,
    device_name: CString,
    inputs: Ports,
    outputs: Ports,
    /// Read only by the call that fills it, and kept so that a call allocates nothing.
    views: Vec<TensorView<'static>>,
}

impl Model {
    pub(crate) fn new(inner: tosac_vulkan::Model) -> Box<Self> {
        let (inputs, outputs) = (Ports::new(&inner.manifest().inputs), Ports::new(&inner.manifest().outputs));
        Box::new(Self { device_name: c_string(&inner.device().name), inputs, outputs, views: Vec::new(), inner })
    }

    pub(crate) fn check_counts(&self, inputs: usize, outputs: usize, room: *mut Tensor) -> Result<()> {
        let (taken, made) = (self.inputs.described.len(), self.outputs.described.len());
        ensure!((inputs, outputs) == (taken, made),
            Input: "the model has {taken} inputs and {made} outputs, not {inputs} and {outputs}");
        given((outputs == 0 || !room.is_null()).then_some(()), "outputs")
    }

    /// # Safety
    /// Each tensor points at what it says.
    unsafe fn run(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.views.clear();
        for (port, input) in self.inner.manifest().inputs.iter().zip(inputs) {
            // SAFETY: the caller's promise. The next call clears the views before it reads any.
            let (shape, bytes) = unsafe { (input.shape()?, items(input.data.cast(), input.bytes, "an input's data")?) };
            self.views.push(TensorView { dtype: port.dtype, shape, bytes });
        }
        self.inner.run(&self.views)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tosac_vk_load(
    folder: *const c_char,
    device: *const c_char,
    cache: *const c_char,
    model: Option<&mut *mut Model>,
) -> bool {
    create(model, || {
        // SAFETY: each is null, or a C string.
        let (folder, device, cache) = unsafe { (path(folder)?, text(device), path(cache)?) };
        let device = device.map(|name| name.to_string_lossy().into_owned());
        let options = Options { device, cache: cache.map(Into::into), entry: None };
        tosac_vulkan::Model::load_with(given(folder, "the folder")?, &options).map(Model::new)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_free(model: Option<Box<Model>>) {
    destroy(model);
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_device_name(model: Option<&Model>) -> *const c_char {
    model.map_or(c"".as_ptr(), |model| model.device_name.as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_inputs(model: Option<&Model>, count: Option<&mut usize>) -> *const Port {
    list(model.map(|model| &model.inputs), count)
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_outputs(model: Option<&Model>, count: Option<&mut usize>) -> *const Port {
    list(model.map(|model| &model.outputs), count)
}

fn list(ports: Option<&Ports>, count: Option<&mut usize>) -> *const Port {
    if let Some(count) = count {
        *count = ports.map_or(0, |ports| ports.described.len());
    }
    ports.map_or(ptr::null(), |ports| ports.described.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tosac_vk_run(
    model: Option<&mut Model>,
    inputs: *const Tensor,
    input_count: usize,
    outputs: *mut Tensor,
    output_count: usize,
) -> bool {
    guarded(|| {
        let model = given(model, "the model")?;
        model.check_counts(input_count, output_count, outputs)?;
        // SAFETY: the caller passes that many inputs.
        unsafe { model.run(items(inputs, input_count, "inputs")?) }?;
        for (position, output) in (0..).map_while(|position| model.inner.output(position)).enumerate() {
            // SAFETY: the caller has room for each of the model's outputs.
            unsafe {
                outputs.add(position).write(Tensor::new(output.bytes.as_ptr(), output.bytes.len(), output.shape))
            };
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_reset(model: Option<&mut Model>) -> bool {
    guarded(|| given(model, "the model")?.inner.reset())
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_set_seed(model: Option<&mut Model>, seed: u64) -> bool {
    guarded(|| given(model, "the model")?.inner.set_seed(seed))
}

#[unsafe(no_mangle)]
pub extern "C" fn tosac_vk_needs_host(model: Option<&Model>) -> bool {
    model.is_some_and(|model| model.inner.needs_host())
}
