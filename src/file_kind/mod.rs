//! Tells what a file holds from its content, and what to do with one that tosac cannot use.

mod folder;
mod protobuf;

use std::io::Cursor;

pub use folder::describe_folder;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    Onnx,
    Tflite,
    Tosa,
    Npy,
    Npz,
    OnnxTensor,
    /// PNG or JPEG.
    Picture,
    /// What the file is, and the next step. It has a mark that bare numbers would not have by chance.
    Foreign(&'static str),
    /// The same, for a file that only has the right look.
    Likely(&'static str),
    Unknown,
}

use FileKind::{Foreign, Likely};

const PYTORCH: &str = "a PyTorch file: load it in PyTorch, and write it as ONNX with torch.onnx.export";
const PICKLE: &str = "a Python pickle, such as an old PyTorch file: load it in Python, and write a model with \
                      torch.onnx.export or an array with numpy.save";
const KERAS: &str = "a Keras model: load it in Keras, and convert it with tf.lite.TFLiteConverter.from_keras_model";
const HDF5: &str = "an HDF5 file, such as a Keras model: load it in Keras, and convert it with \
                    tf.lite.TFLiteConverter.from_keras_model";
const SAVED_MODEL: &str =
    "a TensorFlow SavedModel: convert its folder with tf.lite.TFLiteConverter.from_saved_model, or with tf2onnx";
const CORE_ML: &str = "a Core ML model: export the model that it was made from as ONNX or TFLite";
const SAFETENSORS: &str = "a safetensors file, which has weights but no graph: download the model's ONNX export, \
                           or make one with `optimum-cli export onnx` or torch.onnx.export";
const GGUF: &str = "a GGUF file, which has weights for llama.cpp but no graph: download the model's ONNX export, \
                    or make one with `optimum-cli export onnx`";
const ARCHIVE: &str = "an archive or a compressed file: unpack it, and give the file that it holds";
const OTHER_PICTURE: &str = "a picture in a format that tosac does not read: save it as PNG or JPEG";
const WEB_PAGE: &str = "an HTML page, as a failed download leaves: fetch the file again from its raw or download link";

/// Bytes at an offset. The first that matches counts.
const MARKS: &[(usize, &[u8], FileKind)] = &[
    (4, b"TFL3", FileKind::Tflite),
    (4, b"TOSA", FileKind::Tosa),
    (0, crate::npy::MAGIC, FileKind::Npy),
    (0, b"\x89PNG\r\n\x1a\n", FileKind::Picture),
    (0, b"version https://git-lfs", Foreign("a Git LFS pointer: `git lfs pull` fetches the real file")),
    (4, b"ORTM", Foreign("in ONNX Runtime's own .ort format: give the .onnx file that it was made from")),
    (4, b"ET12", Foreign("an ExecuTorch program: write the PyTorch model as ONNX with torch.onnx.export")),
    (0, b"7767517", Foreign("an ncnn model: give the ONNX file that it was made from")),
    (0, b"GGUF", Foreign(GGUF)),
    (0, b"\x89HDF\r\n\x1a\n", Foreign(HDF5)),
    (0, b"GIF8", Foreign(OTHER_PICTURE)),
    (8, b"WEBPVP8", Foreign(OTHER_PICTURE)),
    (4, b"ftypheic", Foreign(OTHER_PICTURE)),
    (4, b"ftypavif", Foreign(OTHER_PICTURE)),
    (8, b"WAVEfmt", Foreign("a sound file: save the samples or the features that the model takes with numpy.save")),
    // MediaPipe's bundles are zip archives with two bytes in front.
    (0, b"\0\0PK\x03\x04", Foreign(ARCHIVE)),
    (0, b"\xfd7zXZ\0", Foreign(ARCHIVE)),
    (0, b"7z\xbc\xaf\x27\x1c", Foreign(ARCHIVE)),
    (0, b"\x28\xb5\x2f\xfd", Foreign(ARCHIVE)),
    (0, b"Rar!\x1a\x07", Foreign(ARCHIVE)),
    (0, b"\x1f\x8b\x08", Likely(ARCHIVE)),
    (0, b"BZh", Likely(ARCHIVE)),
    (0, b"II*\0", Likely(OTHER_PICTURE)),
    (0, b"MM\0*", Likely(OTHER_PICTURE)),
];

/// How much of a file decides whether it is text.
const TEXT_SAMPLE_BYTES: usize = 1024;

impl FileKind {
    pub fn of(file: &[u8]) -> Self {
        let has = |offset: usize, mark: &[u8]| file.get(offset..).is_some_and(|rest| rest.starts_with(mark));
        // An ONNX model starts with its version and its producer's name, which lies where flatbuffers have their mark.
        if matches!(file, [0x08, _, 0x12, ..]) && protobuf::kind(file) == Some(Self::Onnx) {
            return Self::Onnx;
        }
        if let Some(&(.., kind)) = MARKS.iter().find(|(offset, mark, _)| has(*offset, mark)) {
            return kind;
        }
        match file {
            [] => Likely("empty, as a failed download leaves it: fetch or write it again"),
            [0xff, 0xd8, 0xff, 0xc0..=0xfe, ..] => Self::Picture,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => zip_kind(file),
            [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => Likely(SAFETENSORS),
            [b'B', b'M', _, _, _, _, 0, 0, 0, 0, ..] => Likely(OTHER_PICTURE),
            [0x80, 2..=5, ..] => Likely(PICKLE),
            _ => (text_kind(&file[..file.len().min(TEXT_SAMPLE_BYTES)]))
                .or_else(|| protobuf::kind(file))
                .unwrap_or(if has(257, b"ustar") { Foreign(ARCHIVE) } else { Self::Unknown }),
        }
    }

    /// Such as "a NumPy array", or nothing for an unknown kind.
    pub fn description(self) -> Option<&'static str> {
        Some(match self {
            Self::Onnx => "an ONNX model",
            Self::Tflite => "a TFLite model",
            Self::Tosa => "a TOSA model",
            Self::Npy => "a NumPy array",
            Self::Npz => "an archive of NumPy arrays",
            Self::OnnxTensor => "an ONNX tensor",
            Self::Picture => "a picture",
            Foreign(description) | Likely(description) => description,
            Self::Unknown => return None,
        })
    }
}

fn zip_kind(file: &[u8]) -> FileKind {
    let Ok(archive) = zip::ZipArchive::new(Cursor::new(file)) else {
        return Foreign("a zip archive that is cut off or damaged: fetch or write it again");
    };
    let holds = |ending: &str| archive.file_names().any(|name| name.ends_with(ending));
    if archive.file_names().all(|name| name.ends_with(".npy")) {
        FileKind::Npz
    } else if holds("data.pkl") || holds("archive_format") {
        Foreign(PYTORCH)
    } else if holds("model.weights.h5") {
        Foreign(KERAS)
    } else {
        Foreign(ARCHIVE)
    }
}

fn text_kind(start: &[u8]) -> Option<FileKind> {
    let (text, ..) = encoding_rs::UTF_8.decode(start);
    if text.chars().any(|character| character.is_control() && !character.is_whitespace()) {
        return None;
    }
    let text = text.trim_start().to_lowercase();
    Some(match text.chars().next()? {
        '<' if text.contains("<html") || text.contains("<!doctype html") => Foreign(WEB_PAGE),
        '<' if text.contains("<net ") => Likely("an OpenVINO model: give the ONNX file that it was made from"),
        '<' => Likely("HTML or XML text: if it is a server's error message, fetch the file again from its raw link"),
        '{' | '[' => {
            Likely("JSON text: if it is a server's error message, check the link and your access, and fetch it again")
        }
        _ => Likely("text: if it is a server's error message, check the link and your access, and fetch it again"),
    })
}
