//! The error bounds of the math functions, as each target really computes them.

use rand::Rng;
use tosac::Tensor;
use tosac_middle::tosa::{Binary, Interpreter, Unary};

use super::generator::Generator;
use crate::support::compilers;

const SAMPLES: usize = 20_000;

/// How many floats lie between two results. Subnormal ones may be flushed, so they count as zero.
fn distance(found: f32, expected: f32) -> u32 {
    let is_tiny = |x: f32| x.abs() < f32::MIN_POSITIVE;
    match (found.to_bits(), expected.to_bits()) {
        _ if found.is_nan() && expected.is_nan() => 0,
        (a, b) if is_tiny(found) && is_tiny(expected) && a >> 31 == b >> 31 => 0,
        (a, b) if found.is_finite() && expected.is_finite() => a.abs_diff(b),
        (a, b) => {
            if a == b {
                0
            } else {
                u32::MAX
            }
        }
    }
}

#[test]
fn math_functions_keep_their_bounds_on_both_targets() {
    let mut g = Generator::new(0);
    let mut x = vec![0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 88.72, 252.898_21];
    while x.len() < SAMPLES {
        x.extend(Some(f32::from_bits(g.rng.random())).filter(|x| x.is_normal()));
        x.extend([0.5, 4.0, 110.0].map(|reach: f32| g.rng.random_range(-reach..reach)));
    }
    let exponent = |x: &f32| (g.rng.random_range(-80.0..80.0) / x.abs().ln() * 2.0).round() / 2.0;
    let arguments =
        [x.clone(), x.iter().map(exponent).collect()].map(|list| Tensor::from_vec(vec![x.len()], list).unwrap());
    let [base, exponent] = arguments.clone().map(|argument| g.given(argument));
    let bounds = [
        (Unary::Exp, 2),
        (Unary::Log, 2),
        (Unary::Sigmoid, 4),
        (Unary::Tanh, 4),
        (Unary::Erf, 3),
        (Unary::Sin, 3),
        (Unary::Cos, 3),
    ];
    let mut functions: Vec<_> = bounds.map(|(op, bound)| (op.name(), g.b.unary(op, base).unwrap(), bound)).into();
    functions.push(("pow", g.b.binary(Binary::Pow, base, exponent).unwrap(), 16));
    let module = g.finish(&functions.iter().map(|(_, result, _)| *result).collect::<Vec<_>>());
    let expected = Interpreter::new(module.clone()).run(&arguments).unwrap();
    for compiler in compilers() {
        let found = compiler.prepare(module.clone()).unwrap().run(&arguments).unwrap();
        for ((name, _, bound), (found, expected)) in functions.iter().zip(found.iter().zip(&expected)) {
            let results = found.to_vec::<f32>().unwrap().into_iter().zip(expected.to_vec::<f32>().unwrap());
            for (x, (found, expected)) in x.iter().zip(results) {
                let target = compiler.target.name();
                assert!(
                    distance(found, expected) <= *bound,
                    "{target}: {name} of {x:e} is {expected:e}, not {found:e}"
                );
            }
        }
    }
}
