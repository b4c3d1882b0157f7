//! Emulated types, against the same kernels on the device's own types.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac_middle::kernel::{Access, Builder, Storage, Value};
use tosac_middle::program::Role;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp, UnaryOp};
use tosac_middle::{DType, Expr, Index, Scalar, Tensor};
use tosac_spirv::{Feature, Gpu};
use tosac_vulkan::Model;

use super::harness::{ALWAYS, Sketch, assert_baseline, run, vector};

const INTEGERS: [DType; 6] = [DType::I8, DType::U8, DType::I16, DType::U16, DType::I64, DType::U64];
const HALVES: [DType; 2] = [DType::F16, DType::BF16];

/// Odd, so that the last word of a packed buffer is partly used.
const ELEMENTS: usize = 1501;

/// Every pair of a few extremes in `samples(dtype, 0)` and `samples(dtype, 1)`, then numbers of all lengths.
fn samples(dtype: DType, operand: u32) -> Tensor {
    let (mut rng, top) = (SmallRng::seed_from_u64(operand.into()), 1u64 << (dtype.bits() - 1));
    // The last two lie on and just past a tie of float32.
    let extremes =
        [0, 1, u64::MAX, top, top - 1, 1 << 31, (1 << 32) - 1, 1 << 32, 0x100_0001 << 36, (0x100_0001 << 36) + 1];
    let count = extremes.len();
    let bits = (0..ELEMENTS).map(|at| match at < count * count {
        true => extremes[at / count.pow(operand) % count],
        false => (rng.random::<i64>() >> rng.random_range(0..64)) as u64,
    });
    Tensor::from_scalars(dtype, vec![ELEMENTS], bits.map(|bits| Scalar::from_bits(dtype, bits))).unwrap()
}

/// Runs `compute` on the elements of two tensors, natively and on `gpu`. Any NaN stands for any other.
fn check_on(gpu: &Gpu, inputs: [Tensor; 2], result: DType, compute: impl Fn(&mut Builder, Value, Value) -> Vec<Value>) {
    let (mut sketch, elements, dtype) = (Sketch::default(), inputs[0].len(), inputs[0].dtype());
    let [left, right] = [(); 2].map(|()| sketch.buffer(dtype, elements, Role::Input));
    let mut trial = Builder::new(Expr::ONE, 1);
    let zero = trial.constant(Scalar::zero(dtype));
    let output = sketch.buffer(result, elements * compute(&mut trial, zero, zero).len(), Role::Output);
    let arguments = [(left, Access::Read), (right, Access::Read), (output, Access::Write)];
    let step = sketch.dispatch(elements, arguments, |b, [left, right, output]| {
        let [x, y] = [left, right].map(|array| b.load(array, b.group(), ALWAYS));
        for (row, value) in compute(b, x, y).into_iter().enumerate() {
            let value = b.convert(value, result);
            b.store(output, b.group() + row * elements, ALWAYS, value);
        }
    });
    sketch.program.steps.push(step);
    let [native, emulated] = [sketch.load(), load_for(&sketch, gpu)].map(|mut model| run(&mut model, &inputs).unwrap());
    for (at, (expected, found)) in native[0].scalars().zip(emulated[0].scalars()).enumerate() {
        let [x, y] = inputs.each_ref().map(|input| input.at(at % elements));
        let agree = expected == found || (expected.to_f64().is_nan() && found.to_f64().is_nan());
        assert!(agree, "result {} of {dtype} {x} and {y} is {result} {found}, not {expected}", at / elements);
    }
}

fn load_for(sketch: &Sketch, gpu: &Gpu) -> Model {
    let folder = sketch.compile_for(gpu).unwrap();
    if *gpu == Gpu::baseline() {
        assert_baseline(folder.path());
    }
    Model::load(folder.path()).unwrap()
}

fn with_features<const N: usize>(features: [Feature; N]) -> Gpu {
    Gpu { features: features.into(), ..Gpu::baseline() }
}

fn both_samples(dtype: DType) -> [Tensor; 2] {
    [0, 1].map(|operand| samples(dtype, operand))
}

