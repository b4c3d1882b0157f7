//! Operators that look numbers up among categories.

use tosac_middle::tosa::{Builder, Op, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, bail, ensure};

use super::search::lower_bound;
use super::{constant, tensor_attribute, vector};
use crate::graph::{Importer, Operand};
use crate::node::Node;

pub fn label_encoder<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let (keys, values) = (listed(importer, n, "keys")?, listed(importer, n, "values")?);
    ensure!(keys.len() == values.len(), "it has {} keys, but {} values", keys.len(), values.len());
    let dtype = values.dtype();
    n.ignore(&["default_float", "default_int64", "default_string"]);
    let default = match tensor_attribute(importer, n, "default_tensor")? {
        Some(default) => {
            ensure!(default.len() == 1 && default.dtype() == dtype, "its default must be one {dtype}");
            default.at(0)
        }
        None if dtype.is_float() => Scalar::from_f64(dtype, n.or("default_float", -0.0)?),
        None => Scalar::from_i64(dtype, n.or("default_int64", -1)?),
    };
    let b = &mut importer.builder;
    let position = position_among(b, &keys, n.input(0)?)?;
    let entries = Tensor::from_scalars(dtype, vec![values.len() + 1], values.scalars().chain([default]))?;
    let encoded = ops::table(b, position, entries)?;
    Ok(vec![Operand::widen(b, encoded)?])
}

/// The keys or the values, in whichever attribute has them.
fn listed<'a>(importer: &Importer<'a>, n: &Node<'a>, what: &str) -> Result<Tensor> {
    if let Some(integers) = n.get::<Vec<i64>>(&format!("{what}_int64s"))? {
        Tensor::from_vec(vec![integers.len()], integers)
    } else if let Some(floats) = n.get::<Vec<f32>>(&format!("{what}_floats"))? {
        Tensor::from_vec(vec![floats.len()], floats)
    } else if let Some(tensor) = tensor_attribute(importer, n, &format!("{what}_tensor"))? {
        ensure!(!tensor.dtype().is_code() && !tensor.dtype().is_half(), "its {what} cannot be {}", tensor.dtype());
        Ok(tensor)
    } else {
        bail!("its {what} must be numbers")
    }
}

pub fn one_hot_encoder(b: &mut Builder, n: &Node) -> Result<Value> {
    let Some(categories) = n.get::<Vec<i64>>("cats_int64s")? else { bail!("its categories must be numbers") };
    let (count, x) = (categories.len(), ops::cast_truncating(b, n.input(0)?, DType::I64)?);
    let mut position = position_among(b, &Tensor::from_vec(vec![count], categories)?, x)?;
    if !n.or("zeros", true)? {
        // An unknown category is an error, as an index past the end is.
        let known = constant(b, &[count], (0..count as i32).collect())?;
        position = ops::gather(b, known, position, 0, 0)?;
    }
    let (position, columns) = (b.unsqueeze(position, b.rank(x))?, b.iota(Expr::from(count))?);
    let is_hot = b.equal(position, columns)?;
    b.cast(is_hot, DType::F32)
}

/// Where each element first is among the keys, or else their number. A NaN matches a NaN.
pub fn position_among(b: &mut Builder, keys: &Tensor, x: Value) -> Result<Value> {
    let (dtype, absent) = (keys.dtype(), keys.len());
    ensure!(b.dtype(x) == dtype, "its keys are {dtype}, but its input is {}", b.ty(x));
    let is_nan = |&position: &usize| keys.at(position).to_f64().is_nan();
    let (nans, mut order): (Vec<usize>, Vec<usize>) = (0..absent).partition(is_nan);
    order.sort_by(|&left, &right| match (keys.at(left), keys.at(right)) {
        (left, right) if dtype.is_float() => (left.to_f64() + 0.0).total_cmp(&(right.to_f64() + 0.0)),
        (left, right) => left.to_i128().cmp(&right.to_i128()),
    });
    let sorted = order.iter().map(|&position| keys.at(position)).chain([Scalar::highest(dtype)]);
    let sorted = b.constant(Tensor::from_scalars(dtype, vec![order.len() + 1], sorted)?);
    let ends = [0, order.len() as i32].map(|end| b.scalar(end));
    let place = lower_bound(b, sorted, ends, order.len() + 1, x)?;

    let positions = vector(b, order.into_iter().chain([absent]).map(|position| position as i32).collect())?;
    let (key, position) = (b.op(Op::Table, &[place, sorted])?, b.op(Op::Table, &[place, positions])?);
    let mut otherwise = b.scalar(absent as i32);
    if let Some(&of_nan) = nans.first() {
        let (is_nan, of_nan) = (b.is_nan(x)?, b.scalar(of_nan as i32));
        otherwise = b.select(is_nan, of_nan, otherwise)?;
    }
    let is_found = b.equal(key, x)?;
    b.select(is_found, position, otherwise)
}
