//! Buffers, and spans of them. A model has few buffers, so each has an allocation of its own.

use std::ptr::NonNull;
use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use tosac_manifest::vulkan::ALIGNMENT;
use tosac_manifest::{Error, Result, error};

use crate::context::{Context, Owned};
use crate::heaps::{self, Usage};
use crate::loader::failure;

pub(crate) const WORD_BYTES: u64 = 4;
/// Too little to matter, in memory or in a copy.
pub(crate) const HEADROOM_BYTES: u64 = 16 << 10;

pub(crate) struct Buffer {
    raw: Owned<vk::Buffer>,
    memory: Owned<vk::DeviceMemory>,
    mapping: Option<NonNull<u8>>,
    is_coherent: bool,
    /// A positive multiple of [`ALIGNMENT`].
    pub bytes: u64,
}

// SAFETY: the buffer owns its mapping, which any thread may use.
unsafe impl Send for Buffer {}
// SAFETY: the mapping is written only through `&mut self`.
unsafe impl Sync for Buffer {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub buffer: vk::Buffer,
    pub offset: u64,
    pub bytes: u64,
}

impl Span {
    pub fn end(self) -> u64 {
        self.offset + self.bytes
    }

    pub fn first(self, bytes: u64) -> Result<Self> {
        if bytes <= self.bytes { Ok(Self { bytes, ..self }) } else { Err(misplaced()) }
    }
}

pub(crate) fn misplaced() -> Error {
    error!(Folder: "the compiled folder is damaged: a tensor lies outside its buffer")
}

impl Buffer {
    /// Has at least `bytes`. `purpose` names it in messages.
    pub fn new(context: &Arc<Context>, bytes: u64, usage: Usage, purpose: &str) -> Result<Self> {
        Self::allocate(context, bytes, usage).map_err(
            |cause| error!(Device: "{} cannot hold {bytes} bytes for {purpose}: {cause}", context.physical.info.name),
        )
    }

    /// Takes the place of a buffer of `before` bytes. It has room to spare if the device does, so that a size
    /// which creeps up, as a cache's does, seldom allocates.
    pub fn grown(context: &Arc<Context>, before: u64, bytes: u64, usage: Usage, purpose: &str) -> Result<Self> {
        Self::allocate(context, bytes.max(before + before / 2), usage)
            .or_else(|_| Self::new(context, bytes, usage, purpose))
    }

    fn allocate(context: &Arc<Context>, bytes: u64, usage: Usage) -> Result<Self> {
        let (device, limit) = (&context.device, context.physical.info.allocation_bytes);
        let size = bytes.max(1).checked_next_multiple_of(ALIGNMENT).filter(|&size| size <= limit);
        let size = size.ok_or_else(|| error!(Device: "its buffers have at most {limit}"))?;
        let copied = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        let info = vk::BufferCreateInfo::default().size(size).usage(match usage {
            Usage::Device | Usage::Reports => vk::BufferUsageFlags::STORAGE_BUFFER | copied,
            Usage::Upload | Usage::Readback => copied,
            Usage::Dimensions => vk::BufferUsageFlags::UNIFORM_BUFFER | vk::BufferUsageFlags::INDIRECT_BUFFER | copied,
        });
        // SAFETY: the size is positive and within the device's limit. The memory meets the buffer's requirements,
        // lives as long as it does, and is mapped only if the host can see it.
        unsafe {
            let raw = context.own(device.create_buffer(&info, None), ash::Device::destroy_buffer)?;
            let (memory, flags) = heaps::allocate(context, device.get_buffer_memory_requirements(raw.handle), usage)?;
            device.bind_buffer_memory(raw.handle, memory.handle, 0).map_err(failure)?;
            let is_mapped = flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE)
                && !(usage == Usage::Device && context.physical.is_discrete());
            let mapping = is_mapped.then(|| device.map_memory(memory.handle, 0, vk::WHOLE_SIZE, Default::default()));
            let mapping = mapping.transpose().map_err(failure)?.and_then(|start| NonNull::new(start.cast()));
            let is_coherent = flags.contains(vk::MemoryPropertyFlags::HOST_COHERENT);
            Ok(Self { raw, memory, mapping, is_coherent, bytes: size })
        }
    }

    pub fn span(&self, offset: u64, bytes: u64) -> Result<Span> {
        let inside = offset.is_multiple_of(ALIGNMENT) && offset.checked_add(bytes).is_some_and(|end| end <= self.bytes);
        if inside { Ok(Span { buffer: self.raw.handle, offset, bytes }) } else { Err(misplaced()) }
    }

    pub fn whole(&self) -> Span {
        Span { buffer: self.raw.handle, offset: 0, bytes: self.bytes }
    }

    /// All but [`Usage::Device`] are mapped, and that too where the device shares the host's memory.
    pub fn is_mapped(&self) -> bool {
        self.mapping.is_some()
    }

    fn mapped(&self, span: Span) -> NonNull<[u8]> {
        assert!(span.buffer == self.raw.handle && span.end() <= self.bytes, "the span is this buffer's");
        // SAFETY: the mapping covers the buffer.
        let start = unsafe { self.mapping.expect("the buffer is mapped").add(span.offset as usize) };
        NonNull::slice_from_raw_parts(start, span.bytes as usize)
    }

    /// Shows what the device wrote before the last [`Self::invalidate`].
    pub fn host(&self, span: Span) -> &[u8] {
        // SAFETY: the memory lives as long as `self`, and its owner borrows it only while the device is idle.
        unsafe { self.mapped(span).as_ref() }
    }

    /// The device sees a change after [`Self::flush`].
    pub fn host_mut(&mut self, span: Span) -> &mut [u8] {
        // SAFETY: as in `host`.
        unsafe { self.mapped(span).as_mut() }
    }

    pub fn word(&self, span: Span) -> i32 {
        i32::from_le_bytes(std::array::from_fn(|byte| self.host(span)[byte]))
    }

    pub fn flush(&self) -> Result<()> {
        self.unless_coherent(ash::Device::flush_mapped_memory_ranges)
    }

    pub fn invalidate(&self) -> Result<()> {
        self.unless_coherent(ash::Device::invalidate_mapped_memory_ranges)
    }

    fn unless_coherent(&self, pass: unsafe fn(&ash::Device, &[vk::MappedMemoryRange]) -> VkResult<()>) -> Result<()> {
        if self.is_coherent || !self.is_mapped() {
            return Ok(());
        }
        let whole = vk::MappedMemoryRange::default().memory(self.memory.handle).size(vk::WHOLE_SIZE);
        // SAFETY: the whole allocation is mapped, so the range needs no alignment.
        unsafe { pass(&self.memory.context.device, &[whole]) }.map_err(failure)
    }
}

/// Lays pieces out one after another, each aligned. Returns their offsets and the total.
pub(crate) fn lay_out(sizes: impl IntoIterator<Item = u64>) -> (Vec<u64>, u64) {
    let mut end = 0u64;
    let take = |bytes: u64| {
        let next = end.saturating_add(aligned(bytes));
        std::mem::replace(&mut end, next)
    };
    (sizes.into_iter().map(take).collect(), end)
}

/// The room to give what needs `bytes` now, and needed `before` at the last call. What creeps up, as a cache does, gets
/// room to go on.
pub(crate) fn with_headroom(bytes: u64, before: u64) -> u64 {
    if bytes > before { bytes.max(before.saturating_add(before / 2 + HEADROOM_BYTES)) } else { bytes }
}

pub(crate) fn aligned(bytes: u64) -> u64 {
    bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT)
}
