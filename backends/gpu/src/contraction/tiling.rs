//! The ways to cut a contraction into tiles, and a model of what each costs.

use std::fmt;

use tosac_middle::Expr;
use tosac_middle::expr::{extents, total_extent};
use tosac_middle::kernel::takes_blocks;

use super::problem::{Method, Problem};
use crate::device::{DISPATCH_CYCLES, Device, LANES};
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
/// Of a part of the depth.
pub(super) const LEAST_STEPS: i64 = 2;

// A compute unit, as the model takes it. The figures are typical of recent graphics cards.
const REGISTERS: f64 = 65_536.0;
/// The most that one thread has, on a graphics card and on any other GPU.
const CARD_REGISTERS: f64 = 255.0;
const PHONE_REGISTERS: f64 = 128.0;
/// Those of a thread that hold neither a sum nor a factor.
const OTHER_REGISTERS: f64 = 48.0;
const BYTES_PER_CYCLE: f64 = 24.0;
const MEMORY_CYCLES: f64 = 500.0;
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
    pub split: Split,
}

/// How many groups share the depth of one tile.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Split {
    Into(usize),
    /// As many as make this many groups in all, at the sizes of each call.
    UpTo(i64),
}

impl Split {
    pub const NONE: Self = Self::Into(1);
}

/// Products of one kind at some sizes: each one's numbers of matrices, rows and columns, and the terms of all.
#[derive(Clone)]
pub(crate) struct Sample {
    pub outer_extents: Vec<[i64; 3]>,
    pub terms: i64,
}

impl Tiling {
    /// Without a split. Registers always have some.
    pub fn that_fit(problem: &Problem, device: &Device) -> Vec<Self> {
        SHAPES.into_iter().filter_map(|shape| Self::fitted(shape, problem, device)).collect()
    }

    /// With the longest step that the device has room for.
    fn fitted([rows, columns, own_rows, own_columns]: [usize; 4], problem: &Problem, device: &Device) -> Option<Self> {
        let sides = [(rows, own_rows), (columns, own_columns)]
            .map(|(width, own)| Side { threads: width / own, quads: own / 4 });
        let tiling = |(step, copies)| Self { sides, step, copies, split: Split::NONE };
        let threads = tiling((0, 0)).threads();
        let (steps, other_bytes): (&[usize], _) = match problem.method {
            Method::Matrices(unit) => {
                Fragments::part_of(unit, [rows, columns], threads)?;
                (if problem.packs_bytes() { &[16, 8] } else { &[32] }, Fragments::bytes(unit, threads))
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
        let (dtype, is_for_matrices) = match problem.method {
            Method::Matrices(unit) => (unit.terms().0, true),
            Method::Registers(_) => (problem.dtype(), false),
        };
        PanelShape {
            dtype,
            width: self.sides[side].width(),
            depth: self.step,
            runs_along_depth: problem.runs_along_depth[side],
            is_for_matrices,
        }
    }

    /// The extents of a problem's batch, and its numbers of tiles along rows and columns.
    pub fn grid(self, problem: &Problem) -> Vec<Expr> {
        let tiles = [0, 1].map(|side| total_extent(&problem.sides[side]).ceil_div(self.widths()[side]));
        [extents(&problem.batch), tiles.into()].concat()
    }

    /// The parts of the depth, and the steps of each, where there are so many tiles in all.
    pub fn share_depth(self, tiles: Expr, terms: Expr) -> [Expr; 2] {
        let steps = terms.ceil_div(self.step);
        match self.split {
            Split::Into(parts) => [parts.into(), steps.ceil_div(parts)],
            Split::UpTo(groups) => {
                let wanted = Expr::from(groups - 1) / tiles.maximum(1) + 1;
                let own_steps = (steps / wanted).maximum(LEAST_STEPS);
                [(steps - 1).maximum(0) / own_steps + 1, own_steps]
            }
        }
    }

    /// Those of one thread, as Mesa's compiler for NVIDIA's Hopper takes them: 144 for 8x8 sums, and 208 if the depth is
    /// summed in blocks.
    fn registers(self, problem: &Problem) -> f64 {
        let [rows, columns] = self.sides.map(|side| side.registers() as f64);
        let parts = if let Split::Into(parts) = self.split { parts } else { 1 };
        // The last step lies outside the loop.
        let in_loop = problem
            .terms()
            .upper_bound()
            .map_or(u64::MAX, |terms| (terms as u64 / parts as u64).saturating_sub(self.step as u64));
        let has_totals =
            matches!(problem.method, Method::Registers(_)) && problem.dtype().is_float() && takes_blocks(in_loop);
        let sums = rows * columns * if has_totals { 2.0 } else { 1.0 };
        (sums + 2.0 * (rows + columns)) * words_of_a_sum(problem) + OTHER_REGISTERS
    }

    /// The model's estimate for products like `problem`.
    pub fn cycles(self, problem: &Problem, sample: &Sample, device: &Device) -> f64 {
        let (units, threads) = (device.units as f64, self.threads() as f64);
        let ([rows, columns], own) =
            (self.widths().map(|width| width as f64), self.sides.map(|side| side.registers() as f64));
        let all = sample.outer_extents.iter().map(|extents| extents.map(|extent| extent as f64));
        let tiles: f64 = all.clone().map(|own| own[0] * (own[1] / rows).ceil() * (own[2] / columns).ceil()).sum();
        let results: f64 = all.map(|own| own.iter().product::<f64>()).sum();
        let [parts, steps] =
            self.share_depth((tiles as i64).into(), sample.terms.into()).map(|own| own.estimate() as f64);
        let groups = tiles * parts;

        let (sums, registers) = (own[0] * own[1] * words_of_a_sum(problem), self.registers(problem));
        let spilling =
            if registers > if device.is_discrete { CARD_REGISTERS } else { PHONE_REGISTERS } { 3.0 } else { 1.0 };
        let speed = if matches!(problem.method, Method::Matrices(_)) { MATRIX_SPEED } else { 1.0 };
        let products = threads * (sums * spilling + (own[0] + own[1]) * SHARED_COST) / speed;
        let step = self.step as f64 * (products + (rows + columns) * FETCH_COST) / LANES;

        // A unit is either busy, or waits for memory with all the groups that it has room for.
        let resident = (REGISTERS / (threads * registers)).floor().max(1.0);
        let alone = step * (LANES / threads).max(1.0) + MEMORY_CYCLES;
        let all_groups = ((groups / units).ceil() * step).max((groups / (units * resident)).ceil() * alone);
        let combining = DISPATCH_CYCLES + 8.0 * parts * results / (units * BYTES_PER_CYCLE);
        (steps + 1.0) * all_groups + if self.split == Split::NONE { 0.0 } else { combining }
    }
}

fn words_of_a_sum(problem: &Problem) -> f64 {
    (problem.dtype().bytes() as f64 / 4.0).max(1.0)
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([rows, columns], Self { step, split, .. }) = (self.widths(), self);
        write!(f, "{rows}x{columns}x{step}, {} threads, ", self.threads())?;
        match split {
            Split::Into(parts) => write!(f, "split {parts}"),
            Split::UpTo(groups) => write!(f, "split to {groups} groups"),
        }
    }
}
