//! What the targets' Winograd schedules share: finding a 3x3 convolution, cutting it into patches, and transforming
//! its inputs and weights.

mod filtering;
mod outliers;

pub use filtering::{Filtering, TAPS, both_ways};
use outliers::Squares;
pub use outliers::is_even;

use super::{Packing, Point, Stage};
use crate::expr::{Guard, extents};
use crate::kernel::{Access, Builder, Stmt, Value};
use crate::linalg::Load;
use crate::program::BufferId;
use crate::{DType, Expr, Index, Tensor};

/// With a larger weight, a transformed product could overflow where no direct one does.
const LARGEST_WEIGHT: f32 = 1e12;

/// The indices of a 3x3 convolution of stride 1. If it is dilated, so are its patches, which then interleave.
pub struct Window {
    input: BufferId,
    pub input_offset: Expr,
    pub weights_offset: Expr,
    pub images: Vec<Index>,
    /// Down and across.
    pub axes: [Index; 2],
    taps: [Index; 2],
    dilation: [usize; 2],
    pub channel: Index,
}

/// A square of results, which one transform gives.
pub struct Patch {
    pub image: Point,
    /// The position of its first result.
    corner: [Expr; 2],
    dilation: [usize; 2],
    /// How many results there are from the corner on, down and across.
    pub room: [Expr; 2],
}

impl Patch {
    /// The position that is so many steps down and across.
    pub fn at(&self, steps: [Expr; 2]) -> [Expr; 2] {
        [0, 1].map(|axis| self.corner[axis] + steps[axis] * self.dilation[axis])
    }
}

/// A convolution's weights, as its patches need them.
pub struct Weights {
    /// As `[panel, point, channel, filter]`.
    pub transformed: Tensor,
    /// For each channel, the sum of the squares of its weights, as a share of the greatest.
    pub importance: Tensor,
}

impl Window {
    /// `depth` is in the input's order, and `positions` are the iterators that the weights do not follow.
    pub fn of(
        stage: &Stage,
        [input, weights]: [&Load<BufferId>; 2],
        depth: &[Index],
        positions: &[Index],
    ) -> Option<Self> {
        let mut offsets = [input.index[0], weights.index[0]];
        let [down, across, channel] = match *depth {
            [down, across, channel] => [down, across, channel],
            // Where weights and input both run on from tap to tap, those two indices have been merged.
            [down, merged] => {
                let across = Index::new(stage.fresh_id(), TAPS);
                let channel = Index::new(across.id + 1, merged.extent.exact_div(TAPS)?);
                let split = [(merged, Expr::from(across) * channel.extent + channel)];
                offsets = offsets.map(|offset| offset.with_indices(&split));
                [down, across, channel]
            }
            _ => return None,
        };
        let [input_offset, weights_offset] = offsets;
        let slides_with = |tap: Index| {
            let stride = input_offset.stride(tap).filter(|_| tap.extent == TAPS.into())?;
            let dilated = |&axis: &Index| Some((axis, stride.exact_div(input_offset.stride(axis)?)?.as_usize()?));
            positions
                .iter()
                .filter_map(dilated)
                .filter(|&(_, dilation)| dilation > 0)
                .min_by_key(|&(_, dilation)| dilation)
        };
        let (slides, taps) = ([slides_with(down)?, slides_with(across)?], [down, across]);
        let (axes, dilation) = (slides.map(|own| own.0), slides.map(|own| own.1));
        let images = positions.iter().copied().filter(|index| !axes.contains(index)).collect();
        let is_shared =
            weights_offset.symbols().is_empty() && !positions.iter().any(|&own| weights_offset.mentions(own));
        let window = Self { input: input.source, input_offset, weights_offset, images, axes, taps, dilation, channel };
        (is_shared && axes[0] != axes[1]).then_some(window)
    }

    /// The number of patches along each of the image indices, down and across.
    fn patch_grid(&self, filtering: Filtering) -> Vec<Expr> {
        let count = |axis: usize| match (self.axes[axis].extent, self.dilation[axis], filtering.outputs()) {
            (extent, 1, side) => extent.ceil_div(side),
            (extent, dilation, side) => {
                extent / (side * dilation) * dilation + (extent % (side * dilation)).minimum(dilation)
            }
        };
        [extents(&self.images), vec![count(0), count(1)]].concat()
    }

    pub fn patches(&self, filtering: Filtering) -> Expr {
        self.patch_grid(filtering).into_iter().product()
    }

    pub fn patch(&self, b: &mut Builder, filtering: Filtering, number: Expr) -> Patch {
        let index = b.unflatten(number, &self.patch_grid(filtering));
        let (images, corner) = index.split_at(index.len() - 2);
        let image = Point::default().with_all(&self.images, images);
        let dilation = self.dilation;
        let corner = [0, 1].map(|axis| {
            corner[axis] / dilation[axis] * (filtering.outputs() * dilation[axis]) + corner[axis] % dilation[axis]
        });
        let room = [0, 1].map(|axis| (self.axes[axis].extent - corner[axis]).ceil_div(dilation[axis]));
        Patch { image, corner, dilation, room }
    }

