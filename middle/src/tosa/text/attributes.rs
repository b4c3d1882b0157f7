//! The name and the attributes of each operator, listed once for both printing and parsing.

use crate::text::{Parser, Text};
use crate::tosa::{Binary, Composite, Extension, Op, OpenAxis, Rescale, ResizeAxis, Unary, Window};
use crate::{Expr, Result, error};

/// `[scale_n, scale_d, offset, size]`.
impl Text for ResizeAxis {
    fn write(&self) -> String {
        [self.scale_n, self.scale_d, self.offset, self.size].write()
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        parser.read().map(|[scale_n, scale_d, offset, size]: [Expr; 4]| Self { scale_n, scale_d, offset, size })
    }
}

/// `[value, axis]: size`.
impl Text for OpenAxis {
    fn write(&self) -> String {
        format!("{}: {}", [self.value, self.axis].write(), self.size)
    }

    fn read(parser: &mut Parser) -> Result<Self> {
        let [value, axis] = parser.read()?;
        Ok(Self { value, axis, size: parser.after(":", Parser::read)? })
    }
}

pub(super) fn attribute<T: Text>(p: &mut Parser, name: &str) -> Result<T> {
    p.expect(name).and_then(|()| p.expect("=")).and_then(|()| p.read())
}

/// Each operator is spelled as both a pattern and an expression of its attributes.
macro_rules! operators {
    ($($name:literal($($attribute:ident),*) => [$($op:tt)*])*) => {
        impl Op {
            #[expect(unused_variables, reason = "the patterns bind the attributes")]
            pub fn name(&self) -> &'static str {
                match self {
                    Op::Unary(op) => op.name(),
                    Op::Binary(op) => op.name(),
                    Op::CondIf { .. } => "cond_if",
                    Op::WhileLoop { .. } => "while_loop",
                    $($($op)* => $name,)*
                }
            }
        }

        /// Each attribute's name and text.
        pub(super) fn attributes(op: &Op) -> Vec<(&'static str, String)> {
            match op {
                Op::CondIf { open, .. } | Op::WhileLoop { open, .. } if !open.is_empty() => vec![("open", open.write())],
                Op::Unary(_) | Op::Binary(_) | Op::CondIf { .. } | Op::WhileLoop { .. } => Vec::new(),
                $($($op)* => vec![$((stringify!($attribute), $attribute.write())),*],)*
            }
        }

        pub(super) fn is_operator(name: &str) -> bool {
            ["cond_if", "while_loop", $($name),*].contains(&name) || elementwise(name).is_some()
        }

        /// Reads the attributes of the operator with this name, unless it has regions.
        pub(super) fn read_operator(p: &mut Parser, name: &str) -> Result<Op> {
            match name {
                $($name => {
                    $(let $attribute = attribute(p, stringify!($attribute))?;)*
                    Ok($($op)*)
                })*
                _ => elementwise(name).ok_or_else(|| error!("{name} has regions")),
            }
        }
    };
}

fn elementwise(name: &str) -> Option<Op> {
    Unary::from_name(name).map(Op::Unary).or(Binary::from_name(name).map(Op::Binary))
}

operators! {
    "const"(value) => [Op::Const(value)]
    "select"() => [Op::Select]
    "clamp"(min, max) => [Op::Clamp { min, max }]
    "cast"(to) => [Op::Cast(to)]
    "bitcast"(to) => [Op::Bitcast(to)]
    "rescale"(multiplier, shift, rounding, output_zp, min, max, magnitude) =>
        [Op::Rescale(Rescale { multiplier, shift, rounding, output_zp, min, max, magnitude })]
    "table"() => [Op::Table]
    "matmul"() => [Op::MatMul]
    "conv2d"(pad, stride, dilation, groups) => [Op::Conv2d { window: Window { pad, stride, dilation }, groups }]
    "conv3d"(pad, stride, dilation, groups) => [Op::Conv3d { window: Window { pad, stride, dilation }, groups }]
    "depthwise_conv2d"(pad, stride, dilation) => [Op::DepthwiseConv2d { window: Window { pad, stride, dilation } }]
    "transpose_conv2d"(out_pad, stride, groups) => [Op::TransposeConv2d { out_pad, stride, groups }]
    "avg_pool2d"(kernel, pad, stride, dilation) => [Op::AvgPool2d { kernel, window: Window { pad, stride, dilation } }]
    "max_pool2d"(kernel, pad, stride, dilation) => [Op::MaxPool2d { kernel, window: Window { pad, stride, dilation } }]
    "resize"(mode, axes) => [Op::Resize { mode, axes }]
    "reduce"(op, axis) => [Op::Reduce { op, axis }]
    "argmax"(axis) => [Op::ArgMax { axis }]
    "reshape"(shape) => [Op::Reshape { shape }]
    "transpose"(perms) => [Op::Transpose { perms }]
    "slice"(start, size, step) => [Op::Slice { start, size, step }]
    "pad"(padding, value) => [Op::Pad { padding, value }]
    "concat"(axis) => [Op::Concat { axis }]
    "reverse"(axis) => [Op::Reverse { axis }]
    "tile"(multiples) => [Op::Tile { multiples }]
    "gather"() => [Op::Gather]
    "scatter"(combine) => [Op::Scatter { combine }]
    "sizes"(shape, elements) => [Op::Extension(Extension::Sizes { shape, elements })]
    "iota"(extent) => [Op::Extension(Extension::Iota { extent })]
    "scan"(op, axis) => [Op::Extension(Extension::Scan { op, axis })]
    "argsort"(axis, descending, count) => [Op::Extension(Extension::ArgSort { axis, descending, count })]
    "broadcast"(shape) => [Op::Extension(Extension::Broadcast { shape })]
    "read_size"(size) => [Op::Extension(Extension::ReadSize { size })]
    "name_size"(size, value) => [Op::Extension(Extension::NameSize { size, value })]
    "softmax"(axis) => [Op::Composite(Composite::Softmax { axis })]
    "layer_norm"(axes, epsilon) => [Op::Composite(Composite::LayerNorm { axes, epsilon })]
    "rms_norm"(axes, epsilon) => [Op::Composite(Composite::RmsNorm { axes, epsilon })]
    "gelu"(tanh) => [Op::Composite(Composite::Gelu { tanh })]
    "rotary"(interleaved) => [Op::Composite(Composite::Rotary { interleaved })]
    "scaled_product"(bits) => [Op::Composite(Composite::ScaledProduct { bits })]
    "suppression"(form, keeps_least, most) => [Op::Composite(Composite::Suppression { form, keeps_least, most })]
    "attention"(scale, mask, nan_rows) => [Op::Composite(Composite::Attention { scale, mask, nan_rows })]
}
