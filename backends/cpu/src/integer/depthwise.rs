//! A depthwise convolution of integers, by dot products along a window's columns.
//!
//! Eight channels of the rows under a window are zipped, so that a word has one channel of several rows. Neighbouring
//! windows share those words.

use tosac_middle::expr::{extents, total_extent};
use tosac_middle::kernel::{Access, ArrayId, Builder, DotOp, Value};
use tosac_middle::schedule::{
    Contraction, Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tile, Tiling, typical_stride,
};
use tosac_middle::{DType, Expr, Index};

use super::{Depth, Operands, WordSums, weights};
use crate::contraction::{Product, spread};
use crate::grid::{self, ENOUGH_GROUPS};
use crate::microkernel::{Place, Problem};
use crate::{Cpu, Header, balanced_tile};

/// Of the channels that a tile has.
const VECTORS: usize = 2;
const MOST_TAPS: usize = 81;
/// Bounds the code of a tile.
const MOST_WORDS_IN_TILE: usize = 40;
/// A group takes this many tiles of a line through all its channels, so that they stay in the first cache.
const TILES_IN_GROUP: usize = 16;
/// Those that a vector of results takes beside its dot products.
const FUSED_OPERATIONS: f64 = 12.0;

pub struct Depthwise<'a> {
    stage: &'a Stage,
    /// Its columns are the channels, and its rows one line of the image.
    product: Product,
    sums: WordSums,
}

impl<'a> Depthwise<'a> {
    pub fn prepare(stage: &'a Stage, cpu: &Cpu, program: &mut ProgramBuilder) -> Option<Self> {
        let Contraction { sum, left, right, batch, mut rows, columns, mut depth, total } =
            Contraction::of(stage).filter(|_| cpu.isa.zips)?;
        let (&[channel], line) = (&batch[..], rows.pop()?) else { return None };
        let weights = stage.body.plain_load(left).and(stage.body.plain_load(right))?;
        let operands = Operands::of(stage, sum, [left, right], program)?;
        let input = operands.left;
        let suits = operands.is_constant
            && (columns.is_empty() && total.is_none() && stage.body.dtype(sum) == DType::I32)
            && total_extent(&depth).is_at_most(MOST_TAPS)
            && channel.extent.exact_div(VECTORS * cpu.lanes()).is_some()
            && [input.offset, stage.output_offset].iter().all(|offset| offset.stride(channel) == Some(Expr::ONE))
            && stage.can_vectorise(channel);
        if !suits {
            return None;
        }
        depth.sort_by(|&a, &b| typical_stride(input.offset, b).total_cmp(&typical_stride(input.offset, a)));
        let (run, taps) = depth.split_at((depth.len() - 1).max(1));
        let (run, taps) = (run.to_vec(), taps.to_vec());
        let problem = Problem {
            rows: line.extent,
            columns: channel.extent,
            depth: total_extent(&depth),
            run: line.extent,
            registers_per_vector: 1,
            can_cut_depth: false,
        };
        let product = Product {
            sum,
            total,
            dtype: DType::I32,
            left,
            right: weights.clone(),
            outer: rows,
            rows: vec![line],
            columns: batch,
            depth,
            problem,
            integers: None,
            formula: None,
        };
        let channels = Tiling::new(channel.extent, VECTORS, cpu.lanes());
        // NEON's product of 16-bit integers is slower than plain loops.
        let of_pairs = (cpu.isa.header != Header::Neon).then_some(DotOp::I16);
        let (right, depth) = operands.byte_dot(cpu).into_iter().chain(of_pairs).find_map(|dot| {
            let depth = Depth { taps: taps.clone(), run: run.clone(), dot, overlap: 0, suits_squares: false };
            Some((weights::pack(stage, &product, &operands, &depth, channels, program)?, depth))
        })?;
        let sums = WordSums { left: input, right, depth, blocks: None, steps_per_load: 1, unrolled_dots: 0 };
        Some(Self { stage, product, sums })
    }

