//! Schedules for software drivers, which compile a shader for the processor and run its threads as vector lanes.
//!
//! Arithmetic is cheap there, and memory is dear. An access whose address differs between threads is a gather or a
//! scatter, however close the addresses are, and costs as much as 30 multiplications. One whose address is the same
//! in all threads costs about 10. Shared memory is no quicker than a buffer, and a barrier switches coroutines.
//! So threads share nothing, each keeps a large tile of results in variables, and neighbours move as one word.

mod attention;
mod cost;
mod nest;
mod packing;
mod plan;
mod stream;
mod tiles;
mod winograd;
mod words;

use tosac_manifest::vulkan::{Feature, Gpu};
use tosac_middle::schedule::{Attention, Contraction, ProgramBuilder, Scheduler, Stage};
use tosac_middle::{DType, Expr, Result};
pub use words::merge_accesses;

use self::nest::Nest;
use self::plan::Plan;
use super::attention::Results;

/// The lanes of a driver that does not say. A multiple of the true number wastes nothing.
const USUAL_LANES: u32 = 8;

/// A lone thread's sum of more terms than this leaves the other lanes and cores idle.
const LONGEST_LONE_SUM: i64 = 1 << 14;

/// A product with fewer results is a few long sums.
const LEAST_MATMUL_RESULTS: i64 = 256;

/// Up to this many rows, a kernel that takes one at a time beats one whose tiles are mostly empty.
const FEW_ROWS: i64 = 2;

#[derive(Clone, Copy)]
struct Driver {
    /// How many threads run as one vector.
    lanes: usize,
    /// The most bytes that one access moves for each thread.
    word_bytes: usize,
}

impl Driver {
    fn of(gpu: &Gpu) -> Self {
        let lanes = gpu.subgroup_sizes.last().map_or(USUAL_LANES, |&size| size.min(gpu.threads)) as usize;
        let word = if gpu.features.contains(&Feature::Int64) { DType::U64 } else { DType::U32 };
        Self { lanes, word_bytes: word.bytes() }
    }
}

pub(super) struct SoftwareScheduler<'a> {
    driver: Driver,
    loop_limit: Option<u32>,
    /// Takes the work that one thread cannot do alone.
    teams: &'a dyn Scheduler,
}

impl<'a> SoftwareScheduler<'a> {
    pub fn new(gpu: &Gpu, teams: &'a dyn Scheduler) -> Self {
        Self { driver: Driver::of(gpu), loop_limit: gpu.loop_limit, teams }
    }

    fn needs_teams(&self, stage: &Stage, nest: &Nest, plan: &Plan) -> bool {
        // Teams gain a matmul little, so one of open depth stays tiled, and is refused if it turns out too deep.
        let (is_matmul, iterations) = (is_matmul(stage, nest), nest.iterations(plan));
        let most = iterations.upper_bound().or((!is_matmul).then_some(i64::MAX));
        // Summing in blocks adds loops of its own.
        let may_be_cut_short = self.loop_limit.zip(most).is_some_and(|(limit, most)| most >= (limit / 2).into());
        may_be_cut_short || (!is_matmul && nest.longest_reduction() > LONGEST_LONE_SUM)
    }

    fn tile(&self, stage: &Stage, nest: &Nest, plan: &Plan, program: &mut ProgramBuilder) {
        let (stage, stream) = packing::pack_constants(stage, nest, plan, self.driver, program);
        let nest = Nest::of(&stage);
        // Where open sizes decide between two kernels, both are dispatched, and one has an empty grid.
        let mut is_tiled = Expr::ONE;
        if let Some((rows, single)) = plan.without_open_tiles(&nest).filter(|_| nest.is_product) {
            is_tiled = (rows - FEW_ROWS).maximum(0).minimum(1);
            if is_tiled != Expr::ONE {
                tiles::schedule(&stage, &nest, &single, stream, Expr::ONE - is_tiled, program);
            }
        }
        if is_tiled != Expr::ZERO {
            tiles::schedule(&stage, &nest, plan, stream, is_tiled, program);
        }
    }

    fn direct(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        let nest = Nest::of(&stage);
        let plan = Plan::choose(&stage, &nest, self.driver, program);
        if self.needs_teams(&stage, &nest, &plan) {
            return self.teams.generic(stage, program);
        }
        self.tile(&stage, &nest, &plan, program);
        Ok(())
    }
}

/// Whether the stage is a product in which many results share an operand's terms.
fn is_matmul(stage: &Stage, nest: &Nest) -> bool {
    Contraction::of(stage).is_some_and(|Contraction { left, right, rows, columns, depth, .. }| {
        let has_terms = [left, right].map(|side| depth.iter().any(|term| nest.free[side.position()].contains(term)));
        has_terms == [true; 2]
            && !(rows.is_empty() && columns.is_empty())
            && stage.elements().estimate() >= LEAST_MATMUL_RESULTS
    })
}

impl Scheduler for SoftwareScheduler<'_> {
    fn threads_per_group(&self) -> usize {
        self.teams.threads_per_group()
    }

    fn most_arguments(&self) -> Option<usize> {
        self.teams.most_arguments()
    }

    fn generic(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        match winograd::Convolution::worth_transforming(&stage, self.driver, program) {
            Some(convolution) => convolution.schedule(program, |product, program| self.direct(product, program)),
            None => self.direct(stage, program),
        }
    }

    fn attention(&self, attention: &Attention, program: &mut ProgramBuilder) -> Result<()> {
        let results = Results::new(attention);
        let Some(shape) = attention::Shape::choose(&results, self.driver) else {
            return self.teams.attention(attention, program);
        };
        attention::schedule(&results, shape, program);
        Ok(())
    }
}
