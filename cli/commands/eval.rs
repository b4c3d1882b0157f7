//! `tosac eval`.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use tosac::{ImportOptions, Label, Labels, Model, Result, Tensor};
use tosac_middle::{Scalar, bail, ensure, error};

use super::inputs::Source;
use super::options::ModelOptions;
use super::ranking::best_first;
use super::samples::{Data, Samples};
use super::session::SessionOptions;
use super::terminal::{print, progress_bar, wrong_usage};

#[derive(clap::Args)]
pub struct Eval {
    /// An ONNX or TFLite file, or a compiled folder, with one input; its first output scores each class
    #[arg(value_name = "MODEL|DIR")]
    path: PathBuf,
    /// A tensor file whose first axis counts samples, or a folder with a folder of pictures for each class
    #[arg(long, value_name = "X", value_hint = clap::ValueHint::AnyPath)]
    data: OsString,
    /// A tensor file with each sample's class, as a number from 0 or a one-hot row; for a folder, the classes' names
    #[arg(long, value_name = "Y", value_hint = clap::ValueHint::FilePath)]
    labels: Option<OsString>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How many threads the C target or lavapipe uses [default: every core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    model: ModelOptions,
}

impl Eval {
    pub fn execute(self) -> Result<()> {
        if self.labels.is_none() && !Path::new(&self.data).is_dir() {
            wrong_usage("--labels is needed, unless --data is a folder");
        }
        let session = SessionOptions { input: Vec::new(), steps: false, threads: self.threads, model: self.model };
        let interface = session.interface(&self.path)?;
        let [input] = &interface.inputs[..] else { bail!("the model must have one input: fix others with --bind") };
        let samples = Samples::read(&self.data, input.clone(), session.model.pictures.options())?;
        session.model.check_picture_options(samples.are_pictures())?;
        let first = samples.batch_from(0)?;
        let mut model = open(&session, &self.path, &first)?;
        let labels = match &samples.data {
            Data::Array(_) => classes(&Source::read(&self.labels.unwrap_or_default())?.into_tensor()?, samples.count)?,
            Data::Files(files) => {
                let given = self.labels.map(|file| Labels::read(Path::new(&file))).transpose()?;
                let names = given.or_else(|| interface.labels(model.output_names().first()?));
                let classes = scores(&mut model, first)?.len() / samples.batch;
                folder_classes(files, &names.map(|names| names.for_classes(classes)).transpose()?.unwrap_or_default())?
            }
        };
        let ranks = rank_labels(&mut model, &samples, &labels)?;
        let samples = ranks.len();
        let [top1, top5] =
            [1, 5].map(|best| ranks.iter().filter(|rank| rank.place < best).count() as f64 / samples as f64);
        let ties = ranks.iter().filter(|rank| rank.ties_for_best).count();
        if self.json {
            return print(serde_json::json!({"top1": top1, "top5": top5, "samples": samples, "top1_ties": ties}));
        }
        let (top1, top5) = (100.0 * top1, 100.0 * top5);
        let note = if ties > 0 {
            format!("; in {ties} the label ties for the best score, and the first class wins")
        } else {
            String::new()
        };
        print(format_args!("top-1 {top1:.2}%, top-5 {top5:.2}%, over {samples} samples{note}"))
    }
}

/// Where a sample's label stands among the classes.
struct Rank {
    /// How many come before it.
    place: usize,
    /// Whether it has the best score, and another class has too.
    ties_for_best: bool,
}

fn open(session: &SessionOptions, path: &Path, example: &Tensor) -> Result<Model> {
    if path.is_dir() {
        return session.load_folder(path);
    }
    let (examples, options) = (vec![(None, example.clone())], session.model.import_options(path)?);
    session.prepare(tosac::import(path, &ImportOptions { examples, changing_examples: vec![0], ..options })?)
}

/// The class of each file, from the name of its folder: a label or, if it is none, a number.
fn folder_classes(files: &[PathBuf], labels: &[Label]) -> Result<Vec<usize>> {
    let mut classes = Vec::new();
    for files in files.chunk_by(|a, b| a.parent() == b.parent()) {
        let name = files[0].parent().and_then(Path::file_name).map(OsStr::to_string_lossy).unwrap_or_default();
        let named: Vec<usize> = (0..labels.len()).filter(|&class| labels[class].answers_to(&name)).collect();
        let class = match (&named[..], name.parse()) {
            (&[class], _) | ([], Ok(class)) => class,
            ([], _) => bail!("the folder {name:?} is not named for a class: list the classes' names with --labels"),
            _ => bail!("the folder {name:?} could be any of the classes {named:?}: name it by its number"),
        };
        classes.extend(files.iter().map(|_| class));
    }
    Ok(classes)
}

fn scores(model: &mut Model, batch: Tensor) -> Result<Vec<f64>> {
    model.reset()?;
    Ok(model.run(&[batch])?.iter().take(1).flat_map(Tensor::scalars).map(Scalar::to_f64).collect())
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

fn rank_labels(model: &mut Model, samples: &Samples, labels: &[usize]) -> Result<Vec<Rank>> {
    let (bar, mut ranks, mut right) = (progress_bar(labels.len()), Vec::new(), 0);
    for labels in labels.chunks(samples.batch) {
        let scores = scores(model, samples.batch_from(ranks.len())?);
        let scores = scores.map_err(|cause| cause.within(format_args!("sample {}", ranks.len())))?;
        let classes = scores.len() / samples.batch;
        ensure!(classes > 1, "the model's first output must have a score for each of two or more classes");
        for (&label, scores) in labels.iter().zip(scores.chunks(classes)) {
            ensure!(label < classes, "label {} is {label}, but the model has {classes} classes", ranks.len());
            ensure!(!scores.iter().any(|score| score.is_nan()), "a score of sample {} is NaN", ranks.len());
            let order = best_first(scores);
            let place = order.iter().take_while(|&&class| class != label).count();
            right += usize::from(place == 0);
            ranks.push(Rank { place, ties_for_best: order[..2].iter().all(|&class| scores[class] == scores[label]) });
        }
        bar.set_message(format!("top-1 {:.1}%", 100.0 * right as f64 / ranks.len() as f64));
        bar.set_position(ranks.len() as u64);
    }
    Ok(ranks)
}
