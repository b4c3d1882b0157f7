//! Elementwise operators. Each gives only its scalar body; broadcasting is done once for all.

use super::Lowering;
use crate::linalg::{BodyBuilder, Mask, Node, NodeId, OpKind, TensorId, identity_map};
use crate::scalar::{BinaryOp, CompareOp, UnaryOp};
use crate::tosa::{Binary, Op, ScoreStep, Unary};
use crate::{DType, Expr, Result, Scalar, TensorType, bail, ensure};

impl Lowering {
    pub(super) fn elementwise(&mut self, op: &Op, operands: &[TensorId], ty: &TensorType) -> Result<TensorId> {
        let mut body = BodyBuilder::default();
        let elements = self.broadcast(&mut body, operands, &ty.shape);
        let result = scalar_body(&mut body, op, &elements)?;
        Ok(self.push_one(OpKind::Generic(body.finish(result)), ty))
    }

    /// The mask of attention whose scores have this shape.
    pub(super) fn mask(&mut self, steps: &[ScoreStep], operands: &[TensorId], shape: &[Expr]) -> Result<Mask> {
        let (score, mut body) =
            (self.tensor(TensorType { dtype: DType::F32, shape: Vec::new() }), BodyBuilder::default());
        let (product, others) = (self.read(&mut body, score, Vec::new()), self.broadcast(&mut body, operands, shape));
        let masked =
            ScoreStep::apply_all(steps, product, &others, |op, elements| scalar_body(&mut body, &op, elements))?;
        Ok(Mask { score, body: body.finish(masked) })
    }

    /// The operands' elements at the iterators of `shape`.
    fn broadcast(&self, body: &mut BodyBuilder, operands: &[TensorId], shape: &[Expr]) -> Vec<NodeId> {
        let element = |&operand: &TensorId| {
            let axes = identity_map(shape).into_iter().zip(self.shape(operand));
            self.read(
                body,
                operand,
                axes.map(|(at, extent)| if extent == Expr::ONE { Expr::ZERO } else { at }).collect(),
            )
        };
        operands.iter().map(element).collect()
    }
}

fn scalar_body(body: &mut BodyBuilder, op: &Op, elements: &[NodeId]) -> Result<NodeId> {
    match (op, elements) {
        (&Op::Unary(op), &[x]) => unary(body, op, x),
        (&Op::Binary(op), &[a, b]) => binary(body, op, a, b),
        (Op::Select, &[condition, if_true, if_false]) => Ok(body.select(condition, if_true, if_false)),
        (&Op::Clamp { min, max }, &[x]) => Ok(clamp(body, x, min, max)),
        (&Op::Cast(dtype), &[x]) => Ok(cast(body, x, dtype.carrier())),
        (&Op::Bitcast(dtype), &[x]) => Ok(body.node(Node::Bitcast(x), dtype)),
        _ => bail!("{op:?} has no scalar body for {} operands", elements.len()),
    }
}

fn number(body: &mut BodyBuilder, like: NodeId, value: i64) -> NodeId {
    body.constant(Scalar::from_i64(body.dtype(like), value))
}

fn unary(body: &mut BodyBuilder, op: Unary, x: NodeId) -> Result<NodeId> {
    let dtype = body.dtype(x);
    Ok(match op {
        Unary::Clz => {
            ensure!(dtype == DType::I32, "clz is computed only in i32, not in {dtype}");
            body.unary(UnaryOp::Clz, x)
        }
        Unary::Abs if dtype.is_unsigned() => x,
        Unary::Negate => body.unary(UnaryOp::Neg, x),
        Unary::Round => body.unary(UnaryOp::RoundEven, x),
        Unary::BitwiseNot | Unary::LogicalNot => {
            let all_ones = number(body, x, -1);
            body.binary(BinaryOp::Xor, x, all_ones)
        }
        Unary::Reciprocal | Unary::Rsqrt => {
            let divisor = if op == Unary::Rsqrt { body.unary(UnaryOp::Sqrt, x) } else { x };
            let one = number(body, x, 1);
            body.binary(BinaryOp::Div, one, divisor)
        }
        _ => match UnaryOp::from_name(op.name()) {
            Some(namesake) => body.unary(namesake, x),
            None => bail!("{op} has no scalar body"),
        },
    })
}

fn binary(body: &mut BodyBuilder, op: Binary, a: NodeId, b: NodeId) -> Result<NodeId> {
    Ok(match op {
        Binary::Add => body.binary(BinaryOp::Add, a, b),
        Binary::Sub => body.binary(BinaryOp::Sub, a, b),
        Binary::Mul => body.binary(BinaryOp::Mul, a, b),
        Binary::MulQ31 => body.binary(BinaryOp::MulQ31, a, b),
        Binary::Divide => body.binary(BinaryOp::Div, a, b),
        Binary::BitwiseAnd | Binary::LogicalAnd => body.binary(BinaryOp::And, a, b),
        Binary::BitwiseOr | Binary::LogicalOr => body.binary(BinaryOp::Or, a, b),
        Binary::BitwiseXor | Binary::LogicalXor => body.binary(BinaryOp::Xor, a, b),
        Binary::Equal => body.compare(CompareOp::Equal, a, b),
        Binary::Greater => body.compare(CompareOp::Less, b, a),
        Binary::GreaterEqual => body.compare(CompareOp::LessEqual, b, a),
        Binary::Maximum => extreme(body, BinaryOp::Max, a, b),
        Binary::Minimum => extreme(body, BinaryOp::Min, a, b),
        Binary::IntDiv => integer_quotient(body, a, b),
        Binary::ArithmeticRightShift | Binary::LogicalLeftShift | Binary::LogicalRightShift => shift(body, op, a, b),
        Binary::Pow => body.binary(BinaryOp::Pow, a, b),
        Binary::Fmod => body.binary(BinaryOp::Fmod, a, b),
        Binary::Atan2 => body.binary(BinaryOp::Atan2, a, b),
    })
}

