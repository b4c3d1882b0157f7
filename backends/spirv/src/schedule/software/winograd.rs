//! 3x3 convolutions by Winograd's minimal filtering, in three dispatches: one transforms patches of the image, one
//! is a matmul over channels for each point of a patch, and one transforms back and does the fused work.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, Builder, Value};
use tosac_middle::linalg::{BodyBuilder, NodeId};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::{BinaryOp, ReduceOp};
use tosac_middle::schedule::winograd::{Filtering, TAPS, both_ways};
use tosac_middle::schedule::{Contraction, Emitter, Point, ProgramBuilder, ReductionStyle, Stage, View};
use tosac_middle::{DType, Expr, Index, Result, Tensor, TensorType};

use super::Driver;
use super::cost::{GATHER, OPERATION};
use super::nest::by_stride;
use crate::schedule::{count, extents, locate_clamped};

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
    /// The input's and the weights' buffers and offsets.
    input: (BufferId, Expr),
    weights: (BufferId, Expr),
    images: Vec<Index>,
    /// Down and across.
    axes: [Index; 2],
    taps: [Index; 2],
    channel: Index,
    filter: Index,
}

/// A convolution, with its weights as `[point, channel, filter]`.
pub(super) struct Transformed<'a> {
    convolution: Convolution<'a>,
    filtering: Filtering,
    weights: Tensor,
    threads: usize,
}

