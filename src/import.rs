//! Chooses the frontend for a model file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use tosac_middle::{ensure, error};

use crate::{ImportOptions, Module, Result};

/// How the small text file starts that a clone without Git LFS has in place of a model.
const LFS_POINTER: &[u8] = b"version https://git-lfs";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelFormat {
    Onnx,
    Tflite,
    Tosa,
}

impl ModelFormat {
    /// TFLite and TOSA files carry a mark. ONNX files have none, so any other file is tried as one.
    pub fn of(path: &Path) -> Result<Self> {
        let mut start = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LFS_POINTER.len() as u64).read_to_end(&mut start))
            .map_err(|cause| error!("cannot read {}: {cause}", path.display()))?;
        ensure!(!start.is_empty(), "{} is empty", path.display());
        ensure!(start != LFS_POINTER, "{} is a Git LFS pointer: `git lfs pull` fetches the model", path.display());
        let is_named = |extension| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension));
        Ok(match start.get(4..8) {
            Some(b"TFL3") => Self::Tflite,
            Some(b"TOSA") => Self::Tosa,
            _ if is_named("tflite") => Self::Tflite,
            _ if is_named("tosa") => Self::Tosa,
            _ => Self::Onnx,
        })
    }
}

/// Reads an ONNX, TFLite or TOSA file as a module. The module maps the file, which must not change meanwhile.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Module> {
    let format = ModelFormat::of(path)?;
    ensure!(options.signature.is_none() || format == ModelFormat::Tflite, "only a TFLite model has signatures");
    match format {
        ModelFormat::Onnx => tosac_onnx::import(path, options),
        ModelFormat::Tflite => tosac_tflite::import(path, options),
        ModelFormat::Tosa => tosac_tosa::import(path, options),
    }
}
