//! The sums of an integer contraction, by dot products of words: four bytes, or two 16-bit integers.
//!
//! Bytes serve where the processor has such a product and the weights make it exact. All else is widened to
//! 16 bits. Sums wrap, so a zero point may be taken out of the loop whatever the partial sums come to.
//! Short blocks of float16 go the same way, with two sums in each word.

mod blocks;
mod depthwise;
mod squares;
mod staging;
mod weights;

use blocks::Blocks;
pub use depthwise::Depthwise;
use tosac_middle::expr::{Guard, flat_position, total_extent};
use tosac_middle::kernel::{Access, Builder, DotOp, Value};
use tosac_middle::linalg::NodeId;
use tosac_middle::program::BufferId;
use tosac_middle::range::Range;
use tosac_middle::scalar::BinaryOp;
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, Stage, Tiling, are_one_index};
use tosac_middle::{DType, Expr, Index, Scalar};

use super::contraction::{Product, repeat_all};
use super::microkernel::{Accumulators, Ahead, Place, in_passes};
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
        (is_narrow && is_linear(offset)).then_some(Self {
            buffer: load.source,
            dtype,
            offset,
            zero_point: zero_point as i32,
        })
    }
}

fn is_linear(offset: Expr) -> bool {
    offset.indices().into_iter().all(|index| offset.stride(index).is_some_and(Expr::is_nonnegative))
}

fn is_packable(stage: &Stage, sum: NodeId, right: Operand, program: &ProgramBuilder) -> bool {
    let indices = [right.offset.indices(), stage.body.node(sum).bound_indices()].concat();
    right.offset.symbols().is_empty()
        && indices.iter().all(|index| index.extent.as_usize().is_some())
        && program.as_constant(right.buffer).is_some()
}

/// A contraction that words can compute.
pub struct Operands {
    left: Operand,
    right: Operand,
    /// Whether the right operand is packed at compile time.
    is_constant: bool,
    /// How many indices at the start of the depth count blocks that have scales of their own.
    block_indices: usize,
}

impl Operands {
    pub fn of(stage: &Stage, sum: NodeId, [left, right]: [NodeId; 2], program: &ProgramBuilder) -> Option<Self> {
        let (left, right) = (Operand::of(stage, left)?, Operand::of(stage, right)?);
        let is_constant = is_packable(stage, sum, right, program);
        let is_exact = match stage.body.dtype(sum) {
            DType::I32 => true,
            DType::I64 => is_constant && right.dtype.bytes() == 1 && left.dtype == DType::I16,
            _ => false,
        };
        let total = stage.body.as_product().and_then(|product| product.total);
        let block_indices = total.map_or(0, |total| stage.body.node(total).bound_indices().len());
        is_exact.then_some(Self { left, right, is_constant, block_indices })
    }

    /// The sum of one block of float16, if each word is two neighbours of its left operand.
    pub fn of_halves(
        stage: &Stage,
        sum: NodeId,
        factors: [NodeId; 2],
        cpu: &Cpu,
        program: &ProgramBuilder,
    ) -> Option<Self> {
        let (body, total) = (&stage.body, stage.body.as_product()?.total?);
        let [left, right] = factors.map(|node| {
            let load = body.load(body.factor(node)?.load)?;
            Some(Operand { buffer: load.source, dtype: DType::F16, offset: load.index[0], zero_point: 0 })
        });
        let (left, right, [term]) = (left?, right?, &body.node(sum).bound_indices()[..]) else { return None };
        let is_paired = left.offset.stride(*term) == Some(Expr::ONE) && term.extent.exact_div(2).is_some();
        let is_constant = is_packable(stage, sum, right, program) && is_linear(right.offset);
        let block_indices = body.node(total).bound_indices().len();
        (cpu.may_round && cpu.rates().short == DType::F16 && is_paired && is_constant).then_some(Self {
            left,
            right,
            is_constant,
            block_indices,
        })
    }

    pub fn is_constant(&self) -> bool {
        self.is_constant
    }

    /// The weights may yet rule out bytes.
    pub fn likely_dot(&self, cpu: &Cpu) -> DotOp {
        self.byte_dot(cpu).unwrap_or(self.dot_of_pairs())
    }

