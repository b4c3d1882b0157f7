//! Each GPU schedule against the interpreter, at sizes on both sides of its tiles and teams.

use tempfile::TempDir;
use tosac::{Module, Name, Target, Tensor};
use tosac_middle::DType;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Convolution, Destination, Multiplier, NanRows, Padding, RescaleRounding, ScoreStep, ops};
use tosac_spirv::Gpu;

use super::harness::{assert_baseline, validate_shaders};
use crate::support::{card, check_target, compiler, floats, module, random};

fn check(gpu: Gpu, module: &Module, calls: &[Vec<Tensor>]) {
    let (compiler, folder) = (compiler(Target::Vulkan(gpu.clone())), TempDir::new().unwrap());
    compiler.compile(module.clone(), &Name::like("model"), folder.path()).unwrap();
    validate_shaders(folder.path());
    if gpu == Gpu::baseline() {
        assert_baseline(folder.path());
    }
    check_target(&compiler, module, calls);
}

#[test]
fn an_open_matmul_is_right_with_and_without_tiles() {
    let module = module(["2 m k", "k n", "n"], |b, [left, right, bias]| {
        let product = ops::matmul(b, left, right)?;
        let biased = b.add(product, bias)?;
        Ok(vec![ops::relu(b, biased)?])
    });
    let sizes = [[1, 300, 70], [2, 4, 4], [33, 17, 65], [64, 32, 64], [70, 50, 3], [5, 0, 6], [0, 5, 6], [9, 1, 9]];
    check(Gpu::baseline(), &module, &sizes.map(|[m, k, n]| floats(&[&[2, m, k], &[k, n], &[n]])));
}

#[test]
fn tiles_take_any_width_layout_and_type() {
    let module = module(["70 24", "24 13", "24 5", "96 24"], |b, [tall, middling, narrow, wide]| {
        let (wide, flat) = (b.transpose(wide, &[1, 0])?, b.transpose(narrow, &[1, 0])?);
        let mut outputs =
            vec![ops::matmul(b, tall, middling)?, ops::matmul(b, flat, wide)?, ops::matmul(b, narrow, flat)?];
        let product = ops::matmul(b, tall, wide)?;
        outputs.push(b.transpose(product, &[1, 0])?);
        for dtype in [DType::I32, DType::F64] {
            let (left, right) = (b.cast(tall, dtype)?, b.cast(narrow, dtype)?);
            outputs.push(ops::matmul(b, left, right)?);
        }
        Ok(outputs)
    });
    for gpu in [card(8), tosac_vulkan::native_gpu().unwrap()] {
        check(gpu, &module, &[floats(&[&[70, 24], &[24, 13], &[24, 5], &[96, 24]])]);
    }
}

#[test]
fn convolutions_gather_their_windows() {
    let module = module(["n h w 12"], |b, [image]| {
        let convolve = |(outputs, groups, stride, dilation): (usize, usize, usize, usize)| {
            let weights = b.constant(random(DType::F32, &[outputs, 3, 2, 12 / groups], 7));
            let how = Convolution {
                padding: Padding::SameUpper,
                stride: vec![stride; 2],
                dilation: vec![dilation; 2],
                groups,
            };
            ops::convolution(b, image, weights, None, &how)
        };
        [(20, 1, 1, 1), (18, 3, 2, 1), (12, 12, 1, 2), (1, 1, 1, 1)].into_iter().map(convolve).collect()
    });
    check(Gpu::baseline(), &module, &[floats(&[&[2, 9, 11, 12]]), floats(&[&[1, 1, 2, 12]])]);
}

#[test]
fn teams_reduce_along_and_across_rows() {
    let module = module(["3 2100", "n 5 70"], |b, [long, open]| {
        Ok(vec![
            ops::softmax(b, long, 1)?,
            ops::arg_max(b, long, 1, false)?,
            b.reduce(ReduceOp::Min, long, &[0, 1], false)?,
            ops::layer_norm(b, open, &[1, 2], 1e-5)?,
            ops::softmax(b, open, 0)?,
            b.reduce(ReduceOp::Sum, open, &[0, 2], false)?,
        ])
    });
    check(Gpu::baseline(), &module, &[1, 37, 0].map(|n| floats(&[&[3, 2100], &[n, 5, 70]])));
}

