//! Single operators with random shapes and attributes.

use rand::Rng;
use tosac::{DType, Tensor};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::ops;
use tosac_middle::tosa::*;
use tosac_middle::{Expr, Scalar};

use super::generator::{Generator, check_pieces};

const INTEGERS: [DType; 6] = [DType::I8, DType::U8, DType::I16, DType::I32, DType::U32, DType::I64];

fn extents(shape: &[usize]) -> Vec<Expr> {
    shape.iter().map(|&extent| extent.into()).collect()
}

fn padding(g: &mut Generator, axes: usize, most: usize) -> Vec<[Expr; 2]> {
    (0..axes).map(|_| [g.number(0..=most).into(), g.number(0..=most).into()]).collect()
}

/// An input of this shape, or of one that broadcasts to it.
fn broadcast_input(g: &mut Generator, dtype: DType, shape: &[usize]) -> Value {
    let shape: Vec<usize> = shape.iter().map(|&extent| g.pick(&[1, extent, extent])).collect();
    g.input(dtype, &shape)
}

#[test]
fn unary_operators() {
    check_pieces(Unary::ALL.len(), |g, position| {
        let (op, (shape, _)) = (Unary::ALL[position], g.shape_and_axis());
        let dtype = match op {
            Unary::LogicalNot => DType::Bool,
            Unary::BitwiseNot => g.pick(&INTEGERS),
            Unary::Clz => DType::I32,
            Unary::Abs | Unary::Negate => g.pick(&[DType::F32, DType::I8, DType::I32, DType::I64]),
            _ => DType::F32,
        };
        let x = g.input(dtype, &shape);
        g.b.unary(op, x)
    });
}

#[test]
fn binary_operators() {
    use Binary::*;
    check_pieces(2 * Binary::ALL.len(), |g, position| {
        let (op, (shape, _)) = (Binary::ALL[position / 2], g.shape_and_axis());
        let dtype = match op {
            LogicalAnd | LogicalOr | LogicalXor => DType::Bool,
            Pow | Divide | Atan2 | Fmod => DType::F32,
            MulQ31 => DType::I32,
            Add | Sub | Mul | Maximum | Minimum | Equal | Greater | GreaterEqual if position % 2 == 0 => DType::F32,
            _ => g.pick(&INTEGERS),
        };
        let (a, b) = (broadcast_input(g, dtype, &shape), broadcast_input(g, dtype, &shape));
        g.b.binary(op, a, b)
    });
}

#[test]
fn an_unsigned_integer_has_no_sign_to_shift_in() {
    let module = crate::support::module(["u8: 3", "u8: 3"], |b, [x, amount]| {
        Ok(vec![b.binary(Binary::ArithmeticRightShift, x, amount)?])
    });
    let [x, amount, shifted] =
        [[200u8; 3], [1, 7, 9], [100, 1, 0]].map(|own| tosac::Tensor::from_vec(vec![3], own.into()).unwrap());
    for compiler in crate::support::compilers() {
        let outputs = compiler.prepare(module.clone()).unwrap().run(&[x.clone(), amount.clone()]).unwrap();
        assert_eq!(outputs[0], shifted);
    }
}

#[test]
fn casts_selects_and_clamps() {
    let types = [&INTEGERS[..], &[DType::F32, DType::F32, DType::Bool]].concat();
    check_pieces(24, |g, position| {
        let (dtype, (shape, _)) = (g.pick(&types), g.shape_and_axis());
        let (x, to) = (g.input(dtype, &shape), g.pick(&types));
        match position % 4 {
            0 => {
                let (condition, other) = (broadcast_input(g, DType::Bool, &shape), broadcast_input(g, dtype, &shape));
                g.b.select(condition, x, other)
            }
            1 if dtype != DType::Bool => g.b.clamp(x, -1.0, 50.0),
            _ if dtype.is_float() => g.b.binary_scalar(Binary::Mul, x, 128.0).and_then(|x| g.b.cast(x, to)),
            _ => g.b.cast(x, to),
        }
    });
}

