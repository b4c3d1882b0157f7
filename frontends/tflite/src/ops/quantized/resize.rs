//! Bilinear resizing. It does not rescale.

use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, bail, ensure};

use super::term::compute;
use crate::file::options::ResizeBilinear;
use crate::node::Node;
use crate::ops::Lowering::One;
use crate::ops::Table;

pub const OPERATORS: Table = &[("RESIZE_BILINEAR", One(resize_bilinear))];

/// A whole pixel, where positions are integers.
const PIXEL: i64 = 1 << 10;
const LONGEST_AXIS: usize = 1 << 20;

/// For each output position along an axis, the two input positions round it and their weights.
struct Taps {
    positions: [Value; 2],
    weights: [Value; 2],
}

fn resize_bilinear(b: &mut Builder, n: &Node) -> Result<Value> {
    let (o, (x, [_, rows, columns, _])): (ResizeBilinear, _) = (n.options()?, n.ranked(b, 0)?);
    ensure!(!(o.align_corners && o.half_pixel), "align_corners and half_pixel_centers exclude each other");
    let [height, width] = n.sizes(b, 1)?[..] else { bail!("its new size must be a height and a width") };
    let dtype = n.quantized(b, 0)?.1.dtype;
    let (down, across) = (taps(b, &o, dtype, 1, [rows, height])?, taps(b, &o, dtype, 2, [columns, width])?);
    let mut sum = b.scalar_like(down.weights[0], 0.0);
    // The order of the terms matters to the kernel that sums floats.
    for (row, column) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
        let picked = ops::gather(b, x, down.positions[row], 1, 0)?;
        let picked = ops::gather(b, picked, across.positions[column], 2, 0)?;
        let wide = b.cast(picked, b.dtype(down.weights[row]))?;
        let term = b.mul(wide, down.weights[row])?;
        let term = b.mul(term, across.weights[column])?;
        sum = b.add(sum, term)?;
    }
    if dtype == DType::U8 {
        let nudged = b.binary_scalar(Binary::Add, sum, 0.5)?;
        return ops::cast_truncating(b, nudged, dtype);
    }
    // Rounding a 64-bit sum towards zero first does not move it across a tie.
    let narrow = if dtype == DType::I16 { b.binary_scalar(Binary::IntDiv, sum, PIXEL as f64)? } else { sum };
    compute(b, [narrow], |[sum]| sum.shifted_away(if dtype == DType::I16 { 10 } else { 20 }).cast(dtype))
}

fn taps(b: &mut Builder, o: &ResizeBilinear, dtype: DType, axis: usize, extents: [Expr; 2]) -> Result<Taps> {
    let [input, output] = extents.map(|extent| extent.fixed("a resized axis of a quantized tensor"));
    let (input, output) = (input?, output?);
    let fit = [input, output].iter().all(|extent| (1..=LONGEST_AXIS).contains(extent));
    ensure!(fit, "its axes must have 1 to {LONGEST_AXIS} elements, not {input} and {output}");
    let corner = usize::from(o.align_corners && output > 1);
    let (from, to) = ((input - corner) as i64, (output - corner) as i64);
    let place = |at: i64| {
        if dtype == DType::U8 {
            let half = if o.half_pixel { 0.5 } else { 0.0 };
            return f64::from((at as f32 + half) * (from as f32 / to as f32) - half);
        }
        let step = (PIXEL * from + to / 2) / to;
        (at * step + if o.half_pixel { step / 2 - PIXEL / 2 } else { 0 }) as f64 / PIXEL as f64
    };
    b.budget.spend_on(&[4, output])?;
    let places: Vec<f64> = (0..output as i64).map(place).collect();
    let inside = |position: f64| position.clamp(0.0, (input - 1) as f64);
    let (weight_type, whole) = match dtype {
        DType::U8 => (DType::F32, 1.0),
        DType::I16 => (DType::I64, PIXEL as f64),
        _ => (DType::I32, PIXEL as f64),
    };
    let share = |place: f64| (place - inside(place.floor())) * whole;
    let mut list = |dtype, shape: &[usize], of: &dyn Fn(f64) -> f64| {
        let elements = places.iter().map(|&place| Scalar::from_f64(dtype, of(place)));
        Tensor::from_scalars(dtype, shape.to_vec(), elements).map(|tensor| b.constant(tensor))
    };
    let along_axis = &[output, 1, 1][..4 - axis];
    Ok(Taps {
        positions: [
            list(DType::I32, &[output], &|place| inside(place.floor()))?,
            list(DType::I32, &[output], &|place| inside(place.ceil()))?,
        ],
        weights: [
            list(weight_type, along_axis, &|place| whole - share(place))?,
            list(weight_type, along_axis, &share)?,
        ],
    })
}
