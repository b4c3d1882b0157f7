//! A folder of files that are dear to build: private to the user, safe for parallel runs, and bounded in size.
//!
//! It lies in `TOSAC_CACHE_DIR`, or else in `tosac` under `XDG_CACHE_HOME` or `~/.cache`.

mod scratch;

use std::fs::{self, DirBuilder, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io};

pub use scratch::{Scratch, write_inside};
use tosac_manifest::{Error, Result, error, files_under};

const MOST_BYTES: u64 = 256 << 20;
/// Another process may be about to open an entry that was used this recently.
const IN_USE: Duration = Duration::from_secs(60);
/// A scratch folder of this age was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(24 * 60 * 60);
const SCRATCH_PREFIX: &str = ".tmp";
const HASH_DIGITS: usize = 32;

/// The entries of one kind. A key is a file name with a hash of at least 32 hexadecimal digits in it, or for a folder
/// only such a hash. Nothing else is ever removed, since the user chooses the place.
pub struct Cache {
    folder: PathBuf,
    most_bytes: u64,
}

impl Cache {
    pub fn open(kind: &str) -> Result<Self> {
        Self::under(&Self::root()?, kind)
    }

    /// The user's folder for all kinds.
    pub fn root() -> Result<PathBuf> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user_cache = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let root = variable("TOSAC_CACHE_DIR").or_else(|| Some(user_cache()?.join("tosac")));
        root.ok_or_else(|| error!(System: "there is no home folder for the cache: set TOSAC_CACHE_DIR"))
    }

    pub fn under(root: &Path, kind: &str) -> Result<Self> {
        Self::in_folder(&root.join(kind), MOST_BYTES)
    }

    fn in_folder(folder: &Path, most_bytes: u64) -> Result<Self> {
        let folder = make_private(folder).and_then(|()| folder.canonicalize()).map_err(unusable(folder))?;
        Ok(Self { folder, most_bytes })
    }

    pub fn with_room_for(self, most_bytes: u64) -> Self {
        Self { most_bytes, ..self }
    }

    /// For entries that are folders themselves, which their user moves into place and touches.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The entry's file, which stays for at least a minute.
    pub fn get(&self, key: &str) -> Option<PathBuf> {
        let path = self.folder.join(key);
        File::options().write(true).open(&path).ok()?.set_modified(SystemTime::now()).ok()?;
        Some(path)
    }

    /// Writes an entry in one step, so that no other process sees part of it.
    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<PathBuf> {
        let scratch = self.scratch()?;
        let (file, path) = (scratch.path().join(key), self.folder.join(key));
        let moved = fs::write(&file, bytes).and_then(|()| fs::rename(file, &path));
        moved.map_err(unusable(&self.folder))?;
        self.trim().map(|()| path)
    }

    /// As [`Self::put`], for content that its reader trusts. The file has a checksum after the content.
    pub fn put_checked(&self, key: &str, bytes: &[u8]) -> Result<PathBuf> {
        self.put(key, &[bytes, &crc32fast::hash(bytes).to_le_bytes()].concat())
    }

    /// The file and the content that [`Self::put_checked`] wrote. A damaged entry counts as absent.
    pub fn get_checked(&self, key: &str) -> Option<(PathBuf, Vec<u8>)> {
        let path = self.get(key)?;
        let mut bytes = fs::read(&path).ok()?;
        let (content, &sum) = bytes.split_last_chunk()?;
        let (length, is_whole) = (content.len(), crc32fast::hash(content) == u32::from_le_bytes(sum));
        bytes.truncate(length);
        // Four zeros would pass as the checksum of nothing.
        (is_whole && length > 0).then_some((path, bytes))
    }

    /// A folder in which to build an entry.
    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::new(SCRATCH_PREFIX, &self.folder).map_err(unusable(&self.folder))
    }

    /// Removes the entries that were used longest ago. Another process may be doing the same, so one that has
    /// vanished is no error.
    pub fn trim(&self) -> Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder).map_err(unusable(&self.folder))?.flatten() {
            let Ok(about) = entry.metadata() else { continue };
            let age = about.modified().map_err(unusable(&self.folder))?.elapsed().unwrap_or_default();
            let name = entry.file_name();
            let name = name.as_encoded_bytes();
            if about.is_file() && name.windows(HASH_DIGITS).any(|part| part.iter().all(u8::is_ascii_hexdigit)) {
                files.push((age, about.len(), entry.path()));
            } else if about.is_dir() && name.len() >= HASH_DIGITS && name.iter().all(u8::is_ascii_hexdigit) {
                let inner = files_under(&entry.path()).unwrap_or_default().into_iter();
                let bytes = inner.filter_map(|file| entry.path().join(file).metadata().ok()).map(|about| about.len());
                files.push((age, bytes.sum(), entry.path()));
            } else if age > ABANDONED && name.starts_with(SCRATCH_PREFIX.as_bytes()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        files.sort();
        let mut total = 0;
        for (age, bytes, path) in files {
            total += bytes;
            if total > self.most_bytes && age > IN_USE {
                let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            }
        }
        Ok(())
    }
}