#[test]
fn matrix_products() {
    check_pieces(8, |g, _| {
        let (batch, rows, depth, columns) = (g.number(1..=3), g.width(), g.width() * g.pick(&[1, 1, 5]), g.width());
        let (a, is_turned) = (g.input(DType::F32, &[batch, rows, depth]), g.coin());
        let shape =
            [g.pick(&[1, batch]), if is_turned { columns } else { depth }, if is_turned { depth } else { columns }];
        let b = g.weights(&shape);
        let b = g.b.move_axis(b, 1, 1 + usize::from(is_turned))?;
        ops::matmul(&mut g.b, a, b)
    });
}

#[test]
fn convolutions() {
    check_pieces(12, |g, position| {
        let spatial = g.pick(&[1, 2, 2, 2, 3]);
        let (groups, inputs, outputs) = match position % 3 {
            0 => (1, g.width(), g.width()),
            1 => (g.width(), 1, g.pick(&[1, 1, 2])),
            _ => (g.number(1..=3), g.number(1..=9), g.number(1..=9)),
        };
        let x_shape = [g.numbers(1, 1..=2), g.numbers(spatial, 5..=14 - 2 * spatial), vec![groups * inputs]].concat();
        let weight_shape = [vec![groups * outputs], g.numbers(spatial, 1..=3), vec![inputs]].concat();
        let (x, weights, bias) =
            (g.input(DType::F32, &x_shape), g.weights(&weight_shape), g.weights(&weight_shape[..1]));
        let explicit = Padding::Explicit(padding(g, spatial, 2));
        let padding = g.pick(&[explicit, Padding::SameUpper, Padding::SameLower, Padding::Valid]);
        let how =
            Convolution { padding, stride: g.numbers(spatial, 1..=2), dilation: g.numbers(spatial, 1..=2), groups };
        match position % 4 {
            3 => ops::transposed_convolution(&mut g.b, x, weights, Some(bias), &how),
            _ => ops::convolution(&mut g.b, x, weights, Some(bias), &how),
        }
    });
}

#[test]
fn pools_and_resizing() {
    check_pieces(12, |g, position| {
        let shape = [g.number(1..=2), g.number(5..=9), g.number(5..=9), g.width()];
        let (x, kernel) = (g.input(DType::F32, &shape), [g.number(2..=3), g.number(2..=3)]);
        let window = Window { pad: padding(g, 2, 1), stride: g.numbers(2, 1..=3), dilation: g.numbers(2, 1..=2) };
        let axes = [(); 2].map(|()| {
            let [scale_n, scale_d, size] = [g.number(1..=6), g.number(1..=4), g.number(1..=15)].map(Expr::from);
            ResizeAxis { scale_n, scale_d, offset: g.rng.random_range(-3..3).into(), size }
        });
        let op = match position % 4 {
            0 => Op::AvgPool2d { kernel, window },
            1 => Op::MaxPool2d { kernel, window },
            kind => Op::Resize { mode: ResizeMode::ALL[kind - 2], axes },
        };
        g.b.op(op, &[x])
    });
}

#[test]
fn operators_along_an_axis() {
    check_pieces(28, |g, position| {
        let ((shape, axis), op, flag) = (g.shape_and_axis(), g.pick(ReduceOp::ALL), g.coin());
        let dtype =
            if position % 7 < 5 { g.pick(&[DType::F32, DType::F32, DType::I32, DType::I8]) } else { DType::F32 };
        let (x, other) = (g.input(dtype, &shape), g.number(0..=shape.len() - 1));
        match position % 7 {
            0 => g.b.reduce(op, x, &[axis], flag),
            1 => g.b.reduce(op, x, &[axis, other], flag),
            2 => ops::arg_max(&mut g.b, x, axis, flag),
            3 => g.b.op(Op::Extension(Extension::Scan { op, axis }), &[x]),
            4 => g.b.op(Op::Extension(Extension::ArgSort { axis, descending: flag, count: g.b.dim(x, axis) }), &[x]),
            5 => ops::softmax(&mut g.b, x, axis),
            _ => ops::layer_norm(&mut g.b, x, &[axis], 1e-2),
        }
    });
}

