//! A loaded model: the host's side of a call.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tosac_manifest::vulkan::{Gpu, Step};
use tosac_manifest::{
    DType, Error, ErrorKind, Instance, Manifest, Port, Result, Size, Sizes, Source, TensorView, error,
};

use crate::DeviceInfo;
use crate::context::Context;
use crate::device::{named, physical_devices};
use crate::executor::Executor;
use crate::folder::Folder;
use crate::loader::{self, Loader};
use crate::pipeline::Program;

/// How a model opens a device of its own.
#[derive(Clone, Default)]
pub struct Options {
    /// A position in [`devices`](crate::devices), or part of a name. By default, the first that can run the folder.
    pub device: Option<String>,
    /// A folder under which pipelines are kept from one run to the next. By default, nothing is written.
    pub cache: Option<PathBuf>,
    /// In place of the system's Vulkan loader.
    pub entry: Option<ash::Entry>,
}

/// A compiled folder on a device, with its state.
pub struct Model {
    pub(crate) manifest: Manifest,
    pub(crate) executor: Executor,
    pub(crate) carried: Sizes,
    variant: usize,
    refusals: Vec<Error>,
    /// In place of the folder's own.
    seed: Option<u64>,
    /// The type, shape and length of each input that `sizes` was solved for.
    solved_for: Option<Vec<(DType, Vec<usize>, usize)>>,
    sizes: Sizes,
    output_shapes: Vec<Vec<usize>>,
    has_outputs: bool,
}

impl Model {
    /// Builds the pipelines and uploads the weights, on the most preferred device that can run the folder.
    pub fn load(folder: &Path) -> Result<Self> {
        Self::load_with(folder, &Options::default())
    }

    pub fn load_with(folder: &Path, options: &Options) -> Result<Self> {
        let folder = Folder::open(folder)?;
        let loader = Loader::new(options.entry.clone().map_or_else(loader::system_entry, Ok)?)?;
        let mut devices = physical_devices(&loader)?;
        if let Some(name) = &options.device {
            devices = vec![named(devices, name)?];
        }
        let able = devices.iter().position(|device| folder.variants_for(&device.info).is_ok());
        let device = devices.swap_remove(able.unwrap_or(0));
        let (variants, loader) = (folder.variants_for(&device.info)?, Arc::new(loader));
        let open = |needs: &Gpu| Context::new(loader.clone(), device.clone(), needs);
        Self::new(open, folder, &variants, options.cache.as_deref())
    }

    /// Takes the first of `variants` that the driver can build. `open` gives a device with what one needs.
    pub(crate) fn new(
        open: impl Fn(&Gpu) -> Result<Arc<Context>>,
        folder: Folder,
        variants: &[usize],
        cache: Option<&Path>,
    ) -> Result<Self> {
        let (weights, mut refusals) = (folder.manifest.open_weights(folder.path)?, Vec::new());
        let (variant, program) = loop {
            let Some(&variant) = variants.get(refusals.len()) else { return Err(refusals.swap_remove(0)) };
            let plan = &folder.variants[variant];
            match open(&plan.needs).and_then(|context| Program::new(context, &folder, plan.clone(), cache)) {
                Ok(program) => break (variant, program),
                // A driver whose compiler fails may also say that it is out of host memory.
                Err(refusal) if matches!(refusal.kind(), ErrorKind::Device | ErrorKind::System) => {
                    refusals.push(refusal)
                }
                Err(other) => return Err(other),
            }
        };
        let mut model = Self {
            executor: Executor::new(program, weights)?,
            refusals,
            carried: folder.manifest.initial_sizes(),
            variant,
            seed: None,
            solved_for: None,
            sizes: Sizes::new(),
            output_shapes: vec![Vec::new(); folder.manifest.outputs.len()],
            has_outputs: false,
            manifest: folder.manifest,
        };
        if model.manifest.dimensions.is_empty() {
            model.executor.prepare_arena(&model.sizes)?;
        }
        model.reset()?;
        Ok(model)
    }

    pub fn device(&self) -> &DeviceInfo {
        &self.executor.program.context.physical.info
    }

    /// Which of the folder's variants runs, counted from 0 in the order of `--gpu`.
    pub fn variant(&self) -> usize {
        self.variant
    }

    /// Why the driver could not build each variant that was preferred to [`Self::variant`].
    pub fn refusals(&self) -> &[Error] {
        &self.refusals
    }

