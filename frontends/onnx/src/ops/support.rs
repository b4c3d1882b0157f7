//! Small steps that many operators share.

use tosac_middle::limits::MAX_RANK;
use tosac_middle::tosa::{Binary, Builder, Value, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, Scalar, ensure, error};

/// The shape of a tensor that must have rank `N`.
pub fn dims<const N: usize>(b: &Builder, x: Value) -> Result<[Expr; N]> {
    b.shape(x).try_into().map_err(|_| error!("expected a tensor of rank {N}, but found {}", b.ty(x)))
}

/// The rank of a tensor, which must be `least` or more.
pub fn rank_from(b: &Builder, x: Value, least: usize) -> Result<usize> {
    ensure!(b.rank(x) >= least, "expected a tensor of rank {least} or more, but found {}", b.ty(x));
    Ok(b.rank(x))
}

/// Distinct axes, in the order given.
pub fn wrap_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    ensure!(axes.len() <= MAX_RANK, "it lists {} axes, but the limit is {MAX_RANK}", axes.len());
    let wrapped = axes.iter().map(|&axis| wrap_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((0..wrapped.len()).all(|k| !wrapped[..k].contains(&wrapped[k])), "its axes, {axes:?}, repeat");
    Ok(wrapped)
}

/// The listed axes, or all of them.
pub fn axes_or_all(axes: Option<Vec<i64>>, rank: usize) -> Result<Vec<usize>> {
    axes.map_or_else(|| Ok((0..rank).collect()), |axes| wrap_axes(&axes, rank))
}

/// The only element of a list.
pub fn single<T: Copy>(items: &[T], what: &str) -> Result<T> {
    ensure!(items.len() == 1, "{what} must have one element, not {}", items.len());
    Ok(items[0])
}

/// A tensor of one element, as a size that is not negative, unless it is known to be.
pub fn require_size(b: &mut Builder, x: Value, what: &str) -> Result<Expr> {
    single(&b.require_extents(x)?, what)
}

pub fn zeros(b: &mut Builder, dtype: DType, shape: &[Expr]) -> Result<Value> {
    b.full(shape, Scalar::zero(dtype))
}

/// Multiplies by a constant, which is often 1.
pub fn scaled(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { b.binary_scalar(Binary::Mul, x, factor) }
}

/// Applies a function of floats. Integers go through it as `f64`, and its result is truncated.
pub fn in_floats(b: &mut Builder, x: Value, apply: impl FnOnce(&mut Builder, Value) -> Result<Value>) -> Result<Value> {
    let dtype = b.dtype(x);
    let x = b.cast(x, if dtype.is_float() { dtype } else { DType::F64 })?;
    let y = apply(b, x)?;
    ops::cast_truncating(b, y, dtype)
}

/// Lays a vector along `axis` of a tensor of `rank` axes, for broadcasting.
pub fn along(b: &mut Builder, vector: Value, axis: usize, rank: usize) -> Result<Value> {
    let [extent] = dims(b, vector)?;
    b.reshape(vector, &(0..rank).map(|k| if k == axis { extent } else { Expr::ONE }).collect::<Vec<_>>())
}

/// Applies an operator for `[N, spatial.., C]` to a tensor of `[N, C, spatial..]`.
pub fn channels_last(
    b: &mut Builder,
    x: Value,
    apply: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let last = rank_from(b, x, 3)? - 1;
    let x = b.move_axis(x, 1, last)?;
    let y = apply(b, x)?;
    b.move_axis(y, last, 1)
}
