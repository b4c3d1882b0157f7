//! 3x3 convolutions by Winograd's minimal filtering, which needs up to four times fewer multiplications.
//!
//! The image is cut into patches. Each is transformed, multiplied with the transformed weights point by point,
//! which is one matmul over channels for each point, and transformed back.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, ArrayId, Builder, Stmt, Storage};
use tosac_middle::program::BufferId;
use tosac_middle::schedule::winograd::{Filtering, TAPS, both_ways};
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tile, Tiling};
use tosac_middle::{DType, Expr, Index, Result, Scalar, Tensor, TensorType};

use super::contraction::{Product, spread};
use super::microkernel::{Accumulators, Problem, TileShape};
use super::{MOST_STACK_BYTES, balanced_tile, grid};
use crate::Cpu;

const ALWAYS: &Guard = &Guard::ALWAYS;
/// Direct convolution rounds less, so it is kept unless this share of its time or less is left.
const WORTH_IT: f64 = 0.85;

/// A product that is a 3x3 convolution of stride 1, with constant weights and contiguous channels.
struct Convolution<'a> {
    product: &'a Product,
    input: BufferId,
    input_offset: Expr,
    weights_offset: Expr,
    images: Vec<Index>,
    /// Down and across.
    axes: [Index; 2],
    taps: [Index; 2],
    channel: Index,
    channels: usize,
    filters: usize,
}

#[derive(Clone, Copy)]
struct Plan {
    filtering: Filtering,
    shape: TileShape,
    /// How many patches share one pass over the weights.
    block: usize,
    /// Whether a group transforms its own patches, and then takes all filters. That keeps a large image in
    /// cache. Otherwise all patches are transformed first, and groups split the filters.
    fused: bool,
    cycles: f64,
}

/// Schedules the product if it is such a convolution and gains by it.
pub fn schedule(stage: &Stage, product: &Product, cpu: &Cpu, program: &mut ProgramBuilder) -> Result<bool> {
    let Some(convolution) = Convolution::recognise(stage, product) else { return Ok(false) };
    let Some(weights) = program.as_constant(product.right.source).cloned() else { return Ok(false) };
    let Some(plan) = convolution.best_plan(cpu) else { return Ok(false) };
    let Some(weights) = convolution.transformed_weights(&weights, plan, cpu)? else { return Ok(false) };

    let (weights, emitter) = (program.constant(weights).buffer, Emitter::new(stage, ReductionStyle::PLAIN, program));
    Kernels { convolution, plan, lanes: cpu.lanes, weights, emitter }.dispatch(program);
    Ok(true)
}

/// Whether [`schedule`] would take the product, given constant weights.
pub fn pays(stage: &Stage, product: &Product, cpu: &Cpu) -> bool {
    Convolution::recognise(stage, product).is_some_and(|convolution| convolution.best_plan(cpu).is_some())
}

impl<'a> Convolution<'a> {
    fn recognise(stage: &Stage, product: &'a Product) -> Option<Self> {
        let input = stage.body.load(product.left).filter(|_| product.formula.is_none())?;
        let mut offsets = [input.index[0], product.right.index[0]];
        let [down_tap, across_tap, channel] = match *product.depth.as_slice() {
            [down, across, channel] => [down, across, channel],
            // Where weights and input both run on from tap to tap, those two indices have been merged.
            [down, merged] => {
                let (across, channel) = (
                    Index::new(stage.fresh_id(), TAPS),
                    Index::new(stage.fresh_id() + 1, merged.extent.exact_div(TAPS)?),
                );
                offsets = offsets
                    .map(|offset| offset.with_indices(&[(merged, Expr::from(across) * channel.extent + channel)]));
                [down, across, channel]
            }
            _ => return None,
        };
        let [offset, weights_offset] = offsets;
        let (taps, positions) = ([down_tap, across_tap], [product.outer.as_slice(), &product.rows].concat());
        let slides_with = |tap: Index| {
            let stride = offset.stride(tap).filter(|_| tap.extent == TAPS.into())?;
            positions.iter().copied().find(|&axis| offset.stride(axis) == Some(stride))
        };
        let axes = [slides_with(taps[0])?, slides_with(taps[1])?];
        let shares_weights = positions.iter().all(|&index| !product.right.index[0].mentions(index));
        (shares_weights && axes[0] != axes[1] && offset.stride(channel) == Some(Expr::ONE)).then_some(Self {
            product,
            input: input.source,
            input_offset: offset,
            weights_offset,
            images: positions.into_iter().filter(|index| !axes.contains(index)).collect(),
            axes,
            taps,
            channel,
            channels: channel.extent.as_usize()?,
            filters: product.problem.columns.as_usize()?,
        })
    }

