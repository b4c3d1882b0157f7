//! Operators that only move elements.

use tosac_middle::tosa::Op;
use tosac_middle::{DType, Result, bail, ensure};

use super::block::{BlockWriter, Operand, fixed, integers};
use crate::schema::{Attributes, Axis, Transpose};

fn extents(shape: &[usize]) -> impl Iterator<Item = i64> {
    shape.iter().map(|&extent| extent as i64)
}

impl BlockWriter<'_> {
    pub fn movement(&mut self, op: &Op, inputs: &[Operand], result: &Operand) -> Result<Operand> {
        let along = |axis: usize| Attributes::of(Axis { axis: axis as i32 });
        let (name, attributes, settings) = match op {
            Op::Reshape { .. } => return self.reshape(&inputs[0], &result.shape),
            Op::Slice { start, step, .. } => {
                ensure!(step.iter().zip(&result.shape).all(|(&step, &size)| step == 1 || size == 1), "with steps");
                return self.slice(&inputs[0], fixed(start)?, &result.shape);
            }
            Op::Transpose { perms } => ("TRANSPOSE", Attributes::of(Transpose { perms: integers(perms) }), vec![]),
            Op::Pad { padding, value } => {
                let padding = self.shape(fixed(padding.iter().flatten())?)?;
                ("PAD", Attributes::Empty, vec![padding, Operand::scalar(*value, 1)?])
            }
            Op::Concat { axis } => ("CONCAT", along(*axis), vec![]),
            Op::Reverse { axis } => ("REVERSE", along(*axis), vec![]),
            Op::Tile { multiples } => ("TILE", Attributes::Empty, vec![self.shape(fixed(multiples)?)?]),
            Op::Gather | Op::Scatter { combine: None } => {
                let mut inputs = inputs.to_vec();
                inputs[1] = self.cast(&inputs[1], DType::I32)?;
                let name = op.name().to_uppercase();
                return self.apply(&name, Attributes::Empty, &inputs.iter().collect::<Vec<_>>(), result);
            }
            Op::Scatter { .. } => bail!("that combines updates"),
            _ => bail!(""),
        };
        self.apply(name, attributes, &inputs.iter().chain(&settings).collect::<Vec<_>>(), result)
    }

    pub fn reshape(&mut self, x: &Operand, shape: &[usize]) -> Result<Operand> {
        if let Some(tensor) = &x.constant {
            return tensor.reshaped(shape.into()).map(Operand::constant);
        }
        let operand = self.shape(extents(shape))?;
        let reshaped = self.apply_as("RESHAPE", Attributes::Empty, &[x, &operand], x.dtype, shape)?;
        let Some((bytes, zero_point)) = x.centered_from.as_deref() else { return Ok(reshaped) };
        Ok(reshaped.centered(self.reshape(bytes, shape)?, *zero_point))
    }

    pub fn slice(&mut self, x: &Operand, start: Vec<i64>, shape: &[usize]) -> Result<Operand> {
        if x.shape == shape {
            return Ok(x.clone());
        }
        let (start, size) = (self.shape(start)?, self.shape(extents(shape))?);
        self.apply_as("SLICE", Attributes::Empty, &[x, &start, &size], x.dtype, shape)
    }
}
