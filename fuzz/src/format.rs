//! What the mutator knows of each model format.

use std::path::Path;

use crate::tree::Holds::{Child, Children, Data, Numbers, Options, Text, Texts};
use crate::tree::Width::{Long, Varint, Word};
use crate::tree::{Class, Field, Message, Schema, Value, Width};
use crate::{flatbuffer, protobuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Onnx,
    /// A file that holds one ONNX tensor.
    OnnxTensor,
    Tflite,
    Tosa,
}

#[rustfmt::skip]
const ONNX: Schema = &[
    ("model", 7, Child("graph")), ("model", 8, Child("opset")), ("model", 25, Child("function")),
    ("graph", 1, Child("node")), ("graph", 5, Child("tensor")), ("graph", 11, Child("port")),
    ("graph", 12, Child("port")),
    ("function", 7, Child("node")), ("function", 9, Child("opset")), ("function", 11, Child("attribute")),
    ("node", 5, Child("attribute")),
    ("attribute", 5, Child("tensor")), ("attribute", 6, Child("graph")), ("attribute", 7, Numbers(Word)),
    ("attribute", 8, Numbers(Varint)),
    ("tensor", 1, Numbers(Varint)), ("tensor", 4, Data), ("tensor", 5, Numbers(Varint)),
    ("tensor", 7, Numbers(Varint)), ("tensor", 9, Data), ("tensor", 13, Child("entry")),
    ("port", 2, Child("type")), ("type", 1, Child("tensor type")), ("tensor type", 2, Child("shape")),
    ("shape", 1, Child("dimension")),
];

#[rustfmt::skip]
const TFLITE: Schema = &[
    ("model", 1, Children("code")), ("model", 2, Children("graph")), ("model", 3, Text),
    ("model", 4, Children("buffer")), ("model", 5, Numbers(Word)), ("model", 6, Children("named")),
    ("model", 7, Children("signature")), ("model", 8, Children("named")), ("model", 9, Children("external")),
    ("named", 0, Text), ("external", 4, Text), ("code", 1, Text), ("buffer", 0, Data),
    ("signature", 0, Children("named")), ("signature", 1, Children("named")), ("signature", 2, Text),
    ("graph", 0, Children("tensor")), ("graph", 1, Numbers(Word)), ("graph", 2, Numbers(Word)),
    ("graph", 3, Children("node")), ("graph", 4, Text),
    ("tensor", 0, Numbers(Word)), ("tensor", 3, Text), ("tensor", 4, Child("quantization")),
    ("tensor", 6, Child("sparsity")), ("tensor", 7, Numbers(Word)),
    ("quantization", 0, Numbers(Word)), ("quantization", 1, Numbers(Word)), ("quantization", 2, Numbers(Word)),
    ("quantization", 3, Numbers(Long)),
    ("sparsity", 0, Numbers(Word)), ("sparsity", 1, Numbers(Word)), ("sparsity", 2, Children("level")),
    ("level", 3, Options(Word)), ("level", 5, Options(Word)),
    ("node", 1, Numbers(Word)), ("node", 2, Numbers(Word)), ("node", 4, Options(Word)), ("node", 5, Data),
    ("node", 8, Numbers(Word)), ("node", 12, Options(Long)),
];

#[rustfmt::skip]
const TOSA: Schema = &[
    ("model", 0, Child("version")), ("model", 1, Children("region")),
    ("region", 0, Text), ("region", 1, Children("graph")),
    ("graph", 0, Text), ("graph", 1, Children("node")), ("graph", 2, Children("tensor")), ("graph", 3, Texts),
    ("graph", 4, Texts), ("graph", 5, Children("shape")),
    ("tensor", 0, Text), ("tensor", 1, Numbers(Word)), ("tensor", 3, Data), ("tensor", 6, Text),
    ("shape", 0, Text), ("shape", 2, Data),
    ("node", 2, Options(Word)), ("node", 3, Texts), ("node", 4, Texts),
];

/// Fields whose changes most often get past the first checks: sizes, attributes, constants, types and operators.
#[rustfmt::skip]
const ONNX_SETTINGS: &[Class] = &[
    ("dimension", 1), ("shape", 1), ("tensor", 1), ("tensor", 9), ("tensor", 7), ("tensor", 4), ("tensor type", 1),
    ("attribute", 2), ("attribute", 3), ("attribute", 8), ("attribute", 7), ("node", 4), ("node", 5),
];
#[rustfmt::skip]
const TFLITE_SETTINGS: &[Class] = &[
    ("tensor", 0), ("tensor", 1), ("buffer", 0), ("quantization", 2), ("quantization", 3), ("model", 1), ("node", 5),
];
const TOSA_SETTINGS: &[Class] = &[("tensor", 1), ("tensor", 2), ("tensor", 3), ("shape", 2), ("node", 0)];

