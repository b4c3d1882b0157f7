//! Runs a model on tract, an engine that shares nothing with the compiler.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tosac_frontend::file::ExternalData;
use tosac_middle::{DType, Result, Tensor, error};
use tract_onnx::data_resolver::ModelDataResolver;
use tract_onnx::prelude::{self as tract, DatumType, TractResult};
use tract_onnx::prelude::{Framework, InferenceFact, InferenceModelExt, IntoRunnable, IntoTValue};
use tract_onnx::tract_hir::internal::{TractErrorContext, ensure};

const TYPES: &[(DType, DatumType)] = &[
    (DType::Bool, DatumType::Bool),
    (DType::I8, DatumType::I8),
    (DType::I16, DatumType::I16),
    (DType::I32, DatumType::I32),
    (DType::I64, DatumType::I64),
    (DType::U8, DatumType::U8),
    (DType::U16, DatumType::U16),
    (DType::U32, DatumType::U32),
    (DType::U64, DatumType::U64),
    (DType::F16, DatumType::F16),
    (DType::F32, DatumType::F32),
    (DType::F64, DatumType::F64),
];

/// The outputs that tract gives for all of a model's inputs, in the model's order.
/// With `names`, those values take the place of the outputs.
pub fn reference(path: &Path, inputs: &[Tensor], names: Option<&[&str]>) -> Result<Vec<Tensor>> {
    // On a thread of its own, a panic in tract is only a failure of the reference.
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("tract".into()).stack_size(64 << 20);
        thread.spawn_scoped(scope, || run(path, inputs, names)).ok()?.join().ok()
    });
    let outputs = outcome.ok_or_else(|| error!("tract stopped on this model"))?;
    outputs.map_err(|cause| error!("tract cannot run this model: {cause:#}"))
}

fn run(path: &Path, inputs: &[Tensor], names: Option<&[&str]>) -> TractResult<Vec<Tensor>> {
    let mut onnx = tract::onnx().with_ignore_output_shapes(true).with_ignore_value_info(true);
    onnx.provider = Arc::new(Beside(path.to_owned()));
    let mut model = onnx.model_for_path(path)?;
    ensure!(model.inputs.len() == inputs.len(), "it takes {} inputs, not {}", model.inputs.len(), inputs.len());
    let inputs = inputs.iter().map(to_tract).collect::<TractResult<tract::TVec<_>>>()?;
    for (position, input) in inputs.iter().enumerate() {
        model.set_input_fact(position, InferenceFact::dt_shape(input.datum_type(), input.shape()))?;
    }
    names.map_or(Ok(()), |names| model.select_outputs_by_name(names))?;
    let outputs = model.into_optimized()?.into_runnable()?.run(inputs)?;
    outputs.iter().map(|output| from_tract(output)).collect()
}

/// Holds tract to our own rules on where a model's external data may be.
struct Beside(PathBuf);

impl ModelDataResolver for Beside {
    fn read_bytes_from_path(
        &self,
        bytes: &mut Vec<u8>,
        path: &Path,
        offset: usize,
        length: Option<usize>,
    ) -> TractResult<()> {
        self.read_external(bytes, "", &path.to_string_lossy(), offset, length)
    }

    fn read_external(
        &self,
        bytes: &mut Vec<u8>,
        _: &str,
        location: &str,
        offset: usize,
        length: Option<usize>,
    ) -> TractResult<()> {
        bytes.extend_from_slice(&ExternalData::beside(&self.0).read(location, offset, length)?);
        Ok(())
    }
}

fn to_tract(tensor: &Tensor) -> TractResult<tract::TValue> {
    let (_, datum) = TYPES
        .iter()
        .find(|(dtype, _)| *dtype == tensor.dtype())
        .with_context(|| format!("it has no {}", tensor.dtype()))?;
    // SAFETY: the type is plain data, and a `Tensor` has as many values of it as its shape needs, each boolean 0 or 1.
    Ok(unsafe { tract::Tensor::from_raw_dt(*datum, tensor.shape(), tensor.bytes()) }?.into_tvalue())
}

fn from_tract(tensor: &tract::Tensor) -> TractResult<Tensor> {
    let datum = match tensor.datum_type() {
        DatumType::TDim => DatumType::I64,
        datum => datum.unquantized(),
    };
    let (dtype, _) = TYPES.iter().find(|(_, known)| *known == datum).context("an output is not numeric")?;
    let tensor = if tensor.datum_type() == DatumType::TDim { &*tensor.cast_to::<i64>()? } else { tensor };
    Ok(Tensor::from_bytes(*dtype, tensor.shape().to_vec(), tensor.as_bytes().to_vec())?)
}
