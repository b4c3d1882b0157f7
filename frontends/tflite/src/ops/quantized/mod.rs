//! Operators on quantized tensors, each with the rounding of its reference kernel.
//!
//! The reference is TensorFlow Lite Micro, or LiteRT's reference kernels for what that does not run. Whether a
//! ratio of scales is worked out in `f32` or in `f64` is part of a kernel's arithmetic.

mod arithmetic;
mod fixed_point;
mod format;
mod products;
mod reduction;
mod softmax;
mod term;

use super::Table;

pub const FAMILIES: &[Table] = &[arithmetic::OPERATORS, products::OPERATORS, reduction::OPERATORS, softmax::OPERATORS];

/// Operators that treat quantized elements as plain integers.
pub const IGNORE_SCALES: &[&str] = &[
    "ARG_MAX",
    "ARG_MIN",
    "ASSIGN_VARIABLE",
    "BATCH_TO_SPACE_ND",
    "BROADCAST_TO",
    "CAST",
    "DENSIFY",
    "DEPTH_TO_SPACE",
    "DYNAMIC_UPDATE_SLICE",
    "EXPAND_DIMS",
    "FILL",
    "GATHER",
    "GATHER_ND",
    "IF",
    "MAXIMUM",
    "MINIMUM",
    "MIRROR_PAD",
    "PACK",
    "PADV2",
    "RANK",
    "READ_VARIABLE",
    "REDUCE_MAX",
    "REDUCE_MIN",
    "RESHAPE",
    "RESIZE_NEAREST_NEIGHBOR",
    "REVERSE_SEQUENCE",
    "REVERSE_V2",
    "SELECT",
    "SELECT_V2",
    "SHAPE",
    "SLICE",
    "SPACE_TO_DEPTH",
    "SPLIT",
    "SPLIT_V",
    "SQUEEZE",
    "STABLEHLO_COMPOSITE",
    "STRIDED_SLICE",
    "TILE",
    "TOPK_V2",
    "TRANSPOSE",
    "UNPACK",
    "WHILE",
    "ZEROS_LIKE",
];
