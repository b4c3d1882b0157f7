//! The choices among schedules that timing on a device can settle.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

/// A problem that several schedules solve.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunable {
    /// Names the problem, and is the same in every model that has it.
    pub key: String,
    /// The names of the schedules, with the cost model's choice first.
    pub candidates: Vec<String>,
    /// Each place where the program solves it, as positions among its dispatches in program order.
    pub dispatches: Vec<Range<usize>>,
}

#[derive(Default)]
pub(super) struct Tunables(BTreeMap<String, Tunable>);

impl Tunables {
    pub fn record(&mut self, key: String, candidates: &[impl Display], dispatches: Range<usize>) {
        let first = |key: &String| Tunable {
            key: key.clone(),
            candidates: candidates.iter().map(ToString::to_string).collect(),
            dispatches: Vec::new(),
        };
        self.0.entry(key).or_insert_with_key(first).dispatches.push(dispatches);
    }

    pub fn into_list(self) -> Vec<Tunable> {
        self.0.into_values().collect()
    }
}
