//! Barriers, steps that the host drives, state, and folders that cannot run.

use std::fs;
use std::path::Path;

use tosac_manifest::vulkan::{Plan, shader_file};
use tosac_manifest::{Instance, Manifest};
use tosac_middle::kernel::{Access, Builder, Value};
use tosac_middle::program::{CarriedSize, Role, StateSlot, Step};
use tosac_middle::scalar::{BinaryOp, CompareOp};
use tosac_middle::tosa::Check;
use tosac_middle::{DType, Expr, Symbol};
use tosac_vulkan::Model;

use super::harness::{ALWAYS, Sketch, run, vector};

fn with(b: &mut Builder, op: BinaryOp, x: Value, constant: i32) -> Value {
    let constant = b.constant(constant);
    b.binary(op, x, constant)
}

/// `x * 3 + 1`, in two dispatches.
fn two_steps() -> Sketch {
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::I32, 4, Role::Input);
    let tripled = sketch.map(input, DType::I32, Role::Output, |b, _, x| with(b, BinaryOp::Mul, x, 3));
    sketch.map(tripled, DType::I32, Role::Output, |b, _, x| with(b, BinaryOp::Add, x, 1));
    sketch
}

fn edit_plan(folder: &Path, edit: impl FnOnce(&mut Plan)) {
    let mut manifest = Manifest::read(folder).unwrap();
    let mut plan = Plan::read_variants(folder, &manifest).unwrap().remove(0);
    edit(&mut plan);
    plan.write(folder, 0).unwrap();
    manifest.write(folder).unwrap();
}

/// This fails if the layer, or its checks of shaders' accesses, are off. So it vouches for all the other tests.
#[test]
fn the_validation_layer_reports_a_dropped_barrier() {
    let folder = two_steps().compile();
    let call = || run(&mut Model::load(folder.path()).unwrap(), &[vector(0..4)]);
    assert_eq!(call().unwrap()[1], vector([1, 4, 7, 10]));
    edit_plan(folder.path(), |plan| plan.kernels.iter_mut().for_each(|kernel| kernel.writes.fill(false)));
    let report = call().expect_err("the validation layer is on, as scripts/vulkan-env.sh sets it").to_string();
    assert!(report.contains("SYNC-HAZARD"), "{report}");
}

#[test]
fn a_folder_that_cannot_run_is_refused_with_the_cause() {
    let refusal = |damage: &dyn Fn(&Path)| {
        let folder = two_steps().compile();
        damage(folder.path());
        Model::load(folder.path()).err().unwrap().to_string()
    };
    let flip = |folder: &Path, file: &str, position: usize| {
        let mut bytes = fs::read(folder.join(file)).unwrap();
        bytes[position] ^= 1;
        fs::write(folder.join(file), bytes).unwrap();
    };
    for file in [&shader_file(1), "plan.json"] {
        let changed = refusal(&|folder| flip(folder, file, 100));
        assert!(changed.contains(&format!("{file} is damaged, or was changed")), "{changed}");
    }
    let dangling = refusal(&|folder| edit_plan(folder, |plan| plan.segments[0][0].kernel = 2));
    assert!(dangling.ends_with("plan.json is damaged: its parts do not fit together"), "{dangling}");
    let demanding = refusal(&|folder| edit_plan(folder, |plan| plan.needs.threads = 1 << 20));
    assert!(demanding.contains("lacks what the model was compiled to use: 1048576 threads"), "{demanding}");
    let huge = refusal(&|folder| {
        edit_plan(folder, |plan| (plan.arena.state_bytes, plan.arena.fixed_bytes) = (1 << 60, 1 << 60));
    });
    assert!(huge.contains("cannot hold 1152921504606846976 bytes for the state"), "{huge}");
}

