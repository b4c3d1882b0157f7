//! `tosac eval`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tosac::{DType, ImportOptions, Model, Result, Tensor};
use tosac_manifest::{Port, Size};
use tosac_middle::{Scalar, bail, ensure, error};

use super::options::ModelOptions;
use super::session::{SessionOptions, input_ports};
use super::terminal::{print, progress_bar};

#[derive(clap::Args)]
pub struct Eval {
    /// An ONNX or TFLite file, or a compiled folder, with one input; its first output scores each class
    #[arg(value_name = "MODEL|DIR")]
    path: PathBuf,
    /// A .npy or .pb file whose first axis counts samples; floats are quantized for a quantized input
    #[arg(long, value_name = "X")]
    data: PathBuf,
    /// A .npy or .pb file with the class of each sample, as a number from 0 or as a one-hot row
    #[arg(long, value_name = "Y")]
    labels: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How many threads the C target uses [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    model: ModelOptions,
}

impl Eval {
    pub fn execute(self) -> Result<()> {
        let (data, labels) = (tosac::read_tensor(&self.data)?, tosac::read_tensor(&self.labels)?);
        ensure!(!data.shape().is_empty() && !data.is_empty(), "the data {} holds no samples", data.ty());
        let labels = classes(&labels, data.shape()[0])?;
        let session = SessionOptions { input: Vec::new(), steps: false, threads: self.threads, model: self.model };
        let (mut model, batches) = open(&session, &self.path, data)?;
        let ranks = rank_labels(&mut model, &batches, &labels)?;
        let samples = ranks.len();
        let [top1, top5] =
            [1, 5].map(|best| ranks.iter().filter(|rank| rank.above < best).count() as f64 / samples as f64);
        let ties = ranks.iter().filter(|rank| rank.above == 0 && rank.is_shared).count();
        if self.json {
            return print(serde_json::json!({"top1": top1, "top5": top5, "samples": samples, "top1_ties": ties}));
        }
        let (top1, top5) = (100.0 * top1, 100.0 * top5);
        let note =
            if ties > 0 { format!("; top-1 counts {ties} whose label ties with another class") } else { String::new() };
        print(format_args!("top-1 {top1:.2}%, top-5 {top5:.2}%, over {samples} samples{note}"))
    }
}

/// Where a sample's label stands among the classes.
struct Rank {
    /// How many have a higher score.
    above: usize,
    /// Whether another has the same score.
    is_shared: bool,
}

fn open(session: &SessionOptions, path: &Path, data: Tensor) -> Result<(Model, Batches)> {
    if path.is_dir() {
        let batches = Batches::new(data, session.read_folder(path)?.inputs)?;
        return Ok((session.load_folder(path)?, batches));
    }
    let options = session.model.import_options()?;
    let mut module = tosac::import(path, &options)?;
    let batches = Batches::new(data, input_ports(&module))?;
    if batches.port.shape.iter().any(|extent| fixed(extent).is_none()) {
        let examples = vec![(None, batches.starting_at(0)?)];
        module = tosac::import(path, &ImportOptions { examples, changing_examples: vec![0], ..options })?;
    }
    Ok((session.prepare(module)?, batches))
}

fn classes(labels: &Tensor, samples: usize) -> Result<Vec<usize>> {
    ensure!(
        labels.shape().first() == Some(&samples) && !labels.is_empty(),
        "the data has {samples} samples, but the labels are {}",
        labels.ty()
    );
    let numbers: Vec<f64> = labels.scalars().map(Scalar::to_f64).collect();
    let class = |(sample, row): (usize, &[f64])| {
        let class = match *row {
            [number] => (number >= 0.0 && number.fract() == 0.0).then_some(number as usize),
            _ if row.iter().filter(|&&number| number != 0.0).count() == 1 => {
                row.iter().position(|&number| number == 1.0)
            }
            _ => None,
        };
        class.ok_or_else(|| error!("label {sample} is neither a whole number from 0 nor a one-hot row"))
    };
    numbers.chunks(numbers.len() / samples).enumerate().map(class).collect()
}

fn rank_labels(model: &mut Model, batches: &Batches, labels: &[usize]) -> Result<Vec<Rank>> {
    let (bar, mut ranks, mut right) = (progress_bar(labels.len()), Vec::new(), 0);
    for labels in labels.chunks(batches.size) {
        model.reset()?;
        let outputs = model.run(&[batches.starting_at(ranks.len())?])?;
        let scores: Vec<f64> = outputs.iter().take(1).flat_map(Tensor::scalars).map(Scalar::to_f64).collect();
        let classes = scores.len() / batches.size;
        ensure!(classes > 1, "the model's first output must have a score for each of two or more classes");
        for (&label, scores) in labels.iter().zip(scores.chunks(classes)) {
            ensure!(label < classes, "label {} is {label}, but the model has {classes} classes", ranks.len());
            ensure!(!scores.iter().any(|score| score.is_nan()), "a score of sample {} is NaN", ranks.len());
            let above = scores.iter().filter(|&&score| score > scores[label]).count();
            right += usize::from(above == 0);
            ranks.push(Rank { above, is_shared: scores.iter().filter(|&&score| score == scores[label]).count() > 1 });
        }
        bar.set_message(format!("top-1 {:.1}%", 100.0 * right as f64 / ranks.len() as f64));
        bar.set_position(ranks.len() as u64);
    }
    Ok(ranks)
}

/// The samples, as the model's input takes them.
struct Batches {
    data: Tensor,
    port: Port,
    /// The samples in one call, and the shape that they have together.
    size: usize,
    shape: Vec<usize>,
}

fn fixed(extent: &Size) -> Option<usize> {
    if let Size::Constant(extent) = *extent { Some(extent as usize) } else { None }
}

impl Batches {
    fn new(data: Tensor, inputs: Vec<Port>) -> Result<Self> {
        let Ok([port]) = <[Port; 1]>::try_from(inputs) else {
            bail!("the model must have one input: fix others with --bind")
        };
        let dtype = DType::from(port.dtype);
        let converts = data.dtype().is_float() && (dtype.is_float() || port.quantization.is_some());
        ensure!(
            converts || data.dtype() == dtype,
            "the data is {}, but input {:?} takes {dtype}",
            data.dtype(),
            port.name
        );
        let is_batched = port.shape.len() == data.shape().len();
        let size = port.shape.first().and_then(fixed).filter(|_| is_batched).unwrap_or(1).max(1);
        let own = [&[size], &data.shape()[1..]].concat();
        let Some(shape) = port.shape.iter().map(fixed).collect::<Option<Vec<_>>>() else {
            return Ok(Self { shape: own[usize::from(!is_batched)..].into(), data, port, size });
        };
        let is_long = |extent: &&usize| **extent != 1;
        let fits = shape.iter().filter(is_long).eq(own.iter().filter(is_long));
        ensure!(fits, "a sample has the shape {:?}, but input {:?} takes {shape:?}", &own[1..], port.name);
        Ok(Self { data, port, size, shape })
    }

    /// The first samples fill up the last batch.
    fn starting_at(&self, sample: usize) -> Result<Tensor> {
        let (dtype, length) = (DType::from(self.port.dtype), self.data.len() / self.data.shape()[0]);
        let elements = (sample * length..(sample + self.size) * length).map(|at| self.data.at(at % self.data.len()));
        let convert = |element: Scalar| match self.port.quantization {
            _ if element.dtype() == dtype => element,
            Some(to) => Scalar::from_f64(
                dtype,
                f64::from((element.to_f64() as f32 / to.scale).round()) + f64::from(to.zero_point),
            ),
            None => Scalar::from_f64(dtype, element.to_f64()),
        };
        Tensor::from_scalars(dtype, self.shape.clone(), elements.map(convert))
    }
}
