//! Sequences and optionals as the plain values that branches and loops can carry.

use tosac_middle::tosa::{Builder, Ragged, Value};
use tosac_middle::{DType, Expr, Result, bail, ensure};

use super::sequence::{Sequence, values};
use crate::graph::{Item, Operand};

/// How an item is spread over values. The types are those that its tensors have in the model.
#[derive(Clone, PartialEq)]
pub enum Form {
    Tensor(DType),
    List(Vec<DType>),
    /// The type of its values too, and the extent of each axis along which its tensors agree.
    Open([DType; 2], Vec<Option<Expr>>),
}

impl Form {
    /// Extents that only the open region knows are taken to differ.
    pub fn of(b: &mut Builder, item: &Item) -> Result<Self> {
        Ok(match item {
            Item::Tensor(tensor) => Self::Tensor(tensor.dtype),
            Item::Sequence(Sequence::List(tensors)) => Self::List(tensors.iter().map(|own| own.dtype).collect()),
            Item::Sequence(sequence) => Self::open(b, sequence)?,
            Item::Optional { .. } => bail!("an optional cannot leave a branch, nor pass through a loop"),
        })
    }

    fn open(b: &mut Builder, sequence: &Sequence) -> Result<Self> {
        let (Ragged { rows, extents }, dtype) = sequence.open(b)?;
        let agreed =
            |(extent, own): (&Expr, Option<Value>)| (own.is_none() && b.is_known_outside(*extent)).then_some(*extent);
        Ok(Self::Open([dtype, b.dtype(rows)], b.shape(rows)[1..].iter().zip(extents).map(agreed).collect()))
    }

    /// One that holds this item too.
    pub fn widened(&self, b: &mut Builder, item: &Item) -> Result<Self> {
        Ok(match (self, item) {
            (Self::Tensor(_), Item::Tensor(_)) => self.clone(),
            (Self::List(own), Item::Sequence(Sequence::List(tensors))) if own.len() == tensors.len() => self.clone(),
            (Self::Open(..), Item::Sequence(Sequence::List(tensors))) if tensors.is_empty() => self.clone(),
            (Self::List(_), Item::Sequence(Sequence::List(tensors))) if tensors.is_empty() => self.clone(),
            (Self::List(_), Item::Sequence(sequence)) => Self::open(b, sequence)?,
            (Self::Open(types, own), Item::Sequence(sequence)) => {
                let Self::Open(_, other) = Self::open(b, sequence)? else { unreachable!("it was just opened") };
                ensure!(own.len() == other.len(), "the tensors of a sequence of open length must have one rank");
                let common = |(own, other): (&Option<Expr>, Option<Expr>)| {
                    own.filter(|&own| other.is_some_and(|other| b.canonical(own) == b.canonical(other)))
                };
                Self::Open(*types, own.iter().zip(other).map(common).collect())
            }
            _ => bail!("a tensor cannot take the place of a sequence, nor the other way round"),
        })
    }

    pub fn flatten(&self, b: &mut Builder, item: &Item) -> Result<Vec<Value>> {
        let (sequence, dtype, shape) = match (self, item) {
            (Self::Tensor(_), Item::Tensor(tensor)) => return Ok(vec![tensor.value]),
            (Self::List(own), Item::Sequence(Sequence::List(tensors))) if own.len() == tensors.len() => {
                return Ok(values(tensors));
            }
            (Self::Open([_, dtype], shape), Item::Sequence(sequence)) => (sequence, *dtype, shape),
            _ => bail!("its graph gives a sequence or a tensor that does not fit the one that it takes"),
        };
        let mut ragged = match sequence {
            Sequence::List(tensors) if tensors.is_empty() => Ragged::empty(b, dtype, shape)?,
            _ => sequence.open(b)?.0,
        };
        for axis in (0..shape.len()).filter(|&axis| shape[axis].is_none()) {
            ragged = ragged.differing_along(b, axis)?;
        }
        Ok([ragged.rows].into_iter().chain(ragged.extents.into_iter().flatten()).collect())
    }

    /// Takes the values that [`Self::flatten`] gives.
    pub fn rebuild(&self, b: &mut Builder, values: &mut dyn Iterator<Item = Value>) -> Result<Item> {
        let mut next = |dtype: DType| Operand { value: values.next().expect("each form has its values"), dtype };
        Ok(match self {
            Self::Tensor(dtype) => Item::Tensor(next(*dtype)),
            Self::List(types) => Item::Sequence(Sequence::List(types.iter().copied().map(next).collect())),
            Self::Open([dtype, _], shape) => {
                let rows = next(*dtype).value;
                let count = b.dim(rows, 0);
                let mut extents = || b.slice_axis(next(DType::I32).value, 0, Expr::ZERO, count);
                let extents = shape.iter().map(|own| own.is_none().then(&mut extents).transpose());
                Item::Sequence(Sequence::Open(Ragged { rows, extents: extents.collect::<Result<_>>()? }, *dtype))
            }
        })
    }
}

pub fn flatten(b: &mut Builder, forms: &[Form], items: &[Item]) -> Result<Vec<Value>> {
    ensure!(forms.len() == items.len(), "its graph gives {} results, not {}", items.len(), forms.len());
    Ok(forms.iter().zip(items).map(|(form, item)| form.flatten(b, item)).collect::<Result<Vec<_>>>()?.concat())
}

pub fn rebuild(b: &mut Builder, forms: &[Form], values: &[Value]) -> Result<Vec<Item>> {
    let mut values = values.iter().copied();
    forms.iter().map(|form| form.rebuild(b, &mut values)).collect()
}

pub fn widened(b: &mut Builder, forms: &[Form], items: &[Item]) -> Result<Vec<Form>> {
    ensure!(forms.len() == items.len(), "its graph gives {} results, not {}", items.len(), forms.len());
    forms.iter().zip(items).map(|(form, item)| form.widened(b, item)).collect()
}
