//! The attention and rotary operators that ONNX Runtime's optimizer and model builder write.

use tosac_middle::tosa::{Binary, Builder, Op, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, bail, ensure};

use super::Convert::{Many, One};
use super::Table;
use super::heads::{Attention, angles_at, appended, merge_heads, per_batch, rotate, split_heads};
use super::support::{along, dims, require_size, zeros};
use crate::node::Node;

pub const MICROSOFT: Table = &[
    ("Attention", Many(projected)),
    ("GroupQueryAttention", Many(group_query)),
    ("MultiHeadAttention", Many(multi_head)),
    ("RotaryEmbedding", One(rotary_embedding)),
];

/// Attention with its input projection, and one tensor for past keys and values.
fn projected(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    n.only_default("past_present_share_buffer", 0)?;
    n.only_default("do_rotary", 0)?;
    n.ignore(&["rotary_embedding_dim"]);
    let (heads, packed) = (n.required::<usize>("num_heads")?, ops::matmul(b, n.input(0)?, n.input(1)?)?);
    let packed = ops::plus_optional(b, packed, n.optional(2))?;
    let [_, _, width] = dims(b, packed)?;
    let widths = match n.or("qkv_hidden_sizes", Vec::<usize>::new())?[..] {
        [] => [width / 3; 3],
        [query, key, value] => [query, key, value].map(Expr::from),
        _ => bail!("its qkv_hidden_sizes must have 3 entries"),
    };
    let parts = ops::split(b, packed, 2, &widths)?;
    let parts = parts.into_iter().map(|part| split_heads(b, part, heads)).collect::<Result<Vec<_>>>()?;
    let mut past = |k| n.optional(4).map(|past| dims::<5>(b, past).and_then(|_| ops::entry(b, past, 0, k))).transpose();
    let past = [past(0)?, past(1)?];
    let attention = masked(b, n, [parts[0], parts[1], parts[2]], past, n.optional(3))?;
    let output = attention.output(b)?;
    let mut outputs = vec![merge_heads(b, output)?];
    if n.wants(1) {
        outputs.push(ops::stack(b, &[attention.key, attention.value], 0)?);
    }
    Ok(outputs)
}

fn multi_head(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (query, heads) = (n.input(0)?, n.required::<usize>("num_heads")?);
    let packed = |b: &mut Builder, packed, k| {
        let [_, _, _, _, _] = dims(b, packed)?;
        let part = ops::entry(b, packed, 3, k)?;
        b.move_axis(part, 2, 1)
    };
    let as_heads = |b: &mut Builder, x| if b.rank(x) == 4 { Ok(x) } else { split_heads(b, x, heads) };
    let mut parts = match (n.optional(1), n.optional(2)) {
        (Some(key), Some(value)) => [as_heads(b, query)?, as_heads(b, key)?, as_heads(b, value)?],
        (Some(pair), None) => [as_heads(b, query)?, packed(b, pair, 0)?, packed(b, pair, 1)?],
        (None, _) => [packed(b, query, 0)?, packed(b, query, 1)?, packed(b, query, 2)?],
    };
    if let Some(bias) = n.optional(3) {
        let [_] = dims(b, bias)?;
        let biases = ops::split(b, bias, 0, &parts.map(|part| b.dim(part, 1) * b.dim(part, 3)))?;
        // Keys and values that come as heads are a cache, which has its bias already.
        let biased = if n.optional(1).is_some_and(|key| b.rank(key) == 4) { 1 } else { 3 };
        for (part, &bias) in parts.iter_mut().zip(&biases).take(biased) {
            let bias = b.reshape(bias, &[b.dim(*part, 1), Expr::ONE, b.dim(*part, 3)])?;
            *part = b.add(*part, bias)?;
        }
    }
    let attention = masked(b, n, parts, [n.optional(6), n.optional(7)], n.optional(4))?;
    let output = attention.output(b)?;
    Ok(vec![merge_heads(b, output)?, attention.key, attention.value])
}

