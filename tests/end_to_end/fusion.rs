//! Fusion is general: long chains of mixed operators cost no kernel and no memory, on both targets.

use tosac::{DType, Module, Result, Tensor};
use tosac_middle::TensorType;
use tosac_middle::program::{Program, Role};
use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Builder, Convolution, Padding, Unary, Value, ops};

use crate::support::{check_target, compilers, random};

/// A module's inputs, with seeded values for them.
#[derive(Default)]
struct Graph {
    builder: Builder,
    inputs: Vec<Tensor>,
}

impl Graph {
    fn input(&mut self, shape: &[usize]) -> Value {
        self.inputs.push(random(DType::F32, shape, self.inputs.len() as u64));
        self.builder.named_input(&format!("x{}", self.inputs.len()), TensorType::new(DType::F32, shape.to_vec()))
    }

    fn weights(&mut self, shape: &[usize]) -> Value {
        self.builder.constant(random(DType::F32, shape, 99))
    }

    /// Ten elementwise operators. One operand is broadcast, and two values are used twice.
    fn chain(&mut self, x: Value, other: Value) -> Result<Value> {
        let columns = self.builder.ty(x).static_shape().unwrap().pop().unwrap();
        let row = self.input(&[columns]);
        let b = &mut self.builder;
        let shifted = b.add(x, row)?;
        let squashed = b.unary(Unary::Tanh, shifted)?;
        let product = b.mul(squashed, other)?;
        let grown = b.unary(Unary::Exp, product)?;
        let difference = b.sub(grown, shifted)?;
        let magnitude = b.unary(Unary::Abs, difference)?;
        let larger = b.maximum(magnitude, squashed)?;
        let bounded = b.clamp(larger, 0.25, 6.0)?;
        let gate = b.unary(Unary::Sigmoid, bounded)?;
        b.unary(Unary::Sqrt, gate)
    }

    fn finish(self, output: Value) -> (Module, Vec<Tensor>) {
        (self.builder.finish(vec![("y".into(), output)]).unwrap(), self.inputs)
    }
}

/// How many dispatches and how many intermediate buffers there are.
fn cost(program: &Program) -> (usize, usize) {
    (program.steps.len(), program.buffers.iter().filter(|buffer| buffer.role == Role::Temporary).count())
}

#[test]
fn a_chain_that_ends_in_a_reduction_is_one_kernel() {
    for (axis, op) in [(0, ReduceOp::Max), (1, ReduceOp::Sum)] {
        let mut graph = Graph::default();
        let (x, other) = (graph.input(&[37, 50]), graph.input(&[50, 37]));
        let transposed = graph.builder.transpose(other, &[1, 0]).unwrap();
        let chained = graph.chain(x, transposed).unwrap();
        let reduced = graph.builder.reduce(op, chained, &[axis], false).unwrap();
        let (module, inputs) = graph.finish(reduced);
        for compiler in compilers() {
            let program = compiler.program(module.clone()).unwrap();
            assert_eq!(cost(&program), (1, 0), "{program}");
            check_target(&compiler, &module, std::slice::from_ref(&inputs));
        }
    }
}

fn assert_chain_is_free_after(contraction: fn(&mut Graph) -> Result<Value>) {
    let [(alone, _), (chained, inputs)] = [false, true].map(|has_chain| {
        let mut graph = Graph::default();
        let mut result = contraction(&mut graph).unwrap();
        if has_chain {
            let other = graph.input(&graph.builder.ty(result).static_shape().unwrap());
            result = graph.chain(result, other).unwrap();
        }
        graph.finish(result)
    });
    for compiler in compilers() {
        let [without, with] = [&alone, &chained].map(|module| compiler.program(module.clone()).unwrap());
        assert_eq!(cost(&with), cost(&without), "{with}");
        check_target(&compiler, &chained, std::slice::from_ref(&inputs));
    }
}

#[test]
fn a_chain_after_a_matmul_adds_no_kernel() {
    assert_chain_is_free_after(|graph| {
        let (x, weights) = (graph.input(&[29, 20]), graph.weights(&[20, 70]));
        ops::matmul(&mut graph.builder, x, weights)
    });
}

#[test]
fn a_chain_after_a_convolution_adds_no_kernel() {
    assert_chain_is_free_after(|graph| {
        let (x, weights) = (graph.input(&[1, 9, 11, 5]), graph.weights(&[24, 3, 3, 5]));
        let how = Convolution { padding: Padding::SameUpper, stride: vec![1, 1], dilation: vec![1, 1], groups: 1 };
        ops::convolution(&mut graph.builder, x, weights, None, &how)
    });
}
