//! The register tile at the heart of every contraction, and the choice of its shape.

use std::fmt::{self, Display, Formatter};

use tosac_middle::kernel::{ArrayId, Builder, DotOp, Stmt, Value, Variable};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{Point, Tile, Tiling};
use tosac_middle::{Expr, Scalar};

use crate::Cpu;

/// Sums in registers: `rows` by some vectors.
pub struct Accumulators {
    rows: Vec<Vec<Variable>>,
}

impl Accumulators {
    pub fn new(
        b: &mut Builder,
        rows: usize,
        vectors: usize,
        mut start: impl FnMut(&mut Builder, usize, usize) -> Value,
    ) -> Self {
        let mut variable = |row, vector| {
            let initial = start(b, row, vector);
            b.variable(initial)
        };
        Self { rows: (0..rows).map(|row| (0..vectors).map(|vector| variable(row, vector)).collect()).collect() }
    }

    pub fn zeros(b: &mut Builder, rows: usize, vectors: usize, zero: Scalar, lanes: usize) -> Self {
        let zero = b.constant(zero);
        let zero = b.widen(zero, lanes);
        Self::new(b, rows, vectors, |_, _, _| zero)
    }

    pub fn get(&self, b: &mut Builder, row: usize, vector: usize) -> Value {
        b.get(self.rows[row][vector])
    }

    /// Adds the outer product of a scalar for each row and the vectors `right`. Each scalar is loaded just
    /// before its use, so that one register serves them all.
    pub fn add(&self, b: &mut Builder, right: &[Value], left: impl FnMut(&mut Builder, usize) -> Value) {
        self.add_by(b, right, left, Builder::fma);
    }

    /// As [`Self::add`], with another multiply-add.
    pub fn add_by(
        &self,
        b: &mut Builder,
        right: &[Value],
        mut left: impl FnMut(&mut Builder, usize) -> Value,
        multiply_add: impl Fn(&mut Builder, Value, Value, Value) -> Value,
    ) {
        for (row, sums) in self.rows.iter().enumerate() {
            let scalar = left(b, row);
            for (&sum, &vector) in sums.iter().zip(right) {
                b.modify(sum, |b, so_far| multiply_add(b, scalar, vector, so_far));
            }
        }
    }

    /// Adds sums of the same shape and a narrower type.
    pub fn add_widened(&self, b: &mut Builder, narrow: &Self) {
        narrow.finish(b, |b, row, vector, part| {
            let so_far = b.get(self.rows[row][vector]);
            let part = b.convert(part, b.ty(so_far).dtype);
            let next = b.binary(BinaryOp::Add, so_far, part);
            b.set(self.rows[row][vector], next);
        });
    }

    pub fn finish(&self, b: &mut Builder, mut take: impl FnMut(&mut Builder, usize, usize, Value)) {
        for (row, sums) in self.rows.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                let total = b.get(sum);
                take(b, row, vector, total);
            }
        }
    }
}

/// Loops over `count` steps, of at most `most`. A pass gets its first step, and takes `together` while so many are left.
pub fn in_passes(
    b: &mut Builder,
    [count, most]: [Expr; 2],
    together: usize,
    pass: &mut dyn FnMut(&mut Builder, Expr, usize),
) {
    let whole = if together > 1 { count / together } else { Expr::ZERO };
    if whole != Expr::ZERO {
        b.for_range(Expr::ZERO, whole, most / together, |b, number| pass(b, number * together, together));
    }
    if whole * together != count {
        b.for_range(whole * together, count, most, |b, step| pass(b, step, 1));
    }
}

/// Where a register tile is.
pub struct Place<'a> {
    pub outer: &'a Point,
    pub rows: &'a [Point],
    pub columns: Tile,
    pub fetching: Option<Fetching>,
}

/// A tile's number among those that run over one panel, and fetch the next between them.
#[derive(Clone, Copy)]
pub struct Fetching {
    pub tile: Expr,
    pub tiles: Expr,
}

/// A tile's part of the next panel.
pub struct Ahead {
    array: ArrayId,
    first: Expr,
    /// The elements that each step fetches, and those of a cache line.
    stride: Expr,
    line: usize,
}

impl Fetching {
    /// The only tile. It fetches ahead in its own panel, which helps only where 16-bit floats stream from memory.
    pub const ALONE: Self = Self { tile: Expr::ZERO, tiles: Expr::ONE };

    /// The panel begins at `start`, and has `width` elements of `bytes` for each of the tile's `steps`.
    pub fn ahead(self, b: &mut Builder, array: ArrayId, start: Expr, [width, bytes]: [usize; 2], steps: Expr) -> Ahead {
        const CACHE_LINE_BYTES: usize = 64;
        const LONE_DISTANCE_BYTES: usize = 8 << 10;
        let next =
            start + if self.tiles == Expr::ONE { Expr::from(LONE_DISTANCE_BYTES / bytes) } else { steps * width };
        let (line, mut stride) = (CACHE_LINE_BYTES / bytes, (self.tiles + width - 1) / self.tiles.maximum(1));
        if stride.as_constant().is_none() {
            stride = b.let_index(stride.minimum(line), (line + 1).into());
        }
        Ahead { array, first: next + self.tile * steps * stride, stride, line }
    }
}

