//! Masks as models spell them, against the graph as it was written.

use tosac::{DType, Module, Tensor};
use tosac_middle::kernel::{Inst, Stmt};
use tosac_middle::program::Role;
use tosac_middle::tosa::{Binary, Builder, Composite, Disturbance, Op, Unary, Value, ops, optimize};
use tosac_middle::{Result, Scalar};

use super::{baseline, changed, check_rows, exact_compilers};
use crate::support::{floats, module};

const WIDTH: usize = 8;
const SHARE: f64 = 2e-5;

/// Of the scores, which keys are not in the future, and which are not padding.
type Spelling = fn(&mut Builder, Value, Value, Value) -> Result<Value>;

fn filled(b: &mut Builder, keep: Value, scores: Value, fill: f32) -> Result<Value> {
    let fill = b.scalar(fill);
    b.select(keep, scores, fill)
}

fn added(b: &mut Builder, keep: Value, scores: Value, fill: f32) -> Result<Value> {
    let zero = b.scalar(0f32);
    let bias = filled(b, keep, zero, fill)?;
    b.add(scores, bias)
}

const TWO_FILLS: Spelling = |b, scores, causal, real| {
    let scores = filled(b, causal, scores, f32::MIN)?;
    filled(b, real, scores, f32::MIN)
};
const HIDDEN: Spelling = |b, scores, causal, real| {
    let keep = b.and(causal, real)?;
    filled(b, keep, scores, f32::NEG_INFINITY)
};
const ADDED: Spelling = |b, scores, causal, real| {
    let scores = added(b, causal, scores, f32::NEG_INFINITY)?;
    added(b, real, scores, -1e4)
};
const MULTIPLIED: Spelling = |b, scores, causal, _| {
    let factor = b.cast(causal, DType::F32)?;
    let scores = b.mul(scores, factor)?;
    added(b, causal, scores, -1e4)
};
const CAPPED: Spelling = |b, scores, causal, _| {
    let squashed = b.unary(Unary::Tanh, scores)?;
    let scores = b.binary_scalar(Binary::Mul, squashed, -3.0)?;
    filled(b, causal, scores, -50.0)
};

/// One output for each spelling, which says whether NaN weights become zeros.
fn spelled(spellings: &[(Spelling, bool)]) -> Module {
    let module = module(["2 s 8", "2 t 8", "2 t 8", "bool: t"], |b, [query, key, value, real]| {
        let (queries, keys) = (b.dim(query, 1), b.dim(key, 1));
        let (rows, columns, past) =
            (ops::positions(b, queries, 1, 3)?, ops::positions(b, keys, 2, 3)?, b.size(DType::I32, keys - queries)?);
        let (rows, key) = (b.add(rows, past)?, b.transpose(key, &[0, 2, 1])?);
        let (causal, product) = (b.greater_equal(rows, columns)?, ops::matmul(b, query, key)?);
        let scores = b.binary_scalar(Binary::Mul, product, 0.25)?;
        let attend = |&(spelling, zeroes_nan): &(Spelling, bool)| {
            let masked = spelling(b, scores, causal, real)?;
            let mut weights = ops::softmax(b, masked, 2)?;
            if zeroes_nan {
                let (is_nan, zero) = (b.is_nan(weights)?, b.scalar(0f32));
                weights = b.select(is_nan, zero, weights)?;
            }
            ops::matmul(b, weights, value)
        };
        spellings.iter().map(attend).collect()
    });
    let nodes = optimize(module.clone()).unwrap().graph.nodes;
    assert_eq!(
        nodes.iter().filter(|node| matches!(node.op, Op::Composite(Composite::Attention { .. }))).count(),
        spellings.len()
    );
    module
}

/// The first `padding` keys are not real.
fn call(queries: usize, keys: usize, padding: usize) -> Vec<Tensor> {
    let real = Tensor::from_scalars(DType::Bool, vec![keys], (0..keys).map(|key| Scalar::from(key >= padding)));
    [floats(&[&[2, queries, WIDTH], &[2, keys, WIDTH], &[2, keys, WIDTH]]), vec![real.unwrap()]].concat()
}

