//! Builds graphs, for the frontends and for the passes.
//!
//! [`Builder::op`] infers types, turns what it cannot prove into checks, folds what it knows and shares equal
//! nodes. The operators of model formats are built from it in [`ops`](super::ops).

mod aliases;
mod broadcast;
mod channel_sums;
mod checks;
mod control;
mod draws;
mod elementwise;
mod fold;
mod interface;
mod interval;
mod new_sizes;
mod reduce;
mod regions;
mod shape;
mod simplify;
mod sizes;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use aliases::Aliases;
pub(super) use channel_sums::ChannelSums;
pub use interface::{DEFAULT_STATE_CAPACITY, DeclaredDim, DeclaredInput};
pub use regions::Region;
pub use shape::wrap_axis;
pub(super) use sizes::is_huge;

use super::infer::{check_limits, infer};
use super::{Check, Node, Op, Value};
use crate::limits::{Budget, OperatorCount};
use crate::{DType, Expr, Result, Scalar, Symbol, Tensor, TensorType, ensure};

#[derive(Default)]
pub struct Builder {
    /// By [`Value`], across all regions.
    values: Vec<Definition>,
    /// Every node made so far, with its frame. Those that no output needs are left out of the graph.
    nodes: Vec<(Node, FrameId)>,
    /// The innermost open region, or the model's own graph.
    frame: Frame,
    /// The frames around it, outermost first.
    enclosing: Vec<Frame>,
    frames_opened: FrameId,
    small_constants: HashMap<Tensor, Value>,
    /// Larger constants, by the operands and attributes that they were folded from.
    folded: HashMap<(Vec<Value>, String), Value>,
    /// By the weights, their axis of channels and their zero point.
    channel_sums: HashMap<(Value, usize, i32), ChannelSums>,
    /// What holds in most calls, going by the model's names for its axes and by which of them meet.
    likely: Aliases,
    /// Whether an extent may be 1 while another is not.
    stretches: HashMap<(Expr, Expr), bool>,
    /// The node that defines each data-dependent size.
    size_definitions: HashMap<Symbol, usize>,
    interface: interface::Interface,
    draws: draws::Draws,
    origin: Arc<str>,
    /// For work on constants. A frontend adds to it for its weights, and spends on the tables that it makes.
    pub budget: Budget,
    operators: OperatorCount,
}

type FrameId = usize;

struct Definition {
    ty: TensorType,
    node: Option<usize>,
    known: Known,
}

/// What is known of a value's elements at compile time. A known value belongs to no region.
#[derive(Clone)]
enum Known {
    Nothing,
    Constant(Tensor),
    /// A large constant seen through transposes, slices and reshapes, which is not worth a copy.
    View,
    /// Integers or booleans that depend only on symbols.
    Sizes(Vec<Expr>),
}

#[derive(Default)]
struct Frame {
    id: FrameId,
    parameters: Vec<Value>,
    checks: Vec<Check>,
    checked: HashSet<Expr>,
    /// Nodes by their operands and attributes.
    shared: HashMap<(Vec<Value>, String), Value>,
    /// What the checks here and around hold equal.
    aliases: Aliases,
    /// For an extent that may be 1, the first that it was found to be broadcast to.
    leaders: HashMap<Expr, Expr>,
    /// The symbols that get their values here, and what they were made for.
    sizes: HashSet<Symbol>,
    read: HashMap<Value, Expr>,
    named: HashMap<Expr, Expr>,
    /// In a loop's body, the number of the pass.
    counter: Option<Value>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub(in crate::tosa) fn origin(&self) -> &str {
        &self.origin
    }

    /// Names the node of the model that the next nodes and checks come from.
    pub fn set_origin(&mut self, origin: &str) {
        self.origin = origin.into();
        self.operators.start_node();
    }

