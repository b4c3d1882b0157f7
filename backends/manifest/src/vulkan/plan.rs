//! `plan.json`: the buffers, shaders and steps of a call. Its parts refer to each other by position.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::Gpu;
use crate::{ArenaLayout, Error, Manifest, Place, Result, Size};

pub const PLAN_FILE: &str = "plan.json";
pub const SHADER_FOLDER: &str = "shaders";

/// The strictest alignment that a device may ask of a binding.
pub const ALIGNMENT: u64 = 256;

/// The most workgroups that every device takes along one axis. A larger grid is folded into rows.
pub const GRID_WIDTH: u32 = 65_535;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub needs: Gpu,
    pub arena: ArenaLayout,
    pub buffers: Vec<Buffer>,
    /// The buffer of each of the manifest's inputs, and of each of its outputs.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub states: Vec<State>,
    /// The buffer where a shader stores `k + 1` to report `faults[k]`.
    pub status: Option<usize>,
    pub faults: Vec<String>,
    pub kernels: Vec<Kernel>,
    /// Stretches of dispatches that the host does not interrupt. Each becomes one command buffer.
    pub segments: Vec<Vec<Dispatch>>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    pub place: Place,
    pub bytes: Size,
}

/// A reset copies the buffer `initial` to the start of `buffer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub buffer: usize,
    pub initial: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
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
    Check { nonnegative: Size, message: String },
    ReadSize { dimension: String, buffer: usize },
    If { condition: usize, then_steps: Vec<Step>, else_steps: Vec<Step> },
    While { test: Vec<Step>, condition: usize, body: Vec<Step> },
}

pub fn shader_path(folder: &Path, kernel: usize) -> PathBuf {
    folder.join(SHADER_FOLDER).join(format!("kernel_{kernel}.spv"))
}

impl Plan {
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join(PLAN_FILE), serde_json::to_string(self)? + "\n")
    }

    /// Refuses a plan that refers to something which it, or `manifest`, lacks.
    pub fn read(folder: &Path, manifest: &Manifest) -> Result<Self> {
        let path = folder.join(PLAN_FILE);
        let text = fs::read(&path).map_err(|cause| Error(format!("cannot read {}: {cause}", path.display())))?;
        let damaged = |cause: &dyn std::fmt::Display| Error(format!("{} is damaged: {cause}", path.display()));
        let plan: Self = serde_json::from_slice(&text).map_err(|cause| damaged(&cause))?;
        if plan.is_consistent(manifest) { Ok(plan) } else { Err(damaged(&"its parts do not fit together")) }
    }

    fn is_consistent(&self, manifest: &Manifest) -> bool {
        let of_states = self.states.iter().flat_map(|state| [&state.buffer, &state.initial]);
        let of_dispatches = self.segments.iter().flatten().flat_map(|dispatch| &dispatch.arguments);
        let mut buffers =
            self.inputs.iter().chain(&self.outputs).chain(&self.status).chain(of_states).chain(of_dispatches);
        let fits_kernel = |dispatch: &Dispatch| {
            self.kernels.get(dispatch.kernel).is_some_and(|kernel| kernel.writes.len() == dispatch.arguments.len())
        };
        (self.inputs.len(), self.outputs.len()) == (manifest.inputs.len(), manifest.outputs.len())
            && self.arena.alignment == ALIGNMENT
            && self.arena.state_bytes <= self.arena.fixed_bytes
            && buffers.all(|&buffer| buffer < self.buffers.len())
            && self.buffers.iter().all(|buffer| !matches!(buffer.place, Place::Slot(k) if k >= self.arena.slots.len()))
            && self.segments.iter().flatten().all(fits_kernel)
            && self.has_all_of(&self.steps)
    }

    fn has_all_of(&self, steps: &[Step]) -> bool {
        steps.iter().all(|step| match step {
            Step::Segment(segment) => *segment < self.segments.len(),
            Step::Check { .. } => true,
            Step::ReadSize { buffer, .. } => *buffer < self.buffers.len(),
            Step::If { condition, then_steps: first, else_steps: second }
            | Step::While { test: first, condition, body: second } => {
                *condition < self.buffers.len() && self.has_all_of(first) && self.has_all_of(second)
            }
        })
    }
}
