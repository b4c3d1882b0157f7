//! The way from a module to a program. Every pass runs from here, so each can be verified and printed.

use tosac_middle::kernel::Kernel;
use tosac_middle::limits::ProgramSize;
use tosac_middle::linalg::{self, Function};
use tosac_middle::program::Program;
use tosac_middle::schedule::Scheduled;
use tosac_middle::tosa::rounding;
use tosac_middle::{Backend, tosa};

use crate::{Compiler, Error, ErrorKind, Module, Result};

/// A point on the way that has a text form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Stage {
    /// TOSA, as the frontend made it.
    Imported,
    /// TOSA, after folding and recognition.
    Tosa,
    /// linalg, before fusion.
    Linalg,
    /// linalg, as it is scheduled.
    Fused,
    /// Each problem's plans, with their costs.
    Schedule,
    /// Buffers, steps and kernels, as they are printed.
    Program,
}

impl Compiler<'_> {
    /// The text form of one stage, for the best variant.
    pub fn emit(&self, module: Module, stage: Stage) -> Result<String> {
        Ok(match stage {
            Stage::Imported => self.verified("import", module, tosa::verify)?.to_string(),
            Stage::Tosa if self.target.makes_code() => self.rounded(&*self.backend()?, module)?.to_string(),
            Stage::Tosa => self.optimize(module)?.to_string(),
            Stage::Linalg | Stage::Fused => {
                let backend = &*self.backend()?;
                let function = self.lower(backend, self.rounded(backend, module)?)?;
                if stage == Stage::Fused { self.fuse(backend, function)? } else { function }.to_string()
            }
            Stage::Schedule => self.scheduled(module)?.decisions.iter().map(ToString::to_string).collect(),
            Stage::Program => self.program(module)?.to_string(),
        })
    }

    /// The best variant's program, from which a folder is written.
    pub fn program(&self, module: Module) -> Result<Program> {
        Ok(self.scheduled(module)?.program)
    }

    /// That program, and the decisions that led to it.
    pub fn scheduled(&self, module: Module) -> Result<Scheduled> {
        self.scheduled_for(&*self.backend()?, module)
    }

    pub(crate) fn scheduled_for(&self, backend: &dyn Backend, module: Module) -> Result<Scheduled> {
        let Scheduled { program, decisions } = self.schedule(backend, module).map_err(unsupported)?;
        Ok(Scheduled { program: self.lower_kernels(backend, program).map_err(unsupported)?, decisions })
    }

    pub(crate) fn optimize(&self, module: Module) -> Result<Module> {
        self.check_precision().map_err(unsupported)?;
        (self.progress)("optimising");
        let module = self.verified("import", module, tosa::verify)?;
        let module = tosa::PASSES.iter().try_fold(module, |module, (name, pass)| {
            self.verified(name, pass(module).map_err(unsupported)?, tosa::verify)
        })?;
        let Some(recipe) = &self.recipe else { return Ok(module) };
        (self.progress)("quantizing");
        self.verified("quantizing", recipe.apply(module, &self.rounding_machine()).map_err(unsupported)?, tosa::verify)
    }

    /// The module as this target computes it. Where a product's input may be rounded to bytes, a GPU leaves it as it is.
    pub fn with_own_rounding(&self, module: Module) -> Result<Module> {
        if !self.target.makes_code() || self.backend()?.takes_composites() {
            return Ok(module);
        }
        rounding::without_rounded_inputs(module).map_err(unsupported)
    }

    /// Optimises. With [`crate::Precision::F16`], a processor takes 16 bits for the layers that are faster so.
    fn rounded(&self, backend: &dyn Backend, module: Module) -> Result<Module> {
        let module = self.verified("unrounding", self.with_own_rounding(self.optimize(module)?)?, tosa::verify)?;
        let Some(rates) = backend.rates().filter(|rates| self.may_round() && rates.shorts > rates.floats) else {
            return Ok(module);
        };
        // A recipe has had its say on each layer.
        let module = if self.recipe.is_some() { Ok(module) } else { rounding::in_shorts(module, &rates) };
        self.verified("rounding", module.and_then(rounding::with_half_caches).map_err(unsupported)?, tosa::verify)
    }

    fn lower(&self, backend: &dyn Backend, module: Module) -> Result<Function> {
        (self.progress)("lowering");
        let lowered = linalg::lower(&module, backend.takes_composites(), backend.shifts_lanes_alike());
        self.verified("lowering", lowered.map_err(unsupported)?, Function::verify)
    }

    fn fuse(&self, backend: &dyn Backend, mut function: Function) -> Result<Function> {
        linalg::fuse(&mut function, backend.fusion_policy());
        let fused = self.verified("fusion", function, Function::verify)?;
        backend.passes().into_iter().try_fold(fused, |mut function, (name, pass)| {
            pass(&mut function);
            self.verified(name, function, Function::verify)
        })
    }

    /// The kernels are as the scheduler built them.
    pub(crate) fn schedule(&self, backend: &dyn Backend, module: Module) -> Result<Scheduled> {
        let module = self.rounded(backend, module)?;
        let graph = &module.graph;
        let [inputs, outputs] =
            [&graph.inputs, &graph.outputs].map(|values| values.iter().map(|&v| graph.ty(v).dtype).collect::<Vec<_>>());
        let function = self.lower(backend, module)?;
        (self.progress)("scheduling");
        let winners = self.winners.get(&backend.machine()).cloned().unwrap_or_default();
        let Scheduled { mut program, decisions } = backend.schedule(&self.fuse(backend, function)?, &winners)?;
        // Kernels see a code as its carrier, but a caller sees the model's own type.
        for (port, dtype) in program.inputs.iter_mut().zip(inputs).chain(program.outputs.iter_mut().zip(outputs)) {
            port.ty.dtype = dtype;
        }
        Ok(Scheduled { program: self.verified("scheduling", program, Program::verify)?, decisions })
    }

    pub(crate) fn lower_kernels(&self, backend: &dyn Backend, mut program: Program) -> Result<Program> {
        let mut size = ProgramSize::default();
        let usages = program.usages();
        for (kernel, usage) in program.kernels.iter_mut().zip(usages) {
            let origin = usage.origins.first().map_or("a copy", |origin| origin);
            *kernel = self.lower_kernel(backend, kernel.clone()).map_err(|cause| cause.in_nodes([origin]))?;
            size.add_kernel(kernel.values.len());
            size.check()?;
        }
        Ok(program)
    }

    pub(crate) fn lower_kernel(&self, backend: &dyn Backend, kernel: Kernel) -> Result<Kernel> {
        backend.kernel_passes().iter().try_fold(kernel, |mut kernel, (name, pass)| {
            pass(&mut kernel)?;
            self.verified(name, kernel, Kernel::verify)
        })
    }

    fn verified<T>(&self, pass: &str, ir: T, verify: impl Fn(&T) -> Result<()>) -> Result<T> {
        if self.verify_ir {
            verify(&ir).map_err(|cause| {
                cause.within(format_args!("the IR is invalid after {pass}")).or_kind(ErrorKind::Internal)
            })?;
        }
        Ok(ir)
    }
}

pub(crate) fn unsupported(refusal: Error) -> Error {
    refusal.or_kind(ErrorKind::Unsupported)
}
