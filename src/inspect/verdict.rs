//! Whether a model compiles, and all that is in the way.

use std::path::Path;

use serde::Serialize;
use tosac_frontend::Obstacles;
use tosac_middle::kernel::Kernel;
use tosac_middle::program::{Program, Role, Step, Weights};
use tosac_middle::{Backend, Scales};

use crate::{Compiler, Error, ImportOptions, Manifest, ModelFormat, Module, Name, Result, Sizing, Tensor};

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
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
    /// Where sizes depend on data, `arena_bytes` is a worst case, and this is what a call starts with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arena_start_bytes: Option<u64>,
}

impl Compiler<'_> {
    pub(super) fn judge(&self, sizing: &Sizing) -> Verdict {
        let (module, mut found) = (sizing.module, Obstacles::default());
        let variants = found.note(self.backend()).map_or(Vec::new(), |backend| backend.variants());
        let manifests: Vec<_> = variants.iter().map(|own| self.try_variant(&**own, module, &mut found)).collect();
        match manifests.first() {
            Some(&Some(Manifest { weights_bytes, arena_bytes, arena_start_bytes, .. }))
                if manifests.iter().all(Option::is_some) =>
            {
                let compiles = found.note(sizing.check()).is_some();
                Verdict {
                    compiles,
                    weights_bytes: Some(weights_bytes),
                    arena_bytes,
                    arena_start_bytes,
                    ..self.refusal(&found)
                }
            }
            _ => self.refusal(&found),
        }
    }

    /// Goes through every pass and writes the code, but not the weights.
    fn try_variant(&self, backend: &dyn Backend, module: &Module, found: &mut Obstacles) -> Option<Manifest> {
        let program = found.note(self.schedule(backend, module.clone()))?.program;
        let note = |refusal| {
            self.try_kernels(backend, &program, found);
            include(found, refusal);
        };
        self.lower_kernels(backend, program.clone())
            .and_then(|own| write_without_weights(backend, own))
            .map_err(note)
            .ok()
    }

    /// For a model whose import ended with `refusal`.
    pub(super) fn judge_refused(&self, path: &Path, options: &ImportOptions, refusal: Error) -> Verdict {
        let found = ModelFormat::of(path).and_then(|format| (format.frontend()?.obstacles)(path, options));
        let mut found = found.unwrap_or_default();
        include(&mut found, refusal);
        self.refusal(&found)
    }

    fn refusal(&self, found: &Obstacles) -> Verdict {
        let (target, unchecked_nodes) = (self.target.name(), found.unchecked_nodes);
        Verdict { target, obstacles: found.messages(), unchecked_nodes, ..Verdict::default() }
    }

    /// Compiling stops at the first kernel that needs more than the machine has.
    fn try_kernels(&self, backend: &dyn Backend, program: &Program, found: &mut Obstacles) {
        let refusal = |kernel: &Kernel| {
            self.lower_kernel(backend, kernel.clone())
                .and_then(|own| backend.print(&own, "", &Default::default()))
                .err()
        };
        let refusals: Vec<_> = program.kernels.iter().map(refusal).collect();
        program.visit(&mut |step| {
            if let Step::Dispatch(dispatch) = step
                && let Some(refusal) = &refusals[dispatch.kernel.position()]
            {
                found.add(refusal.clone().in_nodes([dispatch.origin()]));
            }
        });
    }
}

fn write_without_weights(backend: &dyn Backend, mut program: Program) -> Result<Manifest> {
    for buffer in &mut program.buffers {
        if let Role::Constant(weights) = &mut buffer.role {
            *weights = Weights::Dense(Tensor::from_bytes(buffer.dtype, vec![0], Vec::new())?);
        }
    }
    backend.write(vec![program], &Name::like("model"), &Scales::new(), crate::output_folder::temporary()?.path())
}

/// The first refusal is mostly among those that a search found, but one of the whole model is not.
fn include(found: &mut Obstacles, refusal: Error) {
    if !found.messages().iter().any(|message| message.starts_with(&refusal.to_string())) {
        found.add(refusal);
    }
}
