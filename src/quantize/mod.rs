//! Makes the [`Recipe`] by which a float model is compiled in fewer bits. All measuring runs on this processor.

mod search;

use std::fs;
use std::path::Path;

pub use search::{Figures, Outcome};
use tosac_middle::tosa::rounding::{self, Choice, Statistics, Survey};
use tosac_middle::{Scales, ensure, error};

use crate::{Bits, Compiler, Cpu, DType, ErrorKind, Module, Platform, Precision, Recipe, Result, Target, Tensor, view};

/// The inputs of one call, in the model's order.
pub type Sample = Vec<Tensor>;

/// More would take longer, and hardly move a range.
pub const MOST_SAMPLES: usize = 256;
/// A recipe's name in a compiled folder.
const RECIPE_FILE: &str = "recipe.json";

pub fn read_recipe(path: &Path) -> Result<Recipe> {
    let text = fs::read(path).map_err(|cause| error!(System: "cannot read {}: {cause}", path.display()))?;
    serde_json::from_slice(&text).map_err(|cause| error!("{} is not a recipe: {cause}", path.display()))
}

impl Compiler<'_> {
    /// Every layer that can take `bits` does. `int8` needs samples, and `int4` is more exact with them.
    pub fn quantize(&self, module: Module, bits: Bits, samples: &[Sample]) -> Result<Recipe> {
        ensure!(bits != Bits::Int8 || !samples.is_empty(), Input: "int8 needs data to calibrate on");
        ensure!(bits == Bits::Int8 || !self.is_for_firmware(), "a microcontroller takes only the precision int8");
        if samples.is_empty() {
            return Ok(Recipe::uniform(bits));
        }
        let (module, survey) = self.survey(module)?;
        let calibration = self.calibrate(&module, &survey, samples)?;
        let mut recipe = calibration.recipe(&survey, |_| bits, if bits == Bits::Int8 { Bits::F16 } else { bits });
        recipe.has_byte_tables = matches!(bits, Bits::Int8 | Bits::Int4);
        if self.is_for_firmware() {
            let probes = rounding::with_every_tensor(&module)?;
            let mut ranges = vec![Statistics::new(1); probes.output_names.len()];
            let mut model = self.measurer().prepare(probes)?;
            self.observe(&mut model, samples, "finding ranges", |position, elements| {
                // A range of infinite scores, as of a mask, is that of the others.
                ranges[position]
                    .add_to_ranges(&elements.iter().copied().filter(|own| own.is_finite()).collect::<Vec<_>>())
            })?;
            recipe.ranges = ranges.iter().map(Statistics::range).collect();
            recipe.layers.values_mut().for_each(|choice| (choice.precision, choice.scales) = (Bits::Int8, None));
        }
        Ok(recipe)
    }

    /// Refuses a recipe that is damaged, or that was made for another model.
    pub fn check_recipe(&self, module: Module, recipe: &Recipe) -> Result<()> {
        recipe.check(&Survey::of(&self.measurer().optimize(module)?, None)?)
    }

    /// The nodes that compute in floats under this compiler's recipe.
    pub fn float_nodes(&self, module: Module) -> Result<Vec<String>> {
        Ok(rounding::float_nodes(&self.optimize(module)?).into_iter().collect())
    }

    /// A model with no floats has bytes for its inputs and outputs too.
    pub(crate) fn port_quantization(&self, module: &Module) -> Result<Scales> {
        let changes_ports = self.recipe.as_ref().is_some_and(|recipe| !recipe.ranges.is_empty());
        Ok(if changes_ports { self.optimize(module.clone())?.quantization } else { module.quantization.clone() })
    }

    pub(crate) fn write_recipe(&self, folder: &Path) -> Result<()> {
        let Some(recipe) = &self.recipe else { return Ok(()) };
        let written = serde_json::to_vec(&**recipe)
            .map_err(Into::into)
            .and_then(|text| fs::write(folder.join(RECIPE_FILE), text));
        written.map_err(|cause| error!(System: "cannot write {RECIPE_FILE}: {cause}"))
    }

    pub(crate) fn rounding_machine(&self) -> rounding::Machine {
        let rates = self.backend().ok().and_then(|backend| backend.rates());
        let is_unsigned = matches!(&self.target, Target::C(cpu) if cpu.isa.architecture == Some("x86_64"));
        rounding::Machine { rates, bytes: if is_unsigned { DType::U8 } else { DType::I8 } }
    }

    fn is_for_firmware(&self) -> bool {
        matches!(&self.target, Target::C(cpu) if cpu.platform == Platform::BareMetal)
    }

    /// Compiles exactly, for the target if this processor runs it.
    fn measurer(&self) -> Self {
        let cpu = match &self.target {
            Target::C(cpu) if !self.is_for_firmware() && cpu.variants()[0].runs_here() => cpu.variants().remove(0),
            _ => Cpu::native(),
        };
        Self { target: Target::C(cpu), precision: Precision::F32, recipe: None, libraries: Vec::new(), ..self.clone() }
    }

    fn survey(&self, module: Module) -> Result<(Module, Survey)> {
        let measurer = self.measurer();
        let module = measurer.optimize(module)?;
        let here = measurer.rounding_machine().rates;
        let mut rates = self.rounding_machine().rates.or(here);
        // The error of another processor's 16 bits cannot be measured on this one.
        if let Some(rates) = rates.as_mut().filter(|rates| here.is_some_and(|here| here.short != rates.short)) {
            rates.shorts = rates.floats;
        }
        let survey = Survey::of(&module, rates.as_ref())?;
        ensure!(!survey.layers.is_empty(),
            Unsupported: "the model has no matmul or convolution with float32 weights to quantize, outside a loop or a branch");
        Ok((module, survey))
    }

    fn calibrate(&self, module: &Module, survey: &Survey, samples: &[Sample]) -> Result<Calibration> {
        check_samples(module, samples)?;
        let leaders: Vec<_> = survey.layers.iter().enumerate().filter(|&(at, layer)| layer.leader == at).collect();
        let mut inputs: Vec<_> = leaders.iter().map(|(_, layer)| Statistics::new(layer.channels)).collect();
        let mut model = self.measurer().prepare(survey.probes(module))?;
        self.observe(&mut model, samples, "finding ranges", |position, elements| {
            inputs[position].add_to_ranges(elements).map_err(|cause| cause.in_nodes([&leaders[position].1.node]))
        })?;
        self.observe(&mut model, samples, "counting values", |position, elements| {
            inputs[position].add_to_counts(elements);
            Ok(())
        })?;
        (self.progress)("choosing scales");
        let of_leader = |(&(leader, _), seen): (&(usize, _), &Statistics)| {
            let readers: Vec<_> = survey.layers.iter().filter(|layer| layer.leader == leader).collect();
            let (scales, means, mean_squares) = (Some(seen.scales(&readers)), seen.means(), seen.mean_squares());
            (leader, Choice { precision: Bits::F32, share_of_error: None, scales, means, mean_squares })
        };
        Ok(Calibration(leaders.iter().zip(&inputs).map(of_leader).collect()))
    }

    /// Shows `see` each output of each call, with its position.
    fn observe(
        &self,
        model: &mut crate::Model,
        samples: &[Sample],
        step: &str,
        mut see: impl FnMut(usize, &[f32]) -> Result<()>,
    ) -> Result<()> {
        samples.iter().enumerate().try_for_each(|(number, sample)| {
            (self.progress)(&format!("{step} {number}/{}", samples.len()));
            let mut look = || {
                model.reset()?;
                model.call(&sample.iter().map(view).collect::<Vec<_>>())?;
                model
                    .outputs()
                    .iter()
                    .enumerate()
                    .try_for_each(|(position, own)| see(position, bytemuck::cast_slice(own.bytes)))
            };
            look().map_err(|cause| cause.within(format_args!("sample {number} of the data")).or_kind(ErrorKind::Input))
        })
    }
}

