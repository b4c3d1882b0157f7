//! The tensors of a call: read from files, put in the model's order, or made up.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap_lex::OsStrExt;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{DType, Fitted, InputFile, InputSpec, Interface, Npz, PictureOptions, Result, Tensor};
use tosac_manifest::{Port, Size};
use tosac_middle::limits::MAX_MADE_UP_BYTES;
use tosac_middle::{Scalar, bail, ensure, error};

use super::terminal::note;

/// A tensor, and the name of its input if the user gave one.
pub type Given = (Option<String>, Tensor);

/// A file from the command line.
pub struct Source {
    /// The input that it is for, if that is known.
    pub input: Option<String>,
    pub shown: String,
    pub file: InputFile,
}

/// Each way to cut a text in two at a separator.
fn cuts<'a>(text: &'a OsStr, separator: &'a str) -> impl Iterator<Item = (OsString, &'a OsStr)> {
    let first = text.split_once(separator).map(|(before, after)| (before.to_owned(), after));
    std::iter::successors(first, move |(before, after)| {
        let (more, after) = after.split_once(separator)?;
        Some(([before, more].join(OsStr::new(separator)), after))
    })
}

/// The file that `FILE` or `FILE:ARRAY` names, if there is one, and the array.
fn locate(argument: &OsStr) -> Option<(OsString, Option<&OsStr>)> {
    let readings = cuts(argument, ":").map(|(file, array)| (file, Some(array)));
    let is_found = |(file, array): &(OsString, Option<_>)| {
        if array.is_some() { Path::new(file).is_file() } else { Path::new(file).exists() }
    };
    [(argument.to_owned(), None)].into_iter().chain(readings).find(is_found)
}

impl Source {
    /// Reads `FILE` or `FILE:ARRAY`.
    pub fn read(argument: &OsStr) -> Result<Self> {
        let (path, array) = locate(argument).unwrap_or((argument.into(), None));
        let file = match (InputFile::read(Path::new(&path))?, array) {
            (file, None) => file,
            (InputFile::Arrays(arrays), Some(name)) => {
                InputFile::Tensor(arrays.array(&name.to_string_lossy()).map_err(|cause| cause.within(path.display()))?)
            }
            (_, Some(name)) => bail!("{} is not a .npz file, so it has no array {name:?}", path.display()),
        };
        Ok(Self { input: None, shown: argument.display().to_string(), file })
    }

    /// Also reads `NAME=FILE`. Both names and paths may hold `=`, so the first reading that finds a file wins.
    fn read_named(argument: &OsStr) -> Result<Self> {
        let named = || cuts(argument, "=").map(|(name, file)| (Some(name.to_string_lossy().into_owned()), file));
        let found = [(None, argument)].into_iter().chain(named()).find(|(_, file)| locate(file).is_some());
        let (input, file) = found.or_else(|| named().next()).unwrap_or((None, argument));
        Ok(Self { input, ..Self::read(file)? })
    }

    /// The arrays of an archive each become a file of their own.
    fn spread(self, interface: &Interface) -> Result<Vec<Self>> {
        let InputFile::Arrays(arrays) = &self.file else { return Ok(vec![self]) };
        if let Some(input) = &self.input {
            let array = arrays.array_for(input).map_err(|cause| cause.within(&self.shown))?;
            return Ok(vec![Self { file: InputFile::Tensor(array), ..self }]);
        }
        let source = |(array, input): (&str, Option<String>)| {
            Ok(Self { input, shown: format!("{}:{array}", self.shown), file: InputFile::Tensor(arrays.array(array)?) })
        };
        let sources = arrays_for_inputs(arrays, interface).and_then(|chosen| chosen.into_iter().map(source).collect());
        sources.map_err(|cause| cause.within(&self.shown))
    }

    /// The file as a tensor for one input. Says what was done to it.
    pub fn fit(&self, input: &InputSpec, pictures: &PictureOptions, steps: bool) -> Result<Tensor> {
        reported(&self.shown, input, self.file.fit(input, pictures, steps))
    }

    /// Whether the options have their effect on this file.
    pub fn is_picture(&self, pictures: &PictureOptions) -> bool {
        match &self.file {
            InputFile::Tensor(array) => pictures.apply_to(array),
            file => matches!(file, InputFile::Picture(_)),
        }
    }

    pub fn into_tensor(self) -> Result<Tensor> {
        self.file.into_tensor().map_err(|cause| cause.within(self.shown))
    }
}

/// Says what was done to a file for an input, or names both in the error.
pub fn reported(file: &str, input: &InputSpec, fitted: Result<Fitted>) -> Result<Tensor> {
    let place = format!("input {:?} from {file}", input.name);
    let Fitted { tensor, changes, .. } = fitted.map_err(|cause| cause.within(&place))?;
    if !changes.is_empty() {
        note(format_args!("{place}: {}", changes.join("; ")));
    }
    Ok(tensor)
}

