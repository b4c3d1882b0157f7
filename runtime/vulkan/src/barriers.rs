//! Sorts commands into stages with a barrier after each, and verifies them.
//!
//! Two commands conflict if they touch the same byte and either one writes it. A software driver hides a missing
//! barrier, and the validation layer misses a write after a write, so every command buffer is verified here, by a
//! method that shares nothing with the placement.

use std::collections::VecDeque;

use tosac_manifest::{Result, bail};

use crate::buffer::Span;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Touch {
    pub span: Span,
    pub writes: bool,
}

/// A command is compared with this many earlier touches, and follows all before them. That keeps time linear.
const MOST_COMPARED: usize = 512;

/// The stage of each command: the first after those of the earlier commands that it conflicts with.
pub(crate) fn place(commands: &[Vec<Touch>]) -> Vec<usize> {
    let conflict = |a: &Touch, b: &Touch| {
        let overlap = a.span.offset.max(b.span.offset) < a.span.end().min(b.span.end());
        (a.writes || b.writes) && a.span.buffer == b.span.buffer && overlap
    };
    let (mut recent, mut least) = (VecDeque::<(Touch, usize)>::new(), 0);
    let stage_of = |touches: &Vec<Touch>| {
        let conflicts = recent.iter().filter(|(earlier, _)| touches.iter().any(|own| conflict(own, earlier)));
        let stage = conflicts.fold(least, |stage, (_, earlier)| stage.max(earlier + 1));
        recent.extend(touches.iter().map(|&touch| (touch, stage)));
        let forgotten = recent.drain(..recent.len().saturating_sub(MOST_COMPARED));
        least = forgotten.fold(least, |least, (_, earlier)| least.max(earlier + 1));
        stage
    };
    commands.iter().map(stage_of).collect()
}

/// The stage and the position of the command that wrote some bytes last, and of the latest to read them.
#[derive(Clone, Copy, Default)]
struct History {
    writer: Option<(usize, usize)>,
    reader: Option<(usize, usize)>,
}

/// Checks that of two commands which conflict, the later has the later stage. It cuts the buffers wherever a span
/// starts or ends, and follows the history of each piece.
pub(crate) fn verify(commands: &[Vec<Touch>], stages: &[usize]) -> Result<()> {
    let ends = |Touch { span, .. }: &Touch| [span.offset, span.end()].map(|end| (span.buffer, end));
    let mut cuts: Vec<_> = commands.iter().flatten().flat_map(ends).collect();
    cuts.sort_unstable();
    cuts.dedup();
    let pieces = |touch: &Touch| {
        let [first, end] = ends(touch).map(|end| cuts.partition_point(|&cut| cut < end));
        first..end
    };
    let mut histories = vec![History::default(); cuts.len()];
    for (command, (touches, &stage)) in commands.iter().zip(stages).enumerate() {
        for touch in touches {
            let rivals = |history: &History| history.writer.max(history.reader.filter(|_| touch.writes));
            if let Some((_, other)) = histories[pieces(touch)].iter().filter_map(rivals).find(|own| own.0 >= stage) {
                bail!(Internal: "commands {other} and {command} conflict, with no barrier between them");
            }
        }
        for touch in touches {
            for history in &mut histories[pieces(touch)] {
                let last = if touch.writes { &mut history.writer } else { &mut history.reader };
                *last = (*last).max(Some((stage, command)));
            }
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
            let needed = place(&commands) == [0, 1];
            assert_eq!([[0, 0], [1, 0]].map(|stages| verify(&commands, &stages).is_err()), [needed; 2]);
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
    fn independent_chains_share_their_barriers() {
        let link = |buffer, k: u64| vec![touch(buffer, k, 1, false), touch(buffer, k + 1, 1, true)];
        let commands: Vec<_> = [1, 2].into_iter().flat_map(|buffer| (0..3).map(move |k| link(buffer, k))).collect();
        assert_eq!(place(&commands), [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn placed_stages_are_right_and_none_can_be_earlier() {
        let mut random = SmallRng::seed_from_u64(1);
        let mut any = |bytes| {
            touch(random.random_range(1..3), random.random_range(0..bytes), random.random_range(0..9), random.random())
        };
        // Some of these conflicts lie further apart than the placement looks.
        let sparse: Vec<Vec<Touch>> = (0..2000).map(|_| vec![any(9000), any(9000)]).collect();
        verify(&sparse, &place(&sparse)).unwrap();
        let commands: Vec<Vec<Touch>> = (0..MOST_COMPARED / 3).map(|_| vec![any(90), any(90), any(90)]).collect();
        let stages = place(&commands);
        verify(&commands, &stages).unwrap();
        assert!((20..100).contains(stages.iter().max().unwrap()));
        for moved in (0..stages.len()).filter(|&position| stages[position] > 0) {
            let mut earlier = stages.clone();
            earlier[moved] -= 1;
            assert!(verify(&commands, &earlier).is_err());
        }
    }
}
