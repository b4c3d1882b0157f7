//! Support vector machines, as LIBSVM defines them.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::ops::{Loop, Step};
use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Result, ensure};

use super::linear::{affine, products, samples_for};
use super::scores::{Evidence, Transform, class_labels, label};
use super::{constant, matrix, vector};
use crate::node::Node;
use crate::ops::support::{scaled, single};

/// The coupling of probabilities stops after so many sweeps, or at this error over the number of classes.
const MOST_SWEEPS: usize = 100;
const COUPLING_ERROR: f64 = 0.005;
const LEAST_PROBABILITY: f64 = 1e-7;

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

pub fn regressor(b: &mut Builder, n: &Node) -> Result<Value> {
    // ONNX Runtime has no use for it.
    n.ignore(&["post_transform"]);
    let (vectors, rho) = (n.or("n_supports", 0)?, single(&n.required::<Vec<f32>>("rho")?, "rho")?);
    let scores = if vectors == 0 {
        without_vectors(b, n, 1, rho)?
    } else {
        let (kernels, weights) = (kernels(b, n, vectors)?, matrix(b, n, "coefficients", 1)?);
        let sums = products(b, kernels, weights)?;
        b.binary_scalar(Binary::Add, sums, rho.into())?
    };
    if !n.flag("one_class")? {
        return Ok(scores);
    }
    let (is_inside, one) = (b.binary_scalar(Binary::Greater, scores, 0.0)?, b.scalar(1f32));
    ops::where_or(b, is_inside, one, -1.0)
}

pub fn classifier(b: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (labels, transform) = (class_labels(n, "classlabels_ints")?, Transform::of(n)?);
    let (classes, counts) = (labels.len(), n.or::<Vec<usize>>("vectors_per_class", Vec::new())?);
    if counts.iter().all(|&count| count == 0) {
        n.ignore(&["prob_a", "prob_b"]);
        let scores = without_vectors(b, n, classes, single(&n.required::<Vec<f32>>("rho")?, "rho")?)?;
        let class = ops::arg_max(b, scores, 1, false)?;
        return Ok(vec![label(b, labels, class)?, transform.apply(b, scores)?]);
    }
    ensure!(classes > 1 && counts.len() == classes, "it counts vectors for {} of {classes} classes", counts.len());
    b.budget.spend_on(&[classes, classes, classes.max(counts.iter().sum()).div_ceil(2)])?;
    let pairs: Vec<[usize; 2]> = (0..classes).flat_map(|i| (i + 1..classes).map(move |j| [i, j])).collect();
    let margins = margins(b, n, &counts, &pairs)?;
    let class = most_voted(b, margins, &pairs, classes)?;
    let scores = if n.get::<Vec<f32>>("prob_a")?.is_some_and(|slopes| !slopes.is_empty()) {
        let pairwise = pairwise_probabilities(b, n, margins, &pairs, classes)?;
        let probabilities = couple(b, pairwise, classes)?;
        transform.apply(b, probabilities)?
    } else {
        n.ignore(&["prob_b"]);
        let evidence = if transform == Transform::None { Evidence::Margin } else { Evidence::Probability };
        if classes == 2 { transform.apply_to_both(b, margins, evidence)? } else { transform.apply(b, margins)? }
    };
    Ok(vec![label(b, labels, class)?, scores])
}

/// The coefficients then weigh the features themselves.
fn without_vectors(b: &mut Builder, n: &Node, columns: usize, rho: f32) -> Result<Value> {
    n.ignore(&["kernel_type", "kernel_params", "support_vectors"]);
    affine(b, n, columns, vec![rho])
}

