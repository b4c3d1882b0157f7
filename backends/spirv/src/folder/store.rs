//! The shaders and weights of a folder. What several variants have in common is stored once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use sha2::{Digest, Sha256};
use tosac_manifest::vulkan::{ALIGNMENT, SHADER_FOLDER, shader_file};
use tosac_manifest::{Place, WEIGHTS_FILE};
use tosac_middle::program::{MemoryPlan, Program, Role};

pub(super) struct Store<'a> {
    folder: &'a Path,
    shaders: HashMap<Vec<u32>, usize>,
    weights: BufWriter<File>,
    weights_bytes: u64,
    /// Where each content lies, by its digest. A lone variant does without, since digests take time.
    offsets: Option<HashMap<[u8; 32], u64>>,
}

impl<'a> Store<'a> {
    pub fn create(folder: &'a Path, shares_weights: bool) -> io::Result<Self> {
        fs::create_dir(folder.join(SHADER_FOLDER))?;
        let weights = BufWriter::new(File::create(folder.join(WEIGHTS_FILE))?);
        Ok(Self {
            folder,
            shaders: HashMap::new(),
            weights,
            weights_bytes: 0,
            offsets: shares_weights.then(HashMap::new),
        })
    }

    /// Returns the number of its file.
    pub fn add_shader(&mut self, words: &[u32]) -> io::Result<usize> {
        let next = self.shaders.len();
        let number = *self.shaders.entry(words.to_vec()).or_insert(next);
        if number == next {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            fs::write(self.folder.join(shader_file(number)), bytes)?;
        }
        Ok(number)
    }

    /// Writes a program's constants and initial states, and sets their places in `memory`.
    pub fn add_weights(&mut self, program: &Program, memory: &mut MemoryPlan) -> io::Result<()> {
        for (buffer, place) in program.buffers.iter().zip(&mut memory.places) {
            if let Role::Constant(weights) = &buffer.role {
                let bytes = buffer.bytes().as_constant().expect("a constant has a size") as usize;
                *place = Place::Weights(self.add(bytes, |out| weights.write_to(buffer.dtype, out))?);
            }
        }
        for (state, offset) in program.states.iter().zip(&mut memory.initial_states) {
            *offset = self.add(state.initial.bytes().len(), |out| out.write_all(state.initial.bytes()))?;
        }
        Ok(())
    }

    fn add(&mut self, bytes: usize, write: impl Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<u64> {
        let offset = self.weights_bytes;
        if let Some(offsets) = &mut self.offsets {
            let mut digest = Sha256::new();
            write(&mut digest)?;
            match offsets.entry(digest.finalize().into()) {
                Entry::Occupied(earlier) => return Ok(*earlier.get()),
                Entry::Vacant(entry) => entry.insert(offset),
            };
        }
        write(&mut self.weights)?;
        self.weights_bytes += (bytes as u64).next_multiple_of(ALIGNMENT);
        io::copy(&mut io::repeat(0).take(self.weights_bytes - offset - bytes as u64), &mut self.weights)?;
        Ok(offset)
    }

    /// Returns the length of the weights.
    pub fn finish(mut self) -> io::Result<u64> {
        self.weights.flush().map(|()| self.weights_bytes)
    }
}