/// The cache, masks and bias that Attention and MultiHeadAttention have in common.
fn masked(
    b: &mut Builder,
    n: &Node,
    new: [Value; 3],
    past: [Option<Value>; 2],
    mask: Option<Value>,
) -> Result<Attention> {
    let heads = [new[0], appended(b, past[0], new[1])?, appended(b, past[1], new[2])?];
    let (mut attention, penalty) = (Attention::new(b, heads, n.get("scale")?)?, n.or("mask_filter_value", -10000.0)?);
    if let Some(mask) = mask {
        add_padding_mask(b, &mut attention, mask, penalty)?;
    }
    if let Some(bias) = n.optional(5) {
        attention.add_bias(b, bias)?;
    }
    if n.flag("unidirectional")? {
        let offset = b.size(DType::I32, b.dim(heads[1], 2) - b.dim(new[1], 2))?;
        attention.allow_window(b, offset, [None, Some(0)])?;
    }
    Ok(attention)
}

/// The mask is each sequence's end, or its ends and then its starts, or is positive for each key that counts.
fn add_padding_mask(b: &mut Builder, attention: &mut Attention, mask: Value, penalty: f64) -> Result<()> {
    let batch = b.dim(attention.query, 0);
    let allowed = match b.shape(mask)[..] {
        [length] if length == batch * 2 => {
            let bounds = ops::split(b, mask, 0, &[batch; 2])?;
            let (ends, starts, keys) =
                (per_batch(b, bounds[0])?, per_batch(b, bounds[1])?, attention.key_positions(b)?);
            let (before_end, from_start) = (b.less(keys, ends)?, b.greater_equal(keys, starts)?);
            b.and(before_end, from_start)?
        }
        [length] => {
            b.require_equal(length, batch, "the mask's length and the batch")?;
            return attention.allow_first(b, mask, penalty);
        }
        [rows, ref queries @ .., keys] if queries.len() < 2 => {
            let mask = b.reshape(mask, &[rows, Expr::ONE, queries.iter().copied().product(), keys])?;
            b.binary_scalar(Binary::Greater, mask, 0.0)?
        }
        _ => bail!("a mask of {} is not supported", b.ty(mask)),
    };
    attention.allow(b, allowed, penalty)
}

fn group_query(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    for (name, default) in [("causal", 1), ("qk_output", 0), ("sliding_window_cache", 0)] {
        n.only_default(name, default)?;
    }
    for name in ["k_quant_type", "v_quant_type"] {
        n.choice(name, &[("NONE", ())])?;
    }
    let [mut query, mut key, value] = grouped_heads(b, n)?;
    let [batch, _, length, _] = dims(b, query)?;
    let total = require_size(b, n.input(6)?, "total_sequence_length")?;

    // A padded prompt is shorter than its tensor, and still starts at 0.
    let (last, new) = (per_batch(b, n.input(5)?)?, b.size(DType::I32, length)?);
    let ends = b.binary_scalar(Binary::Add, last, 1.0)?;
    let starts = b.sub(ends, new)?;
    let starts = ops::relu(b, starts)?;
    let (first, steps) = (b.reshape(starts, &[batch, Expr::ONE])?, ops::positions(b, length, 1, 2)?);
    let places = b.add(first, steps)?;

    let (tables, angles, interleaved) = ([n.optional(7), n.optional(8)], n.optional(9), n.flag("rotary_interleaved")?);
    if n.flag("do_rotary")? {
        let [Some(cos), Some(sin)] = tables else { bail!("it rotates, but has no cos_cache and sin_cache") };
        let angles = angles_at(b, [cos, sin], angles.unwrap_or(places))?;
        (query, key) = (rotate(b, query, angles, interleaved)?, rotate(b, key, angles, interleaved)?);
    }
    let (key, value) = (cached(b, n.optional(3), key, places, total)?, cached(b, n.optional(4), value, places, total)?);
    let used = [query, b.slice_axis(key, 2, Expr::ZERO, total)?, b.slice_axis(value, 2, Expr::ZERO, total)?];

    let mut attention = Attention::new(b, used, n.get("scale")?)?;
    attention.softcap = n.or("softcap", 0.0)?;
    attention.sink = match (n.optional(11), n.or::<i64>("smooth_softmax", 0)?) {
        (Some(sink), _) => Some(along(b, sink, 0, 3)?),
        (None, smooth) => (smooth == 1).then(|| b.scalar_like(query, 0.0)),
    };
    let window: i64 = n.or("local_window_size", -1)?;
    attention.allow_window(b, starts, [(window > 0).then(|| window - 1), Some(0)])?;
    attention.allow_first(b, ends, f64::NEG_INFINITY)?;
    if let Some(bias) = n.optional(10) {
        attention.add_bias(b, bias)?;
    }
    let output = attention.output(b)?;
    Ok(vec![merge_heads(b, output)?, key, value])
}

