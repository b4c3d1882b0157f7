//! Products, pools, resizing and Fourier transforms.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Convolution, Op, Padding, Quantized, ResizeAxis, ResizeMode, Value, Window, ops};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, bail, ensure, error};

use super::Lowering::{General, One};
use super::elementwise::{extremes, store};
use super::node::{Node, extents, margins, pair, quantized, sizes};
use super::{Importer, Table};
use crate::operators::{LARGEST_RESIZED, most_averaged};
use crate::schema::{self, BILINEAR, Flag, NEAREST, Pool, Resize, TransposedConvolution};

pub const OPERATORS: Table = &[
    ("AVG_POOL2D", One(average_pool)),
    ("CONV2D", One(|b, n| convolution(b, n, 4))),
    ("CONV3D", One(|b, n| convolution(b, n, 5))),
    ("DEPTHWISE_CONV2D", One(depthwise_convolution)),
    ("FFT2D", General(complex_transform)),
    ("MATMUL", One(matmul)),
    ("MAX_POOL2D", One(max_pool)),
    ("RESIZE", One(resize)),
    ("RFFT2D", General(real_transform)),
    ("TRANSPOSE_CONV2D", One(transposed_convolution)),
];

fn padding(amounts: &[i32], sign: i64) -> Result<Vec<[Expr; 2]>> {
    margins(amounts.iter().map(|&amount| (sign * i64::from(amount)).into()))
}

/// The input, the weights and the bias of a convolution.
fn factors(b: &mut Builder, n: &Node, rank: usize) -> Result<(Quantized, Quantized, Value)> {
    let [x, weights, bias, input_zero, weights_zero] = n.operands()?;
    ensure!([b.rank(x), b.rank(weights)] == [rank; 2], "its input and its weights must have rank {rank}");
    Ok((quantized(b, x, input_zero)?, quantized(b, weights, weights_zero)?, bias))
}

fn convolution(b: &mut Builder, n: &Node, rank: usize) -> Result<Value> {
    let factors = factors(b, n, rank)?;
    convolve(b, n, factors, 1)
}

fn depthwise_convolution(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, weights, bias) = factors(b, n, 4)?;
    let shape = b.shape(weights.value);
    let groups = shape[2].as_usize().ok_or_else(|| error!("its channels must be fixed: use --shape"))?;
    let merged = b.reshape(weights.value, &[shape[0], shape[1], Expr::ONE, shape[2] * shape[3]])?;
    let value = b.move_axis(merged, 3, 0)?;
    convolve(b, n, (x, Quantized { value, ..weights }, bias), groups)
}

fn convolve(b: &mut Builder, n: &Node, factors: (Quantized, Quantized, Value), groups: usize) -> Result<Value> {
    let (schema::Convolution { pad, stride, dilation, .. }, (x, weights, bias)) = (n.attributes()?, factors);
    let (stride, dilation) = (sizes("stride", &stride)?, sizes("dilation", &dilation)?);
    let how = Convolution { padding: Padding::Explicit(padding(&pad, 1)?), stride, dilation, groups };
    let bias = b.broadcast_to(bias, &[b.dim(weights.value, 0)])?;
    if b.dtype(x.value).is_float() {
        return ops::convolution(b, x.value, weights.value, Some(bias), &how);
    }
    let sum = ops::integer_convolution(b, x, weights, Some(bias), &how)?;
    b.cast(sum.value, b.dtype(bias))
}

fn transposed_convolution(b: &mut Builder, n: &Node) -> Result<Value> {
    let (TransposedConvolution { out_pad, stride, .. }, (x, weights, bias)) = (n.attributes()?, factors(b, n, 4)?);
    let (padding, stride) = (Padding::Explicit(padding(&out_pad, -1)?), sizes("stride", &stride)?);
    let how = Convolution { padding, stride, dilation: vec![1; 2], groups: 1 };
    let bias = b.broadcast_to(bias, &[b.dim(weights.value, 0)])?;
    if b.dtype(x.value).is_float() {
        return ops::transposed_convolution(b, x.value, weights.value, Some(bias), &how);
    }
    let sum = ops::integer_transposed_convolution(b, x, weights, Some(bias), &how)?;
    b.cast(sum.value, b.dtype(bias))
}

fn matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let [left, right, left_zero, right_zero] = n.operands()?;
    let (left, right) = (quantized(b, left, left_zero)?, quantized(b, right, right_zero)?);
    if b.dtype(left.value).is_float() {
        return ops::matmul(b, left.value, right.value);
    }
    // The type of a bias chooses that of the sum.
    let bias = b.scalar(Scalar::zero(n.result_type()?));
    let sum = ops::integer_matmul(b, left, right, Some(bias))?;
    b.cast(sum.value, b.dtype(bias))
}

fn pool_window(pool: &Pool) -> Result<([usize; 2], Window)> {
    let window = Window { pad: padding(&pool.pad, 1)?, stride: sizes("stride", &pool.stride)?, dilation: vec![1; 2] };
    let kernel = pair("window", &sizes("window", &pool.kernel)?)?;
    ensure!(pool.is_padded_within_window(), "its padding {:?} must be less than its window {kernel:?}", pool.pad);
    Ok((kernel, window))
}