    /// The fastest plan, if it is enough faster than direct convolution.
    fn best_plan(&self, cpu: &Cpu) -> Option<Plan> {
        let weight_bytes = (4 * TAPS * TAPS * self.channels * self.filters) as f64;
        let direct = self.product.cycles(cpu).max(weight_bytes / cpu.memory_bytes_per_cycle());
        let plans = Filtering::ALL
            .into_iter()
            .flat_map(|filtering| [true, false].map(|fused| self.plan(filtering, fused, cpu)));
        plans.flatten().min_by(|a, b| a.cycles.total_cmp(&b.cycles)).filter(|plan| plan.cycles < WORTH_IT * direct)
    }

    /// The number of patches along each of the image indices, down and across.
    fn patch_grid(&self, filtering: Filtering) -> Vec<Expr> {
        let images = self.images.iter().map(|index| index.extent);
        images.chain(self.axes.map(|axis| axis.extent.ceil_div(filtering.outputs()))).collect()
    }

    fn plan(&self, filtering: Filtering, fused: bool, cpu: &Cpu) -> Option<Plan> {
        let (points, patches) = (filtering.inputs().pow(2), self.patch_grid(filtering).into_iter().product::<Expr>());
        let count = patches.estimate().max(1) as f64;
        let weight_bytes = (4 * points * self.channels * self.filters) as f64;
        let sized = |width: usize| {
            let largest = MOST_STACK_BYTES / (4 * points * (width + if fused { self.channels } else { 0 } + 2));
            let block = balanced_tile(patches, largest.clamp(1, if fused { 12 } else { 64 }));
            let problem = Problem {
                rows: block.into(),
                columns: width.min(self.filters).into(),
                depth: self.channels.into(),
                run: block.into(),
            };
            let (shape, cycles) = problem.best_tile(cpu);
            let blocks = (count / block as f64).ceil();
            let multiplying = cycles * blocks * (points * self.filters.div_ceil(width)) as f64;

            let vectors = (self.channels.div_ceil(cpu.lanes) + self.filters.div_ceil(cpu.lanes)) as f64;
            let transforming = count * vectors * points as f64 * 3.5;
            let passes_from_afar = if weight_bytes <= 0.6 * cpu.l2_bytes as f64 { 1.0 } else { 0.5 + 0.5 * blocks };
            let streaming = passes_from_afar * weight_bytes / cpu.memory_bytes_per_cycle();
            let transformed_bytes = count * (4 * points * self.channels) as f64;
            let spills = !fused && transformed_bytes > 0.5 * cpu.l2_bytes as f64;
            let rereading =
                if spills { transformed_bytes * (1 + self.filters.div_ceil(width)) as f64 / 16.0 } else { 0.0 };
            // A few large groups leave other threads idle.
            let groups = blocks * if fused { 1.0 } else { self.filters.div_ceil(width) as f64 };
            let cycles =
                (multiplying.max(streaming) + 0.25 * streaming + transforming + rereading) * (1.0 + 0.3 / groups);
            (largest > 0 && shape.vectors * cpu.lanes >= width.min(self.filters)).then_some(Plan {
                filtering,
                shape,
                block,
                fused,
                cycles,
            })
        };
        (1..=4).filter_map(|vectors| sized(vectors * cpu.lanes)).min_by(|a, b| a.cycles.total_cmp(&b.cycles))
    }

    /// As `[panel, point, channel, filter]`; or `None` if a weight is not finite, which would spoil its neighbours.
    fn transformed_weights(&self, weights: &Tensor, plan: Plan, cpu: &Cpu) -> Result<Option<Tensor>> {
        let offset = self.weights_offset;
        let indices =
            [self.taps[0], self.taps[1], self.channel].into_iter().chain(self.product.columns.last().copied());
        let Some(strides) = indices.map(|index| offset.stride(index)?.as_constant()).collect::<Option<Vec<i64>>>()
        else {
            return Ok(None);
        };
        let (source, matrix) = (weights.to_vec::<f32>()?, plan.filtering.filter_matrix());
        let (size, width) = (matrix.len(), plan.shape.vectors * cpu.lanes);
        let shape = vec![self.filters.div_ceil(width), size * size, self.channels, width];
        let mut packed = vec![0f32; shape.iter().product()];
        for (panel, packed) in packed.chunks_exact_mut(size * size * self.channels * width).enumerate() {
            for channel in 0..self.channels {
                for column in 0..width.min(self.filters - panel * width) {
                    let first = offset.constant_term()
                        + channel as i64 * strides[2]
                        + (panel * width + column) as i64 * strides[3];
                    let tap = |y: i64, x: i64| f64::from(source[(first + y * strides[0] + x * strides[1]) as usize]);
                    let taps = [0, 1, 2].map(|x| [0, 1, 2].map(|y| tap(y, x)));
                    for (y, down) in matrix.iter().enumerate() {
                        let line = taps.map(|taps| dot(down, &taps));
                        for (x, across) in matrix.iter().enumerate() {
                            packed[((y * size + x) * self.channels + channel) * width + column] =
                                dot(across, &line) as f32;
                        }
                    }
                }
            }
        }
        packed.iter().all(|weight| weight.is_finite()).then(|| Tensor::from_vec(shape, packed)).transpose()
    }
}