impl<'a> Convolution<'a> {
    pub fn worth_transforming(
        stage: &'a Stage,
        driver: Driver,
        program: &ProgramBuilder,
    ) -> Result<Option<Transformed<'a>>> {
        let products = Contraction::of(stage).into_iter().flat_map(|product| [product.clone(), product.transposed()]);
        let Some(convolution) = products.into_iter().find_map(|product| Self::recognise(stage, product, program))
        else {
            return Ok(None);
        };
        let direct = convolution.multiplying(TAPS * TAPS, count(&convolution.images) * count(&convolution.axes));
        let times = Filtering::ALL.map(|filtering| (convolution.time(filtering), filtering));
        let best = times.into_iter().filter(|&(time, _)| time < WORTH_IT * direct).min_by(|a, b| a.0.total_cmp(&b.0));
        let (Some((_, filtering)), Some(weights)) = (best, program.as_constant(convolution.weights.0)) else {
            return Ok(None);
        };
        let weights = convolution.transformed_weights(weights, filtering)?;
        Ok(weights.map(|weights| Transformed { convolution, filtering, weights, threads: driver.lanes }))
    }

    fn recognise(stage: &'a Stage, product: Contraction, program: &ProgramBuilder) -> Option<Self> {
        let plain = |node| stage.body.load(node).filter(|load| load.guard.is_always() && load.lookups.is_empty());
        let (input, weights) = (plain(product.left)?, plain(product.right)?);
        let (mut offsets, mut depth) = ([input.index[0], weights.index[0]], by_stride(&product.depth, &input.index));
        // Where weights and input both run on from tap to tap, those two indices have been merged.
        if let [down, merged] = depth[..] {
            let across = Index::new(stage.fresh_id(), TAPS);
            let channel = Index::new(across.id + 1, merged.extent.exact_div(TAPS)?);
            let split = [(merged, Expr::from(across) * channel.extent + channel)];
            (offsets, depth) = (offsets.map(|offset| offset.with_indices(&split)), vec![down, across, channel]);
        }
        let (&[down, across, channel], &[filter]) = (&depth[..], &product.columns[..]) else { return None };
        let slides_with = |tap: Index| {
            let stride = offsets[0].stride(tap).filter(|_| tap.extent == TAPS.into())?;
            product.rows.iter().copied().find(|&axis| offsets[0].stride(axis) == Some(stride))
        };
        let axes = [slides_with(down)?, slides_with(across)?];
        let is_paired = |index: Index| index.extent.as_usize().is_some_and(|extent| extent.is_multiple_of(PAIR));
        let fits = stage.body.dtype(product.sum) == DType::F32
            && product.batch.is_empty()
            && axes[0] != axes[1]
            && is_paired(channel)
            && is_paired(filter)
            && offsets[1].symbols().is_empty()
            && program.as_constant(weights.source).is_some();
        fits.then(|| Self {
            stage,
            sum: product.sum,
            input: (input.source, offsets[0]),
            weights: (weights.source, offsets[1]),
            images: product.rows.iter().copied().filter(|index| !axes.contains(index)).collect(),
            axes,
            taps: [down, across],
            channel,
            filter,
        })
    }

    /// The number of patches along each of the image indices, down and across.
    fn patch_grid(&self, filtering: Filtering) -> Vec<Expr> {
        [extents(&self.images), self.axes.map(|axis| axis.extent.ceil_div(filtering.outputs())).into()].concat()
    }

    /// The time of `points` matmuls with this many rows, on eight lanes. Few rows share each gather of weights.
    fn multiplying(&self, points: usize, rows: Expr) -> f64 {
        let rows = rows.estimate().max(1) as f64;
        let products = points as f64 * rows * count(&[self.channel, self.filter]).estimate() as f64 / 8.0;
        products * (2.0 * OPERATION + GATHER / PAIR as f64 / rows.min(28.0))
    }

    fn time(&self, filtering: Filtering) -> f64 {
        let (points, patches) = (filtering.inputs().pow(2), self.patch_grid(filtering).into_iter().product::<Expr>());
        let vectors = (patches * (self.channel.extent + self.filter.extent)).estimate() as f64 / (8 * PAIR) as f64;
        self.multiplying(points, patches) + vectors * points as f64 * 3.0 * GATHER + TWO_KERNELS
    }

    /// `None` if a weight is not finite, which would spoil its neighbours.
    fn transformed_weights(&self, weights: &Tensor, filtering: Filtering) -> Result<Option<Tensor>> {
        let (offset, indices) = (self.weights.1, [self.taps[0], self.taps[1], self.channel, self.filter]);
        let [Some(down), Some(across), Some(per_channel), Some(per_filter)] =
            indices.map(|index| offset.stride(index)?.as_constant())
        else {
            return Ok(None);
        };
        let [channels, filters] = [self.channel, self.filter].map(|index| index.extent.estimate() as usize);
        let (source, matrix, plane) = (weights.to_vec::<f32>()?, filtering.filter_matrix(), channels * filters);
        let dot = |a: &[f64; TAPS], b: &[f64; TAPS]| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let mut transformed = vec![0f32; matrix.len().pow(2) * plane];
        for pair in 0..plane {
            let first =
                offset.constant_term() + (pair / filters) as i64 * per_channel + (pair % filters) as i64 * per_filter;
            let taps =
                [0, 1, 2].map(|x| [0, 1, 2].map(|y| f64::from(source[(first + y * down + x * across) as usize])));
            for (y, row) in matrix.iter().enumerate() {
                let line = [dot(row, &taps[0]), dot(row, &taps[1]), dot(row, &taps[2])];
                for (x, column) in matrix.iter().enumerate() {
                    transformed[(y * matrix.len() + x) * plane + pair] = dot(column, &line) as f32;
                }
            }
        }
        let shape = vec![matrix.len().pow(2), channels, filters];
        transformed.iter().all(|weight| weight.is_finite()).then(|| Tensor::from_vec(shape, transformed)).transpose()
    }
}

/// What one thread transforms.
struct Patch {
    number: Expr,
    image: Point,
    /// The position of its first output.
    corner: [Expr; 2],
    channels: [Expr; PAIR],
}

