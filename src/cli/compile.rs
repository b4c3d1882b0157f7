//! `tosac compile`.

use std::path::PathBuf;

use indicatif::HumanBytes;
use tosac::{Compiler, Name, Result, Stage, Target};

use super::options::{ModelOptions, TargetName};
use super::terminal::{print, with_progress, wrong_usage};

#[derive(clap::Args)]
pub struct Compile {
    /// An ONNX or TFLite file
    model: PathBuf,
    /// The folder to write
    #[arg(short, long, value_name = "DIR", required_unless_present = "emit")]
    output: Option<PathBuf>,
    /// Print the text form of a stage
    #[arg(long, value_name = "STAGE")]
    emit: Option<Stage>,
    #[command(flatten)]
    options: ModelOptions,
}

impl Compile {
    pub fn execute(self) -> Result<()> {
        if self.options.target == Some(TargetName::Interp) {
            wrong_usage("compile takes --target c or --target vulkan: the interpreter makes no code");
        }
        let module = with_progress(|progress| {
            progress("reading the model");
            tosac::import(&self.model, &self.options.import_options()?)
        })?;
        let compiler = self.options.compiler()?;
        if let Some(stage) = self.emit {
            print(compiler.emit(module.clone(), stage)?.trim_end())?;
        }
        let Some(folder) = self.output else { return Ok(()) };
        let stem = self.model.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.options.name.unwrap_or_else(|| Name::like(&stem));
        let is_for_firmware = matches!(&compiler.target, Target::C(cpu) if cpu.is_microcontroller);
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
