//! ONNX Runtime's mixtures of experts: each token goes through the few two-layer networks that its router picks.

use tosac_middle::tosa::{Binary, Builder, Loop, Step, Value, ops};
use tosac_middle::{Expr, Result, ensure};

use super::Convert::One;
use super::Table;
use super::activation::swish;
use super::block_quantized::{Blocks, code_bits};
use super::matrix::transposed;
use super::support::{dims, rank_from};
use crate::node::Node;

pub const MICROSOFT: Table = &[("MoE", One(float_experts)), ("QMoE", One(quantized_experts))];

/// `(experts, layer)`: the matrices that some experts have in layer 0 or 1, as `[k, outputs, inputs]`.
type Matrices = fn(&mut Builder, &Node, Value, usize) -> Result<Value>;

fn float_experts(b: &mut Builder, n: &Node) -> Result<Value> {
    let matrices: Matrices = |b, n, experts, layer| ops::gather(b, n.input(2 + 2 * layer)?, experts, 0, 0);
    mixture(b, n, matrices, [n.optional(3), n.optional(5)])
}

fn quantized_experts(b: &mut Builder, n: &Node) -> Result<Value> {
    // The least accuracy that will do; float32 is the highest.
    n.ignore(&["accuracy_level"]);
    n.choice("quant_type", &[("int", ())])?;
    let is_normalized = n.flag("normalize_routing_weights")?;
    ensure!(is_normalized, "without normalize_routing_weights, ONNX Runtime's CPU kernel still normalizes them");
    mixture(b, n, dequantized, [n.optional(4), n.optional(7)])
}

fn dequantized(b: &mut Builder, n: &Node, experts: Value, layer: usize) -> Result<Value> {
    let mut pick = |of_all| ops::gather(b, of_all, experts, 0, 0);
    let (packed, scales) = (pick(n.input(2 + 3 * layer)?)?, pick(n.input(3 + 3 * layer)?)?);
    let zero_points = n.optional(11 + layer).map(pick).transpose()?;
    let ([count, rows, bytes], bits) = (dims(b, packed)?, code_bits(n, "expert_weight_bits")?);
    let depth = bytes.fixed("the size of an expert")? * 8 / bits;
    let blocks = Blocks { bits, size: n.get("block_size")?.filter(|&size| size > 0).unwrap_or(depth.max(1)) };
    ensure!(depth.is_multiple_of(blocks.size), "its block_size, {}, does not divide {depth}", blocks.size);
    // Without blocks, the scales have no axis for them, and zero points are packed across the rows.
    let mut zero_points = blocks.zero_points(b, zero_points, scales)?;
    let by_block = [count, rows, (depth / blocks.size).into()];
    if b.rank(zero_points) > 0 {
        zero_points = b.reshape(zero_points, &by_block)?;
    }
    let scales = b.reshape(scales, &by_block)?;
    blocks.dequantize(b, packed, scales, zero_points)
}

/// Each token's experts, and their shares: a softmax over all the experts, or over the picked ones. Both are
/// `[tokens, k]`.
fn route(b: &mut Builder, n: &Node) -> Result<[Value; 2]> {
    n.only_default("use_sparse_mixer", 0)?;
    let logits = n.input(1)?;
    let [_, _] = dims(b, logits)?;
    let (greatest, experts) = ops::top_k(b, logits, 1, n.or("k", 1usize)?.into(), true)?;
    if n.flag("normalize_routing_weights")? {
        return Ok([experts, ops::softmax(b, greatest, 1)?]);
    }
    let shares = ops::softmax(b, logits, 1)?;
    Ok([experts, ops::gather_elements(b, shares, experts, 1)?])
}

/// Takes one token at a time, so that the picked matrices never take room for more.
fn mixture(b: &mut Builder, n: &Node, matrices: Matrices, biases: [Option<Value>; 2]) -> Result<Value> {
    let (input, [experts, shares]) = (n.input(0)?, route(b, n)?);
    let (tokens, width) = (b.dim(experts, 0), b.dim(input, rank_from(b, input, 2)? - 1));
    let rows = b.reshape(input, &[tokens, Expr::ONE, width])?;
    let result = ops::counted_loop(b, &Loop { limit: tokens, carried: &[], running: None }, |b, token, _| {
        let (x, experts, shares) =
            (ops::row(b, rows, token)?, ops::row(b, experts, token)?, ops::row(b, shares, token)?);
        let dense = |b: &mut Builder, x, layer: usize| {
            let weights = matrices(b, n, experts, layer)?;
            let [_, _, _] = dims(b, weights)?;
            let weights = transposed(b, weights)?;
            let y = ops::matmul(b, x, weights)?;
            let bias = biases[layer].map(|all| ops::gather(b, all, experts, 0, 0).and_then(|own| b.unsqueeze(own, 1)));
            ops::plus_optional(b, y, bias.transpose()?)
        };
        let hidden = dense(b, x, 0)?;
        let hidden = activation(b, n, hidden)?;
        let answers = dense(b, hidden, 1)?;
        let answers = b.squeeze(answers, 1)?;
        Ok(Step { carried: Vec::new(), stacked: vec![ops::matmul(b, shares, answers)?], running: None })
    })?;
    b.reshape(result.stacked[0], &b.shape(input))
}

fn activation(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    type Function = fn(&mut Builder, &Node, Value) -> Result<Value>;
    let functions: [(_, Function); 5] = [
        ("relu", |b, _, x| ops::relu(b, x)),
        ("gelu", |b, _, x| ops::gelu(b, x, true)),
        ("identity", |_, _, x| Ok(x)),
        ("silu", |b, _, x| swish(b, x, 1.0)),
        ("swiglu", swiglu),
    ];
    // These are written whether or not the activation has a use for them.
    n.ignore(&["activation_alpha", "activation_beta", "swiglu_fusion", "swiglu_limit"]);
    n.choice("activation_type", &functions)?(b, n, x)
}

/// Gates and the values that they scale, which take turns along the last axis.
fn gates_and_values(b: &mut Builder, n: &Node, x: Value) -> Result<[Value; 2]> {
    ensure!(n.or::<i64>("swiglu_fusion", 0)? == 1, "SwiGLU is supported only with a swiglu_fusion of 1");
    let half = b.dim(x, 2) / 2;
    Ok([b.slice_stepping(x, 2, Expr::ZERO, half, 2)?, b.slice_stepping(x, 2, Expr::ONE, half, 2)?])
}

fn swiglu(b: &mut Builder, n: &Node, x: Value) -> Result<Value> {
    let ([gate, value], limit) = (gates_and_values(b, n, x)?, n.or("swiglu_limit", f64::INFINITY)?);
    let (gate, value) = (b.clamp(gate, f64::NEG_INFINITY, limit)?, b.clamp(value, -limit, limit)?);
    let gate = swish(b, gate, n.or("activation_alpha", 1.0)?)?;
    let value = b.binary_scalar(Binary::Add, value, n.or("activation_beta", 0.0)?)?;
    b.mul(gate, value)
}
