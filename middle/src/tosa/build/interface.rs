//! A model's inputs, outputs and state, as its file declares them and the user's options change them.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Builder;
use crate::expr::Atom;
use crate::tosa::infer::check_limits;
use crate::tosa::{ImportOptions, Module, State, Value};
use crate::{DType, Result, Symbol, Tensor, TensorType, bail, ensure, error};

mod choices;

use choices::{Choices, match_pattern};

/// How far a state may grow along an axis that `--dim` does not bound.
pub const DEFAULT_STATE_CAPACITY: usize = 2048;

#[derive(Clone, Debug)]
pub struct DeclaredInput {
    pub name: String,
    pub dtype: DType,
    /// `None` if the file does not even give the rank.
    pub shape: Option<Vec<DeclaredDim>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeclaredDim {
    Fixed(usize),
    /// Open, and likely the same wherever the name appears.
    Named(String),
    Open,
    /// This extent, unless the options give another or a range.
    Stored(usize),
}

#[derive(Default)]
pub(super) struct Interface {
    inputs: Vec<(String, Value)>,
    states: Vec<OpenState>,
    examples: HashMap<Value, Tensor>,
    /// The symbols that inputs and states define.
    symbols: HashSet<Symbol>,
    names: HashSet<String>,
    /// How many names have been made from each stem.
    stems: HashMap<String, usize>,
    /// What `--dim` says of names that no input has, which sizes that depend on the data may take.
    bounds: Vec<(String, usize)>,
    /// Whether the graph comes from a model's file, in which an open axis may broadcast. A copy spells that out.
    pub(super) is_declared: bool,
}

struct OpenState {
    name: String,
    value: Value,
    next: Value,
    source: StateSource,
}

enum StateSource {
    Model {
        initial: Tensor,
    },
    /// By `--state`, with the name of the output that gives the next value.
    Output(String),
}

impl Interface {
    /// Whether a symbol gets its value from data, and not from the shape of an input.
    pub(super) fn is_foreign(&self, symbol: Symbol) -> bool {
        !self.symbols.contains(&symbol)
    }

    pub(super) fn symbols(&self) -> BTreeSet<Symbol> {
        self.symbols.iter().copied().collect()
    }

    pub(super) fn add_symbols(&mut self, ty: &TensorType) {
        for symbol in ty.shape.iter().flat_map(|extent| extent.symbols()) {
            self.symbols.insert(symbol);
            self.reserve_name(symbol.name());
        }
    }

    pub(super) fn reserve_name(&mut self, name: &str) {
        self.names.insert(name.into());
    }

    pub(super) fn fresh_name(&mut self, stem: &str, suffix: &str) -> String {
        let made = self.stems.entry(format!("{stem}{suffix}")).or_default();
        loop {
            *made += 1;
            let name = if *made == 1 { format!("{stem}{suffix}") } else { format!("{stem} #{made}{suffix}") };
            if self.names.insert(name.clone()) {
                return name;
            }
        }
    }

    pub(super) fn take_bound(&mut self, size: &str) -> Option<usize> {
        self.bounds.extract_if(.., |(name, _)| name == size).last().map(|(_, most)| most)
    }

    pub(super) fn example(&self, input: Value) -> Result<Tensor> {
        if let Some(example) = self.examples.get(&input) {
            return Ok(example.clone());
        }
        match self.inputs.iter().find(|(_, value)| *value == input) {
            Some((name, _)) => {
                Err(error!("input {name:?} decides a rank, an axis or a setting: give its value with --bind")
                    .for_want_of(name))
            }
            None => bail!("a rank, an axis or a setting depends on a value that changes as the model runs"),
        }
    }
}

impl ImportOptions {
    /// Whether `--state` names an input.
    pub fn is_state(&self, input: &str) -> bool {
        self.state_source(input).is_some()
    }

    /// The output that `--state` feeds to an input.
    pub fn state_source(&self, input: &str) -> Option<String> {
        let source =
            |(output, pattern): &(String, String)| Some(output.replacen('*', match_pattern(pattern, input)?, 1));
        self.states.iter().find_map(source)
    }
}

impl Builder {
    /// Applies the options to the model's inputs, and gives a value for each.
    pub fn declare_inputs(&mut self, declared: &[DeclaredInput], options: &ImportOptions) -> Result<Vec<Value>> {
        let mut names = HashSet::new();
        if let Some(input) = declared.iter().find(|input| !names.insert(&input.name)) {
            bail!("the model has two inputs named {:?}", input.name);
        }
        let mut choices = Choices::new(declared, options)?;
        let mut values = Vec::new();
        for (position, input) in declared.iter().enumerate() {
            let within = |error: crate::Error| error.within(format!("input {:?}", input.name));
            let ty = choices.input_type(position).map_err(within)?;
            check_limits(&ty).map_err(within)?;
            if let Some(tensor) = choices.bound_value(position, &ty).map_err(within)? {
                values.push(self.constant(tensor));
                continue;
            }
            let (name, value) = (input.name.clone(), self.input(ty));
            match options.state_source(&name) {
                Some(output) => {
                    self.interface.states.push(OpenState {
                        name,
                        value,
                        next: value,
                        source: StateSource::Output(output),
                    });
                }
                None => self.interface.inputs.push((name, value)),
            }
            self.interface.examples.extend(choices.example(position).map(|example| (value, example.clone())));
            values.push(value);
        }
        self.interface.bounds = choices.other_bounds;
        self.interface.names.extend(choices.names);
        self.interface.is_declared = true;
        let symbols = self.interface.symbols();
        let leaders: HashMap<&str, Symbol> = symbols.iter().map(|&symbol| (symbol.name(), symbol)).collect();
        let follows = |&symbol: &Symbol| Some((symbol, (*leaders.get(symbol.family())?).into()));
        self.likely.symbols.extend(symbols.iter().filter(|own| own.family() != own.name()).filter_map(follows));
        Ok(values)
    }

