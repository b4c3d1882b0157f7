//! Follows a loop's counters, to know from sizes alone how many turns it takes, and the sizes that it would read.

use std::collections::{HashMap, HashSet};

use crate::linalg::{Block, Body, Function, Node, NodeId, Op, OpKind, TensorId};
use crate::scalar::{BinaryOp, CompareOp};
use crate::{DType, Expr, Index, Scalar, Symbol};

/// More turns than an `i32` counts. A larger constant is not followed, which keeps sums far from overflow.
const ENDLESS: i64 = 1 << 40;
/// A value is followed through this many nodes at most.
const MOST_VISITS: usize = 256;

/// Counts from 0.
fn turn() -> Index {
    Index::new(0, ENDLESS)
}

/// A tensor of one element, or a node of its body.
#[derive(Clone, Copy)]
enum Source<'a> {
    Constant(Scalar),
    /// A position among the loop's values.
    Carried(usize),
    Node(&'a Body, NodeId),
}

pub(super) struct Counting<'a> {
    function: &'a Function,
    producers: &'a HashMap<TensorId, &'a Op>,
    initial: &'a [TensorId],
    carried: &'a [TensorId],
    test: &'a Block,
    body: &'a Block,
    /// The sizes that differ from turn to turn.
    changing: HashSet<Symbol>,
    /// The carried flags whose next values are being followed.
    within: Vec<usize>,
    visits: usize,
}

