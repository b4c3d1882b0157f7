//! What all instances of a folder share: its code and its weights.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use tosac_manifest::{Manifest, Port, Result, Source, Triple, ensure, error, processor};

use crate::build;
use crate::library::Library;
use crate::memory::Block;
use crate::toolchain::Progress;

/// A compiled folder in this process, from which any number of [`crate::Model`]s can be made.
pub struct Loaded {
    pub(crate) manifest: Manifest,
    pub(crate) library: Library,
    pub(crate) weights: Block,
    /// For each output, whether its shape is known before a call.
    pub(crate) has_known_shape: Vec<bool>,
}

impl Loaded {
    /// Takes the folder's own library for this system, or else builds one. A folder is a program: loading one runs its
    /// code with this process's rights.
    pub fn open(folder: &Path, progress: Progress) -> Result<Self> {
        let manifest = Manifest::read(folder)?;
        let build = build::build_of(folder, &manifest)?;
        ensure!(build.variants.iter().any(processor::runs),
            Device: "{} was compiled for {}, which this processor is not: compile the model here, or with --cpu portable",
            folder.display(),
            build.cpu);
        let weights = manifest.read_weights(folder, Block::new)?;
        let from_sources = || Library::open(&build::cached_library(folder, &manifest, progress)?, &manifest);
        let library = match Triple::native().ok().and_then(|triple| build.libraries.get(&triple.to_string())) {
            None => from_sources()?,
            Some(file) => {
                manifest.read_file(folder, file)?;
                // It may need a newer C library than this system has.
                Library::open(&fresh_spelling(folder, file), &manifest).or_else(|refusal| {
                    from_sources().map_err(|cause| error!(System: "{refusal}; and in building another: {cause}"))
                })?
            }
        };
        let from_data = manifest.dimensions.iter().filter(|own| own.source == Source::Data);
        let from_data: HashSet<&str> = from_data.map(|own| own.name.as_str()).collect();
        let is_known = |port: &Port| {
            let mut is_known = true;
            port.shape.iter().for_each(|size| size.visit_dimensions(&mut |name| is_known &= !from_data.contains(name)));
            is_known
        };
        Ok(Self { has_known_shape: manifest.outputs.iter().map(is_known).collect(), manifest, library, weights })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Whether a call depends on those before it, as it does with random numbers.
    pub fn has_state(&self) -> bool {
        self.library.state_bytes > 0 || !self.manifest.initial_sizes().is_empty()
    }
}

/// For a path that it has seen, the system's loader gives the library that it has, even if the folder has been compiled
/// again. So each load spells the path in its own way.
fn fresh_spelling(folder: &Path, file: &str) -> PathBuf {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    let digits = format!("{:b}", LOADS.fetch_add(1, Ordering::Relaxed));
    folder.join(digits.replace('0', "./").replace('1', ".//") + file)
}
