//! Between protobuf's bytes and a tree.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use crate::tree::{Field, Holds, Message, Schema, Value, Width, holds};

pub fn decode(mut bytes: &[u8], schema: Schema, kind: &'static str) -> Option<Message> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (id, wire_type) = decode_key(&mut bytes).ok()?;
        let mut add = |value| fields.push(Field { id, is_listed: false, value });
        match wire_type {
            WireType::Varint => add(number(&mut bytes, Width::Varint)?),
            WireType::ThirtyTwoBit => add(number(&mut bytes, Width::Word)?),
            WireType::SixtyFourBit => add(number(&mut bytes, Width::Long)?),
            WireType::StartGroup | WireType::EndGroup => return None,
            WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                let mut inner = bytes.split_off(..length)?;
                match holds(schema, kind, id) {
                    Some(Holds::Child(kind)) => add(Value::Message(decode(inner, schema, kind)?)),
                    Some(Holds::Numbers(width)) => {
                        while !inner.is_empty() {
                            add(number(&mut inner, width)?);
                        }
                    }
                    Some(Holds::Data) => add(Value::Data(inner.to_vec())),
                    _ => add(Value::Text(inner.to_vec())),
                }
            }
        }
    }
    Some(Message { kind, fields })
}

fn number(bytes: &mut &[u8], width: Width) -> Option<Value> {
    let number = match width {
        Width::Varint | Width::Byte => decode_varint(bytes).ok()? as i64,
        Width::Word => i32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).into(),
        Width::Long => i64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?),
    };
    Some(Value::Number(number, width))
}

pub fn encode(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Field { id, value, .. } in &message.fields {
        let (wire_type, payload) = match value {
            Value::Number(number, Width::Varint | Width::Byte) => (WireType::Varint, varint(*number as u64)),
            Value::Number(number, Width::Word) => (WireType::ThirtyTwoBit, (*number as i32).to_le_bytes().into()),
            Value::Number(number, Width::Long) => (WireType::SixtyFourBit, number.to_le_bytes().into()),
            Value::Text(inner) | Value::Data(inner) => delimited(inner),
            Value::Message(child) => delimited(&encode(child)),
        };
        encode_key(*id, wire_type, &mut bytes);
        bytes.extend(payload);
    }
    bytes
}

fn varint(number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(number, &mut bytes);
    bytes
}

fn delimited(inner: &[u8]) -> (WireType, Vec<u8>) {
    (WireType::LengthDelimited, [&varint(inner.len() as u64), inner].concat())
}
