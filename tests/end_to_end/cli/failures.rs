//! What is refused, and that a refusal harms nothing.

use std::fs;

use serde_json::{Value, json};
use tosac::Tensor;

use super::{Workspace, assert_fails};
use crate::support::repository_path;

#[test]
fn wrong_usage_has_status_2() {
    let workspace = Workspace::new();
    for (line, cause) in [
        ("compile shapes.onnx", "--output"),
        ("compile shapes.onnx -o out --target interp", "makes no code"),
        ("compile shapes.onnx -o out --cpu z80", "z80"),
        ("compile shapes.onnx -o out --name ../up", "letters, digits and underscores"),
        ("compile cache.onnx -o out --dim new=4..1", "4 is more than 1"),
        ("compile cache.onnx -o out --shape entries=-1x2", "\"-1\""),
        ("run shapes.onnx --threads 0", "--threads"),
        ("bench shapes.onnx --seconds nan", "--seconds"),
    ] {
        assert_fails(&mut workspace.command(line), 2, cause);
    }
}

#[test]
fn a_bad_model_leaves_the_folder_as_it_was() {
    let workspace = Workspace::new();
    workspace.succeed("compile shapes.onnx -o out");
    for model in ["shapes.onnx", "shapes.tflite"] {
        let bytes = fs::read(workspace.path(model)).unwrap();
        fs::write(workspace.path(&format!("half-{model}")), &bytes[..bytes.len() / 2]).unwrap();
    }
    fs::write(workspace.path("empty.onnx"), "").unwrap();
    fs::write(workspace.path("page.onnx"), "<html>Not found</html>").unwrap();
    fs::write(workspace.path("pointer.tflite"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    workspace.refuse("compile pointer.tflite -o out", "is a Git LFS pointer");
    let before = workspace.contents(".");
    for model in ["missing.onnx", "half-shapes.onnx", "half-shapes.tflite", "empty.onnx", "page.onnx", "triangle.npy"] {
        workspace.refuse(&format!("compile {model} -o out"), model);
        workspace.refuse(&format!("run {model} --input triangle.npy --output new"), model);
    }
    assert!(workspace.contents(".") == before && !workspace.path("new").exists());
}

#[test]
fn a_wrong_input_is_named() {
    let workspace = Workspace::new();
    workspace.succeed("compile shapes.onnx -o compiled --cpu portable");
    workspace.save_floats("small.npy", &[1, 2], &[0.0; 2]);
    workspace.save("doubles.npy", Tensor::from_vec(vec![1, 16, 16], vec![1e300f64; 256]).unwrap());
    fs::write(workspace.path("cut.npy"), &fs::read(workspace.path("triangle.npy")).unwrap()[..500]).unwrap();
    for subject in ["shapes.onnx", "compiled"] {
        for (inputs, cause) in [
            ("", "\"image\" is missing"),
            (" --input small.npy", "[1, 2]"),
            (" --input doubles.npy", "f64"),
            (" --input cut.npy", "truncated"),
            (" --input absent.npy", "cannot read absent.npy"),
            (" --input shapes.onnx", "is an ONNX model, not a tensor"),
            (" --input picture=triangle.npy", "no input \"picture\""),
            (" --input triangle.npy --input triangle.npy", "2"),
        ] {
            workspace.refuse(&format!("run {subject}{inputs} --output out"), cause);
        }
    }
    assert!(!workspace.path("out").exists());
}

#[test]
fn sizes_out_of_range_or_in_conflict_are_named() {
    let workspace = Workspace::new();
    for (file, shape) in [("2x2.npy", [2, 2]), ("2x1.npy", [2, 1]), ("3x1.npy", [3, 1]), ("4x2.npy", [4, 2])] {
        workspace.save_floats(file, &shape, &vec![0.0; shape[0] * shape[1]]);
    }
    for target in ["c", "vulkan"] {
        workspace.succeed(&format!("compile cache.onnx --target {target} --dim length=0..3 -o open"));
        workspace
            .refuse("run open -i 2x2.npy -i 2x1.npy -i 4x2.npy", "is 4 in axis 0 of input \"past\", but the model");
        workspace
            .refuse("run open -i 2x2.npy -i 3x1.npy -i 2x2.npy", "must agree or be 1, but are new and \"scale:0\"");
        workspace.refuse("run open -i 2x2.npy -i 2x1.npy -i 2x2.npy --target interp", "no other target");
        assert_fails(&mut workspace.command("run open --dim length=0..9"), 2, "compiled already");
    }
}

#[test]
fn only_our_own_files_are_replaced() {
    let workspace = Workspace::new();
    workspace.succeed("compile shapes.onnx -o out");
    fs::write(workspace.path("out/notes.txt"), "mine").unwrap();
    workspace.succeed("compile shapes.onnx -o out --name other");
    let files = workspace.contents("out");
    assert!(files.contains_key("other.h") && !files.contains_key("shapes.h") && files["notes.txt"] == b"mine");

    fs::write(workspace.path("out/third.h"), "mine").unwrap();
    fs::create_dir(workspace.path("project")).unwrap();
    fs::write(workspace.path("project/CMakeLists.txt"), "mine").unwrap();
    let before = workspace.contents(".");
    workspace.refuse("compile shapes.onnx -o out --name third", "third.h is in the way");
    workspace.refuse("compile shapes.onnx -o project", "CMakeLists.txt is in the way");
    workspace.refuse("compile shapes.onnx -o triangle.npy", "triangle.npy is not a folder");
    assert!(workspace.contents(".") == before);
}

#[test]
fn a_damaged_folder_is_refused() {
    let workspace = Workspace::new();
    workspace.succeed("compile shapes.onnx -o out --cpu portable");
    let (line, manifest) = ("run out --input triangle.npy", workspace.manifest("out"));
    let changes: [(&str, Value, &str); 6] = [
        ("/format_version", json!(999), "use a newer tosac"),
        ("/inputs", json!(7), "is damaged"),
        ("/outputs", json!([]), "does not describe its code"),
        ("/outputs/0/shape", json!([1 << 30]), "does not describe its outputs"),
        ("/weights_bytes", json!(1), "the model needs 1"),
        ("/build/variants/0/flags", json!(["-march=rv64gcv"]), "which this processor is not"),
    ];
    for (field, value, cause) in changes {
        let mut changed = manifest.clone();
        *changed.pointer_mut(field).unwrap() = value;
        fs::write(workspace.path("out/manifest.json"), changed.to_string()).unwrap();
        // With new checksums, so that those do not give the change away.
        if let Ok(mut changed) = serde_json::from_value::<tosac::Manifest>(changed) {
            changed.write(&workspace.path("out")).unwrap();
        }
        workspace.refuse(line, cause);
    }
    fs::write(workspace.path("out/manifest.json"), manifest.to_string()).unwrap();
    fs::remove_file(workspace.path("out/shapes.c")).unwrap();
    workspace.refuse(line, "shapes.c");
    fs::remove_file(workspace.path("out/manifest.json")).unwrap();
    workspace.refuse(line, "not a compiled folder");
}

#[test]
fn a_damaged_library_in_the_cache_is_built_again() {
    let workspace = Workspace::new();
    let line = "run shapes.onnx --cpu portable --input triangle.npy";
    let run = || crate::support::output_of(workspace.command(line).env("TOSAC_CACHE_DIR", workspace.path("cache")));
    let expected = run();
    let (name, whole) = workspace.contents("cache").pop_first().unwrap();
    let (library, half) = (workspace.path("cache").join(name), &whole[..whole.len() / 2]);
    for damaged in [half, &[half, &vec![0; whole.len() - half.len()]].concat()] {
        fs::write(&library, damaged).unwrap();
        assert_eq!(run(), expected);
        assert!(fs::read(&library).unwrap() != damaged);
    }
}

#[test]
fn a_missing_c_compiler_is_named() {
    let workspace = Workspace::new();
    let mut command = workspace.command("run shapes.onnx --input triangle.npy");
    assert_fails(command.env("CC", "no-such-compiler"), 1, "install gcc or clang");
}

#[test]
fn verify_fails_on_a_wrong_stored_output() {
    let workspace = Workspace::new();
    fs::create_dir_all(workspace.path("case/test_data_set_0")).unwrap();
    for (from, to) in [
        ("model.onnx", "model.onnx"),
        ("test_data_set_0/input_0.pb", "test_data_set_0/input_0.pb"),
        ("test_data_set_0/input_1.pb", "test_data_set_0/input_1.pb"),
        ("test_data_set_1/output_0.pb", "test_data_set_0/output_0.pb"),
    ] {
        fs::copy(repository_path("tests/cases/cli/sum_along").join(from), workspace.path("case").join(to)).unwrap();
    }
    workspace.refuse("verify case --target interp", "test_data_set_0: output 0: 2 of 2 elements differ");
    workspace.refuse("verify case --target vulkan", "the interpreter agrees with vulkan, so suspect the import");
    fs::write(workspace.path("case/data.json"), r#"{"atol": 1}"#).unwrap();
    workspace.succeed("verify case --target interp");
    workspace.refuse("verify shapes.tflite --target interp --input triangle.npy", "only the interpreter");
}
