//! Inputs and models as people have them, and the manners of every command.

use std::ffi::OsStr;
use std::fs;
use std::io::{Cursor, Write};
use std::os::unix::ffi::OsStrExt;

use image::{GrayImage, RgbImage};
use tosac::{Tensor, TensorFormat};
use zip::write::{SimpleFileOptions, ZipWriter};

use super::{Workspace, assert_fails};
use crate::support::{STAMP_BYTES, output_of, repository_path};

const CLASSES: [&str; 4] = ["circle", "square", "triangle", "cross"];

fn zipped(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

impl Workspace {
    fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), content).unwrap();
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    /// Adds the classes' names, and the triangle as a picture of four times its size.
    fn with_picture(self) -> Self {
        let (_, levels) = self.floats("triangle.npy");
        let pixel = |x: u32, y: u32| [(255.0 * levels[(y / 4 * 16 + x / 4) as usize]) as u8].into();
        self.write("classes.txt", CLASSES.join("\r\n"));
        GrayImage::from_fn(64, 64, pixel).save(self.path("triangle.png")).unwrap();
        self.write("drawings/triangle/first.PNG", self.read("triangle.png"));
        self.write("drawings/triangle/.DS_Store", "");
        self.write("drawings/cross/mislaid.png", self.read("triangle.png"));
        self
    }
}

#[track_caller]
fn assert_triangle_wins(printed: &str) {
    assert!(printed.lines().nth(2).is_some_and(|best| best.ends_with("  triangle (2)")), "{printed}");
}

#[test]
fn every_command_takes_a_picture() {
    let workspace = Workspace::new().with_picture();
    let output = workspace
        .command("run shapes.onnx --target interp -i triangle.png --std 255 --labels classes.txt")
        .output()
        .unwrap();
    assert_triangle_wins(&String::from_utf8_lossy(&output.stdout));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("resized to 16x16") && said.contains("(p - [0.0]) / [255.0]"), "{said}");

    let run = |options: &str| workspace.succeed(&format!("run shapes.tflite --target interp {options}"));
    assert_eq!(run("-i triangle.png --mean 0.5 --std 0.5"), run("--bind image=triangle.png --mean 127.5 --std 127.5"));
    workspace.succeed("bench shapes.onnx --target interp --seconds 0 -i triangle.png --std 255");
    workspace.succeed("verify shapes.onnx --target interp -i triangle.png --std 255");
    let accuracy = workspace.succeed("eval shapes.onnx --target interp --data drawings --labels classes.txt --std 255");
    assert!(accuracy.starts_with("top-1 50.00%"), "{accuracy}");

    workspace.refuse("run shapes.onnx -i triangle.png", "--std 255");
    assert_fails(&mut workspace.command("run shapes.onnx -i triangle.npy --std 255"), 2, "no input is one");
    assert_fails(&mut workspace.command("compile shapes.onnx -o out --std 255"), 2, "no input is one");
    assert_fails(&mut workspace.command("inspect shapes.onnx --bind image=triangle.npy --bgr"), 2, "no input is one");
    workspace.write("few.txt", "circle\nsquare\n");
    workspace.refuse("run shapes.onnx --target interp -i triangle.npy --labels few.txt", "2 labels for 4 classes");
}

#[test]
fn a_model_and_its_folder_use_the_metadata() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/tflite/with_metadata.tflite"), workspace.path("colours.tflite")).unwrap();
    fs::create_dir_all(workspace.path("pictures/green")).unwrap();
    RgbImage::from_pixel(4, 4, [50, 200, 100].into()).save(workspace.path("pictures/green/leaf.png")).unwrap();
    workspace.succeed("compile colours.tflite -o net --cpu portable");
    for model in ["colours.tflite --target interp", "net"] {
        let printed = workspace.succeed(&format!("run {model} -i pictures/green/leaf.png -o results"));
        assert!(printed.lines().nth(2).is_some_and(|best| best.ends_with("  green (1)")), "{printed}");
        assert_eq!(workspace.floats("results/output_0.npy").1, [-1.0, 2.0, 0.0]);
        assert!(workspace.succeed(&format!("eval {model} --data pictures")).starts_with("top-1 100.00%"));
    }
}

