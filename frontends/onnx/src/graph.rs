//! Walks graphs and function bodies, and keeps track of what each name stands for.

mod obstacles;

use std::collections::{HashMap, HashSet};

pub use obstacles::obstacles;
use tosac_middle::limits::quoted;
use tosac_middle::tosa::{Builder, ImportOptions, Region, Value};
use tosac_middle::{DType, Expr, Result, Tensor, bail, ensure, error};

use crate::cut::collect_reads;
use crate::model::{self, Model};
use crate::node::{self, Node};
use crate::ops::sequence::Sequence;
use crate::ops::{self, Convert, optional};
use crate::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto};
use crate::quantized::{Dequantized, Scaled, groups};
use crate::{narrow, tensor, upgrade};

/// A tensor of the model. One of float16 or bfloat16 is held in a float32 value, and codes in their carrier.
#[derive(Clone, Copy)]
pub struct Operand {
    pub value: Value,
    /// The type that it has in the model.
    pub dtype: DType,
}

impl Operand {
    pub fn widen(b: &mut Builder, value: Value) -> Result<Self> {
        Ok(Self { dtype: b.dtype(value), value: b.widen(value)? })
    }

    pub fn constant(b: &mut Builder, tensor: Tensor) -> Result<Self> {
        let (dtype, value) = (tensor.dtype(), b.constant(tensor.reinterpreted(tensor.dtype().carrier())?));
        Ok(Self { dtype, ..Self::widen(b, value)? })
    }

    /// Another value of the same type.
    pub fn with(self, value: Value) -> Self {
        Self { value, ..self }
    }
}

/// What a name stands for.
#[derive(Clone)]
pub enum Item {
    Tensor(Operand),
    Sequence(Sequence),
    Optional {
        /// 1 or 0.
        presence: Expr,
        content: Option<Box<Item>>,
        /// The extent of an input's first axis when it is present.
        rows: Option<usize>,
    },
}

impl Item {
    pub fn tensor(&self) -> Result<Operand> {
        match self {
            Self::Tensor(operand) => Ok(*operand),
            Self::Sequence(_) => bail!("it is a sequence, where only a tensor is supported"),
            Self::Optional { .. } => bail!("it is an optional, where only a tensor is supported"),
        }
    }
}

type Frame<'a> = HashMap<&'a str, Result<Item>>;

pub fn tensors<'a>(items: &[Item], names: impl Iterator<Item = &'a String>) -> Result<Vec<Operand>> {
    items.iter().zip(names).map(|(item, name)| item.tensor().map_err(|cause| cause.within(quoted(name)))).collect()
}

fn define<'a>(frame: &mut Frame<'a>, name: &'a str, item: Result<Item>) -> Result<()> {
    ensure!(frame.insert(name, item).is_none(), "{name:?} is defined twice");
    Ok(())
}

/// What the main graph or one call of a function can see.
pub struct Scope<'a> {
    opset: i64,
    /// The names of each enclosing graph. A weight that cannot be read is an error only where it is used.
    frames: Vec<Frame<'a>>,
    /// The attributes of the call.
    attributes: HashMap<&'a str, &'a AttributeProto>,
    /// The inputs that the call left out.
    omitted: HashSet<&'a str>,
}

impl Scope<'_> {
    pub fn new(opset: i64) -> Self {
        Self { opset, frames: Vec::new(), attributes: HashMap::new(), omitted: HashSet::new() }
    }

    fn optional(&self, name: &str) -> Result<Option<Item>> {
        (!name.is_empty() && !self.omitted.contains(name)).then(|| self.item(name)).transpose()
    }

    fn item(&self, name: &str) -> Result<Item> {
        let found = self.frames.iter().rev().find_map(|frame| frame.get(name)).cloned();
        found.ok_or_else(|| error!("{name:?} is not an input, a weight or the output of a node"))?
    }
}

pub struct Importer<'a> {
    pub builder: Builder,
    pub model: &'a Model<'a>,
    pub scope: Scope<'a>,
    pub dequantized: Dequantized,
    /// The input that each output of the model feeds as a state, unless a node reads that output too.
    pub states: HashMap<String, Operand>,
    /// By the address of the message that holds each.
    weights: HashMap<usize, Operand>,
}

impl AsMut<Builder> for Importer<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl<'a> Importer<'a> {
    pub fn new(model: &'a Model<'a>) -> Self {
        let (dequantized, states, weights) = Default::default();
        Self { builder: Builder::new(), model, scope: Scope::new(model.opset), dequantized, states, weights }
    }

    /// A constant that a message of the file spells out. It is read once, however often its function is called.
    pub fn weight<T>(&mut self, message: &'a T, read: impl FnOnce() -> Result<Tensor>) -> Result<Operand> {
        let address = std::ptr::from_ref(message).addr();
        if let Some(&known) = self.weights.get(&address) {
            return Ok(known);
        }
        let tensor = read()?;
        self.builder.budget.allow_for_weights(tensor.bytes().len());
        let operand = Operand::constant(&mut self.builder, tensor)?;
        self.weights.insert(address, operand);
        Ok(operand)
    }

