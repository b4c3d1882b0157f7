//! 3x3 convolutions by Winograd's minimal filtering, which needs up to four times fewer multiplications.
//!
//! The image is cut into patches. Each is transformed, multiplied with the transformed weights point by point,
//! which is one matmul over channels for each point, and transformed back. A patch with an outlier, which
//! would harm the results beside its own, is computed directly.

use std::fmt::{self, Display, Formatter};

use tosac_middle::expr::Guard;
use tosac_middle::kernel::{Access, ArrayId, Builder, Storage, Value};
use tosac_middle::program::BufferId;
use tosac_middle::scalar::{CompareOp, ReduceOp};
use tosac_middle::schedule::winograd::{Filtering, TAPS, Window, both_ways, is_even};
use tosac_middle::schedule::{Emitter, Point, ProgramBuilder, ReductionStyle, Stage, Tile, Tiling, View};
use tosac_middle::{DType, Expr, Index, Scalar, TensorType};

use super::contraction::{Product, repeat_all, spread};
use super::microkernel::{Accumulators, Fetching, Problem, TileShape};
use super::right_operand::RightOperand;
use super::{MOST_STACK_BYTES, balanced_tile, grid};
use crate::Cpu;

const ALWAYS: &Guard = &Guard::ALWAYS;
/// Direct convolution rounds less, so it is kept unless this share of its time or less is left.
const WORTH_IT: f64 = 0.85;

/// A product that is a 3x3 convolution of stride 1, with constant weights and contiguous channels.
pub struct Convolution<'a> {
    product: &'a Product,
    window: Window,
    channels: usize,
    filters: usize,
}

#[derive(Clone, Copy)]
pub struct Plan {
    filtering: Filtering,
    shape: TileShape,
    /// How many patches share one pass over the weights.
    block: usize,
    /// Whether a group transforms its own patches, and then takes all filters. That keeps a large image in
    /// cache. Otherwise all patches are transformed first, and groups split the filters.
    fused: bool,
    cycles: f64,
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (side, inputs) = (self.filtering.outputs(), if self.fused { "in each block" } else { "beforehand" });
        write!(f, "winograd {side}x{side}, {}, blocks of {} patches, transformed {inputs}", self.shape, self.block)
    }
}

/// Whether one of its plans is the product's cheapest, given constant weights.
pub fn pays(stage: &Stage, product: &Product, cpu: &Cpu) -> bool {
    Convolution::recognise(stage, product).is_some_and(|own| {
        let direct = product.cycles(cpu).max(own.least_direct_cycles(cpu));
        own.candidates(cpu).iter().any(|&(_, cost)| cost < direct)
    })
}

impl<'a> Convolution<'a> {
    pub fn recognise(stage: &Stage, product: &'a Product) -> Option<Self> {
        let input =
            stage.body.load(product.left).filter(|_| product.formula.is_none() && product.dtype == DType::F32)?;
        let positions = [product.outer.as_slice(), &product.rows].concat();
        let window = Window::of(stage, [input, &product.right], &product.depth, &positions)?;
        let (channels, filters) = (window.channel.extent.as_usize()?, product.problem.columns.as_usize()?);
        (window.input_offset.stride(window.channel) == Some(Expr::ONE)).then_some(Self {
            product,
            window,
            channels,
            filters,
        })
    }

    /// Those in which the weights come from memory.
    pub fn least_direct_cycles(&self, cpu: &Cpu) -> f64 {
        cpu.cycles_of((4 * TAPS * TAPS * self.channels * self.filters) as f64, cpu.costs.memory_vector)
    }

    pub fn candidates(&self, cpu: &Cpu) -> Vec<(Plan, f64)> {
        let plans = Filtering::ALL.map(|filtering| [true, false].map(|fused| self.plan(filtering, fused, cpu)));
        plans.into_iter().flatten().flatten().map(|plan| (plan, plan.cycles / WORTH_IT)).collect()
    }

    /// `None` if the weights cannot be transformed.
    pub fn dispatch(self, stage: &Stage, plan: Plan, cpu: &Cpu, program: &mut ProgramBuilder) -> Option<()> {
        let (product, width) = (self.product, plan.shape.vectors * cpu.lanes());
        let (weights, filters) = (program.as_constant(product.right.source)?, (*product.columns.last()?, self.filters));
        let weights = self.window.transform_weights(weights, plan.filtering, filters, width)?;
        let direct_weights = RightOperand::pack(&product.right, product, width, program)?;

        let (weights, importance) =
            (program.constant(weights.transformed).buffer, program.constant(weights.importance));
        let emitter = Emitter::new(stage, ReductionStyle::PLAIN, program);
        Kernels { convolution: self, plan, lanes: cpu.lanes(), weights, importance, direct_weights, emitter }
            .dispatch(cpu, program);
        Some(())
    }