impl Ahead {
    pub fn fetch(&self, b: &mut Builder, step: Expr) {
        for line in 0..self.stride.as_usize().map_or(1, |stride| stride.div_ceil(self.line)) {
            b.push(Stmt::Prefetch(self.array, self.first + step * self.stride + line * self.line));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileShape {
    pub rows: usize,
    pub vectors: usize,
}

impl TileShape {
    /// Of the rows and of the columns.
    pub fn tilings(self, problem: &Problem, cpu: &Cpu) -> [Tiling; 2] {
        [Tiling::new(problem.rows, self.rows, 1), Tiling::new(problem.columns, self.vectors, cpu.lanes())]
    }
}

impl Display for TileShape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "tile of {} rows by {} vectors", self.rows, self.vectors)
    }
}

/// The sizes of a matmul.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub rows: Expr,
    pub columns: Expr,
    pub depth: Expr,
    /// Rows are evenly spaced within runs of this many. A tile that crosses runs needs a pointer for each row.
    pub run: Expr,
    /// A vector of float64 takes two.
    pub registers_per_vector: usize,
    /// Whether a panel that is too deep for the second cache is taken in blocks.
    pub can_cut_depth: bool,
}

/// More rows than this gain nothing, and their addresses no longer fit in registers.
const MOST_ROWS: usize = 14;
const MOST_VECTORS: usize = 8;

impl Problem {
    /// The best shape of each width with its cycles, the fastest first. Other work takes `scratch` registers.
    pub fn tiles(&self, scratch: usize, dot: Option<DotOp>, cpu: &Cpu) -> Vec<(TileShape, f64)> {
        let best = |vectors: usize| {
            let (free, width) = (cpu.isa.vector_registers - scratch, vectors * self.registers_per_vector);
            // Rows that are loaded as vectors each keep a register. Otherwise they share one.
            let fitting = if dot == Some(DotOp::I8Square) {
                (free - 1 - 2 * width) / (width + 1)
            } else if cpu.steps_per_load(dot) > 1 {
                (free - width) / (width + 1)
            } else {
                ((free - 1) / width).saturating_sub(1)
            };
            let heights = 1..=fitting.clamp(1, MOST_ROWS).min(self.rows.typical_count());
            let timed = heights.map(|rows| TileShape { rows, vectors }).map(|own| (own, self.cycles(own, dot, cpu)));
            timed.min_by(|a, b| a.1.total_cmp(&b.1))
        };
        let widest = self.columns.typical_count().div_ceil(cpu.lanes()).min(MOST_VECTORS / self.registers_per_vector);
        let mut tiles: Vec<_> = (1..=widest).filter_map(best).collect();
        tiles.sort_by(|a, b| a.1.total_cmp(&b.1));
        tiles
    }

    /// Those of a panel, for one step along the depth.
    pub fn line_bytes(&self, shape: TileShape, cpu: &Cpu) -> usize {
        4 * shape.vectors * self.registers_per_vector * cpu.lanes()
    }

    fn cycles(&self, shape: TileShape, dot: Option<DotOp>, cpu: &Cpu) -> f64 {
        let (rows, vectors) = (self.rows.typical_count(), self.columns.typical_count().div_ceil(cpu.lanes()));
        let (depth, costs, multiply) = (self.depth.estimate() as f64, &cpu.costs, cpu.multiply_cycles(dot));
        let is_regular = self.run == self.rows || self.run.exact_div(shape.rows).is_some();
        let panel_bytes = depth * self.line_bytes(shape, cpu) as f64;
        let per_vector = match panel_bytes {
            bytes if bytes <= 0.6 * cpu.l1_bytes as f64 => 0.0,
            bytes if bytes <= 0.6 * cpu.l2_bytes as f64 || self.can_cut_depth => costs.l2_vector,
            _ => costs.l3_byte * (4 * cpu.lanes()) as f64,
        };
        let tile = |rows: usize, vectors: usize| {
            let vectors = vectors * self.registers_per_vector;
            let spilled_pointers = if is_regular { 0 } else { rows.saturating_sub(8) };
            let of_rows = (rows + spilled_pointers) as f64 / cpu.steps_per_load(dot) as f64;
            // A square takes two rows and two steps.
            let multiplied = if dot == Some(DotOp::I8Square) { rows.div_ceil(2) } else { rows };
            let (sums, loads) = ((multiplied * vectors) as f64, of_rows + vectors as f64);
            let streaming = vectors as f64 * per_vector;
            let step = (sums * multiply).max(loads * costs.operation).max(costs.multiply_latency).max(streaming);
            let pointers = if is_regular { 0.0 } else { costs.row_pointer * rows as f64 };
            depth * (step + costs.step_load * loads + costs.step) + costs.tile + pointers
        };
        let pieces = |total: usize, size: usize| {
            [(size, total / size), (total % size, usize::from(!total.is_multiple_of(size)))]
        };
        let row_pieces = pieces(rows, shape.rows).into_iter();
        let all =
            row_pieces.flat_map(|(r, m)| pieces(vectors, shape.vectors).map(|(v, n)| tile(r, v) * (m * n) as f64));
        // A narrower last panel doubles the code.
        all.sum::<f64>() * if vectors.is_multiple_of(shape.vectors) { 1.0 } else { 1.02 }
    }
}
