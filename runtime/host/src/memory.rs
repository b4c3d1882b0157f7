//! Zeroed memory on huge pages, which spare a model most of its TLB misses.

use std::ffi::c_void;
use std::ops::Range;

use memmap2::MmapMut;
use tosac_manifest::{Result, error};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A block this small fits the TLB as it is, and is not worth a huge page.
const SMALL_BYTES: usize = 128 << 10;

pub(super) struct Block {
    map: MmapMut,
    used: Range<usize>,
}

impl Block {
    pub fn new(bytes: usize) -> Result<Self> {
        let mapped = (bytes / HUGE_PAGE_BYTES + 2).saturating_mul(HUGE_PAGE_BYTES);
        let map =
            MmapMut::map_anon(mapped).map_err(|cause| error!(System: "cannot get {bytes} bytes of memory: {cause}"))?;
        #[cfg(target_os = "linux")]
        if bytes > SMALL_BYTES {
            // A kernel without huge pages refuses the advice, and the memory works all the same.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        Ok(Self { map, used: start..start + bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.map[self.used.clone()]
    }

    pub fn start(&mut self) -> *mut c_void {
        self.as_mut().as_mut_ptr().cast()
    }
}

impl AsMut<[u8]> for Block {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.map[self.used.clone()]
    }
}
