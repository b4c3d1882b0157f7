//! Which trees are evaluated together.

use super::splits::{Place, Splits};

pub struct Groups {
    /// Each from its lowest tree to its highest: a turn lasts as long as its deepest walk, so like trees share one.
    groups: Vec<Vec<Place>>,
    /// Whether there is a group for each target, which votes only for that, as in boosting. Otherwise there is one.
    pub is_by_target: bool,
}

/// The trees as `[turns, groups, trees]`, filled up with leaves that have no votes.
pub struct Arrangement {
    pub roots: Vec<Place>,
    pub turns: usize,
}

impl Groups {
    pub fn of(splits: &Splits, targets: usize) -> Self {
        let by_target = Self::by_target(splits, targets);
        let is_by_target = by_target.is_some();
        let mut groups = by_target.unwrap_or_else(|| vec![splits.roots.clone()]);
        groups.iter_mut().for_each(|group| group.sort_by_key(|&root| splits.height(root)));
        Self { groups, is_by_target }
    }

    /// A turn has a tree of each group, even if those are more than `at_once`.
    pub fn in_turns(&self, at_once: usize) -> Arrangement {
        let longest = self.groups.iter().map(Vec::len).max().unwrap_or(1);
        let turns = longest.div_ceil((at_once / self.groups.len()).max(1));
        let trees = longest.div_ceil(turns);
        let mut roots = Vec::new();
        for turn in 0..turns {
            for group in &self.groups {
                let root = |at: usize| group.get(at).copied().unwrap_or(Place::NO_VOTES);
                roots.extend((turn * trees..(turn + 1) * trees).map(root));
            }
        }
        Arrangement { roots, turns }
    }

    /// The trees of each target, if each tree has one, and filling up at most doubles them.
    fn by_target(splits: &Splits, targets: usize) -> Option<Vec<Vec<Place>>> {
        if targets > 2 * splits.roots.len() {
            return None;
        }
        let mut groups = vec![Vec::new(); targets];
        for (&root, target) in splits.roots.iter().zip(splits.only_targets()) {
            groups[target?].push(root);
        }
        groups.iter().all(|group| group.len() * targets <= 2 * splits.roots.len()).then_some(groups)
    }
}