#[test]
fn the_host_drives_loops_and_sizes_and_reports_faults() {
    // Halves the input until it is below 4, and gives as many elements as that took turns.
    let mut sketch = Sketch::default();
    let input = sketch.buffer(DType::I32, 1, Role::Input);
    let status = sketch.buffer(DType::I32, 1, Role::Temporary);
    let rest = sketch.map(input, DType::I32, Role::Temporary, |_, _, x| x);
    let turns = sketch.map(input, DType::I32, Role::Temporary, |b, _, _| b.constant(0));
    let (condition, output) =
        (sketch.buffer(DType::I32, 1, Role::Temporary), sketch.buffer(DType::I32, 8, Role::Output));
    let arguments = [(rest, Access::Read), (condition, Access::Write), (status, Access::Write)];
    let test = sketch.dispatch(1, arguments, |b, [rest, condition, status]| {
        let (x, [zero, one, three]) = (b.load(rest, Expr::ZERO, ALWAYS), [0, 1, 3].map(|n| b.constant(n)));
        let (is_large, is_negative) = (b.compare(CompareOp::Less, three, x), b.compare(CompareOp::Less, x, zero));
        let goes_on = b.convert(is_large, DType::I32);
        b.store(condition, Expr::ZERO, ALWAYS, goes_on);
        b.if_else(is_negative, |b| b.store(status, Expr::ZERO, ALWAYS, one), |_| ());
    });
    let body = sketch.dispatch(1, [(rest, Access::ReadWrite), (turns, Access::ReadWrite)], |b, [rest, turns]| {
        for (array, op) in [(rest, BinaryOp::ShiftRight), (turns, BinaryOp::Add)] {
            let before = b.load(array, Expr::ZERO, ALWAYS);
            let after = with(b, op, before, 1);
            b.store(array, Expr::ZERO, ALWAYS, after);
        }
    });
    let symbol = Symbol::new("turns", 0, Some(8.into()));
    let fill = sketch.dispatch(symbol, [(output, Access::Write)], |b, [output]| {
        let value = b.index_value(b.group() + symbol, DType::I32);
        b.store(output, b.group(), ALWAYS, value);
    });
    let program = &mut sketch.program;
    (program.status, program.faults) = (Some(status), vec!["the input is negative".into()]);
    program.outputs[0].ty.shape = vec![symbol.into()];
    program.steps.extend([
        Step::While { test: vec![test], condition, body: vec![body], turns: None },
        Step::ReadSize { symbol, buffer: turns },
        Step::Check(Check { nonnegative: -Expr::from(symbol) + 8, message: "too many turns".into() }),
        Step::If { condition: turns, then_steps: vec![fill], else_steps: Vec::new() },
    ]);
    let mut model = sketch.load();
    let mut call = |x: i32| run(&mut model, &[vector([x])]).map_err(|error| error.to_string());
    assert_eq!(call(16), Ok(vec![vector([3, 4, 5])]));
    assert_eq!(call(-1), Err("the input is negative".into()));
    assert_eq!(call(2), Ok(vec![vector(0..0)]));
    assert_eq!(call(1 << 20), Err("too many turns".into()));
    assert_eq!(call(8), Ok(vec![vector([2, 3])]));
}

/// Appends each input to a log, and gives the log. A negative input is a fault.
pub fn log() -> Sketch {
    let mut sketch = Sketch::default();
    let (n, past) = (Symbol::new("n", 0, Some(500.into())), Symbol::new("past", 0, Some(500.into())));
    let (length, status) = (Expr::from(past) + n, sketch.buffer(DType::I32, 1, Role::Temporary));
    let (input, log) = (sketch.buffer(DType::I32, n, Role::Input), sketch.buffer(DType::I32, 1000, Role::State));
    let output = sketch.buffer(DType::I32, length, Role::Output);
    for (count, from, to, start) in [(n.into(), input, log, past.into()), (length, log, output, Expr::ZERO)] {
        let arguments = [(from, Access::Read), (to, Access::Write), (status, Access::Write)];
        let step = sketch.dispatch(count, arguments, |b, [from, to, status]| {
            let (element, [zero, one]) = (b.load(from, b.group(), ALWAYS), [0, 1].map(|value| b.constant(value)));
            b.store(to, b.group() + start, ALWAYS, element);
            let is_negative = b.compare(CompareOp::Less, element, zero);
            b.if_else(is_negative, |b| b.store(status, Expr::ZERO, ALWAYS, one), |_| ());
        });
        sketch.program.steps.push(step);
    }
    let program = &mut sketch.program;
    (program.status, program.faults) = (Some(status), vec!["an entry is negative".into()]);
    program.states.push(StateSlot { name: "log".into(), buffer: log, initial: vector([7]) });
    program.carried_sizes.push(CarriedSize { symbol: past, initial: 1, next: length });
    sketch
}

#[test]
fn state_survives_a_growing_arena_until_a_reset() {
    let mut model = log().load();
    assert_eq!(run(&mut model, &[vector(8..10)]).unwrap(), [vector(7..10)]);
    assert_eq!(run(&mut model, &[vector(10..400)]).unwrap(), [vector(7..400)]);
    model.reset().unwrap();
    assert_eq!(run(&mut model, &[vector([1])]).unwrap(), [vector([7, 1])]);
}
