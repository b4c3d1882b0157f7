//! Float models in fewer bits, and products of weights that come in blocks.

use std::sync::Arc;

use tosac::{Bits, Compiler, DType, Model, Module, Name, Recipe, Sample, Stage, Target, Tensor, Tolerance};
use tosac_middle::tosa::ops::BlockWeights;
use tosac_middle::tosa::{Binary, Padding, ops, with_last_position};

use crate::cpu_schedules::convolve;
use crate::support::{card, check_all, compiler, floats, module, prepare, processor, random, vector_widths};

fn samples(shape: &[usize], seeds: std::ops::Range<u64>) -> Vec<Sample> {
    seeds.map(|seed| vec![random(DType::F32, shape, seed)]).collect()
}

fn with_recipe(target: Target, recipe: Recipe) -> Compiler<'static> {
    Compiler { recipe: Some(Arc::new(recipe)), ..compiler(target) }
}

/// The greatest relative L2 error against the float model.
fn error(compiler: &Compiler, module: &Module, samples: &[Sample]) -> f64 {
    let (mut model, mut exact) = (prepare(compiler, module).unwrap(), Model::interpret(module.clone()).unwrap());
    let of_sample = |sample: &Sample| {
        Tolerance::EXACT.measure(&model.run(sample).unwrap()[0], &exact.run(sample).unwrap()[0]).relative_l2
    };
    samples.iter().map(of_sample).fold(0.0, f64::max)
}

fn weights_bytes(compiler: &Compiler, module: &Module) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    compiler.compile(module.clone(), &Name::like("model"), folder.path()).unwrap().weights_bytes
}

fn image_network() -> Module {
    module(["n 10 10 8"], |b, [image]| {
        let wide = convolve(b, image, [32, 3, 1], 1, Padding::SameUpper)?;
        let wide = ops::relu(b, wide)?;
        let each = convolve(b, wide, [32, 3, 32], 1, Padding::SameUpper)?;
        let joined = b.add(each, wide)?;
        Ok(vec![convolve(b, joined, [24, 1, 1], 2, Padding::Valid)?])
    })
}

/// One channel of its input is 200 times as large as the others, and counts no more, as in a transformer.
fn with_an_outlier() -> Module {
    module(["m 384"], |b, [rows]| {
        let gains: Vec<f32> = (0..384).map(|channel| if channel == 5 { 200.0 } else { 1.0 }).collect();
        let weights = random(DType::F32, &[384, 512], 1).to_vec::<f32>()?;
        let weights = weights.iter().enumerate().map(|(at, weight)| weight / gains[at / 512]).collect();
        let (weights, gains) =
            (b.constant(Tensor::from_vec(vec![384, 512], weights)?), b.constant(Tensor::from_vec(vec![384], gains)?));
        let rows = b.mul(rows, gains)?;
        let hidden = ops::matmul(b, rows, weights)?;
        let hidden = b.binary_scalar(Binary::Maximum, hidden, 0.0)?;
        let weights = b.constant(random(DType::F32, &[512, 320], 2));
        Ok(vec![ops::matmul(b, hidden, weights)?])
    })
}

#[test]
fn int8_is_near_the_float_model_on_every_target() {
    for (module, shape) in [(image_network(), &[2, 10, 10, 8][..]), (with_an_outlier(), &[6, 384])] {
        let targets = ["native", "x86-64-v3", "portable"].map(processor).into_iter().chain([Target::Vulkan(card(4))]);
        for target in targets {
            let recipe = compiler(target.clone()).quantize(module.clone(), Bits::Int8, &samples(shape, 0..16)).unwrap();
            assert!(recipe.layers.values().all(|layer| layer.precision == Bits::Int8));
            let error = error(&with_recipe(target.clone(), recipe), &module, &samples(shape, 20..23));
            assert!((1e-3..0.06).contains(&error), "{}: {error}", target.name());
        }
    }
}

#[test]
fn int4_takes_a_sixth_of_the_memory_and_gains_from_data() {
    let (module, native) = (with_an_outlier(), compiler(processor("native")));
    let [blind, informed] = [0..0, 0..8].map(|seeds| {
        with_recipe(
            processor("native"),
            native.quantize(module.clone(), Bits::Int4, &samples(&[6, 384], seeds)).unwrap(),
        )
    });
    assert!(weights_bytes(&blind, &module) < weights_bytes(&native, &module) / 6);
    let [blind, informed] = [blind, informed].map(|own| error(&own, &module, &samples(&[9, 384], 20..24)));
    assert!(informed <= blind * 1.02 && blind < 0.2, "{informed} and {blind}");
}

