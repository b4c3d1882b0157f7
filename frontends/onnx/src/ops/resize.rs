//! Resize and Upsample.

use tosac_middle::tosa::{
    Binary, Builder, Coordinates, Interpolation, MAX_RANK, ResizedAxis, Resizing, Rounding, Scale, Unary, Value, ops,
};
use tosac_middle::{DType, Expr, Result, bail, ensure, error};

use super::Convert::One;
use super::Table;
use super::support::{axes_or_all, channels_last};
use crate::node::Node;

pub const OPERATORS: Table =
    &[("Resize", One(|b, n| if n.opset < 11 { upsample(b, n) } else { resize(b, n) })), ("Upsample", One(upsample))];

/// Those of the batch and the channels are known even where the model computes the others.
fn scales(b: &mut Builder, x: Value) -> Result<Vec<Scale>> {
    let count = b.ty(x).elements().as_usize().filter(|&count| count <= MAX_RANK);
    let scale = |position| {
        let element = b.element(x, position)?;
        Ok(match b.as_setting(element)? {
            Some(known) => Scale::Fixed(known.at(0).to_f64() as f32),
            None => Scale::Computed(b.cast(element, DType::F32)?),
        })
    };
    (0..count.ok_or_else(|| error!("it needs one scale for each axis"))?).map(scale).collect()
}

fn interpolation(n: &Node, rounding: Rounding) -> Result<Interpolation> {
    let cubic = Interpolation::Cubic { a: n.or("cubic_coeff_a", -0.75)? as f32 };
    let linear = Interpolation::Linear;
    n.choice(
        "mode",
        &[("nearest", Interpolation::Nearest(rounding)), ("linear", linear), ("bilinear", linear), ("cubic", cubic)],
    )
}

/// Also Resize in opset 10.
fn upsample(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let scales = match n.get::<Vec<f32>>("scales")? {
        Some(scales) => scales.into_iter().map(Scale::Fixed).collect(),
        None => scales(b, n.input(1)?)?,
    };
    let axes = by_scales(b, x, &(0..b.rank(x)).collect::<Vec<_>>(), &scales)?;
    let is_nearest = matches!(interpolation(n, Rounding::Floor)?, Interpolation::Nearest(_));
    let is_computed = scales.iter().any(|scale| matches!(scale, Scale::Computed(_)));
    // Only Resize may shrink an axis, and it then rounds the other way.
    if is_computed && is_nearest && n.proto.op_type == "Resize" {
        for axis in axes.iter().filter(|axis| matches!(axis.scale, Some(Scale::Computed(_)))) {
            b.check(axis.size - b.dim(x, axis.axis), "in opset 10, a scale that the model computes must be 1 or more")?;
        }
    }
    let shrinks = |axis: &ResizedAxis| matches!(axis.scale, Some(Scale::Fixed(..1.0)));
    let (smaller, larger) = axes.into_iter().partition(shrinks);
    [(larger, Rounding::Floor), (smaller, Rounding::Ceil)].into_iter().try_fold(x, |x, (axes, rounding)| {
        let (coordinates, interpolation) = (Coordinates::Asymmetric, interpolation(n, rounding)?);
        apply(b, x, Resizing { axes, coordinates, interpolation, antialias: false, exclude_outside: false })
    })
}

fn resize(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let listed = axes_or_all(n.get("axes")?, b.rank(x))?;
    let [region, factors, sizes] =
        [1, 2, 3].map(|k| n.optional(k).filter(|&input| b.ty(input).elements() != Expr::ZERO));
    let policies = [("stretch", None), ("not_larger", Some(Binary::Minimum)), ("not_smaller", Some(Binary::Maximum))];
    let policy = n.choice("keep_aspect_ratio_policy", &policies)?;
    let mut axes = match (factors, sizes) {
        (_, Some(sizes)) => by_sizes(b, x, &listed, sizes, policy)?,
        (Some(factors), None) => scales(b, factors).and_then(|scales| by_scales(b, x, &listed, &scales))?,
        (None, None) => bail!("it has neither scales nor sizes"),
    };
    let coordinates = coordinates(n)?;
    if let (Coordinates::Crop { .. }, Some(region)) = (coordinates, region) {
        ensure!(b.ty(region).elements() == (2 * axes.len()).into(), "its roi must have {} entries", 2 * axes.len());
        let region = b.cast(region, DType::F32)?;
        for (k, axis) in axes.iter_mut().enumerate() {
            let ends = [b.element(region, k)?, b.element(region, listed.len() + k)?];
            let is_whole = ends.map(|end| b.as_scalar(end)) == [Some(0f32.into()), Some(1f32.into())];
            axis.region = (!is_whole).then_some(ends);
        }
    }
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Floor),
        ("ceil", Rounding::Ceil),
    ];
    let interpolation = interpolation(n, n.choice("nearest_mode", &roundings)?)?;
    let (antialias, exclude_outside) = (n.flag("antialias")?, n.flag("exclude_outside")?);
    apply(b, x, Resizing { axes, coordinates, interpolation, antialias, exclude_outside })
}

fn coordinates(n: &Node) -> Result<Coordinates> {
    let choices = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Coordinates::TfHalfPixel),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
        ("tf_crop_and_resize", Coordinates::Crop { outside: n.or("extrapolation_value", 0.0)? as f32 }),
    ];
    n.choice("coordinate_transformation_mode", &choices)
}

