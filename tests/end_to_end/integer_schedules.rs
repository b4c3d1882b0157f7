//! Integer contractions and vectors against the interpreter, on each kind of dot product and on Vulkan.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{Module, Target, Tensor};
use tosac_middle::kernel::{DotOp, Inst, Stmt};
use tosac_middle::scalar::BinaryOp;
use tosac_middle::tosa::{
    Binary, Bounded, Builder, Convolution, Destination, Multiplier, Padding, Pool, Quantized, RescaleRounding, Value,
    ops,
};
use tosac_middle::{DType, Expr, Result, Scalar};

use crate::support::{card, check_target, compiler, module, processor, random};

fn check(module: &Module, calls: &[Vec<Tensor>]) {
    let processors = ["portable", "x86-64-v3", "x86-64-v3-vnni", "x86-64-v4", "x86-64-v4-vnni"].map(processor);
    for target in processors.into_iter().chain([Target::Vulkan(card(4))]) {
        check_target(&compiler(target), module, calls);
    }
}

/// Half of the elements are the type's extremes, where narrow sums would saturate.
pub fn harsh(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let mut rng = SmallRng::seed_from_u64(seed);
    let elements = (0..shape.iter().product()).map(|_: usize| match rng.random_range(0..4) {
        0 => Scalar::lowest(dtype),
        1 => Scalar::highest(dtype),
        _ => Scalar::from_bits(dtype, rng.random()),
    });
    Tensor::from_scalars(dtype, shape.to_vec(), elements).unwrap()
}

/// For a module whose shapes are fixed.
pub fn harsh_inputs(module: &Module) -> Vec<Tensor> {
    let types = module.graph.inputs.iter().map(|&input| module.graph.ty(input));
    (0..).zip(types).map(|(seed, ty)| harsh(ty.dtype, &ty.static_shape().unwrap(), seed)).collect()
}

/// Weights so small that any two products with bytes fit 16 bits.
fn mild(shape: &[usize]) -> Tensor {
    let halved = harsh(DType::I8, shape, 5).to_vec::<i8>().unwrap().into_iter().map(|weight| weight / 2);
    Tensor::from_vec(shape.to_vec(), halved.collect()).unwrap()
}

fn quantized(value: Value, zero_point: i32) -> Quantized {
    Quantized { value, zero_point }
}

fn convolve(b: &mut Builder, x: Quantized, (weights, zero_point): (Tensor, i32), padding: Padding) -> Result<Value> {
    let groups = b.dim(x.value, 3).as_usize().unwrap() / weights.shape()[3];
    let bias = b.constant(random(DType::I32, &weights.shape()[..1], 8));
    let weights = quantized(b.constant(weights), zero_point);
    let how = Convolution { padding, stride: vec![1, 2], dilation: vec![1; 2], groups };
    Ok(ops::integer_convolution(b, x, weights, Some(bias), &how)?.value)
}

fn requantize(b: &mut Builder, sums: Value, rounding: RescaleRounding, dtype: DType) -> Result<Value> {
    let channels = b.shape(sums).last().unwrap().as_usize().unwrap();
    let multipliers: Vec<_> =
        (0..channels).map(|channel| Multiplier::of(1.0 / (500.0 + 37.0 * channel as f64))).collect();
    ops::rescale(b, sums.into(), &multipliers, rounding, Destination::of(dtype, 3))
}

/// Runs of 9, 2, 7 and 15 terms, which no word divides, in a network of each kind of layer.
pub fn convolutions() -> Module {
    module(["i8: 1 6 9 3", "u8: 1 4 5 1", "u8: 1 3 4 7", "i16: 1 3 5 5"], |b, [color, gray, bytes, halves]| {
        let stem = convolve(b, quantized(color, -7), (harsh(DType::I8, &[21, 3, 3, 3], 1), 0), Padding::SameUpper)?;
        let stem = requantize(b, stem, RescaleRounding::Double, DType::I8)?;
        let depthwise = convolve(b, quantized(stem, 3), (harsh(DType::I8, &[21, 3, 3, 1], 2), 0), Padding::SameUpper)?;
        let depthwise = requantize(b, depthwise, RescaleRounding::Single, DType::U8)?;
        Ok(vec![
            convolve(b, quantized(depthwise, 3), (mild(&[18, 1, 1, 7]), 0), Padding::Valid)?,
            convolve(b, quantized(gray, 200), (mild(&[5, 2, 2, 1]), 0), Padding::Valid)?,
            convolve(b, quantized(bytes, 9), (harsh(DType::U8, &[17, 1, 1, 7], 3), 31), Padding::Valid)?,
            convolve(b, quantized(halves, 0), (harsh(DType::I8, &[6, 3, 3, 5], 4), 0), Padding::Valid)?,
        ])
    })
}

