//! The schedules that real GPUs get, run on the device at hand under a graphics card's kind of description.

use std::collections::{BTreeMap, BTreeSet};

use tempfile::TempDir;
use tosac::{Compiler, Model, Module, Name, Precision, Target, Tensor, Tolerance};
use tosac_manifest::vulkan::DeviceKind;
use tosac_middle::kernel::{Inst, Stmt};
use tosac_middle::program::{Program, Role};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::schedule::{Scheduled, Winners};
use tosac_middle::tosa::{Builder, Convolution, NanRows, Padding, Quantized, ScoreStep, Unary, Value, ops};
use tosac_middle::{DType, Result, Scalar};
use tosac_spirv::{Feature, Gpu};

use super::harness::{assert_baseline, validate_shaders};
use crate::integer_schedules::{convolutions, harsh, harsh_inputs};
use crate::support::{card, compiler, floats, module, not_run, random, repository_path};

#[derive(Debug, Default)]
pub(super) struct Options {
    pub precision: Precision,
    pub winners: Winners,
}

pub(super) fn at(precision: Precision) -> Options {
    Options { precision, ..Options::default() }
}

fn compiler_with(gpu: &Gpu, options: &Options) -> Compiler<'static> {
    let mut compiler = compiler(Target::Vulkan(gpu.clone()));
    compiler.precision = options.precision;
    assert!(compiler.add_winners(&Target::Vulkan(gpu.clone()), options.winners.clone()).unwrap());
    compiler
}

pub(super) fn schedule(gpu: &Gpu, options: &Options, module: &Module) -> Scheduled {
    compiler_with(gpu, options).scheduled(module.clone()).unwrap()
}

/// Compares each call with the interpreter.
pub(super) fn check_within(
    tolerance: Tolerance,
    gpu: &Gpu,
    options: &Options,
    module: &Module,
    calls: &[Vec<Tensor>],
) -> Scheduled {
    let (scheduled, folder) = (schedule(gpu, options, module), TempDir::new().unwrap());
    compiler_with(gpu, options).compile(module.clone(), &Name::like("model"), folder.path()).unwrap();
    validate_shaders(folder.path());
    if *gpu == Gpu::baseline() {
        assert_baseline(folder.path());
    }
    let mut model = Model::load(folder.path(), 1.try_into().unwrap()).unwrap();
    let mut reference = Model::interpret(module.clone()).unwrap();
    for (call, inputs) in calls.iter().enumerate() {
        let outcome = tolerance.compare(&model.run(inputs).unwrap(), &reference.run(inputs).unwrap());
        outcome.unwrap_or_else(|error| panic!("call {call} with {options:?}: {error}"));
    }
    scheduled
}

pub(super) fn check(gpu: &Gpu, module: &Module, calls: &[Vec<Tensor>]) -> Program {
    check_within(Tolerance::WHOLE_MODEL, gpu, &Options::default(), module, calls).program
}

pub(super) fn has(program: &Program, wanted: impl Fn(&Stmt) -> bool) -> bool {
    let mut found = false;
    program.kernels.iter().for_each(|kernel| kernel.visit(&mut |stmt| found |= wanted(stmt)));
    found
}

/// Whole numbers from -2 to 2, whose sums a float16 holds exactly.
pub(super) fn whole(shape: &[usize], seed: u64) -> Tensor {
    let numbers = random(DType::F32, shape, seed).to_vec::<f32>().unwrap();
    Tensor::from_vec(shape.into(), numbers.into_iter().map(f32::round).collect()).unwrap()
}

fn convolve(b: &mut Builder, image: Value, weights: Tensor, stride: usize, groups: usize) -> Result<Value> {
    let how = Convolution { padding: Padding::SameUpper, stride: vec![stride; 2], dilation: vec![1; 2], groups };
    let weights = b.constant(weights);
    ops::convolution(b, image, weights, None, &how)
}

