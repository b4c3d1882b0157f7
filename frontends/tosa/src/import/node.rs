//! An operator with its operands, as a lowering sees it.

use tosac_frontend::flatbuffer::Decode;
use tosac_middle::tosa::{Builder, Op, Quantized, Value};
use tosac_middle::{DType, Expr, Result, bail, ensure, error};

use super::scope::Scope;
use crate::schema::{Operator, TensorInfo};

pub struct Node<'a> {
    pub operator: &'a Operator,
    pub inputs: Vec<Value>,
    pub scope: &'a Scope<'a>,
}

impl Node<'_> {
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        self.inputs[..].try_into().map_err(|_| error!("it takes {N} operands, but has {}", self.inputs.len()))
    }

    pub fn attributes<T: Decode + Default>(&self) -> Result<T> {
        self.operator.attributes()
    }

    pub fn result(&self) -> Result<&TensorInfo> {
        self.scope.info(self.operator.outputs.first().ok_or_else(|| error!("it has no result"))?)
    }

    pub fn result_type(&self) -> Result<DType> {
        self.result()?.dtype()
    }

    /// For an operator that takes the operands as they are.
    pub fn apply(&self, b: &mut Builder, op: Op) -> Result<Value> {
        b.op(op, &self.inputs)
    }
}

/// The one element of a setting that the specification passes as a tensor.
pub fn setting(b: &mut Builder, value: Value) -> Result<i32> {
    let tensor = b.require_constant(value)?;
    let fits = tensor.len() == 1 && i32::try_from(tensor.at(0).to_i64()).is_ok();
    ensure!(fits, "a zero point or a shift must be one small number, not {tensor:?}");
    Ok(tensor.at(0).to_i64() as i32)
}

pub fn quantized(b: &mut Builder, value: Value, zero_point: Value) -> Result<Quantized> {
    let dtype = b.dtype(value);
    ensure!(b.dtype(zero_point) == dtype, "{dtype} cannot have a zero point of {}", b.dtype(zero_point));
    let zero_point = setting(b, zero_point)?;
    ensure!(zero_point == 0 || dtype.bits() <= 16, "the zero point of {dtype} must be 0");
    Ok(Quantized { value, zero_point })
}

/// The elements of a shape operand.
pub fn extents(b: &mut Builder, shape: Value) -> Result<Vec<Expr>> {
    let small = |extent: i64| i32::try_from(extent).map(|_| extent.into()).map_err(|_| error!("{extent} is too large"));
    b.require_ints(shape)?.into_iter().map(small).collect()
}

pub fn sizes(what: &str, list: &[i32]) -> Result<Vec<usize>> {
    list.iter().map(|&size| size.try_into().map_err(|_| error!("its {what} {list:?} cannot be negative"))).collect()
}

pub fn pair<T: Copy>(what: &str, list: &[T]) -> Result<[T; 2]> {
    let &[first, second] = list else { bail!("its {what} must describe 2 axes, not {}", list.len()) };
    Ok([first, second])
}

/// The amounts before and after each axis.
pub fn margins(amounts: impl IntoIterator<Item = Expr>) -> Result<Vec<[Expr; 2]>> {
    let amounts: Vec<Expr> = amounts.into_iter().collect();
    let (pairs, odd) = amounts.as_chunks();
    ensure!(odd.is_empty(), "its padding needs two amounts for each axis");
    Ok(pairs.to_vec())
}
