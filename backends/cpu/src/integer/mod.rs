//! The sums of an integer contraction, by dot products of words: four bytes, or two 16-bit integers.
//!
//! Bytes serve where the processor has such a product and the weights make it exact. All else is widened to
//! 16 bits. Sums wrap, so a zero point may be taken out of the loop whatever the partial sums come to.

mod staging;
mod weights;

use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, Builder, DotOp, Value};
use tosac_middle::linalg::NodeId;
use tosac_middle::program::BufferId;
use tosac_middle::range::Range;
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{ProgramBuilder, Stage, Tiling, are_one_index};
use tosac_middle::{DType, Expr, Index, Scalar};

use super::contraction::{Product, repeat_all};
use super::microkernel::{Accumulators, Ahead, Place};
use crate::Cpu;

/// This many words of 16-bit integers, times bytes less their zero point, have a sum that fits 32 bits.
const SAFE_WORDS: usize = 128;
/// A run of at most this many words is unrolled where that leaves the code small.
const UNROLLED_DOTS: usize = 64;

/// A factor in memory.
#[derive(Clone, Copy)]
struct Operand {
    buffer: BufferId,
    dtype: DType,
    offset: Expr,
    zero_point: i32,
}

impl Operand {
    /// The factor, if it fits 16 bits and its offset grows evenly with each index.
    fn of(stage: &Stage, node: NodeId) -> Option<Self> {
        let factor = stage.body.factor(node)?;
        let (load, dtype) = (stage.body.load(factor.load)?, stage.body.dtype(factor.load));
        let (offset, Range { low, high }) = (load.index[0], Range::of(dtype));
        let zero_point = i128::from(factor.zero_point);
        let is_narrow = matches!(dtype, DType::I8 | DType::U8 | DType::I16)
            && (low..=high).contains(&zero_point)
            && Range { low: low - zero_point, high: high - zero_point }.fits(DType::I16);
        let is_linear =
            offset.indices().into_iter().all(|index| offset.stride(index).is_some_and(Expr::is_nonnegative));
        (is_narrow && is_linear).then_some(Self { buffer: load.source, dtype, offset, zero_point: zero_point as i32 })
    }
}

/// An integer contraction that words can compute.
pub struct Operands {
    left: Operand,
    right: Operand,
    /// Whether the right operand is packed at compile time.
    is_constant: bool,
}

impl Operands {
    pub fn of(stage: &Stage, sum: NodeId, [left, right]: [NodeId; 2], program: &ProgramBuilder) -> Option<Self> {
        let (left, right) = (Operand::of(stage, left)?, Operand::of(stage, right)?);
        let is_static = right.offset.symbols().is_empty()
            && [right.offset.indices(), stage.body.node(sum).bound_indices()]
                .concat()
                .iter()
                .all(|index| index.extent.as_usize().is_some());
        let is_constant = is_static && program.as_constant(right.buffer).is_some();
        let is_exact = match stage.body.dtype(sum) {
            DType::I32 => true,
            DType::I64 => is_constant && right.dtype.bytes() == 1 && left.dtype == DType::I16,
            _ => false,
        };
        is_exact.then_some(Self { left, right, is_constant })
    }

    pub fn is_constant(&self) -> bool {
        self.is_constant
    }

    /// The weights may yet rule out bytes.
    pub fn likely_dot(&self, cpu: &Cpu) -> DotOp {
        self.byte_dot(cpu).unwrap_or(DotOp::I16)
    }

    /// The registers that a tile cannot use, since a dot product takes several instructions or flips signs.
    pub fn scratch_registers(&self, cpu: &Cpu) -> usize {
        match cpu.byte_dot() {
            Some(dot @ (DotOp::I8 | DotOp::U8)) => usize::from(self.left.dtype != dot.part()),
            _ => 1,
        }
    }

    fn byte_dot(&self, cpu: &Cpu) -> Option<DotOp> {
        cpu.byte_dot().filter(|_| self.is_constant && self.left.dtype.bytes() == 1)
    }
}

/// The depth as taps, each a run of terms that are neighbours in the left operand.
#[derive(Clone)]
struct Depth {
    taps: Vec<Index>,
    run: Vec<Index>,
    dot: DotOp,
    /// How far the last word of a run is moved back, so that it ends with the run. The terms that it then
    /// repeats have zero weights.
    overlap: usize,
}

