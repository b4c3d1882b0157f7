//! TfIdfVectorizer, which counts runs of tokens. The known runs form a tree, which all runs of a text descend at once.

use std::collections::HashMap;

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tensor::Element;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Tensor, bail, ensure, error};

use super::Convert::One;
use super::Table;
use super::ml::position_among;
use super::support::zeros;
use crate::node::Node;

pub const OPERATORS: Table = &[("TfIdfVectorizer", One(vectorize))];

/// Each token of a run takes a search.
const LONGEST_RUN: usize = 64;

/// The node of the empty run. Any other node is the position of the edge that leads to it.
const ROOT: i32 = -1;

#[derive(Default)]
struct Tree {
    /// A token's number is its first position here.
    pool: Vec<i64>,
    /// See [`Self::edge`].
    edges: Vec<i64>,
    /// For each node, the column that counts its run, or `width` if none does.
    columns: Vec<i32>,
    width: usize,
    height: usize,
}

impl Tree {
    fn new(n: &Node) -> Result<Self> {
        ensure!(n.attribute("pool_strings").is_none(), "only integer tokens are supported, not strings");
        let (pool, starts): (Vec<i64>, Vec<usize>) = (n.required("pool_int64s")?, n.required("ngram_counts")?);
        let lengths = n.required::<usize>("min_gram_length")?..=n.required("max_gram_length")?;
        let columns: Vec<usize> = n.required("ngram_indexes")?;
        let width = columns.iter().max().map_or(0, |last| last + 1);
        let (mut tree, mut nodes) = (Self { width, ..Self::default() }, HashMap::new());
        let numbers: HashMap<i64, usize> =
            pool.iter().enumerate().rev().map(|(first, &token)| (token, first)).collect();
        let (ends, mut columns) = (starts.iter().copied().skip(1).chain([pool.len()]), columns.into_iter());
        for (length, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
            let runs = pool.get(start..end).filter(|runs| runs.len().is_multiple_of(length));
            for run in runs.ok_or_else(|| error!("its ngram_counts do not fit its pool"))?.chunks(length) {
                let column = columns.next().ok_or_else(|| error!("it has fewer ngram_indexes than n-grams"))?;
                if lengths.contains(&length) {
                    tree.insert(run.iter().map(|token| numbers[token]), column, &mut nodes);
                    tree.height = length;
                }
            }
        }
        ensure!(tree.height <= LONGEST_RUN, "its n-grams are longer than the limit of {LONGEST_RUN} tokens");
        Ok(Self { pool, ..tree })
    }

    fn edge(parent: i32, token: usize) -> i64 {
        (i64::from(parent) << 32) + token as i64
    }

    fn insert(&mut self, run: impl Iterator<Item = usize>, column: usize, nodes: &mut HashMap<i64, i32>) {
        let node = run.fold(ROOT, |parent, token| {
            *nodes.entry(Self::edge(parent, token)).or_insert_with_key(|&edge| {
                self.edges.push(edge);
                self.columns.push(self.width as i32);
                self.edges.len() as i32 - 1
            })
        });
        self.columns[node as usize] = column as i32;
    }
}

fn vector<T: Element + Send>(elements: Vec<T>) -> Result<Tensor> {
    Tensor::from_vec(vec![elements.len()], elements)
}

fn vectorize(b: &mut Builder, n: &Node) -> Result<Value> {
    let (tree, input) = (Tree::new(n)?, n.input(0)?);
    ensure!(b.dtype(input).is_integer(), "its tokens must be integers, not {}", b.dtype(input));
    let texts = b.with_rank(input, 2)?;
    let texts = b.cast(texts, DType::I64)?;
    let texts = position_among(b, &vector(tree.pool.clone())?, texts)?;
    let counts = count_runs(b, &tree, texts, n.required("max_skip_count")?)?;
    let mut y = match n.required("mode")? {
        "IDF" => b.binary_scalar(Binary::Minimum, counts, 1.0)?,
        "TF" | "TFIDF" => counts,
        other => bail!("its mode, {other:?}, is not supported"),
    };
    let weights = n.get::<Vec<f32>>("weights")?.filter(|weights| !weights.is_empty());
    if let (Some(weights), "IDF" | "TFIDF") = (weights, n.required("mode")?) {
        b.budget.spend_on(&[tree.width])?;
        let weights = by_column(&weights, &n.required::<Vec<usize>>("ngram_indexes")?, tree.width)?;
        let weights = b.constant(weights);
        y = b.mul(y, weights)?;
    }
    if b.rank(input) == 1 { b.squeeze(y, 0) } else { Ok(y) }
}

/// The weights come in the order of the runs.
fn by_column(weights: &[f32], columns: &[usize], width: usize) -> Result<Tensor> {
    ensure!(weights.len() == columns.len(), "it has {} weights for {} n-grams", weights.len(), columns.len());
    let mut placed = vec![0.0; width];
    columns.iter().zip(weights).for_each(|(&column, &weight)| placed[column] = weight);
    let agree = columns.iter().zip(weights).all(|(&column, weight)| placed[column].to_bits() == weight.to_bits());
    ensure!(agree, "its n-grams that share a column have different weights");
    vector(placed)
}

/// From the tokens' numbers, `[texts, length]`, to counts in float32, `[texts, width]`.
fn count_runs(b: &mut Builder, tree: &Tree, texts: Value, most_skipped: usize) -> Result<Value> {
    let (batch, length, known_edges) = (b.dim(texts, 0), b.dim(texts, 1), vector(tree.edges.clone())?);
    // The runs that are not in the tree end at one more node.
    let columns = b.weight(vector([&tree.columns[..], &[tree.width as i32]].concat())?);
    // Runs are `[texts, skips, starts]`. One that passes the end meets an unknown token there.
    let unknown = tree.pool.len() as i32;
    let (texts, end) = (ops::pad_end(b, texts, 1, Expr::ONE, unknown.into())?, b.size(DType::I32, length)?);
    let skips = ops::positions(b, length.maximum(1).minimum(most_skipped + 1), 0, 2)?;
    let (steps, starts) = (b.binary_scalar(Binary::Add, skips, 1.0)?, ops::positions(b, length, 1, 2)?);
    let (mut places, mut nodes) = (starts, b.scalar(ROOT));
    let mut counts = zeros(b, DType::F32, &[batch, (tree.width + 1).into()])?;
    for _ in 0..tree.height {
        let tokens = ops::gather(b, texts, places, 1, 0)?;
        let (parents, tokens) = (b.cast(nodes, DType::I64)?, b.cast(tokens, DType::I64)?);
        let parents = b.binary_scalar(Binary::Mul, parents, Tree::edge(1, 0) as f64)?;
        let edges = b.add(parents, tokens)?;
        nodes = position_among(b, &known_edges, edges)?;

        let hits = ops::gather(b, columns, nodes, 0, 0)?;
        let runs: [Expr; 2] = [batch, b.dim(hits, 1) * length];
        let (hits, ones) = (b.reshape(hits, &runs)?, b.full(&runs, 1f32.into())?);
        counts = ops::scatter_elements(b, counts, hits, ones, 1, Some(ReduceOp::Sum))?;
        let next = b.add(places, steps)?;
        places = b.binary(Binary::Minimum, next, end)?;
    }
    b.slice_axis(counts, 1, Expr::ZERO, tree.width.into())
}
