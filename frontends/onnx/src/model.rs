//! A model file: its operator sets, its functions and its interface.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;

use prost::Message;
use tosac_frontend::file::{self, ExternalData};
use tosac_middle::tosa::{Builder, DeclaredDim, DeclaredInput, ImportOptions, Module, Value};
use tosac_middle::{DType, Result, bail, ensure, error};

use crate::declaration::port_quantization;
use crate::graph::{Importer, Operand, tensors};
use crate::labels::{Labels, STRING};
use crate::proto::*;
use crate::wire::{Kind, check_size};
use crate::{order, survey, tensor, upgrade};

const OPSETS: RangeInclusive<i64> = 1..=29;

/// Reads an ONNX file as a TOSA module, whose weights stay in the mapped file.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Module> {
    let (proto, graph) = read(path)?;
    import_graph(path, &proto, &graph, options)
}

/// A file's model, and the main graph that was taken out of it, with all nodes in execution order.
pub fn read(path: &Path) -> Result<(ModelProto, GraphProto)> {
    let foreign = || error!(ModelFile: "{} is truncated, or is not an ONNX model", path.display());
    let file = file::map(path)?;
    check_size(&file, Kind::Model)?;
    let mut proto = ModelProto::decode(file).map_err(|_| foreign())?;
    let mut graph = proto.graph.take().filter(|_| !proto.opset_import.is_empty()).ok_or_else(foreign)?;
    order::sort_graph(&mut graph)?;
    proto.functions.iter_mut().try_for_each(order::sort_function)?;
    let opset = stated_opset(&proto.opset_import).unwrap_or(*OPSETS.end());
    upgrade::attributes(&mut graph.node, opset);
    for function in &mut proto.functions {
        upgrade::attributes(&mut function.node, stated_opset(&function.opset_import).unwrap_or(opset));
    }
    Ok((proto, graph))
}

pub fn import_graph(path: &Path, proto: &ModelProto, graph: &GraphProto, options: &ImportOptions) -> Result<Module> {
    let model = Model::new(path, proto, standard_opset(&proto.opset_import)?);
    let has_twin = |&own: &&FunctionProto| {
        let kept = model.functions[&(&*own.domain, &*own.name, &*own.overload)];
        !std::ptr::eq(kept, own) && kept != own
    };
    if let Some(twin) = proto.functions.iter().find(has_twin) {
        bail!("the model has two different functions named {:?}", twin.name);
    }
    survey::unsupported(&model, graph)?.check()?;
    ensure!(!graph.output.is_empty(), "the model has no outputs");

    let labels = Labels::of(graph);
    let (metadata, graph) = (labels.of_outputs(graph), &*labels.numbered(graph)?);
    let mut importer = Importer::new(&model);
    let declared = inputs(graph).into_iter().map(declared_input).collect::<Result<Vec<_>>>()?;
    let values = importer.builder.declare_inputs(&declared, options)?;
    let arguments = importer.arguments(graph, values, options)?;
    let results = tensors(&importer.items(graph, &arguments)?, graph.output.iter().map(|output| &output.name))?;

    let mut builder = importer.builder;
    let mut outputs = Vec::new();
    for (info, result) in graph.output.iter().zip(results) {
        let value = narrow_output(&mut builder, info, result);
        outputs.push((info.name.clone(), value.map_err(|cause| cause.within(format!("output {:?}", info.name)))?));
    }
    Ok(Module { quantization: port_quantization(graph, &model.external), metadata, ..builder.finish(outputs)? })
}

/// What all the graphs of a model share.
pub struct Model<'a> {
    pub opset: i64,
    /// By domain, name and overload.
    functions: HashMap<(&'a str, &'a str, &'a str), &'a FunctionProto>,
    pub external: ExternalData,
}

impl<'a> Model<'a> {
    pub fn new(path: &Path, proto: &'a ModelProto, opset: Option<i64>) -> Self {
        Self {
            opset: opset.unwrap_or(*OPSETS.end()),
            functions: proto.functions.iter().map(|f| ((&*f.domain, &*f.name, &*f.overload), f)).collect(),
            external: ExternalData::beside(path),
        }
    }