/// The arrays that are named like inputs, with those names; or else the only one, or those that have no names.
fn arrays_for_inputs<'a>(arrays: &'a Npz, interface: &Interface) -> Result<Vec<(&'a str, Option<String>)>> {
    let (names, inputs) = (arrays.names(), interface.input_names());
    let (used, unused): (Vec<&str>, Vec<&str>) = names.iter().partition(|name| inputs.contains(name));
    if !used.is_empty() {
        if !unused.is_empty() {
            note(format_args!("the arrays {unused:?} are not inputs of the model, and are left out"));
        }
        return Ok(used.into_iter().map(|name| (name, Some(name.into()))).collect());
    }
    let are_positional = names.iter().enumerate().all(|(position, name)| *name == format!("arr_{position}"));
    ensure!(
        names.len() == 1 || (are_positional && (1..=inputs.len()).contains(&names.len())),
        "its arrays are {names:?}, but the model's inputs are {inputs:?}: choose as in --input INPUT=FILE:ARRAY"
    );
    Ok(names.into_iter().map(|name| (name, None)).collect())
}

/// Reads the arguments of `--input`, and gives each file the input that it is for.
pub fn assign<'a>(arguments: &[OsString], interface: &'a Interface) -> Result<Vec<(Source, &'a InputSpec)>> {
    let mut sources = Vec::new();
    for argument in arguments {
        sources.extend(Source::read_named(argument)?.spread(interface)?);
    }
    let named: Vec<String> = sources.iter().filter_map(|source| source.input.clone()).collect();
    let (count, mut left) = (sources.len(), interface.inputs.iter().filter(|input| !named.contains(&input.name)));
    let too_many = || error!("{count} inputs are given, but the model's are {:?}", interface.input_names());
    let with_input = |source: Source| {
        let input = match &source.input {
            Some(name) => interface.input(name)?,
            None => left.next().ok_or_else(too_many)?,
        };
        Ok((source, input))
    };
    sources.into_iter().map(with_input).collect()
}

/// Tensors without a name take the inputs that are left, in order.
pub fn arrange(names: &[String], given: &[Given]) -> Result<Vec<Tensor>> {
    let mut named = HashMap::new();
    for (name, tensor) in given.iter().filter_map(|(name, tensor)| Some((name.as_ref()?, tensor))) {
        ensure!(names.contains(name), "the model has no input {name:?}; its inputs are {names:?}");
        ensure!(named.insert(name, tensor).is_none(), "input {name:?} is given twice");
    }
    ensure!(given.len() <= names.len(), "{} inputs are given, but the model's are {names:?}", given.len());
    let mut unnamed = given.iter().filter(|(name, _)| name.is_none()).map(|(_, tensor)| tensor);
    let mut take = |name| named.get(name).copied().or_else(|| unnamed.next()).cloned();
    names
        .iter()
        .map(|name| take(name).ok_or_else(|| error!("input {name:?} is missing: give it with --input")))
        .collect()
}

/// Seeded inputs. `size_of` gives each open dimension its value.
pub fn random(ports: &[Port], size_of: impl Fn(&str) -> Option<i64>) -> Result<Vec<Given>> {
    let mut rng = SmallRng::seed_from_u64(0);
    let mut total = 0usize;
    let make = |port: &Port| {
        let extent = |size: &Size| match size {
            Size::Constant(extent) => Ok(*extent as usize),
            Size::Dimension(name) => Ok(size_of(name).unwrap_or(1) as usize),
            Size::Operation(_) => bail!("input {:?} has no plain shape: give it with --input", port.name),
        };
        let (dtype, shape) = (port.dtype, port.shape.iter().map(extent).collect::<Result<Vec<_>>>()?);
        let count = shape.iter().fold(1, |all: usize, &extent| all.saturating_mul(extent));
        total = total.saturating_add(count.saturating_mul(port.dtype.bytes()));
        ensure!(
            total <= MAX_MADE_UP_BYTES,
            "input {:?} is too large to make up, at {shape:?}: give it with --input",
            port.name
        );
        let tensor = Tensor::from_scalars(dtype, shape, (0..count).map(|_| random_element(dtype, &mut rng)))?;
        note(format_args!("input {:?} is random, {}", port.name, tensor.ty()));
        Ok((Some(port.name.clone()), tensor))
    };
    ports.iter().map(make).collect()
}

/// Wide integers are mostly indices or masks, for which 0 and 1 are valid.
fn random_element(dtype: DType, rng: &mut SmallRng) -> Scalar {
    match dtype {
        DType::I8 | DType::U8 | DType::I16 | DType::U16 => Scalar::from_bits(dtype, rng.random()),
        _ if dtype.is_float() => Scalar::from_f64(dtype, rng.random_range(-1.0..1.0)),
        _ => Scalar::from_i64(dtype, rng.random_range(0..2)),
    }
}
