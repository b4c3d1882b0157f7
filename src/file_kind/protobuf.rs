//! Protocol buffers carry no mark, so the formats that use them are told apart by their outermost fields.

use super::{CORE_ML, FileKind, Likely, SAVED_MODEL};

/// The fields that tell these formats apart are among the first few.
const MOST_FIELDS: usize = 256;

const CUT_OFF: &str = "an ONNX model that is truncated, as an interrupted download leaves it: fetch it again";
const GRAPH_DEF: &str = "a TensorFlow GraphDef: convert it with `python -m tf2onnx.convert --graphdef`";

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Number(usize),
    /// A message, a string or a packed list.
    Bytes(usize),
    /// The same, but the file ends inside it.
    CutOff(usize),
}

use Field::{Bytes, CutOff, Number};

pub fn kind(mut file: &[u8]) -> Option<FileKind> {
    let fields: Vec<Field> = std::iter::from_fn(|| next_field(&mut file)).take(MOST_FIELDS).collect();
    let has = |field| fields.contains(&field);
    Some(match fields[..] {
        // Field 2 is a tensor's element type, and a model's producer. Field 7 is a model's graph.
        _ if has(Number(2)) && file.is_empty() => FileKind::OnnxTensor,
        _ if has(Bytes(7)) => FileKind::Onnx,
        [Number(1), .., CutOff(7)] if !has(Number(2)) => Likely(CUT_OFF),
        [Number(1), Bytes(2), .., Bytes(200..)] => Likely(CORE_ML),
        [Number(1), Bytes(2)] if file.is_empty() => Likely(SAVED_MODEL),
        [Bytes(1), Bytes(1), ..] => Likely(GRAPH_DEF),
        _ => return None,
    })
}

/// Takes one field, unless what follows is not one.
fn next_field(file: &mut &[u8]) -> Option<Field> {
    let mut rest = *file;
    let mut varint = || prost::decode_length_delimiter(&mut rest).ok();
    let (key, value) = (varint()?, varint()?);
    let (field, length) = match key & 7 {
        0 => (Number(key >> 3), 0),
        2 if value <= rest.len() => (Bytes(key >> 3), value),
        2 => (CutOff(key >> 3), rest.len()),
        _ => return None,
    };
    *file = &rest[length..];
    Some(field)
}
