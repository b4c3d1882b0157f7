//! Mapped files: a model or a tensor, and the external data beside it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use tosac_middle::limits::MAX_OVERLAP;
use tosac_middle::{Result, ensure, error};

pub fn map(path: &Path) -> Result<Bytes> {
    let unreadable = |cause| error!(System: "cannot read {}: {cause}", path.display());
    ensure!(path.metadata().map_err(unreadable)?.is_file(), "{} is not a file", path.display());
    let file = File::open(path).map_err(unreadable)?;
    // SAFETY: the map is only read, as plain bytes. As with any input of a compiler, the file must not be
    // rewritten while it is being compiled.
    let map = unsafe { memmap2::Mmap::map(&file) }.map_err(unreadable)?;
    Ok(Bytes::from_owner(map))
}

/// The data files of one model, each mapped once.
pub struct ExternalData {
    model: PathBuf,
    /// By real path, with the bytes that tensors have taken of each.
    maps: RefCell<HashMap<PathBuf, (Bytes, usize)>>,
}

impl ExternalData {
    pub fn beside(model: &Path) -> Self {
        Self { model: model.to_owned(), maps: RefCell::default() }
    }

    /// Without a length, all from the offset on.
    pub fn read(&self, location: &str, offset: usize, length: Option<usize>) -> Result<Bytes> {
        let mut maps = self.maps.borrow_mut();
        let (file, taken) = match maps.entry(self.locate(location)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let file = map(new.key())?;
                new.insert((file, 0))
            }
        };
        let length = length.unwrap_or(file.len().saturating_sub(offset));
        ensure!(
            offset <= file.len() && length <= file.len() - offset,
            "{location} is truncated: it has {} bytes, but {length} are needed from byte {offset}",
            file.len()
        );
        *taken += length;
        let room = file.len().max(1 << 20).saturating_mul(MAX_OVERLAP);
        ensure!(*taken <= room, "the tensors in {location} overlap, and take over {MAX_OVERLAP} times its size");
        Ok(file.slice(offset..offset + length))
    }

    /// A data file lies under the model's folder, under that of the file which the model is a link to, or among the
    /// blobs of the Hugging Face cache that holds the model.
    fn locate(&self, location: &str) -> Result<PathBuf> {
        let outside = || error!("its external data, {location}, is outside the model's folder");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let real = |path: &Path| {
            path.canonicalize().map_err(|cause| error!(System: "cannot read {}: {cause}", path.display()))
        };
        let folder = self.model.parent().filter(|folder| folder != &Path::new("")).unwrap_or(Path::new("."));
        let real_model = real(&self.model)?;
        let real_folder = real_model.parent().unwrap_or(folder);
        let named_in = [folder, real_folder].into_iter().find(|folder| folder.join(location).exists());
        let missing = || error!("its weights are in {location}, which is missing: download it into the model's folder");
        let (file, folder) = (real(&named_in.ok_or_else(missing)?.join(location))?, real(folder)?);
        let mut allowed = [real_folder.to_owned()].into_iter().chain(cached_blobs(&folder)).chain([folder]);
        if allowed.any(|allowed| file.starts_with(allowed)) { Ok(file) } else { Err(outside()) }
    }
}

/// The files in `CACHE/REPOSITORY/snapshots` are links into `CACHE/REPOSITORY/blobs`, and those may be links into
/// `CACHE/blobs`. No link in these names is followed, so a model cannot bring one that leads elsewhere.
fn cached_blobs(real_folder: &Path) -> Vec<PathBuf> {
    let repository = real_folder.ancestors().find(|folder| folder.ends_with("snapshots")).and_then(Path::parent);
    let shared = repository.and_then(Path::parent).map(|cache| cache.join("blobs"));
    let shared = shared.filter(|blobs| blobs.join(".huggingface-shared-blobs").is_file());
    repository.map(|repository| repository.join("blobs")).into_iter().chain(shared).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_cannot_overlap_without_end_under_any_name() {
        let folder = tempfile::tempdir().unwrap();
        for file in ["model.onnx", "weights"] {
            std::fs::write(folder.path().join(file), vec![0; 1 << 20]).unwrap();
        }
        let external = ExternalData::beside(&folder.path().join("model.onnx"));
        let read = |dots| external.read(&("./".repeat(dots) + "weights"), 0, None);
        assert_eq!((0..100).take_while(|&dots| read(dots).is_ok()).count(), MAX_OVERLAP);
    }
}
