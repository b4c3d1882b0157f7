//! The options that every command takes with a model.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Once;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap_lex::OsStrExt;
use tosac::{Binding, Compiler, Cpu, DimName, DimRange, ImportOptions, Interface, Name, Result, Target};
use tosac::{Manifest, ModelFormat, Precision};
use tosac_manifest::{MANIFEST_FILE, Target as Compiled};
use tosac_middle::bail;

use super::inputs::Source;
use super::picture_options::PictureArguments;
use super::quantizing::{PrecisionName, QuantizingOptions};
use super::terminal::{during, note, wrong_usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TargetName {
    C,
    Vulkan,
    /// The TOSA interpreter: slow, and only for checks.
    Interp,
}

enum Bound {
    Literals(Vec<String>),
    File(Source),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Compiling")]
pub struct ModelOptions {
    /// What the model runs on [default: c]
    #[arg(long)]
    pub target: Option<TargetName>,
    /// The prefix of the files and of the names in C [default: the model file's name]
    #[arg(long, value_parser = Name::new)]
    pub name: Option<Name>,
    /// The processor that the C is tuned for: native, portable, x86-64-v3[-vnni], x86-64-v4[-vnni], armv7-a, armv8-a,
    /// armv8.2-a+dotprod[+fp16[+i8mm]], wasm32, or a description in JSON; with several names between
    /// commas, the library picks the best at run time [default: native]
    #[arg(long, value_parser = Cpu::from_name_or_file)]
    pub cpu: Option<Cpu>,
    /// The device that the shaders are made for: native, baseline, or a file from `tosac devices --json`. With
    /// several, between commas, a folder has a variant for each [default: native]
    #[arg(long)]
    gpu: Option<String>,
    /// The Vulkan device: its number in `tosac devices`, or part of its name [default: a discrete GPU]
    #[arg(long, value_name = "N|NAME")]
    pub device: Option<String>,
    /// A file from `tosac tune`, or none [default: what `tosac tune` kept for the native GPU]
    #[arg(long, value_name = "FILE")]
    pub tuning: Vec<PathBuf>,
    /// The signature of a TFLite file that is the model [default: its first subgraph]
    #[arg(long, value_name = "NAME")]
    signature: Option<String>,
    /// Fix an input's shape, as in image=1x3x224x224
    #[arg(long, value_name = "INPUT=EXTENTS", value_parser = parse_shape)]
    shape: Vec<(String, Vec<usize>)>,
    /// Bound an open dimension, as in seq=1..512 or image:0=1..8; one number fixes it
    #[arg(long, value_name = "DIM=MIN..MAX", value_parser = parse_range)]
    dim: Vec<DimRange>,
    /// Make an input a constant: numbers between commas, or a file as for --input
    #[arg(long, value_name = "INPUT=VALUE", value_parser = OsStringValueParser::new().try_map(parse_binding))]
    bind: Vec<(String, OsString)>,
    /// What each `--bind` stands for. It is kept, since a pipe can be read only once.
    #[arg(skip)]
    bound: OnceCell<Result<Vec<Bound>>>,
    /// Keep an output inside the instance as the next call's input, as in 'present.*=past.*'
    #[arg(long, value_name = "OUT=IN", value_parser = parse_pair)]
    state: Vec<(String, String)>,
    /// Give only the last position of an output, such as a language model's logits: [.., S, C] becomes [.., 1, C]
    #[arg(long, value_name = "OUTPUT")]
    last: Vec<String>,
    /// What the model's random numbers are drawn from; a folder keeps it as its default [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Run each IR's verifier between the passes
    #[arg(long)]
    verify_ir: bool,
    #[arg(skip = Once::new())]
    noted: Once,
    #[command(flatten)]
    pub quantizing: QuantizingOptions,
    #[command(flatten)]
    pub pictures: PictureArguments,
}

impl ModelOptions {
    pub fn compiler(&self) -> Result<Compiler<'static>> {
        self.check_device(self.target == Some(TargetName::Vulkan));
        let target = self.target.unwrap_or(TargetName::C);
        self.noted.call_once(|| self.note_idle_options(target));
        let mut compiler = match target {
            TargetName::C => Compiler::new(Target::C(self.cpu.clone().unwrap_or_else(Cpu::native))),
            TargetName::Vulkan => {
                Compiler::for_vulkan(self.gpu.as_deref().unwrap_or("native"), self.device.as_deref())?
            }
            TargetName::Interp => Compiler::new(Target::Interpreter),
        };
        super::tune::apply(&mut compiler, &self.tuning)?;
        let precision =
            if self.quantizing.precision == Some(PrecisionName::F16) { Precision::F16 } else { Precision::F32 };
        Ok(Compiler { precision, recipe: self.quantizing.recipe(), verify_ir: self.verify_ir, ..compiler })
    }

    /// A script may give both, and choose the target apart.
    fn note_idle_options(&self, target: TargetName) {
        if self.gpu.is_some() && target != TargetName::Vulkan {
            note("--gpu has no effect without --target vulkan");
        }
        if self.cpu.is_some() && target != TargetName::C {
            note("--cpu has no effect without --target c");
        }
    }

    /// Whoever names a device must not get the processor in its place.
    fn check_device(&self, is_for_vulkan: bool) {
        if self.device.is_some() && !is_for_vulkan {
            wrong_usage("--device is for a Vulkan device, so it needs --target vulkan");
        }
    }

    pub fn name_for(&self, model: &Path) -> Name {
        self.name.clone().unwrap_or_else(|| Name::like(&model.file_stem().unwrap_or_default().to_string_lossy()))
    }

    fn without_bindings(&self) -> ImportOptions {
        ImportOptions {
            signature: self.signature.clone(),
            shapes: self.shape.clone(),
            ranges: self.dim.clone(),
            states: self.state.clone(),
            last_positions: self.last.clone(),
            seed: self.seed.unwrap_or(0),
            ..ImportOptions::default()
        }
    }

    fn bound(&self) -> Result<&[Bound]> {
        let read = |(_, value): &(String, OsString)| {
            literals(value).map_or_else(|| Source::read(value).map(Bound::File), |own| Ok(Bound::Literals(own)))
        };
        self.bound.get_or_init(|| self.bind.iter().map(read).collect()).as_deref().map_err(Clone::clone)
    }

    /// The inputs that are left to give.
    pub fn interface(&self, model: &Path) -> Result<Interface> {
        let mut interface = Interface::of_model(model, &self.without_bindings())?;
        interface.inputs.retain(|input| self.bind.iter().all(|(bound, _)| *bound != input.name));
        Ok(interface)
    }

    /// A file that `--bind` names is fitted to its input in `model`. From here on, [`Self::compiler`] has its recipe.
    pub fn import_options(&self, model: &Path) -> Result<ImportOptions> {
        let options = self.without_bindings();
        let mut bindings = Vec::new();
        for ((input, _), bound) in self.bind.iter().zip(self.bound()?) {
            let binding = match bound {
                Bound::Literals(literals) => Binding::Literals(literals.clone()),
                Bound::File(file) => {
                    let interface = Interface::of_model(model, &options)?;
                    Binding::Tensor(file.fit(interface.input(input)?, &self.pictures.options(), false)?)
                }
            };
            bindings.push((input.clone(), binding));
        }
        let options = ImportOptions { bindings, ..options };
        if self.quantizing.is_due_for(model) {
            let module = during("reading the model", || tosac::import(model, &options))?;
            let interface = Interface::of_model(model, &options)?;
            self.quantizing.make_recipe(self.compiler()?, (model, module), &interface, self.pictures.options())?;
        }
        Ok(options)
    }

    /// Options for pictures that apply to nothing would leave the user believing that they had an effect.
    pub fn check_picture_options(&self, has_picture: bool) -> Result<()> {
        let is_picture =
            |bound: &Bound| matches!(bound, Bound::File(file) if file.is_picture(&self.pictures.options()));
        if self.pictures.are_given()
            && !has_picture
            && !self.quantizing.has_pictures()
            && !self.bound()?.iter().any(is_picture)
        {
            wrong_usage("--mean, --std, --crop, --bgr and --layout apply to a picture, and no input is one");
        }
        Ok(())
    }

    /// The manifest of a folder that suits the options.
    pub fn read_folder(&self, folder: &Path) -> Result<Manifest> {
        if !folder.join(MANIFEST_FILE).exists() {
            // This says what the folder is instead.
            ModelFormat::of(folder)?;
        }
        let manifest = Manifest::read(folder)?;
        if let Some(option) = self.only_for_models() {
            wrong_usage(format_args!("{option} applies to a model file, and {} is compiled already", folder.display()));
        }
        self.check_device(manifest.target == Compiled::Vulkan);
        match (self.target, manifest.target) {
            (None, _) | (Some(TargetName::C), Compiled::C) | (Some(TargetName::Vulkan), Compiled::Vulkan) => {}
            (_, own) => bail!("{} was compiled for {own}, and runs on no other target", folder.display()),
        }
        Ok(manifest)
    }

    /// An option that was given, and that can have no effect on a compiled folder.
    fn only_for_models(&self) -> Option<&'static str> {
        let given = [
            ("--name", self.name.is_some()),
            ("--cpu", self.cpu.is_some()),
            ("--gpu", self.gpu.is_some()),
            ("--tuning", !self.tuning.is_empty()),
            ("--precision", self.quantizing.precision.is_some()),
            ("--signature", self.signature.is_some()),
            ("--shape", !self.shape.is_empty()),
            ("--dim", !self.dim.is_empty()),
            ("--bind", !self.bind.is_empty()),
            ("--state", !self.state.is_empty()),
            ("--last", !self.last.is_empty()),
        ];
        given.into_iter().find_map(|(option, is_given)| is_given.then_some(option)).or(self.quantizing.given())
    }
}

