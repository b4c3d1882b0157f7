//! 3x3 convolutions by Winograd's minimal filtering, in four dispatches. They transform patches of the image, mark
//! those without outliers, multiply over channels for each point of a patch, and transform back and do the fused work.
//! The last computes an unmarked patch directly.

use tosac_middle::expr::{Guard, total_extent};
use tosac_middle::kernel::{Builder, Variable};
use tosac_middle::linalg::{BodyBuilder, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::schedule::winograd::{Filtering, Patch, TAPS, Weights, Window, both_ways, is_even};
use tosac_middle::schedule::{Contraction, Emitter, Point, ProgramBuilder, ReductionStyle, Stage, View};
use tosac_middle::{DType, Expr, Index, Result, TensorType};

use super::Driver;
use super::cost::{GATHER, OPERATION};
use super::nest::by_stride;
use crate::locate_clamped;

const ALWAYS: &Guard = &Guard::ALWAYS;
/// Direct convolution rounds less, so it is kept unless this share of its time or less is left.
const WORTH_IT: f64 = 0.8;
/// What the further kernels cost, to start and to compile, in nanoseconds.
const MORE_KERNELS: f64 = 300_000.0;
/// The channels that a thread transforms: one word of them.
const PAIR: usize = 2;
/// Keeps the patches of a tile out of each other's cache sets.
const ROW_PADDING: usize = 16;

/// A 3x3 convolution of stride 1, with constant weights.
pub(super) struct Convolution<'a> {
    stage: &'a Stage,
    sum: NodeId,
    window: Window,
    weights: BufferId,
    filter: Index,
}

/// A convolution, with its transformed weights in one panel.
pub(super) struct Transformed<'a> {
    convolution: Convolution<'a>,
    filtering: Filtering,
    weights: Weights,
    threads: usize,
}

