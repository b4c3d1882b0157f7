//! The same model and options give the same bytes, in another process and from another place.

use std::fs;
use std::process::Command;

use tempfile::TempDir;
use tosac_manifest::files_under;

use crate::support::{output_of, repository_path};

fn compiled_files(model: &str, options: &[&str]) -> Vec<(String, Vec<u8>)> {
    let (scratch, model) = (TempDir::new().unwrap(), repository_path(model));
    let (copy, folder) = (scratch.path().join(model.file_name().unwrap()), scratch.path().join("folder"));
    fs::copy(&model, &copy).unwrap();
    output_of(Command::new(env!("CARGO_BIN_EXE_tosac")).arg("compile").arg(copy).arg("-o").arg(&folder).args(options));
    let files = files_under(&folder).unwrap().into_iter();
    files.map(|file| (file.clone(), fs::read(folder.join(file)).unwrap())).collect()
}

#[test]
fn two_compilations_give_the_same_folder() {
    let models =
        ["encoder", "control_flow", "selection", "qdq"].map(|case| format!("tests/cases/onnx/{case}/model.onnx"));
    let hosted = models.iter().flat_map(|model| [(&model[..], "--cpu=x86-64-v3,portable"), (model, "--target=vulkan")]);
    for (model, option) in hosted.chain([("models/shapes/model.tflite", "--cpu=cortex-m4")]) {
        let (first, second) = (compiled_files(model, &[option]), compiled_files(model, &[option]));
        assert!(first.len() > 2 && first.len() == second.len());
        for (one, other) in first.iter().zip(&second) {
            assert!(one == other, "{model} with {option}: {} differs", one.0);
        }
    }
}
