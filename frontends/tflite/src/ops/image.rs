//! Pooling, resizing, and moving blocks of pixels.

use tosac_middle::tosa::{Builder, Coordinates, Interpolation, Pool, ResizedAxis, Resizing, Rounding, Unary, Value};
use tosac_middle::{Expr, Result, Scalar, Tensor, bail, ensure};

use super::Lowering::One;
use super::Table;
use super::convolution::padding;
use super::elementwise::{activate, square};
use super::indexing::inverse_permutation;
use super::slicing::pairs;
use crate::file::options::{Blocks, Pool2d, ResizeBilinear, ResizeNearest};
use crate::node::{Node, all_positive, positive};

pub const OPERATORS: Table = &[
    ("AVERAGE_POOL_2D", One(|b, n| pool(b, n, |b, x, pool| b.average_pool(x, pool, false)))),
    ("L2_POOL_2D", One(|b, n| pool(b, n, root_mean_square))),
    ("MAX_POOL_2D", One(|b, n| pool(b, n, Builder::max_pool))),
    ("RESIZE_BILINEAR", One(resize_bilinear)),
    ("RESIZE_NEAREST_NEIGHBOR", One(resize_nearest)),
    ("DEPTH_TO_SPACE", One(|b, n| b.depth_to_space(n.input(0)?, block_size(n)?, false))),
    ("SPACE_TO_DEPTH", One(|b, n| b.space_to_depth(n.input(0)?, block_size(n)?))),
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
    let mean = b.average_pool(squares, pool, false)?;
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
    b.resize(x, &Resizing { axes, coordinates, interpolation: how, antialias: false, exclude_outside: false })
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
        b.budget.spend_on(resized.size.as_usize().as_slice())?;
        match inexact_positions(&o, b.dim(x, resized.axis), resized.size) {
            Some(positions) => {
                let positions = b.constant(Tensor::from_vec(vec![positions.len()], positions)?);
                x = b.gather(x, positions, resized.axis, 0)?;
            }
            None => exact_axes.push(resized),
        }
    }
    let rounding = if o.align_corners { Rounding::HalfUp } else { Rounding::Floor };
    resize(b, x, exact_axes, coordinates, Interpolation::Nearest(rounding))
}

/// LiteRT finds the nearest pixel in `f32`. These are its choices, if any differs from the exact one.
fn inexact_positions(o: &ResizeNearest, input: Expr, output: Expr) -> Option<Vec<i32>> {
    let is_exact_in_f32 = |extent: &i64| (2..1 << 24).contains(extent);
    let (input, output) = (input.as_constant().filter(is_exact_in_f32)?, output.as_constant().filter(is_exact_in_f32)?);
    let (corner, half) = (i64::from(o.align_corners), i64::from(o.half_pixel));
    let (from, to) = (input - corner, output - corner);
    let exact = |at: i64| (((2 * at + half) * from + corner * to) / (2 * to)).min(input - 1) as i32;
    let rounded = |at: i64| {
        let position = (at as f32 + 0.5 * half as f32) * (from as f32 / to as f32);
        (if o.align_corners { position.round() } else { position.floor() } as i32).min(input as i32 - 1)
    };
    (0..output).any(|at| rounded(at) != exact(at)).then(|| (0..output).map(rounded).collect())
}

fn block_size(n: &Node) -> Result<usize> {
    positive("block size", n.options::<Blocks>()?.size)
}

/// The block of input 1, and the margins of input 2 with a pair for every axis of input 0.
fn block_and_margins(b: &mut Builder, n: &Node) -> Result<(Vec<Expr>, Vec<[Expr; 2]>)> {
    let (block, rank) = (n.sizes(b, 1)?, b.rank(n.input(0)?));
    ensure!(block.len() < rank, "its block has {} axes, but its input has rank {rank}", block.len());
    ensure!(block.iter().all(|&extent| Expr::ONE.is_at_most(extent)), "its block {block:?} must be positive");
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
