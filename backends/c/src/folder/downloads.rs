//! The weights as a browser downloads them: only those of one variant, with float16 wherever that is exact.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use half::f16;
use tosac_manifest::WEIGHTS_FILE;
use tosac_middle::program::{BufferId, MemoryPlan, Place, Program};

use super::variants::Variant;

/// A run's counts take 12 bytes, so fewer floats than these would save nothing. It divides the weights' alignment.
const PIECE_BYTES: usize = 32;

pub(super) struct Download {
    pub file: String,
    pub bytes: usize,
}

/// Gives one for each variant. The folder has its weights already.
pub(super) fn write(
    program: &Program,
    variants: &[Variant],
    plan: &MemoryPlan,
    folder: &Path,
) -> io::Result<Vec<Download>> {
    let weights = fs::read(folder.join(WEIGHTS_FILE))?;
    let download = |variant: &Variant| {
        let packed = pack(&weights, &needed_pieces(program, variant, plan));
        if packed.len() >= weights.len() / 10 * 9 {
            return Ok(Download { file: WEIGHTS_FILE.into(), bytes: weights.len() });
        }
        let file = format!("weights{}.packed.bin", variant.suffix);
        fs::write(folder.join(&file), &packed).map(|()| Download { file, bytes: packed.len() })
    };
    variants.iter().map(download).collect()
}

/// All but those of the constants that only other variants' kernels read.
fn needed_pieces(program: &Program, variant: &Variant, plan: &MemoryPlan) -> Vec<bool> {
    let (own, others): (Vec<_>, Vec<_>) =
        program.dispatches().partition(|dispatch| variant.kernels.contains(&dispatch.kernel.position()));
    let [own, others] = [own, others]
        .map(|all| -> HashSet<BufferId> { all.into_iter().flat_map(|one| one.arguments.clone()).collect() });
    let mut is_needed = vec![true; (plan.weights_bytes as usize).div_ceil(PIECE_BYTES)];
    for &buffer in others.difference(&own) {
        if let (Place::Weights(start), Some(bytes)) = (plan.place(buffer), program.buffer(buffer).bytes().as_usize()) {
            is_needed[start as usize / PIECE_BYTES..][..bytes / PIECE_BYTES].fill(false);
        }
    }
    is_needed
}

/// The parts of a run, in their order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Kind {
    Skipped,
    Bytes,
    Halves,
}

/// Runs of three counts: of bytes to skip, of bytes that follow, and of float16 that follow those.
fn pack(weights: &[u8], is_needed: &[bool]) -> Vec<u8> {
    let half = |word: &[u8; 4]| {
        Some(f16::from_f32(f32::from_le_bytes(*word)))
            .filter(|own| own.is_finite() && own.to_f32().to_le_bytes() == *word)
    };
    let (mut file, mut run, mut last) = (Vec::new(), 0, None);
    for (piece, is_needed) in weights.chunks(PIECE_BYTES).zip(is_needed) {
        let halves: Option<Vec<f16>> = piece.as_chunks().0.iter().map(half).collect();
        let (kind, count, stored) = match halves.filter(|_| piece.len() == PIECE_BYTES) {
            _ if !is_needed => (Kind::Skipped, piece.len(), Vec::new()),
            Some(halves) => (Kind::Halves, halves.len(), halves.into_iter().flat_map(f16::to_le_bytes).collect()),
            None => (Kind::Bytes, piece.len(), piece.to_vec()),
        };
        if last.replace(kind).is_none_or(|last| last > kind) {
            run = file.len();
            file.extend([0; 12]);
        }
        let total = &mut file[run..].as_chunks_mut::<4>().0[kind as usize];
        *total = (u32::from_le_bytes(*total) + count as u32).to_le_bytes();
        file.extend(stored);
    }
    file
}
