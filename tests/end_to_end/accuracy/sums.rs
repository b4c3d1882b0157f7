//! Long sums of like terms, which round the same way at every step.

use tosac::{Module, Tensor};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Disturbance, Extension, Op, ops};

use super::{baseline, changed, check_rows, exact_compilers};
use crate::support::{floats, module, prepare};

/// A block of 256 like products can lose about this much.
const SHARE: f64 = 4e-6;

fn check(module: &Module, calls: &[Vec<Tensor>]) {
    let exact = module.clone().in_float64(Disturbance::None).unwrap();
    check_rows(&[exact_compilers(), vec![baseline()]].concat(), [module, &exact], calls, SHARE);
}

fn tenths(shapes: &[&[usize]]) -> Vec<Tensor> {
    floats(shapes).iter().map(|tensor| changed(tensor, |_, _| 0.1)).collect()
}

#[test]
fn means_and_norms_of_a_million_like_values() {
    let module = module(["1000003", "h w 4"], |b, [line, image]| {
        Ok(vec![
            ops::mean(b, line, &[0], true)?,
            ops::mean(b, image, &[0, 1], false)?,
            ops::rms_norm(b, image, &[0, 1], 1e-5)?,
        ])
    });
    check(&module, &[[500, 700], [3, 5], [20_000, 2]].map(|[h, w]| tenths(&[&[1_000_003], &[h, w, 4]])));
}

#[test]
fn a_norm_loses_no_digits_to_a_large_mean() {
    let module = module(["5 n"], |b, [rows]| Ok(vec![ops::layer_norm(b, rows, &[1], 1e-5)?]));
    let call = |n: usize, spread: f32| vec![changed(&floats(&[&[5, n]])[0], |_, x| 235.3 + spread * x)];
    check(&module, &[call(384, 0.01), call(5000, 0.01)]);
    for compiler in exact_compilers() {
        let flat = prepare(&compiler, &module).unwrap().run(&call(5000, 0.0)).unwrap();
        assert!(flat[0].scalars().all(|x| x.to_f64().abs() < 1e-6));
    }
}

#[test]
fn deep_products_of_fixed_and_open_depth() {
    let module = module(["9 20000", "5 k", "k 40"], |b, [fixed, left, right]| {
        let weights = b.constant(tenths(&[&[20_000, 33]]).remove(0));
        Ok(vec![ops::matmul(b, fixed, weights)?, ops::matmul(b, left, right)?])
    });
    check(&module, &[30_001, 257, 0].map(|k| tenths(&[&[9, 20_000], &[5, k], &[k, 40]])));
}

#[test]
fn a_long_scan_is_right_at_every_step() {
    let module =
        module(["n 2"], |b, [x]| Ok(vec![b.op(Op::Extension(Extension::Scan { op: ReduceOp::Sum, axis: 0 }), &[x])?]));
    check(&module, &[50_000, 3].map(|n| tenths(&[&[n, 2]])));
}

#[test]
fn an_infinity_in_a_long_sum_stays_one() {
    let module = module(["3 n"], |b, [x]| Ok(vec![b.reduce(ReduceOp::Sum, x, &[1], true)?]));
    let odd = |at: usize, x: f32| match at {
        7 | 100_007 => f32::INFINITY,
        190_000 => f32::NEG_INFINITY,
        200_000.. => 3e38,
        _ => x,
    };
    check_rows(&exact_compilers(), [&module; 2], &[vec![changed(&tenths(&[&[3, 100_000]])[0], odd)]], SHARE);
}

#[test]
fn the_log_of_a_softmax_near_one_keeps_its_digits() {
    let module = module(["3 3"], |b, [rows]| Ok(vec![ops::log_softmax(b, rows, 1)?]));
    let rows = Tensor::from_vec(vec![3, 3], vec![0f32, -20.0, -30.0, 5.0, 5.0, -9.0, 1.0, 1.0, 1.0]).unwrap();
    let odd = [f32::NEG_INFINITY, 0.0, -200.0, f32::NAN, 1.0, 2.0, f32::INFINITY, 1.0, 2.0];
    check_rows(&exact_compilers(), [&module; 2], &[vec![Tensor::from_vec(vec![3, 3], odd.into()).unwrap()]], SHARE);
    let expected = [-(-20f64).exp() - (-30f64).exp(), -(2.0 + (-14f64).exp()).ln(), -3f64.ln()];
    for compiler in exact_compilers() {
        let logs =
            prepare(&compiler, &module).unwrap().run(std::slice::from_ref(&rows)).unwrap()[0].to_vec::<f32>().unwrap();
        assert!(
            logs.chunks(3).zip(expected).all(|(row, own)| (f64::from(row[0]) / own - 1.0).abs() < 1e-5),
            "{logs:?}"
        );
    }
}
