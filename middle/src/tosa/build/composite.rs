//! Composites, and the decompositions that define them.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::Builder;
use crate::scalar::ReduceOp;
use crate::tosa::{Binary, Composite, Op, Unary, Value};
use crate::{Expr, Result, Scalar};

/// The weight of the cube in GELU's approximation by `tanh`.
pub(in crate::tosa) const GELU_CUBIC: f64 = 0.044715;

impl Builder {
    pub fn softmax(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.op(Op::Composite(Composite::Softmax { axis }), &[x])
    }

    pub fn layer_norm(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
        let epsilon = Scalar::from_f64(self.dtype(x), epsilon);
        self.op(Op::Composite(Composite::LayerNorm { axes: axes.to_vec(), epsilon }), &[x])
    }

    pub fn rms_norm(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<Value> {
        let epsilon = Scalar::from_f64(self.dtype(x), epsilon);
        self.op(Op::Composite(Composite::RmsNorm { axes: axes.to_vec(), epsilon }), &[x])
    }

    pub fn gelu(&mut self, x: Value, tanh: bool) -> Result<Value> {
        self.op(Op::Composite(Composite::Gelu { tanh }), &[x])
    }

    pub fn rotary(&mut self, x: Value, cos: Value, sin: Value, interleaved: bool) -> Result<Value> {
        let operands = [x, self.with_rank(cos, self.rank(x))?, self.with_rank(sin, self.rank(x))?];
        self.op(Op::Composite(Composite::Rotary { interleaved }), &operands)
    }

    /// Builds what a composite means from other operators. The operands must suit it.
    pub(in crate::tosa) fn decomposition(&mut self, composite: &Composite, operands: &[Value]) -> Result<Value> {
        let x = operands[0];
        match composite {
            Composite::Softmax { axis } => {
                let (_, exp) = self.exp_below_maximum(x, *axis)?;
                let sum = self.reduce(ReduceOp::Sum, exp, &[*axis], true)?;
                let inverse = self.unary(Unary::Reciprocal, sum)?;
                self.mul(exp, inverse)
            }
            Composite::LayerNorm { axes, epsilon } => {
                // The second round takes off the first one's rounding, which a flat row would magnify.
                let centred = (0..2).try_fold(x, |x, _| {
                    let mean = self.mean(x, axes, true)?;
                    self.sub(x, mean)
                })?;
                self.divide_by_root_mean_square(centred, axes, *epsilon)
            }
            Composite::RmsNorm { axes, epsilon } => self.divide_by_root_mean_square(x, axes, *epsilon),
            Composite::Gelu { tanh } => {
                let gate = if *tanh { self.approximate_normal_cdf(x) } else { self.normal_cdf(x) }?;
                self.mul(x, gate)
            }
            Composite::Rotary { interleaved } => self.rotate_pairs(x, operands[1], operands[2], *interleaved),
            Composite::Attention { scale, mask, nan_rows } => self.attend(operands, *scale, mask, *nan_rows),
        }
    }

    fn divide_by_root_mean_square(&mut self, x: Value, axes: &[usize], epsilon: Scalar) -> Result<Value> {
        let square = self.mul(x, x)?;
        let mean = self.mean(square, axes, true)?;
        let mean = self.binary_scalar(Binary::Add, mean, epsilon.to_f64())?;
        let inverse = self.unary(Unary::Rsqrt, mean)?;
        self.mul(x, inverse)
    }

    fn normal_cdf(&mut self, x: Value) -> Result<Value> {
        let scaled = self.binary_scalar(Binary::Mul, x, FRAC_1_SQRT_2)?;
        let erf = self.unary(Unary::Erf, scaled)?;
        let half = self.binary_scalar(Binary::Mul, erf, 0.5)?;
        self.binary_scalar(Binary::Add, half, 0.5)
    }

    /// `(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, which is cheaper and keeps its digits near 0.
    fn approximate_normal_cdf(&mut self, x: Value) -> Result<Value> {
        let (slope, square) = (2.0 * FRAC_2_PI.sqrt(), self.mul(x, x)?);
        let factor = self.binary_scalar(Binary::Mul, square, slope * GELU_CUBIC)?;
        let factor = self.binary_scalar(Binary::Add, factor, slope)?;
        let argument = self.mul(x, factor)?;
        self.unary(Unary::Sigmoid, argument)
    }

    /// With the two members of a pair along an axis of their own, `x * cos + reverse(x) * [-sin, sin]`.
    fn rotate_pairs(&mut self, x: Value, cos: Value, sin: Value, interleaved: bool) -> Result<Value> {
        let (shape, last) = (self.shape(x), self.rank(x) - 1);
        let member = last + usize::from(interleaved);
        let mut by_member = |operand: Value| {
            let mut split = self.shape(operand);
            let members = if split[last] == shape[last] { 2 } else { 1 };
            split[last] = split[last] / members;
            split.insert(member, members.into());
            self.reshape(operand, &split)
        };
        let (pairs, cos, sin) = (by_member(x)?, by_member(cos)?, by_member(sin)?);
        let mut sign_shape = vec![1; last + 2];
        sign_shape[member] = 2;
        let signs = self.sizes(self.dtype(x), sign_shape, vec![(-1).into(), Expr::ONE])?;
        let (partners, signed_sin) = (self.reverse(pairs, member)?, self.mul(sin, signs)?);
        let (along, across) = (self.mul(pairs, cos)?, self.mul(partners, signed_sin)?);
        let turned = self.add(along, across)?;
        self.reshape(turned, &shape)
    }
}