#[test]
fn an_input_and_an_output_of_one_name_keep_their_scales() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/tflite/namesakes.tflite"), workspace.path("twins.tflite")).unwrap();
    workspace.succeed("compile twins.tflite -o net");
    let manifest = workspace.manifest("net");
    assert_eq!(["inputs", "outputs"].map(|ports| &manifest[ports][0]["quantization"]["scale"]), [0.5, 0.25]);
}

#[test]
fn tensors_that_share_a_buffer_are_stored_once() {
    let workspace = Workspace::new();
    fs::copy(repository_path("tests/cases/tflite/tied_weights/model.tflite"), workspace.path("tied.tflite")).unwrap();
    workspace.succeed("compile tied.tflite -o net");
    assert_eq!(workspace.manifest("net")["weights_bytes"], STAMP_BYTES + 4096);
}

#[test]
fn every_form_of_a_tensor_gives_the_same_result() {
    let workspace = Workspace::new();
    let (array, tensor) =
        (workspace.read("triangle.npy"), tosac::read_tensor(&workspace.path("triangle.npy")).unwrap());
    let doubles = tensor.scalars().map(|element| element.to_f64()).collect();
    workspace.save("doubles.dat", Tensor::from_vec(vec![16, 16], doubles).unwrap());
    tosac::write_tensor(&workspace.path("proto"), TensorFormat::Pb, "", &tensor).unwrap();
    workspace.write("raw.BIN", tensor.bytes());
    workspace.write("one.npz", zipped(&[("arr_0.npy", &array)]));
    workspace.write("named.npz", zipped(&[("label.npy", b""), ("image.npy", &array)]));
    workspace.write("a=b:c.npz", zipped(&[("x.npy", &array), ("y.npy", b"")]));
    let run = |input: &str| workspace.succeed(&format!("run shapes.onnx --target interp -i {input}"));
    let expected = run("triangle.npy");
    assert!(expected.contains("at [0, 2], mean 0.2"), "{expected}");
    for input in ["doubles.dat", "proto", "raw.BIN", "one.npz", "named.npz", "image=named.npz", "image=a=b:c.npz:x"] {
        assert_eq!(run(input), expected, "{input}");
    }
    workspace.refuse("run shapes.onnx -i a=b:c.npz", "its arrays are [\"x\", \"y\"]");

    let (model, data) = (OsStr::from_bytes(b"caf\xe9 model.TFLITE"), OsStr::from_bytes(b"caf\xe9 x=1"));
    fs::write(workspace.path("").join(model), workspace.read("shapes.onnx")).unwrap();
    fs::write(workspace.path("").join(data), &array).unwrap();
    for option in ["--input", "--bind"] {
        let named = [OsStr::new("image"), data].join(OsStr::new("="));
        assert_eq!(output_of(workspace.command("run --target interp").arg(model).arg(option).arg(named)), expected);
    }
}

#[test]
fn a_tensor_may_come_through_a_pipe() {
    let workspace = Workspace::new();
    workspace.save_floats("x.npy", &[2, 2], &[1.0, 2.0, 3.0, 4.0]);
    let axes = Tensor::from_vec(vec![1], vec![1i64]).unwrap();
    tosac::write_tensor(&workspace.path("axes.pb"), TensorFormat::Pb, "", &axes).unwrap();
    for option in ["--input", "--bind"] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&workspace.read("axes.pb")).unwrap();
        drop(writer);
        let line = format!("verify sum_along.onnx --cpu portable -i x.npy {option} axes=/dev/stdin");
        assert!(output_of(workspace.command(&line).stdin(reader)).contains("agrees"));
    }
}

