//! What each input of a model file or a compiled folder takes.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use tosac_frontend::Declaration;
use tosac_manifest::{Normalization, Port, PortMetadata, Quantization, Size, Sizes};
use tosac_middle::error;
use tosac_middle::tosa::{DeclaredDim, DeclaredInput};

use crate::{DType, DimName, DimRange, ImportOptions, Labels, Manifest, Result};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Interface {
    /// In the model's order, without states and bound inputs.
    pub inputs: Vec<InputSpec>,
    /// By the name of an input or an output, as is `metadata`.
    pub quantization: BTreeMap<String, Quantization>,
    pub metadata: BTreeMap<String, PortMetadata>,
}

#[derive(Clone, Debug)]
pub struct InputSpec {
    pub name: String,
    pub dtype: DType,
    /// `None` if the model does not even give the rank.
    pub shape: Option<Vec<Extent>>,
    pub quantization: Option<Quantization>,
    pub normalization: Option<Normalization>,
}

/// The sizes that one axis may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub min: usize,
    /// Inclusive.
    pub max: usize,
    /// The size that a TFLite file stores for an axis that may change.
    pub stored: Option<usize>,
    /// Axes of one name have one size.
    pub name: Option<String>,
}

impl Extent {
    pub const OPEN: Self = Self { min: 0, max: usize::MAX, stored: None, name: None };

    pub fn exactly(size: usize) -> Self {
        Self { min: size, max: size, ..Self::OPEN }
    }

    pub fn fixed(&self) -> Option<usize> {
        (self.min == self.max).then_some(self.min)
    }

    /// The size that the axis has unless something asks for another.
    pub fn usual(&self) -> Option<usize> {
        self.fixed().or(self.stored)
    }

    pub fn admits(&self, size: usize) -> bool {
        (self.min..=self.max).contains(&size)
    }
}

impl Interface {
    /// Reads no more of the model than its inputs and outputs, to which it applies the options.
    pub fn of_model(path: &Path, options: &ImportOptions) -> Result<Self> {
        let Declaration { inputs, quantization, metadata } = crate::import::declaration(path, options)?;
        let is_bound = |name: &str| options.bindings.iter().any(|(bound, _)| bound == name);
        let free = inputs.iter().filter(|input| !options.is_state(&input.name) && !is_bound(&input.name));
        let spec = |input: &DeclaredInput| InputSpec {
            name: input.name.clone(),
            dtype: input.dtype,
            shape: declared_shape(input, options),
            quantization: quantization.get(&input.name).copied(),
            normalization: metadata.get(&input.name).and_then(|own| own.normalization.clone()),
        };
        Ok(Self { inputs: free.map(spec).collect(), quantization, metadata })
    }

    pub fn of_folder(manifest: &Manifest) -> Self {
        let spec = |port: &Port| InputSpec {
            name: port.name.clone(),
            dtype: port.dtype,
            shape: Some(port.shape.iter().map(|size| compiled_extent(size, manifest)).collect()),
            quantization: port.quantization,
            normalization: port.metadata.normalization.clone(),
        };
        let ports = || manifest.inputs.iter().chain(&manifest.outputs);
        Self {
            inputs: manifest.inputs.iter().map(spec).collect(),
            quantization: ports().filter_map(|port| Some((port.name.clone(), port.quantization?))).collect(),
            metadata: ports().map(|port| (port.name.clone(), port.metadata.clone())).collect(),
        }
    }

    /// The labels that the model's file has for an output.
    pub fn labels(&self, output: &str) -> Option<Labels> {
        self.metadata.get(output).filter(|own| !own.labels.is_empty()).map(|own| Labels::from_names(&own.labels))
    }

    pub fn input_names(&self) -> Vec<&str> {
        self.inputs.iter().map(|input| input.name.as_str()).collect()
    }

    pub fn input(&self, name: &str) -> Result<&InputSpec> {
        let found = self.inputs.iter().find(|input| input.name == name);
        found.ok_or_else(|| error!("the model has no input {name:?}; its inputs are {:?}", self.input_names()))
    }
}

fn declared_shape(input: &DeclaredInput, options: &ImportOptions) -> Option<Vec<Extent>> {
    if let Some((_, shape)) = options.shapes.iter().find(|(name, _)| *name == input.name) {
        return Some(shape.iter().copied().map(Extent::exactly).collect());
    }
    let extent = |(axis, dim): (usize, &DeclaredDim)| {
        let own = match dim {
            DeclaredDim::Fixed(size) => return Extent::exactly(*size),
            DeclaredDim::Stored(size) => Extent { stored: Some(*size), ..Extent::OPEN },
            DeclaredDim::Named(name) => Extent { name: Some(name.clone()), ..Extent::OPEN },
            DeclaredDim::Open => Extent::OPEN,
        };
        let applies = |range: &&DimRange| match &range.dim {
            DimName::Symbol(name) => own.name.as_ref() == Some(name),
            DimName::Axis { input: name, axis: at } => *name == input.name && *at == axis,
        };
        match options.ranges.iter().rfind(applies) {
            Some(range) => Extent { min: range.min, max: range.max, stored: None, ..own },
            None => own,
        }
    };
    Some(input.shape.as_ref()?.iter().enumerate().map(extent).collect())
}

fn compiled_extent(size: &Size, manifest: &Manifest) -> Extent {
    let constant = |size: &Size| size.count(&Sizes::new()).ok().map(|size| size as usize);
    let named = manifest.dimensions.iter().find(|own| matches!(size, Size::Dimension(name) if *name == own.name));
    let Some(dimension) = named else { return constant(size).map_or(Extent::OPEN, Extent::exactly) };
    Extent {
        min: dimension.min.max(0) as usize,
        max: dimension.max.as_ref().and_then(constant).unwrap_or(usize::MAX),
        stored: None,
        name: Some(dimension.name.clone()),
    }
}

/// Such as `f32[batch, 3, ?, ?]`.
impl fmt::Display for InputSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(shape) = &self.shape else { return write!(f, "{} of any rank", self.dtype) };
        let describe = |extent: &Extent| match (extent.fixed(), &extent.name) {
            (Some(size), _) => size.to_string(),
            (None, Some(name)) => name.escape_debug().to_string(),
            (None, None) => "?".into(),
        };
        write!(f, "{}[{}]", self.dtype, shape.iter().map(describe).collect::<Vec<_>>().join(", "))
    }
}
