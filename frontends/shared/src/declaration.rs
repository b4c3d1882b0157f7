//! What a model file says of its inputs and outputs, before any node is imported.

use std::collections::BTreeMap;

use tosac_middle::tosa::{DeclaredInput, PortMetadata, PortQuantization};

#[derive(Clone, Debug, Default)]
pub struct Declaration {
    pub inputs: Vec<DeclaredInput>,
    /// By the name of an input or an output, as is `metadata`.
    pub quantization: BTreeMap<String, PortQuantization>,
    pub metadata: BTreeMap<String, PortMetadata>,
}
