//! Reads and writes a compiled folder's files, whose checksums show damage. They are no proof of who made it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Component, Path};

use crc32fast::Hasher;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Error, FORMAT_VERSION, MANIFEST_FILE, Manifest, OLDEST_FORMAT_VERSION, Result, WEIGHTS_FILE, ensure, error,
};

/// The field of the manifest that holds the checksum of the others.
const OWN_CHECKSUM: &str = "checksum";
/// A piece of this size is summed while the cache still holds it.
const PIECE_BYTES: usize = 128 << 10;

impl Manifest {
    /// Reads a folder's manifest, and refuses one that is damaged or in a newer format.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST_FILE);
        let text = read(&path).map_err(|cause| {
            error!(Folder: "{} is not a compiled folder: cannot read {MANIFEST_FILE}: {cause}", folder.display())
        })?;
        let manifest = Self::parse(&text).map_err(|fault| error!(Folder: "{} {fault}", path.display()))?;
        let mut fields: Value = serde_json::from_slice(&text).unwrap_or_default();
        let stated = fields.as_object_mut().and_then(|fields| fields.remove(OWN_CHECKSUM));
        if stated == Some(checksum_of_json(&fields).into()) { Ok(manifest) } else { Err(changed(&path)) }
    }

    /// What a manifest says, whether or not it was changed. An error continues a sentence about the file.
    pub fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u64,
        }
        let damaged = |cause: &dyn Display| error!(Folder: "is damaged, or is not from tosac: {cause}");
        let version = serde_json::from_slice::<Version>(text).map_err(|cause| damaged(&cause))?.format_version;
        ensure!((OLDEST_FORMAT_VERSION..=FORMAT_VERSION).contains(&version),
            Folder: "has format version {version}, but this release reads versions {OLDEST_FORMAT_VERSION} to \
                {FORMAT_VERSION}: use a newer tosac, or compile the model again");
        let manifest: Self = serde_json::from_slice(text).map_err(|cause| damaged(&cause))?;
        let sources = manifest.build.iter().flat_map(|build| build.sources.iter().chain(build.libraries.values()));
        if let Some(file) = manifest.files.iter().chain(sources).find(|file| !is_inside(file)) {
            return Err(damaged(&format_args!("{file:?} is outside its folder")));
        }
        Ok(manifest)
    }

    /// Lists and sums the files that `folder` holds and writes the manifest beside them, so it is called last.
    pub fn write(&mut self, folder: &Path) -> io::Result<()> {
        self.files = files_under(folder)?;
        self.files.retain(|file| file != MANIFEST_FILE);
        let sum = |file: &String| Ok((file.clone(), checksum(file, File::open(folder.join(file))?)?));
        self.checksums = self.files.iter().map(sum).collect::<io::Result<_>>()?;

        #[derive(serde::Serialize)]
        struct Summed<'a> {
            #[serde(flatten)]
            manifest: &'a Manifest,
            checksum: u32,
        }
        let summed = Summed { manifest: self, checksum: checksum_of_json(&serde_json::to_value(&*self)?) };
        fs::write(folder.join(MANIFEST_FILE), serde_json::to_string_pretty(&summed)? + "\n")
    }

    /// One of the folder's files. Refuses one that is missing or changed.
    pub fn read_file(&self, folder: &Path, file: &str) -> Result<Vec<u8>> {
        let bytes = read(&folder.join(file)).map_err(|cause| unreadable(folder, file, cause))?;
        self.check(folder, file, checksum(file, bytes.as_slice())).map(|()| bytes)
    }

    /// Opens the folder's weights, after one pass over them to refuse a file that is cut off or changed.
    pub fn open_weights(&self, folder: &Path) -> Result<File> {
        let mut file = self.weights_of_the_right_length(folder)?;
        self.check(folder, WEIGHTS_FILE, checksum(WEIGHTS_FILE, &file))?;
        file.rewind().map(|()| file).map_err(|cause| unreadable(folder, WEIGHTS_FILE, cause))
    }

    /// Reads the weights into memory, and checks them in the same pass. `allocate` is told their length.
    pub fn read_weights<T: AsMut<[u8]>>(&self, folder: &Path, allocate: impl FnOnce(usize) -> Result<T>) -> Result<T> {
        let (mut file, mut sum) = (self.weights_of_the_right_length(folder)?, Hasher::new());
        let mut weights = allocate(self.weights_bytes.try_into().map_err(|_| crate::size::overflow())?)?;
        for piece in weights.as_mut().chunks_mut(PIECE_BYTES) {
            file.read_exact(piece).map_err(|cause| unreadable(folder, WEIGHTS_FILE, cause))?;
            sum.update(piece);
        }
        self.check(folder, WEIGHTS_FILE, Ok(sum.finalize())).map(|()| weights)
    }

    fn weights_of_the_right_length(&self, folder: &Path) -> Result<File> {
        let (path, unreadable) = (folder.join(WEIGHTS_FILE), |cause| unreadable(folder, WEIGHTS_FILE, cause));
        let file = open(&path).map_err(unreadable)?;
        let (found, needed) = (file.metadata().map_err(unreadable)?.len(), self.weights_bytes);
        ensure!(found == needed, Folder: "{} has {found} bytes, but the model needs {needed}", path.display());
        Ok(file)
    }

    fn check(&self, folder: &Path, file: &str, sum: io::Result<u32>) -> Result<()> {
        let found = sum.map_err(|cause| unreadable(folder, file, cause))?;
        if self.checksums.get(file) == Some(&found) { Ok(()) } else { Err(changed(&folder.join(file))) }
    }
}

fn unreadable(folder: &Path, file: &str, cause: io::Error) -> Error {
    error!(Folder: "cannot read {}: {cause}", folder.join(file).display())
}

fn changed(path: &Path) -> Error {
    error!(Folder: "{} is damaged, or was changed after tosac wrote it: compile the model again", path.display())
}

fn is_inside(file: &str) -> bool {
    Path::new(file).components().all(|part| matches!(part, Component::Normal(_)))
}

/// Opening a named pipe would wait, and a device may never end.
fn open(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a file")) }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

/// CRC-32. In text, carriage returns do not count, because Git adds them on Windows.
fn checksum(file: &str, mut content: impl Read) -> io::Result<u32> {
    let is_text = ![".bin", ".spv", ".so", ".dll", ".dylib", ".wasm"].iter().any(|ending| file.ends_with(ending));
    let (mut sum, mut piece) = (Hasher::new(), vec![0; PIECE_BYTES]);
    loop {
        match content.read(&mut piece)? {
            0 => return Ok(sum.finalize()),
            length if is_text => piece[..length].split(|&byte| byte == b'\r').for_each(|line| sum.update(line)),
            length => sum.update(&piece[..length]),
        }
    }
}

/// It depends on neither the spacing nor the order of keys.
fn checksum_of_json(value: &Value) -> u32 {
    crc32fast::hash(canonical(value).as_bytes())
}

fn canonical(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().map(|(key, field)| format!("{key}:{}", canonical(field))).collect();
            fields.sort();
            format!("{{{}}}", fields.join(","))
        }
        // Parsers differ in the last bit of a float64.
        Value::Number(number) if number.is_f64() => (number.as_f64().unwrap_or_default() as f32).to_string(),
        _ => value.to_string(),
    }
}

/// The relative path of everything under a folder that is not a folder itself, sorted.
pub fn files_under(folder: &Path) -> io::Result<Vec<String>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?.iter().map(|inner| format!("{name}/{inner}")));
        } else {
            files.push(name);
        }
    }
    files.sort();
    Ok(files)
}
