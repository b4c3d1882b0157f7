//! One node's inputs and attributes. Each must be consumed, so that none is ever silently ignored.

use std::cell::Cell;

use tosac_middle::limits::quoted;
use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{DType, Result, bail, ensure, error};

use crate::graph::Operand;
use crate::model::is_standard;
use crate::proto::{AttributeProto, AttributeType, GraphProto, NodeProto, TensorProto};

/// With its domain, unless it is a standard one.
pub fn operator(node: &NodeProto) -> String {
    if is_standard(&node.domain) { node.op_type.clone() } else { format!("{}.{}", node.domain, node.op_type) }
}

/// How messages name a node: by its name, or else by its first output.
pub fn name(node: &NodeProto) -> String {
    match node.output.iter().find(|output| !output.is_empty()) {
        Some(output) if node.name.is_empty() => format!("the one that gives {}", quoted(output)),
        _ => quoted(&node.name),
    }
}

pub fn describe(node: &NodeProto) -> String {
    let operator = node.op_type.escape_debug();
    match node.output.iter().find(|output| !output.is_empty()) {
        Some(output) if node.name.is_empty() => format!("the {operator} node that gives {}", quoted(output)),
        _ => format!("{operator} node {}", quoted(&node.name)),
    }
}

pub struct Node<'a> {
    pub proto: &'a NodeProto,
    /// The version of the standard operators.
    pub opset: i64,
    inputs: Vec<(Option<Operand>, Cell<bool>)>,
    attributes: Vec<(&'a str, &'a AttributeProto, Cell<bool>)>,
}

impl<'a> Node<'a> {
    pub fn new(
        proto: &'a NodeProto,
        opset: i64,
        inputs: Vec<Option<Operand>>,
        attributes: Vec<(&'a str, &'a AttributeProto)>,
    ) -> Self {
        let inputs = inputs.into_iter().map(|input| (input, Cell::new(false))).collect();
        let attributes = attributes.into_iter().map(|(name, value)| (name, value, Cell::new(false))).collect();
        Self { proto, opset, inputs, attributes }
    }

    /// The same node with other inputs. It takes over the duty to consume the attributes.
    pub fn with_inputs(&self, inputs: Vec<Option<Operand>>) -> Self {
        let handed = |(name, value, consumed): &(_, _, Cell<bool>)| (*name, *value, Cell::new(consumed.replace(true)));
        Self {
            attributes: self.attributes.iter().map(handed).collect(),
            ..Self::new(self.proto, self.opset, inputs, Vec::new())
        }
    }

    /// All the inputs, with another in the first place.
    pub fn with_first(&self, first: Operand) -> Vec<Option<Operand>> {
        let rest = (1..self.inputs.len()).map(|position| self.optional_operand(position));
        [Some(first)].into_iter().chain(rest).collect()
    }

    /// An input, which is not consumed.
    pub fn peek(&self, position: usize) -> Option<Operand> {
        self.inputs.get(position)?.0
    }

    pub fn check_consumed(&self) -> Result<()> {
        if let Some((name, ..)) = self.attributes.iter().find(|(.., consumed)| !consumed.get()) {
            bail!("its attribute {name:?} is not supported");
        }
        if let Some(position) = self.inputs.iter().position(|(input, consumed)| input.is_some() && !consumed.get()) {
            bail!("its input {position}, {:?}, is not supported", self.proto.input[position]);
        }
        Ok(())
    }

    pub fn first_float_type(&self) -> Option<DType> {
        self.inputs.iter().filter_map(|(input, _)| Some(input.as_ref()?.dtype)).find(|dtype| dtype.is_float())
    }

