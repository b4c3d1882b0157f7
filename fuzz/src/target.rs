//! What is fuzzed: which files, and the command that reads each.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use rand::Rng;
use rand::rngs::SmallRng;
use tosac_manifest::vulkan::Plan;
use tosac_manifest::{MANIFEST_FILE, Manifest, Size, Sizes, TensorView};

use crate::damage::pick;
use crate::samples;
use crate::seeds::{self, Seed};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Target {
    Onnx,
    Tflite,
    Tosa,
    /// Tensor files, pictures, labels, TFLite metadata, manifests and plans
    Readers,
    /// Whole models of any format, compiled as a user would
    Models,
}

const SETTINGS: &[&[&str]] = &[
    &["--verify-ir", "--cpu", "x86-64-v3"],
    &["--verify-ir", "--cpu", "x86-64-v4-vnni"],
    &["--verify-ir", "--cpu", "armv8-a"],
    &["--verify-ir", "--cpu", "portable"],
    &["--verify-ir", "--cpu", "cortex-m4"],
    &["--verify-ir", "--target", "vulkan", "--gpu", "baseline"],
    &["--verify-ir", "--target", "vulkan", "--gpu", SOFTWARE],
    &["--verify-ir", "--target", "vulkan", "--gpu", CARD],
    &["--verify-ir", "--target", "vulkan", "--gpu", CARD, "--precision", "f16"],
    &["--emit", "tosa-flatbuffer"],
    &["--report"],
];

const CARD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cases/gpus/nvidia.json");
const SOFTWARE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/cases/gpus/software.json");

pub const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// These take the tensor files and pictures.
const READING_MODELS: &[&str] = &["models/shapes/model.onnx", "models/shapes/model.tflite"];

/// The subcommand that runs a model on inputs that it makes up.
pub const RUNNING: &str = "bench";
const OUTPUT: &str = "output";

impl Target {
    /// Whether a model is cut down to one output before it is damaged, which makes a run quicker.
    pub fn prunes(self) -> bool {
        !matches!(self, Self::Readers | Self::Models)
    }

    /// Groups of files, which take equal turns. `scratch` is for those that must be made.
    pub fn seeds(self, given: &[PathBuf], tosac: &Path, scratch: &Path) -> io::Result<Vec<Vec<Seed>>> {
        let mut paths = given.to_vec();
        if paths.is_empty() {
            paths.extend(["tests/cases", "models"].map(|folder| Path::new(PROJECT).join(folder)));
        }
        let mut groups = match self {
            Self::Onnx => vec![seeds::find(&paths, &["onnx"])?],
            Self::Tflite => vec![seeds::find(&paths, &["tflite"])?],
            Self::Tosa => vec![seeds::find(&paths, &["tosa"])?],
            Self::Models => vec![seeds::find(&paths, &["onnx", "tflite", "tosa"])?],
            Self::Readers => {
                samples::write(tosac, scratch).map_err(|cause| io::Error::other(cause.to_string()))?;
                let made = ["npy", "npz", "png", "jpg", "bin", "txt", "json", "tflite"];
                let made = made.map(|extension| seeds::find(&[scratch.to_owned()], &[extension]));
                made.into_iter().chain([seeds::find(&paths, &["pb"])]).collect::<io::Result<_>>()?
            }
        };
        groups.retain(|group| !group.is_empty());
        Ok(groups)
    }

    /// The program and the arguments that read `file`, in the current folder.
    pub fn command(self, rng: &mut SmallRng, tosac: &Path, file: &str) -> io::Result<Command> {
        let words = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
        let (program, arguments) = match self {
            Self::Readers if file.ends_with(".json") => (env::current_exe()?, words(&["--read-folder", "."])),
            Self::Readers if file.ends_with(".tflite") => (tosac.into(), words(&["compile", file, "-o", OUTPUT])),
            Self::Readers => {
                let model = Path::new(PROJECT).join(pick(rng, READING_MODELS)).into();
                let triangle = format!("{PROJECT}/models/shapes/triangle.npy");
                let reading: &[&str] = match file.rsplit('.').next() {
                    Some("png" | "jpg") => &["--input", file, "--std", "255"],
                    Some("txt") => &["--input", &triangle, "--labels", file],
                    _ => &["--input", file],
                };
                (tosac.into(), [words(&["run", "--target", "interp"]), vec![model], words(reading)].concat())
            }
            Self::Models => (tosac.into(), words(&["compile", file, "-o", OUTPUT])),
            _ if rng.random_ratio(1, 10) => (tosac.into(), words(&["inspect", file])),
            _ if rng.random_ratio(1, 6) => {
                (tosac.into(), words(&[RUNNING, file, "--target", "interp", "--seconds", "0.0001"]))
            }
            _ => (tosac.into(), [words(&["compile", file, "-o", OUTPUT]), words(pick::<&[_]>(rng, SETTINGS))].concat()),
        };
        let mut command = Command::new(program);
        command.args(arguments);
        Ok(command)
    }
}

/// The files that belong with a seed: external weights, or the rest of a compiled folder's description.
pub fn companions(seed: &Path) -> io::Result<Vec<PathBuf>> {
    let folder = std::path::absolute(seed)?.with_file_name("");
    let belongs = |file: &PathBuf| file.extension().is_some_and(|own| own == "bin" || own == "json");
    let files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    Ok(files.into_iter().filter(belongs).collect())
}

/// Reads a folder's manifest and plan, and works out one call's sizes, as a runtime does before it touches a device.
pub fn read_folder(folder: &Path) -> tosac_manifest::Result<()> {
    // Checksums would turn every damaged copy away, but a stranger can write those too.
    let mut manifest = Manifest::parse(&fs::read(folder.join(MANIFEST_FILE)).unwrap_or_default())?;
    manifest.checksums.clear();
    let plan = Plan::read_variants(folder, &manifest)?.swap_remove(0);
    let least: Sizes = manifest.dimensions.iter().map(|own| (own.name.clone(), own.min.max(1))).collect();
    let shapes = manifest.inputs.iter().map(|port| port.shape_for(&least)).collect::<Result<Vec<_>, _>>()?;
    let zeros = vec![0; 1 << 16];
    let inputs = manifest.inputs.iter().zip(&shapes).map(|(port, shape)| {
        let length = shape.iter().fold(port.dtype.bytes(), |all, &extent| all.saturating_mul(extent));
        TensorView { dtype: port.dtype, shape, bytes: &zeros[..length.min(zeros.len())] }
    });
    let solved = manifest.solve(&inputs.collect::<Vec<_>>(), &manifest.initial_sizes())?;
    let sizes: Sizes = least.into_iter().chain(solved).collect();
    plan.arena.offsets(&sizes)?;
    plan.buffers.iter().try_for_each(|buffer| Size::count(&buffer.bytes, &sizes).map(drop))?;
    manifest.next_sizes(&sizes).map(drop)
}
