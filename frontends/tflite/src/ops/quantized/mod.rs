//! Operators on quantized tensors, each with the rounding of its reference kernel.
//!
//! The reference is TensorFlow Lite Micro, or LiteRT's reference kernels for what that does not run.

mod activation;
mod arithmetic;
mod conversion;
mod fixed_point;
mod format;
mod hybrid;
mod lstm;
mod products;
mod reduction;
mod resize;
mod samples;
mod scaling;
mod sigmoid;
mod softmax;
mod svdf;
mod term;

pub use format::port_format;
pub use hybrid::{HYBRID, dequantize_operands, has_hybrid_form};
pub use term::compute;

use super::Table;

pub const FAMILIES: &[Table] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    conversion::OPERATORS,
    lstm::OPERATORS,
    products::OPERATORS,
    reduction::OPERATORS,
    resize::OPERATORS,
    sigmoid::OPERATORS,
    softmax::OPERATORS,
    svdf::OPERATORS,
];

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
    "PAD",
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
    "SPACE_TO_BATCH_ND",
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
