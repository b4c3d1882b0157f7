//! NumPy's `.npy` format. `npyz` handles the header, and the elements are plain bytes.

use std::io::{self, Read, Write};

use npyz::{Endianness, NpyHeader, Order, WriteOptions, WriterBuilder};
use tosac_middle::{bail, ensure, error};

use crate::{DType, Result, Tensor};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy has the same limit.
const MOST_HEADER_BYTES: usize = 10_000;

/// Such as `f4`.
fn type_code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        _ if dtype == DType::BF16 || dtype.is_code() => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.bytes()))
}

/// npyz takes any length, and its time grows steeply with nesting, so the header is checked before it is parsed.
fn read_header(reader: &mut impl Read) -> Result<NpyHeader> {
    let damaged = |_: io::Error| error!("its header is truncated or damaged");
    let mut header = vec![0; MAGIC.len() + 6];
    reader.read_exact(&mut header).map_err(damaged)?;
    // The length has two bytes in version 1, and four in later ones.
    let end = match header[MAGIC.len()..] {
        [1, _, a, b, ..] => 10 + usize::from(u16::from_le_bytes([a, b])),
        [_, _, a, b, c, d] => (u32::from_le_bytes([a, b, c, d]) as usize).saturating_add(12),
        _ => 0,
    };
    let start = header.len();
    ensure!((start..=MOST_HEADER_BYTES).contains(&end), "its header is damaged: it claims {end} bytes");
    header.resize(end, 0);
    reader.read_exact(&mut header[start..]).map_err(damaged)?;
    ensure!(!header[start..].contains(&b'['), "it holds records, not numbers");
    ensure!(header[start..].iter().filter(|byte| b"({".contains(byte)).count() <= 3, "its header is damaged");
    ensure!(!header.windows(3).any(|text| text == b"'|O"), "it holds pickled Python objects, not numbers");
    NpyHeader::from_reader(&header[..]).map_err(damaged)
}

pub fn read(mut reader: impl Read) -> Result<Tensor> {
    let header = read_header(&mut reader)?;
    let npyz::DType::Plain(stored) = header.dtype() else { bail!("it holds records, not numbers") };
    let code = format!("{}{}", stored.type_char(), stored.size_field());
    let dtype = DType::ALL.iter().copied().find(|&dtype| type_code(dtype).as_ref() == Some(&code));
    let dtype = dtype.ok_or_else(|| error!("its element type, {stored}, is not a real number or a boolean"))?;
    let shape: Vec<usize> = header.shape().iter().map(|&extent| extent as usize).collect();
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map_err(|cause| error!("{cause}"))?;
    let needed = shape.iter().fold(dtype.bytes(), |all, &extent| all.saturating_mul(extent));
    ensure!(
        bytes.len() >= needed,
        "it is truncated: {dtype}{shape:?} needs {needed} bytes, but it has {}",
        bytes.len()
    );
    ensure!(bytes.len() == needed, "it has {} more bytes after its array", bytes.len() - needed);
    if stored.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    }
    if header.order() == Order::Fortran {
        bytes = to_row_major(&bytes, &shape, dtype.bytes());
    }
    Tensor::from_bytes(dtype, shape, bytes)
}

fn to_row_major(column_major: &[u8], shape: &[usize], element_bytes: usize) -> Vec<u8> {
    let source = |position: usize| {
        let peel = |(rest, source), &extent: &usize| (rest / extent, source * extent + rest % extent);
        shape.iter().rev().fold((position, 0), peel).1
    };
    let elements = (0..column_major.len() / element_bytes).map(source);
    elements.flat_map(|at| &column_major[at * element_bytes..][..element_bytes]).copied().collect()
}

/// How our headers end. NumPy puts the space after the comma.
const MARK: &[u8] = b") ,}";

pub fn is_ours(file: &[u8]) -> bool {
    // The header's length comes first, and may look like the end of a line.
    let mut lines =
        file.strip_prefix(MAGIC).and_then(|rest| rest.get(4..)).unwrap_or_default().split(|&byte| byte == b'\n');
    lines.next().is_some_and(|header| header.trim_ascii_end().ends_with(MARK))
}

pub fn write(mut writer: impl Write, tensor: &Tensor) -> io::Result<()> {
    let code = type_code(tensor.dtype()).ok_or_else(|| io::Error::other("NumPy has no bfloat16; use --format pb"))?;
    let order = if tensor.dtype().bytes() == 1 { '|' } else { '<' };
    let dtype = npyz::DType::Plain(format!("{order}{code}").parse().map_err(io::Error::other)?);
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let mut header = Vec::new();
    WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(&mut header).write_header_only()?;
    if let Some(end) = header.windows(MARK.len()).rposition(|text| text == b"), }") {
        header[end..][..MARK.len()].copy_from_slice(MARK);
    }
    writer.write_all(&header)?;
    writer.write_all(tensor.bytes())?;
    writer.flush()
}

#[cfg(test)]
mod tests {
    use tosac_middle::Scalar;

    use super::*;

    fn file(dictionary: &str, elements: &[u8]) -> Vec<u8> {
        [MAGIC, &[1, 0, dictionary.len() as u8 + 1, 0], dictionary.as_bytes(), b"\n", elements].concat()
    }

    #[test]
    fn byte_and_memory_order_are_undone() {
        let stored: Vec<u8> = [0u16, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11].iter().flat_map(|n| n.to_be_bytes()).collect();
        let tensor = read(&*file("{'descr': '>u2', 'fortran_order': True, 'shape': (2, 3, 2), }", &stored));
        assert_eq!(tensor, Tensor::from_vec(vec![2, 3, 2], (0..12u16).collect()));
    }

    #[test]
    fn every_type_and_rank_comes_back() {
        for &dtype in DType::ALL.iter().filter(|&&dtype| type_code(dtype).is_some()) {
            for shape in [vec![], vec![3], vec![2, 0], vec![1, 2, 2]] {
                let elements = (0..shape.iter().product::<usize>()).map(|n| Scalar::from_i64(dtype, n as i64));
                let (tensor, mut bytes) = (Tensor::from_scalars(dtype, shape, elements).unwrap(), Vec::new());
                write(&mut bytes, &tensor).unwrap();
                assert_eq!(read(&*bytes), Ok(tensor));
            }
        }
    }

    #[test]
    fn bad_files_name_their_fault() {
        let refusal = |descr: &str, shape: &str| {
            let dictionary = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}");
            read(&*file(&dictionary, &[0; 8])).unwrap_err().to_string()
        };
        assert_eq!(refusal("<f4", "(3,)"), "it is truncated: f32[3] needs 12 bytes, but it has 8");
        assert_eq!(refusal("<f4", "(1,)"), "it has 4 more bytes after its array");
        assert_eq!(refusal("<c8", "(1,)"), "its element type, <c8, is not a real number or a boolean");
        assert!(refusal("<f4", "(9999999999, 9999999999, 9999999999)").starts_with("it"));
    }
}
