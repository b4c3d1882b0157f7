//! Weights that stay narrow on a GPU.

use tosac::{Module, Precision, Target, Tensor, Tolerance};
use tosac_middle::program::{Program, Role};
use tosac_middle::tosa::ops::{self, BlockWeights};
use tosac_middle::tosa::{Binary, Builder, Value, with_last_position};
use tosac_middle::{DType, Expr, Result, Scalar};
use tosac_spirv::{Feature, Gpu};

use super::gpu_grids::{call_at, h100};
use super::gpu_schedules::{Options, at, check, check_within, schedule};
use crate::support::{card, compiler, floats, module, not_run, random};

const COLUMNS: usize = 264;

#[derive(Clone, Copy, Debug)]
enum ZeroPoints {
    Uniform(i32),
    Whole,
    Fractional,
}

/// `[COLUMNS, depth]`, as ONNX Runtime stores them. The last block may be partly unused.
fn coded(b: &mut Builder, [bits, block, depth]: [usize; 3], zero_points: ZeroPoints, seed: u64) -> Result<Value> {
    let blocks = depth.div_ceil(block);
    let bytes = b.constant(random(DType::U8, &[COLUMNS, blocks, block * bits / 8], seed));
    let (codes, scales) = (ops::unpacked(b, bytes, bits)?, b.constant(random(DType::F32, &[COLUMNS, blocks, 1], 7)));
    let zero_points = match zero_points {
        ZeroPoints::Uniform(all) => b.scalar(all),
        ZeroPoints::Whole => b.constant(random(DType::U8, &[COLUMNS, blocks, 1], 8)),
        ZeroPoints::Fractional => b.constant(random(DType::F32, &[COLUMNS, blocks, 1], 9)),
    };
    let weights = ops::dequantize_blocks(b, codes, scales, zero_points)?;
    b.slice_axis(weights, 1, Expr::ZERO, depth.into())
}

fn product(form: [usize; 3], zero_points: ZeroPoints) -> Module {
    module([format!("n {}", form[2]).as_str()], |b, [x]| {
        let (weights, bias) = (coded(b, form, zero_points, 1)?, b.constant(random(DType::F32, &[COLUMNS], 2)));
        Ok(vec![ops::dense(b, x, weights, Some(bias))?])
    })
}

fn rows_of(depth: usize) -> [Vec<Tensor>; 3] {
    [1, 3, 21].map(|rows| floats(&[&[rows, depth]]))
}

/// How many constants are words of codes. Fails if a kernel stores the weights as floats.
fn packed_matrices(program: &Program) -> usize {
    let is_expanded = |elements: Expr| elements.as_usize().is_some_and(|elements| elements >= 256 * COLUMNS);
    assert!(!program.buffers.iter().any(|buffer| buffer.dtype.is_float() && is_expanded(buffer.elements)));
    program
        .buffers
        .iter()
        .filter(|buffer| buffer.dtype == DType::U32 && matches!(buffer.role, Role::Constant(_)))
        .count()
}

#[test]
fn codes_of_each_width_and_block_are_never_expanded() {
    let forms = [
        ([4, 32, 512], ZeroPoints::Uniform(8)),
        ([4, 16, 528], ZeroPoints::Whole),
        ([4, 128, 576], ZeroPoints::Fractional),
        ([2, 64, 1024], ZeroPoints::Uniform(2)),
        ([8, 32, 288], ZeroPoints::Whole),
    ];
    for (form, zero_points) in forms {
        let program = check(&card(4), &product(form, zero_points), &rows_of(form[2]));
        assert_eq!(packed_matrices(&program), 1, "{form:?}, {zero_points:?}");
    }
    let module = product([4, 32, 512], ZeroPoints::Whole);
    check(&Gpu::baseline(), &module, &rows_of(512));
    check_within(
        Tolerance::WHOLE_MODEL.at_precision(Precision::F16),
        &card(4),
        &at(Precision::F16),
        &module,
        &rows_of(512),
    );
}

#[test]
fn each_field_of_a_word_is_decoded_exactly() {
    let one_hot = |term: usize| {
        vec![Tensor::from_vec(vec![1, 512], (0..512).map(|own| f32::from(own == term)).collect()).unwrap()]
    };
    let calls: Vec<Vec<Tensor>> = (0..16).map(one_hot).collect();
    for (bits, zero_point) in [(2, 500), (2, -500), (2, 1001), (4, 8), (8, 128)] {
        let module = module(["1 512"], |b, [x]| {
            let weights = coded(b, [bits, 64, 512], ZeroPoints::Uniform(zero_point), 1)?;
            Ok(vec![ops::dense(b, x, weights, None)?])
        });
        let program = check_within(Tolerance::EXACT, &card(4), &at(Precision::F32), &module, &calls).program;
        assert_eq!(packed_matrices(&program), 1);
    }
}

#[test]
fn an_input_that_may_be_rounded_is_not() {
    let exact = module(["b s 512"], |b, [x]| {
        let weights = coded(b, [4, 32, 512], ZeroPoints::Uniform(8), 1)?;
        let weights = b.transpose(weights, &[1, 0])?;
        Ok(vec![ops::matmul(b, x, weights)?])
    });
    let rounded = module(["b s 512"], |b, [x]| {
        let codes = b.constant(random(DType::U8, &[COLUMNS, 16, 16], 1));
        let (scales, zero_point) = (b.constant(random(DType::F32, &[COLUMNS, 16], 7)), b.scalar(8));
        let weights = BlockWeights::of(b, 4, codes, scales, zero_point)?.unwrap();
        Ok(vec![ops::rounded_product(b, x, weights)?])
    });
    let last = |module: &Module| with_last_position(module.clone(), "y0").unwrap();
    for (exact, rounded) in [(last(&exact), last(&rounded)), (exact, rounded)] {
        assert_eq!(call_at(&card(4), &rounded, &[("b", 1), ("s", 1)]).dispatches.len(), 1);
        let inputs = floats(&[&[2, 3, 512]]);
        let [got, expected] = [(Target::Vulkan(card(4)), rounded), (Target::Interpreter, exact)]
            .map(|(target, module)| compiler(target).prepare(module).unwrap().run(&inputs).unwrap());
        Tolerance { relative_l2: Some(5e-4), ..Tolerance::EXACT }.compare(&got, &expected).unwrap();
    }
}

