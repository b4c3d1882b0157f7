//! 3x3 convolutions by Winograd's minimal filtering, in three dispatches: one transforms patches of the image, one
//! is a matmul over channels for each point of a patch, and one transforms back and does the fused work.

use tosac_middle::expr::{Guard, total_extent};
use tosac_middle::kernel::{Builder, Value};
use tosac_middle::linalg::{BodyBuilder, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::winograd::{Filtering, Patch, TAPS, Window, both_ways};
use tosac_middle::schedule::{Contraction, Emitter, ProgramBuilder, ReductionStyle, Stage, View};
use tosac_middle::{DType, Expr, Index, Result, Tensor, TensorType};

use super::Driver;
use super::cost::{GATHER, OPERATION};
use super::nest::by_stride;
use crate::schedule::locate_clamped;

const ALWAYS: &Guard = &Guard::ALWAYS;
/// Direct convolution rounds less, so it is kept unless this share of its time or less is left.
const WORTH_IT: f64 = 0.8;
/// What two more kernels cost, to start and to compile, in nanoseconds.
const TWO_KERNELS: f64 = 300_000.0;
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
    weights: Tensor,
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
        self.multiplying(points, patches) + vectors * points as f64 * 3.0 * GATHER + TWO_KERNELS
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
        self.for_each_share(channel, program, |b, share| self.transform_input(b, share, &inputs));

        let weights = program.constant(self.weights.clone());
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
        self.for_each_share(indices[2], program, |b, share| self.transform_output(b, share, &products, &emitter));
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

    fn transform_input(&self, b: &mut Builder, share: &Share, inputs: &View) {
        for channel in share.channels {
            let store = |b: &mut Builder, point, value| inputs.store(b, &[point, share.number, channel], ALWAYS, value);
            self.convolution.window.transform_input(b, self.filtering, &share.patch, (channel, ALWAYS), store);
        }
    }

    fn transform_output(&self, b: &mut Builder, share: &Share, products: &View, emitter: &Emitter) {
        let (Convolution { sum, filter, .. }, axes, patch) =
            (&self.convolution, self.convolution.window.axes, &share.patch);
        let (size, outputs) = (self.filtering.inputs(), self.filtering.outputs());
        let sums = share.channels.map(|own| {
            let load = |b: &mut Builder, y, x| products.load(b, &[Expr::from(y * size + x), share.number, own], ALWAYS);
            let mut sums: Vec<Value> = Vec::new();
            both_ways(b, size, |b, line| self.filtering.transform_output(b, line), load, |_, _, _, sum| sums.push(sum));
            sums
        });
        for position in 0..outputs * outputs {
            let at = [patch.corner[0] + position / outputs, patch.corner[1] + position % outputs];
            b.when(&Guard::inside(&at, &axes.map(|axis| axis.extent)), |b| {
                for (&own, sums) in share.channels.iter().zip(&sums) {
                    let mut point = patch.image.with_all(&axes, &at).with(*filter, own);
                    point.set(*sum, sums[position]);
                    emitter.store(b, &mut [point]);
                }
            });
        }
    }
}
