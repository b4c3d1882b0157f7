//! A product of float32 data and constant weights.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::tosa::passes::Context;
use crate::tosa::{Builder, Op, Value, Window, ops};
use crate::{DType, Expr, Result, Scalar};

pub(super) struct Layer {
    pub op: Op,
    /// Its last axis has the channels.
    pub input: Value,
    weights: Value,
    pub bias: Option<Value>,
    pub result: Value,
    /// The weights are a matrix: `outputs` rows of `depth`, in which the channels change fastest.
    pub outputs: usize,
    pub depth: usize,
    /// How many groups of channels there are, each with outputs of its own.
    pub groups: usize,
}

impl Layer {
    pub fn of(b: &Builder, result: Value) -> Option<Self> {
        let (op, operands) = b.parts(result).filter(|_| b.dtype(result) == DType::F32)?;
        let (input, &weights) = (*operands.first()?, operands.get(1)?);
        let shape = b.ty(weights).static_shape().filter(|shape| !shape.contains(&0))?;
        let (outputs, groups) = match op {
            Op::MatMul if shape[0] == 1 => (shape[2], 1),
            Op::Conv2d { groups, .. } => (shape[0], groups),
            Op::DepthwiseConv2d { .. } => (shape[2] * shape[3], shape[2]),
            _ => return None,
        };
        let bias = operands.get(2).copied().filter(|_| op != Op::MatMul);
        let depth = shape.iter().product::<usize>() / outputs;
        (b.is_constant(weights) && !b.is_constant(input)).then_some(Self {
            op,
            input,
            weights,
            bias,
            result,
            outputs,
            depth,
            groups,
        })
    }

    pub fn channels(&self, b: &Builder) -> usize {
        self.depth / self.kernel(b).iter().product::<usize>() * self.groups
    }

    pub fn window(&self) -> Option<&Window> {
        if let Op::Conv2d { window, .. } | Op::DepthwiseConv2d { window } = &self.op { Some(window) } else { None }
    }

    pub fn kernel(&self, b: &Builder) -> [usize; 2] {
        let from = |first: usize| [first, first + 1].map(|axis| b.dim(self.weights, axis).typical_count());
        match self.op {
            Op::Conv2d { .. } => from(1),
            Op::DepthwiseConv2d { .. } => from(0),
            _ => [1, 1],
        }
    }

    /// At typical sizes.
    pub fn rows(&self, b: &Builder) -> usize {
        b.ty(self.result).elements().typical_count() / self.outputs
    }

    /// `None` if a weight is not finite.
    pub fn matrix(&self, b: &mut Builder) -> Result<Option<Vec<f32>>> {
        let by_output = match self.op {
            Op::MatMul => b.transpose(self.weights, &[0, 2, 1])?,
            Op::DepthwiseConv2d { .. } => b.transpose(self.weights, &[2, 3, 0, 1])?,
            _ => self.weights,
        };
        let matrix: Vec<f32> = b.require_constant(by_output)?.to_vec()?;
        Ok(matrix.iter().fold(true, |all, weight| all & weight.is_finite()).then_some(matrix))
    }

    /// For a layer of one group, a row of `depth` for each of the result's.
    pub fn patches(&self, b: &mut Builder) -> Result<Value> {
        let Some(Window { pad, stride, dilation }) = self.window() else { return Ok(self.input) };
        let ([height, width], shape) = (self.kernel(b), b.shape(self.result));
        let padded = b.pad(self.input, &ops::image_padding(pad), Scalar::from(0f32))?;
        let mut tap = |position: usize| {
            [position / width, position % width].into_iter().enumerate().try_fold(padded, |x, (axis, at)| {
                b.slice_stepping(x, axis + 1, Expr::from(at * dilation[axis]), shape[axis + 1], stride[axis] as i64)
            })
        };
        let taps = (0..height * width).map(&mut tap).collect::<Result<Vec<_>>>()?;
        b.concat(&taps, 3)
    }

    /// The result, with the input's blocks rounded for these weights.
    pub fn with_blocks(&self, b: &mut Builder, weights: ops::BlockWeights) -> Result<Value> {
        let patches = self.patches(b)?;
        let product = ops::rounded_product(b, patches, weights)?;
        ops::plus_optional(b, product, self.bias)
    }
}

/// Names the layers as a rewriting meets them. It counts those of each node.
#[derive(Default)]
pub(super) struct Names(RefCell<HashMap<String, usize>>);

impl Names {
    /// A layer in a loop or a branch has none.
    pub fn next(&self, b: &Builder, context: &Context) -> Option<String> {
        let (node, mut counts) = (context.original.map(|_| b.origin().to_string())?, self.0.borrow_mut());
        let count = counts.entry(node.clone()).or_default();
        *count += 1;
        Some(if *count == 1 { node } else { format!("{node}, {count}") })
    }

    pub fn count(&self) -> usize {
        self.0.borrow().values().sum()
    }
}
