//! A loaded folder that is called with NumPy arrays.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::{ptr, slice};

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};
use tosac_manifest::{Manifest, Output, Port, TensorView, error};

use crate::instances::Instances;
use crate::{DECODING_STACK_BYTES, building, detached, raise};

/// The kernels' scratch, with room for the driver and a Vulkan driver.
const CALL_STACK_BYTES: usize = 1 << 20;

#[pyclass(frozen, module = "tosac._native")]
pub struct Engine {
    instances: Instances,
    interface: Arc<Interface>,
}

struct Interface {
    manifest: Manifest,
    input_names: Vec<Py<PyString>>,
    input_types: Vec<Py<PyArrayDescr>>,
    output_types: Vec<Py<PyArrayDescr>>,
    /// `tosac._arrays.convert`, for whatever cannot be read where it is.
    convert: Py<PyAny>,
}

/// Keeps an array's memory.
#[pyclass(frozen, module = "tosac._native")]
struct Memory(#[expect(dead_code, reason = "it is only dropped")] Output);

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf, threads: Option<NonZeroUsize>, device: Option<String>) -> PyResult<Self> {
        let threads = threads.unwrap_or_else(tosac::every_core);
        let instances = building(py, |progress| Instances::load(&folder, threads, device, progress))?;
        let manifest = instances.with_first(|first| first.manifest().clone());
        let arrays = py.import("tosac._arrays")?;
        let types = |function: &str, ports: &[Port]| {
            let of_port =
                |port: &Port| Ok(arrays.call_method1(function, (port.dtype.to_string(),))?.cast_into()?.unbind());
            ports.iter().map(of_port).collect::<PyResult<_>>()
        };
        let interface = Interface {
            input_names: manifest.inputs.iter().map(|port| PyString::new(py, &port.name).unbind()).collect(),
            input_types: types("stored_type", &manifest.inputs)?,
            output_types: types("numpy_type", &manifest.outputs)?,
            convert: arrays.getattr("convert")?.unbind(),
            manifest,
        };
        Ok(Self { instances, interface: Arc::new(interface) })
    }

    /// As JSON.
    fn manifest(&self) -> String {
        serde_json::json!(self.interface.manifest).to_string()
    }

    fn has_state(&self) -> bool {
        self.instances.has_state()
    }

    fn sibling(&self) -> PyResult<Option<Self>> {
        let instances = self.instances.sibling().transpose().map_err(raise)?;
        Ok(instances.map(|instances| Self { instances, interface: self.interface.clone() }))
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, DECODING_STACK_BYTES, || self.instances.with_first(|first| first.reset())).map_err(raise)
    }

    fn set_seed(&self, py: Python<'_>, seed: u64) -> PyResult<()> {
        detached(py, DECODING_STACK_BYTES, || self.instances.with_first(|first| first.set_seed(seed))).map_err(raise)
    }

    /// In a first call. One that depends on data has none.
    fn output_shapes(&self, input_shapes: Vec<Vec<usize>>) -> PyResult<Vec<Option<Vec<usize>>>> {
        let (manifest, shapes) = (&self.interface.manifest, input_shapes.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let sizes = manifest.solve_shapes(&shapes, &manifest.initial_sizes()).map_err(raise)?;
        Ok(manifest.outputs.iter().map(|port| port.shape_for(&sizes).ok()).collect())
    }

    /// Takes the first inputs by position, and the rest by name.
    fn run<'py>(&self, values: &Bound<'py, PyTuple>, named: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyList>> {
        let (py, interface) = (values.py(), &*self.interface);
        let arrays = interface.arrange(values, named)?;
        // Another thread may reshape an array meanwhile.
        let extents: Vec<usize> = arrays.iter().flat_map(|array| array.shape()).copied().collect();
        let mut later_extents = &extents[..];
        let view = |(array, port): (&Bound<'py, PyUntypedArray>, &Port)| {
            let shape = later_extents.split_off(..array.ndim()).unwrap_or_default();
            let length = array.len() * array.dtype().itemsize();
            // SAFETY: the array is contiguous, and `arrays` keeps it alive. As in any call that releases the GIL, other
            // threads must not write to it.
            let bytes = unsafe {
                slice::from_raw_parts((*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast(), length)
            };
            TensorView { dtype: port.dtype, shape, bytes }
        };
        let views: Vec<_> = arrays.iter().zip(&interface.manifest.inputs).map(view).collect();
        let outputs = detached(py, CALL_STACK_BYTES, || self.instances.run(&views)).map_err(raise)?;
        let results = PyList::empty(py);
        for (output, dtype) in outputs.into_iter().zip(&interface.output_types) {
            results.append(as_array(output, dtype.bind(py))?)?;
        }
        Ok(results)
    }
}

impl Interface {
    /// The inputs in order, each contiguous and of its port's type.
    fn arrange<'py>(
        &self,
        values: &Bound<'py, PyTuple>,
        named: &Bound<'py, PyDict>,
    ) -> PyResult<Vec<Bound<'py, PyUntypedArray>>> {
        let py = values.py();
        if values.len() + named.len() != self.input_names.len() {
            return Err(self.mismatch(values.len(), named));
        }
        let array = |position: usize| {
            let (name, dtype) = (&self.input_names[position], self.input_types[position].bind(py));
            let value =
                if position < values.len() { Some(values.get_item(position)?) } else { named.get_item(name)? };
            let value = value.ok_or_else(|| self.mismatch(values.len(), named))?;
            let is_usable =
                |array: &&Bound<'py, PyUntypedArray>| array.is_c_contiguous() && array.dtype().is_equiv_to(dtype);
            if let Some(array) = value.cast().ok().filter(is_usable) {
                return Ok(array.clone());
            }
            let converted =
                self.convert.bind(py).call1((value, self.manifest.inputs[position].dtype.to_string(), name))?;
            let array = converted.cast().ok().filter(is_usable).cloned();
            array.ok_or_else(|| raise(error!(Internal: "an input was not converted")))
        };
        (0..self.input_names.len()).map(array).collect()
    }

    #[cold]
    fn mismatch(&self, by_position: usize, named: &Bound<'_, PyDict>) -> PyErr {
        let names: Vec<&String> = self.manifest.inputs.iter().map(|port| &port.name).collect();
        let given: Vec<String> = named.keys().iter().map(|key| key.to_string()).collect();
        let (taken, left) = names.split_at(by_position.min(names.len()));
        raise(match (given.iter().find(|name| !left.contains(name)), left.iter().find(|name| !given.contains(name))) {
            (Some(name), _) if taken.contains(&name) => {
                error!(Input: "input {name:?} is given by position and by name")
            }
            (Some(name), _) => error!(Input: "the model has no input {name:?}; its inputs are {names:?}"),
            (_, Some(name)) => error!(Input: "input {name:?} is missing; the model takes {names:?}"),
            _ => error!(Input: "the model takes the inputs {names:?}, but got {} in all", by_position + given.len()),
        })
    }
}

fn as_array<'py>(mut output: Output, dtype: &Bound<'py, PyArrayDescr>) -> PyResult<Bound<'py, PyAny>> {
    let (py, start, rank) = (dtype.py(), output.start(), output.shape().len() as i32);
    let extents = output.shape().as_ptr().cast::<npy_intp>().cast_mut();
    let memory = Bound::new(py, Memory(output))?;
    // SAFETY: NumPy only reads the extents, and takes over the references to the type and to `memory`, which keeps the
    // elements and the extents where they are. The type has the size of the output's elements.
    unsafe {
        let (class, dtype) = (npyffi::get_type_object(py, NpyTypes::PyArray_Type), dtype.clone().into_dtype_ptr());
        let (strides, flags) = (ptr::null_mut(), NPY_ARRAY_WRITEABLE);
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            dtype,
            rank,
            extents,
            strides,
            start.cast(),
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
