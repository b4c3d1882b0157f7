//! Reads a custom operator's options: a flexbuffer map from names to numbers.
//!
//! The `flexbuffers` crate has no verifier, and its reader panics on damaged bytes.

use std::collections::BTreeMap;
use std::ffi::CStr;

const INTEGER: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOLEAN: u8 = 26;

/// Keys may overlap, so each could be as long as the whole map.
const MOST_BYTES: usize = 8192;

/// A value that is not a number maps to `None`.
pub fn read_map(bytes: &[u8]) -> Option<BTreeMap<String, Option<f64>>> {
    let (bytes, &[root_type, root_width]) = bytes.split_last_chunk()?;
    (root_type >> 2 == MAP && bytes.len() <= MOST_BYTES).then_some(())?;
    let word = |at: usize, width: usize| {
        let mut word = [0; 8];
        word.get_mut(..width)?.copy_from_slice(bytes.get(at..)?.get(..width)?);
        Some(u64::from_le_bytes(word))
    };
    let follow = |at: usize, width: usize| at.checked_sub(word(at, width)?.try_into().ok()?);
    let values = follow(bytes.len().checked_sub(root_width.into())?, root_width.into())?;
    let width = 1 << (root_type & 3);
    let header = values.checked_sub(3 * width)?;
    let (keys, key_width) = (follow(header, width)?, word(header + width, width)? as usize);
    let count = word(header + 2 * width, width)? as usize;
    let types = bytes.get(values.checked_add(count.checked_mul(width)?)?..)?.get(..count)?;
    let entry = |(position, packed_type): (usize, &u8)| {
        let key = CStr::from_bytes_until_nul(&bytes[follow(keys + position * key_width, key_width)?..]).ok()?;
        let (bits, unused) = (word(values + position * width, width)?, 64 - 8 * width);
        let number = match (packed_type >> 2, width) {
            (INTEGER, _) => Some((((bits << unused) as i64) >> unused) as f64),
            (UNSIGNED | BOOLEAN, _) => Some(bits as f64),
            (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
            (FLOAT, 8) => Some(f64::from_bits(bits)),
            _ => None,
        };
        Some((key.to_string_lossy().into_owned(), number))
    };
    types.iter().enumerate().map(entry).collect()
}
