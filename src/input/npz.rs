//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::io::{Cursor, Read};

use bytes::Bytes;
use tosac_middle::{bail, ensure, error};
use zip::ZipArchive;

use crate::{Result, Tensor, npy};

/// A small file can unpack to a thousand times its size. An array that is not compressed has no limit.
const MOST_UNPACKED_BYTES: u64 = 1 << 30;

/// Only the arrays that are asked for are unpacked.
pub struct Npz {
    archive: ZipArchive<Cursor<Bytes>>,
    file_bytes: u64,
}

impl Npz {
    pub fn new(file: Bytes) -> Result<Self> {
        let file_bytes = file.len() as u64;
        let archive = ZipArchive::new(Cursor::new(file)).map_err(|cause| error!("it is damaged: {cause}"))?;
        Ok(Self { archive, file_bytes })
    }

    /// In the order in which they were saved.
    pub fn names(&self) -> Vec<&str> {
        self.archive.file_names().filter_map(|name| name.strip_suffix(".npy")).collect()
    }

    pub fn array(&self, name: &str) -> Result<Tensor> {
        ensure!(self.names().contains(&name), "it has no array {name:?}; its arrays are {:?}", self.names());
        self.unpack(name).map_err(|cause| cause.within(format_args!("array {name:?}")))
    }

    pub fn only_array(&self) -> Result<Tensor> {
        match self.names()[..] {
            [name] => self.array(name),
            [] => bail!("it holds no array"),
            ref names => bail!("it holds the arrays {names:?}: choose one by adding :NAME to the file's name"),
        }
    }

    /// The array of an input's name, or else the only one.
    pub fn array_for(&self, input: &str) -> Result<Tensor> {
        if self.names().contains(&input) { self.array(input) } else { self.only_array() }
    }

    fn unpack(&self, name: &str) -> Result<Tensor> {
        let mut archive = self.archive.clone();
        let member = archive.by_name(&format!("{name}.npy")).map_err(|cause| error!("{cause}"))?;
        let size = member.size();
        ensure!(
            size <= MOST_UNPACKED_BYTES.max(self.file_bytes),
            "it unpacks to {size} bytes, over the limit of {MOST_UNPACKED_BYTES}: save it without compression"
        );
        // The checksum is compared only by a read that meets the end.
        npy::read(member.take(size + 1))
    }
}
