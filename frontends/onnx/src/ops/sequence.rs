//! Sequences whose length is known at compile time. Each is only a list of values, and costs nothing at run time.

use std::rc::Rc;

use tosac_middle::tosa::{Builder, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, ensure, error};

use super::Convert::Listed;
use super::Table;
use super::support::single;
use crate::graph::{Importer, Item, Operand};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("ConcatFromSequence", Listed(concat)),
    ("SequenceAt", Listed(at)),
    ("SequenceConstruct", Listed(|_, n| sequence(n.operands_from(0)?))),
    ("SequenceEmpty", Listed(empty)),
    ("SequenceErase", Listed(erase)),
    ("SequenceInsert", Listed(insert)),
    ("SequenceLength", Listed(length)),
    ("SplitToSequence", Listed(split)),
];

/// Each insertion copies the list.
const LONGEST: usize = 4096;

fn checked_length(length: usize) -> Result<usize> {
    ensure!(length <= LONGEST, "it makes a sequence of {length} tensors, but the limit is {LONGEST}");
    Ok(length)
}

fn sequence(tensors: Vec<Operand>) -> Result<Item> {
    checked_length(tensors.len())?;
    Ok(Item::Sequence(tensors.into()))
}

fn first_input(importer: &Importer, n: &Node) -> Result<Rc<[Operand]>> {
    importer.scope.sequence(n.proto.input.first().ok_or_else(|| error!("its input 0 is missing"))?)
}

/// The position that an input gives, or -1, among `places`. A negative one counts back from `length`.
fn position(b: &mut Builder, n: &Node, input: usize, length: usize, places: usize) -> Result<usize> {
    let given = n.optional(input).map(|at| single(&b.require_ints(at)?, "a position")).transpose()?;
    let at = given.map_or(places as i64 - 1, |at| if at < 0 { at + length as i64 } else { at });
    ensure!((0..places as i64).contains(&at), "position {} is outside a sequence of {length}", given.unwrap_or(-1));
    Ok(at as usize)
}

fn empty(_: &mut Importer, n: &Node) -> Result<Item> {
    n.ignore(&["dtype"]);
    sequence(Vec::new())
}

fn at(importer: &mut Importer, n: &Node) -> Result<Item> {
    let (tensors, _) = (first_input(importer, n)?, n.input(1)?);
    Ok(Item::Tensor(tensors[position(&mut importer.builder, n, 1, tensors.len(), tensors.len())?]))
}

fn erase(importer: &mut Importer, n: &Node) -> Result<Item> {
    let mut tensors = first_input(importer, n)?.to_vec();
    tensors.remove(position(&mut importer.builder, n, 1, tensors.len(), tensors.len())?);
    sequence(tensors)
}

fn insert(importer: &mut Importer, n: &Node) -> Result<Item> {
    let mut tensors = first_input(importer, n)?.to_vec();
    tensors.insert(position(&mut importer.builder, n, 2, tensors.len(), tensors.len() + 1)?, n.operand(1)?);
    sequence(tensors)
}

fn length(importer: &mut Importer, n: &Node) -> Result<Item> {
    let length = first_input(importer, n)?.len() as i64;
    Ok(Item::Tensor(Operand { value: importer.builder.scalar(length), dtype: DType::I64 }))
}

fn concat(importer: &mut Importer, n: &Node) -> Result<Item> {
    let (tensors, b) = (first_input(importer, n)?, &mut importer.builder);
    let first = tensors.first().ok_or_else(|| error!("its sequence is empty"))?;
    let (values, stacks): (Vec<_>, _) = (tensors.iter().map(|tensor| tensor.value).collect(), n.flag("new_axis")?);
    let axis = wrap_axis(n.required("axis")?, b.rank(first.value) + usize::from(stacks))?;
    Ok(Item::Tensor(first.with(if stacks { ops::stack(b, &values, axis)? } else { b.concat(&values, axis)? })))
}

fn split(importer: &mut Importer, n: &Node) -> Result<Item> {
    let (b, x, given) = (&mut importer.builder, n.operand(0)?, n.optional(1));
    let (axis, keeps_axis) = (n.axis(b, x.value, 0)?, n.or("keepdims", true)? || given.is_some());
    let sizes: Vec<Expr> = match given {
        Some(sizes) if b.rank(sizes) > 0 => b.require_sizes(sizes)?,
        _ => {
            let size = given.map_or(Ok(1), |size| single(&b.require_ints(size)?, "the size of a part"))?;
            ensure!(size > 0, "the size of a part is {size}");
            let (extent, size) = (b.dim(x.value, axis).fixed("the extent that is split")?, size as usize);
            (0..checked_length(extent.div_ceil(size))?).map(|part| size.min(extent - part * size).into()).collect()
        }
    };
    let parts = ops::split(b, x.value, axis, &sizes)?.into_iter();
    let parts = parts.map(|part| Ok(x.with(if keeps_axis { part } else { b.squeeze(part, axis)? })));
    sequence(parts.collect::<Result<_>>()?)
}
