//! The meaning of the kernel IR, where SPIR-V's nearest instruction means something else.

use tosac_middle::expr::Guard;
use tosac_middle::kernel::Access;
use tosac_middle::program::Role;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use tosac_middle::{DType, Expr, Index, Scalar, Symbol, Tensor};
use tosac_spirv::{Feature, Gpu};
use tosac_vulkan::Model;

use super::harness::{ALWAYS, Sketch, disassemble, run, vector};
use crate::support::card;

fn open_size() -> Expr {
    Symbol::new("n", 0, None).into()
}

#[test]
fn indices_divide_downwards_and_a_wide_grid_folds() {
    let (mut sketch, n) = (Sketch::default(), open_size());
    let input = sketch.buffer(DType::I32, n, Role::Input);
    sketch.map(input, DType::I64, Role::Output, |b, at, _| b.index_value((at - 9) / 4, DType::I64));
    sketch.map(input, DType::I32, Role::Output, |b, at, _| b.index_value((at - 9) / (n % 5), DType::I32));
    sketch.map(input, DType::I32, Role::Output, |b, at, _| {
        b.index_value(at.maximum(3).minimum(n.minimum(1i64 << 40) - 2), DType::I32)
    });
    let mut model = sketch.load();
    for n in [13, 0, 1, 20, 131_073, 13] {
        let expected = [
            vector((0..n).map(|at| i64::from(at - 9).div_euclid(4))),
            vector((0..n).map(|at: i32| (at - 9).checked_div_euclid(n % 5).unwrap_or(0))),
            vector((0..n).map(|at| at.max(3).min(n - 2))),
        ];
        assert_eq!(run(&mut model, &[vector(0..n)]).unwrap(), expected);
    }
}

#[test]
fn sizes_that_overflow_an_index_are_refused() {
    let sketch = |n: Expr| {
        let mut sketch = Sketch::default();
        let input = sketch.buffer(DType::I32, n, Role::Input);
        sketch.map(input, DType::I32, Role::Output, |b, at, _| b.index_value(at * at / (n + 1), DType::I32));
        sketch
    };
    let mut model = sketch(open_size()).load();
    assert_eq!(run(&mut model, &[vector(0..40_000)]).unwrap(), [vector((0..40_000).map(|at| at * at / 40_001))]);
    let refusal = run(&mut model, &[vector(0..50_000)]).unwrap_err();
    assert_eq!(refusal.to_string(), "node: these sizes are too large for the 32-bit indices of a shader");
    let refusal = sketch(50_000.into()).compile_for(&Gpu::baseline()).unwrap_err();
    assert_eq!(refusal.to_string(), "node: its sizes are too large for the 32-bit indices of a shader");
}

#[test]
fn nans_and_roundings_survive_the_driver() {
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::F32, 3, Role::Input);
    for (op, bound_is_first) in [(BinaryOp::Max, true), (BinaryOp::Min, false)] {
        sketch.map(input, DType::F32, Role::Output, |b, _, x| {
            let bound = b.constant(1f32);
            if bound_is_first { b.binary(op, bound, x) } else { b.binary(op, x, bound) }
        });
    }
    sketch.map(input, DType::F32, Role::Output, |b, _, x| {
        let large = b.constant(12_582_912f32);
        let rounded = b.binary(BinaryOp::Add, x, large);
        b.binary(BinaryOp::Sub, rounded, large)
    });
    sketch.map(input, DType::Bool, Role::Output, |b, _, x| b.compare(CompareOp::NotEqual, x, x));
    let outputs = run(&mut sketch.load(), &[vector([f32::NAN, -0.75, 2.5])]).unwrap();
    let shown: Vec<String> = outputs.iter().map(|output| format!("{output:?}")).collect();
    let expected = [
        "f32[3] {NaN, 1.0, 2.5}",
        "f32[3] {1.0, -0.75, 1.0}",
        "f32[3] {NaN, -1.0, 2.0}",
        "bool[3] {true, false, false}",
    ];
    assert_eq!(shown, expected);
}

