//! An instance's memory on the device: weights, state and the arena.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use tosac_manifest::vulkan::{self as plan, Plan};
use tosac_manifest::{Error, Place, Result, Size, Sizes, WEIGHTS_FILE, error};

use crate::buffer::{Buffer, Span, WORD_BYTES, aligned, misplaced, with_headroom};
use crate::commands::Command;
use crate::context::Context;
use crate::heaps::Usage;
use crate::layout::{Layout, Stretch};
use crate::queue::Queue;

/// Weights are cut into buffers of about this size. Every device can allocate 1 GiB.
const WEIGHT_BUFFER_BYTES: u64 = 256 << 20;
/// Where the host cannot write the device's memory, weights pass through its own in pieces of this size.
const UPLOAD_BYTES: u64 = 16 << 20;

/// Addresses of a plan, in as many buffers as they take.
#[derive(Default)]
struct Region {
    layout: Layout,
    parts: Vec<Arc<Buffer>>,
}

impl Region {
    fn span(&self, address: u64, bytes: u64) -> Result<Span> {
        let (part, offset) = self.layout.find(address, bytes).ok_or_else(misplaced)?;
        self.parts[part].span(offset, bytes)
    }
}

pub(crate) struct Memory {
    weights: Region,
    /// The start of the planned arena. It is a buffer of its own, so that the rest can grow.
    pub state: Arc<Buffer>,
    state_bytes: u64,
    arena: Region,
    /// The addresses of each slot, while the arena is laid out.
    slots: Option<Vec<Range<u64>>>,
    /// The bytes that each slot needed at the last call.
    needs: Vec<u64>,
    /// A buffer for each growing slot that has been needed.
    growing: Vec<Option<Arc<Buffer>>>,
    /// Stands in for empty tensors, since a binding cannot be empty.
    pub spare: Arc<Buffer>,
    /// Changes when a buffer is given up or the arena is laid out, which voids earlier spans.
    pub generation: u64,
}

impl Memory {
    /// The arena is made by [`Self::prepare`].
    pub fn new(context: &Arc<Context>, queue: &mut Queue, plan: &Plan, weights: File) -> Result<Self> {
        let on_device = |bytes, purpose| Buffer::new(context, bytes, Usage::Device, purpose).map(Arc::new);
        Ok(Self {
            weights: Upload { context, queue, file: weights, staging: None }.weights(plan)?,
            state: on_device(plan.arena.state_bytes, "the state")?,
            state_bytes: plan.arena.state_bytes,
            arena: Region::default(),
            slots: None,
            needs: vec![0; plan.arena.slots.len()],
            growing: vec![None; plan.arena.growing_slots],
            spare: on_device(1, "empty tensors")?,
            generation: 0,
        })
    }

    /// Gives each slot room for a call. While they all have it, nothing moves. After a failure, the arena has no spans.
    pub fn prepare(&mut self, context: &Arc<Context>, plan: &Plan, sizes: &Sizes) -> Result<()> {
        let offsets = plan.arena.offsets(sizes)?;
        let ends = offsets.slots.iter().skip(1).chain([&offsets.bytes]);
        let needs: Vec<u64> = offsets.slots.iter().zip(ends).map(|(start, end)| end - start).collect();
        let before = std::mem::replace(&mut self.needs, needs.clone());
        let held = |slot: usize| self.slots.as_ref().map_or(0, |slots| slots[slot].end - slots[slot].start);
        if self.slots.is_some() && (0..needs.len()).all(|slot| needs[slot] <= held(slot)) {
            return Ok(());
        }
        let room = |slot: usize| aligned(with_headroom(needs[slot], before[slot])).max(held(slot));
        let rooms: Vec<u64> = (0..needs.len()).map(room).collect();
        let bytes = rooms.iter().fold(plan.arena.fixed_bytes, |bytes, &room| bytes.saturating_add(room));
        let is_worth_trying = rooms != needs && bytes - self.state_bytes <= context.physical.info.allocation_bytes;
        if is_worth_trying && self.lay_out(context, plan, &rooms).is_ok() {
            return Ok(());
        }
        self.lay_out(context, plan, &needs)
    }

