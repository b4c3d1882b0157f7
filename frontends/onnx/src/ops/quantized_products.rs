//! Convolutions and matrix products of quantized tensors.

use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, ensure};

use super::Convert::{One, Typed};
use super::Table;
use super::convolution::geometry;
use super::matrix::transposed;
use super::qlinear::{quantized_output, scaled_input};
use super::quantization::quantize_dynamically;
use super::support::{dims, rank_from, scaled};
use crate::graph::{Importer, Operand};
use crate::node::Node;
use crate::quantized::products::{self, Factor, per_axis, plus_integers, scaled_convolution, scaled_matmul};
use crate::quantized::{Scaled, zero_point};

pub const OPERATORS: Table = &[
    ("ConvInteger", One(conv_integer)),
    ("MatMulInteger", One(matmul_integer)),
    ("QLinearConv", Typed(qlinear_conv)),
    ("QLinearMatMul", Typed(qlinear_matmul)),
];

pub const MICROSOFT: Table = &[
    ("DynamicQuantizeMatMul", One(dynamic_quantize_matmul)),
    ("MatMulIntegerToFloat", One(matmul_integer_to_float)),
    ("QGemm", Typed(qgemm)),
];

/// The first two inputs, whose zero points are the next two.
fn factors(b: &mut Builder, n: &Node) -> Result<[Factor; 2]> {
    let mut factor = |position| -> Result<Factor> {
        let x = n.operand(position)?;
        Ok(Factor { integers: x.value, zero_point: zero_point(b, n.optional_operand(position + 2), x.dtype)? })
    };
    Ok([factor(0)?, factor(1)?])
}

/// Lays out the scales or zero points of a matrix, whose sums run along the axis that is `depth` from the end.
fn across_depth(b: &mut Builder, parameter: Value, x: Value, depth: usize) -> Result<Value> {
    match b.rank(parameter) {
        0 => Ok(parameter),
        1 if depth == 1 => per_axis(b, parameter, x, rank_from(b, x, 2)? - 2),
        1 => b.broadcast_to(parameter, &b.shape(x)[rank_from(b, x, 2)? - 1..]),
        rank => {
            let fits = rank == b.rank(x) && b.dim(parameter, rank - depth) == Expr::ONE;
            ensure!(fits, "scales or zero points of {} do not fit {}", b.ty(parameter), b.ty(x));
            Ok(parameter)
        }
    }
}

fn matrix_product(b: &mut Builder, mut left: Scaled, mut right: Scaled) -> Result<Scaled> {
    left.grid = left.grid.map(b, |b, parameter| across_depth(b, parameter, left.integers, 1))?;
    right.grid = right.grid.map(b, |b, parameter| across_depth(b, parameter, right.integers, 2))?;
    scaled_matmul(b, left, right)
}

fn conv_integer(b: &mut Builder, n: &Node) -> Result<Value> {
    let [x, mut weights] = factors(b, n)?;
    let geometry = geometry(b, n, [x.integers, weights.integers])?;
    weights.zero_point = per_axis(b, weights.zero_point, weights.integers, 0)?;
    products::convolution(b, [x, weights], None, geometry)
}

fn matmul_integer(b: &mut Builder, n: &Node) -> Result<Value> {
    let [mut left, mut right] = factors(b, n)?;
    left.zero_point = across_depth(b, left.zero_point, left.integers, 1)?;
    right.zero_point = across_depth(b, right.zero_point, right.integers, 2)?;
    products::matmul(b, left, right)
}

fn qlinear_conv(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (x, mut weights) = (scaled_input(importer, n, 0)?, scaled_input(importer, n, 3)?);
    let b = &mut importer.builder;
    let geometry = geometry(b, n, [x.integers, weights.integers])?;
    weights.grid = weights.grid.map(b, |b, parameter| per_axis(b, parameter, weights.integers, 0))?;
    let sums = scaled_convolution(b, [x, weights], n.optional(8), geometry)?;
    let y = importer.dequantize(sums)?;
    quantized_output(importer, n, y, 6, 0)
}

fn qlinear_matmul(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (left, right) = (scaled_input(importer, n, 0)?, scaled_input(importer, n, 3)?);
    let sums = matrix_product(&mut importer.builder, left, right)?;
    let y = importer.dequantize(sums)?;
    quantized_output(importer, n, y, 6, 0)
}

fn qgemm(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (mut left, mut right) = (scaled_input(importer, n, 0)?, scaled_input(importer, n, 3)?);
    let b = &mut importer.builder;
    for (factor, attribute) in [(&mut left, "transA"), (&mut right, "transB")] {
        let [_, _] = dims(b, factor.integers)?;
        if n.flag(attribute)? {
            factor.integers = transposed(b, factor.integers)?;
        }
    }
    left.grid.scale = scaled(b, left.grid.scale, n.or("alpha", 1.0)?)?;
    let sums = matrix_product(b, left, right)?;
    let sums = plus_integers(b, sums, n.optional(6))?;
    let value = importer.dequantize(sums)?;
    match n.optional(7) {
        Some(_) => quantized_output(importer, n, value, 7, 0),
        None => Ok(vec![Operand { value, dtype: DType::F32 }]),
    }
}

/// A matrix product that is summed in integers.
pub fn float_product(b: &mut Builder, left: Scaled, right: Scaled, bias: Option<Value>) -> Result<Value> {
    let y = matrix_product(b, left, right)?.real(b)?;
    ops::plus_optional(b, y, bias)
}

fn dynamic_quantize_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let left = quantize_dynamically(b, n.input(0)?)?;
    let right = Scaled::new(b, n.operand(1)?, n.operand(2)?, n.optional_operand(3))?;
    float_product(b, left, right, n.optional(4))
}

fn matmul_integer_to_float(b: &mut Builder, n: &Node) -> Result<Value> {
    let mut factor = |k| Scaled::new(b, n.operand(k)?, n.operand(k + 2)?, n.optional_operand(k + 4));
    let (left, right) = (factor(0)?, factor(1)?);
    float_product(b, left, right, n.optional(6))
}
