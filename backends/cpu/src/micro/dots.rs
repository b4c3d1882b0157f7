//! A contraction of bytes with constant weights, as dot products of words.
//!
//! A tile has two rows and two columns, or one row and four. Rows that are not whole words in memory, such as
//! the padded windows of a convolution, are first gathered into a scratch buffer.

use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, ArrayId, Builder, DotOp, Variable};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::{Contraction, Emitter, Packing, Point, ProgramBuilder, Stage};
use tosac_middle::{DType, Expr, Index, Tensor, TensorType};

use super::layer::Loop;
use super::taps::Taps;

const WORD: usize = 4;
/// With their operands and three pointers, this many sums fill the registers.
const SUMS: usize = 4;
/// How many words of depth one pass of the innermost loop takes.
const UNROLL: usize = 4;

pub struct Dots {
    sum: NodeId,
    /// The byte that the left factor widens.
    element: NodeId,
    depth: Vec<Index>,
    words: usize,
    tile_rows: usize,
    rows: Rows,
    /// In panels of a tile's columns, each word of depth for each column.
    weights: BufferId,
    /// Where the first panel starts, in the stage's indices.
    weights_start: Expr,
}

enum Rows {
    /// A buffer, and where a row starts in the stage's indices.
    InPlace(BufferId, Expr),
    Gathered(BufferId),
}

impl Dots {
    pub fn prepare(stage: &Stage, program: &mut ProgramBuilder) -> Option<Self> {
        let (body, found) = (&stage.body, Contraction::of(stage)?);
        let (&column, outer) = stage.iterators.split_last()?;
        let product = if found.columns.contains(&column) { found } else { found.transposed() };
        let widened = |factor| if let Node::Convert(byte) = *body.node(factor) { Some(byte) } else { None };
        let (element, weight) = (widened(product.left)?, widened(product.right)?);
        let types = [element, weight, product.sum].map(|node| body.dtype(node));
        let load = body.load(weight).filter(|load| load.guard.is_always() && load.lookups.is_empty())?;
        if !product.columns.contains(&column) || !matches!(types, [DType::I8 | DType::U8, DType::I8, DType::I32]) {
            return None;
        }
        let depth = total_extent(&product.depth).as_usize()?;
        let tile_rows = if outer.last().is_some_and(|row| product.rows.contains(row)) { 2 } else { 1 };
        let groups: Vec<Index> = outer.iter().copied().filter(|&index| load.index[0].mentions(index)).collect();
        let source = program.as_constant(load.source)?;
        let packing = Packing { outer: &groups, columns: &[column], width: SUMS / tile_rows };
        let packed = pack(source, load.index[0], packing, &product.depth)?;
        let weights_start = flat_position(&groups) * (packed.len() / total_extent(&groups).as_usize()?.max(1));

        let in_place = body.load(element).filter(|load| load.guard.is_always() && load.lookups.is_empty());
        let rows = match (in_place, &product.depth[..]) {
            (Some(load), &[only]) if depth % WORD == 0 && load.index[0].stride(only) == Some(Expr::ONE) => {
                Rows::InPlace(load.source, load.index[0] - only)
            }
            _ => {
                let ty = TensorType::new(types[0], [tile_rows * depth.next_multiple_of(WORD)]);
                Rows::Gathered(program.temporary(&ty).buffer)
            }
        };
        let (weights, words) = (program.constant(packed).buffer, depth.div_ceil(WORD));
        Some(Self { sum: product.sum, element, depth: product.depth, words, tile_rows, rows, weights, weights_start })
    }

    /// How many of the stage's loops [`Self::emit`] takes.
    pub fn loop_count(&self) -> usize {
        if self.tile_rows == 1 { 1 } else { 2 }
    }

    pub fn emit(&self, b: &mut Builder, stage: &Stage, emitter: &Emitter, loops: &[Loop], point: &Point) {
        let sweep = |b: &mut Builder, count: usize, row: &dyn Fn(Expr) -> Point| {
            let left = self.locate_rows(b, stage, emitter, count, row);
            let columns = loops[loops.len() - 1];
            columns.tiles(b, SUMS / self.tile_rows, &mut |b, first, width| {
                let panel = point.at(self.weights_start) + first * (self.words * WORD);
                let sums = self.multiply(b, &left, panel, width);
                let result = |(at, sum): (usize, Variable)| {
                    let mut point = row((at % count).into()).with(columns.index, first + at / count);
                    point.set(self.sum, b.get(sum));
                    point
                };
                let mut points: Vec<Point> = sums.into_iter().enumerate().map(result).collect();
                emitter.store(b, &mut points);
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
        let op = if dtype == DType::U8 { DotOp::U8 } else { DotOp::I8 };
        match self.rows {
            Rows::InPlace(buffer, start) => {
                let starts = (0..count).map(|number| row(number.into()).at(start)).collect();
                Left { array: b.parameter(buffer, dtype, Access::Read), starts, op }
            }
            Rows::Gathered(scratch) => {
                let (array, length) = (b.parameter(scratch, dtype, Access::ReadWrite), self.words * WORD);
                let (taps, position) = (Taps::new(&stage.body, self.element), flat_position(&self.depth));
                b.repeat(count.into(), |b, number| {
                    taps.each(b, &self.depth, &[row(number)], &mut |b, points| {
                        let element = emitter.value(b, self.element, &mut points[0]);
                        b.store(array, number * length + points[0].at(position), &Guard::ALWAYS, element);
                    })
                });
                Left { array, starts: (0..count).map(|number| (number * length).into()).collect(), op }
            }
        }
    }

    /// The sums of a tile, column by column.
    fn multiply(&self, b: &mut Builder, left: &Left, panel: Expr, width: usize) -> Vec<Variable> {
        let (weights, zero) = (b.parameter(self.weights, DType::I8, Access::Read), b.constant(0));
        let sums: Vec<Variable> = (0..width * left.starts.len()).map(|_| b.variable(zero)).collect();
        Loop::whole(Index::new(0, self.words)).tiles(b, UNROLL, &mut |b, first, length| {
            for word in (0..length).map(|step| first + step) {
                let rows = left.starts.iter().map(|&start| b.load_word(left.array, start + word * WORD, WORD));
                let rows: Vec<_> = rows.collect();
                for (column, sums) in sums.chunks(rows.len()).enumerate() {
                    let weight = b.load_word(weights, panel + (word * (SUMS / self.tile_rows) + column) * WORD, WORD);
                    for (&row, &sum) in rows.iter().zip(sums) {
                        b.modify(sum, |b, so_far| b.dot(left.op, row, weight, so_far));
                    }
                }
            }
        });
        sums
    }
}

/// The rows of a tile.
struct Left {
    array: ArrayId,
    starts: Vec<Expr>,
    op: DotOp,
}

/// Zeros fill the last word of each column, so whatever a row has there adds nothing.
fn pack(source: &Tensor, offset: Expr, packing: Packing, depth: &[Index]) -> Option<Tensor> {
    let lines = [packing.outer, packing.columns].concat();
    let (firsts, taps) = (offset.offsets(&lines)?, offset.offsets(depth)?);
    let origin = offset.at_origin(&[&lines, depth].concat()).as_constant()?;
    let packed = packing.compute(taps.len().next_multiple_of(WORD), WORD, |number, weights| {
        for (tap, weight) in taps.iter().zip(weights) {
            *weight = *source.bytes().get((origin + firsts[number] + tap) as usize)? as i8;
        }
        Some(())
    })?;
    Tensor::from_vec(vec![packed.len()], packed).ok()
}
