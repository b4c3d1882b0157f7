//! The weights file, which starts with a stamp that the driver knows, so that it can refuse another build's.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use crc32fast::Hasher;
use tosac_middle::program::{MemoryPlan, Place, Program};

const BUFFER_BYTES: usize = 1 << 18;

/// The file's length and CRC-32, without the stamp. So builds with equal weights can share one file.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp(pub u64);

/// Moves the weights up by one unit of alignment. A model without weights has no stamp, and so needs no file.
pub(super) fn make_room_for_stamp(mut plan: MemoryPlan) -> MemoryPlan {
    if plan.weights_bytes > 0 {
        let constants = plan.places.iter_mut().filter_map(|place| match place {
            Place::Weights(offset) => Some(offset),
            _ => None,
        });
        for offset in constants.chain(&mut plan.initial_states).chain([&mut plan.weights_bytes]) {
            *offset += plan.alignment;
        }
    }
    plan
}

/// `plan` has room for the stamp, which is summed as the weights pass, so they are packed only once.
pub(super) fn write(program: &Program, plan: &MemoryPlan, path: &Path) -> io::Result<Stamp> {
    let mut file = File::create(path)?;
    if plan.weights_bytes == 0 {
        return Ok(Stamp::default());
    }
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, Summing { file: &file, sum: Hasher::new() });
    out.write_all(&vec![0; plan.alignment as usize])?;
    plan.write_weights(program, &mut out)?;
    let stamp = plan.weights_bytes << 32 | u64::from(out.into_inner()?.sum.finalize());
    file.rewind()?;
    file.write_all(&stamp.to_le_bytes())?;
    Ok(Stamp(stamp))
}

struct Summing<'a> {
    file: &'a File,
    sum: Hasher,
}

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&written| self.sum.update(&bytes[..written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
