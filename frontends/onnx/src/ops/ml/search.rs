//! Binary search in a constant table.

use tosac_middle::tosa::{Binary, Builder, Op, Value};
use tosac_middle::{DType, Result};

/// The position of the first entry from `first` to `last` that is not below `x`; for a NaN, `first`.
///
/// Those entries, of which there are at most `longest`, ascend to the highest value of their type.
pub fn lower_bound(
    b: &mut Builder,
    table: Value,
    [first, last]: [Value; 2],
    longest: usize,
    x: Value,
) -> Result<Value> {
    let mut position = first;
    for bit in (0..longest.max(2).next_power_of_two().ilog2()).rev() {
        let probe = b.binary_scalar(Binary::Add, position, f64::from((1 << bit) - 1))?;
        let probe = b.minimum(probe, last)?;
        let entry = b.op(Op::Table, &[probe, table])?;
        let is_below = b.less(entry, x)?;
        // A product, unlike a choice, cannot become a branch that is mispredicted.
        let is_below = b.cast(is_below, DType::I32)?;
        let advance = b.binary_scalar(Binary::Mul, is_below, f64::from(1 << bit))?;
        position = b.add(position, advance)?;
    }
    Ok(position)
}