#[test]
fn a_gpu_corrects_the_quotients_that_it_rounds() {
    // Scaling by this makes every digit of these quotients a whole one.
    const SCALE: f32 = (1u64 << 40) as f32;
    let special = [0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 1e-37];
    let divisors: Vec<f32> = (-500..500).map(|k| k as f32 * 0.41).chain(special).collect();
    let sketch = |is_rounded: bool| {
        let mut sketch = Sketch::default();
        let input = sketch.buffer(DType::F32, divisors.len(), Role::Input);
        sketch.map(input, DType::F32, Role::Output, |b, _, x| {
            let (dividend, scale) = (b.constant(41f32), b.constant(SCALE));
            let quotient = b.binary(BinaryOp::Div, dividend, x);
            let scaled = b.binary(BinaryOp::Mul, quotient, scale);
            if is_rounded { b.unary(UnaryOp::Floor, scaled) } else { scaled }
        });
        sketch
    };
    for gpu in [card(1), Gpu::baseline()] {
        let [plain, rounded] = [false, true].map(|is_rounded| sketch(is_rounded).compile_for(&gpu).unwrap());
        let divisions = [&plain, &rounded].map(|folder| disassemble(folder.path())[0].matches("OpFDiv").count());
        assert_eq!(divisions, [1, 2]);
        let outputs = run(&mut Model::load(rounded.path()).unwrap(), &[vector(divisors.clone())]).unwrap();
        assert_eq!(outputs, [vector(divisors.iter().map(|x| (41.0 / x * SCALE).floor()))]);
    }
}

#[test]
fn float16_rounds_to_even_where_all_widths_must_round_alike() {
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::F32, 4, Role::Input);
    sketch.map(input, DType::F16, Role::Output, |b, _, x| b.convert(x, DType::F16));
    let features = [Feature::Float16, Feature::Int16, Feature::Storage16, Feature::RoundAllFloatsToEven].into();
    let shader = &disassemble(sketch.compile_for(&Gpu { features, ..Gpu::baseline() }).unwrap().path())[0];
    let widths: Vec<_> = shader.lines().filter_map(|line| Some(line.split_once("RoundingModeRTE ")?.1)).collect();
    assert_eq!(widths, ["16", "32", "64"]);
}

#[test]
fn every_type_converts_to_and_from_a_float() {
    // 257 and 259 are ties in bfloat16, and 2049 and 2051 in float16.
    let (small, ties) = ([0.0, 1.0, 5.75, 100.0], [257.0, 259.0, 2049.0, 2051.0]);
    let mut sketch = Sketch::default();
    let inputs = [(); 2].map(|()| sketch.buffer(DType::F32, 4, Role::Input));
    let mut expected = Vec::new();
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::F32 && !dtype.is_code()) {
        let (input, values) = if dtype.is_float() { (inputs[1], ties) } else { (inputs[0], small) };
        let converted = sketch.map(input, dtype, Role::Output, |b, _, x| b.convert(x, dtype));
        sketch.map(converted, DType::F32, Role::Output, |b, _, x| b.convert(x, DType::F32));
        let scalars = values.map(|value: f32| Scalar::from_f64(dtype, value.into()));
        expected.push(Tensor::from_scalars(dtype, vec![4], scalars).unwrap());
        expected.push(vector(scalars.map(|scalar| scalar.to_f64() as f32)));
    }
    assert_eq!(run(&mut sketch.load(), &[vector(small), vector(ties)]).unwrap(), expected);
}

#[test]
fn a_widened_integer_is_ordered_against_a_constant() {
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::I32, 4, Role::Input);
    sketch.map(input, DType::I32, Role::Output, |b, _, x| {
        let (wide, bound) = (b.convert(x, DType::I64), b.constant(-1i64));
        let is_negative = b.compare(CompareOp::LessEqual, wide, bound);
        b.convert(is_negative, DType::I32)
    });
    assert_eq!(run(&mut sketch.load(), &[vector([i32::MIN, -1, 0, i32::MAX])]).unwrap(), [vector([1, 1, 0, 0])]);
}

