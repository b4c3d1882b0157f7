//! The second step of fusion: from last to first, a generic op with one reader may be computed inside it.

use std::collections::{HashMap, HashSet};

use super::cost::{self, Candidate, Upstream};
use super::{FusionPolicy, substitute};
use crate::TensorType;
use crate::linalg::{Block, Body, BodyBuilder, Op, OpKind, TensorId};

pub(super) fn inline_producers(block: &mut Block, types: &[TensorType], weights: &[bool], policy: FusionPolicy) {
    remove_unused(block);
    let upstream = upstream_reductions(block, types);
    // The ops that stay, last first; and for each tensor, which of them read it in a body.
    let mut kept: Vec<Op> = Vec::new();
    let mut readers: HashMap<TensorId, Vec<usize>> = HashMap::new();
    let mut in_memory: HashSet<TensorId> = block.results.iter().copied().collect();
    for mut op in std::mem::take(&mut block.ops).into_iter().rev() {
        let OpKind::Generic(producer) = &op.kind else {
            op.kind.blocks_mut().into_iter().for_each(|block| inline_producers(block, types, weights, policy));
            in_memory.extend(op.kind.all_operands());
            kept.push(op);
            continue;
        };
        let tensor = op.results[0];
        let mut home = kept.len();
        if !in_memory.contains(&tensor)
            && let Some(&[only]) = readers.get(&tensor).map(Vec::as_slice)
            && let Op { kind: OpKind::Generic(reader), results, origins } = &mut kept[only]
        {
            let (shape, reader_shape) = (&types[tensor.position()].shape, &types[results[0].position()].shape);
            let stays_narrow = is_displaced(tensor, reader, &upstream, types);
            let upstream = upstream.get(&tensor).map(|&(kind, _)| kind);
            let candidate = Candidate { tensor, producer, shape, upstream, weights, reader, reader_shape };
            if !stays_narrow && cost::should_inline(&candidate, policy) {
                *reader = reader.map_loads(|builder, load, dtype| match load.source == tensor {
                    true => substitute(builder, &load, producer, shape, &mut BodyBuilder::load),
                    false => builder.load(load, dtype),
                });
                op.origins.retain(|origin| !origins.contains(origin));
                origins.splice(0..0, op.origins.drain(..));
                home = only;
            }
        }
        for operand in op.kind.operands() {
            let readers = readers.entry(operand).or_default();
            if readers.len() < 2 && !readers.contains(&home) {
                readers.push(home);
            }
        }
        if home == kept.len() {
            kept.push(op);
        }
    }
    block.ops = kept.into_iter().rev().collect();
}

/// Whether the tensor narrows a contraction's result, and another contraction will take the reader as its epilogue.
/// One of them has to be stored, and this is where it is smallest.
fn is_displaced(tensor: TensorId, reader: &Body, upstream: &Upstreams, types: &[TensorType]) -> bool {
    let tiled = |tensor| upstream.get(&tensor).filter(|(kind, _)| *kind == Upstream::Tiled).map(|&(_, root)| root);
    let bytes = |tensor: TensorId| types[tensor.position()].dtype.bytes();
    tiled(tensor).is_some_and(|root| {
        let has_rival = reader.loads().any(|(_, load)| tiled(load.source).is_some_and(|other| other > root));
        bytes(tensor) < bytes(root) && (has_rival || reader.reductions().next().is_some())
    })
}

fn remove_unused(block: &mut Block) {
    let mut used: HashSet<TensorId> = block.results.iter().copied().collect();
    block.ops.reverse();
    block.ops.retain_mut(|op| {
        // Control flow may be there for the sizes that it defines.
        let has_effects = op.results.is_empty() || !op.kind.blocks().is_empty();
        let stays = has_effects || op.results.iter().any(|result| used.contains(result));
        if stays {
            op.kind.blocks_mut().into_iter().for_each(remove_unused);
            used.extend(op.kind.all_operands());
        }
        stays
    });
    block.ops.reverse();
}

/// The tensors that are a reduction's result, or could be computed in its kernel at no cost, each with that result.
type Upstreams = HashMap<TensorId, (Upstream, TensorId)>;

fn upstream_reductions(block: &Block, types: &[TensorType]) -> Upstreams {
    let mut upstream = Upstreams::new();
    for op in &block.ops {
        let OpKind::Generic(body) = &op.kind else { continue };
        let elements = |tensor: TensorId| types[tensor.position()].elements();
        let own =
            body.reductions().next().map(|_| if cost::is_windowed(body) { Upstream::Tiled } else { Upstream::Plain });
        let sources = body.loads().filter(|(_, load)| elements(load.source) == elements(op.results[0]));
        let inherited = sources.filter_map(|(_, load)| upstream.get(&load.source).copied()).max();
        // What needs a later reduction as well, as a norm's centred input does, cannot be an epilogue.
        let mut all = body.loads().filter_map(|(_, load)| upstream.get(&load.source).copied());
        let inherited = inherited.filter(|&(kind, root)| {
            kind == Upstream::Plain || !all.any(|(kind, other)| kind == Upstream::Plain && other > root)
        });
        let found = own.map(|kind| (kind, op.results[0])).or(inherited);
        upstream.extend(found.map(|found| (op.results[0], found)));
    }
    upstream
}