    /// Whether tiles multiply two rows by two columns at once, unless the weights rule that out.
    pub fn take_squares(&self, product: &Product, cpu: &Cpu) -> bool {
        let fits = |depth: Depth| {
            let words = depth.words_in_run().as_usize().unwrap_or(0);
            depth.overlap == 0 && words >= cpu.lanes() && words.is_multiple_of(2)
        };
        cpu.has_dot(DotOp::I8Square)
            && self.block_indices == 0
            && product.problem.rows.typical_count() > 1
            && self.byte_dot(cpu).is_some_and(|dot| fits(Depth::new(&product.depth, self, dot)))
    }

    fn dot_of_pairs(&self) -> DotOp {
        if self.left.dtype == DType::F16 { DotOp::F16 } else { DotOp::I16 }
    }

    /// The registers that a tile cannot use, since a dot product takes several instructions or flips signs.
    pub fn scratch_registers(&self, cpu: &Cpu) -> usize {
        match cpu.byte_dot() {
            // Codes that share a byte take a mask, and in a short sum ones too.
            Some(dot) if self.block_indices > 0 && self.left.dtype.bytes() == 1 => {
                1 + usize::from(dot == DotOp::U8Short)
            }
            Some(dot @ (DotOp::I8 | DotOp::U8)) => usize::from(self.left.dtype != dot.part()),
            _ => 1,
        }
    }

    /// Whether the weights take the unsigned side of a dot product, so that the input needs no flipping.
    fn are_swapped(&self, dot: DotOp) -> bool {
        (self.left.dtype, dot.part(), self.right.dtype, self.right.zero_point) == (DType::I8, DType::U8, DType::U8, 0)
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
    suits_squares: bool,
}

impl Depth {
    fn new(depth: &[Index], operands: &Operands, dot: DotOp) -> Self {
        let left = operands.left.offset;
        let runs = depth[operands.block_indices..]
            .chunk_by(|&outer, &inner| operands.is_constant && are_one_index(left, outer, inner));
        let run = runs.last().filter(|run| left.stride(run[run.len() - 1]) == Some(Expr::ONE)).unwrap_or_default();
        let length = total_extent(run).as_usize().filter(|&length| operands.is_constant && length >= dot.parts());
        let overlap = length.map_or(0, |length| length.next_multiple_of(dot.parts()) - length);
        Self { taps: depth[..depth.len() - run.len()].to_vec(), run: run.to_vec(), dot, overlap, suits_squares: false }
    }

    fn words_in_run(&self) -> Expr {
        total_extent(&self.run).ceil_div(self.dot.parts())
    }

    /// Whether no word passes the end of a run.
    fn stays_inside(&self) -> bool {
        self.words_in_run() * self.dot.parts() - self.overlap == total_extent(&self.run)
    }
}

/// How many words lie in one, each in some bits of every byte, and the weight that a field of 0 stands for.
#[derive(Clone, Copy)]
struct Fields {
    count: usize,
    least: i8,
}

impl Fields {
    const WHOLE: Self = Self { count: 1, least: 0 };

    fn word(self, b: &mut Builder, stored: Value, field: usize) -> Value {
        let bits = 8 / self.count;
        let in_each_byte = |op: BinaryOp, byte: u8| (op, i32::from_le_bytes([byte; 4]));
        let shift = (field > 0).then_some((BinaryOp::ShiftRight, (field * bits) as i32));
        let mask = (self.count > 1).then(|| in_each_byte(BinaryOp::And, (1 << bits) - 1));
        // Counted from -128, no byte carries into the next.
        let offset = [in_each_byte(BinaryOp::Add, self.least as u8 ^ 0x80), in_each_byte(BinaryOp::Xor, 0x80)];
        let steps = shift.into_iter().chain(mask).chain(offset.into_iter().filter(|_| self.least != 0));
        steps.fold(stored, |word, (op, operand)| {
            let operand = b.constant(operand);
            b.binary(op, word, operand)
        })
    }
}

/// The right operand as words: `[outer][panel][word][column]`.
struct Panels {
    buffer: BufferId,
    /// `I32` for whole words, else the type of their parts.
    dtype: DType,
    fields: Fields,
    /// Whether two successive words of a column lie together.
    has_squares: bool,
    is_swapped: bool,
    /// Whether bytes that are widened to 16 bits stand for numbers up to 255.
    has_unsigned_pairs: bool,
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
    blocks: Option<Blocks>,
    steps_per_load: usize,
    unrolled_dots: usize,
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
        let dots = operands.byte_dot(cpu).into_iter().chain([operands.dot_of_pairs()]);
        let mut depths = dots.map(|dot| Depth {
            suits_squares: dot == DotOp::I8 && operands.take_squares(product, cpu),
            ..Depth::new(&product.depth, operands, dot)
        });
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
        let blocks = Blocks::prepare(stage, product, columns.size(), program);
        let steps_per_load = cpu.steps_per_load(Some(depth.dot));
        Self {
            left: Operand { offset: left.offset.at_origin(&depth.run), ..left },
            right,
            depth,
            blocks,
            steps_per_load,
            unrolled_dots: if cpu.isa.spills_when_unrolled { 0 } else { UNROLLED_DOTS },
        }
    }

