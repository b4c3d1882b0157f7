//! Chooses the frontend for a model file.

use std::path::Path;

use tosac_frontend::{Declaration, Frontend, file};
use tosac_middle::{bail, ensure, tosa};

use crate::file_kind::describe_folder;
use crate::tensor_file::is_named;
use crate::{ErrorKind, FileKind, ImportOptions, Module, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelFormat {
    Onnx,
    Tflite,
    Tosa,
}

impl ModelFormat {
    /// The content decides. Whatever is known not to be a model is refused, with what it is and the next step.
    pub fn of(path: &Path) -> Result<Self> {
        let shown = path.display();
        ensure!(!path.is_dir(), "{shown} is {}", describe_folder(path));
        Ok(match FileKind::of(&file::map(path)?) {
            FileKind::Onnx => Self::Onnx,
            FileKind::Tflite => Self::Tflite,
            FileKind::Tosa => Self::Tosa,
            FileKind::Foreign(what) | FileKind::Likely(what) => bail!("{shown} is {what}"),
            kind @ (FileKind::Npy | FileKind::Npz | FileKind::OnnxTensor | FileKind::Picture) => bail!(
                "{shown} is {}, not a model: name the model first, and give its data with --input",
                kind.description().unwrap_or_default()
            ),
            FileKind::Unknown if is_named(path, "data") || is_named(path, "onnx_data") => {
                bail!("{shown} is not a model. If it holds a model's weights, give the .onnx file that lies beside it")
            }
            // The frontend that the name suggests has the most to say about the damage.
            FileKind::Unknown if is_named(path, "tflite") => Self::Tflite,
            FileKind::Unknown if is_named(path, "tosa") => Self::Tosa,
            FileKind::Unknown => Self::Onnx,
        })
    }

    pub(crate) fn frontend(self) -> Result<Frontend> {
        match self {
            Self::Onnx => with_feature!("onnx", Ok(tosac_onnx::FRONTEND)),
            Self::Tflite => with_feature!("tflite", Ok(tosac_tflite::FRONTEND)),
            Self::Tosa => with_feature!("tosa", Ok(tosac_tosa::FRONTEND)),
        }
    }
}

fn frontend_for(path: &Path, options: &ImportOptions) -> Result<Frontend> {
    let format = ModelFormat::of(path).map_err(|cause| cause.or_kind(ErrorKind::ModelFile))?;
    ensure!(options.signature.is_none() || format == ModelFormat::Tflite, "only a TFLite model has signatures");
    format.frontend()
}

/// Reads an ONNX, TFLite or TOSA file as a module. The module maps the file, which must not change meanwhile.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Module> {
    let mut module = (frontend_for(path, options)?.import)(path, options).map_err(crate::pipeline::unsupported)?;
    module.set_seed(options.seed);
    options
        .last_positions
        .iter()
        .try_fold(module, |module, name| tosa::with_last_position(module, name))
        .map_err(crate::pipeline::unsupported)
}

pub(crate) fn declaration(path: &Path, options: &ImportOptions) -> Result<Declaration> {
    (frontend_for(path, options)?.declaration)(path, options)
}
