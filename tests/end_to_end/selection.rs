//! Sorts, suppression, scans and scatters against the interpreter, on both sides of each schedule's thresholds.

use tosac::{Compiler, DType, Target, Tensor};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{BoxForm, Builder, Extension, Op, Suppression, Value, ops};
use tosac_middle::{Expr, Result, Scalar};

use crate::support::{card, check_all, compiler, module, prepare, processor, random, vector_widths};

fn all_targets() -> Vec<Compiler<'static>> {
    [vector_widths(), vec![compiler(Target::Vulkan(card(4)))]].concat()
}

/// `element` is given the row-major position, and a random number from -2 to 2.
fn tensor(dtype: DType, shape: &[usize], element: impl Fn(usize, f64) -> f64) -> Tensor {
    let noise = random(DType::F64, shape, 7);
    let elements = noise.scalars().enumerate().map(|(at, noise)| Scalar::from_f64(dtype, element(at, noise.to_f64())));
    Tensor::from_scalars(dtype, shape.to_vec(), elements).unwrap()
}

/// Noise, ties, ramps, one value, a period, and the values whose bits do not sort as they do.
const PATTERNS: [fn(usize, f64) -> f64; 7] = [
    |_, noise| noise * 1e3,
    |_, noise| (noise * 2.0).round(),
    |at, _| at as f64,
    |at, _| -(at as f64),
    |_, _| f64::NEG_INFINITY,
    |at, noise| if at % 17 == 3 { 100.0 + noise } else { noise },
    |_, noise| {
        [f64::NAN, -0.0, 0.0, f64::INFINITY, -f64::NAN, f64::NEG_INFINITY, 1e-3, -1e30][(noise * 2.0 + 4.0) as usize]
    },
];

fn both_orders(b: &mut Builder, x: Value, axis: usize, count: Expr) -> Result<Vec<Value>> {
    [false, true]
        .map(|descending| b.op(Op::Extension(Extension::ArgSort { axis, descending, count }), &[x]))
        .into_iter()
        .collect()
}

/// A vector whose length is the count.
fn count(count: usize) -> Tensor {
    random(DType::F32, &[count], 0)
}

#[test]
fn any_count_of_any_length_is_selected() {
    let lengths = [1, 9, 17, 33, 34, 72, 73, 112, 113, 192, 193, 1000, 2500];
    let counts =
        |length: usize| [0, 1, 8, 24, 25, length / 5, length / 3, length].into_iter().filter(move |&k| k <= length);
    let sizes: Vec<_> = lengths.into_iter().flat_map(|length| counts(length).map(move |k| (length, k))).collect();
    for (dtype, targets) in [(DType::F32, all_targets()), (DType::F64, vec![compiler(processor("native"))])] {
        let select = module([&format!("{dtype}: rows n"), "k"], |b, [x, k]| both_orders(b, x, 1, b.dim(k, 0)));
        let call = |&(length, k): &(usize, usize), pattern| vec![tensor(dtype, &[2, length], pattern), count(k)];
        let calls: Vec<_> = sizes.iter().flat_map(|size| PATTERNS.map(|pattern| call(size, pattern))).collect();
        check_all(&targets, &select, &calls);
    }
}

