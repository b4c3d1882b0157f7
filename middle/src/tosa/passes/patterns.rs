//! Questions about how a value was computed.

use crate::tosa::{Binary, Builder, Op, Unary, Value};

impl Builder {
    /// The operator and operands that give a value, unless it comes from control flow or is an input.
    pub(in crate::tosa) fn parts(&self, value: Value) -> Option<(Op, Vec<Value>)> {
        let node = self.producer(value).filter(|node| node.op.regions().is_empty())?;
        Some((node.op.clone(), node.inputs.clone()))
    }

    pub(super) fn operands_of<const N: usize>(&self, op: &Op, value: Value) -> Option<[Value; N]> {
        self.producer(value).filter(|node| node.op == *op)?.inputs[..].try_into().ok()
    }

    pub(super) fn argument_of(&self, op: Unary, value: Value) -> Option<Value> {
        self.operands_of(&Op::Unary(op), value).map(|[argument]| argument)
    }

    /// The operands of a commutative operator in both orders, or nothing.
    pub(super) fn either_order(&self, op: Binary, value: Value) -> Vec<[Value; 2]> {
        self.operands_of(&Op::Binary(op), value).map_or(Vec::new(), |[a, b]| vec![[a, b], [b, a]])
    }

    pub(super) fn number(&self, value: Value) -> Option<f64> {
        self.as_scalar(value).map(|scalar| scalar.to_f64())
    }

    /// The other operand and the number, if a commutative operator has a number that broadcasts nothing.
    pub(super) fn with_number(&self, op: Binary, value: Value) -> Option<(Value, f64)> {
        let mut orders = self.either_order(op, value).into_iter().filter(|&[x, _]| self.ty(x) == self.ty(value));
        orders.find_map(|[x, number]| Some((x, self.number(number)?)))
    }

    /// `(x, factor)`, if the value is `x` multiplied or divided by a number.
    pub(super) fn scaled(&self, value: Value) -> Option<(Value, f64)> {
        match self.operands_of(&Op::Binary(Binary::Divide), value) {
            Some([x, divisor]) if self.ty(x) == self.ty(value) => Some((x, self.number(divisor)?.recip())),
            _ => self.with_number(Binary::Mul, value),
        }
    }

    pub(super) fn before_reshape(&self, value: Value) -> Value {
        self.producer(value).filter(|node| matches!(node.op, Op::Reshape { .. })).map_or(value, |node| node.inputs[0])
    }
}
