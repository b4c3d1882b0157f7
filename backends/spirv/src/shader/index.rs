//! Index arithmetic in 32 bits.
//!
//! Sums and products may wrap, since that leaves a result which fits unchanged. A value that is divided,
//! compared or widened must itself fit, and what cannot be proved of that is left for the host to check.

use std::collections::{BTreeSet, HashMap};

use rspirv::spirv::{GlslStd450Op, Op, Word};
use tosac_middle::expr::{Atom, Guard};
use tosac_middle::{DType, Expr, Index, Result, error};

use super::module::Module;

#[derive(Default)]
pub(super) struct Indices {
    /// Indices, and the dimensions that the host supplies.
    values: HashMap<Atom, Word>,
    /// Sizes that must not pass `i32::MAX`.
    pub magnitudes: BTreeSet<Expr>,
}

impl Indices {
    pub fn define(&mut self, atom: Atom, value: Word) {
        self.values.insert(atom, value);
    }

    pub fn define_index(&mut self, index: Index, value: Word) {
        self.define(Atom::Index(index), value);
    }

    pub fn require_fit(&mut self, expression: Expr) {
        let fits = |bound: Option<i64>| bound.is_some_and(|bound| i32::try_from(bound).is_ok());
        if !(fits(expression.lower_bound()) && fits(expression.upper_bound())) {
            self.magnitudes.insert(magnitude(expression));
        }
    }

    /// The value as a signed integer.
    pub fn exact(&mut self, module: &mut Module, expression: Expr) -> Result<Word> {
        self.require_fit(expression);
        self.wrapping(module, expression)
    }

    /// The low 32 bits of the value.
    pub fn wrapping(&mut self, module: &mut Module, expression: Expr) -> Result<Word> {
        let mut products = Vec::new();
        for term in expression.terms() {
            let mut factors = Vec::from_iter((term.coefficient != 1).then(|| module.constant(term.coefficient as i32)));
            for &factor in &term.factors {
                factors.push(self.atom(module, factor)?);
            }
            products.extend(join(module, Op::IMul, factors));
        }
        let sum = join(module, Op::IAdd, products);
        Ok(match (sum, expression.constant_term() as i32) {
            (None, constant) => module.constant(constant),
            (Some(sum), 0) => sum,
            (Some(sum), constant) => module.with_constant(Op::IAdd, sum, constant),
        })
    }

    fn atom(&mut self, module: &mut Module, atom: Atom) -> Result<Word> {
        if let Some(&value) = self.values.get(&atom) {
            return Ok(value);
        }
        let (op, a, b) = match atom {
            Atom::Div(a, b) => return self.floor_divide(module, a, b),
            Atom::Min(a, b) => (GlslStd450Op::SMin, a, b),
            Atom::Max(a, b) => (GlslStd450Op::SMax, a, b),
            Atom::Symbol(_) | Atom::Index(_) | Atom::Broadcast(..) => {
                return Err(error!("{} has no value in this kernel", Expr::from(atom)));
            }
        };
        let operands = [self.exact(module, a)?, self.exact(module, b)?];
        Ok(module.glsl(op, DType::I32, operands))
    }

    fn floor_divide(&mut self, module: &mut Module, a: Expr, b: Expr) -> Result<Word> {
        let (numerator, divisor) = (self.exact(module, a)?, self.exact(module, b)?);
        let divide = |module: &mut Module, divisor| {
            if a.is_nonnegative() {
                return module.op(Op::UDiv, DType::I32, [numerator, divisor]);
            }
            // For a negative n, floor(n / d) is !(!n / d).
            let sign = module.with_constant(Op::ShiftRightArithmetic, numerator, 31);
            let folded = module.op(Op::BitwiseXor, DType::I32, [numerator, sign]);
            let quotient = module.op(Op::UDiv, DType::I32, [folded, divisor]);
            module.op(Op::BitwiseXor, DType::I32, [quotient, sign])
        };
        if Expr::ONE.is_at_most(b) {
            return Ok(divide(module, divisor));
        }
        let (zero, one) = (module.constant(0), module.constant(1));
        let is_zero = module.op(Op::IEqual, DType::Bool, [divisor, zero]);
        let nonzero = module.select(DType::I32, is_zero, one, divisor);
        let quotient = divide(module, nonzero);
        Ok(module.select(DType::I32, is_zero, zero, quotient))
    }

