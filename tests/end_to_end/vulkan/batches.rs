//! What a call costs the host: recordings, barriers, submissions and waits, on a driver that counts them.

use std::time::Duration;

use tempfile::TempDir;
use tosac::{Module, Name, Target, Tensor, Tolerance};
use tosac_middle::kernel::{self, Access};
use tosac_middle::program::Role;
use tosac_middle::scalar::{BinaryOp, CompareOp, ReduceOp};
use tosac_middle::tosa::{Binary, Builder, Loop, Step, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result, Symbol};
use tosac_vulkan::ash::vk;
use tosac_vulkan::{Instance, Model};

use super::driver::{Counts, counts, driver, load};
use super::harness::{ALWAYS, Sketch, run, vector};
use super::runtime::log;
use crate::support::{cached_attention, card, compiler, floats, module, random};

/// A model on the counting driver, beside the interpreter.
struct Checked {
    model: Model,
    reference: tosac::Model,
}

impl Checked {
    fn new(module: Module) -> Self {
        let folder = TempDir::new().unwrap();
        compiler(Target::Vulkan(card(4))).compile(module.clone(), &Name::like("model"), folder.path()).unwrap();
        Self { model: load(folder.path(), None).unwrap(), reference: tosac::Model::interpret(module).unwrap() }
    }

    fn call(&mut self, inputs: &[Tensor]) -> Counts {
        let expected = self.reference.run(inputs).unwrap();
        counts(|| _ = Tolerance::WHOLE_MODEL.compare(&run(&mut self.model, inputs).unwrap(), &expected).unwrap())
    }
}

/// A call that records nothing.
const STEADY: Counts = Counts { submissions: 1, waits: 1, recordings: 0, barriers: 0, descriptor_updates: 0 };

#[test]
fn a_steady_decode_step_records_nothing() {
    let mut checked = Checked::new(cached_attention(16, 0.05, |b, new| {
        let weights = b.constant(random(DType::F32, &[16, 16], 1));
        ops::matmul(b, new, weights)
    }));
    let mut call = |tokens: usize, seed| checked.call(&[random(DType::F32, &[1, 2, tokens, 16], seed)]);
    assert!([call(9, 0), call(1, 1)].iter().all(|counts| counts.descriptor_updates > 0));
    assert_eq!((2..100).map(|seed| call(1, seed)).collect::<Vec<_>>(), [STEADY; 98]);
}

#[test]
fn a_state_and_an_output_that_creep_up_record_nothing() {
    let mut model = load(log().compile().path(), None).unwrap();
    let steps =
        (8..400).map(|last| counts(|| assert_eq!(run(&mut model, &[vector([last])]).unwrap(), [vector(7..=last)])));
    assert_eq!(steps.skip(2).collect::<Vec<_>>(), [STEADY; 390]);
}

#[test]
fn a_size_that_outgrows_its_room_is_seldom_recorded_again() {
    let mut checked = Checked::new(module(["n 256"], |b, [x]| Ok(vec![b.add(x, x)?])));
    let recorded = (1..300).filter(|&rows| checked.call(&floats(&[&[rows, 256]])) != STEADY).count();
    assert!(recorded <= 10, "{recorded}");
    // The copies shrink again, and then stay.
    assert_eq!([2, 3].map(|rows| checked.call(&floats(&[&[rows, 256]])).descriptor_updates), [0, 0]);
}

fn lstm(b: &mut Builder, input: Value) -> Result<Vec<Value>> {
    let [weights, recurrent] = [(6, 1), (5, 2)].map(|(depth, seed)| b.constant(random(DType::F32, &[20, depth], seed)));
    let (gate, tanh) =
        (&|b: &mut Builder, x| b.unary(Unary::Sigmoid, x), &|b: &mut Builder, x| b.unary(Unary::Tanh, x));
    let kind = ops::CellKind::Lstm(ops::Lstm {
        gate,
        candidate: tanh,
        output: tanh,
        coupling: ops::Coupling::None,
        peepholes: [None; 3],
        norm: None,
        cell_clip: None,
        projection: None,
    });
    let state = b.constant(random(DType::F32, &[1, 5], 3));
    let (cell, sequence) =
        (ops::Cell { weights, recurrent, bias: None, kind }, ops::Sequence { input, lengths: None, reverse: false });
    let (all, last) = ops::recurrence(b, &cell, &sequence, &[state, state])?;
    Ok([vec![all], last].concat())
}

#[test]
fn an_lstm_of_any_length_waits_once() {
    let mut checked = Checked::new(module(["n 1 6"], |b, [x]| lstm(b, x)));
    let mut call = |steps| checked.call(&floats(&[&[steps, 1, 6]]));
    assert_eq!([200, 1, 30].map(|steps| call(steps).waits), [1; 3]);
    assert_eq!(call(31), STEADY);
    assert!(!checked.model.needs_host());
    // Timing waits at each turn, since the turns share their timestamps.
    let (inputs, mut times) = (floats(&[&[9, 1, 6]]), [Duration::ZERO; 64]);
    assert_eq!(counts(|| checked.model.run_timed(&[tosac::view(&inputs[0])], &mut times).unwrap()).waits, 9);
    assert!(times.iter().any(|time| !time.is_zero()));
}