fn max_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([x], pool) = (n.operands()?, n.attributes()?);
    let (kernel, window) = pool_window(&pool)?;
    extremes(b, x, Op::MaxPool2d { kernel, window }, ReduceOp::Max, pool.mode)
}

fn average_pool(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([x, input_zero, output_zero], (kernel, window)) = (n.operands()?, pool_window(&n.attributes()?)?);
    let (input, output, dtype) = (quantized(b, x, input_zero)?, quantized(b, x, output_zero)?, b.dtype(x));
    let most = most_averaged(dtype);
    ensure!(dtype.is_float() || kernel[0] * kernel[1] < most, "an average of {dtype} takes under {most} elements");
    let pool = Op::AvgPool2d { kernel, window };
    if (input.zero_point, output.zero_point) == (0, 0) {
        return b.op(pool, &[x]);
    }
    let centered = ops::center(b, x, input_zero)?;
    let average = b.op(pool, &[centered])?;
    store(b, average, output.zero_point, dtype)
}

fn resize(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([x, scale, offset, border], Resize { mode }) = (n.operands()?, n.attributes()?);
    ensure!(b.rank(x) == 4, "its input must have rank 4");
    let scale = pair("scale", &margins(extents(b, scale)?)?)?;
    let (offset, border) = (pair("offset", &extents(b, offset)?)?, pair("border", &extents(b, border)?)?);
    ensure!(scale.iter().flatten().all(|part| part.constant_term() > 0), "its scale must be positive");
    let axes = [0, 1].map(|axis| {
        let ([scale_n, scale_d], offset) = (scale[axis], offset[axis]);
        let size = ((b.dim(x, axis + 1) - 1) * scale_n - offset + border[axis]) / scale_d + 1;
        ResizeAxis { scale_n, scale_d, offset, size }
    });
    let mode = match mode {
        NEAREST => ResizeMode::NearestNeighbor,
        BILINEAR if b.dtype(x).is_float() => ResizeMode::Bilinear,
        BILINEAR => {
            let rows = weigh_neighbours(b, x, 1, &axes[0], DType::I32)?;
            return weigh_neighbours(b, rows, 2, &axes[1], n.result_type()?);
        }
        other => bail!("there is no resize mode {other}"),
    };
    b.op(Op::Resize { mode, axes }, &[x])
}

/// Integer interpolation along one axis, which leaves its results `scale_n` times too large.
fn weigh_neighbours(b: &mut Builder, x: Value, axis: usize, along: &ResizeAxis, dtype: DType) -> Result<Value> {
    let (Some(extent @ 1..), Some(size @ 1..=LARGEST_RESIZED)) =
        (b.dim(x, axis).as_constant(), along.size.as_constant())
    else {
        bail!("an integer interpolation needs fixed extents, from 1 to {LARGEST_RESIZED}");
    };
    b.budget.spend_on(&[4, size as usize])?;
    let [unit, step, offset] = [along.scale_n, along.scale_d, along.offset].map(Expr::constant_term);
    let mut list = |dtype, shape, entry: &dyn Fn(i64) -> i64| {
        let entries = (0..size).map(|at| Scalar::from_i64(dtype, entry(at * step + offset)));
        Tensor::from_scalars(dtype, shape, entries).map(|tensor| b.constant(tensor))
    };
    let mut spread = vec![1; 4];
    spread[axis] = size as usize;
    let [near, far] = [0, 1].map(|side| -> Result<_> {
        let position = |point: i64| (point.div_euclid(unit) + side).clamp(0, extent - 1);
        let weight = |point: i64| if side == 0 { unit - point.rem_euclid(unit) } else { point.rem_euclid(unit) };
        Ok((list(DType::I32, vec![size as usize], &position)?, list(dtype, spread.clone(), &weight)?))
    });
    let mut term = |(positions, weights)| {
        let neighbours = ops::gather(b, x, positions, axis, 0)?;
        let neighbours = b.cast(neighbours, dtype)?;
        b.mul(neighbours, weights)
    };
    let (near, far) = (term(near?)?, term(far?)?);
    b.add(near, far)
}

fn complex_transform(importer: &mut Importer, n: &Node) -> Result<Vec<Value>> {
    let (b, [real, imaginary], Flag { is_set: inverse }) = (&mut importer.b, n.operands()?, n.attributes()?);
    let [real, imaginary] = ops::fourier(b, real, Some(imaginary), 2, inverse)?;
    Ok(ops::fourier(b, real, Some(imaginary), 1, inverse)?.into())
}

fn real_transform(importer: &mut Importer, n: &Node) -> Result<Vec<Value>> {
    let (b, [x]) = (&mut importer.b, n.operands()?);
    let rows = ops::fourier(b, x, None, 2, false)?;
    let [real, imaginary] = rows.map(|part| b.slice_axis(part, 2, Expr::ZERO, b.dim(x, 2) / 2 + 1));
    Ok(ops::fourier(b, real?, Some(imaginary?), 1, false)?.into())
}
