//! `tosac compile`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use indicatif::HumanBytes;
use tosac::{Compiler, Library, Manifest, Module, Name, Report, Result, Stage, Target};
use tosac_manifest::{Dimension, Source};
use tosac_middle::ensure;

use super::options::{ModelOptions, TargetName};
use super::terminal::{during, print, print_bytes, with_progress, wrong_usage};

#[derive(clap::Args)]
pub struct Compile {
    /// An ONNX, TFLite or TOSA file
    model: PathBuf,
    /// The folder to write
    #[arg(short, long, value_name = "DIR", required_unless_present_any = ["emit", "report"])]
    output: Option<PathBuf>,
    /// Print the text form of a stage, or write the graph as a TOSA file
    #[arg(long, value_name = "STAGE")]
    emit: Option<Emit>,
    /// Also write an HTML page with the fused graph, the kernels and the arena [default: DIR/report.html]
    #[arg(long, value_name = "FILE")]
    report: Option<Option<PathBuf>>,
    /// Also build a shared library, so that the folder runs without a C compiler: for this machine, or for a system
    /// such as x86_64-linux, aarch64-linux-musl, x86_64-windows or aarch64-macos
    #[arg(long, value_name = "TRIPLE", num_args = 0..=1, value_delimiter = ',', default_missing_value = "native")]
    #[arg(requires = "output")]
    library: Vec<Library>,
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
    pub fn execute(mut self) -> Result<()> {
        if self.options.target == Some(TargetName::Interp) {
            wrong_usage("compile takes --target c or --target vulkan: the interpreter makes no code");
        }
        if self.emit == Some(Emit::TosaFlatbuffer) && self.output.is_none() && io::stdout().is_terminal() {
            wrong_usage("a TOSA file is not text: give -o DIR, or redirect standard output");
        }
        if self.report.is_some() && self.emit == Some(Emit::TosaFlatbuffer) {
            wrong_usage("--report describes compiled code, and a TOSA file has none");
        }
        if self.report == Some(None) && self.output.is_none() {
            wrong_usage("--report needs a FILE, or -o DIR");
        }
        if !self.library.is_empty() && self.emit == Some(Emit::TosaFlatbuffer) {
            wrong_usage("--library builds compiled code, and a TOSA file has none");
        }
        if self.options.cpu.is_none() && self.library.iter().any(|&library| library != Library::Native) {
            self.options.cpu = Some(tosac::cpus_for(&self.library)?);
        }
        let options = self.options.import_options(&self.model)?;
        self.options.check_picture_options(false)?;
        let module = during("reading the model", || tosac::import(&self.model, &options))?;
        let compiler = Compiler { libraries: self.library.clone(), ..self.options.compiler()? };
        let name = self.options.name_for(&self.model);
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
        self.write(&compiler, module, &name)
    }

    fn write(&self, compiler: &Compiler, module: Module, name: &Name) -> Result<()> {
        let in_folder = self.output.as_ref().map(|folder| folder.join(Report::FILE));
        let report = self.report.as_ref().and_then(|file| file.as_ref().or(in_folder.as_ref()));
        let manifest = with_progress(|progress| {
            let compiler = Compiler { progress, ..compiler.clone() };
            let write = if report == in_folder.as_ref() { Compiler::compile_with_report } else { Compiler::compile };
            let manifest =
                self.output.as_ref().map(|folder| write(&compiler, module.clone(), name, folder)).transpose()?;
            // The file may lie in the folder, so it comes second.
            if let Some(file) = report.filter(|&file| Some(file) != in_folder.as_ref()) {
                compiler.report(module, name, None)?.write(file)?;
            }
            Result::<_>::Ok(manifest)
        })?;
        if self.emit.is_some() {
            return Ok(());
        }
        if let Some((folder, manifest)) = self.output.as_ref().zip(manifest) {
            print_summary(folder, &manifest, &compiler.target)?;
        }
        report.map_or(Ok(()), |file| print(format_args!("{}: the report", file.display())))
    }
}

fn print_summary(folder: &Path, manifest: &Manifest, target: &Target) -> Result<()> {
    let (folder, name) = (folder.display(), &manifest.name);
    let is_for_firmware = matches!(target, Target::C(cpu) if cpu.platform == tosac::Platform::BareMetal);
    if let (true, Some(build), Some(arena)) = (is_for_firmware, &manifest.build, manifest.arena_bytes) {
        print(format_args!("{folder}: {name} for {}", build.cpu))?;
        print(format_args!("RAM:   {arena} bytes for the arena with its inputs and outputs, plus the stack"))?;
        return print(format_args!("flash: {} bytes for the weights, plus the code", manifest.weights_bytes));
    }
    let memory = memory_text(manifest.weights_bytes, manifest.arena_bytes, manifest.arena_start_bytes);
    print(format_args!("{folder}: {name} for {}, with {memory}", manifest.target))?;
    print_unbounded(manifest)
}

fn print_unbounded(manifest: &Manifest) -> Result<()> {
    const MOST_LISTED: usize = 8;
    // A name that ends in brackets is the compiler's own twin of another.
    let is_unbounded = |own: &&Dimension| own.source == Source::Data && own.max.is_none() && !own.name.ends_with(')');
    let names: Vec<_> = manifest.dimensions.iter().filter(is_unbounded).map(|own| format!("{:?}", own.name)).collect();
    if names.is_empty() || manifest.arena_bytes.is_some() {
        return Ok(());
    }
    let more = if names.len() > MOST_LISTED { ", and more in the manifest" } else { "" };
    let listed = names[..names.len().min(MOST_LISTED)].join(", ");
    print(format_args!("Sizes from the data that have no bound, unless --dim NAME=0..N gives one: {listed}{more}"))
}

pub fn memory_text(weights_bytes: u64, arena_bytes: Option<u64>, arena_start_bytes: Option<u64>) -> String {
    let arena = match (arena_start_bytes, arena_bytes) {
        (Some(bytes), _) => format!("of {} that grows with the data", HumanBytes(bytes)),
        (None, Some(bytes)) => format!("of {}", HumanBytes(bytes)),
        (None, None) => "that grows with the open dimensions".into(),
    };
    format!("{} of weights and an arena {arena}", HumanBytes(weights_bytes))
}

fn write_tosa(bytes: &[u8], folder: &Path, name: &Name, model: &Path) -> Result<()> {
    let file = folder.join(format!("{name}.tosa"));
    let is_model = file.canonicalize().is_ok_and(|file| model.canonicalize().is_ok_and(|model| model == file));
    ensure!(!is_model, "{} is the model itself: choose another folder, or a --name", file.display());
    tosac::write_file(&file, bytes, tosac_tosa::is_exported)?;
    print(format_args!("{}: TOSA 1.0, {}", file.display(), HumanBytes(bytes.len() as u64)))
}
