//! What is done to each layer, as data that reproduces a build.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::bytes::Codes;
use super::layer::{Layer, Names};
use super::{Rates, Survey, integers, tables};
use crate::tosa::passes::rewrite;
use crate::tosa::{Builder, Module, Value};
use crate::{DType, Expr, Result, TensorType, ensure, named_enum};

named_enum! {
    #[derive(Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    Bits { Int4 = "int4", Int8 = "int8", F16 = "f16", F32 = "f32", }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// By the node's name, with a number if it makes several.
    pub layers: BTreeMap<String, Choice>,
    /// For the other layers, such as those inside loops. It cannot be [`Bits::Int8`].
    pub others: Bits,
    /// Whether large embeddings become bytes.
    pub has_byte_tables: bool,
    /// Only for a model with no floats at all: the least and the greatest element of each of its tensors.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<[f32; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub precision: Bits,
    /// Its part of the squared error of the outputs, if that was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_of_error: Option<f32>,
    /// Needed for [`Bits::Int8`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scales: Option<Scales>,
    /// Of each channel of the input, or empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub means: Vec<f32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mean_squares: Vec<f32>,
}

/// A byte `q` of the input's channel `c`, from 0 to 255, stands for `steps[c] * (q - zero_point)`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scales {
    pub steps: Vec<f32>,
    pub zero_point: u8,
}

/// What a recipe needs to know of its target.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// Without them, [`Bits::F16`] changes nothing.
    pub rates: Option<Rates>,
    /// The type of the activations' bytes.
    pub bytes: DType,
}

impl Recipe {
    pub fn uniform(bits: Bits) -> Self {
        Self { layers: BTreeMap::new(), others: bits, has_byte_tables: bits == Bits::Int4, ranges: Vec::new() }
    }

    /// Refuses one that is damaged, or that was made for another model.
    pub fn check(&self, survey: &Survey) -> Result<()> {
        ensure!(self.others != Bits::Int8, "layers that it does not list cannot be int8");
        ensure!(self.ranges.iter().all(|[low, high]| (high - low).is_finite()), "one of its ranges is not finite");
        for (name, choice) in &self.layers {
            let channels = survey.layers.iter().find(|layer| layer.name == *name).map(|layer| layer.channels);
            ensure!(channels.is_some(), "it was made for another model: this one has no layer {name}");
            ensure!(
                channels.is_some_and(|channels| choice.fits(channels)),
                "its numbers for {name} do not fit that layer"
            );
        }
        Ok(())
    }

    /// The module is optimised.
    pub fn apply(&self, module: Module, machine: &Machine) -> Result<Module> {
        if !self.ranges.is_empty() {
            return integers::convert(module, self);
        }
        let shared = self.shared_inputs(&Survey::of(&module, None)?);
        let (names, codes) = (Names::default(), RefCell::new(Codes::new(machine.bytes)));
        rewrite(module, &|b, value, context| {
            if self.has_byte_tables
                && let Some(rows) = tables::lookup_in_bytes(b, value)?
            {
                return Ok(Some(rows));
            }
            let layer = Layer::of(b, value);
            let choice = layer.as_ref().and_then(|layer| self.choice_for(b, layer, names.next(b, context)?));
            let new = layer
                .map(|layer| self.layer(b, &layer, choice, machine, &mut codes.borrow_mut()))
                .transpose()?
                .flatten();
            match context.original.and_then(|original| shared.get(&original)) {
                Some(&(scales, axis)) => codes.borrow_mut().share(b, new.unwrap_or(value), scales, axis).map(Some),
                None => Ok(new),
            }
        })
    }

    /// A module with one more input, which has a weight for each of the survey's layers. That much of the layer's error
    /// is added to its exact result.
    pub fn blend(&self, mut module: Module, machine: &Machine) -> Result<Module> {
        let (count, position) = (Survey::of(&module, None)?.layers.len(), module.input_names.len());
        module.graph.inputs.insert(position, Value::new(module.graph.types.len()));
        module.graph.types.push(TensorType::new(DType::F32, [count]));
        module.input_names.push("weights of the errors".into());
        let (names, codes) = (Names::default(), RefCell::new(Codes::new(machine.bytes)));
        rewrite(module, &|b, value, context| {
            let Some(layer) = Layer::of(b, value) else { return Ok(None) };
            let (number, Some(name)) = (names.count(), names.next(b, context)) else { return Ok(None) };
            let choice = self.choice_for(b, &layer, name);
            let Some(rounded) = self.layer(b, &layer, choice, machine, &mut codes.borrow_mut())? else {
                return Ok(None);
            };
            let weight = b.slice_axis(context.inputs[position], 0, number.into(), Expr::ONE)?;
            let error = b.sub(rounded, value)?;
            let error = b.mul(error, weight)?;
            b.add(value, error).map(Some)
        })
    }

    pub(super) fn choice_for(&self, b: &Builder, layer: &Layer, name: String) -> Option<&Choice> {
        self.layers.get(&name).filter(|choice| choice.fits(layer.channels(b)))
    }

    fn layer(
        &self,
        b: &mut Builder,
        layer: &Layer,
        choice: Option<&Choice>,
        machine: &Machine,
        codes: &mut Codes,
    ) -> Result<Option<Value>> {
        match (choice.map_or(self.others, |choice| choice.precision), choice) {
            (Bits::Int8, Some(Choice { scales: Some(scales), means, .. })) => codes.layer(b, layer, scales, means),
            (Bits::Int4, _) if layer.takes_nibbles(b) => {
                layer.in_nibbles(b, choice.map_or(&[], |own| &own.mean_squares))
            }
            (Bits::F16, _) if let Some(rates) = machine.rates.filter(|rates| layer.gains_from_shorts(b, rates)) => {
                layer.in_shorts(b, rates.short)
            }
            _ => Ok(None),
        }
    }

    /// The pictures that are rounded where they arise, for all their readers. Only bytes then pass between layers.
    fn shared_inputs(&self, survey: &Survey) -> HashMap<Value, (&Scales, usize)> {
        let scales = |name: &String| self.layers.get(name).filter(|own| own.precision == Bits::Int8)?.scales.as_ref();
        let mut shared = HashMap::new();
        for (layer, (root, axis)) in survey.layers.iter().filter_map(|layer| Some((layer, layer.picture?))) {
            let own = scales(&layer.name).filter(|own| own.steps.len() == layer.channels).map(|own| (own, axis));
            let agreed = shared.entry(root).or_insert(own);
            *agreed = agreed.filter(|_| *agreed == own);
        }
        shared.into_iter().filter_map(|(root, agreed)| Some((root, agreed?))).collect()
    }
}

impl Choice {
    fn fits(&self, channels: usize) -> bool {
        let are_valid = |list: &[f32]| [0, channels].contains(&list.len()) && list.iter().all(|own| own.is_finite());
        let has_steps =
            |own: &Scales| own.steps.len() == channels && own.steps.iter().all(|&step| step.is_normal() && step > 0.0);
        are_valid(&self.means) && are_valid(&self.mean_squares) && self.scales.as_ref().is_none_or(has_steps)
    }
}
