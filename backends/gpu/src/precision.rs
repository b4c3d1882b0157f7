//! Keeps the operands and results of matmuls, convolutions and attention in float16. Kernels still compute in float32.

use half::f16;
use tosac_middle::kernel::Math;
use tosac_middle::linalg::{Body, BodyBuilder, Function, Mask, Node, NodeId, Op, OpKind, TensorId};
use tosac_middle::scalar::UnaryOp;
use tosac_middle::{DType, Scalar, Tensor};

/// How exactly a GPU stores and multiplies a model's floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As the model is computed on every other target.
    #[default]
    F32,
    /// At least the accuracy of float16. A GPU rounds weights and the tensors between layers to it, and a processor
    /// multiplies in 16-bit integers, or in float16 on Arm, where that is faster.
    F16,
}

impl Precision {
    pub fn math(self) -> Math {
        if self == Self::F16 { Math::Rough } else { Math::Exact }
    }
}

/// A smaller tensor saves nothing, and is often a statistic of a wide range.
const LEAST_ELEMENTS: i64 = 256;
const GREATEST: f32 = f16::MAX.to_f32_const();
/// Weights that all lie below this would lose digits to underflow.
const LEAST_MAGNITUDE: f32 = 1.0 / 1024.0;

pub(super) fn store_as_halves(function: &mut Function) {
    let is_half = Survey::of(function).halves(function);
    for (ty, _) in function.types.iter_mut().zip(&is_half).filter(|(_, is_half)| **is_half) {
        ty.dtype = DType::F16;
    }
    function.body.visit_mut(&mut |op| rewrite(op, &is_half));
}

/// Tensors that share memory are a class, which has one type.
struct Survey {
    /// A tensor of the same class, and nearer to the one that stands for it.
    parents: Vec<usize>,
    wanted: Vec<TensorId>,
    /// These keep their type.
    pinned: Vec<TensorId>,
}

impl Survey {
    fn of(function: &Function) -> Self {
        let inputs =
            function.inputs.iter().map(|input| input.1).chain(function.states.iter().map(|state| state.current));
        let pinned = inputs.chain(function.body.results.iter().copied()).collect();
        let mut survey = Self { parents: (0..function.types.len()).collect(), wanted: Vec::new(), pinned };
        function.body.visit(&mut |op| survey.add(op));
        survey
    }

    fn add(&mut self, op: &Op) {
        match &op.kind {
            OpKind::Constant(_) => {}
            OpKind::Generic(body) if let Some(view) = body.as_view() => self.unite(op.results[0], view.source),
            OpKind::Generic(body) => {
                self.pinned.extend(exponents(body));
                if let Some(factors) = body.factor_loads().filter(|[left, right]| left != right) {
                    self.wanted.extend(factors.into_iter().filter_map(|factor| Some(body.load(factor)?.source)));
                    self.wanted.push(op.results[0]);
                }
            }
            OpKind::Assemble { pieces, fill } => {
                pieces.iter().for_each(|piece| self.unite(op.results[0], piece.source));
                let is_rounded = |fill: &Scalar| f16::from_f64(fill.to_f64()).to_f64() != fill.to_f64();
                self.pinned.extend(fill.filter(is_rounded).map(|_| op.results[0]));
            }
            OpKind::Attention(attention) => {
                self.wanted.extend([attention.query, attention.key, attention.value, op.results[0]]);
                self.pinned.extend(attention.mask.iter().flat_map(Mask::loads).map(|load| load.source));
            }
            other => {
                self.pinned.extend(other.operands().iter().chain(&op.results));
                self.pinned.extend(other.blocks().into_iter().flat_map(|block| &block.results));
                if let OpKind::While { carried, .. } = other {
                    self.pinned.extend(carried);
                }
            }
        }
    }

    fn class(&mut self, tensor: usize) -> usize {
        let mut at = tensor;
        while self.parents[at] != at {
            self.parents[at] = self.parents[self.parents[at]];
            at = self.parents[at];
        }
        at
    }

    fn unite(&mut self, a: TensorId, b: TensorId) {
        let (a, b) = (self.class(a.position()), self.class(b.position()));
        self.parents[a] = b;
    }

    /// For each tensor, whether it becomes float16.
    fn halves(mut self, function: &Function) -> Vec<bool> {
        let classes: Vec<usize> = (0..self.parents.len()).map(|tensor| self.class(tensor)).collect();
        let mut is_half = vec![false; classes.len()];
        for &tensor in &self.wanted {
            let ty = function.ty(tensor);
            is_half[classes[tensor.position()]] |= ty.dtype == DType::F32 && ty.elements().estimate() >= LEAST_ELEMENTS;
        }
        self.pinned.iter().for_each(|tensor| is_half[classes[tensor.position()]] = false);
        function.body.visit(&mut |op| {
            if let OpKind::Constant(value) = &op.kind {
                let is_half = &mut is_half[classes[op.results[0].position()]];
                *is_half = *is_half && fits(value);
            }
        });
        classes.into_iter().map(|class| is_half[class]).collect()
    }
}

/// The tensors that a body takes exponentials of. Scores with a large negative mask must stay finite for their softmax.
fn exponents(body: &Body) -> Vec<TensorId> {
    let sum = body.as_product().map(|product| product.sum);
    let is_exponential =
        |&(id, node): &(NodeId, &Node)| matches!(node, Node::Unary(UnaryOp::Exp, _)) && sum.is_none_or(|sum| id < sum);
    body.nodes()
        .filter(is_exponential)
        .flat_map(|(id, _)| body.loads_beneath(id))
        .map(|(_, load)| load.source)
        .collect()
}

pub(super) fn floats(tensor: &Tensor) -> impl Iterator<Item = f32> {
    tensor.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes))
}

fn fits(constant: &Tensor) -> bool {
    let largest = floats(constant).filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
    largest == 0.0 || (LEAST_MAGNITUDE..=GREATEST).contains(&largest)
}

fn rewrite(op: &mut Op, is_half: &[bool]) {
    let gives_halves = op.results.first().is_some_and(|result| is_half[result.position()]);
    match &mut op.kind {
        OpKind::Constant(value) if gives_halves => {
            let halves = floats(value).map(f16::from_f32).collect();
            *value = Tensor::from_vec(value.shape().into(), halves).expect("the shape stays");
        }
        OpKind::Assemble { fill: Some(fill), .. } if gives_halves => {
            *fill = Scalar::from_f64(DType::F16, fill.to_f64())
        }
        OpKind::Generic(body) => *body = converted(body, gives_halves, is_half),
        _ => {}
    }
}

fn converted(body: &Body, gives_halves: bool, is_half: &[bool]) -> Body {
    let (mut builder, is_view) = (BodyBuilder::default(), body.as_view().is_some());
    let root = builder.graft(body, &[], &mut |builder, load, dtype| {
        let stored = if is_half[load.source.position()] { DType::F16 } else { dtype };
        let element = builder.load(load, stored);
        if is_view { element } else { builder.convert(element, dtype) }
    });
    let root = if gives_halves && !is_view { builder.convert(root, DType::F16) } else { root };
    builder.finish(root)
}
