//! Results on standard output, and progress on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tosac::Result;
use tosac_middle::bail;

/// Prints a line. A reader that has gone, such as `head`, is no error.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write the result: {cause}"),
        _ => Ok(()),
    }
}

/// Runs `work` under a spinner that shows the step it reports. Off a terminal, nothing is shown.
pub fn with_progress<T>(work: impl FnOnce(&dyn Fn(&str)) -> T) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    work(&|step| spinner.set_message(step.to_owned()))
}

/// A bar that counts to `length`, and clears itself. Off a terminal, nothing is shown.
pub fn progress_bar(length: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg} ({eta} left)").expect("the template is valid");
    ProgressBar::new(length as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Ends the program as for any other wrong usage, with status 2.
pub fn wrong_usage(message: impl Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}
