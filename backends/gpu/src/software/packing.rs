//! Lays the constants of a sum out in the order that a plan's threads read them.

use tosac_middle::linalg::{Load, NodeId};
use tosac_middle::program::{BufferId, PackedAxis};
use tosac_middle::schedule::{ProgramBuilder, Stage};
use tosac_middle::{DType, Expr, Index};

use super::Driver;
use super::nest::Nest;
use super::plan::Plan;
use super::stream::Stream;

/// Smaller constants are soon in cache, or cost little if they are not.
const CACHED_BYTES: usize = 128 << 10;

/// Whether a load in a sum of products takes a constant's elements once each, at fixed strides.
pub(super) fn is_packable(stage: &Stage, nest: &Nest, id: NodeId, program: &ProgramBuilder) -> bool {
    let (Some(load), [(_, binders)]) = (stage.body.load(id), &nest.reductions[..]) else { return false };
    nest.is_product && can_pack(load, nest, binders, program)
}

fn can_pack(load: &Load<BufferId>, nest: &Nest, binders: &[Index], program: &ProgramBuilder) -> bool {
    let (offset, indices) = (load.index[0], load.index[0].indices());
    let extent = |&index: &Index| offset.stride(index)?.as_constant().and(index.extent.as_usize());
    let elements = indices.iter().try_fold(1usize, |elements, index| elements.checked_mul(extent(index)?));
    load.guard.is_always()
        && offset.symbols().is_empty()
        && indices.iter().any(|index| binders.contains(index))
        && indices.iter().all(|index| binders.contains(index) || nest.rows.contains(index))
        && program.as_constant(load.source).zip(elements).is_some_and(|(source, elements)| elements <= source.len())
}

/// Also gives the constant that is worth reading ahead, if there is one.
pub(super) fn pack_constants(
    stage: &Stage,
    nest: &Nest,
    plan: &Plan,
    driver: Driver,
    program: &mut ProgramBuilder,
) -> (Stage, Option<Stream>) {
    let mut stream = None;
    let body = stage.body.map_loads(|builder, load, dtype| {
        if !(nest.is_product && can_pack(&load, nest, &plan.loops[0].indices, program)) {
            return builder.load(load, dtype);
        }
        let [outer, in_step] = digits(load.index[0], nest, plan, driver);
        let Some(packed) = pack(&load, dtype, &[outer.as_slice(), &in_step].concat(), program) else {
            return builder.load(load, dtype);
        };
        let [steps, step] = [outer, in_step].map(|digits| digits.iter().map(|digit| digit.extent).product::<usize>());
        let spread: Vec<Index> = plan.of_kind(&nest.rows, true).collect();
        if matches!(spread[..], [only] if load.index[0].mentions(only)) && steps * step * dtype.bytes() >= CACHED_BYTES
        {
            let parts = (driver.word_bytes / dtype.bytes()).clamp(1, 1 << step.trailing_zeros());
            let (buffer, offset) = (packed.source, packed.index[0]);
            stream = Some(Stream { buffer, dtype, offset, elements: steps * step, step, parts });
        }
        builder.load(packed, dtype)
    });
    (Stage { body, ..stage.clone() }, stream)
}

/// An axis of the packed constant: `index / unit % extent`.
#[derive(Clone, Copy)]
struct Digit {
    index: Index,
    unit: usize,
    extent: usize,
}

/// A vector of threads reads one stream: at each step, each thread's terms and tile follow its neighbour's.
/// These are the digits that pick a step, and those within one.
fn digits(offset: Expr, nest: &Nest, plan: &Plan, driver: Driver) -> [Vec<Digit>; 2] {
    let digit = |index: Index, unit: usize, most: usize| {
        let extent = index.extent.as_usize().unwrap_or(0).div_ceil(unit).min(most);
        Digit { index, unit, extent }
    };
    let rows = || (0..nest.rows.len()).filter(|&row| offset.mentions(nest.rows[row]));
    let across = rows().rfind(|&row| plan.is_spread[row]);
    let terms = || plan.loops[0].indices.iter().copied().zip(plan.loops[0].factors.iter().copied());
    let width = |row: usize| plan.tile[row] * if Some(row) == across { driver.lanes } else { 1 };
    let mut outer: Vec<Digit> = rows().map(|row| digit(nest.rows[row], width(row), usize::MAX)).collect();
    outer.extend(terms().map(|(index, factor)| digit(index, factor, usize::MAX)));
    let mut in_step = Vec::from_iter(across.map(|row| digit(nest.rows[row], plan.tile[row], driver.lanes)));
    in_step.extend(terms().map(|(index, factor)| digit(index, 1, factor)));
    in_step.extend(rows().map(|row| digit(nest.rows[row], 1, plan.tile[row])));
    [outer, in_step]
        .map(|own| own.into_iter().filter(|digit| digit.extent > 1 && offset.mentions(digit.index)).collect())
}

fn pack(load: &Load<BufferId>, dtype: DType, digits: &[Digit], program: &mut ProgramBuilder) -> Option<Load<BufferId>> {
    let offset = load.index[0];
    // Only the index that threads share out can end within a vector.
    let covered =
        |index: Index| digits.iter().filter(|own| own.index == index).map(|own| own.extent).product::<usize>();
    let padded = offset.indices().into_iter().find(|&index| index.extent != covered(index).into());
    let axis = |&Digit { index, unit, extent }: &Digit| {
        let stride = offset.stride(index)?.as_constant()? * unit as i64;
        Some(PackedAxis { extent, stride, column_step: if Some(index) == padded { unit } else { 0 } })
    };
    let axes = digits.iter().map(axis).collect::<Option<_>>()?;
    let columns = padded.map_or(Some(1), |index| index.extent.as_usize())?;
    let source = program.pack(load.source, dtype, offset.constant_term(), axes, columns)?;
    let position = digits.iter().fold(Expr::ZERO, |position, &Digit { index, unit, extent }| {
        position * extent + (Expr::from(index) / unit - Expr::from(index) / (unit * extent) * extent)
    });
    Some(Load { source, index: vec![position], ..load.clone() })
}
