//! A model as ONNX Runtime's interface describes it, with the files that hold its weights.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use bytes::Bytes;
use prost::Message;
use serde_json::{Value, json};
use tosac_middle::{Result, error};

use crate::labels::Labels;
use crate::proto::{self, GraphProto, ModelProto, NodeProto, TensorProto, TensorTypeProto};
use crate::wire::{Kind, check_size};

/// By number, from 1.
const ELEMENT_TYPES: &str = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64 \
    complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 \
    float8e8m0 uint2 int2";

/// What an import leaves unread. Its text need not be valid.
#[derive(Clone, PartialEq, Message)]
struct Header {
    #[prost(bytes = "bytes", tag = "2")]
    producer_name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    domain: Bytes,
    #[prost(int64, optional, tag = "5")]
    version: Option<i64>,
    #[prost(bytes = "bytes", tag = "6")]
    description: Bytes,
    #[prost(message, required, tag = "7")]
    graph: GraphHeader,
    #[prost(message, repeated, tag = "14")]
    metadata: Vec<Entry>,
}

#[derive(Clone, PartialEq, Message)]
struct GraphHeader {
    #[prost(bytes = "bytes", tag = "2")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    description: Bytes,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<Port>,
    #[prost(message, repeated, tag = "12")]
    outputs: Vec<Port>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Clone, PartialEq, Message)]
struct Port {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    ty: Type,
}

#[derive(Clone, PartialEq, Message)]
struct Type {
    #[prost(message, optional, tag = "1")]
    tensor: Option<TensorTypeProto>,
    #[prost(message, optional, boxed, tag = "4")]
    sequence: Option<Box<Container>>,
    #[prost(message, optional, boxed, tag = "5")]
    map: Option<Box<Map>>,
    #[prost(message, optional, boxed, tag = "9")]
    optional: Option<Box<Container>>,
}

#[derive(Clone, PartialEq, Message)]
struct Container {
    #[prost(message, required, tag = "1")]
    content: Type,
}

#[derive(Clone, PartialEq, Message)]
struct Map {
    #[prost(int32, tag = "1")]
    key: i32,
    #[prost(message, required, tag = "2")]
    value: Type,
}

/// Imports nothing, so it also describes a model that cannot be compiled.
pub fn describe(file: Bytes) -> Result<Value> {
    let foreign = |_| error!(ModelFile: "the file is truncated, or is not an ONNX model");
    check_size(&file, Kind::Model)?;
    let (header, model) = (Header::decode(file.clone()).map_err(foreign)?, ModelProto::decode(file).map_err(foreign)?);
    let mut graph = model.graph.unwrap_or_default();
    crate::order::sort_graph(&mut graph)?;
    let mut contents = Contents::default();
    contents.add_graph(&graph);
    model.functions.iter().for_each(|function| contents.add_nodes(&function.node, &function.attribute_defaults));
    let weights: HashSet<&String> = graph.weight_names().collect();
    let (defaults, inputs): (Vec<_>, Vec<_>) = header.graph.inputs.iter().partition(|own| weights.contains(&own.name));
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    let metadata: BTreeMap<_, _> = header.metadata.iter().map(|own| (text(&own.key), text(&own.value))).collect();
    let labels = Labels::of(&graph).of_outputs(&graph);
    let output = |port: &Port| {
        let mut description = port.describe();
        description["labels"] = labels.get(&port.name).map_or(&[][..], |own| &own.labels).into();
        description
    };
    Ok(json!({
        "data_files": contents.data_files,
        "has_seed": contents.has_seed,
        "inputs": inputs.into_iter().map(Port::describe).collect::<Value>(),
        "outputs": header.graph.outputs.iter().map(output).collect::<Value>(),
        // Before version 4, every weight had to be listed as an input.
        "overridable": defaults.into_iter().filter(|_| model.ir_version >= 4).map(Port::describe).collect::<Value>(),
        "metadata": {
            "producer_name": text(&header.producer_name),
            "domain": text(&header.domain),
            "version": header.version.unwrap_or(i64::MAX),
            "description": text(&header.description),
            "graph_name": text(&header.graph.name),
            "graph_description": text(&header.graph.description),
            "custom_metadata_map": metadata,
        },
    }))
}

impl Port {
    fn describe(&self) -> Value {
        let extent = |dim: &proto::Dimension| match &dim.extent {
            Some(proto::Extent::Value(extent @ 0..)) => json!(extent),
            Some(proto::Extent::Name(name)) if !name.is_empty() => json!(name),
            _ => Value::Null,
        };
        let tensor = &self.ty.optional.as_ref().map_or(&self.ty, |optional| &optional.content).tensor;
        let shape = tensor.as_ref().and_then(|tensor| tensor.shape.as_ref());
        let shape = shape.map(|shape| shape.dim.iter().map(extent).collect::<Value>());
        json!({"name": self.name, "type": self.ty.spelling(), "shape": shape})
    }
}

impl Type {
    /// As ONNX's documents have it.
    fn spelling(&self) -> Option<String> {
        let element = |number: i32| ELEMENT_TYPES.split(' ').nth(usize::try_from(number).ok()?.checked_sub(1)?);
        Some(match self {
            Self { tensor: Some(tensor), .. } => format!("tensor({})", element(tensor.elem_type)?),
            Self { sequence: Some(sequence), .. } => format!("seq({})", sequence.content.spelling()?),
            Self { map: Some(map), .. } => format!("map({},{})", element(map.key)?, map.value.spelling()?),
            Self { optional, .. } => format!("optional({})", optional.as_ref()?.content.spelling()?),
        })
    }
}

#[derive(Default)]
struct Contents<'a> {
    data_files: BTreeSet<&'a str>,
    /// Whether a node fixes its random numbers.
    has_seed: bool,
}

impl<'a> Contents<'a> {
    fn add_graph(&mut self, graph: &'a GraphProto) {
        let sparse = graph.sparse_initializer.iter().flat_map(|sparse| [&sparse.values, &sparse.indices]);
        graph.initializer.iter().chain(sparse).for_each(|tensor| self.add_tensor(tensor));
        self.add_nodes(&graph.node, &[]);
    }

    fn add_nodes(&mut self, nodes: &'a [NodeProto], defaults: &'a [proto::AttributeProto]) {
        for attribute in nodes.iter().flat_map(|node| &node.attribute).chain(defaults) {
            self.has_seed |= attribute.name == "seed";
            attribute.tensor.iter().for_each(|tensor| self.add_tensor(tensor));
            attribute.graph.iter().for_each(|graph| self.add_graph(graph));
        }
    }

    fn add_tensor(&mut self, tensor: &'a TensorProto) {
        let locations = tensor.external_data.iter().filter(|entry| tensor.is_external && entry.key == "location");
        self.data_files.extend(locations.map(|entry| entry.value.as_str()));
    }
}
