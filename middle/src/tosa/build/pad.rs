//! Padding with something other than a constant.

use super::Builder;
use crate::tosa::{Binary, Value};
use crate::{DType, Expr, Result, Scalar, ensure};

/// How `a b c` goes on to the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PadMode {
    /// `c b | a b c`
    Reflect,
    /// `b a | a b c`
    Symmetric,
    /// `a a | a b c`
    Edge,
    /// `b c | a b c`
    Wrap,
}

impl Builder {
    /// `value` has one element. A negative amount crops.
    pub fn pad_with(&mut self, x: Value, padding: &[[Expr; 2]], value: Value) -> Result<Value> {
        let value = self.reshape(value, &[])?;
        if let Some(constant) = self.as_scalar(value) {
            return self.pad(x, padding, constant);
        }
        let inside = self.full(&self.shape(x), true.into())?;
        let inside = self.pad(inside, padding, false.into())?;
        let padded = self.pad(x, padding, Scalar::zero(self.dtype(x)))?;
        self.select(inside, padded, value)
    }

    /// Moves the elements of the first axes a step apart, with `fill` between them.
    pub fn spread(&mut self, mut x: Value, steps: &[i64], fill: Value) -> Result<Value> {
        for (axis, &step) in steps.iter().enumerate().filter(|&(_, &step)| step > 1) {
            let (mut shape, mut padding) = (self.shape(x), vec![[Expr::ZERO; 2]; self.rank(x) + 1]);
            (shape[axis], padding[axis + 1][1]) = (shape[axis] * step, (step - 1).into());
            let columns = self.unsqueeze(x, axis + 1)?;
            let padded = self.pad_with(columns, &padding, fill)?;
            let merged = self.reshape(padded, &shape)?;
            x = self.slice_axis(merged, axis, Expr::ZERO, (shape[axis] - (step - 1)).maximum(0))?;
        }
        Ok(x)
    }

    /// A negative amount crops, before any padding.
    pub fn pad_from_edges(&mut self, x: Value, padding: &[[Expr; 2]], mode: PadMode) -> Result<Value> {
        ensure!(padding.len() == self.rank(x), "padding for {} axes does not fit {}", padding.len(), self.ty(x));
        let crops: Vec<_> = padding.iter().map(|amounts| amounts.map(|amount| amount.minimum(0))).collect();
        let mut x = self.pad(x, &crops, Scalar::zero(self.dtype(x)))?;
        for (axis, amounts) in padding.iter().enumerate() {
            let [before, after] = amounts.map(|amount| amount.maximum(0));
            if before + after == Expr::ZERO {
                continue;
            }
            let extent = self.dim(x, axis);
            self.check(extent - (before + after).minimum(1), "an empty axis has no edge to pad from")?;
            let available = extent - i64::from(mode == PadMode::Reflect);
            x = if mode != PadMode::Edge && before.is_at_most(available) && after.is_at_most(available) {
                self.pad_with_slices(x, axis, [before, after], mode)?
            } else {
                let positions = self.padded_positions(extent, [before, after], mode)?;
                self.gather(x, positions, axis, 0)?
            };
        }
        Ok(x)
    }

    fn pad_with_slices(&mut self, x: Value, axis: usize, [before, after]: [Expr; 2], mode: PadMode) -> Result<Value> {
        let (extent, skipped) = (self.dim(x, axis), Expr::from(i64::from(mode == PadMode::Reflect)));
        let source = if mode == PadMode::Wrap { x } else { self.reverse(x, axis)? };
        let first = self.slice_axis(source, axis, extent - skipped - before, before)?;
        let last = self.slice_axis(source, axis, skipped, after)?;
        self.concat(&[first, x, last], axis)
    }

    /// Where each position of the padded axis reads, however far the padding reaches.
    fn padded_positions(&mut self, extent: Expr, [before, after]: [Expr; 2], mode: PadMode) -> Result<Value> {
        let size = |b: &mut Self, size: Expr| b.size(DType::I32, size);
        let (steps, start) = (self.iota(before + extent + after)?, size(self, before)?);
        let positions = self.sub(steps, start)?;
        let (period, mirror) = match mode {
            PadMode::Edge => {
                let (positions, last) = (self.binary_scalar(Binary::Maximum, positions, 0.0)?, size(self, extent - 1)?);
                return self.minimum(positions, last);
            }
            PadMode::Wrap => (extent, extent * 2),
            PadMode::Reflect => ((extent * 2 - 2).maximum(1), extent * 2 - 2),
            PadMode::Symmetric => (extent * 2, extent * 2 - 1),
        };
        let (period, mirror) = (size(self, period)?, size(self, mirror)?);
        let forward = self.floor_mod(positions, period)?;
        let backward = self.sub(mirror, forward)?;
        self.minimum(forward, backward)
    }
}
