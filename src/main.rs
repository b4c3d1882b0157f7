//! The `tosac` command.

mod cli;

use std::process::ExitCode;

use clap::Parser;

/// Passes recurse over nested regions and expressions. Only the pages that they touch are ever committed.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    let command = cli::Command::parse();
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || command.execute());
    let outcome = match worker {
        Ok(worker) => worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(cause) => Err(tosac::Error(format!("cannot start a thread: {cause}"))),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
