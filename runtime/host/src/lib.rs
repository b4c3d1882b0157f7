//! Loads a compiled folder of C and runs it. One that has no library of its own is first built with a C compiler.

mod build;
mod library;
mod loaded;
mod memory;
mod node;
mod toolchain;

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, process, ptr};

pub use build::{NET_SOURCE_FILE, POOL_HEADER, POOL_SOURCE, WEB_SOURCE_FILE, add_library, add_webassembly};
use library::{Bytes, Library};
pub use loaded::Loaded;
use memory::Block;
pub use node::NodeModel;
pub use toolchain::{COMMON_FLAGS, Progress, Toolchain, set_zig};
pub use tosac_cache::write_inside;
pub use tosac_manifest::{DType, Error, ErrorKind, Instance, Manifest, Output, Result, TensorView};
use tosac_manifest::{Port, Sizes, Source, ensure};

/// An instance of a compiled folder, with its own arena, state and threads.
pub struct Model {
    loaded: Arc<Loaded>,
    /// The instance and the pool, which only the C code looks into.
    host: Block,
    arena: Block,
    carried: Sizes,
    threads: NonZeroUsize,
    /// The process that has the pool's threads, if there are any.
    threads_owner: Option<u32>,
    /// These four are reused by every call.
    dims: Vec<isize>,
    inputs: Vec<Bytes>,
    output_offsets: Vec<usize>,
    output_shapes: Vec<Vec<usize>>,
    has_outputs: bool,
}

impl Model {
    /// A folder is a program: loading one runs its code with this process's rights.
    pub fn load(folder: &Path, threads: NonZeroUsize) -> Result<Self> {
        Self::new(Arc::new(Loaded::open(folder, &|_, _| Ok(()))?), threads)
    }

    /// A fresh instance, which shares the code and the weights.
    pub fn new(loaded: Arc<Loaded>, threads: NonZeroUsize) -> Result<Self> {
        let Loaded { manifest, library, weights, .. } = &*loaded;
        let (mut host, mut arena) = (Block::new(library.host_bytes)?, Block::new(library.state_bytes)?);
        let (weights, arena_bytes) = (weights.bytes().as_ptr().cast(), arena.bytes().len());
        // SAFETY: the blocks have the sizes that the library states, and live as long as the instance uses them.
        library.check(unsafe { (library.init)(host.start(), weights, arena.start(), arena_bytes) })?;
        let mut model = Self {
            host,
            arena,
            carried: manifest.initial_sizes(),
            threads,
            threads_owner: None,
            dims: vec![0; manifest.dimensions.len()],
            inputs: Vec::new(),
            output_offsets: vec![0; manifest.outputs.len()],
            output_shapes: vec![Vec::new(); manifest.outputs.len()],
            has_outputs: false,
            loaded,
        };
        model.start_threads().map(|()| model)
    }

    /// Unless they are running in this process. A fork leaves them behind.
    fn start_threads(&mut self) -> Result<()> {
        if self.threads == NonZeroUsize::MIN || self.threads_owner == Some(process::id()) {
            return Ok(());
        }
        let (library, threads) = (&self.loaded.library, self.threads);
        // SAFETY: the instance is set up and has no threads here, its block never moves, and `drop` stops the new ones.
        let code = unsafe {
            (library.forget_threads)(self.host.start());
            (library.start_threads)(self.host.start(), threads.get().try_into().unwrap_or(i32::MAX))
        };
        ensure!(code == 0, System: "cannot start {threads} threads: {}", io::Error::from_raw_os_error(code));
        self.threads_owner = Some(process::id());
        Ok(())
    }

