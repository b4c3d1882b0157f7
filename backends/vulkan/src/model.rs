//! A loaded model: the host's side of a call.

use std::path::Path;
use std::time::Duration;

use tosac_manifest::vulkan::{Plan, Step};
use tosac_manifest::{Error, Instance, Manifest, Result, Sizes, Target, TensorView};

use crate::executor::Executor;

/// A compiled folder on a device, with its state.
pub struct Model {
    manifest: Manifest,
    plan: Plan,
    executor: Executor,
    carried: Sizes,
    /// Those of the last call, or none if it failed.
    output_shapes: Vec<Vec<usize>>,
}

impl Model {
    /// Builds the pipelines and uploads the weights, on the most preferred device that can run the folder.
    pub fn load(folder: &Path) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        if manifest.target != Target::Vulkan {
            return Err(Error(format!("{} was compiled for {}, not for vulkan", folder.display(), manifest.target)));
        }
        let plan = Plan::read(folder, &manifest)?;
        let executor = Executor::new(folder, &manifest, &plan)?;
        let mut model = Self { manifest, plan, executor, carried: Sizes::new(), output_shapes: Vec::new() };
        model.reset()?;
        Ok(model)
    }
}

impl Instance for Model {
    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn run(&mut self, inputs: &[TensorView]) -> Result<()> {
        self.output_shapes.clear();
        let sizes = self.manifest.solve(inputs, &self.carried)?;
        self.executor.begin(&self.plan, &sizes, inputs)?;
        let mut call = Call { plan: &self.plan, executor: &mut self.executor, sizes };
        call.steps(&self.plan.steps)?;
        let sizes = call.sizes;

        let ports = &self.manifest.outputs;
        let shapes: Vec<_> = ports.iter().map(|port| port.shape_for(&sizes)).collect::<Result<_>>()?;
        let lengths = ports.iter().zip(&shapes).map(|(port, shape)| {
            shape.iter().fold(port.dtype.bytes() as u64, |bytes, &extent| bytes.saturating_mul(extent as u64))
        });
        self.executor.finish(&self.plan, &sizes, &lengths.collect::<Vec<_>>())?;
        self.carried = self.manifest.next_sizes(&sizes)?;
        self.output_shapes = shapes;
        Ok(())
    }

    fn run_timed(&mut self, inputs: &[TensorView], times: &mut [Duration]) -> Result<()> {
        self.executor.times = Some(times.to_vec());
        let result = self.run(inputs);
        times.copy_from_slice(&self.executor.times.take().expect("a call keeps its times"));
        result
    }

    fn outputs(&self) -> Vec<TensorView<'_>> {
        let ports = self.manifest.outputs.iter().zip(&self.output_shapes).enumerate();
        ports
            .map(|(position, (port, shape))| TensorView {
                dtype: port.dtype,
                shape,
                bytes: self.executor.output(position),
            })
            .collect()
    }

    fn reset(&mut self) -> Result<()> {
        self.carried = self.manifest.initial_sizes();
        self.executor.reset(&self.plan)
    }
}

/// Walks the steps. The device runs only when the host needs a value, so most calls take one submission.
struct Call<'a> {
    plan: &'a Plan,
    executor: &'a mut Executor,
    sizes: Sizes,
}

impl Call<'_> {
    fn steps(&mut self, steps: &[Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Segment(segment) => self.executor.queue_segment(self.plan, &self.sizes, *segment)?,
            Step::Check { nonnegative, message } => {
                if nonnegative.evaluate(&self.sizes)? < 0 {
                    return Err(Error(message.clone()));
                }
            }
            Step::ReadSize { dimension, buffer } => {
                let size = self.read(*buffer)?;
                self.sizes.insert(dimension.clone(), size.into());
            }
            Step::If { condition, then_steps, else_steps } => {
                let taken = if self.read(*condition)? != 0 { then_steps } else { else_steps };
                self.steps(taken)?;
            }
            Step::While { test, condition, body } => {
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
        self.executor.read_word(self.plan, &self.sizes, buffer)
    }
}
