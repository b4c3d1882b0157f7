//! Encodes plain structs as flatbuffer tables. Every field is written, even one that has its default.

use bytes::Bytes;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};

pub struct Writer(FlatBufferBuilder<'static>);

/// What a field or an element of a vector holds.
#[derive(Clone, Copy)]
pub enum Encoded {
    Byte(u8),
    Word(u32),
    Long(u64),
    Offset(WIPOffset<UnionWIPOffset>),
}

pub trait Encode {
    fn encode(&self, writer: &mut Writer) -> Encoded;
}

/// A file whose root is a table. It must come to less than 2 GB.
pub fn encode(root: &impl Encode, identifier: &str) -> Vec<u8> {
    let mut writer = Writer(FlatBufferBuilder::new());
    if let Encoded::Offset(root) = root.encode(&mut writer) {
        writer.0.finish(root, Some(identifier));
    }
    writer.0.finished_data().to_vec()
}

impl Writer {
    /// A table of fields with these ids.
    pub fn table(&mut self, fields: &[(u16, Encoded)]) -> Encoded {
        let start = self.0.start_table();
        for &(id, field) in fields {
            let slot = field_index_to_field_offset(id);
            match field {
                Encoded::Byte(value) => self.0.push_slot_always(slot, value),
                Encoded::Word(value) => self.0.push_slot_always(slot, value),
                Encoded::Long(value) => self.0.push_slot_always(slot, value),
                Encoded::Offset(value) => self.0.push_slot_always(slot, value),
            }
        }
        Encoded::Offset(self.0.end_table(start).as_union_value())
    }
}

macro_rules! scalars {
    ($($scalar:ty => $width:ident),*) => {$(
        impl Encode for $scalar {
            fn encode(&self, _: &mut Writer) -> Encoded {
                Encoded::$width(*self as _)
            }
        }
    )*};
}
scalars!(bool => Byte, u8 => Byte, i32 => Word, u32 => Word, u64 => Long);

/// Aligned to 8 bytes, so that elements of any type can be read in place.
impl Encode for Bytes {
    fn encode(&self, Writer(builder): &mut Writer) -> Encoded {
        builder.start_vector::<u64>(self.len().div_ceil(8));
        for chunk in self.chunks(8).rev() {
            builder.push(chunk.iter().rev().fold(0u64, |word, &byte| word << 8 | u64::from(byte)));
        }
        Encoded::Offset(builder.end_vector::<u8>(self.len()).as_union_value())
    }
}

impl Encode for String {
    fn encode(&self, Writer(builder): &mut Writer) -> Encoded {
        Encoded::Offset(builder.create_string(self).as_union_value())
    }
}

impl<T: Encode> Encode for Vec<T> {
    fn encode(&self, writer: &mut Writer) -> Encoded {
        let elements: Vec<Encoded> = self.iter().map(|element| element.encode(writer)).collect();
        let Writer(builder) = writer;
        match elements.first() {
            Some(Encoded::Byte(_)) => builder.start_vector::<u8>(elements.len()),
            Some(Encoded::Long(_)) => builder.start_vector::<u64>(elements.len()),
            _ => builder.start_vector::<u32>(elements.len()),
        }
        for &element in elements.iter().rev() {
            match element {
                Encoded::Byte(value) => builder.push(value).value(),
                Encoded::Word(value) => builder.push(value).value(),
                Encoded::Long(value) => builder.push(value).value(),
                Encoded::Offset(value) => builder.push(value).value(),
            };
        }
        Encoded::Offset(builder.end_vector::<u32>(elements.len()).as_union_value())
    }
}

/// As [`tables`](crate::tables), for structs that also encode.
#[macro_export]
macro_rules! writable_tables {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $id:literal $field:ident: $ty:ty $(= $default:expr)?),* $(,)?
    })*) => {$(
        $crate::tables! { $(#[$doc])* $name { $($(#[$field_doc])* $id $field: $ty $(= $default)?),* } }

        impl $crate::flatbuffer::Encode for $name {
            fn encode(&self, writer: &mut $crate::flatbuffer::Writer) -> $crate::flatbuffer::Encoded {
                let fields = [$(($id, $crate::flatbuffer::Encode::encode(&self.$field, writer))),*];
                writer.table(&fields)
            }
        }
    )*};
}
