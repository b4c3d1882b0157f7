//! Decodes flatbuffer tables into plain structs. The `flatbuffers` verifier passes each piece before it is read.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use flatbuffers::{Follow, InvalidFlatbuffer, Vector, Verifiable, Verifier, VerifierOptions};

pub type Decoded<T> = Result<T, InvalidFlatbuffer>;

/// The size of an offset, and of a vector's length.
const WORD: usize = 4;

/// Tables may share their parts, so a small file could decode to a great size. It may take so many bytes, and more
/// for each of its own.
const LEAST_ROOM: usize = 64 << 20;
pub(crate) const ROOM_PER_BYTE: usize = 16;

/// The bytes of memory that a file's vectors and strings may still take, in all the tables that come from it.
type Room = Rc<Cell<usize>>;

pub struct Reader<'a> {
    file: &'a Bytes,
    room: &'a Room,
    verifier: Verifier<'a, 'a>,
}

pub trait Decode: Sized {
    /// How many bytes an element of a vector takes.
    const SIZE: usize = WORD;

    /// `position` holds a scalar, or else the offset to a table or a vector.
    fn decode(reader: &mut Reader, position: usize) -> Decoded<Self>;
}

/// A table whose kind only its user knows, such as the member of a union.
#[derive(Clone)]
pub struct Table {
    file: Bytes,
    room: Room,
    position: usize,
    /// The ids of the fields that are present.
    pub fields: Vec<u16>,
}

impl Table {
    pub fn decode_as<T: Decode>(&self) -> Decoded<T> {
        decode_within(&self.file, &self.room, self.position)
    }
}

pub fn decode<T: Decode>(file: &Bytes, position: usize) -> Decoded<T> {
    decode_within(file, &Rc::new(Cell::new(room_for(file))), position)
}

fn room_for(file: &Bytes) -> usize {
    file.len().saturating_mul(ROOM_PER_BYTE).saturating_add(LEAST_ROOM)
}

fn decode_within<T: Decode>(file: &Bytes, room: &Room, position: usize) -> Decoded<T> {
    let max_apparent_size = room_for(file);
    let options = VerifierOptions { max_tables: usize::MAX, max_apparent_size, ..VerifierOptions::default() };
    T::decode(&mut Reader { file, room, verifier: Verifier::new(&options, file) }, position)
}

impl<'a> Reader<'a> {
    fn read<T: Follow<'a> + Verifiable>(&mut self, position: usize) -> Decoded<T::Inner> {
        T::run_verifier(&mut self.verifier, position)?;
        // SAFETY: the verifier has just found a `T` at this position of the same bytes.
        Ok(unsafe { T::follow(self.file, position) })
    }

    fn take_room(&self, bytes: usize) -> Decoded<()> {
        self.room.set(self.room.get().checked_sub(bytes).ok_or(InvalidFlatbuffer::ApparentSizeTooLarge)?);
        Ok(())
    }

    fn target(&mut self, position: usize) -> Decoded<usize> {
        Ok(position.saturating_add(self.read::<u32>(position)? as usize))
    }

    /// Where the fields with these ids are, in the table whose offset is at `position`.
    pub fn fields<const N: usize>(&mut self, position: usize, ids: [u16; N]) -> Decoded<[Option<usize>; N]> {
        let table = self.target(position)?;
        let mut table = self.verifier.visit_table(table)?;
        let mut positions = [None; N];
        for (position, id) in positions.iter_mut().zip(ids) {
            *position = table.deref(flatbuffers::field_index_to_field_offset(id))?;
        }
        table.finish();
        Ok(positions)
    }
}

macro_rules! scalars {
    ($($scalar:ty),*) => {$(
        impl Decode for $scalar {
            const SIZE: usize = size_of::<$scalar>();

            fn decode(reader: &mut Reader, position: usize) -> Decoded<Self> {
                reader.read::<$scalar>(position)
            }
        }
    )*};
}
scalars!(bool, i8, u8, u16, i32, u32, i64, u64, f32);

/// A part of the file, not a copy.
impl Decode for Bytes {
    fn decode(reader: &mut Reader, position: usize) -> Decoded<Self> {
        let vector = reader.target(position)?;
        let bytes = reader.read::<Vector<u8>>(vector)?.bytes();
        Ok(reader.file.slice_ref(bytes))
    }
}

impl Decode for String {
    fn decode(reader: &mut Reader, position: usize) -> Decoded<Self> {
        let bytes = Bytes::decode(reader, position)?;
        reader.take_room(bytes.len())?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl<T: Decode> Decode for Vec<T> {
    fn decode(reader: &mut Reader, position: usize) -> Decoded<Self> {
        let vector = reader.target(position)?;
        let length = reader.read::<u32>(vector)? as usize;
        reader.take_room(length.saturating_mul(size_of::<T>()))?;
        (0..length).map(|element| T::decode(reader, vector + WORD + element * T::SIZE)).collect()
    }
}

impl<T: Decode> Decode for Option<T> {
    fn decode(reader: &mut Reader, position: usize) -> Decoded<Self> {
        T::decode(reader, position).map(Some)
    }
}

impl Decode for Table {
    fn decode(reader: &mut Reader, position: usize) -> Decoded<Self> {
        const MOST_FIELDS: usize = 32;
        let positions = reader.fields::<MOST_FIELDS>(position, std::array::from_fn(|id| id as u16))?;
        let fields = (0..).zip(positions).filter_map(|(id, position)| position.map(|_| id)).collect();
        Ok(Self { file: reader.file.clone(), room: reader.room.clone(), position, fields })
    }
}

/// Declares structs that decode from tables. A field is `id name: type`, and then any default but zero or empty.
#[macro_export]
macro_rules! tables {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$field_doc:meta])* $id:literal $field:ident: $ty:ty $(= $default:expr)?),* $(,)?
    })*) => {$(
        $(#[$doc])*
        pub struct $name { $($(#[$field_doc])* pub $field: $ty,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::tables!(@default $($default)?),)* }
            }
        }

        impl $crate::flatbuffer::Decode for $name {
            fn decode(reader: &mut $crate::flatbuffer::Reader, position: usize) -> $crate::flatbuffer::Decoded<Self> {
                let mut table = Self::default();
                let [$($field),*] = reader.fields(position, [$($id),*])?;
                $(if let Some(position) = $field {
                    table.$field = $crate::flatbuffer::Decode::decode(reader, position)?;
                })*
                Ok(table)
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}
