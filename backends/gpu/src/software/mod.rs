//! The schedule for software drivers, which compile a shader for the processor and run its threads as vector lanes.
//!
//! Arithmetic is cheap there, and memory is dear. An access whose address differs between threads is a gather or a
//! scatter, however close the addresses are, and costs as much as 30 multiplications. One whose address is the same
//! in all threads costs about 10. Shared memory is no quicker than a buffer, and a barrier switches coroutines.
//! So threads share nothing, and each keeps a large tile of results in variables.

mod nest;
mod plan;
mod tiles;

use tosac_manifest::vulkan::Gpu;
use tosac_middle::schedule::{Contraction, ProgramBuilder, Stage};

use self::nest::Nest;
use self::plan::Plan;
use crate::describe;

/// The lanes of a driver that does not say. A multiple of the true number wastes nothing.
const USUAL_LANES: u32 = 8;

/// A lone thread's sum of more terms than this leaves the other lanes and cores idle.
const LONGEST_LONE_SUM: i64 = 1 << 14;

/// A product with fewer results is a few long sums.
const LEAST_MATMUL_RESULTS: i64 = 256;

pub(super) struct Driver {
    /// How many threads run as one vector.
    lanes: usize,
    loop_limit: Option<u32>,
}

impl Driver {
    pub fn of(gpu: &Gpu) -> Self {
        let lanes = gpu.subgroup_sizes.last().map_or(USUAL_LANES, |&size| size.min(gpu.threads)) as usize;
        Self { lanes, loop_limit: gpu.loop_limit }
    }

    /// Dispatches the stage, unless one thread cannot do a tile alone. Says whether it did.
    pub fn schedule(&self, stage: &Stage, program: &mut ProgramBuilder) -> bool {
        let nest = Nest::of(stage);
        let (plan, cost) = Plan::cheapest(stage, &nest, self.lanes);
        let suits = !self.needs_teams(stage, &nest, &plan);
        if suits {
            program.choose(describe(stage), vec![(plan, cost)], |plan, program| {
                tiles::schedule(stage, &nest, &plan, program)
            });
        }
        suits
    }

    fn needs_teams(&self, stage: &Stage, nest: &Nest, plan: &Plan) -> bool {
        // Teams gain a matmul little, so one of open depth stays tiled, and is refused if it turns out too deep.
        let (is_matmul, iterations) = (is_matmul(stage, nest), nest.iterations(plan));
        let most = iterations.upper_bound().or((!is_matmul).then_some(i64::MAX));
        // Summing in blocks adds loops of its own.
        let may_be_cut_short = self.loop_limit.zip(most).is_some_and(|(limit, most)| most >= (limit / 2).into());
        may_be_cut_short || (!is_matmul && nest.longest_reduction() > LONGEST_LONE_SUM)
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
