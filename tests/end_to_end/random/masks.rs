//! Attention spelled out with plain operators, with masks in every spelling, for the passes to find.

use rand::Rng;
use tosac::{DType, Tensor};
use tosac_middle::tosa::{Binary, Value, ops, optimize};
use tosac_middle::{Expr, Result};

use super::bounded::{self, Bounded};
use super::draw::{Draw, NOT_FINITE, Spread};
use super::oracle::check_bounded;

const FILLS: [f32; 7] = [f32::NEG_INFINITY, f32::NEG_INFINITY, f32::MIN, f32::MIN, -1e9, -1e4, 0.0];

/// The shape of the scores: batch, heads, queries and keys.
type Scores = [Expr; 4];

/// True for the keys that a query may see, which are those up to its own among the last.
fn causal(d: &mut Draw, [.., queries, keys]: Scores) -> Result<Value> {
    let (spelling, window) = (d.g.number(0..=4), d.g.number(1..=70));
    let side = d.concrete(&[keys])[0] + 3;
    let b = &mut d.g.b;
    if spelling == 0 {
        let lower: Vec<u8> = (0..side * side).map(|at| u8::from(at % side <= at / side)).collect();
        let table = b.constant(Tensor::from_bytes(DType::Bool, vec![side, side], lower)?);
        let rows = b.slice_axis(table, 0, keys - queries, queries)?;
        return b.slice_axis(rows, 1, Expr::ZERO, keys);
    }
    let (query, key, past) =
        (ops::positions(b, queries, 0, 2)?, ops::positions(b, keys, 1, 2)?, b.size(DType::I32, keys - queries)?);
    let own = b.add(query, past)?;
    let is_earlier = b.greater_equal(own, key)?;
    match spelling {
        1 => Ok(is_earlier),
        2 => {
            let (own, key) = (b.cast(own, DType::I64)?, b.cast(key, DType::I64)?);
            let is_later = b.greater(key, own)?;
            b.not(is_later)
        }
        // The first query sees nothing, if there is no past.
        3 => b.greater(own, key),
        _ => {
            let oldest = b.binary_scalar(Binary::Sub, own, window as f64)?;
            let is_recent = b.greater(key, oldest)?;
            b.and(is_earlier, is_recent)
        }
    }
}

/// Padding on either side, which may be all of a sample. `hidden` collects the keys of the first sample.
fn padding(d: &mut Draw, [batch, _, _, keys]: Scores, hidden: &mut Vec<usize>) -> Value {
    let (shape, on_left) = ([batch, Expr::ONE, Expr::ONE, keys], d.g.coin());
    let [samples, .., length] = d.concrete(&shape)[..] else { unreachable!() };
    let mut flags = Vec::new();
    for _ in 0..samples {
        let some = d.g.number(0..=length);
        let padded = d.g.pick(&[some, some, some, length]);
        flags.extend((0..length).map(|key| if on_left { key >= padded } else { key < length - padded }));
    }
    hidden.extend((0..length).filter(|&key| !flags[key]));
    d.flags(&shape, flags)
}

fn scattered(d: &mut Draw, scores: Scores) -> Value {
    let shape = scores.map(|extent| d.g.pick(&[Expr::ONE, extent, extent]));
    let (count, share) = (d.concrete(&shape).iter().product(), d.g.pick(&[0.05, 0.7]));
    let flags = (0..count).map(|_: usize| d.g.rng.random_bool(share)).collect();
    d.flags(&shape, flags)
}

fn mask(d: &mut Draw, scores: Bounded, shape: Scores, fill: f32, hidden: &mut Vec<usize>) -> Result<Bounded> {
    let keeps = match d.g.number(0..=5) {
        0 | 1 => causal(d, shape)?,
        2 | 3 => padding(d, shape, hidden),
        4 => scattered(d, shape),
        _ => {
            let (earlier, real) = (causal(d, shape)?, padding(d, shape, hidden));
            d.g.b.and(earlier, real)?
        }
    };
    let (spelling, filled, zero) = (d.g.number(0..=7), d.number(fill), d.number(0.0));
    let bias = (spelling == 7).then(|| d.input(&[shape[1], shape[2], shape[3]], Spread::Within(3.0)));
    let b = &mut d.g.b;
    let (hides, ones) = (b.not(keeps)?, b.cast(keeps, DType::F32)?);
    match spelling {
        0 | 1 => bounded::rearrange(b, [scores, filled], |b, [scores, fill]| b.select(keeps, scores, fill)),
        2 | 3 => bounded::rearrange(b, [scores, filled], |b, [scores, fill]| b.select(hides, fill, scores)),
        4 => bounded::binary(b, Binary::Mul, scores, ones.into()),
        5 if fill.is_finite() => {
            let one = b.scalar(1f32);
            let others = b.sub(one, ones)?;
            let addend = b.mul(others, filled.value)?;
            bounded::binary(b, Binary::Add, addend.into(), scores)
        }
        _ => {
            let addend = b.select(keeps, bias.unwrap_or(zero).value, filled.value)?;
            bounded::binary(b, Binary::Add, scores, addend.into())
        }
    }
}

