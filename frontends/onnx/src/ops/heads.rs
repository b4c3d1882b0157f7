//! What the attention and rotary operators of both domains share. Tensors of heads are `[B, H, S, D]`.

use tosac_middle::tosa::{Builder, NanRows, ScoreStep, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, ensure};

use super::matrix::transposed;
use super::support::{dims, scaled};

/// `[B, S, H * D]` as heads.
pub fn split_heads(b: &mut Builder, x: Value, heads: impl Into<Expr>) -> Result<Value> {
    let ([batch, length, hidden], heads) = (dims(b, x)?, heads.into());
    ensure!(heads != Expr::ZERO, "it needs a number of heads");
    let x = b.reshape(x, &[batch, length, heads, hidden / heads])?;
    b.move_axis(x, 2, 1)
}

pub fn merge_heads(b: &mut Builder, x: Value) -> Result<Value> {
    let [batch, heads, length, size] = dims(b, x)?;
    let x = b.move_axis(x, 1, 2)?;
    b.reshape(x, &[batch, length, heads * size])
}

/// Appends new keys or values to past ones.
pub fn appended(b: &mut Builder, past: Option<Value>, new: Value) -> Result<Value> {
    past.map_or(Ok(new), |past| b.concat(&[past, new], 2))
}

/// Rotates the leading elements of each head, by tables of `[B or 1, S, half of their number]`.
pub fn rotate(b: &mut Builder, x: Value, [cos, sin]: [Value; 2], interleaved: bool) -> Result<Value> {
    let ([.., size], [_, _, half]) = (dims::<4>(b, x)?, dims(b, cos)?);
    let (cos, sin) = (b.unsqueeze(cos, 1)?, b.unsqueeze(sin, 1)?);
    if size == half * 2 {
        return ops::rotary(b, x, cos, sin, interleaved);
    }
    let parts = ops::split(b, x, 3, &[half * 2, size - half * 2])?;
    let rotated = ops::rotary(b, parts[0], cos, sin, interleaved)?;
    b.concat(&[rotated, parts[1]], 3)
}

/// The rows of a cosine and a sine table at some positions.
pub fn angles_at(b: &mut Builder, [cos, sin]: [Value; 2], positions: Value) -> Result<[Value; 2]> {
    Ok([ops::gather(b, cos, positions, 0, 0)?, ops::gather(b, sin, positions, 0, 0)?])
}

/// A number for the whole batch or for each of its entries, as `i32` of `[B or 1, 1, 1, 1]`.
pub fn per_batch(b: &mut Builder, x: Value) -> Result<Value> {
    let x = b.cast(x, DType::I32)?;
    b.reshape(x, &[b.ty(x).elements(), Expr::ONE, Expr::ONE, Expr::ONE])
}

pub struct Attention {
    pub query: Value,
    pub key: Value,
    pub value: Value,
    /// `None` is one over the root of the heads' size.
    pub scale: Option<f64>,
    /// If positive, scores are squashed to this magnitude before the bias is added.
    pub softcap: f64,
    pub bias: Option<Value>,
    /// `[H, 1, 1]`: one more score in each row, which takes its share of the weight but has no value.
    pub sink: Option<Value>,
}

/// The stages of attention before its product with the values, each `[B, H, S, T]`.
pub struct Scores {
    pub product: Value,
    pub capped: Value,
    pub biased: Value,
    pub weights: Value,
}

impl Attention {
    pub fn new(b: &Builder, [query, key, value]: [Value; 3], scale: Option<f64>) -> Result<Self> {
        for heads in [query, key, value] {
            dims::<4>(b, heads)?;
        }
        let scale = scale.filter(|&scale| scale != 0.0);
        Ok(Self { query, key, value, scale, softcap: 0.0, bias: None, sink: None })
    }

    pub fn add_bias(&mut self, b: &mut Builder, bias: Value) -> Result<()> {
        let bias = b.cast(bias, b.dtype(self.query))?;
        self.bias = Some(ops::plus_optional(b, bias, self.bias)?);
        Ok(())
    }

