//! `tosac eval`, on a model that gives its quantized input back as the scores of 8 classes, two samples a call.

use std::fs;

use serde_json::{Value, json};
use tosac::Tensor;

use super::Workspace;
use crate::support::repository_path;

/// The labels are the best class, the second of a tie, the fifth best, the worst and the first of a tie.
fn labelled() -> Workspace {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/tflite_quantized/scores.tflite"), workspace.path("scores.tflite")).unwrap();
    let rising = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5];
    // At a scale of 0.5, the last two become equal.
    let tied = [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.9, 1.1];
    workspace.save_floats("x.npy", &[5, 8], [rising, tied, rising, rising, tied].as_flattened());
    workspace.save("y.npy", Tensor::from_vec(vec![5], vec![7u8, 7, 3, 0, 6]).unwrap());
    workspace
}

#[test]
fn every_target_ranks_the_labels() {
    let workspace = labelled();
    workspace.succeed("compile scores.tflite -o scores");
    for model in ["scores", "scores.tflite --target vulkan", "scores.tflite --target interp"] {
        let printed = workspace.succeed(&format!("eval {model} --data x.npy --labels y.npy --json"));
        assert_eq!(
            serde_json::from_str::<Value>(&printed).unwrap(),
            json!({"top1": 0.4, "top5": 0.8, "samples": 5, "top1_ties": 2})
        );
    }
    let manifest: Value = serde_json::from_slice(&fs::read(workspace.path("scores/manifest.json")).unwrap()).unwrap();
    assert_eq!(manifest["inputs"][0]["quantization"], json!({"scale": 0.5, "zero_point": -3}));
}

#[test]
fn scores_that_are_all_equal_do_no_better_than_chance() {
    let workspace = labelled();
    workspace.save_floats("x.npy", &[8, 8], &[0.0; 64]);
    workspace.save("y.npy", Tensor::from_vec(vec![8], (0..8u8).collect()).unwrap());
    let printed = workspace.succeed("eval scores.tflite --target interp --data x.npy --labels y.npy");
    assert!(printed.starts_with("top-1 12.50%, top-5 62.50%, over 8 samples; in 8 the label ties"), "{printed}");
}

#[test]
fn integers_go_in_as_they_are_and_labels_may_be_one_hot() {
    let workspace = labelled();
    workspace.save("x.npy", Tensor::from_vec(vec![1, 8], vec![0i8, 9, 0, 0, 0, 0, 0, 0]).unwrap());
    workspace.save_floats("y.npy", &[1, 8], &[0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    let printed = workspace.succeed("eval scores.tflite --target interp --data x.npy --labels y.npy");
    assert_eq!(printed.trim(), "top-1 100.00%, top-5 100.00%, over 1 samples");
}

#[test]
fn data_and_labels_that_do_not_fit_are_refused() {
    let workspace = labelled();
    workspace.save("bytes.npy", Tensor::from_vec(vec![5, 8], vec![0u8; 40]).unwrap());
    workspace.save_floats("short.npy", &[5, 4], &[0.0; 20]);
    workspace.save_floats("few.npy", &[2], &[0.0; 2]);
    workspace.save_floats("high.npy", &[5], &[8.0; 5]);
    workspace.save_floats("halves.npy", &[5], &[0.5; 5]);
    for (data, labels, cause) in [
        ("bytes", "y", "the data is u8"),
        ("short", "y", "a sample has the shape [4]"),
        ("x", "few", "the data has 5 samples"),
        ("x", "high", "the model has 8 classes"),
        ("x", "halves", "label 0 is neither"),
    ] {
        workspace.refuse(&format!("eval scores.tflite --target interp --data {data}.npy --labels {labels}.npy"), cause);
    }
}