    /// `rooms` has the bytes of each slot.
    fn lay_out(&mut self, context: &Arc<Context>, plan: &Plan, rooms: &[u64]) -> Result<()> {
        (self.arena.layout, self.slots) = (Layout::default(), None);
        self.generation += 1;
        let mut end = plan.arena.fixed_bytes;
        let take = |room: &u64| {
            end += room;
            end - room..end
        };
        let slots: Vec<Range<u64>> = rooms.iter().map(take).collect();
        let (whole, limit) = (self.state_bytes..end, context.physical.info.allocation_bytes);
        let layout = if end - self.state_bytes <= limit {
            Layout::new([whole], limit)
        } else {
            let fixed = plan.used_buffers().filter_map(|buffer| match buffer.place {
                Place::Fixed(start) => constant_range(buffer, start).filter(|range| whole.contains(&range.start)),
                _ => None,
            });
            Layout::new(fixed.chain(slots.iter().cloned()), limit)
        };
        let held = self.arena.parts.iter().map(|part| part.bytes).chain(std::iter::repeat(0));
        if layout.parts.iter().zip(held).any(|(&needed, held)| needed > held) {
            // The old arena goes first, so that the device never holds both.
            self.arena.parts.clear();
            let new_part = |&bytes: &u64| Buffer::new(context, bytes, Usage::Device, "the arena").map(Arc::new);
            self.arena.parts = layout.parts.iter().map(new_part).collect::<Result<_>>()?;
        }
        (self.arena.layout, self.slots) = (layout, Some(slots));
        Ok(())
    }

    /// The growing slots that are too small for `buffers`, each with the bytes that it needs.
    pub fn shortfalls<'a>(
        &self,
        buffers: impl Iterator<Item = &'a plan::Buffer>,
        sizes: &Sizes,
    ) -> Result<BTreeMap<usize, u64>> {
        let mut needs = BTreeMap::new();
        for buffer in buffers {
            let Place::Growing(slot) = buffer.place else { continue };
            let (bytes, held) = (buffer.bytes.count(sizes)?, self.growing[slot].as_ref().map_or(0, |own| own.bytes));
            let end = buffer.skip.saturating_add(bytes);
            if bytes > 0 && end > held {
                needs.entry(slot).and_modify(|need| *need = end.max(*need)).or_insert(end);
            }
        }
        Ok(needs)
    }

    /// Gives a growing slot a larger buffer. With a queue, on which nothing waits, it keeps its contents.
    pub fn grow(&mut self, context: &Arc<Context>, slot: usize, bytes: u64, queue: Option<&mut Queue>) -> Result<()> {
        let old = self.growing[slot].as_ref().map(|old| old.whole());
        let before = old.map_or(0, |old| old.bytes);
        let new = Buffer::grown(context, before, bytes, Usage::Device, "a tensor whose size depends on the data")?;
        if let Some((from, queue)) = old.zip(queue) {
            // SAFETY: both buffers outlive the call.
            unsafe { queue.run_once(vec![Command::Copy { from, to: new.span(0, before)? }]) }?;
        }
        self.growing[slot] = Some(Arc::new(new));
        self.generation += 1;
        Ok(())
    }

    /// All that a buffer can take in this generation, whatever the sizes.
    pub fn room(&self, buffer: &plan::Buffer) -> Result<Span> {
        let (start, held) = match buffer.place {
            Place::Fixed(start) | Place::Weights(start) => (start, 0),
            Place::Slot(slot) => {
                let slot = &self.slots.as_ref().ok_or_else(misplaced)?[slot];
                (slot.start, slot.end - slot.start)
            }
            Place::Growing(slot) => (0, self.growing[slot].as_ref().map_or(0, |own| own.bytes)),
        };
        let address = start.checked_add(buffer.skip).ok_or_else(misplaced)?;
        let bytes = match buffer.bytes {
            Size::Constant(bytes) => bytes.max(0) as u64,
            _ => held.saturating_sub(buffer.skip),
        };
        match buffer.place {
            _ if bytes == 0 => self.spare.span(0, 0),
            Place::Weights(_) => self.weights.span(address, bytes),
            Place::Growing(slot) => self.growing[slot].as_ref().ok_or_else(misplaced)?.span(address, bytes),
            _ if address < self.state_bytes => self.state.span(address, bytes),
            _ => self.arena.span(address, bytes),
        }
    }

    pub fn span(&self, buffer: &plan::Buffer, sizes: &Sizes) -> Result<Span> {
        self.room(buffer)?.first(buffer.bytes.count(sizes)?)
    }

    /// The first word of a buffer, whatever the sizes that depend on data have become since it was written.
    pub fn word(&self, buffer: &plan::Buffer) -> Result<Span> {
        match buffer.place {
            Place::Growing(slot) => self.growing[slot].as_ref().unwrap_or(&self.spare).span(0, WORD_BYTES),
            _ => self.room(buffer)?.first(WORD_BYTES),
        }
    }

    /// Whoever holds these keeps the present spans valid.
    pub fn buffers(&self) -> Vec<Arc<Buffer>> {
        let arena = self.arena.parts.iter().chain(self.growing.iter().flatten());
        self.weights.parts.iter().chain(arena).chain([&self.state, &self.spare]).cloned().collect()
    }
}

