//! Places barriers between commands, and verifies them.
//!
//! Two commands need a barrier between them if they touch the same byte and either one writes it. A software
//! driver hides a missing barrier, and the validation layer misses a write after a write, so every command
//! buffer is verified here, by a method that shares nothing with the placement.

use tosac_manifest::{Result, bail};

use crate::buffer::Span;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Touch {
    pub span: Span,
    pub writes: bool,
}

/// With this many spans in flight a barrier costs nothing, and it keeps the search short.
const MOST_PENDING: usize = 512;

/// Whether a barrier precedes each command.
pub(crate) fn place(commands: &[Vec<Touch>]) -> Vec<bool> {
    let conflict = |a: &Touch, b: &Touch| {
        let overlap = a.span.offset.max(b.span.offset) < a.span.end().min(b.span.end());
        (a.writes || b.writes) && a.span.buffer == b.span.buffer && overlap
    };
    let mut pending: Vec<Touch> = Vec::new();
    let needs_barrier = |touches: &Vec<Touch>| {
        let needed = pending.len() >= MOST_PENDING || touches.iter().any(|a| pending.iter().any(|b| conflict(a, b)));
        if needed {
            pending.clear();
        }
        pending.extend(touches);
        needed
    };
    commands.iter().map(needs_barrier).collect()
}

/// Sweeps over each buffer, for each stretch of commands without a barrier.
pub(crate) fn verify(commands: &[Vec<Touch>], barriers: &[bool]) -> Result<()> {
    let (mut stretch, mut touches) = (0, Vec::new());
    for (command, (own, &barrier)) in commands.iter().zip(barriers).enumerate() {
        stretch += usize::from(barrier);
        touches.extend(own.iter().filter(|touch| touch.span.bytes > 0).map(|touch| (stretch, command, touch)));
    }
    touches.sort_by_key(|(stretch, _, touch)| (*stretch, touch.span.buffer, touch.span.offset));
    for in_one_buffer in touches.chunk_by(|a, b| (a.0, a.2.span.buffer) == (b.0, b.2.span.buffer)) {
        let mut open: Vec<(usize, &Touch)> = Vec::new();
        for &(_, command, touch) in in_one_buffer {
            open.retain(|(_, earlier)| earlier.span.end() > touch.span.offset);
            if let Some((other, _)) =
                open.iter().find(|(other, open)| *other != command && (open.writes || touch.writes))
            {
                let (first, second) = (command.min(*other), command.max(*other));
                bail!(Internal: "commands {first} and {second} conflict, with no barrier between them");
            }
            open.push((command, touch));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ash::vk::{self, Handle};
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn touch(buffer: u64, offset: u64, bytes: u64, writes: bool) -> Touch {
        Touch { span: Span { buffer: vk::Buffer::from_raw(buffer), offset, bytes }, writes }
    }

    #[test]
    fn only_overlaps_with_a_write_need_a_barrier() {
        let needs_one = |first, second| {
            let commands = [vec![first], vec![second]];
            let needed = place(&commands)[1];
            assert_eq!(verify(&commands, &[false, false]).is_err(), needed);
            needed
        };
        assert!(needs_one(touch(1, 0, 8, true), touch(1, 7, 8, false)));
        assert!(needs_one(touch(1, 4, 8, false), touch(1, 0, 5, true)));
        assert!(needs_one(touch(1, 0, 8, true), touch(1, 2, 2, true)));
        assert!(!needs_one(touch(1, 0, 8, false), touch(1, 0, 8, false)));
        assert!(!needs_one(touch(1, 0, 8, true), touch(1, 8, 8, true)));
        assert!(!needs_one(touch(1, 0, 8, true), touch(2, 0, 8, true)));
    }

    #[test]
    fn placed_barriers_are_enough_and_none_can_be_dropped() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut any =
            || touch(random.random_range(1..3), random.random_range(0..90), random.random_range(0..9), random.random());
        let commands: Vec<Vec<Touch>> = (0..200).map(|_| vec![any(), any(), any()]).collect();
        let barriers = place(&commands);
        verify(&commands, &barriers).unwrap();
        assert!((20..180).contains(&barriers.iter().filter(|&&barrier| barrier).count()));
        for dropped in (0..barriers.len()).filter(|&position| barriers[position]) {
            let mut fewer = barriers.clone();
            fewer[dropped] = false;
            assert!(verify(&commands, &fewer).is_err());
        }
    }
}
