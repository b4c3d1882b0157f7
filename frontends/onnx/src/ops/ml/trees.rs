//! Reads the attributes of the three operators for tree ensembles.

use std::collections::{HashMap, HashSet};

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Result, Scalar, bail, ensure, error};

use super::forest::{Branch, Comparison, Forest, TreeNode, Vote};
use super::scores::{Evidence, TRANSFORMS, Transform, class_labels, label};
use super::{samples, tensor_attribute, vector};
use crate::graph::{Importer, Operand};
use crate::node::Node;

/// In the order in which `TreeEnsemble` numbers them.
const MODES: [(&str, Comparison); 7] = [
    ("BRANCH_LEQ", Comparison::AtMost),
    ("BRANCH_LT", Comparison::Below),
    ("BRANCH_GTE", Comparison::AtLeast),
    ("BRANCH_GT", Comparison::Above),
    ("BRANCH_EQ", Comparison::Among),
    ("BRANCH_NEQ", Comparison::Outside),
    ("BRANCH_MEMBER", Comparison::Among),
];
const MEMBERSHIP: usize = 6;

/// Sums of equal votes differ by their order of addition. Those that are relatively this close count as a tie.
const TIE: f64 = 1e-6;

#[derive(Clone, Copy)]
enum Aggregate {
    Average,
    Total(ReduceOp),
}

const SUM: Aggregate = Aggregate::Total(ReduceOp::Sum);
const MIN: Aggregate = Aggregate::Total(ReduceOp::Min);
const MAX: Aggregate = Aggregate::Total(ReduceOp::Max);

impl Aggregate {
    fn of(self, b: &mut Builder, n: &Node, forest: &Forest, dtype: DType) -> Result<Value> {
        let x = samples(b, n)?;
        match self {
            Self::Total(op) => forest.totals(b, x, op, dtype),
            Self::Average => {
                let sums = forest.totals(b, x, ReduceOp::Sum, dtype)?;
                b.binary_scalar(Binary::Divide, sums, forest.roots.len() as f64)
            }
        }
    }
}

pub fn ensemble<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let (forest, x) = (numbered_forest(importer, n)?, n.operand(0)?);
    ensure!(x.dtype.is_float(), "it takes floats, not {}", x.dtype);
    let b = &mut importer.builder;
    let aggregate = numbered(n, "aggregate_function", 1, &[Aggregate::Average, SUM, MIN, MAX])?;
    let scores = aggregate.of(b, n, &forest, b.dtype(x.value))?;
    Ok(vec![x.with(numbered(n, "post_transform", 0, &TRANSFORMS)?.1.apply(b, scores)?)])
}

pub fn regressor<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let forest = listed_forest(importer, n, "target", n.required("n_targets")?)?;
    let (base, b) = (reals(importer, n, "base_values")?, &mut importer.builder);
    let aggregates = [("SUM", SUM), ("AVERAGE", Aggregate::Average), ("MIN", MIN), ("MAX", MAX)];
    let scores = n.choice("aggregate_function", &aggregates)?.of(b, n, &forest, DType::F32)?;
    let scores = plus_base(b, scores, &base, forest.targets)?;
    let scores = Transform::of(n)?.apply(b, scores)?;
    Ok(vec![Operand::widen(b, scores)?])
}

pub fn classifier<'a>(importer: &mut Importer<'a>, n: &Node<'a>) -> Result<Vec<Operand>> {
    let (labels, transform) = (class_labels(n, "classlabels_int64s")?, Transform::of(n)?);
    let mut forest = listed_forest(importer, n, "class", labels.len())?;
    let (mut base, b) = (reals(importer, n, "base_values")?, &mut importer.builder);
    let are_shares = forest.votes().all(|vote| vote.weight >= 0.0);
    let voted: HashSet<usize> = forest.votes().map(|vote| vote.target).collect();
    let (class, scores) = if labels.len() == 2 && voted.len() < 2 {
        // Exporters list the one score of two classes under the first, though it speaks for the second.
        let column = voted.into_iter().next().unwrap_or(0);
        let is_alone = column == 0 && base.len() < 2;
        forest.targets = if is_alone { 1 } else { 2 };
        // A class without votes has no base either.
        let own_base = base.get(column).copied().unwrap_or(0.0);
        let base: Vec<f64> = (0..forest.targets).map(|class| if class == column { own_base } else { 0.0 }).collect();
        let scores = SUM.of(b, n, &forest, DType::F32)?;
        let scores = plus_base(b, scores, &base, forest.targets)?;
        let score = ops::entry(b, scores, 1, column)?;
        let class = b.binary_scalar(Binary::Greater, score, if are_shares { 0.5 + TIE / 2.0 } else { 0.0 })?;
        let evidence = if are_shares { Evidence::Probability } else { Evidence::Margin };
        (class, if is_alone { transform.apply_to_both(b, scores, evidence)? } else { transform.apply(b, scores)? })
    } else {
        if labels.len() == 2 && base.len() == 1 {
            base.push(0.0);
        }
        let scores = SUM.of(b, n, &forest, DType::F32)?;
        let scores = plus_base(b, scores, &base, forest.targets)?;
        let ranked = if are_shares && base.is_empty() { with_ties(b, scores)? } else { scores };
        (ops::arg_max(b, ranked, 1, false)?, transform.apply(b, scores)?)
    };
    [label(b, labels, class)?, scores].into_iter().map(|result| Operand::widen(b, result)).collect()
}