#[test]
fn every_tile_that_tuning_may_choose_is_right() {
    let module = module(["132 72", "72 140"], |b, [left, right]| Ok(vec![ops::matmul(b, left, right)?]));
    let (gpu, calls) = (card(1), [vec![whole(&[132, 72], 1), whole(&[72, 140], 2)]]);
    let [tunable] = &schedule(&gpu, &Options::default(), &module).decisions[..] else { panic!("one product") };
    assert_eq!(tunable.problem, "f32 1x132x140 over 72, f32 along, f32 across");
    let mut threads = BTreeSet::new();
    for candidate in &tunable.candidates {
        let options = Options {
            winners: BTreeMap::from([(tunable.problem.clone(), candidate.plan.clone())]),
            ..Options::default()
        };
        let program = check_within(Tolerance::EXACT, &gpu, &options, &module, &calls).program;
        threads.insert(program.kernels[0].thread.extent.as_usize().unwrap());
    }
    assert!(threads.len() > 1, "the winners are taken");
}

#[test]
fn a_large_matmul_takes_the_most_sums_for_each_thread_and_a_small_grid_splits_its_depth() {
    let gpu = Gpu::read(&repository_path("tests/cases/gpus/nvidia.json")).unwrap();
    let choice = |shapes| {
        let module = module(shapes, |b, [left, right]| Ok(vec![ops::matmul(b, left, right)?]));
        schedule(&gpu, &Options::default(), &module).decisions.remove(0)
    };
    assert_eq!(choice(["4096 4096"; 2]).candidates[0].plan, "128x64x16, 128 threads, split 1");
    assert_eq!(choice(["49 4608", "4608 512"]).dispatches, 0..2);
}

#[test]
fn tiles_take_each_layout_and_split_depths_that_they_do_not_divide() {
    let module = module(["12 1203", "1203 21", "1000 8", "20 1000", "20"], |b, [left, right, tall, flat, bias]| {
        let (tall, flat) = (b.transpose(tall, &[1, 0])?, b.transpose(flat, &[1, 0])?);
        let product = ops::matmul(b, tall, flat)?;
        let weights = b.constant(random(DType::F32, &[1203, 7], 9));
        Ok(vec![ops::matmul(b, left, right)?, b.add(product, bias)?, ops::matmul(b, left, weights)?])
    });
    let call = floats(&[&[12, 1203], &[1203, 21], &[1000, 8], &[20, 1000], &[20]]);
    assert_eq!(check(&card(64), &module, &[call]).steps.len(), 6, "each product has a kernel that adds its parts");
}

#[test]
fn convolutions_take_quads_of_channels_at_open_sizes() {
    let module = module(["n h w 8"], |b, [image]| {
        let wide = convolve(b, image, random(DType::F32, &[20, 3, 3, 8], 1), 2, 1)?;
        Ok(vec![convolve(b, wide, random(DType::F32, &[20, 3, 3, 1], 2), 1, 20)?])
    });
    check(&card(4), &module, &[floats(&[&[2, 9, 13, 8]]), floats(&[&[1, 1, 2, 8]]), floats(&[&[0, 3, 3, 8]])]);
}

#[test]
fn neighbouring_windows_share_a_thread() {
    let module = module(["1 24 24 16"], |b, [image]| {
        Ok(vec![convolve(b, image, random(DType::F32, &[16, 3, 3, 1], 2), 1, 16)?])
    });
    let program = check(&card(1), &module, &[floats(&[&[1, 24, 24, 16]])]);
    assert_eq!(program.kernels[0].group.extent, (24 * 24 * 16usize / 4 / 4).div_ceil(128).into());
}

