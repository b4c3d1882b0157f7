//! A contraction of bytes with constant weights, as dot products of words.
//!
//! A tile has two rows and two columns, or one row and four. With vectors, a word is a whole vector of bytes. Rows
//! that are not whole words in memory, such as the padded windows of a convolution, are first gathered into a scratch
//! buffer.

use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, ArrayId, Builder, DotOp, Variable};
use tosac_middle::linalg::{Node, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::{Contraction, Emitter, Packing, Point, ProgramBuilder, Stage};
use tosac_middle::{DType, Expr, Index, Tensor, TensorType};

use super::layer::{Loop, result_lanes, suit_vectors};
use super::taps::Taps;
use crate::Cpu;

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
    /// Those of a word, and those of a tile's results.
    lanes: usize,
    result_lanes: usize,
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
    pub fn prepare(stage: &Stage, cpu: &Cpu, program: &mut ProgramBuilder) -> Option<Self> {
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
        // A vector's product needs both sides signed.
        let lanes = if types[0] == DType::I8 { cpu.lanes() } else { 1 };
        let (word, beneath) = (WORD * lanes, body.beneath(product.sum));
        let result_lanes = if lanes == SUMS { result_lanes(stage, |id| beneath[id.position()], cpu) } else { 1 };
        let tile_rows = if lanes == 1 && outer.last().is_some_and(|row| product.rows.contains(row)) { 2 } else { 1 };
        let groups: Vec<Index> = outer.iter().copied().filter(|&index| load.index[0].mentions(index)).collect();
        let source = program.as_constant(load.source)?;
        let packing = Packing { outer: &groups, columns: &[column], width: SUMS / tile_rows };
        let packed = pack(source, load.index[0], packing, &product.depth, word)?;
        let weights_start = flat_position(&groups) * (packed.len() / total_extent(&groups).as_usize()?.max(1));

        let in_place = body.load(element).filter(|load| load.guard.is_always() && load.lookups.is_empty());
        let rows = match (in_place, &product.depth[..]) {
            (Some(load), &[only]) if depth % word == 0 && load.index[0].stride(only) == Some(Expr::ONE) => {
                Rows::InPlace(load.source, load.index[0] - only)
            }
            _ => {
                let ty = TensorType::new(types[0], [tile_rows * depth.next_multiple_of(word)]);
                Rows::Gathered(program.temporary(&ty).buffer)
            }
        };
        let (weights, words) = (program.constant(packed).buffer, depth.div_ceil(word));
        Some(Self {
            sum: product.sum,
            element,
            depth: product.depth,
            words,
            lanes,
            result_lanes,
            tile_rows,
            rows,
            weights,
            weights_start,
        })
    }

    /// The bytes of a row or a column.
    fn length(&self) -> usize {
        self.words * WORD * self.lanes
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
                let panel = point.at(self.weights_start) + first * self.length();
                let sums = self.multiply(b, &left, panel, width);
                if width == self.result_lanes && width > 1 {
                    let (mut point, sums) = (
                        row(Expr::ZERO).with(columns.index, first + Index::lane(width)),
                        sums.iter().map(|&sum| b.get(sum)).collect(),
                    );
                    point.set(self.sum, b.join(sums));
                    return emitter.store(b, &mut [point]);
                }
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
                let (array, length) = (b.parameter(scratch, dtype, Access::ReadWrite), self.length());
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
                Left { array, starts: (0..count).map(|number| (number * length).into()).collect(), op }
            }
        }
    }

    /// The sums of a tile, column by column.
    fn multiply(&self, b: &mut Builder, left: &Left, panel: Expr, width: usize) -> Vec<Variable> {
        let (weights, zero) = (b.parameter(self.weights, DType::I8, Access::Read), b.constant(0));
        let sums: Vec<Variable> = (0..width * left.starts.len()).map(|_| b.variable(zero)).collect();
        let lane = if self.lanes > 1 { Index::lane(self.lanes).into() } else { Expr::ZERO };
        let load = |b: &mut Builder, array, start: Expr, word: Expr| {
            b.load_word(array, start + (word * self.lanes + lane) * WORD, WORD)
        };
        Loop::whole(Index::new(0, self.words)).tiles(b, UNROLL, &mut |b, first, length| {
            for word in (0..length).map(|step| first + step) {
                let rows = left.starts.iter().map(|&start| load(b, left.array, start, word));
                let rows: Vec<_> = rows.collect();
                for (column, sums) in sums.chunks(rows.len()).enumerate() {
                    let weight = load(b, weights, panel, word * (SUMS / self.tile_rows) + column);
                    for (&row, &sum) in rows.iter().zip(sums) {
                        b.modify(sum, |b, so_far| {
                            if self.lanes == 1 {
                                return b.dot(left.op, row, weight, so_far);
                            }
                            let parts = b.dot(left.op, row, weight, zero);
                            let total = b.horizontal(ReduceOp::Sum, parts);
                            b.binary(BinaryOp::Add, so_far, total)
                        });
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
fn pack(source: &Tensor, offset: Expr, packing: Packing, depth: &[Index], word: usize) -> Option<Tensor> {
    let lines = [packing.outer, packing.columns].concat();
    let (firsts, taps) = (offset.offsets(&lines)?, offset.offsets(depth)?);
    let origin = offset.at_origin(&[&lines, depth].concat()).as_constant()?;
    let packed = packing.compute(taps.len().next_multiple_of(word), word, |number, weights| {
        for (tap, weight) in taps.iter().zip(weights) {
            *weight = *source.bytes().get((origin + firsts[number] + tap) as usize)? as i8;
        }
        Some(())
    })?;
    Tensor::from_vec(vec![packed.len()], packed).ok()
}