    pub fn dequantize(&mut self, scaled: Scaled) -> Result<Value> {
        let value = scaled.real(&mut self.builder)?;
        self.dequantized.remember(value, scaled);
        Ok(value)
    }

    /// What the main graph's inputs stand for.
    pub fn arguments(
        &mut self,
        graph: &'a GraphProto,
        values: Vec<Value>,
        options: &ImportOptions,
    ) -> Result<Vec<Item>> {
        let (mut read, mut arguments) = (HashSet::<&str>::new(), Vec::new());
        for node in graph.node.iter().filter(|_| !options.states.is_empty()) {
            let mut own = HashSet::new();
            collect_reads(std::slice::from_ref(node), &[], &mut own);
            // A branch may name its results as its node does.
            read.extend(own.into_iter().filter(|&name| !node.output.iter().any(|output| output == name)));
        }
        for (info, value) in model::inputs(graph).into_iter().zip(values) {
            let tensor = Operand::widen(&mut self.builder, value)?;
            let feeder = options.state_source(&info.name).filter(|output| !read.contains(output.as_str()));
            self.states.extend(feeder.map(|output| (output, tensor)));
            let is_optional = model::optional_type(info).is_some();
            arguments.push(if is_optional {
                optional::input(&self.builder, info, tensor)
            } else {
                Item::Tensor(tensor)
            });
        }
        Ok(arguments)
    }

    /// Converts the main graph or a subgraph, which also sees the names of the graphs around it.
    pub fn graph(&mut self, graph: &'a GraphProto, arguments: &[Operand]) -> Result<Vec<Operand>> {
        let results = self.items(graph, &arguments.iter().copied().map(Item::Tensor).collect::<Vec<_>>())?;
        tensors(&results, graph.output.iter().map(|output| &output.name))
    }

    /// As [`Self::graph`], for one that may take and give more than tensors.
    pub fn items(&mut self, graph: &'a GraphProto, arguments: &[Item]) -> Result<Vec<Item>> {
        let frame = self.frame(graph, arguments)?;
        self.body(frame, &graph.node, graph.output.iter().map(|output| output.name.as_str()))
    }

    /// A node's input, whatever its kind.
    pub fn item(&self, node: &Node, position: usize) -> Result<Option<Item>> {
        node.optional(position);
        node.proto.input.get(position).map_or(Ok(None), |name| self.scope.optional(name))
    }

    /// Builds on in a region, or in a new one.
    pub fn within<T>(
        &mut self,
        region: Option<Region>,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Region, T)> {
        match region {
            Some(region) => self.builder.reopen_region(region),
            None => self.builder.open_region(),
        }
        let (built, region) = (build(self), self.builder.close_region(&[]));
        built.and_then(|built| Ok((region?, built)))
    }

