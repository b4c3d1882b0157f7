//! Layers of language models that carry state from token to token, or choose among experts.

use tosac_middle::tosa::{Builder, Convolution, Loop, Padding, Step, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, ensure};

use super::Convert::{Many, One};
use super::Table;
use super::activation::swish;
use super::matrix::transposed;
use super::support::{along, channels_last, dims, scaled, zeros};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("CausalConvWithState", Many(causal_conv)),
    ("GroupedMatMul", One(grouped_matmul)),
    ("LinearAttention", Many(linear_attention)),
    ("TensorScatter", One(tensor_scatter)),
];

pub const MICROSOFT: Table = &[
    ("CausalConvWithState", Many(microsoft_causal_conv)),
    ("LinearAttention", Many(microsoft_linear_attention)),
    ("LinearAttentionGate", Many(linear_attention_gate)),
];

fn causal_conv(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, weights, dilation) = (n.input(0)?, n.input(1)?, n.or("dilation", 1usize)?);
    let ([batch, channels, length], [_, _, taps]) = (dims(b, x)?, dims(b, weights)?);
    let history = (taps - 1) * dilation;
    let past = n.optional(3).map_or_else(|| zeros(b, b.dtype(x), &[batch, channels, history]), Ok)?;
    b.require_equal(dims::<3>(b, past)?[2], history, "the length of the state and the kernel's reach")?;
    let (whole, bias) = (b.concat(&[past, x], 2)?, n.optional(2));
    let groups = channels.fixed("the number of channels")?;
    let how = Convolution { padding: Padding::Valid, stride: vec![1], dilation: vec![dilation], groups };
    let weights = b.move_axis(weights, 1, 2)?;
    let mut y = x;
    if length != Expr::ZERO {
        y = channels_last(b, whole, |b, whole| ops::convolution(b, whole, weights, bias, &how))?;
    }
    if n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = swish(b, y, 1.0)?;
    }
    Ok(vec![y, b.slice_axis(whole, 2, length, history)?])
}

fn microsoft_causal_conv(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    n.only_default("ndim", 1)?;
    n.only_default("state_window", 0)?;
    causal_conv(b, n)
}

fn grouped_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, weights, groups) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let ([tokens, depth], [_, _, _], [_, _]) = (dims(b, x)?, dims(b, weights)?, dims(b, groups)?);
    let (x, chosen) = (b.reshape(x, &[tokens, Expr::ONE, Expr::ONE, depth])?, ops::gather(b, weights, groups, 0, 0)?);
    let chosen = if n.flag("transB")? { transposed(b, chosen)? } else { chosen };
    let y = ops::matmul(b, x, chosen)?;
    let (y, bias) = (b.squeeze(y, 2)?, n.optional(3).map(|bias| ops::gather(b, bias, groups, 0, 0)).transpose()?);
    ops::plus_optional(b, y, bias)
}

/// From `[B, T, heads * X]` to `[T, B, state_heads, repeats, X]`. Where there are fewer heads, neighbours share one.
fn by_state_head(b: &mut Builder, x: Value, heads: usize, state_heads: usize) -> Result<Value> {
    let [batch, length, width] = dims(b, x)?;
    let (shared, repeats) = ((state_heads / heads).max(1), (heads / state_heads).max(1));
    let x = b.reshape(x, &[batch, length, heads.into(), Expr::ONE, width / heads])?;
    let x = b.tile(x, &[1, 1, 1, shared, 1].map(Expr::from))?;
    let x = b.reshape(x, &[batch, length, state_heads.into(), repeats.into(), width / heads])?;
    b.move_axis(x, 1, 0)
}

fn linear_attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let key_heads = n.required("kv_num_heads")?;
    let heads = Some(n.or("v_num_heads", 0)?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    recall(b, n, [n.required("q_num_heads")?, key_heads, heads])
}

/// Here `kv_num_heads` counts the values' heads, and the keys have as many as their width holds.
fn microsoft_linear_attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    n.only_default("state_window", 0)?;
    let query_heads: usize = n.required("q_num_heads")?;
    let ([_, _, queries], [_, _, keys]) = (dims(b, n.input(0)?)?, dims(b, n.input(1)?)?);
    let key_heads = (keys * query_heads / queries).fixed("the number of key heads")?;
    recall(b, n, [query_heads, key_heads, n.required("kv_num_heads")?])
}

/// The logarithm of each head's decay, and its rate of updates.
fn linear_attention_gate(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let step = b.add(n.input(0)?, n.input(1)?)?;
    let step = b.unary(Unary::Softplus, step)?;
    let (decay, rate) = (b.mul(step, n.input(2)?), n.optional(3).map(|rate| b.unary(Unary::Sigmoid, rate)));
    [decay].into_iter().chain(rate).collect()
}