/// The queries, keys and values of GroupQueryAttention, which may be packed into its first input.
fn grouped_heads(b: &mut Builder, n: &Node) -> Result<[Value; 3]> {
    let (heads, groups) = (n.required::<usize>("num_heads")?, n.required::<usize>("kv_num_heads")?);
    if let Some(key) = n.optional(1) {
        return Ok([
            split_heads(b, n.input(0)?, heads)?,
            split_heads(b, key, groups)?,
            split_heads(b, n.input(2)?, groups)?,
        ]);
    }
    let packed = split_heads(b, n.input(0)?, heads + 2 * groups)?;
    let parts = ops::split(b, packed, 1, &[heads, groups, groups].map(Expr::from))?;
    Ok([parts[0], parts[1], parts[2]])
}

/// Writes new entries at `places`, `[B, S]`, of a cache that grows to `total` entries if it has fewer.
fn cached(b: &mut Builder, past: Option<Value>, new: Value, places: Value, total: Expr) -> Result<Value> {
    let [batch, groups, length, size] = dims(b, new)?;
    let cache = match past {
        Some(past) => {
            let [_, _, held, _] = dims(b, past)?;
            ops::pad_end(b, past, 2, (total - held).maximum(0), Scalar::zero(b.dtype(past)))?
        }
        None => zeros(b, b.dtype(new), &[batch, groups, total, size])?,
    };
    let (capacity, places) = (b.dim(cache, 2), b.unsqueeze(places, 1)?);
    let places = b.broadcast_to(places, &[batch, groups, length])?;
    let operands = [
        b.reshape(cache, &[batch * groups, capacity, size])?,
        b.reshape(places, &[batch * groups, length])?,
        b.reshape(new, &[batch * groups, length, size])?,
    ];
    let written = b.op(Op::Scatter { combine: None }, &operands)?;
    b.reshape(written, &[batch, groups, capacity, size])
}

fn rotary_embedding(b: &mut Builder, n: &Node) -> Result<Value> {
    n.only_default("is_packed_batching", 0)?;
    ensure!(n.or("scale", 1.0)? == 1.0, "a scale other than 1 is not supported");
    let (input, mut places, tables) = (n.input(0)?, n.input(1)?, [n.input(2)?, n.input(3)?]);
    let [_, width] = dims(b, tables[0])?;
    let x = match (&b.shape(input)[..], n.or::<usize>("num_heads", 0)?) {
        (&[_, _, _, _], _) => input,
        (&[_, _, hidden], 0) => split_heads(b, input, hidden / (width * 2))?,
        (_, heads) => split_heads(b, input, heads)?,
    };
    if b.rank(places) < 2 {
        let (first, steps) = (b.reshape(places, &[])?, ops::positions(b, b.dim(x, 2), 1, 2)?);
        let steps = b.cast(steps, b.dtype(first))?;
        places = b.add(first, steps)?;
    }
    let half = match n.or::<usize>("rotary_embedding_dim", 0)? {
        0 => b.dim(x, 3) / 2,
        stated => (stated / 2).into(),
    };
    let tables = [b.slice_axis(tables[0], 1, Expr::ZERO, half)?, b.slice_axis(tables[1], 1, Expr::ZERO, half)?];
    let angles = angles_at(b, tables, places)?;
    let y = rotate(b, x, angles, n.flag("interleaved")?)?;
    if b.rank(input) == 3 { merge_heads(b, y) } else { Ok(y) }
}
