//! Writes a folder whole or not at all, and never over files that are not ours.

use std::collections::BTreeSet;
use std::path::{Component, Path};
use std::{fs, io};

use tosac_manifest::{MANIFEST_FILE, files_under};
use tosac_middle::{ensure, error};

use crate::Result;

/// Has `write` fill a scratch folder, and then moves the files into `folder`. Of what is there, only the files
/// in `replaceable` may be overwritten, and the rest of those are removed.
pub fn publish(folder: &Path, replaceable: &[String], write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let unwritable = |cause| error!("cannot write to {}: {cause}", folder.display());
    // The nearest folder that exists is on the same file system, so that files can be renamed into place.
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    ensure!(existing.is_dir(), "{} is not a folder", existing.display());
    let scratch = tempfile::Builder::new().prefix(".tosac-").tempdir_in(existing).map_err(unwritable)?;
    write(scratch.path())?;

    let mut files = files_under(scratch.path()).map_err(unwritable)?;
    let is_inside = |file: &&String| Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
    let mut stale: BTreeSet<&String> = replaceable.iter().filter(is_inside).collect();
    for file in &files {
        let (target, may_replace) = (folder.join(file), stale.remove(file));
        let is_free = match target.symlink_metadata() {
            Ok(found) => may_replace && !found.is_dir(),
            Err(cause) => cause.kind() == io::ErrorKind::NotFound,
        };
        ensure!(is_free, "{} is in the way, and tosac did not write it: choose another folder", target.display());
    }
    files.sort_by_key(|file| file == MANIFEST_FILE);
    move_files(&files, scratch.path(), folder).map_err(unwritable)?;
    let mut stale = stale.into_iter().map(|file| folder.join(file)).filter(|file| file.is_file());
    stale.try_for_each(fs::remove_file).map_err(unwritable)
}

fn move_files(files: &[String], from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    files
        .iter()
        .filter_map(|file| Path::new(file).parent())
        .try_for_each(|inner| fs::create_dir_all(to.join(inner)))?;
    files.iter().try_for_each(|file| fs::rename(from.join(file), to.join(file)))
}