    fn offset(&self, patch: &Patch, at: [Expr; 2], channel: Expr) -> Expr {
        let point = patch.image.with_all(&self.axes, &at).with_all(&self.taps, &[Expr::ZERO; 2]);
        point.with(self.channel, channel).at(self.input_offset)
    }

    /// Asks for a channel of the inputs that the next patch across adds. Processors do not foresee that order.
    pub fn prefetch_next(&self, b: &mut Builder, filtering: Filtering, patch: &Patch, channel: Expr) {
        let (size, input) = (filtering.inputs(), b.parameter(self.input, DType::F32, Access::Read));
        for y in (0..size).filter(|_| self.dilation[1] == 1) {
            for x in size..size + filtering.outputs() {
                b.push(Stmt::Prefetch(input, self.offset(patch, patch.at([y.into(), x.into()]), channel)));
            }
        }
    }

    /// Transforms a channel of a patch's inputs where `exists` holds, and gives `store` each point with its value.
    /// Returns the channel's excesses. [`is_even`] takes their sums, weighted by [`Weights::importance`].
    pub fn transform_input(
        &self,
        b: &mut Builder,
        filtering: Filtering,
        patch: &Patch,
        (channel, exists): (Expr, &Guard),
        mut store: impl FnMut(&mut Builder, Expr, Value),
    ) -> Vec<Value> {
        let (size, input) = (filtering.inputs(), b.parameter(self.input, DType::F32, Access::Read));
        let read = |b: &mut Builder, at, guard: &Guard| b.load(input, self.offset(patch, at, channel), guard);
        let mut squares = Squares::default();
        let load = |b: &mut Builder, y: usize, x: usize| {
            let at = patch.at([y.into(), x.into()]);
            // The last patches may overhang the image. Their first output never does.
            let reaches = [y, x].into_iter().enumerate().filter(|&(_, step)| step >= TAPS);
            let inside = Guard::new(
                reaches.map(|(axis, _)| self.axes[axis].extent + (TAPS - 1) * self.dilation[axis] - 1 - at[axis]),
            );
            let element = read(b, at, &inside.and(exists));
            squares.add(b, element);
            element
        };
        let store = |b: &mut Builder, y: usize, x: usize, value| store(b, (y * size + x).into(), value);
        both_ways(b, size, |b, line| filtering.transform_input(b, line), load, store);

        let along = |axis: usize| filtering.middle().map(move |step| patch.room[axis].minimum(step));
        let middle: Vec<Value> = along(0)
            .flat_map(|y| along(1).map(move |x| [y, x]))
            .map(|steps| read(b, patch.at(steps), exists))
            .collect();
        squares.excesses(b, &middle)
    }

    /// A panel has `width` filters, and `filter` steps through all the `filters`. `None` if a weight is huge or not
    /// finite, which would spoil its neighbours.
    pub fn transform_weights(
        &self,
        weights: &Tensor,
        filtering: Filtering,
        (filter, filters): (Index, usize),
        width: usize,
    ) -> Option<Weights> {
        let stride = |index| self.weights_offset.stride(index)?.as_constant();
        let [down, across] = [stride(self.taps[0])?, stride(self.taps[1])?];
        let (per_channel, per_filter, channels) =
            (stride(self.channel)?, stride(filter)?, self.channel.extent.as_usize()?);
        let (source, matrix) = (weights.to_vec::<f32>().ok()?, filtering.filter_matrix());
        let shape = vec![filters.div_ceil(width), matrix.len().pow(2), channels, width];
        let (columns, mut squares) = ([Index::new(filter.id, filters)], vec![0.0; channels]);
        let transform = |number: usize, column: &mut [f32]| {
            for (channel, squares) in squares.iter_mut().enumerate() {
                let first =
                    self.weights_offset.constant_term() + channel as i64 * per_channel + number as i64 * per_filter;
                let tap = |y: i64, x: i64| f64::from(source[(first + y * down + x * across) as usize]);
                let taps = [0, 1, 2].map(|x| [0, 1, 2].map(|y| tap(y, x)));
                *squares += taps.iter().map(|taps| dot(taps, taps)).sum::<f64>();
                for (y, vertical) in matrix.iter().enumerate() {
                    let line = taps.map(|taps| dot(vertical, &taps));
                    for (x, horizontal) in matrix.iter().enumerate() {
                        column[(y * matrix.len() + x) * channels + channel] = dot(horizontal, &line) as f32;
                    }
                }
            }
            column.iter().all(|weight| weight.abs() <= LARGEST_WEIGHT).then_some(())
        };
        let packed = Packing { outer: &[], columns: &columns, width }.compute(shape[1] * channels, 1, transform)?;
        let greatest = squares.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let importance = Tensor::from_vec(vec![channels], squares.iter().map(|own| (own / greatest) as f32).collect());
        Some(Weights { transformed: Tensor::from_vec(shape, packed).ok()?, importance: importance.ok()? })
    }
}

fn dot(a: &[f64; TAPS], b: &[f64; TAPS]) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}
