//! Cuts a stage whose tensors are larger than a binding into pieces that each reach a part which fits.
//!
//! What no cut brings within one binding is left to be bound as several windows.

use std::ops::Range;

use tosac_middle::expr::{Guard, extents, flat_position};
use tosac_middle::kernel::Access;
use tosac_middle::linalg::{Load, NodeId};
use tosac_middle::program::{BufferId, PackedAxis, Weights};
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, View};
use tosac_middle::{DType, Expr, Index, Result, Tensor, TensorType, error};

use crate::GpuScheduler;

/// Cuts of a long index fall on multiples of this, where tiles end.
const WHOLE_TILES: usize = 64;

/// The elements that a stage reaches in one buffer that does not fit.
struct Reach {
    buffer: BufferId,
    /// From the first to the last of them.
    span: i64,
    /// Their number, if they are a constant's and can be copied out of it. Otherwise the span.
    packed: i64,
}

impl GpuScheduler {
    pub(super) fn in_pieces(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        if self.fits_bindings(&stage, program) {
            self.whole(stage, program);
            return Ok(());
        }
        let stage = self.look_up_first(stage, program)?;
        self.cut(stage, program)
    }

    /// Whether each of the stage's buffers fits one binding.
    pub(super) fn fits_bindings(&self, stage: &Stage, program: &ProgramBuilder) -> bool {
        self.reaches(stage, program).is_empty()
    }

    pub(super) fn is_too_large(&self, buffer: BufferId, program: &ProgramBuilder) -> bool {
        program.bytes(buffer).lower_bound().is_some_and(|bytes| bytes > self.binding_bytes)
    }

    /// The most bytes that a piece reaches. The rest of a binding is for alignment, and tiles that overhang.
    fn piece_bytes(&self) -> i64 {
        self.binding_bytes / 8 * 7
    }

    /// In bytes, and always in the same order.
    fn reaches(&self, stage: &Stage, program: &ProgramBuilder) -> Vec<Reach> {
        let loads = stage.body.loads().map(|(id, load)| (load.source, load.index[0], stage.body.dtype(id), Some(load)));
        let accesses = loads.chain([(stage.output, stage.output_offset, stage.dtype(), None)]);
        let reach = |(buffer, offset, dtype, load): (BufferId, Expr, DType, Option<&Load<BufferId>>)| {
            let (bytes, whole) = (dtype.bytes() as i64, program.bytes(buffer).estimate());
            let bounds = offset.lower_bound().zip(offset.upper_bound());
            let span = bounds.map_or(whole, |(low, high)| (high - low + 1).saturating_mul(bytes).min(whole));
            let axes = load.filter(|_| program.as_constant(buffer).is_some()).and_then(walk);
            let count = |axes: Vec<(Index, PackedAxis)>| {
                axes.iter().fold(bytes, |n, (_, axis)| n.saturating_mul(axis.extent as i64))
            };
            Reach { buffer, span, packed: axes.map_or(span, count).min(span) }
        };
        accesses.filter(|access| self.is_too_large(access.0, program)).map(reach).collect()
    }

    fn cut(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        let reaches = self.reaches(&stage, program);
        let excess = |reaches: &[Reach]| reaches.iter().map(|reach| reach.packed.max(self.piece_bytes())).sum::<i64>();
        let helps = |after: &[Reach]| {
            let shrinks = |old: &Reach| {
                let remaining = after.iter().filter(|new| new.buffer == old.buffer).map(|new| new.packed).max();
                old.packed > self.piece_bytes() && remaining.unwrap_or(0) <= old.packed / 4 * 3
            };
            reaches.iter().any(shrinks)
        };
        let cuts = stage.iterators.iter().filter(|_| reaches.iter().any(|reach| reach.packed > self.piece_bytes()));
        let cuts =
            cuts.filter_map(|&index| halves(&stage, index)).map(|halves| (self.reaches(&halves[0], program), halves));
        match cuts.filter(|(after, _)| helps(after)).min_by_key(|(after, _)| excess(after)) {
            Some((_, halves)) => halves.into_iter().try_for_each(|half| self.cut(half, program)),
            None => self.copy_out_constants(stage, program).map(|stage| self.whole(stage, program)),
        }
    }

