//! Operators that draw random numbers.

use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, ensure};

use super::Convert::{Many, Typed};
use super::Table;
use crate::graph::Operand;
use crate::node::Node;
use crate::tensor;

pub const OPERATORS: Table = &[
    ("Bernoulli", Typed(|i, n| bernoulli(&mut i.builder, n))),
    ("Dropout", Many(dropout)),
    ("Multinomial", Typed(|i, n| multinomial(&mut i.builder, n))),
    ("RandomNormal", Typed(|i, n| shaped(&mut i.builder, n, normal))),
    ("RandomNormalLike", Typed(|i, n| like(&mut i.builder, n, normal))),
    ("RandomUniform", Typed(|i, n| shaped(&mut i.builder, n, uniform))),
    ("RandomUniformLike", Typed(|i, n| like(&mut i.builder, n, uniform))),
];

/// Standard float32 numbers of a shape, with the factor and the addend that the node asks for.
type Distribution = fn(&mut Builder, &Node, &[Expr]) -> Result<(Value, f64, f64)>;

fn salt(n: &Node) -> Result<u64> {
    Ok(n.or("seed", 0f64)?.to_bits())
}

fn result_type(n: &Node, default: DType) -> Result<DType> {
    n.get::<i64>("dtype")?.map_or(Ok(default), tensor::dtype)
}

fn normal(b: &mut Builder, n: &Node, shape: &[Expr]) -> Result<(Value, f64, f64)> {
    Ok((ops::random_normal(b, shape, salt(n)?)?, n.or("scale", 1.0)?, n.or("mean", 0.0)?))
}

fn uniform(b: &mut Builder, n: &Node, shape: &[Expr]) -> Result<(Value, f64, f64)> {
    let (low, high) = (n.or("low", 0.0)?, n.or("high", 1.0)?);
    Ok((ops::random_uniform(b, shape, salt(n)?)?, high - low, low))
}

fn shaped(b: &mut Builder, n: &Node, distribution: Distribution) -> Result<Vec<Operand>> {
    let shape: Vec<i64> = n.required("shape")?;
    ensure!(shape.iter().all(|&extent| extent >= 0), "its shape {shape:?} has a negative extent");
    let shape: Vec<Expr> = shape.into_iter().map(Expr::from).collect();
    draw(b, n, &shape, result_type(n, DType::F32)?, distribution)
}

fn like(b: &mut Builder, n: &Node, distribution: Distribution) -> Result<Vec<Operand>> {
    let x = n.operand(0)?;
    draw(b, n, &b.shape(x.value), result_type(n, x.dtype)?, distribution)
}

fn draw(b: &mut Builder, n: &Node, shape: &[Expr], dtype: DType, distribution: Distribution) -> Result<Vec<Operand>> {
    ensure!(dtype.is_float() && !dtype.is_code(), "it cannot draw numbers of {dtype}");
    let (standard, factor, addend) = distribution(b, n, shape)?;
    let standard = b.cast(standard, dtype.working())?;
    let scaled = b.binary_scalar(Binary::Mul, standard, factor)?;
    Ok(vec![Operand { value: b.binary_scalar(Binary::Add, scaled, addend)?, dtype }])
}

fn bernoulli(b: &mut Builder, n: &Node) -> Result<Vec<Operand>> {
    let x = n.operand(0)?;
    let dtype = result_type(n, x.dtype)?;
    ensure!(b.dtype(x.value).is_float() && !dtype.is_code(), "it cannot draw {dtype} from {}", x.dtype);
    let drawn = ops::bernoulli(b, x.value, salt(n)?)?;
    Ok(vec![Operand { value: b.cast(drawn, dtype.working())?, dtype }])
}

fn multinomial(b: &mut Builder, n: &Node) -> Result<Vec<Operand>> {
    let (dtype, samples) = (result_type(n, DType::I32)?, n.or("sample_size", 1i64)?);
    ensure!(matches!(dtype, DType::I32 | DType::I64), "it cannot give classes as {dtype}");
    ensure!(samples >= 0, "its sample_size is {samples}");
    let classes = ops::multinomial(b, n.input(0)?, samples.into(), salt(n)?)?;
    Ok(vec![Operand { value: b.cast(classes, dtype)?, dtype }])
}

fn dropout(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    n.ignore(&["ratio"]);
    let (x, ratio, salt) = (n.input(0)?, n.optional(1), n.or("seed", 0i64)? as u64);
    let is_zero = |value| b.as_scalar(value).is_some_and(|scalar| scalar.to_f64() == 0.0);
    let Some(training) = n.optional(2).filter(|&training| !is_zero(training) && !ratio.is_some_and(is_zero)) else {
        let kept = if n.opset < 10 { Scalar::from_i64(b.dtype(x), 1) } else { true.into() };
        return Ok(if n.wants(1) { vec![x, b.full(&b.shape(x), kept)?] } else { vec![x] });
    };
    let ratio = ratio.unwrap_or_else(|| b.scalar(0.5f32));
    let (ratio, training) = (b.reshape(ratio, &[])?, b.reshape(training, &[])?);
    let ratio = b.cast(ratio, b.dtype(x))?;
    let (ratio, one) = (ops::where_or(b, training, ratio, 0.0)?, b.scalar_like(x, 1.0));
    let share = b.sub(one, ratio)?;
    let shares = b.broadcast_to(share, &b.shape(x))?;
    let (kept, scaled) = (ops::bernoulli(b, shares, salt)?, b.div(x, share)?);
    Ok(vec![ops::where_or(b, kept, scaled, 0.0)?, kept])
}
