//! Between a flatbuffer's bytes and a tree.

use std::collections::BTreeMap;

use bytes::Bytes;
use tosac_frontend::flatbuffer::{Encode, Encoded, Writer};

use crate::tree::{Field, Holds, Message, Schema, Value, Width, holds};

const WORD: usize = 4;
/// No list among an operator's options is longer.
const LONGEST_OPTION: usize = 64;

pub fn decode(bytes: &[u8], schema: Schema, kind: &'static str) -> Option<Message> {
    File { bytes, schema }.table(0, kind, None)
}

struct File<'a> {
    bytes: &'a [u8],
    schema: Schema,
}

impl Width {
    fn bytes(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::Word => WORD,
            Self::Long | Self::Varint => 8,
        }
    }
}

impl File<'_> {
    fn unsigned(&self, at: usize, size: usize) -> Option<u64> {
        Some(self.bytes.get(at..at + size)?.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte)))
    }

    fn number(&self, at: usize, width: Width) -> Option<Value> {
        let bits = self.unsigned(at, width.bytes())?;
        Some(Value::Number(if width == Width::Word { (bits as i32).into() } else { bits as i64 }, width))
    }

    fn follow(&self, at: usize) -> Option<usize> {
        Some(at + self.unsigned(at, WORD)? as usize)
    }

    /// Where each element is, in the list whose offset is at `at`.
    fn elements(&self, at: usize, size: usize) -> Option<impl ExactSizeIterator<Item = usize>> {
        let list = self.follow(at)?;
        Some((0..self.unsigned(list, WORD)? as usize).map(move |element| list + WORD + element * size))
    }

    fn string(&self, at: usize) -> Option<Vec<u8>> {
        self.elements(at, 1)?.map(|byte| self.bytes.get(byte).copied()).collect()
    }

    fn table(&self, at: usize, kind: &'static str, lists: Option<Width>) -> Option<Message> {
        let table = self.follow(at)?;
        let layout = table.checked_add_signed(-(self.unsigned(table, WORD)? as i32 as isize))?;
        let entries = (0..self.unsigned(layout, 2)? as usize).step_by(2).map(|entry| self.unsigned(layout + entry, 2));
        let places: Vec<usize> = entries.map(|entry| Some(table + entry? as usize)).collect::<Option<_>>()?;
        let (end, places) = (*places.get(1)?, &places[2..]);
        let mut fields = Vec::new();
        for (id, &at) in (0..).zip(places).filter(|&(_, &at)| at != table) {
            // The file does not say how wide a number is, but only padding can follow it.
            let room = places.iter().copied().filter(|&next| next > at).min().unwrap_or(end).checked_sub(at)?;
            let fits = |width: &Width| width.bytes() <= room && at % width.bytes() == 0;
            let width = [Width::Long, Width::Word].into_iter().find(fits).unwrap_or(Width::Byte);
            let is_list = |_: &Width| {
                let is_after = self.follow(at).is_some_and(|list| list >= end && list % WORD == 0);
                room >= WORD && is_after && self.elements(at, 1).is_some_and(|list| list.len() <= LONGEST_OPTION)
            };
            let holds = holds(self.schema, kind, id).or(lists.filter(is_list).map(Holds::Numbers));
            let is_listed = matches!(holds, Some(Holds::Children(_) | Holds::Numbers(_) | Holds::Texts));
            let values = holds.map_or_else(|| Some(vec![self.number(at, width)?]), |holds| self.values(at, holds))?;
            fields.extend(values.into_iter().map(|value| Field { id, is_listed, value }));
        }
        Some(Message { kind, fields })
    }

    fn values(&self, at: usize, holds: Holds) -> Option<Vec<Value>> {
        let each = |size, read: &dyn Fn(usize) -> Option<Value>| self.elements(at, size)?.map(read).collect();
        match holds {
            Holds::Child(kind) => Some(vec![Value::Message(self.table(at, kind, None)?)]),
            Holds::Options(lists) => Some(vec![Value::Message(self.table(at, "options", Some(lists))?)]),
            Holds::Text => Some(vec![Value::Text(self.string(at)?)]),
            Holds::Data => Some(vec![Value::Data(self.string(at)?)]),
            Holds::Children(kind) => each(WORD, &|at| self.table(at, kind, None).map(Value::Message)),
            Holds::Numbers(width) => each(width.bytes(), &|at| self.number(at, width)),
            Holds::Texts => each(WORD, &|at| self.string(at).map(Value::Text)),
        }
    }
}

impl Encode for Value {
    fn encode(&self, writer: &mut Writer) -> Encoded {
        match self {
            Self::Number(number, Width::Byte) => Encoded::Byte(*number as u8),
            Self::Number(number, Width::Word) => Encoded::Word(*number as u32),
            Self::Number(number, Width::Long | Width::Varint) => Encoded::Long(*number as u64),
            Self::Text(bytes) | Self::Data(bytes) => Bytes::copy_from_slice(bytes).encode(writer),
            Self::Message(message) => message.encode(writer),
        }
    }
}

impl Encode for Message {
    fn encode(&self, writer: &mut Writer) -> Encoded {
        let mut by_id = BTreeMap::<u32, Vec<&Field>>::new();
        self.fields.iter().for_each(|field| by_id.entry(field.id).or_default().push(field));
        let mut encode = |fields: Vec<&Field>| match fields[0] {
            Field { is_listed: true, .. } => Vec::from_iter(fields.iter().map(|f| f.value.clone())).encode(writer),
            Field { value, .. } => value.encode(writer),
        };
        let fields: Vec<_> = by_id.into_iter().map(|(id, fields)| (id as u16, encode(fields))).collect();
        writer.table(&fields)
    }
}