    /// Adds `penalty` to the scores where `allowed` is false.
    pub fn allow(&mut self, b: &mut Builder, allowed: Value, penalty: f64) -> Result<()> {
        let (zero, penalty) = (b.scalar_like(self.query, 0.0), b.scalar_like(self.query, penalty));
        let bias = b.select(allowed, zero, penalty)?;
        self.add_bias(b, bias)
    }

    pub fn key_positions(&self, b: &mut Builder) -> Result<Value> {
        ops::positions(b, b.dim(self.key, 2), 3, 4)
    }

    /// Allows only the first `lengths` keys.
    pub fn allow_first(&mut self, b: &mut Builder, lengths: Value, penalty: f64) -> Result<()> {
        let (keys, lengths) = (self.key_positions(b)?, per_batch(b, lengths)?);
        let allowed = b.less(keys, lengths)?;
        self.allow(b, allowed, penalty)
    }

    /// Allows only keys up to so many places behind and ahead of each query. The first query is at `offset`.
    pub fn allow_window(&mut self, b: &mut Builder, offset: Value, [behind, ahead]: [Option<i64>; 2]) -> Result<()> {
        let (queries, offset) = (ops::positions(b, b.dim(self.query, 2), 2, 4)?, per_batch(b, offset)?);
        let (queries, keys) = (b.add(queries, offset)?, self.key_positions(b)?);
        for (reach, from, to) in [(behind, keys, queries), (ahead, queries, keys)] {
            if let Some(reach) = reach {
                let (distance, reach) = (b.sub(to, from)?, b.scalar_like(keys, reach as f64));
                let allowed = b.greater_equal(reach, distance)?;
                self.allow(b, allowed, f64::NEG_INFINITY)?;
            }
        }
        Ok(())
    }

    fn scale(&self, b: &Builder) -> Result<f64> {
        self.scale.map_or_else(|| Ok(1.0 / (b.dim(self.query, 3).fixed("a head's size")? as f64).sqrt()), Ok)
    }

    /// A row with no allowed key gives zeros.
    pub fn output(&self, b: &mut Builder) -> Result<Value> {
        if self.sink.is_none() {
            let mut mask = Vec::new();
            if self.softcap > 0.0 {
                let cap = b.scalar_like(self.query, self.softcap);
                mask =
                    vec![(ScoreStep::Divide, vec![cap]), (ScoreStep::Tanh, vec![]), (ScoreStep::Multiply, vec![cap])];
            }
            mask.extend(self.bias.map(|bias| (ScoreStep::Add, vec![bias])));
            return ops::attention(b, [self.query, self.key, self.value], self.scale(b)?, &mask, NanRows::ZeroIfMasked);
        }
        let weights = self.scores(b)?.weights;
        ops::grouped_product(b, weights, self.value)
    }

    pub fn scores(&self, b: &mut Builder) -> Result<Scores> {
        let key = transposed(b, self.key)?;
        let product = ops::grouped_product(b, self.query, key)?;
        let product = scaled(b, product, self.scale(b)?)?;
        let mut capped = product;
        if self.softcap > 0.0 {
            capped = scaled(b, capped, 1.0 / self.softcap)?;
            capped = b.unary(Unary::Tanh, capped)?;
            capped = scaled(b, capped, self.softcap)?;
        }
        let biased = ops::plus_optional(b, capped, self.bias)?;
        Ok(Scores { product, capped, biased, weights: self.weights(b, biased)? })
    }

    fn weights(&self, b: &mut Builder, scores: Value) -> Result<Value> {
        let [batch, heads, queries, keys] = dims(b, scores)?;
        if let Some(sink) = self.sink {
            let sink = b.broadcast_to(sink, &[batch, heads, queries, Expr::ONE])?;
            let extended = b.concat(&[scores, sink], 3)?;
            let weights = ops::softmax(b, extended, 3)?;
            return b.slice_axis(weights, 3, Expr::ZERO, keys);
        }
        let weights = ops::softmax(b, scores, 3)?;
        ops::zero_nan_rows(b, weights, scores, NanRows::ZeroIfMasked)
    }
}