impl Depth {
    fn new(depth: &[Index], operands: &Operands, dot: DotOp) -> Self {
        let left = operands.left.offset;
        let runs = depth.chunk_by(|&outer, &inner| operands.is_constant && are_one_index(left, outer, inner));
        let run = runs.last().filter(|run| left.stride(run[run.len() - 1]) == Some(Expr::ONE)).unwrap_or_default();
        let length = total_extent(run).as_usize().filter(|&length| operands.is_constant && length >= dot.parts());
        let overlap = length.map_or(0, |length| length.next_multiple_of(dot.parts()) - length);
        Self { taps: depth[..depth.len() - run.len()].to_vec(), run: run.to_vec(), dot, overlap }
    }

    fn words_in_run(&self) -> Expr {
        total_extent(&self.run).ceil_div(self.dot.parts())
    }

    fn words(&self) -> Expr {
        total_extent(&self.taps) * self.words_in_run()
    }

    /// Whether no word passes the end of a run.
    fn stays_inside(&self) -> bool {
        self.words_in_run() * self.dot.parts() - self.overlap == total_extent(&self.run)
    }
}

/// The right operand as words: `[outer][panel][word][column]`.
struct Panels {
    buffer: BufferId,
    /// `I32` for whole words, else the type of their parts.
    dtype: DType,
    outer: Vec<Index>,
    columns: Tiling,
    /// What each sum starts from: `[outer][column]`, in whole panels.
    starts: Option<BufferId>,
    /// The node that the sums stand for, which has the bias where `starts` holds that.
    result: NodeId,
    /// Whether a 64-bit sum may pass 32 bits.
    needs_blocks: bool,
}

pub struct WordSums {
    /// Its offset is that of a run's first term.
    left: Operand,
    right: Panels,
    depth: Depth,
}

impl WordSums {
    pub fn prepare(
        stage: &Stage,
        product: &Product,
        operands: &Operands,
        columns: Tiling,
        cpu: &Cpu,
        program: &mut ProgramBuilder,
    ) -> Self {
        let dots = operands.byte_dot(cpu).into_iter().chain([DotOp::I16]);
        let mut depths = dots.map(|dot| Depth::new(&product.depth, operands, dot));
        let packed =
            depths.find_map(|depth| Some((weights::pack(stage, product, operands, &depth, columns, program)?, depth)));
        let (right, depth) = packed.unwrap_or_else(|| {
            let depth = Depth::new(&product.depth, operands, DotOp::I16);
            (staging::right(stage, product, operands.right, &depth, columns, cpu, program), depth)
        });
        // Packed weights have taken the left operand's zero point into the starts.
        let mut left = Operand {
            zero_point: if right.dtype == DType::I32 { operands.left.zero_point } else { 0 },
            ..operands.left
        };
        if left.dtype.bytes() != depth.dot.part().bytes() || left.zero_point != 0 || !depth.stays_inside() {
            left = staging::left(left, depth.dot, cpu, program);
        }
        Self { left: Operand { offset: left.offset.at_origin(&depth.run), ..left }, right, depth }
    }

    pub fn result(&self) -> NodeId {
        self.right.result
    }

    /// The type of the sums that [`Self::tile`] gives.
    pub fn dtype(&self) -> DType {
        if self.right.needs_blocks { DType::I64 } else { DType::I32 }
    }

