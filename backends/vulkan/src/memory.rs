//! An instance's memory on the device: weights, state and the arena.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use gpu_allocator::MemoryLocation;
use tosac_manifest::vulkan::{self as plan, Plan};
use tosac_manifest::{Error, Place, Result, Sizes, WEIGHTS_FILE};

use crate::buffer::{Buffer, Span, misplaced};
use crate::context::Context;
use crate::recording::{Command, Recording};

/// Weights are cut into buffers of about this size. Every device can allocate 1 GiB.
const WEIGHT_BUFFER_BYTES: u64 = 256 << 20;
/// Weights pass through the host in pieces of this size.
const UPLOAD_BYTES: u64 = 16 << 20;

pub(crate) struct Memory {
    /// Consecutive parts of the weights file, each with its offset there.
    weights: Vec<(u64, Buffer)>,
    /// The start of the planned arena. It is a buffer of its own, so that the rest can grow.
    pub state: Buffer,
    state_bytes: u64,
    arena: Buffer,
    slots: Vec<u64>,
    /// Stands in for empty tensors, since a binding cannot be empty.
    pub spare: Buffer,
}

impl Memory {
    pub fn new(context: &Arc<Context>, plan: &Plan, mut weights: File, weights_bytes: u64) -> Result<Self> {
        let on_device = |bytes, purpose| Buffer::new(context, bytes, MemoryLocation::GpuOnly, purpose);
        let offsets = plan.buffers.iter().filter_map(|buffer| match buffer.place {
            Place::Weights(offset) if offset < weights_bytes => Some(offset),
            _ => None,
        });
        let mut staging = Buffer::new(context, weights_bytes.min(UPLOAD_BYTES), MemoryLocation::CpuToGpu, "uploads")?;
        let upload = |part: &[u64]| {
            let buffer = on_device(part[1] - part[0], "weights")?;
            stream(context, &mut weights, &mut staging, &buffer, part[1] - part[0])?;
            Ok((part[0], buffer))
        };
        Ok(Self {
            weights: cut(offsets.collect(), weights_bytes, WEIGHT_BUFFER_BYTES)
                .windows(2)
                .map(upload)
                .collect::<Result<_>>()?,
            state: on_device(plan.arena.state_bytes, "the state")?,
            state_bytes: plan.arena.state_bytes,
            arena: on_device(plan.arena.fixed_bytes - plan.arena.state_bytes, "the arena")?,
            slots: Vec::new(),
            spare: on_device(1, "empty tensors")?,
        })
    }

    /// Lays the arena out for a call. Returns whether it had to move, which voids earlier spans.
    pub fn prepare(&mut self, context: &Arc<Context>, plan: &Plan, sizes: &Sizes) -> Result<bool> {
        let offsets = plan.arena.offsets(sizes)?;
        let bytes = offsets.bytes - self.state_bytes;
        let moves = bytes > self.arena.bytes;
        if moves {
            self.arena = Buffer::new(context, bytes, MemoryLocation::GpuOnly, "the arena")?;
        }
        self.slots = offsets.slots;
        Ok(moves)
    }

    pub fn span(&self, buffer: &plan::Buffer, sizes: &Sizes) -> Result<Span> {
        let bytes = buffer.bytes.count(sizes)?;
        match buffer.place {
            _ if bytes == 0 => self.spare.span(0, 0),
            Place::Fixed(offset) if offset < self.state_bytes => self.state.span(offset, bytes),
            Place::Fixed(offset) => self.arena.span(offset - self.state_bytes, bytes),
            Place::Slot(slot) => self.arena.span(self.slots.get(slot).ok_or_else(misplaced)? - self.state_bytes, bytes),
            Place::Weights(offset) => {
                let (start, part) = self.weights.iter().rfind(|(start, _)| *start <= offset).ok_or_else(misplaced)?;
                part.span(offset - start, bytes)
            }
        }
    }
}

/// The bounds of parts that split no tensor, and pass `most` bytes only to hold a single one.
fn cut(mut tensor_offsets: Vec<u64>, end: u64, most: u64) -> Vec<u64> {
    tensor_offsets.extend([0, end]);
    tensor_offsets.sort_unstable();
    tensor_offsets.dedup();
    let (mut bounds, mut start) = (vec![0], 0);
    for tensor in tensor_offsets.windows(2) {
        if tensor[1] - start > most && tensor[0] > start {
            start = tensor[0];
            bounds.push(start);
        }
    }
    bounds.push(end);
    bounds
}

/// Copies the file's next `bytes` to the device.
fn stream(context: &Arc<Context>, file: &mut File, staging: &mut Buffer, target: &Buffer, bytes: u64) -> Result<()> {
    for offset in (0..bytes).step_by(staging.bytes as usize) {
        let from = staging.span(0, staging.bytes.min(bytes - offset))?;
        file.read_exact(staging.host_mut(from))
            .map_err(|cause| Error(format!("cannot read {WEIGHTS_FILE}: {cause}")))?;
        Recording::run_once(context, vec![Command::Copy { from, to: target.span(offset, from.bytes)? }])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_cut_between_tensors() {
        assert_eq!(cut(vec![40, 0, 80, 100, 350, 350], 400, 100), [0, 100, 350, 400]);
        assert_eq!(cut(vec![0], 500, 100), [0, 500]);
    }
}
