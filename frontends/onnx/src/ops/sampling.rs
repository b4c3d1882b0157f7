//! DeformConv, GridSample and RoiAlign, which interpolate at positions that the data gives.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Convolution, Loop, PadMode, Padding, Step, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, ensure};

use super::Convert::One;
use super::Table;
use super::convolution::geometry;
use super::support::{along, channels_last, dims, rank_from, scaled, zeros};
use crate::node::Node;

pub const OPERATORS: Table =
    &[("DeformConv", One(deform_conv)), ("GridSample", One(grid_sample)), ("RoiAlign", One(roi_align))];

/// A position along one axis, or a flat one along several, with its weight.
#[derive(Clone, Copy)]
struct Tap {
    position: Value,
    weight: Value,
    /// Where this is false the tap gives zero, whatever it reads. A weight of zero would not hide an infinity.
    counts: Option<Value>,
}

impl Tap {
    fn new(position: Value, weight: Value) -> Self {
        Self { position, weight, counts: None }
    }

    fn only_where(self, b: &mut Builder, condition: Option<Value>) -> Result<Self> {
        let both = self.counts.zip(condition).map(|(own, other)| b.and(own, other)).transpose()?;
        Ok(Self { counts: both.or(self.counts).or(condition), ..self })
    }
}

/// What lies outside an image. `None` is zeros.
type Outside = Option<PadMode>;

type Interpolate = fn(&mut Builder, Value) -> Result<Vec<Tap>>;

fn nearest(b: &mut Builder, at: Value) -> Result<Vec<Tap>> {
    Ok(vec![Tap::new(b.unary(Unary::Round, at)?, b.scalar_like(at, 1.0))])
}

/// A tap at each offset from the floor of `at`, weighted by a polynomial of the fraction, highest power first.
fn polynomial_taps(b: &mut Builder, at: Value, taps: &[(f64, &[f64])]) -> Result<Vec<Tap>> {
    let floor = b.unary(Unary::Floor, at)?;
    let fraction = b.sub(at, floor)?;
    let tap = |&(offset, coefficients): &(f64, &[f64])| {
        let weight = ops::polynomial(b, fraction, coefficients)?;
        Ok(Tap::new(b.binary_scalar(Binary::Add, floor, offset)?, weight))
    };
    taps.iter().map(tap).collect()
}

fn linear(b: &mut Builder, at: Value) -> Result<Vec<Tap>> {
    polynomial_taps(b, at, &[(0.0, &[-1.0, 1.0]), (1.0, &[1.0, 0.0])])
}

/// Keys' kernel.
fn cubic(b: &mut Builder, at: Value) -> Result<Vec<Tap>> {
    const A: f64 = -0.75;
    let taps: [(f64, &[f64]); 4] = [
        (-1.0, &[A, -2.0 * A, A, 0.0]),
        (0.0, &[A + 2.0, -A - 3.0, 0.0, 1.0]),
        (1.0, &[-A - 2.0, 2.0 * A + 3.0, -A, 0.0]),
        (2.0, &[-A, A, 0.0, 0.0]),
    ];
    polynomial_taps(b, at, &taps)
}

/// Moves a tap to an `i32` position inside an axis.
fn confine(b: &mut Builder, tap: Tap, extent: Expr, outside: Outside) -> Result<Tap> {
    let mut position = b.cast(tap.position, DType::I32)?;
    if let Some(mirror @ (PadMode::Reflect | PadMode::Symmetric)) = outside {
        position = ops::confine_positions(b, position, extent, mirror)?;
    }
    let (last, inside) = (b.size(DType::I32, extent - 1)?, ops::relu(b, position)?);
    let inside = b.minimum(inside, last)?;
    let is_inside = outside.is_none().then(|| b.equal(inside, position)).transpose()?;
    Tap { position: inside, ..tap }.only_where(b, is_inside)
}

