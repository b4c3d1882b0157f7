//! Normalizations, and ONNX Runtime's fused forms of them.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Result, ensure};

use super::Convert::{Many, One};
use super::Table;
use super::activation::swish;
use super::reduction::norm;
use super::support::{along, axes_or_all, channels_last, dims, rank_from, scaled, zeros};
use crate::node::Node;
use crate::quantized::Scaled;

pub const OPERATORS: Table = &[
    ("BatchNormalization", Many(batch)),
    ("GroupNormalization", One(group)),
    ("InstanceNormalization", One(instance)),
    ("LRN", One(local_response)),
    ("LayerNormalization", Many(layer)),
    ("LpNormalization", One(lp)),
    ("MeanVarianceNormalization", One(mean_variance)),
    ("RMSNormalization", Many(rms)),
    // ONNX Runtime writes this one into the standard domain.
    ("SimplifiedLayerNormalization", Many(rms)),
];

pub const MICROSOFT: Table = &[
    ("EmbedLayerNormalization", Many(|b, n| embed_layer(b, n, false))),
    ("GatedRMSNorm", One(gated_rms)),
    ("GroupNorm", One(|b, n| activated_group(b, n, n.input(0)?))),
    ("QEmbedLayerNormalization", Many(|b, n| embed_layer(b, n, true))),
    ("SimplifiedLayerNormalization", Many(rms)),
    ("SkipGroupNorm", Many(skip_group)),
    ("SkipLayerNormalization", Many(skip_layer)),
    ("SkipSimplifiedLayerNormalization", Many(skip_rms)),
];

const EPSILON: f64 = 1e-5;
const FUSED_EPSILON: f64 = 1e-12;

fn affine(b: &mut Builder, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
    let scale = b.cast(scale, b.dtype(x))?;
    let y = b.mul(x, scale)?;
    ops::plus_optional(b, y, bias)
}

/// Applies inputs 1 and 2, a scale and a bias for each entry of axis 1.
fn channel_affine(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let (scale, bias) = (along(b, n.input(1)?, 1, b.rank(x))?, along(b, n.input(2)?, 1, b.rank(x))?);
    affine(b, x, scale, Some(bias))
}

fn batch(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    // The shapes of the statistics show whether they are spatial.
    n.ignore(&["spatial"]);
    let (x, momentum) = (n.input(0)?, n.or("momentum", 0.9)?);
    let mut parameter = |position| {
        let parameter = b.cast(n.input(position)?, b.dtype(x))?;
        ops::with_trailing_axes(b, parameter, b.rank(x).saturating_sub(1))
    };
    let (scale, bias, mut statistics) = (parameter(1)?, parameter(2)?, [parameter(3)?, parameter(4)?]);
    let mut running = Vec::new();
    if n.flag("training_mode")? {
        let current = channel_statistics(b, x)?;
        for (old, new) in std::mem::replace(&mut statistics, current).into_iter().zip(current) {
            let (old, new) = (scaled(b, old, momentum)?, scaled(b, new, 1.0 - momentum)?);
            let blend = b.add(old, new)?;
            running.push(b.reshape(blend, &[b.dim(x, 1)])?);
        }
    }
    let [mean, variance] = statistics;
    let variance = b.binary_scalar(Binary::Add, variance, n.or("epsilon", EPSILON)?)?;
    let deviation = b.unary(Unary::Sqrt, variance)?;
    let scale = b.div(scale, deviation)?;
    let shift = b.mul(mean, scale)?;
    let bias = b.sub(bias, shift)?;
    Ok([vec![affine(b, x, scale, Some(bias))?], running].concat())
}

/// The mean and the variance of each channel, which broadcast to `x`.
fn channel_statistics(b: &mut Builder, x: Value) -> Result<[Value; 2]> {
    let axes: Vec<usize> = (0..rank_from(b, x, 2)?).filter(|&axis| axis != 1).collect();
    let mean = ops::mean(b, x, &axes, true)?;
    let deviations = b.sub(x, mean)?;
    Ok([mean, ops::mean_square(b, deviations, &axes)?])
}

fn instance(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes: Vec<usize> = (2..rank_from(b, x, 3)?).collect();
    let y = ops::layer_norm(b, x, &axes, n.or("epsilon", EPSILON)?)?;
    channel_affine(b, n, y)
}

/// Normalizes `[N, C, spatial..]`, and gives `[N, groups, C / groups, spatial..]`.
fn normalized_groups(b: &mut Builder, n: &Node, x: Value, groups: usize) -> Result<Value> {
    let (rank, shape) = (rank_from(b, x, 2)?, b.shape(x));
    let grouped = b.reshape(x, &[&[shape[0], groups.into(), shape[1] / groups], &shape[2..]].concat())?;
    ops::layer_norm(b, grouped, &(2..=rank).collect::<Vec<_>>(), n.or("epsilon", EPSILON)?)
}