    pub fn tile(&self, b: &mut Builder, place: &Place) -> Accumulators {
        let (rows, vectors, lanes) = (place.rows.len(), place.columns.steps, self.right.columns.lanes);
        let zeros = |b: &mut Builder, dtype| Accumulators::zeros(b, rows, vectors, Scalar::zero(dtype), lanes);
        let sums = match self.right.starts {
            None => zeros(b, self.dtype()),
            Some(starts) => {
                let array = b.parameter(starts, DType::I32, Access::Read);
                let first = place.outer.at(flat_position(&self.right.outer))
                    * self.right.columns.count()
                    * self.right.columns.size();
                let positions = place.columns.positions();
                Accumulators::new(b, rows, vectors, |b, _, vector| {
                    b.load(array, first + positions[vector].0, &Guard::ALWAYS)
                })
            }
        };
        let ahead = self.ahead(b, place);
        let (words, overlap) = (self.depth.words_in_run(), self.depth.overlap);
        let in_place = words - usize::from(overlap > 0);
        repeat_all(b, &self.depth.taps, &[], &mut |b, taps| {
            let add = |b: &mut Builder, count: Expr, first: Expr, back: usize| {
                let block = self.right.needs_blocks.then(|| zeros(b, DType::I32));
                let step = |b: &mut Builder, word: Expr| {
                    ahead.as_ref().inspect(|ahead| ahead.fetch(b, self.position(place, taps, first + word)));
                    self.step(b, block.as_ref().unwrap_or(&sums), place, taps, first + word, back)
                };
                match count.as_usize().filter(|count| count * rows * vectors <= UNROLLED_DOTS) {
                    Some(count) => (0..count).for_each(|word| step(b, word.into())),
                    None => b.repeat(count, step),
                }
                block.inspect(|block| sums.add_widened(b, block));
            };
            let blocks = if self.right.needs_blocks { in_place / SAFE_WORDS } else { Expr::ZERO };
            b.repeat(blocks, |b, block| add(b, SAFE_WORDS.into(), block * SAFE_WORDS, 0));
            add(b, in_place - blocks * SAFE_WORDS, blocks * SAFE_WORDS, 0);
            if overlap > 0 {
                add(b, Expr::ONE, in_place, overlap);
            }
        });
        sums
    }

    /// Adds the products of one word of a run, which has been moved `back` by some terms.
    fn step(&self, b: &mut Builder, sums: &Accumulators, place: &Place, taps: &[Expr], word: Expr, back: usize) {
        let Depth { dot, taps: ref indices, .. } = self.depth;
        let right = self.right_words(b, place, self.position(place, taps, word));
        let array = b.parameter(self.left.buffer, self.left.dtype, Access::Read);
        let left = |b: &mut Builder, row: usize| {
            let offset = place.rows[row].with_all(indices, taps).at(self.left.offset) + word * dot.parts() - back;
            let value = b.load_word(array, offset, dot.parts());
            if self.left.dtype == dot.part() {
                return value;
            }
            let (value, signs) = (b.widen(value, self.right.columns.lanes), b.constant(i32::from_le_bytes([0x80; 4])));
            b.binary(BinaryOp::Xor, value, signs)
        };
        sums.add_by(b, &right, left, |b, left, right, sum| b.dot(dot, left, right, sum));
    }

    /// That of a run's word along the whole depth.
    fn position(&self, place: &Place, taps: &[Expr], word: Expr) -> Expr {
        place.outer.with_all(&self.depth.taps, taps).at(flat_position(&self.depth.taps)) * self.depth.words_in_run()
            + word
    }

    /// How many elements of the panels make a word.
    fn parts(&self) -> usize {
        if self.right.dtype == DType::I32 { 1 } else { self.depth.dot.parts() }
    }

    fn panel(&self, place: &Place) -> Expr {
        let Panels { ref outer, columns, .. } = self.right;
        place.outer.at(flat_position(outer)) * columns.count() + place.columns.start / columns.size()
    }

    fn ahead(&self, b: &mut Builder, place: &Place) -> Option<Ahead> {
        let (Panels { buffer, dtype, columns, .. }, words) = (&self.right, self.depth.words());
        let (array, width) = (b.parameter(*buffer, *dtype, Access::Read), columns.size() * self.parts());
        Some(place.fetching.filter(|own| own.tiles != Expr::ONE)?.ahead(
            b,
            array,
            self.panel(place) * words * width,
            [width, dtype.bytes()],
            words,
        ))
    }

    fn right_words(&self, b: &mut Builder, place: &Place, position: Expr) -> Vec<Value> {
        let (Panels { buffer, dtype, columns, .. }, parts) = (&self.right, self.parts());
        let (array, width) = (b.parameter(*buffer, *dtype, Access::Read), columns.size());
        let first = (self.panel(place) * self.depth.words() + position) * width - place.columns.start / width * width;
        let load = |(column, _): (Expr, Guard)| match parts {
            1 => b.load(array, first + column, &Guard::ALWAYS),
            _ => b.load_word(array, (first + column) * parts, parts),
        };
        place.columns.positions().into_iter().map(load).collect()
    }
}
