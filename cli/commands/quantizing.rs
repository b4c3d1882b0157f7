//! The options that compile a float model in fewer bits.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indicatif::HumanBytes;
use tosac::{
    Bits, Compiler, Figures, Interface, MOST_SAMPLES, Module, Outcome, PictureOptions, Recipe, Result, Sample,
};
use tosac_middle::{ensure, error};

use super::inputs;
use super::samples::Samples;
use super::terminal::{note, with_progress, wrong_usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum PrecisionName {
    F32,
    /// At least the accuracy of float16, in the target's fastest arithmetic
    F16,
    /// Weights and activations in bytes, with scales from --calibrate
    Int8,
    /// Weights of 4 bits, by blocks
    Int4,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fewer bits")]
pub struct QuantizingOptions {
    /// The arithmetic of the layers [default: f32]
    #[arg(long)]
    pub precision: Option<PrecisionName>,
    /// Typical inputs: a tensor file whose first axis counts samples, or a folder of pictures; repeat it for each input
    #[arg(long, value_name = "[NAME=]DATA", value_hint = clap::ValueHint::AnyPath)]
    calibrate: Vec<OsString>,
    /// Give each layer the precision that makes the model fastest within this relative L2 error
    #[arg(long, value_name = "E", requires = "calibrate", conflicts_with = "precision")]
    max_error: Option<f64>,
    /// Quantize as an earlier compilation did: its folder has recipe.json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["precision", "calibrate"])]
    recipe: Option<PathBuf>,
    /// For the model that was read last, and whether its data was pictures.
    #[arg(skip)]
    made: RefCell<Option<(PathBuf, Arc<Recipe>, bool)>>,
}

impl QuantizingOptions {
    /// The option that asks for a recipe.
    pub fn given(&self) -> Option<&'static str> {
        let given = [
            ("--max-error", self.max_error.is_some()),
            ("--recipe", self.recipe.is_some()),
            ("--precision", matches!(self.precision, Some(PrecisionName::Int8 | PrecisionName::Int4))),
            ("--calibrate", !self.calibrate.is_empty()),
        ];
        given.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
    }

    pub fn refuse_for(&self, command: &str) {
        if let Some(option) = self.given() {
            wrong_usage(format_args!(
                "{command} does not quantize, as {option} asks: `eval` or --max-error measures the loss"
            ));
        }
    }

    pub fn recipe(&self) -> Option<Arc<Recipe>> {
        self.made.borrow().as_ref().map(|(_, recipe, _)| recipe.clone())
    }

    pub fn has_pictures(&self) -> bool {
        self.made.borrow().as_ref().is_some_and(|&(_, _, has_pictures)| has_pictures)
    }

    pub fn is_due_for(&self, model: &Path) -> bool {
        match (self.given(), self.precision) {
            (Some("--calibrate"), _) => {
                wrong_usage("--calibrate needs --precision int8, --precision int4 or --max-error")
            }
            (_, Some(PrecisionName::Int8)) if self.calibrate.is_empty() => {
                wrong_usage("--precision int8 needs --calibrate DATA")
            }
            (given, _) => given.is_some() && self.made.borrow().as_ref().is_none_or(|(own, ..)| own != model),
        }
    }

    pub fn make_recipe(
        &self,
        compiler: Compiler,
        (path, module): (&Path, Module),
        interface: &Interface,
        pictures: PictureOptions,
    ) -> Result<()> {
        let (samples, has_pictures) = self.samples(interface, pictures)?;
        let bits = if self.precision == Some(PrecisionName::Int8) { Bits::Int8 } else { Bits::Int4 };
        let (recipe, outcome) = with_progress(|progress| -> Result<_> {
            let compiler = Compiler { progress, recipe: None, ..compiler.clone() };
            Ok(match (&self.recipe, self.max_error) {
                (Some(file), _) => {
                    let recipe = tosac::read_recipe(file)?;
                    compiler.check_recipe(module.clone(), &recipe).map_err(|cause| cause.within(file.display()))?;
                    (recipe, None)
                }
                (_, Some(most)) => compiler
                    .quantize_within(module.clone(), most, &samples)
                    .map(|own| (own.recipe.clone(), Some(own)))?,
                _ => (compiler.quantize(module.clone(), bits, &samples)?, None),
            })
        })?;
        outcome.inspect(describe);
        let recipe = Arc::new(recipe);
        if !recipe.ranges.is_empty() {
            let nodes = Compiler { recipe: Some(recipe.clone()), ..compiler }.float_nodes(module)?;
            nodes.first().inspect(|first| {
                note(format_args!("{} nodes have no integer form and stay in floats, such as {first}", nodes.len()))
            });
        }
        self.made.replace(Some((path.into(), recipe, has_pictures)));
        Ok(())
    }

    /// Evenly spread over the data, and whether any are pictures.
    fn samples(&self, interface: &Interface, pictures: PictureOptions) -> Result<(Vec<Sample>, bool)> {
        let all: Vec<Samples> = match (&self.calibrate[..], &interface.inputs[..]) {
            ([], _) => return Ok((Vec::new(), false)),
            ([folder], [input]) if Path::new(folder).is_dir() => {
                vec![Samples::unlabelled(folder.as_ref(), input.clone(), pictures)?]
            }
            (files, _) => {
                let mut sources = inputs::assign(files, interface)?;
                let of_input = |input: &tosac::InputSpec| {
                    let position = sources.iter().position(|(_, own)| own.name == input.name);
                    let missing = || {
                        error!(
                            "--calibrate has no data for input {:?}: give a .npz file with an array for each input",
                            input.name
                        )
                    };
                    Samples::of_source(sources.remove(position.ok_or_else(missing)?).0, input.clone(), pictures.clone())
                };
                interface.inputs.iter().map(of_input).collect::<Result<_>>()?
            }
        };
        let counts: Vec<usize> = all.iter().map(|own| own.count.div_ceil(own.batch)).collect();
        let calls = counts.first().copied().unwrap_or(0);
        ensure!(
            counts.iter().all(|&own| own == calls),
            "the data of --calibrate has different numbers of samples: {counts:?}"
        );
        let taken = calls.min(MOST_SAMPLES);
        let sample = |number: usize| all.iter().map(|own| own.batch_from(number * calls / taken * own.batch)).collect();
        Ok(((0..taken).map(sample).collect::<Result<_>>()?, all.iter().any(Samples::are_pictures)))
    }
}

fn describe(Outcome { recipe, before, after, checked_samples, .. }: &Outcome) {
    let line = |&Figures { error, seconds, weights_bytes, .. }: &Figures| {
        format!("error {error:.2e}, {:.3} ms, {} of weights", seconds * 1e3, HumanBytes(weights_bytes))
    };
    let count = |bits: &Bits| recipe.layers.values().filter(|choice| choice.precision == *bits).count();
    let counts: Vec<String> =
        Bits::ALL.iter().filter(|bits| count(bits) > 0).map(|bits| format!("{} {bits}", count(bits))).collect();
    note(format_args!(
        "the layers are {}. On this processor, with the worst of {checked_samples} samples that were held out:\n  before: {}\n  after:  {}",
        counts.join(", "),
        line(before),
        line(after)
    ));
}
