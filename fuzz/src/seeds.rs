//! The sound files that damaged ones are made from.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rand::Rng;
use rand::rngs::SmallRng;

use crate::damage::{self, pick};
use crate::format::Format;
use crate::mutate::mutate;
use crate::prune::prune;
use crate::tree::Message;

pub struct Seed {
    pub path: PathBuf,
    bytes: Vec<u8>,
    tree: Option<(Format, Message)>,
}

/// The files with one of the extensions, among `paths` and under them.
pub fn find(paths: &[PathBuf], extensions: &[&str]) -> io::Result<Vec<Seed>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(tosac_manifest::files_under(path)?.iter().map(|file| path.join(file)));
        } else {
            files.push(path.clone());
        }
    }
    files.retain(|file| file.extension().is_some_and(|own| extensions.iter().any(|&wanted| own == wanted)));
    files.iter().map(|file| Seed::read(file)).collect()
}

impl Seed {
    pub fn read(path: &Path) -> io::Result<Self> {
        let bytes = fs::read(path)?;
        let tree = Format::of(path).and_then(|format| Some((format, format.decode(&bytes)?)));
        Ok(Self { path: path.to_owned(), bytes, tree })
    }

    /// A damaged copy, perhaps with parts of `others`, and perhaps cut down to one output first.
    pub fn damaged(&self, rng: &mut SmallRng, others: &[Seed], may_prune: bool) -> Vec<u8> {
        let changes = *pick(rng, &[1, 1, 1, 1, 2, 2, 2, 3, 4, 8]);
        let keeps_structure = rng.random_ratio(if may_prune { 19 } else { 10 }, 20);
        let mut bytes = self.bytes.clone();
        if let Some(&(format, ref whole)) = self.tree.as_ref().filter(|_| keeps_structure) {
            let mut root = whole.clone();
            if may_prune && rng.random_ratio(49, 50) {
                prune(format, &mut root, rng);
            }
            if rng.random_ratio(3, 4) {
                format.forget_results(&mut root);
            }
            for _ in 0..changes {
                let donor = pick(rng, others).tree.as_ref().filter(|(other, _)| *other == format);
                let donor = donor.filter(|_| rng.random()).map_or(whole, |(_, donor)| donor);
                mutate(rng, format, &mut root, donor);
            }
            if rng.random_ratio(7, 8) {
                format.fit_constants(&mut root);
            }
            return format.encode(&root);
        }
        let is_text =
            self.path.extension().is_some_and(|extension| ["json", "npy", "txt"].iter().any(|&text| extension == text));
        let damage = if is_text && keeps_structure { damage::word } else { damage::bytes };
        (0..changes).for_each(|_| damage(rng, &mut bytes));
        bytes
    }
}
