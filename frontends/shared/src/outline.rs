//! What can be said of a model file whether it can be imported or not.

use std::collections::{BTreeMap, HashMap};

use tosac_middle::tosa::DeclaredDim;
use tosac_middle::{DType, Error, Result};

/// A model as its file states it.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub inputs: Vec<StatedTensor>,
    pub outputs: Vec<StatedTensor>,
    /// How many nodes there are of each kind. A subgraph or a function counts once.
    pub operators: BTreeMap<String, usize>,
    /// How many elements of each type the constants have.
    pub parameters: BTreeMap<String, u64>,
}

#[derive(Clone, Debug)]
pub struct StatedTensor {
    pub name: String,
    /// `None` if it is not stated, or not supported.
    pub dtype: Option<DType>,
    pub shape: Option<Vec<DeclaredDim>>,
}

impl Outline {
    pub fn add_operator(&mut self, kind: String) {
        *self.operators.entry(kind).or_default() += 1;
    }

    pub fn add_constant(&mut self, dtype: Option<DType>, extents: impl IntoIterator<Item = impl Into<i64>>) {
        let elements = extents.into_iter().map(|extent| extent.into().max(0) as u64).fold(1, u64::saturating_mul);
        let all = self.parameters.entry(dtype.map_or("other".into(), |dtype| dtype.to_string())).or_default();
        *all = all.saturating_add(elements);
    }
}

/// All that a frontend refuses, where an import stops at the first.
///
/// After a refused node the frontend goes on with a stand-in for each result whose type the file states.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    /// Each cause in the words of its first refusal, and how many more there were.
    found: Vec<(Error, usize)>,
    by_cause: HashMap<String, usize>,
    /// Nodes that were not tried, since they read a result that has no stand-in.
    pub unchecked_nodes: usize,
}

impl Obstacles {
    /// The value, or else its refusal is noted.
    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|refusal| self.add(refusal)).ok()
    }

    pub fn add(&mut self, refusal: Error) {
        let cause = refusal.reason();
        match self.by_cause.get(cause) {
            Some(&position) => self.found[position].1 += 1,
            None => {
                self.by_cause.insert(cause.into(), self.found.len());
                self.found.push((refusal, 0));
            }
        }
    }

    /// One for each cause.
    pub fn messages(&self) -> Vec<String> {
        let message = |(refusal, more): &(Error, usize)| match more {
            0 => refusal.to_string(),
            _ => format!("{refusal} (and {more} more with this cause)"),
        };
        self.found.iter().map(message).collect()
    }

    /// Wider integers may decide a shape, and their readers would be refused only because a stand-in has no value.
    pub fn can_stand_in(dtype: DType) -> bool {
        !dtype.is_code() && (dtype.is_float() || dtype.bits() <= 16)
    }
}
