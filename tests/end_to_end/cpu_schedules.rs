//! Each float schedule for CPUs against the interpreter, at every vector width and on both sides of its tiles.

use std::collections::{BTreeMap, BTreeSet};

use tosac::{Compiler, Module, Target, Tensor};
use tosac_middle::kernel::{Array, Storage};
use tosac_middle::program::Step;
use tosac_middle::schedule::Winners;
use tosac_middle::tosa::{Builder, Convolution, NanRows, Op, Padding, Quantized, ScoreStep, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar};

use crate::support::{check_all, check_target, compiler, floats, module, processor, random};

fn check(module: &Module, calls: &[Vec<Tensor>]) {
    check_all(&["portable", "x86-64-v3", "x86-64-v4"].map(processor).map(compiler), module, calls);
}

/// `filter` is the number of outputs, the window's size and the number of groups.
pub fn convolve(b: &mut Builder, image: Value, filter: [usize; 3], stride: usize, padding: Padding) -> Result<Value> {
    let [outputs, size, groups] = filter;
    let channels = b.dim(image, 3).as_usize().unwrap() / groups;
    let weights = b.constant(random(DType::F32, &[outputs, size, size, channels], 7));
    let bias = b.constant(random(DType::F32, &[outputs], 8));
    ops::convolution(
        b,
        image,
        weights,
        Some(bias),
        &Convolution { padding, stride: vec![stride; 2], dilation: vec![1; 2], groups },
    )
}

#[test]
fn every_plan_is_right_when_it_is_chosen() {
    let inputs = ["1 9 10 20", "1 12 48 8", "13 448", "19 37", "1 2 37 12", "1 2 101 12", "u8: 13 23"];
    let module = module(inputs, |b, [image, tall, rows, across, query, key, bytes]| {
        let [first, second] = [75, 9].map(|width| b.constant(random(DType::F32, &[448, width], 3)));
        let siblings = [ops::matmul(b, rows, first)?, ops::matmul(b, rows, second)?];
        let block = inverted_block(b, tall, 3, 1, Padding::SameUpper)?;
        let codes = b.constant(random(DType::I8, &[448, 333], 4));
        let (codes, scales) = (b.cast(codes, DType::F32)?, b.constant(random(DType::F32, &[1, 333], 5)));
        let (weights, turned) = (b.mul(codes, scales)?, b.transpose(across, &[1, 0])?);
        let words = Quantized { value: b.constant(random(DType::I8, &[23, 70], 6)), zero_point: 0 };
        let others = [
            convolve(b, image, [35, 3, 1], 1, Padding::SameUpper)?,
            ops::matmul(b, rows, weights)?,
            ops::matmul(b, turned, across)?,
            ops::attention(b, [query, key, key], 0.3, &[], NanRows::Keep)?,
            ops::integer_matmul(b, Quantized { value: bytes, zero_point: 9 }, words, None)?.value,
        ];
        Ok([&siblings[..], &[block], &others].concat())
    });
    let types = module.graph.inputs.iter().map(|&input| module.graph.ty(input));
    let call = (0..).zip(types).map(|(seed, ty)| random(ty.dtype, &ty.static_shape().unwrap(), seed)).collect();

    // Each round takes, for every problem, a plan that has not run. Some problems come only with certain choices, so
    // a plan is kept with the winners that brought it.
    let (target, mut tried, mut compilers) = (processor("native"), BTreeSet::new(), Vec::new());
    let (mut winners, mut untried) = (Winners::new(), BTreeMap::new());
    for round in 0.. {
        let (mut compiler, before) = (compiler(target.clone()), tried.len());
        assert!(compiler.add_winners(&target, winners.clone()).unwrap() && round < 40, "{untried:?}");
        for own in compiler.scheduled(module.clone()).unwrap().decisions {
            tried.insert((own.problem.clone(), own.candidates[own.chosen].plan.clone()));
            untried
                .extend(own.candidates.into_iter().map(|other| ((own.problem.clone(), other.plan), winners.clone())));
        }
        untried.retain(|choice, _| !tried.contains(choice));
        compilers.extend((tried.len() > before).then_some(compiler));
        let Some((choice, earlier)) = untried.first_key_value() else { break };
        winners = match tried.len() > before {
            true => untried.keys().cloned().collect(),
            false => earlier.clone().into_iter().chain([choice.clone()]).collect(),
        };
    }
    for kind in ["winograd 2x2", "winograd 4x4", "codes", "words", "in place", "softmax", "3 layers", "each layer"] {
        assert!(tried.iter().any(|(_, plan)| plan.contains(kind)), "no plan has {kind}: {tried:#?}");
    }
    check_all(&compilers, &module, &[call]);
}

