//! What the page shows, as JSON. Open dimensions have the typical sizes that cost models give them.

use std::collections::HashMap;

use serde_json::{Value, json};
use tosac_manifest::{ArenaOffsets, Sizes, Source};
use tosac_middle::program::{Buffer, BufferId, Lifetime, MemoryPlan, Place, Program, Role, lifetimes};
use tosac_middle::{Backend, Expr, ensure, error};

use super::timeline::Timeline;
use crate::{Module, Name, Profile, Recipe, Result, profile};

pub fn describe(
    module: &Module,
    program: &Program,
    backend: &dyn Backend,
    name: &Name,
    profile: Option<&Profile>,
) -> Result<Value> {
    let usages = program.usages();
    let print = |(at, kernel)| backend.print(kernel, &format!("{name}_kernel_{at}"), &usages[at]);
    let (kernels, plan) =
        (program.kernels.iter().enumerate().map(print).collect::<Result<Vec<_>>>()?, backend.memory_plan(program)?);
    let mut estimates = profile::describe(program);
    profile::complete_sources(&mut estimates, &module.graph);
    let costs = profile.map_or(&estimates, |profile| &profile.dispatches);
    let is_same = costs.iter().map(|cost| cost.kernel).eq(estimates.iter().map(|cost| cost.kernel));
    ensure!(is_same, "the profile is of another model, or of other options");
    let timeline = Timeline::new(program, costs, profile.is_some());
    let symbols =
        program.dimensions().into_iter().filter(|(_, source)| *source != Source::Data).map(|(symbol, _)| symbol);
    let sizes: Vec<_> = symbols.map(|symbol| (symbol, Expr::from(symbol).estimate())).collect();
    let by_name: Sizes = sizes.iter().map(|(symbol, size)| (symbol.name().into(), *size)).collect();
    let offsets = plan.arena_layout().offsets(&by_name).map_err(|cause| {
        error!("the report cannot show the arena at typical sizes, so give others with --shape: {cause}")
    })?;
    let growing = growing_offsets(program, &plan, offsets.bytes);
    Ok(json!({
        "name": name.as_str(),
        "target": backend.title(),
        "language": backend.language(),
        "sizes": sizes.iter().map(|(symbol, size)| (symbol.to_string(), size)).collect::<Vec<_>>(),
        "weights_bytes": plan.weights_bytes,
        "arena_bytes": plan.arena_bytes().filter(|_| plan.growing.count() == 0),
        "shown_arena_bytes": growing.last(),
        "limits": profile.and_then(|profile| profile.limits),
        "last_time": timeline.now,
        "steps": timeline.entries,
        "buffers": buffers(program, &plan, &offsets, &growing, timeline.now),
        "kernels": kernels,
    }))
}

/// The node, the precision and the share of the error of each layer.
pub fn layers(recipe: Option<&Recipe>) -> Value {
    let layers = recipe.iter().flat_map(|recipe| &recipe.layers);
    layers.map(|(name, own)| json!({"name": name, "precision": own.precision, "share": own.share_of_error})).collect()
}

/// Where each growing slot starts, and then where the last one ends.
fn growing_offsets(program: &Program, plan: &MemoryPlan, start: u64) -> Vec<u64> {
    let mut sizes = vec![0; plan.growing.count()];
    for (buffer, place) in program.buffers.iter().zip(&plan.places) {
        if let Place::Growing(slot) = *place {
            sizes[slot] = buffer.bytes().estimate().max(sizes[slot]);
        }
    }
    let mut offsets = vec![start];
    for (slot, bytes) in sizes.into_iter().enumerate() {
        offsets.push(offsets[slot].saturating_add((bytes as u64).next_multiple_of(plan.alignment)));
    }
    offsets
}

fn buffers(
    program: &Program,
    plan: &MemoryPlan,
    offsets: &ArenaOffsets,
    growing: &[u64],
    last_time: usize,
) -> Vec<Value> {
    let ports = program.inputs.iter().chain(&program.outputs).map(|port| (port.buffer, &port.name));
    let names: HashMap<_, _> = ports.chain(program.states.iter().map(|state| (state.buffer, &state.name))).collect();
    let describe = |(position, (buffer, lifetime)): (usize, (&Buffer, Option<Lifetime>))| {
        let id = BufferId::new(position);
        let offset = match plan.place(id) {
            Place::Fixed(offset) => Some(offset),
            Place::Slot(slot) => Some(offsets.slots[slot]),
            Place::Growing(slot) => Some(growing[slot]),
            Place::Weights(_) => None,
        };
        let lifetime = if buffer.role == Role::State { Some(Lifetime { first: 0, last: last_time }) } else { lifetime };
        let place = |(offset, Lifetime { first, last })| json!({"offset": offset, "first": first, "last": last});
        json!({
            "type": format!("{}[{}]", buffer.dtype, buffer.elements),
            "bytes": buffer.bytes().estimate().max(0),
            "role": if let Role::Constant(_) = buffer.role { "weights".into() } else { buffer.role.to_string() },
            "name": names.get(&id).map(|name| format!("{name:?}")),
            "place": offset.zip(lifetime).map(place),
        })
    };
    program.buffers.iter().zip(lifetimes(program)).enumerate().map(describe).collect()
}