/// Extends flat taps by one more axis.
fn crossed(b: &mut Builder, outer: &[Tap], inner: &[Tap], extent: Expr, outside: Outside) -> Result<Vec<Tap>> {
    let (stride, mut taps) = (b.size(DType::I32, extent)?, Vec::new());
    for outer in outer {
        for &inner in inner {
            let (row, inner) = (b.mul(outer.position, stride)?, confine(b, inner, extent, outside)?);
            let tap =
                Tap { position: b.add(row, inner.position)?, weight: b.mul(outer.weight, inner.weight)?, ..inner };
            taps.push(tap.only_where(b, outer.counts)?);
        }
    }
    Ok(taps)
}

/// Combines the weighted pixels of `[N, spatial.., C]` at flat taps.
fn sample(b: &mut Builder, x: Value, taps: &[Tap], combine: Binary) -> Result<Value> {
    let shape = b.shape(x);
    let (pixels, channels) = shape.split_at(shape.len() - 1);
    let x = b.reshape(x, &[pixels.iter().copied().product(), channels[0]])?;
    let weighted = |tap: &Tap| {
        let (pixel, weight) = (ops::gather(b, x, tap.position, 0, 0)?, b.unsqueeze(tap.weight, b.rank(tap.weight))?);
        let term = b.mul(pixel, weight)?;
        let Some(counts) = tap.counts else { return Ok(term) };
        let counts = b.unsqueeze(counts, b.rank(counts))?;
        ops::where_or(b, counts, term, 0.0)
    };
    let terms = taps.iter().map(weighted).collect::<Result<Vec<_>>>()?;
    terms[1..].iter().try_fold(terms[0], |result, &term| b.binary(combine, result, term))
}

fn grid_sample(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, aligned) = (n.input(0)?, n.flag("align_corners")?);
    let (grid, spatial) = (b.cast(n.input(1)?, b.dtype(x))?, rank_from(b, x, 3)? - 2);
    ensure!(b.dtype(x).is_float() && spatial <= 3, "it is supported for floats with up to 3 spatial axes");
    let fits = b.rank(grid) == b.rank(x) && b.dim(grid, spatial + 1) == spatial.into();
    ensure!(fits, "a grid of {} does not fit an input of {}", b.ty(grid), b.ty(x));
    let modes: [(_, Interpolate); 5] =
        [("linear", linear), ("bilinear", linear), ("nearest", nearest), ("cubic", cubic), ("bicubic", cubic)];
    let mirror = if aligned { PadMode::Reflect } else { PadMode::Symmetric };
    let paddings = [("zeros", None), ("border", Some(PadMode::Edge)), ("reflection", Some(mirror))];
    let (interpolate, outside) = (n.choice("mode", &modes)?, n.choice("padding_mode", &paddings)?);

    let mut taps = vec![Tap::new(ops::positions(b, b.dim(x, 0), 0, spatial + 1)?, b.scalar_like(x, 1.0))];
    for (axis, extent) in b.shape(x).into_iter().skip(2).enumerate() {
        let (normal, span) =
            (ops::entry(b, grid, spatial + 1, spatial - 1 - axis)?, b.size(b.dtype(x), extent - i32::from(aligned))?);
        let at = b.binary_scalar(Binary::Add, normal, 1.0)?;
        let at = b.mul(at, span)?;
        let at = b.binary_scalar(Binary::Sub, at, if aligned { 0.0 } else { 1.0 })?;
        let at = scaled(b, at, 0.5)?;
        let along_axis = interpolate(b, at)?;
        taps = crossed(b, &taps, &along_axis, extent, outside)?;
    }
    channels_last(b, x, |b, x| sample(b, x, &taps, Binary::Add))
}

