//! `tosac run`.

use std::path::PathBuf;

use tosac::{DType, Interface, Label, Labels, Result, TensorFormat};
use tosac_middle::bail;

use super::session::{SessionOptions, WithoutInputs};
use super::summary::Output;
use super::terminal::{note, print};

const USUAL_TOP: usize = 5;

#[derive(clap::Args)]
pub struct Run {
    /// An ONNX, TFLite or TOSA file, or a compiled folder
    #[arg(value_name = "MODEL|DIR")]
    path: PathBuf,
    /// The folder that gets output_0, output_1 and so on
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The format of those files
    #[arg(long, default_value = "npy")]
    format: TensorFormat,
    /// Show the best classes, with names from a text or JSON file [default: those in the model]
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// How many classes to show; without labels, this shows their numbers [default: 5]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    #[command(flatten)]
    session: SessionOptions,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let labels = self.labels.as_deref().map(Labels::read).transpose()?;
        let interface = self.session.interface(&self.path)?;
        let (mut model, inputs) = self.session.open(&self.path, WithoutInputs::Refuse)?;
        let tensors = self.session.run(&mut model, &inputs)?;
        let outputs: Vec<Output> = (model.output_names().iter().zip(&tensors))
            .map(|(name, tensor)| Output { name, tensor, quantization: interface.quantization.get(name).copied() })
            .collect();
        let labels = match &labels {
            Some(labels) => given_labels(labels, &outputs)?,
            None => outputs.iter().map(|output| packed_labels(&interface, output)).collect(),
        };
        if let Some(folder) = &self.output {
            tosac::write_outputs(folder, self.format, model.output_names(), &tensors)?;
        }
        let has_labels = labels.iter().any(|own| !own.is_empty());
        let lines = |(output, labels): (&Output, Vec<Label>)| {
            let is_ranked = if has_labels { !labels.is_empty() } else { self.top.is_some() };
            let classes = match chosen_among(&interface, output) {
                Some(names) => output.chosen_classes(names),
                None if is_ranked => output.top_classes(&labels, self.top.unwrap_or(USUAL_TOP)),
                None => Vec::new(),
            };
            [output.summary(), classes]
        };
        outputs.iter().zip(labels).flat_map(lines).flatten().try_for_each(print)
    }
}

/// The labels of each output: none for one that they do not fit, but they must fit some output.
fn given_labels(labels: &Labels, outputs: &[Output]) -> Result<Vec<Vec<Label>>> {
    let fitted: Vec<_> = outputs.iter().map(|output| labels.for_classes(output.classes())).collect();
    if let (Some(Err(cause)), true) = (fitted.first(), fitted.iter().all(Result::is_err)) {
        bail!("--labels fits no output: in {:?}, which is {}, {cause}", outputs[0].name, outputs[0].tensor.ty());
    }
    Ok(fitted.into_iter().map(Result::unwrap_or_default).collect())
}

/// The model's own labels, if the output holds positions among them, and not scores.
fn chosen_among<'a>(interface: &'a Interface, output: &Output) -> Option<&'a [String]> {
    let names = &interface.metadata.get(output.name)?.labels;
    (output.tensor.dtype() == DType::I64 && !names.is_empty()).then_some(names)
}

fn packed_labels(interface: &Interface, output: &Output) -> Vec<Label> {
    let Some(labels) = interface.labels(output.name).filter(|_| chosen_among(interface, output).is_none()) else {
        return Vec::new();
    };
    let unused = |cause: &_| note(format_args!("the model's own labels for {:?} are left out: {cause}", output.name));
    labels.for_classes(output.classes()).inspect_err(unused).unwrap_or_default()
}
