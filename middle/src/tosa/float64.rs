//! A module with its float32 arithmetic carried in float64, for the interpreter to run as a reference.

use std::sync::Arc;

use super::{Binary, Extension, Graph, Module, Node, Op, Unary, Value, expand_composites};
use crate::scalar::ReduceOp;
use crate::{DType, Expr, Result, Scalar, Tensor, TensorType};

/// How far, for its size, a float32 result may be from a tie and still be rounded the other way: some tens of units.
const NEAR_A_TIE: f64 = 4e-6;

/// An error that [`Module::in_float64`] makes on purpose. How far it moves a result shows how far apart two float32
/// engines may be for that cause alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disturbance {
    None,
    /// A number just short of a tie is rounded away from zero, to the other whole number.
    Ties,
    /// Each sum is off by the most that float32 can lose, if it adds that many like terms one by one.
    Sums,
}

impl Module {
    /// The interface stays, so outputs are rounded once. A cast to float32 still rounds, as the model asks.
    pub fn in_float64(self, disturbance: Disturbance) -> Result<Self> {
        let mut module = expand_composites(self)?;
        module.graph = widen(&module.graph, disturbance, module.input_names.len(), module.output_names.len())?;
        for state in &mut module.states {
            let initial = &state.initial;
            state.initial =
                Tensor::from_scalars(wide_type(initial.dtype()), initial.shape().into(), initial.scalars().map(wide))?;
        }
        Ok(module)
    }
}

fn wide_type(dtype: DType) -> DType {
    if dtype == DType::F32 { DType::F64 } else { dtype }
}

fn wide(scalar: Scalar) -> Scalar {
    if scalar.dtype() == DType::F32 { Scalar::from_f64(DType::F64, scalar.to_f64()) } else { scalar }
}

/// So many of the first `inputs` and `outputs` keep their types. Each value keeps its number.
fn widen(old: &Graph, disturbance: Disturbance, inputs: usize, outputs: usize) -> Result<Graph> {
    let types = old.types.iter().map(|ty| TensorType { dtype: wide_type(ty.dtype), ..ty.clone() }).collect();
    let new = Graph {
        types,
        inputs: old.inputs.clone(),
        nodes: Vec::new(),
        outputs: old.outputs.clone(),
        checks: old.checks.clone(),
    };
    let mut widener = Widener { old, new, disturbance, origin: Arc::default() };
    for (position, &input) in old.inputs[..inputs].iter().enumerate() {
        if old.ty(input).dtype == DType::F32 {
            widener.new.inputs[position] = widener.define(old.ty(input).clone());
            widener.push(Op::Cast(DType::F64), vec![widener.new.inputs[position]], vec![input]);
        }
    }
    old.nodes.iter().try_for_each(|node| widener.node(node))?;
    for (position, &output) in old.outputs[..outputs].iter().enumerate() {
        widener.new.outputs[position] = widener.narrowed(output);
    }
    Ok(widener.new)
}

struct Widener<'a> {
    old: &'a Graph,
    new: Graph,
    disturbance: Disturbance,
    origin: Arc<str>,
}

