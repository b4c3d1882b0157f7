//! Extreme floats, infinities and NaN, and flat and huge ranges.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Convolution, Op, Padding, Pool, ResizeAxis, ResizeMode, Unary, ops};
use tosac_middle::{Expr, Result};

use super::bounded::{self, Bounded};
use super::draw::{Draw, EXTREMES, NOT_FINITE, Spread};
use super::oracle::check_bounded;

/// Those that do not oscillate, so that their error can be bounded.
const FUNCTIONS: [Unary; 16] = {
    use Unary::*;
    [Abs, Negate, Exp, Log, Tanh, Sigmoid, Erf, Sqrt, Rsqrt, Reciprocal, Expm1, Log1p, Softplus, Atan, Asinh, Floor]
};
const ARITHMETIC: [Binary; 6] =
    [Binary::Add, Binary::Sub, Binary::Mul, Binary::Divide, Binary::Maximum, Binary::Minimum];

/// Of the steps in a chain.
const KINDS: usize = 17;

fn odd_number(d: &mut Draw, has_special: bool) -> f32 {
    if has_special && d.g.coin() { d.g.pick(&NOT_FINITE) } else { d.g.pick(&EXTREMES) }
}

fn awkward_input(d: &mut Draw, shape: &[Expr], has_special: bool) -> Bounded {
    use Spread::*;
    let spread = d.g.pick(&[Within(2.0), Within(2.0), Within(100.0), Around(1e3), Flat(0.0), Flat(0.1), Decades(12.0)]);
    let mut elements = d.elements(shape, spread);
    for _ in 0..d.g.number(1..=2 + elements.len() / 100) {
        // A run may fill a whole row.
        let (start, run, odd) =
            (d.g.number(0..=elements.len() - 1), d.g.pick(&[1, 1, 2, 40]), odd_number(d, has_special));
        elements[start..].iter_mut().take(run).for_each(|element| *element = odd);
    }
    d.input_of(shape, elements)
}

/// `x` is an image, and stays one.
fn step(d: &mut Draw, x: Bounded, kind: usize, has_special: bool) -> Result<Bounded> {
    let (shape, axis, flag, other_flag) = (d.g.b.shape(x.value), d.g.pick(&[1, 2, 3, 3]), d.g.coin(), d.g.coin());
    let (channels, op) = (d.concrete(&shape)[3], d.g.pick(&ARITHMETIC));
    match kind {
        0 | 1 => {
            let op = d.g.pick(&FUNCTIONS);
            bounded::unary(&mut d.g.b, op, x)
        }
        2 => {
            let other = awkward_input(d, &shape, has_special);
            bounded::binary(&mut d.g.b, op, x, other)
        }
        3 => {
            let odd = odd_number(d, has_special);
            let number = d.g.pick(&[0.0, 1.0, -1.0, 3.0, odd]);
            let number = d.number(number);
            if flag { bounded::binary(&mut d.g.b, op, x, number) } else { bounded::binary(&mut d.g.b, op, number, x) }
        }
        4 => {
            let exponent = d.g.pick(&[2.0, 3.0, 4.0, 0.5, -0.5, -1.0]);
            bounded::with_number(&mut d.g.b, Binary::Pow, x, exponent)
        }
        5 => bounded::apply(&mut d.g.b, [x], |b, [x]| if flag { ops::relu(b, x) } else { b.clamp(x, -1.0, 6.0) }),
        6 => {
            let op = d.g.pick(&[ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min]);
            bounded::reduce(&mut d.g.b, op, x, axis)
        }
        7 if flag => bounded::mean(&mut d.g.b, x, axis),
        7 => bounded::running_sum(&mut d.g.b, x, axis, other_flag),
        8 => bounded::softmax(&mut d.g.b, x, axis, flag),
        9 => bounded::norm(&mut d.g.b, x, axis, other_flag, flag),
        10 => {
            let shape = [channels, d.g.width()];
            let weights = if flag {
                d.constant(&shape, Spread::Within(1.0))
            } else {
                awkward_input(d, &shape.map(Expr::from), has_special)
            };
            bounded::matmul(&mut d.g.b, x, weights)
        }
        11 | 12 => {
            let size = d.g.number(1..=3);
            let shape = if flag { [channels, size, size, 1] } else { [d.g.width(), size, size, channels] };
            let sums = d.convolve(x, shape, Spread::Within(0.5), Padding::SameUpper)?;
            let spread = d.g.pick(&[Spread::Within(2.0), Spread::Flat(0.0), Spread::Decades(12.0)]);
            let scales = d.constant(&shape[..1], spread);
            if other_flag { bounded::scale_terms(&mut d.g.b, sums, scales) } else { Ok(sums) }
        }
        13 => {
            let (size, stride) = (d.g.number(1..=3), d.g.numbers(2, 1..=2));
            let shape = [d.g.width().min(17), size, size, channels];
            let weights = d.constant(&shape, Spread::Within(0.5));
            let how = Convolution { padding: Padding::SameUpper, stride, dilation: vec![1; 2], groups: 1 };
            bounded::sums(&mut d.g.b, [x, weights], (size * size * channels) as i64, |b, [x, weights]| {
                if flag {
                    ops::transposed_convolution(b, x, weights, None, &how)
                } else {
                    ops::convolution(b, x, weights, None, &how)
                }
            })
        }
        14 => {
            let axis = |extent: Expr| ResizeAxis {
                scale_n: 4.into(),
                scale_d: 2.into(),
                offset: (-1).into(),
                size: extent * 2,
            };
            let op = Op::Resize { mode: d.g.pick(ResizeMode::ALL), axes: [axis(shape[1]), axis(shape[2])] };
            bounded::sums(&mut d.g.b, [x], 4, |b, [x]| b.op(op.clone(), &[x]))
        }
        15 => {
            let scaled = bounded::with_number(&mut d.g.b, Binary::Mul, x, std::f64::consts::FRAC_1_SQRT_2)?;
            let erf = bounded::unary(&mut d.g.b, Unary::Erf, scaled)?;
            let gate = bounded::with_number(&mut d.g.b, Binary::Add, erf, 1.0)?;
            let half = bounded::with_number(&mut d.g.b, Binary::Mul, x, 0.5)?;
            bounded::binary(&mut d.g.b, Binary::Mul, half, gate)
        }
        _ => {
            let (kernel, stride) = (d.g.numbers(2, 2..=3), d.g.numbers(2, 1..=2));
            let pool = Pool { kernel, padding: Padding::SameUpper, stride, dilation: vec![1; 2], ceil: false };
            if flag {
                d.average_pool(x, &pool)
            } else {
                bounded::extremum(&mut d.g.b, x, |b, [x]| ops::max_pool(b, x, &pool))
            }
        }
    }
}

