//! Whether a model compiles, and all that is in the way.

use std::path::Path;

use serde::Serialize;
use tosac_middle::program::{Program, Role, Step, Weights};
use tosac_middle::tosa::Obstacles;

use crate::{Compiler, Error, ImportOptions, Manifest, ModelFormat, Module, Name, Result, Sizing, Target, Tensor};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Verdict {
    pub target: &'static str,
    /// To a folder that takes the sizes which the model takes.
    pub compiles: bool,
    /// A message for each cause.
    pub obstacles: Vec<String>,
    /// Nodes that may hold more obstacles: they read a refused node's result, whose type the file does not state.
    pub unchecked_nodes: usize,
    /// Of a folder with only the best variant, as is `arena_bytes`, which is also `None` while a dimension is unbounded.
    pub weights_bytes: Option<u64>,
    pub arena_bytes: Option<u64>,
}

impl Compiler<'_> {
    pub(super) fn judge(&self, sizing: &Sizing) -> Verdict {
        let (module, mut found) = (sizing.module, Obstacles::default());
        let manifests: Vec<_> = self.variants().iter().map(|variant| variant.try_variant(module, &mut found)).collect();
        match manifests.first() {
            Some(&Some(Manifest { weights_bytes, arena_bytes, .. })) if manifests.iter().all(Option::is_some) => {
                let compiles = found.note(sizing.check()).is_some();
                Verdict { compiles, weights_bytes: Some(weights_bytes), arena_bytes, ..self.refusal(&found) }
            }
            _ => self.refusal(&found),
        }
    }

    /// Goes through every pass and writes the code, but not the weights.
    fn try_variant(&self, module: &Module, found: &mut Obstacles) -> Option<Manifest> {
        let program = found.note(self.program(module.clone()))?;
        let note = |refusal| {
            self.try_shaders(&program, found);
            include(found, refusal);
        };
        self.write_without_weights(program.clone()).map_err(note).ok()
    }

    /// For a model whose import ended with `refusal`.
    pub(super) fn judge_refused(&self, path: &Path, options: &ImportOptions, refusal: Error) -> Verdict {
        let found = ModelFormat::of(path).and_then(|format| match format {
            ModelFormat::Onnx => tosac_onnx::obstacles(path, options),
            ModelFormat::Tflite => tosac_tflite::obstacles(path, options),
            ModelFormat::Tosa => tosac_tosa::obstacles(path, options),
        });
        let mut found = found.unwrap_or_default();
        include(&mut found, refusal);
        self.refusal(&found)
    }

    fn refusal(&self, found: &Obstacles) -> Verdict {
        let (target, unchecked_nodes) = (self.target.name(), found.unchecked_nodes);
        Verdict { target, obstacles: found.messages(), unchecked_nodes, ..Verdict::default() }
    }

    fn write_without_weights(&self, mut program: Program) -> Result<Manifest> {
        for buffer in &mut program.buffers {
            if let Role::Constant(weights) = &mut buffer.role {
                *weights = Weights::Dense(Tensor::from_bytes(buffer.dtype, vec![0], Vec::new())?);
            }
        }
        let scratch = crate::output_folder::temporary()?;
        self.write(vec![program], &Name::like("model"), &tosac_c::Scales::new(), scratch.path())?;
        Ok(Manifest::read(scratch.path())?)
    }

    /// Writing a folder stops at the first kernel that needs more than the GPU has.
    fn try_shaders(&self, program: &Program, found: &mut Obstacles) {
        let Target::Vulkan(gpu) = &self.target else { return };
        let refusals: Vec<_> = program.kernels.iter().map(|own| tosac_spirv::Shader::new(own, gpu).err()).collect();
        program.visit(&mut |step| {
            if let Step::Dispatch(dispatch) = step
                && let Some(refusal) = &refusals[dispatch.kernel.position()]
            {
                found.add(refusal.clone().within(dispatch.origins.first().map_or("a copy", |origin| origin)));
            }
        });
    }
}

/// The first refusal is mostly among those that a search found, but one of the whole model is not.
fn include(found: &mut Obstacles, refusal: Error) {
    if !found.messages().iter().any(|message| message.starts_with(&refusal.0)) {
        found.add(refusal);
    }
}
