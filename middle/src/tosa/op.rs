//! TOSA 1.0's operators, with its names and meanings, and the extensions that real models need.
//!
//! Shape operands and scalar operands of the specification are attributes here. Every operator takes any
//! element type of its kind, 64-bit and unsigned ones too. Float operators propagate NaN.

use super::{Graph, NanRows, ScoreStep};
use crate::scalar::ReduceOp;
use crate::{DType, Expr, Scalar, Symbol, Tensor, TensorType, named_enum};

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    Const(Tensor),
    Unary(Unary),
    /// The operands have one rank and one element type; an extent of 1 broadcasts.
    Binary(Binary),
    /// `(condition, if_true, if_false)`, which broadcast as for `Binary`.
    Select,
    Clamp {
        min: Scalar,
        max: Scalar,
    },
    /// Float to integer rounds to even and saturates, with NaN to 0. Integer to integer wraps.
    Cast(DType),
    /// An extension: the same bits, from a float of 32 or 64 bits to an integer of its width, or back.
    Bitcast(DType),

    /// Scales `i32` or `i64` elements in fixed point, and narrows them.
    Rescale(Rescale),
    /// `(x, table [K])`. An 8-bit `x` counts from its type's lowest value, in a table of 256 entries. As extensions
    /// the table has any type, and an `i32` is a position, which is clamped to the table.
    Table,

    /// `([N, H, C], [N, C, W], zero_point?) -> [N, H, W]`.
    ///
    /// Here and in the convolutions, integer factors may be narrower than the result, which has the type of the
    /// last operand. A zero point has rank 0, and is subtracted from each element of the second operand.
    MatMul,
    /// `(input [N, H, W, C], weights [OC, KH, KW, C / groups], bias [OC], zero_point?)`. Groups are an extension.
    Conv2d {
        window: Window,
        groups: usize,
    },
    /// `(input [N, D, H, W, C], weights [OC, KD, KH, KW, C / groups], bias [OC], zero_point?)`.
    Conv3d {
        window: Window,
        groups: usize,
    },
    /// `(input [N, H, W, C], weights [KH, KW, C, M], bias [C * M], zero_point?)`.
    DepthwiseConv2d {
        window: Window,
    },
    /// `(input [N, H, W, C], weights [OC, KH, KW, C / groups], bias [OC])`. An output extent is
    /// `(input - 1) * stride + kernel` plus both of its `out_pad`, which crop where they are negative.
    TransposeConv2d {
        out_pad: [[Expr; 2]; 2],
        stride: [usize; 2],
        groups: usize,
    },
    /// Over `[N, H, W, C]`. Divides by the number of taps inside the input. Integers round ties away from zero.
    AvgPool2d {
        kernel: [usize; 2],
        window: Window,
    },
    MaxPool2d {
        kernel: [usize; 2],
        window: Window,
    },
    /// Over `[N, H, W, C]`.
    Resize {
        mode: ResizeMode,
        axes: [ResizeAxis; 2],
    },

    /// `reduce_sum` and its kin; on booleans, `Min` is `reduce_all` and `Max` is `reduce_any`.
    /// The axis stays, with extent 1.
    Reduce {
        op: ReduceOp,
        axis: usize,
    },
    /// The first greatest element's position, as `i32`; a NaN is greatest. The axis is removed.
    ArgMax {
        axis: usize,
    },

    Reshape {
        shape: Vec<Expr>,
    },
    /// Axis `k` of the result is axis `perms[k]` of the input.
    Transpose {
        perms: Vec<usize>,
    },
    /// Steps other than 1 are an extension: position `i` reads `start + i * step`.
    Slice {
        start: Vec<Expr>,
        size: Vec<Expr>,
        step: Vec<i64>,
    },
    /// `padding` has a `[before, after]`, neither negative, for each axis.
    Pad {
        padding: Vec<[Expr; 2]>,
        value: Scalar,
    },
    Concat {
        axis: usize,
    },
    Reverse {
        axis: usize,
    },
    /// Also how a tensor is broadcast.
    Tile {
        multiples: Vec<Expr>,
    },
    /// `(values [N, K, C], indices [N, W]) -> [N, W, C]`. An index outside `0..K` is a run-time error.
    Gather,
    /// `(values [N, K, C], indices [N, W], updates [N, W, C]) -> [N, K, C]`, with indices as for `Gather`.
    /// As an extension indices may repeat: updates apply in order, and replace or `combine`.
    Scatter {
        combine: Option<ReduceOp>,
    },

    /// `(condition, operands...)`. The condition has one element; both regions take the operands and give
    /// results of the same types. As an extension they may differ along the `open` axes.
    CondIf {
        then_graph: Box<Graph>,
        else_graph: Box<Graph>,
        open: Vec<OpenAxis>,
    },
    /// Both regions take the operands. `condition` gives one boolean, and `body` their next values. As an extension
    /// the `open` axes may change from pass to pass.
    WhileLoop {
        condition: Box<Graph>,
        body: Box<Graph>,
        open: Vec<OpenAxis>,
    },

    Extension(Extension),
    Composite(Composite),
}