impl<'a> Convolution<'a> {
    pub fn worth_transforming(stage: &'a Stage, driver: Driver, program: &ProgramBuilder) -> Option<Transformed<'a>> {
        let product = Contraction::of(stage)?;
        let mut products = [product.clone(), product.transposed()].into_iter();
        let convolution = products.find_map(|product| Self::recognise(stage, product, program))?;
        let Self { ref window, weights, filter, .. } = convolution;
        let direct = convolution.multiplying(TAPS * TAPS, total_extent(&window.images) * total_extent(&window.axes));
        let times = Filtering::ALL.map(|filtering| (convolution.time(filtering), filtering));
        let gains = times.into_iter().filter(|&(time, _)| time < WORTH_IT * direct);
        let ((_, filtering), filters) = (gains.min_by(|a, b| a.0.total_cmp(&b.0))?, filter.extent.as_usize()?);
        let weights = window.transform_weights(program.as_constant(weights)?, filtering, (filter, filters), filters)?;
        Some(Transformed { convolution, filtering, weights, threads: driver.lanes })
    }

    fn recognise(stage: &'a Stage, product: Contraction, program: &ProgramBuilder) -> Option<Self> {
        let plain = |node| stage.body.load(node).filter(|load| load.guard.is_always() && load.lookups.is_empty());
        let (input, weights) = (plain(product.left)?, plain(product.right)?);
        let window = Window::of(stage, [input, weights], &by_stride(&product.depth, &input.index), &product.rows)?;
        let &[filter] = &product.columns[..] else { return None };
        let is_paired = |index: Index| index.extent.as_usize().is_some_and(|extent| extent.is_multiple_of(PAIR));
        let fits = stage.body.dtype(product.sum) == DType::F32
            && product.batch.is_empty()
            && is_paired(window.channel)
            && is_paired(filter)
            && program.as_constant(weights.source).is_some();
        fits.then_some(Self { stage, sum: product.sum, window, weights: weights.source, filter })
    }

    /// The time of `points` matmuls with this many rows, on eight lanes. Few rows share each gather of weights.
    fn multiplying(&self, points: usize, rows: Expr) -> f64 {
        let rows = rows.typical_count() as f64;
        let products = points as f64 * rows * total_extent(&[self.window.channel, self.filter]).estimate() as f64 / 8.0;
        products * (2.0 * OPERATION + GATHER / PAIR as f64 / rows.min(28.0))
    }

    fn time(&self, filtering: Filtering) -> f64 {
        let (points, patches) = (filtering.inputs().pow(2), self.window.patches(filtering));
        let vectors =
            (patches * (self.window.channel.extent + self.filter.extent)).estimate() as f64 / (8 * PAIR) as f64;
        self.multiplying(points, patches) + vectors * points as f64 * 3.0 * GATHER + MORE_KERNELS
    }
}

/// What one thread transforms.
struct Share {
    number: Expr,
    patch: Patch,
    channels: [Expr; PAIR],
}

impl Transformed<'_> {
    pub fn schedule(
        &self,
        program: &mut ProgramBuilder,
        multiply: impl FnOnce(Stage, &mut ProgramBuilder) -> Result<()>,
    ) -> Result<()> {
        let (channel, filter) = (self.convolution.window.channel, self.convolution.filter);
        let points = Expr::from(self.filtering.inputs().pow(2));
        let patches = self.convolution.window.patches(self.filtering);
        let [inputs, products] = [channel, filter]
            .map(|last| program.temporary(&TensorType::new(DType::F32, [points, patches, last.extent + ROW_PADDING])));
        let shape = [patches, channel.extent / PAIR, self.filtering.excesses().into()];
        let excesses = program.temporary(&TensorType::new(DType::F32, shape));
        let importance = program.constant(self.weights.importance.clone());
        self.for_each_share(channel, program, |b, share| {
            self.transform_input(b, share, &inputs, &importance, &excesses)
        });
        let marks = self.mark_even_patches(&excesses, program);

        let weights = program.constant(self.weights.transformed.clone());
        let indices = [(0, points), (1, patches), (2, filter.extent), (3, channel.extent)];
        let indices = indices.map(|(id, extent)| Index::new(id, extent));
        let [point, patch, filter, channel] = indices.map(Expr::from);
        let mut body = BodyBuilder::default();
        let left = body.read(inputs.buffer, vec![inputs.offset_of(&[point, patch, channel])], DType::F32);
        let right =
            body.read(weights.buffer, vec![weights.offset_of(&[Expr::ZERO, point, channel, filter])], DType::F32);
        let product = body.binary(BinaryOp::Mul, left, right);
        let sum = body.reduce(ReduceOp::Sum, vec![indices[3]], product);
        let iterators = indices[..3].iter().copied().filter(|index| index.extent != Expr::ONE).collect();
        let output_offset = products.offset_of(&[point, patch, filter]);
        multiply(Stage { iterators, body: body.finish(sum), output: products.buffer, output_offset }, program)?;

        let emitter = Emitter::new(self.convolution.stage, ReductionStyle::PLAIN, program);
        self.for_each_share(indices[2], program, |b, share| {
            self.transform_output(b, share, &products, &marks, &emitter)
        });
        Ok(())
    }

    fn for_each_share(&self, channel: Index, program: &mut ProgramBuilder, build: impl FnOnce(&mut Builder, &Share)) {
        let window = &self.convolution.window;
        let extents = [window.patches(self.filtering), channel.extent / PAIR];
        let mut b = Builder::new((extents[0] * extents[1]).ceil_div(self.threads), self.threads);
        let position = b.group() * self.threads + b.thread();
        let at = locate_clamped(&mut b, position, &extents);
        let patch = window.patch(&mut b, self.filtering, at[0]);
        build(&mut b, &Share { number: at[0], patch, channels: [0, 1].map(|step: usize| at[1] * PAIR + step) });
        program.dispatch(b);
    }