#[test]
fn winograd_patches_overhang_the_image_and_the_channels() {
    let fixed = module(["1 23 18 20", "1 7 6 72"], |b, [large, deep]| {
        let (wide, deep) =
            (convolve(b, large, [20, 3, 1], 1, Padding::SameUpper)?, convolve(b, deep, [70, 3, 1], 1, Padding::Valid)?);
        let residual = b.add(wide, large)?;
        Ok(vec![ops::relu(b, residual)?, deep])
    });
    check(&fixed, &[floats(&[&[1, 23, 18, 20], &[1, 7, 6, 72]])]);

    let open = module(["n h w 24"], |b, [image]| Ok(vec![convolve(b, image, [33, 3, 1], 1, Padding::SameUpper)?]));
    let decision = compiler(processor("x86-64-v3")).scheduled(open.clone()).unwrap().decisions.remove(0);
    assert!(decision.candidates[decision.chosen].plan.starts_with("winograd"), "{decision}");
    check(&open, &[[2, 9, 14, 24], [1, 1, 1, 24], [0, 4, 4, 24]].map(|shape| floats(&[&shape])));
}

#[test]
fn convolutions_write_into_the_padding_and_concatenations_of_others() {
    let module = module(["1 3 13 11"], |b, [planar]| {
        let image = b.transpose(planar, &[0, 2, 3, 1])?;
        let stem = convolve(b, image, [18, 3, 1], 2, Padding::SameUpper)?;
        let filters = [[21, 5, 1], [18, 3, 18], [12, 1, 3], [1, 1, 1]];
        let branches = filters.map(|filter| convolve(b, stem, filter, 1, Padding::SameUpper));
        let joined = b.concat(&branches.into_iter().collect::<Result<Vec<_>>>()?, 3)?;
        let mixed = convolve(b, joined, [35, 2, 1], 1, Padding::SameLower)?;
        Ok(vec![b.transpose(mixed, &[0, 3, 1, 2])?, stem])
    });
    check(&module, &[floats(&[&[1, 3, 13, 11]])]);
}

fn dispatches(module: &Module) -> usize {
    let mut count = 0;
    let program = compiler(Target::c("x86-64-v3").unwrap()).program(module.clone()).unwrap();
    program.visit(&mut |step| count += usize::from(matches!(step, Step::Dispatch(_))));
    count
}

/// Expands to 28 channels, filters each, and projects to 8.
fn inverted_block(b: &mut Builder, image: Value, size: usize, stride: usize, padding: Padding) -> Result<Value> {
    let wide = convolve(b, image, [28, 1, 1], 1, Padding::Valid)?;
    let wide = ops::relu(b, wide)?;
    let filtered = convolve(b, wide, [28, size, 28], stride, padding)?;
    convolve(b, filtered, [8, 1, 1], 1, Padding::Valid)
}

#[test]
fn an_inverted_block_runs_by_rows_in_one_kernel() {
    let module = module(["n h 24 8", "1 14 48 8"], |b, [image, fixed]| {
        let block = inverted_block(b, image, 3, 1, Padding::SameUpper)?;
        let residual = b.add(block, image)?;
        let halved = inverted_block(b, fixed, 5, 2, Padding::SameLower)?;
        let other = ops::relu(b, fixed)?;
        Ok(vec![residual, halved, inverted_block(b, other, 2, 3, Padding::SameUpper)?])
    });
    assert_eq!(dispatches(&module), 3);
    let calls =
        [[2, 13, 24, 8], [3, 1, 24, 8], [1, 4, 24, 8], [0, 2, 24, 8]].map(|shape| floats(&[&shape, &[1, 14, 48, 8]]));
    check(&module, &calls);

    // Each thread starts with empty rings, at a row of its own.
    let results = [1, 2, 7].map(|threads| {
        let compiler = Compiler { threads: threads.try_into().unwrap(), ..compiler(Target::c("native").unwrap()) };
        compiler.prepare(module.clone()).unwrap().run(&calls[0]).unwrap()
    });
    assert!(results.iter().all(|outputs| *outputs == results[0]));
}

#[test]
fn squeeze_and_excite_shares_the_kernels_of_its_neighbours() {
    let module = module(["2 26 26 8"], |b, [image]| {
        let wide = convolve(b, image, [32, 1, 1], 1, Padding::Valid)?;
        let filtered = convolve(b, wide, [32, 3, 32], 1, Padding::Valid)?;
        let squeezed = ops::mean(b, filtered, &[1, 2], true)?;
        let gate = convolve(b, squeezed, [32, 1, 1], 1, Padding::Valid)?;
        let excited = b.mul(filtered, gate)?;
        Ok(vec![convolve(b, excited, [8, 1, 1], 1, Padding::Valid)?])
    });
    // Expand, filter and sum rows; sum those; the gate; scale and project.
    assert_eq!(dispatches(&module), 4);
    check(&module, &[floats(&[&[2, 26, 26, 8]])]);
}