/// `[rows, vectors]`: the kernel of each row and each support vector.
fn kernels(b: &mut Builder, n: &Node, count: usize) -> Result<Value> {
    use Kernel::*;
    let kinds = [("LINEAR", Linear), ("POLY", Polynomial), ("RBF", Radial), ("SIGMOID", Sigmoid)];
    let parameters: Vec<f32> = n.or("kernel_params", Vec::new())?;
    ensure!(matches!(parameters.len(), 0 | 3), "its kernel has {} parameters, not 3", parameters.len());
    let [gamma, offset, degree] = [0, 1, 2].map(|at| parameters.get(at).map_or(0.0, |&own| f64::from(own)));
    let vectors = matrix(b, n, "support_vectors", count)?;
    let x = samples_for(b, n, vectors)?;
    let shifted_products = |b: &mut Builder| {
        let products = products(b, x, vectors)?;
        ops::polynomial(b, products, &[gamma, offset])
    };
    match n.choice("kernel_type", &kinds)? {
        Linear => products(b, x, vectors),
        Polynomial => shifted_products(b).and_then(|base| b.binary_scalar(Binary::Pow, base, degree)),
        Sigmoid => shifted_products(b).and_then(|argument| b.unary(Unary::Tanh, argument)),
        Radial => {
            // Expanding the squares would give a matmul, but one that cancels for features far from 0.
            let (x, vectors) = (b.unsqueeze(x, 2)?, b.transpose(vectors, &[1, 0])?);
            let vectors = b.require_constant(vectors)?;
            let vectors = b.constant(vectors);
            let differences = b.sub(x, vectors)?;
            let squares = b.mul(differences, differences)?;
            let distances = b.reduce(ReduceOp::Sum, squares, &[1], false)?;
            let exponents = scaled(b, distances, -gamma)?;
            b.unary(Unary::Exp, exponents)
        }
    }
}

/// `[rows, pairs]`: positive where the first class of a pair wins.
fn margins(b: &mut Builder, n: &Node, counts: &[usize], pairs: &[[usize; 2]]) -> Result<Value> {
    let owners: Vec<usize> = counts.iter().enumerate().flat_map(|(class, &count)| vec![class; count]).collect();
    let (vectors, coefficients) = (owners.len(), n.required::<Vec<f32>>("coefficients")?);
    let needed = (counts.len() - 1) * vectors;
    ensure!(coefficients.len() == needed, "it has {} coefficients, not {needed}", coefficients.len());
    // A vector has a coefficient against each class but its own.
    let weight = |[first, second]: [usize; 2], vector: usize| match owners[vector] {
        owner if owner == first => coefficients[(second - 1) * vectors + vector],
        owner if owner == second => coefficients[first * vectors + vector],
        _ => 0.0,
    };
    let weights = pairs.iter().flat_map(|&pair| (0..vectors).map(move |vector| weight(pair, vector)));
    let (weights, kernels) = (constant(b, &[pairs.len(), vectors], weights.collect())?, kernels(b, n, vectors)?);
    let (sums, rho) = (products(b, kernels, weights)?, by_pair(b, n, "rho", pairs)?);
    b.add(sums, rho)
}

fn by_pair(b: &mut Builder, n: &Node, name: &str, pairs: &[[usize; 2]]) -> Result<Value> {
    let numbers: Vec<f32> = n.required(name)?;
    ensure!(numbers.len() == pairs.len(), "{name:?} has {} numbers for {} pairs", numbers.len(), pairs.len());
    vector(b, numbers)
}

fn most_voted(b: &mut Builder, margins: Value, pairs: &[[usize; 2]], classes: usize) -> Result<Value> {
    let first_wins = b.binary_scalar(Binary::Greater, margins, 0.0)?;
    if classes == 2 {
        return b.not(first_wins);
    }
    // Class `c` is the second of `c` pairs, and has their votes unless the first takes them.
    let change = |class, &[first, second]: &[usize; 2]| f32::from(first == class) - f32::from(second == class);
    let changes = (0..classes).flat_map(|class| pairs.iter().map(move |pair| change(class, pair)));
    let (changes, wins) = (constant(b, &[classes, pairs.len()], changes.collect())?, b.cast(first_wins, DType::F32)?);
    let (gains, by_default) = (products(b, wins, changes)?, vector(b, (0..classes).map(|c| c as f32).collect())?);
    let votes = b.add(gains, by_default)?;
    ops::arg_max(b, votes, 1, false)
}

