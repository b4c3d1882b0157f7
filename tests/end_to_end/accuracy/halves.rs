//! The precision f16 on processors, which must be as accurate as float16 at any magnitude.

use tosac::{Compiler, DType, Module, Precision, Stage, Tensor};
use tosac_middle::tosa::{NanRows, Padding, Unary, ops};

use super::{changed, check_rows};
use crate::cpu_schedules::convolve;
use crate::support::{cached_attention, compiler, floats, module, processor, random};

/// Of a row's largest number. A product of float16 operands errs as much.
const SHARE: f64 = 1e-3;

fn in_halves(cpu: &str) -> Compiler<'static> {
    Compiler { precision: Precision::F16, ..compiler(processor(cpu)) }
}

pub fn compilers() -> [Compiler<'static>; 2] {
    ["x86-64-v4-vnni", "x86-64-v3"].map(in_halves)
}

fn rounded_layers(compiler: &Compiler, module: &Module) -> usize {
    compiler.emit(module.clone(), Stage::Tosa).unwrap().matches("scaled_product").count()
}

fn dense(depth: usize) -> Module {
    module([&format!("m {depth}")], |b, [rows]| {
        let weights = b.constant(random(DType::F32, &[depth, 203], 1));
        Ok(vec![ops::matmul(b, rows, weights)?])
    })
}

#[test]
fn products_keep_their_digits_at_any_magnitude_and_depth() {
    for depth in [331, 2500] {
        let (module, rows) = (dense(depth), floats(&[&[9, depth]]).remove(0));
        let scales = [1.0, 1e30, 1e-25, 0.0, 7e4, 1.0, 1.0, 1.0, 1.0];
        let odd = |at: usize, x: f32| match (at / depth, at % depth) {
            (5, 17) => 3e4,
            (6, _) => 1.0,
            (row, _) => x * scales[row],
        };
        assert!(compilers().iter().all(|own| rounded_layers(own, &module) == 1));
        let calls = [vec![changed(&rows, odd)], floats(&[&[1, depth]]), floats(&[&[0, depth]])];
        check_rows(&compilers(), [&module; 2], &calls, SHARE);
    }
}

#[test]
fn parallel_operands_do_not_overflow_their_sum() {
    let module = module(["m 4000"], |b, [rows]| {
        let weights = b.constant(Tensor::from_vec(vec![4000, 200], vec![-0.7f32; 4000 * 200])?);
        Ok(vec![ops::matmul(b, rows, weights)?])
    });
    assert!(compilers().iter().all(|own| rounded_layers(own, &module) == 1));
    let rows = changed(&floats(&[&[2, 4000]])[0], |at, _| if at < 4000 { 3.0 } else { -3.0 });
    check_rows(&compilers(), [&module; 2], &[vec![rows]], SHARE);
}

#[test]
fn an_infinity_or_a_nan_reaches_all_of_its_own_row_and_no_other() {
    for compiler in compilers() {
        let mut model = crate::support::prepare(&compiler, &dense(331)).unwrap();
        for odd in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
            let rows = changed(&floats(&[&[3, 331]])[0], |at, x| if at == 331 + 40 { odd } else { x });
            let results = model.run(&[rows]).unwrap()[0].to_vec::<f32>().unwrap();
            assert!(results.iter().enumerate().all(|(at, x)| x.is_finite() == (at / 203 != 1)), "{odd}");
        }
    }
}

#[test]
fn convolutions_are_rounded_where_that_is_faster() {
    let module = module(["1 h w 160"], |b, [image]| {
        let filters = [([200, 1, 1], 1), ([200, 3, 1], 2), ([160, 3, 160], 1), ([2, 1, 1], 1)];
        filters.into_iter().map(|(filter, stride)| convolve(b, image, filter, stride, Padding::SameUpper)).collect()
    });
    assert!(compilers().iter().all(|own| rounded_layers(own, &module) == 2));
    assert_eq!(rounded_layers(&compiler(processor("x86-64-v3")), &module), 0);
    check_rows(&compilers(), [&module; 2], &[floats(&[&[1, 7, 6, 160]]), floats(&[&[1, 1, 1, 160]])], SHARE);
}

#[test]
fn attention_keeps_its_digits() {
    let module = module(["1 4 s 64", "1 2 t 64", "1 2 t 64"], |b, operands| {
        Ok(vec![ops::attention(b, operands, 0.125, &[], NanRows::Keep)?])
    });
    let call = |[s, t]: [usize; 2]| floats(&[&[1, 4, s, 64], &[1, 2, t, 64], &[1, 2, t, 64]]);
    let mut calls = [[1, 1], [1, 70], [37, 301], [70, 2], [20, 40]].map(call);
    calls[4][2] = changed(&calls[4][2], |_, x| x * 1e20);
    check_rows(&compilers(), [&module; 2], &calls, 2.0 * SHARE);
}

#[test]
fn the_short_activations_have_the_digits_of_a_float16() {
    let module = module(["n 2"], |b, [x]| {
        Ok(vec![b.unary(Unary::Sigmoid, x)?, b.unary(Unary::Erf, x)?, ops::softmax(b, x, 1)?])
    });
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -1e30, 1e-20, 0.0];
    let numbers = (-8000..8000).map(|step| step as f32 * 0.01).filter(|x| *x > -80.0).chain(special);
    let pairs: Vec<f32> = numbers.flat_map(|x| [x, if x < -1e3 { 0.0 } else { x * 0.9 }]).collect();
    let call = vec![Tensor::from_vec(vec![pairs.len() / 2, 2], pairs).unwrap()];
    check_rows(&compilers(), [&module; 2], &[call], 2f64.powi(-12));
}

#[test]
fn a_cache_of_keys_and_values_takes_half_the_memory() {
    let module = cached_attention(64, 0.03, |_, new| Ok(new));
    for compiler in compilers() {
        let program = compiler.program(module.clone()).unwrap();
        assert_eq!(program.buffer(program.states[0].buffer).dtype, DType::F16);
    }
    check_rows(
        &compilers(),
        [&module; 2],
        &[40, 1, 1, 19].map(|s| vec![random(DType::F32, &[1, 2, s, 64], s as u64)]),
        2.0 * SHARE,
    );
}