fn apply(b: &mut Builder, x: Value, mut resizing: Resizing) -> Result<Value> {
    resizing.axes.retain(|resized| resized.changes(b.dim(x, resized.axis)));
    if resizing.axes.is_empty() {
        return Ok(x);
    }
    if resizing.axes.iter().any(|resized| resized.axis < 2) {
        return ops::resize(b, x, &resizing);
    }
    resizing.axes.iter_mut().for_each(|resized| resized.axis -= 1);
    channels_last(b, x, |b, x| ops::resize(b, x, &resizing))
}

fn by_scales(b: &mut Builder, x: Value, axes: &[usize], scales: &[Scale]) -> Result<Vec<ResizedAxis>> {
    ensure!(scales.len() == axes.len(), "it has {} scales for {} axes", scales.len(), axes.len());
    let resized = |(&axis, &scale)| {
        let size = match scale {
            Scale::Fixed(scale) => scaled_extent(b, b.dim(x, axis), scale)?,
            Scale::Computed(scale) => {
                let count = float_product(b, b.dim(x, axis), scale, 0.0)?;
                b.require_extents(count)?[0]
            }
        };
        Ok(ResizedAxis { scale: Some(scale), ..ResizedAxis::to(axis, size) })
    };
    axes.iter().zip(scales).map(resized).collect()
}

/// A formula that gives the right size up to this extent is kept, and a call with a greater one is refused.
const AMPLE_EXTENT: i64 = 1 << 20;

/// `floor(extent * scale)`. As in ONNX Runtime the product is rounded to float32 first, unless the scale is a multiple
/// of 1/64, which the model means exactly.
fn scaled_extent(b: &mut Builder, extent: Expr, scale: f32) -> Result<Expr> {
    ensure!(scale.is_normal() && scale > 0.0, "its scale {scale} is not a positive number");
    if (scale * 64.0).fract() == 0.0 {
        return Ok(extent * (scale * 64.0) as i64 / 64);
    }
    if let Some(extent) = extent.as_constant() {
        return Ok(((extent as f32 * scale) as i64).into());
    }
    if let Some((numerator, denominator, most)) = equivalent_fraction(scale)
        && (most >= AMPLE_EXTENT || extent.is_at_most(most))
    {
        b.check(
            Expr::from(most) - extent,
            &format!("with a scale of {scale}, {extent} may be at most {most}: use --shape"),
        )?;
        return Ok(extent * numerator / denominator);
    }
    // No fraction rounds as float32 does, so the model works the size out as it runs.
    let (above_scale, scale) = ((f64::from(scale) * 4097.0).ceil() as i64, b.scalar(scale));
    let count = float_product(b, extent, scale, 0.0)?;
    b.count_up_to(count, extent * above_scale / 4096)
}

/// `floor(extent * scale + shift)` in float32, as `i64`.
fn float_product(b: &mut Builder, extent: Expr, scale: Value, shift: f64) -> Result<Value> {
    let extent = b.size(DType::F32, extent)?;
    let product = b.mul(extent, scale)?;
    let shifted = if shift == 0.0 { product } else { b.binary_scalar(Binary::Add, product, shift)? };
    let whole = b.unary(Unary::Floor, shifted)?;
    b.cast(whole, DType::I64)
}

/// The simplest fraction that rounds to the scale, and the greatest extent up to which both give the same sizes.
fn equivalent_fraction(scale: f32) -> Option<(i64, i64, i64)> {
    let (real, half_unit) = (f64::from(scale), f64::from(f32::EPSILON) / 2.0);
    let mut fractions = (1..4096).map(f64::from).map(|denominator| ((real * denominator).round(), denominator));
    let (numerator, denominator) =
        fractions.find(|(numerator, denominator)| (numerator / denominator) as f32 == scale)?;
    // A product that should be whole must round up to it, and any other must not.
    let falls_short = real * denominator < numerator * (1.0 - half_unit / 2.0);
    let most = (0.5 / half_unit / numerator) as i64 - 1;
    (!falls_short).then_some((numerator as i64, denominator as i64, most))
}

/// `common` picks the one scale that keeps the aspect ratio.
fn by_sizes(
    b: &mut Builder,
    x: Value,
    axes: &[usize],
    sizes: Value,
    common: Option<Binary>,
) -> Result<Vec<ResizedAxis>> {
    let sizes = b.require_extents(sizes)?;
    ensure!(sizes.len() == axes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    let Some(common) = common else {
        return Ok(axes.iter().zip(sizes).map(|(&axis, size)| ResizedAxis::to(axis, size)).collect());
    };
    let mut scale = None;
    for (&axis, size) in axes.iter().zip(sizes) {
        let (size, extent) = (b.size(DType::F32, size)?, b.size(DType::F32, b.dim(x, axis))?);
        let own = b.div(size, extent)?;
        scale = Some(scale.map_or(Ok(own), |earlier| b.binary(common, earlier, own))?);
    }
    let Some(value) = scale else { return Ok(Vec::new()) };
    let scale = scales(b, value)?.pop();
    let resized = |&axis: &usize| {
        let count = float_product(b, b.dim(x, axis), value, 0.5)?;
        Ok(ResizedAxis { scale, ..ResizedAxis::to(axis, b.require_extents(count)?[0]) })
    };
    axes.iter().map(resized).collect()
}
