//! Reads and writes flatbuffer tables as plain structs, for the TFLite and TOSA formats.

mod decode;
mod encode;

use bytes::Bytes;
pub use decode::{Decode, Decoded, Reader, Table, decode};
pub use encode::{Encode, Encoded, Writer, encode};

pub use crate::{tables, writable_tables};

/// Finds the data that lies after the flatbuffer, which itself cannot pass 2 GB. Each part has an offset and a size,
/// and one whose offset is 0 or 1 is left alone. Gives nothing if the file is too short to hold them.
pub fn attach<'a>(file: &Bytes, parts: impl Iterator<Item = (&'a mut Bytes, u64, u64)>) -> Option<()> {
    let mut room = file.len().saturating_mul(decode::ROOM_PER_BYTE);
    for (data, offset, size) in parts.filter(|&(_, offset, _)| offset > 1) {
        let end = offset.checked_add(size).filter(|&end| end <= file.len() as u64)?;
        *data = file.slice(offset as usize..end as usize);
        room = room.checked_sub(data.len())?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    writable_tables! {
        Root { 0 options: Options }
        Options { 0 text: String }
    }
    tables! { LazyRoot { 0 options: Option<Table> } }

    #[test]
    fn a_shared_table_cannot_be_decoded_without_end() {
        let file = encode(&Root { options: Options { text: "a".repeat(1 << 20) } }, "TEST").into();
        let table = decode::<LazyRoot>(&file, 0).unwrap().options.unwrap();
        assert_eq!((0..1000).take_while(|_| table.decode_as::<Options>().is_ok()).count(), 80);
    }

    #[test]
    fn attached_data_cannot_overlap_without_end() {
        let file = Bytes::from(vec![7; 100]);
        let attach_many = |count| attach(&file, vec![Bytes::new(); count].iter_mut().map(|data| (data, 2, 98)));
        assert_eq!([attach_many(16), attach_many(17)], [Some(()), None]);
    }
}
