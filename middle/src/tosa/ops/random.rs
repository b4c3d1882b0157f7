//! Random numbers. Each is a function of the seed, the call, the node, the passes of loops and its own position, so
//! every target draws the same, with any number of threads. `salt` is the seed that a node has of its own, or 0.

use std::f64::consts::TAU;

use super::{arg_max, entry, product};
use crate::tosa::{Binary, Builder, Unary, Value};
use crate::{DType, Expr, Result, ensure};

/// Threefry-2x32 with 20 rounds, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
/// It only adds, rotates and takes exclusive ors of 32-bit words, which every target can.
pub fn threefry(b: &mut Builder, key: [Value; 2], counter: [Value; 2]) -> Result<[Value; 2]> {
    const ROTATIONS: [[i32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    const PARITY: i32 = 0x1BD1_1BDA;
    // Without a sign, a shift needs no conversions, and all the rounds fit in one kernel.
    let key = [b.cast(key[0], DType::U32)?, b.cast(key[1], DType::U32)?];
    let counter = [b.cast(counter[0], DType::U32)?, b.cast(counter[1], DType::U32)?];
    let both = b.binary(Binary::BitwiseXor, key[0], key[1])?;
    let keys = [key[0], key[1], with(b, Binary::BitwiseXor, both, PARITY)?];
    let (mut x, mut y) = (b.add(counter[0], keys[0])?, b.add(counter[1], keys[1])?);
    for group in 1..=5 {
        for bits in ROTATIONS[(group - 1) % 2] {
            x = b.add(x, y)?;
            let up = with(b, Binary::LogicalLeftShift, y, bits)?;
            let down = with(b, Binary::LogicalRightShift, y, 32 - bits)?;
            let rotated = b.binary(Binary::BitwiseOr, up, down)?;
            y = b.binary(Binary::BitwiseXor, rotated, x)?;
        }
        let numbered = with(b, Binary::Add, keys[(group + 1) % 3], group as i32)?;
        (x, y) = (b.add(x, keys[group % 3])?, b.add(y, numbered)?);
    }
    Ok([b.cast(x, DType::I32)?, b.cast(y, DType::I32)?])
}

fn with(b: &mut Builder, op: Binary, x: Value, constant: i32) -> Result<Value> {
    b.binary_scalar(op, x, constant.into())
}

/// FNV-1a, which no release of Rust changes.
fn hash(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3))
}

/// Two vectors of `count` random words.
fn words(b: &mut Builder, count: Expr, salt: u64) -> Result<[Value; 2]> {
    let (state, name) = b.draw();
    let own = hash(salt.to_le_bytes().into_iter().chain(name.bytes()));
    let (low, high, calls) = (entry(b, state, 0, 0)?, entry(b, state, 0, 1)?, entry(b, state, 0, 2)?);
    let mut key =
        [with(b, Binary::BitwiseXor, low, own as i32)?, with(b, Binary::BitwiseXor, high, (own >> 32) as i32)?];
    for (depth, pass) in b.loop_counters().into_iter().enumerate() {
        // A first pass keeps the key, since a loop of one pass may be built as none.
        let (tag, is_first) = (b.scalar(-1 - depth as i32), with(b, Binary::Equal, pass, 0)?);
        let mixed = threefry(b, key, [tag, pass])?;
        key = [b.select(is_first, key[0], mixed[0])?, b.select(is_first, key[1], mixed[1])?];
    }
    let positions = b.iota(count)?;
    threefry(b, key, [positions, calls])
}

/// The first `bits` of a word, plus `offset`, over 2^bits. Float32 holds it exactly.
fn fraction(b: &mut Builder, word: Value, bits: i32, offset: f64) -> Result<Value> {
    let top = with(b, Binary::LogicalRightShift, word, 32 - bits)?;
    let whole = b.cast(top, DType::F32)?;
    let shifted = b.binary_scalar(Binary::Add, whole, offset)?;
    b.binary_scalar(Binary::Mul, shifted, 0.5f64.powi(bits))
}

/// Exponentially distributed, finite and positive.
fn exponential(b: &mut Builder, word: Value) -> Result<Value> {
    let uniform = fraction(b, word, 23, 0.5)?;
    let log = b.unary(Unary::Log, uniform)?;
    let negated = b.unary(Unary::Negate, log)?;
    // A GPU's logarithm may have the wrong sign next to 1.
    b.binary_scalar(Binary::Maximum, negated, 0.5f64.powi(24))
}

/// Float32, from 0 up to 1, which is never drawn.
pub fn random_uniform(b: &mut Builder, shape: &[Expr], salt: u64) -> Result<Value> {
    let [word, _] = words(b, product(shape), salt)?;
    let uniform = fraction(b, word, 24, 0.0)?;
    b.reshape(uniform, shape)
}

/// Float32, with a mean of 0 and a variance of 1, by Box and Muller's method.
pub fn random_normal(b: &mut Builder, shape: &[Expr], salt: u64) -> Result<Value> {
    let [first, second] = words(b, product(shape), salt)?;
    let half_square = exponential(b, first)?;
    let square = b.binary_scalar(Binary::Mul, half_square, 2.0)?;
    let (radius, turns) = (b.unary(Unary::Sqrt, square)?, fraction(b, second, 23, 0.5 - f64::from(1 << 22))?);
    let angle = b.binary_scalar(Binary::Mul, turns, TAU)?;
    let cosine = b.unary(Unary::Cos, angle)?;
    let normal = b.mul(radius, cosine)?;
    b.reshape(normal, shape)
}

/// Booleans, each true with its probability.
pub fn bernoulli(b: &mut Builder, probabilities: Value, salt: u64) -> Result<Value> {
    let uniform = random_uniform(b, &b.shape(probabilities), salt)?;
    let uniform = b.cast(uniform, b.dtype(probabilities))?;
    b.less(uniform, probabilities)
}

/// `[rows, samples]` classes as `i32`, drawn from the softmax of each row of `logits`, by Gumbel's method.
pub fn multinomial(b: &mut Builder, logits: Value, samples: Expr, salt: u64) -> Result<Value> {
    ensure!(b.rank(logits) == 2 && b.dtype(logits).is_float(), "it takes a matrix of floats, not {}", b.ty(logits));
    let shape = [b.dim(logits, 0), samples, b.dim(logits, 1)];
    let [word, _] = words(b, product(&shape), salt)?;
    let wait = exponential(b, word)?;
    let handicap = b.unary(Unary::Log, wait)?;
    let handicap = b.cast(handicap, b.dtype(logits))?;
    // Large logits would swallow the noise.
    let greatest = b.reduce(crate::scalar::ReduceOp::Max, logits, &[1], true)?;
    let centred = b.sub(logits, greatest)?;
    let (centred, handicap) = (b.unsqueeze(centred, 1)?, b.reshape(handicap, &shape)?);
    let scores = b.sub(centred, handicap)?;
    arg_max(b, scores, 2, false)
}
