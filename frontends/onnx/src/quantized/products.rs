//! Exact sums of products of integers, whose zero points may differ by channel or be known only at run time.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Convolution, Padding, Quantized, Value, ops};
use tosac_middle::{DType, Result, Scalar, ensure};

use super::{Grid, Scaled};
use crate::ops::support::{along, channels_last};

/// Integers of 8 bits, and a zero point that broadcasts to them.
#[derive(Clone, Copy)]
pub struct Factor {
    pub integers: Value,
    pub zero_point: Value,
}

impl From<Scaled> for Factor {
    fn from(scaled: Scaled) -> Self {
        Self { integers: scaled.integers, zero_point: scaled.grid.zero_point }
    }
}

impl Factor {
    /// The integers with the zero point that a kernel can take, and as `i32` any that is left to correct for.
    fn split(self, b: &mut Builder) -> Result<(Quantized, Option<Value>)> {
        let dtype = b.dtype(self.integers);
        ensure!(matches!(dtype, DType::I8 | DType::U8), "expected a tensor of i8 or u8, but found one of {dtype}");
        let known = b.as_scalar(self.zero_point).map(|zero| zero.to_i64() as i32);
        let rest = known.is_none().then(|| b.cast(self.zero_point, DType::I32)).transpose()?;
        Ok((Quantized { value: self.integers, zero_point: known.unwrap_or(0) }, rest))
    }

    /// Leaves nothing to correct for, by widening if it must.
    fn whole(self, b: &mut Builder) -> Result<Quantized> {
        match self.split(b)? {
            (quantized, None) => Ok(quantized),
            _ => Ok(Quantized { value: ops::center(b, self.integers, self.zero_point)?, zero_point: 0 }),
        }
    }
}

/// Sums of products, as the numbers that they stand for.
pub fn scaled_sums(b: &mut Builder, sums: Value, scales: [Value; 2]) -> Result<Scaled> {
    let grid = Grid { scale: b.mul(scales[0], scales[1])?, zero_point: b.scalar(0), dtype: DType::I32 };
    Ok(Scaled { integers: sums, grid })
}

/// The sums of `x - zero_point` over axes, which stay. Those of weights are worked out now.
fn totals(b: &mut Builder, x: Quantized, axes: &[usize]) -> Result<Value> {
    let centered = ops::centered(b, x)?.value;
    let sums = b.reduce(ReduceOp::Sum, centered, axes, true)?;
    if !b.is_constant(x.value) {
        return Ok(sums);
    }
    let sums = b.require_constant(sums)?;
    Ok(b.constant(sums))
}

fn minus_product(b: &mut Builder, x: Value, factors: [Value; 2]) -> Result<Value> {
    let product = b.mul(factors[0], factors[1])?;
    b.sub(x, product)
}

/// NumPy's `matmul` in `i32`. Zero points may differ between the rows of `left` and the columns of `right`.
pub fn matmul(b: &mut Builder, left: Factor, right: Factor) -> Result<Value> {
    let (Some(left_depth), Some(right_depth)) =
        (b.rank(left.integers).checked_sub(1).filter(|&axis| axis > 0), b.rank(right.integers).checked_sub(2))
    else {
        let (left, right) = (left.whole(b)?, right.whole(b)?);
        return Ok(ops::integer_matmul(b, left, right, None)?.value);
    };
    let ((left, left_zero), (right, right_zero)) = (left.split(b)?, right.split(b)?);
    let mut sums = ops::integer_matmul(b, left, right, None)?.value;
    if let Some(zero) = left_zero {
        let mut columns = totals(b, right, &[right_depth])?;
        if let Some(right_zero) = right_zero {
            let depth = b.size(DType::I32, b.dim(right.value, right_depth))?;
            columns = minus_product(b, columns, [right_zero, depth])?;
        }
        sums = minus_product(b, sums, [zero, columns])?;
    }
    if let Some(zero) = right_zero {
        let rows = totals(b, left, &[left_depth])?;
        sums = minus_product(b, sums, [zero, rows])?;
    }
    Ok(sums)
}

/// `x [N, C, spatial..]` with one zero point, and `weights [M, C / groups, kernel..]` with one for each `M`.
pub fn convolution(
    b: &mut Builder,
    [x, weights]: [Factor; 2],
    bias: Option<Value>,
    (how, kernel): (Convolution, Vec<usize>),
) -> Result<Value> {
    ensure!(b.rank(x.zero_point) == 0, "its input must have one zero point, not {}", b.ty(x.zero_point));
    let (mut weights, last) = (weights.whole(b)?, kernel.len() + 1);
    weights.value = b.move_axis(weights.value, 1, last)?;
    let (input, late_zero) = x.split(b)?;
    channels_last(b, input.value, |b, value| {
        let Some(zero) = late_zero else {
            return Ok(ops::integer_convolution(b, Quantized { value, ..input }, weights, bias, &how)?.value);
        };
        let margins = how.padding.resolve(&b.shape(value)[1..last], &kernel, &how.stride, &how.dilation)?;
        let value = ops::pad_with(b, value, &ops::image_padding(&margins), x.zero_point)?;
        let how = Convolution { padding: Padding::Valid, ..how };
        let sums = ops::integer_convolution(b, Quantized { value, ..input }, weights, bias, &how)?.value;
        let filters = totals(b, weights, &(1..=last).collect::<Vec<_>>())?;
        let filters = b.move_axis(filters, 0, last)?;
        minus_product(b, sums, [zero, filters])
    })
}

/// As [`convolution`], with the scales.
pub fn scaled_convolution(
    b: &mut Builder,
    [x, weights]: [Scaled; 2],
    bias: Option<Value>,
    geometry: (Convolution, Vec<usize>),
) -> Result<Scaled> {
    ensure!(x.grid.is_uniform(b), "its input must have one scale and one zero point");
    let sums = convolution(b, [x.into(), weights.into()], bias, geometry)?;
    let by_channel = weights.grid.map(b, |b, parameter| b.move_axis(parameter, 0, 1))?;
    scaled_sums(b, sums, [x.grid.scale, by_channel.scale])
}

/// As [`matmul`], with the scales.
pub fn scaled_matmul(b: &mut Builder, left: Scaled, right: Scaled) -> Result<Scaled> {
    let has_vector = b.rank(left.integers) == 1 || b.rank(right.integers) == 1;
    let fits = |other: Scaled| !has_vector || b.rank(other.grid.scale) <= 1;
    ensure!(fits(left) && fits(right), "a product with a vector cannot have scales of rank 2 or more");
    let sums = matmul(b, left.into(), right.into())?;
    scaled_sums(b, sums, [left.grid.scale, right.grid.scale])
}

/// Adds a constant or an input to sums, in their own steps.
pub fn plus_integers(b: &mut Builder, sums: Scaled, bias: Option<Value>) -> Result<Scaled> {
    let bias = bias.unwrap_or_else(|| b.scalar(Scalar::zero(DType::I32)));
    Ok(Scaled { integers: b.add(sums.integers, bias)?, ..sums })
}

/// Lays a parameter with an entry for each position of `axis` along that axis of `x`.
pub fn per_axis(b: &mut Builder, parameter: Value, x: Value, axis: usize) -> Result<Value> {
    if b.rank(parameter) == 0 {
        return Ok(parameter);
    }
    let laid = along(b, parameter, axis, b.rank(x))?;
    b.require_equal(
        b.dim(laid, axis),
        b.dim(x, axis),
        "the number of scales or zero points and the extent of their axis",
    )?;
    Ok(laid)
}