#[test]
fn integers_sort_over_their_whole_range_along_any_axis() {
    for dtype in [DType::I8, DType::U16, DType::I32, DType::U32, DType::I64, DType::U64] {
        let select = module([&format!("{dtype}: 300 3")], |b, [x]| {
            Ok([both_orders(b, x, 0, 300.into())?, both_orders(b, x, 0, 5.into())?].concat())
        });
        let scrambled = (0..900u64).map(|at| Scalar::from_bits(dtype, (at % 700).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let scrambled = Tensor::from_scalars(dtype, vec![300, 3], scrambled).unwrap();
        let ends = (0..900).map(|at| if at % 7 < 3 { Scalar::lowest(dtype) } else { Scalar::highest(dtype) });
        let ends = Tensor::from_scalars(dtype, vec![300, 3], ends).unwrap();
        let calls = [scrambled, ends, random(dtype, &[300, 3], 1)].map(|x| vec![x]);
        check_all(&[compiler(processor("native"))], &select, &calls);
    }
}

#[test]
fn pieces_of_a_long_line_compete() {
    let select = module(["2 200003"], |b, [x]| both_orders(b, x, 1, 30.into()));
    let calls = [0, 1, 2].map(|pattern| vec![tensor(DType::F32, &[2, 200_003], PATTERNS[pattern])]);
    check_all(&vector_widths()[..2], &select, &calls);
}

#[test]
fn booleans_are_partitioned() {
    let select = module(["bool: rows n", "k"], |b, [x, k]| both_orders(b, x, 1, b.dim(k, 0)));
    let mut calls = Vec::new();
    for (length, least) in [(1, 0.0), (70, 0.0), (2048, -3.0), (2049, 3.0), (5000, 1.9), (200_003, 0.5)] {
        let mask = tensor(DType::Bool, &[2, length], |_, noise| f64::from(noise > least));
        calls.extend([length / 4, length].map(|k| vec![mask.clone(), count(k)]));
    }
    check_all(&all_targets(), &select, &calls);
}

#[test]
fn suppression_keeps_the_boxes_that_its_definition_does() {
    for (form, keeps_least) in [(BoxForm::Corners, false), (BoxForm::Centred, true), (BoxForm::Ordered, true)] {
        let suppress = module(["2 n 4", "2 2 n", "2", "k"], |b, [boxes, scores, limits, k]| {
            let (least_score, iou_threshold) = (ops::entry(b, limits, 0, 0)?, ops::entry(b, limits, 0, 1)?);
            let most = b.dim(k, 0);
            Ok(vec![ops::suppress(
                b,
                &Suppression { boxes, form, scores, least_score, keeps_least, iou_threshold, most },
            )?])
        });
        let call = |(boxes, most, least, overlap, pattern): (usize, usize, f32, f32, usize)| {
            let corner = |at: usize, noise: f64| if at % 101 == 50 { f64::NAN } else { noise + (at & 2) as f64 };
            let limits = Tensor::from_vec(vec![2], vec![least, overlap]).unwrap();
            let scores = tensor(DType::F32, &[2, 2, boxes], PATTERNS[pattern]);
            vec![tensor(DType::F32, &[2, boxes, 4], corner), scores, limits, count(most)]
        };
        // With a low overlap, the first candidates do not fill the output.
        let none = f32::NEG_INFINITY;
        let calls = [
            (1, 3, none, 0.5, 0),
            (40, 0, none, 0.5, 0),
            (40, 40, 9.0, 0.5, 1),
            (70, 70, none, 0.4, 6),
            (150, 150, 0.0, 0.8, 1),
            (300, 5, none, 0.5, 0),
            (600, 12, none, 0.0, 0),
            (600, 16, -1.0, 0.02, 1),
        ];
        let targets = if form == BoxForm::Corners { all_targets() } else { vec![compiler(processor("native"))] };
        check_all(&targets, &suppress, &calls.map(call));
    }
}

#[test]
fn scans_run_along_and_across_rows_and_in_blocks() {
    let scans = |shape: &str, axis: usize| {
        module([shape], |b, [x]| {
            let (scaled, half) = (b.cast(x, DType::I32)?, b.cast(x, DType::I8)?);
            let kinds = [(ReduceOp::Sum, x), (ReduceOp::Max, x), (ReduceOp::Sum, scaled), (ReduceOp::Sum, half)];
            kinds.into_iter().map(|(op, x)| ops::cumulative(b, op, x, axis, false, false)).collect()
        })
    };
    let call = |shape: &[usize]| vec![tensor(DType::F32, shape, |_, noise| noise + 1.0)];
    let wide = [[1, 1], [64, 17], [65, 512], [200, 513], [3, 1100]];
    check_all(&all_targets(), &scans("rows n", 0), &wide.map(|shape| call(&shape)));
    check_all(&all_targets(), &scans("rows 3", 0), &[call(&[1500, 3])]);
    let long = [1, 512, 513, 65_536, 65_537, 140_000];
    check_all(&all_targets(), &scans("2 n", 1), &long.map(|length| call(&[2, length])));
}

#[test]
fn a_sum_across_many_rows_keeps_its_digits() {
    let sum = module(["n 20"], |b, [x]| Ok(vec![ops::cumulative(b, ReduceOp::Sum, x, 0, false, false)?]));
    let tenths = tensor(DType::F32, &[300_000, 20], |at, _| if at == 0 { f64::INFINITY } else { 0.1 });
    let sums = prepare(&compiler(processor("native")), &sum).unwrap().run(&[tenths]).unwrap().remove(0);
    assert_eq!(sums.at(sums.len() - 20).to_f64(), f64::INFINITY);
    assert!((sums.at(sums.len() - 1).to_f64() / 30_000.0 - 1.0).abs() < 2e-6);
}

#[test]
fn updates_that_meet_apply_in_order() {
    for (channels, updates) in [(1, 700), (19, 700), (70, 511), (70, 700), (300, 2100)] {
        let shapes = [format!("50 {channels}"), format!("i64: {updates} 1"), format!("{updates} {channels}")];
        let scatter = module(shapes.each_ref().map(String::as_str), |b, [x, rows, updates]| {
            let spread = b.broadcast_to(rows, &b.shape(updates))?;
            let [by_column, columns, column_updates] = [x, spread, updates].map(|x| b.transpose(x, &[1, 0]));
            Ok(vec![
                ops::scatter_nd(b, x, rows, updates, None)?,
                ops::scatter_nd(b, x, rows, updates, Some(ReduceOp::Sum))?,
                ops::scatter_elements(b, x, spread, updates, 0, None)?,
                ops::scatter_elements(b, by_column?, columns?, column_updates?, 1, Some(ReduceOp::Max))?,
            ])
        });
        let call = |reach: f64| {
            let rows = tensor(DType::I64, &[updates, 1], |_, noise| (noise * reach).floor());
            vec![random(DType::F32, &[50, channels], 1), rows, random(DType::F32, &[updates, channels], 2)]
        };
        check_all(&all_targets(), &scatter, &[call(25.0)]);
        let error = prepare(&compiler(processor("native")), &scatter).unwrap().run(&call(26.0)).unwrap_err();
        assert!(error.to_string().contains("an index is out of range"), "{error}");
    }
}

#[test]
fn vectors_gather_by_their_own_lanes_and_check_each() {
    let gather = module(["rows 5", "i32: rows n"], |b, [x, indices]| Ok(vec![ops::gather_elements(b, x, indices, 1)?]));
    let call = |picks: usize, last: f64| {
        let index = |at: usize, noise: f64| if at + 1 == 3 * picks { last } else { (noise * 2.0).round() };
        vec![random(DType::F32, &[3, 5], 1), tensor(DType::I32, &[3, picks], index)]
    };
    check_all(&vector_widths(), &gather, &[1, 16, 37].map(|picks| call(picks, -5.0)));
    for compiler in vector_widths() {
        let mut model = prepare(&compiler, &gather).unwrap();
        for (picks, last) in [(16, 5.0), (37, -6.0)] {
            assert!(model.run(&call(picks, last)).unwrap_err().to_string().contains("an index is out of range"));
        }
    }
}
