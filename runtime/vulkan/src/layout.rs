//! Shares ranges of a plan's addresses out among buffers of a bounded size.

use std::ops::Range;

/// Addresses that follow each other in one buffer too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub addresses: Range<u64>,
    pub part: usize,
    pub offset: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    /// In the order of their addresses.
    pub stretches: Vec<Stretch>,
    /// The size of each buffer.
    pub parts: Vec<u64>,
}

impl Layout {
    /// Ranges that overlap stay together, and a part passes `most` bytes only to hold one such group. Addresses
    /// outside every range take no room.
    pub fn new(ranges: impl IntoIterator<Item = Range<u64>>, most: u64) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, group| {
            let overlaps = later.start < group.end;
            if overlaps {
                group.end = group.end.max(later.end);
            }
            overlaps
        });
        let mut layout = Self::default();
        ranges.into_iter().for_each(|group| layout.append(group, most));
        layout
    }

    fn append(&mut self, addresses: Range<u64>, most: u64) {
        let bytes = addresses.end - addresses.start;
        if self.parts.last().is_none_or(|&used| used + bytes > most) {
            self.parts.push(0);
        }
        let part = self.parts.len() - 1;
        match self.stretches.last_mut() {
            Some(last) if last.part == part && last.addresses.end == addresses.start => last.addresses.end += bytes,
            _ => self.stretches.push(Stretch { addresses, part, offset: self.parts[part] }),
        }
        self.parts[part] += bytes;
    }

    /// The part that holds `bytes` from `address` on, and their offset there.
    pub fn find(&self, address: u64, bytes: u64) -> Option<(usize, u64)> {
        let position = self.stretches.partition_point(|stretch| stretch.addresses.start <= address).checked_sub(1)?;
        let Stretch { addresses, part, offset } = &self.stretches[position];
        (address.checked_add(bytes)? <= addresses.end).then(|| (*part, offset + (address - addresses.start)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_end_between_tensors_and_leave_gaps_out() {
        let layout = Layout::new([40..80, 0..40, 90..100, 100..300, 250..350, 350..400, 500..500], 100);
        assert_eq!(layout.parts, [90, 250, 50]);
        assert_eq!(layout.stretches.len(), 4);
        let found = [(40, 40), (90, 10), (250, 100), (350, 50)].map(|(address, bytes)| layout.find(address, bytes));
        assert_eq!(found, [(0, 40), (0, 80), (1, 150), (2, 0)].map(Some));
        assert_eq!([layout.find(80, 1), layout.find(300, 51), layout.find(500, 1)], [None; 3]);
    }
}
