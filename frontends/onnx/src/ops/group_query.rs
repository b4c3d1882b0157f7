//! ONNX Runtime's GroupQueryAttention, which writes new keys and values into a cache.

use tosac_middle::tosa::{Binary, Builder, Op, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, TensorType, bail, ensure};

use super::Convert::Many;
use super::Table;
use super::heads::{Attention, angles_at, merge_heads, per_batch, rotate, split_heads};
use super::support::{along, dims, require_size, zeros};
use crate::node::Node;

pub const MICROSOFT: Table = &[("GroupQueryAttention", Many(group_query))];

fn group_query(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    for (name, default) in [("causal", 1), ("qk_output", 0)] {
        n.only_default(name, default)?;
    }
    for name in ["k_quant_type", "v_quant_type"] {
        n.choice(name, &[("NONE", ())])?;
    }
    let [query, key, value] = grouped_heads(b, n)?;
    let (mut query, mut key) = (normalized(b, n, query, 14)?, normalized(b, n, key, 15)?);
    let (length, total) = (b.dim(query, 2), n.input(6)?);
    let window: i64 = n.or("local_window_size", -1)?;

    // A padded prompt is shorter than its tensor, and still starts at 0.
    let (last, new) = (per_batch(b, n.input(5)?)?, b.size(DType::I32, length)?);
    let ends = b.binary_scalar(Binary::Add, last, 1.0)?;
    let starts = b.sub(ends, new)?;
    let starts = ops::relu(b, starts)?;

    let (tables, angles, interleaved) = ([n.optional(7), n.optional(8)], n.optional(9), n.flag("rotary_interleaved")?);
    if n.flag("do_rotary")? {
        let [Some(cos), Some(sin)] = tables else { bail!("it rotates, but has no cos_cache and sin_cache") };
        let positions = angles.map_or_else(|| runs_from(b, starts, length), Ok)?;
        let angles = angles_at(b, [cos, sin], positions)?;
        (query, key) = (rotate(b, query, angles, interleaved)?, rotate(b, key, angles, interleaved)?);
    }
    let cache = match n.flag("sliding_window_cache")? {
        true => Cache::sliding(b, n, [starts, ends], length, window)?,
        false => Cache { starts, ends, used: require_size(b, total, "total_sequence_length")?, kept: None },
    };
    // The scatters come last, so that a GPU can run them side by side.
    let (keys, values) = (cache.operands(b, n.optional(3), key)?, cache.operands(b, n.optional(4), value)?);
    let (keys, values) = (b.op(Op::Scatter { combine: None }, &keys)?, b.op(Op::Scatter { combine: None }, &values)?);
    let ([key, present_key], [value, present_value]) = (cache.results(b, keys, key)?, cache.results(b, values, value)?);

    let mut attention = Attention::new(b, [query, key, value], n.get("scale")?)?;
    attention.softcap = n.or("softcap", 0.0)?;
    attention.sink = match (n.optional(11), n.or::<i64>("smooth_softmax", 0)?) {
        (Some(sink), _) => Some(along(b, sink, 0, 3)?),
        (None, smooth) => (smooth == 1).then(|| b.scalar_like(query, 0.0)),
    };
    attention.allow_window(b, cache.starts, [(window > 0).then(|| window - 1), Some(0)])?;
    attention.allow_first(b, cache.ends, f64::NEG_INFINITY)?;
    if let Some(bias) = n.optional(10) {
        ensure!(cache.kept.is_none(), "a sliding cache cannot have an attention_bias");
        attention.add_bias(b, bias)?;
    }
    let output = attention.output(b)?;
    Ok(vec![merge_heads(b, output)?, present_key, present_value])
}

/// An RMS norm of each head, if the node has an input with its weights.
fn normalized(b: &mut Builder, n: &Node, heads: Value, weights: usize) -> Result<Value> {
    let epsilon = n.or("qk_norm_epsilon", 1e-6)?;
    let Some(weights) = n.optional(weights) else { return Ok(heads) };
    let heads = ops::rms_norm(b, heads, &[3], epsilon)?;
    b.mul(heads, weights)
}

