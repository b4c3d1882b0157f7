//! Bilinear resizing. It does not rescale.

use tosac_middle::tosa::{Binary, Builder, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, bail, ensure};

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

fn taps(b: &mut Builder, o: &ResizeBilinear, dtype: DType, axis: usize, [input, output]: [Expr; 2]) -> Result<Taps> {
    let limits = format!("its axes must have 1 to {LONGEST_AXIS} elements, not {input} and {output}");
    for extent in [input, output] {
        b.check(extent - 1, &limits)?;
        b.check(Expr::from(LONGEST_AXIS) - extent, &limits)?;
    }
    let (corner, last, counter) = (i64::from(o.align_corners), b.size(DType::I32, input - 1)?, b.iota(output)?);
    let ratio = [input - corner, (output - corner).maximum(1)];
    let places = if dtype == DType::U8 { float_places } else { integer_places }(b, counter, ratio, o.half_pixel)?;
    let [below, above] = match dtype {
        DType::U8 => [Unary::Floor, Unary::Ceil].map(|round| b.unary(round, places)),
        _ => [0, PIXEL as i32 - 1].map(|nudge| compute(b, [places], |[place]| (place + nudge) >> PIXEL.ilog2() as i32)),
    };
    let mut inside =
        |at| compute(b, [at, last], |[at, last]| at.binary(Binary::Maximum, 0).binary(Binary::Minimum, last));
    let positions = [inside(below?)?, inside(above?)?];
    let (first, whole) = (b.cast(positions[0], b.dtype(places))?, if dtype == DType::U8 { 1.0 } else { PIXEL as f64 });
    let (start, whole) = (b.binary_scalar(Binary::Mul, first, whole)?, b.scalar_like(places, whole));
    let share = b.sub(places, start)?;
    let [near, far] = [b.sub(whole, share)?, share].map(|weights| {
        let weights = if dtype == DType::I16 { b.cast(weights, DType::I64)? } else { weights };
        ops::with_trailing_axes(b, weights, 4 - axis)
    });
    Ok(Taps { positions, weights: [near?, far?] })
}

/// Where each output pixel lies in the input, in units of `1 / PIXEL`.
fn integer_places(b: &mut Builder, counter: Value, [from, to]: [Expr; 2], half_pixel: bool) -> Result<Value> {
    let step = b.size(DType::I32, (from * PIXEL + to / 2) / to)?;
    compute(
        b,
        [counter, step],
        |[at, step]| if half_pixel { at * step + (step >> 1) - PIXEL as i32 / 2 } else { at * step },
    )
}

/// The same in pixels, as floats.
fn float_places(b: &mut Builder, counter: Value, [from, to]: [Expr; 2], half_pixel: bool) -> Result<Value> {
    let (from, to, half) = (b.size(DType::F32, from)?, b.size(DType::F32, to)?, if half_pixel { 0.5 } else { 0.0 });
    let (step, counter) = (b.div(from, to)?, b.cast(counter, DType::F32)?);
    let centres = b.binary_scalar(Binary::Add, counter, half)?;
    let places = b.mul(centres, step)?;
    b.binary_scalar(Binary::Sub, places, half)
}
