//! The attention and rotary operators that ONNX Runtime's optimizer and model builder write.

use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Tensor, bail, ensure};

use super::Convert::{Many, One};
use super::Table;
use super::heads::{Attention, angles_at, appended, merge_heads, per_batch, rotate, split_heads};
use super::quantized_products::float_product;
use super::support::dims;
use crate::node::Node;
use crate::quantized::Scaled;

pub const MICROSOFT: Table = &[
    ("Attention", Many(projected)),
    ("MRotaryEmbedding", One(|b, n| rotary_embedding(b, n, angles_in_three_axes))),
    ("MultiHeadAttention", Many(multi_head)),
    ("QAttention", Many(quantized_projected)),
    ("RotaryEmbedding", One(|b, n| rotary_embedding(b, n, angles_in_sequence))),
];

/// A mask of the keys that count, and a bias on the scores.
type Masks = [Option<Value>; 2];

/// Attention with its input projection, and one tensor for past keys and values.
fn projected(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let packed = ops::matmul(b, n.input(0)?, n.input(1)?)?;
    let packed = ops::plus_optional(b, packed, n.optional(2))?;
    self_attention(b, n, packed, n.optional(4), [n.optional(3), n.optional(5)])
}

/// The same, where the projection is a product of integers.
fn quantized_projected(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let mut factor = |k| Scaled::new(b, n.operand(k)?, n.operand(k + 3)?, n.optional_operand(k + 6));
    let (input, weights) = (factor(0)?, factor(1)?);
    let packed = float_product(b, input, weights, n.optional(2))?;
    self_attention(b, n, packed, n.optional(8), [n.optional(5), None])
}

/// `packed` has the queries, keys and values side by side.
fn self_attention(b: &mut Builder, n: &Node, packed: Value, past: Option<Value>, masks: Masks) -> Result<Vec<Value>> {
    n.only_default("past_present_share_buffer", 0)?;
    n.only_default("do_rotary", 0)?;
    n.ignore(&["rotary_embedding_dim"]);
    let heads = n.required::<usize>("num_heads")?;
    let [_, _, width] = dims(b, packed)?;
    let widths = match n.or("qkv_hidden_sizes", Vec::<usize>::new())?[..] {
        [] => [width / 3; 3],
        [query, key, value] => [query, key, value].map(Expr::from),
        _ => bail!("its qkv_hidden_sizes must have 3 entries"),
    };
    let parts = ops::split(b, packed, 2, &widths)?;
    let parts = parts.into_iter().map(|part| split_heads(b, part, heads)).collect::<Result<Vec<_>>>()?;
    let mut half = |k| past.map(|past| dims::<5>(b, past).and_then(|_| ops::entry(b, past, 0, k))).transpose();
    let past = [half(0)?, half(1)?];
    let attention = masked(b, n, [parts[0], parts[1], parts[2]], past, masks)?;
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
    let attention = masked(b, n, parts, [n.optional(6), n.optional(7)], [n.optional(4), n.optional(5)])?;
    let output = attention.output(b)?;
    Ok(vec![merge_heads(b, output)?, attention.key, attention.value])
}

/// The cache, masks and bias that Attention and MultiHeadAttention have in common.
fn masked(
    b: &mut Builder,
    n: &Node,
    new: [Value; 3],
    past: [Option<Value>; 2],
    [mask, bias]: Masks,
) -> Result<Attention> {
    let heads = [new[0], appended(b, past[0], new[1])?, appended(b, past[1], new[2])?];
    let (mut attention, penalty) = (Attention::new(b, heads, n.get("scale")?)?, n.or("mask_filter_value", -10000.0)?);
    if let Some(mask) = mask {
        add_padding_mask(b, &mut attention, mask, penalty)?;
    }
    if let Some(bias) = bias {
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

/// `(tables, length)`: the cosines and sines of each token, `[B or 1, S, width]`.
type Angles = fn(&mut Builder, &Node, [Value; 2], Expr) -> Result<[Value; 2]>;

/// The node has each token's position, or only the first one's.
fn angles_in_sequence(b: &mut Builder, n: &Node, tables: [Value; 2], length: Expr) -> Result<[Value; 2]> {
    let mut places = n.input(1)?;
    if b.rank(places) < 2 {
        let (first, steps) = (b.reshape(places, &[])?, ops::positions(b, length, 1, 2)?);
        let steps = b.cast(steps, b.dtype(first))?;
        places = b.add(first, steps)?;
    }
    angles_at(b, tables, places)
}

/// A token of a video has a time, a row and a column. Each angle follows one of the three.
fn angles_in_three_axes(b: &mut Builder, n: &Node, tables: [Value; 2], _: Expr) -> Result<[Value; 2]> {
    let ([_, batch, length], width) = (dims(b, n.input(1)?)?, b.dim(tables[0], 1).fixed("the number of angles")?);
    let sections: Vec<usize> = n.required("mrope_section")?;
    ensure!(
        sections.len() == 3 && sections.iter().sum::<usize>() == width,
        "its mrope_section must divide {width} in 3"
    );
    let take_turns = n.flag("mrope_layout")?;
    let followed = |angle: usize| match take_turns {
        true if angle / 3 < sections[angle % 3] => angle % 3,
        true => 0,
        false => usize::from(angle >= sections[0]) + usize::from(angle >= sections[0] + sections[1]),
    };
    b.budget.spend_on(&[width])?;
    let followed = b.constant(Tensor::from_vec(vec![width], (0..width).map(|angle| followed(angle) as i32).collect())?);
    let places = b.move_axis(n.input(1)?, 0, 2)?;
    let places = ops::gather(b, places, followed, 2, 0)?;
    let places = b.reshape(places, &[batch * length, width.into()])?;
    let mut pick = |table| {
        let picked = ops::gather_elements(b, table, places, 0)?;
        b.reshape(picked, &[batch, length, width.into()])
    };
    Ok([pick(tables[0])?, pick(tables[1])?])
}

fn rotary_embedding(b: &mut Builder, n: &Node, angles: Angles) -> Result<Value> {
    n.only_default("is_packed_batching", 0)?;
    ensure!(n.or("scale", 1.0)? == 1.0, "a scale other than 1 is not supported");
    let (input, tables) = (n.input(0)?, [n.input(2)?, n.input(3)?]);
    let [_, width] = dims(b, tables[0])?;
    let x = match (&b.shape(input)[..], n.or::<usize>("num_heads", 0)?) {
        (&[_, _, _, _], _) => input,
        (&[_, _, hidden], 0) => split_heads(b, input, hidden / (width * 2))?,
        (_, heads) => split_heads(b, input, heads)?,
    };
    let half = match n.or::<usize>("rotary_embedding_dim", 0)? {
        0 => b.dim(x, 3) / 2,
        stated => (stated / 2).into(),
    };
    let tables = [b.slice_axis(tables[0], 1, Expr::ZERO, half)?, b.slice_axis(tables[1], 1, Expr::ZERO, half)?];
    let angles = angles(b, n, tables, b.dim(x, 2))?;
    let y = rotate(b, x, angles, n.flag("interleaved")?)?;
    if b.rank(input) == 3 { merge_heads(b, y) } else { Ok(y) }
}
