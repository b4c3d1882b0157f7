//! Imports ONNX models into TOSA.

mod cut;
mod declaration;
mod description;
mod graph;
mod labels;
mod model;
mod narrow;
mod node;
mod ops;
mod order;
mod outline;
mod proto;
mod quantized;
mod survey;
mod tensor;
#[cfg(test)]
mod tests;
mod upgrade;
mod wire;

pub use cut::Cuts;
pub use description::describe;
pub use model::import;
pub use tensor::{is_our_tensor, parse_tensor, read_tensor, write_tensor};
use tosac_frontend::Frontend;

pub const FRONTEND: Frontend = Frontend {
    name: "onnx",
    import,
    declaration: |path, _| declaration::declaration(path),
    outline: |path, _| outline::outline(path),
    obstacles: graph::obstacles,
};
