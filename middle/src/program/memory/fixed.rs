//! Packs buffers of constant size: largest first, each at the first offset that is free for its lifetime.

use std::cmp::Reverse;

use super::{Packing, Place, Request};

/// With more buffers than this alive at once, the longest lived gets memory of its own. That keeps time linear.
const MOST_SHARING: usize = 128;

/// Places the buffers from `start` on, and returns where they end.
pub(super) fn pack(
    mut requests: Vec<Request<u64>>,
    start: u64,
    packing: Packing,
    alignment: u64,
    places: &mut [Place],
) -> u64 {
    requests.sort_by_key(|request| request.lifetime.first);
    let (neighbours, loners) = overlaps(&requests);
    let mut offsets = vec![None; requests.len()];
    let mut shared_start = start;
    for loner in loners {
        offsets[loner] = Some(shared_start);
        shared_start += requests[loner].bytes;
    }
    let mut order: Vec<usize> = (0..requests.len()).filter(|&at| offsets[at].is_none()).collect();
    order.sort_by_key(|&at| Reverse(requests[at].bytes));
    let (mut end, mut middles) = (shared_start, Vec::new());
    for at in order {
        let range_of = |&other: &usize| offsets[other].map(|offset| (offset, offset + requests[other].bytes));
        let (taken, bytes): (Vec<(u64, u64)>, u64) =
            (neighbours[at].iter().filter_map(range_of).collect(), requests[at].bytes);
        let is_free = |&offset: &u64| taken.iter().all(|&(from, to)| offset + bytes <= from || to <= offset);
        let offset = match packing {
            Packing::Tight | Packing::Overlapping => first_gap(taken, shared_start, bytes),
            Packing::Centred => {
                let mut centred = middles.iter().map(|middle| (middle - bytes / 2) / alignment * alignment);
                centred.find(is_free).unwrap_or_else(|| {
                    middles.push(end + bytes / 2);
                    end
                })
            }
        };
        offsets[at] = Some(offset);
        end = end.max(offset + bytes);
    }
    for (request, offset) in requests.iter().zip(offsets.into_iter().flatten()) {
        places[request.position] = Place::Fixed(offset);
    }
    end
}

/// For each request, those that are alive with it; and the requests that share with none.
fn overlaps(requests: &[Request<u64>]) -> (Vec<Vec<usize>>, Vec<usize>) {
    let mut neighbours = vec![Vec::new(); requests.len()];
    let (mut alive, mut loners) = (Vec::<usize>::new(), Vec::new());
    for (at, request) in requests.iter().enumerate() {
        alive.retain(|&other| requests[other].lifetime.last >= request.lifetime.first);
        for &other in &alive {
            neighbours[other].push(at);
        }
        neighbours[at].clone_from(&alive);
        alive.insert(alive.partition_point(|&other| requests[other].lifetime.last < request.lifetime.last), at);
        if alive.len() > MOST_SHARING {
            loners.extend(alive.pop());
        }
    }
    (neighbours, loners)
}

fn first_gap(mut taken: Vec<(u64, u64)>, start: u64, bytes: u64) -> u64 {
    taken.sort_unstable();
    taken.into_iter().fold(start, |offset, (from, to)| if offset + bytes <= from { offset } else { offset.max(to) })
}