fn group(b: &mut Builder, n: &Node) -> Result<Value> {
    n.ignore(&["stash_type"]);
    let (x, groups) = (n.input(0)?, n.required::<usize>("num_groups")?);
    let (y, shape) = (normalized_groups(b, n, x, groups)?, b.shape(x));
    // Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
    if n.opset < 21 && b.shape(n.input(1)?) == [groups.into()] {
        let y = channel_affine(b, n, y)?;
        return b.reshape(y, &shape);
    }
    let y = b.reshape(y, &shape)?;
    channel_affine(b, n, y)
}

/// The axis of the channels in ONNX Runtime's group norms.
fn channel_axis(b: &Builder, n: &Node, x: Value) -> Result<usize> {
    let last = rank_from(b, x, 2)? - 1;
    Ok(if n.or("channels_last", true)? { last } else { 1 })
}

fn activated_group(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let channels = channel_axis(b, n, x)?;
    let x = b.move_axis(x, channels, 1)?;
    let y = normalized_groups(b, n, x, n.required("groups")?)?;
    let y = b.reshape(y, &b.shape(x))?;
    let y = channel_affine(b, n, y)?;
    let y = if n.required("activation")? { swish(b, y, 1.0)? } else { y };
    b.move_axis(y, 1, channels)
}

fn skip_group(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, mut skip) = (n.input(0)?, n.input(3)?);
    let (channels, rank) = (channel_axis(b, n, x)?, b.rank(x));
    if b.rank(skip) == 2 {
        skip = ops::with_trailing_axes(b, skip, rank)?;
        skip = b.move_axis(skip, 1, channels)?;
    }
    let (sum, bias) = (b.add(x, skip)?, n.optional(4).map(|bias| along(b, bias, channels, rank)).transpose()?);
    let sum = ops::plus_optional(b, sum, bias)?;
    Ok(vec![activated_group(b, n, sum)?, sum])
}

fn local_response(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, size) = (n.input(0)?, n.required::<usize>("size")?);
    let (bias, alpha, beta) = (n.or("bias", 1.0)?, n.or("alpha", 1e-4)?, n.or("beta", 0.75)?);
    channels_last(b, x, |b, x| ops::local_response_norm(b, x, size, bias, alpha / size as f64, beta))
}

fn lp(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, p) = (n.input(0)?, n.or("p", 2)?);
    ensure!(matches!(p, 1 | 2), "its p is {p}, but must be 1 or 2");
    let length = norm(b, x, p, &[n.axis(b, x, -1)?], true)?;
    let (is_zero, quotient, zero) =
        (b.binary_scalar(Binary::Equal, length, 0.0)?, b.div(x, length)?, b.scalar_like(x, 0.0));
    b.select(is_zero, zero, quotient)
}

fn mean_variance(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axes) = (n.input(0)?, n.or("axes", vec![0, 2, 3])?);
    let axes = axes_or_all((!axes.is_empty()).then_some(axes), b.rank(x))?;
    let mean = ops::mean(b, x, &axes, true)?;
    let centred = b.sub(x, mean)?;
    let variance = ops::mean_square(b, centred, &axes)?;
    let deviation = b.unary(Unary::Sqrt, variance)?;
    let deviation = b.binary_scalar(Binary::Add, deviation, n.or("epsilon", 1e-9)?)?;
    b.div(centred, deviation)
}

fn trailing_axes(b: &Builder, n: &Node, x: Value) -> Result<Vec<usize>> {
    // Everything is computed in float32 or wider.
    n.ignore(&["stash_type"]);
    Ok((n.axis(b, x, -1)?..b.rank(x)).collect())
}

/// The mean and the inverse of the standard deviation, in float32.
fn statistics(b: &mut Builder, x: Value, axes: &[usize], epsilon: f64) -> Result<[Value; 2]> {
    let mean = ops::mean(b, x, axes, true)?;
    let centred = b.sub(x, mean)?;
    let inverse = ops::inverse_rms(b, centred, axes, epsilon)?;
    Ok([b.cast(mean, DType::F32)?, b.cast(inverse, DType::F32)?])
}

fn layer(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let (axes, epsilon) = (trailing_axes(b, n, x)?, n.or("epsilon", EPSILON)?);
    let y = ops::layer_norm(b, x, &axes, epsilon)?;
    let mut outputs = vec![affine(b, y, n.input(1)?, n.optional(2))?];
    if n.wants(1) || n.wants(2) {
        outputs.extend(statistics(b, x, &axes, epsilon)?);
    }
    Ok(outputs)
}

