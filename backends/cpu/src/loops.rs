//! The schedule for all but contractions: elementwise work, reductions, pooling, depthwise convolution.
//!
//! Vectors run along whichever index a cost model finds cheapest. Reductions take several neighbouring
//! results at once, which share their loads. A reduction over a row runs before the loops over that row.

use tosac_middle::expr::{extents, flat_position};
use tosac_middle::kernel::Builder;
use tosac_middle::linalg::{Body, Load, Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tile, Tiling};
use tosac_middle::{DType, Expr, Index, TensorType};

use super::balanced_tile;
use super::grid::{self, ENOUGH_GROUPS, Grid};
use super::transposes::Transposes;
use crate::Cpu;

/// Windows up to this wide are unrolled.
const WIDEST_UNROLLED: usize = 7;

#[derive(Clone, Copy)]
struct Loop {
    index: Index,
    tiling: Tiling,
}

pub fn schedule(stage: &Stage, cpu: &Cpu, program: &mut ProgramBuilder) {
    grid(stage, ENOUGH_GROUPS, cpu, program).dispatch(cpu, program);
}

/// Copies what a load reads into a new buffer, with its indices in this order from the outermost.
pub fn copy_in_order(
    load: &Load<BufferId>,
    dtype: DType,
    order: &[Index],
    cpu: &Cpu,
    program: &mut ProgramBuilder,
) -> BufferId {
    fill(order.to_vec(), Body::build(|body| body.load(load.clone(), dtype)), cpu, program)
}

/// Computes a body into a new buffer, with its iterators in this order from the outermost.
pub fn fill(mut iterators: Vec<Index>, body: Body<BufferId>, cpu: &Cpu, program: &mut ProgramBuilder) -> BufferId {
    let output = program.temporary(&TensorType::new(body.dtype(body.root()), extents(&iterators))).buffer;
    let output_offset = flat_position(&iterators);
    iterators.retain(|index| index.extent != Expr::ONE);
    schedule(&Stage { iterators, body, output, output_offset }, cpu, program);
    output
}

/// The stage in about as many pieces as are `wanted`.
pub fn grid<'a>(stage: &'a Stage, wanted: i64, cpu: &Cpu, program: &mut ProgramBuilder) -> Grid<'a> {
    let emitter = Emitter::new(stage, ReductionStyle { lanes: cpu.lanes(), unroll: WIDEST_UNROLLED }, program);
    let is_row = |index: &Index| stage.body.reductions().any(|reduction| emitter.depends_on(reduction, *index));
    let (rows, others): (Vec<Index>, Vec<Index>) = stage.iterators.iter().copied().partition(is_row);

    let candidates = stage
        .iterators
        .iter()
        .rev()
        .copied()
        .filter(|&index| stage.can_vectorise_with_gathers(index))
        .map(Some)
        .chain([None]);
    let costs = candidates.map(|vector| (vector, cost(stage, &emitter, vector, cpu)));
    let (vector, work) = costs.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((None, 0.0));

    let lanes = |index: Index| if Some(index) == vector { cpu.lanes() } else { 1 };
    let in_order = |mut indices: Vec<Index>| {
        indices.sort_by_key(|&index| Some(index) == vector);
        indices.into_iter().map(|index| Loop { index, tiling: Tiling::new(index.extent, 1, lanes(index)) })
    };
    let (row_count, only_rows) = (rows.len(), others.is_empty());
    let mut loops: Vec<Loop> = in_order(rows).chain(in_order(others)).collect();
    let transposes = vector.and_then(|vector| Transposes::find(stage, vector, cpu.lanes()));
    if let Some(Transposes { mut indices, .. }) = transposes {
        // With the shorter index innermost, one side is walked in order, and the other as a few streams.
        indices.reverse();
        indices.sort_by_key(|index| -index.extent.estimate());
        loops.retain(|own| !indices.contains(&own.index));
        loops.extend(indices.map(|index| Loop { index, tiling: Tiling::new(index.extent, 1, cpu.lanes()) }));
    } else if only_rows && row_count > 0 {
        unroll_for_reduction(&mut loops, stage, vector, cpu);
    } else if let ([.., rows, last], 0) = (&mut loops[..], row_count)
        && last.tiling.lanes == 1
        && stage.body.nodes().len() <= 32
        && stage.body.loads().any(|(_, load)| load.index[0].stride(last.index).is_none())
    {
        // Several rows share the arithmetic that finds a position in them.
        rows.tiling.steps = balanced_tile(rows.index.extent, 4);
    } else if let ([.., last], 0) = (&mut loops[..], row_count)
        && cpu.isa.zips
        && last.tiling.lanes > 1
        && stage.dtype().bytes() == 1
    {
        // Two vectors are narrowed and stored as one.
        last.tiling.steps = 2;
    }

    // Threads must not repeat a row's reductions, so they share only the loops over rows.
    let shareable = if stage.body.reductions().next().is_some() { row_count } else { loops.len() };
    let work = stage.elements().as_constant().map(|_| work);
    let parts =
        if wanted > 1 && grid::is_worth_sharing(work, cpu) { share(&loops[..shareable], wanted) } else { Vec::new() };
    let extents = parts.clone();
    let build = move |b: &mut Builder, given: &Point, part: Vec<Expr>| {
        let shares: Vec<(Expr, Expr)> = part.into_iter().zip(parts.iter().copied()).collect();
        match &transposes {
            Some(transposes) => nest_squares(b, &emitter, transposes, &loops, &shares, given, None),
            None => nest(b, &emitter, &loops, &shares, vec![given.clone()]),
        }
    };
    Grid { extents, work, build: Box::new(build) }
}