/// Samples the input at every displaced tap, which leaves a convolution of one tap.
fn deform_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, weights, offsets) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let ((how, kernel), sets) = (geometry(b, n, [x, weights])?, n.or("offset_group", 1usize)?);
    let ([batch, channels, height, width], [_, _, rows, columns]) = (dims(b, x)?, dims(b, offsets)?);
    ensure!(b.dtype(x).is_float() && sets > 0, "it is supported for floats with one or more offset groups");
    let margins = how.padding.resolve(&[height, width], &kernel, &how.stride, &how.dilation)?;
    let grid = [batch, sets.into(), kernel[0].into(), kernel[1].into(), rows, columns];
    let offsets = b.reshape(offsets, &[&grid[..4], &[2.into()], &grid[4..]].concat())?;

    let images = b.iota(batch * sets)?;
    let position = b.reshape(images, &[&grid[..2], &[Expr::ONE; 4]].concat())?;
    let weight = n.optional(4).map(|mask| b.reshape(mask, &grid)).transpose()?;
    let mut taps = vec![Tap::new(position, weight.unwrap_or_else(|| b.scalar_like(x, 1.0)))];
    for (axis, extent) in [height, width].into_iter().enumerate() {
        let mut regular = b.size(DType::I32, -margins[axis][0])?;
        for (at, step) in [(2 + axis, how.dilation[axis]), (4 + axis, how.stride[axis])] {
            let steps = ops::positions(b, grid[at], at, grid.len())?;
            let distances = scaled(b, steps, step as f64)?;
            regular = b.add(regular, distances)?;
        }
        let (regular, offset) = (b.cast(regular, b.dtype(x))?, ops::entry(b, offsets, 4, axis)?);
        let at = b.add(regular, offset)?;
        let along_axis = linear(b, at)?;
        taps = crossed(b, &taps, &along_axis, extent, None)?;
    }
    let x = b.reshape(x, &[batch * sets, channels / sets, height, width])?;
    let x = b.move_axis(x, 1, 3)?;
    let samples = sample(b, x, &taps, Binary::Add)?;
    let (samples, area) = (b.transpose(samples, &[0, 4, 5, 1, 6, 2, 3])?, grid[2] * grid[3]);
    let samples = b.reshape(samples, &[batch, rows, columns, channels * area])?;
    let weights = b.reshape(weights, &[b.dim(weights, 0), Expr::ONE, Expr::ONE, b.dim(weights, 1) * area])?;
    let pointwise = Convolution { padding: Padding::Valid, stride: vec![1; 2], dilation: vec![1; 2], ..how };
    let y = ops::convolution(b, samples, weights, n.optional(3), &pointwise)?;
    b.move_axis(y, 3, 1)
}

/// How the regions of a RoiAlign divide along one axis. Each value is `[R, 1, 1]`, but for `starts`.
struct Bins {
    /// Where each bin starts, along axis 1 or 2.
    starts: Value,
    /// The number of samples in a bin, as `i32`.
    samples: Value,
    spacing: Value,
    extent: Expr,
}

impl Bins {
    fn new(b: &mut Builder, n: &Node, axis: usize, count: usize) -> Result<Self> {
        let (x, regions) = (n.input(0)?, scaled(b, n.input(1)?, n.or("spatial_scale", 1.0)?)?);
        let mut conventions = [("half_pixel", true), ("output_half_pixel", false)];
        conventions.rotate_left(usize::from(n.opset < 16));
        let is_centred = n.choice("coordinate_transformation_mode", &conventions)?;
        let mut side = |column| ops::entry(b, regions, 1, column).and_then(|side| along(b, side, 0, 3));
        let (mut first, last) = (side(2 - axis)?, side(4 - axis)?);
        let mut length = b.sub(last, first)?;
        if is_centred {
            first = b.binary_scalar(Binary::Sub, first, 0.5)?;
        } else {
            length = b.binary_scalar(Binary::Maximum, length, 1.0)?;
        }
        let (width, bins) =
            (b.binary_scalar(Binary::Divide, length, count as f64)?, ops::positions(b, count.into(), axis, 3)?);
        let bins = b.cast(bins, b.dtype(width))?;
        let offsets = b.mul(bins, width)?;
        let samples = match n.or::<usize>("sampling_ratio", 0)? {
            0 => b.unary(Unary::Ceil, width)?,
            fixed => b.scalar_like(width, fixed as f64),
        };
        let samples = b.clamp(samples, 0.0, MOST_SAMPLES)?;
        let (starts, spacing) = (b.add(first, offsets)?, b.div(width, samples)?);
        Ok(Self { starts, samples: b.cast(samples, DType::I32)?, spacing, extent: b.dim(x, axis + 1) })
    }

