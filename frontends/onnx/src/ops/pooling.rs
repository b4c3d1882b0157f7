//! Pools.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Pool, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use super::Convert::{Many, One};
use super::Table;
use super::convolution::{explicit_pads, padding, per_axis};
use super::reduction::{norm, power_of_magnitude, root};
use super::support::{channels_last, rank_from, zeros};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("AveragePool", One(average)),
    ("GlobalAveragePool", One(|b, n| ops::mean(b, n.input(0)?, &spatial_axes(b, n)?, true))),
    ("GlobalLpPool", One(|b, n| norm(b, n.input(0)?, exponent(n)?, &spatial_axes(b, n)?, true))),
    ("GlobalMaxPool", One(|b, n| b.reduce(ReduceOp::Max, n.input(0)?, &spatial_axes(b, n)?, true))),
    ("LpPool", One(lp)),
    ("MaxPool", Many(max)),
    ("MaxUnpool", One(max_unpool)),
];

/// The largest window whose maxima are located. Each of its taps becomes a few operators.
const MOST_TAPS: usize = 1024;

fn spatial_axes(b: &Builder, n: &Node) -> Result<Vec<usize>> {
    Ok((2..rank_from(b, n.input(0)?, 2)?).collect())
}

fn exponent(n: &Node) -> Result<usize> {
    let p = n.or("p", 2)?;
    ensure!(p > 0, "its p must be positive");
    Ok(p)
}

fn kernel(n: &Node, spatial: usize) -> Result<Vec<usize>> {
    n.required::<Vec<usize>>("kernel_shape")?;
    per_axis(n, "kernel_shape", spatial, 1)
}

fn window(b: &Builder, n: &Node) -> Result<Pool> {
    let spatial = rank_from(b, n.input(0)?, 3)? - 2;
    Ok(Pool {
        kernel: kernel(n, spatial)?,
        padding: padding(n, spatial)?,
        stride: per_axis(n, "strides", spatial, 1)?,
        dilation: per_axis(n, "dilations", spatial, 1)?,
        ceil: n.flag("ceil_mode")?,
    })
}

fn average(b: &mut Builder, n: &Node) -> Result<Value> {
    let (pool, count_padding) = (window(b, n)?, n.flag("count_include_pad")?);
    ensure!(
        !(pool.ceil && count_padding && pool.dilation.iter().any(|&dilation| dilation > 1)),
        "with dilations, ceil_mode and count_include_pad together, ONNX and ONNX Runtime disagree on the divisor"
    );
    channels_last(b, n.input(0)?, |b, x| ops::average_pool(b, x, &pool, count_padding))
}

fn lp(b: &mut Builder, n: &Node) -> Result<Value> {
    let (pool, p) = (window(b, n)?, exponent(n)?);
    let powers = power_of_magnitude(b, n.input(0)?, p)?;
    let sums = channels_last(b, powers, |b, x| ops::sum_pool(b, x, &pool))?;
    root(b, sums, p)
}

fn max(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, pool, column_major) = (n.input(0)?, window(b, n)?, n.flag("storage_order")?);
    let y = channels_last(b, x, |b, x| ops::max_pool(b, x, &pool))?;
    Ok(if n.wants(1) { vec![y, locate_maxima(b, x, y, &pool, column_major)?] } else { vec![y] })
}

/// The flat position of each element of `x`. `column_major` reverses the order of its spatial axes.
fn flat_positions(b: &mut Builder, x: Value, column_major: bool) -> Result<Value> {
    let mut order: Vec<usize> = (0..b.rank(x)).collect();
    if column_major {
        order[2..].reverse();
    }
    let all = b.iota(b.ty(x).elements())?;
    let all = b.reshape(all, &order.iter().map(|&axis| b.dim(x, axis)).collect::<Vec<_>>())?;
    b.transpose(all, &order)
}

/// The flat position in `x` of the first tap of each window that holds its maximum.
fn locate_maxima(b: &mut Builder, x: Value, maxima: Value, pool: &Pool, column_major: bool) -> Result<Value> {
    let taps = pool.kernel.iter().fold(1usize, |taps, &extent| taps.saturating_mul(extent));
    ensure!(taps <= MOST_TAPS, "its indices are supported for windows of up to {MOST_TAPS} elements");
    let (input, output) = (b.shape(x), b.shape(maxima));
    let mut padding = vec![[Expr::ZERO; 2]; 2];
    for (k, [before, after]) in
        pool.padding.resolve(&input[2..], &pool.kernel, &pool.stride, &pool.dilation)?.into_iter().enumerate()
    {
        // One more stride covers a last window that overhangs.
        padding.push([before, after + pool.stride[k]]);
    }
    let positions = flat_positions(b, x, column_major)?;
    let padded = [b.pad(x, &padding, Scalar::lowest(b.dtype(x)))?, b.pad(positions, &padding, Scalar::from(-1))?];

    let mut found = b.scalar(-1);
    for tap in (0..taps).rev() {
        let ([mut value, mut position], mut rest) = (padded, tap);
        for k in (0..pool.kernel.len()).rev() {
            let start = Expr::from(rest % pool.kernel[k]) * pool.dilation[k];
            let end = start + (output[k + 2] - 1) * pool.stride[k] + 1;
            let mut sample = |x| ops::strided_slice(b, x, k + 2, Some(start), Some(end), pool.stride[k] as i64);
            (value, position, rest) = (sample(value)?, sample(position)?, rest / pool.kernel[k]);
        }
        let (is_maximum, is_inside) = (b.equal(value, maxima)?, b.binary_scalar(Binary::GreaterEqual, position, 0.0)?);
        // A NaN is its window's maximum, but does not equal it.
        let is_nan = b.is_nan(value)?;
        let is_maximum = b.or(is_maximum, is_nan)?;
        let chosen = b.and(is_maximum, is_inside)?;
        found = b.select(chosen, position, found)?;
    }
    b.cast(found, DType::I64)
}

fn max_unpool(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (spatial, mut shape) = (rank_from(b, x, 3)? - 2, b.shape(x));
    let (kernel, stride, pads) = (kernel(n, spatial)?, per_axis(n, "strides", spatial, 1)?, explicit_pads(n, spatial)?);
    for k in 0..spatial {
        shape[k + 2] = (shape[k + 2] - 1) * stride[k] + kernel[k] - pads[k][0] - pads[k][1];
    }
    if let Some(stated) = n.optional(2) {
        shape = b.require_sizes(stated)?;
    }
    let elements = [b.ty(x).elements()];
    let (values, positions) = (b.reshape(x, &elements)?, b.reshape(n.input(1)?, &elements)?);
    let empty = zeros(b, b.dtype(x), &[shape.iter().copied().product()])?;
    let flat = ops::scatter_elements(b, empty, positions, values, 0, None)?;
    b.reshape(flat, &shape)
}
