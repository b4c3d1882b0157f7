//! `plan.json`: the buffers, shaders and steps of a call, for one variant. Its parts refer to each other by position.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Gpu;
use crate::{ArenaLayout, Manifest, Place, Result, Size, error};

pub const SHADER_FOLDER: &str = "shaders";

/// The strictest alignment that a device may ask of a binding.
pub const ALIGNMENT: u64 = 256;

/// The most workgroups that every device takes along one axis. A larger grid is folded into rows.
pub const GRID_WIDTH: u32 = 65_535;

/// What a shader stores in the status if it rounds a finite number past the greatest float16. Layers share shaders,
/// so it is the runtime that names the node.
pub const FLOAT16_OVERFLOW: i32 = -1;

/// Every device binds a uniform buffer of this many words.
const MOST_DIMENSIONS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub needs: Gpu,
    /// The device that it was scheduled for, by which the best of a folder's variants is chosen.
    #[serde(default)]
    pub made_for: Gpu,
    pub arena: ArenaLayout,
    pub buffers: Vec<Buffer>,
    /// The buffer of each of the manifest's inputs, and of each of its outputs.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub states: Vec<State>,
    /// The buffer of the state that random numbers are drawn from: a seed of 64 bits, and a count of calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub random_state: Option<usize>,
    /// The buffer where a shader stores `k + 1` to report `faults[k]`.
    pub status: Option<usize>,
    pub faults: Vec<String>,
    pub kernels: Vec<Kernel>,
    /// Stretches of dispatches that the host does not interrupt.
    pub segments: Vec<Vec<Dispatch>>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buffer {
    pub place: Place,
    /// A window of a tensor starts this many bytes past its place: a multiple of [`ALIGNMENT`].
    #[serde(default, skip_serializing_if = "is_zero")]
    pub skip: u64,
    pub bytes: Size,
}

impl Buffer {
    pub fn has_open_size(&self) -> bool {
        !matches!(self.bytes, Size::Constant(_))
    }
}

/// A reset copies the buffer `initial` to the start of `buffer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub buffer: usize,
    pub initial: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// The number of its [`shader_file`], which variants may share.
    pub shader: usize,
    pub shader_bytes: usize,
    /// Whether the shader writes each of its storage buffers, which are bound from 0.
    pub writes: Vec<bool>,
    /// 32-bit integers in a uniform buffer, which is bound next if there are any.
    pub dimensions: Vec<Size>,
    pub groups: Size,
    /// The shader's index arithmetic is right while none of these passes `i32::MAX`.
    pub magnitudes: Vec<Size>,
    /// A bound on the loop iterations of one thread.
    pub iterations: Size,
    /// The threads of a group, and about how many instructions each runs. Format 2 has neither.
    #[serde(default)]
    pub threads: u32,
    #[serde(default)]
    pub instructions: Option<Size>,
    /// The shader is right only in full subgroups of this size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subgroup_size: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispatch {
    pub kernel: usize,
    pub arguments: Vec<usize>,
    /// A node of the model that it computes, for messages.
    pub origin: String,
}

/// A size or a condition is the `i32` at the start of its buffer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Segment(usize),
    Check {
        nonnegative: Size,
        message: String,
    },
    ReadSize {
        dimension: String,
        buffer: usize,
    },
    SetSize {
        dimension: String,
        value: Size,
    },
    If {
        condition: usize,
        then_steps: Vec<Step>,
        else_steps: Vec<Step>,
    },
    While {
        test: Vec<Step>,
        condition: usize,
        body: Vec<Step>,
        /// How often the body runs, if that is known as the loop starts. The test need not run then.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        turns: Option<Size>,
    },
}

/// The first variant's is `plan.json`, and the next one's `plan_1.json`.
fn plan_file(variant: usize) -> String {
    if variant == 0 { "plan.json".into() } else { format!("plan_{variant}.json") }
}

