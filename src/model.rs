//! A model that is ready to run, on any target.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use tosac_manifest::{Instance, Output, TensorView};
use tosac_middle::bail;
use tosac_middle::tosa::Interpreter;

use crate::{ErrorKind, Manifest, Module, Result, Tensor, split_steps, stack_steps};

/// One instance of a model. Its state carries over from call to call.
pub struct Model {
    engine: Engine,
    input_names: Vec<String>,
    output_names: Vec<String>,
    /// Of a compiled one.
    pub(crate) weights_bytes: u64,
}

enum Engine {
    Compiled(Box<dyn Instance>),
    Interpreted { interpreter: Box<Interpreter>, outputs: Vec<Tensor> },
}

pub fn every_core() -> NonZeroUsize {
    std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN)
}

pub fn view(tensor: &Tensor) -> TensorView<'_> {
    TensorView { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
}

fn copy(view: &TensorView) -> Result<Tensor> {
    Tensor::from_bytes(view.dtype, view.shape.to_vec(), view.bytes.to_vec())
}

impl Model {
    /// Loads a compiled folder. A folder is a program, so load only those that you trust. One of C runs on
    /// `threads` threads. Unless it has a library for this system, it is built with a C compiler, or taken from the cache.
    pub fn load(folder: &Path, threads: NonZeroUsize) -> Result<Self> {
        Self::load_on(folder, threads, None)
    }

    /// As [`Self::load`]. One for Vulkan runs on `device`: a position in `tosac devices`, or part of a name.
    pub fn load_on(folder: &Path, threads: NonZeroUsize, device: Option<&str>) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        let instance = crate::target::load(&manifest, folder, threads, device)?;
        let Manifest { inputs, outputs, weights_bytes, .. } = manifest;
        let [input_names, output_names] =
            [inputs, outputs].map(|ports| ports.into_iter().map(|port| port.name).collect());
        Ok(Self { engine: Engine::Compiled(instance), input_names, output_names, weights_bytes })
    }

    /// Runs a module on the interpreter, just as it is: no pass touches it.
    pub fn interpret(module: Module) -> Result<Self> {
        let (input_names, output_names) = (module.input_names.clone(), module.output_names.clone());
        let engine = Engine::Interpreted { interpreter: Box::new(Interpreter::new(module)), outputs: Vec::new() };
        Ok(Self { engine, input_names, output_names, weights_bytes: 0 })
    }

    pub fn input_names(&self) -> &[String] {
        &self.input_names
    }

    pub fn output_names(&self) -> &[String] {
        &self.output_names
    }

    /// Makes one call, with inputs in the model's order.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let inputs: Vec<_> = inputs.iter().map(view).collect();
        let Engine::Compiled(instance) = &mut self.engine else {
            self.call(&inputs)?;
            return self.outputs().iter().map(copy).collect();
        };
        let tensor = |own: Output| Tensor::from_bytes(own.dtype(), own.shape().into(), Bytes::from_owner(own));
        instance.run_owned(&inputs)?.into_iter().map(tensor).collect()
    }

    /// Makes one call for each entry along the inputs' first axis, and stacks the outputs in the same way.
    pub fn run_steps(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let run = |(step, inputs): (usize, &Vec<Tensor>)| {
            self.run(inputs).map_err(|cause| cause.within(format_args!("step {step}")))
        };
        stack_steps(&split_steps(inputs)?.iter().enumerate().map(run).collect::<Result<Vec<_>>>()?)
    }

    /// Like [`Self::run`], but leaves the results for [`Self::outputs`] and does not copy them.
    pub fn call(&mut self, inputs: &[TensorView]) -> Result<()> {
        match &mut self.engine {
            Engine::Compiled(instance) => instance.run(inputs),
            Engine::Interpreted { interpreter, outputs } => {
                outputs.clear();
                let inputs = inputs.iter().map(copy).collect::<Result<Vec<_>>>();
                let results = inputs.and_then(|inputs| interpreter.run(&inputs));
                results.map(|results| *outputs = results).map_err(|cause| cause.or_kind(ErrorKind::Input))
            }
        }
    }

    /// Like [`Self::call`], and adds the time of each dispatch to its entry in `times`.
    pub(crate) fn call_timed(&mut self, inputs: &[TensorView], times: &mut [Duration]) -> Result<()> {
        match &mut self.engine {
            Engine::Compiled(instance) => instance.run_timed(inputs, times),
            Engine::Interpreted { .. } => bail!("the interpreter has no dispatches to time"),
        }
    }

    pub(crate) fn variant(&self) -> usize {
        if let Engine::Compiled(instance) = &self.engine { instance.variant() } else { 0 }
    }

    /// The results of the last [`Self::call`], in host memory.
    pub fn outputs(&self) -> Vec<TensorView<'_>> {
        match &self.engine {
            Engine::Compiled(instance) => instance.outputs(),
            Engine::Interpreted { outputs, .. } => outputs.iter().map(view).collect(),
        }
    }

    /// Starts the sequence of random numbers anew from this seed, which a reset keeps. The other state stays.
    pub fn set_seed(&mut self, seed: u64) -> Result<()> {
        match &mut self.engine {
            Engine::Compiled(instance) => instance.set_seed(seed)?,
            Engine::Interpreted { interpreter, .. } => interpreter.set_seed(seed),
        }
        Ok(())
    }

    /// Gives the state its initial value.
    pub fn reset(&mut self) -> Result<()> {
        match &mut self.engine {
            Engine::Compiled(instance) => instance.reset()?,
            Engine::Interpreted { interpreter, .. } => interpreter.reset(),
        }
        Ok(())
    }
}
