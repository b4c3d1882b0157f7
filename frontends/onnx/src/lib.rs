//! Imports ONNX models into TOSA.

mod cut;
mod declaration;
mod graph;
mod model;
mod narrow;
mod node;
mod ops;
mod outline;
mod proto;
mod quantized;
mod survey;
mod tensor;
#[cfg(test)]
mod tests;
mod wire;

pub use cut::Cuts;
pub use declaration::declaration;
pub use graph::obstacles;
pub use model::import;
pub use outline::outline;
pub use tensor::{is_our_tensor, parse_tensor, read_tensor, write_tensor};
