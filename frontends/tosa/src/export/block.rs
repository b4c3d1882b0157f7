//! Adds tensors and operators to a block, and holds them to the types that the specification allows.

use std::cell::OnceCell;
use std::rc::Rc;

use tosac_middle::DType::{self, BF16, Bool, F16, F32, I8, I16, I32};
use tosac_middle::{Expr, Result, Scalar, Tensor, TensorType, ensure, error};

use super::Names;
use crate::schema::{Attributes, Block, Operator, ShapeInfo, TensorInfo};
use crate::{operators, types};

/// The limit of the specification's level 8K, and of its reference model.
const MAX_RANK: usize = 6;

#[derive(Clone)]
pub struct Operand {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub constant: Option<Tensor>,
    /// The `i8` elements and the zero point of which these are the differences.
    pub centered_from: Option<Rc<(Operand, i8)>>,
    /// A constant enters the file, and gets its name, when an operator first reads it.
    name: Rc<OnceCell<String>>,
}

impl Operand {
    /// Nothing, unless the shape is fixed.
    pub fn new(name: String, ty: &TensorType) -> Option<Self> {
        Some(Self::named(name, ty.dtype, ty.static_shape()?))
    }

    fn named(name: String, dtype: DType, shape: Vec<usize>) -> Self {
        Self { dtype, shape, constant: None, centered_from: None, name: Rc::new(name.into()) }
    }

    pub fn constant(tensor: Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().into());
        Self { dtype, shape, constant: Some(tensor), centered_from: None, name: Rc::default() }
    }

    /// One element in a tensor of this rank.
    pub fn scalar(value: Scalar, rank: usize) -> Result<Self> {
        Tensor::scalar(value).reshaped(vec![1; rank]).map(Self::constant)
    }

    /// A constant that broadcasts to this operand.
    pub fn like(&self, value: i64) -> Result<Self> {
        Self::scalar(Scalar::from_i64(self.dtype, value), self.shape.len())
    }

    /// A zero point, or another setting that an operator takes as a tensor.
    pub fn setting(dtype: DType, value: i64) -> Result<Self> {
        Self::scalar(Scalar::from_i64(dtype, value), 1)
    }

    pub fn centered(self, bytes: Self, zero_point: i8) -> Self {
        Self { centered_from: Some(Rc::new((bytes, zero_point))), ..self }
    }

    pub fn splat_value(&self) -> Option<Scalar> {
        self.constant.as_ref()?.splat_value()
    }

    fn info(&self, name: &str) -> Result<TensorInfo> {
        let element_type = types::code(self.dtype).ok_or_else(|| error!("on {}", self.dtype))?;
        ensure!(!self.shape.contains(&0), "on an empty tensor");
        ensure!(self.shape.len() <= MAX_RANK, "on a rank over {MAX_RANK}");
        Ok(TensorInfo { name: name.into(), shape: integers(&self.shape), element_type, ..TensorInfo::default() })
    }
}

pub fn integers(sizes: &[usize]) -> Vec<i32> {
    sizes.iter().map(|&size| size as i32).collect()
}

pub fn fixed<'a>(sizes: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<i64>> {
    sizes.into_iter().map(|size| size.as_constant().ok_or_else(|| error!("on a size that depends on data"))).collect()
}

/// Whether an operator of the specification has a form whose main operand has this type.
pub fn takes(name: &str, dtype: DType) -> bool {
    let is_float = matches!(dtype, F16 | BF16 | F32);
    match name {
        "ABS" | "ADD" | "SUB" | "MAXIMUM" | "MINIMUM" | "EQUAL" | "GREATER" | "GREATER_EQUAL" | "REDUCE_SUM" => {
            is_float || dtype == I32
        }
        // These two saturate or widen narrower integers, where ours wrap.
        "NEGATE" | "MUL" => is_float || dtype == I32,
        "ARGMAX" | "AVG_POOL2D" | "CLAMP" | "MAX_POOL2D" | "RESIZE" => is_float || matches!(dtype, I8 | I16),
        "REDUCE_PRODUCT" => is_float,
        "CLZ" | "INTDIV" | "RESCALE" => dtype == I32,
        "GATHER" | "SCATTER" => is_float || matches!(dtype, I8 | I16 | I32),
        _ => is_float || matches!(dtype, Bool | I8 | I16 | I32),
    }
}

