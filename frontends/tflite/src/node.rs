//! One operator of the file, with its operands as values of the TOSA graph.

use std::cell::Cell;

use tosac_middle::tosa::ops::BlockWeights;
use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{DType, Expr, Result, Scalar, Tensor, bail, ensure, error};

use crate::file::options::Options;
use crate::file::schema::{Model, Operator, Subgraph, TensorInfo};

/// What a tensor of the file stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Tensor(Value),
    /// The real and the imaginary part.
    Complex(Value, Value),
    /// A handle, which is always known at compile time.
    Resource(VariableKey),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VariableKey {
    Tensor { subgraph: usize, tensor: i32 },
    Resource { container: String, name: String },
}

impl Operand {
    pub fn tensor(&self) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Complex(..) => bail!("a complex tensor is not supported here"),
            Self::Resource(_) => bail!("a resource is not supported here"),
        }
    }
}

pub struct Node<'a> {
    pub model: &'a Model,
    pub operator: &'a Operator,
    pub subgraph: &'a Subgraph,
    /// `None` where an optional input is absent.
    pub operands: Vec<Option<Operand>>,
    /// The inputs that the operator changes in place, by position, with their new values.
    pub updates: Vec<(usize, Value)>,
    /// The weights of a hybrid layer whose input may be rounded to bytes.
    pub block_weights: Option<BlockWeights>,
    options_were_read: Cell<bool>,
}

impl<'a> Node<'a> {
    pub fn new(
        model: &'a Model,
        operator: &'a Operator,
        subgraph: &'a Subgraph,
        operands: Vec<Option<Operand>>,
    ) -> Self {
        Self {
            model,
            operator,
            subgraph,
            operands,
            updates: Vec::new(),
            block_weights: None,
            options_were_read: Cell::new(false),
        }
    }

    pub fn options<T: Options>(&self) -> Result<T> {
        self.options_were_read.set(true);
        self.operator.options()
    }

    pub fn has_unread_options(&self) -> bool {
        self.operator.has_options() && !self.options_were_read.get()
    }

    pub fn has(&self, position: usize) -> bool {
        self.operand(position).is_ok()
    }

    /// Gives an input, which must be a variable tensor, new elements.
    pub fn update(&mut self, b: &mut Builder, position: usize, elements: Value) -> Result<()> {
        let value = b.reshape(elements, &b.shape(self.input(position)?))?;
        self.updates.push((position, value));
        Ok(())
    }

    pub fn operand(&self, position: usize) -> Result<&Operand> {
        self.operands.get(position).and_then(Option::as_ref).ok_or_else(|| error!("input {position} is missing"))
    }

    pub fn operands_from(&self, first: usize) -> Result<Vec<Operand>> {
        (first..self.operands.len()).map(|position| self.operand(position).cloned()).collect()
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        self.operand(position)?.tensor()
    }

    pub fn optional(&self, position: usize) -> Result<Option<Value>> {
        self.operands.get(position).and_then(Option::as_ref).map(Operand::tensor).transpose()
    }

    /// All the inputs, of which there must be some.
    pub fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.operands.len().max(1)).map(|position| self.input(position)).collect()
    }

    /// An input of known rank, and its shape.
    pub fn ranked<const RANK: usize>(&self, b: &Builder, position: usize) -> Result<(Value, [Expr; RANK])> {
        let value = self.input(position)?;
        let shape = b.shape(value).try_into();
        Ok((value, shape.map_err(|_| error!("input {position} has rank {}, not {RANK}", b.rank(value)))?))
    }

    /// An input that must be a float tensor.
    pub fn float(&self, b: &Builder, position: usize) -> Result<Value> {
        let value = self.input(position)?;
        ensure!(b.dtype(value).is_float(), "input {position} has type {}, not a float type", b.dtype(value));
        Ok(value)
    }

    /// The integers of an input that decides a shape.
    pub fn sizes(&self, b: &mut Builder, position: usize) -> Result<Vec<Expr>> {
        b.require_extents(self.input(position)?)
    }

    /// The one integer of an input that decides a shape.
    pub fn size(&self, b: &mut Builder, position: usize) -> Result<Expr> {
        match self.sizes(b, position)?[..] {
            [size] => Ok(size),
            ref sizes => bail!("input {position} has {} elements, not 1", sizes.len()),
        }
    }

    /// The axes of `of` that an input lists.
    pub fn axes(&self, b: &mut Builder, position: usize, of: Value) -> Result<Vec<usize>> {
        b.require_ints(self.input(position)?)?.into_iter().map(|axis| b.axis(of, axis)).collect()
    }

    pub fn axis(&self, b: &mut Builder, position: usize, of: Value) -> Result<usize> {
        match self.axes(b, position, of)?[..] {
            [axis] => Ok(axis),
            ref axes => bail!("input {position} lists {} axes, not 1", axes.len()),
        }
    }

    /// What the file says of an input.
    pub fn input_info(&self, position: usize) -> Result<&'a TensorInfo> {
        self.operand(position)?;
        Ok(self.subgraph.tensor(self.operator.inputs[position]))
    }

    pub fn output(&self, position: usize) -> Result<&'a TensorInfo> {
        let index = self.operator.outputs.get(position).ok_or_else(|| error!("output {position} is missing"))?;
        Ok(self.subgraph.tensor(*index))
    }

    /// A constant that is no input, by its index in the subgraph.
    pub fn constant(&self, b: &mut Builder, index: i32) -> Result<Tensor> {
        let tensor = self.subgraph.tensors.get(index as usize).ok_or_else(|| error!("there is no tensor {index}"))?;
        self.model.constant(tensor, &mut b.budget)
    }

    pub fn intermediate(&self, position: usize) -> Result<&'a TensorInfo> {
        let tensor = self.operator.intermediates.get(position).and_then(|&at| self.subgraph.tensors.get(at as usize));
        tensor.ok_or_else(|| error!("intermediate tensor {position} is missing"))
    }

    /// The element of the first output that stands for 0.
    pub fn zero(&self, dtype: DType) -> Result<Scalar> {
        Ok(Scalar::from_i64(dtype, self.output(0)?.zero_point()))
    }

    pub fn output_dtype(&self, position: usize) -> Result<DType> {
        self.output(position)?.dtype()
    }
}

/// An option such as a stride.
pub fn positive(what: &str, value: i32) -> Result<usize> {
    ensure!(value > 0, "its {what} is {value}, but must be positive");
    Ok(value as usize)
}

pub fn all_positive(what: &str, values: &[i32]) -> Result<Vec<usize>> {
    values.iter().map(|&value| positive(what, value)).collect()
}
