//! Buffers, and spans of them.

use std::sync::Arc;

use ash::vk;
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use gpu_allocator::{AllocationError, MemoryLocation};
use tosac_manifest::vulkan::ALIGNMENT;
use tosac_manifest::{Error, Result};

use crate::context::{Context, Owned};
use crate::loader::failure;

pub(crate) struct Buffer {
    raw: Owned<vk::Buffer>,
    allocation: Allocation,
    /// A positive multiple of [`ALIGNMENT`].
    pub bytes: u64,
}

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
    Error("the compiled folder is damaged: a tensor lies outside its buffer".into())
}

impl Buffer {
    /// Has at least `bytes`. `purpose` names it in messages.
    pub fn new(context: &Arc<Context>, bytes: u64, location: MemoryLocation, purpose: &str) -> Result<Self> {
        let (name, limit) = (&context.physical.info.name, context.physical.info.allocation_bytes);
        let refusal = |cause: &str| Error(format!("{name} cannot hold {bytes} bytes for {purpose}: {cause}"));
        let size = bytes.max(1).checked_next_multiple_of(ALIGNMENT).filter(|&size| size <= limit);
        let size = size.ok_or_else(|| refusal(&format!("its buffers have at most {limit}")))?;
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::UNIFORM_BUFFER
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        let device = &context.device;
        // SAFETY: the size is positive and within the device's limit.
        let made = unsafe { device.create_buffer(&vk::BufferCreateInfo::default().size(size).usage(usage), None) };
        let raw = context.own(made, ash::Device::destroy_buffer).map_err(|error| refusal(&error.0))?;
        // SAFETY: the buffer is this device's.
        let requirements = unsafe { device.get_buffer_memory_requirements(raw.handle) };
        let allocation_scheme = AllocationScheme::GpuAllocatorManaged;
        let request = AllocationCreateDesc { name: purpose, requirements, location, linear: true, allocation_scheme };
        let allocation = context.allocator().allocate(&request).map_err(|cause| match cause {
            AllocationError::OutOfMemory => refusal("it is out of memory"),
            other => refusal(&other.to_string()),
        })?;
        let buffer = Self { raw, allocation, bytes: size };
        // SAFETY: the allocation meets the buffer's requirements, and lives as long as it does.
        unsafe { device.bind_buffer_memory(buffer.raw.handle, buffer.allocation.memory(), buffer.allocation.offset()) }
            .map_err(failure)?;
        Ok(buffer)
    }

    pub fn span(&self, offset: u64, bytes: u64) -> Result<Span> {
        let inside = offset.is_multiple_of(ALIGNMENT) && offset.checked_add(bytes).is_some_and(|end| end <= self.bytes);
        if inside { Ok(Span { buffer: self.raw.handle, offset, bytes }) } else { Err(misplaced()) }
    }

    pub fn whole(&self) -> Span {
        Span { buffer: self.raw.handle, offset: 0, bytes: self.bytes }
    }

    /// A span of a buffer that the host can see.
    pub fn host(&self, span: Span) -> &[u8] {
        &self.allocation.mapped_slice().expect("the buffer is mapped")[span.offset as usize..span.end() as usize]
    }

    pub fn host_mut(&mut self, span: Span) -> &mut [u8] {
        &mut self.allocation.mapped_slice_mut().expect("the buffer is mapped")
            [span.offset as usize..span.end() as usize]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // If this fails, the allocator frees the memory when it is dropped.
        let _ = self.raw.context.allocator().free(std::mem::take(&mut self.allocation));
    }
}

/// Lays pieces out one after another, each aligned. Returns their offsets and the total.
pub(crate) fn lay_out(sizes: impl IntoIterator<Item = u64>) -> (Vec<u64>, u64) {
    let mut end = 0u64;
    let take = |bytes: u64| {
        let next = end.saturating_add(bytes.div_ceil(ALIGNMENT).saturating_mul(ALIGNMENT));
        std::mem::replace(&mut end, next)
    };
    (sizes.into_iter().map(take).collect(), end)
}
