//! Matrix products.

use tosac_middle::tosa::{Binary, Builder, Loop, Step, Unary, Value, ops};
use tosac_middle::{Expr, Result, Scalar, ensure};

use super::Convert::One;
use super::support::{dims, rank_from, scaled};
use super::{Table, activation};
use crate::node::Node;

pub const OPERATORS: Table =
    &[("Det", One(determinant)), ("Gemm", One(gemm)), ("MatMul", One(|b, n| ops::matmul(b, n.input(0)?, n.input(1)?)))];

pub const MICROSOFT: Table =
    &[("FusedGemm", One(fused_gemm)), ("FusedMatMul", One(fused_matmul)), ("GemmFastGelu", One(gemm_gelu))];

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
    let product = ops::matmul(b, left, right)?;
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

fn gemm_gelu(b: &mut Builder, n: &Node) -> Result<Value> {
    let y = ops::matmul(b, n.input(0)?, n.input(1)?)?;
    let y = ops::plus_optional(b, y, n.optional(2))?;
    ops::gelu(b, y, true)
}

/// Gaussian elimination, with the greatest entry of each column as its pivot.
fn determinant(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, shape) = (n.input(0)?, b.shape(n.input(0)?));
    let outer = &shape[..rank_from(b, x, 2)? - 2];
    let size = b.require_equal(shape[outer.len()], shape[outer.len() + 1], "the rows and the columns")?;
    let count: Expr = outer.iter().copied().product();
    let ones = b.full(&[count, Expr::ONE, Expr::ONE], Scalar::from_i64(b.dtype(x), 1))?;
    if size == Expr::ZERO {
        return b.reshape(ones, outer);
    }
    let (carried, rows) = ([b.reshape(x, &[count, size, size])?, ones], ops::positions(b, size, 1, 3)?);
    let result = ops::counted_loop(b, &Loop { limit: size, carried: &carried, running: None }, |b, step, carried| {
        let (matrix, at) = (carried[0], b.with_rank(step, 1)?);
        let (column, is_left) = (ops::gather(b, matrix, at, 2, 0)?, b.greater_equal(rows, step)?);
        let magnitudes = b.unary(Unary::Abs, column)?;
        let magnitudes = ops::where_or(b, is_left, magnitudes, -1.0)?;
        let best = ops::arg_max(b, magnitudes, 1, false)?;
        // The current row moves to the pivot's place. The pivot's row is not needed again.
        let (pivot_row, current, best) =
            (ops::gather(b, matrix, best, 1, 1)?, ops::gather(b, matrix, at, 1, 0)?, b.unsqueeze(best, 2)?);
        let (is_vacated, stays) = (b.equal(rows, best)?, b.equal(best, step)?);
        let (matrix, pivot) = (b.select(is_vacated, current, matrix)?, ops::gather(b, pivot_row, at, 2, 0)?);
        let (column, is_singular) = (ops::gather(b, matrix, at, 2, 0)?, b.binary_scalar(Binary::Equal, pivot, 0.0)?);
        let (ratios, negated) = (b.div(column, pivot)?, b.unary(Unary::Negate, pivot)?);
        let (ratios, factor) = (b.select(is_singular, pivot, ratios)?, b.select(stays, pivot, negated)?);
        let removed = b.mul(ratios, pivot_row)?;
        Ok(Step {
            carried: vec![b.sub(matrix, removed)?, b.mul(carried[1], factor)?],
            stacked: Vec::new(),
            running: None,
        })
    })?;
    b.reshape(result.carried[1], outer)
}

fn fused_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut operand = |position, attribute| {
        let x = n.input(position)?;
        if n.flag(attribute)? { b.move_axis(x, 0, rank_from(b, x, 3)? - 2) } else { Ok(x) }
    };
    let operands = [operand(0, "transBatchA")?, operand(1, "transBatchB")?];
    product(b, n, operands)
}
