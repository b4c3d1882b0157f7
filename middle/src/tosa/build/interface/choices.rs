//! What the options choose for each input: its shape, its ranges, and a value.

use std::collections::{HashMap, HashSet};

use super::{DEFAULT_STATE_CAPACITY, DeclaredDim, DeclaredInput};
use crate::text::parse_scalar;
use crate::tosa::{Binding, DimName, DimRange, ImportOptions, MAX_ELEMENTS};
use crate::{DType, Expr, Result, Scalar, Symbol, Tensor, TensorType, bail, ensure, error};

/// What the `*` of a pattern stands for in a name that matches it.
pub(super) fn match_pattern<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((prefix, suffix)) => name.strip_prefix(prefix)?.strip_suffix(suffix),
        None => (pattern == name).then_some(""),
    }
}

#[derive(Clone, Default)]
struct Choice<'a> {
    shape: Option<&'a [usize]>,
    binding: Option<&'a Binding>,
    example: Option<&'a Tensor>,
    is_changing: bool,
    is_state: bool,
}

/// An open dimension: the model's name for it, or else its place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Dim<'a> {
    Named(&'a str),
    At(usize, usize),
}

pub(super) struct Choices<'a> {
    declared: &'a [DeclaredInput],
    inputs: Vec<Choice<'a>>,
    ranges: HashMap<Dim<'a>, &'a DimRange>,
    /// The extents that given shapes have for named dimensions.
    fixed: HashMap<Dim<'a>, usize>,
    of_states: HashSet<Dim<'a>>,
    pub(super) names: HashSet<String>,
    /// The names that an axis has taken as its own.
    taken: HashSet<&'a str>,
    pub(super) other_bounds: Vec<(String, usize)>,
}

impl<'a> Choices<'a> {
    pub(super) fn new(declared: &'a [DeclaredInput], options: &'a ImportOptions) -> Result<Self> {
        let dims = declared.iter().flat_map(|input| input.shape.iter().flatten());
        let names = dims.filter_map(|dim| if let DeclaredDim::Named(name) = dim { Some(name.clone()) } else { None });
        let mut choices = Self {
            declared,
            inputs: vec![Choice::default(); declared.len()],
            ranges: HashMap::new(),
            fixed: HashMap::new(),
            of_states: HashSet::new(),
            names: names.collect(),
            taken: HashSet::new(),
            other_bounds: Vec::new(),
        };
        for (name, shape) in &options.shapes {
            choices.set_shape(choices.position("--shape", name)?, shape)?;
        }
        for (name, binding) in &options.bindings {
            let position = choices.position("--bind", name)?;
            choices.inputs[position].binding = Some(binding);
            if let Binding::Tensor(tensor) = binding {
                choices.set_tensor(position, tensor)?;
            }
        }
        options.states.iter().try_for_each(|(output, input)| choices.mark_states(output, input))?;
        choices.assign_examples(options)?;
        options.ranges.iter().try_for_each(|range| choices.set_range(range))?;
        Ok(choices)
    }

    fn position(&self, option: &str, name: &str) -> Result<usize> {
        self.declared.iter().position(|input| input.name == name).ok_or_else(|| self.no_such_input(option, name))
    }

    fn no_such_input(&self, option: &str, name: &str) -> crate::Error {
        let names: Vec<&str> = self.declared.iter().map(|input| input.name.as_str()).collect();
        error!("{option}: the model has no input {name:?}; its inputs are {names:?}")
    }