impl Widener<'_> {
    fn define(&mut self, ty: TensorType) -> Value {
        self.new.types.push(ty);
        Value::new(self.new.types.len() - 1)
    }

    fn push(&mut self, op: Op, inputs: Vec<Value>, outputs: Vec<Value>) {
        self.new.nodes.push(Node { op, inputs, outputs, origin: self.origin.clone() });
    }

    fn compute(&mut self, op: Op, inputs: Vec<Value>, ty: TensorType) -> Value {
        let result = self.define(ty);
        self.push(op, inputs, vec![result]);
        result
    }

    /// The value in the type that it had.
    fn narrowed(&mut self, value: Value) -> Value {
        let ty = self.old.ty(value).clone();
        if ty.dtype == DType::F32 { self.compute(Op::Cast(DType::F32), vec![value], ty) } else { value }
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        self.origin = node.origin.clone();
        let (mut op, mut inputs, outputs) = (node.op.clone(), node.inputs.clone(), node.outputs.clone());
        match &mut op {
            Op::CondIf { then_graph: first, else_graph: second, .. }
            | Op::WhileLoop { condition: first, body: second, .. } => {
                (**first, **second) = (widen(first, self.disturbance, 0, 0)?, widen(second, self.disturbance, 0, 0)?);
            }
            Op::Clamp { min, max } => (*min, *max) = (wide(*min), wide(*max)),
            Op::Pad { value, .. } => *value = wide(*value),
            Op::Bitcast(_) => inputs[0] = self.narrowed(inputs[0]),
            _ => {}
        }
        if self.disturbance == Disturbance::Ties && rounds_float32(self.old, node) {
            let moved = self.define(self.new.ty(inputs[0]).clone());
            self.enlarge(inputs[0], NEAR_A_TIE, moved)?;
            inputs[0] = moved;
        }
        let result = outputs.first().map(|&output| self.old.ty(output)).filter(|ty| ty.dtype == DType::F32);
        match (result, terms(self.old, node).filter(|_| self.disturbance == Disturbance::Sums)) {
            // Weights are widened as the model runs, so the module takes no more room.
            (Some(ty), _) if matches!(op, Op::Const(_) | Op::Cast(_) | Op::Bitcast(_)) => {
                let narrow = self.compute(op, inputs, ty.clone());
                self.push(Op::Cast(DType::F64), vec![narrow], outputs);
            }
            (Some(_), Some(terms)) => {
                let sum = self.compute(op, inputs, self.new.ty(outputs[0]).clone());
                // Each addition errs by up to half a unit of a partial sum, which averages half the total.
                self.enlarge(sum, terms.estimate() as f64 * f64::from(f32::EPSILON) / 4.0, outputs[0])?;
            }
            _ => self.push(op, inputs, outputs),
        }
        Ok(())
    }

    fn enlarge(&mut self, value: Value, share: f64, result: Value) -> Result<()> {
        let factor = Tensor::from_vec(vec![1; self.new.ty(value).rank()], vec![1.0 + share])?;
        let factor = self.compute(Op::Const(factor.clone()), Vec::new(), factor.ty());
        self.push(Op::Binary(Binary::Mul), vec![value, factor], vec![result]);
        Ok(())
    }
}

fn rounds_float32(graph: &Graph, node: &Node) -> bool {
    let rounds = matches!(node.op, Op::Cast(to) if to.is_integer()) || node.op == Op::Unary(Unary::Round);
    rounds && graph.ty(node.inputs[0]).dtype == DType::F32
}

