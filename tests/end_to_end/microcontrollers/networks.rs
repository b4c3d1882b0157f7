//! Small int8 networks with seeded weights.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tosac::{DType, Module};
use tosac_middle::tosa::{
    Bounded, Builder, Convolution, Destination, Multiplier, Padding, Pool, Quantized, RescaleRounding, ops,
};
use tosac_middle::{Expr, Result, TensorType};

use crate::support::random;

struct Network {
    b: Builder,
    rng: SmallRng,
    dtype: DType,
}

impl Network {
    fn build(seed: u64, input: TensorType, layers: impl FnOnce(&mut Self, Quantized) -> Result<Quantized>) -> Module {
        let mut network = Self { b: Builder::new(), rng: SmallRng::seed_from_u64(seed), dtype: input.dtype };
        let image = Quantized { value: network.b.named_input("image", input), zero_point: network.zero_point() };
        let result = layers(&mut network, image).unwrap();
        network.b.finish(vec![("result".into(), result.value)]).unwrap()
    }

    fn zero_point(&mut self) -> i32 {
        self.rng.random_range(-20..20) + if self.dtype == DType::U8 { 100 } else { 0 }
    }

    fn channels(&self, x: Quantized) -> usize {
        self.b.dim(x.value, 3).as_usize().unwrap()
    }

    fn requantize(&mut self, sums: Bounded, scales: &[f64]) -> Result<Quantized> {
        let (zero_point, scales) = (self.zero_point(), scales.iter().copied().map(Multiplier::of).collect::<Vec<_>>());
        let value =
            ops::rescale(&mut self.b, sums, &scales, RescaleRounding::Double, Destination::of(self.dtype, zero_point))?;
        Ok(Quantized { value, zero_point })
    }

    /// `filter` is the number of outputs, the window's size, the stride and the number of groups.
    fn convolve(&mut self, x: Quantized, filter: [usize; 4], padding: Padding) -> Result<Quantized> {
        let ([outputs, size, stride, groups], seed) = (filter, self.rng.random());
        let depth = self.channels(x) / groups;
        let weights = self.b.constant(random(DType::I8, &[outputs, size, size, depth], seed));
        let bias = self.b.constant(random(DType::I32, &[outputs], seed));
        let how = Convolution { padding, stride: vec![stride; 2], dilation: vec![1; 2], groups };
        let sums =
            ops::integer_convolution(&mut self.b, x, Quantized { value: weights, zero_point: 0 }, Some(bias), &how)?;
        // Results keep about the spread of their inputs, so few saturate.
        let spread = 60.0 * ((size * size * depth) as f64).sqrt();
        let scales: Vec<f64> = (0..outputs).map(|_| self.rng.random_range(0.8..1.2) / spread).collect();
        self.requantize(sums, &scales)
    }

    fn same(&mut self, x: Quantized, filter: [usize; 4]) -> Result<Quantized> {
        self.convolve(x, filter, Padding::SameUpper)
    }

    fn residual(&mut self, x: Quantized, inner_channels: usize) -> Result<Quantized> {
        let inner = self.same(x, [inner_channels, 3, 1, 1])?;
        let change = self.same(inner, [self.channels(x), 3, 1, 1])?;
        let (x, change) = (ops::centered(&mut self.b, x)?, ops::centered(&mut self.b, change)?);
        let value = self.b.add(x.value, change.value)?;
        self.requantize(Bounded { value, magnitude: x.magnitude + change.magnitude }, &[0.7])
    }

    fn pool(&mut self, x: Quantized, size: usize, stride: usize) -> Result<Quantized> {
        let (kernel, stride, dilation) = (vec![size; 2], vec![stride; 2], vec![1; 2]);
        let pool = Pool { kernel, padding: Padding::SameUpper, stride, dilation, ceil: false };
        Ok(Quantized { value: ops::max_pool(&mut self.b, x.value, &pool)?, ..x })
    }

    fn any_layer(&mut self, x: Quantized) -> Result<Quantized> {
        let (channels, outputs) = (self.channels(x), self.rng.random_range(2..13));
        let (size, stride) = (self.rng.random_range(1..4), if self.rng.random_ratio(1, 4) { 2 } else { 1 });
        let is_large = [1, 2].into_iter().all(|axis| self.b.dim(x.value, axis).estimate() > 3);
        match self.rng.random_range(0..8) {
            0 => self.residual(x, outputs),
            1 => self.pool(x, size, stride),
            2 => self.same(x, [channels, 3, stride, channels]),
            3 if channels % 2 == 0 => self.same(x, [outputs * 2, size, stride, 2]),
            4 => self.same(x, [outputs * 4, 1, 1, 1]),
            5 if is_large => self.convolve(x, [outputs, size, stride, 1], Padding::Valid),
            6 => Ok(Quantized { value: self.b.reverse(x.value, size)?, ..x }),
            _ => self.same(x, [outputs, size, stride, 1]),
        }
    }
}

pub fn any_network(seed: u64) -> Module {
    let mut rng = SmallRng::seed_from_u64(!seed);
    let shape = [1, rng.random_range(7..15), rng.random_range(5..11), rng.random_range(1..5)];
    let input = TensorType::new(if seed % 3 == 2 { DType::U8 } else { DType::I8 }, shape);
    Network::build(seed, input, |network, image| (0..5).try_fold(image, |x, _| network.any_layer(x)))
}

/// The elements of the widest tensor of [`classifier`].
pub const WIDEST_TENSOR: u64 = 16 * 16 * 48;
/// Those of [`classifier`], layer by layer.
pub const MULTIPLY_ADDS: u64 = 256 * (16 * 27 + 2 * 16 * 144 + 48 * 16) + 64 * 48 * 9 + 10 * 16 * 48;

/// A stem, a residual block, a wide layer, a depthwise one, a pool and a dense layer.
pub fn classifier() -> Module {
    Network::build(0, TensorType::new(DType::I8, [1, 32, 32, 3]), |network, image| {
        let x = network.same(image, [16, 3, 2, 1])?;
        let x = network.residual(x, 16)?;
        let x = network.same(x, [48, 1, 1, 1])?;
        let x = network.same(x, [48, 3, 2, 48])?;
        let x = network.pool(x, 2, 2)?;
        network.convolve(x, [10, 4, 1, 1], Padding::Valid)
    })
}

/// Two convolutions of an image of this height.
pub fn of_height(height: Expr) -> Module {
    Network::build(0, TensorType::new(DType::I8, [1.into(), height, height, 4.into()]), |network, image| {
        let x = network.same(image, [8, 1, 1, 1])?;
        network.same(x, [3, 3, 1, 1])
    })
}
