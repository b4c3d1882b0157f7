//! Pack and Unpack: digits of any radix, in groups that follow each other bit by bit.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, bail, ensure, error};

use super::Convert::One;
use super::Table;
use super::support::require_size;
use crate::node::Node;
use crate::tensor;

pub const OPERATORS: Table = &[("Pack", One(pack)), ("Unpack", One(unpack))];

/// Whole numbers, each written with `count` digits.
#[derive(Clone, Copy)]
struct Digits {
    radix: i64,
    count: usize,
}

impl Digits {
    fn binary(count: u32) -> Self {
        Self { radix: 2, count: count as usize }
    }

    /// The digits of a node's groups, and the bits that hold one group.
    fn of_groups(n: &Node) -> Result<[Self; 2]> {
        let (radix, count) = match (n.get::<usize>("bits")?, n.get::<i64>("radix")?, n.get::<usize>("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count @ 1..)) => (radix, count),
            _ => bail!("it needs either bits from 1 to 8, or a radix from 2 to 256 and a group_size"),
        };
        let values = radix.checked_pow(count as u32).ok_or_else(|| error!("its groups do not fit in 63 bits"))?;
        Ok([Self { radix, count }, Self::binary((values - 1).ilog2() + 1)])
    }

    fn place_values(self, b: &mut Builder) -> Result<Value> {
        let powers = (0..self.count).map(|place| Scalar::from(self.radix.pow(place as u32)));
        Ok(b.constant(Tensor::from_scalars(DType::I64, vec![self.count], powers)?))
    }

    /// Replaces each number along the last axis by its digits, lowest first.
    fn split(self, b: &mut Builder, numbers: Value) -> Result<Value> {
        let (mut shape, places) = (b.shape(numbers), self.place_values(b)?);
        let numbers = b.unsqueeze(numbers, shape.len())?;
        let (shifted, radix) = (b.binary(Binary::IntDiv, numbers, places)?, b.scalar(self.radix));
        let digits = ops::truncated_mod(b, shifted, radix)?;
        shape.iter_mut().rev().take(1).for_each(|last| *last = *last * self.count);
        b.reshape(digits, &shape)
    }

    /// The reverse, where missing digits of the last number are 0.
    fn join(self, b: &mut Builder, digits: Value) -> Result<Value> {
        let (shape, last) = (b.shape(digits), b.rank(digits) - 1);
        let numbers = shape[last].ceil_div(self.count);
        let digits = ops::with_extent(b, digits, last, numbers * self.count)?;
        let digits = b.reshape(digits, &[&shape[..last], &[numbers, self.count.into()]].concat())?;
        let places = self.place_values(b)?;
        let terms = b.mul(digits, places)?;
        b.reduce(ReduceOp::Sum, terms, &[last + 1], false)
    }
}

fn word(dtype: DType) -> Result<Digits> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "packed words must be u8 or u32, not {dtype}");
    Ok(Digits::binary(dtype.bits()))
}

/// Applies a conversion of the last axis of `i64` to the node's own axis and types.
fn along_axis(
    b: &mut Builder,
    n: &Node,
    dtype: DType,
    convert: impl FnOnce(&mut Builder, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let x = b.cast(n.input(0)?, DType::I64)?;
    let (axis, last) = (n.axis(b, x, -1)?, b.rank(x) - 1);
    let x = b.move_axis(x, axis, last)?;
    let y = convert(b, x, last)?;
    let y = b.move_axis(y, last, axis)?;
    b.cast(y, dtype)
}

fn pack(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([group, group_bits], dtype) = (Digits::of_groups(n)?, tensor::dtype(n.or::<i64>("output_type", 2)?)?);
    along_axis(b, n, dtype, |b, codes, _| {
        let groups = group.join(b, codes)?;
        let bits = group_bits.split(b, groups)?;
        word(dtype)?.join(b, bits)
    })
}

fn unpack(b: &mut Builder, n: &Node) -> Result<Value> {
    let ([group, group_bits], word) = (Digits::of_groups(n)?, word(b.dtype(n.input(0)?))?);
    let count = require_size(b, n.input(1)?, "the count")?;
    along_axis(b, n, DType::U8, |b, words, last| {
        let bits = word.split(b, words)?;
        let groups = group_bits.join(b, bits)?;
        let codes = group.split(b, groups)?;
        b.slice_axis(codes, last, Expr::ZERO, count)
    })
}