#[test]
fn a_depth_that_is_no_whole_words_is_decoded_where_it_lies() {
    assert_eq!(packed_matrices(&check(&card(4), &product([4, 32, 515], ZeroPoints::Whole), &rows_of(515))), 0);
}

#[test]
fn signed_codes_that_run_across_columns_are_packed_again() {
    let module = module(["n 512"], |b, [x]| {
        let bytes = b.constant(random(DType::U8, &[512, COLUMNS / 2], 1));
        let codes = ops::unpacked(b, bytes, 4)?;
        let mut codes = b.cast(codes, DType::I32)?;
        for (op, number) in [(Binary::Add, 8.0), (Binary::BitwiseAnd, 15.0), (Binary::Sub, 8.0)] {
            codes = b.binary_scalar(op, codes, number)?;
        }
        let codes = b.cast(codes, DType::I8)?;
        let (scales, zero) = (b.constant(random(DType::F32, &[1, COLUMNS], 2)), b.scalar(0));
        let weights = ops::dequantize(b, codes, scales, zero)?;
        Ok(vec![ops::matmul(b, x, weights)?])
    });
    assert_eq!(packed_matrices(&check(&card(4), &module, &rows_of(512))), 1);
}

#[test]
fn a_table_of_signed_codes_is_gathered_from_its_words() {
    let module = module(["n 512", "i32: 5"], |b, [x, tokens]| {
        let codes = b.constant(random(DType::I8, &[COLUMNS, 512], 1));
        let (scales, zero) = (b.constant(random(DType::F32, &[COLUMNS, 1], 2)), b.scalar(0));
        let weights = ops::dequantize(b, codes, scales, zero)?;
        Ok(vec![ops::dense(b, x, weights, None)?, ops::gather(b, codes, tokens, 0, 0)?])
    });
    let calls = [vec![floats(&[&[2, 512]]).remove(0), Tensor::from_vec(vec![5], vec![0, 263, -1, 7, 130]).unwrap()]];
    for gpu in [card(4), Gpu::baseline()] {
        let program = check(&gpu, &module, &calls);
        assert_eq!(packed_matrices(&program), 1);
        assert!(!program.buffers.iter().any(|own| own.dtype == DType::I8 && matches!(own.role, Role::Constant(_))));
    }
}

#[test]
fn coded_products_take_in_their_norm_and_their_gate() {
    let module = module(["n 512"], |b, [x]| {
        let normed = ops::rms_norm(b, x, &[1], 1e-5)?;
        let mut product = |seed| {
            let weights = coded(b, [4, 32, 512], ZeroPoints::Uniform(8), seed)?;
            ops::dense(b, normed, weights, None)
        };
        let (gate, up) = (product(1)?, product(2)?);
        Ok(vec![b.mul(gate, up)?])
    });
    assert_eq!(call_at(&h100(), &module, &[("n", 1)]).dispatches.len(), 1);
    assert_eq!(packed_matrices(&check(&card(32), &module, &rows_of(512))), 2);
}

/// Float32 weights that `dtype` holds exactly. The first is `first`.
fn widened(dtype: DType, first: f64) -> Module {
    let drawn = random(DType::F32, &[128, 64], 1);
    let drawn = drawn.scalars().skip(1).map(|own| own.to_f64() + own.to_f64().signum());
    let weights = [first].into_iter().chain(drawn).map(|own| Scalar::from_f64(dtype, own).to_f64() as f32);
    let weights = Tensor::from_vec(vec![128, 64], weights.collect()).unwrap();
    module(["n 128", "i32: 5"], |b, [x, rows]| {
        let weights = b.constant(weights);
        Ok(vec![ops::matmul(b, x, weights)?, ops::gather(b, weights, rows, 0, 0)?])
    })
}

fn weight_types(program: &Program) -> Vec<DType> {
    let constants = program.buffers.iter().filter(|buffer| matches!(buffer.role, Role::Constant(_)));
    constants.map(|buffer| buffer.dtype).collect()
}

#[test]
fn weights_that_fit_16_bits_are_stored_so_and_give_the_same_results() {
    if !card(4).features.contains(&Feature::Storage16) {
        return not_run("the device has no 16-bit types");
    }
    let calls = [1, 9]
        .map(|n| vec![random(DType::F32, &[n, 128], 2), Tensor::from_vec(vec![5], vec![0, 7, 127, 7, 1]).unwrap()]);
    for dtype in [DType::F16, DType::BF16, DType::F32] {
        assert_eq!(weight_types(&check(&card(4), &widened(dtype, 0.0), &calls)), [dtype]);
    }
    assert_eq!(weight_types(&check(&Gpu::baseline(), &widened(DType::F16, 0.0), &calls)), [DType::F32]);
}

#[test]
fn denormal_weights_stay_wide_where_they_could_be_flushed() {
    let stored = |gpu: &Gpu| weight_types(&schedule(gpu, &Options::default(), &widened(DType::F16, 1e-6)).program);
    let mut gpu = h100();
    assert_eq!(stored(&gpu), [DType::F16]);
    gpu.features.retain(|feature| !feature.vulkan_name().contains("Denorm"));
    assert_eq!(stored(&gpu), [DType::F32]);
}
