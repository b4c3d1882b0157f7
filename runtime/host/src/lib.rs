//! Builds a compiled folder with the system's C compiler, loads it and runs it.

mod build;
mod library;
mod memory;

use std::ffi::c_void;
use std::io;
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant};

pub use build::{COMMON_FLAGS, POOL_HEADER, POOL_SOURCE};
use library::{Bytes, Library};
use memory::Block;
pub use tosac_manifest::{DType, Error, ErrorKind, Instance, Manifest, Result, TensorView};
use tosac_manifest::{Sizes, Source, ensure, error};

/// A compiled folder, loaded into this process, with its own arena, state and threads.
pub struct Model {
    manifest: Manifest,
    library: Library,
    /// The instance and the pool, which only the C code looks into.
    host: Block,
    weights: Block,
    arena: Block,
    carried: Sizes,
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
        let manifest = Manifest::read(folder)?;
        let weights = manifest.read_weights(folder, Block::new)?;
        let library = Library::open(&build::shared_library(folder, &manifest)?, &manifest)?;
        let mut model = Self {
            host: Block::new(library.host_bytes)?,
            weights,
            arena: Block::new(library.state_bytes)?,
            carried: manifest.initial_sizes(),
            dims: vec![0; manifest.dimensions.len()],
            inputs: Vec::new(),
            output_offsets: vec![0; manifest.outputs.len()],
            output_shapes: vec![Vec::new(); manifest.outputs.len()],
            has_outputs: false,
            manifest,
            library,
        };
        model.start(threads)?;
        Ok(model)
    }

    fn start(&mut self, threads: NonZeroUsize) -> Result<()> {
        let (host, weights, arena) = (self.host.start(), self.weights.start(), self.arena.start());
        // SAFETY: the blocks have the sizes that the library states, and live as long as the instance uses them.
        self.library.check(unsafe { (self.library.init)(host, weights, arena, self.arena.bytes().len()) })?;
        // SAFETY: the instance is set up, its block never moves, and `drop` stops the threads.
        match unsafe { (self.library.start_threads)(host, threads.get().try_into().unwrap_or(i32::MAX)) } {
            0 => Ok(()),
            code => Err(error!(System: "cannot start {threads} threads: {}", io::Error::from_raw_os_error(code))),
        }
    }

    fn find_outputs(&mut self, sizes: &Sizes) -> Result<()> {
        for ((port, shape), &offset) in
            self.manifest.outputs.iter().zip(&mut self.output_shapes).zip(&self.output_offsets)
        {
            shape.clear();
            for extent in &port.shape {
                shape.push(extent.count(sizes)? as usize);
            }
            let bytes = shape.iter().try_fold(port.dtype.bytes(), |all, &extent| all.checked_mul(extent));
            ensure!(bytes.and_then(|bytes| self.arena.bytes().get(offset..)?.get(..bytes)).is_some(),
                Folder: "the folder is damaged: output {:?} lies outside the arena", port.name);
        }
        Ok(())
    }
}

impl Instance for Model {
    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn run(&mut self, inputs: &[TensorView]) -> Result<()> {
        self.has_outputs = false;
        let mut sizes = self.manifest.solve(inputs, &self.carried)?;
        for (dim, dimension) in self.dims.iter_mut().zip(&self.manifest.dimensions) {
            *dim = sizes.get(&dimension.name).copied().unwrap_or(dimension.min) as isize;
        }
        self.inputs.clear();
        self.inputs.extend(inputs.iter().map(|input| Bytes { start: input.bytes.as_ptr(), length: input.bytes.len() }));
        let (host, dims, offsets) = (self.host.start(), self.dims.as_mut_ptr(), self.output_offsets.as_mut_ptr());
        let mut growth = Growth { library: &self.library, arena: &mut self.arena, outcome: Ok(()) };
        let context = (&raw mut growth).cast();
        // SAFETY: the three lists have the lengths that the library states, and it checks the length of each input.
        // Those and `growth` outlive the call.
        let code = unsafe { (self.library.run)(host, dims, self.inputs.as_ptr(), offsets, Growth::grow, context) };
        growth.outcome?;
        self.library.check(code)?;
        for (&dim, dimension) in self.dims.iter().zip(&self.manifest.dimensions) {
            if dimension.source == Source::Data {
                sizes.insert(dimension.name.clone(), dim as i64);
            }
        }
        self.find_outputs(&sizes)?;
        self.carried = self.manifest.next_sizes(&sizes)?;
        self.has_outputs = true;
        Ok(())
    }

    fn run_timed(&mut self, inputs: &[TensorView], times: &mut [Duration]) -> Result<()> {
        let mut stopwatch = Stopwatch { lap_start: Instant::now(), times };
        // SAFETY: the instance is set up, and the stopwatch outlives its use, which ends below.
        unsafe { (self.library.watch)(self.host.start(), Some(Stopwatch::lap), (&raw mut stopwatch).cast()) };
        let result = self.run(inputs);
        // SAFETY: the instance is set up.
        unsafe { (self.library.watch)(self.host.start(), None, std::ptr::null_mut()) };
        result
    }

    fn outputs(&self) -> Vec<TensorView<'_>> {
        let ports = self.manifest.outputs.iter().filter(|_| self.has_outputs);
        let outputs = ports.zip(&self.output_shapes).zip(&self.output_offsets).map(|((port, shape), &offset)| {
            let length = port.dtype.bytes() * shape.iter().product::<usize>();
            TensorView { dtype: port.dtype, shape, bytes: &self.arena.bytes()[offset..][..length] }
        });
        outputs.collect()
    }

    fn reset(&mut self) -> Result<()> {
        // SAFETY: the instance is set up, and its weights and arena are alive.
        unsafe { (self.library.reset)(self.host.start()) };
        self.carried = self.manifest.initial_sizes();
        Ok(())
    }

    fn set_seed(&mut self, seed: u64) -> Result<()> {
        if let Some(set_seed) = self.library.set_seed {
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
        // SAFETY: the block is zeroed or set up, and only threads that were started are stopped.
        unsafe { (self.library.stop_threads)(self.host.start()) };
    }
}