pub struct BlockWriter<'a> {
    pub(super) block: &'a mut Block,
    pub(super) names: &'a mut Names,
}

impl BlockWriter<'_> {
    pub fn input(&mut self, name: &str, ty: &TensorType) -> Result<Operand> {
        let input = Operand::new(name.into(), ty).ok_or_else(|| error!("on a size that depends on data"))?;
        self.block.tensors.push(input.info(name)?);
        Ok(input)
    }

    pub fn output(&mut self, name: &str, x: &Operand) -> Result<()> {
        self.add("IDENTITY", Attributes::Empty, &[x], &[Operand::named(name.into(), x.dtype, x.shape.clone())])
    }

    /// Declares a variable, and gives the value that it has when a call starts. The reference model reads
    /// and writes variables only by copies.
    pub fn read_variable(&mut self, name: &str, initial: &Tensor) -> Result<Operand> {
        let variable = Operand::named(name.into(), initial.dtype(), initial.shape().into());
        let info = variable.info(name).map_err(|cause| error!("TOSA 1.0 cannot have the state {name:?}, {cause}"))?;
        let (data, variable_name) = (initial.bytes().clone(), name.into());
        self.block.tensors.push(TensorInfo { data, is_variable: true, variable_name, ..info });
        self.apply("IDENTITY", Attributes::Empty, &[&variable], &variable)
    }

    pub fn write_variable(&mut self, name: &str, x: &Operand) -> Result<()> {
        let inputs = vec![self.name(x)?];
        self.push("IDENTITY", Attributes::Empty, inputs, vec![name.into()])
    }

    /// An operand that the specification calls a shape.
    pub fn shape(&mut self, extents: impl IntoIterator<Item = i64>) -> Result<Operand> {
        let (name, data): (_, Vec<u8>) =
            (self.names.numbered("shape"), extents.into_iter().flat_map(i64::to_le_bytes).collect());
        self.block.shapes.push(ShapeInfo { name: name.clone(), length: data.len() as u32 / 8, data: data.into() });
        self.push("CONST_SHAPE", Attributes::Empty, Vec::new(), vec![name.clone()])?;
        Ok(Operand::named(name, I32, Vec::new()))
    }

    /// Adds an operator whose one result has the type of `like`.
    pub fn apply(
        &mut self,
        name: &str,
        attributes: Attributes,
        inputs: &[&Operand],
        like: &Operand,
    ) -> Result<Operand> {
        self.apply_as(name, attributes, inputs, like.dtype, &like.shape)
    }

    pub fn apply_as(
        &mut self,
        name: &str,
        attributes: Attributes,
        inputs: &[&Operand],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Operand> {
        ensure!(takes(name, inputs[0].dtype), "on {}", inputs[0].dtype);
        let result = Operand::named(self.names.numbered(&name.to_lowercase()), dtype, shape.into());
        self.add(name, attributes, inputs, std::slice::from_ref(&result))?;
        Ok(result)
    }

    pub fn add(&mut self, name: &str, attributes: Attributes, inputs: &[&Operand], results: &[Operand]) -> Result<()> {
        let inputs = inputs.iter().map(|input| self.name(input)).collect::<Result<_>>()?;
        let mut outputs = Vec::new();
        for result in results {
            let name = self.name(result)?;
            self.block.tensors.push(result.info(&name)?);
            outputs.push(name);
        }
        self.push(name, attributes, inputs, outputs)
    }

    fn name(&mut self, x: &Operand) -> Result<String> {
        if let Some(name) = x.name.get() {
            return Ok(name.clone());
        }
        let (name, data) = (self.names.numbered("const"), x.constant.as_ref().map(Tensor::bytes));
        self.block.tensors.push(TensorInfo { data: data.cloned().unwrap_or_default(), ..x.info(&name)? });
        self.push("CONST", Attributes::Empty, Vec::new(), vec![name.clone()])?;
        Ok(x.name.get_or_init(|| name).clone())
    }

    fn push(&mut self, name: &str, attributes: Attributes, inputs: Vec<String>, outputs: Vec<String>) -> Result<()> {
        // An operator that TOSA lacks needs no more words than its name.
        let code = operators::code(name).ok_or_else(|| error!(""))?;
        self.block.operators.push(Operator { code: code.into(), attributes_kind: code, attributes, inputs, outputs });
        Ok(())
    }
}