    /// A graph's inputs and weights.
    fn frame(&mut self, graph: &'a GraphProto, arguments: &[Item]) -> Result<Frame<'a>> {
        let inputs = model::inputs(graph);
        ensure!(inputs.len() == arguments.len(), "its graph has {} inputs, not {}", inputs.len(), arguments.len());
        let mut frame = Frame::new();
        for (input, argument) in inputs.iter().zip(arguments).filter(|(input, _)| !input.name.is_empty()) {
            define(&mut frame, &input.name, Ok(argument.clone()))?;
        }
        for weight in &graph.initializer {
            let place = format!("weight {}", quoted(&weight.name));
            self.builder.set_origin(&place);
            let external = &self.model.external;
            let read = || tensor::decode(weight, external).map_err(|cause| cause.within(place));
            let item = self.weight(weight, read).map(Item::Tensor);
            define(&mut frame, &weight.name, item)?;
        }
        for sparse in &graph.sparse_initializer {
            let (name, b) = (&sparse.values.name, &mut self.builder);
            let weight = tensor::decode_sparse(sparse, &self.model.external, &mut b.budget)
                .map_err(|cause| cause.within(format!("weight {}", quoted(name))));
            define(&mut frame, name, weight.and_then(|weight| Operand::constant(b, weight)).map(Item::Tensor))?;
        }
        Ok(frame)
    }

    fn body(
        &mut self,
        frame: Frame<'a>,
        nodes: &'a [NodeProto],
        outputs: impl Iterator<Item = &'a str>,
    ) -> Result<Vec<Item>> {
        self.scope.frames.push(frame);
        let converted =
            nodes.iter().try_for_each(|node| self.node(node).map_err(|e| e.in_nodes([node::describe(node)])));
        let results = converted.and_then(|()| outputs.map(|name| self.scope.item(name)).collect());
        self.scope.frames.pop();
        results
    }

    fn node(&mut self, proto: &'a NodeProto) -> Result<()> {
        let (function, convert) = (self.model.function(proto), ops::find(proto));
        // An operator that takes more than tensors looks those inputs up by name.
        let is_identity = proto.op_type == "Identity" && convert.is_some();
        let takes_items = function.is_some() || is_identity || matches!(convert, Some(Convert::Listed(_)));
        let inputs = proto.input.iter().map(|name| match self.scope.optional(name)?.map(|item| item.tensor()) {
            Some(Err(_)) if takes_items => Ok(None),
            tensor => tensor.transpose().map_err(|cause| cause.within(format_args!("input {}", quoted(name)))),
        });
        let node = Node::new(proto, self.scope.opset, inputs.collect::<Result<_>>()?, self.attributes(proto)?);
        self.builder.set_origin(&node::describe(proto));
        let mut results: Vec<Item> = match (function, convert) {
            (Some(function), _) => self.call(function, &node)?,
            (_, Some(Convert::Listed(convert))) => convert(self, &node)?,
            _ if is_identity && node.peek(0).is_none() => self.item(&node, 0)?.into_iter().collect(),
            _ => self.convert(&node)?.into_iter().map(Item::Tensor).collect(),
        };
        node.check_consumed()?;
        for result in &mut results {
            if let Item::Tensor(Operand { value, .. }) = result {
                *value = self.builder.with_manageable_shape(*value)?;
            }
        }
        let frame = self.scope.frames.last_mut().expect("a node is inside a body");
        for (position, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let result =
                results.get(position).ok_or_else(|| error!("its output {position}, {name:?}, is not supported"));
            define(frame, name, Ok(result?.clone()))?;
        }
        Ok(())
    }

    /// A node's attributes, with references replaced by those of the enclosing call.
    fn attributes(&self, proto: &'a NodeProto) -> Result<Vec<(&'a str, &'a AttributeProto)>> {
        let mut attributes = Vec::new();
        for attribute in &proto.attribute {
            if attribute.reference.is_empty() {
                attributes.push((attribute.name.as_str(), attribute));
            } else if let Some(&passed) = self.scope.attributes.get(attribute.reference.as_str()) {
                ensure!(passed.graph.is_none(), "a graph cannot be passed as the attribute of a function");
                attributes.push((attribute.name.as_str(), passed));
            }
        }
        Ok(attributes)
    }

    fn convert(&mut self, node: &Node<'a>) -> Result<Vec<Operand>> {
        if let Some(inputs) = upgrade::inputs(&mut self.builder, node)? {
            return self.apply_to(node, &node.proto.op_type, inputs);
        }
        match groups::convert(self, node)? {
            Some(results) => Ok(results),
            None => self.apply(ops::find(node.proto), node),
        }
    }

    /// Applies a standard operator, with the attributes of a node, to other inputs.
    pub fn apply_to(&mut self, node: &Node<'a>, operator: &str, inputs: Vec<Option<Operand>>) -> Result<Vec<Operand>> {
        let node = node.with_inputs(inputs);
        let results = self.apply(ops::standard(operator), &node)?;
        node.check_consumed()?;
        Ok(results)
    }

    fn apply(&mut self, convert: Option<Convert>, node: &Node<'a>) -> Result<Vec<Operand>> {
        let b = &mut self.builder;
        let values = match convert {
            Some(Convert::Typed(convert)) => return convert(self, node),
            Some(Convert::Unary(op)) => vec![b.unary(op, node.input(0)?)?],
            Some(Convert::Binary(op)) => vec![b.binary(op, node.input(0)?, node.input(1)?)?],
            Some(Convert::One(convert)) => vec![convert(b, node)?],
            Some(Convert::Many(convert)) => convert(b, node)?,
            Some(Convert::Listed(_)) | None => bail!("the operator is not supported"),
        };
        if let Some(first) = node.peek(0).filter(|first| first.dtype.is_code()) {
            let operator = node.proto.op_type.as_str();
            if groups::MOVEMENTS.contains(&operator) || operator == "Concat" {
                return Ok(values.into_iter().map(|value| first.with(value)).collect());
            }
            let reads_numbers = !narrow::is_float(first.dtype) || matches!(operator, "Shape" | "Size");
            ensure!(reads_numbers, "it cannot take a tensor of {}: cast it first", first.dtype);
        }
        let float = node.first_float_type().filter(|&dtype| dtype != DType::F64).unwrap_or(DType::F32);
        let typed = |value| Operand { value, dtype: if b.dtype(value) == DType::F32 { float } else { b.dtype(value) } };
        Ok(values.into_iter().map(typed).collect())
    }

    /// Inlines a local function.
    fn call(&mut self, function: &'a FunctionProto, node: &Node<'a>) -> Result<Vec<Item>> {
        let mut scope = Scope::new(model::standard_opset(&function.opset_import)?.unwrap_or(self.model.opset));
        let defaults = function.attribute_defaults.iter().map(|default| (&default.name, Some(default)));
        for (name, default) in function.attribute.iter().map(|name| (name, None)).chain(defaults) {
            scope.attributes.extend(node.attribute(name).or(default).map(|value| (name.as_str(), value)));
        }
        let mut frame = HashMap::new();
        for (position, name) in function.input.iter().enumerate() {
            match self.item(node, position)? {
                Some(item) => define(&mut frame, name, Ok(item))?,
                None => drop(scope.omitted.insert(name)),
            }
        }
        let caller = std::mem::replace(&mut self.scope, scope);
        let results = self.body(frame, &function.node, function.output.iter().map(String::as_str));
        self.scope = caller;
        results
    }
}