#[test]
fn operators_that_move_elements() {
    check_pieces(24, |g, position| {
        let ((mut shape, axis), dtype) = (g.shape_and_axis(), g.pick(&[DType::F32, DType::F32, DType::I64, DType::U8]));
        let (x, rank) = (g.input(dtype, &shape), shape.len());
        let (perms, padding, multiples) = (g.permutation(rank), padding(g, rank, 2), extents(&g.numbers(rank, 1..=2)));
        let (start, step) = (g.rng.random_range(-6..6), g.pick(&[-3, -1, 1, 2]));
        match position % 6 {
            0 => g.b.transpose(x, &perms).and_then(|turned| g.b.reshape(turned, &extents(&shape))),
            1 => g.b.pad(x, &padding, Scalar::from_i64(dtype, 7)),
            2 => g.b.tile(x, &multiples),
            3 => g.b.reverse(x, axis),
            4 => ops::strided_slice(&mut g.b, x, axis, Some(start.into()), None, step),
            _ => {
                let mut parts = vec![x];
                for _ in 0..g.number(1..=4) {
                    shape[axis] = g.width();
                    parts.push(g.input(dtype, &shape));
                }
                g.b.concat(&parts, axis)
            }
        }
    });
}

#[test]
fn gathers_and_scatters() {
    check_pieces(12, |g, position| {
        let (shape, axis) = g.shape_and_axis();
        let mut picks = if position % 3 == 0 { g.numbers(2, 1..=4) } else { shape.clone() };
        if position % 3 != 0 {
            picks[axis] = g.width();
        }
        let reach = shape[axis] as i64;
        let indices = (0..picks.iter().product()).map(|_: usize| g.rng.random_range(-reach..reach)).collect();
        let (x, indices) = (g.input(DType::F32, &shape), g.given(Tensor::from_vec::<i64>(picks.clone(), indices)?));
        match position % 3 {
            0 => ops::gather(&mut g.b, x, indices, axis, 0),
            1 => ops::gather_elements(&mut g.b, x, indices, axis),
            _ => {
                let (updates, combine) =
                    (g.input(DType::F32, &picks), g.pick(&[None, Some(ReduceOp::Sum), Some(ReduceOp::Max)]));
                ops::scatter_elements(&mut g.b, x, indices, updates, axis, combine)
            }
        }
    });
}

#[test]
fn attention_and_rotary_embedding() {
    check_pieces(4, |g, position| {
        let (batch, groups, queries, keys, depth) = (g.number(1..=2), g.number(1..=2), g.width(), g.width(), g.width());
        let (heads, outputs) = (groups * g.number(1..=3), g.width());
        let query = g.input(DType::F32, &[batch, heads, queries, 2 * depth]);
        let key = g.input(DType::F32, &[batch, groups, keys, 2 * depth]);
        let value = g.input(DType::F32, &[batch, groups, keys, outputs]);
        let [cos, sin] = [(); 2].map(|()| g.input(DType::F32, &[queries, depth]));
        let query = ops::rotary(&mut g.b, query, cos, sin, position % 2 == 0)?;
        let hidden = broadcast_input(g, DType::Bool, &[batch, heads, queries, keys]);
        let (lowest, bias) = (g.b.scalar(f32::NEG_INFINITY), g.input(DType::F32, &[keys]));
        let mask = [(ScoreStep::Add, vec![bias]), (ScoreStep::Hide, vec![hidden, lowest])];
        let nan_rows = NanRows::ALL[position.saturating_sub(1)];
        ops::attention(&mut g.b, [query, key, value], 0.2, if position > 0 { &mask } else { &[] }, nan_rows)
    });
}
