//! Schedules for GPUs. They follow the device's description, down to the 128 threads and 16 KiB of shared memory
//! that every device has.

mod attention;
mod codes;
mod contraction;
mod device;
mod job;
mod narrow;
mod neighbours;
mod overflow;
mod partials;
mod pieces;
mod precision;
mod rows;
mod scan;
mod scatter;
mod software;
mod span;
mod team;
mod tile;

use std::fmt::Display;

use contraction::Problem;
use device::Device;
pub use precision::Precision;
use rows::Use;
use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::expr::{Atom, extents, total_extent};
use tosac_middle::kernel::{Builder, Math, Value, Variable};
use tosac_middle::linalg::{self, Function, FusionPolicy, NodeId, Pass};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{
    Attention, Contraction, Layer, ProgramBuilder, Scan, Scatter, Scheduled, Scheduler, Sort, Stage, Winners,
    build_program, sizes, typical_stride,
};
use tosac_middle::{DType, Expr, Index, Result};

/// The lanes of a shader's vectors.
pub const QUAD: usize = 4;

const THREADS: usize = 128;

/// A contraction with fewer rows, columns or terms than this reuses too little to pay for tiles.
const LEAST_TILED_EXTENT: i64 = 4;

/// On a software driver, a scan of fewer lines than this is cut into blocks, with a thread for each.
const ENOUGH_SOFTWARE_LINES: i64 = 8;
const SCANNED_BY_A_THREAD: usize = 512;

/// Besides its operands, a kernel binds its output and its weights.
const OTHER_BINDINGS: u32 = 2;

/// More operands than this gain nothing, and would tie a folder to the few devices that bind so many.
const MOST_OPERANDS: u32 = 14;

pub fn fusion_policy(gpu: &Gpu) -> FusionPolicy {
    let max_operands = gpu.bindings.saturating_sub(OTHER_BINDINGS).min(MOST_OPERANDS) as usize;
    FusionPolicy {
        guarded_contractions: !gpu.is_software(),
        row_reductions: true,
        decoded_weights: !gpu.is_software(),
        max_operands,
    }
}

/// What follows fusion, in order.
pub fn passes(gpu: &Gpu, precision: Precision) -> Vec<Pass> {
    // A software driver gathers narrow elements one by one.
    let has_halves = device::has_halves(gpu) && !gpu.is_software();
    let keeps_denormals =
        [Feature::DenormalFloat16, Feature::DenormalFloat16And64].iter().any(|own| gpu.features.contains(own));
    let passes: [(bool, Pass); _] = [
        (!gpu.features.contains(&Feature::SpecialFloat32), ("flag_infinite_masks", linalg::flag_infinite_masks)),
        (true, ("find_key_ranges", linalg::find_key_ranges)),
        (precision == Precision::F16, ("overflow_own_halves", overflow::overflow_own_halves)),
        (precision == Precision::F16, ("store_as_halves", precision::store_as_halves)),
        (has_halves && keeps_denormals, ("narrow_weights", narrow::narrow_weights::<true>)),
        (has_halves && !keeps_denormals, ("narrow_weights", narrow::narrow_weights::<false>)),
    ];
    passes.into_iter().filter_map(|(applies, pass)| applies.then_some(pass)).collect()
}

pub fn schedule(function: &Function, gpu: &Gpu, precision: Precision, winners: &Winners) -> Result<Scheduled> {
    build_program(function, &GpuScheduler::new(gpu, precision), winners)
}

struct GpuScheduler {
    bindings: usize,
    binding_bytes: i64,
    codes: codes::Store,
    device: Device,
    precision: Precision,
    software: Option<software::Driver>,
}

impl GpuScheduler {
    fn new(gpu: &Gpu, precision: Precision) -> Self {
        let mut device = Device::new(gpu);
        device.matrices = device.matrices.filter(|_| precision == Precision::F16);
        // A software driver gains nothing from float16, but can show a GPU's errors.
        let software = (gpu.is_software() && precision == Precision::F32).then(|| software::Driver::of(gpu));
        let (bindings, binding_bytes) = (gpu.bindings as usize, gpu.binding_bytes.into());
        Self { bindings, binding_bytes, codes: Default::default(), device, precision, software }
    }

