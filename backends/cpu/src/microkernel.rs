//! The register tile at the heart of every contraction, and the choice of its shape.

use tosac_middle::kernel::{Builder, Value, Variable};
use tosac_middle::scalar::BinaryOp;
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
                let so_far = b.get(sum);
                let next = multiply_add(b, scalar, vector, so_far);
                b.set(sum, next);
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileShape {
    pub rows: usize,
    pub vectors: usize,
}

/// The sizes of a matmul.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub rows: Expr,
    pub columns: Expr,
    pub depth: Expr,
    /// Rows are evenly spaced within runs of this many. A tile that crosses runs needs a pointer for each row.
    pub run: Expr,
}

/// More rows than this gain nothing, and their addresses no longer fit in registers.
const MOST_ROWS: usize = 14;
const MOST_VECTORS: usize = 8;

impl Problem {
    /// The shape that takes the fewest cycles, and those cycles.
    pub fn best_tile(&self, cpu: &Cpu) -> (TileShape, f64) {
        let vectors = self.columns.typical_count().div_ceil(cpu.lanes);
        let rows = self.rows.typical_count();
        let shapes = (1..=vectors.min(MOST_VECTORS)).flat_map(|vectors| {
            let fitting = (cpu.vector_registers - 1) / vectors - 1;
            (1..=fitting.clamp(1, MOST_ROWS).min(rows)).map(move |rows| TileShape { rows, vectors })
        });
        let timed = shapes.map(|shape| (shape, self.cycles(shape, rows, vectors, cpu)));
        timed.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((TileShape { rows: 1, vectors: 1 }, 0.0))
    }

    /// For a core that starts two multiply-adds and two loads a cycle.
    fn cycles(&self, shape: TileShape, rows: usize, vectors: usize, cpu: &Cpu) -> f64 {
        const LATENCY: f64 = 4.0;
        const TILE_OVERHEAD: f64 = 24.0;
        let depth = self.depth.estimate() as f64;
        let is_regular = self.run == self.rows || self.run.exact_div(shape.rows).is_some();
        let panel_bytes = depth * (shape.vectors * cpu.lanes * 4) as f64;
        let bytes_per_cycle = match panel_bytes {
            bytes if bytes <= 0.6 * cpu.l1_bytes as f64 => f64::INFINITY,
            bytes if bytes <= 0.6 * cpu.l2_bytes as f64 => 2.0 * cpu.lanes as f64,
            _ => 12.0,
        };
        let tile = |rows: usize, vectors: usize| {
            let spilled_pointers = if is_regular { 0 } else { rows.saturating_sub(8) };
            let (sums, loads) = ((rows * vectors) as f64, (rows + vectors + spilled_pointers) as f64);
            let streaming = (vectors * cpu.lanes * 4) as f64 / bytes_per_cycle;
            let step = (sums / 2.0).max(loads / 2.0).max(LATENCY).max(streaming) + 0.08 * loads + 0.2;
            depth * step + TILE_OVERHEAD + if is_regular { 0.0 } else { 3.0 * rows as f64 }
        };
        let pieces = |total: usize, size: usize| {
            [(size, total / size), (total % size, usize::from(!total.is_multiple_of(size)))]
        };
        let row_pieces = pieces(rows, shape.rows).into_iter();
        let all =
            row_pieces.flat_map(|(r, m)| pieces(vectors, shape.vectors).map(|(v, n)| tile(r, v) * (m * n) as f64));
        all.sum()
    }
}
