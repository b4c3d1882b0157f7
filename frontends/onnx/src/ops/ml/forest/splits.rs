//! A forest with one kind of test: whether a column is above a bound. Equalities and sets take several.

use std::collections::HashMap;

use tosac_middle::Result;

use super::{Branch, Forest, TreeNode, Vote};

/// A feature, with its missing values above all numbers, or below them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Column {
    pub feature: usize,
    pub missing_is_low: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Leaf(usize),
    Split(usize),
}

pub struct Split {
    pub column: usize,
    pub bound: f64,
    /// For a column that is at most the bound, and for one above it.
    pub next: [Place; 2],
    height: usize,
}

pub struct Splits {
    /// At least one.
    pub columns: Vec<Column>,
    /// Each comes after those that it leads to.
    pub splits: Vec<Split>,
    pub leaves: Vec<Vec<Vote>>,
    pub roots: Vec<Place>,
}

impl Place {
    pub const NO_VOTES: Self = Self::Leaf(0);

    /// Counts the leaves, and then the splits.
    pub fn number(self, splits: &Splits) -> usize {
        match self {
            Self::Leaf(leaf) => leaf,
            Self::Split(split) => splits.leaves.len() + split,
        }
    }
}

impl Splits {
    pub fn of(forest: &Forest) -> Result<Self> {
        let Forest { nodes, roots, .. } = forest.simplified()?;
        let mut is_reached = vec![false; nodes.len()];
        roots.iter().for_each(|&root| is_reached[root] = true);
        for (at, node) in nodes.iter().enumerate().rev() {
            if let (TreeNode::Branch(branch), true) = (node, is_reached[at]) {
                branch.children.iter().for_each(|&child| is_reached[child] = true);
            }
        }
        let mut own = Self { columns: Vec::new(), splits: Vec::new(), leaves: vec![Vec::new()], roots: Vec::new() };
        let (mut places, mut columns) = (Vec::with_capacity(nodes.len()), HashMap::new());
        for (node, is_reached) in nodes.into_iter().zip(is_reached) {
            places.push(match node {
                _ if !is_reached => Place::NO_VOTES,
                TreeNode::Branch(branch) => own.add(&branch, branch.children.map(|child| places[child]), &mut columns),
                TreeNode::Leaf(votes) => {
                    own.leaves.push(votes);
                    Place::Leaf(own.leaves.len() - 1)
                }
            });
        }
        own.roots = roots.into_iter().map(|root| places[root]).collect();
        own.columns.resize(own.columns.len().max(1), Column::default());
        Ok(own)
    }

    /// The most splits on the way to a leaf.
    pub fn height(&self, place: Place) -> usize {
        if let Place::Split(split) = place { self.splits[split].height } else { 0 }
    }

    /// For each tree, its target, unless it votes for several.
    pub fn only_targets(&self) -> Vec<Option<usize>> {
        const NONE: [usize; 2] = [usize::MAX, 0];
        let span =
            |[low, high]: [usize; 2], [other_low, other_high]: [usize; 2]| [low.min(other_low), high.max(other_high)];
        let of_leaf = |votes: &Vec<Vote>| votes.iter().map(|vote| [vote.target; 2]).fold(NONE, span);
        let mut spans: Vec<[usize; 2]> = self.leaves.iter().map(of_leaf).collect();
        for split in &self.splits {
            spans.push(span(spans[split.next[0].number(self)], spans[split.next[1].number(self)]));
        }
        self.roots
            .iter()
            .map(|root| spans[root.number(self)])
            .map(|[low, high]| (low >= high).then_some(high))
            .collect()
    }

    fn add(&mut self, branch: &Branch, by_outcome: [Place; 2], columns: &mut HashMap<Column, usize>) -> Place {
        let (lowest, mut bounds) = branch.turning_points();
        let highest = lowest ^ (bounds.len() % 2 == 1);
        let missing_is_low = branch.if_missing != highest && branch.if_missing == lowest;
        if branch.if_missing != highest && !missing_is_low {
            bounds.push(f64::INFINITY);
        }
        let column = *columns.entry(Column { feature: branch.feature, missing_is_low }).or_insert_with_key(|&column| {
            self.columns.push(column);
            self.columns.len() - 1
        });
        self.search(column, &bounds, [by_outcome[usize::from(lowest)], by_outcome[usize::from(!lowest)]])
    }

    /// A balanced search among the bounds, between which the two places alternate.
    fn search(&mut self, column: usize, bounds: &[f64], [first, second]: [Place; 2]) -> Place {
        let middle = bounds.len() / 2;
        let Some(&bound) = bounds.get(middle) else { return first };
        let above = if middle.is_multiple_of(2) { [second, first] } else { [first, second] };
        let next = [
            self.search(column, &bounds[..middle], [first, second]),
            self.search(column, &bounds[middle + 1..], above),
        ];
        let height = 1 + self.height(next[0]).max(self.height(next[1]));
        self.splits.push(Split { column, bound, next, height });
        Place::Split(self.splits.len() - 1)
    }
}
