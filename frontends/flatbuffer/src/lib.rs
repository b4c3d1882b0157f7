//! Reads and writes flatbuffer tables as plain structs, for the TFLite and TOSA formats.

mod decode;
mod encode;

use bytes::Bytes;
pub use decode::{Decode, Decoded, Reader, Table, decode};
pub use encode::{Encode, Encoded, Writer, encode};

/// Finds data that lies after the flatbuffer, which itself cannot pass 2 GB. An offset of 0 or 1 leaves `data` alone.
/// Gives nothing if the file is too short.
pub fn attach(data: &mut Bytes, file: &Bytes, offset: u64, size: u64) -> Option<()> {
    if offset > 1 {
        let end = offset.checked_add(size).filter(|&end| end <= file.len() as u64)?;
        *data = file.slice(offset as usize..end as usize);
    }
    Some(())
}