    /// The type as it was inferred. [`Self::shape`] also applies the equalities that were checked since.
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value.position()].ty
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn rank(&self, value: Value) -> usize {
        self.ty(value).rank()
    }

    pub fn shape(&self, value: Value) -> Vec<Expr> {
        self.ty(value).shape.iter().map(|&extent| self.canonical(extent)).collect()
    }

    /// The extent of an axis, which must exist.
    pub fn dim(&self, value: Value, axis: usize) -> Expr {
        self.canonical(self.ty(value).shape[axis])
    }

    /// Checks an axis, which counts from the end if it is negative.
    pub fn axis(&self, value: Value, axis: i64) -> Result<usize> {
        let rank = self.rank(value) as i64;
        ensure!((-rank..rank).contains(&axis), "{} has no axis {axis}", self.ty(value));
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// The extent of an axis, or an error if there is none.
    pub fn expect_axis(&self, value: Value, axis: usize) -> Result<Expr> {
        ensure!(axis < self.rank(value), "{} has no axis {axis}", self.ty(value));
        Ok(self.dim(value, axis))
    }

    /// The node that computes a value.
    pub fn producer(&self, value: Value) -> Option<&Node> {
        self.values[value.position()].node.map(|node| &self.nodes[node].0)
    }

    /// Adds a parameter to the open region.
    pub fn input(&mut self, mut ty: TensorType) -> Value {
        if self.enclosing.is_empty() {
            self.interface.add_symbols(&ty);
        } else {
            // What a region has learned does not hold where its arguments come from.
            let outer = &self.enclosing[self.enclosing.len() - 1].aliases;
            ty.shape.iter_mut().for_each(|extent| *extent = outer.apply(*extent));
        }
        let value = self.define(ty, None);
        self.frame.parameters.push(value);
        value
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let is_small = tensor.len() <= fold::SMALL_ELEMENTS;
        if is_small && let Some(&value) = self.small_constants.get(&tensor) {
            return value;
        }
        let value = self.push(Op::Const(tensor.clone()), Vec::new(), vec![tensor.ty()])[0];
        if is_small {
            self.small_constants.insert(tensor.clone(), value);
        }
        self.values[value.position()].known = Known::Constant(tensor);
        value
    }

    pub fn scalar(&mut self, value: impl Into<Scalar>) -> Value {
        self.constant(Tensor::scalar(value))
    }

    /// A constant of rank 0 with the element type of `like`.
    pub fn scalar_like(&mut self, like: Value, value: f64) -> Value {
        self.scalar(Scalar::from_f64(self.dtype(like), value))
    }

    /// Adds an operator that has one result. Control flow has [`Self::cond_if`] and [`Self::while_loop`].
    pub fn op(&mut self, mut op: Op, operands: &[Value]) -> Result<Value> {
        ensure!(op.regions().is_empty(), "{} is built from regions", op.name());
        self.operators.add()?;
        op.expressions_mut().into_iter().for_each(|expression| *expression = self.canonical(*expression));
        let mut types: Vec<_> = operands.iter().map(|&v| TensorType::new(self.dtype(v), self.shape(v))).collect();
        let result = infer(&op, &mut types, self)?.remove(0);
        let operands =
            operands.iter().zip(types).map(|(&value, ty)| self.retype(value, ty)).collect::<Result<Vec<_>>>()?;
        // An identity must go first, or folding would copy the weights that pass through it.
        if let Some(value) = self.simplify(&op, &operands, &result)? {
            return Ok(value);
        }
        if let Some(value) = self.fold(&op, &operands, &result)? {
            return Ok(value);
        }
        Ok(self.shared_node(op, operands, result))
    }

    pub(super) fn with_canonical_type(&mut self, value: Value) -> Result<Value> {
        self.retype(value, TensorType::new(self.dtype(value), self.shape(value)))
    }

    /// Gives a value extents that checks hold equal to its own.
    fn retype(&mut self, value: Value, ty: TensorType) -> Result<Value> {
        if *self.ty(value) == ty {
            return Ok(value);
        }
        check_limits(&ty)?;
        let op = Op::Slice { start: vec![Expr::ZERO; ty.rank()], size: ty.shape.clone(), step: vec![1; ty.rank()] };
        Ok(self.shared_node(op, vec![value], ty))
    }

    /// Adds a node as it is, or finds an equal one.
    fn shared_node(&mut self, op: Op, operands: Vec<Value>, result: TensorType) -> Value {
        let key = (operands, format!("{op:?}"));
        if let Some(&value) = self.frames().find_map(|frame| frame.shared.get(&key)) {
            return value;
        }
        let is_view = self.is_view(&op, &key.0);
        let value = self.push(op, key.0.clone(), vec![result])[0];
        if is_view {
            self.values[value.position()].known = Known::View;
        }
        self.frame.shared.insert(key, value);
        value
    }

    fn push(&mut self, op: Op, inputs: Vec<Value>, results: Vec<TensorType>) -> Vec<Value> {
        let position = self.nodes.len();
        for size in op.defined_sizes() {
            self.frame.sizes.insert(size);
            self.size_definitions.insert(size, position);
            self.interface.reserve_name(size.name());
        }
        let outputs: Vec<Value> = results.into_iter().map(|ty| self.define(ty, Some(position))).collect();
        self.nodes.push((Node { op, inputs, outputs: outputs.clone(), origin: self.origin.clone() }, self.frame.id));
        outputs
    }

    fn define(&mut self, ty: TensorType, node: Option<usize>) -> Value {
        self.values.push(Definition { ty, node, known: Known::Nothing });
        Value::new(self.values.len() - 1)
    }

    fn known(&self, value: Value) -> &Known {
        &self.values[value.position()].known
    }

    fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.enclosing.iter().chain([&self.frame])
    }
}

impl AsMut<Builder> for Builder {
    fn as_mut(&mut self) -> &mut Builder {
        self
    }
}
