//! The schedule for software drivers against the interpreter.

use tosac::{Module, Target, Tensor};
use tosac_manifest::vulkan::{DeviceKind, Gpu};
use tosac_middle::DType;
use tosac_middle::kernel::Stmt;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Destination, Multiplier, Padding, RescaleRounding, ops};
use tosac_spirv::Shader;

use super::harness::vector;
use crate::cpu_schedules::convolve;
use crate::support::{check_target, compiler, floats, module, random};

/// The default device, as a software one.
fn wide() -> Gpu {
    Gpu { kind: DeviceKind::Software, ..tosac_vulkan::native_gpu().unwrap() }
}

/// As SwiftShader, which has only 32-bit types.
fn narrow() -> Gpu {
    Gpu { kind: DeviceKind::Software, ..Gpu::baseline() }
}

fn check(gpu: Gpu, module: &Module, calls: &[Vec<Tensor>]) {
    check_target(&compiler(Target::Vulkan(gpu)), module, calls);
}

#[test]
fn tiles_overhang_their_edges() {
    let module = module(["61 200", "n 200", "3 29 10", "3 10 23"], |b, [fixed, open, left, right]| {
        let mut outputs = vec![ops::matmul(b, left, right)?];
        for (x, columns) in [(fixed, 36), (fixed, 11), (open, 172)] {
            let weights = b.constant(random(DType::F32, &[200, columns], 5));
            let product = ops::matmul(b, x, weights)?;
            outputs.push(ops::relu(b, product)?);
        }
        Ok(outputs)
    });
    check(wide(), &module, &[1, 3, 0, 19].map(|n| floats(&[&[61, 200], &[n, 200], &[3, 29, 10], &[3, 10, 23]])));
}

#[test]
fn windows_overhang_an_open_image() {
    let module = module(["n 9 w 48"], |b, [image]| {
        let convolved = convolve(b, image, [48, 3, 1], 1, Padding::Valid)?;
        Ok(vec![ops::relu(b, convolved)?])
    });
    check(wide(), &module, &[[2, 9, 7, 48], [1, 9, 3, 48]].map(|shape| floats(&[&shape])));
}

#[test]
fn bytes_are_stored_with_and_without_a_type_for_them() {
    let module = module(["i8: 40 64", "i8: 40 63"], |b, inputs| {
        let mut outputs = Vec::new();
        for (x, [depth, columns]) in inputs.into_iter().zip([[64, 64], [63, 30]]) {
            let weights = b.constant(random(DType::I8, &[depth, columns], 1));
            let (x, weights) = (b.cast(x, DType::I32)?, b.cast(weights, DType::I32)?);
            let (sums, to) = (ops::matmul(b, x, weights)?, Destination::of(DType::I8, 3));
            outputs.push(ops::rescale(b, sums.into(), &[Multiplier::of(0.002)], RescaleRounding::Double, to)?);
        }
        Ok(outputs)
    });
    for gpu in [wide(), narrow()] {
        check(gpu, &module, &[vec![random(DType::I8, &[40, 64], 2), random(DType::I8, &[40, 63], 3)]]);
    }
}

#[test]
fn a_convolution_needs_no_barrier_or_branch() {
    let module = module(["1 28 28 64"], |b, [image]| Ok(vec![convolve(b, image, [64, 1, 1], 1, Padding::Valid)?]));
    let program = compiler(Target::Vulkan(narrow())).program(module).unwrap();
    let [kernel] = &program.kernels[..] else { panic!("{} kernels", program.kernels.len()) };
    kernel.visit(&mut |stmt| assert!(!matches!(stmt, Stmt::Barrier | Stmt::If { .. })));
}

#[test]
fn long_loops_stay_under_a_drivers_limit() {
    let module = module(["2 200003", "200003 3", "3 150001"], |b, [left, right, rows]| {
        Ok(vec![
            ops::matmul(b, left, right)?,
            ops::softmax(b, rows, 1)?,
            b.reduce(ReduceOp::Max, rows, &[0, 1], false)?,
        ])
    });
    let gpu = Gpu { loop_limit: Some(65_535), ..narrow() };
    for kernel in compiler(Target::Vulkan(gpu.clone())).program(module).unwrap().kernels {
        let iterations = Shader::new(&kernel, &gpu).unwrap().iterations;
        assert!(iterations.is_at_most(65_534), "{iterations} iterations");
    }
}

#[test]
fn a_thread_takes_whole_rows_of_reductions() {
    let module = module(["37 96", "n 5 33"], |b, [fixed, open]| {
        Ok(vec![
            ops::layer_norm(b, fixed, &[1], 1e-5)?,
            ops::arg_max(b, fixed, 0, false)?,
            ops::softmax(b, open, 2)?,
            b.reduce(ReduceOp::Sum, open, &[0, 2], false)?,
        ])
    });
    check(wide(), &module, &[1, 7, 0].map(|n| floats(&[&[37, 96], &[n, 5, 33]])));
}

#[test]
fn a_sum_of_open_length_keeps_its_digits() {
    let module = module(["n"], |b, [x]| Ok(vec![b.reduce(ReduceOp::Sum, x, &[0], false)?]));
    let mut model = compiler(Target::Vulkan(wide())).prepare(module).unwrap();
    let sum = model.run(&[vector(vec![0.1f32; 1_000_000])]).unwrap()[0].to_vec::<f32>().unwrap()[0];
    // Adding them one by one gives 100,958.
    assert!((sum - 100_000.0).abs() < 10.0, "{sum}");
}