/// Gives a reduction independent sums: from neighbouring positions if there are any, else from several vectors.
fn unroll_for_reduction(loops: &mut [Loop], stage: &Stage, vector: Option<Index>, cpu: &Cpu) {
    // Vectors of one row of a gather share its lookup, which may cost more than all that they do with the row.
    let gathers_rows = vector.is_some() && !stage.gathers().is_empty();
    let is_light = (stage.body.reductions().count() == 1 || gathers_rows) && stage.body.nodes().len() <= 32;
    let largest = match (is_light, vector) {
        (false, _) => return,
        (true, Some(_)) => cpu.isa.vector_registers / 4 + 1,
        (true, None) => 4,
    };
    let position = loops
        .iter()
        .rposition(|own| Some(own.index) != vector && !gathers_rows && own.index.extent.estimate() >= 3)
        .unwrap_or(loops.len() - 1);
    let tiling = &mut loops[position].tiling;
    tiling.steps = balanced_tile(
        tiling.extent.ceil_div(tiling.lanes),
        if tiling.lanes > 1 { largest.min(8) & !1 } else { largest.min(8) },
    );
}

/// Into how many parts each of the outer loops is cut.
fn share(loops: &[Loop], mut wanted: i64) -> Vec<Expr> {
    let mut parts = Vec::new();
    for Loop { tiling, .. } in loops {
        let count = tiling.count();
        if count.as_constant().is_none() {
            // An open extent may turn out to be 1, so the next loop is cut as well.
            parts.push(count.minimum(wanted));
            wanted = (wanted / 4).max(2);
            if parts.len() < 2 && loops.len() > 2 {
                continue;
            }
        } else if count.estimate() < wanted {
            parts.push(count);
            wanted = (wanted + count.estimate() - 1) / count.estimate();
            if count.estimate() % 2 == 1 || wanted > 4 {
                continue;
            }
        } else {
            parts.push(wanted.into());
        }
        break;
    }
    parts
}

fn nest(b: &mut Builder, emitter: &Emitter, loops: &[Loop], shares: &[(Expr, Expr)], mut points: Vec<Point>) {
    let [Loop { index, tiling }, inner @ ..] = loops else { return emitter.store(b, &mut points) };
    emitter.hoist(b, &mut points);
    let mut tile = |b: &mut Builder, tile: Tile| {
        let positions = tile.positions();
        let spread = |point: &Point| {
            positions.iter().map(|(at, exists)| point.with(*index, *at).guarded(exists)).collect::<Vec<_>>()
        };
        nest(b, emitter, inner, shares.get(1..).unwrap_or_default(), points.iter().flat_map(spread).collect());
    };
    each_tile(b, tiling, shares, &mut tile);
}

