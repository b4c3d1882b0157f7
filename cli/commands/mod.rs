//! The commands.

// These macros panic on a closed pipe.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod bench;
mod compile;
mod devices;
mod eval;
mod help;
mod inputs;
mod inspect;
mod mismatch;
mod options;
mod picture_options;
mod profile;
mod quantizing;
mod ranking;
mod run;
mod samples;
mod session;
#[cfg(unix)]
mod signals;
mod summary;
mod terminal;
mod tract;
mod trial;
mod tune;
mod verify;

use std::ffi::OsString;
use std::num::NonZeroUsize;

use clap::FromArgMatches;
pub use terminal::{answer_in_json, with_progress};
use tosac::Result;

/// Passes recurse over nested regions and expressions. Only the pages that they touch are ever committed.
const STACK_BYTES: usize = 256 << 20;

/// Runs the command, and gives its exit status. It takes over the process, which must not have a second thread.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = Command::from_arguments(arguments);
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || command.execute());
    let outcome = match worker {
        Ok(worker) => worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(cause) => Err(tosac_middle::error!(System: "cannot start a thread: {cause}")),
    };
    outcome.inspect_err(terminal::print_error).is_err().into()
}

/// An ahead-of-time compiler from ONNX, TFLite and TOSA models to C and Vulkan.
#[derive(clap::Parser)]
#[command(name = "tosac", version, after_help = help::overview())]
enum Command {
    /// Describe a model or a compiled folder, and list all that keeps a model from compiling
    Inspect(inspect::Inspect),
    /// Write a model as a self-contained folder
    Compile(compile::Compile),
    /// Run a model or a compiled folder on given inputs
    Run(run::Run),
    /// Time whole calls, from host inputs to host outputs
    Bench(bench::Bench),
    /// Compare a target with an independent engine, or with stored outputs
    Verify(verify::Verify),
    /// Measure a classifier's accuracy on labelled data
    Eval(eval::Eval),
    /// Time a model's candidate schedules on a Vulkan device, and keep the fastest
    Tune(tune::Tune),
    /// List the processor and the Vulkan devices
    Devices(devices::Devices),
    /// Print a script that completes commands and options in a shell
    Completions(help::Completions),
}

impl Command {
    /// Ends the program after `--help` or `--version`, and on wrong usage. Call it before starting any thread.
    fn from_arguments(arguments: impl IntoIterator<Item = OsString>) -> Self {
        let matches = help::definition().try_get_matches_from(arguments).unwrap_or_else(|error| terminal::exit(error));
        let threads =
            matches.subcommand().and_then(|(_, options)| options.try_get_one::<NonZeroUsize>("threads").ok()?);
        if let Some(threads) = threads {
            // Vulkan has no way to ask for a number of threads, but lavapipe reads this.
            // SAFETY: the program has not started a second thread.
            unsafe { std::env::set_var("LP_NUM_THREADS", threads.to_string()) };
        }
        Self::from_arg_matches(&matches).unwrap_or_else(|error| terminal::exit(error))
    }

    fn execute(self) -> Result<()> {
        #[cfg(unix)]
        signals::watch()?;
        match self {
            Self::Inspect(command) => command.execute(),
            Self::Compile(command) => command.execute(),
            Self::Run(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Verify(command) => command.execute(),
            Self::Eval(command) => command.execute(),
            Self::Tune(command) => command.execute(),
            Self::Devices(command) => command.execute(),
            Self::Completions(command) => command.execute(),
        }
    }
}
