//! Constant folding, and the questions that frontends ask about values.

use std::collections::HashSet;

use super::sizes::MAX_SIZES;
use super::{Builder, Known};
use crate::limits::{Budget, MAX_LIST};
use crate::tosa::footprint::work;
use crate::tosa::infer::terms_of_product;
use crate::tosa::interpret::{Sizes, evaluate, run_graph};
use crate::tosa::{Extension, Op, Value};
use crate::{Expr, Result, Scalar, Tensor, TensorType, ensure, error};

/// A constant may grow to this size by folding, and equal ones up to this size are shared.
pub(super) const SMALL_ELEMENTS: usize = 4096;
/// A view of a constant with more elements is not folded: backends pack weights through it.
const LARGE_ELEMENTS: usize = 1 << 16;
/// How many reshapes and the like a number is followed through. That keeps time linear.
const MOST_MOVES: usize = 64;

impl Builder {
    /// A constant that the model brings along, and that so allows more work on constants.
    pub fn weight(&mut self, tensor: Tensor) -> Value {
        self.budget.allow_for_weights(tensor.bytes().len());
        self.constant(tensor)
    }

    pub fn as_constant(&self, value: Value) -> Option<&Tensor> {
        if let Known::Constant(tensor) = self.known(value) { Some(tensor) } else { None }
    }

    /// The value of every element, if it is one known number.
    pub fn as_scalar(&self, mut value: Value) -> Option<Scalar> {
        for _ in 0..MOST_MOVES {
            let node = self.producer(value)?;
            match &node.op {
                Op::Const(tensor) => return tensor.splat_value(),
                Op::Tile { .. } | Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => {
                    value = node.inputs[0]
                }
                _ => return None,
            }
        }
        None
    }

    /// The truth of a condition with one element, if it is known.
    pub fn as_condition(&self, value: Value) -> Option<bool> {
        let [element] = self.as_sizes(value)?[..] else { return None };
        element.as_constant().map(|element| element != 0)
    }

    /// Whether the elements are fixed, though they may not have been worked out.
    pub fn is_constant(&self, value: Value) -> bool {
        matches!(self.known(value), Known::Constant(_) | Known::View)
    }

    /// Works out a value that decides a rank or an axis, from the example inputs if it depends on them.
    pub fn require_constant(&mut self, value: Value) -> Result<Tensor> {
        if let Some(tensor) = self.as_constant(value) {
            return Ok(tensor.clone());
        }
        if let Some(shape) = self.ty(value).static_shape().filter(|shape| shape.contains(&0)) {
            return Tensor::from_bytes(self.dtype(value), shape, Vec::new());
        }
        let (nodes, inputs) = self.needed(None, &[value], &[]);
        let examples = inputs.iter().map(|&input| self.interface.example(input)).collect::<Result<Vec<_>>>()?;
        let graph = self.assemble(&nodes, &inputs, &[value], Vec::new());
        // A view is no larger than its constant, and is not kept.
        let results = if examples.is_empty() && !self.is_constant(value) {
            run_graph(&graph, examples, Sizes::default(), &mut self.budget)
        } else {
            // With examples this is a part of running the model, which may take as long as it likes.
            graph.check_working_memory(inputs.len())?;
            run_graph(&graph, examples, Sizes::default(), &mut { Budget::UNLIMITED })
        };
        Ok(results.map_err(|error| error.within("a value must be known at compile time"))?.remove(0))
    }

    /// The value, if it follows from constants, or with next to no work from the example inputs.
    pub fn as_setting(&mut self, value: Value) -> Result<Option<Tensor>> {
        const MOST_NODES: usize = 1024;
        let (mut pending, mut seen) = (vec![value], HashSet::new());
        let (mut needs_example, mut is_dear) = (false, false);
        while let Some(own) = pending.pop() {
            if self.is_constant(own) || !seen.insert(own) {
                continue;
            }
            let node = self.producer(own);
            let mut is_fixed = node.is_some() || self.interface.example(own).is_ok();
            node.inspect(|node| node.op.visit_expressions(&mut |size| is_fixed &= size.as_constant().is_some()));
            needs_example |= node.is_none();
            is_dear |=
                !self.ty(own).elements().is_at_most(MAX_SIZES) || node.is_some_and(|own| !own.op.regions().is_empty());
            if !is_fixed || (needs_example && is_dear) || seen.len() > MOST_NODES {
                return Ok(None);
            }
            pending.extend(node.iter().flat_map(|node| &node.inputs));
        }
        self.require_list(value).map(Some)
    }

    pub fn are_sizes_known(&mut self, value: Value) -> Result<bool> {
        self.known_sizes(value).map(|sizes| sizes.is_some())
    }

    /// The elements of a tensor of integers, if they need not be read as the model runs.
    pub(super) fn known_sizes(&mut self, value: Value) -> Result<Option<Vec<Expr>>> {
        let Some(sizes) = self.as_sizes(value) else {
            return Ok(self.as_setting(value)?.map(|known| known.scalars().map(|own| own.to_i64().into()).collect()));
        };
        // Frontends multiply them out before any type is inferred.
        ensure!(
            terms_of_product(&sizes) <= 1 << 16,
            "a list of open sizes is too complex: fix the inputs' shapes with --shape"
        );
        self.require_unwrapped(value)?;
        Ok(Some(sizes))
    }