#[test]
fn a_layer_that_others_read_is_computed_whole() {
    let module = module(["1 12 48 8"], |b, [image]| {
        let wide = convolve(b, image, [16, 1, 1], 1, Padding::Valid)?;
        let sparse = convolve(b, wide, [16, 2, 16], 3, Padding::Valid)?;
        Ok(vec![wide, convolve(b, sparse, [8, 1, 1], 1, Padding::Valid)?])
    });
    check(&module, &[floats(&[&[1, 12, 48, 8]])]);
}

#[test]
fn rows_and_images_may_have_weights_of_their_own() {
    let module = module(["1 12 24 32", "6 48 24"], |b, [image, batch]| {
        // As in a transposed convolution, even and odd rows come from different filters.
        let phases = convolve(b, image, [64, 1, 1], 1, Padding::Valid)?;
        let phases = b.reshape(phases, &[12, 24, 2, 2, 16].map(Expr::from))?;
        let interleaved = b.transpose(phases, &[0, 2, 1, 3, 4])?;
        let doubled = b.reshape(interleaved, &[1, 24, 48, 16].map(Expr::from))?;
        let doubled = ops::relu(b, doubled)?;
        let projected = convolve(b, doubled, [8, 1, 1], 1, Padding::Valid)?;

        let [first, second] = [[6, 24, 64], [6, 64, 16]].map(|shape| b.constant(random(DType::F32, &shape, 3)));
        let hidden = ops::matmul(b, batch, first)?;
        let hidden = ops::relu(b, hidden)?;
        Ok(vec![projected, ops::matmul(b, hidden, second)?])
    });
    check(&module, &[floats(&[&[1, 12, 24, 32], &[6, 48, 24]])]);
}

#[test]
fn matmuls_of_one_input_share_a_kernel() {
    let module = module(["m 40"], |b, [rows]| {
        let mut product = |input, width| {
            let weights = b.constant(random(DType::F32, &[40, width], width as u64));
            ops::matmul(b, input, weights)
        };
        let [queries, keys, values] = [product(rows, 150)?, product(rows, 9)?, product(rows, 40)?];
        Ok(vec![queries, keys, product(values, 24)?])
    });
    assert_eq!(dispatches(&module), 2);
    check(&module, &[0, 1, 45].map(|m| floats(&[&[m, 40]])));
}

#[test]
fn a_concatenation_that_grows_copies_nothing() {
    let module = module(["1 5 6 8"], |b, [image]| {
        let mut features = vec![convolve(b, image, [8, 1, 1], 1, Padding::Valid)?];
        for outputs in [9, 10, 11, 12] {
            let joined = b.concat(&features, 3)?;
            features.push(convolve(b, joined, [outputs, 1, 1], 1, Padding::Valid)?);
        }
        Ok(vec![b.concat(&features, 3)?])
    });
    let native = compiler(Target::c("native").unwrap());
    assert_eq!(native.program(module.clone()).unwrap().steps.len(), 5);
    check_target(&native, &module, &[floats(&[&[1, 5, 6, 8]])]);
}

#[test]
fn open_matmuls_take_constant_contiguous_and_transposed_operands() {
    let module = module(["m 19", "19 n", "n 19"], |b, [left, contiguous, transposed]| {
        let (constant, transposed) = (b.constant(random(DType::F32, &[19, 83], 3)), b.transpose(transposed, &[1, 0])?);
        let product = ops::matmul(b, left, constant)?;
        Ok(vec![ops::gelu(b, product, false)?, ops::matmul(b, left, contiguous)?, ops::matmul(b, left, transposed)?])
    });
    check(&module, &[[1, 1], [23, 100], [6, 64], [0, 5], [5, 0]].map(|[m, n]| floats(&[&[m, 19], &[19, n], &[n, 19]])));
}

#[test]
fn weights_that_a_half_type_holds_are_stored_in_it() {
    let module = module(["m 190"], |b, [rows]| {
        let product = |dtype| {
            let halves = random(dtype, &[190, 181], 3);
            let weights = Tensor::from_vec(vec![190, 181], halves.scalars().map(|x| x.to_f64() as f32).collect())?;
            let weights = b.constant(weights);
            ops::matmul(b, rows, weights)
        };
        [DType::BF16, DType::F16].into_iter().map(product).collect()
    });
    let native = compiler(Target::c("native").unwrap());
    let stored: Vec<DType> =
        native.program(module.clone()).unwrap().buffers.iter().map(|buffer| buffer.dtype).collect();
    assert!(stored.contains(&DType::BF16) && stored.contains(&DType::F16), "{stored:?}");
    check_target(&native, &module, &[1, 9].map(|m| floats(&[&[m, 190]])));
}