/// The addresses from `start`, which is a buffer's place, to its end, if its size is a constant.
fn constant_range(buffer: &plan::Buffer, start: u64) -> Option<Range<u64>> {
    let Size::Constant(bytes @ 0..) = buffer.bytes else { return None };
    Some(start..start.saturating_add(buffer.skip).saturating_add(aligned(bytes as u64)))
}

struct Upload<'a> {
    context: &'a Arc<Context>,
    queue: &'a mut Queue,
    file: File,
    staging: Option<Buffer>,
}

impl Upload<'_> {
    /// Only the plan's own weights, since the file may hold other variants' too.
    fn weights(mut self, plan: &Plan) -> Result<Region> {
        let tensors = plan.buffers.iter().filter_map(|buffer| match buffer.place {
            Place::Weights(start) => constant_range(buffer, start),
            _ => None,
        });
        let layout = Layout::new(tensors, WEIGHT_BUFFER_BYTES.min(self.context.physical.info.allocation_bytes));
        let new_part = |&bytes: &u64| Buffer::new(self.context, bytes, Usage::Device, "weights");
        let mut parts: Vec<Buffer> = layout.parts.iter().map(new_part).collect::<Result<_>>()?;
        let piece = layout.parts.iter().copied().max().unwrap_or(0).min(UPLOAD_BYTES);
        for Stretch { addresses, part, offset } in &layout.stretches {
            self.file.seek(SeekFrom::Start(addresses.start)).map_err(unreadable)?;
            let target = &mut parts[*part];
            let span = target.span(*offset, addresses.end - addresses.start)?;
            if target.is_mapped() {
                self.file.read_exact(target.host_mut(span)).map_err(unreadable)?;
            } else {
                self.stream(span, piece)?;
            }
        }
        parts.iter().try_for_each(Buffer::flush)?;
        Ok(Region { layout, parts: parts.into_iter().map(Arc::new).collect() })
    }

    fn stream(&mut self, target: Span, piece: u64) -> Result<()> {
        let staging = match &mut self.staging {
            Some(staging) => staging,
            none => none.insert(Buffer::new(self.context, piece, Usage::Upload, "uploads")?),
        };
        for offset in (target.offset..target.end()).step_by(piece as usize) {
            let from = staging.span(0, piece.min(target.end() - offset))?;
            self.file.read_exact(staging.host_mut(from)).map_err(unreadable)?;
            staging.flush()?;
            // SAFETY: both buffers outlive the call.
            unsafe {
                self.queue.run_once(vec![Command::Copy { from, to: Span { offset, bytes: from.bytes, ..target } }])
            }?;
        }
        Ok(())
    }
}

fn unreadable(cause: std::io::Error) -> Error {
    error!(Folder: "cannot read {WEIGHTS_FILE}: {cause}")
}
