//! A result that its receiver owns.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use crate::{DType, Result, TensorView, error};

/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// A dense, row-major, little-endian tensor in aligned memory of its own.
pub struct Output {
    dtype: DType,
    shape: Vec<usize>,
    start: NonNull<u8>,
    length: usize,
    layout: Layout,
}

// SAFETY: it owns its memory, as a `Vec` does.
unsafe impl Send for Output {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Output {}

impl Output {
    /// # Safety
    ///
    /// Every byte must be written through [`Self::start`] before any is read.
    pub unsafe fn unwritten(dtype: DType, shape: &[usize]) -> Result<Self> {
        let no_memory = || error!(System: "cannot get the memory for an output of {dtype}{shape:?}");
        let length =
            shape.iter().try_fold(dtype.bytes(), |all, &extent| all.checked_mul(extent)).ok_or_else(no_memory)?;
        // The allocator is quickest at its own alignment, which suffices for any element.
        let alignment = if length < 16 * ALIGNMENT { align_of::<u64>() } else { ALIGNMENT };
        let layout = Layout::from_size_align(length.max(alignment), alignment).map_err(|_| no_memory())?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(no_memory)?;
        Ok(Self { dtype, shape: shape.into(), start, length, layout })
    }

    pub fn copy_of(view: &TensorView) -> Result<Self> {
        // SAFETY: the bytes are written below.
        let output = unsafe { Self::unwritten(view.dtype, view.shape) }?;
        let bytes = &view.bytes[..output.length];
        // SAFETY: both have this length, and the new memory overlaps nothing.
        unsafe { output.start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(output)
    }

    /// It stays the same when the output moves.
    pub fn start(&mut self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// In bytes.
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the memory has this length, and whoever made the output has written it.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}