fn rms(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, scale) = (n.input(0)?, n.input(1)?);
    let (axes, epsilon) = (trailing_axes(b, n, x)?, n.or("epsilon", EPSILON)?);
    let y = ops::rms_norm(b, x, &axes, epsilon)?;
    let y = b.cast(y, b.dtype(scale))?;
    let mut outputs = vec![b.mul(y, scale)?];
    if n.wants(1) {
        outputs.push(ops::inverse_rms(b, x, &axes, epsilon)?);
    }
    Ok(outputs)
}

/// Normalizes each run of the last axis that is as long as the scale.
fn gated_rms(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, scale, gate) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let (shape, last, [size]) = (b.shape(x), rank_from(b, x, 1)? - 1, dims(b, scale)?);
    let heads = b.reshape(x, &[&shape[..last], &[shape[last] / size, size]].concat())?;
    let y = ops::rms_norm(b, heads, &[last + 1], n.or("epsilon", EPSILON)?)?;
    let y = affine(b, y, scale, None)?;
    let is_swish = n.choice("activation", &[("silu", true), ("swish", true), ("sigmoid", false)])?;
    let gate = if is_swish { swish(b, gate, 1.0)? } else { b.unary(Unary::Sigmoid, gate)? };
    let y = b.reshape(y, &shape)?;
    b.mul(y, gate)
}

/// The sum of an input, a skip connection and a bias, and its last axis.
fn skip_sum(b: &mut Builder, n: &Node, bias: usize) -> Result<(Value, [usize; 1])> {
    let sum = b.add(n.input(0)?, n.input(1)?)?;
    Ok((ops::plus_optional(b, sum, n.optional(bias))?, [rank_from(b, sum, 1)? - 1]))
}

fn skip_layer(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let ((sum, axes), epsilon) = (skip_sum(b, n, 4)?, n.or("epsilon", FUSED_EPSILON)?);
    let y = ops::layer_norm(b, sum, &axes, epsilon)?;
    let [mean, inverse] = statistics(b, sum, &axes, epsilon)?;
    Ok(vec![affine(b, y, n.input(2)?, n.optional(3))?, mean, inverse, sum])
}

fn skip_rms(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let ((sum, axes), epsilon) = (skip_sum(b, n, 3)?, n.or("epsilon", FUSED_EPSILON)?);
    let (y, inverse) = (ops::rms_norm(b, sum, &axes, epsilon)?, ops::inverse_rms(b, sum, &axes, epsilon)?);
    Ok(vec![affine(b, y, n.input(2)?, None)?, zeros(b, DType::F32, &b.shape(inverse))?, inverse, sum])
}

/// Inputs 2 to 6 are three tables, a scale and a bias. Quantized ones have their own scales and zero points.
fn embed_layer(b: &mut Builder, n: &Node, is_quantized: bool) -> Result<Vec<Value>> {
    // It says only whether the model has a use for the mask's lengths.
    n.ignore(&["mask_index_type"]);
    let read = |b: &mut Builder, position: usize, rows: Option<Value>| {
        let whole = n.operand(position)?;
        let part = rows.map_or(Ok(whole.value), |rows| ops::gather(b, whole.value, rows, 0, 0))?;
        if !is_quantized {
            return Ok(part);
        }
        let part = Scaled::new(b, whole.with(part), n.operand(position + 6)?, n.optional_operand(position + 11))?;
        ensure!(part.grid.is_uniform(b), "its input {position} must have one scale and one zero point");
        part.real(b)
    };
    let tokens = n.input(0)?;
    let [batch, length] = dims(b, tokens)?;
    let places = n.optional(8).filter(|_| !is_quantized).map_or_else(|| ops::positions(b, length, 1, 2), Ok)?;
    let (words, places) = (read(b, 2, Some(tokens))?, read(b, 3, Some(places))?);
    let mut sum = b.add(words, places)?;
    if let Some(segments) = n.optional(1) {
        let segments = read(b, 4, Some(segments))?;
        sum = b.add(sum, segments)?;
    }
    let y = ops::layer_norm(b, sum, &[2], n.or("epsilon", FUSED_EPSILON)?)?;
    let lengths = match n.optional(7) {
        Some(mask) => {
            let [_, _] = dims(b, mask)?;
            let is_token = b.binary_scalar(Binary::Equal, mask, 1.0)?;
            let ones = ops::where_or(b, is_token, mask, 0.0)?;
            b.reduce(ReduceOp::Sum, ones, &[1], false)?
        }
        None => zeros(b, DType::I32, &[batch])?,
    };
    let (scale, bias) = (read(b, 5, None)?, read(b, 6, None)?);
    Ok(vec![affine(b, y, scale, Some(bias))?, lengths, sum])
}
