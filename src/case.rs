//! A model with stored inputs and outputs, in the layout of ONNX's own test data.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use tosac_middle::{ensure, error};

use crate::{Compiler, ImportOptions, Model, Result, Tensor, Tolerance, import, read_tensor, with_examples};

/// A folder with `model.{onnx,tflite,tosa}`, `test_data_set_N/{input,output}_K.pb`, and perhaps `data.json`.
#[derive(Clone, Debug)]
pub struct Case {
    pub model: PathBuf,
    pub data_sets: Vec<DataSet>,
    pub tolerance: Tolerance,
    /// Whether the first axis of every tensor counts successive calls.
    pub steps: bool,
}

#[derive(Clone, Debug)]
pub struct DataSet {
    pub name: String,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

#[derive(Default, Deserialize)]
struct Settings {
    #[serde(flatten)]
    tolerance: Tolerance,
    #[serde(default)]
    steps: bool,
}

impl Case {
    pub fn read(folder: &Path) -> Result<Self> {
        let model = ["model.onnx", "model.tflite", "model.tosa"]
            .map(|file| folder.join(file))
            .into_iter()
            .find(|file| file.exists());
        let model =
            model.ok_or_else(|| error!("{} has no model.onnx, model.tflite or model.tosa", folder.display()))?;
        let settings_file = folder.join("data.json");
        let Settings { tolerance, steps } = match fs::read(&settings_file) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Settings::default()),
            text => text.and_then(|text| Ok(serde_json::from_slice(&text)?)),
        }
        .map_err(|cause| error!("cannot read {}: {cause}", settings_file.display()))?;
        let data_sets =
            numbered(folder, "test_data_set", "").map(|set| DataSet::read(&set)).collect::<Result<Vec<_>>>()?;
        ensure!(!data_sets.is_empty(), "{} has no test_data_set_0", folder.display());
        Ok(Self { model, data_sets, tolerance, steps })
    }

    /// Compiles the model for each data set, and checks it. Returns the largest absolute difference.
    pub fn verify(&self, compiler: &Compiler, options: &ImportOptions) -> Result<f64> {
        let tolerance = self.tolerance.at_precision(compiler.precision);
        self.data_sets.iter().try_fold(0.0, |largest: f64, set| {
            let inputs: Vec<_> = set.inputs.iter().map(|input| (None, input.clone())).collect();
            let module = import(&self.model, &with_examples(options, &inputs, self.steps)?)?;
            Ok(largest.max(self.check_within(tolerance, &mut compiler.prepare(module)?, set)?))
        })
    }

    /// Runs one data set from a fresh state. Returns the largest absolute difference.
    pub fn check(&self, model: &mut Model, set: &DataSet) -> Result<f64> {
        self.check_within(self.tolerance, model, set)
    }

    fn check_within(&self, tolerance: Tolerance, model: &mut Model, set: &DataSet) -> Result<f64> {
        model.reset()?;
        let outputs = if self.steps { model.run_steps(&set.inputs) } else { model.run(&set.inputs) };
        outputs.and_then(|outputs| tolerance.compare(&outputs, &set.outputs)).map_err(|cause| cause.within(&set.name))
    }
}

impl DataSet {
    fn read(folder: &Path) -> Result<Self> {
        let tensors = |stem| numbered(folder, stem, ".pb").map(|file| read_tensor(&file)).collect::<Result<Vec<_>>>();
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, inputs: tensors("input")?, outputs: tensors("output")? })
    }
}

fn numbered(folder: &Path, stem: &str, ending: &str) -> impl Iterator<Item = PathBuf> {
    (0..).map(move |number| folder.join(format!("{stem}_{number}{ending}"))).take_while(|path| path.exists())
}