    pub fn result(&self) -> NodeId {
        self.blocks.as_ref().map_or(self.right.result, |blocks| blocks.total)
    }

    /// The type of the sums that [`Self::tile`] gives.
    pub fn dtype(&self) -> DType {
        match self.blocks {
            Some(_) => DType::F32,
            None if self.right.needs_blocks => DType::I64,
            None => DType::I32,
        }
    }

    pub fn tile(&self, b: &mut Builder, emitter: &Emitter, product: &Product, place: &Place) -> Accumulators {
        let (lanes, ahead) = (self.right.columns.lanes, self.ahead(b, place));
        let add =
            |b: &mut Builder, sums: &Accumulators, block: &[Expr]| self.add(b, sums, place, block, ahead.as_ref());
        if let Some(blocks) = &self.blocks {
            return blocks.totals(b, emitter, product, place, lanes, &add);
        }
        let sums = self.starts(b, place);
        if self.right.has_squares {
            return self.add_squares(b, &sums, place, ahead.as_ref());
        }
        add(b, &sums, &[]);
        sums
    }

    fn starts(&self, b: &mut Builder, place: &Place) -> Accumulators {
        let (rows, vectors, lanes) = (place.rows.len(), place.columns.steps, self.right.columns.lanes);
        match self.right.starts {
            None => Accumulators::zeros(b, rows, vectors, Scalar::zero(self.dtype()), lanes),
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
        }
    }

    /// Adds the products of all the taps that start with `block`.
    fn add(&self, b: &mut Builder, sums: &Accumulators, place: &Place, block: &[Expr], ahead: Option<&Ahead>) {
        let (rows, vectors, lanes) = (place.rows.len(), place.columns.steps, self.right.columns.lanes);
        let (fields, overlap) = (self.right.fields.count, self.depth.overlap);
        let in_place = self.stored_in_run() - usize::from(overlap > 0);
        repeat_all(b, &self.depth.taps, block, &mut |b, taps| {
            let add = |b: &mut Builder, count: Expr, first: Expr, back: usize| {
                let narrow = self.right.needs_blocks.then(|| Accumulators::zeros(b, rows, vectors, 0.into(), lanes));
                let mut pass = |b: &mut Builder, word: Expr, words: usize| {
                    ahead.inspect(|ahead| ahead.fetch(b, self.position(place, taps, first + word)));
                    self.pass(b, narrow.as_ref().unwrap_or(sums), place, taps, (first + word, words), back)
                };
                let together = (self.steps_per_load / fields).max(1);
                match count.as_usize().filter(|count| count * fields * rows * vectors <= self.unrolled_dots) {
                    Some(count) => {
                        let whole = count / together * together;
                        (0..whole).step_by(together).for_each(|word| pass(b, word.into(), together));
                        (whole..count).for_each(|word| pass(b, word.into(), 1));
                    }
                    None => in_passes(b, [count; 2], together, &mut pass),
                }
                narrow.inspect(|narrow| sums.add_widened(b, narrow));
            };
            let blocks = if self.right.needs_blocks { in_place / SAFE_WORDS } else { Expr::ZERO };
            b.repeat(blocks, |b, block| add(b, SAFE_WORDS.into(), block * SAFE_WORDS, 0));
            add(b, in_place - blocks * SAFE_WORDS, blocks * SAFE_WORDS, 0);
            if overlap > 0 {
                add(b, Expr::ONE, in_place, overlap);
            }
        });
    }