/// Relative to the folder.
pub fn shader_file(shader: usize) -> String {
    format!("{SHADER_FOLDER}/kernel_{shader}.spv")
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

impl Plan {
    pub fn write(&self, folder: &Path, variant: usize) -> io::Result<()> {
        fs::write(folder.join(plan_file(variant)), serde_json::to_string(self)? + "\n")
    }

    /// A folder's plans, of which it has at least one. Refuses one that refers to something which it, or
    /// `manifest`, lacks.
    pub fn read_variants(folder: &Path, manifest: &Manifest) -> Result<Vec<Self>> {
        let others = (1..).map(plan_file).take_while(|file| manifest.files.contains(file));
        let read = |file: String| {
            let damaged = |cause: &dyn Display| error!(Folder: "{} is damaged: {cause}", folder.join(&file).display());
            let plan: Self =
                serde_json::from_slice(&manifest.read_file(folder, &file)?).map_err(|cause| damaged(&cause))?;
            if plan.is_consistent(manifest) { Ok(plan) } else { Err(damaged(&"its parts do not fit together")) }
        };
        [plan_file(0)].into_iter().chain(others).map(read).collect()
    }

    /// In the order of the program.
    pub fn dispatches(&self) -> impl Iterator<Item = &Dispatch> {
        self.segments.iter().flatten()
    }

    /// Whether a buffer is the status, or a window of it.
    pub fn is_status(&self, buffer: usize) -> bool {
        self.status.is_some_and(|status| self.buffers[status] == self.buffers[buffer])
    }

    /// The buffers that a segment's dispatches name, with repeats.
    pub fn arguments_of(&self, segment: usize) -> impl Iterator<Item = &Buffer> {
        self.segments[segment].iter().flat_map(|dispatch| &dispatch.arguments).map(|&buffer| &self.buffers[buffer])
    }

    /// The dimensions that a segment's kernels and arguments mention.
    pub fn dimensions_of(&self, segment: usize) -> BTreeSet<&str> {
        let kernels = self.segments[segment].iter().map(|dispatch| &self.kernels[dispatch.kernel]);
        let of_kernels = kernels.flat_map(|own| {
            own.dimensions.iter().chain(&own.magnitudes).chain([&own.groups, &own.iterations]).chain(&own.instructions)
        });
        let mut names = BTreeSet::new();
        for size in of_kernels.chain(self.arguments_of(segment).map(|buffer| &buffer.bytes)) {
            size.visit_dimensions(&mut |name| _ = names.insert(name));
        }
        names
    }

    /// The buffers that copies and dispatches touch, with repeats.
    pub fn used_buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.used_positions().map(|&buffer| &self.buffers[buffer])
    }

    fn used_positions(&self) -> impl Iterator<Item = &usize> {
        let of_states = self.states.iter().flat_map(|state| [&state.buffer, &state.initial]);
        let of_dispatches = self.dispatches().flat_map(|dispatch| &dispatch.arguments);
        self.inputs
            .iter()
            .chain(&self.outputs)
            .chain(&self.status)
            .chain(&self.random_state)
            .chain(of_states)
            .chain(of_dispatches)
    }

    fn is_consistent(&self, manifest: &Manifest) -> bool {
        let is_placed = |buffer: &Buffer| match buffer.place {
            Place::Fixed(offset) => offset <= self.arena.fixed_bytes,
            Place::Slot(slot) => slot < self.arena.slots.len(),
            Place::Growing(slot) => slot < self.arena.growing_slots,
            Place::Weights(offset) => offset <= manifest.weights_bytes,
        };
        (self.inputs.len(), self.outputs.len()) == (manifest.inputs.len(), manifest.outputs.len())
            && self.arena.alignment == ALIGNMENT
            && self.arena.state_bytes <= self.arena.fixed_bytes
            && self.arena.growing_slots <= self.buffers.len()
            && self.used_positions().all(|&buffer| buffer < self.buffers.len())
            && self.buffers.iter().all(is_placed)
            && self.dispatches().all(|dispatch| self.can_make(dispatch))
            && self.has_all_of(&self.steps, &mut vec![false; self.segments.len()])
    }

    /// Whether every device that meets `needs` can.
    fn can_make(&self, dispatch: &Dispatch) -> bool {
        self.kernels.get(dispatch.kernel).is_some_and(|kernel| {
            kernel.writes.len() == dispatch.arguments.len()
                && kernel.writes.len() <= self.needs.bindings as usize
                && kernel.dimensions.len() <= MOST_DIMENSIONS
                && kernel.subgroup_size.is_none_or(|size| self.needs.subgroup_sizes.contains(&size))
        })
    }

    /// No segment may be `seen` twice.
    fn has_all_of(&self, steps: &[Step], seen: &mut [bool]) -> bool {
        steps.iter().all(|step| match step {
            Step::Segment(segment) => seen.get_mut(*segment).is_some_and(|seen| !std::mem::replace(seen, true)),
            Step::Check { .. } | Step::SetSize { .. } => true,
            Step::ReadSize { buffer, .. } => *buffer < self.buffers.len(),
            Step::If { condition, then_steps: first, else_steps: second }
            | Step::While { test: first, condition, body: second, .. } => {
                *condition < self.buffers.len() && self.has_all_of(first, seen) && self.has_all_of(second, seen)
            }
        })
    }
}
