//! Pooling, resizing, and moving blocks of pixels.

use tosac_middle::tosa::{
    Binary, Builder, Coordinates, Interpolation, Pool, ResizedAxis, Resizing, Rounding, Unary, Value, ops,
};
use tosac_middle::{DType, Expr, Result, Scalar, bail, ensure};

use super::Lowering::One;
use super::Table;
use super::conversion::round_half_up;
use super::convolution::padding;
use super::elementwise::{activate, square};
use super::indexing::inverse_permutation;
use super::slicing::pairs;
use crate::file::options::{Blocks, Pool2d, ResizeBilinear, ResizeNearest};
use crate::node::{Node, all_positive, positive};

pub const OPERATORS: Table = &[
    ("AVERAGE_POOL_2D", One(|b, n| pool(b, n, |b, x, pool| ops::average_pool(b, x, pool, false)))),
    ("L2_POOL_2D", One(|b, n| pool(b, n, root_mean_square))),
    ("MAX_POOL_2D", One(|b, n| pool(b, n, ops::max_pool))),
    ("RESIZE_BILINEAR", One(resize_bilinear)),
    ("RESIZE_NEAREST_NEIGHBOR", One(resize_nearest)),
    ("DEPTH_TO_SPACE", One(|b, n| ops::depth_to_space(b, n.input(0)?, block_size(n)?, false))),
    ("SPACE_TO_DEPTH", One(|b, n| ops::space_to_depth(b, n.input(0)?, block_size(n)?))),
    ("BATCH_TO_SPACE_ND", One(batch_to_space)),
    ("SPACE_TO_BATCH_ND", One(space_to_batch)),
];

pub fn pool_window(o: &Pool2d) -> Result<Pool> {
    Ok(Pool {
        kernel: all_positive("window", &[o.height, o.width])?,
        padding: padding(o.padding)?,
        stride: all_positive("stride", &[o.stride_y, o.stride_x])?,
        dilation: vec![1, 1],
        ceil: false,
    })
}

pub type Pooling = fn(&mut Builder, Value, &Pool) -> Result<Value>;

fn pool(b: &mut Builder, n: &Node, apply: Pooling) -> Result<Value> {
    let o: Pool2d = n.options()?;
    let result = apply(b, n.float(b, 0)?, &pool_window(&o)?)?;
    activate(b, result, o.activation)
}

fn root_mean_square(b: &mut Builder, x: Value, pool: &Pool) -> Result<Value> {
    let squares = square(b, x)?;
    let mean = ops::average_pool(b, squares, pool, false)?;
    b.unary(Unary::Sqrt, mean)
}

fn resized_axes(b: &mut Builder, n: &Node) -> Result<Vec<ResizedAxis>> {
    n.ranked::<4>(b, 0)?;
    let [height, width] = n.sizes(b, 1)?[..] else { bail!("its new size must be a height and a width") };
    Ok(vec![ResizedAxis::to(1, height), ResizedAxis::to(2, width)])
}

fn coordinates(align_corners: bool, half_pixel: Option<Coordinates>) -> Result<Coordinates> {
    ensure!(!align_corners || half_pixel.is_none(), "align_corners and half_pixel_centers exclude each other");
    Ok(half_pixel.unwrap_or(if align_corners { Coordinates::AlignCorners } else { Coordinates::Asymmetric }))
}

fn resize(
    b: &mut Builder,
    x: Value,
    axes: Vec<ResizedAxis>,
    coordinates: Coordinates,
    how: Interpolation,
) -> Result<Value> {
    ops::resize(b, x, &Resizing { axes, coordinates, interpolation: how, antialias: false, exclude_outside: false })
}

fn resize_bilinear(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: ResizeBilinear = n.options()?;
    let coordinates = coordinates(o.align_corners, o.half_pixel.then_some(Coordinates::HalfPixel))?;
    let axes = resized_axes(b, n)?;
    resize(b, n.float(b, 0)?, axes, coordinates, Interpolation::Linear)
}

fn resize_nearest(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: ResizeNearest = n.options()?;
    let coordinates = coordinates(o.align_corners, o.half_pixel.then_some(Coordinates::TfHalfPixel))?;
    let (mut x, mut exact_axes) = (n.input(0)?, Vec::new());
    for resized in resized_axes(b, n)? {
        match inexact_positions(b, &o, b.dim(x, resized.axis), resized.size)? {
            Some(positions) => x = ops::gather(b, x, positions, resized.axis, 0)?,
            None => exact_axes.push(resized),
        }
    }
    let rounding = if o.align_corners { Rounding::HalfUp } else { Rounding::Floor };
    resize(b, x, exact_axes, coordinates, Interpolation::Nearest(rounding))
}