    /// An output of the last call, if that succeeded. Unlike [`Instance::outputs`], this allocates nothing.
    pub fn output(&self, position: usize) -> Option<TensorView<'_>> {
        let dtype = self.manifest.outputs.get(position).filter(|_| self.has_outputs)?.dtype;
        Some(TensorView { dtype, shape: &self.output_shapes[position], bytes: self.executor.output(position) })
    }

    /// Checks the inputs, and sets `sizes`. With the last call's dimensions, it allocates nothing.
    fn solve(&mut self, inputs: &[TensorView]) -> Result<()> {
        let given = inputs.iter().map(|input| (input.dtype, input.shape, input.bytes.len()));
        let is_as_before = self.solved_for.as_ref().is_some_and(|before| {
            before.iter().map(|(dtype, shape, bytes)| (*dtype, shape.as_slice(), *bytes)).eq(given.clone())
        });
        if !is_as_before || !agrees(&self.carried, &self.sizes) {
            self.sizes = self.manifest.solve(inputs, &self.carried)?;
            self.solved_for = Some(given.map(|(dtype, shape, bytes)| (dtype, shape.to_vec(), bytes)).collect());
        }
        // A size that is not set yet is 0, so that equal inputs start equal calls.
        for dimension in self.manifest.dimensions.iter().filter(|dimension| dimension.source == Source::Data) {
            set(&mut self.sizes, &dimension.name, 0);
        }
        Ok(())
    }

    /// The device runs only when the host needs a value, so most calls wait for it once.
    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Segment(segment) => self.executor.queue_segment(&self.sizes, *segment)?,
            Step::Check { nonnegative, message } => check(nonnegative, message, &self.sizes)?,
            Step::ReadSize { dimension, buffer } => {
                let size = self.read(*buffer)?;
                set(&mut self.sizes, dimension, size.into());
            }
            Step::SetSize { dimension, value } => {
                let size = value.evaluate(&self.sizes)?;
                set(&mut self.sizes, dimension, size);
            }
            Step::If { condition, then_steps, else_steps } => {
                let taken = if self.read(*condition)? != 0 { then_steps } else { else_steps };
                self.steps(taken)?;
            }
            Step::While { turns: Some(turns), body, .. } => {
                (0..turns.count(&self.sizes)?).try_for_each(|_| self.steps(body))?;
            }
            Step::While { test, condition, body, turns: None } => {
                self.steps(test)?;
                while self.read(*condition)? != 0 {
                    self.steps(body)?;
                    self.steps(test)?;
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, buffer: usize) -> Result<i32> {
        self.executor.read_word(buffer)
    }
}

pub(crate) fn set(sizes: &mut Sizes, name: &str, value: i64) {
    match sizes.get_mut(name) {
        Some(known) => *known = value,
        None => _ = sizes.insert(name.into(), value),
    }
}

pub(crate) fn agrees(carried: &Sizes, sizes: &Sizes) -> bool {
    carried.iter().all(|(name, value)| sizes.get(name) == Some(value))
}

pub(crate) fn check(nonnegative: &Size, message: &str, sizes: &Sizes) -> Result<()> {
    if nonnegative.evaluate(sizes)? < 0 { Err(error!(Input: "{message}")) } else { Ok(()) }
}

/// Gives the carried dimensions their values after a call with `sizes`.
pub(crate) fn advance(manifest: &Manifest, carried: &mut Sizes, sizes: &Sizes) -> Result<()> {
    for dimension in &manifest.dimensions {
        if let Source::Carried { next, .. } = &dimension.source {
            set(carried, &dimension.name, next.evaluate(sizes)?);
        }
    }
    Ok(())
}

pub(crate) fn tensor_bytes(port: &Port, shape: &[usize]) -> u64 {
    shape.iter().fold(port.dtype.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent as u64))
}

impl Instance for Model {
    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn variant(&self) -> usize {
        self.variant
    }

    fn run(&mut self, inputs: &[TensorView]) -> Result<()> {
        self.has_outputs = false;
        self.solve(inputs)?;
        self.executor.begin(&self.sizes, inputs)?;
        self.steps(&self.executor.program.clone().plan.steps)?;
        for (port, shape) in self.manifest.outputs.iter().zip(&mut self.output_shapes) {
            shape.clear();
            for extent in &port.shape {
                shape.push(extent.count(&self.sizes)? as usize);
            }
        }
        let lengths =
            self.manifest.outputs.iter().zip(&self.output_shapes).map(|(port, shape)| tensor_bytes(port, shape));
        self.executor.finish(&self.sizes, lengths)?;
        advance(&self.manifest, &mut self.carried, &self.sizes)?;
        self.has_outputs = true;
        Ok(())
    }

    fn run_timed(&mut self, inputs: &[TensorView], times: &mut [Duration]) -> Result<()> {
        self.executor.times = Some(times.to_vec());
        let result = self.run(inputs);
        times.copy_from_slice(&self.executor.times.take().expect("a call keeps its times"));
        result
    }

    fn outputs(&self) -> Vec<TensorView<'_>> {
        (0..).map_while(|position| self.output(position)).collect()
    }

    fn reset(&mut self) -> Result<()> {
        self.carried = self.manifest.initial_sizes();
        self.executor.reset()?;
        self.seed.map_or(Ok(()), |seed| self.executor.set_seed(seed))
    }

    fn set_seed(&mut self, seed: u64) -> Result<()> {
        self.seed = Some(seed);
        self.executor.set_seed(seed)
    }
}
