//! Operators that only move elements.

use super::{Inference, check_limits};
use crate::tosa::Op;
use crate::{DType, Expr, Result, TensorType, bail, ensure};

fn is_permutation(perms: &[usize], rank: usize) -> bool {
    perms.len() == rank && (0..rank).all(|axis| perms.contains(&axis))
}

impl Inference<'_> {
    pub(super) fn movement(&mut self, op: &Op) -> Result<Vec<Expr>> {
        let input = self.operands[0].clone();
        let each_axis = |length: usize| -> Result<_> {
            ensure!(length == input.rank(), "{} describes {length} axes, but its operand is {input}", op.name());
            Ok(0..length)
        };
        match op {
            Op::Reshape { shape } => {
                let result = TensorType::new(input.dtype, shape.iter().copied());
                check_limits(&result)?;
                for surplus in [input.elements() - result.elements(), result.elements() - input.elements()] {
                    self.facts.nonnegative(surplus, &|| format!("{input} cannot be reshaped to {shape:?}"))?;
                }
                self.extents(result.shape)
            }
            Op::Transpose { perms } => {
                ensure!(is_permutation(perms, input.rank()), "{perms:?} is not an order of the axes of {input}");
                Ok(perms.iter().map(|&axis| input.shape[axis]).collect())
            }
            Op::Slice { start, size, step } => {
                each_axis(start.len()).and(each_axis(size.len()))?;
                for axis in each_axis(step.len())? {
                    ensure!(step[axis] != 0, "a slice's step cannot be 0");
                    let (first, last) = (start[axis], start[axis] + (size[axis] - 1) * step[axis]);
                    let (low, high) = if step[axis] > 0 { (first, last) } else { (last, first) };
                    let message = || format!("positions {first} to {last} are outside axis {axis} of {input}");
                    self.facts.nonnegative(low, &message)?;
                    self.facts.nonnegative(input.shape[axis] - 1 - high, &message)?;
                }
                self.extents(size.clone())
            }
            Op::Pad { padding, value } => {
                ensure!(value.dtype() == input.dtype, "{input} cannot be padded with a {}", value.dtype());
                self.padding(padding)?;
                Ok(each_axis(padding.len())?
                    .map(|axis| input.shape[axis] + padding[axis][0] + padding[axis][1])
                    .collect())
            }
            Op::Tile { multiples } => {
                let shape = each_axis(multiples.len())?.map(|axis| input.shape[axis] * multiples[axis]).collect();
                self.extents(multiples.clone()).map(|_| shape)
            }
            Op::Reverse { axis } => self.shape_with_axis(*axis),
            Op::Concat { axis } => self.concat(*axis),
            _ => bail!("{} does not move elements", op.name()),
        }
    }

    fn concat(&mut self, axis: usize) -> Result<Vec<Expr>> {
        let all: Vec<usize> = (0..self.operands.len()).collect();
        let rank = self.shape_with_axis(axis)?.len();
        self.dtype(&all, |_| true)?;
        self.ranks(&vec![rank; all.len()])?;
        let extent = |along: usize| {
            if along == axis {
                return Ok(all.iter().map(|&operand| self.dim(operand, axis)).sum::<Expr>().with_complements_joined());
            }
            let places: Vec<_> = all.iter().map(|&operand| (operand, along)).collect();
            self.unify(&places, "the other extents of concatenated tensors")
        };
        (0..rank).map(extent).collect()
    }

    pub(super) fn gather_or_scatter(&mut self) -> Result<Vec<Expr>> {
        self.dtype(&[1], DType::is_integer)?;
        self.ranks(&[3, 2, 3])?;
        let batches: Vec<_> = (0..self.operands.len()).map(|operand| (operand, 0)).collect();
        let batch = self.unify(&batches, "the batches of values and indices")?;
        if self.operands.len() == 2 {
            return Ok(vec![batch, self.dim(1, 1), self.dim(0, 2)]);
        }
        self.dtype(&[0, 2], |_| true)?;
        self.unify(&[(1, 1), (2, 1)], "the numbers of indices and updates")?;
        self.unify(&[(0, 2), (2, 2)], "the sizes of a value and an update")?;
        Ok(self.shape())
    }
}