    fn plan(&self, filtering: Filtering, fused: bool, cpu: &Cpu) -> Option<Plan> {
        let (points, patches) = (filtering.inputs().pow(2), self.window.patches(filtering));
        let count = patches.typical_count() as f64;
        let weight_bytes = (4 * points * self.channels * self.filters) as f64;
        let sized = |width: usize| {
            let largest = MOST_STACK_BYTES / (4 * points * (width + if fused { self.channels } else { 0 } + 2));
            let block = balanced_tile(patches, largest.clamp(1, if fused { 12 } else { 64 }));
            let problem = Problem {
                rows: block.into(),
                columns: width.min(self.filters).into(),
                depth: self.channels.into(),
                run: block.into(),
                registers_per_vector: 1,
                can_cut_depth: false,
            };
            let (shape, cycles) = problem.tiles(0, None, cpu)[0];
            let blocks = (count / block as f64).ceil();
            let multiplying = cycles * blocks * (points * self.filters.div_ceil(width)) as f64;

            let vectors = (self.channels.div_ceil(cpu.lanes()) + self.filters.div_ceil(cpu.lanes())) as f64;
            let transforming = count * vectors * points as f64 * cpu.costs.winograd_vector;
            let passes_from_afar = if weight_bytes <= 0.6 * cpu.l2_bytes as f64 { 1.0 } else { 0.5 + 0.5 * blocks };
            let streaming = cpu.cycles_of(passes_from_afar * weight_bytes, cpu.costs.memory_vector);
            let transformed_bytes = count * (4 * points * self.channels) as f64;
            let spills = !fused && transformed_bytes > 0.5 * cpu.l2_bytes as f64;
            let passes = if spills { 1 + self.filters.div_ceil(width) } else { 0 };
            let rereading = transformed_bytes * passes as f64 * cpu.costs.winograd_byte;
            // A few large groups leave other threads idle.
            let groups = blocks * if fused { 1.0 } else { self.filters.div_ceil(width) as f64 };
            let cycles =
                (multiplying.max(streaming) + 0.25 * streaming + transforming + rereading) * (1.0 + 0.3 / groups);
            (largest > 0 && shape.vectors * cpu.lanes() >= width.min(self.filters)).then_some(Plan {
                filtering,
                shape,
                block,
                fused,
                cycles,
            })
        };
        (1..=4).filter_map(|vectors| sized(vectors * cpu.lanes())).min_by(|a, b| a.cycles.total_cmp(&b.cycles))
    }
}

struct Kernels<'a> {
    convolution: Convolution<'a>,
    plan: Plan,
    lanes: usize,
    weights: BufferId,
    importance: View,
    direct_weights: RightOperand,
    emitter: Emitter<'a>,
}

/// Values by point, patch and channel. Planes are padded so that they do not all fall in one cache set.
/// After them comes a mark for each patch, which is 1 if it may be transformed.
#[derive(Clone, Copy)]
struct Planes {
    array: ArrayId,
    patches: Expr,
    channels: usize,
    /// The patch in the first row.
    first: Expr,
}

/// The patches that share one pass over the weights.
#[derive(Clone, Copy)]
struct Block {
    start: Expr,
    count: Expr,
}

impl Block {
    /// Builds the block of that number. An open number of patches is shared evenly, so that no pass serves only a few.
    fn at(b: &mut Builder, blocks: Tiling, number: Expr, build: &mut dyn FnMut(&mut Builder, Self)) {
        let Tiling { extent, steps, .. } = blocks;
        if extent.as_constant().is_some() {
            return blocks.share(b, number, blocks.count(), &mut |b, tile| {
                build(b, Self { start: tile.start, count: tile.steps.into() })
            });
        }
        let start = b.let_index(number * extent / blocks.count(), extent);
        let count = b.let_index((number + 1) * extent / blocks.count() - start, (steps + 1).into());
        build(b, Self { start, count });
    }
}

const PLANE_PADDING: usize = 16;

impl Planes {
    fn plane(patches: Expr, channels: usize) -> Expr {
        patches * channels + PLANE_PADDING
    }

    fn elements(points: usize, patches: Expr, channels: usize) -> Expr {
        Self::plane(patches, channels) * points + patches
    }