/// Makes the scores that tie with a row's greatest equal. None is negative.
fn with_ties(b: &mut Builder, scores: Value) -> Result<Value> {
    let greatest = b.reduce(ReduceOp::Max, scores, &[1], true)?;
    let ceiling = b.binary_scalar(Binary::Mul, greatest, 1.0 - TIE)?;
    b.minimum(scores, ceiling)
}

fn plus_base(b: &mut Builder, scores: Value, base: &[f64], targets: usize) -> Result<Value> {
    ensure!(base.is_empty() || base.len() == targets, "it has {} base values for {targets} scores", base.len());
    if base.iter().all(|&value| value == 0.0) {
        return Ok(scores);
    }
    let base = vector(b, base.iter().map(|&value| value as f32).collect())?;
    b.add(scores, base)
}

/// The forest of opsets 1 to 3, where a tree's and a node's id name each node. `kind` starts the names of the votes.
fn listed_forest<'a>(importer: &Importer<'a>, n: &Node<'a>, kind: &str, targets: usize) -> Result<Forest> {
    n.ignore(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
    let modes: Vec<&str> = n.required("nodes_modes")?;
    let count = modes.len();
    let [trees, ids, features, if_true, if_false] = ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"]
        .map(|name| integers(n, &format!("nodes_{name}"), count));
    let (trees, ids, features, children) = (trees?, ids?, features?, [if_false?, if_true?]);
    let values = of_length(reals(importer, n, "nodes_values")?, "nodes_values", count)?;
    let if_missing = missing_goes_true(n, count)?;

    let (mut positions, mut roots, mut rooted) = (HashMap::new(), Vec::new(), HashSet::new());
    for (position, (&tree, &id)) in trees.iter().zip(&ids).enumerate() {
        ensure!(positions.insert((tree, id), position).is_none(), "tree {tree} has two nodes {id}");
        roots.extend(rooted.insert(tree).then_some(position));
    }
    let find = |tree, id| positions.get(&(tree, id)).copied().ok_or_else(|| error!("tree {tree} has no node {id}"));
    let node = |at: usize| {
        let Some(&(_, comparison)) = MODES.iter().find(|(name, _)| *name == modes[at]) else {
            ensure!(modes[at] == "LEAF", "a node has the mode {:?}, which is not supported", modes[at]);
            return Ok(TreeNode::Leaf(Vec::new()));
        };
        let children = [find(trees[at], children[0][at])?, find(trees[at], children[1][at])?];
        let feature = index(features[at], "feature", i32::MAX as usize)?;
        Ok(TreeNode::Branch(Branch::new(feature, comparison, vec![values[at]], if_missing[at], children)))
    };
    let mut nodes = (0..count).map(node).collect::<Result<Vec<_>>>()?;

    let weights = reals(importer, n, &format!("{kind}_weights"))?;
    let [trees, ids, voted] =
        ["treeids", "nodeids", "ids"].map(|name| integers(n, &format!("{kind}_{name}"), weights.len()));
    for (((tree, id), target), weight) in trees?.into_iter().zip(ids?).zip(voted?).zip(weights) {
        // Old exporters give weights to branches too, which count for nothing.
        if let TreeNode::Leaf(votes) = &mut nodes[find(tree, id)?] {
            votes.push(Vote { target: index(target, kind, targets)?, weight });
        }
    }
    Ok(Forest { nodes, roots, targets })
}

