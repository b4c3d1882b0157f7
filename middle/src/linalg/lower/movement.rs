//! Operators that move or number elements and compute nothing. They become indexing maps.

use super::Lowering;
use crate::expr::{Guard, flatten, unflatten};
use crate::linalg::{Load, OpKind, Piece, TensorId};
use crate::tosa::{Extension, Op};
use crate::{Expr, Scalar, TensorType};

impl Lowering {
    pub(super) fn movement(&mut self, op: &Op, operands: &[TensorId], ty: &TensorType) -> Option<TensorId> {
        Some(match (op, operands) {
            (Op::Reshape { .. }, &[input]) => self.view(input, ty, |at, from| unflatten(flatten(&at, &ty.shape), from)),
            (Op::Transpose { perms }, &[input]) => self.view(input, ty, |at, from| {
                let mut index = vec![Expr::ZERO; from.len()];
                perms.iter().zip(at).for_each(|(&axis, position)| index[axis] = position);
                index
            }),
            (Op::Slice { start, step, .. }, &[input]) => {
                self.view(input, ty, |at, _| (0..at.len()).map(|axis| start[axis] + at[axis] * step[axis]).collect())
            }
            (&Op::Reverse { axis }, &[input]) => self.view(input, ty, |mut at, from| {
                at[axis] = from[axis] - 1 - at[axis];
                at
            }),
            (Op::Tile { .. }, &[input]) => {
                self.view(input, ty, |at, from| at.into_iter().zip(from).map(|(at, &extent)| at % extent).collect())
            }
            (Op::Extension(Extension::Broadcast { .. }), &[input]) => self.view(input, ty, |at, from| {
                let step =
                    |axis: usize| if from[axis] == ty.shape[axis] { Expr::ONE } else { from[axis].broadcast_step() };
                at.into_iter().enumerate().map(|(axis, at)| at * step(axis)).collect()
            }),
            (Op::Pad { padding, value }, &[input]) => self.pad(input, padding.clone(), *value),
            (&Op::Concat { axis }, _) => self.concat(operands, axis, ty),
            (Op::Gather, &[values, indices]) => self.generic(ty, |lowering, body, at| {
                let row = lowering.binder(lowering.ty(values).shape[1]);
                let lookups = vec![(row, lowering.read(body, indices, vec![at[0], at[1]]))];
                body.load(
                    Load { source: values, index: vec![at[0], row.into(), at[2]], guard: Guard::ALWAYS, lookups },
                    ty.dtype,
                )
            }),
            (Op::Extension(Extension::Iota { .. }), []) => {
                self.generic(ty, |_, body, at| body.index_value(at[0], ty.dtype))
            }
            (Op::Extension(Extension::Sizes { elements, .. }), []) => self.generic(ty, |_, body, at| {
                let mut value = body.constant(Scalar::zero(ty.dtype));
                for (position, &element) in elements.iter().enumerate() {
                    let reached = body.test(Guard::new([flatten(&at, &ty.shape) - position]));
                    let element = body.index_value(element, ty.dtype);
                    value = body.select(reached, element, value);
                }
                value
            }),
            _ => return None,
        })
    }

    /// `map` is given the result's index and the input's shape, and gives the input's index.
    fn view(
        &mut self,
        input: TensorId,
        ty: &TensorType,
        map: impl FnOnce(Vec<Expr>, &[Expr]) -> Vec<Expr>,
    ) -> TensorId {
        self.generic(ty, |lowering, body, at| lowering.read(body, input, map(at, &lowering.ty(input).shape)))
    }

    pub(super) fn pad(&mut self, input: TensorId, padding: Vec<[Expr; 2]>, fill: Scalar) -> TensorId {
        if padding.as_flattened().iter().all(|&amount| amount == Expr::ZERO) {
            return input;
        }
        let key = (input, padding, fill);
        if let Some(&padded) = self.assembled.padded.get(&key) {
            return padded;
        }
        let shape = self.shape(input).into_iter().zip(&key.1).map(|(extent, &[before, after])| extent + before + after);
        let ty = TensorType::new(fill.dtype(), shape);
        let pieces = vec![piece(input, key.1.iter().map(|&[before, _]| before).collect())];
        let padded = self.push_one(OpKind::Assemble { pieces, fill: Some(fill) }, &ty);
        self.assembled.padded.insert(key, padded);
        padded
    }

    fn concat(&mut self, operands: &[TensorId], axis: usize, ty: &TensorType) -> TensorId {
        let (earlier, last) = operands.split_at(operands.len() - 1);
        let result = match self.assembled.joined.get(&(axis, earlier.to_vec())) {
            Some(&joined) => self.join(&[joined, last[0]], axis, ty),
            None => self.join(operands, axis, ty),
        };
        self.assembled.joined.insert((axis, operands.to_vec()), result);
        result
    }

    fn join(&mut self, operands: &[TensorId], axis: usize, ty: &TensorType) -> TensorId {
        let mut offset = vec![Expr::ZERO; ty.rank()];
        let mut pieces = Vec::new();
        for &operand in operands.iter().filter(|&&operand| self.ty(operand).shape[axis] != Expr::ZERO) {
            pieces.push(piece(operand, offset.clone()));
            offset[axis] = offset[axis] + self.ty(operand).shape[axis];
        }
        match pieces.as_slice() {
            [] => self.view(operands[0], ty, |at, _| at),
            [only] => self.view(only.source, ty, |at, _| at),
            _ => self.push_one(OpKind::Assemble { pieces, fill: None }, ty),
        }
    }
}

fn piece(source: TensorId, offset: Vec<Expr>) -> Piece {
    Piece { source, axes: (0..offset.len()).map(Some).collect(), offset }
}
