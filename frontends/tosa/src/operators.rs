//! The names, codes and limits of operators.

use tosac_middle::DType;

/// In the order of their codes, from 1. Those after `CONST_SHAPE` came after version 1.0.
const NAMES: &str = "\
    ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D CLAMP ERF \
    SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT \
    LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP \
    FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY \
    REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER \
    RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE \
    MATMUL_T_BLOCK_SCALED CAST_FROM_BLOCK_SCALED CAST_TO_BLOCK_SCALED DIM CONCAT_SHAPE ADD_SHAPE SUB_SHAPE MUL_SHAPE \
    SLICE_SHAPE EXP2_SHAPE LOG2_CEIL_SHAPE LOG2_FLOOR_SHAPE MAX_SHAPE MIN_SHAPE MOD_SHAPE DIV_CEIL_SHAPE \
    DIV_FLOOR_SHAPE ASSERT_EQUAL_SHAPE CONV2D_BLOCK_SCALED MAX_POOL2D_ADAPTIVE AVG_POOL2D_ADAPTIVE \
    RESHAPE_BLOCK_SCALED ROW_GATHER_BLOCK_SCALED ROW_GATHER MATMUL_T ARGMIN";

pub fn name(code: u32) -> Option<&'static str> {
    NAMES.split(' ').nth((code as usize).checked_sub(1)?)
}

pub fn code(name: &str) -> Option<u8> {
    NAMES.split(' ').zip(1..).find_map(|(known, code)| (known == name).then_some(code))
}

/// The specification's limit on the extents of a resize.
pub const LARGEST_RESIZED: i64 = 16383;

/// The most elements that an integer average may take. Up to here the specification's reciprocal of 31 bits gives
/// the nearest integer, with ties away from zero.
pub fn most_averaged(dtype: DType) -> usize {
    if dtype.bits() == 8 { 1 << 21 } else { 1 << 14 }
}
