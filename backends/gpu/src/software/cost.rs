//! How long a plan takes, in nanoseconds as measured on lavapipe. Only the ratios matter.

use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::schedule::{Stage, typical_stride};
use tosac_middle::{Expr, Index};

use super::Driver;
use super::nest::Nest;
use super::plan::Plan;

/// An access whose address differs between threads.
pub(super) const GATHER: f64 = 4.0;
const UNIFORM_ACCESS: f64 = 1.3;
pub(super) const OPERATION: f64 = 0.17;
/// Each step of a loop loads, masks and stores each variable that it changes.
const VARIABLE: f64 = 0.3;
const STEP: f64 = 2.0;
const START: f64 = 15.0;
/// An access makes as much machine code as this many operations.
const ACCESS_CODE: f64 = 8.0;
/// The driver compiles each operation once, which a few hundred calls should pay back.
const COMPILING: f64 = 300.0;
/// More operations than this leave the instruction cache.
const MOST_CODE: f64 = 1800.0;
/// Reading ahead keeps up only with steps of about this many bytes of weights.
const STREAM_STEP_BYTES: f64 = 1024.0;
/// An open extent seldom fills its last vector.
const OPEN_WASTE: f64 = 1.4;

/// A stage as numbers. Its indices are numbered: first the rows, and then those of each loop.
pub(super) struct Model {
    driver: Driver,
    extents: Vec<f64>,
    is_open: Vec<bool>,
    /// The numbers of each loop's indices.
    loops: Vec<std::ops::Range<usize>>,
    /// Whether a loop is a reduction.
    reductions: usize,
    parts: Vec<Part>,
}

/// Work that is done once for each value of some indices.
struct Part {
    indices: Vec<usize>,
    /// The loop that it runs in.
    inside: Option<usize>,
    work: Work,
}

enum Work {
    Operations(f64),
    /// A constant that will be laid out as the tile reads it.
    Packed {
        bytes: usize,
    },
    /// With the stride of each of the part's indices, from the least.
    Strided {
        bytes: usize,
        strides: Vec<usize>,
        may_merge: bool,
    },
}

impl Model {
    pub fn new(
        stage: &Stage,
        nest: &Nest,
        orders: &[Vec<Index>],
        driver: Driver,
        is_packed: &dyn Fn(NodeId) -> bool,
    ) -> Self {
        let all = [nest.rows.clone(), orders.concat()].concat();
        let ends = orders.iter().scan(nest.rows.len(), |end, own| Some(std::mem::replace(end, *end + own.len())..*end));
        let mut model = Self {
            driver,
            extents: all.iter().map(|index| index.extent.typical_count() as f64).collect(),
            is_open: all.iter().map(|index| index.extent.as_constant().is_none()).collect(),
            loops: ends.collect(),
            reductions: nest.reductions.len(),
            parts: Vec::new(),
        };
        let numbers = |free: &[Index]| -> Vec<usize> {
            free.iter().filter_map(|index| all.iter().position(|own| own == index)).collect()
        };
        for (id, node) in stage.body.nodes() {
            let (indices, bytes) = (numbers(&nest.free[id.position()]), stage.body.dtype(id).bytes());
            match node {
                Node::Load(_) if is_packed(id) => model.add(indices, Work::Packed { bytes }),
                Node::Load(load) => {
                    let may_merge = load.lookups.is_empty() && load.guard.is_always();
                    model.add_access(indices, &all, load.index[0], bytes, may_merge);
                }
                _ => model.add(indices, Work::Operations(node.operations())),
            }
        }
        model.add_access(numbers(&stage.iterators), &all, stage.output_offset, stage.dtype().bytes(), true);
        model
    }

    fn add_access(&mut self, indices: Vec<usize>, all: &[Index], offset: Expr, bytes: usize, may_merge: bool) {
        let stride = |index: Index| match offset.stride(index).and_then(Expr::as_usize) {
            Some(stride) if stride > 0 => stride,
            // Elements that are not evenly spaced neither overlap nor merge.
            _ => (typical_stride(offset, index) as usize).saturating_mul(2).max(1 << 10) | 1,
        };
        let mut pairs: Vec<(usize, usize)> = indices.into_iter().map(|number| (stride(all[number]), number)).collect();
        pairs.sort();
        let (strides, indices) = pairs.into_iter().unzip();
        self.add(indices, Work::Strided { bytes, strides, may_merge });
    }

