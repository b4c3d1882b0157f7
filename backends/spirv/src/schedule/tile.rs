//! A tile of a matrix product: operands pass through shared memory, and each thread sums in registers.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{ArrayId, Builder, Stmt, Storage, Value, Variable};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::{DType, Expr, Scalar};

use super::{accumulate, locate_clamped};

/// One side of a tile. A thread's positions lie `threads` apart, so neighbouring threads touch neighbouring elements.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub threads: usize,
    pub registers: usize,
}

impl Side {
    pub const LEAST_THREADS: usize = 8;

    /// The widest side, a power of two up to `widest`, that pads `extent` by no more than a third.
    pub fn covering(extent: Expr, widest: usize, most_registers: usize) -> Self {
        let typical = extent.estimate().max(1) as usize;
        let mut width = widest;
        while width > Self::LEAST_THREADS && typical.next_multiple_of(width) > typical + typical / 3 {
            width /= 2;
        }
        let threads = (width / most_registers).max(Self::LEAST_THREADS);
        Self { threads, registers: width / threads }
    }

    pub fn width(self) -> usize {
        self.threads * self.registers
    }
}

/// One operand of a tile in shared memory: `depth` terms for each of `width` positions.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    array: ArrayId,
    width: usize,
    depth: usize,
}

/// Gives a [`Panel`] its elements.
pub(super) struct Operand<'a> {
    /// The position where the tile starts, and the extents that positions count through.
    pub start: Expr,
    pub extents: &'a [Expr],
    /// Whether an element's neighbour in memory is the next term, and not the next position.
    pub runs_along_depth: bool,
    pub read: &'a Read<'a>,
}

/// Reads an element at the indices of a position, and those of a term.
type Read<'a> = dyn Fn(&mut Builder, &[Expr], &[Expr]) -> Value + 'a;

impl Panel {
    pub fn new(b: &mut Builder, dtype: DType, width: usize, depth: usize) -> Self {
        Self { array: b.array(dtype, Storage::Shared((width + 1) * depth)), width, depth }
    }

    /// The odd stride puts successive terms in different banks.
    fn offset(self, position: Expr, term: Expr) -> Expr {
        term * (self.width + 1) + position
    }

    pub fn load(self, b: &mut Builder, position: Expr, term: Expr) -> Value {
        b.load(self.array, self.offset(position, term), &Guard::ALWAYS)
    }

    pub fn store(self, b: &mut Builder, position: Expr, term: Expr, value: Value) {
        b.store(self.array, self.offset(position, term), &Guard::ALWAYS, value);
    }

    /// Has the group's threads load the terms from `first_term` on. Terms past the end of `depth` are zero.
    pub fn fill(self, b: &mut Builder, threads: usize, operand: &Operand, first_term: Expr, depth: &[Expr]) {
        let (fast, slow) = if operand.runs_along_depth { (self.depth, self.width) } else { (self.width, self.depth) };
        let at_once = threads / fast;
        let own = b.unflatten(b.thread(), &[at_once.into(), fast.into()]);
        for step in 0..slow.div_ceil(at_once) {
            let line = own[0] + step * at_once;
            let (position, term) = if operand.runs_along_depth { (line, own[1]) } else { (own[1], line) };
            b.when(&Guard::below(line, slow.into()), |b| {
                let across = locate_clamped(b, operand.start + position, operand.extents);
                let along = locate_clamped(b, first_term + term, depth);
                let mut element = (operand.read)(b, &across, &along);
                let terms: Expr = depth.iter().copied().product();
                if terms.exact_div(self.depth).is_none() {
                    let exists = b.test(&Guard::below(first_term + term, terms));
                    let zero = b.constant(Scalar::zero(b.ty(element).dtype));
                    element = b.select(exists, element, zero);
                }
                self.store(b, position, term, element);
            });
        }
    }
}

