//! Products, pools and resizing.

use tosac_middle::DType::{self, F32, I8, I32};
use tosac_middle::tosa::{ResizeAxis, ResizeMode, Window};
use tosac_middle::{Expr, Result, Scalar, Tensor, ensure, error};

use super::block::{BlockWriter, Operand, fixed, integers};
use crate::operators::{LARGEST_RESIZED, most_averaged};
use crate::schema::{Attributes, BILINEAR, Convolution, NEAREST, PROPAGATE_NAN, Pool, Resize, TransposedConvolution};
use crate::types;

fn sum_type(dtype: DType) -> u32 {
    types::code(if dtype.is_float() { F32 } else { I32 }).unwrap_or_default()
}

/// Both factors of a product, each with its zero point. `zero_point` is the second one's.
fn factors(inputs: &[Operand], zero_point: Option<&Operand>, result: &Operand) -> Result<[(Operand, Operand); 2]> {
    let [(left, left_zero), (right, right_zero)] = [0, 1].map(|factor| uncentered(&inputs[factor]));
    let is_listed = result.dtype.is_float() || (left.dtype, right.dtype, result.dtype) == (I8, I8, I32);
    ensure!(is_listed, "of {} and {} into {}", left.dtype, right.dtype, result.dtype);
    let stated = zero_point.map_or(Some(0), |operand| operand.splat_value().map(Scalar::to_i64));
    let right_zero = stated.and_then(|stated| i8::try_from(stated.saturating_add(right_zero.into())).ok());
    let right_zero = right_zero.ok_or_else(|| error!("with a zero point that is no constant of i8"))?;
    let left_zero = Operand::setting(left.dtype, left_zero.into())?;
    let right_zero = Operand::setting(right.dtype, right_zero.into())?;
    Ok([(left, left_zero), (right, right_zero)])
}

/// The builders subtract a zero point that they cannot fold away, in `i16`. This finds the bytes and the zero point.
fn uncentered(x: &Operand) -> (Operand, i8) {
    let from_constant = || {
        let (tensor, elements) = x.constant.as_ref().and_then(|tensor| Some((tensor, tensor.to_vec::<i16>().ok()?)))?;
        let (least, greatest) = (i32::from(*elements.iter().min()?), i32::from(*elements.iter().max()?));
        let zero_point = i8::try_from((-128 - least).max(0) + (127 - greatest).min(0)).ok()?;
        let moved = elements.iter().map(|&element| i8::try_from(i32::from(element) + i32::from(zero_point)).ok());
        let bytes = Tensor::from_vec(tensor.shape().into(), moved.collect::<Option<_>>()?).ok()?;
        Some((Operand::constant(bytes), zero_point))
    };
    x.centered_from.as_deref().cloned().or_else(from_constant).unwrap_or_else(|| (x.clone(), 0))
}