    /// Adds one input to the model, as it is.
    pub fn named_input(&mut self, name: &str, ty: TensorType) -> Value {
        let value = self.input(ty);
        self.interface.inputs.push((name.into(), value));
        value
    }

    /// A tensor that is kept between calls, with the value that it has when a call starts. Any region may ask.
    pub fn state(&mut self, name: &str, initial: Tensor) -> Value {
        let value = self.define(initial.ty(), None);
        let source = StateSource::Model { initial };
        self.interface.states.push(OpenState { name: name.into(), value, next: value, source });
        value
    }

    /// Gives a state the value that the next call sees. No region may be open.
    pub fn set_state(&mut self, state: Value, next: Value) -> Result<()> {
        ensure!(self.enclosing.is_empty(), "a state cannot be set inside control flow");
        let next = self.conform(next, &self.ty(state).clone(), "a state and its next value")?;
        let open = self.interface.states.iter_mut().find(|open| open.value == state);
        open.ok_or_else(|| error!("the value is not a state"))?.next = next;
        Ok(())
    }

    /// Outputs that `--state` names leave the interface.
    pub fn finish(mut self, mut outputs: Vec<(String, Value)>) -> Result<Module> {
        self.count_call()?;
        if let Some((name, _)) = self.interface.bounds.first() {
            let names: BTreeSet<_> = self.interface.symbols.iter().map(|symbol| symbol.family()).collect();
            let computed = self.size_definitions.keys().filter(|size| size.min == 0).map(|size| size.name());
            let names: Vec<_> = names.into_iter().chain(computed.collect::<BTreeSet<_>>()).collect();
            bail!("--dim: the model has no dimension {name:?}; it names {names:?}");
        }
        let mut named = HashMap::new();
        if let Some((name, _)) = outputs.iter().find(|(name, value)| *named.entry(name).or_insert(value) != value) {
            bail!("the model has two different outputs named {name:?}");
        }
        let (input_names, mut inputs): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.interface.inputs).into_iter().unzip();
        let (mut states, mut next_values) = (Vec::new(), Vec::new());
        for OpenState { name, value, next, source } in std::mem::take(&mut self.interface.states) {
            let (initial, next) = match source {
                StateSource::Model { initial } => (initial, next),
                StateSource::Output(output) => {
                    let position = outputs.iter().position(|(name, _)| *name == output);
                    let position = position.ok_or_else(|| error!("--state: the model has no output {output:?}"))?;
                    self.set_origin(&format!("state {name:?}"));
                    self.carry(value, outputs.remove(position).1).map_err(|error| error.in_nodes([&self.origin]))?
                }
            };
            states.push(State { name, initial });
            inputs.push(value);
            next_values.push(next);
        }
        let (output_names, results): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();
        self.frame.parameters = inputs;
        Ok(Module {
            graph: self.into_graph(&[results, next_values].concat())?,
            input_names,
            output_names,
            states,
            ..Module::default()
        })
    }

    /// The initial and next values of an input that an output feeds.
    fn carry(&mut self, input: Value, output: Value) -> Result<(Tensor, Value)> {
        let (ty, mut next) = (self.ty(input).clone(), TensorType::new(self.dtype(output), self.shape(output)));
        ensure!(ty.dtype == next.dtype && ty.rank() == next.rank(), "an output of {next} cannot feed an input of {ty}");
        let mut initial = Vec::new();
        for (axis, (&extent, next)) in ty.shape.iter().zip(&mut next.shape).enumerate() {
            // The operators may have fixed an axis that the file leaves open.
            let extent = Some(self.canonical(extent)).filter(|own| own.as_constant().is_some()).unwrap_or(extent);
            let Some(Atom::Symbol(symbol)) = extent.as_atom() else {
                *next = extent;
                initial.push(extent.as_usize().unwrap_or(0));
                continue;
            };
            let name = symbol.family();
            ensure!(
                *next != self.canonical(extent),
                "axis {axis} is open but does not grow: fix it, as in --dim {name}=1..1"
            );
            ensure!(symbol.min == 0, "axis {axis} starts empty, so the range of {name} must start at 0");
            let capacity = symbol.max.unwrap_or(DEFAULT_STATE_CAPACITY.into());
            self.check(
                capacity - *next,
                &format!("it is full at {capacity} entries; --dim {name}=0..N sets the limit"),
            )?;
            initial.push(0);
        }
        self.budget.spend_on(&initial)?;
        let zeros = vec![0; initial.iter().product::<usize>() * ty.dtype.bytes()];
        Ok((Tensor::from_bytes(ty.dtype, initial, zeros)?, self.conform(output, &next, "a state and its next value")?))
    }
}
