//! The tensors of a call: read from files, put in the model's order, or made up.

use std::collections::HashMap;
use std::path::Path;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{DType, Result, Tensor};
use tosac_manifest::{Port, Size};
use tosac_middle::{Scalar, bail, ensure, error};

/// A tensor, and the name of its input if the user gave one.
pub type Given = (Option<String>, Tensor);

/// Made-up inputs larger than this mean a wrong shape, not a real call.
const MOST_RANDOM_ELEMENTS: usize = 1 << 30;

/// Reads `FILE` or `NAME=FILE`. Both names and paths may hold `=`, so the first reading that finds a file wins.
pub fn read(argument: &str) -> Result<Given> {
    let splits = || argument.match_indices('=').map(|(at, _)| (Some(&argument[..at]), &argument[at + 1..]));
    let found = [(None, argument)].into_iter().chain(splits()).find(|(_, file)| Path::new(file).exists());
    let (name, file) = found.or_else(|| splits().next()).unwrap_or((None, argument));
    Ok((name.map(Into::into), tosac::read_tensor(Path::new(file))?))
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
    let make = |port: &Port| {
        let extent = |size: &Size| match size {
            Size::Constant(extent) => Ok(*extent as usize),
            Size::Dimension(name) => Ok(size_of(name).unwrap_or(1) as usize),
            Size::Operation(_) => bail!("input {:?} has no plain shape: give it with --input", port.name),
        };
        let (dtype, shape) = (port.dtype.into(), port.shape.iter().map(extent).collect::<Result<Vec<_>>>()?);
        let count = shape.iter().fold(1, |all: usize, &extent| all.saturating_mul(extent));
        ensure!(count <= MOST_RANDOM_ELEMENTS, "input {:?} is too large to make up: {shape:?}", port.name);
        let tensor = Tensor::from_scalars(dtype, shape, (0..count).map(|_| random_element(dtype, &mut rng)))?;
        eprintln!("note: input {:?} is random, {}", port.name, tensor.ty());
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
