//! The samples of `eval` and of `--calibrate`, in batches as the model's input takes them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use tosac::{Extent, InputFile, InputSpec, PictureOptions, Result, Tensor};
use tosac_middle::{ensure, error};

use super::inputs::{Source, reported};

pub enum Data {
    /// The first axis counts samples.
    Array(Tensor),
    /// For `eval`, each is in a folder that is named for its class.
    Files(Vec<PathBuf>),
}

pub struct Samples {
    pub data: Data,
    pub count: usize,
    /// The samples in one call.
    pub batch: usize,
    shown: String,
    input: InputSpec,
    pictures: PictureOptions,
}

impl Samples {
    pub fn read(argument: &OsStr, input: InputSpec, pictures: PictureOptions) -> Result<Self> {
        let path = Path::new(argument);
        if !path.is_dir() {
            return Self::of_source(Source::read(argument)?, input, pictures);
        }
        let files = files_in_folders(path)?;
        ensure!(!files.is_empty(), "{} must hold a folder for each class, with its pictures inside", path.display());
        Self::new(Data::Files(files), path.display().to_string(), input, pictures)
    }

    /// The files of a folder, or of the folders in it if there are any.
    pub fn unlabelled(folder: &Path, input: InputSpec, pictures: PictureOptions) -> Result<Self> {
        let mut files = files_in_folders(folder)?;
        if files.is_empty() {
            files.extend(visible_entries(folder)?.into_iter().filter(|entry| entry.is_file()));
        }
        ensure!(!files.is_empty(), "the folder {} holds no samples", folder.display());
        Self::new(Data::Files(files), folder.display().to_string(), input, pictures)
    }

    pub fn of_source(source: Source, input: InputSpec, pictures: PictureOptions) -> Result<Self> {
        let (shown, is_raw) = (source.shown.clone(), matches!(source.file, InputFile::Raw(_)));
        let array = if is_raw { source.fit(&input, &pictures, true)? } else { source.into_tensor()? };
        Self::new(Data::Array(array), shown, input, pictures)
    }

    fn new(data: Data, shown: String, input: InputSpec, pictures: PictureOptions) -> Result<Self> {
        let extents = input.shape.as_deref().unwrap_or_default();
        let (count, is_batched) = match &data {
            Data::Files(files) => (files.len(), extents.len() > 3),
            Data::Array(array) => {
                ensure!(!array.shape().is_empty() && !array.is_empty(), "the data {} holds no samples", array.ty());
                (array.shape()[0], extents.len() == array.shape().len())
            }
        };
        let batch = extents.first().and_then(Extent::usual).filter(|_| is_batched).unwrap_or(1).max(1);
        Ok(Self { data, count, batch, shown, input, pictures })
    }

    pub fn are_pictures(&self) -> bool {
        match &self.data {
            Data::Array(array) => self.pictures.apply_to(array),
            Data::Files(_) => true,
        }
    }

    /// The first samples fill up the last batch.
    pub fn batch_from(&self, first: usize) -> Result<Tensor> {
        let samples = (first..first + self.batch).map(|sample| self.sample(sample % self.count));
        let samples = samples.map(|sample| Ok(vec![sample?])).collect::<Result<Vec<_>>>()?;
        let batch = tosac::stack_steps(&samples)?.remove(0);
        let shape = self.input.shape_like(&batch.shape()[1..]).filter(|_| self.batch == 1);
        let shape = shape.or_else(|| self.input.shape_like(batch.shape())).ok_or_else(|| {
            error!(
                "a sample has the shape {:?}, but input {:?} takes {}",
                &batch.shape()[1..],
                self.input.name,
                self.input
            )
        })?;
        batch.reshaped(shape)
    }

    /// What is done to the first sample is reported for all.
    fn sample(&self, number: usize) -> Result<Tensor> {
        let (shown, fitted) = match &self.data {
            Data::Array(array) => {
                let length = array.bytes().len() / self.count;
                let bytes = array.bytes().slice(number * length..(number + 1) * length);
                let sample = Tensor::from_bytes(array.dtype(), array.shape()[1..].into(), bytes)?;
                (format!("{}, sample {number}", self.shown), self.input.convert(&sample, &self.pictures))
            }
            Data::Files(files) => {
                let fitted = InputFile::read(&files[number])?.fit(&self.input, &self.pictures, false);
                (files[number].display().to_string(), fitted)
            }
        };
        match fitted {
            Ok(fitted) if number > 0 => Ok(fitted.tensor),
            _ => reported(&shown, &self.input, fitted),
        }
    }
}

fn files_in_folders(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for class in visible_entries(folder)?.iter().filter(|entry| entry.is_dir()) {
        files.extend(visible_entries(class)?);
    }
    Ok(files)
}

/// Sorted, and without what file managers leave behind.
fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<_> = entries.map_err(|cause| error!("cannot read {}: {cause}", folder.display()))?;
    names.retain(|name: &std::ffi::OsString| {
        !name.as_encoded_bytes().starts_with(b".")
            && !["Thumbs.db", "desktop.ini", "__MACOSX"].iter().any(|own| name == own)
    });
    names.sort();
    Ok(names.into_iter().map(|name| folder.join(name)).collect())
}
