//! An open size gives what a fixed one does, or the call is refused.

use tosac::{DType, ImportOptions, Module, Target, Tensor};
use tosac_middle::Expr;
use tosac_middle::tosa::{Binary, Coordinates, Interpolation, ResizedAxis, Resizing, ops};

use crate::support::{check_all, compiler, compilers, floats, module, random, repository_path};

/// Calls a model of one vector of bytes on every target. The `long` one must be refused, and the `short` one then gives
/// `expected`.
fn check_refusal(module: &Module, [short, long]: [usize; 2], cause: &str, expected: Tensor) {
    let zeros = |length: usize| [Tensor::from_vec(vec![length], vec![0u8; length]).unwrap()];
    for compiler in compilers().into_iter().chain([compiler(Target::Interpreter)]) {
        let (target, mut model) = (compiler.target.name(), compiler.prepare(module.clone()).unwrap());
        let refusal = model.run(&zeros(long)).expect_err(target).to_string();
        assert!(refusal.contains(cause), "{target}: {refusal}");
        assert_eq!(model.run(&zeros(short)).unwrap(), std::slice::from_ref(&expected), "{target}");
    }
}

#[test]
fn a_tensor_past_the_limit_is_refused_though_it_is_never_stored() {
    let module = module(["u8: n"], |b, [x]| {
        let repeated = b.tile(x, &[b.dim(x, 0)])?;
        Ok(vec![ops::arg_max(b, repeated, 0, false)?])
    });
    check_refusal(&module, [3, 46_341], "is too large: the limit is 2147483647 elements", Tensor::scalar(0));
}

#[test]
fn an_open_axis_can_be_reversed_after_it_is_merged_with_another() {
    let tiled = module(["s"], |b, [x]| {
        let repeated = b.tile(x, &[3.into()])?;
        Ok(vec![b.reverse(repeated, 0)?])
    });
    check_all(&compilers(), &tiled, &[0, 1, 5, 70].map(|s| floats(&[&[s]])));
    let backwards = module(["2 s 8"], |b, [x]| {
        let (reversed, weights) = (b.reverse(x, 1)?, b.constant(random(DType::F32, &[8, 5], 1)));
        let product = ops::matmul(b, reversed, weights)?;
        Ok(vec![b.reverse(product, 1)?])
    });
    check_all(&compilers(), &backwards, &[0, 1, 5, 70].map(|s| floats(&[&[2, s, 8]])));
}

#[test]
fn shape_arithmetic_that_would_wrap_is_refused() {
    let module = module(["u8: n"], |b, [x]| {
        let length = b.shape_of(x, DType::I32)?;
        let square = b.mul(length, length)?;
        Ok(vec![b.binary_scalar(Binary::IntDiv, square, 2.0)?])
    });
    check_refusal(
        &module,
        [46_340, 46_341],
        "does not fit i32",
        Tensor::from_vec(vec![1], vec![1_073_697_800]).unwrap(),
    );
}

#[test]
fn a_size_that_passes_a_huge_constant_is_refused() {
    let module = module(["u8: n"], |b, [x]| {
        let area = b.size(DType::I64, b.dim(x, 0) * b.dim(x, 0))?;
        Ok(vec![b.binary_scalar(Binary::Minimum, area, 4e9)?])
    });
    check_refusal(&module, [40_000, 70_000], "may be at most 3999999999", Tensor::scalar(1_600_000_000i64));
}

#[test]
fn a_reshape_whose_open_size_would_copy_an_axis_is_refused() {
    let path = repository_path("tests/cases/onnx/open_reshape/model.onnx");
    let module = tosac::import(&path, &ImportOptions::default()).unwrap();
    for compiler in compilers().into_iter().chain([compiler(Target::Interpreter)]) {
        let refusal = compiler.prepare(module.clone()).unwrap().run(&floats(&[&[3, 0]])).unwrap_err().to_string();
        assert!(refusal.contains("a size of 0 would copy axis 0"), "{refusal}");
    }
}

#[test]
fn shape_arithmetic_that_floats_would_round_is_refused() {
    let module = module(["u8: n"], |b, [x]| {
        let length = b.size(DType::F32, b.dim(x, 0))?;
        let square = b.mul(length, length)?;
        let scaled = b.binary_scalar(Binary::Mul, square, 4.0)?;
        Ok(vec![ops::cast_truncating(b, scaled, DType::I64)?])
    });
    check_refusal(&module, [4095, 4097], "a size is computed in floats", Tensor::scalar(4 * 4095 * 4095i64));
}

#[test]
fn a_resize_that_turns_out_to_keep_its_size_copies_even_infinities() {
    let module = module(["n"], |b, [x]| {
        let resized = [Interpolation::Linear, Interpolation::Cubic { a: -0.75 }].map(|interpolation| {
            let (axes, coordinates) = (vec![ResizedAxis::to(0, Expr::from(4))], Coordinates::HalfPixel);
            ops::resize(b, x, &Resizing { axes, coordinates, interpolation, antialias: false, exclude_outside: false })
        });
        resized.into_iter().collect()
    });
    let x = Tensor::from_vec(vec![4], vec![1.0, f32::INFINITY, 2.0, f32::MIN]).unwrap();
    for compiler in compilers().into_iter().chain([compiler(Target::Interpreter)]) {
        let outputs = compiler.prepare(module.clone()).unwrap().run(std::slice::from_ref(&x)).unwrap();
        assert_eq!(outputs, [x.clone(), x.clone()], "{}", compiler.target.name());
    }
}