    /// Whether the model names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn optional_operand(&self, position: usize) -> Option<Operand> {
        let (input, consumed) = self.inputs.get(position)?;
        consumed.set(true);
        *input
    }

    pub fn operand(&self, position: usize) -> Result<Operand> {
        self.optional_operand(position).ok_or_else(|| error!("its input {position} is missing"))
    }

    pub fn operands_from(&self, first: usize) -> Result<Vec<Operand>> {
        (first..self.inputs.len()).map(|position| self.operand(position)).collect()
    }

    pub fn optional(&self, position: usize) -> Option<Value> {
        self.optional_operand(position).map(|operand| operand.value)
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        Ok(self.operand(position)?.value)
    }

    /// All the inputs, of which there is at least one.
    pub fn inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn attribute(&self, name: &str) -> Option<&'a AttributeProto> {
        let (_, value, consumed) = self.attributes.iter().find(|(own, ..)| *own == name)?;
        consumed.set(true);
        Some(value)
    }

    /// Consumes attributes that have no bearing on the result.
    pub fn ignore(&self, names: &[&str]) {
        for name in names {
            self.attribute(name);
        }
    }

    pub fn get<T: Attribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let read = |attribute: &'a AttributeProto| {
            let value = (attribute.kind == T::KIND as i32).then(|| T::read(attribute)).flatten();
            value.ok_or_else(|| error!("its attribute {name:?} must be {}", T::EXPECTED))
        };
        self.attribute(name).map(read).transpose()
    }

    pub fn or<T: Attribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.get(name)?.unwrap_or(default))
    }

    pub fn required<T: Attribute<'a>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| error!("its attribute {name:?} is missing"))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.or(name, false)
    }

    /// The meaning of a string attribute. The first choice is the default.
    pub fn choice<T: Clone>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = self.or(name, choices[0].0)?;
        let choice = choices.iter().find(|(known, _)| *known == text).map(|(_, meaning)| meaning.clone());
        choice.ok_or_else(|| error!("its attribute {name:?} has the value {text:?}, which is not supported"))
    }

    /// Refuses an integer attribute that does not have its default value.
    pub fn only_default(&self, name: &str, default: i64) -> Result<()> {
        let value = self.or(name, default)?;
        ensure!(value == default, "its attribute {name:?} has the value {value}, which is not supported");
        Ok(())
    }

    /// The attribute `axis`, as an axis of `x`.
    pub fn axis(&self, b: &Builder, x: Value, default: i64) -> Result<usize> {
        b.axis(x, self.or("axis", default)?)
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    pub fn ints(&self, b: &mut Builder, name: &str, position: usize) -> Result<Option<Vec<i64>>> {
        match self.get(name)? {
            Some(ints) => Ok(Some(ints)),
            None => self.optional(position).map(|input| b.require_ints(input)).transpose(),
        }
    }
}

/// A type that an attribute can be read as.
pub trait Attribute<'a>: Sized {
    const KIND: AttributeType;
    const EXPECTED: &'static str;

    fn read(attribute: &'a AttributeProto) -> Option<Self>;
}

/// A count, a stride or the like. The limit keeps arithmetic on a few of them from overflowing.
fn count(value: i64) -> Option<usize> {
    (0..=i32::MAX.into()).contains(&value).then_some(value as usize)
}

macro_rules! attributes {
    ($($rust:ty: $kind:ident, $expected:literal, |$attribute:ident| $read:expr;)*) => {$(
        impl<'a> Attribute<'a> for $rust {
            const KIND: AttributeType = AttributeType::$kind;
            const EXPECTED: &'static str = $expected;

            fn read($attribute: &'a AttributeProto) -> Option<Self> {
                $read
            }
        }
    )*};
}

attributes! {
    i64: Int, "an integer", |a| Some(a.int);
    bool: Int, "an integer", |a| Some(a.int != 0);
    usize: Int, "an integer from 0 to 2^31 - 1", |a| count(a.int);
    f64: Float, "a float", |a| Some(a.float.into());
    &'a str: String, "a string", |a| str::from_utf8(&a.string).ok();
    Vec<i64>: Ints, "a list of integers", |a| Some(a.ints.clone());
    Vec<usize>: Ints, "a list of integers from 0 to 2^31 - 1", |a| a.ints.iter().copied().map(count).collect();
    Vec<f32>: Floats, "a list of floats", |a| Some(a.floats.clone());
    Vec<&'a str>: Strings, "a list of strings", |a| a.strings.iter().map(|s| str::from_utf8(s).ok()).collect();
    &'a TensorProto: Tensor, "a tensor", |a| a.tensor.as_deref();
    &'a GraphProto: Graph, "a graph", |a| a.graph.as_deref();
}