/// An axis of a result of control flow, and the fresh symbol that is its extent. In a loop the symbol is also the
/// extent of the regions' parameter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OpenAxis {
    pub value: usize,
    pub axis: usize,
    pub size: Symbol,
}

impl OpenAxis {
    /// Gives each axis that the types have its symbol.
    pub(super) fn apply(open: &[Self], types: &mut [TensorType]) {
        for &Self { value, axis, size } in open {
            if let Some(extent) = types.get_mut(value).and_then(|ty| ty.shape.get_mut(axis)) {
                *extent = size.into();
            }
        }
    }
}

/// Operators that TOSA lacks. The others are the extended attributes above, and those marked in
/// [`Unary`] and [`Binary`].
#[derive(Clone, Debug, PartialEq)]
pub enum Extension {
    /// Shape arithmetic as data: an `i64` tensor of static `shape` that holds these expressions.
    Sizes { shape: Vec<usize>, elements: Vec<Expr> },
    /// `0, 1, ..., extent - 1`, as `i32`.
    Iota { extent: Expr },
    /// An inclusive running reduction.
    Scan { op: ReduceOp, axis: usize },
    /// The first `count` of the `i32` positions that sort an axis. The sort is stable, and a NaN is greatest.
    ArgSort { axis: usize, descending: bool, count: Expr },
    /// Along each axis, the operand's extent is that of `shape`, or turns out to be 1.
    Broadcast { shape: Vec<Expr> },
    /// Gives `size`, a fresh symbol, the value of an integer of rank 0, which saturates at the ends of `i32` and
    /// then lies in the symbol's range. The result is empty.
    ReadSize { size: Symbol },
    /// Gives `size`, a fresh symbol, a value. One outside its range is a run-time error. The result is empty.
    NameSize { size: Symbol, value: Expr },
}

/// An operator that is kept whole so that a backend can recognise it. Its decomposition defines it.
#[derive(Clone, Debug, PartialEq)]
pub enum Composite {
    Softmax {
        axis: usize,
    },
    /// `(x - mean) / sqrt(variance + epsilon)` over `axes`, without a scale or a bias.
    LayerNorm {
        axes: Vec<usize>,
        epsilon: Scalar,
    },
    /// `x / sqrt(mean(x * x) + epsilon)` over `axes`.
    RmsNorm {
        axes: Vec<usize>,
        epsilon: Scalar,
    },
    /// Through the error function, or its approximation by `tanh`.
    Gelu {
        tanh: bool,
    },
    /// `(x [.., D], cos, sin)`: turns each pair of the last axis by an angle. A pair is `(i, i + D / 2)`, or
    /// `(2 * i, 2 * i + 1)` if `interleaved`. The tables have the rank of `x`, and broadcast to `[.., D / 2]`,
    /// or to `[.., D]` with an entry for each member of a pair.
    Rotary {
        interleaved: bool,
    },
    /// `(query [B, H, S, D], key [B, G, T, D], value [B, G, T, E], ...) -> [B, H, S, E]`, in `f32`:
    /// `softmax(mask((scale * query) . key)) . value`. Query head `h` uses key and value head `h / (H / G)`.
    /// The rest of the operands are those of the mask's steps, in order, and broadcast to `[B, H, S, T]`.
    /// For a processor, a key and a value from a cache may be `f16`.
    Attention {
        /// From -1 to 1.
        scale: Scalar,
        mask: Vec<ScoreStep>,
        nan_rows: NanRows,
    },
    /// `(left [M, B, L], its scales [M, B], right [N, B, _], its scales [N, B], its zero points) -> [M, N]`, in `f32`:
    /// the product of the numbers that the integers stand for. `left` is `i8` and `right` has unsigned codes of 2, 4 or
    /// 8 `bits`, packed in bytes with the lowest first; or both are `i16`, or both `f16`. The zero points are `i32`
    /// codes, `[N, B]` or `[1, 1]`. No block's sum may pass 32 bits.
    ScaledProduct {
        bits: usize,
    },
    /// `(boxes [B, N, 4], scores [B, C, N], least score [], greatest overlap []) -> [B, C, most]`: see
    /// [`super::ops::suppress`].
    Suppression {
        form: BoxForm,
        keeps_least: bool,
        most: Expr,
    },
}