    /// Makes a call at the `sizes` that `inputs` have. An output whose place is null stays in the arena.
    ///
    /// # Safety
    ///
    /// There is a place for each output, and any that is not null may be written to its length.
    unsafe fn call(&mut self, inputs: &[TensorView], mut sizes: Sizes, places: &[Bytes]) -> Result<()> {
        self.start_threads()?;
        let Loaded { manifest, library, .. } = &*self.loaded;
        for (dim, dimension) in self.dims.iter_mut().zip(&manifest.dimensions) {
            *dim = sizes.get(&dimension.name).copied().unwrap_or(dimension.min) as isize;
        }
        self.inputs.clear();
        self.inputs.extend(inputs.iter().map(|input| Bytes { start: input.bytes.as_ptr(), length: input.bytes.len() }));
        let (host, dims, offsets) = (self.host.start(), self.dims.as_mut_ptr(), self.output_offsets.as_mut_ptr());
        let mut growth = Growth { library, arena: &mut self.arena, outcome: Ok(()) };
        let context = (&raw mut growth).cast();
        // SAFETY: the four lists have the lengths that the library states, and it checks the length of each tensor.
        // Those and `growth` outlive the call.
        let code =
            unsafe { (library.run)(host, dims, self.inputs.as_ptr(), places.as_ptr(), offsets, Growth::grow, context) };
        growth.outcome?;
        library.check(code)?;
        for (&dim, dimension) in self.dims.iter().zip(&manifest.dimensions) {
            if dimension.source == Source::Data {
                sizes.insert(dimension.name.clone(), dim as i64);
            }
        }
        for (index, port) in manifest.outputs.iter().enumerate().filter(|&(index, _)| places[index].start.is_null()) {
            let (shape, offset) = (&mut self.output_shapes[index], self.output_offsets[index]);
            find_shape(port, &sizes, shape)?;
            let bytes = shape.iter().try_fold(port.dtype.bytes(), |all, &extent| all.checked_mul(extent));
            ensure!(bytes.and_then(|bytes| self.arena.bytes().get(offset..)?.get(..bytes)).is_some(),
                Folder: "the folder is damaged: output {:?} lies outside the arena", port.name);
        }
        self.carried = manifest.next_sizes(&sizes)?;
        Ok(())
    }

    fn in_arena(&self, index: usize) -> TensorView<'_> {
        let (dtype, shape) = (self.loaded.manifest.outputs[index].dtype, &self.output_shapes[index]);
        let length = dtype.bytes() * shape.iter().product::<usize>();
        TensorView { dtype, shape, bytes: &self.arena.bytes()[self.output_offsets[index]..][..length] }
    }
}

fn find_shape(port: &Port, sizes: &Sizes, shape: &mut Vec<usize>) -> Result<()> {
    shape.clear();
    port.shape.iter().try_for_each(|extent| extent.count(sizes).map(|extent| shape.push(extent as usize)))
}

impl Instance for Model {
    fn manifest(&self) -> &Manifest {
        &self.loaded.manifest
    }

    fn run(&mut self, inputs: &[TensorView]) -> Result<()> {
        self.has_outputs = false;
        let sizes = self.loaded.manifest.solve(inputs, &self.carried)?;
        // SAFETY: every place is null.
        unsafe { self.call(inputs, sizes, &vec![Bytes::NONE; self.output_shapes.len()]) }?;
        self.has_outputs = true;
        Ok(())
    }

    /// The kernels write straight into each output whose shape does not depend on data.
    fn run_owned(&mut self, inputs: &[TensorView]) -> Result<Vec<Output>> {
        self.has_outputs = false;
        let Loaded { manifest, has_known_shape, .. } = &*self.loaded;
        let sizes = manifest.solve(inputs, &self.carried)?;
        // For sizes that are out of all range, the call itself has the best message.
        let reserve = |((port, shape), &is_known): ((&Port, &mut Vec<usize>), &bool)| {
            is_known.then(|| find_shape(port, &sizes, shape).ok())??;
            // SAFETY: it is handed out only after a call has written it.
            unsafe { Output::unwritten(port.dtype, shape) }.ok()
        };
        let ports = manifest.outputs.iter().zip(&mut self.output_shapes);
        let mut outputs: Vec<_> = ports.zip(has_known_shape).map(reserve).collect();
        let place = |own: &mut Output| Bytes { start: own.start(), length: own.length() };
        let places: Vec<_> = outputs.iter_mut().map(|own| own.as_mut().map_or(Bytes::NONE, place)).collect();
        // SAFETY: each place is the memory of an output that outlives the call.
        unsafe { self.call(inputs, sizes, &places) }?;
        let finish =
            |(index, own): (usize, Option<Output>)| own.map_or_else(|| Output::copy_of(&self.in_arena(index)), Ok);
        outputs.into_iter().enumerate().map(finish).collect()
    }

