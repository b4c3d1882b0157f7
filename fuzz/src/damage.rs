//! Numbers at the edges, and damage that knows nothing of a file's structure.

use rand::Rng;
use rand::rngs::SmallRng;

pub fn pick<'a, T>(rng: &mut SmallRng, choices: &'a [T]) -> &'a T {
    &choices[rng.random_range(0..choices.len())]
}

/// A number to stand in the place of `old`.
pub fn number(rng: &mut SmallRng, old: i64) -> i64 {
    let sign = if rng.random_ratio(1, 4) { -1 } else { 1 };
    match rng.random_range(0..12) {
        0..=2 => rng.random_range(-2..=4),
        3 | 4 => old.wrapping_add(rng.random_range(-2..=2)),
        5 => rng.random_range(0..220),
        6 => old.wrapping_mul(sign << rng.random_range(0..16)),
        7 | 8 => sign * (1 << rng.random_range(4..33)) + rng.random_range(-1..=1),
        9 => (sign << rng.random_range(33..63)) + rng.random_range(-1..=1),
        10 => *pick(rng, &[i32::MAX.into(), i32::MIN.into(), i64::MAX, i64::MIN, i64::MIN + 1]),
        _ => float(rng),
    }
}

/// The bits of a float32.
pub fn float(rng: &mut SmallRng) -> i64 {
    let edges = [0.0, f32::NAN, f32::INFINITY, f32::MAX, f32::MIN_POSITIVE, 1e-45, 1.0];
    let size = if rng.random() { *pick(rng, &edges) } else { rng.random_range(-45f32..45.0).exp2() };
    (if rng.random_ratio(1, 4) { -size } else { size }).to_bits().into()
}

/// Changes one of the elements that the bytes may hold, most often an early one.
pub fn element(rng: &mut SmallRng, bytes: &mut [u8]) {
    let size = *pick(rng, &[1, 4, 4, 8, 8]);
    let count = bytes.len() / size;
    let among = if rng.random() { count.min(8) } else { count };
    if among > 0 {
        let element = &mut bytes[rng.random_range(0..among) * size..][..size];
        let new = if size == 4 && rng.random_ratio(1, 3) { float(rng) } else { number(rng, element[0].into()) };
        element.copy_from_slice(&new.to_le_bytes()[..size]);
    }
}

/// Flips a bit, changes a byte or a number, or cuts, drops or repeats a stretch.
pub fn bytes(rng: &mut SmallRng, bytes: &mut Vec<u8>) {
    if bytes.is_empty() {
        return;
    }
    // Weights fill the middle of a model, and its structure is at one end.
    let reach = if rng.random() { bytes.len() } else { bytes.len().min(1 << rng.random_range(6..15)) };
    let from_an_end = rng.random_range(0..reach);
    let at = if rng.random() { from_an_end } else { bytes.len() - 1 - from_an_end };
    let stretch = at..bytes.len().min(at + rng.random_range(1..64));
    match rng.random_range(0..16) {
        0..=5 => bytes[at] ^= 1 << rng.random_range(0..8),
        6..=9 => bytes[at] = rng.random(),
        10..=12 => element(rng, &mut bytes[at / 4 * 4..stretch.end]),
        13 => bytes.truncate(at),
        14 => drop(bytes.drain(stretch)),
        _ => drop(bytes.splice(at..at, bytes[stretch].to_vec())),
    }
}

/// In text, such as JSON or the header of a NumPy file, changes a number or puts one word in the place of another.
pub fn word(rng: &mut SmallRng, text: &mut Vec<u8>) {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut runs: Vec<Vec<u8>> = text.chunk_by(|a, b| is_in_word(a) == is_in_word(b)).map(Vec::from).collect();
    let words: Vec<usize> = (0..runs.len()).filter(|&run| is_in_word(&runs[run][0])).collect();
    if !words.is_empty() {
        let at = *pick(rng, &words);
        runs[at] = match String::from_utf8_lossy(&runs[at]).parse() {
            Ok(old) => number(rng, old).to_string().into(),
            Err(_) => runs[*pick(rng, &words)].clone(),
        };
        *text = runs.concat();
    }
}
