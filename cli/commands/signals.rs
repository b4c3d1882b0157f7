//! Ends tidily when the program is told to stop.

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use tosac::Result;
use tosac_cache::Scratch;
use tosac_middle::error;

/// From here on, an interruption removes the scratch folders first, and a file that passes the user's limit on
/// size fails as on a full disk.
pub fn watch() -> Result<()> {
    let failed = |cause| error!("cannot watch for signals: {cause}");
    let watched = [SIGINT, SIGTERM, SIGHUP, SIGXFSZ].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = Signals::new(watched).map_err(failed)?;
    let watcher = std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            Scratch::abandon_all();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    watcher.map(drop).map_err(failed)
}

/// As `nohup` and a shell's background jobs ask.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and without a new action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
