//! The nodes of trees as a file has them, and their simplest form.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use tosac_middle::{Result, ensure};

use super::Forest;

/// Chains of equalities are joined into sets of up to this size, which keeps the time for it linear.
const LARGEST_JOINED_SET: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TreeNode {
    Branch(Branch),
    Leaf(Vec<Vote>),
}

#[derive(Clone, Copy)]
pub struct Vote {
    pub target: usize,
    pub weight: f64,
}

/// Of a feature with a branch's value, or for the last two with any of its values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Comparison {
    AtMost,
    Below,
    AtLeast,
    Above,
    Among,
    Outside,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Branch {
    pub feature: usize,
    comparison: Comparison,
    /// The bits of each `f64`. None is a NaN.
    values: Vec<u64>,
    /// The outcome for a NaN.
    pub if_missing: bool,
    /// By outcome: for false, and for true.
    pub children: [usize; 2],
}

impl PartialEq for Vote {
    fn eq(&self, other: &Self) -> bool {
        (self.target, self.weight.to_bits()) == (other.target, other.weight.to_bits())
    }
}

impl Eq for Vote {}

impl Hash for Vote {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.target, self.weight.to_bits()).hash(state);
    }
}

impl Branch {
    pub fn new(
        feature: usize,
        comparison: Comparison,
        values: Vec<f64>,
        if_missing: bool,
        children: [usize; 2],
    ) -> Self {
        let values = values.into_iter().filter(|value| !value.is_nan()).map(|value| (value + 0.0).to_bits()).collect();
        Self { feature, comparison, values, if_missing: if_missing || comparison == Comparison::Outside, children }
    }

    /// The outcome for the lowest numbers, and the ascending bounds above each of which it turns.
    pub fn turning_points(&self) -> (bool, Vec<f64>) {
        use Comparison::*;
        let mut values: Vec<f64> = self.values.iter().copied().map(f64::from_bits).collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        let mut lowest =
            self.comparison == Outside || (matches!(self.comparison, AtMost | Below) && !values.is_empty());
        let mut bounds = Vec::new();
        for value in values {
            if !matches!(self.comparison, AtMost | Above) {
                // No number is below this one.
                if value == f64::NEG_INFINITY { lowest = !lowest } else { bounds.push(value.next_down()) }
            }
            bounds.extend((!matches!(self.comparison, Below | AtLeast)).then_some(value));
        }
        (lowest, bounds)
    }

    /// Exporters spell a set of categories as a chain of equalities that all lead to the same subtree.
    fn joined_with(&self, next: &TreeNode) -> Option<Self> {
        let TreeNode::Branch(next) = next else { return None };
        let is_chain = [self, next].iter().all(|own| own.comparison == Comparison::Among)
            && (self.feature, self.children[1]) == (next.feature, next.children[1])
            && self.values.len() + next.values.len() <= LARGEST_JOINED_SET;
        is_chain.then(|| Self {
            values: [&self.values[..], &next.values].concat(),
            if_missing: self.if_missing || next.if_missing,
            ..next.clone()
        })
    }
}

impl Forest {
    /// The same forest, in which equal subtrees are one, and children come before their parents.
    pub(super) fn simplified(&self) -> Result<Self> {
        let (mut nodes, mut known) = (Vec::<TreeNode>::new(), HashMap::new());
        let (mut renamed, mut is_entered) = (vec![None; self.nodes.len()], vec![false; self.nodes.len()]);
        let mut path = Vec::new();
        for &root in &self.roots {
            path.extend(renamed[root].is_none().then_some(root));
            while let Some(&at) = path.last() {
                is_entered[at] = true;
                let mut node = self.nodes[at].clone();
                if let TreeNode::Branch(branch) = &mut node {
                    if let Some(&child) = branch.children.iter().find(|&&child| renamed[child].is_none()) {
                        ensure!(!is_entered[child], "a node of a tree leads back to itself");
                        path.push(child);
                        continue;
                    }
                    branch.children = branch.children.map(|child| renamed[child].unwrap_or_default());
                    if let Some(joined) = branch.joined_with(&nodes[branch.children[0]]) {
                        *branch = joined;
                    }
                }
                renamed[at] = Some(match &node {
                    TreeNode::Branch(Branch { children: [one, other], .. }) if one == other => *one,
                    _ => *known.entry(node).or_insert_with_key(|node| {
                        nodes.push(node.clone());
                        nodes.len() - 1
                    }),
                });
                path.pop();
            }
        }
        Ok(Self { nodes, roots: self.roots.iter().filter_map(|&root| renamed[root]).collect(), targets: self.targets })
    }
}
