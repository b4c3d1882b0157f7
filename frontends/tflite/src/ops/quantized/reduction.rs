//! Pooling, means, sums and norms.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Bounded, Builder, Multiplier, Op, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, ensure};

use super::fixed_point::inverse_root;
use super::format::{Format, expect_format};
use super::scaling::rescale;
use super::term::compute;
use crate::file::options::{Activated, Pool2d, Reducer};
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;
use crate::ops::image::{Pooling, pool_window};
use crate::ops::reduction::reduced_axes;

pub const OPERATORS: Table = &[
    ("AVERAGE_POOL_2D", One(|b, n| pool(b, n, |b, x, pool| ops::average_pool(b, x, pool, false)))),
    ("L2_NORMALIZATION", One(l2_normalization)),
    ("MAX_POOL_2D", One(|b, n| pool(b, n, ops::max_pool))),
    ("MEAN", One(|b, n| mean_or_sum(b, n, true))),
    ("SUM", One(|b, n| mean_or_sum(b, n, false))),
];

/// A pool does not rescale.
fn pool(b: &mut Builder, n: &Node, apply: Pooling) -> Result<Value> {
    let (o, (x, _)): (Pool2d, _) = (n.options()?, n.quantized(b, 0)?);
    let (result, to) = (apply(b, x, &pool_window(&o)?)?, n.output_format()?.activated(o.activation)?);
    b.op(Op::Clamp { min: to.min, max: to.max }, &[result])
}

fn mean_or_sum(b: &mut Builder, n: &Node, is_mean: bool) -> Result<Value> {
    let (axes, (x, input), output) = (reduced_axes(b, n)?, n.centered(b, 0)?, n.output_format()?);
    let count: Expr = axes.iter().map(|&axis| b.dim(x.value, axis)).product();
    let sum = Bounded {
        value: b.reduce(ReduceOp::Sum, x.value, &axes, n.options::<Reducer>()?.keep_axes)?,
        magnitude: x.magnitude.saturating_mul(count.as_constant().unwrap_or(i64::MAX)),
    };
    let multiplier = Multiplier::of(input.wide_scale() / output.wide_scale());
    if !is_mean {
        return rescale(b, sum, &[multiplier], output.whole_range());
    }
    let [fraction, exponent] = divided(b, multiplier, count)?;
    if let [Some(fraction), Some(exponent)] = [fraction, exponent].map(|part| Some(b.as_scalar(part)?.to_i64() as i32))
    {
        return rescale(b, sum, &[Multiplier { fraction, exponent }], output.whole_range());
    }
    compute(b, [sum.value, fraction, exponent], |[sum, fraction, exponent]| {
        sum.scaled_by(fraction, exponent).store(output.whole_range())
    })
}

/// The fraction and the exponent of a multiplier over a count.
fn divided(b: &mut Builder, Multiplier { fraction, exponent }: Multiplier, count: Expr) -> Result<[Value; 2]> {
    let count = b.size(DType::I32, count.maximum(1))?;
    let shift = compute(b, [count], |[count]| (count.like(31) - count.unary(Unary::Clz)).clamp(0, 31 + exponent))?;
    let (fraction, wide_shift) = (b.scalar(i64::from(fraction)), b.cast(shift, DType::I64)?);
    let (raised, count) = (b.binary(Binary::LogicalLeftShift, fraction, wide_shift)?, b.cast(count, DType::I64)?);
    let quotient = b.binary(Binary::IntDiv, raised, count)?;
    Ok([b.cast(quotient, DType::I32)?, compute(b, [shift], |[shift]| shift.like(exponent) - shift)?])
}

fn l2_normalization(b: &mut Builder, n: &Node) -> Result<Value> {
    let ((x, input), output) = (n.centered(b, 0)?, n.output_format()?);
    ensure!(!input.is_16_bit(), "it takes only 8-bit tensors");
    expect_format(output, Format { scale: 1.0 / 128.0, zero_point: input.middle(), ..input })?;
    let (axis, to) = (b.axis(x.value, -1)?, output.activated(n.options::<Activated>()?.activation)?);
    compute(b, [x.value], |[x]| {
        let (fraction, exponent) = inverse_root((x * x).sum(axis));
        if input.dtype == DType::U8 {
            (x << 7).scaled_by(fraction, exponent)
        } else {
            x.scaled_by(fraction, exponent + 7)
        }
        .store(to)
    })
}
