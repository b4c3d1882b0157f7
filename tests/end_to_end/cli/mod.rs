//! The command line, run as a user runs it.

mod contract;
mod eval;
mod failures;
mod files;
mod hostile;
mod inspect;
mod output;
mod processors;
mod quantizing;
mod report;
mod tosa;
mod verify;
mod vulkan;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use tosac::{Tensor, TensorFormat};

use crate::support::{output_of, repository_path};

/// A scratch folder to run commands in, with copies of the small models.
struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        let workspace = Self(TempDir::new().unwrap());
        for (from, to) in [
            ("models/shapes/model.onnx", "shapes.onnx"),
            ("models/shapes/model.tflite", "shapes.tflite"),
            ("models/shapes/triangle.npy", "triangle.npy"),
            ("tests/cases/cli/cache/model.onnx", "cache.onnx"),
            ("tests/cases/tflite/random_numbers.tflite", "random.tflite"),
            ("tests/cases/cli/sum_along/model.onnx", "sum_along.onnx"),
        ] {
            fs::copy(repository_path(from), workspace.path(to)).unwrap();
        }
        workspace
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tosac"));
        command.args(line.split(' ')).current_dir(&self.0).env("TOSAC_CACHE_DIR", env!("CARGO_TARGET_TMPDIR"));
        command
    }

    fn succeed(&self, line: &str) -> String {
        output_of(&mut self.command(line))
    }

    #[track_caller]
    fn refuse(&self, line: &str, cause: &str) {
        assert_fails(&mut self.command(line), 1, cause);
    }

    fn save(&self, file: &str, tensor: Tensor) {
        tosac::write_tensor(&self.path(file), TensorFormat::Npy, "", &tensor).unwrap();
    }

    fn save_floats(&self, file: &str, shape: &[usize], elements: &[f32]) {
        self.save(file, Tensor::from_vec(shape.into(), elements.into()).unwrap());
    }

    fn floats(&self, file: &str) -> (Vec<usize>, Vec<f32>) {
        let tensor = tosac::read_tensor(&self.path(file)).unwrap();
        (tensor.shape().into(), tensor.to_vec().unwrap())
    }

    fn manifest(&self, folder: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path(folder).join("manifest.json")).unwrap()).unwrap()
    }

    fn contents(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let files = tosac_manifest::files_under(&self.path(folder)).unwrap();
        files.into_iter().map(|file| (file.clone(), fs::read(self.path(folder).join(file)).unwrap())).collect()
    }
}

/// A failure prints no result, and after any notes one message that names its cause.
#[track_caller]
fn assert_fails(command: &mut Command, status: i32, cause: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let message = said.split_inclusive('\n').skip_while(|line| line.starts_with("note: ")).collect::<String>();
    assert_eq!(output.status.code(), Some(status), "{command:?}: {message}");
    assert!(message.starts_with("error: ") && message.contains(cause), "{command:?}: {message}");
    assert!(output.stdout.is_empty() && message.matches("error: ").count() == 1, "{command:?}: {message}");
}
