//! How a GPU's work is cut into dispatches and groups: by the sizes of each call, and with neighbouring layers.

use std::collections::{BTreeMap, BTreeSet};

use tosac::inspect::CallSummary;
use tosac::{Module, Target, Tolerance};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Unary, Value, ops};
use tosac_middle::{DType, Expr, Result};
use tosac_spirv::Gpu;

use super::gpu_schedules::{Options, check, check_within, schedule, whole};
use crate::support::{card, compiler, floats, module, random, repository_path};

pub(super) fn h100() -> Gpu {
    Gpu::read(&repository_path("tests/cases/gpus/nvidia.json")).unwrap()
}

pub(super) fn call_at(gpu: &Gpu, module: &Module, sizes: &[(&str, i64)]) -> CallSummary {
    let sizes = sizes.iter().map(|&(name, size)| (name.into(), size)).collect();
    compiler(Target::Vulkan(gpu.clone())).summarise_call(module.clone(), &sizes).unwrap()
}

fn linear(b: &mut Builder, x: Value, shape: [usize; 2], seed: u64) -> Result<Value> {
    let weights = b.constant(random(DType::F32, &shape, seed));
    ops::matmul(b, x, weights)
}

/// A decoder's layer without its attention. `rows` is a number or a name.
fn decoder_layer(rows: &str, width: usize) -> Module {
    module([format!("{rows} {width}").as_str()], |b, [x]| {
        let normed = ops::rms_norm(b, x, &[1], 1e-5)?;
        let projections = [width, width / 3, width / 3].into_iter().zip(1..);
        let mut results: Vec<Value> =
            projections.map(|(columns, seed)| linear(b, normed, [width, columns], seed)).collect::<Result<_>>()?;
        let normed = ops::layer_norm(b, results.remove(0), &[1], 1e-5)?;
        let gate = linear(b, normed, [width, 2 * width], 4)?;
        let (gate, up) = (b.unary(Unary::Tanh, gate)?, linear(b, normed, [width, 2 * width], 5)?);
        results.push(b.mul(gate, up)?);
        Ok(results)
    })
}

#[test]
fn open_products_fill_a_large_gpu_at_each_size() {
    let (module, mut plans) = (decoder_layer("n", 576), BTreeSet::new());
    for rows in [16, 64, 128, 1000, 20_000] {
        let call = call_at(&h100(), &module, &[("n", rows)]);
        assert!(call.filling_share.unwrap() > 0.9, "{rows} rows: {call:?}");
        plans.insert(call.dispatches[1].plan.clone());
    }
    assert!(
        plans.iter().any(|plan| plan.ends_with("groups")) && plans.iter().any(|plan| plan.ends_with("split 1")),
        "{plans:?}"
    );
}

#[test]
fn each_range_of_sizes_gets_the_same_sums() {
    let module = module(["n 200", "200 44"], |b, [left, right]| Ok(vec![ops::matmul(b, left, right)?]));
    let (gpu, rows) = (card(16), [0, 3, 4, 37, 744, 745, 12_000]);
    let plans: BTreeSet<_> =
        rows[2..].iter().map(|&n| call_at(&gpu, &module, &[("n", n as i64)]).dispatches.remove(0).plan).collect();
    assert!(plans.len() > 1 && plans.iter().any(|plan| plan.ends_with("groups")), "{plans:?}");
    let calls = rows.map(|n| vec![whole(&[n, 200], 1), whole(&[200, 44], 2)]);
    check_within(Tolerance::EXACT, &gpu, &Options::default(), &module, &calls);
}