#[test]
fn subgroups_reduce_rows_and_keep_a_nan() {
    let module = module(["n 200", "3 2101", "40000", "1 512", "5000 8"], |b, [open, odd, long, row, tall]| {
        let [across, along] = [[512, 36], [37, 512]].map(|shape| b.constant(random(DType::F32, &shape, 3)));
        let (along, integers) = (b.transpose(along, &[1, 0])?, b.cast(long, DType::I64)?);
        Ok(vec![
            ops::layer_norm(b, open, &[1], 1e-5)?,
            ops::softmax(b, open, 1)?,
            b.reduce(ReduceOp::Max, odd, &[1], false)?,
            ops::arg_max(b, odd, 1, false)?,
            b.reduce(ReduceOp::Min, long, &[0], false)?,
            b.reduce(ReduceOp::Sum, integers, &[0], false)?,
            b.reduce(ReduceOp::Max, tall, &[0], false)?,
            ops::matmul(b, row, across)?,
            ops::matmul(b, row, along)?,
        ])
    });
    let call = |n| {
        let mut inputs = floats(&[&[n, 200], &[3, 2101], &[40_000], &[1, 512], &[5000, 8]]);
        let mut odd = inputs[1].to_vec::<f32>().unwrap();
        odd[3000] = f32::NAN;
        inputs[1] = Tensor::from_vec(vec![3, 2101], odd).unwrap();
        inputs
    };
    let gpu = card(8);
    if gpu.subgroup_sizes.is_empty() {
        not_run("the device has no subgroup operations");
    }
    let program = check(&gpu, &module, &[5, 0].map(call));
    assert_eq!(has(&program, |stmt| matches!(stmt, Stmt::Let(_, Inst::Across(..)))), !gpu.subgroup_sizes.is_empty());
}

#[test]
fn attention_shares_the_keys_of_few_rows_among_groups() {
    let module = module(["1 4 s 24", "1 2 t 24", "1 2 t 136", "1 1 s t"], |b, [query, key, value, mask]| {
        Ok(vec![ops::attention(b, [query, key, value], 0.3, &[(ScoreStep::Add, vec![mask])], NanRows::ZeroIfMasked)?])
    });
    let call = |[s, t]: [usize; 2]| {
        // The first row of several sees no key, and the next only those after the first block.
        let is_masked = |at: usize| (s > 1 && at < t + t.min(70)) || at % 7 == 3;
        let bias = (0..s * t).map(|at| if is_masked(at) { f32::NEG_INFINITY } else { (at % 5) as f32 });
        let mask = Tensor::from_vec(vec![1, 1, s, t], bias.collect()).unwrap();
        [floats(&[&[1, 4, s, 24], &[1, 2, t, 24], &[1, 2, t, 136]]), vec![mask]].concat()
    };
    let calls = [[1, 1], [1, 1100], [8, 130], [9, 130], [33, 64], [3, 0], [0, 3]].map(call);
    for gpu in [card(8), Gpu { kind: DeviceKind::Integrated, ..card(8) }] {
        check(&gpu, &module, &calls);
    }
}

#[test]
fn dot_products_and_matrices_of_bytes_are_exact_with_each_sign() {
    let matmuls = module(["i8: m 70", "u8: 9 64", "i8: 64 12"], |b, [signed, unsigned, right]| {
        let weights = b.constant(harsh(DType::U8, &[70, 13], 1));
        let pairs = [(signed, weights, 0), (signed, weights, 128), (signed, weights, 7), (unsigned, right, 0)];
        let multiply = |(left, right, zero_point)| {
            let left = Quantized { value: left, zero_point: 0 };
            Ok(ops::integer_matmul(b, left, Quantized { value: right, zero_point }, None)?.value)
        };
        pairs.into_iter().map(multiply).collect()
    });
    let call = vec![harsh(DType::I8, &[19, 70], 2), harsh(DType::U8, &[9, 64], 3), harsh(DType::I8, &[64, 12], 4)];
    let (gpu, convolutions) = (Gpu { matrices: BTreeSet::new(), ..card(4) }, convolutions());
    if !gpu.features.contains(&Feature::IntegerDot) {
        not_run("the device has no integer dot products");
    }
    let has_matrices = card(4).matrices.iter().any(|shape| shape.factors == DType::I8);
    if !has_matrices {
        not_run("the device has no cooperative matrices of bytes");
    }
    for (module, call) in [(&matmuls, call), (&convolutions, harsh_inputs(&convolutions))] {
        let calls = [call];
        let program = check_within(Tolerance::EXACT, &card(4), &Options::default(), module, &calls).program;
        assert_eq!(has(&program, |stmt| matches!(stmt, Stmt::Matrix(_))), has_matrices);
        let program = check_within(Tolerance::EXACT, &gpu, &Options::default(), module, &calls).program;
        assert_eq!(
            has(&program, |stmt| matches!(stmt, Stmt::Let(_, Inst::Dot(..)))),
            gpu.features.contains(&Feature::IntegerDot)
        );
    }
}

