//! The plans of a contraction.

use std::fmt::{self, Display, Formatter};

use tosac_middle::expr::{extents, flat_position};
use tosac_middle::linalg::Body;
use tosac_middle::schedule::{ProgramBuilder, Stage};
use tosac_middle::{Expr, Index, TensorType};

use crate::contraction::Product;
use crate::direct::Direct;
use crate::grid::{ENOUGH_GROUPS, Grid};
use crate::{Cpu, loops, winograd};

enum Plan {
    Direct(Direct),
    Winograd(winograd::Plan),
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct(plan) => plan.fmt(f),
            Self::Winograd(plan) => plan.fmt(f),
        }
    }
}

/// Dispatches a product by itself.
pub fn schedule(stage: &Stage, product: &Product, cpu: &Cpu, program: &mut ProgramBuilder) {
    let Some(order) = order_to_transpose(stage, product, cpu) else { return dispatch(stage, product, cpu, program) };
    let output = program.temporary(&TensorType::new(stage.dtype(), extents(&order))).buffer;
    dispatch(&Stage { output, output_offset: flat_position(&order), ..stage.clone() }, product, cpu, program);
    let body = Body::build(|body| body.read(output, vec![flat_position(&order)], stage.dtype()));
    loops::schedule(&Stage { body, ..stage.clone() }, cpu, program);
}

/// The order of the tiles, if they would store their lanes far apart and a transposing copy does that better.
fn order_to_transpose(stage: &Stage, product: &Product, cpu: &Cpu) -> Option<Vec<Index>> {
    let (&column, &innermost) = (product.columns.last()?, stage.iterators.last()?);
    let is_wide = |index: Index| index.extent.typical_count() >= cpu.lanes();
    let crosses = column != innermost && stage.output_offset.stride(innermost) == Some(Expr::ONE);
    let pays = crosses && is_wide(column) && is_wide(innermost) && stage.dtype().bytes() <= 4 && cpu.lanes() > 1;
    pays.then(|| [product.outer.as_slice(), &product.rows, &product.columns].concat())
}

fn dispatch(stage: &Stage, product: &Product, cpu: &Cpu, program: &mut ProgramBuilder) {
    let convolution = winograd::Convolution::recognise(stage, product).filter(|_| product.is_constant(program));
    let least = convolution.as_ref().map_or(0.0, |own| own.least_direct_cycles(cpu));
    let direct = Direct::candidates(product, ENOUGH_GROUPS, cpu, program).into_iter();
    let mut plans: Vec<_> = direct.map(|(plan, cycles)| (Plan::Direct(plan), cycles.max(least))).collect();
    plans.extend(
        convolution.iter().flat_map(|own| own.candidates(cpu)).map(|(plan, cost)| (Plan::Winograd(plan), cost)),
    );
    program.choose(product.name(stage), plans, |plan, program| match plan {
        Plan::Direct(plan) => plan.grid(stage, product, cpu, program).dispatch(cpu, program),
        Plan::Winograd(plan) => {
            // Only the transform finds weights that are huge or not finite. They make a second decision.
            if convolution.and_then(|own| own.dispatch(stage, plan, cpu, program)).is_none() {
                grid(stage, product, ENOUGH_GROUPS, cpu, program).dispatch(cpu, program);
            }
        }
    });
}

/// A product as a part of a kernel, in at least about as many pieces as are `wanted`.
pub fn grid<'a>(
    stage: &'a Stage,
    product: &'a Product,
    wanted: i64,
    cpu: &Cpu,
    program: &mut ProgramBuilder,
) -> Grid<'a> {
    let plans = Direct::candidates(product, wanted, cpu, program);
    program.choose(product.name(stage), plans, |plan, program| plan.grid(stage, product, cpu, program))
}
