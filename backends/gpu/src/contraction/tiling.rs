//! The ways to cut a contraction into tiles, and a model of what each costs.

use std::fmt;

use tosac_middle::expr::total_extent;
use tosac_middle::{DType, Expr};

use super::problem::{Method, Problem};
use crate::at_small_sizes;
use crate::device::Device;
use crate::partials::MOST_PARTIALS;
use crate::tile::{Fragments, PanelShape, Side};

/// A tile's rows and columns, and those of one thread's sums.
const SHAPES: [[usize; 4]; 14] = [
    [128, 128, 8, 8],
    [128, 64, 8, 8],
    [64, 128, 8, 8],
    [128, 64, 8, 4],
    [64, 64, 8, 4],
    [64, 64, 4, 4],
    [128, 32, 8, 4],
    [32, 128, 4, 8],
    [64, 32, 4, 4],
    [32, 64, 4, 4],
    [32, 32, 4, 4],
    [128, 16, 4, 4],
    [64, 16, 4, 4],
    [16, 64, 4, 4],
];
const PARTS: [usize; 6] = [1, 2, 4, 8, 16, 32];
const MOST_CANDIDATES: usize = 12;

// A compute unit, as the model takes it. The figures are typical of recent graphics cards.
const LANES: f64 = 128.0;
const REGISTERS: f64 = 65_536.0;
/// Those of a thread that hold no sum.
const OTHER_REGISTERS: f64 = 64.0;
const BYTES_PER_CYCLE: f64 = 24.0;
const MEMORY_CYCLES: f64 = 500.0;
const DISPATCH_CYCLES: f64 = 5000.0;
/// In multiply-adds of one lane: an element read from shared memory, and one brought there.
const SHARED_COST: f64 = 1.5;
const FETCH_COST: f64 = 8.0;
/// How many times faster cooperative matrices multiply.
const MATRIX_SPEED: f64 = 6.0;

#[derive(Clone, Copy)]
pub(crate) struct Tiling {
    pub sides: [Side; 2],
    /// The terms that pass through shared memory at once, and how many panels each operand has there.
    pub step: usize,
    pub copies: usize,
    /// How many groups share the depth of one tile.
    pub parts: usize,
}

impl Tiling {
    /// The cheapest first. Registers always have some.
    pub fn candidates(problem: &Problem, device: &Device) -> Vec<(Self, f64)> {
        let mut costed = Vec::new();
        for whole in SHAPES.into_iter().filter_map(|shape| Self::fitted(shape, problem, device)) {
            let splits = PARTS.into_iter().map(|parts| Self { parts, ..whole }).filter(|own| own.splits_well(problem));
            let mut own: Vec<(f64, Self)> = splits.map(|own| (own.cost(problem, device), own)).collect();
            own.sort_by(|a, b| a.0.total_cmp(&b.0));
            costed.extend(own.into_iter().take(2));
        }
        costed.sort_by(|a, b| a.0.total_cmp(&b.0));
        costed.into_iter().take(MOST_CANDIDATES).map(|(cost, tiling)| (tiling, cost)).collect()
    }

    /// With the longest step that the device has room for.
    fn fitted([rows, columns, own_rows, own_columns]: [usize; 4], problem: &Problem, device: &Device) -> Option<Self> {
        let sides = [(rows, own_rows), (columns, own_columns)]
            .map(|(width, own)| Side { threads: width / own, quads: own / 4 });
        let tiling = |(step, copies)| Self { sides, step, copies, parts: 1 };
        let threads = tiling((0, 0)).threads();
        let (steps, other_bytes): (&[usize], _) = match problem.method {
            Method::Matrices(unit) => {
                Fragments::part_of(unit, [rows, columns], threads)?;
                (&[32], Fragments::bytes(unit, threads))
            }
            _ if problem.packs_bytes() || problem.dtype().bytes() > 4 || problem.terms().is_at_most(8) => (&[8], 0),
            _ => (&[16, 8], 0),
        };
        let fits = |own: &Self| {
            let bytes = own.panel(problem, 0).bytes() + own.panel(problem, 1).bytes();
            let is_wanted = own.copies == 1 || (device.is_discrete && !problem.terms().is_at_most(own.step));
            is_wanted && bytes * own.copies + other_bytes <= device.shared_bytes && threads <= device.threads
        };
        steps.iter().flat_map(|&step| [(step, 2), (step, 1)]).map(tiling).find(fits)
    }

