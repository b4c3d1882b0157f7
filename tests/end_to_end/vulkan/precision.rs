//! The roundings that a driver must keep, and the range of float16.

use tempfile::TempDir;
use tosac::{Compiler, ErrorKind, Module, Name, Precision, Target, Tensor};
use tosac_middle::tosa::{Builder, Unary, Value, ops};
use tosac_middle::{DType, Result};
use tosac_spirv::Gpu;

use super::harness::disassemble;
use crate::support::{card, compiler, module, random};

/// How many operations of a model's shaders are `NoContraction`.
fn strict_operations(module: Module) -> usize {
    let folder = TempDir::new().unwrap();
    compiler(Target::Vulkan(card(4))).compile(module, &Name::like("model"), folder.path()).unwrap();
    disassemble(folder.path()).iter().map(|shader| shader.matches("NoContraction").count()).sum()
}

/// A product with a bias, a hard swish and a residual sum.
fn layer(b: &mut Builder, x: Value) -> Result<Value> {
    let [weights, bias] = [&[64, 64][..], &[64]].map(|shape| b.constant(random(DType::F32, shape, 1)));
    let product = ops::matmul(b, x, weights)?;
    let (biased, sixth, half) = (b.add(product, bias)?, b.scalar(1f32 / 6.0), b.scalar(0.5f32));
    let scaled = b.mul(biased, sixth)?;
    let shifted = b.add(scaled, half)?;
    let gate = b.clamp(shifted, 0.0, 1.0)?;
    let gated = b.mul(biased, gate)?;
    b.add(gated, x)
}

#[test]
fn only_operations_whose_error_is_magnified_are_strict() {
    assert_eq!(strict_operations(module(["40 64"], |b, [x]| Ok(vec![layer(b, x)?]))), 0);
    let after_product = |finish: fn(&mut Builder, Value, Value) -> Result<Value>| {
        strict_operations(module(["1", "1"], |b, [x, y]| {
            let product = b.mul(x, y)?;
            Ok(vec![finish(b, product, y)?])
        }))
    };
    assert_eq!(after_product(|b, product, y| b.add(product, y)), 0);
    assert_eq!(after_product(|b, product, y| b.sub(product, y)), 2);
    assert_eq!(after_product(|b, product, y| b.less(product, y)), 1);
    assert_eq!(after_product(|b, product, _| b.unary(Unary::Floor, product)), 1);
}

fn in_halves(gpu: Gpu, module: &Module) -> tosac::Model {
    Compiler { precision: Precision::F16, ..compiler(Target::Vulkan(gpu)) }.prepare(module.clone()).unwrap()
}

fn filled(shape: [usize; 2], value: f32) -> Tensor {
    Tensor::from_vec(shape.into(), vec![value; shape[0] * shape[1]]).unwrap()
}

#[test]
fn a_value_past_the_range_of_float16_fails_the_call_and_names_its_node() {
    // Each layer doubles its input. The middle two can share a shader.
    let doubling = module(["30 32"], |b, [x]| {
        let weights = b.constant(filled([32, 32], 1.0 / 16.0));
        let last = ["first", "second", "third", "last"].into_iter().try_fold(x, |x, name| {
            b.set_origin(name);
            ops::matmul(b, x, weights)
        });
        Ok(vec![last?])
    });
    for gpu in [card(4), Gpu::baseline()] {
        let mut model = in_halves(gpu, &doubling);
        let mut call = |value| model.run(&[filled([30, 32], value)]);
        for (value, node) in [(40_000.0, "first"), (-20_000.0, "second"), (8192.0, "third")] {
            let refusal = call(value).unwrap_err();
            assert!(refusal.reason().starts_with("a value is past 65,504"), "{refusal}");
            assert_eq!((refusal.kind(), refusal.nodes()), (ErrorKind::Input, &[node.to_owned()][..]));
            // The greatest float16 fits, and the output is a float32.
            assert_eq!(call(8188.0).unwrap(), [filled([30, 32], 131_008.0)]);
        }
    }
}

#[test]
fn a_models_own_rounding_to_float16_overflows_without_a_report() {
    let cast = module(["30 32"], |b, [x]| {
        let half = b.cast(x, DType::F16)?;
        Ok(vec![b.cast(half, DType::F32)?])
    });
    let mut model = in_halves(card(4), &cast);
    for (given, rounded) in [(f32::MIN, f32::NEG_INFINITY), (65_519.0, 65_504.0), (65_520.0, f32::INFINITY)] {
        assert_eq!(model.run(&[filled([30, 32], given)]).unwrap(), [filled([30, 32], rounded)]);
    }
}
