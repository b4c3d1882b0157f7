//! Random image networks that are large enough for row chains, Winograd and the GPUs' tiles.

use tosac::{DType, Module, Target, Tensor};
use tosac_middle::tosa::{Binary, Builder, Convolution, Loop, Op, Padding, Step, Unary, Value, Window, ops};
use tosac_middle::{Expr, Result, Symbol};

use super::generator::{Generator, seeds};
use crate::support::{card, check_all, compiler, processor, random};

const LAYERS: usize = 9;
const MOST_ELEMENTS: i64 = 60_000;
/// What an open height is, for the sake of that limit and in the first call.
const HEIGHT: i64 = 19;

fn height() -> Symbol {
    Symbol::new("h", 1, None)
}

impl AsMut<Builder> for Generator {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.b
    }
}

impl Generator {
    fn channels(&self, image: Value) -> usize {
        self.b.dim(image, 3).as_usize().unwrap()
    }

    fn window(&mut self, stride: usize, groups: usize) -> Convolution {
        let padding = self.pick(&[Padding::SameUpper, Padding::SameLower]);
        Convolution { padding, stride: vec![stride; 2], dilation: vec![self.pick(&[1, 1, 1, 2]); 2], groups }
    }

    /// Weights that keep results about as large as inputs.
    fn filters(&mut self, shape: [usize; 4]) -> Result<Value> {
        let weights = self.constant(&shape);
        self.b.binary_scalar(Binary::Mul, weights, (shape[1..].iter().product::<usize>() as f64).sqrt().recip())
    }

    fn convolve(&mut self, x: Value, [outputs, size, stride, groups]: [usize; 4]) -> Result<Value> {
        let weights = self.filters([outputs, size, size, self.channels(x) / groups])?;
        let (bias, how) = (self.constant(&[outputs]), self.window(stride, groups));
        let sums = ops::convolution(&mut self.b, x, weights, Some(bias), &how)?;
        match self.number(0..=3) {
            0 => ops::relu(&mut self.b, sums),
            1 => self.b.unary(Unary::Tanh, sums),
            _ => Ok(sums),
        }
    }

    /// Expands, filters each channel, and projects back to the shape of `x`.
    fn inverted_block(&mut self, x: Value) -> Result<Value> {
        let (wide, size) = (self.pick(&[16, 24, 40]), self.pick(&[3, 3, 5]));
        let expanded = self.convolve(x, [wide, 1, 1, 1])?;
        let filtered = self.convolve(expanded, [wide, size, 1, wide])?;
        let projected = self.convolve(filtered, [self.channels(x), 1, 1, 1])?;
        if self.coin() { self.b.add(projected, x) } else { Ok(projected) }
    }

    /// `other` is an earlier image of the same height and width.
    fn layer(&mut self, x: Value, other: Value) -> Result<Value> {
        let (channels, outputs) = (self.channels(x), self.pick(&[5, 8, 16, 20, 32, 48]));
        let (size, stride) = (self.pick(&[2, 3, 3, 5]), self.pick(&[1, 1, 1, 2]));
        match self.number(0..=11) {
            0 | 1 => self.convolve(x, [outputs, 1, stride, 1]),
            2 => self.convolve(x, [outputs, 3, stride, 1]),
            3 | 4 => self.convolve(x, [channels, size, stride, channels]),
            5 => self.inverted_block(x),
            6 if self.channels(other) == channels => self.b.add(x, other),
            6 | 7 => self.b.concat(&[x, other], 3),
            8 => {
                let window = Window { pad: vec![[Expr::ONE; 2]; 2], stride: vec![stride; 2], dilation: vec![1; 2] };
                let kernel = [3, 3];
                let op = if self.coin() { Op::MaxPool2d { kernel, window } } else { Op::AvgPool2d { kernel, window } };
                self.b.op(op, &[x])
            }
            9 => {
                let means = ops::mean(&mut self.b, x, &[1, 2], true)?;
                let gate = self.convolve(means, [channels, 1, 1, 1])?;
                self.b.mul(x, gate)
            }
            10 => {
                let (weights, how) = (self.filters([outputs, size, size, channels])?, self.window(2, 1));
                ops::transposed_convolution(&mut self.b, x, weights, None, &how)
            }
            _ => {
                let spec = Loop { limit: 2.into(), carried: &[x], running: None };
                let body = |g: &mut Self, _, carried: &[Value]| {
                    Ok(Step { carried: vec![g.inverted_block(carried[0])?], stacked: Vec::new(), running: None })
                };
                Ok(ops::counted_loop(self, &spec, body)?.carried[0])
            }
        }
    }
}

fn random_network(seed: u64) -> Result<Module> {
    let mut g = Generator::new(seed);
    let rows = g.pick(&[height().into(), Expr::from(HEIGHT)]);
    let shape = [g.pick(&[1, 1, 2]).into(), rows, g.number(24..=40).into(), g.pick(&[3, 8, 16]).into()];
    let mut images = vec![g.open_input("x", &shape)];
    while images.len() <= LAYERS {
        let x = images[images.len() - 1];
        let alike: Vec<Value> =
            images.iter().copied().filter(|&own| g.b.shape(own)[..3] == g.b.shape(x)[..3]).collect();
        let other = g.pick(&alike);
        let result = g.layer(x, other)?;
        if g.b.ty(result).elements().evaluate(&[(height(), HEIGHT)].into()).unwrap() <= MOST_ELEMENTS {
            images.push(result);
        }
    }
    let tapped = g.pick(&images[1..]);
    Ok(g.finish(&[images[LAYERS], tapped]))
}

fn image(module: &Module, rows: i64) -> Vec<Tensor> {
    let extents = module.graph.ty(module.graph.inputs[0]).shape.iter();
    let shape: Vec<usize> = extents.map(|own| own.evaluate(&[(height(), rows)].into()).unwrap() as usize).collect();
    vec![random(DType::F32, &shape, rows as u64)]
}

#[test]
fn random_networks_match_the_interpreter() {
    for seed in seeds(2) {
        let module = random_network(seed).unwrap();
        let cpu = processor(["x86-64-v3", "x86-64-v4", "portable"][seed as usize % 3]);
        let gpu = if seed % 4 == 0 { Target::vulkan("native").unwrap() } else { Target::Vulkan(card(4)) };
        check_all(&[cpu, gpu].map(compiler), &module, &[HEIGHT, 2].map(|rows| image(&module, rows)));
    }
}
