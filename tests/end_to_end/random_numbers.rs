//! The random numbers that models draw.

use std::num::NonZeroUsize;

use tosac::{Compiler, DType, Model, Module, Tensor, Tolerance};
use tosac_middle::tosa::{Builder, Loop, Step, ops};
use tosac_middle::{Symbol, TensorType};

use crate::support::{compilers, prepare, repository_path};
use crate::vulkan::harness::vector;

const COUNT: usize = 20_000;

/// The interpreter, each target, and C on another number of threads.
fn models(module: &Module) -> Vec<Model> {
    let [c, vulkan] = compilers();
    let on = |threads| Compiler { threads: NonZeroUsize::new(threads).unwrap(), ..c.clone() };
    let compiled = [on(1), on(3), vulkan].map(|compiler| prepare(&compiler, module).unwrap());
    [Model::interpret(module.clone()).unwrap()].into_iter().chain(compiled).collect()
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(|scalar| scalar.to_f64()).collect()
}

fn mean(numbers: &[f64], of: impl Fn(f64) -> f64) -> f64 {
    numbers.iter().map(|&x| of(x)).sum::<f64>() / numbers.len() as f64
}

/// Within four and a half standard errors, for samples with this deviation.
fn assert_near(found: f64, expected: f64, deviation: f64) {
    assert!((found - expected).abs() < 4.5 * deviation / (COUNT as f64).sqrt(), "{found} is not {expected}");
}

fn assert_independent(all: &[Vec<f64>]) {
    for (position, a) in all.iter().enumerate() {
        for b in all[..position].iter().map(Vec::as_slice).chain([&a[1..]]) {
            let products: Vec<f64> = a.iter().zip(b).map(|(a, b)| a * b).collect();
            assert_near(mean(&products, |x| x), 0.0, 1.0);
        }
    }
}

/// The known answers that Random123 publishes.
#[test]
fn threefry_gives_its_known_answers() {
    let mut b = Builder::new();
    let [k0, k1, c0, c1] = ["k0", "k1", "c0", "c1"].map(|name| b.named_input(name, TensorType::new(DType::I32, [3])));
    let [x, y] = ops::threefry(&mut b, [k0, k1], [c0, c1]).unwrap();
    let module = b.finish(vec![("x".into(), x), ("y".into(), y)]).unwrap();
    let words = |words: [u32; 3]| vector(words.map(|word| word as i32));
    let inputs = [0x1319_8A2E, 0x0370_7344, 0x243F_6A88, 0x85A3_08D3].map(|word| words([0, u32::MAX, word]));
    let expected = [[0x6B20_0159, 0x1CB9_96FC, 0xC492_3A9C], [0x99BA_4EFE, 0xBB00_2BE7, 0x483D_F7A0]].map(words);
    for mut model in models(&module) {
        assert_eq!(model.run(&inputs).unwrap(), expected);
    }
}

/// Uniform numbers, and normal ones from two nodes, of which one draws twice. They have the shape of the input.
fn noises() -> Module {
    let mut b = Builder::new();
    let x = b.named_input("x", TensorType::new(DType::F32, [Symbol::new("n", 0, None)]));
    let shape = b.shape(x);
    let mut outputs = vec![("uniform".to_owned(), ops::random_uniform(&mut b, &shape, 0).unwrap())];
    for (position, node) in ["first", "second", "second"].into_iter().enumerate() {
        b.set_origin(node);
        outputs.push((format!("normal {position}"), ops::random_normal(&mut b, &shape, 0).unwrap()));
    }
    b.finish(outputs).unwrap()
}

#[test]
fn every_target_draws_the_same_from_a_seed_that_a_reset_keeps() {
    let (mut module, inputs) = (noises(), [vector([0f32; 3001])]);
    module.set_seed(u64::MAX - 5);
    let calls = |model: &mut Model| {
        let mut calls = vec![model.run(&inputs).unwrap(), model.run(&inputs).unwrap()];
        model.set_seed(1 << 32).unwrap();
        calls.push(model.run(&inputs).unwrap());
        model.reset().unwrap();
        assert_eq!(model.run(&inputs).unwrap(), calls[2]);
        model.set_seed(u64::MAX - 5).unwrap();
        assert_eq!(model.run(&inputs).unwrap(), calls[0]);
        calls
    };
    let all: Vec<_> = models(&module).iter_mut().map(calls).collect();
    assert_eq!(all[1], all[2]);
    for (got, expected) in all[1..].iter().flat_map(|own| own.iter().zip(&all[0])) {
        assert_eq!(got[0], expected[0]);
        Tolerance::WHOLE_MODEL.compare(got, expected).unwrap();
    }
}

#[test]
fn draws_have_their_distributions_and_are_independent() {
    let (mut model, mut normals) = (prepare(&compilers()[0], &noises()).unwrap(), Vec::new());
    for seed in [0, 1, 1 << 32] {
        model.set_seed(seed).unwrap();
        for _ in 0..2 {
            let outputs = model.run(&[vector(vec![0f32; COUNT])]).unwrap();
            let uniform = numbers(&outputs[0]);
            assert!(uniform.iter().all(|x| (0.0..1.0).contains(x)));
            assert_near(mean(&uniform, |x| x), 0.5, 0.29);
            assert_near(mean(&uniform, |x| x * x), 1.0 / 3.0, 0.3);
            normals.extend(outputs[1..].iter().map(numbers));
        }
    }
    for normal in &normals {
        for (power, moment, deviation) in [(1, 0.0, 1.0), (2, 1.0, 1.42), (3, 0.0, 3.9), (4, 3.0, 9.8)] {
            assert_near(mean(normal, |x| x.powi(power)), moment, deviation);
        }
    }
    assert_independent(&normals);
}

#[test]
fn tflite_has_random_operators() {
    let module = tosac::import(&repository_path("tests/cases/tflite/random_numbers.tflite"), &Default::default());
    for mut model in models(&module.unwrap()) {
        let outputs = model.run(&[]).unwrap();
        assert_eq!(outputs.iter().map(Tensor::dtype).collect::<Vec<_>>(), [DType::F32, DType::F32, DType::I64]);
        for (output, (expected, deviation)) in outputs.iter().zip([(0.5, 0.29), (0.0, 1.0), (0.75, 0.44)]) {
            assert_eq!(output.len(), COUNT);
            assert_near(mean(&numbers(output), |x| x), expected, deviation);
        }
    }
}

#[test]
fn each_pass_of_nested_loops_draws_anew() {
    fn twice(b: &mut Builder, depth: usize) -> tosac::Result<tosac_middle::tosa::Value> {
        if depth == 0 {
            return ops::random_normal(b, &[COUNT.into()], 0);
        }
        let spec = Loop { limit: 2.into(), carried: &[], running: None };
        let pass = |b: &mut Builder, _, _: &[_]| {
            Ok(Step { carried: Vec::new(), stacked: vec![twice(b, depth - 1)?], running: None })
        };
        Ok(ops::counted_loop(b, &spec, pass)?.stacked[0])
    }
    let mut b = Builder::new();
    let stacked = twice(&mut b, 2).unwrap();
    for mut model in models(&b.finish(vec![("noise".into(), stacked)]).unwrap()) {
        let all = numbers(&model.run(&[]).unwrap()[0]);
        assert_eq!(all.len(), 4 * COUNT);
        assert_independent(&all.chunks(COUNT).map(<[f64]>::to_vec).collect::<Vec<_>>());
    }
}
