//! Removes divisions from index arithmetic by splitting an index in two.

use std::collections::BTreeSet;

use crate::expr::Atom;
use crate::{Expr, Index};

/// `index` is `outer * inner.extent + inner`.
pub(crate) struct Split {
    pub index: Index,
    pub outer: Index,
    pub inner: Index,
}

impl Split {
    pub fn substitution(&self) -> [(Index, Expr); 1] {
        [(self.index, Expr::from(self.outer) * self.inner.extent + self.inner)]
    }
}

fn index_divisions(expressions: impl IntoIterator<Item = Expr>) -> BTreeSet<(Expr, Expr)> {
    let mut divisions = BTreeSet::new();
    for expression in expressions {
        expression.visit_atoms(&mut |atom| {
            if let Atom::Div(numerator, divisor) = atom
                && !numerator.indices().is_empty()
            {
                divisions.insert((numerator, divisor));
            }
        });
    }
    divisions
}

/// A split of one of the `candidates` that leaves fewer divisions. The new indices take ids from `fresh_id` on.
pub(crate) fn find_split(expressions: &[Expr], candidates: &[Index], fresh_id: u32) -> Option<Split> {
    let divisions = index_divisions(expressions.iter().copied());
    let splits = divisions.iter().flat_map(|&(numerator, divisor)| {
        candidates.iter().filter(move |&&index| numerator.mentions(index)).filter_map(move |&index| {
            let stride = numerator.stride(index)?;
            let inner = divisor.exact_div(stride)?;
            let outer = index.extent.exact_div(inner)?;
            // A divisor is positive, so these two have one sign. An index that runs backwards has no such split.
            let runs_forwards = stride.is_nonnegative() || inner.is_nonnegative();
            let is_proper = inner != Expr::ONE && outer != Expr::ONE && runs_forwards;
            is_proper.then(|| Split {
                index,
                outer: Index::new(fresh_id, outer),
                inner: Index::new(fresh_id + 1, inner),
            })
        })
    });
    splits.into_iter().find(|split| {
        index_divisions(expressions.iter().map(|e| e.with_indices(&split.substitution()))).len() < divisions.len()
    })
}