    fn add(&mut self, indices: Vec<usize>, work: Work) {
        let alike =
            self.parts.iter_mut().find(|part| part.indices == indices && matches!(part.work, Work::Operations(_)));
        if let (Some(Part { work: Work::Operations(total), .. }), Work::Operations(more)) = (alike, &work) {
            *total += more;
            return;
        }
        let inside = self.loops.iter().position(|own| indices.iter().any(|number| own.contains(number)));
        self.parts.push(Part { indices, inside, work });
    }

    /// The time of one vector of threads, and the size of the code.
    pub fn vector(&self, plan: &Plan) -> (f64, f64) {
        let sizes: Vec<usize> =
            plan.tile.iter().chain(plan.loops.iter().flat_map(|own| &own.factors)).copied().collect();
        let steps = |own: usize| self.loops[own].clone().map(|k| self.extents[k] / sizes[k] as f64).product::<f64>();
        let (mut time, mut code) = (START, 0.0);
        for Part { indices, inside, work } in &self.parts {
            let elements = indices.iter().map(|&number| sizes[number]).product::<usize>();
            let is_spread = indices.iter().any(|&number| plan.is_spread.get(number) == Some(&true));
            let access = if is_spread { GATHER } else { UNIFORM_ACCESS };
            let (count, each, size) = match *work {
                Work::Operations(operations) => (elements as f64 * operations, OPERATION, 1.0),
                Work::Packed { bytes } => {
                    let step_bytes = (elements * bytes * if is_spread { self.driver.lanes } else { 1 }) as f64;
                    let waiting = (step_bytes / STREAM_STEP_BYTES).max(1.0).sqrt();
                    ((elements / self.merged(bytes, elements)) as f64, access * waiting, ACCESS_CODE)
                }
                Work::Strided { bytes, ref strides, may_merge } => {
                    let (distinct, alignment) = self.footprint(indices, strides, &sizes);
                    let merged = if may_merge { self.merged(bytes, alignment) } else { 1 };
                    (distinct as f64 / merged as f64, access, ACCESS_CODE)
                }
            };
            time += count * each * inside.map_or(1.0, steps);
            code += count * size;
        }
        let points = plan.tile.iter().product::<usize>() as f64;
        for own in (0..self.loops.len()).filter(|&own| steps(own) > 1.0) {
            let variables = if own < self.reductions { points } else { 0.0 };
            time += steps(own) * (STEP + variables * VARIABLE);
            code += 2.0 * variables;
        }
        (time, code)
    }

    /// The time of a whole dispatch, with its share of the time to compile it.
    pub fn total(&self, plan: &Plan) -> f64 {
        let (mut spread, mut others) = (1.0, 1.0);
        for (row, (&size, &is_spread)) in plan.tile.iter().zip(&plan.is_spread).enumerate() {
            let tiles = (self.extents[row] / size as f64).ceil();
            match (is_spread, self.is_open[row]) {
                (true, true) => spread *= tiles * OPEN_WASTE,
                (true, false) => spread *= tiles,
                (false, _) => others *= tiles,
            }
        }
        let (time, code) = self.vector(plan);
        let vectors = (spread / self.driver.lanes as f64).ceil() * others;
        // Half a vector more stands for the cores that wait for the last one.
        ((vectors + 0.5) * time + code * COMPILING) * (code / MOST_CODE).max(1.0).powi(4)
    }

    /// How many elements one access moves, if they come in aligned runs of a multiple of `run`.
    fn merged(&self, bytes: usize, run: usize) -> usize {
        (self.driver.word_bytes / bytes).clamp(1, 1 << run.trailing_zeros().min(3))
    }

    /// How many elements a tile reads, where windows overlap; and a number that divides the start and the length
    /// of each run of neighbours among them.
    fn footprint(&self, indices: &[usize], strides: &[usize], sizes: &[usize]) -> (usize, usize) {
        let (mut distinct, mut step, mut length, mut run, mut starts) = (1usize, 1usize, 1usize, None, 0);
        for (&number, &stride) in indices.iter().zip(strides) {
            let size = sizes[number];
            if self.extents[number] as usize != size {
                // A tile that is moved back from the edge may start anywhere.
                let divides = !self.is_open[number] && (self.extents[number] as usize).is_multiple_of(size);
                starts |= if divides { stride.wrapping_mul(size) } else { stride };
            }
            if size > 1 && stride.is_multiple_of(step) && stride / step <= length {
                length += (size - 1) * (stride / step);
            } else if size > 1 {
                run.get_or_insert(length);
                (distinct, step, length, starts) = (distinct.saturating_mul(length), stride, size, starts | stride);
            }
        }
        (distinct.saturating_mul(length), run.unwrap_or(length) | starts)
    }
}
