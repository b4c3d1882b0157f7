//! Rescaling, tables and zero points. Bodies keep to 32 bits wherever the bounds of their values allow it.

use super::Lowering;
use super::elementwise::clamp;
use crate::expr::Guard;
use crate::linalg::{BodyBuilder, Load, NodeId, OpKind, TensorId, identity_map};
use crate::scalar::BinaryOp::{self, Add, And, Div, Max, Min, Mul, MulHigh, MulQ31, ShiftLeft, ShiftRight, Sub, Xor};
use crate::tosa::{Rescale, RescaleRounding};
use crate::{DType, Expr, Result, Scalar, Tensor, TensorType};

const LARGEST: i64 = i32::MAX as i64;

impl Lowering {
    pub(super) fn centered(&self, body: &mut BodyBuilder, weight: NodeId, zero_point: Option<TensorId>) -> NodeId {
        let Some(tensor) = zero_point else { return weight };
        let weight = body.convert(weight, self.ty(tensor).dtype);
        let zero_point = match self.scalars.get(&tensor) {
            Some(known) if known.bits() == 0 => return weight,
            Some(&known) => body.constant(known),
            None => self.read(body, tensor, Vec::new()),
        };
        body.binary(Sub, weight, zero_point)
    }

    pub(super) fn look_up(&mut self, input: TensorId, table: TensorId, ty: &TensorType) -> TensorId {
        let entries = self.ty(table).shape[0];
        self.generic(ty, |lowering, body, at| {
            let element = lowering.read(body, input, at);
            let wide = body.convert(element, DType::I32);
            let position = match body.dtype(element) {
                DType::U8 => wide,
                DType::I8 => {
                    let middle = body.constant(128);
                    body.binary(Add, wide, middle)
                }
                _ => clamp(body, wide, 0.into(), (entries.constant_term() as i32 - 1).into()),
            };
            let entry = lowering.binder(entries);
            let lookups = vec![(entry, position)];
            body.load(Load { source: table, index: vec![entry.into()], guard: Guard::ALWAYS, lookups }, ty.dtype)
        })
    }

    pub(super) fn rescale(&mut self, input: TensorId, how: &Rescale, ty: &TensorType) -> Result<TensorId> {
        let (mut body, at) = (BodyBuilder::default(), identity_map(&ty.shape));
        let channel = at.last().copied().unwrap_or(Expr::ZERO);
        let x = self.read(&mut body, input, at);
        let mut scaler = Scaler { lowering: self, body, channel, how };
        let scaled = match how.rounding {
            RescaleRounding::Single => scaler.round_once(x)?,
            RescaleRounding::Double => scaler.round_twice(x)?,
        };
        let mut body = scaler.body;
        let [min, max] = [how.min, how.max].map(|bound| Scalar::from(bound.to_i64() as i32));
        let clamped = clamp(&mut body, scaled, min, max);
        let result = body.convert(clamped, ty.dtype);
        Ok(self.push_one(OpKind::Generic(body.finish(result)), ty))
    }
}

/// `sum / count`, with ties away from zero.
pub(super) fn rounded_quotient(body: &mut BodyBuilder, sum: NodeId, count: Expr) -> NodeId {
    let (half, count) = (body.index_value(count / 2, DType::I32), body.index_value(count, DType::I32));
    let sign = sign_mask(body, sum);
    let flipped = body.binary(Xor, half, sign);
    let signed_half = body.binary(Sub, flipped, sign);
    let nudged = body.binary(Add, sum, signed_half);
    body.binary(Div, nudged, count)
}

/// -1 for a negative value, and 0 for any other.
fn sign_mask(body: &mut BodyBuilder, x: NodeId) -> NodeId {
    let sign_bit = body.constant(31);
    body.binary(ShiftRight, x, sign_bit)
}

/// One channel's scale.
#[derive(Clone, Copy)]
struct Scale {
    multiplier: i64,
    shift: i64,
}

impl Scale {
    /// The shifts before and after a product that drops this many bits.
    fn around(self, dropped: i64) -> (i64, i64) {
        ((dropped - self.shift).max(0), (self.shift - dropped).max(0))
    }
}