/// `[B, length]`: consecutive positions, from a first one for each entry of the batch.
fn runs_from(b: &mut Builder, firsts: Value, length: Expr) -> Result<Value> {
    let (firsts, steps) = (b.reshape(firsts, &[b.dim(firsts, 0), Expr::ONE])?, ops::positions(b, length, 1, 2)?);
    b.add(firsts, steps)
}

/// The queries, keys and values, which may be packed into the first input.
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

/// The rows of the caches that a call works on.
struct Cache {
    /// Where the new entries start and end, for each entry of the batch.
    starts: Value,
    ends: Value,
    /// How many rows attention looks at. A cache that has fewer grows.
    used: Expr,
    /// `[B, capacity]`: the rows that a sliding cache keeps.
    kept: Option<Value>,
}

impl Cache {
    /// A cache that keeps its capacity: when it overflows, it drops all but the last `window` entries.
    fn sliding(b: &mut Builder, n: &Node, [starts, ends]: [Value; 2], length: Expr, window: i64) -> Result<Self> {
        ensure!((1..=i32::MAX.into()).contains(&window), "a sliding cache needs a local_window_size");
        let [_, _, capacity, _] = dims(b, n.input(3)?)?;
        b.check(capacity - window, &format!("its sliding cache of {capacity} entries must hold a window of {window}"))?;
        let (room, step) = (b.size(DType::I32, Expr::from(window))?, b.size(DType::I32, capacity - window + 1)?);
        let mut dropped_after = |tokens| {
            let excess = b.sub(tokens, room)?;
            let excess = ops::relu(b, excess)?;
            let overflows = b.div(excess, step)?;
            b.mul(overflows, step)
        };
        let (before, after) = (dropped_after(starts)?, dropped_after(ends)?);
        let dropped = b.sub(after, before)?;
        let (rows, last) = (runs_from(b, dropped, capacity)?, b.size(DType::I32, capacity + length - 1)?);
        let kept = Some(b.binary(Binary::Minimum, rows, last)?);
        Ok(Self { starts: b.sub(starts, before)?, ends: b.sub(ends, before)?, used: capacity + length, kept })
    }

    /// Those of the scatter that writes the new entries.
    fn operands(&self, b: &mut Builder, past: Option<Value>, new: Value) -> Result<[Value; 3]> {
        let [batch, groups, length, size] = dims(b, new)?;
        let cache = match past {
            Some(past) => {
                // A file may leave the size of the cache's heads open.
                let [_, _, held, _] = dims(b, past)?;
                b.align_partners(self.used, held, "the lengths of caches that have one name")?;
                let ty = TensorType::new(b.dtype(new), [batch, groups, held, size]);
                let past = b.conform(past, &ty, "the cache and its new entries")?;
                ops::pad_end(b, past, 2, (self.used - held).maximum(0), Scalar::zero(ty.dtype))?
            }
            None => zeros(b, b.dtype(new), &[batch, groups, self.used, size])?,
        };
        let (capacity, places) = (b.dim(cache, 2), runs_from(b, self.starts, length)?);
        let places = b.unsqueeze(places, 1)?;
        let places = b.broadcast_to(places, &[batch, groups, length])?;
        Ok([
            b.reshape(cache, &[batch * groups, capacity, size])?,
            b.reshape(places, &[batch * groups, length])?,
            b.reshape(new, &[batch * groups, length, size])?,
        ])
    }

    /// From that scatter: the entries that attention looks at, and the cache for the next call.
    fn results(&self, b: &mut Builder, written: Value, new: Value) -> Result<[Value; 2]> {
        let [batch, groups, _, size] = dims(b, new)?;
        let written = b.reshape(written, &[batch, groups, b.dim(written, 1), size])?;
        let next = self.kept.map_or(Ok(written), |rows| ops::gather(b, written, rows, 2, 1))?;
        Ok([b.slice_axis(written, 2, Expr::ZERO, self.used)?, next])
    }
}
