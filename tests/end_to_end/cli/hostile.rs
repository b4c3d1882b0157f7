//! Files that ask for absurd work, that break their format's rules, or that the fuzzer found.

use std::fs;

use tosac::Tensor;

use super::{Workspace, assert_fails};
use crate::support::repository_path;

/// Each file in tests/hostile, with a command and a part of its refusal, or nothing where it succeeds.
const CASES: &[(&str, &str, &str)] = &[
    ("cycle.onnx", COMPILE, r#"its output "a" depends on itself"#),
    ("twin_values.onnx", COMPILE, r#""y" is defined twice"#),
    ("twin_inputs.onnx", COMPILE, r#"two inputs named "x""#),
    ("twin_weights.onnx", COMPILE, r#""w" is defined twice"#),
    ("mixed_range.onnx", COMPILE, "a range of i32 cannot have a step of f32"),
    ("twin_functions.onnx", COMPILE, r#"two different functions named "f0""#),
    ("mutual_calls.onnx", COMPILE, r#"the function "f0" calls itself"#),
    ("deep_calls.onnx", COMPILE, "nest more than 64 deep"),
    ("doubling_calls.onnx", COMPILE, "inlining the model's functions"),
    ("doubling_constant.onnx", COMPILE, CONSTANTS),
    ("huge_sum.onnx", COMPILE, CONSTANTS),
    ("endless_loop.onnx", COMPILE, CONSTANTS),
    ("many_open_axes.onnx", COMPILE, "formula has over 1000 parts"),
    ("chained_sizes.onnx", COMPILE, "a chain of more than 256 others"),
    ("many_sizes.onnx", COMPILE, "4096 sizes depend on the data"),
    ("huge_once_fixed.onnx", "compile --emit imported", "f32[1, 1000000000, 16] is too large"),
    ("vast_product.onnx", "compile -o out --cpu x86-64-v3", ""),
    ("vast_product.onnx", "compile --report -o out --cpu x86-64-v3", "give others with --shape"),
    ("vast_window.onnx", "compile --report -o out --cpu x86-64-v3", ""),
    ("many_axes.onnx", COMPILE, "it lists 40 axes"),
    ("long_list.onnx", COMPILE, "is read as a list"),
    ("empty_weights.onnx", COMPILE, CONSTANTS),
    ("shared_weights.onnx", "compile --emit tosa", ""),
    ("overlapping_weights.onnx", "compile -o out --cpu x86-64-v3", "MiB of weights"),
    ("huge_output.onnx", COMPILE, ""),
    ("long_header.npy", READ, "its header is damaged"),
    ("escape_in_header.npy", READ, "its header is truncated or damaged"),
    ("huge_output.onnx", "bench", "MiB to run"),
    ("huge_output.onnx", INTERPRET, "MiB to run"),
    ("huge_input.onnx", INTERPRET, "too large to make up"),
    ("odd_names.onnx", "compile -o out --target vulkan --gpu baseline", ""),
];

const COMPILE: &str = "compile -o out";
const INTERPRET: &str = "bench --target interp --seconds 0";
const READ: &str = "run shapes.onnx --target interp --input";
const CONSTANTS: &str = "working out the model's constants takes more than the limit";

#[test]
fn each_file_ends_as_it_should() {
    let folder = repository_path("tests/hostile");
    for &(file, line, cause) in CASES {
        let workspace = Workspace::new();
        fs::copy(folder.join(file), workspace.path(file)).unwrap();
        let line = format!("{line} {file}");
        if cause.is_empty() { drop(workspace.succeed(&line)) } else { workspace.refuse(&line, cause) }
    }
    for file in tosac_manifest::files_under(&folder).unwrap() {
        assert!(CASES.iter().any(|case| case.0 == file), "{file} has no case");
    }
}

#[test]
fn names_stay_text_in_c_and_on_the_terminal() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/hostile/odd_names.onnx"), workspace.path("$(x);\x1b.onnx")).unwrap();
    workspace.save_floats("x.npy", &[2], &[5.0, 7.0]);
    workspace.save("inside.npy", Tensor::from_vec(vec![1], vec![1i64]).unwrap());
    workspace.save("outside.npy", Tensor::from_vec(vec![1], vec![2i64]).unwrap());
    let mut said = workspace.succeed("compile $(x);\x1b.onnx -o out");
    said += &workspace.succeed("inspect $(x);\x1b.onnx");
    said += &workspace.succeed("run out -i x.npy -i inside.npy -o results");
    assert_eq!(workspace.floats("results/output_0.npy").1, [7.0]);
    for (file, content) in workspace.contents("out").iter().filter(|(file, _)| !file.ends_with(".bin")) {
        assert!(!content.contains(&0x1b) && !file.contains(['$', '\x1b']), "{file}");
    }
    for line in ["run out -i x.npy -i outside.npy", "compile missing\x1b[2J.onnx -o out"] {
        assert_fails(&mut workspace.command(line), 1, "[2J");
        said += &String::from_utf8(workspace.command(line).output().unwrap().stderr).unwrap();
    }
    assert!(!said.contains('\x1b'), "{said:?}");
}

#[test]
fn external_data_opens_through_a_cache_of_links_and_never_as_a_pipe() {
    use std::os::unix::fs::symlink;

    let workspace = Workspace::new();
    let snapshot = "hub/models--a--b/snapshots/main";
    for folder in ["hub/blobs/aa", "hub/blobs/bb", "hub/models--a--b/blobs", snapshot] {
        fs::create_dir_all(workspace.path(folder)).unwrap();
    }
    let case = repository_path("tests/cases/tflite/external_weights");
    for (file, blob) in [("model.tflite", "aa"), ("weights.bin", "bb")] {
        fs::copy(case.join(file), workspace.path(&format!("hub/blobs/{blob}/hash"))).unwrap();
        symlink(format!("../../blobs/{blob}/hash"), workspace.path(&format!("hub/models--a--b/blobs/{blob}"))).unwrap();
        symlink(format!("../../blobs/{blob}"), workspace.path(&format!("{snapshot}/{file}"))).unwrap();
    }
    let line = format!("compile {snapshot}/model.tflite -o out");
    workspace.refuse(&line, "outside the model's folder");
    fs::write(workspace.path("hub/blobs/.huggingface-shared-blobs"), "1").unwrap();
    workspace.succeed(&line);

    let weights = workspace.path(&format!("{snapshot}/weights.bin"));
    fs::remove_file(&weights).unwrap();
    symlink(workspace.path("triangle.npy"), &weights).unwrap();
    workspace.refuse(&line, "outside the model's folder");
    fs::remove_file(&weights).unwrap();
    crate::support::output_of(std::process::Command::new("mkfifo").arg(&weights));
    workspace.refuse(&line, "is not a file");
}
