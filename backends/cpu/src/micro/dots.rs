//! A contraction of narrow integers with constant bytes, as dot products of words.
//!
//! A tile has two rows and two columns, or one row and four. With vectors, a word is a whole vector of bytes. Rows
//! that are not whole words in memory, such as the padded windows of a convolution, are first gathered into a scratch
//! buffer. Without vectors, products take 16-bit parts, so two rows of bytes are widened once for all their columns.

use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, ArrayId, Builder, DotOp, Value, Variable};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Contraction, Emitter, Point, ProgramBuilder, Stage};
use tosac_middle::{DType, Expr, Index, TensorType};

use super::layer::{Loop, result_lanes, suit_vectors};
use super::panels::{Columns, Panels, Weights, word_of};
use super::taps::Taps;
use crate::Cpu;

/// The terms in a word of weights.
const WORD: usize = 4;
/// With their operands and three pointers, this many sums fill the registers.
const SUMS: usize = 4;
/// How many words of depth one pass of the innermost loop takes.
const UNROLL: usize = 4;
/// Widening rows must serve this many columns, and take no more RAM than this many terms do.
const FEWEST_WIDENED_COLUMNS: i64 = 8;
const MOST_WIDENED_TERMS: usize = 1024;

pub struct Dots {
    /// The integer that the left factor widens.
    element: NodeId,
    depth: Vec<Index>,
    /// Those of a row, in whole words.
    terms: usize,
    /// Those of a word, and those of a tile's results.
    lanes: usize,
    result_lanes: usize,
    tile_rows: usize,
    rows: Rows,
    /// For each word of two rows: the even bytes of both, and then the odd ones.
    widened: Option<BufferId>,
    panels: Panels,
    /// The type of the weights, and their zero point.
    weights: (DType, i32),
    /// The number of a group's first column, counted through the panels of all, in the stage's indices.
    first_column: Expr,
}

enum Rows {
    /// A buffer, and where a row starts in the stage's indices.
    InPlace(BufferId, Expr),
    Gathered(BufferId),
}

impl Dots {
    pub fn prepare(stage: &Stage, cpu: &Cpu, program: &mut ProgramBuilder) -> Option<Self> {
        let (body, found) = (&stage.body, Contraction::of(stage)?);
        let (&column, outer) = stage.iterators.split_last()?;
        let product = if found.columns.contains(&column) { found } else { found.transposed() };
        let &Node::Convert(element) = body.node(product.left) else { return None };
        let dtype = body.dtype(element);
        let is_narrow = matches!(dtype, DType::I8 | DType::U8 | DType::I16);
        if !product.columns.contains(&column) || !is_narrow || body.dtype(product.sum) != DType::I32 {
            return None;
        }
        let is_group = |index: &Index| product.batch.contains(index) || product.columns.contains(index);
        let groups: Vec<Index> = outer.iter().copied().filter(is_group).collect();
        let lines = [&groups[..], &[column]].concat();
        let weights = Weights::of(stage, product.right, &lines, &product.depth, program)?;

        // A vector's product needs signed bytes on both sides.
        let lanes =
            if (dtype, weights.dtype, weights.zero_point) == (DType::I8, DType::I8, 0) { cpu.lanes() } else { 1 };
        let (depth, beneath) = (total_extent(&product.depth).as_usize()?, body.beneath(product.sum));
        let result_lanes = if lanes == SUMS { result_lanes(stage, |id| beneath[id.position()], cpu) } else { 1 };
        let tile_rows = if lanes == 1 && outer.last().is_some_and(|row| product.rows.contains(row)) { 2 } else { 1 };
        let (terms, width) = (depth.next_multiple_of(WORD * lanes), SUMS / tile_rows);
        let words = weights.lines.iter().map(|line| (words(line, terms, weights.zero_point, dtype), 0)).collect();
        let panels =
            Panels::pack(stage, Columns { sum: product.sum, lines: &lines, width, together: lanes, words }, program)?;

        let mut scratch = |dtype: DType, length: usize| program.temporary(&TensorType::new(dtype, [length])).buffer;
        let in_place = body.load(element).filter(|load| load.is_plain());
        let rows = match (in_place, &product.depth[..]) {
            (Some(load), &[only]) if depth == terms && load.index[0].stride(only) == Some(Expr::ONE) => {
                Rows::InPlace(load.source, load.index[0] - only)
            }
            _ => Rows::Gathered(scratch(dtype, tile_rows * terms)),
        };
        let widens = (tile_rows, dtype.bytes()) == (2, 1)
            && column.extent.estimate() >= FEWEST_WIDENED_COLUMNS
            && terms <= MOST_WIDENED_TERMS;
        Some(Self {
            element,
            depth: product.depth,
            terms,
            lanes,
            result_lanes,
            tile_rows,
            rows,
            widened: widens.then(|| scratch(DType::I32, terms)),
            panels,
            weights: (weights.dtype, weights.zero_point),
            first_column: flat_position(&groups) * column.extent.ceil_div(width) * width,
        })
    }

