//! Scans and scatters, which a GPU's threads share though they are written as loops.

use tosac::{Module, Target, Tensor, Tolerance};
use tosac_middle::DType;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Extension, Op, Unary, ops};
use tosac_spirv::Gpu;

use super::gpu_grids::{call_at, h100};
use super::gpu_schedules::{Options, check, check_within, whole};
use crate::support::{card, compiler, module, random};

fn check_exactly(gpu: &Gpu, module: &Module, calls: &[Vec<Tensor>]) {
    check_within(Tolerance::EXACT, gpu, &Options::default(), module, calls);
}

fn scatter(combine: Option<ReduceOp>) -> Module {
    module(["2 50 3", "i32: 2 n", "2 n 3"], |b, operands| Ok(vec![b.op(Op::Scatter { combine }, &operands)?]))
}

/// Half of the updates go to the first few rows.
fn scatter_inputs(count: usize) -> Vec<Tensor> {
    let drawn = random(DType::U8, &[2, count], 1).to_vec::<u8>().unwrap();
    let rows = drawn.into_iter().map(|own| i32::from(own) % if own < 100 { 3 } else { 49 }).collect();
    let rows = Tensor::from_vec(vec![2, count], rows).unwrap();
    vec![random(DType::F32, &[2, 50, 3], 2), rows, random(DType::F32, &[2, count, 3], 3)]
}

#[test]
fn teams_scan_lines_of_any_length_in_either_direction() {
    let module = module(["3 n", "n 5", "i64: n"], |b, [along, across, wide]| {
        let scans = [(along, ReduceOp::Sum, 1), (across, ReduceOp::Max, 0), (wide, ReduceOp::Sum, 0)];
        scans.into_iter().map(|(x, op, axis)| b.op(Op::Extension(Extension::Scan { op, axis }), &[x])).collect()
    });
    let call = |n: usize| {
        let mut across = random(DType::F32, &[n, 5], 2).to_vec::<f32>().unwrap();
        across.iter_mut().skip(n * 3).take(1).for_each(|element| *element = f32::NAN);
        vec![whole(&[3, n], 1), Tensor::from_vec(vec![n, 5], across).unwrap(), random(DType::I64, &[n], 3)]
    };
    check_exactly(&card(8), &module, &[0, 1, 9, 2049, 4096, 9001].map(call));
    let without_nan = vec![whole(&[3, 5000], 1), whole(&[5000, 5], 2), random(DType::I64, &[5000], 3)];
    check_exactly(&Gpu::baseline(), &module, &[without_nan]);
}

#[test]
fn sorted_updates_apply_in_their_own_order() {
    for combine in [None, Some(ReduceOp::Sum), Some(ReduceOp::Max)] {
        check_exactly(&card(8), &scatter(combine), &[0, 128, 129, 700].map(scatter_inputs));
    }
    check_exactly(&Gpu::baseline(), &scatter(Some(ReduceOp::Sum)), &[scatter_inputs(300)]);
}

#[test]
fn only_independent_scatters_share_a_dispatch() {
    let twice = |is_chained: bool| {
        module(["2 50 3", "i32: 2 n", "2 n 3"], |b, [x, rows, updates]| {
            let (negated, squared) = (b.unary(Unary::Negate, x)?, b.mul(x, x)?);
            let first = b.op(Op::Scatter { combine: None }, &[negated, rows, updates])?;
            let initial = if is_chained { first } else { squared };
            let second = b.op(Op::Scatter { combine: Some(ReduceOp::Sum) }, &[initial, rows, updates])?;
            Ok(vec![if is_chained { b.add(second, squared)? } else { b.add(second, first)? }])
        })
    };
    for (is_chained, dispatches) in [(false, 3), (true, 4)] {
        assert_eq!(call_at(&card(8), &twice(is_chained), &[("n", 5)]).dispatches.len(), dispatches);
        for gpu in [card(8), Gpu::baseline()] {
            check(&gpu, &twice(is_chained), &[0, 5, 129].map(scatter_inputs));
        }
    }
}

#[test]
fn a_sorted_scatter_reports_a_row_that_does_not_exist() {
    for (combine, row) in [(None, -1), (Some(ReduceOp::Sum), 50)] {
        let mut inputs = scatter_inputs(200);
        let mut rows = inputs[1].to_vec::<i32>().unwrap();
        rows[333] = row;
        inputs[1] = Tensor::from_vec(vec![2, 200], rows).unwrap();
        let refusal = compiler(Target::Vulkan(card(8))).prepare(scatter(combine)).unwrap().run(&inputs).unwrap_err();
        assert!(refusal.to_string().contains("out of range"), "{refusal}");
    }
}

#[test]
fn no_thread_loops_over_a_million_elements() {
    let selections = module(["n", "bool: n"], |b, [x, mask]| {
        let sums = b.op(Op::Extension(Extension::Scan { op: ReduceOp::Sum, axis: 0 }), &[x])?;
        Ok(vec![sums, ops::top_k(b, x, 0, 40.into(), true)?.1, ops::non_zero(b, mask)?])
    });
    for module in [selections, scatter(None), scatter(Some(ReduceOp::Sum))] {
        let dispatches = call_at(&h100(), &module, &[("n", 1_000_000)]).dispatches;
        let longest = dispatches.iter().max_by(|a, b| a.passes.total_cmp(&b.passes)).unwrap();
        assert!(longest.passes <= 100.0, "{longest:?}");
    }
}
