//! Random graphs with open dimensions, each compiled once and run at several sizes.

use std::collections::HashMap;

use rand::Rng;
use tosac::{DType, Module, Tensor};
use tosac_middle::expr::Atom;
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Convolution, Padding, Unary, Value, ops};
use tosac_middle::{Expr, Result, Symbol};

use super::generator::{Generator, seeds};
use crate::support::{check_targets, random};

const STEPS: usize = 24;
const SIZES: [[i64; 2]; 7] = [[3, 5], [0, 2], [1, 1], [2, 0], [19, 1], [0, 0], [9, 17]];

fn symbols() -> [Symbol; 2] {
    [Symbol::new("n", 0, None), Symbol::new("m", 0, Some(17.into()))]
}

/// A size with those that depend on data at their maxima.
fn at_most(size: Expr) -> Expr {
    size.substitute(&|atom| match atom {
        Atom::Symbol(symbol) if !symbols().contains(&symbol) => symbol.max.map(at_most),
        _ => None,
    })
}

struct Graph {
    g: Generator,
    values: Vec<Value>,
    inputs: usize,
}

impl Graph {
    fn extent(&mut self) -> Expr {
        let (width, [n, m]) = (self.g.width().min(17), symbols());
        self.g.pick(&[n.into(), m.into(), width.into(), width.into()])
    }

    /// A new input with this shape. An extent that an input cannot have is broadcast.
    fn input(&mut self, shape: &[Expr]) -> Result<Value> {
        let is_plain = |extent: Expr| extent.as_constant().is_some() || symbols().map(Expr::from).contains(&extent);
        let plain: Vec<Expr> = shape.iter().map(|&extent| if is_plain(extent) { extent } else { Expr::ONE }).collect();
        self.inputs += 1;
        let input = self.g.open_input(&format!("x{}", self.inputs), &plain);
        self.g.b.broadcast_to(input, shape)
    }

    /// An earlier value with this shape if there is one, else a constant or an input.
    fn partner(&mut self, shape: &[Expr]) -> Result<Value> {
        let fitting: Vec<Value> = self.values.iter().copied().filter(|&value| self.g.b.shape(value) == shape).collect();
        match shape.iter().map(|extent| extent.as_usize()).collect::<Option<Vec<_>>>() {
            _ if !fitting.is_empty() => Ok(self.g.pick(&fitting)),
            Some(fixed) if self.g.coin() => Ok(self.g.constant(&fixed)),
            _ => self.input(shape),
        }
    }

    fn step(&mut self, x: Value) -> Result<Value> {
        let (mut shape, rank) = (self.g.b.shape(x), self.g.b.rank(x));
        let (axis, extent, flag) = (self.g.number(0..=rank - 1), self.extent(), self.g.coin());
        match self.g.number(0..=18) {
            0 => {
                let op = self.g.pick(&[Unary::Abs, Unary::Negate, Unary::Tanh, Unary::Sigmoid]);
                self.g.b.unary(op, x)
            }
            1..=3 => {
                shape[axis] = if flag { Expr::ONE } else { shape[axis] };
                let (other, op) =
                    (self.partner(&shape)?, self.g.pick(&[Binary::Add, Binary::Sub, Binary::Mul, Binary::Maximum]));
                self.g.b.binary(op, x, other)
            }
            4 => {
                let perms = self.g.permutation(rank);
                self.g.b.transpose(x, &perms)
            }
            5 => {
                let moved = shape.remove(axis);
                match shape.get_mut(axis).filter(|_| flag) {
                    Some(next) => *next = *next * moved,
                    None => shape.insert(0, moved),
                }
                self.g.b.reshape(x, &shape)
            }
            6 => {
                let (start, step) = (self.g.rng.random_range(-3..3), self.g.pick(&[1, 1, 2, -1]));
                ops::strided_slice(&mut self.g.b, x, axis, Some(start.into()), flag.then_some(extent), step)
            }
            7 => {
                let op = self.g.pick(&[ReduceOp::Sum, ReduceOp::Max]);
                let reduced = self.g.b.reduce(op, x, &[axis], flag || rank == 1)?;
                self.g.b.clamp(reduced, -3.0, 3.0)
            }
            8 => {
                let batch = if flag { &shape[..rank.saturating_sub(2)] } else { &[] };
                let weights = self.partner(&[batch, &[shape[rank - 1], extent]].concat())?;
                let product = ops::matmul(&mut self.g.b, x, weights)?;
                self.g.b.binary_scalar(Binary::Mul, product, 0.125)
            }
            9 => {
                shape[axis] = if flag { extent } else { shape[axis] };
                let other = self.partner(&shape)?;
                self.g.b.concat(&[x, other], axis)
            }
            10 => {
                let mut padding = vec![[Expr::ZERO; 2]; rank];
                padding[axis] = [self.g.number(0..=2).into(), if flag { extent } else { Expr::ONE }];
                self.g.b.pad(x, &padding, 0.5f32.into())
            }
            11 => ops::softmax(&mut self.g.b, x, axis),
            12 => ops::layer_norm(&mut self.g.b, x, &[axis], 0.1),
            13 | 14 if rank > 2 => self.convolve(x),
            15 => self.repeat(x),
            16 => self.branch(x, axis),
            17 => self.keep_some(x, axis),
            _ => {
                shape.insert(axis, extent);
                let x = self.g.b.unsqueeze(x, axis)?;
                self.g.b.broadcast_to(x, &shape)
            }
        }
    }

