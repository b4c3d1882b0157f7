//! Gives each layer the precision with which the model is fastest within an error.
//!
//! One build has every layer both exact and rounded, with an input that picks between them. That measures what each
//! layer's rounding alone does to the outputs. Such errors add as squares, roughly, so a price for error picks a recipe,
//! whose real error then corrects the price.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tosac_middle::tosa::rounding::Survey;
use tosac_middle::{bail, ensure};

use super::{Calibration, Sample};
use crate::{Bits, Compiler, Model, Module, Recipe, Result, Tensor, Tolerance};

const FEWEST_SAMPLES: usize = 4;
/// One sample in so many is not fitted to.
const HELD_OUT: usize = 4;
/// For each layer's own error, and for that of a whole recipe.
const SAMPLES_FOR_LAYERS: usize = 4;
const SAMPLES_FOR_RECIPES: usize = 32;
/// Fresh samples may err more than the worst of those at hand.
const MARGIN: f64 = 0.75;
const ROUNDS: usize = 4;
const TIMING: Duration = Duration::from_millis(300);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    pub recipe: Recipe,
    /// In float32, and with the recipe.
    pub before: Figures,
    pub after: Figures,
    /// How many samples the errors are from. Nothing was fitted to them.
    pub checked_samples: usize,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Figures {
    /// The greatest relative L2 error of any output in any sample.
    pub error: f64,
    /// Of one call, on this processor.
    pub seconds: f64,
    pub weights_bytes: u64,
}

/// Samples with their exact results.
struct Trials<'a>(Vec<(&'a Sample, Vec<Tensor>)>);

impl<'a> Trials<'a> {
    fn new(exact: &mut Model, samples: impl Iterator<Item = &'a Sample>) -> Result<Self> {
        samples
            .take(SAMPLES_FOR_RECIPES)
            .map(|sample| Ok((sample, call(exact, sample)?)))
            .collect::<Result<_>>()
            .map(Self)
    }

    /// That of each of the first `count`, with `more` inputs.
    fn errors(&self, model: &mut Model, count: usize, more: &[Tensor]) -> Result<Vec<f64>> {
        let error = |(sample, expected): &(&Sample, Vec<Tensor>)| {
            let got = call(model, &[sample, more].concat())?;
            Ok(got
                .iter()
                .zip(expected)
                .map(|(got, expected)| Tolerance::EXACT.measure(got, expected).relative_l2)
                .fold(0.0, f64::max))
        };
        self.0.iter().take(count).map(error).collect()
    }

    fn worst(&self, model: &mut Model) -> Result<f64> {
        Ok(self.errors(model, usize::MAX, &[])?.into_iter().fold(0.0, f64::max))
    }
}

fn call(model: &mut Model, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    model.reset()?;
    model.run(inputs)
}

/// A precision for a layer.
#[derive(Clone, Copy)]
struct Offer {
    bits: Bits,
    cycles: f64,
    squared_error: f64,
}

struct Candidate {
    recipe: Recipe,
    figures: Figures,
    error_on_fitted: f64,
}

struct Search<'a> {
    compiler: Compiler<'a>,
    module: Module,
    survey: Survey,
    calibration: Calibration,
    fitted: Trials<'a>,
    held_out: Trials<'a>,
}

impl Compiler<'_> {
    /// The fastest recipe that was found whose relative L2 error is at most `most`, for every output and sample.
    pub fn quantize_within(&self, module: Module, most: f64, samples: &[Sample]) -> Result<Outcome> {
        ensure!(most > 0.0 && most.is_finite(), "the greatest error must be a number above 0, not {most}");
        ensure!(!self.is_for_firmware(), "a microcontroller has no precisions to choose among: give it int8");
        ensure!(samples.len() >= FEWEST_SAMPLES,
            Input: "an error is checked on samples that nothing was fitted to, so {FEWEST_SAMPLES} are needed, not {}", samples.len());
        let (module, survey) = self.survey(module)?;
        super::check_samples(&module, samples)?;
        let part = |is_held_out| {
            samples.iter().enumerate().filter(move |(at, _)| (at % HELD_OUT == 1) == is_held_out).map(|(_, own)| own)
        };
        let calibration = self.calibrate(&module, &survey, &part(false).cloned().collect::<Vec<_>>())?;
        let compiler = self.measurer();
        let mut exact = compiler.prepare(module.clone())?;
        let (fitted, held_out) = (Trials::new(&mut exact, part(false))?, Trials::new(&mut exact, part(true))?);
        let search = Search { compiler, module, survey, calibration, fitted, held_out };
        let before = search.figures(&mut exact)?;
        let Candidate { recipe, figures: after, .. } = search.best(most)?;
        Ok(Outcome { recipe, before, after, checked_samples: search.held_out.0.len() })
    }
}