impl<'a> Counting<'a> {
    pub fn new(
        function: &'a Function,
        producers: &'a HashMap<TensorId, &'a Op>,
        [initial, carried]: [&'a [TensorId]; 2],
        [test, body]: [&'a Block; 2],
    ) -> Self {
        let resized = function.changed_sizes(carried, &body.results).into_keys();
        let changing = resized.chain([test, body].into_iter().flat_map(|own| function.defined_sizes(own))).collect();
        Self { function, producers, initial, carried, test, body, changing, within: Vec::new(), visits: 0 }
    }

    /// Known if the condition only compares counters, and the test can report no fault.
    pub fn turns(&mut self) -> Option<Expr> {
        let is_pure = self.test.ops.iter().all(|op| match &op.kind {
            OpKind::Generic(body) => body.loads().all(|(_, load)| load.lookups.is_empty()),
            other => matches!(other, OpKind::Constant(_)),
        });
        self.visits = 0;
        let condition = self.tensor(self.test.results[0]).filter(|_| is_pure)?;
        self.first_failure(condition).filter(|turns| !Expr::from(ENDLESS).is_at_most(*turns))
    }

    /// The sizes that the body reads from its counters: each with a symbol for the turn, and its value by that.
    pub fn sizes(&mut self) -> Vec<(Symbol, Symbol, Expr)> {
        let counted = self.body.ops.iter().filter_map(|op| {
            let OpKind::ReadSize { symbol, count } = op.kind else { return None };
            self.visits = 0;
            let (count, counter) = (self.tensor(count)?, Symbol::new(&format!("{} (turn)", symbol.name()), 0, None));
            Some((symbol, counter, self.integer(count)?.with_indices(&[(turn(), counter.into())])))
        });
        counted.collect()
    }

    fn tensor(&mut self, tensor: TensorId) -> Option<Source<'a>> {
        if self.function.ty(tensor).elements() != Expr::ONE {
            return None;
        }
        if let Some(position) = self.carried.iter().position(|&own| own == tensor) {
            return Some(Source::Carried(position));
        }
        match &self.producers.get(&tensor)?.kind {
            OpKind::Constant(value) => Some(Source::Constant(value.at(0))),
            OpKind::Generic(body) => self.node(body, body.root()),
            _ => None,
        }
    }

    /// Looks through loads, and through conversions that lose nothing.
    fn node(&mut self, body: &'a Body, id: NodeId) -> Option<Source<'a>> {
        self.visits += 1;
        match *body.node(id) {
            _ if self.visits > MOST_VISITS => None,
            Node::Const(value) => Some(Source::Constant(value)),
            Node::Load(ref load) if load.is_plain() => self.tensor(load.source),
            Node::Convert(from)
                if matches!(
                    (body.dtype(from), body.dtype(id)),
                    (DType::Bool, DType::I32) | (DType::I32, DType::I64)
                ) =>
            {
                self.node(body, from)
            }
            _ => Some(Source::Node(body, id)),
        }
    }

    /// The first turn, counted from 0, at whose start a flag is false.
    fn first_failure(&mut self, flag: Source<'a>) -> Option<Expr> {
        let (body, id) = match flag {
            Source::Constant(value) => return Some(if value.bits() == 0 { Expr::ZERO } else { ENDLESS.into() }),
            // A flag that is made of itself does not fail before its other parts.
            Source::Carried(position) if self.within.contains(&position) => return Some(ENDLESS.into()),
            Source::Carried(position) => {
                let (first, next) = (self.tensor(self.initial[position])?, self.tensor(self.body.results[position])?);
                let starts = self.first_failure(first)?.minimum(1);
                self.within.push(position);
                let later = self.first_failure(next)?;
                self.within.pop();
                return Some(starts * (later + 1));
            }
            Source::Node(body, id) => (body, id),
        };
        match *body.node(id) {
            Node::Binary(BinaryOp::And, a, b) if body.dtype(id) == DType::Bool => {
                let (a, b) = (self.node(body, a)?, self.node(body, b)?);
                Some(self.first_failure(a)?.minimum(self.first_failure(b)?))
            }
            Node::Test(ref guard) => guard.conditions().iter().try_fold(Expr::from(ENDLESS), |first, &condition| {
                Some(first.minimum(first_negative(self.steady(condition)?)?))
            }),
            Node::Convert(count) if body.dtype(id) == DType::Bool => {
                first_negative(self.operand(body, count).filter(|count| count.is_nonnegative())? - 1)
            }
            Node::Compare(op @ (CompareOp::Less | CompareOp::LessEqual), low, high) => {
                let (low, high) = (self.operand(body, low)?, self.operand(body, high)?);
                first_negative(high - low - i64::from(op == CompareOp::Less))
            }
            _ => None,
        }
    }

    fn operand(&mut self, body: &'a Body, id: NodeId) -> Option<Expr> {
        let source = self.node(body, id).filter(|_| matches!(body.dtype(id), DType::I32 | DType::I64))?;
        self.integer(source)
    }

    /// In terms of the [`turn`].
    fn integer(&mut self, integer: Source<'a>) -> Option<Expr> {
        let (body, id) = match integer {
            Source::Constant(value) => return (value.to_i128().abs() < ENDLESS.into()).then(|| value.to_i64().into()),
            Source::Carried(position) => {
                let (first, next) = (self.tensor(self.initial[position])?, self.tensor(self.body.results[position])?);
                return Some(self.integer(first)? + Expr::from(turn()) * self.increase(next, position)?);
            }
            Source::Node(body, id) => (body, id),
        };
        match *body.node(id) {
            Node::FromIndex(size) => self.steady(size),
            // A kernel holds each size in 32 bits.
            Node::Convert(wide) => self.operand(body, wide).filter(|value| {
                let fits = |bound: Option<i64>| bound.is_some_and(|bound| i32::try_from(bound).is_ok());
                matches!(body.node(wide), Node::FromIndex(_))
                    || (fits(value.lower_bound()) && fits(value.upper_bound()))
            }),
            Node::Binary(op, a, b) => {
                let (a, b) = (self.operand(body, a)?, self.operand(body, b)?);
                match op {
                    BinaryOp::Add | BinaryOp::Sub => Some(a + b * sign_of(op)),
                    BinaryOp::Min => Some(a.minimum(b)),
                    BinaryOp::Max => Some(a.maximum(b)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The constant by which an integer exceeds the carried value at a position.
    fn increase(&mut self, integer: Source<'a>, position: usize) -> Option<i64> {
        let Source::Node(body, id) = integer else {
            return matches!(integer, Source::Carried(own) if own == position).then_some(0);
        };
        let Node::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) = *body.node(id) else { return None };
        let (counter, step) = match (self.node(body, a)?, self.node(body, b)?) {
            (counter, Source::Constant(step)) => (counter, step),
            (Source::Constant(step), counter) if op == BinaryOp::Add => (counter, step),
            _ => return None,
        };
        Some(self.increase(counter, position)? + i64::from(i16::try_from(step.to_i128()).ok()?) * sign_of(op))
    }

    fn steady(&self, size: Expr) -> Option<Expr> {
        (size.indices().is_empty() && !size.mentions_any(&self.changing)).then_some(size)
    }
}

fn sign_of(op: BinaryOp) -> i64 {
    if op == BinaryOp::Sub { -1 } else { 1 }
}

/// The first turn at which a value is below 0. `None` for one that rises, and so ends only as it wraps.
fn first_negative(value: Expr) -> Option<Expr> {
    let start = value.with_indices(&[(turn(), Expr::ZERO)]);
    match value.stride(turn())?.as_constant()? {
        0 => Some((start + 1).maximum(0).minimum(1) * ENDLESS),
        step @ ..0 => Some((start / -step + 1).maximum(0)),
        _ => None,
    }
}
