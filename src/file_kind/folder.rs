//! Says what a folder is, where a model file was expected.

use std::path::Path;

use tosac_manifest::MANIFEST_FILE;

use super::{CORE_ML, SAVED_MODEL};

const MODEL_EXTENSIONS: [&str; 3] = ["onnx", "tflite", "tosa"];
const WEIGHTS_EXTENSIONS: [&str; 4] = ["safetensors", "pt", "pth", "gguf"];

/// What the folder is, and the next step.
pub fn describe_folder(folder: &Path) -> String {
    let holds = |file: &str| folder.join(file).exists();
    if holds("saved_model.pb") {
        SAVED_MODEL.into()
    } else if holds("Data/com.apple.CoreML") || holds("coremldata.bin") {
        CORE_ML.into()
    } else if holds(MANIFEST_FILE) {
        "a compiled folder: give the model file that it was made from".into()
    } else if let Some(model) = first_file(folder, &MODEL_EXTENSIONS) {
        format!("not a compiled folder, nor a model file: give one that it holds, such as {model}")
    } else if let Some(weights) = first_file(folder, &WEIGHTS_EXTENSIONS) {
        format!(
            "a folder with weights, {weights}, but no graph: export the model as ONNX, as `optimum-cli export onnx` does"
        )
    } else {
        "not a compiled folder, and holds no ONNX, TFLite or TOSA file".into()
    }
}

/// Hugging Face repositories keep their exports in a folder named `onnx`.
fn first_file(folder: &Path, extensions: &[&str]) -> Option<String> {
    let entries = [folder, &folder.join("onnx")].map(Path::read_dir).into_iter().flatten().flatten().flatten();
    let matches = |path: &Path| extensions.iter().any(|extension| crate::tensor_file::is_named(path, extension));
    Some(entries.map(|entry| entry.path()).filter(|path| matches(path)).min()?.display().to_string())
}
