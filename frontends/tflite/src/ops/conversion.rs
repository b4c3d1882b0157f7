//! Operators that change how a number is held.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Unary, Value};
use tosac_middle::{DType, Expr, Result, ensure};

use super::Lowering::One;
use super::Table;
use crate::file::options::FakeQuant;
use crate::node::Node;

pub const OPERATORS: Table = &[("BITCAST", One(bitcast)), ("FAKE_QUANT", One(fake_quant))];

/// Between widths, a last axis holds the parts of the wider element, lowest first.
fn bitcast(b: &mut Builder, n: &Node) -> Result<Value> {
    let (from, to) = (n.input_info(0)?.dtype()?, n.output_dtype(0)?);
    let is_plain = |dtype| !matches!(dtype, DType::Bool | DType::F16 | DType::BF16);
    ensure!(is_plain(from) && is_plain(to), "it is not supported from {from} to {to}");
    let mut bits = b.bitcast(n.input(0)?, from.unsigned())?;
    let (narrow, wide) = if from.bits() < to.bits() { (from, to) } else { (to, from) };
    let parts = wide.bytes() / narrow.bytes();
    let offsets = (0..parts).map(|part| Expr::from(part * 8 * narrow.bytes())).collect();
    let offsets = b.sizes(wide.unsigned(), vec![parts], offsets)?;
    if from.bits() > to.bits() {
        bits = b.unsqueeze(bits, b.rank(bits))?;
        bits = b.binary(Binary::LogicalRightShift, bits, offsets)?;
    } else if from.bits() < to.bits() {
        let last = b.axis(bits, -1)?;
        b.require_equal(b.dim(bits, last), parts.into(), "its last axis and the parts of an element")?;
        bits = b.cast(bits, to.unsigned())?;
        bits = b.binary(Binary::LogicalLeftShift, bits, offsets)?;
        bits = b.reduce(ReduceOp::Sum, bits, &[last], false)?;
    }
    let bits = b.cast(bits, to.unsigned())?;
    b.bitcast(bits, to)
}

/// Rounds to the nearest of evenly spaced levels, with ties upwards. The range is moved so that 0 is a level.
fn fake_quant(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: FakeQuant = n.options()?;
    ensure!(!o.narrow_range, "a narrow range is not supported");
    ensure!((1..=16).contains(&o.bits) && o.min < o.max, "it has {} bits from {} to {}", o.bits, o.min, o.max);
    let highest = ((1 << o.bits) - 1) as f32;
    let step = (o.max - o.min) / highest;
    let zero = (-o.min / step).clamp(0.0, highest).round();
    let (low, high) = (f64::from(-zero * step), f64::from((highest - zero) * step));

    let x = b.clamp(n.float(b, 0)?, low, high)?;
    let x = b.binary_scalar(Binary::Sub, x, low)?;
    let level = b.binary_scalar(Binary::Mul, x, step.recip().into())?;
    let level = round_half_up(b, level)?;
    let x = b.binary_scalar(Binary::Mul, level, step.into())?;
    b.binary_scalar(Binary::Add, x, low)
}

/// For an `f32` that is not negative.
pub fn round_half_up(b: &mut Builder, x: Value) -> Result<Value> {
    // With a whole half added, the number just below a half would round up too.
    let raised = b.binary_scalar(Binary::Add, x, 0.5f32.next_down().into())?;
    b.unary(Unary::Floor, raised)
}