    /// Gives a piece its own copy of the elements that lie scattered over a large constant, as columns do.
    fn copy_out_constants(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<Stage> {
        let is_scattered = |reach: &Reach| reach.span > self.piece_bytes() && reach.packed <= self.piece_bytes();
        let scattered: Vec<Reach> = self.reaches(&stage, program).into_iter().filter(is_scattered).collect();
        replace_loads(stage, |_, load| {
            let source =
                program.as_constant(load.source).filter(|_| scattered.iter().any(|own| own.buffer == load.source));
            let (Some(source), Some(axes)) = (source.cloned(), walk(load)) else { return Ok(None) };
            let ((indices, axes), dtype): ((Vec<Index>, Vec<PackedAxis>), _) =
                (axes.into_iter().unzip(), source.dtype());
            let weights = Weights::Packed { source, offset: load.index[0].constant_term(), axes, columns: 1 };
            let mut bytes = Vec::new();
            weights.write_to(dtype, &mut bytes).map_err(|cause| error!("cannot copy a constant: {cause}"))?;
            let copy = program.constant(Tensor::from_bytes(dtype, vec![weights.elements()], bytes)?);
            Ok(Some(dense_load(copy.buffer, &indices)))
        })
    }

    /// Picks the rows of a large table in a pass for each part of it, and has the stage read the result.
    fn look_up_first(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<Stage> {
        let (whole, free) = (stage.clone(), stage.body.free_indices());
        replace_loads(stage, |id, load| {
            if load.lookups.is_empty() || !self.is_too_large(load.source, program) {
                return Ok(None);
            }
            let (dtype, indices) = (whole.body.dtype(id), &free[id.position()]);
            let picked = program.temporary(&TensorType::new(dtype, extents(indices)));
            let step = self.piece_bytes() / dtype.bytes() as i64;
            for start in (0..program.bytes(load.source).estimate() / dtype.bytes() as i64).step_by(step as usize) {
                look_up_part(&whole, load, indices, start..start + step, &picked, program);
            }
            Ok(Some(dense_load(picked.buffer, indices)))
        })
    }
}

/// The axes of a load that walks its source at fixed strides, from the longest stride.
fn walk(load: &Load<BufferId>) -> Option<Vec<(Index, PackedAxis)>> {
    let offset = load.index[0];
    let axis = |index: Index| {
        let (extent, stride) = (index.extent.as_usize()?, offset.stride(index)?.as_constant()?);
        Some((index, PackedAxis { extent, stride, column_step: 0 }))
    };
    let mut axes: Vec<_> = offset.indices().into_iter().map(axis).collect::<Option<_>>()?;
    axes.sort_by_key(|(_, axis)| -axis.stride.abs());
    (load.is_plain() && offset.symbols().is_empty()).then_some(axes)
}

fn dense_load(source: BufferId, indices: &[Index]) -> Load<BufferId> {
    let offset = flat_position(indices);
    Load { source, index: vec![offset], guard: Guard::ALWAYS, lookups: Vec::new() }
}

fn replace_loads(
    stage: Stage,
    mut replace: impl FnMut(NodeId, &Load<BufferId>) -> Result<Option<Load<BufferId>>>,
) -> Result<Stage> {
    let replacements: Vec<_> = stage.body.loads().map(|(id, load)| replace(id, load)).collect::<Result<_>>()?;
    let mut replacements = replacements.into_iter();
    let body =
        stage.body.map_loads(|builder, load, dtype| builder.load(replacements.next().flatten().unwrap_or(load), dtype));
    Ok(Stage { body, ..stage })
}

fn halves(stage: &Stage, index: Index) -> Option<[Stage; 2]> {
    let extent = index.extent.as_usize()?;
    let middle = extent.div_ceil(2).next_multiple_of(if extent >= 8 * WHOLE_TILES { WHOLE_TILES } else { 1 });
    Some([0..middle, middle..extent].map(|range| {
        let part = (range.len() > 1).then(|| Index::new(stage.fresh_id(), range.len()));
        let values = [(index, part.map_or(Expr::ZERO, Expr::from) + range.start)];
        Stage {
            iterators: stage.iterators.iter().filter_map(|&own| if own == index { part } else { Some(own) }).collect(),
            body: stage.body.with_indices(&values),
            output: stage.output,
            output_offset: stage.output_offset.with_indices(&values),
        }
    }))
}

/// Stores the elements that `load` finds in one part of its source. The first pass stores zeros for all the others.
fn look_up_part(
    stage: &Stage,
    load: &Load<BufferId>,
    indices: &[Index],
    part: Range<i64>,
    picked: &View,
    program: &mut ProgramBuilder,
) {
    let (emitter, fault) =
        (Emitter::new(stage, ReductionStyle::PLAIN, program), program.fault("an index is out of range"));
    program.for_each(&extents(indices), |b, at| {
        let mut point = Point::default().with_all(indices, &at);
        let wanted = load.guard.map(|condition| point.at(condition));
        let mut guard = wanted.clone();
        for &(index, node) in &load.lookups {
            let value = emitter.value(b, node, &mut point);
            let (position, inside) = fault.checked_index(b, value, index.extent, &wanted);
            (point, guard) = (point.with(index, position), guard.and(&inside));
        }
        let (offset, length) = (point.at(load.index[0]) - part.start, Expr::from(part.end - part.start));
        // The index's range tells which window the pass binds.
        let within = b.let_index(offset.maximum(0).minimum(length - 1), length);
        let (guard, table) =
            (guard.and(&Guard::inside(&[offset], &[length])), b.parameter(load.source, picked.dtype, Access::Read));
        let element = b.load(table, within + part.start, &guard);
        picked.store(b, &at, &if part.start == 0 { Guard::ALWAYS } else { guard }, element);
    });
}