    /// As [`Self::require_constant`], for a tensor whose elements are settings.
    pub fn require_list(&mut self, value: Value) -> Result<Tensor> {
        let ty = self.ty(value);
        let is_too_long = Expr::from(MAX_LIST + 1).is_at_most(ty.elements());
        ensure!(!is_too_long, "{ty} is read as a list, but the limit for one is {MAX_LIST} numbers");
        self.require_constant(value)
    }

    pub fn require_ints(&mut self, value: Value) -> Result<Vec<i64>> {
        let fixed = |size: Expr| size.as_constant().ok_or_else(|| error!("{size} must be fixed: use --shape or --dim"));
        match self.known_sizes(value)? {
            Some(sizes) => sizes.into_iter().map(fixed).collect(),
            None => Ok(self.require_list(value)?.scalars().map(Scalar::to_i64).collect()),
        }
    }

    pub(super) fn is_view(&self, op: &Op, operands: &[Value]) -> bool {
        let mut is_static = true;
        op.visit_expressions(&mut |expression| is_static &= expression.as_constant().is_some());
        let moves = matches!(op, Op::Transpose { .. } | Op::Slice { .. } | Op::Reshape { .. });
        moves && is_static && self.is_constant(operands[0])
    }

    pub(super) fn fold(&mut self, op: &Op, operands: &[Value], result: &TensorType) -> Result<Option<Value>> {
        match op {
            Op::Const(tensor) => return Ok(Some(self.weight(tensor.clone()))),
            Op::Extension(Extension::Sizes { shape, elements }) => {
                return self.sizes(result.dtype, shape.clone(), elements.clone()).map(Some);
            }
            Op::Composite(_) | Op::Extension(Extension::ReadSize { .. } | Extension::NameSize { .. }) => {
                return Ok(None);
            }
            _ => {}
        }
        let Some(shape) = result.static_shape() else { return Ok(None) };
        if shape.contains(&0) {
            return Ok(Some(self.constant(Tensor::from_bytes(result.dtype, shape, Vec::new())?)));
        }
        if operands.iter().all(|&operand| self.is_constant(operand)) && self.is_worth_folding(op, operands, &shape) {
            // Each step of an unrolled loop does the same to the same weights.
            let is_large = shape.iter().product::<usize>() > SMALL_ELEMENTS;
            let key = is_large.then(|| (operands.to_vec(), format!("{op:?}")));
            if let Some(&value) = key.as_ref().and_then(|key| self.folded.get(key)) {
                return Ok(Some(value));
            }
            let tensors = operands.iter().map(|&operand| self.require_constant(operand)).collect::<Result<Vec<_>>>()?;
            let work = work(op, &tensors, &shape);
            self.budget.spend(work.saturating_sub(SMALL_ELEMENTS as u64))?;
            // What fails here, such as a bad index, must fail only if it runs.
            if let Ok(tensor) = evaluate(op, &tensors, result, &Sizes::default()) {
                let value = self.constant(tensor);
                self.folded.extend(key.map(|key| (key, value)));
                return Ok(Some(value));
            }
        }
        match self.fold_sizes(op, operands, result.dtype, &shape)? {
            Some(elements) => self.sizes(result.dtype, shape, elements).map(Some),
            None => Ok(None),
        }
    }

    fn is_worth_folding(&self, op: &Op, operands: &[Value], shape: &[usize]) -> bool {
        let written: usize = shape.iter().product();
        let read: usize = operands.iter().filter_map(|&operand| self.ty(operand).elements().as_usize()).sum();
        match op {
            Op::Reshape { .. } => self.as_constant(operands[0]).is_some(),
            Op::Transpose { .. } | Op::Slice { .. } => written <= LARGE_ELEMENTS,
            // Quantized weights stay narrow.
            Op::Table if self.dtype(operands[1]).is_float() => written <= LARGE_ELEMENTS,
            Op::Cast(to) if to.is_float() && self.dtype(operands[0]).bits() == 8 => written <= LARGE_ELEMENTS,
            Op::MatMul | Op::Conv2d { .. } | Op::Conv3d { .. } | Op::TransposeConv2d { .. } => {
                read.max(written) <= LARGE_ELEMENTS
            }
            Op::AvgPool2d { kernel, .. } | Op::MaxPool2d { kernel, .. } => {
                kernel[0].saturating_mul(kernel[1]).max(written) <= SMALL_ELEMENTS
            }
            // Resizing a table of position embeddings gathers up to four taps for each entry.
            Op::Pad { .. } | Op::Gather | Op::Resize { .. } => written <= SMALL_ELEMENTS.max(4 * read),
            _ => written <= SMALL_ELEMENTS.max(read),
        }
    }
}
