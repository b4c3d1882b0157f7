//! Finds attention: two matrix products around a softmax, with scales, masks and repeated heads.

use crate::tosa::{Binary, Builder, Composite, Extension, Masking, NanRows, Op, ScoreStep, Unary, Value, ops};
use crate::{DType, Expr, Result};

/// How many operators may lie between the scaled product and the softmax.
const MAX_STEPS: usize = 8;

/// `scale * query . key`, then a mask.
struct Scores {
    /// `[N, R, D]` and `[N, D, T]`.
    operands: [Value; 2],
    scale: f64,
    mask: Vec<Masking>,
    /// The shape in which the mask applies.
    shape: Option<Vec<Expr>>,
    /// The shape of the product, if open axes of it are broadcast.
    unstretched: Option<Vec<Expr>>,
}

pub(super) fn recognize(b: &mut Builder, result: Value) -> Result<Option<Value>> {
    let Some([weights, value]) = b.operands_of(&Op::MatMul, result).filter(|_| b.dtype(result) == DType::F32) else {
        return Ok(None);
    };
    let (narrow, stretched) = match b.parts(b.before_reshape(weights)) {
        Some((Op::Extension(Extension::Broadcast { shape }), source)) => (source[0], Some(shape)),
        _ => (weights, None),
    };
    let guarded = without_nan_guard(b, b.before_reshape(narrow));
    let softmax = b.before_reshape(guarded.unwrap_or(narrow));
    let Some((Op::Composite(Composite::Softmax { axis }), logits)) = b.parts(softmax) else { return Ok(None) };
    let Some(mut scores) = find_scores(b, logits[0], MAX_STEPS) else { return Ok(None) };
    let ([query, key], mut shape) = (scores.operands, scores.shape.clone().unwrap_or_else(|| b.shape(softmax)));
    if let Some(whole) = stretched {
        if shape != b.shape(narrow) || shape.last() != whole.last() {
            return Ok(None);
        }
        scores.unstretched.get_or_insert(std::mem::replace(&mut shape, whole));
    }
    let [query, key] = match &scores.unstretched {
        Some(from) => match stretched_operands(b, [query, key], from, &shape)? {
            Some(operands) => operands,
            None => return Ok(None),
        },
        None => [query, key],
    };
    let (matrices, keys, depth) = (b.dim(key, 0), b.dim(key, 2), b.dim(key, 1));
    let along_keys = axis + 1 == b.rank(softmax) && b.dim(softmax, axis) == keys && shape.last() == Some(&keys);
    if !along_keys || shape.len() < 2 || b.shape(weights) != [matrices, b.dim(query, 1), keys] {
        return Ok(None);
    }
    let [batch, heads, queries, _] = as_four_axes(&shape);
    let groups = matrices.exact_div(batch).filter(|&groups| groups != Expr::ZERO && heads.exact_div(groups).is_some());
    let ((query, query_scale), (key, key_scale)) = (unscaled(b, query), unscaled(b, key));
    let Some(groups) = groups else { return Ok(None) };

    let query = b.reshape(query, &[batch, heads, queries, depth])?;
    // In the rank that the exporter used, this transpose cancels or merges with its own.
    let leading = if b.rank(key) == 3 { vec![matrices] } else { vec![batch, groups] };
    let key = b.reshape(key, &[&leading[..], &[depth, keys]].concat())?;
    let key = b.move_axis(key, leading.len(), leading.len() + 1)?;
    // A scale from before the exporter's transpose would hide that heads repeat.
    let (key, earlier_scale) = unscaled(b, key);
    let scale = scores.scale * query_scale * key_scale * earlier_scale;
    if !(scale as f32).is_normal() {
        return Ok(None);
    }
    let key = b.reshape(key, &[batch, groups, keys, depth])?;
    let value = b.reshape(value, &[batch, groups, keys, b.dim(result, 2)])?;
    let (key, value) = match (before_repeating(b, key)?, before_repeating(b, value)?) {
        (Some(key), Some(value)) if b.dim(key, 1) == b.dim(value, 1) => (key, value),
        _ => (key, value),
    };
    let mut mask = scores.mask;
    for operand in mask.iter_mut().flat_map(|(_, operands)| operands) {
        *operand = in_four_axes(b, *operand, &shape)?;
    }
    let nan_rows = if guarded.is_some() { NanRows::Zero } else { NanRows::Keep };
    let attention = ops::attention(b, [query, key, value], scale, &mask, nan_rows)?;
    b.reshape(attention, &b.shape(result)).map(Some)
}

/// The operands of a product of shape `from`, broadcast so that it has the shape `to`.
fn stretched_operands(b: &mut Builder, operands: [Value; 2], from: &[Expr], to: &[Expr]) -> Result<Option<[Value; 2]>> {
    let ([query, key], Some(split)) = (operands, from.len().checked_sub(2)) else { return Ok(None) };
    let depth = b.dim(key, 1);
    if [ops::product(&from[..split]), from[split], from[split + 1]] != [b.dim(key, 0), b.dim(query, 1), b.dim(key, 2)] {
        return Ok(None);
    }
    // A scale goes outside, where it is looked for.
    let mut stretch = |x: Value, matrix: &dyn Fn(&[Expr]) -> [Expr; 2]| {
        let (x, scale) = unscaled(b, x);
        let x = b.reshape(x, &[&from[..split], &matrix(from)].concat())?;
        let x = b.op(Op::Extension(Extension::Broadcast { shape: [&to[..split], &matrix(to)].concat() }), &[x])?;
        let x = b.binary_scalar(Binary::Mul, x, scale)?;
        b.reshape(x, &[&[ops::product(&to[..split])], &matrix(to)[..]].concat())
    };
    Ok(Some([stretch(query, &|own| [own[split], depth])?, stretch(key, &|own| [depth, own[split + 1]])?]))
}

