//! ONNX's element types and tensors, and files that hold one tensor.

use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tosac_frontend::file::{self, ExternalData};
use tosac_middle::limits::Budget;
use tosac_middle::{DType, Result, Scalar, Tensor, ensure, error};

use crate::narrow::{pack, packed_bits};
use crate::proto::{SparseTensorProto, TensorProto};
use crate::wire::{Kind, check_size};

/// The number that ONNX gives a type.
fn data_type(dtype: DType) -> i32 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::U16 => 4,
        DType::I16 => 5,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::F64 => 11,
        DType::U32 => 12,
        DType::U64 => 13,
        DType::BF16 => 16,
        DType::F8E4M3FN => 17,
        DType::F8E4M3FNUZ => 18,
        DType::F8E5M2 => 19,
        DType::F8E5M2FNUZ => 20,
        DType::U4 => 21,
        DType::I4 => 22,
        DType::F4E2M1 => 23,
        DType::F8E8M0 => 24,
        DType::U2 => 25,
        DType::I2 => 26,
    }
}

/// The element type that ONNX numbers so.
pub fn dtype(code: impl Into<i64>) -> Result<DType> {
    let code = code.into();
    DType::ALL.iter().copied().find(|&dtype| i64::from(data_type(dtype)) == code).ok_or_else(|| {
        let name = match code {
            0 => "undefined",
            8 => "string",
            14 => "complex64",
            15 => "complex128",
            _ => &format!("numbered {code}"),
        };
        error!("the element type {name} is not supported")
    })
}

fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    let shape: Result<Vec<usize>, _> = dims.iter().map(|&extent| usize::try_from(extent)).collect();
    shape.map_err(|_| error!("its shape, {dims:?}, has a negative extent"))
}

pub fn decode(proto: &TensorProto, external: &ExternalData) -> Result<Tensor> {
    let (dtype, shape) = (dtype(proto.data_type)?, shape(&proto.dims)?);
    let Some(bits) = packed_bits(dtype) else { return stored(proto, dtype, shape, external) };
    let count = shape.iter().fold(1usize, |count, &extent| count.saturating_mul(extent));
    let packed = stored(proto, DType::U8, vec![count.div_ceil(8 / bits)], external)?;
    Tensor::from_packed(dtype, shape, bits, packed.bytes())
}

/// Fills in the zeros, which `budget` pays for. An index is a position in row-major order, or a row of coordinates.
pub fn decode_sparse(proto: &SparseTensorProto, external: &ExternalData, budget: &mut Budget) -> Result<Tensor> {
    let (values, indices, shape) =
        (decode(&proto.values, external)?, decode(&proto.indices, external)?, shape(&proto.dims)?);
    budget.spend_on(&shape)?;
    let count = shape.iter().fold(1usize, |count, &extent| count.saturating_mul(extent));
    let extents = if indices.shape().len() == 1 { &[count] } else { &shape[..] };
    ensure!(indices.len() == values.len() * extents.len(), "its indices do not fit its {} values", values.len());
    let size = values.dtype().bytes();
    let (mut bytes, mut coordinates) = (vec![0; count * size], indices.scalars().map(Scalar::to_i64));
    for value in values.bytes().chunks(size) {
        let position = extents.iter().zip(&mut coordinates).try_fold(0usize, |row, (&extent, coordinate)| {
            row.checked_mul(extent)?.checked_add(usize::try_from(coordinate).ok().filter(|&inside| inside < extent)?)
        });
        let position = position.ok_or_else(|| error!("one of its indices is outside its shape, {shape:?}"))?;
        bytes[position * size..][..size].copy_from_slice(value);
    }
    Tensor::from_bytes(values.dtype(), shape, bytes)
}

/// The bytes that a tensor's entries point to. `needed` is their number where the entries give none.
fn external_bytes(proto: &TensorProto, external: &ExternalData, needed: usize) -> Result<Bytes> {
    let entry = |key: &str| proto.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let number = |key: &str, default: usize| match entry(key) {
        Some(text) => text.parse().map_err(|_| error!("its external data has the {key} {text:?}")),
        None => Ok(default),
    };
    let location = entry("location").ok_or_else(|| error!("its external data has no location"))?;
    let (offset, length) = (number("offset", 0)?, number("length", needed)?);
    external.read(location, offset, Some(length))
}

fn stored(proto: &TensorProto, dtype: DType, shape: Vec<usize>, external: &ExternalData) -> Result<Tensor> {
    if proto.is_external {
        let needed = shape.iter().fold(dtype.bytes(), |size, &extent| size.saturating_mul(extent));
        return Tensor::from_bytes(dtype, shape, external_bytes(proto, external, needed)?);
    }
    let from_bits = |bits: u64| Scalar::from_bits(dtype, bits);
    match dtype {
        _ if !proto.raw_data.is_empty() => Tensor::from_bytes(dtype, shape, proto.raw_data.clone()),
        DType::F32 => Tensor::from_vec(shape, proto.float_data.clone()),
        DType::F64 => Tensor::from_vec(shape, proto.double_data.clone()),
        DType::I64 => Tensor::from_vec(shape, proto.int64_data.clone()),
        DType::U32 | DType::U64 => Tensor::from_scalars(dtype, shape, proto.uint64_data.iter().copied().map(from_bits)),
        _ => Tensor::from_scalars(dtype, shape, proto.int32_data.iter().map(|&bits| from_bits(bits as u64))),
    }
}

/// Reads a `.pb` file that holds one `TensorProto`.
pub fn read_tensor(path: &Path) -> Result<Tensor> {
    parse_tensor(file::map(path)?, path)
}

/// As [`read_tensor`], for the content of the file at `path`.
pub fn parse_tensor(file: Bytes, path: &Path) -> Result<Tensor> {
    check_size(&file, Kind::Tensor).map_err(|cause| cause.within(path.display()))?;
    let proto = TensorProto::decode(file).ok().filter(|proto| proto.data_type != 0);
    let proto = proto.ok_or_else(|| error!("{} is truncated, or is not an ONNX tensor", path.display()))?;
    decode(&proto, &ExternalData::beside(path)).map_err(|cause| cause.within(path.display()))
}

/// The field `doc_string`, which holds "tosac".
const MARK: &[u8] = b"\x62\x05tosac";

/// Whether [`write_tensor`] wrote a file.
pub fn is_our_tensor(file: &[u8]) -> bool {
    file.ends_with(MARK)
}

/// Writes a `.pb` file that holds one `TensorProto`.
pub fn write_tensor(path: &Path, name: &str, tensor: &Tensor) -> Result<()> {
    let proto = TensorProto {
        dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: data_type(tensor.dtype()),
        name: name.to_owned(),
        raw_data: packed_bits(tensor.dtype()).map_or(tensor.bytes().clone(), |bits| pack(tensor.bytes(), bits).into()),
        ..TensorProto::default()
    };
    let mut bytes = proto.encode_to_vec();
    bytes.extend(MARK);
    std::fs::write(path, bytes)
        .map_err(|cause| error!(System: "{cause}").within(format_args!("cannot write {}", path.display())))
}
