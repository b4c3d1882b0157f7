//! The parts of the C target, for the driver.

use std::path::Path;

use tosac_cpu::Cpu;
use tosac_manifest::{Manifest, Name};
use tosac_middle::kernel::{self, Inst, Kernel};
use tosac_middle::linalg::{self, Function, FusionPolicy};
use tosac_middle::program::{MemoryPlan, Program, Usage};
use tosac_middle::schedule::{Scheduled, Scheduler, Winners};
use tosac_middle::tosa::rounding::Rates;
use tosac_middle::{Backend, DType, Result, Scales};

use crate::{folder, print};

pub struct C(pub Cpu);

impl Backend for C {
    fn variants(&self) -> Vec<Box<dyn Backend>> {
        self.0.variants().into_iter().map(|cpu| Box::new(Self(cpu)) as _).collect()
    }

    fn needs_other_variants(&self, first: &Program) -> bool {
        // The sets that extend another add only products of bytes, which it must widen.
        let widens_bytes = |kernel: &Kernel| {
            let is_widened =
                |inst: &Inst| matches!(*inst, Inst::LoadWord(array, _, 2) if kernel.array(array).dtype == DType::I8);
            kernel.definitions().any(|(_, inst)| is_widened(inst))
        };
        !self.0.fallbacks.is_empty() || first.kernels.iter().any(widens_bytes)
    }

    fn title(&self) -> String {
        format!("C for {}", self.0.isa.name)
    }

    fn machine(&self) -> String {
        format!("{:?}", self.0.variants()[0])
    }

    fn rates(&self) -> Option<Rates> {
        (self.0.aim == tosac_cpu::Aim::Speed).then(|| self.0.rates())
    }

    fn takes_composites(&self) -> bool {
        self.0.aim == tosac_cpu::Aim::Speed
    }

    fn shifts_lanes_alike(&self) -> bool {
        self.0.isa.shifts_lanes_alike
    }

    fn fusion_policy(&self) -> FusionPolicy {
        tosac_cpu::fusion_policy(&self.0)
    }

    fn passes(&self) -> Vec<linalg::Pass> {
        tosac_cpu::passes(&self.0)
    }

    fn schedule(&self, function: &Function, winners: &Winners) -> Result<Scheduled> {
        tosac_cpu::schedule(function, &self.0, winners)
    }

    fn kernel_passes(&self) -> Vec<kernel::Pass<'_>> {
        kernel::arithmetic_passes(self.0.math())
    }

    fn memory_plan(&self, program: &Program) -> Result<MemoryPlan> {
        folder::memory_plan(program, &self.0)
    }

    fn language(&self) -> &'static str {
        "C"
    }

    fn print(&self, kernel: &Kernel, name: &str, usage: &Usage) -> Result<String> {
        Ok(print::kernel(kernel, name, usage, &self.0))
    }

    fn write(&self, programs: Vec<Program>, name: &Name, scales: &Scales, folder: &Path) -> Result<Manifest> {
        folder::write(programs, &self.0, name, scales, folder)
    }

    fn limits_program(&self) -> Option<Program> {
        Some(tosac_cpu::limits_program(&self.0))
    }
}
