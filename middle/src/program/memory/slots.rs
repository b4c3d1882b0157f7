//! Buffers whose size is open take turns in slots, so that a call lays out the arena with a few sums.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::{Place, Request};
use crate::Expr;

/// A new size is compared with only this many of a slot's sizes. That keeps time linear.
const MOST_COMPARED: usize = 8;

/// A buffer leaves a growing slot that is this many times its size for a large one, whose worst case may be huge.
const MOST_OVERSIZE: i64 = 16;

#[derive(Default)]
struct Slot {
    sizes: Vec<Expr>,
    typical_bytes: i64,
}

/// Places the buffers, and returns the sizes that each slot must hold. `place_of` takes a slot's number.
pub(super) fn share(
    mut requests: Vec<Request<Expr>>,
    places: &mut [Place],
    place_of: impl Fn(usize) -> Place,
) -> Vec<Vec<Expr>> {
    requests.sort_by_key(|request| request.lifetime.first);
    let mut slots = Vec::<Slot>::new();
    let mut free = BTreeSet::<(i64, usize)>::new();
    let mut busy = BinaryHeap::<Reverse<(usize, usize)>>::new();
    for Request { position, lifetime, bytes } in requests {
        while let Some(&Reverse((_, slot))) = busy.peek().filter(|Reverse((last, _))| *last < lifetime.first) {
            busy.pop();
            free.insert((slots[slot].typical_bytes, slot));
        }
        let typical_bytes = bytes.estimate();
        let is_growing = matches!(place_of(0), Place::Growing(_));
        let suits = |(held, _): &&(i64, usize)| !is_growing || held / MOST_OVERSIZE <= typical_bytes;
        let (larger, smaller) = (free.range((typical_bytes, 0)..).next(), free.range(..(typical_bytes, 0)).next_back());
        let best_fit = larger.filter(suits).or(smaller).copied();
        let slot = best_fit.and_then(|entry| free.take(&entry)).map_or(slots.len(), |(_, slot)| slot);
        if slot == slots.len() {
            slots.push(Slot::default());
        }
        slots[slot].hold(bytes, typical_bytes);
        busy.push(Reverse((lifetime.last, slot)));
        places[position] = place_of(slot);
    }
    slots.into_iter().map(|slot| slot.sizes).collect()
}

impl Slot {
    fn hold(&mut self, bytes: Expr, typical_bytes: i64) {
        self.typical_bytes = self.typical_bytes.max(typical_bytes);
        let mut recent = self.sizes.split_off(self.sizes.len().saturating_sub(MOST_COMPARED));
        if !recent.iter().any(|&held| bytes.is_at_most(held)) {
            recent.retain(|held| !held.is_at_most(bytes));
            recent.push(bytes);
        }
        self.sizes.append(&mut recent);
    }
}