    /// The taps of one sample of each bin. A sample more than a pixel outside the image gives zero.
    fn taps(&self, b: &mut Builder, sample: Value) -> Result<Vec<Tap>> {
        let dtype = b.dtype(self.starts);
        let sample = b.cast(sample, dtype)?;
        let centre = b.binary_scalar(Binary::Add, sample, 0.5)?;
        let offset = b.mul(centre, self.spacing)?;
        let (at, end) = (b.add(self.starts, offset)?, b.size(dtype, self.extent)?);
        let (from_start, to_end) = (b.binary_scalar(Binary::GreaterEqual, at, -1.0)?, b.greater_equal(end, at)?);
        let (is_near, last, at) = (b.and(from_start, to_end)?, b.size(dtype, self.extent - 1)?, ops::relu(b, at)?);
        let at = b.minimum(at, last)?;
        linear(b, at)?.into_iter().map(|tap| tap.only_where(b, Some(is_near))).collect()
    }
}

/// Along one axis of a bin. It keeps their product within `i32`, and only a region far larger than any image has more.
const MOST_SAMPLES: f64 = 4096.0;

/// Each step takes one more sample in every bin, since their number may depend on the region.
fn roi_align(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, is_mean) = (n.input(0)?, n.choice("mode", &[("avg", true), ("max", false)])?);
    let ([_, channels, _, _], [regions, _]) = (dims(b, x)?, dims(b, n.input(1)?)?);
    let (height, width) = (n.or("output_height", 1)?, n.or("output_width", 1)?);
    let (rows, columns) = (Bins::new(b, n, 1, height)?, Bins::new(b, n, 2, width)?);
    let (images, samples) = (b.cast(n.input(2)?, DType::I32)?, b.mul(rows.samples, columns.samples)?);
    let images = [Tap::new(along(b, images, 0, 3)?, b.scalar_like(x, 1.0))];
    let all_axes: Vec<usize> = (0..b.rank(samples)).collect();
    let most = b.reduce(ReduceOp::Max, samples, &all_axes, false)?;
    let per_channel = b.unsqueeze(samples, b.rank(samples))?;
    let combine = if is_mean { Binary::Add } else { Binary::Maximum };

    let empty = zeros(b, b.dtype(x), &[regions, height.into(), width.into(), channels])?;
    let steps =
        Loop { limit: i32::MAX.into(), carried: &[empty], running: Some(b.binary_scalar(Binary::Greater, most, 0.0)?) };
    channels_last(b, x, |b, x| {
        let result = ops::counted_loop(b, &steps, |b, step, so_far| {
            let (row, column) = (b.div(step, columns.samples)?, ops::truncated_mod(b, step, columns.samples)?);
            let (row, column) = (rows.taps(b, row)?, columns.taps(b, column)?);
            let taps = crossed(b, &images, &row, rows.extent, Some(PadMode::Edge))?;
            let taps = crossed(b, &taps, &column, columns.extent, Some(PadMode::Edge))?;
            let (value, is_first) = (sample(b, x, &taps, combine)?, b.binary_scalar(Binary::Equal, step, 0.0)?);
            let combined = b.binary(combine, so_far[0], value)?;
            let (combined, is_active) = (b.select(is_first, value, combined)?, b.less(step, per_channel)?);
            let next = b.binary_scalar(Binary::Add, step, 1.0)?;
            let carried = vec![b.select(is_active, combined, so_far[0])?];
            Ok(Step { carried, stacked: Vec::new(), running: Some(b.less(next, most)?) })
        })?;
        let count = b.binary_scalar(Binary::Maximum, per_channel, 1.0)?;
        let count = b.cast(count, b.dtype(x))?;
        if is_mean { b.div(result.carried[0], count) } else { Ok(result.carried[0]) }
    })
}
