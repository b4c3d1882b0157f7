//! Chooses the frontend for a model file.

use std::path::Path;

use tosac_middle::tosa::Declaration;
use tosac_middle::{bail, ensure, file};

use crate::file_kind::describe_folder;
use crate::tensor_file::is_named;
use crate::{FileKind, ImportOptions, Module, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    fn for_options(path: &Path, options: &ImportOptions) -> Result<Self> {
        let format = Self::of(path)?;
        ensure!(options.signature.is_none() || format == Self::Tflite, "only a TFLite model has signatures");
        Ok(format)
    }
}

/// Reads an ONNX, TFLite or TOSA file as a module. The module maps the file, which must not change meanwhile.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Module> {
    match ModelFormat::for_options(path, options)? {
        ModelFormat::Onnx => tosac_onnx::import(path, options),
        ModelFormat::Tflite => tosac_tflite::import(path, options),
        ModelFormat::Tosa => tosac_tosa::import(path, options),
    }
}

pub(crate) fn declaration(path: &Path, options: &ImportOptions) -> Result<Declaration> {
    match ModelFormat::for_options(path, options)? {
        ModelFormat::Onnx => tosac_onnx::declaration(path),
        ModelFormat::Tflite => tosac_tflite::declaration(path, options.signature.as_deref()),
        ModelFormat::Tosa => tosac_tosa::declaration(path),
    }
}