    /// How many of the stage's loops [`Self::emit`] takes.
    pub fn loop_count(&self) -> usize {
        if self.tile_rows == 1 { 1 } else { 2 }
    }

    pub fn emit(&self, b: &mut Builder, stage: &Stage, emitter: &Emitter, loops: &[Loop], point: &Point) {
        let sweep = |b: &mut Builder, count: usize, row: &dyn Fn(Expr) -> Point| {
            let left = self.locate_rows(b, stage, emitter, count, row);
            let left = self.widen_rows(b, left);
            let columns = loops[loops.len() - 1];
            columns.tiles(b, SUMS / self.tile_rows, &mut |b, first, width| {
                let panel = (point.at(self.first_column) + first) * self.panels.length();
                let sums: Vec<Value> =
                    self.multiply(b, &left, panel, width).into_iter().map(|sum| b.get(sum)).collect();
                let store = |b: &mut Builder, number: usize, column: Expr, sum: Value| {
                    let point = self.panels.finish(
                        b,
                        row(number.into()).with(columns.index, first + column),
                        panel,
                        column,
                        sum,
                    );
                    emitter.store(b, &mut [point]);
                };
                if width == self.result_lanes && width > 1 {
                    let joined = b.join(sums);
                    return store(b, 0, Index::lane(width).into(), joined);
                }
                sums.into_iter().enumerate().for_each(|(at, sum)| store(b, at % count, (at / count).into(), sum));
            });
        };
        match *loops {
            [rows, _] => rows.tiles(b, self.tile_rows, &mut |b, first, count| {
                sweep(b, count, &|row| point.with(rows.index, first + row))
            }),
            _ => sweep(b, 1, &|_| point.clone()),
        }
    }

    fn locate_rows(
        &self,
        b: &mut Builder,
        stage: &Stage,
        emitter: &Emitter,
        count: usize,
        row: &dyn Fn(Expr) -> Point,
    ) -> Left {
        let dtype = stage.body.dtype(self.element);
        match self.rows {
            Rows::InPlace(buffer, start) => {
                let starts = (0..count).map(|number| row(number.into()).at(start)).collect();
                Left { array: b.parameter(buffer, dtype, Access::Read), starts, dtype }
            }
            Rows::Gathered(scratch) => {
                let (array, length) = (b.parameter(scratch, dtype, Access::ReadWrite), self.terms);
                let (taps, position) = (Taps::new(&stage.body, self.element), flat_position(&self.depth));
                let beneath = stage.body.beneath(self.element);
                let nodes = || stage.body.nodes().map(|(id, _)| id).filter(|id| beneath[id.position()]);
                let channels =
                    self.depth.split_last().filter(|&(&last, _)| self.lanes > 1 && suit_vectors(stage, nodes(), last));
                b.repeat(count.into(), |b, number| {
                    let copy = |b: &mut Builder, mut point: Point| {
                        let element = emitter.value(b, self.element, &mut point);
                        b.store(array, number * length + point.at(position), &Guard::ALWAYS, element);
                    };
                    let outer = channels.map_or(&self.depth[..], |(_, outer)| outer);
                    taps.each(b, outer, &[row(number)], &mut |b, points| match channels {
                        None => copy(b, points[0].clone()),
                        Some((&last, _)) => Loop::whole(last).vectors(b, UNROLL, self.lanes, &mut |b, positions| {
                            positions.into_iter().for_each(|at| copy(b, points[0].with(last, at)))
                        }),
                    })
                });
                Left { array, starts: (0..count).map(|number| (number * length).into()).collect(), dtype }
            }
        }
    }

    fn widen_rows(&self, b: &mut Builder, rows: Left) -> Left {
        let Some(scratch) = self.widened else { return rows };
        let array = b.parameter(scratch, DType::I32, Access::ReadWrite);
        self.each_word(b, 2, &mut |b, word| {
            let halves = rows.halves(b, word);
            for half in 0..2 {
                for (row, halves) in halves.iter().enumerate() {
                    b.store(array, word * 4 + half * 2 + row, &Guard::ALWAYS, halves[half]);
                }
            }
        });
        Left { array, starts: (0..rows.starts.len()).map(Expr::from).collect(), dtype: DType::I32 }
    }

