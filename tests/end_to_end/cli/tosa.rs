//! Writing a TOSA file, and running it.

use std::fs;

use super::Workspace;

#[test]
fn an_exported_file_runs_under_any_name() {
    let workspace = Workspace::new();
    workspace.succeed("compile shapes.tflite --emit tosa-flatbuffer -o out");
    let printed = workspace.command("compile shapes.tflite --emit tosa-flatbuffer").output().unwrap().stdout;
    assert_eq!(workspace.contents("out"), [("shapes.tosa".into(), printed.clone())].into());
    workspace.refuse("compile out/shapes.tosa --emit tosa-flatbuffer -o out", "is the model itself");

    fs::write(workspace.path("download"), printed).unwrap();
    workspace.succeed("run download --target interp --input triangle.npy --output results");
    assert!(workspace.floats("results/output_0.npy").1[2] > 0.9);
}
