//! The `tosac` command.

// These macros panic on a closed pipe.
#![warn(clippy::print_stdout, clippy::print_stderr)]

mod commands;

use std::process::ExitCode;

/// Passes recurse over nested regions and expressions. Only the pages that they touch are ever committed.
const STACK_BYTES: usize = 256 << 20;

fn main() -> ExitCode {
    let command = commands::Command::from_arguments();
    let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || command.execute());
    let outcome = match worker {
        Ok(worker) => worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(cause) => Err(tosac_middle::error!(System: "cannot start a thread: {cause}")),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            commands::print_error(error);
            ExitCode::FAILURE
        }
    }
}
