//! Elementwise operators and reductions. Narrow integers pass through `i32` where TOSA has no form for them.

use tosac_middle::DType::{self, Bool, F32, I8, I16, I32};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Rescale, RescaleRounding, Unary};
use tosac_middle::{Result, Scalar, Tensor, ensure};

use super::block::{BlockWriter, Operand, takes};
use crate::schema::{self, Attributes, Axis, AxisAndNan, Clamp, NanMode, PROPAGATE_NAN};

fn broadcast(operands: &[&Operand]) -> Vec<usize> {
    let extent = |axis: usize| operands.iter().map(|operand| operand.shape[axis]).max().unwrap_or(1);
    (0..operands[0].shape.len()).map(extent).collect()
}

impl BlockWriter<'_> {
    fn widened(&mut self, name: &str, x: &Operand) -> Result<Operand> {
        self.cast(x, if !takes(name, x.dtype) && matches!(x.dtype, Bool | I8 | I16) { I32 } else { x.dtype })
    }

    pub fn unary(&mut self, op: Unary, x: &Operand) -> Result<Operand> {
        let name = op.name().to_uppercase();
        let wide = if op == Unary::Clz { x.clone() } else { self.widened(&name, x)? };
        let zero = Operand::setting(wide.dtype, 0)?;
        let inputs = if op == Unary::Negate { vec![&wide, &zero, &zero] } else { vec![&wide] };
        let result = self.apply(&name, Attributes::Empty, &inputs, &wide)?;
        self.cast(&result, x.dtype)
    }

    pub fn binary(&mut self, op: Binary, a: &Operand, b: &Operand) -> Result<Operand> {
        match op {
            Binary::ArithmeticRightShift | Binary::LogicalLeftShift | Binary::LogicalRightShift => self.shift(op, a, b),
            Binary::Divide => {
                let inverse = reciprocal(b)?;
                self.plain_binary(Binary::Mul, a, &inverse)
            }
            Binary::Sub => {
                let difference = self.plain_binary(op, a, b)?;
                let zero_point = b.splat_value().and_then(|only| i8::try_from(only.to_i64()).ok());
                Ok(match (a.centered_from.as_deref(), zero_point) {
                    (Some((bytes, 0)), Some(zero_point)) if a.shape == difference.shape => {
                        difference.centered(bytes.clone(), zero_point)
                    }
                    _ => difference,
                })
            }
            _ => self.plain_binary(op, a, b),
        }
    }

    fn plain_binary(&mut self, op: Binary, a: &Operand, b: &Operand) -> Result<Operand> {
        let name = if op == Binary::MulQ31 { "MUL".into() } else { op.name().to_uppercase() };
        let (left, right) = (self.widened(&name, a)?, self.widened(&name, b)?);
        let shift = Operand::setting(I8, if op == Binary::MulQ31 { 31 } else { 0 })?;
        let inputs = if name == "MUL" { vec![&left, &right, &shift] } else { vec![&left, &right] };
        let attributes = match op {
            Binary::Maximum | Binary::Minimum => Attributes::of(NanMode { nan_mode: PROPAGATE_NAN }),
            _ => Attributes::Empty,
        };
        let compares = matches!(op, Binary::Equal | Binary::Greater | Binary::GreaterEqual);
        let [computed, dtype] = if compares { [Bool; 2] } else { [left.dtype, a.dtype] };
        let result = self.apply_as(&name, attributes, &inputs, computed, &broadcast(&[a, b]))?;
        self.cast(&result, dtype)
    }

    /// TOSA leaves a shift past the width undefined.
    fn shift(&mut self, op: Binary, x: &Operand, amount: &Operand) -> Result<Operand> {
        let most = i64::from(x.dtype.bits()) - 1;
        let are_defined = |amounts: &Tensor| amounts.scalars().all(|amount| (0..=most).contains(&amount.to_i64()));
        if amount.constant.as_ref().is_some_and(are_defined) {
            return self.plain_binary(op, x, amount);
        }
        let low_bits = self.plain_binary(Binary::BitwiseAnd, amount, &x.like(most)?)?;
        let is_defined = self.plain_binary(Binary::Equal, &low_bits, amount)?;
        if op == Binary::ArithmeticRightShift {
            let amount = self.select(&is_defined, amount, &x.like(most)?)?;
            return self.plain_binary(op, x, &amount);
        }
        let shifted = self.plain_binary(op, x, &low_bits)?;
        self.select(&is_defined, &shifted, &x.like(0)?)
    }

    pub fn select(&mut self, condition: &Operand, if_true: &Operand, if_false: &Operand) -> Result<Operand> {
        let inputs = [condition, if_true, if_false];
        self.apply_as("SELECT", Attributes::Empty, &inputs, if_true.dtype, &broadcast(&inputs))
    }

    pub fn clamp(&mut self, x: &Operand, min: Scalar, max: Scalar) -> Result<Operand> {
        if (min, max) == (Scalar::lowest(x.dtype), Scalar::highest(x.dtype)) {
            return Ok(x.clone());
        }
        if takes("CLAMP", x.dtype) && min.to_f64() <= max.to_f64() {
            let [min, max] = [min, max].map(|bound| Tensor::scalar(bound).bytes().clone());
            return self.apply("CLAMP", Attributes::of(Clamp { min, max, nan_mode: PROPAGATE_NAN }), &[x], x);
        }
        let raised = self.plain_binary(Binary::Maximum, x, &Operand::scalar(min, x.shape.len())?)?;
        self.plain_binary(Binary::Minimum, &raised, &Operand::scalar(max, x.shape.len())?)
    }

    pub fn cast(&mut self, x: &Operand, dtype: DType) -> Result<Operand> {
        match (x.dtype, dtype) {
            (from, to) if from == to => Ok(x.clone()),
            (from, Bool) if from.is_float() => {
                let is_zero = self.plain_binary(Binary::Equal, x, &x.like(0)?)?;
                self.unary(Unary::LogicalNot, &is_zero)
            }
            (I8, I16) => Ok(self.apply_as("CAST", Attributes::Empty, &[x], I16, &x.shape)?.centered(x.clone(), 0)),
            (Bool, to) if to.is_float() => self.cast_through(x, I8, to),
            (from, to) if from.is_float() && to.is_float() && from != F32 && to != F32 => self.cast_through(x, F32, to),
            (_, to) => {
                ensure!(takes("CAST", to), "to {to}");
                self.apply_as("CAST", Attributes::Empty, &[x], to, &x.shape)
            }
        }
    }

    fn cast_through(&mut self, x: &Operand, middle: DType, dtype: DType) -> Result<Operand> {
        let x = self.cast(x, middle)?;
        self.cast(&x, dtype)
    }

    /// TOSA's double rounding is TensorFlow Lite's wherever it is defined. Its result has no bounds but those of
    /// its type, and a zero point only if that is `i8`.
    pub fn rescale(&mut self, x: &Operand, how: &Rescale) -> Result<Operand> {
        let is_plain =
            how.multiplier.iter().all(|&multiplier| multiplier >= 0) && how.shift.iter().all(|&shift| shift > 1);
        ensure!(is_plain, "by a negative factor, or one of 2^29 or more");
        let dtype = how.min.dtype();
        let is_direct = how.output_zp == 0 || (dtype == I8 && i8::try_from(how.output_zp).is_ok());
        let (scaled_type, zero_point) = if is_direct { (dtype, how.output_zp) } else { (I32, 0) };
        // A dead channel may have a great bias, which TOSA defines only under a long shift, even times 0.
        let shift_for = |(&multiplier, &shift): (&i64, &i64)| if multiplier == 0 { 32 } else { shift };
        let shifts: Vec<i64> = how.multiplier.iter().zip(&how.shift).map(shift_for).collect();
        let [multipliers, shifts] = [(I32, &how.multiplier), (I8, &shifts)].map(|(dtype, list)| {
            Tensor::from_scalars(dtype, vec![list.len()], list.iter().map(|&entry| Scalar::from_i64(dtype, entry)))
        });
        let attributes = schema::Rescale {
            has_wide_multiplier: true,
            rounding: if how.rounding == RescaleRounding::Double { schema::DOUBLE_ROUND } else { schema::SINGLE_ROUND },
            per_channel: how.shift.len() > 1,
            ..schema::Rescale::default()
        };
        let (multipliers, shifts) = (Operand::constant(multipliers?), Operand::constant(shifts?));
        let inputs =
            [x, &multipliers, &shifts, &Operand::setting(I32, 0)?, &Operand::setting(scaled_type, zero_point)?];
        let mut result = self.apply_as("RESCALE", Attributes::of(attributes), &inputs, scaled_type, &x.shape)?;
        if !is_direct {
            result = self.plain_binary(Binary::Add, &result, &result.like(how.output_zp)?)?;
        }
        let [min, max] = [how.min, how.max].map(|bound| Scalar::from_i64(scaled_type, bound.to_i64()));
        let clamped = self.clamp(&result, min, max)?;
        self.cast(&clamped, dtype)
    }

    /// Any table but one from `i8` to `i8` is a gather.
    pub fn table(&mut self, x: &Operand, entries: &Operand) -> Result<Operand> {
        if (x.dtype, entries.dtype) == (I8, I8) {
            return self.apply("TABLE", Attributes::Empty, &[x, entries], x);
        }
        let (wide, length, count) = (self.cast(x, I32)?, entries.shape[0], x.shape.iter().product());
        let positions = match x.dtype {
            I8 => self.plain_binary(Binary::Add, &wide, &wide.like(128)?)?,
            _ => self.clamp(&wide, 0.into(), (length as i32 - 1).into())?,
        };
        let (values, positions) = (self.reshape(entries, &[1, length, 1])?, self.reshape(&positions, &[1, count])?);
        let found =
            self.apply_as("GATHER", Attributes::Empty, &[&values, &positions], entries.dtype, &[1, count, 1])?;
        self.reshape(&found, &x.shape)
    }

    pub fn reduce(&mut self, op: ReduceOp, x: &Operand, axis: usize, result: &Operand) -> Result<Operand> {
        let axis = axis as i32;
        let (plain, with_nan) = (Attributes::of(Axis { axis }), AxisAndNan { axis, nan_mode: PROPAGATE_NAN });
        let (name, attributes) = match (op, x.dtype) {
            (ReduceOp::Min | ReduceOp::Product, Bool) => ("REDUCE_ALL", plain),
            (ReduceOp::Max | ReduceOp::Sum, Bool) => ("REDUCE_ANY", plain),
            (ReduceOp::Min, _) => ("REDUCE_MIN", Attributes::of(with_nan)),
            (ReduceOp::Max, _) => ("REDUCE_MAX", Attributes::of(with_nan)),
            (ReduceOp::Sum, _) => ("REDUCE_SUM", plain),
            (ReduceOp::Product, _) => ("REDUCE_PRODUCT", plain),
        };
        let wide = self.widened(name, x)?;
        let reduced = self.apply_as(name, attributes, &[&wide], wide.dtype, &result.shape)?;
        self.cast(&reduced, x.dtype)
    }

    pub fn arg_max(&mut self, x: &Operand, axis: usize, result: &Operand) -> Result<Operand> {
        let attributes = Attributes::of(AxisAndNan { axis: axis as i32, nan_mode: PROPAGATE_NAN });
        if x.dtype != I32 {
            return self.apply("ARGMAX", attributes, &[x], result);
        }
        let mut kept = x.clone();
        kept.shape[axis] = 1;
        let greatest = self.reduce(ReduceOp::Max, x, axis, &kept)?;
        let is_greatest = self.plain_binary(Binary::Equal, x, &greatest)?;
        let marks = self.cast(&is_greatest, I8)?;
        self.apply("ARGMAX", attributes, &[&marks], result)
    }
}

/// A product with it is within 1.5 units in the last place of the quotient.
fn reciprocal(divisor: &Operand) -> Result<Operand> {
    let is_tame = |divisor: f32| divisor.is_normal() && divisor.recip().is_normal();
    let divisors = divisor.constant.as_ref().and_then(|tensor| tensor.to_vec::<f32>().ok()).unwrap_or_default();
    ensure!(!divisors.is_empty() && divisors.iter().copied().all(is_tame), "by anything but an ordinary constant");
    Tensor::from_vec(divisor.shape.clone(), divisors.into_iter().map(f32::recip).collect()).map(Operand::constant)
}