/// Each head's state is a matrix from keys to values, which decays and takes in one token at each step.
fn recall(b: &mut Builder, n: &Node, [query_heads, key_heads, heads]: [usize; 3]) -> Result<Vec<Value>> {
    n.ignore(&["chunk_size"]);
    let is_multiple = |many: usize| many > 0 && many.is_multiple_of(key_heads);
    let fits = is_multiple(query_heads) && is_multiple(heads) && (query_heads == key_heads || heads == key_heads);
    ensure!(fits, "{query_heads} query heads, {key_heads} key heads and {heads} value heads do not fit together");
    let rules =
        [("gated_delta", (true, true)), ("gated", (true, false)), ("delta", (false, true)), ("linear", (false, false))];
    let (is_gated, is_delta) = n.choice("update_rule", &rules)?;

    let query = by_state_head(b, n.input(0)?, query_heads, heads)?;
    let (key, value) = (by_state_head(b, n.input(1)?, key_heads, heads)?, by_state_head(b, n.input(2)?, heads, heads)?);
    let decay = is_gated.then(|| by_state_head(b, n.input(4)?, heads, heads)).transpose()?;
    let rate = is_delta.then(|| {
        let rates = n.input(5)?;
        by_state_head(b, rates, if dims::<3>(b, rates)?[2] == Expr::ONE { 1 } else { heads }, heads)
    });
    let (rate, [length, batch, _, repeats, key_size], value_size) =
        (rate.transpose()?, dims(b, query)?, b.dim(value, 4));
    let shape = [batch, heads.into(), key_size, value_size];
    let state = n.optional(3).map_or_else(|| zeros(b, DType::F32, &shape), Ok)?;

    let result =
        ops::counted_loop(b, &Loop { limit: length, carried: &[state], running: None }, |b, step, carried| {
            let (mut state, key, mut update) = (carried[0], ops::row(b, key, step)?, ops::row(b, value, step)?);
            if let Some(decay) = decay {
                let decay = ops::row(b, decay, step)?;
                let kept = b.unary(Unary::Exp, decay)?;
                let kept = transposed(b, kept)?;
                state = b.mul(state, kept)?;
            }
            if let Some(rate) = rate {
                let (recalled, rate) = (ops::matmul(b, key, state)?, ops::row(b, rate, step)?);
                let error = b.sub(update, recalled)?;
                update = b.mul(error, rate)?;
            }
            let (column, query) = (transposed(b, key)?, ops::row(b, query, step)?);
            let written = b.mul(column, update)?;
            let state = b.add(state, written)?;
            let stacked = [ops::matmul(b, query, state)?].into_iter().chain(n.wants(2).then_some(state)).collect();
            Ok(Step { carried: vec![state], stacked, running: None })
        })?;

    let stacked = result.stacked.iter().map(|&rows| b.move_axis(rows, 0, 1)).collect::<Result<Vec<_>>>()?;
    let scale = match n.or("scale", 0.0)? {
        0.0 => (key_size.fixed("the size of a key")? as f64).sqrt().recip(),
        scale => scale,
    };
    let y = b.reshape(stacked[0], &[batch, length, repeats * heads * value_size])?;
    Ok([&[scaled(b, y, scale)?, result.carried[0]], &stacked[1..]].concat())
}

/// Writes each batch entry's update into a cache, from that entry's own position on.
fn tensor_scatter(b: &mut Builder, n: &Node) -> Result<Value> {
    let (cache, update) = (n.input(0)?, n.input(1)?);
    let (axis, rank) = (n.axis(b, cache, -2)?, b.rank(cache));
    ensure!(
        axis > 0 && b.rank(update) == rank,
        "an update of {} does not fit axis {axis} of {}",
        b.ty(update),
        b.ty(cache)
    );
    let places = ops::positions(b, b.dim(update, axis), axis, rank)?;
    let starts = n.optional(2).map(|starts| along(b, starts, 0, rank)).transpose()?;
    let places = b.cast(places, DType::I64)?;
    let mut places = ops::plus_optional(b, places, starts)?;
    if n.choice("mode", &[("linear", false), ("circular", true)])? {
        let capacity = b.size(DType::I64, b.dim(cache, axis))?;
        places = ops::floor_mod(b, places, capacity)?;
    }
    let places = b.broadcast_to(places, &b.shape(update))?;
    ops::scatter_elements(b, cache, places, update, axis, None)
}