impl BlockWriter<'_> {
    pub fn matmul(&mut self, inputs: &[Operand], result: &Operand) -> Result<Operand> {
        let [(left, left_zero), (right, right_zero)] = factors(inputs, inputs.get(2), result)?;
        self.apply("MATMUL", Attributes::Empty, &[&left, &right, &left_zero, &right_zero], result)
    }

    /// The weights' spatial axes start at `first_tap_axis`.
    pub fn convolution(
        &mut self,
        name: &str,
        window: &Window,
        inputs: &[Operand],
        first_tap_axis: usize,
        result: &Operand,
    ) -> Result<Operand> {
        let [(x, input_zero), (weights, weights_zero)] = factors(inputs, inputs.get(3), result)?;
        let (x, pad) = self.fitted(&x, &weights.shape[first_tap_axis..], window)?;
        let (stride, dilation) = (integers(&window.stride), integers(&window.dilation));
        let attributes = Attributes::of(Convolution { pad, stride, dilation, sum_type: sum_type(result.dtype) });
        self.apply(name, attributes, &[&x, &weights, &inputs[2], &input_zero, &weights_zero], result)
    }

    pub fn transposed_convolution(
        &mut self,
        out_pad: &[[Expr; 2]; 2],
        stride: &[usize],
        inputs: &[Operand],
        result: &Operand,
    ) -> Result<Operand> {
        let [(x, input_zero), (weights, weights_zero)] = factors(inputs, None, result)?;
        let out_pad: Vec<i32> = fixed(out_pad.iter().flatten())?.into_iter().map(|amount| amount as i32).collect();
        let is_listed = (0..4).all(|side| out_pad[side] > -(weights.shape[1 + side / 2] as i32));
        ensure!(is_listed, "that crops a whole kernel or more");
        let (stride, sum_type) = (integers(stride), sum_type(result.dtype));
        let attributes = Attributes::of(TransposedConvolution { out_pad, stride, sum_type });
        self.apply("TRANSPOSE_CONV2D", attributes, &[&x, &weights, &inputs[2], &input_zero, &weights_zero], result)
    }

    pub fn pool(
        &mut self,
        averages: bool,
        kernel: &[usize; 2],
        window: &Window,
        x: &Operand,
        result: &Operand,
    ) -> Result<Operand> {
        ensure!(window.dilation == [1, 1], "with dilation");
        let is_exact = !averages || x.dtype.is_float() || kernel[0] * kernel[1] < most_averaged(x.dtype);
        ensure!(is_exact, "of {} integers or more", most_averaged(x.dtype));
        let (x, pad) = self.fitted(x, kernel, window)?;
        let mode = if averages { sum_type(x.dtype) } else { PROPAGATE_NAN };
        let pool = Pool { kernel: integers(kernel), stride: integers(&window.stride), pad, mode };
        ensure!(pool.is_padded_within_window(), "with a window that holds only padding");
        let zero = Operand::setting(x.dtype, 0)?;
        match averages {
            true => self.apply("AVG_POOL2D", Attributes::of(pool), &[&x, &zero, &zero], result),
            false => self.apply("MAX_POOL2D", Attributes::of(pool), &[&x], result),
        }
    }

    /// TOSA's last window must end where the padded input does. Gives the input and the padding that it reaches.
    fn fitted(&mut self, x: &Operand, kernel: &[usize], window: &Window) -> Result<(Operand, Vec<i32>)> {
        let (mut shape, mut pad) = (x.shape.clone(), Vec::new());
        for (axis, amounts) in window.pad.iter().enumerate() {
            let (amounts, extent) = (fixed(amounts)?, &mut shape[axis + 1]);
            let (before, after) = (amounts[0] as usize, amounts[1] as usize);
            let span = (kernel[axis] - 1) * window.dilation[axis] + 1;
            let unread = (before + *extent + after).saturating_sub(span) % window.stride[axis];
            *extent = extent.saturating_sub(unread.saturating_sub(after));
            pad.extend([before, after.saturating_sub(unread)]);
        }
        Ok((self.slice(x, vec![0; shape.len()], &shape)?, integers(&pad)))
    }

    pub fn resize(
        &mut self,
        mode: ResizeMode,
        axes: &[ResizeAxis; 2],
        x: &Operand,
        result: &Operand,
    ) -> Result<Operand> {
        let (mut scale, mut offsets, mut borders) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, along) in (1..).zip(axes) {
            let parts = fixed([&along.scale_n, &along.scale_d, &along.offset])?;
            let common = parts.iter().map(|part| part.saturating_abs()).fold(0, num_integer::gcd).max(1);
            let [unit, step, offset] = [0, 1, 2].map(|part| parts[part] / common);
            let [extent, size] = [x, result].map(|operand| operand.shape[axis] as i64);
            let border = (size - 1) * step + offset - (extent - 1) * unit;
            let is_listed = extent.max(size) <= LARGEST_RESIZED
                && unit <= 2048
                && (1..16 * unit).contains(&step)
                && (-unit..16 * unit).contains(&offset)
                && (-16 * unit..unit).contains(&border);
            ensure!(is_listed, "with a scale, an offset or an extent past TOSA's limits");
            scale.extend([unit, step]);
            offsets.push(offset);
            borders.push(border);
        }
        let inputs = [x, &self.shape(scale)?, &self.shape(offsets)?, &self.shape(borders)?];
        let mode = if mode == ResizeMode::Bilinear { BILINEAR } else { NEAREST };
        self.apply("RESIZE", Attributes::of(Resize { mode }), &inputs, result)
    }
}