    fn run_timed(&mut self, inputs: &[TensorView], times: &mut [Duration]) -> Result<()> {
        let mut stopwatch = Stopwatch { lap_start: Instant::now(), times };
        // SAFETY: the instance is set up, and the stopwatch outlives its use, which ends below.
        unsafe { (self.loaded.library.watch)(self.host.start(), Some(Stopwatch::lap), (&raw mut stopwatch).cast()) };
        let result = self.run(inputs);
        // SAFETY: the instance is set up.
        unsafe { (self.loaded.library.watch)(self.host.start(), None, ptr::null_mut()) };
        result
    }

    fn outputs(&self) -> Vec<TensorView<'_>> {
        (0..self.output_shapes.len()).filter(|_| self.has_outputs).map(|index| self.in_arena(index)).collect()
    }

    fn reset(&mut self) -> Result<()> {
        // SAFETY: the instance is set up, and its weights and arena are alive.
        unsafe { (self.loaded.library.reset)(self.host.start()) };
        self.carried = self.loaded.manifest.initial_sizes();
        Ok(())
    }

    fn set_seed(&mut self, seed: u64) -> Result<()> {
        if let Some(set_seed) = self.loaded.library.set_seed {
            // SAFETY: the instance is set up, and its arena is alive.
            unsafe { set_seed(self.host.start(), seed) };
        }
        Ok(())
    }
}

/// Answers a call that asks for a larger arena.
struct Growth<'a> {
    library: &'a Library,
    arena: &'a mut Block,
    outcome: Result<()>,
}

impl Growth<'_> {
    unsafe extern "C" fn grow(context: *mut c_void, instance: *mut c_void, bytes: usize) {
        // SAFETY: `run` passes its own, which nothing else uses during the call.
        let growth = unsafe { &mut *context.cast::<Self>() };
        // With room to spare, a size that keeps growing seldom moves the arena.
        let held = growth.arena.bytes().len();
        growth.outcome = Block::new(bytes.max(held + held / 2)).or_else(|_| Block::new(bytes)).and_then(|mut arena| {
            // SAFETY: both arenas are alive, and the new one has the stated size.
            let code = unsafe { (growth.library.move_arena)(instance, arena.start(), arena.bytes().len()) };
            growth.library.check(code)?;
            *growth.arena = arena;
            Ok(())
        });
    }
}

struct Stopwatch<'a> {
    lap_start: Instant,
    times: &'a mut [Duration],
}

impl Stopwatch<'_> {
    unsafe extern "C" fn lap(context: *mut c_void, dispatch: usize) {
        // SAFETY: `run_timed` passes its stopwatch, which nothing else uses during the call.
        let (stopwatch, now) = (unsafe { &mut *context.cast::<Self>() }, Instant::now());
        if let Some(time) = stopwatch.times.get_mut(dispatch) {
            *time += now - stopwatch.lap_start;
        }
        stopwatch.lap_start = now;
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if self.threads_owner.is_some_and(|owner| owner == process::id()) {
            // SAFETY: the instance is set up, and its threads run in this process.
            unsafe { (self.loaded.library.stop_threads)(self.host.start()) };
        }
    }
}
