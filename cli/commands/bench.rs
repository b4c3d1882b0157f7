//! `tosac bench`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tosac::{Compiler, Model, Profile, Result, Tensor};
use tosac_manifest::TensorView;

use super::session::{SessionOptions, WithoutInputs};
use super::terminal::{during, print, with_progress, wrong_usage};

const FEWEST_CALLS: usize = 3;
/// Ends the timing of a tiny model before its samples fill the memory.
const MOST_CALLS: usize = 10_000_000;
const CACHE_LINE_BYTES: usize = 64;

#[derive(clap::Args)]
pub struct Bench {
    /// An ONNX, TFLite or TOSA file, or a compiled folder; without --input, its inputs are random
    #[arg(value_name = "MODEL|DIR")]
    path: PathBuf,
    /// How long to measure, after a warm-up of a tenth of that
    #[arg(long, value_name = "S", default_value = "2", value_parser = parse_seconds)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Time each kernel, and for a model file compare it with the machine's limits
    #[arg(long, conflicts_with = "steps")]
    profile: bool,
    /// Write the profile as an HTML page, with the fused graph, the kernels and the arena
    #[arg(long, value_name = "FILE", requires = "profile")]
    report: Option<PathBuf>,
    #[command(flatten)]
    session: SessionOptions,
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("it is not a number of seconds")
}

impl Bench {
    fn print_profile(&self) -> Result<()> {
        let profile = if self.path.is_dir() { self.profile_folder()? } else { self.profile_file()? };
        if self.json { print(serde_json::json!(profile)) } else { print(super::profile::table(&profile)) }
    }

    fn profile_folder(&self) -> Result<Profile> {
        if self.report.is_some() {
            wrong_usage(format_args!("--report needs a model file, whose graph it draws"));
        }
        let (mut model, inputs) = self.session.open(&self.path, WithoutInputs::MakeThemUp)?;
        let inputs: Vec<Tensor> = inputs.iter().map(aligned).collect::<Result<_>>()?;
        let views: Vec<TensorView> = inputs.iter().map(tosac::view).collect();
        during("profiling", || Profile::of_folder(&self.path, &mut model, &views, self.seconds))
    }

    fn profile_file(&self) -> Result<Profile> {
        let (module, inputs) = self.session.import(&self.path, WithoutInputs::MakeThemUp)?;
        let inputs: Vec<Tensor> = inputs.iter().map(aligned).collect::<Result<_>>()?;
        let views: Vec<TensorView> = inputs.iter().map(tosac::view).collect();
        with_progress(|progress| {
            let compiler = Compiler { progress, ..self.session.compiler()? };
            let profile = compiler.profile(module.clone(), &views, self.seconds)?;
            if let Some(file) = &self.report {
                compiler.report(module, &self.session.model.name_for(&self.path), Some(&profile))?.write(file)?;
            }
            Ok(profile)
        })
    }

    pub fn execute(self) -> Result<()> {
        if self.profile {
            return self.print_profile();
        }
        let (mut model, inputs) = self.session.open(&self.path, WithoutInputs::MakeThemUp)?;
        let steps = if self.session.steps { tosac::split_steps(&inputs)? } else { vec![inputs] };
        let steps: Vec<Vec<Tensor>> =
            steps.iter().map(|step| step.iter().map(aligned).collect()).collect::<Result<_>>()?;
        let calls: Vec<Vec<TensorView>> = steps.iter().map(|step| step.iter().map(tosac::view).collect()).collect();
        let mut times = during("timing", || {
            time_calls(&mut model, &calls, self.seconds / 10, 1)?;
            time_calls(&mut model, &calls, self.seconds, FEWEST_CALLS)
        })?;
        times.sort_unstable();
        let [min, median, p90] = [0, 50, 90].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3);
        let count = times.len();
        if self.json {
            return print(serde_json::json!({"median_ms": median, "min_ms": min, "p90_ms": p90, "calls": count}));
        }
        print(format_args!("median {median:.4} ms, least {min:.4} ms, 90th percentile {p90:.4} ms, over {count} calls"))
    }
}

/// A copy that starts on a cache line, as an application's buffer would. A file's tensor may start anywhere.
fn aligned(tensor: &Tensor) -> Result<Tensor> {
    let mut storage = Vec::<u8>::with_capacity(tensor.bytes().len() + CACHE_LINE_BYTES);
    let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES;
    storage.resize(start, 0);
    storage.extend_from_slice(tensor.bytes());
    Tensor::from_bytes(tensor.dtype(), tensor.shape().to_vec(), bytes::Bytes::from_owner(storage).slice(start..))
}

/// Makes the calls in turn, again and again. Each pass starts from a fresh state, so that a cache never fills up.
fn time_calls(
    model: &mut Model,
    calls: &[Vec<TensorView>],
    duration: Duration,
    fewest: usize,
) -> Result<Vec<Duration>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < fewest || (start.elapsed() < duration && times.len() < MOST_CALLS) {
        model.reset()?;
        for inputs in calls {
            let before = Instant::now();
            model.call(inputs)?;
            times.push(before.elapsed());
        }
    }
    Ok(times)
}
