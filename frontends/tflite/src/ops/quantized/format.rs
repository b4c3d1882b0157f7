//! The scales and zero points of an operator's tensors.

use tosac_middle::tosa::{Bounded, Builder, Destination, PortQuantization, Quantized, Value, ops};
use tosac_middle::{DType, Result, Scalar, Tensor, ensure};

use crate::file::schema::TensorInfo;
use crate::node::Node;
use crate::ops::elementwise::activation_range;

/// An element `q` stands for `scale * (q - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub dtype: DType,
    pub scale: f32,
    pub zero_point: i32,
}

/// Old converters give a vector the axis of the weights that it goes with.
fn quantized_axis(tensor: &TensorInfo) -> usize {
    if tensor.shape.len() == 1 { 0 } else { tensor.quantization.axis as usize }
}

/// How a model's input or output is quantized, if it has one scale.
pub fn port_format(tensor: &TensorInfo) -> Option<PortQuantization> {
    let Format { scale, zero_point, .. } = Format::of(tensor).ok().filter(|_| tensor.is_quantized())?;
    Some(PortQuantization { scale, zero_point })
}

/// One format for the whole tensor, or one for each position of its quantized axis.
pub fn formats(tensor: &TensorInfo) -> Result<Vec<Format>> {
    let (name, dtype, stated) = (&tensor.name, tensor.unpacked_dtype()?, &tensor.quantization);
    ensure!(
        stated.details_kind == 0,
        "tensor {name:?} is quantized by blocks, along several axes or in a custom way, which is not supported here"
    );
    let count = stated.scales.len();
    ensure!(dtype.is_integer() && dtype.bits() <= 32 && count > 0, "tensor {name:?} of {dtype} is not quantized");
    let extent = tensor.shape.get(quantized_axis(tensor)).map(|&extent| extent as usize);
    ensure!(
        count == 1 || extent == Some(count),
        "the {count} scales of tensor {name:?} do not fit its axis {}",
        stated.axis
    );
    let zero_points = &stated.zero_points;
    ensure!(
        [0, 1, count].contains(&zero_points.len()),
        "tensor {name:?} has {count} scales, but not as many zero points"
    );
    let format = |(position, &scale): (usize, &f32)| {
        let zero_point = zero_points.get(position).or(zero_points.first()).copied().unwrap_or(0);
        // A channel of weights that are all zero may have a scale of zero.
        ensure!(
            scale.is_finite() && (scale > 0.0 || (scale == 0.0 && count > 1)),
            "tensor {name:?} has the scale {scale}"
        );
        let fits = Scalar::from_i64(dtype, zero_point).to_i64() == zero_point;
        ensure!(fits, "tensor {name:?} has the zero point {zero_point}, which is no {dtype}");
        Ok(Format { dtype, scale, zero_point: zero_point as i32 })
    };
    stated.scales.iter().enumerate().map(format).collect()
}

/// The scales and the zero points, as floats that broadcast over `x`.
pub fn parameters(b: &mut Builder, x: Value, tensor: &TensorInfo, formats: &[Format]) -> Result<[Value; 2]> {
    let mut shape = vec![1; b.rank(x)];
    if formats.len() > 1 {
        ensure!(shape.len() == tensor.shape.len(), "tensor {:?} does not have the rank that it states", tensor.name);
        shape[quantized_axis(tensor)] = formats.len();
    }
    let mut constant = |of: fn(&Format) -> f32| {
        Tensor::from_vec(shape.clone(), formats.iter().map(of).collect()).map(|tensor| b.constant(tensor))
    };
    Ok([constant(|format| format.scale)?, constant(|format| format.zero_point as f32)?])
}

impl Format {
    pub fn of(tensor: &TensorInfo) -> Result<Self> {
        let formats = formats(tensor)?;
        ensure!(formats.len() == 1, "tensor {:?} must have one scale, not one for each channel", tensor.name);
        Ok(formats[0])
    }

    /// Of a tensor of 8 or 16 bits.
    fn narrow(tensor: &TensorInfo) -> Result<Self> {
        let format = Self::of(tensor)?;
        let is_known = matches!(format.dtype, DType::I8 | DType::U8 | DType::I16);
        ensure!(is_known, "tensor {:?} is a quantized {}, which is not supported here", tensor.name, format.dtype);
        Ok(format)
    }

    pub fn wide_scale(self) -> f64 {
        self.scale.into()
    }

    pub fn is_16_bit(self) -> bool {
        self.dtype == DType::I16
    }

    /// The zero point of a range that is the same on both sides of 0.
    pub fn middle(self) -> i32 {
        if self.dtype == DType::U8 { 128 } else { 0 }
    }

    pub fn holding(self, value: Value) -> Quantized {
        Quantized { value, zero_point: self.zero_point }
    }

    pub fn whole_range(self) -> Destination {
        Destination::of(self.dtype, self.zero_point)
    }

    /// The part of the type that stands for a range of real numbers.
    pub fn range(self, ends: [f64; 2]) -> Destination {
        let nearest = |end: f64| f64::from((end as f32 / self.scale).round()) + f64::from(self.zero_point);
        let [min, max] = ends.map(|end| Scalar::from_f64(self.dtype, nearest(end)));
        Destination { zero_point: self.zero_point, min, max }
    }

    pub fn activated(self, activation: i8) -> Result<Destination> {
        Ok(self.range(activation_range(activation)?))
    }
}

impl Node<'_> {
    /// An input of 8 or 16 bits with one scale.
    pub fn quantized(&self, b: &Builder, position: usize) -> Result<(Value, Format)> {
        let (value, format) = (self.input(position)?, Format::narrow(self.input_info(position)?)?);
        ensure!(b.dtype(value) == format.dtype, "input {position} has type {}, not {}", b.dtype(value), format.dtype);
        Ok((value, format))
    }

    /// Such an input, less its zero point.
    pub fn centered(&self, b: &mut Builder, position: usize) -> Result<(Bounded, Format)> {
        let (value, format) = self.quantized(b, position)?;
        Ok((ops::centered(b, format.holding(value))?, format))
    }

    pub fn output_format(&self) -> Result<Format> {
        Format::narrow(self.output(0)?)
    }
}

/// For a kernel that writes one format, whatever the file says.
pub fn expect_format(stated: Format, written: Format) -> Result<()> {
    let Format { dtype, scale, zero_point } = written;
    let agrees = (stated.dtype, stated.zero_point) == (dtype, zero_point) && (stated.scale / scale - 1.0).abs() < 0.01;
    ensure!(agrees, "its result must be {dtype} with the scale {scale} and the zero point {zero_point}");
    Ok(())
}
