//! Convolutions and matrix products.

use tosac_middle::tosa::{
    Bounded, Builder, Convolution, Destination, Multiplier, Quantized, RescaleRounding, Value, ops,
};
use tosac_middle::{DType, Expr, Result, Tensor, ensure};

use super::format::{Format, formats};
use super::scaling::{rescale, rescale_wide};
use super::term::compute;
use crate::file::options::{BatchMatMul, Conv2d, DepthwiseConv2d, FullyConnected, TransposeConv};
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;
use crate::ops::convolution::{channel_ratio, cropped_to_shape, matrices, ungrouped};

pub const OPERATORS: Table = &[
    ("BATCH_MATMUL", One(batch_matmul)),
    ("CONV_2D", One(conv_2d)),
    ("DEPTHWISE_CONV_2D", One(depthwise_conv_2d)),
    ("FULLY_CONNECTED", One(fully_connected)),
    ("TRANSPOSE_CONV", One(transpose_conv)),
];

/// The code of the element type.
const INT32: i8 = 2;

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
    /// `axis` is the one of the weights that counts output channels. `bias_type` is the option of that name.
    fn read(b: &mut Builder, n: &Node, [input, bias]: [usize; 2], axis: i32, bias_type: i8) -> Result<Self> {
        let ((x, input), stated, mut bias) = (n.quantized(b, input)?, n.input_info(1)?, n.optional(bias)?);
        let weight_formats = formats(stated)?;
        let zero_point = weight_formats[0].zero_point;
        if weight_formats.len() > 1 {
            ensure!(stated.quantization.axis == axis, "its weights have scales along another axis than {axis}");
            let is_shared = weight_formats.iter().all(|format| format.zero_point == zero_point);
            ensure!(is_shared, "its weights have a zero point for each channel, which is not supported");
        }
        if input.is_16_bit() && bias.is_none() && bias_type != INT32 {
            bias = Some(b.scalar(0i64));
        }
        if let Some(narrow) = bias.filter(|&bias| b.dtype(bias) == DType::I16) {
            bias = Some(b.cast(narrow, DType::I64)?);
        }
        let is_wide = bias.is_some_and(|bias| b.dtype(bias) == DType::I64);
        let weights = Quantized { value: n.input(1)?, zero_point };
        Ok(Self { x: input.holding(x), weights, bias, input, weight_formats, is_wide })
    }

    fn finish(&self, b: &mut Builder, n: &Node, sums: Bounded, activation: i8) -> Result<Value> {
        let output = n.output_format()?;
        let multiplier =
            |weights: &Format| Multiplier::of(self.input.wide_scale() * weights.wide_scale() / output.wide_scale());
        let multipliers: Vec<Multiplier> = self.weight_formats.iter().map(multiplier).collect();
        (if self.is_wide { rescale_wide } else { rescale })(b, sums, &multipliers, output.activated(activation)?)
    }

    fn convolve(&self, b: &mut Builder, n: &Node, how: &Convolution, activation: i8) -> Result<Value> {
        let sums = ops::integer_convolution(b, self.x, self.weights, self.bias, how)?;
        self.finish(b, n, sums, activation)
    }
}

fn conv_2d(b: &mut Builder, n: &Node) -> Result<Value> {
    let o: Conv2d = n.options()?;
    let ((_, [_, _, _, channels]), (_, [_, _, _, group])) = (n.ranked(b, 0)?, n.ranked(b, 1)?);
    let window = ungrouped(o.padding, &[o.stride_y, o.stride_x], &[o.dilation_y, o.dilation_x])?;
    let how = Convolution { groups: channel_ratio(channels, group)?, ..window };
    Layer::read(b, n, [0, 2], 0, o.bias_type)?.convolve(b, n, &how, o.activation)
}

fn depthwise_conv_2d(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, (_, [_, _, _, channels])): (DepthwiseConv2d, _) = (n.options()?, n.ranked(b, 0)?);
    let window = ungrouped(o.padding, &[o.stride_y, o.stride_x], &[o.dilation_y, o.dilation_x])?;
    let mut layer = Layer::read(b, n, [0, 2], 3, 0)?;
    layer.weights.value = b.transpose(layer.weights.value, &[3, 1, 2, 0])?;
    layer.convolve(b, n, &Convolution { groups: channels.fixed("the number of channels")?, ..window }, o.activation)
}

fn transpose_conv(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, layer): (TransposeConv, _) = (n.options()?, Layer::read(b, n, [2, 3], 0, 0)?);
    let how = cropped_to_shape(b, n, layer.weights.value, ungrouped(o.padding, &[o.stride_y, o.stride_x], &[1, 1])?)?;
    let sums = ops::integer_transposed_convolution(b, layer.x, layer.weights, layer.bias, &how)?;
    layer.finish(b, n, sums, o.activation)
}

fn fully_connected(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, (weights, [_, depth])): (FullyConnected, _) = (n.options()?, n.ranked(b, 1)?);
    ensure!(o.weights_format == 0, "shuffled weights are not supported");
    let mut layer = Layer::read(b, n, [0, 2], 0, o.bias_type)?;
    if !o.keep_rank {
        layer.x.value = ops::reshape_inferring(b, layer.x.value, &[Expr::from(-1), depth])?;
    }
    layer.weights.value = b.transpose(weights, &[1, 0])?;
    let sums = ops::integer_matmul(b, layer.x, layer.weights, layer.bias)?;
    if let (DType::U8, [weights]) = (n.output_dtype(0)?, &layer.weight_formats[..]) {
        let output = n.output_format()?;
        let real = layer.input.wide_scale() * weights.wide_scale() / output.wide_scale();
        return scale_as_doubles(b, sums, real, output.activated(o.activation)?);
    }
    layer.finish(b, n, sums, o.activation)
}

/// Gives the `u8` that a product in `f64` rounds to. An estimate is corrected by the sums at which results step up.
fn scale_as_doubles(b: &mut Builder, sums: Bounded, real: f64, to: Destination) -> Result<Value> {
    // From here on, every sum but 0 saturates.
    let real = real.min(256.0);
    let least_sum = |result: i32| {
        let steps = f64::from(result - to.zero_point);
        let near = ((steps - 0.5) / real) as i32;
        (-1..=1)
            .map(|offset| near.saturating_add(offset))
            .find(|&sum| (f64::from(sum) * real).round() >= steps)
            .unwrap_or(i32::MAX)
    };
    let thresholds = Tensor::from_vec(vec![257], (0..=256).map(least_sum).collect())?;
    let estimate = ops::rescale(
        b,
        sums,
        &[Multiplier::of(real)],
        RescaleRounding::Single,
        Destination::of(DType::U8, to.zero_point),
    )?;
    compute(b, [sums.value, estimate], |[sum, estimate]| {
        let [reached, passed] = [estimate, estimate + 1].map(|result| sum.at_least(result.look_up(&thresholds)));
        passed.select(estimate + 1, reached.select(estimate, estimate - 1)).store(Destination { zero_point: 0, ..to })
    })
}

fn batch_matmul(b: &mut Builder, n: &Node) -> Result<Value> {
    let columns = b.rank(n.input(1)?) as i32 - 1 - i32::from(n.options::<BatchMatMul>()?.transpose_right);
    let mut layer = Layer::read(b, n, [0, 2], columns, 0)?;
    [layer.x.value, layer.weights.value] = matrices(b, n)?;
    let sums = ops::integer_matmul(b, layer.x, layer.weights, layer.bias)?;
    layer.finish(b, n, sums, 0)
}