    fn prepare(&self, stage: &Stage, program: &mut ProgramBuilder) -> Prepared {
        let coded = self.software.is_none().then(|| self.codes.forms_of(stage, program)).flatten();
        let [tiled, untiled] = coded.unwrap_or_else(|| {
            let signed =
                self.software.is_none().then(|| contraction::with_signed_input(stage, &self.device, program)).flatten();
            let mut packed =
                |own: &Stage| contraction::pack_weights(own, &self.device, program).unwrap_or_else(|| own.clone());
            let (signed, plain) = (signed.as_ref().map(&mut packed), packed(stage));
            [signed.unwrap_or_else(|| plain.clone()), plain]
        });
        let is_tiled = Contraction::of(&tiled).map_or(Expr::ZERO, |Contraction { rows, columns, depth, .. }| {
            let is_long = |indices: Vec<Index>| (total_extent(&indices) + 1 - LEAST_TILED_EXTENT).maximum(0).minimum(1);
            is_long(rows).minimum(is_long(columns)).minimum(is_long(depth))
        });
        Prepared { tiled, untiled, is_tiled }
    }

    fn whole(&self, stage: Stage, program: &mut ProgramBuilder) {
        let Prepared { tiled, untiled, is_tiled } = self.prepare(&stage, program);
        if self.software.as_ref().is_some_and(|driver| driver.schedule(&untiled, program)) {
            return;
        }
        if is_tiled != Expr::ZERO
            && let Some(problem) = Problem::of(&tiled, &self.device, program)
        {
            contraction::schedule(&[problem], is_tiled, &self.device, program);
        }
        if is_tiled != Expr::ONE {
            rows::schedule(&[untiled], Use::AtSmallSizes(Expr::ONE - is_tiled), &self.device, program);
        }
    }
}

/// A stage with its weights packed, as tiles take it and as the general schedule does.
struct Prepared {
    tiled: Stage,
    untiled: Stage,
    /// 1 or 0. Where open sizes decide between the two, both are dispatched, and one has an empty grid.
    is_tiled: Expr,
}

impl Scheduler for GpuScheduler {
    fn threads_per_group(&self) -> usize {
        THREADS
    }

    fn most_arguments(&self) -> Option<usize> {
        Some(self.bindings)
    }

    fn waits_to_read(&self) -> bool {
        true
    }

    fn reports_float16_overflow(&self) -> bool {
        self.precision == Precision::F16
    }

    fn math(&self) -> Math {
        self.precision.math()
    }

    fn generic(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        self.in_pieces(stage, program)
    }

    fn together(&self, layers: &[Layer], program: &mut ProgramBuilder) -> Option<usize> {
        self.neighbours(layers, program)
    }

    fn shares_dispatches(&self) -> bool {
        self.software.is_none()
    }

    fn attention(&self, attention: &Attention, program: &mut ProgramBuilder) -> Result<()> {
        attention::schedule(attention, &self.device, program);
        Ok(())
    }

    fn sort(&self, sort: &Sort, program: &mut ProgramBuilder) -> Result<()> {
        if sort.keys.dtype == DType::Bool {
            return sort.by_counting(self, program);
        }
        sort.by_merging(program);
        Ok(())
    }

    fn scanned_at_once(&self, scan: &Scan) -> Option<usize> {
        match self.software {
            Some(_) => (scan.lines().estimate() < ENOUGH_SOFTWARE_LINES).then_some(SCANNED_BY_A_THREAD),
            None => scan::block_length(scan, &self.device),
        }
    }

    fn scan(&self, scan: &Scan, program: &mut ProgramBuilder) {
        match self.software {
            Some(_) => scan.line_by_line(program),
            None => scan::schedule(scan, &self.device, program),
        }
    }