    pub fn widths(self) -> [usize; 2] {
        self.sides.map(Side::width)
    }

    pub fn threads(self) -> usize {
        self.sides[0].threads * self.sides[1].threads
    }

    pub fn panel(self, problem: &Problem, side: usize) -> PanelShape {
        let is_for_matrices = matches!(problem.method, Method::Matrices(_));
        PanelShape {
            dtype: if is_for_matrices { DType::F16 } else { problem.dtype() },
            width: self.sides[side].width(),
            depth: self.step,
            runs_along_depth: problem.runs_along_depth[side],
            is_for_matrices,
        }
    }

    /// Only fixed sizes are split, since the parts would take much memory at a large one.
    fn splits_well(self, problem: &Problem) -> bool {
        let (parts, steps) = (self.parts as i64, problem.terms().ceil_div(self.step).as_constant());
        let is_small = problem.stage.elements().as_constant().is_some_and(|elements| elements <= MOST_PARTIALS / parts);
        parts == 1 || (is_small && steps.is_some_and(|steps| steps >= 2 * parts))
    }

    /// An open size may turn out small or large, and the tiling should be fair at both.
    fn cost(self, problem: &Problem, device: &Device) -> f64 {
        self.cycles(problem, device, Expr::estimate) * self.cycles(problem, device, |size| at_small_sizes(size, 4))
    }

    fn cycles(self, problem: &Problem, device: &Device, size: impl Fn(Expr) -> i64) -> f64 {
        let size = |extent: Expr| size(extent).max(1) as f64;
        let (units, threads, parts) = (device.units as f64, self.threads() as f64, self.parts as f64);
        let ([rows, columns], own) =
            (self.widths().map(|width| width as f64), self.sides.map(|side| side.registers() as f64));
        let tiles = (size(total_extent(&problem.sides[0])) / rows).ceil()
            * (size(total_extent(&problem.sides[1])) / columns).ceil();
        let groups = size(total_extent(&problem.batch)) * tiles * parts;

        let sums = own[0] * own[1] * (problem.dtype().bytes() as f64 / 4.0).max(1.0);
        let spilling = if sums > if device.is_discrete { 64.0 } else { 32.0 } { 3.0 } else { 1.0 };
        let speed = if matches!(problem.method, Method::Matrices(_)) { MATRIX_SPEED } else { 1.0 };
        let products = threads * (sums * spilling + (own[0] + own[1]) * SHARED_COST) / speed;
        let step = self.step as f64 * (products + (rows + columns) * FETCH_COST) / LANES;

        // A unit is either busy, or waits for memory with all the groups that it has room for.
        let resident = (REGISTERS / (threads * (sums + OTHER_REGISTERS))).floor().max(1.0);
        let alone = step * (LANES / threads).max(1.0) + MEMORY_CYCLES;
        let all_groups = ((groups / units).ceil() * step).max((groups / (units * resident)).ceil() * alone);
        let steps = (size(problem.terms()) / self.step as f64 / parts).ceil();
        let combining = DISPATCH_CYCLES + 8.0 * parts * size(problem.stage.elements()) / (units * BYTES_PER_CYCLE);
        (steps + 1.0) * all_groups + if self.parts > 1 { combining } else { 0.0 }
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([rows, columns], Self { step, parts, .. }) = (self.widths(), self);
        write!(f, "{rows}x{columns}x{step}, {} threads, split {parts}", self.threads())
    }
}