fn dot(a: &[f64; TAPS], b: &[f64; TAPS]) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

struct Kernels<'a> {
    convolution: Convolution<'a>,
    plan: Plan,
    lanes: usize,
    weights: BufferId,
    emitter: Emitter<'a>,
}

/// Values by point, patch and channel. Planes are padded so that they do not all fall in one cache set.
#[derive(Clone, Copy)]
struct Planes {
    array: ArrayId,
    patches: Expr,
    channels: usize,
    /// The patch in the first row.
    first: Expr,
}

const PLANE_PADDING: usize = 16;

impl Planes {
    fn plane(patches: Expr, channels: usize) -> Expr {
        patches * channels + PLANE_PADDING
    }

    fn offset(&self, point: Expr, patch: Expr, channel: Expr) -> Expr {
        point * Self::plane(self.patches, self.channels) + (patch - self.first) * self.channels + channel
    }
}

impl Kernels<'_> {
    fn points(&self) -> usize {
        self.plan.filtering.inputs().pow(2)
    }

    fn dispatch(&self, program: &mut ProgramBuilder) {
        let Convolution { channels, filters, .. } = self.convolution;
        let patches: Expr = self.convolution.patch_grid(self.plan.filtering).into_iter().product();
        let (blocks, panels) = (
            Tiling::new(patches, self.plan.block, 1),
            Tiling::new(filters.into(), self.plan.shape.vectors, self.lanes),
        );
        let work = patches.as_constant().map(|_| 2.0 * self.plan.cycles);
        if self.plan.fused {
            return grid::dispatch(program, &[blocks.count()], work, |b, index| {
                let (inputs, products) = (self.on_stack(b, channels), self.on_stack(b, panels.size()));
                blocks.share(b, index[0], blocks.count(), &mut |b, block| {
                    let inputs = Planes { first: block.start, ..inputs };
                    b.repeat(block.steps.into(), |b, patch| self.transform_input(b, block.start + patch, inputs));
                    panels.each(b, &mut |b, panel| self.multiply(b, inputs, products, block, panel));
                });
            });
        }
        let all = program
            .temporary(&TensorType::new(DType::F32, [self.points().into(), Planes::plane(patches, channels)]))
            .buffer;
        let inputs = |b: &mut Builder, access| Planes {
            array: b.parameter(all, DType::F32, access),
            patches,
            channels,
            first: Expr::ZERO,
        };
        grid::dispatch(program, &[patches], work, |b, index| {
            let inputs = inputs(b, Access::Write);
            self.transform_input(b, index[0], inputs);
        });
        grid::dispatch(program, &[panels.count(), blocks.count()], work, |b, index| {
            let (inputs, products) = (inputs(b, Access::Read), self.on_stack(b, panels.size()));
            panels.share(b, index[0], panels.count(), &mut |b, panel| {
                blocks.share(b, index[1], blocks.count(), &mut |b, block| {
                    self.multiply(b, inputs, products, block, panel)
                });
            });
        });
    }

    fn on_stack(&self, b: &mut Builder, channels: usize) -> Planes {
        let elements = self.points() * (self.plan.block * channels + PLANE_PADDING);
        Planes {
            array: b.array(DType::F32, Storage::Private(elements)),
            patches: self.plan.block.into(),
            channels,
            first: Expr::ZERO,
        }
    }

    /// A patch's image, and the position of its first output.
    fn locate(&self, b: &mut Builder, patch: Expr) -> (Point, [Expr; 2]) {
        let index = b.unflatten(patch, &self.convolution.patch_grid(self.plan.filtering));
        let (images, corner) = index.split_at(index.len() - 2);
        (
            Point::default().with_all(&self.convolution.images, images),
            [0, 1].map(|axis| corner[axis] * self.plan.filtering.outputs()),
        )
    }

    fn transform_input(&self, b: &mut Builder, patch: Expr, planes: Planes) {
        let Convolution { input, input_offset, axes, taps, channel, .. } = self.convolution;
        let (filtering, input) = (self.plan.filtering, b.parameter(input, DType::F32, Access::Read));
        let (image, corner) = self.locate(b, patch);
        Tiling::new(channel.extent, 1, self.lanes).each(b, &mut |b, vector| {
            for (position, exists) in vector.positions() {
                let load = |b: &mut Builder, y: usize, x: usize| {
                    let at = [corner[0] + y, corner[1] + x];
                    // The last patches may overhang the image. Their first output never does.
                    let reaches = [y, x].into_iter().enumerate().filter(|&(_, step)| step >= TAPS);
                    let inside = Guard::new(reaches.map(|(axis, _)| axes[axis].extent + (TAPS - 2) - at[axis]));
                    let point = image.with_all(&axes, &at).with_all(&taps, &[Expr::ZERO; 2]).with(channel, position);
                    b.load(input, point.at(input_offset), &inside.and(&exists))
                };
                let store = |b: &mut Builder, y: usize, x: usize, value| {
                    b.store(
                        planes.array,
                        planes.offset((y * filtering.inputs() + x).into(), patch, position),
                        &exists,
                        value,
                    );
                };
                both_ways(b, filtering.inputs(), |b, line| filtering.transform_input(b, line), load, store);
            }
        });
    }

    /// Computes one panel of filters for a block of patches.
    fn multiply(&self, b: &mut Builder, inputs: Planes, products: Planes, block: Tile, panel: Tile) {
        let (channels, width) = (self.convolution.channels, products.channels);
        let (products, weights) =
            (Planes { first: block.start, ..products }, b.parameter(self.weights, DType::F32, Access::Read));
        let column = |vector: usize| Expr::from(Index::lane(self.lanes)) + vector * self.lanes;
        let rows = Tiling::new(block.steps.into(), self.plan.shape.rows, 1);
        let prefetch_step = width.div_ceil(block.steps.div_ceil(rows.steps));
        b.repeat(self.points().into(), |b, point| {
            let matrix = (panel.start / width * self.points() + point) * (channels * width);
            rows.each(b, &mut |b, tile| {
                let patch = |row: usize| block.start + tile.start + row;
                let sums = Accumulators::zeros(b, tile.steps, panel.steps, Scalar::from(0f32), self.lanes);
                b.repeat(channels.into(), |b, channel| {
                    for line in (0..prefetch_step).step_by(16).filter(|_| !self.plan.fused) {
                        let ahead = (tile.start / rows.steps * channels + channel) * prefetch_step + line;
                        b.push(Stmt::Prefetch(weights, matrix + channels * width + ahead));
                    }
                    let right: Vec<_> = (0..panel.steps)
                        .map(|vector| b.load(weights, matrix + channel * width + column(vector), ALWAYS))
                        .collect();
                    sums.add(b, &right, |b, row| {
                        b.load(inputs.array, inputs.offset(point, patch(row), channel), ALWAYS)
                    });
                });
                sums.finish(b, |b, row, vector, sum| {
                    b.store(products.array, products.offset(point, patch(row), column(vector)), ALWAYS, sum)
                });
            });
        });
        b.repeat(block.steps.into(), |b, patch| self.transform_output(b, block.start + patch, products, panel));
    }

    fn transform_output(&self, b: &mut Builder, patch: Expr, products: Planes, panel: Tile) {
        let Convolution { product, axes, filters, .. } = self.convolution;
        let filtering = self.plan.filtering;
        let (image, corner) = self.locate(b, patch);
        b.repeat(panel.steps.into(), |b, vector| {
            let column = vector * self.lanes + Index::lane(self.lanes);
            let exists = Guard::below(panel.start + column, filters.into());
            let filter = spread(&image, &product.columns, panel.start + column).guarded(&exists);
            let load = |b: &mut Builder, y: usize, x: usize| {
                b.load(products.array, products.offset((y * filtering.inputs() + x).into(), patch, column), ALWAYS)
            };
            let finish = |b: &mut Builder, y: usize, x: usize, sum| {
                let at = [corner[0] + y, corner[1] + x];
                b.when(&Guard::inside(&at, &axes.map(|axis| axis.extent)), |b| {
                    let mut point = filter.with_all(&axes, &at);
                    point.set(product.sum, sum);
                    self.emitter.store(b, &mut [point]);
                });
            };
            both_ways(b, filtering.inputs(), |b, line| filtering.transform_output(b, line), load, finish);
        });
    }
}
