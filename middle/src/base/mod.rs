//! What every IR is made of: element types, scalars and tensors, symbolic sizes, errors and limits.

pub mod dtype;
pub mod error;
pub mod expr;
pub mod limits;
pub mod scalar;
pub mod tensor;
