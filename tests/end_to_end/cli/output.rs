//! Output is whole or absent, and replaces only our own files. A folder that was changed since is refused.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use super::{Workspace, assert_fails};
use crate::support::{output_of, repository_path};

const COMPILE: &str = "compile shapes.onnx -o out --cpu portable";
const RUN: &str = "run out --input triangle.npy";

impl Workspace {
    fn edit(&self, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(file)).unwrap();
        change(&mut bytes);
        fs::write(self.path(file), bytes).unwrap();
    }

    fn has_scratch(&self, folder: &str) -> bool {
        let mut entries = fs::read_dir(self.path(folder)).unwrap();
        entries.any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with(".tosac-"))
    }
}

#[test]
fn a_full_disk_leaves_all_as_it_was() {
    let workspace = Workspace::new();
    workspace.succeed(COMPILE);
    let before = workspace.contents(".");
    for line in [
        "compile shapes.tflite -o out",
        "compile shapes.onnx -o new/folder --target vulkan --gpu baseline",
        "compile shapes.onnx -o out --emit tosa-flatbuffer",
        "run shapes.onnx --target interp --input triangle.npy -o out",
    ] {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("ulimit -f 0; exec \"$0\" {line}"), env!("CARGO_BIN_EXE_tosac")]);
        assert_fails(command.current_dir(workspace.path(".")), 1, "File too large");
    }
    assert!(workspace.contents(".") == before && !workspace.path("new").exists());
    assert!(!workspace.has_scratch(".") && !workspace.has_scratch("out"));
}

#[test]
fn an_interruption_leaves_all_as_it_was() {
    let workspace = Workspace::new();
    workspace.succeed(COMPILE);
    let before = workspace.contents(".");
    // The compiler waits for this lock, so the signal comes before it can move a file.
    let folder = File::open(workspace.path("out")).unwrap();
    folder.lock().unwrap();
    let mut compiler = workspace.command("compile shapes.tflite -o out").spawn().unwrap();
    while !workspace.has_scratch("out") && compiler.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
    output_of(Command::new("sh").args(["-c", &format!("kill -TERM {}", compiler.id())]));
    assert_eq!(compiler.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(!workspace.has_scratch("out") && workspace.contents(".") == before);
}

#[test]
fn results_replace_only_earlier_results() {
    let workspace = Workspace::new();
    let run = "run shapes.onnx --target interp --input triangle.npy -o out";
    for (line, file, foreign) in [
        (format!("{run} --format npy"), "output_0.npy", "models/shapes/triangle.npy"),
        (format!("{run} --format pb"), "output_0.pb", "tests/cases/cli/sum_along/test_data_set_0/output_0.pb"),
        (
            "compile shapes.onnx -o out --emit tosa-flatbuffer".into(),
            "shapes.tosa",
            "tests/cases/tosa/floats/model.tosa",
        ),
    ] {
        workspace.succeed(&line);
        workspace.succeed(&line);
        fs::copy(repository_path(foreign), workspace.path("out").join(file)).unwrap();
        workspace.refuse(&line, "is in the way");
        assert_eq!(workspace.contents("out")[file], fs::read(repository_path(foreign)).unwrap());
    }
}

#[test]
fn what_the_first_release_wrote_is_replaced() {
    let workspace = Workspace::new();
    let stored = repository_path("tests/cases/folders/format-2.tar.gz");
    output_of(Command::new("tar").arg("--extract").arg("--file").arg(stored).current_dir(workspace.path("")));
    for folder in ["out", "c", "vulkan"] {
        workspace.succeed(&format!("compile shapes.onnx -o {folder} --cpu portable"));
        assert!(workspace.contents(folder) == workspace.contents("out"), "{folder}");
    }
}

#[test]
fn a_manifest_cannot_give_the_users_files_away() {
    let workspace = Workspace::new();
    workspace.succeed(COMPILE);
    workspace.edit("out/example/main.c", |text| text.extend(b"/* mine */"));
    workspace.refuse(COMPILE, "main.c is in the way");

    workspace.edit("out/example/main.c", |text| text.truncate(text.len() - b"/* mine */".len()));
    fs::rename(workspace.path("out/example"), workspace.path("elsewhere")).unwrap();
    symlink("../elsewhere", workspace.path("out/example")).unwrap();
    fs::write(workspace.path("out/notes.txt"), "mine").unwrap();
    let mut manifest = workspace.manifest("out");
    manifest["files"].as_array_mut().unwrap().push(json!("notes.txt"));
    fs::write(workspace.path("out/manifest.json"), manifest.to_string()).unwrap();
    workspace.refuse(COMPILE, "example is in the way");
    workspace.succeed("compile shapes.onnx -o out --target vulkan --gpu baseline");
    assert!(workspace.path("out/notes.txt").exists() && workspace.path("elsewhere/main.c").exists());
    assert!(!workspace.path("out/shapes.c").exists());

    manifest["files"] = json!(["../triangle.npy"]);
    fs::write(workspace.path("out/manifest.json"), manifest.to_string()).unwrap();
    workspace.refuse(COMPILE, "is in the way");
}

#[test]
fn any_change_to_what_is_loaded_is_refused() {
    let workspace = Workspace::new();
    workspace.succeed(COMPILE);
    let whole = workspace.contents("out");
    for file in ["weights.bin", "shapes_program.h"] {
        workspace.edit(&format!("out/{file}"), |bytes| bytes[100] ^= 1);
        workspace.refuse(RUN, &format!("{file} is damaged"));
        fs::write(workspace.path("out").join(file), &whole[file]).unwrap();
    }
    let mut manifest = workspace.manifest("out");
    manifest["outputs"][0]["dtype"] = json!("i32");
    fs::write(workspace.path("out/manifest.json"), manifest.to_string()).unwrap();
    workspace.refuse(RUN, "manifest.json is damaged");

    // Compiling again mends it, and Git on Windows does no harm.
    workspace.edit("out/weights.bin", |bytes| bytes.truncate(9));
    workspace.succeed(COMPILE);
    for file in ["out/manifest.json", "out/shapes.c"] {
        workspace.edit(file, |text| *text = String::from_utf8_lossy(text).replace('\n', "\r\n").into());
    }
    workspace.succeed(RUN);
}
