//! Tensors that are larger than a binding, on devices that are described as having tiny ones.

use tosac::{Module, Target, Tensor};
use tosac_manifest::vulkan::{DeviceKind, Gpu};
use tosac_middle::DType;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Padding, ops};

use super::harness::vector;
use crate::cpu_schedules::convolve;
use crate::support::{check_target, compiler, floats, module, random};

const BINDING_BYTES: u32 = 8 << 10;

fn tiny(kind: DeviceKind, bindings: u32) -> Target {
    Target::Vulkan(Gpu { kind, bindings, binding_bytes: BINDING_BYTES, ..Gpu::baseline() })
}

fn check(bindings: u32, module: &Module, calls: &[Vec<Tensor>]) {
    for kind in [DeviceKind::Discrete, DeviceKind::Software] {
        check_target(&compiler(tiny(kind, bindings)), module, calls);
    }
}

#[test]
fn an_embedding_and_a_projection_need_only_four_bindings() {
    let module = module(["i32: n"], |b, [tokens]| {
        let table = b.constant(random(DType::F32, &[301, 20], 1));
        let rows = ops::gather(b, table, tokens, 0, 0)?;
        let (tied, own) = (b.transpose(table, &[1, 0])?, b.constant(random(DType::F32, &[20, 150], 2)));
        Ok(vec![ops::matmul(b, rows, tied)?, ops::matmul(b, rows, own)?])
    });
    // Row 89 lies in two parts of the table.
    check(4, &module, &[vec![vector([300, 0, 89, 179, -1])], vec![vector([200])]]);

    let mut model = compiler(tiny(DeviceKind::Discrete, 4)).prepare(module).unwrap();
    assert!(model.run(&[vector([301])]).unwrap_err().to_string().contains("out of range"));
}

#[test]
fn large_activations_are_cut_to_fit_four_bindings() {
    let module = module(["1 23 20 8"], |b, [image]| {
        let convolved = convolve(b, image, [6, 3, 1], 1, Padding::SameUpper)?;
        Ok(vec![ops::softmax(b, convolved, 3)?])
    });
    check(4, &module, &[floats(&[&[1, 23, 20, 8]])]);
}

#[test]
fn what_no_cut_helps_is_bound_as_windows() {
    let module = module(["70 60", "i8: 9001"], |b, [floats, bytes]| {
        let wide = b.cast(bytes, DType::I32)?;
        let reversed = b.reverse(bytes, 0)?;
        Ok(vec![
            b.reduce(ReduceOp::Max, floats, &[0, 1], false)?,
            b.reduce(ReduceOp::Sum, wide, &[0], false)?,
            reversed,
        ])
    });
    check(8, &module, &[vec![random(DType::F32, &[70, 60], 1), random(DType::I8, &[9001], 2)]]);
}
