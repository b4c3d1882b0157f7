//! The inverse trigonometric functions.

use std::f32::consts::FRAC_PI_2;

use super::term::Term;

/// What `pi / 2` loses as an `f32`.
const FRAC_PI_2_LOW: f32 = -4.371_139e-8;
/// `(asin(x) - x) / x^3` in `x^2`, for `|x| <= 1 / 2`.
const ASIN_TAIL: [f32; 5] = [1.666_675_4e-1, 7.495_242e-2, 4.547_71e-2, 2.414_759e-2, 4.221_859e-2];
/// `(atan(x) - x) / x^3` in `x^2`, for `|x| <= 1`.
const ATAN_TAIL: [f32; 8] = [
    -3.333_315_3e-1,
    1.999_377_3e-1,
    -1.421_105_6e-1,
    1.066_600_4e-1,
    -7.552_212_5e-2,
    4.321_183_3e-2,
    -1.636_791e-2,
    2.920_687_7e-3,
];

/// `quarter_turns * pi / 2 - angle`.
fn short_of(quarter_turns: f32, angle: Term) -> Term {
    angle.like(quarter_turns * FRAC_PI_2_LOW) - angle + quarter_turns * FRAC_PI_2
}

/// Whether `|x|` is under a half; if so its arcsine, and else its arccosine, through half that angle.
fn nearer_angle(x: Term) -> (Term, Term) {
    let magnitude = x.abs();
    let is_small = magnitude.lt(0.5);
    let square = is_small.select(x * x, magnitude.fma(-0.5, 0.5));
    let sine = is_small.select(magnitude, square.at_least(0.0).sqrt());
    let angle = square.polynomial(&ASIN_TAIL).fma(square * sine, sine);
    (is_small, is_small.select(angle, x.like(1.0).lt(magnitude).select(x.like(f32::NAN), angle + angle)))
}

/// Within 3 ULP.
pub(super) fn asin(x: Term) -> Term {
    let (is_small, angle) = nearer_angle(x);
    is_small.select(angle, short_of(1.0, angle)).flip_sign(x.sign_bit())
}

/// Within 2 ULP.
pub(super) fn acos(x: Term) -> Term {
    let (is_small, angle) = nearer_angle(x);
    is_small.select(short_of(1.0, angle.flip_sign(x.sign_bit())), x.lt(0.0).select(short_of(2.0, angle), angle))
}

/// The angle of a slope from 0 to 1, or what that leaves of a quarter turn where `is_steep`.
fn angle_of<'a>(slope: Term<'a>, is_steep: Term<'a>) -> Term<'a> {
    let square = slope * slope;
    let angle = square.polynomial(&ATAN_TAIL).fma(square * slope, slope);
    is_steep.select(short_of(1.0, angle), angle)
}

/// Within 2 ULP, plus what a division errs beyond rounding.
pub(super) fn atan(x: Term) -> Term {
    let magnitude = x.abs();
    let is_steep = x.like(1.0).lt(magnitude);
    angle_of(is_steep.select(x.like(1.0) / magnitude.at_most(1e30), magnitude), is_steep).flip_sign(x.sign_bit())
}

/// Within 3 ULP, plus what a division errs beyond rounding.
pub(super) fn atan2<'a>(y: Term<'a>, x: Term<'a>) -> Term<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = run.lt(rise);
    let (lesser, greater) = (is_steep.select(run, rise), is_steep.select(rise, run));
    // A GPU need not divide by the very largest numbers.
    let scale = greater.lt(1e30).select(x.like(1.0), 1.0 / 1024.0);
    let slope = lesser.eq(greater).select(x.like(1.0), lesser * scale / (greater * scale));
    let angle = angle_of(greater.eq(0.0).select(lesser, slope), is_steep);
    x.sign_bit().eq(0).select(angle, short_of(2.0, angle)).flip_sign(y.sign_bit())
}
