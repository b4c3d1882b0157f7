//! Resize and Upsample.

use tosac_middle::tosa::{Binary, Builder, Coordinates, Interpolation, ResizedAxis, Resizing, Rounding, Value, ops};
use tosac_middle::{DType, Expr, Result, bail, ensure};

use super::Convert::One;
use super::Table;
use super::support::{axes_or_all, channels_last, zeros};
use crate::node::Node;

pub const OPERATORS: Table =
    &[("Resize", One(|b, n| if n.opset < 11 { upsample(b, n) } else { resize(b, n) })), ("Upsample", One(upsample))];

fn floats(b: &mut Builder, x: Value) -> Result<Vec<f32>> {
    Ok(b.require_list(x)?.scalars().map(|element| element.to_f64() as f32).collect())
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
    let scales = n.get("scales")?.map_or_else(|| floats(b, n.input(1)?), Ok)?;
    let axes = by_scales(b, x, &(0..b.rank(x)).collect::<Vec<_>>(), &scales)?;
    let (larger, smaller) = axes.into_iter().partition(|axis| axis.scale >= Some(1.0));
    [(larger, Rounding::Floor), (smaller, Rounding::Ceil)].into_iter().try_fold(x, |x, (axes, rounding)| {
        let (coordinates, interpolation) = (Coordinates::Asymmetric, interpolation(n, rounding)?);
        apply(b, x, Resizing { axes, coordinates, interpolation, antialias: false, exclude_outside: false })
    })
}

fn resize(b: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let listed = axes_or_all(n.get("axes")?, b.rank(x))?;
    let [region, scales, sizes] =
        [1, 2, 3].map(|k| n.optional(k).filter(|&input| b.ty(input).elements() != Expr::ZERO));
    let policies =
        [("stretch", None), ("not_larger", Some(f32::min as fn(_, _) -> _)), ("not_smaller", Some(f32::max))];
    let policy = n.choice("keep_aspect_ratio_policy", &policies)?;
    let mut axes = match (scales, sizes) {
        (_, Some(sizes)) => by_sizes(b, x, &listed, sizes, policy)?,
        (Some(scales), None) => floats(b, scales).and_then(|scales| by_scales(b, x, &listed, &scales))?,
        (None, None) => bail!("it has neither scales nor sizes"),
    };
    let coordinates = coordinates(n)?;
    if let (Coordinates::Crop { .. }, Some(region)) = (coordinates, region) {
        let region = floats(b, region)?;
        ensure!(region.len() == 2 * axes.len(), "its roi must have {} entries", 2 * axes.len());
        for (k, axis) in axes.iter_mut().enumerate() {
            axis.region = [region[k], region[listed.len() + k]];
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
    resizing.axes.retain(|a| a.size != b.dim(x, a.axis) || a.scale.is_some_and(|s| s != 1.0) || a.region != [0.0, 1.0]);
    if resizing.axes.is_empty() {
        return Ok(x);
    }
    if resizing.axes.iter().any(|resized| resized.axis < 2) {
        return ops::resize(b, x, &resizing);
    }
    resizing.axes.iter_mut().for_each(|resized| resized.axis -= 1);
    channels_last(b, x, |b, x| ops::resize(b, x, &resizing))
}

fn by_scales(b: &mut Builder, x: Value, axes: &[usize], scales: &[f32]) -> Result<Vec<ResizedAxis>> {
    let fits = scales.len() == axes.len() && scales.iter().all(|scale| scale.is_normal() && *scale > 0.0);
    ensure!(fits, "its scales are {scales:?}, but must be {} positive numbers", axes.len());
    let resized = |(&axis, &scale)| {
        let size = scaled_extent(b, b.dim(x, axis), scale)?;
        Ok(ResizedAxis { scale: Some(scale), ..ResizedAxis::to(axis, size) })
    };
    axes.iter().zip(scales).map(resized).collect()
}

/// A formula that gives the right size up to this extent is kept, and a call with a greater one is refused.
const AMPLE_EXTENT: i64 = 1 << 20;

/// `floor(extent * scale)`. As in ONNX Runtime the product is rounded to float32 first, unless the scale is a multiple
/// of 1/64, which the model means exactly.
fn scaled_extent(b: &mut Builder, extent: Expr, scale: f32) -> Result<Expr> {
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
    let float = b.size(DType::F32, extent)?;
    let product = b.binary_scalar(Binary::Mul, float, scale.into())?;
    let (count, above_scale) =
        (ops::cast_truncating(b, product, DType::I64)?, (f64::from(scale) * 4097.0).ceil() as i64);
    let room = zeros(b, DType::I32, &[extent * above_scale / 4096, Expr::ZERO])?;
    let kept = b.truncate(room, 0, count)?;
    Ok(b.dim(kept, 0))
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
    common: Option<fn(f32, f32) -> f32>,
) -> Result<Vec<ResizedAxis>> {
    let sizes = b.require_sizes(sizes)?;
    ensure!(sizes.len() == axes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    let Some(common) = common else {
        return Ok(axes.iter().zip(sizes).map(|(&axis, size)| ResizedAxis::to(axis, size)).collect());
    };
    let number = |extent: Expr| extent.fixed("an extent whose aspect ratio is kept").map(|extent| extent as f32);
    let scales = axes.iter().zip(sizes).map(|(&axis, size)| Ok(number(size)? / number(b.dim(x, axis))?));
    let scale = scales.collect::<Result<Vec<_>>>()?.into_iter().reduce(common).unwrap_or(1.0);
    let resized = |&axis: &usize| {
        let size = (scale * number(b.dim(x, axis))?).round() as i64;
        Ok(ResizedAxis { scale: Some(scale), ..ResizedAxis::to(axis, size) })
    };
    axes.iter().map(resized).collect()
}