fn half(shift: i64) -> i64 {
    1 << shift >> 1
}

/// Builds the body of a rescale, up to the addition of its zero point.
struct Scaler<'a> {
    lowering: &'a mut Lowering,
    body: BodyBuilder,
    channel: Expr,
    how: &'a Rescale,
}

impl Scaler<'_> {
    fn scales(&self) -> impl Iterator<Item = Scale> {
        self.how.multiplier.iter().zip(&self.how.shift).map(|(&multiplier, &shift)| Scale { multiplier, shift })
    }

    /// Combines `x` with a constant for each channel, unless that changes nothing.
    fn apply(&mut self, op: BinaryOp, x: NodeId, constant: impl Fn(Scale) -> i64) -> Result<NodeId> {
        let dtype = self.body.dtype(x);
        let constants = self.scales().map(|scale| Scalar::from_i64(dtype, constant(scale)));
        let constants = Tensor::from_scalars(dtype, vec![self.how.shift.len()], constants)?;
        let operand = match constants.splat_value() {
            Some(only) if matches!((op, only.to_i64()), (Add | Sub | ShiftLeft | ShiftRight, 0) | (And, -1)) => {
                return Ok(x);
            }
            Some(only) => self.body.constant(only),
            None => {
                let tensor = self.lowering.constant(constants);
                self.body.read(tensor, vec![self.channel], dtype)
            }
        };
        Ok(self.body.binary(op, x, operand))
    }

    fn round_once(&mut self, x: NodeId) -> Result<NodeId> {
        let Rescale { magnitude, output_zp, .. } = *self.how;
        // The high half of a product is rounded down, so a shift of at least 1 must follow it.
        let (left, right) = (|scale: Scale| scale.around(33).0, |scale: Scale| scale.around(33).1 + 1);
        let fits = |scale| left(scale) == 0 || magnitude <= LARGEST >> left(scale);
        if self.body.dtype(x) == DType::I32 && self.scales().all(fits) {
            let raised = self.apply(ShiftLeft, x, left)?;
            let high = self.apply(MulHigh, raised, |scale| scale.multiplier)?;
            return self.shift_to_nearest(high, right, 1 << 30);
        }
        let spare = |scale: Scale| i64::from(scale.multiplier.trailing_zeros()).min(scale.shift);
        let wide = self.body.convert(x, DType::I64);
        let product = self.apply(Mul, wide, |scale| scale.multiplier >> spare(scale))?;
        let nudged = self.apply(Add, product, |scale| half(scale.shift - spare(scale)))?;
        let shifted = self.apply(ShiftRight, nudged, |scale| scale.shift - spare(scale))?;
        let narrow = self.body.convert(shifted, DType::I32);
        self.apply(Add, narrow, |_| output_zp)
    }

    fn round_twice(&mut self, x: NodeId) -> Result<NodeId> {
        let Rescale { magnitude, output_zp, min, .. } = *self.how;
        let (left, right) = (|scale: Scale| scale.around(31).0, |scale: Scale| scale.around(31).1);
        // No clamp that starts at the zero point shows which way a negative tie goes.
        let shows_ties = min.to_i64() < output_zp && self.scales().any(|scale| right(scale) > 0);
        if self.lowering.shifts_lanes_alike
            && !shows_ties
            && let Some(scaled) = self.round_twice_in_one_shift(x)?
        {
            return Ok(scaled);
        }
        let is_whole = |scale: Scale| scale.multiplier == 1 << 30 && left(scale) > 0;
        let high = if self.scales().all(|scale| is_whole(scale) && magnitude <= LARGEST >> left(scale)) {
            self.apply(ShiftLeft, x, |scale| left(scale) - 1)?
        } else {
            let raised = self.apply(ShiftLeft, x, left)?;
            self.apply(MulQ31, raised, |scale| scale.multiplier)?
        };
        let most_left = self.scales().map(left).max().unwrap_or(0);
        let bound = magnitude.min(LARGEST >> most_left) << most_left;
        // A negative value less 1 rounds its tie away from zero.
        let lowered = if shows_ties {
            let sign = sign_mask(&mut self.body, high);
            let sign = self.apply(And, sign, |scale| -i64::from(right(scale) > 0))?;
            self.body.binary(Add, high, sign)
        } else {
            high
        };
        self.shift_to_nearest(lowered, right, if magnitude > bound { LARGEST } else { bound })
    }

    /// With all ties upwards, if `x` has room to be raised to the greatest shift. Two more bits then let one addition
    /// after the product's high half stand for both roundings.
    fn round_twice_in_one_shift(&mut self, x: NodeId) -> Result<Option<NodeId>> {
        let (&Rescale { magnitude, output_zp, .. }, right) = (self.how, |scale: Scale| scale.shift - 31);
        let most = self.scales().map(right).max().unwrap_or(0);
        let fits = |scale| right(scale) >= 0 && magnitude <= LARGEST >> (most - right(scale) + 2);
        if !self.scales().all(fits) || output_zp.abs() + 2 > LARGEST >> (most + 2) {
            return Ok(None);
        }
        let raised = self.apply(Mul, x, |scale| 4 << (most - right(scale)))?;
        let high = self.apply(MulHigh, raised, |scale| scale.multiplier)?;
        let addend = |scale| (1 + 2 * (half(right(scale)) + (output_zp << right(scale)))) << (most - right(scale));
        let nudged = self.apply(Add, high, addend)?;
        self.apply(ShiftRight, nudged, |_| most + 1).map(Some)
    }

    /// `x / 2^right` with ties upwards, plus the zero point. No `x` is further than `bound + 1` from zero.
    fn shift_to_nearest(&mut self, x: NodeId, right: impl Fn(Scale) -> i64 + Copy, bound: i64) -> Result<NodeId> {
        let zero_point = self.how.output_zp;
        for early in [zero_point, 0] {
            let addend = |scale| half(right(scale)) + (early << right(scale));
            if self.scales().all(|scale| right(scale) == 0 || bound + addend(scale).abs() < LARGEST) {
                let nudged = self.apply(Add, x, addend)?;
                let shifted = self.shift_right(nudged, right, |scale| bound + 1 + addend(scale).abs(), early)?;
                return self.apply(Add, shifted, |_| zero_point - early);
            }
        }
        // The highest bit that is shifted out says whether to round up.
        let floor = self.apply(ShiftRight, x, right)?;
        let halves = self.apply(ShiftRight, x, |scale| (right(scale) - 1).max(0))?;
        let carry = self.apply(And, halves, |scale| i64::from(right(scale) > 0))?;
        let rounded = self.body.binary(Add, floor, carry);
        self.apply(Add, rounded, |_| zero_point)
    }

    /// `x >> right`, where `x` is within its `bound` of zero and has `added` of the zero point. A result that the
    /// clamp will change may be any other beyond the same end.
    fn shift_right(
        &mut self,
        x: NodeId,
        right: impl Fn(Scale) -> i64 + Copy,
        bound: impl Fn(Scale) -> i64,
        added: i64,
    ) -> Result<NodeId> {
        let (least, most) =
            self.scales().map(right).fold((i64::MAX, 0), |(low, high), own| (low.min(own), high.max(own)));
        if !self.lowering.shifts_lanes_alike || least == most {
            return self.apply(ShiftRight, x, right);
        }
        // A product raises each channel to the greatest shift, if need be after a clamp that leaves room for it.
        let [low, high] = [self.how.min, self.how.max].map(|end| end.to_i64() - self.how.output_zp + added);
        let fitting = if self.scales().all(|scale| bound(scale) <= LARGEST >> (most - right(scale))) {
            x
        } else if low.abs().max(high.abs()).max(1) <= LARGEST >> most {
            let above = self.apply(Max, x, |scale| low << right(scale))?;
            self.apply(Min, above, |scale| high << right(scale))?
        } else if least >= 2 {
            return self.apply(MulHigh, x, |scale| 1 << (32 - right(scale)));
        } else {
            return self.apply(ShiftRight, x, right);
        };
        let raised = self.apply(Mul, fitting, |scale| 1 << (most - right(scale)))?;
        self.apply(ShiftRight, raised, |_| most)
    }
}
