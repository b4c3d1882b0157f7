//! Measures a file's messages before they are decoded, since two bytes of a file can become hundreds in memory.

use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};
use tosac_middle::limits::MAX_MESSAGE_BYTES;
use tosac_middle::{Result, ensure};

use crate::proto::*;

/// prost's own limit, and that of ONNX's libraries.
const MOST_NESTED_MESSAGES: usize = 100;

#[derive(Clone, Copy)]
pub enum Kind {
    Model,
    Graph,
    Function,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    /// Or that of a sequence.
    OptionalType,
    MapType,
    TensorType,
    Shape,
    /// Holds no list of messages or strings.
    Leaf,
}

impl Kind {
    /// What a field holds, and the bytes that each occurrence of it takes.
    fn field(self, number: u32) -> (Self, usize) {
        use Kind::*;
        match (self, number) {
            (Model, 7) | (Attribute, 6) => (Graph, size_of::<GraphProto>()),
            (Model, 14) => (Leaf, size_of::<crate::description::Entry>()),
            (Model, 25) => (Function, size_of::<FunctionProto>()),
            (Model, 8) | (Function, 9) => (Leaf, size_of::<OperatorSetIdProto>()),
            (Graph, 1) | (Function, 7) => (Node, size_of::<NodeProto>()),
            (Graph, 5) | (Attribute, 5) => (Tensor, size_of::<TensorProto>()),
            (Graph, 11..=13) => (ValueInfo, size_of::<ValueInfoProto>()),
            (Node, 5) | (Function, 11) => (Attribute, size_of::<AttributeProto>()),
            (Node, 1 | 2) | (Function, 4..=6) => (Leaf, size_of::<String>()),
            (Graph, 15) => (SparseTensor, size_of::<SparseTensorProto>()),
            (SparseTensor, 1 | 2) => (Tensor, 0),
            (Attribute, 9) | (Tensor, 6) => (Leaf, size_of::<Bytes>()),
            (Tensor, 13) => (Leaf, size_of::<StringStringEntryProto>()),
            (ValueInfo | MapType, 2) | (OptionalType, 1) => (Type, 0),
            (Type, 5) => (MapType, size_of::<OptionalTypeProto>()),
            (Type, 4 | 9) => (OptionalType, size_of::<OptionalTypeProto>()),
            (Type, 1) => (TensorType, 0),
            (TensorType, 2) => (Shape, 0),
            (Shape, 1) => (Leaf, size_of::<Dimension>()),
            _ => (Leaf, 0),
        }
    }
}

/// Damage is left for the decoder to report.
pub fn check_size(file: &[u8], kind: Kind) -> Result<()> {
    measure(file, kind, 0, &mut 0)
}

fn measure(mut message: &[u8], kind: Kind, depth: usize, total: &mut usize) -> Result<()> {
    ensure!(depth <= MOST_NESTED_MESSAGES, "the graphs nest deeper than protobuf's {MOST_NESTED_MESSAGES} messages");
    while let Some((number, content)) = next_field(&mut message) {
        let (inner, bytes) = kind.field(number);
        *total += bytes;
        ensure!(
            *total <= MAX_MESSAGE_BYTES,
            "the file's messages take over the limit of {} MiB",
            MAX_MESSAGE_BYTES >> 20
        );
        if !matches!(inner, Kind::Leaf) {
            measure(content, inner, depth + 1, total)?;
        }
    }
    Ok(())
}

/// A field's number, and its content if it has a length.
fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (number, wire_type) = decode_key(message).ok()?;
    if wire_type != WireType::LengthDelimited {
        return skip_field(wire_type, number, message, DecodeContext::default()).ok().map(|()| (number, &[][..]));
    }
    let length = prost::decode_length_delimiter(&mut *message).ok()?;
    Some((number, message.split_off(..length)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(number: u8, content: &[u8]) -> Vec<u8> {
        let mut bytes = vec![number << 3 | 2];
        prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
        [&bytes, content].concat()
    }

    #[test]
    fn empty_messages_cannot_fill_the_memory() {
        let model = |attributes| field(7, &field(1, &field(5, &[]).repeat(attributes)));
        let most = MAX_MESSAGE_BYTES / size_of::<AttributeProto>();
        assert!(check_size(&model(most / 2), Kind::Model).is_ok());
        assert!(check_size(&model(most), Kind::Model).unwrap_err().to_string().contains("512 MiB"));
    }

    #[test]
    fn deep_graphs_are_named_as_the_cause() {
        let graph = (0..40).fold(Vec::new(), |inner, _| field(1, &field(5, &field(6, &inner))));
        assert!(check_size(&field(7, &graph), Kind::Model).unwrap_err().to_string().contains("nest deeper"));
    }
}