/// The forest of opset 5, which numbers its branches and its leaves.
fn numbered_forest<'a>(importer: &Importer<'a>, n: &Node<'a>) -> Result<Forest> {
    n.ignore(&["nodes_hitrates"]);
    let numbers = |name: &str| -> Result<Vec<f64>> {
        let tensor = tensor_attribute(importer, n, name)?;
        Ok(tensor.iter().flat_map(|tensor| tensor.scalars().map(Scalar::to_f64)).collect())
    };
    let (modes, weights, targets) = (numbers("nodes_modes")?, numbers("leaf_weights")?, n.required("n_targets")?);
    let (branches, leaves) = (modes.len(), weights.len());
    let splits = of_length(numbers("nodes_splits")?, "nodes_splits", branches)?;
    let (features, if_missing) = (integers(n, "nodes_featureids", branches)?, missing_goes_true(n, branches)?);
    let side = |side: &str| -> Result<Vec<usize>> {
        let ids = integers(n, &format!("nodes_{side}nodeids"), branches)?;
        let child = |(id, is_leaf)| match is_leaf {
            0 => index(id, "node", branches),
            _ => Ok(branches + index(id, "leaf", leaves)?),
        };
        ids.into_iter().zip(integers(n, &format!("nodes_{side}leafs"), branches)?).map(child).collect()
    };
    let (if_false, if_true, members) = (side("false")?, side("true")?, numbers("membership_values")?);

    let (mut nodes, mut sets) = (Vec::new(), members.split(|member| member.is_nan()));
    for at in 0..branches {
        let mode = index(modes[at] as i64, "mode", MODES.len())?;
        let values = match (mode == MEMBERSHIP).then(|| sets.next()) {
            None => vec![splits[at]],
            Some(Some(set)) => set.to_vec(),
            Some(None) => bail!("its membership_values have no set for node {at}"),
        };
        let (feature, children) = (index(features[at], "feature", i32::MAX as usize)?, [if_false[at], if_true[at]]);
        nodes.push(TreeNode::Branch(Branch::new(feature, MODES[mode].1, values, if_missing[at], children)));
    }
    for (target, weight) in integers(n, "leaf_targetids", leaves)?.into_iter().zip(weights) {
        nodes.push(TreeNode::Leaf(vec![Vote { target: index(target, "target", targets)?, weight }]));
    }
    let roots = n.required::<Vec<i64>>("tree_roots")?.into_iter().map(|root| index(root, "node", branches));
    Ok(Forest { nodes, roots: roots.collect::<Result<_>>()?, targets })
}

fn missing_goes_true(n: &Node, count: usize) -> Result<Vec<bool>> {
    const NAME: &str = "nodes_missing_value_tracks_true";
    let flags = n.get::<Vec<i64>>(NAME)?.filter(|flags| !flags.is_empty()).unwrap_or_else(|| vec![0; count]);
    Ok(of_length(flags, NAME, count)?.into_iter().map(|flag| flag != 0).collect())
}

/// A list of floats, or the tensor that opset 3 allows in its place.
fn reals<'a>(importer: &Importer<'a>, n: &Node<'a>, name: &str) -> Result<Vec<f64>> {
    let listed: Vec<f32> = n.or(name, Vec::new())?;
    match tensor_attribute(importer, n, &format!("{name}_as_tensor"))? {
        Some(tensor) if listed.is_empty() => Ok(tensor.scalars().map(Scalar::to_f64).collect()),
        Some(_) => bail!("it gives {name:?} both as a list and as a tensor"),
        None => Ok(listed.into_iter().map(f64::from).collect()),
    }
}

fn integers(n: &Node, name: &str, count: usize) -> Result<Vec<i64>> {
    of_length(n.or(name, Vec::new())?, name, count)
}

fn of_length<T>(list: Vec<T>, name: &str, count: usize) -> Result<Vec<T>> {
    ensure!(list.len() == count, "its attribute {name:?} has {} entries, not {count}", list.len());
    Ok(list)
}

fn index(number: i64, what: &str, count: usize) -> Result<usize> {
    usize::try_from(number).ok().filter(|&index| index < count).ok_or_else(|| error!("there is no {what} {number}"))
}

/// The meaning of an attribute that numbers its choices.
fn numbered<T: Copy>(n: &Node, name: &str, default: i64, choices: &[T]) -> Result<T> {
    Ok(choices[index(n.or(name, default)?, name, choices.len())?])
}
