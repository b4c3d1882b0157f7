//! Files that hold one tensor.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read};
use std::path::Path;

use tosac_middle::{ensure, error};

use crate::{Result, Tensor, npy, output_folder};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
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

/// Reads a NumPy file, in any byte and memory order, or an ONNX `TensorProto` in a file named `.pb`.
pub fn read_tensor(path: &Path) -> Result<Tensor> {
    let unreadable = |cause| error!("cannot read {}: {cause}", path.display());
    let (mut file, mut start) = (File::open(path).map_err(unreadable)?, Vec::new());
    file.by_ref().take(npy::MAGIC.len() as u64).read_to_end(&mut start).map_err(unreadable)?;
    if start == npy::MAGIC {
        return npy::read(npy::MAGIC.chain(BufReader::new(file))).map_err(|cause| cause.within(path.display()));
    }
    let is_proto = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pb"));
    ensure!(is_proto, "{} is neither a NumPy .npy file nor an ONNX tensor in a .pb file", path.display());
    tosac_onnx::read_tensor(path)
}

/// Writes `output_0`, `output_1` and so on, all of them or none. Only [`TensorFormat::Pb`] stores the names.
pub fn write_outputs(folder: &Path, format: TensorFormat, names: &[String], outputs: &[Tensor]) -> Result<()> {
    let files: Vec<String> = (0..outputs.len()).map(|at| format!("output_{at}.{}", format.extension())).collect();
    output_folder::publish(folder, &files, |scratch| {
        let mut all = files.iter().zip(names).zip(outputs);
        all.try_for_each(|((file, name), tensor)| write_tensor(&scratch.join(file), format, name, tensor))
    })
}

pub fn write_tensor(path: &Path, format: TensorFormat, name: &str, tensor: &Tensor) -> Result<()> {
    match format {
        TensorFormat::Pb => tosac_onnx::write_tensor(path, name, tensor),
        TensorFormat::Npy => File::create(path)
            .and_then(|file| npy::write(BufWriter::new(file), tensor))
            .map_err(|cause| error!("cannot write {name:?} as a NumPy file: {cause}")),
    }
}
