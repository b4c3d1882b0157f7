//! Convolutions and matrix products.

use tosac_middle::tosa::{Bounded, Builder, Convolution, Multiplier, Quantized, RescaleRounding, Value};
use tosac_middle::{DType, Expr, Result, ensure};

use super::format::{Format, formats};
use crate::file::options::{Conv2d, DepthwiseConv2d, FullyConnected, TransposeConv};
use crate::node::{Node, fixed};
use crate::ops::Lowering::One;
use crate::ops::Table;
use crate::ops::convolution::{channel_ratio, cropped_to_shape, ungrouped};

pub const OPERATORS: Table = &[
    ("CONV_2D", One(conv_2d)),
    ("DEPTHWISE_CONV_2D", One(depthwise_conv_2d)),
    ("FULLY_CONNECTED", One(fully_connected)),
    ("TRANSPOSE_CONV", One(transpose_conv)),
];

/// The operands of a product with weights, which are input 1.
struct Layer {
    x: Quantized,
    weights: Quantized,
    bias: Option<Value>,
    input: Format,
    /// One, or one for each output channel.
    weight_formats: Vec<Format>,
    /// Whether the reference sums in 64 bits, which it then rounds in another way.
    is_wide: bool,
}

impl Layer {
    /// `axis` is the one of the weights that counts output channels.
    fn read(b: &mut Builder, n: &Node, [input, bias]: [usize; 2], axis: i32) -> Result<Self> {
        let ((x, input), stated, mut bias) = (n.quantized(b, input)?, n.input_info(1)?, n.optional(bias)?);
        let weight_formats = formats(stated)?;
        let zero_point = weight_formats[0].zero_point;
        if weight_formats.len() > 1 {
            ensure!(stated.quantization.axis == axis, "its weights have scales along another axis than {axis}");
            let is_shared = weight_formats.iter().all(|format| format.zero_point == zero_point);
            ensure!(is_shared, "its weights have a zero point for each channel, which is not supported");
        }
        if input.is_16_bit() && bias.is_none() {
            bias = Some(b.scalar(0i64));
        }
        let is_wide = bias.is_some_and(|bias| b.dtype(bias) == DType::I64);
        let weights = Quantized { value: n.input(1)?, zero_point };
        Ok(Self { x: input.holding(x), weights, bias, input, weight_formats, is_wide })
    }

    /// The kernels that have one multiplier only round the product of the scales to `f32`.
    fn finish(&self, b: &mut Builder, n: &Node, sums: Bounded, activation: i8, rounds_scale: bool) -> Result<Value> {
        let output = n.output_format()?;
        let multiplier = |weights: &Format| {
            let product = self.input.wide_scale() * weights.wide_scale();
            let multiplier =
                Multiplier::of(if rounds_scale { (product as f32).into() } else { product } / output.wide_scale());
            if self.is_wide { shortened(multiplier) } else { multiplier }
        };
        let multipliers: Vec<Multiplier> = self.weight_formats.iter().map(multiplier).collect();
        let rounding = if self.is_wide { RescaleRounding::Single } else { RescaleRounding::Double };
        b.rescale(sums, &multipliers, rounding, output.activated(activation)?)
    }

    fn convolve(&self, b: &mut Builder, n: &Node, how: &Convolution, activation: i8) -> Result<Value> {
        let sums = b.integer_convolution(self.x, self.weights, self.bias, how)?;
        self.finish(b, n, sums, activation, self.input.dtype == DType::U8)
    }
}

/// Rounded to the 15 bits that multiply a 64-bit sum.
pub fn shortened(multiplier: Multiplier) -> Multiplier {
    Multiplier { fraction: multiplier.fraction.saturating_add(1 << 15) & !0xffff, ..multiplier }
}

fn conv_2d(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: Conv2d = n.options()?;
    let ((_, [_, _, _, channels]), (_, [_, _, _, group])) = (n.ranked(b, 0)?, n.ranked(b, 1)?);
    let window = ungrouped(o.padding, &[o.stride_y, o.stride_x], &[o.dilation_y, o.dilation_x])?;
    let how = Convolution { groups: channel_ratio(channels, group)?, ..window };
    Layer::read(b, n, [0, 2], 0)?.convolve(b, n, &how, o.activation)
}

fn depthwise_conv_2d(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, (_, [_, _, _, channels])): (DepthwiseConv2d, _) = (n.options()?, n.ranked(b, 0)?);
    let window = ungrouped(o.padding, &[o.stride_y, o.stride_x], &[o.dilation_y, o.dilation_x])?;
    let mut layer = Layer::read(b, n, [0, 2], 3)?;
    layer.weights.value = b.transpose(layer.weights.value, &[3, 1, 2, 0])?;
    layer.convolve(b, n, &Convolution { groups: fixed("the number of channels", channels)?, ..window }, o.activation)
}

fn transpose_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, layer): (TransposeConv, _) = (n.options()?, Layer::read(b, n, [2, 3], 0)?);
    let how = cropped_to_shape(b, n, layer.weights.value, ungrouped(o.padding, &[o.stride_y, o.stride_x], &[1, 1])?)?;
    let sums = b.integer_transposed_convolution(layer.x, layer.weights, layer.bias, &how)?;
    layer.finish(b, n, sums, o.activation, layer.input.dtype == DType::U8)
}

fn fully_connected(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, (weights, [_, depth])): (FullyConnected, _) = (n.options()?, n.ranked(b, 1)?);
    ensure!(o.weights_format == 0, "shuffled weights are not supported");
    let mut layer = Layer::read(b, n, [0, 2], 0)?;
    if !o.keep_rank {
        layer.x.value = b.reshape_inferring(layer.x.value, &[Expr::from(-1), depth])?;
    }
    layer.weights.value = b.transpose(weights, &[1, 0])?;
    let sums = b.integer_matmul(layer.x, layer.weights, layer.bias)?;
    layer.finish(b, n, sums, o.activation, layer.weight_formats.len() == 1)
}
