//! Moves zero padding before a convolution, and scales and shifts of its channels after it, into it.

use super::rewrite::Context;
use crate::tosa::{Binary, Builder, Op, Value};
use crate::{Expr, Result, Scalar};

/// How many transposes and reshapes may lie between a convolution and its scale.
const MAX_VIEWS: usize = 4;

pub(super) fn absorb_neighbours(b: &mut Builder, value: Value, context: &Context) -> Result<Option<Value>> {
    match b.parts(value) {
        Some((Op::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Divide)), operands)) => {
            let commutes = matches!(op, Binary::Add | Binary::Mul);
            let first = usize::from(commutes && b.as_constant(operands[0]).is_some());
            let (x, amounts) = (operands[first], operands[1 - first]);
            match ViewedConvolution::find(b, x, context, MAX_VIEWS) {
                Some(found) if b.ty(x) == b.ty(value) => found.absorb(b, op, amounts),
                _ => Ok(None),
            }
        }
        Some((op, operands)) => absorb_padding(b, op, &operands),
        None => Ok(None),
    }
}

/// A convolution whose result is read once, through transposes and reshapes that keep its channels whole.
struct ViewedConvolution {
    op: Op,
    operands: Vec<Value>,
    views: Vec<Op>,
    /// Where the channels are after the views.
    channel_axis: usize,
}

impl ViewedConvolution {
    fn find(b: &Builder, value: Value, context: &Context, views_left: usize) -> Option<Self> {
        let (op, operands) = b.parts(value).filter(|_| !context.is_shared(value))?;
        match &op {
            Op::Conv2d { .. } | Op::Conv3d { .. } | Op::DepthwiseConv2d { .. } | Op::TransposeConv2d { .. } => {
                return Some(Self { op, operands, views: Vec::new(), channel_axis: b.rank(value) - 1 });
            }
            Op::Transpose { .. } | Op::Reshape { .. } => {}
            _ => return None,
        }
        let mut found = Self::find(b, operands[0], context, views_left.checked_sub(1)?)?;
        found.channel_axis = match &op {
            Op::Transpose { perms } => perms.iter().position(|&axis| axis == found.channel_axis)?,
            _ => {
                let place =
                    |shape: &[Expr], axis: usize| (shape[axis], shape[..axis].iter().copied().product::<Expr>());
                let (before, after) = (place(&b.shape(operands[0]), found.channel_axis), b.shape(value));
                (0..after.len()).find(|&axis| place(&after, axis) == before)?
            }
        };
        found.views.push(op);
        Some(found)
    }

    fn absorb(mut self, b: &mut Builder, op: Binary, amounts: Value) -> Result<Option<Value>> {
        let Some(tensor) = b.as_constant(amounts).filter(|tensor| tensor.dtype().is_float()) else { return Ok(None) };
        let (scales, count) = (matches!(op, Binary::Mul | Binary::Divide), tensor.len());
        let is_tame = |amount: f64| amount.is_finite() && (op != Binary::Divide || amount != 0.0);
        if tensor.shape()[self.channel_axis] != count
            || !tensor.scalars().all(|amount| is_tame(amount.to_f64()))
            || (scales && !b.is_constant(self.operands[1]))
        {
            return Ok(None);
        }
        let factor = |amount: Scalar| if op == Binary::Divide { amount.to_f64().recip() } else { amount.to_f64() };
        let factors: Vec<f64> = tensor.scalars().map(factor).collect();
        if scales && !self.weights_stay_in_range(b, &factors)? {
            return Ok(None);
        }
        let amounts = b.reshape(amounts, &[count.into()])?;
        self.operands[2] = b.binary(op, self.operands[2], amounts)?;
        if b.as_constant(self.operands[2]).is_some_and(|bias| bias.scalars().any(|own| own.to_f64().is_infinite())) {
            return Ok(None);
        }
        if scales {
            let weights = b.shape(self.operands[1]);
            let mut shape = vec![Expr::ONE; weights.len()];
            match self.op {
                Op::DepthwiseConv2d { .. } if count > 1 => shape[2..].copy_from_slice(&weights[2..]),
                _ => shape[0] = count.into(),
            }
            let amounts = b.reshape(amounts, &shape)?;
            self.operands[1] = b.binary(op, self.operands[1], amounts)?;
        }
        let result = b.op(self.op, &self.operands)?;
        self.views.into_iter().try_fold(result, |result, view| b.op(view, &[result])).map(Some)
    }

    /// Whether no filter overflows when it is scaled, or loses its digits to underflow. There is one factor, or one for
    /// each filter.
    fn weights_stay_in_range(&self, b: &mut Builder, factors: &[f64]) -> Result<bool> {
        let weights = b.require_constant(self.operands[1])?;
        let is_depthwise = matches!(self.op, Op::DepthwiseConv2d { .. });
        let filters: usize = if is_depthwise { weights.shape()[2..].iter().product() } else { weights.shape()[0] };
        let run = if is_depthwise { 1 } else { weights.shape()[1..].iter().product() };
        let (mut greatest, mut elements) = (vec![0f64; filters], weights.scalars());
        for filter in (0..filters).cycle().take(weights.len() / run.max(1)) {
            let magnitudes = elements.by_ref().take(run).map(|weight| weight.to_f64().abs());
            greatest[filter] = magnitudes.fold(greatest[filter], f64::max);
        }
        let (least, most) = (f64::from(f32::MIN_POSITIVE), f64::from(f32::MAX));
        Ok(greatest.into_iter().zip(factors.iter().cycle()).all(|(before, factor)| {
            let after = before * factor.abs();
            after <= most && (after >= least || after == 0.0 || before < least)
        }))
    }
}

fn absorb_padding(b: &mut Builder, mut op: Op, operands: &[Value]) -> Result<Option<Value>> {
    let (Op::Conv2d { window, .. } | Op::Conv3d { window, .. } | Op::DepthwiseConv2d { window }) = &mut op else {
        return Ok(None);
    };
    let (padded, perms) = match b.parts(operands[0]) {
        Some((Op::Transpose { perms }, source)) => (source[0], perms),
        _ => (operands[0], (0..b.rank(operands[0])).collect()),
    };
    let Some((Op::Pad { padding, value }, source)) = b.parts(padded) else { return Ok(None) };
    if value.to_f64() != 0.0 || [perms[0], perms[perms.len() - 1]].iter().any(|&axis| padding[axis] != [Expr::ZERO; 2])
    {
        return Ok(None);
    }
    for (own, &axis) in window.pad.iter_mut().zip(&perms[1..]) {
        *own = [own[0] + padding[axis][0], own[1] + padding[axis][1]];
    }
    let input = b.transpose(source[0], &perms)?;
    b.op(op, &[&[input], &operands[1..]].concat()).map(Some)
}
