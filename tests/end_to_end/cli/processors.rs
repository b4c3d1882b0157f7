//! Descriptions and tunings of processors.

use std::fs;

use serde_json::{Value, json};

use super::{Workspace, assert_fails};
use crate::support::repository_path;

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/cli/product/model.onnx"), workspace.path("product.onnx")).unwrap();
    workspace
}

#[test]
fn a_file_describes_a_processor() {
    let workspace = workspace();
    let schedule = |cpu: &str| workspace.succeed(&format!("compile product.onnx --emit schedule --cpu {cpu}"));
    let describe = |text: Value| fs::write(workspace.path("cpu.json"), text.to_string()).unwrap();
    describe(json!({"instruction_set": "portable"}));
    assert_eq!(schedule("cpu.json"), schedule("portable"));
    describe(json!({"instruction_set": "portable", "costs": {"multiply_latency": 40}}));
    assert_ne!(schedule("cpu.json"), schedule("portable"));
    workspace.succeed("compile product.onnx --cpu cpu.json -o net");
    assert_eq!(workspace.manifest("net")["build"]["cpu"], "portable");
    describe(json!({"instruction_set": "portable", "lanes": 3}));
    assert_fails(&mut workspace.command("compile product.onnx --cpu cpu.json -o net"), 2, "unknown field `lanes`");
}

#[test]
fn a_processor_is_tuned_into_a_file() {
    let workspace = workspace();
    let timings = workspace.succeed("tune product.onnx --cpu portable --seconds 0 --json -o tuning.json");
    let timings: serde_json::Map<String, Value> = serde_json::from_str(&timings).unwrap();
    let (problem, plans) = timings.iter().next().unwrap();
    let mut tuning: Value = serde_json::from_slice(&fs::read(workspace.path("tuning.json")).unwrap()).unwrap();
    let plans = plans.as_object().unwrap();
    assert!(plans.len() > 1 && plans.contains_key(tuning["winners"][problem].as_str().unwrap()), "{tuning}");
    for plan in plans.keys() {
        tuning["winners"][problem] = json!(plan);
        fs::write(workspace.path("tuning.json"), tuning.to_string()).unwrap();
        let schedule = workspace.succeed("compile product.onnx --emit schedule --cpu tuning.json --tuning tuning.json");
        assert!(schedule.contains(&format!("* {plan} costs")), "{schedule}");
    }
    workspace.refuse("compile product.onnx --cpu armv8-a --tuning tuning.json -o net", "add the file to --cpu");
    workspace.refuse("compile product.onnx --target vulkan --gpu baseline --tuning tuning.json -o net", "--target c");
    assert_fails(&mut workspace.command("tune product.onnx --target c"), 2, "give -o");
}