/// Now and then.
fn scale(d: &mut Draw, x: Bounded) -> Result<Bounded> {
    match d.g.number(0..=9) {
        0 | 1 => bounded::with_number(&mut d.g.b, Binary::Mul, x, 0.35),
        2 => bounded::with_number(&mut d.g.b, Binary::Divide, x, 8.0),
        3 if d.g.coin() => bounded::with_number(&mut d.g.b, Binary::Mul, x, 1.5),
        _ => Ok(x),
    }
}

/// Keys or values for each of `heads`, from an input with as many or fewer.
fn repeated(d: &mut Draw, shape: [Expr; 4], heads: Expr) -> Result<Bounded> {
    let (x, [batch, groups, keys, depth]) = (d.input(&shape, Spread::Within(2.0)).value, shape);
    let x = d.g.b.unsqueeze(x, 2)?;
    let x = d.g.b.broadcast_to(x, &[batch, groups, heads / groups, keys, depth])?;
    Ok(d.g.b.reshape(x, &[batch, heads, keys, depth])?.into())
}

/// Gives one element of a key or a value of the first sample an odd number.
fn spoil(tensor: &mut Tensor, key: usize, odd: f32) -> Result<()> {
    let mut elements = tensor.to_vec::<f32>()?;
    elements[key * tensor.shape()[3]] = odd;
    *tensor = Tensor::from_vec(tensor.shape().into(), elements)?;
    Ok(())
}

fn attention(d: &mut Draw) -> Result<Bounded> {
    let (batch, groups, keys) = (d.g.number(1..=2), d.g.number(1..=2), d.g.pick(&[1, 6, 17, 64, 70, 150, 300]));
    let (heads, some) = (Expr::from(groups * d.g.pick(&[1, 1, 3])), d.g.number(1..=keys.min(40)));
    let queries = d.g.pick(&[1, some, keys, keys]);
    let (batch, groups, heads) = if queries > 100 { (1, 1, heads.minimum(2)) } else { (batch, groups, heads) };
    let (batch, key_count) = (d.extent(batch), d.extent(keys));
    let shape = [batch, heads, if queries == keys { key_count } else { d.extent(queries) }, key_count];
    let [depth, outputs] = [(); 2].map(|()| Expr::from(d.g.pick(&[1, 4, 8, 13, 32])));
    let size = d.g.pick(&[0.3, 1.0, 1.0, 8.0]);
    let query = d.input(&[batch, heads, shape[2], depth], Spread::Within(size));
    let first = d.arguments.len();
    let key = repeated(d, [batch, groups.into(), key_count, depth], heads)?;
    let value = repeated(d, [batch, groups.into(), key_count, outputs], heads)?;

    let (query, key) = (scale(d, query)?, scale(d, key)?);
    let key = bounded::rearrange(&mut d.g.b, [key], |b, [key]| b.transpose(key, &[0, 1, 3, 2]))?;
    let product = bounded::matmul(&mut d.g.b, query, key)?;
    let (mut scores, mut hidden, mut fill) = (scale(d, product)?, Vec::new(), d.g.pick(&FILLS));
    for _ in 0..d.g.pick(&[0, 1, 1, 1, 2, 2, 3, 4]) {
        scores = mask(d, scores, shape, fill, &mut hidden)?;
        if d.g.number(0..=9) == 0 {
            // Some models keep a sum of masks finite so.
            scores = bounded::with_number(&mut d.g.b, Binary::Maximum, scores, f32::MIN.into())?;
        }
        if d.g.number(0..=2) == 0 {
            (scores, fill) = (scale(d, scores)?, d.g.pick(&FILLS));
        }
    }
    if d.g.number(0..=2) == 0 {
        hidden.push(keys - 1);
        let (input, key, odd) = (first + d.g.pick(&[0, 0, 1]), d.g.pick(&hidden), d.g.pick(&NOT_FINITE));
        let odd = d.g.pick(&[odd, odd, odd, 1e5, -1e10, 1e30]);
        d.is_special |= !odd.is_finite();
        spoil(&mut d.arguments[input], key, odd)?;
    }
    let (is_spelled_out, has_guard) = (d.g.number(0..=3) == 0, d.g.number(0..=2) == 0);
    let b = &mut d.g.b;
    let mut weights = bounded::softmax(b, scores, 3, is_spelled_out)?;
    if has_guard {
        let (is_nan, zero) = (b.is_nan(weights.value)?, b.scalar(0f32));
        weights = bounded::rearrange(b, [zero.into(), weights], |b, [zero, weights]| b.select(is_nan, zero, weights))?;
    }
    bounded::matmul(b, weights, value)
}

#[test]
fn many_of_these_spellings_reach_the_attention_kernel() -> Result<()> {
    const COUNT: usize = 40;
    let mut d = Draw::new(0, false);
    let results = (0..COUNT).map(|_| Ok(attention(&mut d)?.value)).collect::<Result<Vec<_>>>()?;
    let nodes = optimize(d.finish(&results))?.graph.nodes;
    let found = nodes.iter().filter(|node| node.op.name() == "attention").count();
    assert!(found > COUNT / 3, "{found}");
    Ok(())
}

#[test]
fn masks_keep_their_meaning() {
    check_bounded(8, |d, _| attention(d));
}
