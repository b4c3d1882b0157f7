//! The error bounds of the math functions against float64, as each target really computes them.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{DType, Model, Module, Target, Tensor};
use tosac_middle::Result;
use tosac_middle::tosa::{Binary, Builder, Unary, Value};

use crate::support::{check_targets, compiler, compilers, module};

const OF_ONE_ARGUMENT: [(Unary, f64); 25] = [
    (Unary::Floor, 0.0),
    (Unary::Ceil, 0.0),
    (Unary::Round, 0.0),
    (Unary::Sqrt, 0.5),
    (Unary::Rsqrt, 2.0),
    (Unary::Exp, 2.0),
    (Unary::Exp2, 2.0),
    (Unary::Log, 2.0),
    (Unary::Log1p, 2.0),
    (Unary::Acos, 2.0),
    (Unary::Atan, 2.0),
    (Unary::Expm1, 3.0),
    (Unary::Erf, 3.0),
    (Unary::Sin, 3.0),
    (Unary::Cos, 3.0),
    (Unary::Asin, 3.0),
    (Unary::Sigmoid, 3.0),
    (Unary::Tanh, 3.0),
    (Unary::Sinh, 3.0),
    (Unary::Cosh, 3.0),
    (Unary::Asinh, 3.0),
    (Unary::Acosh, 3.0),
    (Unary::Atanh, 3.0),
    (Unary::Tan, 4.0),
    (Unary::Softplus, 4.0),
];
const OF_TWO_ARGUMENTS: [(Binary, f64); 3] = [(Binary::Fmod, 0.0), (Binary::Atan2, 3.0), (Binary::Pow, 16.0)];

/// Every function of `x`, and perhaps then of `x` and `y`, computed in `dtype`.
fn functions(dtype: DType, with_pairs: bool) -> Module {
    module(["n", "n"], |b: &mut Builder, [x, y]| -> Result<Vec<Value>> {
        let (x, y) = (b.cast(x, dtype)?, b.cast(y, dtype)?);
        let mut results = OF_ONE_ARGUMENT.iter().map(|&(op, _)| b.unary(op, x)).collect::<Result<Vec<_>>>()?;
        for &(op, _) in OF_TWO_ARGUMENTS.iter().filter(|_| with_pairs) {
            results.push(b.binary(op, x, y)?);
        }
        Ok(results)
    })
}

/// A result below the least normal number may be flushed to zero.
fn error_in_ulp(found: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if found.to_bits() == rounded.to_bits() || (found.is_nan() && rounded.is_nan()) {
        return 0.0;
    }
    if found.is_sign_negative() != rounded.is_sign_negative() || !(found.is_finite() && rounded.is_finite()) {
        return f64::INFINITY;
    }
    let binade = f32::from_bits(rounded.to_bits() & 0x7f80_0000).max(f32::MIN_POSITIVE);
    let is_flushed = found == 0.0 && !rounded.is_normal();
    if is_flushed { 0.0 } else { (f64::from(found) - exact).abs() / f64::from(binade) / f64::from(f32::EPSILON) }
}

fn check(model: &mut Model, reference: &mut Model, arguments: &[[f32; 2]], target: &str) {
    let inputs = [0, 1]
        .map(|k| Tensor::from_vec(vec![arguments.len()], arguments.iter().map(|pair| pair[k]).collect()).unwrap());
    let bounds = OF_ONE_ARGUMENT
        .map(|(op, bound)| (op.name(), bound))
        .into_iter()
        .chain(OF_TWO_ARGUMENTS.map(|(op, bound)| (op.name(), bound)));
    let results = model.run(&inputs).unwrap().into_iter().zip(reference.run(&inputs).unwrap());
    for ((name, bound), (found, exact)) in bounds.zip(results) {
        let (found, exact) = (found.to_vec::<f32>().unwrap(), exact.to_vec::<f64>().unwrap());
        for ((argument, found), exact) in arguments.iter().zip(found).zip(exact) {
            let error = error_in_ulp(found, exact);
            assert!(error <= bound, "{target}: {name} of {argument:?} is {exact:e}, not {found:e}: {error} ULP");
        }
    }
}

#[test]
fn math_functions_keep_their_bounds_on_both_targets() {
    let edges =
        [0.0, f32::MIN_POSITIVE, 0.5, 1.0, 2.0, 2.5, 3.0, 88.72, 89.4, 252.898_21, 8_388_609.0, 3.58e19, f32::MAX];
    let specials: Vec<f32> = edges.into_iter().chain([f32::INFINITY, f32::NAN]).flat_map(|x| [x, -x]).collect();
    let mut arguments: Vec<[f32; 2]> = specials.iter().flat_map(|&x| specials.iter().map(move |&y| [x, y])).collect();
    let mut rng = SmallRng::seed_from_u64(0);
    for _ in 0..4000 {
        let [near, middling, far] = [1.0, 4.0, 110.0].map(|reach: f32| rng.random_range(-reach..reach));
        for x in [near, middling, far, f32::from_bits(rng.random())].into_iter().filter(|x| x.is_normal()) {
            arguments.push([x, (rng.random_range(-80.0..80.0) / x.abs().ln() * 2.0).round() / 2.0]);
        }
    }
    let mut reference = Model::interpret(functions(DType::F64, true)).unwrap();
    for compiler in compilers() {
        check(
            &mut compiler.prepare(functions(DType::F32, true)).unwrap(),
            &mut reference,
            &arguments,
            compiler.target.name(),
        );
    }
}

/// A compiler or a driver may take a shortcut that holds only for finite numbers.
#[test]
fn arithmetic_with_a_special_constant_keeps_infinities_and_nan() {
    use Binary::*;
    let specials = [0.0, -0.0, 1.0, -1.0, 2.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let module = module(["n"], |b, [x]| {
        let mut results = Vec::new();
        for op in [Add, Sub, Mul, Divide, Maximum, Minimum] {
            results.push(b.binary(op, x, x)?);
            for constant in specials.map(|special| b.scalar(special)) {
                results.extend([b.binary(op, x, constant)?, b.binary(op, constant, x)?]);
            }
        }
        Ok(results)
    });
    check_targets(&module, &[vec![Tensor::from_vec(vec![specials.len()], specials.into()).unwrap()]]);
}

/// The reference is the C library's float64. `TOSAC_MATH_STEP=1` leaves no bit pattern out.
#[test]
fn math_functions_keep_their_bounds_across_every_float() {
    const BATCH: usize = 1 << 16;
    let step = std::env::var("TOSAC_MATH_STEP").map_or(20_011, |step| step.parse().unwrap());
    let compiler = compiler(Target::c("native").unwrap());
    let [mut model, mut reference] =
        [DType::F32, DType::F64].map(|dtype| compiler.prepare(functions(dtype, false)).unwrap());
    let mut floats = (0..=u32::MAX).step_by(step).map(|bits| [f32::from_bits(bits), 0.0]).peekable();
    while floats.peek().is_some() {
        check(&mut model, &mut reference, &floats.by_ref().take(BATCH).collect::<Vec<_>>(), "c");
    }
}
