//! The types and the contents of a file's tensors.

use bytes::Bytes;
use tosac_middle::limits::{Budget, MAX_RANK};
use tosac_middle::tosa::DeclaredDim;
use tosac_middle::{DType, Error, Result, Tensor, bail, ensure, error};

use super::schema::{Blocks, Model, Operator, Subgraph, TensorInfo};

/// By code.
const ELEMENT_TYPES: [Result<DType, &str>; 23] = [
    Ok(DType::F32),
    Ok(DType::F16),
    Ok(DType::I32),
    Ok(DType::U8),
    Ok(DType::I64),
    Err("string"),
    Ok(DType::Bool),
    Ok(DType::I16),
    Err("complex64"),
    Ok(DType::I8),
    Ok(DType::F64),
    Err("complex128"),
    Ok(DType::U64),
    Err("resource"),
    Err("variant"),
    Ok(DType::U32),
    Ok(DType::U16),
    Err("int4"),
    Ok(DType::BF16),
    Err("int2"),
    Err("uint4"),
    Err("float8_e4m3fn"),
    Err("float8_e5m2"),
];

const INT4: i8 = 17;
const INT2: i8 = 19;

/// The member of the union of a quantization's details.
const BY_BLOCKS: u8 = 2;

/// How much of an operator is quantized.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quantization {
    None,
    /// Some inputs are, and it gives floats.
    Hybrid,
    Full,
}

impl TensorInfo {
    pub fn dtype(&self) -> Result<DType> {
        match ELEMENT_TYPES.get(self.element_type as usize) {
            Some(&Ok(dtype)) => Ok(dtype),
            Some(Err(name)) => bail!("tensor {:?} has type {name}, which is not supported here", self.name),
            None => bail!("tensor {:?} has the unknown type {}", self.name, self.element_type),
        }
    }

    /// The type of its elements in the graph, where a constant of 2 or 4 bits has 8.
    pub fn unpacked_dtype(&self) -> Result<DType> {
        if self.packed_bits().is_some() { Ok(DType::I8) } else { self.dtype() }
    }

    /// The type of its elements in the file.
    pub fn stored_dtype(&self) -> Result<DType> {
        match self.element_type {
            INT4 => Ok(DType::I4),
            INT2 => Ok(DType::I2),
            _ => self.dtype(),
        }
    }

    /// The width of an element, if each byte of the file holds several.
    pub fn packed_bits(&self) -> Option<usize> {
        match self.element_type {
            INT4 => Some(4),
            INT2 => Some(2),
            _ => None,
        }
    }

    pub fn blocks(&self) -> Result<Option<Blocks>> {
        let details = self.quantization.details.as_ref().filter(|_| self.quantization.details_kind == BY_BLOCKS);
        let blocks = details.map(|table| table.decode_as()).transpose();
        blocks.map_err(|_| error!("the blocks of tensor {:?} are damaged", self.name))
    }

    /// The integer that stands for 0.
    pub fn zero_point(&self) -> i64 {
        self.quantization.zero_points.first().copied().filter(|_| self.is_quantized()).unwrap_or(0)
    }

    /// Converters leave scales on float and index tensors too, where they mean nothing.
    pub fn is_quantized(&self) -> bool {
        let has_scales =
            self.quantization.details_kind != 0 || self.quantization.scales.iter().any(|&scale| scale != 0.0);
        has_scales && self.dtype().ok().is_none_or(|dtype| dtype.is_integer() && dtype.bits() <= 16)
    }

    pub fn extents(&self) -> Result<Vec<usize>> {
        let rank = self.shape.len();
        ensure!(rank <= MAX_RANK, "tensor {:?} has rank {rank}, but the limit is {MAX_RANK}", self.name);
        let extents: Result<_, _> = self.shape.iter().map(|&extent| usize::try_from(extent)).collect();
        extents.map_err(|_| error!("tensor {:?} has the shape {:?}", self.name, self.shape))
    }

    pub fn declared_shape(&self) -> Result<Vec<DeclaredDim>> {
        let declare = |(axis, extent)| match self.signature.get(axis) {
            Some(-1) => DeclaredDim::Stored(extent),
            _ => DeclaredDim::Fixed(extent),
        };
        Ok(self.extents()?.into_iter().enumerate().map(declare).collect())
    }

    /// What a variable holds after a reset. Only `i8` starts at its zero point.
    pub fn zeros(&self, budget: &mut Budget) -> Result<Tensor> {
        let mut bytes = self.zero_bytes(budget)?;
        if self.dtype()? == DType::I8 {
            bytes.fill(self.zero_point() as u8);
        }
        Tensor::from_bytes(self.dtype()?, self.extents()?, bytes)
    }

    /// For a tensor that the file does not spell out: a variable, or a sparse constant.
    pub(super) fn zero_bytes(&self, budget: &mut Budget) -> Result<Vec<u8>> {
        let extents = self.extents()?;
        budget.spend_on(&extents).map_err(|cause| cause.within(format_args!("tensor {:?}", self.name)))?;
        Ok(vec![0; extents.into_iter().fold(self.dtype()?.bytes(), usize::saturating_mul)])
    }
}

impl Blocks {
    /// The number of elements in each.
    pub fn size(&self) -> Result<usize> {
        match (self.length, &self.shape[..]) {
            (size @ 1.., []) | (_, &[1, size @ 1..=i32::MAX]) => Ok(size as usize),
            (size, []) => bail!("its blocks have {size} elements"),
            (_, shape) => bail!("its blocks have the shape {shape:?}, but must lie along a row"),
        }
    }
}

impl Subgraph {
    pub fn quantization(&self, operator: &Operator) -> Quantization {
        let any_of = |list: &[i32]| list.iter().any(|&index| index >= 0 && self.tensor(index).is_quantized());
        let gives_floats = |&index: &i32| self.tensor(index).dtype().is_ok_and(DType::is_float);
        match (any_of(&operator.inputs), any_of(&operator.outputs)) {
            (false, false) => Quantization::None,
            (true, false) if operator.outputs.first().is_some_and(gives_floats) => Quantization::Hybrid,
            _ => Quantization::Full,
        }
    }
}

impl Model {
    pub fn data(&self, tensor: &TensorInfo) -> Bytes {
        self.buffers.get(tensor.buffer as usize).map(|buffer| buffer.data.clone()).unwrap_or_default()
    }

    /// The contents of a tensor that nothing computes.
    pub fn constant(&self, tensor: &TensorInfo, budget: &mut Budget) -> Result<Tensor> {
        let (name, data) = (&tensor.name, self.data(tensor));
        let (dtype, extents) = (tensor.unpacked_dtype()?, tensor.extents()?);
        let within = |cause: Error| cause.within(format_args!("tensor {name:?}"));
        if let Some(sparsity) = &tensor.sparsity {
            let dense = super::sparse::expand(tensor, sparsity, &data, budget)?;
            return Tensor::from_bytes(dtype, extents, dense).map_err(within);
        }
        ensure!(!data.is_empty() || extents.contains(&0), "tensor {name:?} is read before it has a value");
        if tensor.packed_bits().is_some() || dtype == DType::Bool {
            // These are copied, and any number of tensors may share the buffer.
            budget.spend_on(&[data.len()]).map_err(within)?;
        }
        match tensor.packed_bits() {
            Some(bits) => Tensor::from_packed(dtype, extents, bits, &data).map_err(within),
            None => Tensor::from_bytes(dtype, extents, data).map_err(within),
        }
    }
}