fn literals(value: &OsStr) -> Option<Vec<String>> {
    let literals: Vec<String> = value.to_str()?.split(',').map(|literal| literal.trim().into()).collect();
    let are_valid = literals.iter().all(|literal| literal.parse::<f64>().is_ok() || literal.parse::<bool>().is_ok());
    are_valid.then_some(literals)
}

fn parse_binding(text: OsString) -> Result<(String, OsString), &'static str> {
    let (input, value) = text.split_once("=").ok_or("it has no '='")?;
    Ok((input.to_string_lossy().into(), value.into()))
}

fn parse_pair(text: &str) -> Result<(String, String), String> {
    let (left, right) = text.split_once('=').ok_or("it has no '='")?;
    Ok((left.into(), right.into()))
}

fn parse_extent(text: &str) -> Result<usize, String> {
    let extent = text.trim().parse::<i64>().ok().and_then(|extent| usize::try_from(extent).ok());
    extent.ok_or_else(|| format!("{text:?} is not a whole number of 0 or more"))
}

pub fn parse_size(text: &str) -> Result<(String, i64), String> {
    let (name, size) = text.rsplit_once('=').ok_or("write it as in seq=128")?;
    Ok((name.into(), parse_extent(size)? as i64))
}

fn parse_shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (input, extents) = text.rsplit_once('=').ok_or("write it as in image=1x3x224x224")?;
    let extents = extents.split(['x', ',']).filter(|_| !extents.is_empty());
    Ok((input.into(), extents.map(parse_extent).collect::<Result<_, _>>()?))
}

fn parse_range(text: &str) -> Result<DimRange, String> {
    let (name, range) = text.rsplit_once('=').ok_or("write it as in seq=1..512 or image:0=1..8")?;
    let (min, max) = range.split_once("..").unwrap_or((range, range));
    let (min, max) = (parse_extent(min)?, parse_extent(max)?);
    if min > max {
        return Err(format!("{min} is more than {max}"));
    }
    let axis = name.rsplit_once(':').and_then(|(input, axis)| Some((input.into(), axis.parse().ok()?)));
    let dim = axis.map_or_else(|| DimName::Symbol(name.into()), |(input, axis)| DimName::Axis { input, axis });
    Ok(DimRange { dim, min, max })
}