    pub fn dispatch(&self, cpu: &Cpu, program: &mut ProgramBuilder) {
        let (Product { outer, problem, .. }, channels) = (&self.product, self.sums.right.columns);
        let words = self.sums.stored_words().typical_count();
        let longest = (cpu.isa.vector_registers / 3).min(8).min(MOST_WORDS_IN_TILE / words).max(1);
        let line = Tiling::new(problem.rows, balanced_tile(problem.rows, longest), 1);
        let blocks = line.count().ceil_div(TILES_IN_GROUP);
        let parts = channels
            .count()
            .minimum(Expr::from(ENOUGH_GROUPS / 2).ceil_div((total_extent(outer) * blocks).typical_count()));
        let cycles = (words as f64 + FUSED_OPERATIONS) * cpu.costs.operation / cpu.lanes() as f64;
        let work = self.stage.elements().as_constant().map(|elements| elements as f64 * cycles);
        let emitter = Emitter::new(self.stage, ReductionStyle::PLAIN, program);
        grid::dispatch(cpu, program, &[extents(outer), vec![blocks, parts]].concat(), work, |b, index| {
            let (point, block, part) =
                (Point::default().with_all(outer, &index), index[outer.len()], index[outer.len() + 1]);
            channels.share(b, part, parts, &mut |b, columns| {
                let place = Place { outer: &point, rows: std::slice::from_ref(&point), columns, fetching: None };
                let at = |(channel, _)| point.with_all(&self.product.columns, &[channel]);
                let mut points: Vec<Point> = columns.positions().into_iter().map(at).collect();
                emitter.hoist(b, &mut points);
                let weights: Vec<Vec<Value>> =
                    (0..words).map(|word| self.sums.right_words(b, &place, word.into())).collect();
                let starts = self.sums.starts(b, &place);
                let starts: Vec<Value> = (0..VECTORS).map(|vector| starts.get(b, 0, vector)).collect();
                line.share(b, block, blocks, &mut |b, tile| {
                    for pixel in (0..tile.steps).map(|step| tile.start + step) {
                        let sums =
                            self.window(b, &point.with_all(&self.product.rows, &[pixel]), columns, &starts, &weights);
                        for (point, sum) in points.iter().zip(sums) {
                            let mut point = point.with_all(&self.product.rows, &[pixel]);
                            [self.product.sum, self.sums.result()].into_iter().for_each(|node| point.set(node, sum));
                            emitter.store(b, &mut [point]);
                        }
                    }
                });
            });
        });
    }

    /// The sums of one pixel.
    fn window(
        &self,
        b: &mut Builder,
        pixel: &Point,
        channels: Tile,
        starts: &[Value],
        weights: &[Vec<Value>],
    ) -> Vec<Value> {
        let (WordSums { left, depth: Depth { taps, run, dot, .. }, .. }, mut sums) = (&self.sums, starts.to_vec());
        let (array, mut weights) = (b.parameter(left.buffer, left.dtype, Access::Read), weights.iter());
        let first = pixel.with_all(&self.product.columns, &[channels.start]);
        let every = |indices: &[Index]| 0..total_extent(indices).typical_count();
        for column in every(taps).map(|tap| spread(&first, taps, tap.into())) {
            let offsets: Vec<Expr> = every(run).map(|term| spread(&column, run, term.into()).at(left.offset)).collect();
            for (terms, weights) in offsets.chunks(dot.parts()).zip(&mut weights) {
                for ((sum, word), &weight) in sums.iter_mut().zip(self.words(b, array, terms)).zip(weights) {
                    *sum = self.sums.dot(b, word, weight, *sum);
                }
            }
        }
        sums
    }

    /// For each channel, a word of its elements at these offsets. A part that is left over meets a weight of 0.
    fn words(&self, b: &mut Builder, array: ArrayId, offsets: &[Expr]) -> [Value; VECTORS] {
        let (dtype, parts) = (self.sums.left.dtype, self.sums.depth.dot.parts());
        let load = |part: usize| {
            let offset = offsets[part.min(offsets.len() - 1)];
            if parts == 2 && dtype != DType::U8 {
                return b.load_word(array, offset + Expr::from(Index::lane(4)) * 2, 2);
            }
            let (bytes, zero) = (b.load_half(array, offset), b.constant(0));
            if parts == 2 { b.zip(1, bytes, zero)[0] } else { self.sums.with_sign_of_dot(b, bytes) }
        };
        let mut rows: Vec<Value> = (0..parts).map(load).collect();
        if parts == 4 {
            rows = rows.chunks(2).map(|pair| b.zip(1, pair[0], pair[1])[0]).collect();
        }
        b.zip(2, rows[0], rows[1])
    }
}