#[test]
fn the_error_that_is_asked_for_holds_on_fresh_inputs() {
    let (module, native) = (with_an_outlier(), compiler(processor("native")));
    for most in [0.004, 0.06] {
        let outcome = native.quantize_within(module.clone(), most, &samples(&[16, 384], 0..12)).unwrap();
        assert!(outcome.after.error <= most && outcome.checked_samples == 3);
        assert!(
            error(&with_recipe(processor("native"), outcome.recipe), &module, &samples(&[16, 384], 20..26)) <= most
        );
    }
    let refusal = native.quantize_within(module, 1e-9, &samples(&[16, 384], 0..12)).unwrap_err().to_string();
    assert!(refusal.contains("or keep float32"), "{refusal}");
}

/// Whole numbers, with 127 in each block of 16, lose nothing as bytes.
fn on_the_grid(shape: &[usize]) -> Tensor {
    let codes = random(DType::I8, shape, 1).to_vec::<i8>().unwrap();
    let numbers = codes
        .iter()
        .enumerate()
        .map(|(at, &code)| if (at % shape[1]).is_multiple_of(16) { 127.0 } else { f32::from(code) });
    Tensor::from_vec(shape.into(), numbers.collect()).unwrap()
}

#[test]
fn blocks_of_every_width_meet_bytes_in_integer_products() {
    for (bits, length, has_zero_points) in
        [(2, 32, true), (4, 16, false), (4, 256, true), (8, 32, false), (8, 64, true)]
    {
        let (columns, blocks) = (150, 500usize.div_ceil(length));
        let module = module(["m 500"], |b, [rows]| {
            let codes = b.constant(random(DType::U8, &[columns, blocks, length * bits / 8], 1));
            let scales = random(DType::F16, &[columns, blocks], 2).scalars().map(|x| x.to_f64() as f32).collect();
            let scales = b.constant(Tensor::from_vec(vec![columns, blocks], scales)?);
            let points = (0..columns * blocks).map(|at| (at * 7 % (1 << bits)) as i32).collect();
            let points = b.constant(Tensor::from_vec(vec![columns, blocks], points)?);
            let zero_points = if has_zero_points { points } else { b.scalar(1 << (bits - 1)) };
            let weights = BlockWeights::of(b, bits, codes, scales, zero_points)?.unwrap();
            Ok(vec![ops::rounded_product(b, rows, weights)?])
        });
        let mut compilers = vector_widths();
        let codes = (columns * blocks * length * bits / 8) as u64;
        assert!(weights_bytes(&compilers[1], &module) < codes * 11 / 10 + 8 * (160 * 32), "{bits} bits");
        compilers.extend([processor("x86-64-v4-vnni"), Target::Vulkan(card(4))].map(compiler));
        check_all(&compilers, &module, &[0, 1, 3, 21].map(|m| vec![on_the_grid(&[m, 500])]));
    }
}

#[test]
fn only_the_last_position_is_multiplied() {
    let whole = module(["b s 40"], |b, [x]| {
        let (weights, bias) = (b.constant(random(DType::F32, &[40, 70], 1)), b.constant(random(DType::F32, &[70], 2)));
        let product = ops::matmul(b, x, weights)?;
        Ok(vec![b.add(product, bias)?])
    });
    let (last, native) = (with_last_position(whole.clone(), "y0").unwrap(), compiler(processor("native")));
    let text = native.emit(last.clone(), Stage::Tosa).unwrap();
    assert!(text.find("slice").unwrap() < text.find("matmul").unwrap(), "{text}");
    let (inputs, mut model) = (floats(&[&[2, 5, 40]]), native.prepare(last).unwrap());
    let rows = Model::interpret(whole.clone()).unwrap().run(&inputs).unwrap()[0].to_vec::<f32>().unwrap();
    let expected = Tensor::from_vec(vec![2, 1, 70], [&rows[4 * 70..5 * 70], &rows[9 * 70..]].concat()).unwrap();
    Tolerance::WHOLE_MODEL.compare(&model.run(&inputs).unwrap(), &[expected]).unwrap();
    assert!(model.run(&floats(&[&[2, 0, 40]])).unwrap_err().to_string().contains("must have a last position"));
    assert!(with_last_position(whole, "logits").unwrap_err().to_string().contains("has no output \"logits\""));
}
