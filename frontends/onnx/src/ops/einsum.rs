//! Einsum, as a matrix product for each pair of operands from left to right.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Value, ops};
use tosac_middle::{Expr, Result, ensure, error};

use super::Convert::One;
use super::Table;
use crate::node::Node;

pub const OPERATORS: Table = &[("Einsum", One(einsum))];

/// Each product looks at all the terms that are left.
const MOST_TERMS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under an ellipsis, counted from its end.
    Hidden(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

fn einsum(b: &mut Builder, n: &Node) -> Result<Value> {
    let (equation, inputs) = (n.required::<&str>("equation")?.replace(' ', ""), n.inputs()?);
    let (left, right) =
        equation.split_once("->").map_or((equation.as_str(), None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == inputs.len(), "its equation does not have {} terms", inputs.len());
    ensure!(inputs.len() <= MOST_TERMS, "it has {} terms, but the limit is {MOST_TERMS}", inputs.len());
    let mut terms = Vec::new();
    for (text, value) in left.split(',').zip(inputs) {
        let labels = parse(text, (b.rank(value) + "...".len()).saturating_sub(text.len()))?;
        ensure!(labels.len() == b.rank(value), "{text:?} does not fit {}", b.ty(value));
        terms.push(Term { value, labels });
    }
    let output = output_labels(&terms, right)?;

    let mut result = terms.remove(0).diagonal(b)?;
    while !terms.is_empty() {
        let next = terms.remove(0).diagonal(b)?;
        let needed: Vec<Label> = terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
        result = contract(b, result, next, &needed)?;
    }
    result.summed(b, &output)?.ordered(b, &output)
}

/// An ellipsis stands for `hidden` axes.
fn parse(text: &str, hidden: usize) -> Result<Vec<Label>> {
    let letters = |part: &str| {
        let letter = |c: char| c.is_ascii_alphabetic().then_some(Label::Letter(c));
        part.chars()
            .map(letter)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| error!("{text:?} is not a term of an equation"))
    };
    let Some((before, after)) = text.split_once("...") else { return letters(text) };
    let hidden = (0..hidden).rev().map(|from_end| Label::Hidden(std::cmp::Reverse(from_end))).collect();
    Ok([letters(before)?, hidden, letters(after)?].concat())
}

/// Without a right side: the hidden axes, and then each letter that appears once, in order.
fn output_labels(terms: &[Term], right: Option<&str>) -> Result<Vec<Label>> {
    let all: Vec<Label> = terms.iter().flat_map(|term| term.labels.iter().copied()).collect();
    let mut implied = all.clone();
    implied.sort();
    implied.dedup();
    let is_hidden = |label: &Label| matches!(label, Label::Hidden(_));
    implied.retain(|label| is_hidden(label) || all.iter().filter(|other| *other == label).count() == 1);
    right.map_or(Ok(implied.clone()), |right| parse(right, implied.iter().filter(|label| is_hidden(label)).count()))
}

impl Term {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// The tensor with its axes in the order of these labels.
    fn ordered(&self, b: &mut Builder, labels: &[Label]) -> Result<Value> {
        let order = labels.iter().map(|&label| self.axis(label)).collect::<Option<Vec<_>>>();
        b.transpose(self.value, &order.ok_or_else(|| error!("its output has a letter that no input has"))?)
    }

    fn extents(&self, b: &Builder, labels: &[Label]) -> Vec<Expr> {
        labels.iter().filter_map(|&label| Some(b.dim(self.value, self.axis(label)?))).collect()
    }

    /// Leaves one axis for each label that repeats.
    fn diagonal(mut self, b: &mut Builder) -> Result<Self> {
        while let Some(second) = (0..self.labels.len()).find(|&axis| self.axis(self.labels[axis]) != Some(axis)) {
            let label = self.labels.remove(second);
            let first = self.axis(label).expect("the label repeats");
            let size =
                b.require_equal(b.dim(self.value, first), b.dim(self.value, second), "the axes of a diagonal")?;
            let adjacent = b.move_axis(self.value, second, first)?;
            let mut shape = b.shape(adjacent);
            shape.splice(first..first + 2, [size * size]);
            let (flat, steps) = (b.reshape(adjacent, &shape)?, b.iota(size)?);
            let stride = b.size(b.dtype(steps), size + 1)?;
            let positions = b.mul(steps, stride)?;
            self.value = ops::gather(b, flat, positions, first, 0)?;
        }
        Ok(self)
    }

    /// Sums over the labels that are not listed.
    fn summed(mut self, b: &mut Builder, kept: &[Label]) -> Result<Self> {
        let axes: Vec<usize> = (0..self.labels.len()).filter(|&axis| !kept.contains(&self.labels[axis])).collect();
        self.labels.retain(|label| kept.contains(label));
        Ok(Self { value: b.reduce(ReduceOp::Sum, self.value, &axes, false)?, ..self })
    }

    /// A batch of matrices. `inner` is what the summed labels broadcast to.
    fn matrices(&self, b: &mut Builder, [batch, own, summed]: [&[Label]; 3], inner: &[Expr]) -> Result<Value> {
        let (batch_extents, own_extents) = (self.extents(b, batch), self.extents(b, own));
        let ordered = self.ordered(b, &[batch, own, summed].concat())?;
        let whole = b.broadcast_to(ordered, &[&batch_extents, &own_extents, inner].concat())?;
        let matrix = [&own_extents, inner].map(|extents| extents.iter().copied().product());
        b.reshape(whole, &[batch_extents.as_slice(), &matrix].concat())
    }
}

fn contract(b: &mut Builder, left: Term, right: Term, needed: &[Label]) -> Result<Term> {
    let left = left.summed(b, &[needed, &right.labels].concat())?;
    let right = right.summed(b, &[needed, &left.labels].concat())?;
    let (shared, rows): (Vec<Label>, Vec<Label>) = left.labels.iter().partition(|label| right.labels.contains(label));
    let (batch, summed): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
    let columns: Vec<Label> = right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

    let inner = b.broadcast_shapes(&left.extents(b, &summed), &right.extents(b, &summed))?;
    let first = left.matrices(b, [&batch, &rows, &summed], &inner)?;
    let second = right.matrices(b, [&batch, &columns, &summed], &inner)?;
    let second = b.move_axis(second, batch.len(), batch.len() + 1)?;
    let product = ops::matmul(b, first, second)?;
    let shape = [&b.shape(product)[..batch.len()], &left.extents(b, &rows), &right.extents(b, &columns)].concat();
    Ok(Term { value: b.reshape(product, &shape)?, labels: [batch, rows, columns].concat() })
}