    fn transform_input(&self, b: &mut Builder, share: &Share, inputs: &View, importance: &View, excesses: &View) {
        let mut sums = vec![b.constant(0f32); self.filtering.excesses()];
        for channel in share.channels {
            let store = |b: &mut Builder, point, value| inputs.store(b, &[point, share.number, channel], ALWAYS, value);
            let own =
                self.convolution.window.transform_input(b, self.filtering, &share.patch, (channel, ALWAYS), store);
            let importance = importance.load(b, &[channel], ALWAYS);
            sums.iter_mut().zip(own).for_each(|(sum, excess)| *sum = b.fma(importance, excess, *sum));
        }
        for (pixel, sum) in sums.into_iter().enumerate() {
            excesses.store(b, &[share.number, share.channels[0] / PAIR, pixel.into()], ALWAYS, sum);
        }
    }

    /// For each patch, 1 if it may be transformed, and else 0.
    fn mark_even_patches(&self, excesses: &View, program: &mut ProgramBuilder) -> View {
        let marks = program.temporary(&TensorType::new(DType::I32, [excesses.shape[0]]));
        program.for_each(&marks.shape, |b, patch| {
            let sums: Vec<Variable> = (0..self.filtering.excesses()).map(|_| b.splat_variable(0f32, 1)).collect();
            b.repeat(excesses.shape[1], |b, pair| {
                for (pixel, &sum) in sums.iter().enumerate() {
                    let excess = excesses.load(b, &[patch[0], pair, pixel.into()], ALWAYS);
                    b.update(sum, BinaryOp::Add, excess);
                }
            });
            let sums: Vec<_> = sums.into_iter().map(|sum| b.get(sum)).collect();
            let is_even = is_even(b, &sums);
            let mark = b.convert(is_even, DType::I32);
            marks.store(b, &patch, ALWAYS, mark);
        });
        marks
    }

    fn transform_output(&self, b: &mut Builder, share: &Share, products: &View, marks: &View, emitter: &Emitter) {
        let (Convolution { sum, filter, window, .. }, patch) = (&self.convolution, &share.patch);
        let (size, outputs, extents) =
            (self.filtering.inputs(), self.filtering.outputs(), window.axes.map(|axis| axis.extent));
        let sums = share.channels.map(|own| {
            let load = |b: &mut Builder, y, x| products.load(b, &[Expr::from(y * size + x), share.number, own], ALWAYS);
            let mut sums: Vec<Variable> = Vec::new();
            let keep = |b: &mut Builder, _, _, sum| sums.push(b.variable(sum));
            both_ways(b, size, |b, line| self.filtering.transform_output(b, line), load, keep);
            sums
        });
        let place = |position: usize| [patch.corner[0] + position / outputs, patch.corner[1] + position % outputs];
        let point = |at: [Expr; 2], own: Expr| patch.image.with_all(&window.axes, &at).with(*filter, own);

        let (mark, zero) = (marks.load(b, &[share.number], ALWAYS), b.constant(0));
        let has_outlier = b.compare(CompareOp::Equal, mark, zero);
        let convolve_directly = |b: &mut Builder| {
            let within = |position| [0, 1].map(|axis| place(position)[axis].minimum(extents[axis] - 1));
            let of_filter = |own| (0..outputs * outputs).map(move |position| point(within(position), own));
            let mut points: Vec<Point> = share.channels.into_iter().flat_map(of_filter).collect();
            emitter.reduce(b, *sum, &mut points);
            for (point, &variable) in points.iter_mut().zip(sums.iter().flatten()) {
                let direct = emitter.value(b, *sum, point);
                b.set(variable, direct);
            }
        };
        b.if_else(has_outlier, convolve_directly, |_| {});

        for position in 0..outputs * outputs {
            b.when(&Guard::inside(&place(position), &extents), |b| {
                for (&own, sums) in share.channels.iter().zip(&sums) {
                    let mut point = point(place(position), own);
                    point.set(*sum, b.get(sums[position]));
                    emitter.store(b, &mut [point]);
                }
            });
        }
    }
}
