//! What every IR is made of: scalars and tensors, symbolic sizes, and limits.

pub mod expr;
pub mod limits;
pub mod scalar;
pub mod tensor;