/// A tensor with more bytes keeps the data that it has.
const LARGEST_FITTED: i64 = 1 << 18;

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "onnx" => Some(Self::Onnx),
            "pb" => Some(Self::OnnxTensor),
            "tflite" => Some(Self::Tflite),
            "tosa" => Some(Self::Tosa),
            _ => None,
        }
    }

    pub fn decode(self, bytes: &[u8]) -> Option<Message> {
        match self {
            Self::Onnx => protobuf::decode(bytes, ONNX, "model"),
            Self::OnnxTensor => protobuf::decode(bytes, ONNX, "tensor"),
            Self::Tflite => flatbuffer::decode(bytes, TFLITE, "model"),
            Self::Tosa => flatbuffer::decode(bytes, TOSA, "model"),
        }
    }

    pub fn encode(self, root: &Message) -> Vec<u8> {
        match self {
            Self::Onnx | Self::OnnxTensor => protobuf::encode(root),
            Self::Tflite => tosac_frontend::flatbuffer::encode(root, "TFL3"),
            Self::Tosa => tosac_frontend::flatbuffer::encode(root, "TOSA"),
        }
    }

    /// Of a tensor.
    pub fn shape_field(self) -> u32 {
        (self != Self::Tflite).into()
    }

    pub fn is_setting(self, class: Class) -> bool {
        let listed = match self {
            Self::Onnx | Self::OnnxTensor => ONNX_SETTINGS,
            Self::Tflite => TFLITE_SETTINGS,
            Self::Tosa => TOSA_SETTINGS,
        };
        class.0 == "options" || listed.contains(&class)
    }

    /// Leaves out what a file says of its results, so that a changed size or type need not agree with it.
    pub fn forget_results(self, root: &mut Message) {
        let set = |id| Field { id, is_listed: false, value: Value::Number(1, Width::Byte) };
        root.visit_mut(&mut |graph| match (self, graph.kind) {
            (Self::Onnx, "graph") => graph.children_mut(12).for_each(|port| port.fields.retain(|field| field.id == 1)),
            (Self::Tosa, "graph") => {
                let inputs: Vec<Value> = graph.values(3).cloned().collect();
                let is_result = |tensor: &&mut Message| {
                    let has_data = tensor.values(3).any(|data| *data != Value::Data(Vec::new()));
                    !has_data && tensor.number(4) == 0 && !tensor.values(0).any(|name| inputs.contains(name))
                };
                for tensor in graph.children_mut(2).filter(is_result) {
                    tensor.fields.retain(|field| ![1, 5].contains(&field.id));
                    tensor.fields.push(set(5));
                }
            }
            _ => {}
        });
    }

    /// Gives each constant as many bytes as its type and shape need, so that a changed one gets past the decoder.
    pub fn fit_constants(self, root: &mut Message) {
        // The bytes of each type, by its code.
        let sizes: &[i64] = match self {
            Self::Onnx | Self::OnnxTensor => &[0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2, 1, 1, 1, 1],
            Self::Tflite => &[4, 2, 4, 1, 8, 0, 1, 2, 0, 1, 8, 0, 8, 0, 0, 4, 2, 0, 2],
            Self::Tosa => &[0, 1, 0, 1, 2, 4, 6, 4, 2, 2],
        };
        let (shape, dtype) = (self.shape_field(), self.shape_field() + 1);
        let needed = |tensor: &Message| {
            let size = *sizes.get(tensor.number(dtype) as u8 as usize).filter(|&&size| size > 0)?;
            let bytes = tensor.values(shape).filter_map(Value::number).try_fold(size, i64::checked_mul)?;
            (tensor.kind == "tensor" && (0..=LARGEST_FITTED).contains(&bytes)).then_some(bytes as usize)
        };
        if self == Self::Tflite {
            let mut buffers = Vec::new();
            root.visit(&mut |tensor| {
                let is_dense = tensor.values(6).next().is_none();
                buffers.extend(needed(tensor).filter(|_| is_dense).map(|bytes| (tensor.number(2) as usize, bytes)));
            });
            for (buffer, bytes) in buffers {
                root.children_mut(4).nth(buffer).into_iter().for_each(|buffer| resize_data(buffer, bytes));
            }
        } else {
            root.visit_mut(&mut |tensor| needed(tensor).into_iter().for_each(|bytes| resize_data(tensor, bytes)));
        }
    }
}

fn resize_data(message: &mut Message, bytes: usize) {
    for field in &mut message.fields {
        if let Value::Data(data) = &mut field.value {
            *data = data.iter().copied().cycle().take(bytes).collect();
        }
    }
}
