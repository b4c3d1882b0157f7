//! Packs buffers for the least memory: a dispatch's output may lie over an input that it is the last to read.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::{Packing, Place, Request, fixed, lead};
use crate::kernel::Access;
use crate::program::{Program, Step};

/// More buffers than this are packed without a search, whose time grows with the square of their number.
const MOST_BUFFERS: usize = 1024;
/// About how many pairs of ranges a search for one size of arena may compare.
const MOST_COMPARISONS: usize = 1 << 18;

pub(super) struct Overlaps {
    /// In the order of their first uses.
    requests: Vec<Request<u64>>,
    /// For an output and an input, as positions in `requests`: how far the input must start after the output.
    leads: HashMap<(usize, usize), u64>,
}

impl Overlaps {
    pub fn new(program: &Program, mut requests: Vec<Request<u64>>, alignment: u64) -> Self {
        requests.sort_by_key(|request| (request.lifetime.first, Reverse(request.bytes)));
        let request_of: HashMap<usize, usize> = requests.iter().zip(0..).map(|(own, at)| (own.position, at)).collect();
        let (mut leads, mut of_kernels) = (HashMap::new(), HashMap::new());
        let mut now = 0;
        for step in program.steps.iter().take_while(|_| requests.len() <= MOST_BUFFERS) {
            now += 1;
            let Step::Dispatch(dispatch) = step else {
                now += nested_positions(step);
                continue;
            };
            let kernel = program.kernel(dispatch.kernel);
            let arrays_with = |wanted: Access| {
                let all = kernel.parameters().zip(&dispatch.arguments);
                let is_single = |buffer| dispatch.arguments.iter().filter(|&own| own == buffer).count() == 1;
                let chosen = all.filter(move |&((_, access), buffer)| access == wanted && is_single(buffer));
                chosen.filter_map(|((array, _), buffer)| Some((array, *request_of.get(&buffer.position())?)))
            };
            for (written, output) in arrays_with(Access::Write).filter(|&(_, at)| requests[at].lifetime.first == now) {
                for (read, input) in arrays_with(Access::Read).filter(|&(_, at)| requests[at].lifetime.last == now) {
                    let key = (dispatch.kernel, read, written);
                    let lead = *of_kernels.entry(key).or_insert_with(|| lead::lead(kernel, read, written));
                    let lead = lead.map(|lead| lead.next_multiple_of(alignment).min(requests[output].bytes));
                    leads.extend(lead.map(|lead| ((output, input), lead)));
                }
            }
        }
        Self { requests, leads }
    }

    /// By position in the program's text: what is alive there, less the most that one overlap saves.
    pub fn needs(&self) -> Vec<u64> {
        let end = self.requests.iter().map(|request| request.lifetime.last + 2).max().unwrap_or(0);
        let (mut changes, mut saved) = (vec![0u64; end], vec![0; end]);
        for Request { lifetime, bytes, .. } in &self.requests {
            changes[lifetime.first] = changes[lifetime.first].wrapping_add(*bytes);
            changes[lifetime.last + 1] = changes[lifetime.last + 1].wrapping_sub(*bytes);
        }
        for (&(output, input), lead) in &self.leads {
            let (output, input) = (&self.requests[output], &self.requests[input]);
            saved[output.lifetime.first] = saved[output.lifetime.first].max((output.bytes - lead).min(input.bytes));
        }
        let alive = changes.into_iter().scan(0u64, |alive, change| {
            *alive = alive.wrapping_add(change);
            Some(*alive)
        });
        alive.zip(saved).map(|(alive, saved)| alive - saved).collect()
    }

    /// Places the buffers from `start` on, and returns where they end.
    pub fn pack(&self, start: u64, alignment: u64, places: &mut [Place]) -> u64 {
        let mut enough = fixed::pack(self.requests.clone(), start, Packing::Tight, alignment, places) - start;
        if self.requests.len() > MOST_BUFFERS {
            return start + enough;
        }
        let earlier_alive = |(at, own): (usize, &Request<u64>)| {
            (0..at).filter(|&other| self.requests[other].lifetime.last >= own.lifetime.first).collect()
        };
        let neighbours: Vec<Vec<usize>> = self.requests.iter().enumerate().map(earlier_alive).collect();
        let mut least = self.needs().into_iter().max().unwrap_or(0);
        let mut size = least;
        while least < enough {
            match self.search(&neighbours, size) {
                Some(offsets) => {
                    for (request, offset) in self.requests.iter().zip(offsets) {
                        places[request.position] = Place::Fixed(start + offset);
                    }
                    enough = size;
                }
                None => least = size + alignment,
            }
            size = least.midpoint(enough) / alignment * alignment;
        }
        start + enough
    }

    /// Puts each buffer at an end of a free range, and goes back on a choice that leaves a later one no room.
    fn search(&self, neighbours: &[Vec<usize>], size: u64) -> Option<Vec<u64>> {
        let (mut offsets, mut untried) = (Vec::new(), Vec::<Vec<u64>>::new());
        let mut comparisons_left = MOST_COMPARISONS;
        while offsets.len() < self.requests.len() {
            comparisons_left = comparisons_left.checked_sub((neighbours[offsets.len()].len() + 2).pow(2))?;
            untried.push(self.choices(&neighbours[offsets.len()], &offsets, size));
            while untried.last()?.is_empty() {
                untried.pop();
                offsets.pop();
            }
            offsets.push(untried.last_mut()?.pop()?);
        }
        Some(offsets)
    }

    /// For the buffer after those that have `offsets`. The highest is last, since it leaves most room below.
    fn choices(&self, neighbours: &[usize], offsets: &[u64], size: u64) -> Vec<u64> {
        let (own, bytes) = (offsets.len(), self.requests[offsets.len()].bytes);
        // The buffer starts at or below the first of each pair, or else at or above the second.
        let bounds = neighbours.iter().map(|&other| {
            let lead = self.leads.get(&(own, other)).copied().unwrap_or(bytes);
            (offsets[other].checked_sub(lead), offsets[other] + self.requests[other].bytes)
        });
        let bounds: Vec<(Option<u64>, u64)> = bounds.collect();
        let edges = bounds.iter().flat_map(|&(below, above)| [below, Some(above)]);
        let mut choices: Vec<u64> = edges.chain([Some(0), size.checked_sub(bytes)]).flatten().collect();
        choices
            .retain(|&at| at + bytes <= size && bounds.iter().all(|&(below, above)| Some(at) <= below || at >= above));
        choices.sort_unstable();
        choices.dedup();
        choices
    }
}

/// How many positions of a lifetime lie within a step.
fn nested_positions(step: &Step) -> usize {
    let within = |steps: &[Step]| steps.iter().map(|step| 1 + nested_positions(step)).sum::<usize>();
    match step {
        Step::If { then_steps, else_steps, .. } => within(then_steps) + within(else_steps),
        Step::While { test, body, .. } => within(test) + 1 + within(body),
        _ => 0,
    }
}
