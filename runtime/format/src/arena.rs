//! Where buffers lie in the arena and in the weights file.

use serde::{Deserialize, Serialize};

use crate::size::overflow;
use crate::{Result, Size, Sizes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A byte offset in the arena.
    Fixed(u64),
    /// The start of one of [`ArenaLayout::slots`].
    Slot(usize),
    /// The start of one of the [`ArenaLayout::growing_slots`].
    Growing(usize),
    /// A byte offset in the weights file.
    Weights(u64),
}

/// An arena is a part of fixed size, which starts with the state, and then one slot after another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ArenaLayout {
    /// Every place is a multiple of this.
    pub alignment: u64,
    /// How much of the start of the arena must survive from one call to the next.
    pub state_bytes: u64,
    pub fixed_bytes: u64,
    /// A slot takes the greatest of its sizes in bytes, rounded up to the alignment.
    pub slots: Vec<Vec<Size>>,
    /// How many slots hold buffers whose sizes depend on data. They grow during a call, and keep their contents.
    #[serde(default)]
    pub growing_slots: usize,
}

/// An [`ArenaLayout`] for given dimensions, without its growing slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArenaOffsets {
    pub slots: Vec<u64>,
    pub bytes: u64,
}

impl ArenaLayout {
    pub fn offsets(&self, sizes: &Sizes) -> Result<ArenaOffsets> {
        let mut offsets = ArenaOffsets { slots: Vec::with_capacity(self.slots.len()), bytes: self.fixed_bytes };
        for slot in &self.slots {
            let largest = slot.iter().try_fold(0, |largest, size| size.count(sizes).map(|bytes| bytes.max(largest)))?;
            offsets.slots.push(offsets.bytes);
            let end = offsets.bytes.checked_add(largest).and_then(|end| end.checked_next_multiple_of(self.alignment));
            offsets.bytes = end.ok_or_else(overflow)?;
        }
        Ok(offsets)
    }
}