/// LiteRT's choice of pixels, unless it is known to be the one that exact arithmetic makes.
fn inexact_positions(b: &mut Builder, o: &ResizeNearest, input: Expr, output: Expr) -> Result<Option<Value>> {
    let (corner, half) = (i64::from(o.align_corners), i64::from(o.half_pixel));
    let (from, to) = (input - corner, output - corner);
    let is_doubled = |a: Expr, b: Expr| a.exact_div(b).and_then(Expr::as_usize).is_some_and(usize::is_power_of_two);
    if input.is_at_most(1) || output.is_at_most(1) || is_doubled(from, to) || is_doubled(to, from) {
        return Ok(None);
    }
    let positions = nearest_positions(b, o, input, output)?;
    let (Some(from), Some(to)) = (from.as_constant(), to.as_constant()) else { return Ok(Some(positions)) };
    let exact = |at: i64| (((2 * at + half) * from + corner * to) / (2 * to)).min(from + corner - 1);
    let chosen = b.require_constant(positions)?;
    let is_exact = chosen.scalars().zip(0..).all(|(position, at)| position.to_i64() == exact(at));
    Ok((!is_exact).then(|| b.constant(chosen)))
}

/// LiteRT finds the nearest pixel in `f32`, whose rounding decides the ties.
fn nearest_positions(b: &mut Builder, o: &ResizeNearest, input: Expr, output: Expr) -> Result<Value> {
    b.check(input - output.minimum(1), "an empty axis cannot be resized")?;
    let corner = i64::from(o.align_corners);
    let (last, steps) = (b.size(DType::I32, input - 1)?, b.iota(output)?);
    let (from, to) = (b.size(DType::F32, input - corner)?, b.size(DType::F32, (output - corner).maximum(1))?);
    let (scale, steps) = (b.div(from, to)?, b.cast(steps, DType::F32)?);
    let centres = b.binary_scalar(Binary::Add, steps, if o.half_pixel { 0.5 } else { 0.0 })?;
    let places = b.mul(centres, scale)?;
    let whole = if o.align_corners { round_half_up(b, places)? } else { b.unary(Unary::Floor, places)? };
    let positions = b.cast(whole, DType::I32)?;
    b.minimum(positions, last)
}

fn block_size(n: &Node) -> Result<usize> {
    positive("block size", n.options::<Blocks>()?.size)
}

/// The block of input 1, and the margins of input 2 with a pair for every axis of input 0.
fn block_and_margins(b: &mut Builder, n: &Node) -> Result<(Vec<Expr>, Vec<[Expr; 2]>)> {
    let (block, rank) = (n.sizes(b, 1)?, b.rank(n.input(0)?));
    ensure!(block.len() < rank, "its block has {} axes, but its input has rank {rank}", block.len());
    block.iter().try_for_each(|&extent| b.check(extent - 1, "the extents of a block must be positive"))?;
    let mut margins = pairs(b, n, 2, block.len())?;
    margins.insert(0, [Expr::ZERO; 2]);
    margins.resize(rank, [Expr::ZERO; 2]);
    Ok((block, margins))
}

/// Takes `[N, H, block, W, block, rest..]` to `[block, block, N, H, W, rest..]`.
fn blocks_first(axes: usize, rank: usize) -> Vec<usize> {
    let (blocks, spatial) = ((1..=axes).map(|axis| 2 * axis), (1..=axes).map(|axis| 2 * axis - 1));
    blocks.chain([0]).chain(spatial).chain(2 * axes + 1..rank + axes).collect()
}

fn space_to_batch(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, (block, margins)) = (n.input(0)?, block_and_margins(b, n)?);
    let padded = b.pad(x, &margins, n.zero(b.dtype(x))?)?;
    let mut shape = b.shape(padded);
    let mut split = shape.clone();
    for (axis, &extent) in block.iter().enumerate().rev() {
        shape[axis + 1] = shape[axis + 1] / extent;
        shape[0] = shape[0] * extent;
        split.splice(axis + 1..=axis + 1, [shape[axis + 1], extent]);
    }
    let split = b.reshape(padded, &split)?;
    let moved = b.transpose(split, &blocks_first(block.len(), shape.len()))?;
    b.reshape(moved, &shape)
}

fn batch_to_space(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, (block, margins)) = (n.input(0)?, block_and_margins(b, n)?);
    let mut shape = b.shape(x);
    shape[0] = shape[0] / block.iter().copied().product::<Expr>();
    let split = b.reshape(x, &[&block[..], &shape].concat())?;
    let moved = b.transpose(split, &inverse_permutation(&blocks_first(block.len(), shape.len())))?;
    for (extent, &factor) in shape[1..].iter_mut().zip(&block) {
        *extent = *extent * factor;
    }
    let merged = b.reshape(moved, &shape)?;
    let crops: Vec<_> = margins.iter().map(|margin| margin.map(|amount| -amount)).collect();
    b.pad(merged, &crops, Scalar::zero(b.dtype(x)))
}