fn integer_results(b: &mut Builder, x: Value, y: Value) -> Vec<Value> {
    use BinaryOp::*;
    let dtype = b.ty(x).dtype;
    let [zero, minus_one, seven, last_bit] =
        [0, -1, 7, i64::from(dtype.bits()) - 1].map(|value| b.constant(Scalar::from_i64(dtype, value)));
    let mut results: Vec<Value> = [Add, Sub, Mul, Min, Max, And, Or, Xor].map(|op| b.binary(op, x, y)).into();
    let amount = b.binary(And, y, last_bit);
    results.extend([ShiftLeft, ShiftRight].map(|op| b.binary(op, x, amount)));
    let unfit = [zero, if dtype.is_signed() { minus_one } else { zero }].map(|bad| b.compare(CompareOp::Equal, y, bad));
    let divisor = unfit.into_iter().fold(y, |divisor, is_unfit| b.select(is_unfit, seven, divisor));
    results.extend([b.binary(Div, x, divisor), b.unary(UnaryOp::Neg, x), b.unary(UnaryOp::Abs, x)]);
    // A store would hide a result that has not wrapped, but a comparison does not.
    let orders: Vec<Value> = results.iter().map(|&result| b.compare(CompareOp::Less, result, y)).collect();
    results.extend(orders);
    results.extend(CompareOp::ALL.iter().map(|&op| b.compare(op, x, y)));
    results
}

#[test]
fn integers_compute_as_native_ones_do() {
    for dtype in INTEGERS {
        check_on(&Gpu::baseline(), both_samples(dtype), dtype, integer_results);
    }
}

#[test]
fn integers_convert_as_native_ones_do() {
    for dtype in INTEGERS.into_iter().chain([DType::I32, DType::U32, DType::Bool]) {
        check_on(&Gpu::baseline(), both_samples(dtype), DType::I64, |b, x, _| {
            let mut results: Vec<Value> = INTEGERS.map(|to| b.convert(x, to)).into();
            results.push(b.convert(x, DType::Bool));
            let float = b.convert(x, DType::F32);
            // A quarter of any of these integers fits, and may have a fraction.
            let quarter = b.constant(0.25f32);
            results.extend([b.bitcast(float, DType::U32), b.binary(BinaryOp::Mul, float, quarter)]);
            results
        });
    }
}

#[test]
fn halves_compute_as_native_ones_do() {
    for dtype in HALVES {
        check_on(&with_features([Feature::SpecialFloat32]), both_samples(dtype), dtype, |b, x, y| {
            let mut results: Vec<Value> =
                [BinaryOp::Add, BinaryOp::Mul, BinaryOp::Max].map(|op| b.binary(op, x, y)).into();
            results.extend([UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Floor].map(|op| b.unary(op, x)));
            let bits = b.bitcast(x, DType::I16);
            results.extend([b.compare(CompareOp::Less, x, y), b.bitcast(bits, dtype), bits]);
            results
        });
    }
}

/// The floats around the middle of two neighbouring halves, each with the half that it rounds to.
fn around_tie(inner: Scalar, outer: Scalar) -> Vec<(f32, f32)> {
    let even = if inner.bits().is_multiple_of(2) { inner } else { outer };
    let below = Scalar::from_bits(inner.dtype(), inner.bits().wrapping_sub(1)).to_f64();
    let step = if outer.to_f64().is_infinite() { inner.to_f64() - below } else { outer.to_f64() - inner.to_f64() };
    let tie = (inner.to_f64() + step / 2.0) as f32;
    if !tie.is_normal() || outer.bits() != inner.bits() + 1 {
        return Vec::new();
    }
    let results = [inner, even, outer].map(|half| half.to_f64() as f32);
    (tie.to_bits() - 1..).map(f32::from_bits).zip(results).collect()
}

#[test]
fn every_half_widens_exactly_and_every_tie_rounds_to_even() {
    for dtype in HALVES {
        // Below 2^-126, a device may flush a float32 to zero.
        let values = (0..=0xffff).map(|bits| Scalar::from_bits(dtype, bits));
        let values: Vec<Scalar> = values.filter(|value| !(value.to_f64() as f32).is_subnormal()).collect();
        let widened: Vec<f32> = values.iter().map(|value| value.to_f64() as f32).collect();
        let ties = values.windows(2).flat_map(|pair| around_tie(pair[0], pair[1]));
        let overflows = [(f32::MAX, f32::INFINITY), (f32::NEG_INFINITY, f32::NEG_INFINITY), (f32::NAN, f32::NAN)];
        let (near, rounded): (Vec<f32>, Vec<f32>) = ties.chain(overflows).unzip();

        let mut sketch = Sketch::default();
        let [halves, floats] = [(dtype, values.len()), (DType::F32, near.len())]
            .map(|(dtype, elements)| sketch.buffer(dtype, elements, Role::Input));
        let narrowed = sketch.map(floats, dtype, Role::Temporary, |b, _, x| b.convert(x, dtype));
        for from in [halves, narrowed] {
            sketch.map(from, DType::F32, Role::Output, |b, _, x| b.convert(x, DType::F32));
        }
        let inputs = [Tensor::from_scalars(dtype, vec![values.len()], values).unwrap(), vector(near.clone())];
        let outputs = run(&mut load_for(&sketch, &Gpu::baseline()), &inputs).unwrap();
        let found = outputs.iter().flat_map(|output| output.to_vec::<f32>().unwrap());
        for (at, (expected, found)) in widened.into_iter().chain(rounded).zip(found).enumerate() {
            let agree = expected.to_bits() == found.to_bits() || (expected.is_nan() && found.is_nan());
            assert!(agree, "{dtype} result {at} is {found}, not {expected}");
        }
    }
}