    /// The local function that a node calls, if it calls one.
    pub fn function(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        self.functions.get(&(&node.domain, &node.op_type, &node.overload)).copied()
    }
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn stated_opset(imports: &[OperatorSetIdProto]) -> Option<i64> {
    imports.iter().rfind(|import| is_standard(&import.domain)).map(|import| import.version)
}

/// The version of the standard operators, if they are imported.
pub fn standard_opset(imports: &[OperatorSetIdProto]) -> Result<Option<i64>> {
    let version = stated_opset(imports);
    if let Some(version) = version.filter(|version| !OPSETS.contains(version)) {
        let (oldest, newest) = OPSETS.into_inner();
        bail!(
            "the model uses opset {version}, but only {oldest} to {newest} are supported; onnx.version_converter converts it"
        );
    }
    Ok(version)
}

/// The inputs that a caller gives. One that has an initializer is a weight.
pub fn inputs(graph: &GraphProto) -> Vec<&ValueInfoProto> {
    let weights: HashSet<&str> = graph.weight_names().map(String::as_str).collect();
    graph.input.iter().filter(|input| !weights.contains(input.name.as_str())).collect()
}

pub fn tensor_type(info: &ValueInfoProto) -> Option<&TensorTypeProto> {
    optional_type(info).or(info.ty.as_ref())?.tensor.as_ref()
}

pub fn optional_type(info: &ValueInfoProto) -> Option<&TypeProto> {
    info.ty.as_ref()?.optional.as_ref()?.content.as_ref()
}

pub fn declared_input(info: &ValueInfoProto) -> Result<DeclaredInput> {
    let place = format!("input {:?}", info.name);
    let declared =
        tensor_type(info).ok_or_else(|| error!("{place} is not a tensor, and only tensors are supported"))?;
    ensure!(
        declared.elem_type != STRING,
        "{place} holds strings, and only numbers are supported: export the model without the steps that encode text"
    );
    let mut shape: Option<Vec<_>> = declared.shape.as_ref().map(|shape| shape.dim.iter().map(declared_dim).collect());
    // An optional input is left out by giving it no entries along its first axis.
    if let Some(first) = shape.as_mut().and_then(|shape| shape.first_mut()).filter(|_| optional_type(info).is_some()) {
        *first = DeclaredDim::Open;
    }
    Ok(DeclaredInput {
        name: info.name.clone(),
        dtype: tensor::dtype(declared.elem_type).map_err(|cause| cause.within(place))?,
        shape,
    })
}

pub fn declared_dim(dim: &Dimension) -> DeclaredDim {
    match &dim.extent {
        Some(Extent::Value(extent)) => usize::try_from(*extent).map_or(DeclaredDim::Open, DeclaredDim::Fixed),
        // Exporters write these for any unknown size, so two of them need not be equal.
        Some(Extent::Name(name)) if !matches!(name.as_str(), "" | "?" | "*" | "-1" | "None") => {
            DeclaredDim::Named(name.clone())
        }
        _ => DeclaredDim::Open,
    }
}

/// Rounds a result that was computed in float32 to the type that the model declares for it.
fn narrow_output(builder: &mut Builder, info: &ValueInfoProto, result: Operand) -> Result<Value> {
    let declared = tensor_type(info).map(|declared| declared.elem_type).filter(|&code| code != 0);
    let declared = declared.map_or(Ok(result.dtype), tensor::dtype)?;
    let computed = builder.dtype(result.value);
    let narrows = computed == DType::F32 && declared.is_half();
    let is_coded = declared.is_code() && result.dtype == declared;
    ensure!(
        narrows || is_coded || (computed == declared && !result.dtype.is_code()),
        "it is declared as {declared}, but the graph computes {}",
        result.dtype
    );
    builder.cast(result.value, declared)
}