#[test]
fn attention_takes_grouped_heads_and_rows_that_are_all_masked() {
    let module = module(["2 6 s 20", "2 2 t 20", "2 2 t 72", "2 1 s t"], |b, [query, key, value, mask]| {
        let added = [(ScoreStep::Add, vec![mask])];
        let cases = [(&added[..], NanRows::Keep), (&added, NanRows::ZeroIfMasked), (&[], NanRows::Keep)];
        cases.into_iter().map(|(mask, nan_rows)| ops::attention(b, [query, key, value], 0.3, mask, nan_rows)).collect()
    });
    let call = |[s, t]: [usize; 2]| {
        // The first row sees no key, and the second only those after the first block.
        let bias = |at: usize| if at < t + t.min(33) || at % 7 == 3 { f32::NEG_INFINITY } else { (at % 5) as f32 };
        let mask = Tensor::from_vec(vec![2, 1, s, t], (0..2 * s * t).map(bias).collect()).unwrap();
        [floats(&[&[2, 6, s, 20], &[2, 2, t, 20], &[2, 2, t, 72]]), vec![mask]].concat()
    };
    check(card(8), &module, &[[1, 1], [1, 40], [13, 70], [16, 32], [3, 0], [0, 3]].map(call));
    // With its mask it has five tensors, so two are copied into one binding.
    check(
        Gpu::baseline(),
        &module,
        &[[1, 1], [13, 70], [3, 0]]
            .map(|[s, t]| floats(&[&[2, 6, s, 20], &[2, 2, t, 20], &[2, 2, t, 72], &[2, 1, s, t]])),
    );
}

#[test]
fn the_largest_attention_tile_fits_every_device() {
    let module = module(["1 1 64 64"], |b, [x]| Ok(vec![ops::attention(b, [x, x, x], 0.125, &[], NanRows::Keep)?]));
    check(Gpu::baseline(), &module, &[floats(&[&[1, 1, 64, 64]])]);
}

#[test]
fn fusion_stays_within_four_bindings() {
    let module = module(["2 5", "3 5", "4 5", "9 5", "9 5", "5"], |b, [first, second, third, x, y, z]| {
        let joined = b.concat(&[first, second, third], 0)?;
        let (product, difference) = (b.mul(joined, x)?, b.sub(y, z)?);
        Ok(vec![b.add(product, difference)?])
    });
    check(Gpu::baseline(), &module, &[floats(&[&[2, 5], &[3, 5], &[4, 5], &[9, 5], &[9, 5], &[5]])]);
}

#[test]
fn a_quantized_layer_and_its_constants_fit_the_baseline() {
    let module = module(["i8: n 37", "i64: n 9", "bool: 9"], |b, [x, wide, chosen]| {
        let weights = b.constant(random(DType::I8, &[37, 9], 1));
        let (x, weights) = (b.cast(x, DType::I32)?, b.cast(weights, DType::I32)?);
        let sums = ops::matmul(b, x, weights)?;
        let multipliers: Vec<_> = (1..10).map(|channel| Multiplier::of(0.001 * f64::from(channel))).collect();
        let layer = ops::rescale(b, sums.into(), &multipliers, RescaleRounding::Double, Destination::of(DType::I8, 3))?;
        let widened = b.cast(layer, DType::I64)?;
        Ok(vec![layer, b.select(chosen, widened, wide)?])
    });
    let call = |n| vec![random(DType::I8, &[n, 37], 2), random(DType::I64, &[n, 9], 3), random(DType::Bool, &[9], 4)];
    check(Gpu::baseline(), &module, &[1, 7].map(call));
}
