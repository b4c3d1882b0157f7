//! A model's interface in one form, from a module, from what a file states, or from a manifest.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;
use tosac_frontend::{Declaration, Outline, StatedTensor};
use tosac_manifest::{Operation, Port, PortMetadata, Quantization, Size};
use tosac_middle::Expr;
use tosac_middle::tosa::{DeclaredDim, Value};

use crate::{Manifest, Module};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Ports {
    pub inputs: Vec<TensorSummary>,
    pub outputs: Vec<TensorSummary>,
    /// What an instance keeps between calls. A compiled folder does not list it.
    pub states: Vec<TensorSummary>,
    pub dimensions: Vec<DimensionSummary>,
}

/// Of a model that cannot be imported, the file may leave the type or the shape out.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TensorSummary {
    pub name: String,
    pub dtype: Option<String>,
    pub shape: Option<Vec<Extent>>,
    pub quantization: Option<Quantization>,
    /// The axes that have a stored extent until `--shape` or `--dim` gives another.
    pub resizable_axes: Vec<usize>,
    /// The classes that an output scores, or that its elements number.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Extent {
    Fixed(i64),
    /// A dimension's name, a formula, or `?`.
    Open(String),
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DimensionSummary {
    pub name: String,
    pub min: i64,
    pub max: Option<Extent>,
}

impl Ports {
    pub(super) fn of_module(module: &Module, outline: &Outline) -> Self {
        let graph = &module.graph;
        let stated: HashMap<_, _> = outline.inputs.iter().map(|input| (&input.name, input)).collect();
        let summary = |(name, &value): (&String, &Value)| TensorSummary {
            name: name.clone(),
            dtype: Some(graph.ty(value).dtype.to_string()),
            shape: Some(graph.ty(value).shape.iter().map(|extent| extent.in_families().into()).collect()),
            quantization: module.quantization.get(name).copied(),
            resizable_axes: stated.get(name).map(|input| resizable_axes(input)).unwrap_or_default(),
            labels: labels(module.metadata.get(name)),
        };
        let extents = graph.inputs.iter().chain(&graph.outputs).flat_map(|&value| &graph.ty(value).shape);
        let mut symbols: Vec<_> = extents.flat_map(|extent| extent.in_families().symbols()).collect();
        symbols.sort_by_key(|symbol| symbol.name());
        symbols.dedup();
        let states = module.states.iter().map(|state| &state.name).zip(&graph.inputs[module.input_names.len()..]);
        Self {
            inputs: module.input_names.iter().zip(&graph.inputs).map(summary).collect(),
            outputs: module.output_names.iter().zip(&graph.outputs).map(summary).collect(),
            states: states.map(summary).collect(),
            dimensions: (symbols.into_iter())
                .map(|own| DimensionSummary { name: own.name().into(), min: own.min, max: own.max.map(Into::into) })
                .collect(),
        }
    }

    pub(super) fn of_outline(outline: &Outline, declaration: &Declaration) -> Self {
        let summary = |stated: &StatedTensor| TensorSummary {
            name: stated.name.clone(),
            dtype: stated.dtype.map(|dtype| dtype.to_string()),
            shape: stated.shape.as_ref().map(|shape| shape.iter().map(Into::into).collect()),
            quantization: declaration.quantization.get(&stated.name).copied(),
            resizable_axes: Vec::new(),
            labels: labels(declaration.metadata.get(&stated.name)),
        };
        let input = |stated| TensorSummary { resizable_axes: resizable_axes(stated), ..summary(stated) };
        let dims = outline.inputs.iter().flat_map(|input| input.shape.iter().flatten());
        let names: BTreeSet<_> =
            dims.filter_map(|dim| if let DeclaredDim::Named(name) = dim { Some(name.clone()) } else { None }).collect();
        Self {
            inputs: outline.inputs.iter().map(input).collect(),
            outputs: outline.outputs.iter().map(summary).collect(),
            states: Vec::new(),
            dimensions: names.into_iter().map(|name| DimensionSummary { name, min: 0, max: None }).collect(),
        }
    }

    pub(super) fn of_manifest(manifest: &Manifest) -> Self {
        let summary = |port: &Port| TensorSummary {
            name: port.name.clone(),
            dtype: Some(port.dtype.to_string()),
            shape: Some(port.shape.iter().map(Into::into).collect()),
            quantization: port.quantization,
            labels: port.metadata.labels.clone(),
            resizable_axes: Vec::new(),
        };
        Self {
            inputs: manifest.inputs.iter().map(summary).collect(),
            outputs: manifest.outputs.iter().map(summary).collect(),
            states: Vec::new(),
            dimensions: (manifest.dimensions.iter())
                .map(|own| DimensionSummary {
                    name: own.name.clone(),
                    min: own.min,
                    max: own.max.as_ref().map(Into::into),
                })
                .collect(),
        }
    }
}

fn labels(metadata: Option<&PortMetadata>) -> Vec<String> {
    metadata.map(|own| own.labels.clone()).unwrap_or_default()
}

fn resizable_axes(input: &StatedTensor) -> Vec<usize> {
    let dims = input.shape.iter().flatten().enumerate();
    dims.filter_map(|(axis, dim)| matches!(dim, DeclaredDim::Stored(_)).then_some(axis)).collect()
}

impl From<Expr> for Extent {
    fn from(extent: Expr) -> Self {
        match Size::from(extent) {
            Size::Operation(_) => Self::Open(extent.to_string()),
            plain => Self::from(&plain),
        }
    }
}

impl From<&DeclaredDim> for Extent {
    fn from(dim: &DeclaredDim) -> Self {
        match dim {
            DeclaredDim::Fixed(extent) | DeclaredDim::Stored(extent) => Self::Fixed(*extent as i64),
            DeclaredDim::Named(name) => Self::Open(name.clone()),
            DeclaredDim::Open => Self::Open("?".into()),
        }
    }
}

impl From<&Size> for Extent {
    fn from(size: &Size) -> Self {
        let text = |size: &Size| Self::from(size).to_string();
        let join = |sizes: &[Size], sign| sizes.iter().map(text).collect::<Vec<_>>().join(sign);
        Self::Open(match size {
            Size::Constant(extent) => return Self::Fixed(*extent),
            Size::Dimension(name) => name.clone(),
            Size::Operation(operation) => match &**operation {
                Operation::Sum(terms) => format!("({})", join(terms, " + ")),
                Operation::Product(factors) => format!("({})", join(factors, "*")),
                Operation::Div(a, b) => format!("({}/{})", text(a), text(b)),
                Operation::Min(a, b) => format!("min({}, {})", text(a), text(b)),
                Operation::Max(a, b) => format!("max({}, {})", text(a), text(b)),
            },
        })
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => extent.fmt(f),
            Self::Open(text) => text.fmt(f),
        }
    }
}