    fn each_word(&self, b: &mut Builder, unroll: usize, build: &mut dyn FnMut(&mut Builder, Expr)) {
        let words = Loop::whole(Index::new(0, self.terms / (WORD * self.lanes)));
        words.tiles(b, unroll, &mut |b, first, length| (0..length).for_each(|step| build(b, first + step)));
    }

    /// The sums of a tile, column by column.
    fn multiply(&self, b: &mut Builder, left: &Left, panel: Expr, width: usize) -> Vec<Variable> {
        let start = |at: usize| {
            let start = self.panels.start(b, panel, (at / left.starts.len()).into());
            b.variable(start)
        };
        let sums: Vec<Variable> = (0..width * left.starts.len()).map(start).collect();
        self.each_word(b, UNROLL, &mut |b, word| {
            let weights = |b: &mut Builder, column: usize| {
                self.panels
                    .word(b, panel + (word * (SUMS / self.tile_rows) + column) * self.lanes + Index::lane(self.lanes))
            };
            if self.lanes > 1 {
                self.add_vectors(b, &sums, left, word, &weights)
            } else {
                self.add_halves(b, &sums, left, word, &weights)
            }
        });
        sums
    }

    fn add_vectors(&self, b: &mut Builder, sums: &[Variable], left: &Left, word: Expr, weights: OfColumn) {
        let row = b.load_word(left.array, left.starts[0] + (word * self.lanes + Index::lane(self.lanes)) * WORD, WORD);
        for (column, &sum) in sums.iter().enumerate() {
            let (weights, zero) = (weights(b, column), b.constant(0));
            b.modify(sum, |b, so_far| {
                let parts = b.dot(DotOp::I8, row, weights, zero);
                let total = b.horizontal(ReduceOp::Sum, parts);
                b.binary(BinaryOp::Add, so_far, total)
            });
        }
    }

    fn add_halves(&self, b: &mut Builder, sums: &[Variable], left: &Left, word: Expr, weights: OfColumn) {
        let (rows, (dtype, zero_point)) = (left.halves(b, word), self.weights);
        let columns: Vec<&[Variable]> = sums.chunks(rows.len()).collect();
        // Two neighbouring words are one load.
        for (pair, columns) in columns.chunks(2).enumerate() {
            let words: Vec<Value> = (0..columns.len()).map(|column| weights(b, 2 * pair + column)).collect();
            for (sums, word) in columns.iter().zip(words) {
                let weights = b.widen_bytes(word, dtype, zero_point);
                for (half, weights) in weights.into_iter().enumerate() {
                    for (row, &sum) in rows.iter().zip(*sums) {
                        b.modify(sum, |b, so_far| b.dot(DotOp::I16, row[half], weights, so_far));
                    }
                }
            }
        }
    }
}

type OfColumn<'a> = &'a dyn Fn(&mut Builder, usize) -> Value;

/// The rows of a tile. Those that have been widened are of `i32`.
struct Left {
    array: ArrayId,
    starts: Vec<Expr>,
    dtype: DType,
}

impl Left {
    /// For each row, the two words of 16-bit parts that meet a word of weights.
    fn halves(&self, b: &mut Builder, word: Expr) -> Vec<[Value; 2]> {
        if self.dtype == DType::I32 {
            let mut half = |half: usize| -> Vec<Value> {
                self.starts.iter().map(|&row| b.load(self.array, word * 4 + half * 2 + row, &Guard::ALWAYS)).collect()
            };
            return half(0).into_iter().zip(half(1)).map(Into::into).collect();
        }
        let of_row = |&start: &Expr| {
            if self.dtype == DType::I16 {
                return [0, 2].map(|term| b.load_word(self.array, start + word * WORD + term, 2));
            }
            let bytes = b.load_word(self.array, start + word * WORD, WORD);
            b.widen_bytes(bytes, self.dtype, 0)
        };
        self.starts.iter().map(of_row).collect()
    }
}

/// A column's weights for rows of this type. The zero point fills the last word, so whatever a row has there adds nothing.
fn words(line: &[i32], terms: usize, zero_point: i32, rows: DType) -> Vec<i32> {
    // The even bytes meet the first of two words of 16-bit integers.
    let order = if rows == DType::I16 { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
    let word = |first: usize| word_of(order.map(|term| line.get(first + term).copied().unwrap_or(zero_point)));
    (0..terms).step_by(WORD).map(word).collect()
}
