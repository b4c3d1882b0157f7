//! Runs one command under limits, and judges how it ended.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::target::RUNNING;

#[derive(Clone, Copy, clap::Args)]
pub struct Limits {
    /// The processor time that one run may take
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    patience: u32,
    /// The address space that one run may take
    #[arg(long, value_name = "MEGABYTES", default_value_t = 4000)]
    memory: u64,
}

/// More than the limits let a small model write.
const LARGEST_FILE: u64 = 1 << 30;
/// A run that waits, and so takes no processor time, ends after this many times the patience.
const WAITING_FACTOR: u32 = 30;

/// Messages that come with status 1, but show a fault of the compiler's own.
const FAULTS: &[&str] = &["the IR is invalid", "File too large"];

pub enum Outcome {
    Accepted,
    Refused,
    /// Findings with the same description most likely have the same cause.
    Finding(String),
}

/// `log` gets the command's standard error.
pub fn run(command: &mut Command, mut limits: Limits, log: &Path) -> io::Result<Outcome> {
    // A sound model may compute for as long as it likes, so there is no point in waiting for one.
    let runs_the_model = command.get_args().next().is_some_and(|first| first == RUNNING);
    if runs_the_model {
        limits.patience = 1;
    }
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(log)?).env("RUST_BACKTRACE", "0");
    // SAFETY: between fork and exec, `impose` makes only system calls, and allocates nothing.
    let status = unsafe { command.pre_exec(move || limits.impose()) }.status()?;
    let errors = String::from_utf8_lossy(&fs::read(log)?).into_owned();
    let after = |start: &str| errors.split_once(start).and_then(|(_, rest)| rest.lines().next());
    let finding = match (status.code(), status.signal()) {
        _ if errors.contains(|c: char| c.is_control() && c != '\n' && c != '\t') => {
            "a control character in a message".into()
        }
        (Some(0), _) => return Ok(Outcome::Accepted),
        (Some(1), _) => match FAULTS.iter().find_map(|fault| Some((fault, after(fault)?))) {
            Some((fault, rest)) => format!("{fault}{}", rest.split(':').next().unwrap_or_default()),
            None => return Ok(Outcome::Refused),
        },
        (_, Some(libc::SIGXCPU | libc::SIGALRM)) if runs_the_model => return Ok(Outcome::Accepted),
        (_, Some(libc::SIGXCPU | libc::SIGALRM)) => "hang".into(),
        _ if errors.contains("memory allocation of") => "runaway allocation".into(),
        _ if errors.contains("overflowed its stack") => "stack overflow".into(),
        _ => after("panicked at ")
            .map_or(status.to_string(), |place| format!("panic at {}", place.trim_end_matches(':'))),
    };
    Ok(Outcome::Finding(finding))
}

impl Limits {
    fn impose(self) -> io::Result<()> {
        let limits = [
            (libc::RLIMIT_CPU, self.patience.into()),
            (libc::RLIMIT_AS, self.memory * 1_000_000),
            (libc::RLIMIT_FSIZE, LARGEST_FILE),
            (libc::RLIMIT_CORE, 0),
        ];
        for (resource, most) in limits {
            // The soft limit of time sends a signal that says why; the hard one would only kill.
            let limit = libc::rlimit { rlim_cur: most, rlim_max: most + u64::from(resource == libc::RLIMIT_CPU) };
            // SAFETY: the limit is a valid struct, which the call only reads.
            if unsafe { libc::setrlimit(resource, &limit) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        // SAFETY: the call takes no pointer.
        unsafe { libc::alarm(self.patience.saturating_mul(WAITING_FACTOR)) };
        Ok(())
    }
}

/// The processor time of all the commands that have ended.
pub fn processor_time() -> Duration {
    // SAFETY: zeros are a valid `rusage`, and the call only fills that in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let duration = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}
