//! The native part of the Python package: the runtimes, the cache, and the command.
//!
//! The package compiles by starting the command, so nothing that a compilation holds stays in the caller's process.

mod engine;
mod instances;
mod source;

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use tosac::{Compiler, Cpu, Library, Manifest, Triple, Tuning};
use tosac_cache::Cache;
use tosac_manifest::{Error, Result, error};

/// Compiled folders hold their weights, so they get more room than other entries.
const MOST_MODEL_BYTES: u64 = 16 << 30;

#[pymodule]
#[pyo3(name = "_native")]
fn define(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<engine::Engine>()?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(set_zig, module)?)?;
    module.add_function(wrap_pyfunction!(machine, module)?)?;
    module.add_function(wrap_pyfunction!(portable_cpus, module)?)?;
    module.add_function(wrap_pyfunction!(add_native_library, module)?)?;
    module.add_function(wrap_pyfunction!(model_cache, module)?)?;
    module.add_function(wrap_pyfunction!(source::describe, module)?)?;
    module.add_function(wrap_pyfunction!(source::digest, module)?)
}

/// As the exception of its kind.
fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        let details = (format!("{:?}", error.kind()), error.to_string(), error.nodes());
        let made = py.import("tosac._errors").and_then(|errors| errors.call_method1("of_kind", details));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// Runs `work` without the GIL, and with `bytes` of stack, however little the thread has left.
fn detached<T: Send>(py: Python<'_>, bytes: usize, work: impl FnOnce() -> T + Send) -> T {
    py.detach(|| stacker::maybe_grow(bytes, bytes, work))
}

/// What decoding a file's nested messages takes.
const DECODING_STACK_BYTES: usize = 2 << 20;

/// Runs `work`, which may build C. That shows its progress, and stops at a signal such as Ctrl-C.
fn building<T: Send>(py: Python<'_>, work: impl FnOnce(tosac_host::Progress) -> Result<T> + Send) -> PyResult<T> {
    detached(py, DECODING_STACK_BYTES, || {
        let interruption = Cell::new(None);
        let outcome = tosac::commands::with_progress(|show| {
            work(&|done, all| {
                show(&format!("building {done}/{all}"));
                Python::attach(|py| py.check_signals()).map_err(|signal| {
                    interruption.set(Some(signal));
                    error!("interrupted")
                })
            })
        });
        outcome.map_err(|cause| interruption.take().unwrap_or_else(|| raise(cause)))
    })
}

#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>, answers_in_json: bool) -> u8 {
    if answers_in_json {
        tosac::commands::answer_in_json();
    }
    py.detach(|| tosac::commands::main(arguments))
}

#[pyfunction]
fn set_zig(program: PathBuf) {
    tosac_host::set_zig(program);
}

/// All that `native` stands for here.
#[pyfunction]
fn machine(py: Python<'_>, has_native_gpu: bool, device: Option<&str>) -> PyResult<String> {
    if !has_native_gpu {
        return Ok(format!("{:?} {:?}", Cpu::native(), Triple::native()));
    }
    let compiler = detached(py, DECODING_STACK_BYTES, || Compiler::for_vulkan("native", device).map(|own| own.vulkan));
    let native = compiler.map_err(raise)?.native;
    let winners = native.as_ref().and_then(Tuning::saved).map(|(tuning, _)| tuning.winners);
    Ok(format!("{:?} {winners:?}", native.map(|own| own.gpu)))
}

/// The `--cpu` of a folder that runs on any processor of this architecture.
#[pyfunction]
fn portable_cpus() -> PyResult<String> {
    let variants = tosac::cpus_for(&[Library::Native]).map_err(raise)?.variants();
    Ok(variants.iter().map(|cpu| cpu.isa.name).collect::<Vec<_>>().join(","))
}

/// Unless the folder has a library, or is not one of C.
#[pyfunction]
fn add_native_library(py: Python<'_>, folder: PathBuf) -> PyResult<()> {
    building(py, |progress| {
        let mut manifest = Manifest::read(&folder)?;
        if manifest.build.as_ref().is_none_or(|build| !build.libraries.is_empty()) {
            return Ok(());
        }
        tosac_host::add_library(&folder, &mut manifest, Library::Native, progress)?;
        manifest.write(&folder).map_err(|cause| error!(System: "cannot write to {}: {cause}", folder.display()))
    })
}

/// The folder of compiled models, which with `trim` first loses those that were used longest ago.
#[pyfunction]
fn model_cache(py: Python<'_>, trim: bool) -> PyResult<PathBuf> {
    let open = || {
        let cache = Cache::open("models")?.with_room_for(MOST_MODEL_BYTES);
        if trim { cache.trim() } else { Ok(()) }.map(|()| cache.folder().into())
    };
    py.detach(open).map_err(raise)
}
