//! Stands in for entry points that have not landed. A real one shadows its stand-in as soon as it exists.
#![allow(dead_code, unused_imports)]

use tosac_manifest::vulkan::Gpu;
use tosac_middle::linalg::{Function, FusionPolicy};
use tosac_middle::program::Program;

use crate::{Module, Result};

fn optimize(module: Module) -> Result<Module> {
    Ok(module)
}

fn verify(_: &Module) -> Result<()> {
    Ok(())
}

fn schedule(_: Function, _: &Gpu) -> Result<Program> {
    tosac_middle::bail!("the GPU schedules have not landed")
}

fn fusion_policy(_: &Gpu) -> FusionPolicy {
    FusionPolicy { guarded_contractions: true, row_reductions: false, max_operands: 4 }
}

pub fn tosa_optimize(module: Module) -> Result<Module> {
    use tosac_middle::tosa::*;
    optimize(module)
}

pub fn tosa_verify(module: &Module) -> Result<()> {
    use tosac_middle::tosa::*;
    verify(module)
}

pub fn tosac_spirv_schedule(function: Function, gpu: &Gpu) -> Result<Program> {
    use tosac_spirv::*;
    schedule(function, gpu)
}

pub fn tosac_spirv_fusion_policy(gpu: &Gpu) -> FusionPolicy {
    use tosac_spirv::*;
    fusion_policy(gpu)
}
