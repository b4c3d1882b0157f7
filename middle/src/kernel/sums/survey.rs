//! Finds the running sums of a loop: float variables that its body only adds to.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::Expr;
use crate::kernel::{Inst, Stmt, Type, Value, Variable};
use crate::scalar::BinaryOp;

/// For each sum, the most terms that are added to it one after another. `u64::MAX` stands for no bound.
type Terms = BTreeMap<Variable, u64>;

pub(super) struct RunningSums {
    /// Of one pass of the loop.
    pub terms: Terms,
    /// Whether the terms are products of two factors, as in a matmul, and not elements or their squares.
    pub has_products: bool,
    /// The values that are a sum so far, each with the terms that were added since its variable was read.
    partial: HashMap<Value, (Variable, u64)>,
    /// Variables that are also used in other ways.
    others: HashSet<Variable>,
}

impl RunningSums {
    pub fn of(body: &[Stmt], variables: &[Type]) -> Self {
        let mut sums =
            Self { terms: Terms::new(), has_products: false, partial: HashMap::new(), others: HashSet::new() };
        let mut terms = sums.block(body, variables);
        terms.retain(|variable, _| !sums.others.contains(variable));
        Self { terms, ..sums }
    }

    /// The variable whose sum so far the value is.
    pub fn variable_of(&self, value: Value) -> Option<Variable> {
        self.partial.get(&value).map(|&(variable, _)| variable)
    }

    fn block(&mut self, block: &[Stmt], variables: &[Type]) -> Terms {
        let mut terms = Terms::new();
        let mut add = |more: Terms, times: u64| {
            for (variable, count) in more {
                let total = terms.entry(variable).or_default();
                *total = total.saturating_add(count.saturating_mul(times));
            }
        };
        for stmt in block {
            match *stmt {
                Stmt::Let(value, Inst::Get(variable)) if variables[variable.position()].dtype.is_float() => {
                    self.partial.insert(value, (variable, 0));
                }
                Stmt::Let(value, ref inst) => match self.continued(inst) {
                    Some(partial) => drop(self.partial.insert(value, partial)),
                    None => self.rule_out(&inst.operands()),
                },
                Stmt::Set(variable, value) => match self.partial.get(&value) {
                    Some(&(own, count)) if own == variable => add([(variable, count)].into(), 1),
                    _ => {
                        self.others.insert(variable);
                        self.rule_out(&[value]);
                    }
                },
                Stmt::For { index, start, end, ref body } => {
                    add(self.block(body, variables), most_passes(end - start, index.extent))
                }
                Stmt::If { ref then_body, ref else_body, .. } => {
                    [then_body, else_body].into_iter().for_each(|body| add(self.block(body, variables), 1))
                }
                // A scan stores each sum so far, which stays a running sum.
                _ => {}
            }
        }
        terms
    }

    /// The sum that an instruction carries on, if it does.
    fn continued(&mut self, inst: &Inst) -> Option<(Variable, u64)> {
        let operands: Vec<_> = inst.operands().iter().map(|operand| self.partial.get(operand).copied()).collect();
        match (inst, &operands[..]) {
            (Inst::Binary(BinaryOp::Add, ..), &([Some((sum, count)), None] | [None, Some((sum, count))])) => {
                Some((sum, count + 1))
            }
            (Inst::Fma(left, right, _), &[None, None, Some((sum, count))]) => {
                self.has_products |= left != right;
                Some((sum, count + 1))
            }
            (Inst::Select(..), &[None, Some(a), Some(b)]) if a.0 == b.0 => Some(a.max(b)),
            _ => None,
        }
    }

    fn rule_out(&mut self, values: &[Value]) {
        self.others.extend(values.iter().filter_map(|value| Some(self.partial.get(value)?.0)));
    }
}

/// A bound on the `passes` of a loop whose index has this `extent`.
pub(super) fn most_passes(passes: Expr, extent: Expr) -> u64 {
    [passes, extent].into_iter().filter_map(Expr::upper_bound).min().map_or(u64::MAX, |most| most.max(0) as u64)
}
