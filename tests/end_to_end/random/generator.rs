//! Builds one model out of many seeded random pieces, so that it is compiled once.

use std::ops::RangeInclusive;

use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use tosac::{DType, Module, Tensor};
use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{Expr, Result, TensorType};

use crate::support::{check_targets, random};

/// `0..usual`, unless `TOSAC_SEEDS=FIRST..END` asks for a longer search.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("TOSAC_SEEDS") else { return 0..usual };
    let (first, end) = range.split_once("..").expect("TOSAC_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

pub struct Generator {
    pub b: Builder,
    pub rng: SmallRng,
    /// A value for each input that [`Self::given`] made.
    arguments: Vec<Tensor>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        println!("seed {seed}");
        Self::quiet(seed)
    }

    pub fn quiet(seed: u64) -> Self {
        Self { b: Builder::new(), rng: SmallRng::seed_from_u64(seed), arguments: Vec::new() }
    }

    pub fn number(&mut self, range: RangeInclusive<usize>) -> usize {
        self.rng.random_range(range)
    }

    pub fn numbers(&mut self, count: usize, range: RangeInclusive<usize>) -> Vec<usize> {
        (0..count).map(|_| self.number(range.clone())).collect()
    }

    pub fn coin(&mut self) -> bool {
        self.rng.random()
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    pub fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut perms: Vec<usize> = (0..rank).collect();
        perms.shuffle(&mut self.rng);
        perms
    }

    /// Below, at and above the widths of vectors and tiles.
    pub fn width(&mut self) -> usize {
        self.pick(&[1, 2, 3, 4, 7, 8, 13, 16, 17, 32, 37, 70])
    }

    /// A shape of rank 1 to 4 with one wide axis, and one of its axes.
    pub fn shape_and_axis(&mut self) -> (Vec<usize>, usize) {
        let rank = self.number(1..=4);
        let (mut shape, wide) = (self.numbers(rank, 1..=5), self.number(0..=rank - 1));
        shape[wide] = self.width();
        (shape, self.number(0..=rank - 1))
    }

    pub fn given(&mut self, tensor: Tensor) -> Value {
        self.arguments.push(tensor.clone());
        self.b.named_input(&format!("x{}", self.arguments.len()), tensor.ty())
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let tensor = random(dtype, shape, self.rng.random());
        self.given(tensor)
    }

    pub fn constant(&mut self, shape: &[usize]) -> Value {
        self.b.constant(random(DType::F32, shape, self.rng.random()))
    }

    /// Mostly a constant, which a backend may pack.
    pub fn weights(&mut self, shape: &[usize]) -> Value {
        if self.rng.random_ratio(3, 4) { self.constant(shape) } else { self.input(DType::F32, shape) }
    }

    pub fn open_input(&mut self, name: &str, shape: &[Expr]) -> Value {
        self.b.named_input(name, TensorType::new(DType::F32, shape.iter().copied()))
    }

    /// As it was written, so that the reference shares no pass with the targets.
    pub fn module(self, outputs: &[Value]) -> Module {
        let named = outputs.iter().enumerate().map(|(position, &output)| (format!("y{position}"), output));
        self.b.finish(named.collect()).unwrap()
    }

    /// Also prints it, which a test that fails shows.
    pub fn finish(self, outputs: &[Value]) -> Module {
        let module = self.module(outputs);
        println!("{module}");
        module
    }
}

/// Compares both targets with the interpreter on a model of `count` pieces. A piece is told its position.
pub fn check_pieces(count: usize, piece: impl Fn(&mut Generator, usize) -> Result<Value>) {
    for seed in seeds(1) {
        let mut generator = Generator::new(seed);
        let outputs: Vec<Value> = (0..count).map(|position| piece(&mut generator, position).unwrap()).collect();
        let arguments = std::mem::take(&mut generator.arguments);
        check_targets(&generator.finish(&outputs), &[arguments]);
    }
}
