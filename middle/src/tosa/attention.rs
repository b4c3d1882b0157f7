//! The attributes of [`super::Composite::Attention`].

use super::{Binary, Op, Unary};
use crate::{Expr, Result, named_enum};

/// Whether the composite takes heads of this size, whose scratch a kernel can keep on its stack.
pub(super) fn is_small_head(size: Expr) -> bool {
    size.as_usize().is_some_and(|size| (1..=512).contains(&size))
}

named_enum! {
    /// An elementwise operator on attention's scores. Each only rises or only falls with the score, so its results at
    /// two scores bound all those between.
    ScoreStep {
        Add = "add",
        Subtract = "sub",
        Multiply = "mul",
        Divide = "divide",
        Maximum = "maximum",
        Minimum = "minimum",
        Tanh = "tanh",
        /// `select(condition, score, fill)`.
        Keep = "keep",
        /// `select(condition, fill, score)`.
        Hide = "hide",
    }
}

named_enum! {
    /// What becomes of a row whose softmax is NaN.
    NanRows {
        Keep = "keep",
        /// Its weights are zeros if all its scores are minus infinity.
        ZeroIfMasked = "zero_if_masked",
        /// Its weights are zeros whatever the cause.
        Zero = "zero",
    }
}

impl ScoreStep {
    /// The operator, and which of its operands the score is.
    pub fn operator(self) -> (Op, usize) {
        match self {
            Self::Add => (Op::Binary(Binary::Add), 0),
            Self::Subtract => (Op::Binary(Binary::Sub), 0),
            Self::Multiply => (Op::Binary(Binary::Mul), 0),
            Self::Divide => (Op::Binary(Binary::Divide), 0),
            Self::Maximum => (Op::Binary(Binary::Maximum), 0),
            Self::Minimum => (Op::Binary(Binary::Minimum), 0),
            Self::Tanh => (Op::Unary(Unary::Tanh), 0),
            Self::Keep => (Op::Select, 1),
            Self::Hide => (Op::Select, 2),
        }
    }

    /// For each operand besides the score, whether it is a condition and not a number.
    pub fn conditions(self) -> &'static [bool] {
        match self {
            Self::Tanh => &[],
            Self::Keep | Self::Hide => &[true, false],
            _ => &[false],
        }
    }

    /// Takes a score through the steps. `others` are their other operands in order, and `apply` computes an operator.
    pub fn apply_all<T: Copy>(
        steps: &[Self],
        score: T,
        others: &[T],
        mut apply: impl FnMut(Op, &[T]) -> Result<T>,
    ) -> Result<T> {
        let mut others = others.iter().copied();
        steps.iter().try_fold(score, |score, step| {
            let (op, position) = step.operator();
            let mut operands: Vec<T> = others.by_ref().take(step.conditions().len()).collect();
            operands.insert(position.min(operands.len()), score);
            apply(op, &operands)
        })
    }
}
