//! Conditions on indices, such as "this tap is inside the image".

use std::fmt;

use super::{Expr, Index};

/// Holds where each of its conditions is 0 or more. Conditions that provably hold are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Guard(Vec<Expr>);

impl Guard {
    pub const ALWAYS: Self = Self(Vec::new());

    pub fn new(conditions: impl IntoIterator<Item = Expr>) -> Self {
        let mut open: Vec<Expr> = conditions.into_iter().filter(|condition| !condition.is_nonnegative()).collect();
        if open.iter().any(|condition| condition.is_negative()) {
            return Self(vec![Expr::constant(-1)]);
        }
        // Of conditions that differ only in their constant, the first in this order is the strongest.
        open.sort();
        open.dedup_by(|weaker, stronger| weaker.terms() == stronger.terms());
        Self(open)
    }

    /// `position < limit`.
    pub fn below(position: Expr, limit: Expr) -> Self {
        Self::new([limit - 1 - position])
    }

    /// `0 <= position < extent` along every axis.
    pub fn inside(position: &[Expr], shape: &[Expr]) -> Self {
        Self::new(position.iter().zip(shape).flat_map(|(&at, &extent)| [at, extent - 1 - at]))
    }

    pub fn conditions(&self) -> &[Expr] {
        &self.0
    }

    pub fn is_always(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_never(&self) -> bool {
        self.0 == [Expr::constant(-1)]
    }

    pub fn and(&self, other: &Self) -> Self {
        Self::new(self.0.iter().chain(&other.0).copied())
    }

    pub fn map(&self, change: impl FnMut(Expr) -> Expr) -> Self {
        Self::new(self.0.iter().copied().map(change))
    }

    /// What is left to test where `known` holds.
    pub fn given(&self, known: &Self) -> Self {
        Self(self.0.iter().copied().filter(|&own| !known.0.iter().any(|fact| fact.is_at_most(own))).collect())
    }

    pub fn mentions(&self, index: Index) -> bool {
        self.0.iter().any(|condition| condition.mentions(index))
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions: Vec<String> = self.0.iter().map(|condition| format!("{condition} >= 0")).collect();
        write!(f, "({})", conditions.join(", "))
    }
}