/// Channels in whole vectors, and depths in whole words: depthwise layers of each type and window, and products of odd sizes.
pub fn aligned_layers() -> Module {
    module(["i8: 1 6 21 16", "u8: 1 5 9 8", "i16: 1 4 7 8", "i8: 1 7 3 24"], |b, [signed, bytes, halves, deep]| {
        let (signed, bytes, deep) = (quantized(signed, -7), quantized(bytes, 140), quantized(deep, 5));
        let weights = |dtype, shape: [usize; 4], zero_point| (harsh(dtype, &shape, shape[1] as u64), zero_point);
        let depthwise = convolve(b, signed, weights(DType::I8, [16, 3, 3, 1], 0), Padding::SameUpper)?;
        let requantized = requantize(b, depthwise, RescaleRounding::Double, DType::I8)?;
        let wide = convolve(b, bytes, weights(DType::I8, [8, 5, 5, 1], 0), Padding::SameUpper)?;
        Ok(vec![
            requantized,
            requantize(b, wide, RescaleRounding::Single, DType::U8)?,
            convolve(b, signed, weights(DType::I8, [16, 1, 6, 1], 0), Padding::Valid)?,
            convolve(b, signed, weights(DType::U8, [16, 2, 3, 1], 0), Padding::SameUpper)?,
            convolve(b, bytes, weights(DType::U8, [8, 3, 3, 1], 31), Padding::SameUpper)?,
            convolve(b, quantized(halves, 0), weights(DType::I8, [8, 3, 2, 1], 0), Padding::SameUpper)?,
            convolve(b, deep, weights(DType::I8, [19, 1, 1, 24], 0), Padding::Valid)?,
            convolve(b, deep, weights(DType::I8, [10, 3, 2, 24], 0), Padding::SameUpper)?,
            convolve(b, bytes, weights(DType::I8, [12, 2, 2, 8], 0), Padding::Valid)?,
            convolve(b, bytes, weights(DType::U8, [9, 3, 3, 8], 200), Padding::SameUpper)?,
        ])
    })
}

/// Rescales whose channels' shifts lie ever further apart.
pub fn uneven_scales() -> Module {
    use RescaleRounding::{Double, Single};
    module(["i32: 40 8", "i16: 4000 8"], |b, [wide, narrow]| {
        let narrow = ops::centered(b, quantized(narrow, 0))?;
        let large = Bounded { value: b.binary_scalar(Binary::Mul, narrow.value, 1000.0)?, magnitude: 32_768_000 };
        let mut results = Vec::new();
        for (sums, least, step) in [
            (narrow, 5, 1),
            (narrow, 0, 1),
            (narrow, 7, 0),
            (large, 8, 2),
            (large, 3, 3),
            (large, 0, 4),
            (wide.into(), 20, 1),
        ] {
            let multipliers: Vec<_> =
                (0..8).map(|channel| Multiplier::of(0.77 / f64::from(1 << (least + step * channel)))).collect();
            let whole = Destination::of(DType::I8, -3);
            let rectified = Destination { min: Scalar::from_i64(DType::I8, -3), ..whole };
            for (rounding, to) in [(Double, whole), (Double, rectified), (Single, whole)] {
                results.push(ops::rescale(b, sums, &multipliers, rounding, to)?);
            }
        }
        Ok(results)
    })
}

#[test]
fn convolutions_are_exact_at_the_extremes() {
    for module in [convolutions(), aligned_layers()] {
        check(&module, &[harsh_inputs(&module)]);
    }
}

#[test]
fn floats_are_quantized_to_the_bytes_that_a_dot_product_takes() {
    for (cpu, dtype, middle) in [("x86-64-v4-vnni", DType::I8, 0.0), ("armv8.2-a+dotprod", DType::U8, 120.0)] {
        let module = module(["9 40"], |b, [x]| {
            let scaled = b.binary_scalar(Binary::Mul, x, 55.0)?;
            let moved = b.binary_scalar(Binary::Add, scaled, middle)?;
            let bytes = quantized(b.cast(moved, dtype)?, 7);
            let mut product = |seed| {
                let weights = quantized(b.constant(harsh(DType::I8, &[40, 33], seed)), 0);
                Ok(ops::integer_matmul(b, bytes, weights, None)?.value)
            };
            Ok(vec![product(1)?, product(2)?])
        });
        let kernels = compiler(processor(cpu)).program(module.clone()).unwrap().kernels;
        let flips = |(_, inst): (_, &Inst)| matches!(inst, Inst::Binary(BinaryOp::Xor, ..));
        assert!(!kernels.iter().flat_map(|kernel| kernel.definitions()).any(flips), "{cpu}");
        check_target(&compiler(processor(cpu)), &module, &[vec![random(DType::F32, &[9, 40], 1)]]);
    }
}