#[test]
fn a_loop_that_compares_counters_waits_once() {
    // From 3, in steps of 2, while below the length: the form in which frameworks export a loop.
    let strided = module(["n"], |b, [x]| {
        let (first, length) = (b.scalar(3), b.size(DType::I32, b.dim(x, 0))?);
        let (carried, running) = ([first, b.scalar(0f32)], Some(b.less(first, length)?));
        let result = ops::counted_loop(b, &Loop { limit: Loop::ENDLESS, carried: &carried, running }, |b, _, now| {
            let (next, element) = (b.binary_scalar(Binary::Add, now[0], 2.0)?, ops::row(b, x, now[0])?);
            let (carried, running) = (vec![next, b.add(now[1], element)?], Some(b.less(next, length)?));
            Ok(Step { carried, stacked: Vec::new(), running })
        })?;
        Ok(result.carried)
    });
    let mut checked = Checked::new(strided);
    assert_eq!([1, 3, 4, 5, 6, 101].map(|length| checked.call(&floats(&[&[length]])).waits), [1; 6]);
}

#[test]
fn a_counted_loop_whose_sizes_change_in_each_turn_waits_once() {
    // Each turn adds up a longer start of the input.
    let prefixes = module(["n"], |b, [x]| {
        let (limit, carried) = (b.dim(x, 0), [b.scalar(0f32)]);
        let result = ops::counted_loop(b, &Loop { limit, carried: &carried, running: None }, |b, step, total| {
            let length = b.binary_scalar(Binary::Add, step, 1.0)?;
            let start = b.truncate(x, 0, length)?;
            let sum = b.reduce(ReduceOp::Sum, start, &[0], false)?;
            Ok(Step { carried: vec![b.add(total[0], sum)?], stacked: vec![sum], running: None })
        })?;
        Ok([result.carried, result.stacked].concat())
    });
    let mut checked = Checked::new(prefixes);
    checked.call(&floats(&[&[60]]));
    assert_eq!([60, 7, 50].map(|length| checked.call(&floats(&[&[length]])).waits), [1; 3]);
}

#[test]
fn independent_work_shares_its_barriers() {
    let barriers = |chains: usize| {
        let mut sketch = Sketch::default();
        let input = sketch.buffer(DType::I32, 4, Role::Input);
        for _ in 0..chains {
            (0..3).fold(input, |from, _| {
                sketch.map(from, DType::I32, Role::Output, |b, _, x| b.binary(BinaryOp::Add, x, x))
            });
        }
        // This keeps the input's place from being used again.
        sketch.map(input, DType::I32, Role::Output, |_, _, x| x);
        let mut model = load(sketch.compile().path(), None).unwrap();
        counts(|| assert_eq!(run(&mut model, &[vector(0..4)]).unwrap()[3 * chains - 1], vector([0, 8, 16, 24])))
            .barriers
    };
    assert_eq!(barriers(5), barriers(1));
}

/// Adds each position to an element, `passes` times over. Each pass looks long, through a loop that never runs.
fn seemingly_long(passes: usize) -> Sketch {
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::I32, Symbol::new("n", 1, None), Role::Input);
    let total = sketch.map(input, DType::I32, Role::Output, |_, _, x| x);
    for _ in 0..passes {
        let groups = sketch.program.buffer(total).elements;
        let pass = sketch.dispatch(groups, [(total, Access::ReadWrite)], |b, [total]| {
            let (x, zero) = (b.load(total, b.group(), ALWAYS), b.constant(0));
            let (position, is_negative) = (b.index_value(b.group(), DType::I32), b.compare(CompareOp::Less, x, zero));
            let idle = |b: &mut kernel::Builder| {
                b.repeat(Expr::from(20_000), |b, _| b.store(total, b.group(), ALWAYS, zero));
            };
            b.if_else(is_negative, idle, |_| ());
            let sum = b.binary(BinaryOp::Add, x, position);
            b.store(total, b.group(), ALWAYS, sum);
        });
        sketch.program.steps.push(pass);
    }
    sketch
}

#[test]
fn long_work_is_split_into_submissions_with_one_wait() {
    let submissions = |model: &mut Model, passes: i32, n: i32| {
        let expected = [vector((0..n).map(|k| k * (passes + 1)))];
        let counts = counts(|| assert_eq!(run(model, &[vector(0..n)]).unwrap(), expected));
        assert_eq!(counts.waits, 1);
        counts.submissions
    };
    // Between dispatches, and as sizes grow and shrink.
    let mut many = load(seemingly_long(40).compile().path(), None).unwrap();
    let [few, more, most, fewer] = [10, 1000, 3000, 20].map(|n| submissions(&mut many, 40, n));
    assert!(few == 1 && more > 2 && most > 2 * more && fewer == 1, "{few}, {more}, {most}, {fewer}");
    // Within one, by columns and then by rows of a folded grid.
    let mut one = load(seemingly_long(1).compile().path(), None).unwrap();
    let [columns, rows] = [60_001, 150_001].map(|n| submissions(&mut one, 1, n));
    assert!(columns > 4 && rows > 2 * columns, "{columns}, {rows}");
}

#[test]
fn a_submission_that_fails_after_another_has_started_loses_the_model() {
    let mut model = load(seemingly_long(1).compile().path(), None).unwrap();
    let input = vector(0..60_000);
    let mut call = || model.run(&[tosac::view(&input)]);
    call().unwrap();
    // The input and the marker are flushed, and the first submission succeeds.
    driver(|driver| driver.failure = Some((3, vk::Result::ERROR_OUT_OF_HOST_MEMORY)));
    assert_eq!(counts(|| assert!(call().unwrap_err().to_string().ends_with("load the model again"))).submissions, 2);
}
