//! Looks at a model before it is compiled: what it says of itself, and what tells it from any other.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use serde_json::{Value, json};
use tosac::{FileKind, ModelFormat};
use tosac_frontend::file::{self, ExternalData};
use tosac_manifest::Result;

use crate::{DECODING_STACK_BYTES, detached, raise};

#[derive(FromPyObject)]
pub enum Source {
    Content(PyBackedBytes),
    File(PathBuf),
}

impl Source {
    fn read(self) -> Result<(Bytes, Option<PathBuf>)> {
        Ok(match self {
            Self::Content(content) => (Bytes::from_owner(content), None),
            Self::File(path) => (file::map(&path)?, Some(path)),
        })
    }
}

/// As JSON. What is no model at all has no `format`, and the compiler says what it is.
#[pyfunction]
pub fn describe(py: Python<'_>, source: Source) -> PyResult<String> {
    let work = || -> Result<String> {
        let (content, path) = source.read()?;
        let format = match (path, FileKind::of(&content)) {
            (Some(path), _) => ModelFormat::of(&path).ok(),
            (None, FileKind::Tflite) => Some(ModelFormat::Tflite),
            (None, FileKind::Tosa) => Some(ModelFormat::Tosa),
            (None, _) => Some(ModelFormat::Onnx),
        };
        let (format, description) = match format {
            Some(ModelFormat::Onnx) => ("onnx", tosac_onnx::describe(content).ok()),
            Some(ModelFormat::Tflite) => ("tflite", tosac_tflite::describe(content).ok()),
            _ => ("tosa", format.map(|_| json!({}))),
        };
        let with_format = |mut description: Value| {
            description["format"] = format.into();
            description
        };
        Ok(description.map_or(json!({}), with_format).to_string())
    };
    detached(py, DECODING_STACK_BYTES, work).map_err(raise)
}

/// A hash of the content, and of the `data_files` beside it.
#[pyfunction]
pub fn digest(py: Python<'_>, source: Source, data_files: Vec<String>) -> PyResult<String> {
    let work = || -> Result<String> {
        let (content, path) = source.read()?;
        let mut hash = blake3::Hasher::new();
        hash.update(blake3::hash(&content).as_bytes());
        for location in &data_files {
            // Whether the model needs a file that cannot be read is for the compiler to say.
            let read = |path: &Path| ExternalData::beside(path).read(location, 0, None).ok();
            hash.update(path.as_deref().and_then(read).map_or([0; 32].into(), |data| blake3::hash(&data)).as_bytes());
        }
        Ok(hash.finalize().to_string())
    };
    detached(py, DECODING_STACK_BYTES, work).map_err(raise)
}