/// `[classes, classes, rows]`: the probability that one class beats another, by Platt's sigmoid. The diagonal is 0.
fn pairwise_probabilities(
    b: &mut Builder,
    n: &Node,
    margins: Value,
    pairs: &[[usize; 2]],
    classes: usize,
) -> Result<Value> {
    let (slopes, offsets) = (by_pair(b, n, "prob_a", pairs)?, by_pair(b, n, "prob_b", pairs)?);
    let sloped = b.mul(margins, slopes)?;
    let against = b.add(sloped, offsets)?;
    let against = b.unary(Unary::Sigmoid, against)?;
    let against = b.clamp(against, LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY)?;

    let (mut pair_at, mut signs, mut wholes) =
        (vec![0; classes * classes], vec![0f32; classes * classes], vec![0f32; classes * classes]);
    for (pair, &[first, second]) in pairs.iter().enumerate() {
        let (wins, loses) = (first * classes + second, second * classes + first);
        (pair_at[wins], signs[wins], wholes[wins]) = (pair as i32, -1.0, 1.0);
        (pair_at[loses], signs[loses]) = (pair as i32, 1.0);
    }
    let (against, pair_at) = (b.transpose(against, &[1, 0])?, constant(b, &[classes, classes], pair_at)?);
    let (signs, wholes) = (constant(b, &[classes, classes, 1], signs)?, constant(b, &[classes, classes, 1], wholes)?);
    let spread = ops::gather(b, against, pair_at, 0, 0)?;
    let signed = b.mul(spread, signs)?;
    b.add(signed, wholes)
}

/// `[rows, classes]`, by the second method of Wu, Lin and Weng: the `p` of sum 1 with the least `p . Q p`.
///
/// The iteration stops well short of that, so its steps and each row's last sweep are a part of the result.
fn couple(b: &mut Builder, beats: Value, classes: usize) -> Result<Value> {
    let loses = b.transpose(beats, &[1, 0, 2])?;
    let (squares, crossed) = (b.mul(loses, loses)?, b.mul(beats, loses)?);
    let diagonal = b.reduce(ReduceOp::Sum, squares, &[1], false)?;
    // `Q p - p . Q p`, which is 0 at the least.
    let slopes = |b: &mut Builder, p: Value| {
        let (own, others) = (b.mul(diagonal, p)?, b.mul(crossed, p)?);
        let others = b.reduce(ReduceOp::Sum, others, &[1], false)?;
        let product = b.sub(own, others)?;
        let weighted = b.mul(p, product)?;
        let form = b.reduce(ReduceOp::Sum, weighted, &[0], true)?;
        b.sub(product, form)
    };
    let even = b.full(&b.shape(diagonal), (1.0 / classes as f32).into())?;
    let sweeps = Loop { limit: MOST_SWEEPS.into(), carried: &[even], running: None };
    let result = ops::counted_loop(b, &sweeps, |b, _, carried| {
        let errors = slopes(b, carried[0])?;
        let errors = b.unary(Unary::Abs, errors)?;
        let error = b.reduce(ReduceOp::Max, errors, &[0], true)?;
        let goes_on = b.binary_scalar(Binary::GreaterEqual, error, COUPLING_ERROR / classes as f64)?;
        let each_class = Loop { limit: classes.into(), carried, running: None };
        let swept = ops::counted_loop(b, &each_class, |b, class, carried| {
            let slopes = slopes(b, carried[0])?;
            let p = descend(b, carried[0], class, slopes, diagonal)?;
            Ok(Step { carried: vec![p], stacked: Vec::new(), running: None })
        })?;
        let p = b.select(goes_on, swept.carried[0], carried[0])?;
        let running = Some(b.reduce(ReduceOp::Max, goes_on, &[0, 1], false)?);
        Ok(Step { carried: vec![p], stacked: Vec::new(), running })
    })?;
    b.transpose(result.carried[0], &[1, 0])
}

/// Moves one class's probability down its slope, and scales all to a sum of 1 again.
fn descend(b: &mut Builder, p: Value, class: Value, slopes: Value, diagonal: Value) -> Result<Value> {
    let (slope, curvature) = (ops::row(b, slopes, class)?, ops::row(b, diagonal, class)?);
    let (fall, classes) = (b.div(slope, curvature)?, b.dim(p, 0));
    let (all, one) = (ops::positions(b, classes, 0, 2)?, b.scalar(1f32));
    let (is_moved, moved, total) = (b.equal(all, class)?, b.sub(p, fall)?, b.sub(one, fall)?);
    let p = b.select(is_moved, moved, p)?;
    b.div(p, total)
}