impl Search<'_> {
    fn best(&self, most: f64) -> Result<Candidate> {
        let halves = self.try_recipe(self.calibration.recipe(&self.survey, |_| Bits::F16, Bits::F16))?;
        let offers = self.offers(halves.error_on_fitted)?;
        let worst = |own: &Candidate| own.error_on_fitted.max(own.figures.error);
        let others = if worst(&halves) <= MARGIN * most { Bits::F16 } else { Bits::F32 };
        let (mut budget, mut tried) = ((MARGIN * most).powi(2), vec![halves]);
        for _ in 0..ROUNDS {
            let picked = within(&offers, budget);
            let recipe = self.with_shares(&picked, others);
            if tried.iter().any(|own| precisions(&own.recipe).eq(precisions(&recipe))) {
                break;
            }
            let candidate = self.try_recipe(recipe)?;
            let (expected, room) =
                (picked.iter().map(|offer| offer.squared_error).sum::<f64>(), MARGIN * most / worst(&candidate));
            tried.push(candidate);
            if (1.0..1.1).contains(&room) {
                break;
            }
            budget = expected * (0.95 * room).powi(2);
        }
        let changes = |own: &Candidate| precisions(&own.recipe).any(|bits| bits != Bits::F32);
        let least = tried.iter().filter(|own| changes(own)).map(worst).fold(f64::INFINITY, f64::min);
        tried.retain(|own| changes(own) && worst(own) <= MARGIN * most);
        match tried.into_iter().min_by(|a, b| a.figures.seconds.total_cmp(&b.figures.seconds)) {
            Some(fastest) => Ok(fastest),
            None if least.is_finite() => {
                bail!(Unsupported: "an error of {most} cannot be met: the least in fewer bits was {least:.2e}, and fresh inputs need a third more; allow that, or keep float32")
            }
            None => {
                bail!(Unsupported: "no layer is faster in fewer bits within an error of {most}: allow more, or keep float32")
            }
        }
    }

    /// For each layer. Those in 16 bits share `error_in_halves` equally.
    fn offers(&self, error_in_halves: f64) -> Result<Vec<Vec<Offer>>> {
        let layers = &self.survey.layers;
        let cycles =
            |position: usize, wanted: Bits| layers[position].cycles.iter().find(|own| own.0 == wanted).map(|own| own.1);
        let in_halves = (0..layers.len()).filter(|&position| cycles(position, Bits::F16).is_some()).count();
        let offer =
            |position, bits, squared_error| cycles(position, bits).map(|cycles| Offer { bits, cycles, squared_error });
        let exact = |position| Offer {
            bits: Bits::F32,
            cycles: cycles(position, Bits::F32).unwrap_or(0.0),
            squared_error: 0.0,
        };
        let unmeasured = |at| {
            [exact(at)].into_iter().chain(offer(at, Bits::F16, error_in_halves.powi(2) / in_halves as f64)).collect()
        };
        let mut offers: Vec<Vec<Offer>> = (0..layers.len()).map(unmeasured).collect();
        for bits in [Bits::Int8, Bits::Int4] {
            let gains =
                |&at: &usize| cycles(at, bits).is_some_and(|own| offers[at].iter().all(|other| own < other.cycles));
            let gaining: Vec<usize> = (0..layers.len()).filter(gains).collect();
            if gaining.is_empty() {
                continue;
            }
            let recipe = self.calibration.recipe(
                &self.survey,
                |at| if gaining.contains(&at) { bits } else { Bits::F32 },
                Bits::F32,
            );
            let mut blend =
                self.compiler.prepare(recipe.blend(self.module.clone(), &self.compiler.rounding_machine())?)?;
            for (done, &position) in gaining.iter().enumerate() {
                (self.compiler.progress)(&format!("measuring layers in {bits} {done}/{}", gaining.len()));
                let weights = Tensor::from_vec(
                    vec![layers.len()],
                    (0..layers.len()).map(|at| f32::from(at == position)).collect(),
                )?;
                let errors = self.fitted.errors(&mut blend, SAMPLES_FOR_LAYERS, &[weights])?;
                offers[position].extend(offer(
                    position,
                    bits,
                    errors.iter().map(|own| own * own).sum::<f64>() / errors.len() as f64,
                ));
            }
        }
        Ok(offers)
    }

    fn with_shares(&self, picked: &[Offer], others: Bits) -> Recipe {
        let mut recipe = self.calibration.recipe(&self.survey, |position| picked[position].bits, others);
        let total: f64 = picked.iter().map(|offer| offer.squared_error).sum();
        for (layer, offer) in self.survey.layers.iter().zip(picked) {
            let share = (offer.squared_error / total.max(f64::MIN_POSITIVE)) as f32;
            recipe.layers.entry(layer.name.clone()).and_modify(|choice| choice.share_of_error = Some(share));
        }
        recipe
    }

    fn try_recipe(&self, recipe: Recipe) -> Result<Candidate> {
        let compiler = Compiler { recipe: Some(Arc::new(recipe.clone())), ..self.compiler.clone() };
        let mut model = compiler.prepare(self.module.clone())?;
        Ok(Candidate { recipe, error_on_fitted: self.fitted.worst(&mut model)?, figures: self.figures(&mut model)? })
    }

    fn figures(&self, model: &mut Model) -> Result<Figures> {
        (self.compiler.progress)("checking and timing");
        let (error, start, mut seconds) = (self.held_out.worst(model)?, Instant::now(), f64::INFINITY);
        while start.elapsed() < TIMING {
            let before = Instant::now();
            call(model, self.held_out.0[0].0)?;
            seconds = seconds.min(before.elapsed().as_secs_f64());
        }
        Ok(Figures { error, seconds, weights_bytes: model.weights_bytes })
    }
}

fn precisions(recipe: &Recipe) -> impl Iterator<Item = Bits> {
    recipe.layers.values().map(|choice| choice.precision)
}

/// The offers with the fewest cycles whose squared errors add up to at most `budget`.
fn within(offers: &[Vec<Offer>], budget: f64) -> Vec<Offer> {
    let at_price = |exponent: f64| -> Vec<Offer> {
        let cost = |offer: &&Offer| offer.cycles + offer.squared_error * exponent.exp2();
        offers.iter().filter_map(|own| own.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).copied()).collect()
    };
    let (mut low, mut high) = (-100.0, 200.0);
    while high - low > 1e-3 {
        let middle = f64::midpoint(low, high);
        if at_price(middle).iter().map(|offer| offer.squared_error).sum::<f64>() <= budget {
            high = middle
        } else {
            low = middle
        }
    }
    at_price(high)
}