/// The call with one element of an input's row replaced, in the first head.
fn with(mut inputs: Vec<Tensor>, input: usize, row: usize, odd: f32) -> Vec<Tensor> {
    inputs[input] = changed(&inputs[input], |at, x| if at == row * WIDTH + 3 { odd } else { x });
    inputs
}

#[test]
fn masks_keep_their_meaning_beside_nan_and_infinities() {
    let module = spelled(&[
        (TWO_FILLS, false),
        (HIDDEN, false),
        (HIDDEN, true),
        (ADDED, true),
        (MULTIPLIED, false),
        (CAPPED, false),
    ]);
    let mut calls =
        vec![call(6, 6, 2), call(1, 300, 7), call(5, 5, 5), call(3, 0, 0), call(290, 290, 0), call(70, 300, 250)];
    for (input, odd) in [(0, f32::NAN), (1, f32::NAN), (1, f32::INFINITY), (2, f32::NAN), (2, f32::NEG_INFINITY)] {
        calls.extend([with(call(6, 6, 2), input, 1, odd), with(call(200, 200, 3), input, 198, odd)]);
    }
    check_rows(&exact_compilers(), [&module; 2], &calls, SHARE);
    // In 16-bit integers an infinity counts as NaN, and a NaN spoils all of its value.
    calls.retain(|call| !call.iter().flat_map(Tensor::scalars).any(|x| x.to_f64().is_infinite()));
    calls.retain(|call| !call[2].scalars().any(|x| x.to_f64().is_nan()));
    check_rows(&super::halves::compilers(), [&module; 2], &calls, 2e-3);
}

#[test]
fn a_key_under_a_finite_fill_counts_beside_lower_scores() {
    let module = spelled(&[(MULTIPLIED, false), (ADDED, false)]);
    let mut inputs = call(200, 200, 0);
    inputs[0] = changed(&inputs[0], |_, _| 128.0);
    inputs[1] = changed(&inputs[1], |_, _| -128.0);
    check_rows(&exact_compilers(), [&module; 2], &[inputs], SHARE);
}

#[test]
fn the_largest_values_have_a_finite_mean_and_many_keys_lose_no_digits() {
    let module = spelled(&[(HIDDEN, false)]);
    let flat = |queries: usize, keys: usize, value: f32| {
        let mut inputs = call(queries, keys, 0);
        (inputs[0], inputs[2]) = (changed(&inputs[0], |_, _| 0.0), changed(&inputs[2], |_, _| value));
        inputs
    };
    let exact = module.clone().in_float64(Disturbance::None).unwrap();
    check_rows(
        &exact_compilers(),
        [&module, &exact],
        &[flat(40, 200, 3e38), flat(1, 16_000, 0.1), flat(17, 16_000, 0.1)],
        4e-6,
    );
}

#[test]
fn any_gpu_masks_without_computing_an_infinity() {
    let module = spelled(&[(TWO_FILLS, false), (HIDDEN, true), (ADDED, false)]);
    for kernel in baseline().program(optimize(module.clone()).unwrap()).unwrap().kernels {
        kernel.visit(&mut |stmt| {
            assert!(!matches!(stmt, Stmt::Let(_, Inst::Const(x)) if x.to_f64().is_infinite()), "{kernel}")
        });
    }
    check_rows(
        &[baseline()],
        [&module; 2],
        &[call(6, 6, 0), call(1, 300, 7), call(290, 290, 0), call(70, 300, 200)],
        SHARE,
    );
    let module = spelled(&[(HIDDEN, true)]);
    check_rows(&[baseline()], [&module; 2], &[call(6, 6, 6), call(200, 200, 150)], SHARE);
}

#[test]
fn a_causal_mask_is_never_stored() {
    let module = optimize(spelled(&[(TWO_FILLS, false), (ADDED, true)])).unwrap();
    for compiler in exact_compilers() {
        for buffer in compiler.program(module.clone()).unwrap().buffers.iter().filter(|own| own.role == Role::Temporary)
        {
            let sizes = buffer.elements.symbols().into_iter().map(|symbol| (symbol, 8192)).collect();
            assert!(buffer.elements.evaluate(&sizes).unwrap() <= 2 * 8192 * WIDTH as i64, "{}", buffer.elements);
        }
    }
}
