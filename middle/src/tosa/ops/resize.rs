//! Resizing. Nearest and linear sampling at rational positions is TOSA's `resize`; the rest is a weighted gather.

use super::{product, resample};
use crate::tosa::{Builder, Op, ResizeAxis, ResizeMode, Value};
use crate::{DType, Expr, Result, ensure};

#[derive(Clone, Debug)]
pub struct Resizing {
    pub axes: Vec<ResizedAxis>,
    pub coordinates: Coordinates,
    pub interpolation: Interpolation,
    /// Widens the filter along an axis that shrinks.
    pub antialias: bool,
    /// Gives taps outside the input no weight, instead of reading its edge.
    pub exclude_outside: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ResizedAxis {
    pub axis: usize,
    pub size: Expr,
    /// By default, `size` over the input's extent.
    pub scale: Option<Scale>,
    /// For [`Coordinates::Crop`]: where the first and the last output lie, as fractions of the input, each an
    /// `f32` of rank 0. By default, at its ends.
    pub region: Option<[Value; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    Fixed(f32),
    /// An `f32` of rank 0.
    Computed(Value),
}

/// Where output position `o` samples the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    /// `o / scale`.
    Asymmetric,
    /// The first and last positions of input and output coincide.
    AlignCorners,
    /// `(o + 0.5) / scale - 0.5`.
    HalfPixel,
    /// As `HalfPixel`, moved so that the centres coincide even if `scale` gives no whole size.
    HalfPixelSymmetric,
    /// As `HalfPixel`, but a lone output samples position 0.
    PytorchHalfPixel,
    /// `(o + 0.5) / scale`.
    TfHalfPixel,
    /// As `AlignCorners` within each axis's region. A sample outside the input gives `outside`.
    Crop { outside: f32 },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    Nearest(Rounding),
    Linear,
    /// Keys' filter, with its parameter.
    Cubic {
        a: f32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
}

impl ResizedAxis {
    pub fn to(axis: usize, size: impl Into<Expr>) -> Self {
        Self { axis, size: size.into(), scale: None, region: None }
    }

    /// The scale as a fraction, if that is small enough for index arithmetic.
    fn ratio(&self, input: Expr) -> Option<(Expr, Expr)> {
        let Some(scale) = self.scale else { return Some((self.size.maximum(1), input)) };
        let Scale::Fixed(scale) = scale else { return None };
        let is_whole = |denominator: &i64| (scale * *denominator as f32).fract() == 0.0;
        let denominator = (0..=6).map(|power| 1 << power).find(is_whole).filter(|_| scale < 65536.0)?;
        Some((((scale * denominator as f32) as i64).into(), denominator.into()))
    }

    pub(super) fn fixed_scale(&self, input: Expr) -> Option<f64> {
        match self.scale {
            Some(Scale::Fixed(scale)) => Some(scale.into()),
            Some(Scale::Computed(_)) => None,
            None => Some(self.size.as_constant()? as f64 / input.as_constant()? as f64),
        }
    }

    pub fn changes(&self, input: Expr) -> bool {
        self.size != input || self.scale.is_some_and(|scale| scale != Scale::Fixed(1.0)) || self.region.is_some()
    }
}

impl Resizing {
    /// The positions that an axis samples, if they are simple fractions.
    fn fractions(&self, resized: &ResizedAxis, input: Expr) -> Option<ResizeAxis> {
        let size = resized.size;
        let (scale_n, scale_d, offset) = match (self.coordinates, resized.ratio(input)) {
            (Coordinates::AlignCorners, _) => ((size - 1).maximum(1), (input - 1).maximum(0), Expr::ZERO),
            (Coordinates::Crop { .. }, _) | (_, None) => return None,
            (Coordinates::Asymmetric, Some((n, d))) => (n, d, Expr::ZERO),
            (Coordinates::HalfPixel, Some((n, d))) => (n * 2, d * 2, d - n),
            (Coordinates::HalfPixelSymmetric, Some((n, d))) => (n * 2, d * 2, d - n + input * n - size * d),
            (Coordinates::PytorchHalfPixel, Some((n, d))) => (n * 2, d * 2, (d - n) * (size - 1).minimum(1)),
            (Coordinates::TfHalfPixel, Some((n, d))) => (n * 2, d * 2, d),
        };
        Some(ResizeAxis { scale_n, scale_d, offset, size })
    }

    /// The axis as TOSA's operator takes it, if it can.
    fn native(&self, resized: &ResizedAxis, input: Expr) -> Option<ResizeAxis> {
        let axis = self.fractions(resized, input)?;
        // TOSA rounds half up, so other roundings move the position by a number of half steps.
        let shift = match self.interpolation {
            Interpolation::Cubic { .. } => return None,
            Interpolation::Linear if self.antialias && resized.fixed_scale(input).is_none_or(|s| s < 1.0) => {
                return None;
            }
            Interpolation::Linear | Interpolation::Nearest(Rounding::HalfUp) => return Some(reduced(axis)),
            Interpolation::Nearest(Rounding::HalfDown) => Expr::from(-1),
            Interpolation::Nearest(Rounding::Floor) => -axis.scale_n,
            Interpolation::Nearest(Rounding::Ceil) => axis.scale_n - 2,
        };
        let (scale_n, scale_d) = (axis.scale_n * 2, axis.scale_d * 2);
        Some(reduced(ResizeAxis { scale_n, scale_d, offset: axis.offset * 2 + shift, ..axis }))
    }
}

/// Cancels what the three terms share, so that twice an open extent is resized by constants.
fn reduced(axis: ResizeAxis) -> ResizeAxis {
    let mut terms = [axis.scale_n, axis.scale_d, axis.offset];
    let divide =
        |terms: [Expr; 3], by: Expr| Some([terms[0].exact_div(by)?, terms[1].exact_div(by)?, terms[2].exact_div(by)?]);
    for atom in axis.scale_n.atoms().map(Expr::from).filter(|&atom| Expr::ONE.is_at_most(atom)) {
        terms = divide(terms, atom).unwrap_or(terms);
    }
    if let [Some(n), Some(d), Some(offset)] = terms.map(Expr::as_constant) {
        let common = [n, d, offset].map(i64::saturating_abs).into_iter().fold(0, num_integer::gcd).max(1);
        terms = [n, d, offset].map(|term| (term / common).into());
    }
    ResizeAxis { scale_n: terms[0], scale_d: terms[1], offset: terms[2], size: axis.size }
}

const FEW_CHANNELS: i64 = 8;
const MANY_PIXELS: i64 = 4096;

const UNCHANGED: ResizeAxis =
    ResizeAxis { scale_n: Expr::ONE, scale_d: Expr::ONE, offset: Expr::ZERO, size: Expr::ONE };

/// Two neighbouring axes make one operator, so an `[N, H, W, C]` image is the fastest. Integers are
/// interpolated as floats, and rounded.
pub fn resize(b: &mut Builder, x: Value, resizing: &Resizing) -> Result<Value> {
    let (dtype, is_nearest) = (b.dtype(x), matches!(resizing.interpolation, Interpolation::Nearest(_)));
    let mut x = if dtype.is_float() || is_nearest { x } else { b.cast(x, DType::F32)? };
    let axes = changing_axes(b, x, resizing)?;
    let others = (0..b.rank(x)).filter(|&axis| axes.iter().all(|resized| resized.axis != axis));
    // With few channels, vectors must run along the picture, and tables serve them better than formulas do.
    let widest = others.filter(|&axis| axis > 0 || b.rank(x) < 4).map(|axis| b.dim(x, axis).estimate()).max();
    let is_large = axes.iter().map(|resized| resized.size).product::<Expr>().estimate() >= MANY_PIXELS;
    let is_thin = !is_nearest && is_large && widest.is_none_or(|channels| channels < FEW_CHANNELS);
    let mut axes = axes.into_iter().peekable();
    while let Some(first) = axes.next() {
        let shape = b.shape(x);
        let native = |resized: &ResizedAxis| resizing.native(resized, shape[resized.axis]).filter(|_| !is_thin);
        let Some(along_first) = native(&first) else {
            x = resample(b, x, &first, resizing)?;
            continue;
        };
        let second = axes.next_if(|next| next.axis == first.axis + 1 && native(next).is_some());
        let mode = if is_nearest { ResizeMode::NearestNeighbor } else { ResizeMode::Bilinear };
        x = resize_pair(b, x, first.axis, mode, along_first, second.as_ref().and_then(native))?;
    }
    b.cast(x, dtype)
}

fn changing_axes(b: &mut Builder, x: Value, resizing: &Resizing) -> Result<Vec<ResizedAxis>> {
    let mut axes = resizing.axes.clone();
    axes.sort_by_key(|resized| resized.axis);
    ensure!(axes.is_sorted_by(|a, b| a.axis < b.axis), "an axis is resized twice");
    for &ResizedAxis { axis, size, scale, .. } in &axes {
        ensure!(axis < b.rank(x), "axis {axis} is out of range for {}", b.ty(x));
        if let Some(Scale::Fixed(scale)) = scale {
            ensure!(scale > 0.0 && scale.is_finite(), "a scale must be positive and finite");
        }
        b.check(size, "a new size must not be negative")?;
        b.check(b.dim(x, axis) - size.minimum(1), "an empty axis cannot be resized")?;
    }
    axes.retain(|resized| resized.changes(b.dim(x, resized.axis)));
    Ok(axes)
}

fn resize_pair(
    b: &mut Builder,
    x: Value,
    axis: usize,
    mode: ResizeMode,
    first: ResizeAxis,
    second: Option<ResizeAxis>,
) -> Result<Value> {
    let mut shape = b.shape(x);
    let end = axis + 1 + usize::from(second.is_some());
    let parts = [&shape[..axis], &shape[axis..=axis], &shape[axis + 1..end], &shape[end..]];
    let image = b.reshape(x, &parts.map(product))?;
    let axes = [first, second.unwrap_or(UNCHANGED)];
    let resized = b.op(Op::Resize { mode, axes }, &[image])?;
    shape[axis..end].copy_from_slice(&axes.map(|axis| axis.size)[..end - axis]);
    b.reshape(resized, &shape)
}
