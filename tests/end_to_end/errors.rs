//! A program can tell failures apart without reading their messages.

use std::fs;
use std::num::NonZeroUsize;

use tosac::{Error, ErrorKind, ImportOptions, Model, Name, Target};

use crate::support::{compiler, floats, repository_path};

fn import(file: &str) -> Result<tosac::Module, Error> {
    tosac::import(&repository_path(file), &ImportOptions::default())
}

#[test]
fn a_model_that_is_refused() {
    assert_eq!(import("absent.onnx").unwrap_err().kind(), ErrorKind::System);
    assert_eq!(import("models/shapes/triangle.npy").unwrap_err().kind(), ErrorKind::ModelFile);
    let refusal = import("tests/cases/cli/sum_along/model.onnx").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
    assert!(matches!(refusal.nodes(), [node] if node.contains("ReduceSum")), "{refusal}");
}

#[test]
fn a_call_or_a_folder_that_is_refused() {
    let module = import("models/shapes/model.onnx").unwrap();
    for target in [Target::Interpreter, Target::c("portable").unwrap(), Target::Vulkan(tosac::Gpu::baseline())] {
        let mut model = compiler(target).prepare(module.clone()).unwrap();
        assert_eq!(model.run(&floats(&[&[3]])).unwrap_err().kind(), ErrorKind::Input);
    }
    let folder = tempfile::tempdir().unwrap();
    compiler(Target::c("portable").unwrap()).compile(module, &Name::like("model"), folder.path()).unwrap();
    fs::write(folder.path().join("weights.bin"), "").unwrap();
    assert!(Model::load(folder.path(), NonZeroUsize::MIN).is_err_and(|error| error.kind() == ErrorKind::Folder));
}