/// How many terms each of a node's sums has, if it makes any.
fn terms(graph: &Graph, node: &Node) -> Option<Expr> {
    let shape = |operand: usize| &graph.ty(node.inputs[operand]).shape;
    Some(match &node.op {
        Op::Reduce { op: ReduceOp::Sum, axis } | Op::Extension(Extension::Scan { op: ReduceOp::Sum, axis }) => {
            shape(0)[*axis]
        }
        Op::MatMul => shape(0)[2],
        Op::Conv2d { .. } | Op::Conv3d { .. } | Op::TransposeConv2d { .. } => shape(1)[1..].iter().copied().product(),
        Op::DepthwiseConv2d { .. } => shape(1)[0] * shape(1)[1],
        Op::AvgPool2d { kernel, .. } => Expr::from(kernel[0]) * Expr::from(kernel[1]),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tosa::{Builder, Interpreter, Padding, Pool, ops, verify};

    fn module(argument: &Tensor, build: impl FnOnce(&mut Builder, Value) -> Result<Vec<Value>>) -> Module {
        let mut b = Builder::new();
        let x = b.named_input("x", argument.ty());
        let outputs = build(&mut b, x).unwrap();
        b.finish(outputs.into_iter().map(|output| (format!("y{}", output.0), output)).collect()).unwrap()
    }

    /// The last element of each output.
    fn ends(module: Module, argument: &Tensor) -> Vec<f64> {
        verify(&module).unwrap();
        let outputs = Interpreter::new(module).run(std::slice::from_ref(argument)).unwrap();
        outputs.iter().map(|output| output.at(output.len() - 1).to_f64()).collect()
    }

    #[test]
    fn only_casts_and_outputs_round() -> Result<()> {
        let one = Tensor::from_vec(vec![1], vec![1f32])?;
        let module = module(&one, |b, x| {
            let raised = b.binary_scalar(Binary::Add, x, 1e9)?;
            let padded = b.pad(raised, &[[Expr::ONE, Expr::ZERO]], 0f32.into())?;
            let bounded = b.clamp(padded, 1.0, 2e9)?;
            let whole = b.cast(bounded, DType::I32)?;
            let rounded = b.cast(whole, DType::F32)?;
            let [kept, lost] = [bounded, rounded].map(|value| b.binary_scalar(Binary::Sub, value, 1e9));
            Ok(vec![kept?, lost?, b.bitcast(raised, DType::I32)?, ops::softmax(b, bounded, 0)?])
        });
        let bits = 1e9f32.to_bits().into();
        assert_eq!(ends(module.clone(), &one), [0.0, 0.0, bits, 1.0]);
        assert_eq!(ends(module.in_float64(Disturbance::None)?, &one), [1.0, 0.0, bits, 1.0]);
        Ok(())
    }

    #[test]
    fn only_what_is_near_a_tie_is_rounded_the_other_way() -> Result<()> {
        for (number, disturbed) in [(100.4999, 101.0), (100.49, 100.0)] {
            let number = Tensor::scalar(number as f32);
            let module = module(&number, |b, x| Ok(vec![b.unary(Unary::Round, x)?, b.cast(x, DType::I8)?]));
            assert_eq!(ends(module.clone().in_float64(Disturbance::None)?, &number), [100.0; 2]);
            assert_eq!(ends(module.in_float64(Disturbance::Ties)?, &number), [disturbed; 2]);
        }
        Ok(())
    }

    #[test]
    fn a_state_is_wide_between_calls() -> Result<()> {
        let one = Tensor::scalar(1f32);
        let module = module(&one, |b, x| {
            let state = b.state("sum", Tensor::scalar(1e9f32));
            let next = b.add(state, x)?;
            b.set_state(state, next)?;
            Ok(vec![b.binary_scalar(Binary::Sub, next, 1e9)?])
        });
        let mut interpreter = Interpreter::new(module.in_float64(Disturbance::None)?);
        for count in [1f32, 2.0] {
            assert_eq!(interpreter.run(std::slice::from_ref(&one))?, [Tensor::scalar(count)]);
        }
        Ok(())
    }

    #[test]
    fn long_sums_drift_only_on_request() -> Result<()> {
        const COUNT: usize = 1 << 18;
        let tenths = Tensor::from_vec(vec![1, COUNT, 1], vec![0.1f32; COUNT])?;
        let module = module(&tenths, |b, x| {
            let pool =
                Pool { kernel: vec![COUNT], padding: Padding::Valid, stride: vec![1], dilation: vec![1], ceil: false };
            let ones = b.constant(Tensor::from_vec(vec![1, 1, COUNT], vec![1f32; COUNT])?);
            let (sum, scan) =
                (b.reduce(ReduceOp::Sum, x, &[1], true)?, ops::cumulative(b, ReduceOp::Sum, x, 1, false, false)?);
            Ok(vec![sum, scan, ops::sum_pool(b, x, &pool)?, ops::matmul(b, ones, x)?])
        });
        let exact = f64::from(0.1f32) * COUNT as f64;
        assert_eq!(ends(module.clone(), &tenths), [exact; 4]);
        assert_eq!(ends(module.clone().in_float64(Disturbance::None)?, &tenths), [exact; 4]);
        let one_by_one = f64::from(tenths.to_vec::<f32>()?.into_iter().sum::<f32>());
        let shares = ends(module.in_float64(Disturbance::Sums)?, &tenths).into_iter();
        for share in shares.map(|drifted| (one_by_one - exact).abs() / (drifted - exact)) {
            assert!((0.1..1.0).contains(&share), "{share}");
        }
        Ok(())
    }
}