#[test]
fn unsigned_inputs_take_matrices_of_signed_bytes() {
    for depth in [200, 203] {
        let module = module([format!("u8: m {depth}").as_str()], |b, [value]| {
            let weights = Quantized { value: b.constant(harsh(DType::I8, &[depth, 44], 1)), zero_point: 0 };
            Ok(vec![ops::integer_matmul(b, Quantized { value, zero_point: 3 }, weights, None)?.value])
        });
        let calls = [2, 19, 300].map(|rows| vec![harsh(DType::U8, &[rows, depth], 2)]);
        let program = check_within(Tolerance::EXACT, &card(4), &Options::default(), &module, &calls).program;
        let has_matrices = card(4).matrices.iter().any(|shape| shape.factors == DType::I8);
        assert_eq!(has(&program, |stmt| matches!(stmt, Stmt::Matrix(_))), has_matrices);
    }
}

#[test]
fn attention_takes_matrices_in_half_precision() {
    let has_matrices = card(2).matrices.iter().any(|shape| shape.factors == DType::F16);
    if !has_matrices {
        not_run("the device has no cooperative matrices");
    }
    for (depth, channels) in [(24, 20), (64, 64)] {
        let shapes =
            [format!("1 4 s {depth}"), format!("1 2 t {depth}"), format!("1 2 t {channels}"), "1 1 s t".into()];
        let module = module(shapes.each_ref().map(String::as_str), |b, [query, key, value, mask]| {
            let mask = [(ScoreStep::Add, vec![mask])];
            Ok(vec![ops::attention(b, [query, key, value], 0.2, &mask, NanRows::ZeroIfMasked)?])
        });
        let call = |[s, t]: [usize; 2]| {
            let bias = (0..s * t).map(|at| if at < t || at % 7 == 3 { f32::NEG_INFINITY } else { (at % 5) as f32 });
            let mask = Tensor::from_vec(vec![1, 1, s, t], bias.collect()).unwrap();
            [floats(&[&[1, 4, s, depth], &[1, 2, t, depth], &[1, 2, t, channels]]), vec![mask]].concat()
        };
        let (tolerance, calls) =
            (Tolerance::WHOLE_MODEL.at_precision(Precision::F16), [[9, 5], [37, 700], [20, 0]].map(call));
        let scheduled = check_within(tolerance, &card(2), &at(Precision::F16), &module, &calls);
        assert_eq!(has(&scheduled.program, |stmt| matches!(stmt, Stmt::Matrix(_))), has_matrices);
    }
}

fn layers() -> Module {
    module(["1 9 7 8", "m 70", "70 13"], |b, [image, left, right]| {
        let hidden = convolve(b, image, whole(&[24, 3, 3, 8], 1), 1, 1)?;
        let hidden = ops::relu(b, hidden)?;
        let turned = b.transpose(right, &[1, 0])?;
        Ok(vec![
            convolve(b, hidden, whole(&[36, 1, 1, 24], 2), 1, 1)?,
            ops::matmul(b, left, right)?,
            ops::matmul(b, turned, right)?,
        ])
    })
}

