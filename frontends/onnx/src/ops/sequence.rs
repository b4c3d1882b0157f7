//! Sequences. One whose length and positions are known is only a list of values, and costs nothing at run time.

use tosac_middle::tosa::{Binary, Builder, Ragged, Value, ops, wrap_axis};
use tosac_middle::{DType, Expr, Result, bail, ensure, error};

use super::Convert::Listed;
use super::Table;
use super::support::require_size;
use crate::graph::{Importer, Item, Operand};
use crate::node::Node;

pub const OPERATORS: Table = &[
    ("ConcatFromSequence", Listed(|i, n| tensor(concat(i, n)))),
    ("SequenceAt", Listed(|i, n| tensor(at(i, n)))),
    ("SequenceConstruct", Listed(|_, n| sequence(n.operands_from(0).and_then(Sequence::list)))),
    ("SequenceEmpty", Listed(|_, n| sequence(empty(n)))),
    ("SequenceErase", Listed(|i, n| sequence(erase(i, n)))),
    ("SequenceInsert", Listed(|i, n| sequence(insert(i, n)))),
    ("SequenceLength", Listed(|i, n| tensor(length(i, n)))),
    ("SplitToSequence", Listed(|i, n| sequence(split(&mut i.builder, n)))),
];

/// Each insertion copies a list.
const LONGEST_LIST: usize = 4096;

#[derive(Clone)]
pub enum Sequence {
    List(std::rc::Rc<[Operand]>),
    /// With the type that its tensors have in the model.
    Open(Ragged, DType),
}

impl Sequence {
    fn list(tensors: Vec<Operand>) -> Result<Self> {
        let length = tensors.len();
        ensure!(length <= LONGEST_LIST, "it makes a list of {length} tensors, but the limit is {LONGEST_LIST}");
        Ok(Self::List(tensors.into()))
    }

    pub fn open(&self, b: &mut Builder) -> Result<(Ragged, DType)> {
        match self {
            Self::Open(ragged, dtype) => Ok((ragged.clone(), *dtype)),
            Self::List(tensors) if tensors.is_empty() => bail!("its sequence is empty"),
            Self::List(tensors) => Ok((Ragged::of(b, &values(tensors))?, tensors[0].dtype)),
        }
    }

    pub fn appended(&self, b: &mut Builder, tensor: Operand) -> Result<Self> {
        match self {
            Self::List(tensors) => Self::list([tensors, &[tensor][..]].concat()),
            Self::Open(ragged, dtype) => Ok(Self::Open(ragged.clone().append(b, tensor.value)?, *dtype)),
        }
    }

    /// The tensors and a place among them, if both are known. `beyond` is 1 if that may be the end.
    fn known_place(&self, b: &mut Builder, position: Value, beyond: i64) -> Result<Option<(Vec<Operand>, usize)>> {
        let (Self::List(tensors), Some(given)) = (self, b.as_setting(position)?) else { return Ok(None) };
        let (given, length) = (given.at(0).to_i64(), tensors.len() as i64);
        let at = if given < 0 { given + length } else { given };
        ensure!((0..length + beyond).contains(&at), "position {given} is outside a sequence of {length}");
        Ok(Some((tensors.to_vec(), at as usize)))
    }
}

pub fn values(operands: &[Operand]) -> Vec<Value> {
    operands.iter().map(|operand| operand.value).collect()
}

fn tensor(result: Result<Operand>) -> Result<Vec<Item>> {
    result.map(|operand| vec![Item::Tensor(operand)])
}

fn sequence(result: Result<Sequence>) -> Result<Vec<Item>> {
    result.map(|sequence| vec![Item::Sequence(sequence)])
}

fn first_input(importer: &Importer, n: &Node) -> Result<Sequence> {
    match importer.item(n, 0)? {
        Some(Item::Sequence(sequence)) => Ok(sequence),
        _ => Err(error!("its input 0 is not a sequence")),
    }
}

fn empty(n: &Node) -> Result<Sequence> {
    n.ignore(&["dtype"]);
    Sequence::list(Vec::new())
}

fn at(importer: &mut Importer, n: &Node) -> Result<Operand> {
    let (sequence, b) = (first_input(importer, n)?, &mut importer.builder);
    let position = b.reshape(n.input(1)?, &[])?;
    if let Some((tensors, at)) = sequence.known_place(b, position, 0)? {
        return Ok(tensors[at]);
    }
    let (ragged, dtype) = sequence.open(b)?;
    Ok(Operand { value: ragged.at(b, position)?, dtype })
}

