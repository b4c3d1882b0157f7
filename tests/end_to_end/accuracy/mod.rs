//! Schedules that take a shortcut, on the values where it could go wrong. Each row is held to its own scale.

mod attention;
mod halves;
mod outliers;
mod sums;

use tosac::{Compiler, Model, Module, Target, Tensor};
use tosac_middle::tosa::optimize;
use tosac_spirv::Gpu;

use crate::support::{card, compiler, prepare, processor};

/// Those that keep NaN and infinities.
fn exact_compilers() -> Vec<Compiler<'static>> {
    let gpus = [tosac_vulkan::native_gpu().unwrap(), card(8)].map(Target::Vulkan);
    ["native", "x86-64-v3"].map(processor).into_iter().chain(gpus).map(compiler).collect()
}

fn baseline() -> Compiler<'static> {
    compiler(Target::Vulkan(Gpu::baseline()))
}

/// Compares the optimised `module` with the interpreted `reference`, within `share` of the largest number in each row.
fn check_rows(compilers: &[Compiler], [module, reference]: [&Module; 2], calls: &[Vec<Tensor>], share: f64) {
    let mut reference = Model::interpret(reference.clone()).unwrap();
    let results: Vec<Vec<Tensor>> = calls.iter().map(|inputs| reference.run(inputs).unwrap()).collect();
    let numbers = |tensor: &Tensor| tensor.scalars().map(|x| x.to_f64()).collect::<Vec<_>>();
    for (position, compiler) in compilers.iter().enumerate() {
        let mut model = prepare(compiler, &optimize(module.clone()).unwrap()).unwrap();
        for (call, (inputs, expected)) in calls.iter().zip(&results).enumerate() {
            for (output, (got, expected)) in model.run(inputs).unwrap().iter().zip(expected).enumerate() {
                assert_eq!(got.ty(), expected.ty());
                let width = expected.shape().last().map_or(1, |&width| width.max(1));
                for (row, (got, expected)) in
                    numbers(got).chunks(width).zip(numbers(expected).chunks(width)).enumerate()
                {
                    let largest =
                        expected.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
                    for (&got, &expected) in got.iter().zip(expected) {
                        assert!(
                            got == expected
                                || (got.is_nan() && expected.is_nan())
                                || (got - expected).abs() <= share * largest,
                            "compiler {position}, call {call}, output {output}, row {row}: {got} should be {expected}"
                        );
                    }
                }
            }
        }
    }
}

/// The tensor with `change` applied to each element and its position.
fn changed(tensor: &Tensor, change: impl Fn(usize, f32) -> f32) -> Tensor {
    let elements = tensor.to_vec::<f32>().unwrap().into_iter().enumerate().map(|(at, x)| change(at, x));
    Tensor::from_vec(tensor.shape().into(), elements.collect()).unwrap()
}
