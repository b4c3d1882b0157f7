//! A product with scales for blocks, as a sum of the blocks' scaled sums.

use super::{Lowering, sum_of_products};
use crate::linalg::{OpKind, TensorId};
use crate::program::Weights;
use crate::scalar::{BinaryOp, ReduceOp};
use crate::{DType, Expr, Result, Scalar, Tensor, TensorType};

impl Lowering {
    /// The weights, their scales and their zero points are constants.
    pub(super) fn scaled_product(
        &mut self,
        [left, left_scales]: [TensorId; 2],
        [codes, scales, zero_points]: [&Tensor; 3],
        bits: usize,
        ty: &TensorType,
    ) -> Result<TensorId> {
        let [rows, blocks, length] = [0, 1, 2].map(|axis| self.ty(left).shape[axis]);
        let of_sums = if codes.dtype().is_float() { DType::F32 } else { DType::I32 };
        let right = self.constant(one_code_in_each_element(codes, bits)?);
        let right_scales = self.constant(narrowed(scales, Weights::narrowest_type(scales))?);
        // A zero point takes the sum of the block's inputs off the block's sum.
        let uniform = zero_points.splat_value();
        let sums = uniform.is_none_or(|point| point.to_i64() != 0).then(|| {
            self.generic(&TensorType::new(DType::I32, [rows, blocks]), |lowering, body, at| {
                let term = lowering.binder(length);
                let element = lowering.read(body, left, vec![at[0], at[1], term.into()]);
                let element = body.convert(element, DType::I32);
                let sum = body.reduce(ReduceOp::Sum, vec![term], element);
                let factor = body.constant(-uniform.map_or(1, Scalar::to_i64) as i32);
                body.binary(BinaryOp::Mul, sum, factor)
            })
        });
        let zero_points = uniform.is_none().then(|| narrowed(zero_points, DType::U8)).transpose()?;
        let zero_points = zero_points.map(|points| self.push_one(OpKind::Constant(points.clone()), &points.ty()));
        Ok(self.generic(ty, |lowering, body, at| {
            let (block, term) = (lowering.binder(blocks), lowering.binder(length));
            let [of_row, of_column] = [at[0], at[1]].map(|line: Expr| vec![line, block.into()]);
            let factors = [(left, &of_row), (right, &of_column)]
                .map(|(tensor, line)| lowering.read(body, tensor, [&line[..], &[term.into()]].concat()));
            let mut sum = sum_of_products(body, vec![term], factors, of_sums);
            if let Some(sums) = sums {
                let mut correction = lowering.read(body, sums, of_row.clone());
                if let Some(points) = zero_points {
                    let point = lowering.read(body, points, of_column.clone());
                    let point = body.convert(point, DType::I32);
                    correction = body.binary(BinaryOp::Mul, correction, point);
                }
                sum = body.binary(BinaryOp::Add, sum, correction);
            }
            let (of_left, of_right) =
                (lowering.read(body, left_scales, of_row), lowering.read(body, right_scales, of_column));
            let (sum, of_right) = (body.convert(sum, DType::F32), body.convert(of_right, DType::F32));
            let scale = body.binary(BinaryOp::Mul, of_left, of_right);
            let part = body.binary(BinaryOp::Mul, sum, scale);
            body.reduce(ReduceOp::Sum, vec![block], part)
        }))
    }
}

/// A schedule packs them again, in its own order.
fn one_code_in_each_element(packed: &Tensor, bits: usize) -> Result<Tensor> {
    fn spread<const FIELDS: usize>(bytes: &[u8]) -> Vec<u8> {
        let fields = |&byte: &u8| std::array::from_fn(|field| (byte >> (field * 8 / FIELDS)) % (1 << (8 / FIELDS)));
        bytes.iter().map(fields).collect::<Vec<[u8; FIELDS]>>().into_flattened()
    }
    let codes = match bits {
        2 => spread::<4>(packed.bytes()),
        4 => spread::<2>(packed.bytes()),
        _ => return Ok(packed.clone()),
    };
    let shape = packed.shape();
    Tensor::from_vec(vec![shape[0], shape[1], shape[2] * 8 / bits], codes)
}

fn narrowed(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    Tensor::from_scalars(
        dtype,
        tensor.shape().into(),
        tensor.scalars().map(|own| Scalar::from_f64(dtype, own.to_f64())),
    )
}
