//! The attributes of each operator, listed once for both printing and parsing.

use crate::scalar::ReduceOp;
use crate::text::{Parser, Text};
use crate::tosa::{Binary, Composite, Extension, NanRows, Op, Rescale, RescaleRounding};
use crate::tosa::{ResizeAxis, ResizeMode, Unary, Window};
use crate::{DType, Expr, Result, Scalar, Symbol, Tensor};

pub(super) trait Attribute {
    fn show(&self) -> String;
    fn assign(&mut self, parser: &mut Parser) -> Result<()>;
}

impl<T: Text> Attribute for T {
    fn show(&self) -> String {
        self.write()
    }

    fn assign(&mut self, parser: &mut Parser) -> Result<()> {
        parser.read().map(|value| *self = value)
    }
}

/// `[scale_n, scale_d, offset, size]`.
impl Text for ResizeAxis {
    fn write(&self) -> String {
        [self.scale_n, self.scale_d, self.offset, self.size].write()
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        parser.read().map(|[scale_n, scale_d, offset, size]: [Expr; 4]| Self { scale_n, scale_d, offset, size })
    }
}

macro_rules! named {
    ($($name:ident),*) => { vec![$((stringify!($name), $name as &mut dyn Attribute)),*] };
}

pub(super) fn attributes(op: &mut Op) -> Vec<(&'static str, &mut dyn Attribute)> {
    match op {
        Op::Unary(_) | Op::Binary(_) | Op::Select | Op::Table | Op::MatMul | Op::Gather => Vec::new(),
        Op::CondIf { .. } | Op::WhileLoop { .. } => Vec::new(),
        Op::Const(value) => named![value],
        Op::Clamp { min, max } => named![min, max],
        Op::Cast(to) | Op::Bitcast(to) => named![to],
        Op::Rescale(Rescale { multiplier, shift, rounding, output_zp, min, max, magnitude }) => {
            named![multiplier, shift, rounding, output_zp, min, max, magnitude]
        }
        Op::Conv2d { window: Window { pad, stride, dilation }, groups }
        | Op::Conv3d { window: Window { pad, stride, dilation }, groups } => named![pad, stride, dilation, groups],
        Op::DepthwiseConv2d { window: Window { pad, stride, dilation } } => named![pad, stride, dilation],
        Op::TransposeConv2d { out_pad, stride, groups } => named![out_pad, stride, groups],
        Op::AvgPool2d { kernel, window: Window { pad, stride, dilation } }
        | Op::MaxPool2d { kernel, window: Window { pad, stride, dilation } } => named![kernel, pad, stride, dilation],
        Op::Resize { mode, axes } => named![mode, axes],
        Op::Reduce { op, axis } | Op::Extension(Extension::Scan { op, axis }) => named![op, axis],
        Op::ArgMax { axis } | Op::Concat { axis } | Op::Reverse { axis } => named![axis],
        Op::Reshape { shape } => named![shape],
        Op::Transpose { perms } => named![perms],
        Op::Slice { start, size, step } => named![start, size, step],
        Op::Pad { padding, value } => named![padding, value],
        Op::Tile { multiples } => named![multiples],
        Op::Scatter { combine } => named![combine],
        Op::Extension(Extension::Sizes { shape, elements }) => named![shape, elements],
        Op::Extension(Extension::Iota { extent }) => named![extent],
        Op::Extension(Extension::ArgSort { axis, descending }) => named![axis, descending],
        Op::Extension(Extension::Truncate { axis, size }) => named![axis, size],
        Op::Composite(Composite::Softmax { axis }) => named![axis],
        Op::Composite(Composite::LayerNorm { axes, epsilon } | Composite::RmsNorm { axes, epsilon }) => {
            named![axes, epsilon]
        }
        Op::Composite(Composite::Gelu { tanh }) => named![tanh],
        Op::Composite(Composite::Rotary { interleaved }) => named![interleaved],
        Op::Composite(Composite::Attention { scale, mask, nan_rows }) => named![scale, mask, nan_rows],
    }
}

/// The operator with this name, whose attributes and regions are still to be assigned.
pub(super) fn blank(name: &str) -> Option<Op> {
    let (axis, groups, op, zero) = (0, 1, ReduceOp::Sum, Scalar::from(0));
    let window = || Window { pad: Vec::new(), stride: Vec::new(), dilation: Vec::new() };
    let resized = ResizeAxis { scale_n: Expr::ONE, scale_d: Expr::ONE, offset: Expr::ZERO, size: Expr::ZERO };
    let others = || {
        [
            Op::Const(Tensor::scalar(zero)),
            Op::Select,
            Op::Clamp { min: zero, max: zero },
            Op::Cast(DType::I32),
            Op::Bitcast(DType::I32),
            Op::Rescale(Rescale {
                multiplier: Vec::new(),
                shift: Vec::new(),
                rounding: RescaleRounding::Single,
                output_zp: 0,
                min: zero,
                max: zero,
                magnitude: i64::MAX,
            }),
            Op::Table,
            Op::MatMul,
            Op::Conv2d { window: window(), groups },
            Op::Conv3d { window: window(), groups },
            Op::DepthwiseConv2d { window: window() },
            Op::TransposeConv2d { out_pad: [[Expr::ZERO; 2]; 2], stride: [1; 2], groups },
            Op::AvgPool2d { kernel: [1; 2], window: window() },
            Op::MaxPool2d { kernel: [1; 2], window: window() },
            Op::Resize { mode: ResizeMode::Bilinear, axes: [resized; 2] },
            Op::Reduce { op, axis },
            Op::ArgMax { axis },
            Op::Reshape { shape: Vec::new() },
            Op::Transpose { perms: Vec::new() },
            Op::Slice { start: Vec::new(), size: Vec::new(), step: Vec::new() },
            Op::Pad { padding: Vec::new(), value: zero },
            Op::Concat { axis },
            Op::Reverse { axis },
            Op::Tile { multiples: Vec::new() },
            Op::Gather,
            Op::Scatter { combine: None },
            Op::CondIf { then_graph: Box::default(), else_graph: Box::default() },
            Op::WhileLoop { condition: Box::default(), body: Box::default() },
            Op::Extension(Extension::Sizes { shape: Vec::new(), elements: Vec::new() }),
            Op::Extension(Extension::Iota { extent: Expr::ZERO }),
            Op::Extension(Extension::Scan { op, axis }),
            Op::Extension(Extension::ArgSort { axis, descending: false }),
            Op::Extension(Extension::Truncate { axis, size: Symbol::new("", 0, None) }),
            Op::Composite(Composite::Softmax { axis }),
            Op::Composite(Composite::LayerNorm { axes: Vec::new(), epsilon: zero }),
            Op::Composite(Composite::RmsNorm { axes: Vec::new(), epsilon: zero }),
            Op::Composite(Composite::Gelu { tanh: false }),
            Op::Composite(Composite::Rotary { interleaved: false }),
            Op::Composite(Composite::Attention { scale: zero, mask: Vec::new(), nan_rows: NanRows::Keep }),
        ]
    };
    let elementwise = Unary::from_name(name).map(Op::Unary).or(Binary::from_name(name).map(Op::Binary));
    elementwise.or_else(|| others().into_iter().find(|op| op.name() == name))
}