#[test]
fn awkward_values_pass_through_short_chains() {
    check_bounded(KINDS, |d, position| {
        let (height, width, has_special) = (d.g.number(2..=6), d.g.width().min(17), d.g.coin());
        let shape = [d.g.number(1..=2).into(), d.extent(height), d.extent(width), d.g.width().into()];
        let x = awkward_input(d, &shape, has_special);
        let mut x = step(d, x, position, has_special)?;
        for _ in 0..d.g.number(0..=2) {
            let kind = d.g.number(0..=KINDS - 1);
            // Only an input's own extents can be another input's.
            if kind != 2 || d.g.b.shape(x.value)[..3] == shape[..3] {
                x = step(d, x, kind, has_special)?;
            }
        }
        Ok(x)
    });
}

/// These convolutions are large enough for Winograd, whose patches are wider than a window.
#[test]
fn an_odd_pixel_changes_only_what_reads_it() {
    check_bounded(3, |d, _| {
        let ([height, width], channels) = ([(); 2].map(|()| d.g.number(14..=30)), d.g.pick(&[24, 32, 64]));
        let shape = [d.g.number(1..=2).into(), d.extent(height), d.extent(width), channels.into()];
        let spread = d.g.pick(&[Spread::Within(1.0), Spread::Around(1.0), Spread::Within(1e-6), Spread::Within(255.0)]);
        let mut pixels = d.elements(&shape, spread);
        let usual = pixels.iter().fold(0f32, |most, pixel| most.max(pixel.abs()));
        for _ in 0..d.g.number(1..=3) {
            let odd = d.g.pick(&[1e4 * usual, 1e6 * usual, -1e9 * usual, 1e30, f32::MAX, f32::INFINITY, f32::NAN]);
            let (start, run) = (d.g.number(0..=pixels.len() / channels - 1) * channels, d.g.pick(&[1, channels]));
            pixels[start + d.g.number(0..=channels - run)..][..run].fill(odd);
        }
        let (x, outputs) = (d.input_of(&shape, pixels), d.g.pick(&[24, 33, 64]));
        let padding = d.g.pick(&[Padding::SameUpper, Padding::SameUpper, Padding::Valid]);
        let sums = d.convolve(x, [outputs, 3, 3, channels], Spread::Within(0.1), padding)?;
        if d.g.coin() {
            return Ok(sums);
        }
        let active = bounded::apply(&mut d.g.b, [sums], |b, [x]| ops::relu(b, x))?;
        let size = d.g.pick(&[1, 3]);
        d.convolve(active, [24, size, size, outputs], Spread::Within(0.1), Padding::SameUpper)
    });
}
