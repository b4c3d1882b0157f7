//! Gives tosac damaged files, each in a process of its own, and reports every end but success and refusal.

mod damage;
mod flatbuffer;
mod format;
mod mutate;
mod protobuf;
mod prune;
mod samples;
mod seeds;
mod target;
mod tree;
mod trial;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use clap::Parser;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::damage::pick;
use crate::seeds::Seed;
use crate::target::Target;
use crate::trial::{Limits, Outcome};

/// Gives tosac damaged files, and reports each crash, hang and runaway allocation.
#[derive(Parser)]
struct Options {
    #[arg(required_unless_present = "read_folder")]
    target: Option<Target>,
    /// The sound files to start from, or folders of them [default: the project's own]
    files: Vec<PathBuf>,
    /// The same seed, files and release give the same runs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Stop after so many runs
    #[arg(long)]
    runs: Option<u64>,
    /// Stop once the runs have taken so much processor time
    #[arg(long, required_unless_present_any = ["runs", "read_folder"])]
    seconds: Option<u64>,
    /// The program to test [default: the one of the same build]
    #[arg(long)]
    tosac: Option<PathBuf>,
    /// Gets a folder for each finding, with the file, the command and its messages
    #[arg(long, value_name = "DIR", default_value = "target/findings")]
    findings: PathBuf,
    #[command(flatten)]
    limits: Limits,
    /// Is one run of the target `readers`
    #[arg(long, hide = true)]
    read_folder: Option<PathBuf>,
}

/// How many findings with one description are saved.
const SAVED_OF_A_KIND: u64 = 10;

#[derive(Default)]
struct Tally {
    accepted: u64,
    refused: u64,
    findings: BTreeMap<String, u64>,
    /// The processor time of all runs, and of one.
    spent: Duration,
    longest: Duration,
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let options = Options::parse();
    if let Some(folder) = &options.read_folder {
        target::read_folder(folder)?;
    }
    let Some(target) = options.target else { return Ok(ExitCode::SUCCESS) };
    let start = Instant::now();
    let Tally { accepted, refused, findings, spent, longest } = options.fuzz(target)?;
    let found: u64 = findings.values().sum();
    println!(
        "{target:?}, seed {}: {} runs in {:.0?} ({spent:.0?} of processor time, {longest:.1?} for the longest): \
         {accepted} accepted, {refused} refused, {found} findings of {} kinds",
        options.seed,
        accepted + refused + found,
        start.elapsed(),
        findings.len()
    );
    findings.iter().for_each(|(description, count)| println!("{count:6} {description}"));
    Ok(if found == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Options {
    fn fuzz(&self, target: Target) -> io::Result<Tally> {
        let tosac = std::path::absolute(self.tosac.clone().unwrap_or(env::current_exe()?.with_file_name("../tosac")))?;
        let made_seeds = tempfile::tempdir()?;
        let groups = target.seeds(&self.files, &tosac, made_seeds.path())?;
        if groups.is_empty() {
            return Err(io::Error::other("there is no file to start from"));
        }
        let mut tally = Tally::default();
        for run in 0..self.runs.unwrap_or(u64::MAX) {
            if self.seconds.is_some_and(|seconds| tally.spent.as_secs() >= seconds) {
                break;
            }
            let rng = &mut SmallRng::seed_from_u64(self.seed.rotate_left(32) ^ run);
            let (scratch, group) = (tempfile::tempdir()?, pick(rng, &groups));
            let (folder, seed) = (scratch.path(), pick(rng, group));
            let file = place(seed, &seed.damaged(rng, group, target.prunes()), folder)?;
            let (mut command, before) = (target.command(rng, &tosac, &file)?, trial::processor_time());
            match trial::run(command.current_dir(folder), self.limits, &folder.join("messages.txt"))? {
                Outcome::Accepted => tally.accepted += 1,
                Outcome::Refused => tally.refused += 1,
                Outcome::Finding(description) => {
                    let kind = description.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                    let count = tally.findings.entry(description).or_default();
                    *count += 1;
                    if *count <= SAVED_OF_A_KIND {
                        let name = format!("{target:?}-{}-{run}", self.seed).to_lowercase();
                        save(folder, &command, &self.findings.join(kind).join(name))?;
                    }
                }
            }
            let spent = trial::processor_time() - before;
            (tally.spent, tally.longest) = (tally.spent + spent, tally.longest.max(spent));
        }
        Ok(tally)
    }
}

/// Puts a damaged copy in a folder, beside the files that it needs, and gives its name.
fn place(seed: &Seed, damaged: &[u8], folder: &Path) -> io::Result<String> {
    for companion in target::companions(&seed.path)? {
        fs::copy(&companion, folder.join(companion.file_name().unwrap_or_default()))?;
    }
    let name = seed.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    fs::write(folder.join(&name), damaged).map(|()| name)
}

fn save(run: &Path, command: &Command, finding: &Path) -> io::Result<()> {
    fs::create_dir_all(finding)?;
    for file in tosac_manifest::files_under(run)?.iter().filter(|file| !file.contains('/')) {
        fs::copy(run.join(file), finding.join(file))?;
    }
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
    fs::write(finding.join("command.txt"), words.collect::<Vec<_>>().join(" ") + "\n")
}