#[test]
fn every_split_of_an_open_depth_is_right() {
    let module = module(["2 9 k", "2 k 13"], |b, [left, right]| Ok(vec![ops::matmul(b, left, right)?]));
    let (gpu, calls) = (card(8), [0, 3, 4, 33, 500, 2001].map(|k| vec![whole(&[2, 9, k], 1), whole(&[2, k, 13], 2)]));
    let tiles = schedule(&gpu, &Options::default(), &module).decisions.remove(0);
    let splits = tiles.candidates.iter().filter(|own| own.plan.ends_with("groups"));
    let by_groups: BTreeMap<_, _> = splits.map(|own| (own.plan.rsplit(", ").next(), own.plan.clone())).collect();
    assert!(by_groups.len() > 1, "{tiles}");
    for plan in by_groups.into_values() {
        let options = Options { winners: [(tiles.problem.clone(), plan)].into(), ..Options::default() };
        check_within(Tolerance::EXACT, &gpu, &options, &module, &calls);
    }
}

#[test]
fn an_open_sum_is_split_where_it_is_long() {
    let module = module(["3 n"], |b, [x]| Ok(vec![b.reduce(ReduceOp::Sum, x, &[1], false)?]));
    let dispatches = [100, 100_000].map(|n| call_at(&card(8), &module, &[("n", n)]).dispatches.len());
    assert_eq!(dispatches, [1, 2]);
    let calls = [0, 100, 16_383, 16_384, 50_001].map(|n| vec![whole(&[3, n], 1)]);
    check_within(Tolerance::EXACT, &card(8), &Options::default(), &module, &calls);
}

#[test]
fn products_of_few_rows_take_in_their_norms_and_gates() {
    for (module, sizes) in [(decoder_layer("n", 96), &[("n", 3)][..]), (decoder_layer("1", 96), &[])] {
        let dispatches = call_at(&card(16), &module, sizes).dispatches;
        assert_eq!(dispatches.len(), 2, "{dispatches:?}");
    }
    check(&card(16), &decoder_layer("n", 96), &[0, 1, 3, 4, 70].map(|n| floats(&[&[n, 96]])));
    check(&card(16), &decoder_layer("1", 96), &[floats(&[&[1, 96]])]);
    check(&Gpu::baseline(), &decoder_layer("n", 96), &[2, 9].map(|n| floats(&[&[n, 96]])));
}

#[test]
fn a_norm_stays_apart_if_others_read_it_or_many_columns_would_repeat_it() {
    let normed_product = |columns: usize, is_kept: bool| {
        module(["1 256"], |b, [x]| {
            let normed = ops::rms_norm(b, x, &[1], 1e-5)?;
            Ok([linear(b, normed, [256, columns], 1)?].into_iter().chain(is_kept.then_some(normed)).collect())
        })
    };
    let dispatches = |columns, is_kept| call_at(&card(2), &normed_product(columns, is_kept), &[]).dispatches.len();
    assert_eq!([dispatches(64, false), dispatches(64, true), dispatches(4096, false)], [1, 2, 2]);
    check(&card(2), &normed_product(64, true), &[floats(&[&[1, 256]])]);
}

#[test]
fn independent_layers_share_a_dispatch() {
    let module = module(["n 300", "m 7", "3000"], |b, [wide, narrow, long]| {
        Ok(vec![ops::softmax(b, wide, 1)?, b.unary(Unary::Tanh, narrow)?, ops::arg_max(b, long, 0, false)?])
    });
    let calls = [[5, 40], [0, 1], [2, 0]].map(|[n, m]| floats(&[&[n, 300], &[m, 7], &[3000]]));
    assert!(check(&card(4), &module, &calls).dispatches().count() < 3);
}

#[test]
fn the_parts_of_a_concatenation_and_a_pad_share_dispatches() {
    let module = module(["n 5", "m 5"], |b, [first, second]| {
        let joined = b.concat(&[first, second, first], 0)?;
        Ok(vec![joined, b.pad(second, &[[1, 2].map(Expr::from), [3, 3].map(Expr::from)], 7f32.into())?])
    });
    assert_eq!(call_at(&card(4), &module, &[("n", 3), ("m", 4)]).dispatches.len(), 2);
    let calls = [[3, 4], [0, 1], [200, 0]].map(|[n, m]| floats(&[&[n, 5], &[m, 5]]));
    check(&card(4), &module, &calls);
    check(&Gpu::baseline(), &module, &calls);
}