    pub fn test(&mut self, module: &mut Module, guard: &Guard) -> Result<Word> {
        let mut all = None;
        for &condition in guard.conditions() {
            let operands = [self.exact(module, condition)?, module.constant(0)];
            let holds = module.op(Op::SGreaterThanEqual, DType::Bool, operands);
            all = Some(all.map_or(holds, |all| module.op(Op::LogicalAnd, DType::Bool, [all, holds])));
        }
        Ok(all.unwrap_or_else(|| module.constant(true)))
    }
}

/// Starts with the operands that change least often, so that their part leaves the loops.
fn join(module: &mut Module, op: Op, mut operands: Vec<Word>) -> Option<Word> {
    operands.sort_by_key(|&operand| module.depth(operand));
    operands.into_iter().reduce(|a, b| module.hoisted(op, [a, b]))
}

/// Adds the largest parts of an expression that mention no index. The host works those out, in 64 bits.
pub(super) fn collect_dimensions(expression: Expr, dimensions: &mut BTreeSet<Atom>) {
    for atom in expression.atoms() {
        match atom {
            _ if Expr::from(atom).indices().is_empty() => drop(dimensions.insert(atom)),
            Atom::Div(a, b) | Atom::Min(a, b) | Atom::Max(a, b) => {
                collect_dimensions(a, dimensions);
                collect_dimensions(b, dimensions);
            }
            Atom::Symbol(_) | Atom::Index(_) | Atom::Broadcast(..) => {}
        }
    }
}

/// A bound on the absolute value that mentions no index.
pub(super) fn magnitude(expression: Expr) -> Expr {
    if expression.indices().is_empty() {
        return expression.maximum(-expression);
    }
    let of_atom = |atom: Atom| match atom {
        Atom::Index(index) => magnitude(index.extent),
        Atom::Symbol(_) | Atom::Broadcast(..) => magnitude(atom.into()),
        Atom::Div(a, b) if b.indices().is_empty() => magnitude(a) / b + 1,
        Atom::Div(a, _) => magnitude(a),
        Atom::Min(a, b) if a.is_nonnegative() && b.is_nonnegative() => magnitude(a).minimum(magnitude(b)),
        Atom::Min(a, b) | Atom::Max(a, b) => magnitude(a).maximum(magnitude(b)),
    };
    // Terms of opposite signs cannot add up, where each is known to keep its sign.
    let constant = Expr::from(expression.constant_term());
    let (mut above, mut below) = (constant.maximum(0), (-constant).maximum(0));
    for term in expression.terms() {
        let size = term.factors.iter().map(|&atom| of_atom(atom)).product::<Expr>() * term.coefficient.saturating_abs();
        if !Expr::from(term).is_at_most(0) {
            above = above + size;
        }
        if !Expr::from(term).is_nonnegative() {
            below = below + size;
        }
    }
    above.maximum(below)
}

#[cfg(test)]
mod tests {
    use tosac_middle::Symbol;

    use super::*;

    #[test]
    fn a_magnitude_bounds_every_value_without_multiplying_a_remainder_out() {
        let n = Symbol::new("n", 1, None);
        let index = Index::new(0, Expr::from(n) * 7);
        let at = Expr::from(index);
        for expression in [at % n, (at - 9) / 4 - at * n, (at * 3 - 20).minimum(n), at * at - n] {
            for size in 1..9 {
                let sizes = HashMap::from([(n, size)]);
                let bound = magnitude(expression).evaluate(&sizes).unwrap();
                for position in 0..7 * size {
                    let value = expression.with_indices(&[(index, position.into())]).evaluate(&sizes).unwrap();
                    assert!(value.abs() <= bound, "{expression} is {value}, past {bound}");
                }
            }
        }
        assert!(magnitude(at % n).evaluate(&HashMap::from([(n, 100_000)])).unwrap() <= 800_000);
    }
}