#[test]
fn native_and_emulated_types_mix() {
    let gpu = with_features([Feature::Int16, Feature::Storage16, Feature::Int8, Feature::Float64]);
    check_on(&gpu, both_samples(DType::I64), DType::F64, |_, x, _| vec![x]);
    check_on(&gpu, both_samples(DType::I64), DType::I64, |b, x, _| {
        let (short, wide, quarter) =
            (b.convert(x, DType::I16), b.convert(x, DType::F64), b.constant(Scalar::from_f64(DType::F64, 0.25)));
        let (smaller, half) = (b.binary(BinaryOp::Mul, wide, quarter), b.convert(short, DType::F16));
        vec![smaller, b.convert(short, DType::U8), b.bitcast(half, DType::U16)]
    });
    check_on(&gpu, both_samples(DType::F16), DType::F16, |_, x, _| vec![x]);
}

#[test]
fn words_pass_through_vectors_tables_and_a_kernels_own_arrays() {
    for dtype in [DType::I8, DType::I64] {
        let mut sketch = Sketch::default();
        let [input, output] = [Role::Input, Role::Output].map(|role| sketch.buffer(dtype, ELEMENTS, role));
        let step = sketch.dispatch(1, [(input, Access::Read), (output, Access::Write)], |b, [input, output]| {
            let own = [Storage::Private(4), Storage::Shared(4)].map(|storage| b.array(dtype, storage));
            let lane = Expr::from(Index::lane(4));
            let positions = b.index_value(lane * 7 + 1, DType::I32);
            let mut elements = b.lookup(input, 100.into(), 32, positions);
            for array in own {
                b.store(array, -lane + 3, ALWAYS, elements);
                elements = b.load(array, lane, ALWAYS);
            }
            let first = b.load(own[0], Expr::ZERO, ALWAYS);
            let total = b.variable(elements);
            b.repeat(3.into(), |b, _| {
                let before = b.get(total);
                let after = b.combine(ReduceOp::Sum, before, first);
                b.set(total, after);
            });
            let total = b.get(total);
            b.store(output, lane, ALWAYS, total);
        });
        sketch.program.steps.push(step);
        let input = samples(dtype, 0);
        let sum = |lane: usize| input.at(101 + 7 * lane).to_i128() + 3 * input.at(122).to_i128();
        let outputs = run(&mut load_for(&sketch, &Gpu::baseline()), std::slice::from_ref(&input)).unwrap();
        for lane in 0..4 {
            assert_eq!(outputs[0].at(lane), Scalar::from_bits(dtype, sum(lane) as u64));
        }
    }
}

#[test]
fn groups_that_run_at_once_share_words_and_lose_no_store() {
    // Each of four groups owns one byte of every word, and keeps adding to it.
    const WORDS: usize = 64;
    const ROUNDS: usize = 201;
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::U8, 4 * WORDS, Role::Input);
    let output = sketch.map(input, DType::U8, Role::Output, |_, _, x| x);
    let step = sketch.dispatch(4, [(output, Access::ReadWrite)], |b, [output]| {
        b.repeat((WORDS * ROUNDS).into(), |b, step| {
            let at = step % WORDS * 4 + b.group();
            let (before, one) = (b.load(output, at, ALWAYS), b.constant(Scalar::from_i64(DType::U8, 1)));
            let after = b.binary(BinaryOp::Add, before, one);
            b.store(output, at, ALWAYS, after);
        });
    });
    sketch.program.steps.push(step);
    let mut model = load_for(&sketch, &Gpu::baseline());
    for _ in 0..20 {
        let outputs = run(&mut model, &[vector(0..=255u8)]).unwrap();
        assert_eq!(outputs, [vector((0..=255u8).map(|byte| byte.wrapping_add(ROUNDS as u8)))]);
    }
}