named_enum! {
    /// What the four numbers of a box are. Each pair is `y` and `x`, or `x` and `y`.
    BoxForm {
        /// The least corner and the greatest. A box that has them the other way round is empty.
        Ordered = "ordered",
        /// Any two opposite corners.
        Corners = "corners",
        /// The centre and the size.
        Centred = "centred",
    }
}

named_enum! {
    Unary {
        Abs = "abs",
        BitwiseNot = "bitwise_not",
        Ceil = "ceil",
        Clz = "clz",
        Cos = "cos",
        Erf = "erf",
        Exp = "exp",
        Floor = "floor",
        Log = "log",
        LogicalNot = "logical_not",
        Negate = "negate",
        Reciprocal = "reciprocal",
        Rsqrt = "rsqrt",
        Sigmoid = "sigmoid",
        Sin = "sin",
        Tanh = "tanh",
        /// An extension.
        Sqrt = "sqrt",
        /// An extension: to the nearest whole number, with ties to even.
        Round = "round",
        /// This and the rest are extensions, with the meanings that C gives them.
        Exp2 = "exp2",
        Expm1 = "expm1",
        Log1p = "log1p",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Sinh = "sinh",
        Cosh = "cosh",
        Asinh = "asinh",
        Acosh = "acosh",
        Atanh = "atanh",
        /// `log(1 + exp(x))`.
        Softplus = "softplus",
    }
}

named_enum! {
    Binary {
        Add = "add",
        ArithmeticRightShift = "arithmetic_right_shift",
        BitwiseAnd = "bitwise_and",
        BitwiseOr = "bitwise_or",
        BitwiseXor = "bitwise_xor",
        Equal = "equal",
        Greater = "greater",
        GreaterEqual = "greater_equal",
        /// Truncates and wraps. Dividing by 0 gives 0.
        IntDiv = "intdiv",
        LogicalAnd = "logical_and",
        /// For all three shifts, an amount outside the type's width shifts every bit out.
        LogicalLeftShift = "logical_left_shift",
        LogicalOr = "logical_or",
        LogicalRightShift = "logical_right_shift",
        LogicalXor = "logical_xor",
        Maximum = "maximum",
        Minimum = "minimum",
        Mul = "mul",
        /// The specification's `mul` with a shift of 31: `(a * b + 2^30) >> 31`, on `i32`. One factor is not the lowest.
        MulQ31 = "mul_q31",
        /// Floats only. As an extension, the base may be negative.
        Pow = "pow",
        Sub = "sub",
        /// An extension: float division.
        Divide = "divide",
        /// An extension: C's `atan2(y, x)`.
        Atan2 = "atan2",
        /// An extension: C's `fmod`, the exact remainder of a float division.
        Fmod = "fmod",
    }
}

/// `x * multiplier / 2^shift`, rounded and wrapped to `i32`, plus `output_zp`, and clamped to `min..=max`,
/// whose type is the result's.
#[derive(Clone, Debug, PartialEq)]
pub struct Rescale {
    /// One `i32`, or one for each position of the last axis.
    pub multiplier: Vec<i64>,
    /// From 1 to 62, for each multiplier.
    pub shift: Vec<i64>,
    pub rounding: RescaleRounding,
    pub output_zp: i64,
    pub min: Scalar,
    pub max: Scalar,
    /// A promise that no element is further from zero, which lets a lowering leave out guards against overflow.
    pub magnitude: i64,
}

named_enum! {
    RescaleRounding {
        /// Once, with ties upwards.
        Single = "single",
        /// TensorFlow Lite's, on `i32`: a shift under 31 first doubles `x`, which wraps. The product is rounded to
        /// 31 bits less with ties upwards, and the rest of the shift rounds ties away from zero.
        Double = "double",
    }
}

/// How a window moves along each spatial axis. Output extents round down, and pools may be dilated.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// `[before, after]`, neither negative.
    pub pad: Vec<[Expr; 2]>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
}

named_enum! {
    ResizeMode {
        /// Ties go to the higher position.
        NearestNeighbor = "nearest_neighbor",
        Bilinear = "bilinear",
    }
}

/// Output position `o` samples the input at `(o * scale_d + offset) / scale_n`, clamped to its edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResizeAxis {
    pub scale_n: Expr,
    pub scale_d: Expr,
    pub offset: Expr,
    /// The output's extent, which the specification derives from a border.
    pub size: Expr,
}

impl From<ReduceOp> for Binary {
    fn from(op: ReduceOp) -> Self {
        match op {
            ReduceOp::Sum => Self::Add,
            ReduceOp::Product => Self::Mul,
            ReduceOp::Min => Self::Minimum,
            ReduceOp::Max => Self::Maximum,
        }
    }
}