    fn convolve(&mut self, x: Value) -> Result<Value> {
        let spatial = self.g.b.rank(x) - 2;
        let Some(channels) = self.g.b.dim(x, spatial + 1).as_usize() else { return self.g.b.reverse(x, 1) };
        let (groups, outputs) = if self.g.coin() { (channels, channels) } else { (1, self.g.width()) };
        let shape = [vec![outputs], self.g.numbers(spatial, 1..=3), vec![channels / groups]].concat();
        let (weights, stride) = (self.g.constant(&shape), self.g.numbers(spatial, 1..=2));
        let padding = Padding::Explicit(vec![[Expr::ONE; 2]; spatial]);
        let result = ops::convolution(
            &mut self.g.b,
            x,
            weights,
            None,
            &Convolution { padding, stride, dilation: vec![1; spatial], groups },
        )?;
        self.g.b.binary_scalar(Binary::Mul, result, 0.125)
    }

    /// A loop in which two values take each other's place, and which reads an outer one.
    fn repeat(&mut self, x: Value) -> Result<Value> {
        let (other, passes) = (self.partner(&self.g.b.shape(x))?, self.extent().minimum(3));
        let b = &mut self.g.b;
        let initial = [b.scalar(0), x, other];
        b.open_region();
        let ([pass, ..], passes) = (initial.map(|value| b.input(b.ty(value).clone())), b.size(DType::I32, passes)?);
        let goes_on = b.less(pass, passes)?;
        let condition = b.close_region(&[goes_on])?;
        b.open_region();
        let [pass, first, second] = initial.map(|value| b.input(b.ty(value).clone()));
        let (pass, mixed) = (b.binary_scalar(Binary::Add, pass, 1.0)?, b.sub(second, x)?);
        let body = b.close_region(&[pass, mixed, first])?;
        Ok(b.while_loop(&initial, &[], [condition, body])?[1])
    }

    /// Branches on a size. One branch may shorten an axis.
    fn branch(&mut self, x: Value, axis: usize) -> Result<Value> {
        let (skipped, b) = (self.g.number(0..=1), &mut self.g.b);
        let size = b.size(DType::I32, symbols()[0].into())?;
        let condition = b.binary_scalar(Binary::Greater, size, 2.0)?;
        b.open_region();
        let changed = b.unary(Unary::Tanh, x)?;
        let then_region = b.close_region(&[changed])?;
        b.open_region();
        let rest = ops::strided_slice(b, x, axis, Some(skipped.into()), None, 1)?;
        let else_region = b.close_region(&[rest])?;
        Ok(b.cond_if(condition, then_region, else_region)?[0])
    }

    /// The entries along an axis where an input is positive.
    fn keep_some(&mut self, x: Value, axis: usize) -> Result<Value> {
        let marks = self.input(&[self.g.b.dim(x, axis)])?;
        let mask = self.g.b.binary_scalar(Binary::Greater, marks, -0.5)?;
        ops::compress(&mut self.g.b, x, mask, axis)
    }

    fn is_small(&self, value: Value) -> bool {
        let (ty, largest) = (self.g.b.ty(value), symbols().into_iter().zip([19, 17]).collect());
        ty.rank() <= 4 && at_most(ty.elements()).evaluate(&largest).is_some_and(|count| (1..=20_000).contains(&count))
    }
}

fn random_module(seed: u64) -> Result<Module> {
    let mut graph = Graph { g: Generator::new(seed), values: Vec::new(), inputs: 0 };
    let shape = [symbols()[0].into(), symbols()[1].into(), graph.extent()];
    let shape: Vec<Expr> = graph.g.permutation(3).into_iter().map(|axis| shape[axis]).collect();
    let mut unread = vec![graph.input(&shape)?];
    graph.values.extend(&unread);
    while graph.values.len() < STEPS {
        let back = graph.g.pick(&[1, 1, 1, 2, 5]);
        let x = graph.values[graph.values.len().saturating_sub(back)];
        let result = graph.step(x)?;
        if graph.is_small(result) {
            unread.retain(|&value| value != x);
            unread.push(result);
            graph.values.push(result);
        }
    }
    Ok(graph.g.finish(&unread))
}

fn arguments(module: &Module, sizes: [i64; 2]) -> Vec<Tensor> {
    let sizes: HashMap<Symbol, i64> = symbols().into_iter().zip(sizes).collect();
    let argument = |&input: &Value| {
        let shape = module.graph.ty(input).shape.iter().map(|extent| extent.evaluate(&sizes).unwrap() as usize);
        random(DType::F32, &shape.collect::<Vec<_>>(), input.0.into())
    };
    module.graph.inputs.iter().map(argument).collect()
}

#[test]
fn random_graphs_match_the_interpreter_at_every_size() {
    for seed in seeds(6) {
        let module = random_module(seed).unwrap();
        check_targets(&module, &SIZES.map(|sizes| arguments(&module, sizes)));
    }
}