fn check_samples(module: &Module, samples: &[Sample]) -> Result<()> {
    for (number, sample) in samples.iter().enumerate() {
        for (name, input) in module.input_names.iter().zip(sample).filter(|(_, input)| input.dtype().is_float()) {
            ensure!(input.scalars().all(|own| own.to_f64().is_finite()),
                Input: "sample {number} of the data has an infinity or a NaN in input {name:?}");
        }
    }
    Ok(())
}

/// All that is known of each leader's input, by its position among the layers.
struct Calibration(std::collections::HashMap<usize, Choice>);

impl Calibration {
    /// A layer that cannot take the precision at its position stays in float32.
    fn recipe(&self, survey: &Survey, precision_at: impl Fn(usize) -> Bits, others: Bits) -> Recipe {
        let choice = |(position, layer): (usize, &rounding::Surveyed)| {
            let wanted = precision_at(position);
            let precision = if layer.cycles.iter().any(|&(bits, _)| bits == wanted) { wanted } else { Bits::F32 };
            let mut choice = Choice { precision, ..self.0[&layer.leader].clone() };
            if precision != Bits::Int8 {
                (choice.scales, choice.means) = (None, Vec::new());
            }
            if precision != Bits::Int4 {
                choice.mean_squares.clear();
            }
            (layer.name.clone(), choice)
        };
        Recipe { layers: survey.layers.iter().enumerate().map(choice).collect(), ..Recipe::uniform(others) }
    }
}
