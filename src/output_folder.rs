//! Writes folders and files whole or not at all, and never over files that are not ours.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tosac_cache::Scratch;
use tosac_frontend::file;
use tosac_manifest::{MANIFEST_FILE, Manifest, WEIGHTS_FILE, files_under};
use tosac_middle::{bail, ensure, error};

use crate::{ErrorKind, Result};

pub fn temporary() -> Result<Scratch> {
    Scratch::new("tosac-", &std::env::temp_dir())
        .map_err(|cause| error!(System: "cannot make a temporary folder: {cause}"))
}

/// Writes one file. One that is there already is replaced only if `is_ours` knows its content.
pub fn write_file(path: &Path, bytes: &[u8], is_ours: impl Fn(&[u8]) -> bool) -> Result<()> {
    let name = path.file_name().ok_or_else(|| error!("{} is not the name of a file", path.display()))?;
    let folder = path.parent().unwrap_or(Path::new(""));
    publish_files(folder, &|_| Vec::from_iter(holds(path, &is_ours).then(|| name.into())), |scratch| {
        fs::write(scratch.join(name), bytes).map_err(|cause| error!(System: "{cause}"))?;
        Ok(vec![name.into()])
    })
}

pub fn holds(path: &Path, is_ours: impl Fn(&[u8]) -> bool) -> bool {
    file::map(path).is_ok_and(|bytes| is_ours(&bytes))
}

/// The files that an earlier compilation wrote, and that hold none of the user's work.
///
/// Anyone may have written the manifest, so its word is not enough: a file must have its checksum, or be of a kind
/// that only the compiler makes.
pub fn compiled_files(folder: &Path) -> Vec<PathBuf> {
    let text = file::map(&folder.join(MANIFEST_FILE)).unwrap_or_default();
    let Ok(manifest) = Manifest::parse(&text) else { return Vec::new() };
    let is_ours = |file: &&String| match file.as_str() {
        WEIGHTS_FILE => true,
        shader if shader.starts_with("shaders/kernel_") && shader.ends_with(".spv") => true,
        _ => manifest.read_file(folder, file).is_ok(),
    };
    manifest.files.iter().filter(is_ours).map(PathBuf::from).chain([MANIFEST_FILE.into()]).collect()
}

/// Lists the files of a folder that may be replaced, relative to it.
type Replaceable<'a> = &'a dyn Fn(&Path) -> Vec<PathBuf>;

/// Has `write` fill a scratch folder, and then moves the files into `folder`. Of what is there, only replaceable
/// files may be overwritten, and the rest of those are removed.
pub fn publish(folder: &Path, replaceable: Replaceable, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    publish_files(folder, replaceable, |scratch| {
        write(scratch)?;
        let files = files_under(scratch).map_err(|cause| error!(System: "{cause}"))?;
        Ok(files.into_iter().map(PathBuf::from).collect())
    })
}

fn publish_files(
    folder: &Path,
    replaceable: Replaceable,
    write: impl FnOnce(&Path) -> Result<Vec<PathBuf>>,
) -> Result<()> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let unwritable = |cause| error!(System: "cannot write to {}: {cause}", folder.display());
    // The nearest folder that exists is on the same file system, so that files can be renamed into place.
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    ensure!(existing.is_dir(), "{} is not a folder", existing.display());
    let scratch = Scratch::new(".tosac-", existing).map_err(unwritable)?;
    let [new, old] = ["new", "old"].map(|name| scratch.path().join(name));
    fs::create_dir(&new).and_then(|()| fs::create_dir(&old)).map_err(unwritable)?;
    // The scratch folder is gone by the time that anyone reads a message.
    let files = write(&new).map_err(|cause| match cause.kind() {
        ErrorKind::System => error!(System: "cannot write to {}: {}", folder.display(), cause.reason()),
        _ => cause,
    })?;

    let as_a_whole = || folder.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(&new, folder));
    if !folder.exists() && scratch.uninterrupted(as_a_whole).is_ok() {
        return Ok(());
    }
    fs::create_dir_all(folder).map_err(unwritable)?;
    // Two runs into one folder take turns, where the file system has locks.
    let _turn = File::open(folder).inspect(|folder| drop(folder.lock()));
    let earlier: BTreeSet<_> = replaceable(folder).into_iter().filter(|file| is_plain_file(folder, file)).collect();
    let mut added = files.iter().filter(|&file| !earlier.contains(file));
    if let Some(obstacle) = added.find_map(|file| obstacle(folder, file)) {
        bail!(
            "{} is in the way, and tosac did not write it or it was changed: move it, or write elsewhere",
            obstacle.display()
        );
    }
    // The manifest leaves first and comes last, so that not even a killed process leaves a mixture that loads.
    let is_manifest = |file: &Path| file == OsStr::new(MANIFEST_FILE);
    let leaving =
        earlier.iter().enumerate().map(|(at, file)| (!is_manifest(file), folder.join(file), old.join(at.to_string())));
    let coming = files.iter().map(|file| (is_manifest(file), new.join(file), folder.join(file)));
    let mut moves = [leaving.collect::<Vec<_>>(), coming.collect()];
    moves.iter_mut().for_each(|moves| moves.sort());
    let moves: Vec<_> = moves.into_iter().flatten().map(|(_, from, to)| (from, to)).collect();
    scratch.uninterrupted(|| move_all(&moves)).map_err(unwritable)
}

/// The folders on the way to a file, innermost first.
fn inner_folders(folder: &Path, file: &Path) -> impl Iterator<Item = PathBuf> {
    file.ancestors().skip(1).filter(|inner| !inner.as_os_str().is_empty()).map(|inner| folder.join(inner))
}

/// No link leads to it, and it is no link.
fn is_plain_file(folder: &Path, file: &Path) -> bool {
    folder.join(file).symlink_metadata().is_ok_and(|found| found.is_file())
        && !inner_folders(folder, file).any(|inner| inner.is_symlink())
}

/// Whatever has the file's place, or that of a folder on the way.
fn obstacle(folder: &Path, file: &Path) -> Option<PathBuf> {
    let is_no_folder = |inner: &PathBuf| inner.symlink_metadata().is_ok_and(|found| !found.is_dir());
    inner_folders(folder, file)
        .find(is_no_folder)
        .or(Some(folder.join(file)).filter(|path| path.symlink_metadata().is_ok()))
}

/// If one move fails, as on a full disk, those before it are undone.
fn move_all(moves: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    for (done, (from, to)) in moves.iter().enumerate() {
        if let Err(cause) = to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::rename(from, to)) {
            return moves[..done].iter().rev().try_for_each(|(from, to)| fs::rename(to, from)).and(Err(cause));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_that_fails_undoes_the_others() {
        let folder = tempfile::tempdir().unwrap();
        let [first, moved, missing] = ["first", "moved", "missing"].map(|name| folder.path().join(name));
        fs::write(&first, "").unwrap();
        assert!(move_all(&[(first.clone(), moved.clone()), (missing, first)]).is_err());
        assert_eq!(files_under(folder.path()).unwrap(), ["first"]);
    }
}