impl Transformed<'_> {
    pub fn schedule(
        &self,
        program: &mut ProgramBuilder,
        multiply: impl FnOnce(Stage, &mut ProgramBuilder) -> Result<()>,
    ) -> Result<()> {
        let Convolution { channel, filter, .. } = self.convolution;
        let points = Expr::from(self.filtering.inputs().pow(2));
        let patches: Expr = self.convolution.patch_grid(self.filtering).into_iter().product();
        let [inputs, products] = [channel, filter]
            .map(|last| program.temporary(&TensorType::new(DType::F32, [points, patches, last.extent + ROW_PADDING])));
        self.for_each_patch(channel, program, |b, patch| self.transform_input(b, patch, &inputs));

        let weights = program.constant(self.weights.clone());
        let indices = [(0, points), (1, patches), (2, filter.extent), (3, channel.extent)];
        let indices = indices.map(|(id, extent)| Index::new(id, extent));
        let [point, patch, filter, channel] = indices.map(Expr::from);
        let mut body = BodyBuilder::default();
        let left = body.read(inputs.buffer, vec![inputs.offset_of(&[point, patch, channel])], DType::F32);
        let right = body.read(weights.buffer, vec![weights.offset_of(&[point, channel, filter])], DType::F32);
        let product = body.binary(BinaryOp::Mul, left, right);
        let sum = body.reduce(ReduceOp::Sum, vec![indices[3]], product);
        let iterators = indices[..3].iter().copied().filter(|index| index.extent != Expr::ONE).collect();
        let output_offset = products.offset_of(&[point, patch, filter]);
        multiply(Stage { iterators, body: body.finish(sum), output: products.buffer, output_offset }, program)?;

        let emitter = Emitter::new(self.convolution.stage, ReductionStyle::PLAIN, program);
        self.for_each_patch(indices[2], program, |b, patch| self.transform_output(b, patch, &products, &emitter));
        Ok(())
    }

    fn for_each_patch(&self, channel: Index, program: &mut ProgramBuilder, build: impl FnOnce(&mut Builder, &Patch)) {
        let grid = self.convolution.patch_grid(self.filtering);
        let extents = [grid.iter().copied().product(), channel.extent / PAIR];
        let mut b = Builder::new((extents[0] * extents[1]).ceil_div(self.threads), self.threads);
        let position = b.group() * self.threads + b.thread();
        let at = locate_clamped(&mut b, position, &extents);
        let place = b.unflatten(at[0], &grid);
        let (images, corner) = place.split_at(place.len() - 2);
        let patch = Patch {
            number: at[0],
            image: Point::default().with_all(&self.convolution.images, images),
            corner: [0, 1].map(|axis| corner[axis] * self.filtering.outputs()),
            channels: [0, 1].map(|step: usize| at[1] * PAIR + step),
        };
        build(&mut b, &patch);
        program.dispatch(b);
    }

    fn transform_input(&self, b: &mut Builder, patch: &Patch, inputs: &View) {
        let Convolution { input: (input, offset), axes, taps, channel, .. } = self.convolution;
        let (size, input) = (self.filtering.inputs(), b.parameter(input, DType::F32, Access::Read));
        for own in patch.channels {
            let load = |b: &mut Builder, y: usize, x: usize| {
                let at = [patch.corner[0] + y, patch.corner[1] + x];
                // The last patches may overhang the image. Their first output never does.
                let reaches = [y, x].into_iter().enumerate().filter(|&(_, step)| step >= TAPS);
                let inside = Guard::new(reaches.map(|(axis, _)| axes[axis].extent + (TAPS - 2) - at[axis]));
                let point = patch.image.with_all(&axes, &at).with_all(&taps, &[Expr::ZERO; 2]).with(channel, own);
                b.load(input, point.at(offset), &inside)
            };
            let store = |b: &mut Builder, y: usize, x: usize, value| {
                inputs.store(b, &[(y * size + x).into(), patch.number, own], ALWAYS, value);
            };
            both_ways(b, size, |b, line| self.filtering.transform_input(b, line), load, store);
        }
    }

    fn transform_output(&self, b: &mut Builder, patch: &Patch, products: &View, emitter: &Emitter) {
        let Convolution { sum, axes, filter, .. } = self.convolution;
        let (size, outputs) = (self.filtering.inputs(), self.filtering.outputs());
        let sums = patch.channels.map(|own| {
            let load = |b: &mut Builder, y, x| products.load(b, &[Expr::from(y * size + x), patch.number, own], ALWAYS);
            let mut sums: Vec<Value> = Vec::new();
            both_ways(b, size, |b, line| self.filtering.transform_output(b, line), load, |_, _, _, sum| sums.push(sum));
            sums
        });
        for position in 0..outputs * outputs {
            let at = [patch.corner[0] + position / outputs, patch.corner[1] + position % outputs];
            b.when(&Guard::inside(&at, &axes.map(|axis| axis.extent)), |b| {
                for (&own, sums) in patch.channels.iter().zip(&sums) {
                    let mut point = patch.image.with_all(&axes, &at).with(filter, own);
                    point.set(sum, sums[position]);
                    emitter.store(b, &mut [point]);
                }
            });
        }
    }
}