#[test]
fn pairs_of_bytes_are_summed_in_16_bits_only_where_the_weights_allow() {
    let dots = |cpu: &str, weights: Tensor| {
        let module = module(["u8: 5 8"], |b, [x]| {
            let weights = quantized(b.constant(weights), 0);
            Ok(vec![ops::integer_matmul(b, quantized(x, 0), weights, None)?.value])
        });
        let mut dots = Vec::new();
        for kernel in compiler(Target::c(cpu).unwrap()).program(module).unwrap().kernels {
            kernel.visit(&mut |stmt| {
                dots.extend(if let Stmt::Let(_, Inst::Dot(op, ..)) = stmt { Some(*op) } else { None })
            });
        }
        dots.dedup();
        dots
    };
    assert_eq!(dots("x86-64-v3", mild(&[8, 16])), [DotOp::U8Short]);
    assert_eq!(dots("x86-64-v3", harsh(DType::I8, &[8, 16], 1)), [DotOp::I16]);
    assert_eq!(dots("x86-64-v4-vnni", harsh(DType::I8, &[8, 16], 1)), [DotOp::U8]);
    assert_eq!(dots("armv8-a", mild(&[8, 16])), [DotOp::I8Short]);
}

#[test]
fn matmuls_take_open_sizes_run_time_operands_and_64_bit_sums() {
    const DEEP: usize = 701;
    let module = module(["i8: m k", "u8: k n", "i16: 2 701"], |b, [left, right, halves]| {
        let mut weights = vec![i8::MIN; DEEP * 5];
        weights.iter_mut().step_by(7).for_each(|weight| *weight = 9);
        let weights = quantized(b.constant(Tensor::from_vec(vec![DEEP, 5], weights)?), 0);
        let bias = b.constant(random(DType::I64, &[5], 2));
        Ok(vec![
            ops::integer_matmul(b, quantized(left, 5), quantized(right, 250), None)?.value,
            ops::integer_matmul(b, quantized(halves, 0), weights, Some(bias))?.value,
        ])
    });
    let halves = [vec![i16::MIN; DEEP], harsh(DType::I16, &[DEEP], 3).to_vec().unwrap()].concat();
    let halves = Tensor::from_vec(vec![2, DEEP], halves).unwrap();
    let call = |[m, k, n]: [usize; 3]| vec![harsh(DType::I8, &[m, k], 1), harsh(DType::U8, &[k, n], 2), halves.clone()];
    check(&module, &[[9, 13, 70], [1, 4, 1], [0, 3, 2], [3, 0, 2]].map(call));
}

/// Each extent leaves a part of a vector.
pub fn narrow_vectors() -> Module {
    module(["i8: 1 4 5 19", "u8: 37", "i16: 37"], |b, [image, bytes, halves]| {
        let pool = Pool {
            kernel: vec![3; 2],
            padding: Padding::SameUpper,
            stride: vec![2; 2],
            dilation: vec![1; 2],
            ceil: false,
        };
        let mut results = vec![ops::max_pool(b, image, &pool)?, ops::table(b, image, harsh(DType::I8, &[256], 1))?];
        let line = b.reshape(bytes, &[1, 1, 37, 1].map(Expr::from))?;
        results.push(ops::average_pool(b, line, &Pool { stride: vec![1; 2], ..pool }, false)?);
        for dtype in [DType::U8, DType::I16, DType::I32] {
            results.push(ops::table(b, bytes, harsh(dtype, &[256], 2))?);
        }
        let low = b.cast(halves, DType::U8)?;
        let (wrapped, square) = (b.add(low, bytes)?, b.mul(halves, halves)?);
        let (larger, signed) = (b.maximum(wrapped, bytes)?, b.cast(square, DType::I8)?);
        results.extend([b.cast(larger, DType::F32)?, b.cast(signed, DType::I64)?, b.cast(larger, DType::U16)?]);
        for dtype in [DType::F16, DType::BF16] {
            let (narrow, scale) = (b.cast(bytes, dtype)?, b.cast(signed, DType::F32)?);
            let wide = b.cast(narrow, DType::F32)?;
            let product = b.mul(wide, scale)?;
            let product = b.binary_scalar(Binary::Mul, product, 1.0 / 64.0)?;
            results.push(b.cast(product, DType::I8)?);
        }
        Ok(results)
    })
}

#[test]
fn narrow_lanes_wrap_saturate_and_index_tables() {
    let module = narrow_vectors();
    check(&module, &[harsh_inputs(&module)]);
}