#[test]
fn lanes_are_masked_one_by_one() {
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::I32, 6, Role::Input);
    let (reversed, sums) = (sketch.buffer(DType::I32, 6, Role::Output), sketch.buffer(DType::I32, 2, Role::Output));
    let arguments = [(input, Access::Read), (reversed, Access::Write), (sums, Access::Write)];
    let step = sketch.dispatch(2, arguments, |b, [input, reversed, sums]| {
        let at = b.group() * 4 + Index::lane(4);
        let inside = Guard::below(at, 6.into());
        let elements = b.load(input, at, &inside);
        b.store(reversed, -at + 5, &inside, elements);
        let sum = b.horizontal(ReduceOp::Sum, elements);
        b.store(sums, b.group(), ALWAYS, sum);
    });
    sketch.program.steps.push(step);
    assert_eq!(run(&mut sketch.load(), &[vector(1..7)]).unwrap(), [vector((1..7).rev()), vector([10, 11])]);
}

/// SwiftShader takes twice as long to build a loop for each selection in it that has two branches.
#[test]
fn each_selection_has_one_branch() {
    let mut sketch = Sketch::default();
    let (input, output) = (sketch.buffer(DType::I32, 4, Role::Input), sketch.buffer(DType::I32, 2, Role::Output));
    let step = sketch.dispatch(2, [(input, Access::Read), (output, Access::Write)], |b, [input, output]| {
        let is_first = Guard::below(b.group(), Expr::ONE);
        let quad = b.load(input, Index::lane(4).into(), &is_first);
        let sum = b.horizontal(ReduceOp::Sum, quad);
        b.when_else(&is_first, |b, holds| {
            let addend = b.constant(if holds { 100 } else { 200 });
            let result = b.binary(BinaryOp::Add, sum, addend);
            b.store(output, b.group(), ALWAYS, result);
        });
    });
    sketch.program.steps.push(step);
    let folder = sketch.compile();
    assert_eq!(run(&mut Model::load(folder.path()).unwrap(), &[vector(1..5)]).unwrap(), [vector([110, 200])]);

    let text = disassemble(folder.path()).concat();
    let lines: Vec<Vec<&str>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    let selections = lines.windows(2).filter(|pair| pair[0].first() == Some(&"OpSelectionMerge"));
    let else_is_merge: Vec<bool> = selections.map(|pair| pair[1][3] == pair[0][1]).collect();
    assert_eq!(else_is_merge, [true; 3], "{text}");
}

#[test]
fn a_long_loop_finishes_unless_the_driver_is_known_to_cut_it() {
    let (mut sketch, n) = (Sketch::default(), open_size());
    let (input, output) = (sketch.buffer(DType::I32, n, Role::Input), sketch.buffer(DType::I32, 1, Role::Output));
    let step = sketch.dispatch(1, [(input, Access::Read), (output, Access::Write)], |b, [input, output]| {
        let zero = b.constant(0);
        let total = b.variable(zero);
        b.repeat(n, |b, at| {
            let (before, element) = (b.get(total), b.load(input, at, ALWAYS));
            let after = b.binary(BinaryOp::Add, before, element);
            b.set(total, after);
        });
        let total = b.get(total);
        b.store(output, Expr::ZERO, ALWAYS, total);
    });
    sketch.program.steps.push(step);
    let mut model = sketch.load();
    assert_eq!(run(&mut model, &[vector(vec![1; 65_533])]).unwrap(), [vector([65_533])]);
    let long = run(&mut model, &[vector(vec![1; 200_000])]);
    match tosac_vulkan::devices().unwrap()[0].gpu.loop_limit {
        None => assert_eq!(long.unwrap(), [vector([200_000])]),
        Some(_) => assert!(long.unwrap_err().to_string().contains("silently stops at 65535")),
    }
}

#[test]
fn what_the_chosen_gpu_lacks_is_named() {
    let refusal = |dtype, elements: i64| {
        let mut sketch = Sketch::default();
        let input = sketch.buffer(dtype, elements, Role::Input);
        sketch.map(input, dtype, Role::Output, |_, _, x| x);
        sketch.compile_for(&Gpu::baseline()).unwrap_err().to_string()
    };
    assert_eq!(refusal(DType::F64, 4), "node: the chosen GPU lacks what its shader needs: shaderFloat64");
    assert_eq!(
        refusal(DType::F32, 1 << 27),
        "node: a tensor takes 536870912 bytes, but the chosen GPU binds at most 4 parts of 134217728"
    );
}
