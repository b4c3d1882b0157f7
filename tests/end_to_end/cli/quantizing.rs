//! The options that compile a float model in fewer bits.

use std::fs;

use super::{Workspace, assert_fails};
use crate::support::repository_path;

/// With the four recorded drawings, each at four brightnesses, and their classes.
fn with_drawings() -> Workspace {
    let workspace = Workspace::new();
    let case = tosac::Case::read(&repository_path("models/shapes/recorded/onnx")).unwrap();
    let drawings: Vec<f32> = case.data_sets.iter().flat_map(|set| set.inputs[0].to_vec::<f32>().unwrap()).collect();
    let all: Vec<f32> = [1.0, 0.9, 1.1, 0.8].iter().flat_map(|gain| drawings.iter().map(move |x| x * gain)).collect();
    workspace.save_floats("x.npy", &[16, 16, 16], &all);
    workspace.save("y.npy", tosac::Tensor::from_vec(vec![16], (0..16u8).map(|at| at % 4).collect()).unwrap());
    workspace
}

#[test]
fn every_target_classifies_in_int8() {
    let (workspace, int8) = (with_drawings(), "--precision int8 --calibrate x.npy");
    workspace.succeed(&format!("compile shapes.onnx -o firmware --cpu cortex-m4 {int8}"));
    workspace.refuse(&format!("run shapes.onnx -i triangle.npy --cpu cortex-m4 {int8}"), "give the folder");
    for options in [format!("shapes.onnx {int8}"), format!("shapes.tflite --target vulkan {int8}"), "firmware".into()] {
        let printed = workspace.succeed(&format!("eval {options} --data x.npy --labels y.npy"));
        assert!(printed.starts_with("top-1 100.00%"), "{options}: {printed}");
    }
}

#[test]
fn a_recipe_makes_the_same_folder_again_and_fits_no_other_model() {
    let workspace = with_drawings();
    workspace.succeed("compile shapes.onnx -o first --max-error 0.5 --calibrate x.npy --report");
    workspace.succeed("compile shapes.onnx -o second --recipe first/recipe.json --report");
    assert!(workspace.contents("first") == workspace.contents("second"));
    let layers = workspace.report("first/report.html")["layers"].as_array().unwrap().clone();
    let total: f64 = layers.iter().map(|layer| layer["share"].as_f64().unwrap()).sum();
    assert!(layers.len() == 4 && (total - 1.0).abs() < 1e-3, "{layers:?}");

    workspace.refuse("compile shapes.tflite -o other --recipe first/recipe.json", "made for another model");
    workspace.refuse("compile shapes.onnx -o other --recipe first/manifest.json", "is not a recipe");
    workspace.succeed("compile shapes.onnx -o first");
    assert!(!workspace.path("first/recipe.json").exists());
}

#[test]
fn data_that_cannot_calibrate_is_refused() {
    let workspace = with_drawings();
    workspace.save_floats("empty.npy", &[0, 16, 16], &[]);
    workspace.save_floats("narrow.npy", &[4, 16, 3], &[0.5; 192]);
    workspace.save_floats("nan.npy", &[2, 16, 16], &[&[0.5; 511][..], &[f32::NAN]].concat());
    workspace.save_floats("huge.npy", &[2, 16, 16], &[3e38; 512]);
    fs::create_dir(workspace.path("nothing")).unwrap();
    for (data, cause) in [
        ("empty.npy", "holds no samples"),
        ("nothing", "holds no samples"),
        ("narrow.npy", "a sample has the shape [16, 3], but input \"image\" takes"),
        ("nan.npy", "sample 1 of the data has an infinity or a NaN in input \"image\""),
        ("huge.npy", "sample 0 of the data"),
    ] {
        workspace.refuse(&format!("compile shapes.onnx -o out --precision int8 --calibrate {data}"), cause);
    }
    workspace.refuse("compile shapes.onnx -o out --max-error 0.1 --calibrate triangle.npy", "so 4 are needed, not 1");
    workspace.refuse("compile shapes.onnx -o out --max-error 0 --calibrate x.npy", "must be a number above 0");
    assert!(!workspace.path("out").exists());
}

#[test]
fn options_that_lack_their_partner_are_wrong_usage() {
    let workspace = with_drawings();
    for (line, cause) in [
        ("compile shapes.onnx -o out --precision int8", "needs --calibrate"),
        ("compile shapes.onnx -o out --calibrate x.npy", "--calibrate needs"),
        ("verify shapes.onnx --precision int4", "verify does not quantize"),
    ] {
        assert_fails(&mut workspace.command(line), 2, cause);
    }
}
