//! Pooling over any number of spatial axes, and local response normalisation.

use super::{Padding, image_padding, product, spans};
use crate::tosa::{Binary, Builder, Op, Value, Window};
use crate::{Expr, Result, Scalar, ensure};

/// A window over `[N, spatial.., C]`.
#[derive(Clone, Debug)]
pub struct Pool {
    pub kernel: Vec<usize>,
    pub padding: Padding,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    /// Keeps a last window that passes the end of the padding, if it starts before the input's end.
    pub ceil: bool,
}

/// The `[before, after]` of each spatial axis.
type Margins = Vec<[Expr; 2]>;

pub fn max_pool(b: &mut Builder, x: Value, pool: &Pool) -> Result<Value> {
    let (padding, overhang) = pool_margins(b, x, pool)?;
    pool_by_pairs(b, x, pool, &sum(&padding, &overhang), |kernel, window| Op::MaxPool2d { kernel, window })
}

/// What `ceil` adds never counts as padding.
pub fn average_pool(b: &mut Builder, x: Value, pool: &Pool, count_padding: bool) -> Result<Value> {
    let (padding, overhang) = pool_margins(b, x, pool)?;
    if count_padding {
        padded_average(b, x, pool, &padding, &overhang)
    } else {
        pool_by_pairs(b, x, pool, &sum(&padding, &overhang), average)
    }
}

pub fn sum_pool(b: &mut Builder, x: Value, pool: &Pool) -> Result<Value> {
    let (padding, overhang) = pool_margins(b, x, pool)?;
    let mean = padded_average(b, x, pool, &sum(&padding, &overhang), &vec![[Expr::ZERO; 2]; padding.len()])?;
    b.binary_scalar(Binary::Mul, mean, pool.kernel.iter().map(|&extent| extent as f64).product())
}

/// `x / (bias + alpha * s) ^ beta`, where `s` sums the squares of `size` neighbours along the last axis.
pub fn local_response_norm(b: &mut Builder, x: Value, size: usize, bias: f64, alpha: f64, beta: f64) -> Result<Value> {
    ensure!(size > 0, "a normalisation needs a window of 1 or more");
    let (shape, last) = (b.shape(x), b.axis(x, -1)?);
    let reach = |taps: usize| shape[last].as_usize().map_or(taps, |channels| taps.min(channels));
    let (before, after) = (reach((size - 1) / 2), reach(size / 2));
    let padding = Padding::Explicit(vec![[before.into(), after.into()]]);
    let pool = Pool { kernel: vec![before + 1 + after], padding, stride: vec![1], dilation: vec![1], ceil: false };
    let squares = b.mul(x, x)?;
    let rows = b.reshape(squares, &[product(&shape[..last]), shape[last], Expr::ONE])?;
    let sums = sum_pool(b, rows, &pool)?;
    let sums = b.reshape(sums, &shape)?;
    let scaled = b.binary_scalar(Binary::Mul, sums, alpha)?;
    let base = b.binary_scalar(Binary::Add, scaled, bias)?;
    let factor = b.binary_scalar(Binary::Pow, base, -beta)?;
    b.mul(x, factor)
}

/// The padding, and what `ceil` adds to it.
fn pool_margins(b: &Builder, x: Value, pool: &Pool) -> Result<(Margins, Margins)> {
    let (shape, axes) = (b.shape(x), pool.kernel.len());
    ensure!(axes > 0 && shape.len() == axes + 2, "a window of {axes} axes does not fit {}", b.ty(x));
    let spans = spans(axes, &pool.kernel, &pool.stride, &pool.dilation)?;
    let padding = pool.padding.resolve(&shape[1..=axes], &pool.kernel, &pool.stride, &pool.dilation)?;
    let overhang = padding.iter().enumerate().map(|(axis, &[before, after])| {
        let (stride, span) = (pool.stride[axis], spans[axis]);
        let input_end = before + shape[axis + 1];
        let last_window = (input_end + after - span).ceil_div(stride).minimum((input_end - 1) / stride);
        let overhang = (last_window * stride + span - input_end - after).maximum(0);
        [Expr::ZERO, if pool.ceil { overhang } else { Expr::ZERO }]
    });
    let overhang = overhang.collect();
    Ok((padding, overhang))
}

fn padded_average(
    b: &mut Builder,
    x: Value,
    pool: &Pool,
    counted: &[[Expr; 2]],
    ignored: &[[Expr; 2]],
) -> Result<Value> {
    let padded = b.pad(x, &image_padding(counted), Scalar::zero(b.dtype(x)))?;
    pool_by_pairs(b, padded, pool, ignored, average)
}

/// Both the maximum and the mean of a box can be taken axis by axis, and TOSA takes two at a time.
fn pool_by_pairs(
    b: &mut Builder,
    mut x: Value,
    pool: &Pool,
    padding: &[[Expr; 2]],
    op: fn([usize; 2], Window) -> Op,
) -> Result<Value> {
    for end in (1..=padding.len()).rev().step_by(2) {
        let (first, axes) = (end.saturating_sub(2), end.saturating_sub(2)..end);
        let mut shape = b.shape(x);
        let (outer, inner) = (&shape[..=first], &shape[axes.end + 1..]);
        let [height, width] = pair(&shape[1..][axes.clone()], Expr::ONE);
        let image = b.reshape(x, &[product(outer), height, width, product(inner)])?;
        let window = Window {
            pad: pair(&padding[axes.clone()], [Expr::ZERO; 2]).into(),
            stride: pair(&pool.stride[axes.clone()], 1).into(),
            dilation: pair(&pool.dilation[axes.clone()], 1).into(),
        };
        let pooled = b.op(op(pair(&pool.kernel[axes.clone()], 1), window), &[image])?;
        shape[1..][axes.clone()].copy_from_slice(&b.shape(pooled)[3 - axes.len()..3]);
        x = b.reshape(pooled, &shape)?;
    }
    Ok(x)
}

fn average(kernel: [usize; 2], window: Window) -> Op {
    Op::AvgPool2d { kernel, window }
}

/// A lone axis becomes the width.
fn pair<T: Copy>(values: &[T], height: T) -> [T; 2] {
    [if values.len() == 2 { values[0] } else { height }, values[values.len() - 1]]
}

fn sum(first: &[[Expr; 2]], second: &[[Expr; 2]]) -> Margins {
    first.iter().zip(second).map(|(a, b)| [a[0] + b[0], a[1] + b[1]]).collect()
}