    fn scatter(&self, scatters: &[Scatter], program: &mut ProgramBuilder) {
        if self.software.is_some() {
            return scatters.iter().for_each(|scatter| scatter.channel_by_channel(program));
        }
        // Each binds three buffers, and they share the status.
        let needs_windows = scatters.iter().flat_map(Scatter::buffers).any(|own| self.is_too_large(own, program));
        let most = if needs_windows { 1 } else { ((self.bindings - 1) / 3).clamp(1, job::MOST_IN_A_DISPATCH) };
        scatters.chunks(most).for_each(|together| scatter::schedule(together, &self.device, program));
    }
}

/// Names a stage as a problem, with nothing of the model.
fn describe(stage: &Stage) -> String {
    let (body, named) = (&stage.body, |indices: &[Index]| sizes(extents(indices)));
    let over: Vec<String> =
        body.reductions().map(|id| format!(" over {}", named(&body.node(id).bound_indices()))).collect();
    format!("{} {}{}, reading {}", stage.dtype(), named(&stage.iterators), over.concat(), body.loads().count())
}

/// Records a plan that rules have picked, and that has no rival.
fn only_plan<P: Display>(
    problem: String,
    plan: P,
    program: &mut ProgramBuilder,
    emit: impl FnOnce(P, &mut ProgramBuilder),
) {
    program.choose(problem, vec![(plan, 0.0)], emit);
}

/// 1 or 0.
fn is_at_most(size: Expr, limit: i64) -> Expr {
    (Expr::from(limit + 1) - size).maximum(0).minimum(1)
}

/// As [`Expr::estimate`], where each open size is `small`, or the nearest in its range.
fn at_small_sizes(size: Expr, small: i64) -> i64 {
    let shrink = |atom| match atom {
        Atom::Symbol(symbol) => Some(Expr::from(symbol).estimate().min(small).max(symbol.min).into()),
        _ => None,
    };
    size.substitute(&shrink).estimate()
}

/// Splits a position that lies within `extents` into an index for each.
fn locate(b: &mut Builder, position: Expr, extents: &[Expr]) -> Vec<Expr> {
    let position = b.let_index(position, extents.iter().copied().product());
    b.unflatten(position, extents)
}

/// As [`locate`], but a position past the end stands for the last one. So a thread that has no work of its own
/// reads real elements, and can keep step with its group.
fn locate_clamped(b: &mut Builder, position: Expr, extents: &[Expr]) -> Vec<Expr> {
    let total: Expr = extents.iter().copied().product();
    locate(b, position.minimum(total - 1), extents)
}

fn accumulate(b: &mut Builder, op: ReduceOp, total: Variable, element: Value) {
    b.modify(total, |b, so_far| b.combine(op, so_far, element));
}

/// The reductions that lie inside no other. `free` has each node's free indices.
fn outer_reductions(stage: &Stage, free: &[Vec<Index>]) -> Vec<NodeId> {
    let is_outer = |node: &NodeId| free[node.position()].iter().all(|index| stage.iterators.contains(index));
    stage.body.reductions().filter(is_outer).collect()
}

/// The iterators that pick a row, and those within one. Without reductions, each element is a row.
fn split_rows(stage: &Stage, free: &[Vec<Index>], reductions: &[NodeId]) -> (Vec<Index>, Vec<Index>) {
    let picks_row =
        |index: &Index| reductions.is_empty() || reductions.iter().any(|node| free[node.position()].contains(index));
    stage.iterators.iter().copied().partition(picks_row)
}

/// How far the stage's loads move, all together, when `index` steps.
fn total_stride(stage: &Stage, index: Index) -> f64 {
    stage.body.loads().map(|(_, load)| typical_stride(load.index[0], index)).sum()
}

/// Puts the indices with the shortest strides last, so that neighbouring threads read neighbouring elements.
fn by_stride(stage: &Stage, mut indices: Vec<Index>) -> Vec<Index> {
    indices.sort_by(|&a, &b| total_stride(stage, b).total_cmp(&total_stride(stage, a)));
    indices
}
