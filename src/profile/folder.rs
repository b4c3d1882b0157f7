//! What a compiled folder keeps for its profile: the kernel and the nodes of each dispatch.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tosac_manifest::{Manifest, TensorView, ensure, error};
use tosac_middle::program::Program;
use tosac_middle::tosa::Graph;

use super::{DispatchProfile, Profile, complete_sources, describe, median_seconds};
use crate::{Model, Result};

const FILE: &str = "dispatches.json";

/// For each variant, in the order of its steps.
#[derive(Serialize, Deserialize)]
pub(crate) struct Dispatches(Vec<Vec<Dispatch>>);

#[derive(Serialize, Deserialize)]
struct Dispatch {
    kernel: usize,
    nodes: Vec<String>,
}

impl Dispatches {
    /// `graph` is as it was imported. The kernels of each variant are numbered after those of the one before.
    pub fn of(programs: &[Program], graph: &Graph) -> Self {
        let variant = |first: &mut usize, program: &Program| {
            let (mut described, start) = (describe(program), *first);
            complete_sources(&mut described, graph);
            *first += program.kernels.len();
            Some(described.into_iter().map(|own| Dispatch { kernel: start + own.kernel, nodes: own.nodes }).collect())
        };
        Self(programs.iter().scan(0, variant).collect())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let text = serde_json::json!(self).to_string();
        fs::write(folder.join(FILE), text).map_err(|cause| error!(System: "cannot write {FILE}: {cause}"))
    }
}

impl Profile {
    /// Times each dispatch of a `model` that was loaded from `folder`, over calls that take about `duration` in all.
    /// Its work depends on the sizes of each call, and is not counted.
    pub fn of_folder(folder: &Path, model: &mut Model, inputs: &[TensorView], duration: Duration) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        ensure!(manifest.files.iter().any(|file| file == FILE),
            Folder: "{} is from a release that did not list its dispatches: compile the model again", folder.display());
        let Dispatches(variants) = serde_json::from_slice(&manifest.read_file(folder, FILE)?)
            .map_err(|cause| error!(Folder: "the folder is damaged: {FILE}: {cause}"))?;
        let listed = variants.into_iter().nth(model.variant()).unwrap_or_default();
        model.call(inputs)?;
        let medians = median_seconds(model, inputs, listed.len(), duration)?;
        let timed = |(Dispatch { kernel, nodes }, seconds)| DispatchProfile {
            kernel,
            nodes,
            seconds,
            operations: 0.0,
            bytes: 0.0,
        };
        Ok(Self { dispatches: listed.into_iter().zip(medians).map(timed).collect(), limits: None })
    }
}