#[test]
fn quantized_weights_are_decoded_in_the_kernel() {
    let module = module(["m 448"], |b, [rows]| {
        let mut product = |dtype, blocks: usize| {
            let codes = b.constant(random(dtype, &[333, blocks, 448 / blocks], 3));
            let [scales, zero_points] = [4, 5].map(|seed| b.constant(random(DType::F32, &[333, blocks, 1], seed)));
            let widened = b.cast(codes, DType::F32)?;
            let centred = b.sub(widened, zero_points)?;
            let weights = b.mul(centred, scales)?;
            let weights = b.reshape(weights, &[333.into(), 448.into()])?;
            let weights = b.transpose(weights, &[1, 0])?;
            ops::matmul(b, rows, weights)
        };
        Ok(vec![product(DType::I8, 1)?, product(DType::U8, 14)?])
    });
    assert_eq!(dispatches(&module), 1);
    check(&module, &[1, 9].map(|m| floats(&[&[m, 448]])));
}

#[test]
fn attention_takes_queries_in_vectors_and_one_at_a_time() {
    let module = module(["1 4 s 20", "1 2 t 20", "1 2 t 9", "1 1 s t"], |b, [query, key, value, mask]| {
        Ok(vec![ops::attention(b, [query, key, value], 0.3, &[(ScoreStep::Add, vec![mask])], NanRows::ZeroIfMasked)?])
    });
    let call = |[s, t]: [usize; 2]| {
        // The first row sees no key, and the second only those after the first block.
        let bias = |at: usize| if at < t + t.min(97) || at % 7 == 3 { f32::NEG_INFINITY } else { (at % 5) as f32 };
        let mask = Tensor::from_vec(vec![1, 1, s, t], (0..s * t).map(bias).collect()).unwrap();
        [floats(&[&[1, 4, s, 20], &[1, 2, t, 20], &[1, 2, t, 9]]), vec![mask]].concat()
    };
    check(&module, &[[1, 1], [3, 200], [33, 101], [21, 96], [20, 0], [0, 3]].map(call));
}

#[test]
fn wide_heads_keep_to_the_promised_stack() {
    let module = module(["1 1 520 512", "1 1 9 512"], |b, [query, key]| {
        Ok(vec![ops::attention(b, [query, key, key], 0.02, &[], NanRows::Keep)?])
    });
    assert!(matches!(module.graph.nodes[0].op, Op::Composite(_)), "the heads are too wide for the kernel: {module}");
    let compiler = compiler(processor("x86-64-v4"));
    let bytes = |array: &Array| if let Storage::Private(count) = array.storage { 4 * count } else { 0 };
    let kernels = compiler.program(module.clone()).unwrap().kernels;
    let most = kernels.iter().map(|kernel| kernel.arrays.iter().map(bytes).sum::<usize>()).max().unwrap();
    assert!((64 << 10..240 << 10).contains(&most), "{most} bytes");
    check_target(&compiler, &module, &[floats(&[&[1, 1, 520, 512], &[1, 1, 9, 512]])]);
}

#[test]
fn rows_reduce_before_they_are_spread() {
    let module = module(["n 70", "1 9 9 21"], |b, [rows, image]| {
        let padded = b.pad(rows, &[[Expr::ONE; 2]; 2], Scalar::from(-1f32))?;
        Ok(vec![
            ops::softmax(b, padded, 1)?,
            ops::softmax(b, rows, 0)?,
            ops::layer_norm(b, image, &[1, 2], 1e-5)?,
            ops::arg_max(b, rows, 1, false)?,
        ])
    });
    check(&module, &[1, 37].map(|n| floats(&[&[n, 70], &[1, 9, 9, 21]])));
}

/// With 14 sums and their 14 totals in registers, GCC spills the weights in the innermost loop.
#[test]
fn the_totals_of_a_deep_tile_stay_in_memory() {
    let has_totals_in_memory = |channels: usize| {
        let module = module([&*format!("1 14 14 {channels}")], |b, [image]| {
            Ok(vec![convolve(b, image, [64, 3, 1], 2, Padding::SameUpper)?])
        });
        let (compiler, folder) = (compiler(Target::c("x86-64-v4").unwrap()), tempfile::tempdir().unwrap());
        let manifest = compiler.compile(module, &tosac::Name::like("model"), folder.path()).unwrap();
        let mut kernels = manifest.files.iter().filter(|file| file.starts_with("model_kernels_"));
        kernels.any(|file| std::fs::read_to_string(folder.path().join(file)).unwrap().contains("volatile vf"))
    };
    assert!(has_totals_in_memory(512) && !has_totals_in_memory(16));
}