/// A minimum or maximum that is NaN if either operand is.
fn extreme(body: &mut BodyBuilder, op: BinaryOp, a: NodeId, b: NodeId) -> NodeId {
    let plain = body.binary(op, a, b);
    if !body.dtype(a).is_float() {
        return plain;
    }
    let is_nan = body.compare(CompareOp::NotEqual, a, a);
    body.select(is_nan, a, plain)
}

pub(super) fn clamp(body: &mut BodyBuilder, mut x: NodeId, min: Scalar, max: Scalar) -> NodeId {
    let dtype = body.dtype(x);
    for (op, bound, none) in [(BinaryOp::Max, min, Scalar::lowest(dtype)), (BinaryOp::Min, max, Scalar::highest(dtype))]
    {
        if bound != none {
            let bound = body.constant(bound);
            x = body.binary(op, bound, x);
        }
    }
    x
}

/// Keeps the hardware from the two divisions that trap: by 0, and of the lowest value by -1.
fn integer_quotient(body: &mut BodyBuilder, a: NodeId, b: NodeId) -> NodeId {
    let (zero, one) = (number(body, a, 0), number(body, a, 1));
    let mut special = vec![(body.compare(CompareOp::Equal, b, zero), zero)];
    if body.dtype(a).is_signed() {
        let minus_one = number(body, a, -1);
        special.push((body.compare(CompareOp::Equal, b, minus_one), body.unary(UnaryOp::Neg, a)));
    }
    let divisor = special.iter().fold(b, |divisor, &(applies, _)| body.select(applies, one, divisor));
    let quotient = body.binary(BinaryOp::Div, a, divisor);
    special.iter().fold(quotient, |quotient, &(applies, result)| body.select(applies, result, quotient))
}

fn shift(body: &mut BodyBuilder, op: Binary, a: NodeId, amount: NodeId) -> NodeId {
    let dtype = body.dtype(a);
    let (unsigned, keeps_sign) = (dtype.unsigned(), op == Binary::ArithmeticRightShift && dtype.is_signed());
    let working = if keeps_sign { dtype } else { unsigned };

    let amount = body.convert(amount, unsigned);
    let widest = number(body, amount, i64::from(dtype.bits()) - 1);
    let limited = body.binary(BinaryOp::Min, amount, widest);
    let (a, limited) = (body.convert(a, working), body.convert(limited, working));
    let direction = if op == Binary::LogicalLeftShift { BinaryOp::ShiftLeft } else { BinaryOp::ShiftRight };
    let mut shifted = body.binary(direction, a, limited);
    if !keeps_sign {
        let (fits, zero) = (body.compare(CompareOp::LessEqual, amount, widest), number(body, shifted, 0));
        shifted = body.select(fits, shifted, zero);
    }
    body.convert(shifted, dtype)
}

fn cast(body: &mut BodyBuilder, mut x: NodeId, to: DType) -> NodeId {
    if body.dtype(x) != to && (body.dtype(x).is_half() || to.is_half()) {
        // A half type converts only to and from f32.
        x = body.convert(x, DType::F32);
    }
    let from = body.dtype(x);
    if !(from.is_float() && to.is_integer()) {
        return body.convert(x, to);
    }
    let (lowest, highest) = (Scalar::lowest(to), Scalar::highest(to));
    if to.bits() <= 16 {
        // The float holds both ends. A NaN becomes the lower one, which is 0 only for an unsigned type.
        if to.is_signed() {
            let (is_number, zero) = (body.compare(CompareOp::Equal, x, x), number(body, x, 0));
            x = body.select(is_number, x, zero);
        }
        for (op, end) in [(BinaryOp::Max, lowest), (BinaryOp::Min, highest)] {
            let end = number(body, x, end.to_i64());
            x = body.binary(op, x, end);
        }
        let rounded = body.unary(UnaryOp::RoundEven, x);
        return body.convert(rounded, to);
    }
    let rounded = body.unary(UnaryOp::RoundEven, x);
    // Both ends are 0 or a power of two, so the float holds them exactly.
    let floor = body.constant(Scalar::from_f64(from, lowest.to_f64()));
    let ceiling = body.constant(Scalar::from_f64(from, (highest.to_i128() + 1) as f64));
    let (fits, zero) = (body.compare(CompareOp::Less, rounded, ceiling), number(body, x, 0));
    let raised = body.binary(BinaryOp::Max, floor, rounded);
    let convertible = body.select(fits, raised, zero);
    let converted = body.convert(convertible, to);
    let (overflows, highest) = (body.compare(CompareOp::LessEqual, ceiling, rounded), body.constant(highest));
    body.select(overflows, highest, converted)
}
