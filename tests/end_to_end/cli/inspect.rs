//! `tosac inspect`.

use std::fs;

use serde_json::{Value, json};

use super::Workspace;
use crate::support::repository_path;

/// As long as the name of the classifier's output, which it replaces.
pub(super) const HOSTILE_NAME: &str = "</script\u{9b}\x1b[J";

impl Workspace {
    fn inspect(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("inspect --json {arguments}"))).unwrap()
    }

    pub(super) fn save_hostile_model(&self) {
        let (mut bytes, name) = (fs::read(self.path("shapes.onnx")).unwrap(), b"probabilities");
        while let Some(at) = bytes.windows(name.len()).position(|window| window == name) {
            bytes[at..at + name.len()].copy_from_slice(HOSTILE_NAME.as_bytes());
        }
        fs::write(self.path("hostile.onnx"), bytes).unwrap();
    }
}

#[test]
fn the_dispatches_of_a_call_are_listed() {
    let (workspace, gpu) = (Workspace::new(), repository_path("tests/cases/gpus/nvidia.json"));
    let arguments = format!("shapes.onnx --target vulkan --gpu {} --dispatches", gpu.display());
    let call = workspace.inspect(&arguments);
    let count = call["dispatches"].as_array().unwrap().len();
    assert!(count >= 4 && call["compute_units"] == 132 && call["filling_share"].is_number(), "{call}");
    assert!(workspace.succeed(&format!("inspect {arguments}")).contains(&format!("{count} dispatches")));
    workspace.refuse(&format!("inspect {arguments} rows=3"), "no open dimension \"rows\"");
}

#[test]
fn a_model_and_its_folder_are_described_alike() {
    let workspace = Workspace::new();
    let model = workspace.inspect("shapes.onnx");
    assert_eq!(model["inputs"][0]["shape"], json!([1, 16, 16]));
    assert_eq!((&model["operators"]["Conv"], &model["compiles"]), (&json!(3), &json!(true)));
    assert_eq!(model["parameters_by_type"]["f32"], 80 + 1168 + 4640 + 132);
    let multiply_adds = 256 * 72 + 64 * 1152 + 16 * 4608 + 128;
    assert_eq!(model["arithmetic"]["multiply_adds"], multiply_adds);

    workspace.succeed("compile shapes.onnx -o out");
    let folder = workspace.inspect("out");
    for field in ["inputs", "outputs", "dimensions", "target", "weights_bytes", "arena_bytes"] {
        assert_eq!(model[field], folder[field], "{field}");
    }
    workspace.succeed("compile shapes.tflite --emit tosa-flatbuffer -o .");
    for file in ["shapes.tflite", "shapes.tosa --target vulkan"] {
        let other = workspace.inspect(file);
        assert_eq!((&other["arithmetic"]["multiply_adds"], &other["compiles"]), (&json!(multiply_adds), &json!(true)));
    }
    workspace.refuse("inspect missing.onnx", "missing.onnx");
}

#[test]
fn open_dimensions_have_ranges_and_formulas() {
    let workspace = Workspace::new();
    let summary = workspace.inspect("cache.onnx --dim new=1..4");
    assert_eq!(summary["outputs"][1]["shape"], json!(["length + new", 2]));
    assert_eq!(summary["dimensions"][1], json!({"name": "new", "min": 1, "max": 4}));
    assert_eq!(summary["arena_bytes"], Value::Null);
}

#[test]
fn all_that_is_in_the_way_is_listed() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/cli/obstacles.onnx"), workspace.path("obstacles.onnx")).unwrap();
    let text = workspace.succeed("inspect obstacles.onnx");
    for part in ["f32[n, 4]", "example.Magic", "example.Mystery", "colour", "and 1 more", "--bind", "checked: 1"] {
        assert!(text.contains(part), "{part}: {text}");
    }
    let summary = workspace.inspect("obstacles.onnx --bind axes=1");
    assert_eq!((&summary["compiles"], summary["obstacles"].as_array().unwrap().len()), (&json!(false), 2));

    fs::copy(repository_path("tests/cases/tflite/refused/two_causes.tflite"), workspace.path("two.tflite")).unwrap();
    let text = workspace.succeed("inspect two.tflite");
    assert!(
        ["f32[1, 2]", "activation TANH", "field 5 of its options"].iter().all(|part| text.contains(part)),
        "{text}"
    );

    fs::copy(repository_path("tests/cases/tflite/refused/bad_branches.tflite"), workspace.path("bad.tflite")).unwrap();
    let obstacles = workspace.inspect("bad.tflite")["obstacles"].to_string();
    assert!(obstacles.contains("activation TANH") && !obstacles.contains("nest"), "{obstacles}");

    let unbounded = workspace.inspect("cache.onnx --cpu cortex-m4");
    assert!(unbounded["obstacles"][0].as_str().unwrap().contains("needs a bound"), "{unbounded}");
}

#[test]
fn names_stay_text_on_a_terminal() {
    let workspace = Workspace::new();
    workspace.save_hostile_model();
    for line in ["inspect hostile.onnx", "inspect hostile.onnx --json", "verify hostile.onnx --target interp"] {
        let text = workspace.succeed(line);
        assert!(text.contains("</script") && !text.chars().any(|c| c.is_control() && c != '\n'), "{text:?}");
    }
    assert_eq!(workspace.inspect("hostile.onnx")["outputs"][0]["name"], HOSTILE_NAME);
}

#[test]
fn the_names_of_classes_are_shown_for_a_model_and_its_folder() {
    let workspace = Workspace::new();
    for (from, to) in [("model.onnx", "names.onnx"), ("test_data_set_0/input_0.pb", "row.pb")] {
        fs::copy(repository_path(&format!("tests/cases/onnx/class_names/{from}")), workspace.path(to)).unwrap();
    }
    let chosen = repository_path("tests/cases/onnx/class_names/test_data_set_0/output_0.pb");
    let (names, chosen) = (["low", "middle", "high"], tosac::read_tensor(&chosen).unwrap().at(0).to_i64());
    let class = format!("{} ({chosen})", names[chosen as usize]);
    workspace.succeed("compile names.onnx -o names");
    for path in ["names.onnx", "names"] {
        let outputs = &workspace.inspect(path)["outputs"];
        assert!((0..4).all(|output| outputs[output]["labels"] == json!(names)), "{outputs}");
        assert!(workspace.succeed(&format!("inspect {path}")).contains(", 3], labels low, middle, high"));
        // Three outputs choose the class, and the fourth scores it best.
        let printed = workspace.succeed(&format!("run {path} -i row.pb --top 1"));
        assert_eq!(printed.matches(&class).count(), 4, "{printed}");
    }
}
