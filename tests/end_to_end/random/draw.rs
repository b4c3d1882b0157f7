//! Draws a model's pieces with their inputs. One seed gives the same pieces with open sizes as with fixed ones.

use std::collections::HashMap;

use rand::Rng;
use tosac::{Module, Tensor};
use tosac_middle::tosa::{Convolution, Padding, Pool, Value, ops};
use tosac_middle::{DType, Expr, Result, Symbol, TensorType};

use super::bounded::{self, Bounded};
use super::generator::Generator;

pub const EXTREMES: [f32; 10] = [f32::MAX, f32::MIN, 1e30, -1e30, 2e19, 1e9, -1e9, 1e-30, f32::MIN_POSITIVE, -0.0];
pub const NOT_FINITE: [f32; 3] = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN];

/// How the elements of a tensor are spread.
#[derive(Clone, Copy, Debug)]
pub enum Spread {
    /// Around 0, up to this size.
    Within(f32),
    /// Within 1 of this.
    Around(f32),
    Flat(f32),
    /// A picture of bytes whose last part is of one colour.
    MostlyFlat,
    /// Over so many powers of ten, on each side of 1.
    Decades(f32),
}

pub struct Draw {
    pub g: Generator,
    is_open: bool,
    sizes: HashMap<Symbol, i64>,
    pub arguments: Vec<Tensor>,
    /// Whether the present piece has an infinity or a NaN among its inputs or constants.
    pub is_special: bool,
}

impl Draw {
    pub fn new(seed: u64, is_open: bool) -> Self {
        Self { g: Generator::quiet(seed), is_open, sizes: HashMap::new(), arguments: Vec::new(), is_special: false }
    }

    /// An extent that is open in the open model. It must be given to an input.
    pub fn extent(&mut self, size: usize) -> Expr {
        if !self.is_open {
            return size.into();
        }
        let symbol = Symbol::new(&format!("n{}", self.sizes.len()), 0, None);
        self.sizes.insert(symbol, size as i64);
        symbol.into()
    }

    pub fn concrete(&self, shape: &[Expr]) -> Vec<usize> {
        shape.iter().map(|extent| extent.evaluate(&self.sizes).unwrap() as usize).collect()
    }

    pub fn elements(&mut self, shape: &[Expr], spread: Spread) -> Vec<f32> {
        let (count, rng) = (self.concrete(shape).iter().product::<usize>(), &mut self.g.rng);
        let element = |position: usize| match (spread, rng.random_range(-1f32..1.0)) {
            (Spread::Within(size), noise) => size * noise,
            (Spread::Around(middle), noise) => middle + noise,
            (Spread::Flat(value), _) => value,
            (Spread::MostlyFlat, noise) if position < count / 4 => 255.0 * noise.abs(),
            (Spread::MostlyFlat, _) => 235.0,
            (Spread::Decades(decades), noise) => noise.signum() * 10f32.powf(rng.random_range(-decades..decades)),
        };
        (0..count).map(element).collect()
    }

    fn tensor(&mut self, shape: &[Expr], elements: Vec<f32>) -> Tensor {
        self.is_special |= elements.iter().any(|element| !element.is_finite());
        Tensor::from_vec(self.concrete(shape), elements).unwrap()
    }

    fn given(&mut self, shape: &[Expr], tensor: Tensor) -> Value {
        let ty = TensorType::new(tensor.dtype(), shape.iter().copied());
        self.arguments.push(tensor);
        self.g.b.named_input(&format!("x{}", self.arguments.len()), ty)
    }

    pub fn input_of(&mut self, shape: &[Expr], elements: Vec<f32>) -> Bounded {
        let tensor = self.tensor(shape, elements);
        self.given(shape, tensor).into()
    }

    pub fn input(&mut self, shape: &[Expr], spread: Spread) -> Bounded {
        let elements = self.elements(shape, spread);
        self.input_of(shape, elements)
    }

    pub fn flags(&mut self, shape: &[Expr], flags: Vec<bool>) -> Value {
        let bytes: Vec<u8> = flags.into_iter().map(u8::from).collect();
        self.given(shape, Tensor::from_bytes(DType::Bool, self.concrete(shape), bytes).unwrap())
    }

    pub fn constant(&mut self, shape: &[usize], spread: Spread) -> Bounded {
        let shape: Vec<Expr> = shape.iter().map(|&extent| extent.into()).collect();
        let elements = self.elements(&shape, spread);
        let tensor = self.tensor(&shape, elements);
        self.g.b.constant(tensor).into()
    }

    pub fn number(&mut self, value: f32) -> Bounded {
        self.is_special |= !value.is_finite();
        self.g.b.scalar(value).into()
    }

    /// Of an image, with constant weights of this shape, and a stride of 1.
    pub fn convolve(&mut self, x: Bounded, shape: [usize; 4], spread: Spread, padding: Padding) -> Result<Bounded> {
        let (weights, groups) =
            (self.constant(&shape, spread), self.g.b.dim(x.value, 3).estimate() as usize / shape[3]);
        let how = Convolution { padding, stride: vec![1; 2], dilation: vec![1; 2], groups };
        let terms = shape[1..].iter().product::<usize>() as i64;
        bounded::sums(&mut self.g.b, [x, weights], terms, |b, [x, weights]| ops::convolution(b, x, weights, None, &how))
    }

    pub fn average_pool(&mut self, x: Bounded, pool: &Pool) -> Result<Bounded> {
        let (terms, counts_padding) = (pool.kernel.iter().product::<usize>() as i64, self.g.coin());
        bounded::sums(&mut self.g.b, [x], terms, |b, [x]| ops::average_pool(b, x, pool, counts_padding))
    }

    pub fn finish(self, outputs: &[Value]) -> Module {
        self.g.module(outputs)
    }
}