    /// Adds the products of `count` stored words of a run from `first` on, which have been moved `back` by some terms.
    fn pass(
        &self,
        b: &mut Builder,
        sums: &Accumulators,
        place: &Place,
        taps: &[Expr],
        (first, count): (Expr, usize),
        back: usize,
    ) {
        let (Depth { dot, .. }, Panels { fields, columns, .. }) = (&self.depth, &self.right);
        let load = |b: &mut Builder, row: usize, step: Expr| {
            self.left_word(b, &place.rows[row], taps, (first * fields.count + step) * dot.parts() - back)
        };
        let in_vectors =
            (0..place.rows.len()).filter(|_| self.steps_per_load > 1 && count * fields.count == columns.lanes);
        let runs: Vec<Value> = in_vectors.map(|row| load(b, row, Index::lane(columns.lanes).into())).collect();
        for word in 0..count {
            let packed = self.right_words(b, place, self.position(place, taps, first + word));
            for field in 0..fields.count {
                let right: Vec<Value> = packed.iter().map(|&words| fields.word(b, words, field)).collect();
                let step = word * fields.count + field;
                let left = |b: &mut Builder, row: usize| match runs.get(row) {
                    Some(&run) => b.lane(run, step),
                    None => load(b, row, step.into()),
                };
                sums.add_by(b, &right, left, |b, left, right, sum| self.dot(b, left, right, sum));
            }
        }
    }

    fn dot(&self, b: &mut Builder, left: Value, right: Value, sum: Value) -> Value {
        let [first, second] = if self.right.is_swapped { [right, left] } else { [left, right] };
        b.dot(self.depth.dot, first, second, sum)
    }

    /// The word that begins at a run's `term`.
    fn left_word(&self, b: &mut Builder, row: &Point, taps: &[Expr], term: Expr) -> Value {
        let array = b.parameter(self.left.buffer, self.left.dtype, Access::Read);
        let offset = row.with_all(&self.depth.taps, taps).at(self.left.offset) + term;
        let word = b.load_word(array, offset, self.depth.dot.parts());
        self.with_sign_of_dot(b, word)
    }

    fn with_sign_of_dot(&self, b: &mut Builder, word: Value) -> Value {
        if self.left.dtype == self.depth.dot.part() || self.right.is_swapped {
            return word;
        }
        let (word, signs) = (b.widen(word, self.right.columns.lanes), b.constant(i32::from_le_bytes([0x80; 4])));
        b.binary(BinaryOp::Xor, word, signs)
    }

    fn stored_in_run(&self) -> Expr {
        self.depth.words_in_run() / self.right.fields.count
    }

    fn stored_words(&self) -> Expr {
        total_extent(&self.depth.taps) * self.stored_in_run()
    }

    /// That of a run's word along the whole depth.
    fn position(&self, place: &Place, taps: &[Expr], word: Expr) -> Expr {
        place.outer.with_all(&self.depth.taps, taps).at(flat_position(&self.depth.taps)) * self.stored_in_run() + word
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
        let (Panels { buffer, dtype, columns, .. }, words) = (&self.right, self.stored_words());
        let (array, width) = (b.parameter(*buffer, *dtype, Access::Read), columns.size() * self.parts());
        Some(place.fetching.filter(|own| own.tiles != Expr::ONE || self.blocks.is_some())?.ahead(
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
        let first = (self.panel(place) * self.stored_words() + position) * width - place.columns.start / width * width;
        let load = |(column, _): (Expr, Guard)| match parts {
            1 => b.load(array, first + column, &Guard::ALWAYS),
            _ if self.right.has_unsigned_pairs => {
                let (signed, low_bytes) =
                    (b.load_word(array, (first + column) * parts, parts), b.constant(0x00ff_00ff));
                b.binary(BinaryOp::And, signed, low_bytes)
            }
            _ => b.load_word(array, (first + column) * parts, parts),
        };
        place.columns.positions().into_iter().map(load).collect()
    }
}
