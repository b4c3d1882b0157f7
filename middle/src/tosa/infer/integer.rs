//! The element types of the operators that serve quantized models.

use super::{Inference, is_number};
use crate::tosa::{Rescale, RescaleRounding};
use crate::{DType, Expr, Result, ensure};

impl Inference<'_> {
    pub(super) fn scaled_product(&mut self, bits: usize) -> Result<Vec<Expr>> {
        ensure!([2, 4, 8, 16].contains(&bits), "its weights must have 2, 4, 8 or 16 bits, not {bits}");
        let short =
            if self.operands.first().is_some_and(|own| own.dtype == DType::F16) { DType::F16 } else { DType::I16 };
        let [left, right] = if bits == 16 { [short; 2] } else { [DType::I8, DType::U8] };
        let wanted = [left, DType::F32, right, DType::F32, DType::I32];
        ensure!(self.operands.iter().map(|own| own.dtype).eq(wanted), "its operands must be {wanted:?}");
        self.ranks(&[3, 2, 3, 2, 2])?;
        self.unify(&[(0, 1), (1, 1), (2, 1), (3, 1)], "the numbers of blocks")?;
        self.require(0, 2, self.dim(2, 2) * (8 / bits.min(8)), "the lengths of the blocks")?;
        let fits = [&self.operands[3].shape[..], &[Expr::ONE; 2]].contains(&&self.operands[4].shape[..]);
        ensure!(fits, "it needs one zero point, or one for each scale");
        Ok(vec![
            self.unify(&[(0, 0), (1, 0)], "rows and their scales")?,
            self.unify(&[(2, 0), (3, 0)], "columns and their scales")?,
        ])
    }

    /// The type of a sum of products, whose zero point, if it has one, is the operand at this position.
    pub(super) fn sum_type(&self, zero_point: usize) -> Result<DType> {
        let all: Vec<usize> = (0..self.operands.len()).collect();
        if all.len() == 2 || !self.operands.iter().all(|operand| operand.dtype.is_integer()) {
            ensure!(all.len() <= zero_point, "{} takes a zero point only on integers", self.name);
            return self.dtype(&all, is_number);
        }
        let dtype = self.dtype(&all[2..], DType::is_integer)?;
        for factor in self.operands[..2].iter().map(|operand| operand.dtype) {
            ensure!(factor == dtype || factor.bits() < dtype.bits(), "{} cannot sum {factor} in {dtype}", self.name);
        }
        ensure!(self.operands.get(zero_point).is_none_or(|ty| ty.rank() == 0), "a zero point must have rank 0");
        Ok(dtype)
    }

    pub(super) fn rescaled_type(&self, rescale: &Rescale) -> Result<DType> {
        let Rescale { multiplier, shift, rounding, output_zp, min, max, magnitude } = rescale;
        let input = self.dtype(&[0], |dtype| matches!(dtype, DType::I32 | DType::I64))?;
        ensure!(input == DType::I32 || *rounding == RescaleRounding::Single, "{input} is rounded only once");
        let (count, dtype) = (multiplier.len(), min.dtype());
        let fits = count == 1 || self.operands[0].shape.last() == Some(&count.into());
        ensure!(fits && shift.len() == count, "{count} scales do not fit the last axis of {}", self.operands[0]);
        let are_small = multiplier.iter().chain([output_zp]).all(|&number| i32::try_from(number).is_ok());
        ensure!(are_small && *magnitude >= 0, "multipliers and zero points must fit i32");
        let shifts = i64::from(*rounding == RescaleRounding::Single)..=62;
        ensure!(shift.iter().all(|shift| shifts.contains(shift)), "the shifts of a rescale must be in {shifts:?}");
        let is_narrow = dtype == DType::I32 || (dtype.is_integer() && dtype.bits() <= 16);
        ensure!(is_narrow && max.dtype() == dtype, "a rescale cannot give {dtype} up to a bound of {}", max.dtype());
        Ok(dtype)
    }

    pub(super) fn entry_type(&self) -> Result<DType> {
        let index = self.dtype(&[0], |dtype| matches!(dtype, DType::I8 | DType::U8 | DType::I32))?;
        let table = &self.operands[1];
        let fits = |entries| if index == DType::I32 { entries > 0 } else { entries == 256 };
        ensure!(
            matches!(table.static_shape().as_deref(), Some(&[entries]) if fits(entries)),
            "{table} is no table for {index}"
        );
        Ok(table.dtype)
    }
}
