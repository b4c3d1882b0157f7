//! What the cost models know of a core. All is in cycles.

use serde::{Deserialize, Serialize};
use tosac_middle::DType;
use tosac_middle::kernel::DotOp;

/// Those of the built-in processors are in `costs.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Costs {
    /// A vector operation other than a multiply, such as a load.
    pub operation: f64,
    /// From one multiply-add to the next on the same sum.
    pub multiply_latency: f64,
    /// What one step along the depth adds to a tile's bottleneck, and what each load in it adds.
    pub step: f64,
    pub step_load: f64,
    /// Starting and finishing a tile, and each row that needs a pointer of its own.
    pub tile: f64,
    pub row_pointer: f64,
    /// Streaming a vector from the second cache, a byte from the third, and a vector from memory.
    pub l2_vector: f64,
    pub l3_byte: f64,
    pub memory_vector: f64,
    /// Writing a vector and reading it again: in the second cache, and beyond it.
    pub near_vector: f64,
    pub far_vector: f64,
    /// An element of a contraction's operand or result that must change its layout.
    pub transposed_element: f64,
    /// A lane that is loaded or stored by itself.
    pub scattered_element: f64,
    /// Summing the lanes of a vector.
    pub lane_sum: f64,
    /// Transforming a vector, and reading a byte again that has left the second cache.
    pub winograd_vector: f64,
    pub winograd_byte: f64,
    /// What threads lose by meeting between two kernels, and by being woken.
    pub barrier: f64,
    pub waking: f64,
}

/// An instruction, or a short sequence, that adds the product of two small matrices to sums.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Multiply {
    pub left: DType,
    pub right: DType,
    /// The narrowest type that a sum of products passes through.
    pub sums: DType,
    /// Rows, columns and depth.
    pub shape: [usize; 3],
    /// From the start of one to that of the next.
    pub cycles: f64,
}

impl Multiply {
    /// What it is in a kernel, unless that is a plain multiply-add.
    pub fn dot(&self) -> Option<DotOp> {
        match (self.left, self.sums) {
            _ if self.shape == [2, 2, 8] => Some(DotOp::I8Square),
            (DType::I16, _) => Some(DotOp::I16),
            (DType::F16, _) => Some(DotOp::F16),
            (DType::I8, DType::I16) => Some(DotOp::I8Short),
            (DType::U8, DType::I16) => Some(DotOp::U8Short),
            (DType::I8, _) => Some(DotOp::I8),
            (DType::U8, _) => Some(DotOp::U8),
            _ => None,
        }
    }
}
