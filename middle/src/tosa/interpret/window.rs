//! Matrix products, convolutions, pools and resizing. Their attributes hold no symbols here.

use std::num::Wrapping;
use std::ops::{Add, Mul, Sub};

use super::elementwise::running;
use super::from_floats;
use crate::scalar::ReduceOp;
use crate::tosa::{Op, ResizeAxis, ResizeMode, Window};
use crate::{DType, Result, Scalar, Tensor};

/// What sums of products accumulate in.
trait Number: Copy + Default + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl Number for f64 {}
impl Number for Wrapping<u64> {}

/// For each output pixel, the `(kernel position, input pixel)` of the taps that lie inside the input.
fn taps<'a>(
    input: &'a [usize],
    kernel: &'a [usize],
    output: &'a [usize],
    source: impl Fn(usize, i64, i64) -> Option<i64> + 'a,
) -> impl Iterator<Item = Vec<(usize, usize)>> + 'a {
    let pixels = &output[1..output.len() - 1];
    (0..output[..output.len() - 1].iter().product()).map(move |pixel: usize| {
        let mut taps = vec![(0, pixel / pixels.iter().product::<usize>())];
        for (axis, &length) in kernel.iter().enumerate() {
            let (at, extent) = (pixel / pixels[axis + 1..].iter().product::<usize>() % pixels[axis], input[axis + 1]);
            let inside = |k: usize| usize::try_from(source(axis, at as i64, k as i64)?).ok().filter(|&i| i < extent);
            let along: Vec<(usize, usize)> = (0..length).filter_map(|k| Some((k, inside(k)?))).collect();
            let extend = |(tap, from)| along.iter().map(move |(k, i)| (tap * length + k, from * extent + i));
            taps = taps.into_iter().flat_map(extend).collect();
        }
        taps
    })
}

fn window_source(window: &Window, axis: usize, at: i64, k: i64) -> i64 {
    at * window.stride[axis] as i64 + k * window.dilation[axis] as i64 - window.pad[axis][0].constant_term()
}

pub(super) fn contract(op: &Op, operands: &[Tensor], dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
    if dtype.is_float() {
        let sums = sums_of_products(op, operands, &shape, Scalar::to_f64);
        return from_floats(dtype, shape, sums);
    }
    let sums = sums_of_products(op, operands, &shape, |element| Wrapping(element.to_i128() as u64));
    Tensor::from_scalars(dtype, shape, sums.into_iter().map(|sum| Scalar::from_bits(dtype, sum.0)))
}

fn sums_of_products<T: Number>(op: &Op, operands: &[Tensor], shape: &[usize], widen: fn(Scalar) -> T) -> Vec<T> {
    let mut numbers: Vec<Vec<T>> = operands.iter().map(|operand| operand.scalars().map(widen).collect()).collect();
    if let Some(zero_point) = numbers.get(if *op == Op::MatMul { 2 } else { 3 }).map(|only| only[0]) {
        numbers[1].iter_mut().for_each(|weight| *weight = *weight - zero_point);
    }
    let (input, weights) = (operands[0].shape(), operands[1].shape());
    let (channels, outputs) = (input[input.len() - 1], shape[shape.len() - 1]);
    let mut sums = vec![T::default(); shape.iter().product()];
    if *op == Op::MatMul {
        for (row, sums) in sums.chunks_mut(outputs).enumerate() {
            for (k, &a) in numbers[0][row * channels..][..channels].iter().enumerate() {
                let b = &numbers[1][(row / shape[1] * channels + k) * outputs..];
                sums.iter_mut().zip(b).for_each(|(sum, &b)| *sum = *sum + a * b);
            }
        }
        return sums;
    }
    let source = |axis: usize, at: i64, k: i64| match op {
        Op::TransposeConv2d { out_pad, stride, .. } => {
            let (spread, stride) = (at - k - out_pad[axis][0].constant_term(), stride[axis] as i64);
            (spread % stride == 0).then_some(spread / stride)
        }
        Op::Conv2d { window, .. } | Op::Conv3d { window, .. } | Op::DepthwiseConv2d { window } => {
            Some(window_source(window, axis, at, k))
        }
        _ => None,
    };
    let (kernel, groups) = match op {
        Op::Conv2d { groups, .. } | Op::Conv3d { groups, .. } | Op::TransposeConv2d { groups, .. } => {
            (&weights[1..weights.len() - 1], Some(*groups))
        }
        _ => (&weights[..2], None),
    };
    let area: usize = kernel.iter().product();
    for (sums, taps) in sums.chunks_mut(outputs).zip(taps(input, kernel, shape, source)) {
        for (channel, sum) in sums.iter_mut().enumerate() {
            let (first, length, weight, tap_stride) = match groups {
                Some(groups) => {
                    let length = channels / groups;
                    (channel / (outputs / groups) * length, length, channel * area * length, length)
                }
                None => (channel / weights[3], 1, channel, outputs),
            };
            *sum = taps.iter().fold(numbers[2][channel], |sum, (tap, pixel)| {
                sum + dot(&numbers[0][pixel * channels + first..][..length], &numbers[1][weight + tap * tap_stride..])
            });
        }
    }
    sums
}

