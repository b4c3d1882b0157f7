//! Results on standard output; notes, errors and progress on standard error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tosac::Result;
use tosac_middle::bail;

/// Prints a line.
pub fn print(line: impl Display) -> Result<()> {
    print_bytes(as_line(line).as_bytes())
}

/// Text from a file may hold control characters, which a terminal would obey.
fn as_line(text: impl Display) -> String {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    escape(&text.to_string(), is_unsafe, |c| c.escape_default().to_string()) + "\n"
}

pub fn escape(text: &str, is_unsafe: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> String {
    text.chars().map(|c| if is_unsafe(c) { spell(c) } else { c.into() }).collect()
}

/// A reader that has gone, such as `head`, is no error.
pub fn print_bytes(bytes: &[u8]) -> Result<()> {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write the result: {cause}"),
        _ => Ok(()),
    }
}

/// Says something on standard error, once however often it comes up.
pub fn note(message: impl Display) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(message.to_string())) {
        print_aside("note", message);
    }
}

pub fn print_error(message: impl Display) {
    print_aside("error", message);
}

/// If standard error is closed, there is nowhere left to say so.
fn print_aside(kind: &str, message: impl Display) {
    let _ = write!(io::stderr(), "{kind}: {}", as_line(message));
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

/// Runs `work` under a spinner that shows one step.
pub fn during<T>(step: &str, work: impl FnOnce() -> T) -> T {
    with_progress(|progress| {
        progress(step);
        work()
    })
}

/// A bar that counts to `length`, and clears itself. Off a terminal, nothing is shown.
pub fn progress_bar(length: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg} ({eta} left)").expect("the template is valid");
    ProgressBar::new(length as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Ends the program as for any other wrong usage, with status 2.
pub fn wrong_usage(message: impl Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, as_line(message)).exit()
}
