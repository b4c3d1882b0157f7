//! Schedules for CPUs: which loops a stage gets, how they are tiled, and how threads share them.

mod attention;
mod column_constants;
mod contraction;
mod decoded;
mod direct;
mod grid;
mod grouping;
mod integer;
mod limits;
mod loops;
mod machine;
mod micro;
mod microkernel;
mod plan;
mod right_operand;
mod row_chain;
mod scan;
mod scatter;
mod selection;
mod siblings;
mod transposes;
mod winograd;

use tosac_middle::kernel::Math;
use tosac_middle::linalg::{self, Function, FusionPolicy, Pass};
use tosac_middle::schedule::{
    Attention, Layer, ProgramBuilder, Scan, Scatter, Scheduled, Scheduler, Sort, Stage, Suppression, Winners,
    build_program,
};
use tosac_middle::{DType, Result};

pub use limits::limits_program;
pub use machine::{Aim, Costs, Cpu, Header, InstructionSet, Multiply, Platform, all_features};
pub use micro::plan_firmware_memory;

/// The most scratch that a kernel keeps on its thread's stack.
const MOST_STACK_BYTES: usize = 240 << 10;

pub fn fusion_policy(cpu: &Cpu) -> FusionPolicy {
    FusionPolicy {
        guarded_contractions: cpu.aim == Aim::LeastRam,
        row_reductions: true,
        decoded_weights: cpu.aim == Aim::Speed,
        max_operands: cpu.isa.vector_registers,
    }
}

/// What follows fusion, in order.
pub fn passes(cpu: &Cpu) -> Vec<Pass> {
    if cpu.aim == Aim::LeastRam {
        return Vec::new();
    }
    let signs = cpu.byte_dot().map(|dot| -> Pass {
        match dot.part() {
            DType::I8 => ("quantize_to_signed", |function| linalg::quantize_to(function, DType::I8)),
            _ => ("quantize_to_unsigned", |function| linalg::quantize_to(function, DType::U8)),
        }
    });
    let always: [Pass; 2] = [("sum_rows_first", linalg::sum_rows_first), ("find_key_ranges", linalg::find_key_ranges)];
    always.into_iter().chain(signs).collect()
}

pub fn schedule(function: &Function, cpu: &Cpu, winners: &Winners) -> Result<Scheduled> {
    if cpu.aim == Aim::LeastRam { micro::schedule(function, cpu) } else { build_program(function, cpu, winners) }
}

impl Scheduler for Cpu {
    fn threads_per_group(&self) -> usize {
        1
    }

    fn has_static_memory(&self) -> bool {
        self.platform == Platform::BareMetal
    }

    fn vector_lanes(&self) -> Option<usize> {
        Some(self.lanes()).filter(|&lanes| lanes > 1)
    }

    fn math(&self) -> Math {
        if self.may_round { Math::Short } else { Math::Exact }
    }

    fn generic(&self, stage: Stage, program: &mut ProgramBuilder) -> Result<()> {
        match contraction::recognise(&stage, self, program) {
            Some(product) => plan::schedule(&stage, &product, self, program),
            None => match integer::Depthwise::prepare(&stage, self, program) {
                Some(layer) => layer.dispatch(self, program),
                None => loops::schedule(&stage, self, program),
            },
        }
        Ok(())
    }

    fn together(&self, layers: &[Layer], program: &mut ProgramBuilder) -> Option<usize> {
        siblings::schedule(layers, self, program).or_else(|| row_chain::schedule(layers, self, program))
    }

    fn attention(&self, attention: &Attention, program: &mut ProgramBuilder) -> Result<()> {
        attention::schedule(&attention::with_mask_across_queries(attention, self, program), self, program)
    }

    fn sort(&self, sort: &Sort, program: &mut ProgramBuilder) -> Result<()> {
        selection::sort(sort, self, program);
        Ok(())
    }

    fn scanned_at_once(&self, scan: &Scan) -> Option<usize> {
        scan::block_length(scan)
    }

    fn scan(&self, scan: &Scan, program: &mut ProgramBuilder) {
        scan::schedule(scan, self, program);
    }

    fn scatter(&self, scatters: &[Scatter], program: &mut ProgramBuilder) {
        scatters.iter().for_each(|scatter| scatter::schedule(scatter, self, program));
    }

    fn suppress(&self, suppression: &Suppression, program: &mut ProgramBuilder) -> Result<()> {
        selection::suppress(suppression, self, program);
        Ok(())
    }
}

/// The tile of at most `largest` that covers `extent` in the fewest and most equal pieces.
fn balanced_tile(extent: tosac_middle::Expr, largest: usize) -> usize {
    extent.as_usize().map_or(largest, |extent| extent.div_ceil(extent.div_ceil(largest).max(1)).max(1))
}