#[test]
fn half_precision_is_exact_on_small_whole_numbers_with_and_without_matrices() {
    let call = |m| vec![whole(&[1, 9, 7, 8], 3), whole(&[m, 70], 4), whole(&[70, 13], 5)];
    if card(2).matrices.is_empty() {
        not_run("the device has no cooperative matrices");
    }
    for gpu in [card(2), Gpu::baseline()] {
        let program = check_within(Tolerance::EXACT, &gpu, &at(Precision::F16), &layers(), &[131, 2].map(call)).program;
        assert_eq!(has(&program, |stmt| matches!(stmt, Stmt::Matrix(_))), !gpu.matrices.is_empty());
        let halves = program.buffers.iter().filter(|buffer| buffer.dtype == DType::F16);
        let are_weights: Vec<bool> = halves.map(|buffer| matches!(buffer.role, Role::Constant(_))).collect();
        assert!(are_weights.len() == 3 && are_weights.contains(&false), "two layers' weights, and what lies between");
    }
}

#[test]
fn half_precision_keeps_wide_weights_and_masks_finite() {
    let module = module(["1 2 16 16"], |b, [x]| {
        let large = whole(&[16, 16], 1).to_vec::<f32>()?.into_iter().map(|weight| weight * 1e6).collect();
        let (large, small) = (b.constant(Tensor::from_vec(vec![16, 16], large)?), b.constant(whole(&[16, 16], 2)));
        let (projected, mask) = (ops::matmul(b, x, small)?, b.constant(Tensor::scalar(Scalar::from(-1e30f32))));
        let masked = b.add(projected, mask)?;
        Ok(vec![
            ops::matmul(b, x, large)?,
            ops::softmax(b, masked, 3)?,
            ops::attention(b, [projected, projected, x], 0.01, &[], NanRows::Keep)?,
        ])
    });
    let tolerance = Tolerance::WHOLE_MODEL.at_precision(Precision::F16);
    check_within(tolerance, &card(2), &at(Precision::F16), &module, &[floats(&[&[1, 2, 16, 16]])]);
}

#[test]
fn the_devices_own_math_is_within_a_float16s_last_place() {
    let module = module(["n"], |b, [x]| {
        [Unary::Exp, Unary::Sigmoid, Unary::Sin, Unary::Cos].into_iter().map(|op| b.unary(op, x)).collect()
    });
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e9, -1e9, 0.0];
    let x: Vec<f32> = (-400..400).map(|step| step as f32 * 0.21).chain(special).collect();
    let (call, last_place) = (vec![Tensor::from_vec(vec![x.len()], x).unwrap()], 1.0 / 2048.0);
    let tolerance = Tolerance { rtol: last_place, atol: last_place, ..Tolerance::EXACT };
    check_within(tolerance, &card(2), &at(Precision::F16), &module, &[call]);
}

#[test]
fn the_interpreter_takes_no_half_precision() {
    let compiler = Compiler { precision: Precision::F16, ..compiler(Target::Interpreter) };
    assert!(
        compiler.emit(layers(), tosac::Stage::Tosa).unwrap_err().to_string().contains("takes no precision but f32")
    );
}

#[test]
fn shaders_for_typical_gpus_are_valid() {
    let module = module(["1 4 s 64", "i8: 64 64"], |b, [x, bytes]| {
        let (weights, bytes) = (b.constant(whole(&[64, 256], 1)), Quantized { value: bytes, zero_point: 0 });
        let attended = ops::attention(b, [x, x, x], 0.125, &[], NanRows::Keep)?;
        let wide = ops::matmul(b, attended, weights)?;
        Ok(vec![ops::softmax(b, wide, 3)?, ops::integer_matmul(b, bytes, bytes, None)?.value])
    });
    for name in ["nvidia", "amd", "intel", "phone", "software"] {
        let target =
            Target::vulkan(repository_path(&format!("tests/cases/gpus/{name}.json")).to_str().unwrap()).unwrap();
        let (compiler, folder) = (Compiler { precision: Precision::F16, ..compiler(target) }, TempDir::new().unwrap());
        compiler.compile(module.clone(), &Name::like("model"), folder.path()).unwrap();
        validate_shaders(folder.path());
    }
}
