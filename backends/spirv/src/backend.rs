//! The parts of the Vulkan target, for the driver.

use std::path::Path;

use tosac_gpu::Precision;
use tosac_manifest::vulkan::Gpu;
use tosac_manifest::{Manifest, Name};
use tosac_middle::kernel::{self, Kernel, emulate_types};
use tosac_middle::linalg::{self, Function, FusionPolicy};
use tosac_middle::program::{MemoryPlan, Program, Usage};
use tosac_middle::schedule::{Scheduled, Winners};
use tosac_middle::{Backend, Result, Scales};

use crate::shader::lacks;
use crate::{Shader, folder};

pub struct Vulkan {
    pub gpu: Gpu,
    /// A folder also gets a variant for each of these.
    pub others: Vec<Gpu>,
    pub precision: Precision,
}

impl Vulkan {
    fn gpus(&self) -> impl Iterator<Item = &Gpu> {
        [&self.gpu].into_iter().chain(&self.others)
    }
}

impl Backend for Vulkan {
    fn variants(&self) -> Vec<Box<dyn Backend>> {
        self.gpus().map(|gpu| Box::new(Self { gpu: gpu.clone(), others: Vec::new(), ..*self }) as _).collect()
    }

    fn title(&self) -> String {
        "Vulkan".into()
    }

    fn machine(&self) -> String {
        format!("{:?}", self.gpu)
    }

    fn compute_units(&self) -> Option<u32> {
        self.gpu.compute_units
    }

    fn fusion_policy(&self) -> FusionPolicy {
        tosac_gpu::fusion_policy(&self.gpu)
    }

    fn passes(&self) -> Vec<linalg::Pass> {
        tosac_gpu::passes(&self.gpu, self.precision)
    }

    fn schedule(&self, function: &Function, winners: &Winners) -> Result<Scheduled> {
        tosac_gpu::schedule(function, &self.gpu, self.precision, winners)
    }

    fn kernel_passes(&self) -> Vec<kernel::Pass<'_>> {
        let mut passes = kernel::arithmetic_passes(self.precision.math());
        if !self.gpu.is_software() {
            let join_loads = |own: &mut Kernel| {
                kernel::join_loads(own, tosac_gpu::QUAD);
                Ok(())
            };
            passes.push(("join_loads", Box::new(join_loads)));
        }
        passes.push(("emulate_types", Box::new(|own| emulate_types(own, &|dtype| lacks(&self.gpu, dtype)))));
        passes
    }

    fn memory_plan(&self, program: &Program) -> Result<MemoryPlan> {
        folder::memory_plan(program)
    }

    fn language(&self) -> &'static str {
        "kernel IR"
    }

    fn print(&self, kernel: &Kernel, _: &str, _: &Usage) -> Result<String> {
        Shader::new(kernel, &self.gpu).map(|_| kernel.to_string())
    }

    fn write(&self, programs: Vec<Program>, name: &Name, _: &Scales, folder: &Path) -> Result<Manifest> {
        folder::write(&programs.iter().zip(self.gpus()).collect::<Vec<_>>(), name.as_str(), folder)
    }
}
