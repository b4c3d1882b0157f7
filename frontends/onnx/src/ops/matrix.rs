//! Matrix products.

use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{Result, ensure};

use super::Convert::One;
use super::support::{dims, rank_from, scaled};
use super::{Table, activation};
use crate::node::Node;

pub const OPERATORS: Table = &[("Gemm", One(gemm)), ("MatMul", One(|b, n| b.matmul(n.input(0)?, n.input(1)?)))];

pub const MICROSOFT: Table = &[("FusedGemm", One(fused_gemm)), ("FusedMatMul", One(fused_matmul))];

/// Swaps the last two axes, if there are two.
pub fn transposed(b: &mut Builder, x: Value) -> Result<Value> {
    match b.rank(x) {
        ..2 => Ok(x),
        rank => b.move_axis(x, rank - 1, rank - 2),
    }
}

fn product(b: &mut Builder, n: &Node, [left, right]: [Value; 2]) -> Result<Value> {
    let mut operand = |x, attribute| if n.flag(attribute)? { transposed(b, x) } else { Ok(x) };
    let (left, right) = (operand(left, "transA")?, operand(right, "transB")?);
    let product = b.matmul(left, right)?;
    scaled_exactly(b, product, n.or("alpha", 1.0)?)
}

fn scaled_exactly(b: &mut Builder, x: Value, factor: f64) -> Result<Value> {
    ensure!(b.dtype(x).is_float() || factor.fract() == 0.0, "it scales integers by {factor}");
    scaled(b, x, factor)
}

fn gemm(b: &mut Builder, n: &Node) -> Result<Value> {
    let [_, _] = dims(b, n.input(1)?)?;
    let (y, beta) = (product(b, n, [n.input(0)?, n.input(1)?])?, n.or("beta", 1.0)?);
    let Some(addend) = n.optional(2).filter(|_| beta != 0.0) else { return Ok(y) };
    let addend = scaled_exactly(b, addend, beta)?;
    b.add(y, addend)
}

fn fused_gemm(b: &mut Builder, n: &Node) -> Result<Value> {
    let y = gemm(b, n)?;
    activation::fused(b, n, y, [n.get("activation_alpha")?, n.get("activation_beta")?])
}

fn fused_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut operand = |position, attribute| {
        let x = n.input(position)?;
        if n.flag(attribute)? { b.move_axis(x, 0, rank_from(b, x, 3)? - 2) } else { Ok(x) }
    };
    let operands = [operand(0, "transBatchA")?, operand(1, "transBatchB")?];
    product(b, n, operands)
}
