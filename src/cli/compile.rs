//! `tosac compile`.

use std::fs;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use indicatif::HumanBytes;
use tosac::{Compiler, Name, Result, Stage, Target};
use tosac_middle::{ensure, error};

use super::options::{ModelOptions, TargetName};
use super::terminal::{print, print_bytes, with_progress, wrong_usage};

#[derive(clap::Args)]
pub struct Compile {
    /// An ONNX, TFLite or TOSA file
    model: PathBuf,
    /// The folder to write
    #[arg(short, long, value_name = "DIR", required_unless_present = "emit")]
    output: Option<PathBuf>,
    /// Print the text form of a stage, or write the graph as a TOSA file
    #[arg(long, value_name = "STAGE")]
    emit: Option<Emit>,
    #[command(flatten)]
    options: ModelOptions,
}

#[derive(Clone, Copy, PartialEq)]
enum Emit {
    Text(Stage),
    TosaFlatbuffer,
}

impl ValueEnum for Emit {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<Emit>> = LazyLock::new(|| {
            Stage::value_variants().iter().copied().map(Emit::Text).chain([Emit::TosaFlatbuffer]).collect()
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let help = "A file of TOSA 1.0 in place of compiled code: DIR/NAME.tosa, or standard output";
        match self {
            Self::Text(stage) => stage.to_possible_value(),
            Self::TosaFlatbuffer => Some(PossibleValue::new("tosa-flatbuffer").help(help)),
        }
    }
}

impl Compile {
    pub fn execute(self) -> Result<()> {
        if self.options.target == Some(TargetName::Interp) {
            wrong_usage("compile takes --target c or --target vulkan: the interpreter makes no code");
        }
        if self.emit == Some(Emit::TosaFlatbuffer) && self.output.is_none() && io::stdout().is_terminal() {
            wrong_usage("a TOSA file is not text: give -o DIR, or redirect standard output");
        }
        self.options.check_picture_options(false);
        let options = self.options.import_options(&self.model)?;
        let module = with_progress(|progress| {
            progress("reading the model");
            tosac::import(&self.model, &options)
        })?;
        let compiler = self.options.compiler()?;
        let stem = self.model.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.options.name.unwrap_or_else(|| Name::like(&stem));
        let is_for_firmware = matches!(&compiler.target, Target::C(cpu) if cpu.is_microcontroller);
        match self.emit {
            Some(Emit::Text(stage)) => print(compiler.emit(module.clone(), stage)?.trim_end())?,
            Some(Emit::TosaFlatbuffer) => {
                let bytes = compiler.export_tosa(module)?;
                return match self.output {
                    Some(folder) => write_tosa(&bytes, &folder, &name, &self.model),
                    None => print_bytes(&bytes),
                };
            }
            None => {}
        }
        let Some(folder) = self.output else { return Ok(()) };
        let manifest = with_progress(|progress| Compiler { progress, ..compiler }.compile(module, &name, &folder))?;
        if self.emit.is_some() {
            return Ok(());
        }
        if let (true, Some(build), Some(arena)) = (is_for_firmware, &manifest.build, manifest.arena_bytes) {
            print(format_args!("{}: {name} for {}", folder.display(), build.cpu))?;
            print(format_args!("RAM:   {arena} bytes for the arena with its inputs and outputs, plus the stack"))?;
            return print(format_args!("flash: {} bytes for the weights, plus the code", manifest.weights_bytes));
        }
        let arena = manifest
            .arena_bytes
            .map_or("that grows with the open dimensions".into(), |bytes| format!("of {}", HumanBytes(bytes)));
        print(format_args!(
            "{}: {name} for {}, with {} of weights and an arena {arena}",
            folder.display(),
            manifest.target,
            HumanBytes(manifest.weights_bytes)
        ))
    }
}

fn write_tosa(bytes: &[u8], folder: &Path, name: &Name, model: &Path) -> Result<()> {
    let file = folder.join(format!("{name}.tosa"));
    let is_model = file.canonicalize().is_ok_and(|file| model.canonicalize().is_ok_and(|model| model == file));
    ensure!(!is_model, "{} is the model itself: choose another folder, or a --name", file.display());
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(&file, bytes))
        .map_err(|cause| error!("cannot write {}: {cause}", file.display()))?;
    print(format_args!("{}: TOSA 1.0, {}", file.display(), HumanBytes(bytes.len() as u64)))
}
