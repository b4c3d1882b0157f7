//! Tensor types, and dense constants.

use std::fmt;

use bytes::Bytes;

use crate::{DType, Expr, Result, Scalar, ensure, error};

/// An element type and a shape. The rank is static; an extent may be symbolic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    pub dtype: DType,
    pub shape: Vec<Expr>,
}

impl TensorType {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Expr>>) -> Self {
        Self { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> Expr {
        self.shape.iter().copied().product()
    }

    /// The shape, if no extent is symbolic.
    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|extent| extent.as_usize()).collect()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<String> = self.shape.iter().map(Expr::to_string).collect();
        write!(f, "{}[{}]", self.dtype, extents.join(", "))
    }
}

/// A Rust type that holds one element of a [`DType`].
pub trait Element: bytemuck::Pod {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => { $(impl Element for $rust { const DTYPE: DType = DType::$dtype; })* };
}
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

/// A dense tensor: row-major, little-endian, and cheap to clone.
///
/// The bytes may be part of a mapped model file, so they need not be aligned.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
}

struct ElementBytes<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for ElementBytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// For a `Bool`, any byte but 0 becomes 1.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: impl Into<Bytes>) -> Result<Self> {
        let mut bytes = bytes.into();
        if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            bytes = bytes.iter().map(|&byte| byte.min(1)).collect();
        }
        Self::from_valid_bytes(dtype, shape, bytes)
    }

    /// From fields of 2 or 4 bits, the lowest of each byte first. Those of a signed type keep their sign.
    pub fn from_packed(dtype: DType, shape: Vec<usize>, bits: usize, packed: &[u8]) -> Result<Self> {
        let count = shape.iter().copied().fold(1, usize::saturating_mul);
        let (needed, is_signed) = (count.div_ceil(8 / bits), dtype.carrier().is_signed());
        ensure!(needed == packed.len(), "{shape:?} of {bits} bits needs {needed} bytes, but has {}", packed.len());
        let field = |top: u8| if is_signed { (top as i8 >> (8 - bits)) as u8 } else { top >> (8 - bits) };
        let fields = packed.iter().flat_map(|&byte| (0..8).step_by(bits).rev().map(move |above| field(byte << above)));
        Self::from_bytes(dtype, shape, fields.take(count).collect::<Vec<_>>())
    }

    fn from_valid_bytes(dtype: DType, shape: Vec<usize>, bytes: Bytes) -> Result<Self> {
        let needed = shape.iter().try_fold(dtype.bytes(), |size, &extent| size.checked_mul(extent));
        let needed = needed.ok_or_else(|| error!("a tensor of shape {shape:?} is too large"))?;
        ensure!(needed == bytes.len(), "{dtype}{shape:?} needs {needed} bytes, but has {}", bytes.len());
        Ok(Self { dtype, shape, bytes })
    }

    pub fn from_vec<T: Element + Send>(shape: Vec<usize>, elements: Vec<T>) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, Bytes::from_owner(ElementBytes(elements)))
    }

    pub fn from_scalars(dtype: DType, shape: Vec<usize>, elements: impl IntoIterator<Item = Scalar>) -> Result<Self> {
        let mut bytes = Vec::new();
        for element in elements {
            ensure!(element.dtype() == dtype, "a tensor of {dtype} cannot hold a {}", element.dtype());
            bytes.extend_from_slice(&element.bits().to_le_bytes()[..dtype.bytes()]);
        }
        Self::from_bytes(dtype, shape, bytes)
    }

    /// A tensor of rank 0.
    pub fn scalar(value: impl Into<Scalar>) -> Self {
        let value = value.into();
        let bytes = Bytes::copy_from_slice(&value.bits().to_le_bytes()[..value.dtype().bytes()]);
        Self { dtype: value.dtype(), shape: Vec::new(), bytes }
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.iter().copied())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.bytes()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same elements under another shape, without a copy.
    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Self> {
        Self::from_valid_bytes(self.dtype, shape, self.bytes.clone())
    }

    /// The same bytes as elements of another type of their size.
    pub fn reinterpreted(&self, dtype: DType) -> Result<Self> {
        Self::from_bytes(dtype, self.shape.clone(), self.bytes.clone())
    }

    /// The row-major position of an index.
    pub fn flatten_index(&self, index: &[usize]) -> Result<usize> {
        let (rank, shape) = (index.len(), &self.shape);
        ensure!(rank == shape.len(), "an index of rank {rank} does not fit a tensor of rank {}", shape.len());
        index.iter().zip(shape).try_fold(0, |position, (&at, &extent)| {
            ensure!(at < extent, "index {index:?} is outside shape {shape:?}");
            Ok(position * extent + at)
        })
    }

    pub fn get(&self, index: &[usize]) -> Result<Scalar> {
        Ok(self.at(self.flatten_index(index)?))
    }

    /// The element at a row-major position, which must be less than [`Self::len`].
    #[inline]
    pub fn at(&self, position: usize) -> Scalar {
        let size = self.dtype.bytes();
        let mut bits = [0; 8];
        bits[..size].copy_from_slice(&self.bytes[position * size..][..size]);
        Scalar::from_bits(self.dtype, u64::from_le_bytes(bits))
    }

    /// The elements in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        (0..self.len()).map(|position| self.at(position))
    }

    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        ensure!(self.dtype == T::DTYPE, "expected a tensor of {}, but found {}", T::DTYPE, self.dtype);
        Ok(self.bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
    }

    /// The value of every element, if there are any and they are all the same. Each of a tensor's uses may ask, so
    /// one of over a million elements is not looked at.
    pub fn splat_value(&self) -> Option<Scalar> {
        let (first, size) = (self.scalars().next().filter(|_| self.len() <= 1 << 20)?, self.dtype.bytes());
        (self.bytes[size..] == self.bytes[..self.bytes.len() - size]).then_some(first)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let elements: Vec<String> = self.scalars().take(SHOWN).map(|element| element.to_string()).collect();
        write!(f, "{} {{{}{}}}", self.ty(), elements.join(", "), if self.len() > SHOWN { ", ..." } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_flatten_row_major() {
        let tensor = Tensor::from_vec(vec![2, 3, 4], (0..24).collect::<Vec<i32>>()).unwrap();
        assert_eq!(tensor.get(&[1, 0, 2]).unwrap(), Scalar::from(14));
        assert_eq!(tensor.flatten_index(&[1, 2, 3]).unwrap(), 23);
    }

    #[test]
    fn bad_indices_are_errors() {
        let tensor = Tensor::from_vec(vec![2, 3], vec![0f32; 6]).unwrap();
        assert_eq!(tensor.get(&[0, 3]).unwrap_err().to_string(), "index [0, 3] is outside shape [2, 3]");
        assert_eq!(tensor.get(&[0]).unwrap_err().to_string(), "an index of rank 1 does not fit a tensor of rank 2");
    }

    #[test]
    fn rank_zero_has_one_element_and_an_empty_tensor_none() {
        assert_eq!(Tensor::scalar(2.5f32).get(&[]).unwrap().to_f64(), 2.5);
        let empty = Tensor::from_vec(vec![3, 0], Vec::<f32>::new()).unwrap();
        assert!(empty.get(&[0, 0]).is_err());
        assert_eq!(empty.splat_value(), None);
    }

    #[test]
    fn a_boolean_is_0_or_1() {
        assert_eq!(Tensor::from_bytes(DType::Bool, vec![3], vec![0, 1, 254]).unwrap().bytes()[..], [0, 1, 1]);
    }

    #[test]
    fn packed_fields_start_at_the_lowest_bit() {
        let unpack = |dtype, count, bits| Tensor::from_packed(dtype, vec![count], bits, &[0xe1, 0x07]);
        assert_eq!(unpack(DType::I8, 3, 4).unwrap().to_vec::<i8>().unwrap(), [1, -2, 7]);
        assert_eq!(unpack(DType::U8, 5, 2).unwrap().to_vec::<u8>().unwrap(), [1, 0, 2, 3, 3]);
        assert!(unpack(DType::I8, 2, 4).is_err() && unpack(DType::I8, 5, 4).is_err());
    }

    #[test]
    fn sizes_are_checked() {
        assert!(Tensor::from_vec(vec![2, 2], vec![1i8; 3]).is_err());
        assert!(Tensor::from_vec(vec![usize::MAX, 2], Vec::<i8>::new()).is_err());
    }
}