#[test]
fn a_producers_name_is_no_other_formats_mark() {
    assert_eq!(tosac::FileKind::of(b"\x08\x08\x12\x09ORTModule\x3a\x00"), tosac::FileKind::Onnx);
}

#[test]
fn an_archive_that_is_too_large_or_damaged_is_refused() {
    let workspace = Workspace::new();
    let archive = zipped(&[("image.npy", &workspace.read("triangle.npy"))]);
    let entry = archive.windows(4).rposition(|mark| mark == b"PK\x01\x02").unwrap();
    // The highest bytes of the entry's unpacked size and of its checksum.
    for (offset, cause) in [(27, "over the limit"), (19, "checksum")] {
        let mut changed = archive.clone();
        changed[entry + offset] ^= 0x70;
        workspace.write("x.npz", changed);
        workspace.refuse("run shapes.onnx -i x.npz", cause);
    }
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let workspace = Workspace::new().with_picture();
    let files: &[(&[u8], &str)] = &[
        (b"", "is empty"),
        (&workspace.read("shapes.onnx")[..9000], "ONNX model that is truncated"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>404</title>", "an HTML page"),
        (b"{\"error\": \"Entry not found\"}", "JSON text"),
        (&zipped(&[("archive/data.pkl", b"")]), "torch.onnx.export"),
        (b"\x80\x02\x8a\x0al\xfc\x9c", "pickle"),
        (b"\x08\0\0\0\0\0\0\0{\"a\":{}}", "safetensors"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (&zipped(&[("config.json", b""), ("model.weights.h5", b"")]), "a Keras model"),
        (b"\x08\x01\x12\x02\x0a\0", "SavedModel"),
        (b"\x0a\x03\x0a\x01x\x0a\x03\x0a\x01y", "GraphDef"),
        (b"\x08\x04\x12\0\xa2\x1f\0", "Core ML"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x14\0\0\0ORTM", ".ort"),
        (&zipped(&[("model.onnx", b"")]), "unpack it"),
        (b"\x1f\x8b\x08\0", "unpack it"),
        (b"PK\x03\x04\x14\0", "cut off"),
        (&workspace.read("triangle.npy"), "a NumPy array, not a model"),
        (&workspace.read("triangle.png"), "a picture, not a model"),
        (b"\x08\x01\x10\x02\x4a\x01\x07", "an ONNX tensor, not a model"),
    ];
    for (content, cause) in files {
        workspace.write("download.onnx", content);
        workspace.refuse("compile download.onnx -o out", cause);
    }
    workspace.write("saved/saved_model.pb", "");
    workspace.write("repository/onnx/model.onnx", "");
    workspace.refuse("compile saved -o out", "from_saved_model");
    workspace.refuse("run repository", "such as repository/onnx/model.onnx");
}

#[test]
fn a_closed_pipe_ends_each_command_quietly() {
    let workspace = Workspace::new();
    for (line, status) in [
        ("--help", 0),
        ("completions bash", 0),
        ("compile shapes.onnx --emit tosa-flatbuffer", 0),
        ("run shapes.onnx --target interp -i triangle.npy", 0),
        ("verify shapes.onnx --target interp", 0),
        ("inspect shapes.onnx", 0),
        ("run absent.onnx", 1),
    ] {
        let (_, pipe) = std::io::pipe().unwrap();
        let ended = workspace.command(line).stdout(pipe.try_clone().unwrap()).stderr(pipe).status().unwrap();
        assert_eq!(ended.code(), Some(status), "{line}");
    }
}

#[test]
fn help_and_completions_cover_the_options_and_honour_no_color() {
    let workspace = Workspace::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(workspace.succeed(&format!("completions {shell}")).contains("labels"));
    }
    let help =
        |no_color| output_of(workspace.command("run --help").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color));
    assert!(help("").contains('\x1b') && !help("1").contains('\x1b') && help("1").contains("Examples:"));
}