fn unusable(folder: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| error!(System: "cannot keep builds in {}: {cause}; set TOSAC_CACHE_DIR to another folder", folder.display())
}

/// Entries are loaded as code, so nobody else may be able to put one there.
#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};

    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let (found, own_file) = (folder.metadata()?, tempfile::tempfile_in(folder)?.metadata()?);
    if found.uid() != own_file.uid() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("other users can write there"));
    }
    Ok(())
}

/// The folder inherits the access list of the user's profile.
#[cfg(not(unix))]
fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).create(folder)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use tempfile::TempDir;

    use super::*;

    fn age(path: &Path, by: Duration) {
        File::open(path).unwrap().set_modified(SystemTime::now() - by).unwrap();
    }

    #[test]
    fn what_was_used_longest_ago_goes_first() {
        let root = TempDir::new().unwrap();
        let cache = Cache::in_folder(root.path(), 30).unwrap();
        let [used, old, newer, newest] = ["1", "2", "3", "4"].map(|digit| digit.repeat(HASH_DIGITS));
        for (key, minutes) in [("notes.txt", 10), (&used, 9), (&old, 8), (&newer, 7)] {
            age(&cache.put(key, &[0; 10]).unwrap(), IN_USE * minutes);
        }
        let (abandoned, building) = (cache.scratch().unwrap(), cache.scratch().unwrap());
        age(abandoned.path(), ABANDONED * 2);
        cache.get(&used).unwrap();
        cache.put(&newest, &[0; 10]).unwrap();
        assert_eq!(["notes.txt", &used, &old, &newer].map(|key| cache.get(key).is_some()), [true, true, false, true]);
        assert!(!abandoned.path().exists() && building.path().exists());
    }

    #[test]
    fn a_folder_counts_with_all_that_it_holds() {
        let root = TempDir::new().unwrap();
        let folders = ["1".repeat(HASH_DIGITS), "2".repeat(HASH_DIGITS), format!("my {}", "3".repeat(HASH_DIGITS))];
        let folders = folders.map(|name| root.path().join(name));
        for (folder, minutes) in folders.iter().zip(2..) {
            fs::create_dir_all(folder.join("inner")).unwrap();
            fs::write(folder.join("inner/file"), [0; 20]).unwrap();
            age(folder, IN_USE * minutes);
        }
        Cache::in_folder(root.path(), 30).unwrap().trim().unwrap();
        assert_eq!(folders.map(|folder| folder.exists()), [true, false, true]);
    }

    #[test]
    fn parallel_writers_and_readers_see_whole_entries() {
        let root = TempDir::new().unwrap();
        std::thread::scope(|scope| {
            for byte in 0..4 {
                let cache = Cache::in_folder(root.path(), 0).unwrap();
                scope.spawn(move || {
                    for _ in 0..20 {
                        cache.put("key", &[byte; 1 << 16]).unwrap();
                        let found = fs::read(cache.get("key").unwrap()).unwrap();
                        assert!(found == [found[0]; 1 << 16]);
                    }
                });
            }
        });
    }

    #[test]
    fn a_damaged_entry_counts_as_absent() {
        let root = TempDir::new().unwrap();
        let cache = Cache::in_folder(root.path(), 0).unwrap();
        let path = cache.put_checked("key", b"content").unwrap();
        assert_eq!(cache.get_checked("key"), Some((path.clone(), b"content".into())));
        let whole = fs::read(&path).unwrap();
        for damaged in [&whole[..8], &[b"C", &whole[1..]].concat(), &[0; 11], &[0; 4], &[]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(cache.get_checked("key"), None, "{damaged:?}");
        }
    }

    #[test]
    fn only_its_owner_can_write_there() {
        let root = TempDir::new().unwrap();
        let folder = root.path().join("builds");
        Cache::in_folder(&folder, 0).unwrap();
        assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(Cache::in_folder(&folder, 0).is_err_and(|error| error.to_string().contains("other users")));
    }
}