/// A thread's share of a tile's sums. The group has `rows.threads * columns.threads` threads.
pub(super) struct Sums {
    sides: [Side; 2],
    dtype: DType,
    /// The thread's first row and column.
    first: [Expr; 2],
    /// Row by row.
    totals: Vec<Variable>,
}

impl Sums {
    pub fn new(b: &mut Builder, dtype: DType, rows: Side, columns: Side) -> Self {
        let own = b.unflatten(b.thread(), &[rows.threads.into(), columns.threads.into()]);
        let zero = b.constant(Scalar::zero(dtype));
        let totals = (0..rows.registers * columns.registers).map(|_| b.variable(zero)).collect();
        Self { sides: [rows, columns], dtype, first: [own[0], own[1]], totals }
    }

    fn positions(&self, side: usize) -> impl Iterator<Item = Expr> + '_ {
        let Side { threads, registers } = self.sides[side];
        (0..registers).map(move |register| self.first[side] + register * threads)
    }

    fn rows(&self) -> impl Iterator<Item = (Expr, &[Variable])> {
        self.positions(0).zip(self.totals.chunks(self.sides[1].registers))
    }

    /// Adds the product of two operands over all of `depth`, `step` terms at a time. It ends with a barrier.
    pub fn add_product(&self, b: &mut Builder, operands: [Operand; 2], depth: &[Expr], step: usize) {
        let panels = self.sides.map(|side| Panel::new(b, self.dtype, side.width(), step));
        let threads = self.sides[0].threads * self.sides[1].threads;
        b.repeat(depth.iter().copied().product::<Expr>().ceil_div(step), |b, block| {
            for (panel, operand) in panels.iter().zip(&operands) {
                panel.fill(b, threads, operand, block * step, depth);
            }
            b.push(Stmt::Barrier);
            self.add_panels(b, panels);
            b.push(Stmt::Barrier);
        });
    }

    /// Adds the product of two panels of one depth.
    pub fn add_panels(&self, b: &mut Builder, [left, right]: [Panel; 2]) {
        b.repeat(left.depth.into(), |b, term| {
            let columns: Vec<Value> = self.positions(1).map(|column| right.load(b, column, term)).collect();
            for (row, totals) in self.rows() {
                let factor = left.load(b, row, term);
                for (&total, &column) in totals.iter().zip(&columns) {
                    let so_far = b.get(total);
                    let next = b.fma(factor, column, so_far);
                    b.set(total, next);
                }
            }
        });
    }

    /// Multiplies each row by the only term that `factors` has for it.
    pub fn scale_rows(&self, b: &mut Builder, factors: Panel) {
        for (row, totals) in self.rows() {
            let factor = factors.load(b, row, Expr::ZERO);
            for &total in totals {
                accumulate(b, ReduceOp::Product, total, factor);
            }
        }
    }

    /// Stores each column as a term of `panel`.
    pub fn store_in(&self, b: &mut Builder, panel: Panel) {
        for (row, totals) in self.rows() {
            for (column, &total) in self.positions(1).zip(totals) {
                let total = b.get(total);
                panel.store(b, row, column, total);
            }
        }
    }

    /// Runs `build` on each sum, with its row and column in the tile. That is a loop, so that fused work is
    /// compiled once.
    pub fn each(&self, b: &mut Builder, build: impl FnOnce(&mut Builder, [Expr; 2], Value)) {
        let results = b.array(self.dtype, Storage::Private(self.totals.len()));
        for (register, &total) in self.totals.iter().enumerate() {
            let total = b.get(total);
            b.store(results, register.into(), &Guard::ALWAYS, total);
        }
        b.repeat(self.totals.len().into(), |b, register| {
            let at = b.unflatten(register, &self.sides.map(|side| side.registers.into()));
            let sum = b.load(results, register, &Guard::ALWAYS);
            build(b, [0, 1].map(|side| self.first[side] + at[side] * self.sides[side].threads), sum);
        });
    }
}
