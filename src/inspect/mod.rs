//! Describes a model file, whether it compiles or not, or a compiled folder.

mod dispatches;
mod ports;
mod verdict;

use std::collections::BTreeMap;
use std::path::Path;

pub use dispatches::{CallSummary, DispatchSummary};
pub use ports::{DimensionSummary, Extent, Ports, TensorSummary};
use serde::Serialize;
use tosac_frontend::Outline;
use tosac_middle::Expr;
pub use verdict::Verdict;

use crate::{Compiler, ImportOptions, Manifest, ModelFormat, Module, Result, Sizing};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ModelSummary {
    /// `onnx`, `tflite` or `tosa`.
    pub format: &'static str,
    #[serde(flatten)]
    pub ports: Ports,
    /// How many nodes of each kind the file has.
    pub operators: BTreeMap<String, usize>,
    /// The elements of the file's constants.
    pub parameters: u64,
    pub parameters_by_type: BTreeMap<String, u64>,
    /// Known once the model can be imported.
    pub arithmetic: Option<Arithmetic>,
    #[serde(flatten)]
    pub verdict: Verdict,
}

/// That of matrix products, convolutions and attention, in one call.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Arithmetic {
    /// In terms of the open dimensions.
    pub formula: String,
    /// The formula's value at `sizes`.
    pub multiply_adds: i64,
    pub sizes: BTreeMap<String, i64>,
    /// Each counts as one turn.
    pub has_loops: bool,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FolderSummary {
    pub format_version: u64,
    pub name: String,
    pub target: String,
    pub cpu: Option<String>,
    #[serde(flatten)]
    pub ports: Ports,
    pub weights_bytes: u64,
    pub arena_bytes: Option<u64>,
    /// Where sizes depend on data, `arena_bytes` is a worst case, and this is what a call starts with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arena_start_bytes: Option<u64>,
}

impl Compiler<'_> {
    /// Fails only if the file cannot be read as a model. Otherwise the summary says what is in the way.
    pub fn inspect(&self, path: &Path, options: &ImportOptions) -> Result<ModelSummary> {
        (self.progress)("reading the model");
        let frontend = ModelFormat::of(path)?.frontend()?;
        let (format, outline) = (frontend.name, (frontend.outline)(path, options)?);
        let (ports, arithmetic, verdict) = match crate::import(path, options) {
            Ok(module) => {
                let verdict = self.judge(&Sizing { path, options, module: &module });
                (Ports::of_module(&module, &outline), Some(Arithmetic::of(&module)), verdict)
            }
            Err(refusal) => {
                let declaration = crate::import::declaration(path, options).unwrap_or_default();
                (Ports::of_outline(&outline, &declaration), None, self.judge_refused(path, options, refusal))
            }
        };
        let Outline { operators, parameters: parameters_by_type, .. } = outline;
        let parameters = parameters_by_type.values().copied().fold(0, u64::saturating_add);
        Ok(ModelSummary { format, ports, operators, parameters, parameters_by_type, arithmetic, verdict })
    }
}

impl Arithmetic {
    fn of(module: &Module) -> Self {
        let count = module.graph.multiply_adds().in_families();
        let sizes = count.symbols().into_iter().map(|symbol| (symbol.name().into(), Expr::from(symbol).estimate()));
        Self {
            formula: count.to_string(),
            multiply_adds: count.estimate(),
            sizes: sizes.collect(),
            has_loops: module.graph.has_loops(),
        }
    }
}

impl FolderSummary {
    /// Builds and runs nothing, so the folder need not be trusted.
    pub fn read(folder: &Path) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        manifest.open_weights(folder)?;
        Ok(Self {
            ports: Ports::of_manifest(&manifest),
            format_version: manifest.format_version,
            name: manifest.name,
            target: manifest.target.to_string(),
            cpu: manifest.build.map(|build| build.cpu),
            weights_bytes: manifest.weights_bytes,
            arena_bytes: manifest.arena_bytes,
            arena_start_bytes: manifest.arena_start_bytes,
        })
    }
}
