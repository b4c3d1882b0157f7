//! Writes programs as a compiled folder: a plan for each, and shaders and weights that they share.

mod planner;
mod store;
mod windows;

use std::path::Path;

use tosac_manifest::vulkan::{ALIGNMENT, Gpu};
use tosac_manifest::{Manifest, Target};
use tosac_middle::program::{MemoryPlan, Packing, Program, plan_memory};
use tosac_middle::{Result, ensure, error};

use store::Store;

pub fn memory_plan(program: &Program) -> Result<MemoryPlan> {
    plan_memory(program, ALIGNMENT, Packing::Tight)
}

/// Fills an empty folder. Fails, naming a node, if a program needs more than its GPU has.
pub fn write(variants: &[(&Program, &Gpu)], name: &str, folder: &Path) -> Result<Manifest> {
    let unwritable = |cause| error!(System: "{cause}").within(format_args!("cannot write to {}", folder.display()));
    let mut store = Store::create(folder, variants.len() > 1).map_err(unwritable)?;
    let mut manifests = Vec::new();
    for (variant, &(program, gpu)) in variants.iter().enumerate() {
        let mut memory = memory_plan(program)?;
        let steps = planner::Steps::new(program, gpu)?;
        store.add_weights(program, &mut memory).map_err(unwritable)?;
        let plan = steps.into_plan(&memory, |words| store.add_shader(words)).map_err(unwritable)?;
        plan.write(folder, variant).map_err(unwritable)?;
        manifests.push(program.manifest(&memory, name, Target::Vulkan));
    }
    let weights_bytes = store.finish().map_err(unwritable)?;
    let mut manifest = merge(manifests)?;
    manifest.weights_bytes = weights_bytes;
    Ok(manifest)
}

fn merge(mut manifests: Vec<Manifest>) -> Result<Manifest> {
    let mut all = manifests.pop().ok_or_else(|| error!("a folder needs a variant"))?;
    for other in manifests {
        let is_alike =
            (&other.inputs, &other.outputs, &other.dimensions) == (&all.inputs, &all.outputs, &all.dimensions);
        ensure!(is_alike, "the variants differ in their inputs, outputs or dimensions: compile a folder for each");
        all.arena_bytes = all.arena_bytes.zip(other.arena_bytes).map(|(a, b)| a.max(b));
        all.arena_start_bytes = all.arena_start_bytes.max(other.arena_start_bytes);
    }
    Ok(all)
}
