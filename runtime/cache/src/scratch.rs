//! Temporary folders that a program can still remove when it is interrupted.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

static LIVE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn live() -> MutexGuard<'static, Vec<PathBuf>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes a file, and makes the folders on its way. `folder` itself is never made, so an abandoned one stays gone.
pub fn write_inside(folder: &Path, file: &Path, bytes: &[u8]) -> io::Result<()> {
    let parents: Vec<PathBuf> = file.ancestors().skip(1).map(|parent| folder.join(parent)).collect();
    parents.iter().rev().skip(1).filter(|parent| !parent.is_dir()).try_for_each(fs::create_dir)?;
    fs::write(folder.join(file), bytes)
}

/// A folder that is removed when this is dropped, or by [`Scratch::abandon_all`].
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(prefix: &str, parent: &Path) -> io::Result<Self> {
        let mut live = live();
        let path = tempfile::TempDir::with_prefix_in(prefix, parent)?.keep();
        live.push(path.clone());
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs steps that [`Self::abandon_all`] waits for, such as moving finished files into place.
    pub fn uninterrupted<T>(&self, steps: impl FnOnce() -> T) -> T {
        let _held = live();
        steps()
    }

    /// Removes every scratch folder, for a process that is about to end. Whoever still uses one waits for good.
    pub fn abandon_all() {
        const ATTEMPTS: usize = 10;
        let live = live();
        for path in live.iter() {
            // Another thread may still be adding files.
            (0..ATTEMPTS).find(|_| fs::remove_dir_all(path).is_ok());
        }
        std::mem::forget(live);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut live = live();
        let _ = fs::remove_dir_all(&self.0);
        live.retain(|path| *path != self.0);
    }
}
