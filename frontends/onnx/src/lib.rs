//! Imports ONNX models into TOSA.

mod file;
mod proto;
mod reference;
mod tensor;

pub use reference::reference;
pub use tensor::{read_tensor, write_tensor};