    fn mark(&self, points: usize, patch: Expr) -> Expr {
        Self::plane(self.patches, self.channels) * points + patch - self.first
    }

    fn offset(&self, point: Expr, patch: Expr, channel: Expr) -> Expr {
        point * Self::plane(self.patches, self.channels) + (patch - self.first) * self.channels + channel
    }
}

impl Kernels<'_> {
    fn points(&self) -> usize {
        self.plan.filtering.inputs().pow(2)
    }

    fn dispatch(&self, cpu: &Cpu, program: &mut ProgramBuilder) {
        let Convolution { channels, filters, .. } = self.convolution;
        let patches = self.convolution.window.patches(self.plan.filtering);
        let (blocks, panels) = (
            Tiling::new(patches, self.plan.block, 1),
            Tiling::new(filters.into(), self.plan.shape.vectors, self.lanes),
        );
        let work = patches.as_constant().map(|_| self.plan.cycles);
        if self.plan.fused {
            return grid::dispatch(cpu, program, &[blocks.count()], work, |b, index| {
                let (inputs, products) = (self.on_stack(b, channels), self.on_stack(b, panels.size()));
                Block::at(b, blocks, index[0], &mut |b, block| {
                    let inputs = Planes { first: block.start, ..inputs };
                    b.repeat(block.count, |b, patch| self.transform_input(b, block.start + patch, inputs));
                    panels.each(b, &mut |b, panel| self.multiply(b, inputs, products, block, panel));
                });
            });
        }
        let all = program
            .temporary(&TensorType::new(DType::F32, [Planes::elements(self.points(), patches, channels)]))
            .buffer;
        let inputs = |b: &mut Builder, access| Planes {
            array: b.parameter(all, DType::F32, access),
            patches,
            channels,
            first: Expr::ZERO,
        };
        grid::dispatch(cpu, program, &[patches], work, |b, index| {
            let inputs = inputs(b, Access::Write);
            self.transform_input(b, index[0], inputs);
        });
        grid::dispatch(cpu, program, &[panels.count(), blocks.count()], work, |b, index| {
            let (inputs, products) = (inputs(b, Access::Read), self.on_stack(b, panels.size()));
            panels.share(b, index[0], panels.count(), &mut |b, panel| {
                Block::at(b, blocks, index[1], &mut |b, block| self.multiply(b, inputs, products, block, panel));
            });
        });
    }

    fn on_stack(&self, b: &mut Builder, channels: usize) -> Planes {
        let elements = Planes::elements(self.points(), self.plan.block.into(), channels).typical_count();
        Planes {
            array: b.array(DType::F32, Storage::Private(elements)),
            patches: self.plan.block.into(),
            channels,
            first: Expr::ZERO,
        }
    }

    fn transform_input(&self, b: &mut Builder, patch: Expr, planes: Planes) {
        let (window, filtering) = (&self.convolution.window, self.plan.filtering);
        let place = window.patch(b, filtering, patch);
        let sums: Vec<_> = (0..filtering.excesses()).map(|_| b.splat_variable(0f32, self.lanes)).collect();
        Tiling::new(window.channel.extent, 1, self.lanes).each(b, &mut |b, vector| {
            window.prefetch_next(b, filtering, &place, vector.start);
            for (channel, exists) in vector.positions() {
                let excesses = window.transform_input(b, filtering, &place, (channel, &exists), |b, point, value| {
                    b.store(planes.array, planes.offset(point, patch, channel), &exists, value)
                });
                let importance = self.importance.load(b, &[channel], &exists);
                for (&sum, excess) in sums.iter().zip(excesses) {
                    b.modify(sum, |b, so_far| b.fma(importance, excess, so_far));
                }
            }
        });
        let total = |&sum| {
            let lanes = b.get(sum);
            b.horizontal(ReduceOp::Sum, lanes)
        };
        let excesses: Vec<Value> = sums.iter().map(total).collect();
        let is_even = is_even(b, &excesses);
        let mark = b.convert(is_even, DType::F32);
        b.store(planes.array, planes.mark(self.points(), patch), ALWAYS, mark);
    }

    /// Computes one panel of filters for a block of patches.
    fn multiply(&self, b: &mut Builder, inputs: Planes, products: Planes, block: Block, panel: Tile) {
        let (channels, width) = (self.convolution.channels, products.channels);
        let (products, weights) =
            (Planes { first: block.start, ..products }, b.parameter(self.weights, DType::F32, Access::Read));
        let column = |vector: usize| Expr::from(Index::lane(self.lanes)) + vector * self.lanes;
        let rows = Tiling { has_fine_rest: true, ..Tiling::new(block.count, self.plan.shape.rows, 1) };
        b.repeat(self.points().into(), |b, point| {
            let matrix = (panel.start / width * self.points() + point) * (channels * width);
            rows.each(b, &mut |b, tile| {
                let patch = |row: usize| block.start + tile.start + row;
                let sums = Accumulators::zeros(b, tile.steps, panel.steps, Scalar::from(0f32), self.lanes);
                let fetching = Fetching { tile: tile.start / rows.steps, tiles: rows.count() };
                let ahead = (!self.plan.fused).then(|| fetching.ahead(b, weights, matrix, [width, 4], channels.into()));
                b.repeat(channels.into(), |b, channel| {
                    ahead.as_ref().inspect(|ahead| ahead.fetch(b, channel));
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
        b.repeat(block.count, |b, patch| {
            let patch = block.start + patch;
            let (mark, zero) = (b.load(inputs.array, inputs.mark(self.points(), patch), ALWAYS), b.constant(0f32));
            let is_even = b.compare(CompareOp::Less, zero, mark);
            b.if_else(
                is_even,
                |b| self.transform_output(b, patch, products, panel),
                |b| self.convolve_directly(b, patch, products, panel),
            );
        });
    }

    /// Computes a patch a row at a time. The sums pass through its products, which are of no use.
    fn convolve_directly(&self, b: &mut Builder, patch: Expr, products: Planes, panel: Tile) {
        let (Convolution { product, window, .. }, side) = (&self.convolution, self.plan.filtering.outputs());
        let place = window.patch(b, self.plan.filtering, patch);
        let (image, [height, width]) = (&place.image, place.room.map(|room| room.minimum(side)));
        b.for_range(Expr::ZERO, height, side.into(), |b, y| {
            let pixel = |x: Expr| image.with_all(&window.axes, &place.at([y, x]));
            let column = |vector: Expr| vector * self.lanes + Index::lane(self.lanes);
            let sums = Accumulators::zeros(b, side, panel.steps, Scalar::from(0f32), self.lanes);
            repeat_all(b, &product.depth, &[], &mut |b, at| {
                let right = self.direct_weights.load(b, &image.with_all(&product.depth, at), panel);
                sums.add(b, &right, |b, x| {
                    self.emitter.value(b, product.left, &mut pixel((width - 1).minimum(x)).with_all(&product.depth, at))
                });
            });
            sums.finish(b, |b, x, vector, sum| {
                b.store(products.array, products.offset(x.into(), patch, column(vector.into())), ALWAYS, sum)
            });
            b.for_range(Expr::ZERO, width, side.into(), |b, x| {
                b.repeat(panel.steps.into(), |b, vector| {
                    let sum = b.load(products.array, products.offset(x, patch, column(vector)), ALWAYS);
                    self.finish(b, &pixel(x), panel.start + column(vector), sum);
                });
            });
        });
    }

    /// Does the fused work on a pixel's sums for a vector of filters.
    fn finish(&self, b: &mut Builder, pixel: &Point, filter: Expr, sum: Value) {
        let Convolution { product, filters, .. } = self.convolution;
        let mut point = spread(pixel, &product.columns, filter).guarded(&Guard::below(filter, filters.into()));
        point.set(product.sum, sum);
        self.emitter.store(b, &mut [point]);
    }

    fn transform_output(&self, b: &mut Builder, patch: Expr, products: Planes, panel: Tile) {
        let window = &self.convolution.window;
        let (filtering, axes) = (self.plan.filtering, window.axes);
        let place = window.patch(b, filtering, patch);
        b.repeat(panel.steps.into(), |b, vector| {
            let column = vector * self.lanes + Index::lane(self.lanes);
            let load = |b: &mut Builder, y: usize, x: usize| {
                b.load(products.array, products.offset((y * filtering.inputs() + x).into(), patch, column), ALWAYS)
            };
            let finish = |b: &mut Builder, y: usize, x: usize, sum| {
                let at = place.at([y.into(), x.into()]);
                b.when(&Guard::inside(&at, &axes.map(|axis| axis.extent)), |b| {
                    self.finish(b, &place.image.with_all(&axes, &at), panel.start + column, sum)
                });
            };
            both_ways(b, filtering.inputs(), |b, line| filtering.transform_output(b, line), load, finish);
        });
    }
}