    fn dims(&self, position: usize) -> &'a [DeclaredDim] {
        self.declared[position].shape.as_deref().unwrap_or_default()
    }

    fn dim(&self, position: usize, axis: usize) -> Dim<'a> {
        match self.dims(position).get(axis) {
            Some(DeclaredDim::Named(name)) => Dim::Named(name),
            _ => Dim::At(position, axis),
        }
    }

    fn set_shape(&mut self, position: usize, shape: &'a [usize]) -> Result<()> {
        let DeclaredInput { name, shape: declared, .. } = &self.declared[position];
        if let Some(dims) = declared {
            let fits = |(dim, extent): (&DeclaredDim, &usize)| !matches!(dim, DeclaredDim::Fixed(own) if own != extent);
            let matches = dims.len() == shape.len() && dims.iter().zip(shape).all(fits);
            ensure!(matches, "input {name:?} has shape [{}], but was given {shape:?}", describe(dims));
        }
        let earlier = self.inputs[position].shape.replace(shape).unwrap_or(shape);
        ensure!(earlier == shape, "input {name:?} has shape {earlier:?}, but was given {shape:?}");
        for (axis, &extent) in shape.iter().enumerate() {
            self.fixed.entry(self.dim(position, axis)).or_insert(extent);
        }
        Ok(())
    }

    fn set_tensor(&mut self, position: usize, tensor: &'a Tensor) -> Result<()> {
        let DeclaredInput { name, dtype, .. } = &self.declared[position];
        ensure!(*dtype == tensor.dtype(), "input {name:?} has type {dtype}, but was given {}", tensor.dtype());
        self.set_shape(position, tensor.shape())
    }

    fn mark_states(&mut self, output: &str, input: &str) -> Result<()> {
        let stars = [output, input].map(|pattern| pattern.matches('*').count());
        ensure!(stars == [0, 0] || stars == [1, 1], "--state {output}={input}: both names need one *, or neither");
        let matches = |&position: &usize| match_pattern(input, &self.declared[position].name).is_some();
        let positions: Vec<usize> = (0..self.declared.len()).filter(matches).collect();
        ensure!(!positions.is_empty(), "{}", self.no_such_input("--state", input));
        for position in positions {
            let name = &self.declared[position].name;
            ensure!(self.inputs[position].binding.is_none(), "input {name:?} cannot be both bound and a state");
            self.inputs[position].is_state = true;
            let dims: Vec<_> = (0..self.dims(position).len()).map(|axis| self.dim(position, axis)).collect();
            self.of_states.extend(dims);
        }
        Ok(())
    }

    fn assign_examples(&mut self, options: &'a ImportOptions) -> Result<()> {
        let examples = &options.examples;
        let is_free = |choice: &Choice| choice.binding.is_none() && !choice.is_state && choice.example.is_none();
        let wanted = self.inputs.iter().filter(|choice| is_free(choice)).count();
        let (named, unnamed): (Vec<_>, Vec<_>) = examples.iter().enumerate().partition(|(_, (name, _))| name.is_some());
        for (given_at, (name, tensor)) in named.into_iter().chain(unnamed) {
            let position = match name {
                Some(name) => self.position("--input", name)?,
                None => (self.inputs.iter().position(is_free))
                    .ok_or_else(|| error!("the model takes {wanted} inputs, but was given {}", examples.len()))?,
            };
            ensure!(is_free(&self.inputs[position]), "input {:?} already has a value", self.declared[position].name);
            self.inputs[position].example = Some(tensor);
            self.inputs[position].is_changing = options.changing_examples.contains(&given_at);
            self.set_tensor(position, tensor)?;
        }
        if let Some(missing) = self.inputs.iter().position(is_free).filter(|_| !examples.is_empty()) {
            let name = &self.declared[missing].name;
            bail!("the model takes {wanted} inputs, but was given {}: input {name:?} is missing", examples.len());
        }
        Ok(())
    }

    fn set_range(&mut self, range: &'a DimRange) -> Result<()> {
        let DimRange { min, max, .. } = *range;
        ensure!(min <= max && max <= MAX_ELEMENTS as usize, "--dim: {min}..{max} is empty or exceeds {MAX_ELEMENTS}");
        let dim = match &range.dim {
            DimName::Symbol(name) if self.names.contains(name) => Dim::Named(name),
            DimName::Symbol(name) => {
                self.other_bounds.push((name.clone(), max));
                return Ok(());
            }
            DimName::Axis { input, axis } => {
                let position = self.position("--dim", input)?;
                match self.dims(position).get(*axis) {
                    None => bail!("--dim: input {input:?} has no axis {axis}"),
                    Some(DeclaredDim::Fixed(extent)) if (min, max) != (*extent, *extent) => {
                        bail!("--dim: the model fixes axis {axis} of input {input:?} at {extent}")
                    }
                    Some(_) => self.dim(position, *axis),
                }
            }
        };
        self.ranges.insert(dim, range);
        Ok(())
    }

    pub(super) fn example(&self, position: usize) -> Option<&'a Tensor> {
        self.inputs[position].example.filter(|_| !self.inputs[position].is_changing)
    }

    pub(super) fn input_type(&mut self, position: usize) -> Result<TensorType> {
        let (input, given) = (&self.declared[position], self.inputs[position].shape);
        let rank = match (given, &input.shape, self.inputs[position].binding) {
            (Some(shape), ..) => shape.len(),
            (_, Some(dims), _) => dims.len(),
            (.., Some(Binding::Literals(literals))) if literals.len() > 1 => {
                return Ok(TensorType::new(input.dtype, [literals.len()]));
            }
            (.., Some(_)) => 0,
            _ => bail!("the model does not give its rank: use --shape"),
        };
        let shape = (0..rank).map(|axis| self.extent(position, axis, given.map(|shape| shape[axis])));
        Ok(TensorType { dtype: input.dtype, shape: shape.collect::<Result<_>>()? })
    }

    fn extent(&mut self, position: usize, axis: usize, given: Option<usize>) -> Result<Expr> {
        let dim = self.dim(position, axis);
        let range = self.ranges.get(&dim).map(|range| (range.min, range.max));
        if let Some(extent) = given.or_else(|| self.fixed.get(&dim).copied()) {
            let (min, max) = range.unwrap_or((extent, extent));
            ensure!((min..=max).contains(&extent), "axis {axis} has extent {extent}, outside its range {min}..{max}");
            return Ok(extent.into());
        }
        let name = match (&self.dims(position)[axis], range) {
            (DeclaredDim::Fixed(extent), _) | (DeclaredDim::Stored(extent), None) => return Ok((*extent).into()),
            (DeclaredDim::Named(name), _) if self.taken.insert(name) => name.clone(),
            _ => {
                let mut name = format!("{}:{axis}", self.declared[position].name);
                while !self.names.insert(name.clone()) {
                    name.push('_');
                }
                name
            }
        };
        let capacity = self.of_states.contains(&dim).then_some(DEFAULT_STATE_CAPACITY);
        let max = range.map(|(_, max)| max).or(capacity).map(Expr::from);
        let symbol = Symbol::new(&name, range.map_or(0, |(min, _)| min as i64), max);
        Ok(if let Dim::Named(family) = dim { symbol.in_family(family) } else { symbol }.into())
    }

    pub(super) fn bound_value(&self, position: usize, ty: &TensorType) -> Result<Option<Tensor>> {
        let literals = match self.inputs[position].binding {
            None => return Ok(None),
            Some(Binding::Tensor(tensor)) => return Ok(Some(tensor.clone())),
            Some(Binding::Literals(literals)) => literals,
        };
        let open_vector = (ty.rank() == 1).then(|| vec![literals.len()]);
        let shape = ty.static_shape().or(open_vector).ok_or_else(|| error!("--bind needs its shape: use --shape"))?;
        let count = shape.iter().product();
        ensure!(
            [1, count].contains(&literals.len()),
            "--bind gives {} numbers, but {ty} holds {count}",
            literals.len()
        );
        let elements = literals.iter().map(|literal| parse_literal(ty.dtype, literal)).collect::<Result<Vec<_>>>()?;
        Tensor::from_scalars(ty.dtype, shape, elements.into_iter().cycle().take(count)).map(Some)
    }
}

fn describe(dims: &[DeclaredDim]) -> String {
    let describe_one = |dim: &DeclaredDim| match dim {
        DeclaredDim::Fixed(extent) => extent.to_string(),
        DeclaredDim::Named(name) => name.clone(),
        DeclaredDim::Open | DeclaredDim::Stored(_) => "?".into(),
    };
    dims.iter().map(describe_one).collect::<Vec<_>>().join(", ")
}

fn parse_literal(dtype: DType, literal: &str) -> Result<Scalar> {
    parse_scalar(dtype, literal).ok_or_else(|| error!("{literal:?} is not a value of type {dtype}"))
}