fn erase(importer: &mut Importer, n: &Node) -> Result<Sequence> {
    let (sequence, b) = (first_input(importer, n)?, &mut importer.builder);
    let position = n.optional(1).unwrap_or_else(|| b.scalar(-1i64));
    let position = b.reshape(position, &[])?;
    if let Some((mut tensors, at)) = sequence.known_place(b, position, 0)? {
        tensors.remove(at);
        return Sequence::list(tensors);
    }
    let (ragged, dtype) = sequence.open(b)?;
    Ok(Sequence::Open(ragged.erase(b, position)?, dtype))
}

fn insert(importer: &mut Importer, n: &Node) -> Result<Sequence> {
    let (sequence, b, tensor) = (first_input(importer, n)?, &mut importer.builder, n.operand(1)?);
    let is_empty = matches!(&sequence, Sequence::List(tensors) if tensors.is_empty());
    let Some(position) = n.optional(2).filter(|&position| !is_empty || b.is_constant(position)) else {
        return sequence.appended(b, tensor);
    };
    let position = b.reshape(position, &[])?;
    if let Some((mut tensors, at)) = sequence.known_place(b, position, 1)? {
        tensors.insert(at, tensor);
        return Sequence::list(tensors);
    }
    let (ragged, dtype) = sequence.open(b)?;
    Ok(Sequence::Open(ragged.insert(b, tensor.value, position)?, dtype))
}

fn length(importer: &mut Importer, n: &Node) -> Result<Operand> {
    let length = match first_input(importer, n)? {
        Sequence::List(tensors) => tensors.len().into(),
        Sequence::Open(ragged, _) => ragged.len(&importer.builder),
    };
    Ok(Operand { value: importer.builder.size(DType::I64, length)?, dtype: DType::I64 })
}

fn concat(importer: &mut Importer, n: &Node) -> Result<Operand> {
    let (sequence, b, stacks) = (first_input(importer, n)?, &mut importer.builder, n.flag("new_axis")?);
    let axis = |rank: usize| wrap_axis(n.required("axis")?, rank + usize::from(stacks));
    if let Sequence::List(tensors) = &sequence
        && let Some(first) = tensors.first()
    {
        let (values, axis) = (values(tensors), axis(b.rank(first.value))?);
        return Ok(first.with(if stacks { ops::stack(b, &values, axis)? } else { b.concat(&values, axis)? }));
    }
    let (ragged, dtype) = sequence.open(b)?;
    let axis = axis(ragged.extents.len())?;
    Ok(Operand { value: if stacks { ragged.stack(b, axis)? } else { ragged.concat(b, axis)? }, dtype })
}

fn split(b: &mut Builder, n: &Node) -> Result<Sequence> {
    let (x, given) = (n.operand(0)?, n.optional(1));
    let (axis, keeps_axis) = (n.axis(b, x.value, 0)?, n.or("keepdims", true)? || given.is_some());
    let sizes = match given {
        Some(sizes) if b.rank(sizes) > 0 => sizes,
        _ => {
            let size = given.map_or(Ok(Expr::ONE), |size| require_size(b, size, "the size of a part"))?;
            equal_parts(b, b.dim(x.value, axis), size)?
        }
    };
    let is_short = b.ty(sizes).elements().as_usize().is_some_and(|count| count <= LONGEST_LIST);
    if is_short && b.are_sizes_known(sizes)? {
        let sizes = b.require_extents(sizes)?;
        let parts = ops::split(b, x.value, axis, &sizes)?.into_iter();
        let parts = parts.map(|part| Ok(x.with(if keeps_axis { part } else { b.squeeze(part, axis)? })));
        return Sequence::list(parts.collect::<Result<_>>()?);
    }
    let mut ragged = Ragged::split(b, x.value, axis, sizes)?;
    if !keeps_axis {
        ragged.rows = b.squeeze(ragged.rows, axis + 1)?;
        ragged.extents.remove(axis);
    }
    Ok(Sequence::Open(ragged, x.dtype))
}

/// The sizes of the parts of an extent, of which the last may be short.
fn equal_parts(b: &mut Builder, extent: Expr, size: Expr) -> Result<Value> {
    let size = b.manageable(size, None)?;
    b.check(size - 1, "the size of a part must be positive")?;
    let (count, full) = (extent.ceil_div(size), b.size(DType::I32, size)?);
    if count * size == extent {
        return b.broadcast_to(full, &[count]);
    }
    let (parts, extent) = (b.iota(count)?, b.size(DType::I32, extent)?);
    let before = b.binary(Binary::Mul, parts, full)?;
    let left = b.sub(extent, before)?;
    b.minimum(left, full)
}
