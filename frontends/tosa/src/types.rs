//! Element types, and how a file stores their values.

use bytes::Bytes;
use tosac_middle::{DType, Result, Tensor, ensure, error};

const BOOL: u32 = 1;
const INT4: u32 = 2;
const INT48: u32 = 6;
const FLOATS_OF_8_BITS: [u32; 2] = [11, 12];

/// The types of version 1.0 but its 8-bit floats, by their codes.
const TYPES: [(u32, DType); 9] = [
    (BOOL, DType::Bool),
    (INT4, DType::I8),
    (3, DType::I8),
    (4, DType::I16),
    (5, DType::I32),
    (INT48, DType::I64),
    (7, DType::F32),
    (8, DType::F16),
    (9, DType::BF16),
];

/// Integers of 4 and 48 bits widen.
pub fn dtype(code: u32) -> Result<DType> {
    ensure!(!FLOATS_OF_8_BITS.contains(&code), "TOSA's 8-bit floats are not supported");
    let found = TYPES.iter().find(|(known, _)| *known == code);
    found.map(|&(_, dtype)| dtype).ok_or_else(|| error!("its element type, number {code}, is not one of TOSA 1.0"))
}

/// The code of a type that has the same values in TOSA.
pub fn code(dtype: DType) -> Option<u32> {
    TYPES.iter().find(|&&(code, known)| known == dtype && ![INT4, INT48].contains(&code)).map(|&(code, _)| code)
}

/// Whether [`tensor`] may have to copy the data.
pub fn is_copied(code: u32) -> bool {
    matches!(code, BOOL | INT4 | INT48)
}

/// Writers may pad `data` to a multiple of 8 bytes.
pub fn tensor(code: u32, shape: Vec<usize>, data: &Bytes) -> Result<Tensor> {
    let (dtype, count) = (dtype(code)?, shape.iter().copied().fold(1, usize::saturating_mul));
    let size = match code {
        INT4 => count.div_ceil(2),
        INT48 => count.saturating_mul(6),
        _ => count.saturating_mul(dtype.bytes()),
    };
    let fits = data.len().checked_sub(size).is_some_and(|spare| spare < 8);
    ensure!(fits, "{dtype}{shape:?} needs {size} bytes, but has {}", data.len());
    let data = data.slice(..size);
    match code {
        INT4 => Tensor::from_packed(dtype, shape, 4, &data),
        INT48 => {
            let widen = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | i64::from(byte)) << 16 >> 16;
            Tensor::from_vec(shape, data.chunks(6).map(widen).collect())
        }
        _ => Tensor::from_bytes(dtype, shape, data),
    }
}