/// The last two loops are those of the transposes. `first` is the tile of the outer of them, once there is one.
fn nest_squares(
    b: &mut Builder,
    emitter: &Emitter,
    transposes: &Transposes,
    loops: &[Loop],
    shares: &[(Expr, Expr)],
    point: &Point,
    first: Option<Tile>,
) {
    let (Loop { index, tiling }, inner) = (loops[0], &loops[1..]);
    let inner_shares = shares.get(1..).unwrap_or_default();
    each_tile(b, &tiling, shares, &mut |b, tile| match first {
        Some(first) if index == transposes.indices[0] => transposes.square(b, emitter, point, [tile, first]),
        Some(first) => transposes.square(b, emitter, point, [first, tile]),
        None if inner.len() == 1 => nest_squares(b, emitter, transposes, inner, inner_shares, point, Some(tile)),
        None => nest_squares(b, emitter, transposes, inner, inner_shares, &point.with(index, tile.start), None),
    });
}

fn each_tile(b: &mut Builder, tiling: &Tiling, shares: &[(Expr, Expr)], build: &mut dyn FnMut(&mut Builder, Tile)) {
    let (part, parts) = shares.first().copied().unwrap_or((Expr::ZERO, Expr::ONE));
    tiling.share(b, part, parts, build);
}

/// The stage's cycles, with vectors along `vector` and along what reductions choose.
fn cost(stage: &Stage, emitter: &Emitter, vector: Option<Index>, cpu: &Cpu) -> f64 {
    let body = &stage.body;
    let elements = stage.elements().estimate() as f64;
    let evaluations = body.evaluations(elements);
    let gathers = stage.gathers();
    let per_element = |along: Option<Index>, offset: Option<Expr>, positions: &[NodeId], cycles: f64| {
        let Some(along) = along else { return cycles };
        let extent = along.extent.typical_count() as f64;
        let is_scattered = offset.is_some_and(|offset| !matches!(offset.stride(along), Some(Expr::ZERO | Expr::ONE)))
            || positions.iter().any(|&position| emitter.depends_on(position, along));
        let lanes = cpu.lanes() as f64;
        // Elements that are near each other are loaded as whole vectors, and shuffled.
        let near = offset.and_then(|offset| offset.stride(along)?.as_constant()).filter(|step| (2..=4).contains(step));
        let cycles = match near.filter(|_| positions.is_empty()) {
            Some(step) => (3.0 * step as f64 * cpu.costs.operation).min(cpu.costs.scattered_element * lanes),
            None if offset.is_some_and(|offset| offset.stride(along).is_none()) => {
                2.0 * cpu.costs.scattered_element * lanes
            }
            None if is_scattered => cpu.costs.scattered_element * lanes,
            None => cycles,
        };
        (extent / lanes).ceil() / extent * cycles
    };
    let reduction_around = |node: NodeId| {
        let binds = |own| body.node(own).bound_indices().iter().any(|&binder| emitter.depends_on(node, binder));
        body.reductions().find(|&own| binds(own))
    };
    let along = |node: NodeId| match reduction_around(node) {
        Some(own) if !vector.is_some_and(|vector| emitter.depends_on(own, vector)) => emitter.vector_binder(own),
        _ => vector,
    };
    let nodes = body.nodes().map(|(id, node)| {
        let offset = body.load(id).map(|load| load.index[0]);
        let cycles = node.operations() * cpu.costs.operation;
        let (count, cycles) = match node {
            Node::Reduce { .. } if vector.is_none() => (elements, cpu.costs.lane_sum),
            _ if reduction_around(id).is_some() => (evaluations[id.position()], cycles),
            // What a reduction's loop does not change is computed before it.
            _ => (evaluations[id.position()].min(elements), cycles),
        };
        let positions = if gathers.contains(&id) { node.operands() } else { Vec::new() };
        count * per_element(along(id), offset, &positions, cycles)
    });
    nodes.sum::<f64>() + elements * per_element(vector, Some(stage.output_offset), &[], cpu.costs.operation)
}
