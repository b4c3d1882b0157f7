//! The standard Attention and RotaryEmbedding, and the preview of FlexAttention.

use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{DType, Result, Scalar, bail, ensure};

use super::Convert::{Many, One, Typed};
use super::Table;
use super::heads::{Attention, angles_at, appended, merge_heads, per_batch, rotate, split_heads};
use super::support::{dims, rank_from, single};
use crate::graph::{Importer, Operand};
use crate::node::Node;
use crate::tensor;

pub const OPERATORS: Table = &[("Attention", Many(attention)), ("RotaryEmbedding", One(rotary_embedding))];

pub const PREVIEW: Table = &[("FlexAttention", Typed(flex_attention))];

/// An input as heads. One of rank 3 is split into as many as an attribute says.
fn heads_of(b: &mut Builder, n: &Node, position: usize, attribute: &str) -> Result<Value> {
    let (x, heads) = (n.input(position)?, n.or::<usize>(attribute, 0)?);
    if b.rank(x) == 4 { Ok(x) } else { split_heads(b, x, heads) }
}

fn attention(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    // The softmax is computed in float32 or wider.
    n.ignore(&["softmax_precision"]);
    let query = heads_of(b, n, 0, "q_num_heads")?;
    let (new_key, value) = (heads_of(b, n, 1, "kv_num_heads")?, heads_of(b, n, 2, "kv_num_heads")?);
    let (key, value) = (appended(b, n.optional(4), new_key)?, appended(b, n.optional(5), value)?);
    let mut attention = Attention::new(b, [query, key, value], n.get("scale")?)?;
    attention.softcap = n.or("softcap", 0.0)?;
    if let Some(mask) = n.optional(3) {
        add_mask(b, &mut attention, mask)?;
    }

    let mut offset = b.size(DType::I32, b.dim(key, 2) - b.dim(new_key, 2))?;
    if let Some(lengths) = n.optional(6) {
        ensure!(n.optional(4).is_none(), "it has both past keys and nonpad_kv_seqlen");
        attention.allow_first(b, lengths, f64::NEG_INFINITY)?;
        let (lengths, queries) = (per_batch(b, lengths)?, b.size(DType::I32, b.dim(query, 2))?);
        offset = b.sub(lengths, queries)?;
    }
    let reach = |name| n.or(name, -1i64).map(|size| (size >= 0).then_some(size));
    let (behind, ahead) = (reach("left_window_size")?, reach("right_window_size")?);
    attention.allow_window(b, offset, [behind, if n.flag("is_causal")? { Some(0) } else { ahead }])?;

    let output = attention.output(b)?;
    let mut outputs = vec![if b.rank(n.input(0)?) == 3 { merge_heads(b, output)? } else { output }, key, value];
    let mode: i64 = n.or("qk_matmul_output_mode", 0)?;
    if n.wants(3) {
        let scores = attention.scores(b)?;
        outputs.push(match mode {
            0 => scores.product,
            1 => scores.capped,
            2 => scores.biased,
            3 => scores.weights,
            _ => bail!("its qk_matmul_output_mode, {mode}, is not supported"),
        });
    }
    Ok(outputs)
}

/// A mask that is shorter than the keys excludes the rest.
fn add_mask(b: &mut Builder, attention: &mut Attention, mut mask: Value) -> Result<()> {
    let last = rank_from(b, mask, 1)? - 1;
    let missing = (b.dim(attention.key, 2) - b.dim(mask, last)).maximum(0);
    mask = ops::pad_end(b, mask, last, missing, Scalar::lowest(b.dtype(mask)))?;
    if b.dtype(mask) == DType::Bool { attention.allow(b, mask, f64::NEG_INFINITY) } else { attention.add_bias(b, mask) }
}

/// Attention with a subgraph that changes its scores, and one that changes its weights.
fn flex_attention<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let (b, query) = (&mut importer.builder, n.operand(0)?);
    let attention = Attention::new(b, [query.value, n.input(1)?, n.input(2)?], n.get("scale")?)?;
    let dtype = n.get::<i64>("softmax_precision")?.map_or(Ok(b.dtype(query.value)), tensor::dtype)?;
    ensure!(dtype.is_float(), "its softmax cannot be computed in {dtype}");
    let modified = |importer: &mut Importer<'a>, attribute, value| {
        let Some(graph) = n.get(attribute)? else { return Ok(value) };
        let result = single(&importer.graph(graph, &[Operand { value, dtype }])?, "the outputs of its subgraph")?;
        let ty = importer.builder.ty(value).clone();
        importer.builder.conform(result.value, &ty, "the input and the output of its subgraph")
    };
    let scores = attention.scores(b)?.product;
    let scores = b.cast(scores, if dtype == DType::F64 { dtype } else { DType::F32 })?;
    let scores = modified(importer, "score_mod", scores)?;
    let weights = ops::softmax(&mut importer.builder, scores, 3)?;
    let (weights, b) = (modified(importer, "prob_mod", weights)?, &mut importer.builder);
    let weights = b.cast(weights, b.dtype(attention.value))?;
    Ok(vec![query.with(ops::grouped_product(b, weights, attention.value)?)])
}

fn rotary_embedding(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, tables) = (heads_of(b, n, 0, "num_heads")?, [n.input(1)?, n.input(2)?]);
    let angles = n.optional(3).map_or(Ok(tables), |positions| angles_at(b, tables, positions))?;
    let rotated = match n.or::<usize>("rotary_embedding_dim", 0)? {
        0 => b.dim(x, 3),
        stated => stated.into(),
    };
    let [_, _, half] = dims(b, angles[0])?;
    b.require_equal(half * 2, rotated, "twice the width of the tables, and the number of elements to rotate")?;
    let y = rotate(b, x, angles, n.flag("interleaved")?)?;
    if b.rank(n.input(0)?) == 3 { merge_heads(b, y) } else { Ok(y) }
}
