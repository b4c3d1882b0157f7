//! Small sound files of each kind that the readers take.

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use image::{DynamicImage, Rgba, RgbaImage};
use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

use crate::target::PROJECT;

/// Their folders have branches, loops, open sizes and state.
const PLANNED_MODELS: &[&str] = &["onnx/control_flow", "onnx/selection", "cli/cache", "onnx/shapes"];

pub fn write(tosac: &Path, folder: &Path) -> Result<(), Box<dyn Error>> {
    let colours =
        DynamicImage::from(RgbaImage::from_fn(9, 7, |x, y| Rgba([x * 28, y * 40, x * y, 200].map(|n| n as u8))));
    colours.save(folder.join("alpha.png"))?;
    colours.to_luma16().save(folder.join("grey.png"))?;
    colours.to_rgb8().save(folder.join("colour.jpg"))?;
    colours.to_luma8().save(folder.join("grey.jpg"))?;

    let array = fs::read(format!("{PROJECT}/models/shapes/triangle.npy"))?;
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        let mut archive = zip::ZipWriter::new(File::create(folder.join(format!("{method}.npz")))?);
        archive.start_file("arr_0.npy", SimpleFileOptions::default().compression_method(method))?;
        archive.write_all(&array)?;
        archive.finish()?;
    }
    fs::write(folder.join("array.npy"), &array)?;
    fs::write(folder.join("elements.bin"), &array[array.len() - 1024..])?;
    fs::write(folder.join("lines.txt"), "circle\nsquare\ntriangle\ncross\n")?;
    fs::write(folder.join("numbered.txt"), "0 circle\r\n1 square\r\n3 cross\r\n")?;
    fs::write(folder.join("object.txt"), r#"{"0": "circle", "1": ["n1", "square"], "2": "triangle", "3": "cross"}"#)?;
    fs::copy(format!("{PROJECT}/tests/cases/tflite/with_metadata.tflite"), folder.join("with_metadata.tflite"))?;

    for model in PLANNED_MODELS {
        let mut command = Command::new(tosac);
        command.arg("compile").arg(format!("{PROJECT}/tests/cases/{model}/model.onnx"));
        let output =
            command.args(["--target", "vulkan", "--gpu", "baseline", "-o"]).arg(folder.join(model)).output()?;
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into());
        }
    }
    Ok(())
}