/// `x`, if the value is `select(is_nan(x), 0, x)`.
fn without_nan_guard(b: &Builder, value: Value) -> Option<Value> {
    let [is_nan, zero, x] = b.operands_of(&Op::Select, value)?;
    let compared = b.operands_of(&Op::Binary(Binary::Equal), b.argument_of(Unary::LogicalNot, is_nan)?)?;
    (compared == [x, x] && b.number(zero)? == 0.0 && b.ty(x) == b.ty(value)).then_some(x)
}

/// What a value is, up to its shape, with the numbers that multiply it taken out.
fn unscaled(b: &Builder, mut value: Value) -> (Value, f64) {
    let mut scale = 1.0;
    while let Some((x, factor)) = b.scaled(b.before_reshape(value)) {
        (value, scale) = (x, scale * factor);
    }
    (b.before_reshape(value), scale)
}

fn find_scores(b: &Builder, value: Value, steps_left: usize) -> Option<Scores> {
    let (product, scale) = unscaled(b, value);
    if let Some(operands) = b.operands_of(&Op::MatMul, product) {
        return Some(Scores { operands, scale, mask: Vec::new(), shape: None, unstretched: None });
    }
    if let Some((Op::Extension(Extension::Broadcast { shape }), source)) = b.parts(product) {
        let (mut scores, from) = (find_scores(b, source[0], steps_left.checked_sub(1)?)?, b.shape(source[0]));
        let fits =
            scores.shape.replace(shape).is_none_or(|own| own == from) && (scale == 1.0 || scores.mask.is_empty());
        scores.unstretched.get_or_insert(from);
        return fits.then_some(Scores { scale: scores.scale * scale, ..scores });
    }
    let (masked, steps_left) = (b.before_reshape(value), steps_left.checked_sub(1)?);
    readings(b, masked).into_iter().filter(|(x, _)| b.ty(*x) == b.ty(masked)).find_map(|(x, step)| {
        let mut scores = find_scores(b, x, steps_left)?;
        let adds_nothing = step.0 == ScoreStep::Add && b.number(step.1[0]) == Some(0.0);
        scores.mask.extend((!adds_nothing).then_some(step));
        (*scores.shape.get_or_insert(b.shape(masked)) == b.shape(masked)).then_some(scores)
    })
}

/// The ways to read a value as one step on some scores.
fn readings(b: &Builder, value: Value) -> Vec<(Value, Masking)> {
    let Some((op, operands)) = b.parts(value) else { return Vec::new() };
    let commutes = matches!(op, Op::Binary(Binary::Add | Binary::Mul | Binary::Maximum | Binary::Minimum));
    let steps = ScoreStep::ALL.iter().filter(|step| step.operator().0 == op);
    let places =
        steps.flat_map(|&step| [step.operator().1].into_iter().chain(commutes.then_some(1)).map(move |at| (step, at)));
    let reading = |(step, at): (ScoreStep, usize)| {
        let mut others = operands.clone();
        (others.remove(at), (step, others))
    };
    places.map(reading).collect()
}

/// A shape of rank 2 or more as batch, heads, queries and keys.
fn as_four_axes(shape: &[Expr]) -> [Expr; 4] {
    let (leading, matrix) = shape.split_at(shape.len() - 2);
    let (batch, heads) = leading.split_at(usize::from(leading.len() > 1));
    [batch.iter().copied().product(), heads.iter().copied().product(), matrix[0], matrix[1]]
}

/// An operand that broadcasts to `shape`, as one that broadcasts to that in four axes.
fn in_four_axes(b: &mut Builder, operand: Value, shape: &[Expr]) -> Result<Value> {
    let stretched = |(own, &whole): (Expr, &Expr)| if own == Expr::ONE { own } else { whole };
    let mut own: Vec<Expr> = b.shape(operand).into_iter().zip(shape).map(stretched).collect();
    let operand = b.op(Op::Extension(Extension::Broadcast { shape: own.clone() }), &[operand])?;
    if as_four_axes(&own)[1] != Expr::ONE && shape.len() > 4 {
        own[1..shape.len() - 2].copy_from_slice(&shape[1..shape.len() - 2]);
    }
    let operand = b.broadcast_to(operand, &own)?;
    b.reshape(operand, &as_four_axes(&own))
}

/// The distinct heads of a `[B, H, T, D]` that repeats each several times in a row.
fn before_repeating(b: &mut Builder, heads: Value) -> Result<Option<Value>> {
    let Some((Op::Tile { multiples }, source)) = b.parts(b.before_reshape(heads)) else { return Ok(None) };
    let (mut shape, source_shape) = (b.shape(heads), b.shape(source[0]));
    let tiled: Vec<usize> = (0..multiples.len()).filter(|&axis| multiples[axis] != Expr::ONE).collect();
    let [axis] = tiled[..] else { return Ok(None) };
    let repeats_one_head = source_shape[axis..].iter().copied().product::<Expr>() == shape[2] * shape[3];
    let Some(distinct) = shape[1].exact_div(multiples[axis]).filter(|_| repeats_one_head) else { return Ok(None) };
    shape[1] = distinct;
    b.reshape(source[0], &shape).map(Some)
}
