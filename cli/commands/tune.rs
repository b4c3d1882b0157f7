//! `tosac tune`, and the tunings that the other commands use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tosac::{Compiler, Contest, Module, Result, Target, Tensor, Tuning};
use tosac_middle::ensure;

use super::options::TargetName;
use super::session::{SessionOptions, WithoutInputs};
use super::terminal::{note, print, progress_bar, wrong_usage};

const NO_TUNING: &str = "none";

#[derive(clap::Args)]
pub struct Tune {
    /// An ONNX, TFLite or TOSA file; without --input, its inputs are random
    model: PathBuf,
    /// Add the winners to this file, which --tuning takes [default: for a GPU, keep them in the cache]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How long each round of candidates is timed
    #[arg(long, value_name = "S", default_value = "0.5", value_parser = super::bench::parse_seconds)]
    seconds: Duration,
    /// Print each candidate's seconds in JSON, in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    session: SessionOptions,
}

impl Tune {
    pub fn execute(mut self) -> Result<()> {
        let options = &mut self.session.model;
        options.target.get_or_insert(if options.cpu.is_some() { TargetName::C } else { TargetName::Vulkan });
        if !options.tuning.is_empty() || self.session.steps || self.model.is_dir() {
            wrong_usage("tune takes a model file, and neither --tuning nor --steps");
        }
        options.quantizing.refuse_for("tune");
        options.tuning.push(NO_TUNING.into());
        let compiler = self.session.compiler()?;
        let mut tuning = self.earlier_tuning(&compiler)?;
        let contests = self.contests(&compiler)?;
        let no_choice = format!("{} leaves no choice of schedules on {}", self.model.display(), tuning.name);
        tuning.winners.extend(contests.iter().map(|own| (own.problem.clone(), own.winner.clone())));
        let file = match self.output {
            Some(file) => tuning.write(&file).map(|()| file)?,
            None if contests.is_empty() && !self.json => return print(no_choice),
            None => tuning.save()?,
        };
        for contest in &contests {
            for (candidate, cause) in &contest.rejected {
                note(format_args!("{candidate} is left out for {}: {cause}", contest.problem));
            }
        }
        if self.json {
            let timings: BTreeMap<_, _> = contests.iter().map(|own| (&own.problem, &own.timings)).collect();
            return print(serde_json::to_string_pretty(&timings).expect("timings are plain data"));
        }
        print(if contests.is_empty() { no_choice } else { table(&contests) })?;
        print(format_args!("{}: {} problems, tuned for {}", file.display(), tuning.winners.len(), tuning.name))
    }

    /// What the winners are added to. A file that cannot take them is refused before any time is spent.
    fn earlier_tuning(&self, compiler: &Compiler) -> Result<Tuning> {
        let fresh = match (&compiler.target, &compiler.vulkan.other_gpus[..]) {
            (Target::C(_), _) if self.output.is_none() => wrong_usage("a processor's tuning needs a file: give -o"),
            (Target::C(cpu), _) if cpu.fallbacks.is_empty() => Tuning::for_cpu(cpu),
            (Target::Vulkan(gpu), []) => {
                let device = tosac_vulkan::choose_device(compiler.vulkan.device.as_deref())?;
                let fresh = Tuning::new(&device, gpu);
                if self.output.is_none() {
                    if *gpu != device.gpu {
                        wrong_usage("only a tuning for --gpu native is found again, so give this one a file with -o");
                    }
                    return Ok(Tuning::saved(&device).map_or(fresh, |(saved, _)| saved));
                }
                fresh
            }
            _ => wrong_usage("tune takes the target c with one --cpu, or vulkan with one --gpu"),
        };
        let Some(file) = self.output.as_ref().filter(|file| file.exists()) else { return Ok(fresh) };
        let tuning = Tuning::read(file)?;
        let is_alike = tuning.machine == fresh.machine && tuning.identity == fresh.identity;
        ensure!(is_alike, "{} is for another device, driver, --cpu or --gpu: choose another file", file.display());
        Ok(tuning)
    }

    /// `run` fixes a model's sizes and `compile` leaves them open, which makes other problems. Both are tuned.
    fn contests(&self, compiler: &Compiler) -> Result<Vec<Contest>> {
        let (fixed, inputs) = self.session.import(&self.model, WithoutInputs::MakeThemUp)?;
        let mut contests = self.tune(compiler, &fixed, &inputs)?;
        // A model that `compile` refuses has no use for more.
        let open = tosac::import(&self.model, &self.session.model.import_options(&self.model)?).ok();
        let open = open.filter(|open| open.input_names == fixed.input_names && has_open_sizes(open));
        if let Some(open) = open.filter(|open| compiler.program(open.clone()).is_ok()) {
            let mut more = self.tune(compiler, &open, &inputs)?;
            more.retain(|new| contests.iter().all(|old| old.problem != new.problem));
            contests.extend(more);
        }
        Ok(contests)
    }

    fn tune(&self, compiler: &Compiler, module: &Module, inputs: &[Tensor]) -> Result<Vec<Contest>> {
        let bar = progress_bar(1).with_message("rounds of candidates");
        compiler.tune(module, inputs, self.seconds, &|done, rounds| {
            bar.set_length(rounds as u64);
            bar.set_position(done as u64);
        })
    }
}

fn has_open_sizes(module: &Module) -> bool {
    let mut extents = module.graph.inputs.iter().flat_map(|&input| &module.graph.ty(input).shape);
    extents.any(|extent| extent.as_constant().is_none())
}

fn table(contests: &[Contest]) -> String {
    let row = |Contest { problem, winner, default_seconds, seconds, .. }: &Contest| {
        format!("\n{:11.4} {:10.4}  {problem}: {winner}", default_seconds * 1e3, seconds * 1e3)
    };
    "default, ms  tuned, ms  problem: schedule".to_owned() + &contests.iter().map(row).collect::<String>()
}

/// Gives a compiler the tunings in `files`, or else the one that was kept for its native device, and says so.
pub fn apply(compiler: &mut Compiler, files: &[PathBuf]) -> Result<()> {
    let read = |file: &PathBuf| Ok((Tuning::read(file)?, file.clone()));
    let tunings = match files {
        [] => Vec::from_iter(compiler.vulkan.native.as_ref().and_then(Tuning::saved)),
        [file] if file == Path::new(NO_TUNING) => Vec::new(),
        _ => files.iter().map(read).collect::<Result<_>>()?,
    };
    for (tuning, file) in tunings {
        let (file, name, target) = (file.display(), &tuning.name, tuning.target());
        let (kind, option) = if matches!(target, Target::C(_)) { ("processor", "--cpu") } else { ("GPU", "--gpu") };
        ensure!(target.name() == compiler.target.name(), "{file} was tuned for --target {}", target.name());
        let applies = compiler.add_winners(&target, tuning.winners)?;
        ensure!(applies, "{file} was tuned for a {kind} that {option} does not name: add the file to {option}");
        note(format_args!("using the tuning for {name} in {file}; --tuning {NO_TUNING} does without"));
    }
    Ok(())
}
