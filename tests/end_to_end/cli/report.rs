//! The HTML report.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Workspace;
use crate::support::repository_path;

fn between<'a>(page: &'a str, start: &str, end: &str) -> &'a str {
    page.split_once(start).unwrap().1.split_once(end).unwrap().0
}

impl Workspace {
    pub(super) fn report(&self, file: &str) -> Value {
        let page = fs::read_to_string(self.path(file)).unwrap();
        serde_json::from_str(between(&page, "application/json\">", "</script")).unwrap()
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

#[test]
fn the_page_runs_only_its_own_script_and_belongs_to_its_folder() {
    let workspace = Workspace::new();
    workspace.save_hostile_model();
    workspace.succeed("compile hostile.onnx -o out --report");
    let page = fs::read_to_string(workspace.path("out/report.html")).unwrap();
    let policy = between(&page, "Content-Security-Policy\" content=\"", "\"");
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    for kind in ["script", "style"] {
        let hash = BASE64_STANDARD.encode(Sha256::digest(between(&page, &format!("<{kind}>"), &format!("</{kind}>"))));
        assert!(policy.contains(&format!("{kind}-src 'sha256-{hash}'")));
    }
    assert_eq!(page.matches("</script").count(), 2);

    let report = workspace.report("out/report.html");
    assert_eq!(report["shown_arena_bytes"], workspace.manifest("out")["arena_bytes"]);
    let sources =
        String::from_utf8_lossy(&workspace.contents("out").into_values().flatten().collect::<Vec<_>>()).into_owned();
    assert!(list(&report["kernels"]).iter().all(|code| sources.contains(code.as_str().unwrap())));
    assert!(list(&report["steps"]).iter().any(|step| list(&step["nodes"]).contains(&"Conv node \"conv_4\"".into())));

    workspace.succeed("compile hostile.onnx -o out");
    assert!(!workspace.path("out/report.html").exists());
    workspace.refuse("compile shapes.onnx --report hostile.onnx", "in the way");
}

#[test]
fn a_report_replaces_any_other_in_its_folder() {
    let workspace = Workspace::new();
    for line in [
        "compile cache.onnx -o out --report",
        "compile cache.onnx -o out --report ./out/report.html",
        "compile cache.onnx --report out/report.html --cpu portable",
        "compile cache.onnx -o out --report",
    ] {
        workspace.succeed(line);
        assert_eq!(workspace.report("out/report.html")["name"], "cache", "{line}");
    }
}

#[test]
fn each_step_finds_its_buffers_alive_through_branches_and_loops() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/onnx/control_flow/model.onnx"), workspace.path("flow.onnx")).unwrap();
    workspace.succeed("compile flow.onnx --target vulkan --report flow.html");
    let report = workspace.report("flow.html");
    let steps = list(&report["steps"]);
    assert!(["if", "while"].iter().all(|kind| steps.iter().any(|step| step["kind"] == *kind)));
    for step in steps {
        for buffer in [list(&step["reads"]), list(&step["writes"])].concat() {
            let buffer = &report["buffers"][number(&buffer)];
            let lifetime = || number(&buffer["place"]["first"])..=number(&buffer["place"]["last"]);
            assert!(buffer["role"] == "weights" || lifetime().contains(&number(&step["time"])), "{step} {buffer}");
        }
    }
}

#[test]
fn the_nodes_of_a_recognised_pattern_are_listed_with_its_kernel() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/onnx/encoder/model.onnx"), workspace.path("encoder.onnx")).unwrap();
    assert!(!workspace.succeed("compile encoder.onnx --emit program --report encoder.html").contains("Softmax"));
    let report = workspace.report("encoder.html");
    let count = |step: &Value, operator| step["nodes"].to_string().matches(&format!("{operator} node")).count();
    let is_attention = |step: &Value| count(step, "Softmax") == 1 && count(step, "MatMul") == 2;
    assert!(list(&report["steps"]).iter().any(is_attention));
    let profile = workspace.succeed("bench encoder.onnx --target vulkan --profile --seconds 0 --json");
    assert!(list(&serde_json::from_str::<Value>(&profile).unwrap()["dispatches"]).iter().any(is_attention));
}

#[test]
fn a_profile_gives_each_dispatch_its_time() {
    let workspace = Workspace::new();
    let line = "bench shapes.tflite --target vulkan --input triangle.npy --seconds 0 --json --profile --report t.html";
    let profile: Value = serde_json::from_str(&workspace.succeed(line)).unwrap();
    let report = workspace.report("t.html");
    let shown = list(&report["steps"]).iter().filter(|step| step["kind"] == "dispatch").map(|step| &step["seconds"]);
    assert!(shown.eq(list(&profile["dispatches"]).iter().map(|dispatch| &dispatch["seconds"])));
}
