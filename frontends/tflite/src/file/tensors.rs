//! The types and the contents of a file's tensors.

use tosac_middle::{DType, Result, Tensor, bail, ensure, error};

use super::schema::{Model, Operator, Subgraph, TensorInfo};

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

/// The most bytes in a tensor that the file does not spell out: a variable, or a sparse constant.
const LARGEST_IMPLICIT: usize = 1 << 30;

impl TensorInfo {
    pub fn dtype(&self) -> Result<DType> {
        match ELEMENT_TYPES.get(self.element_type as usize) {
            Some(&Ok(dtype)) => Ok(dtype),
            Some(Err(name)) => bail!("tensor {:?} has type {name}, which is not supported here", self.name),
            None => bail!("tensor {:?} has the unknown type {}", self.name, self.element_type),
        }
    }

    /// Converters leave scales on float and index tensors too, where they mean nothing.
    pub fn is_quantized(&self) -> bool {
        let has_scales =
            self.quantization.details_kind != 0 || self.quantization.scales.iter().any(|&scale| scale != 0.0);
        has_scales && self.dtype().ok().is_none_or(|dtype| dtype.is_integer() && dtype.bits() <= 16)
    }

    pub fn extents(&self) -> Result<Vec<usize>> {
        let extents: Result<_, _> = self.shape.iter().map(|&extent| usize::try_from(extent)).collect();
        extents.map_err(|_| error!("tensor {:?} has the shape {:?}", self.name, self.shape))
    }

    pub fn zeros(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.dtype()?, self.extents()?, self.zero_bytes()?)
    }

    pub(super) fn zero_bytes(&self) -> Result<Vec<u8>> {
        let size = self.extents()?.into_iter().fold(self.dtype()?.bytes(), usize::saturating_mul);
        ensure!(
            size <= LARGEST_IMPLICIT,
            "tensor {:?} of shape {:?} is over the limit of 1 GiB",
            self.name,
            self.shape
        );
        Ok(vec![0; size])
    }
}

impl Subgraph {
    pub fn is_quantized(&self, operator: &Operator) -> bool {
        operator.inputs.iter().chain(&operator.outputs).any(|&index| index >= 0 && self.tensor(index).is_quantized())
    }
}

impl Model {
    /// The contents of a tensor that nothing computes.
    pub fn constant(&self, tensor: &TensorInfo) -> Result<Tensor> {
        let name = &tensor.name;
        ensure!(tensor.external_buffer == 0, "tensor {name:?} is kept in another file, which is not supported");
        let data = self.buffers.get(tensor.buffer as usize).map(|buffer| buffer.data.clone()).unwrap_or_default();
        let (dtype, extents) = (tensor.dtype()?, tensor.extents()?);
        let data = match &tensor.sparsity {
            Some(sparsity) => super::sparse::expand(tensor, sparsity, &data)?.into(),
            None if data.is_empty() && !extents.contains(&0) => bail!("tensor {name:?} is read before it has a value"),
            None if dtype == DType::Bool => data.iter().map(|&byte| u8::from(byte != 0)).collect(),
            None => data,
        };
        Tensor::from_bytes(dtype, extents, data).map_err(|error| error.within(format_args!("tensor {name:?}")))
    }
}