/// Keeps several sums, so that additions need not wait for each other.
fn dot<T: Number>(a: &[T], b: &[T]) -> T {
    let ((a_blocks, a_rest), (b_blocks, b_rest)) = (a.as_chunks::<4>(), b[..a.len()].as_chunks::<4>());
    let mut sums = [T::default(); 4];
    for (a, b) in a_blocks.iter().zip(b_blocks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).fold(sums[0] + sums[1] + sums[2] + sums[3], |sum, (&a, &b)| sum + a * b)
}

pub(super) fn pool(input: &Tensor, kernel: &[usize], window: &Window, mean: bool, shape: Vec<usize>) -> Result<Tensor> {
    let (dtype, channels) = (input.dtype(), shape[3]);
    let source = |axis, at, k| Some(window_source(window, axis, at, k));
    let results = taps(input.shape(), kernel, &shape, source).flat_map(|taps| {
        (0..channels).map(move |channel| {
            let elements = taps.iter().map(|(_, pixel)| input.at(pixel * channels + channel));
            if mean {
                let mean = elements.map(Scalar::to_f64).sum::<f64>() / taps.len() as f64;
                return Scalar::from_f64(dtype, if dtype.is_float() { mean } else { mean.round() });
            }
            running(ReduceOp::Max, dtype, elements).last().unwrap_or(Scalar::lowest(dtype))
        })
    });
    Tensor::from_scalars(dtype, shape.clone(), results)
}

/// The two positions that an output position lies between, and how far it is from the first to the second.
fn neighbours(axis: &ResizeAxis, at: usize, extent: usize) -> ([usize; 2], f64) {
    let scaled = at as i128 * i128::from(axis.scale_d.constant_term()) + i128::from(axis.offset.constant_term());
    let unit = i128::from(axis.scale_n.constant_term());
    let clamp = |position: i128| position.clamp(0, extent as i128 - 1) as usize;
    let first = scaled.div_euclid(unit);
    ([clamp(first), clamp(first + 1)], scaled.rem_euclid(unit) as f64 / unit as f64)
}

pub(super) fn resize(input: &Tensor, mode: ResizeMode, axes: &[ResizeAxis; 2], shape: Vec<usize>) -> Result<Tensor> {
    let (from, dtype) = (input.shape(), input.dtype());
    let results = (0..shape[..3].iter().product()).flat_map(|pixel: usize| {
        let (rows, down) = neighbours(&axes[0], pixel / shape[2] % shape[1], from[1]);
        let (columns, across) = neighbours(&axes[1], pixel % shape[2], from[2]);
        let batch = pixel / (shape[1] * shape[2]);
        (0..from[3]).map(move |channel| {
            let at =
                |y: usize, x: usize| input.at(((batch * from[1] + rows[y]) * from[2] + columns[x]) * from[3] + channel);
            if mode == ResizeMode::NearestNeighbor {
                return at(usize::from(down >= 0.5), usize::from(across >= 0.5));
            }
            let mix =
                |from: f64, to: f64, share: f64| if share == 0.0 { from } else { from * (1.0 - share) + to * share };
            let row = |y: usize| mix(at(y, 0).to_f64(), at(y, 1).to_f64(), across);
            Scalar::from_f64(dtype, mix(row(0), row(1), down))
        })
    });
    Tensor::from_scalars(dtype, shape.clone(), results)
}
