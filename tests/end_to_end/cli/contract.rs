//! What each command and option does.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use serde_json::json;
use tosac::Tensor;

use super::{Workspace, assert_fails};
use crate::support::{output_of, repository_path};

const TARGETS: [&str; 3] = ["c", "vulkan", "interp"];

#[test]
fn the_sample_is_a_triangle_on_every_target() {
    let workspace = Workspace::new();
    for target in TARGETS {
        for (model, format) in [("shapes.onnx", "npy"), ("shapes.tflite", "pb")] {
            let line =
                format!("run {model} --target {target} --input image=triangle.npy --output {target} --format {format}");
            let output = workspace.command(&line).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stderr), "", "progress is only for terminals");
            assert!(output.stdout.starts_with(b"probabilities: f32[1, 4]"));
            let (shape, probabilities) = workspace.floats(&format!("{target}/output_0.{format}"));
            assert!(shape == [1, 4] && probabilities[2] > 0.9, "{line}: {probabilities:?}");
        }
    }
}

#[test]
fn a_folder_is_reproducible_and_needs_nothing_else() {
    let workspace = Workspace::new();
    for target in ["c", "vulkan"] {
        workspace.succeed(&format!("compile shapes.tflite --target {target} -o first"));
        workspace.succeed(&format!("compile shapes.tflite --target {target} -o {target}/again"));
        assert!(workspace.contents("first") == workspace.contents(&format!("{target}/again")));
        let manifest = workspace.manifest("first");
        assert_eq!((&manifest["format_version"], &manifest["target"]), (&json!(3), &json!(target)));
        assert_eq!(manifest["inputs"], json!([{"name": "image", "dtype": "f32", "shape": [1, 16, 16]}]));
        assert!(manifest["arena_bytes"].as_u64().unwrap() >= 4 * 16 * 16);
    }
    fs::remove_file(workspace.path("shapes.tflite")).unwrap();
    for target in ["c", "vulkan"] {
        fs::rename(workspace.path(target), workspace.path(&format!("moved-{target}-é$;'"))).unwrap();
        workspace.succeed(&format!("run moved-{target}-é$;'/again --input triangle.npy --output out"));
        assert!(workspace.floats("out/output_0.npy").1[2] > 0.9);
    }
}

