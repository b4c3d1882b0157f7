//! Results on standard output; notes, errors and progress on standard error.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Once};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tosac::{Error, Result};
use tosac_middle::bail;

static ANSWERS_IN_JSON: AtomicBool = AtomicBool::new(false);

/// For a program that starts the command. Standard output then has nothing but a failure, as JSON.
pub fn answer_in_json() {
    ANSWERS_IN_JSON.store(true, Relaxed);
}

/// Prints a line.
pub fn print(line: impl Display) -> Result<()> {
    if ANSWERS_IN_JSON.load(Relaxed) {
        return Ok(());
    }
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

pub fn print_error(error: &Error) {
    if !ANSWERS_IN_JSON.load(Relaxed) {
        return print_aside("error", error);
    }
    let (kind, message) = (format!("{:?}", error.kind()), error.to_string());
    let answer =
        json!({"kind": kind, "message": message, "nodes": error.nodes(), "unbound_input": error.unbound_input()});
    let _ = print_bytes(answer.to_string().as_bytes());
}

/// If standard error is closed, there is nowhere left to say so.
fn print_aside(kind: &str, message: impl Display) {
    let _ = write!(io::stderr(), "{kind}: {}", as_line(message));
}

/// Runs `work` under a spinner that shows the step it reports, with a bar if that ends in a count such as `3/8`. Off a
/// terminal, nothing is shown.
pub fn with_progress<T>(work: impl FnOnce(&dyn Fn(&str)) -> T) -> T {
    let style = |template| ProgressStyle::with_template(template).expect("the template is valid");
    let (plain, counted) = (style("{spinner} {msg} ({elapsed})"), style("{spinner} {bar:24} {msg} ({elapsed})"));
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let start = Once::new();
    work(&|step| {
        if spinner.is_hidden() || spinner.message() == step {
            return;
        }
        let words = step.rsplit(' ').next().and_then(|last| last.split_once('/'));
        let count = words.and_then(|(done, all)| done.parse().ok().zip(all.parse().ok()));
        spinner.set_style(if count.is_some() { &counted } else { &plain }.clone());
        count.inspect(|&(done, all)| {
            spinner.update(|state| {
                state.set_len(all);
                state.set_pos(done);
            })
        });
        spinner.set_message(step.to_owned());
        start.call_once(|| spinner.enable_steady_tick(Duration::from_millis(100)));
    })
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
    exit(clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, as_line(message)))
}

pub fn exit(usage: clap::Error) -> ! {
    if !ANSWERS_IN_JSON.load(Relaxed) {
        usage.exit()
    }
    let text = usage.to_string();
    let message = text.trim_start_matches("error: ").split("\n\n").next().map(str::trim);
    let _ = print_bytes(json!({"kind": "Usage", "message": message}).to_string().as_bytes());
    std::process::exit(usage.exit_code())
}
