//! Files that hold one tensor.

use std::fs::File;
use std::io::{BufWriter, Read};
use std::path::Path;

use bytes::Bytes;
use tosac_middle::{ensure, error};

use crate::{InputFile, Result, Tensor, npy, output_folder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum TensorFormat {
    /// NumPy's format.
    Npy,
    /// An ONNX TensorProto.
    Pb,
}

impl TensorFormat {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Pb => "pb",
        }
    }
}

/// A pipe has no size to check beforehand.
const MOST_PIPED_BYTES: u64 = 1 << 30;

/// Reads a NumPy array in any byte and memory order, the only array of a `.npz` file, or an ONNX `TensorProto`.
pub fn read_tensor(path: &Path) -> Result<Tensor> {
    InputFile::read(path)?.into_tensor().map_err(|cause| cause.within(path.display()))
}

/// All of a file, or of a pipe.
pub(crate) fn contents(path: &Path) -> Result<Bytes> {
    if path.is_file() {
        return tosac_frontend::file::map(path);
    }
    ensure!(!path.is_dir(), "{} is a folder, not a file", path.display());
    let mut bytes = Vec::new();
    let length = File::open(path).and_then(|pipe| pipe.take(MOST_PIPED_BYTES).read_to_end(&mut bytes));
    let length = length.map_err(|cause| error!("cannot read {}: {cause}", path.display()))? as u64;
    ensure!(length < MOST_PIPED_BYTES, "{} is over the limit of {MOST_PIPED_BYTES} bytes for a pipe", path.display());
    Ok(bytes.into())
}

pub(crate) fn is_named(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// Writes `output_0`, `output_1` and so on, all of them or none, and only over files that tosac wrote. Only
/// [`TensorFormat::Pb`] stores the names.
pub fn write_outputs(folder: &Path, format: TensorFormat, names: &[String], outputs: &[Tensor]) -> Result<()> {
    let files: Vec<String> = (0..outputs.len()).map(|at| format!("output_{at}.{}", format.extension())).collect();
    let is_ours = |file: &&String| {
        output_folder::holds(&folder.join(file), |content| match format {
            TensorFormat::Npy => npy::is_ours(content),
            TensorFormat::Pb => cfg_select! {
                feature = "onnx" => tosac_onnx::is_our_tensor(content),
                _ => false,
            },
        })
    };
    let earlier = |_: &Path| files.iter().filter(is_ours).map(Into::into).collect();
    output_folder::publish(folder, &earlier, |scratch| {
        let mut all = files.iter().zip(names).zip(outputs);
        all.try_for_each(|((file, name), tensor)| write_tensor(&scratch.join(file), format, name, tensor))
    })
}

pub fn write_tensor(path: &Path, format: TensorFormat, name: &str, tensor: &Tensor) -> Result<()> {
    match format {
        TensorFormat::Pb => with_feature!("onnx", tosac_onnx::write_tensor(path, name, tensor)),
        TensorFormat::Npy => File::create(path)
            .and_then(|file| npy::write(BufWriter::new(file), tensor))
            .map_err(|cause| error!(System: "cannot write {name:?} as a NumPy file: {cause}")),
    }
}