#[test]
fn dimensions_stay_open_until_they_are_fixed() {
    let workspace = Workspace::new();
    workspace.save_floats("entries.npy", &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    workspace.save_floats("scale.npy", &[2, 1], &[10.0, 100.0]);
    workspace.save_floats("past.npy", &[1, 2], &[5.0, 6.0]);
    for target in ["c", "vulkan"] {
        workspace.succeed(&format!("compile cache.onnx --target {target} -o open"));
        assert!(workspace.manifest("open")["arena_bytes"].is_null());
        workspace.succeed("run open --input entries.npy --input past.npy --input scale=scale.npy --output out");
        assert_eq!(workspace.floats("out/output_0.npy"), (vec![2], vec![315.0, 426.0]));
        assert_eq!(workspace.floats("out/output_1.npy"), (vec![3, 2], vec![5.0, 6.0, 10.0, 20.0, 300.0, 400.0]));
    }
    workspace.succeed("compile cache.onnx -o bounded --dim new=1..4 --dim past:0=0..9");
    let manifest = workspace.manifest("bounded");
    assert_eq!(manifest["dimensions"][0], json!({"name": "new", "min": 1, "max": 4, "source": "input"}));
    assert!(manifest["arena_bytes"].is_u64());
    workspace.succeed("compile cache.onnx -o fixed --shape entries=3x2 --dim length=5");
    assert_eq!(workspace.manifest("fixed")["outputs"][1]["shape"], json!([8, 2]));
}

#[test]
fn a_folder_keeps_its_seed_and_takes_another() {
    let workspace = Workspace::new();
    let draw = |subject: &str| {
        workspace.succeed(&format!("run {subject} --output out"));
        workspace.floats("out/output_0.npy").1
    };
    let [first, seventh] = ["", " --seed 7"].map(|seed| draw(&format!("random.tflite --target interp{seed}")));
    assert_ne!(first, seventh);
    for target in ["c", "vulkan"] {
        workspace.succeed(&format!("compile random.tflite --target {target} --seed 7 -o kept"));
        assert_eq!(workspace.manifest("kept")["seed"], 7);
        assert_eq!([draw("kept"), draw("kept --seed 0")], [seventh.clone(), first.clone()]);
    }
}

#[test]
fn state_carries_over_between_steps_in_new_and_stored_folders() {
    let workspace = Workspace::new();
    workspace.save_floats("entries.npy", &[3, 1, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    workspace.save_floats("scale.npy", &[3, 1, 1], &[1.0, 10.0, 100.0]);
    let inputs = "--steps --input entries.npy --input scale.npy";
    let check = |subject: &str| {
        workspace.succeed(&format!("run {subject} {inputs} --output out"));
        assert_eq!(workspace.floats("out/output_0.npy"), (vec![3, 2], vec![1.0, 2.0, 31.0, 42.0, 531.0, 642.0]));
        assert_eq!(workspace.contents("out").len(), 1);
    };
    for target in TARGETS {
        check(&format!("cache.onnx --target {target} --state pre*sent=pa*st"));
        workspace.refuse(
            &format!("run cache.onnx --target {target} --state present=past --dim length=0..2 {inputs}"),
            "step 2",
        );
    }
    for target in ["c", "vulkan"] {
        workspace
            .succeed(&format!("compile cache.onnx --target {target} --state present=past --dim length=0..3 -o kept"));
        check("kept");
        workspace.succeed(&format!("bench kept {inputs} --seconds 0.01"));
    }

    // The same two folders in each format as it was released, which every later release must still run.
    for version in tosac_manifest::OLDEST_FORMAT_VERSION..=tosac_manifest::FORMAT_VERSION {
        let stored = repository_path(&format!("tests/cases/folders/format-{version}.tar.gz"));
        output_of(Command::new("tar").arg("--extract").arg("--file").arg(stored).current_dir(workspace.path("")));
        ["c", "vulkan"].into_iter().for_each(check);
    }
    // Since format 3, one has a library of its own for x86-64 Linux.
    check("library");
}

#[test]
fn only_an_input_that_decides_an_axis_is_specialised() {
    let workspace = Workspace::new();
    workspace.save_floats("x.npy", &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    workspace.save("axes.npy", Tensor::from_vec(vec![1], vec![1i64]).unwrap());
    for options in ["--input axes.npy", "--bind axes=-1", "--bind axes=axes.npy"] {
        workspace.succeed(&format!("run sum_along.onnx --input x.npy {options} --output out"));
        assert_eq!(workspace.floats("out/output_0.npy").1, [3.0, 7.0]);
    }
    workspace.refuse("compile sum_along.onnx -o out", "--bind");

    workspace.save_floats("xs.npy", &[2, 2, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
    workspace.save("same.npy", Tensor::from_vec(vec![2, 1], vec![0i64, 0]).unwrap());
    workspace.save("changing.npy", Tensor::from_vec(vec![2, 1], vec![0i64, 1]).unwrap());
    workspace.succeed("run sum_along.onnx --steps --input xs.npy --input same.npy --output out");
    assert_eq!(workspace.floats("out/output_0.npy").1, [4.0, 6.0, 12.0, 14.0]);
    workspace.refuse("run sum_along.onnx --steps --input xs.npy --input changing.npy", "\"axes\" decides");
}

#[test]
fn every_stage_has_its_own_text() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/onnx/encoder/model.onnx"), workspace.path("encoder.onnx")).unwrap();
    let emit = |model: &str, stage: &str| workspace.succeed(&format!("compile {model} --verify-ir --emit {stage}"));
    let texts = ["imported", "tosa", "linalg", "fused", "program"].map(|stage| emit("encoder.onnx", stage));
    assert!(texts.windows(2).all(|pair| pair[0] != pair[1]));

    // This model has no large constants, whose elements would be left out.
    let reads_back = |stage, reprint: fn(&str) -> tosac::Result<String>| {
        let text = emit("cache.onnx", stage);
        assert_eq!(reprint(&text).unwrap().trim_end(), text.trim_end(), "{stage}");
        assert!(text.contains("\"present\""), "{text}");
    };
    for stage in ["imported", "tosa"] {
        reads_back(stage, |text| Ok(tosac_middle::tosa::parse(text)?.to_string()));
    }
    for stage in ["linalg", "fused"] {
        reads_back(stage, |text| Ok(tosac_middle::linalg::parse(text)?.to_string()));
    }
    reads_back("program", |text| Ok(tosac_middle::program::parse(text)?.to_string()));
}

#[test]
fn bench_prints_one_json_object() {
    let workspace = Workspace::new();
    for subject in ["shapes.onnx --input triangle.npy --threads 2", "cache.onnx --target vulkan"] {
        let text = workspace.succeed(&format!("bench {subject} --seconds 0.01 --json"));
        let report: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert!(report["median_ms"].as_f64().unwrap() > 0.0 && report["calls"].as_u64().unwrap() >= 3);
    }
}

#[test]
fn a_profile_names_nodes_and_counts_their_work() {
    let text = Workspace::new().succeed("bench shapes.onnx --input triangle.npy --seconds 0.01 --profile --json");
    let report: serde_json::Value = serde_json::from_str(&text).unwrap();
    let dispatches = report["dispatches"].as_array().unwrap();
    let busiest = dispatches.iter().max_by_key(|dispatch| dispatch["operations"].as_f64().unwrap() as u64).unwrap();
    assert!(busiest["nodes"].to_string().contains("Conv") && busiest["seconds"].as_f64().unwrap() > 0.0, "{busiest}");
    assert!(report["limits"]["operations_per_second"].as_f64().unwrap() > 0.0);
}

#[test]
fn a_folder_has_a_profile_on_every_target() {
    let workspace = Workspace::new();
    for options in ["--cpu native,portable", "--target vulkan"] {
        workspace.succeed(&format!("compile shapes.onnx {options} -o out"));
        let text = workspace.succeed("bench out --input triangle.npy --seconds 0.01 --profile --json");
        let profile: serde_json::Value = serde_json::from_str(&text).unwrap();
        let mut timed =
            profile["dispatches"].as_array().unwrap().iter().filter(|own| own["seconds"].as_f64() > Some(0.0));
        assert!(timed.any(|own| own["nodes"].to_string().contains("Conv")), "{profile}");
    }
}

#[test]
fn verify_says_what_it_compared_with() {
    let workspace = Workspace::new();
    assert!(workspace.succeed("verify shapes.onnx").contains("c agrees with tract"));
    assert!(workspace.succeed("verify shapes.tflite --target vulkan").contains("vulkan agrees with the interpreter"));
    let cases = ["cache", "sum_along"].map(|case| repository_path("tests/cases/cli").join(case));
    assert_eq!(output_of(workspace.command("verify").args(cases)).matches("agrees with the stored outputs").count(), 2);
}

#[test]
fn devices_works_with_and_without_vulkan() {
    let workspace = Workspace::new();
    let without_driver = |line: &str| {
        let mut command = workspace.command(line);
        command.env("VK_ICD_FILENAMES", "none.json").env("VK_DRIVER_FILES", "none.json");
        command
    };
    let (with, without) = (workspace.succeed("devices"), output_of(&mut without_driver("devices")));
    assert!(with.starts_with("c: ") && without.starts_with("c: ") && with != without);
    assert_fails(&mut without_driver("run shapes.onnx --target vulkan --input triangle.npy"), 1, "Vulkan");
    output_of(&mut without_driver("compile shapes.onnx --target vulkan --gpu baseline -o out"));
}

#[test]
fn parallel_runs_share_one_private_build() {
    let workspace = Workspace::new();
    workspace.save_floats("x.npy", &[2, 2], &[0.0; 4]);
    let command = || {
        let mut command = workspace.command("run sum_along.onnx --cpu portable --bind axes=0 --input x.npy");
        command.env("TOSAC_CACHE_DIR", "cache");
        command
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| output_of(&mut command())))));
    let builds = workspace.path("cache/builds");
    // A library that is built again is a new file.
    let files =
        || -> Vec<_> { builds.read_dir().unwrap().map(|entry| entry.unwrap().metadata().unwrap().ino()).collect() };
    let first = files();
    output_of(&mut command());
    assert!(first.len() == 1 && files() == first);
    assert_eq!(builds.metadata().unwrap().permissions().mode() & 0o077, 0);

    output_of(command().env("CC", "clang -g"));
    assert_eq!(files().len(), 2);
    fs::set_permissions(&builds, PermissionsExt::from_mode(0o777)).unwrap();
    assert_fails(&mut command(), 1, "other users can write there");
}

#[test]
fn an_option_for_another_target_gets_a_note() {
    let output = Workspace::new().command("compile shapes.onnx -o out --gpu baseline").output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8(output.stderr).unwrap(), "note: --gpu has no effect without --target vulkan\n");
}
