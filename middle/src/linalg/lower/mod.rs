//! TOSA to linalg. Nothing of TOSA is left afterwards, and a node that cannot be lowered says why.

mod elementwise;
mod integer;
mod limits;
mod movement;
mod scaled_product;
mod windows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::*;
use crate::limits::MAX_ELEMENTS;
use crate::scalar::{BinaryOp, CompareOp, ReduceOp};
use crate::tosa::{self, Check, Composite, Extension, Graph, Module};
use crate::{DType, Expr, Index, Result, Scalar, Symbol, Tensor, TensorType, bail, ensure};

/// Attention stays whole. So do suppression and scaled products, for a target that `takes_composites`. One that
/// `shifts_lanes_alike` gets no shift that differs by channel.
pub fn lower(module: &Module, takes_composites: bool, shifts_lanes_alike: bool) -> Result<Function> {
    let module = tosa::decompose(module.clone(), |composite| match composite {
        Composite::Suppression { .. } | Composite::ScaledProduct { .. } => takes_composites,
        _ => matches!(composite, Composite::Attention { .. }),
    })?;
    let mut lowering = Lowering { next_binder: FIRST_BINDER, shifts_lanes_alike, ..Lowering::default() };
    let inputs: Vec<TensorId> =
        module.graph.inputs.iter().map(|&v| lowering.tensor(module.graph.ty(v).clone())).collect();
    let names = module.input_names.iter().chain(module.states.iter().map(|state| &state.name));
    let names: Vec<&str> = names.map(String::as_str).collect();
    let body = lowering.block(|lowering| lowering.graph(&module.graph, &inputs, &names))?;
    let states = module.states.into_iter().zip(&inputs[module.input_names.len()..]);
    Ok(Function {
        types: lowering.types,
        states: states.map(|(state, &current)| State { name: state.name, initial: state.initial, current }).collect(),
        inputs: module.input_names.into_iter().zip(inputs).collect(),
        output_names: module.output_names,
        body,
    })
}

#[derive(Default)]
struct Lowering {
    types: Vec<TensorType>,
    /// The block being built.
    ops: Vec<Op>,
    assembled: Assembled,
    constants: HashMap<TensorId, Tensor>,
    /// Those of rank 0, which bodies hold in place of a load.
    scalars: HashMap<TensorId, Scalar>,
    origin: Arc<str>,
    next_binder: u32,
    shifts_lanes_alike: bool,
}

/// What the block being built has put together so far.
#[derive(Default)]
struct Assembled {
    /// So that windows over one input share one padded tensor.
    padded: HashMap<(TensorId, Vec<[Expr; 2]>, Scalar), TensorId>,
    /// By axis and operands, so that a concatenation which grows layer by layer copies nothing again.
    joined: HashMap<(usize, Vec<TensorId>), TensorId>,
}

impl Lowering {
    fn ty(&self, tensor: TensorId) -> &TensorType {
        &self.types[tensor.position()]
    }

    fn shape(&self, tensor: TensorId) -> Vec<Expr> {
        self.ty(tensor).shape.clone()
    }

    fn tensor(&mut self, ty: TensorType) -> TensorId {
        self.types.push(TensorType { dtype: ty.dtype.carrier(), ..ty });
        TensorId::new(self.types.len() - 1)
    }

    fn binder(&mut self, extent: impl Into<Expr>) -> Index {
        self.next_binder += 1;
        Index::new(self.next_binder - 1, extent)
    }

    fn push(&mut self, kind: OpKind, types: &[TensorType]) -> Vec<TensorId> {
        let results: Vec<TensorId> = types.iter().map(|ty| self.tensor(ty.clone())).collect();
        self.ops.push(Op { kind, results: results.clone(), origins: vec![self.origin.clone()] });
        results
    }

    fn push_one(&mut self, kind: OpKind, ty: &TensorType) -> TensorId {
        self.push(kind, std::slice::from_ref(ty))[0]
    }

    fn constant(&mut self, value: Tensor) -> TensorId {
        let tensor = self.push_one(OpKind::Constant(value.clone()), &value.ty());
        if value.shape().is_empty() {
            self.scalars.insert(tensor, value.at(0));
        }
        self.constants.insert(tensor, value);
        tensor
    }

    fn read(&self, body: &mut BodyBuilder, tensor: TensorId, index: Vec<Expr>) -> NodeId {
        body.read(tensor, index, self.ty(tensor).dtype)
    }

    /// Adds a generic op, whose body `build` makes for the element at the given index.
    fn generic(
        &mut self,
        ty: &TensorType,
        build: impl FnOnce(&mut Self, &mut BodyBuilder, Vec<Expr>) -> NodeId,
    ) -> TensorId {
        let mut body = BodyBuilder::default();
        let is_empty = ty.shape.contains(&Expr::ZERO);
        let root = if is_empty {
            body.constant(Scalar::zero(ty.dtype))
        } else {
            build(self, &mut body, identity_map(&ty.shape))
        };
        self.push_one(OpKind::Generic(body.finish(root)), ty)
    }

    fn block(&mut self, build: impl FnOnce(&mut Self) -> Result<Vec<TensorId>>) -> Result<Block> {
        let outer = (std::mem::take(&mut self.ops), std::mem::take(&mut self.assembled), self.origin.clone());
        let results = build(self)?;
        let ops = std::mem::take(&mut self.ops);
        (self.ops, self.assembled, self.origin) = outer;
        Ok(Block { ops, results })
    }

    fn graph(&mut self, graph: &Graph, inputs: &[TensorId], input_names: &[&str]) -> Result<Vec<TensorId>> {
        let mut tensors: HashMap<tosa::Value, TensorId> =
            graph.inputs.iter().copied().zip(inputs.iter().copied()).collect();
        let mut unknown: HashSet<Symbol> = graph.nodes.iter().flat_map(|node| node.op.defined_sizes()).collect();
        let mut waiting = [graph.checks.clone(), limits::element_limits(graph, input_names)].concat();
        self.push_ready_checks(&mut waiting, &unknown);
        for node in &graph.nodes {
            self.origin = node.origin.clone();
            let operands: Vec<TensorId> = node.inputs.iter().map(|value| tensors[value]).collect();
            let types: Vec<TensorType> = node.outputs.iter().map(|&value| graph.ty(value).clone()).collect();
            let results = self.node(&node.op, &operands, &types).map_err(|error| error.in_nodes([&node.origin]))?;
            tensors.extend(node.outputs.iter().copied().zip(results));
            for size in node.op.defined_sizes() {
                unknown.remove(&size);
                self.push_ready_checks(&mut waiting, &unknown);
            }
        }
        Ok(graph.outputs.iter().map(|value| tensors[value]).collect())
    }

    fn push_ready_checks(&mut self, waiting: &mut Vec<Check>, unknown: &HashSet<Symbol>) {
        let is_ready = |check: &mut Check| check.nonnegative.symbols().iter().all(|symbol| !unknown.contains(symbol));
        for check in waiting.extract_if(.., is_ready) {
            self.push(OpKind::Check(check), &[]);
        }
    }

    fn node(&mut self, op: &tosa::Op, operands: &[TensorId], types: &[TensorType]) -> Result<Vec<TensorId>> {
        match op {
            tosa::Op::CondIf { then_graph, else_graph, .. } => {
                let condition = self.scalar_i32(operands[0]);
                let then_block = self.block(|lowering| lowering.graph(then_graph, &operands[1..], &[]))?;
                let else_block = self.block(|lowering| lowering.graph(else_graph, &operands[1..], &[]))?;
                Ok(self.push(OpKind::If { condition, then_block, else_block }, types))
            }
            tosa::Op::WhileLoop { condition, body, .. } => self.while_loop(condition, body, operands, types),
            _ => Ok(vec![self.single_result(op, operands, &types[0])?]),
        }
    }

    /// Operands that the body passes on unchanged are not carried, so weights stay constants inside.
    fn while_loop(
        &mut self,
        condition: &Graph,
        body: &Graph,
        operands: &[TensorId],
        types: &[TensorType],
    ) -> Result<Vec<TensorId>> {
        let changes = |&k: &usize| body.inputs[k] != body.outputs[k] || self.ty(operands[k]).shape != types[k].shape;
        let changing: Vec<usize> = (0..operands.len()).filter(changes).collect();
        let pick = |tensors: &[TensorId]| changing.iter().map(|&k| tensors[k]).collect::<Vec<_>>();
        let replaced = |changed: &[TensorId]| {
            let mut all = operands.to_vec();
            changing.iter().zip(changed).for_each(|(&k, &tensor)| all[k] = tensor);
            all
        };
        let initial = pick(operands);
        let types: Vec<TensorType> = changing.iter().map(|&k| types[k].clone()).collect();
        let carried: Vec<TensorId> = types.iter().map(|ty| self.tensor(ty.clone())).collect();
        let inputs = replaced(&carried);
        let test = self.block(|lowering| {
            let holds = lowering.graph(condition, &inputs, &[])?[0];
            Ok(vec![lowering.scalar_i32(holds)])
        })?;
        let body = self.block(|lowering| Ok(pick(&lowering.graph(body, &inputs, &[])?)))?;
        Ok(replaced(&self.push(OpKind::While { initial, carried, test, body }, &types)))
    }

    /// A tensor's only element as an `i32`, which saturates.
    fn scalar_i32(&mut self, tensor: TensorId) -> TensorId {
        self.generic(&TensorType { dtype: DType::I32, shape: Vec::new() }, |lowering, body, _| {
            let mut value = lowering.read(body, tensor, vec![Expr::ZERO; lowering.ty(tensor).rank()]);
            if body.dtype(value) == DType::I64 {
                value = elementwise::clamp(body, value, Scalar::from(-MAX_ELEMENTS), Scalar::from(MAX_ELEMENTS));
            } else if body.dtype(value) == DType::I32 {
                let least = body.constant(-i32::MAX);
                value = body.binary(BinaryOp::Max, value, least);
            }
            body.convert(value, DType::I32)
        })
    }

    fn single_result(&mut self, op: &tosa::Op, operands: &[TensorId], ty: &TensorType) -> Result<TensorId> {
        use tosa::Op as Tosa;
        for dtype in operands.iter().map(|&tensor| self.ty(tensor).dtype).chain([ty.dtype]) {
            let widens = matches!(
                op,
                Tosa::Cast(_) | Tosa::Composite(Composite::Attention { .. } | Composite::ScaledProduct { .. })
            );
            let computes = !(widens || matches!(op, Tosa::Const(_)) || op.moved(operands).next().is_some());
            ensure!(!(computes && dtype.is_half()), "{dtype} is a storage type: cast it to f32 first");
        }
        Ok(match (op, operands) {
            (Tosa::Const(value), []) => self.constant(value.reinterpreted(ty.dtype.carrier())?),
            (
                Tosa::Unary(_) | Tosa::Binary(_) | Tosa::Select | Tosa::Clamp { .. } | Tosa::Cast(_) | Tosa::Bitcast(_),
                _,
            ) => self.elementwise(op, operands, ty)?,
            (Tosa::Rescale(rescale), &[input]) => self.rescale(input, rescale, ty)?,
            (Tosa::Table, &[input, table]) => self.look_up(input, table, ty),
            (Tosa::MatMul, &[a, b, ..]) => self.matmul(a, b, operands.get(2).copied(), ty),
            (Tosa::Conv2d { window, groups } | Tosa::Conv3d { window, groups }, &[input, weights, bias, ..]) => {
                self.convolution([input, weights, bias], operands.get(3).copied(), window, Some(*groups), ty)
            }
            (Tosa::DepthwiseConv2d { window }, &[input, weights, bias, ..]) => {
                self.convolution([input, weights, bias], operands.get(3).copied(), window, None, ty)
            }
            (Tosa::AvgPool2d { kernel, window }, &[input]) => self.average_pool(input, kernel, window, ty),
            (Tosa::MaxPool2d { kernel, window }, &[input]) => self.pool(input, ReduceOp::Max, kernel, window, ty),
            (Tosa::Resize { mode, axes }, &[input]) => self.resize(input, *mode, axes, ty)?,
            (&Tosa::Reduce { op, axis }, &[input]) => self.generic(ty, |lowering, body, mut at| {
                let binder = lowering.binder(lowering.ty(input).shape[axis]);
                at[axis] = binder.into();
                let element = lowering.read(body, input, at);
                body.reduce(op, vec![binder], element)
            }),
            (&Tosa::ArgMax { axis }, &[input]) => self.arg_max(input, axis, ty),
            (&Tosa::Scatter { combine }, &[initial, indices, updates]) => {
                self.push_one(OpKind::Scatter { initial, indices, updates, combine }, ty)
            }
            (&Tosa::Extension(Extension::Scan { op, axis }), &[source]) => {
                self.push_one(OpKind::Scan { source, op, axis }, ty)
            }
            (&Tosa::Extension(Extension::ArgSort { axis, descending, .. }), &[source]) => {
                self.push_one(OpKind::ArgSort { source, axis, descending }, ty)
            }
            (&Tosa::Composite(Composite::Suppression { form, keeps_least, .. }), &[boxes, scores, least, overlap]) => {
                self.push_one(OpKind::Suppress { operands: [boxes, scores, least, overlap], form, keeps_least }, ty)
            }
            (&Tosa::Composite(Composite::ScaledProduct { bits }), &[left, left_scales, codes, scales, points])
                if let [Some(codes), Some(scales), Some(points)] =
                    [codes, scales, points].map(|own| self.constants.get(&own).cloned()) =>
            {
                self.scaled_product([left, left_scales], [&codes, &scales, &points], bits, ty)?
            }
            (&Tosa::Extension(Extension::ReadSize { size }), &[count]) => {
                let count = self.scalar_i32(count);
                self.push(OpKind::ReadSize { symbol: size, count }, &[]);
                self.constant(Tensor::from_vec(vec![0], Vec::<i32>::new())?)
            }
            (&Tosa::Extension(Extension::NameSize { size, value }), []) => {
                self.name_size(size, value);
                self.constant(Tensor::from_vec(vec![0], Vec::<i32>::new())?)
            }
            (&Tosa::Composite(Composite::Attention { scale, ref mask, nan_rows }), &[query, key, value, ..]) => {
                let mut attention = Attention { query, key, value, scale, mask: None, key_ranges: None, nan_rows };
                if !mask.is_empty() {
                    attention.mask = Some(self.mask(mask, &operands[3..], &attention.scores_shape(&self.types))?);
                }
                self.push_one(OpKind::Attention(attention), ty)
            }
            _ => match self.movement(op, operands, ty) {
                Some(result) => result,
                None => bail!("{op:?} has no lowering for {} operands", operands.len()),
            },
        })
    }

    fn matmul(&mut self, a: TensorId, b: TensorId, zero_point: Option<TensorId>, ty: &TensorType) -> TensorId {
        self.generic(ty, |lowering, body, at| {
            let depth = lowering.binder(lowering.ty(a).shape[2]);
            let left = lowering.read(body, a, vec![at[0], at[1], depth.into()]);
            let right = lowering.read(body, b, vec![at[0], depth.into(), at[2]]);
            let right = lowering.centered(body, right, zero_point);
            sum_of_products(body, vec![depth], [left, right], ty.dtype)
        })
    }

    /// The least position that holds the greatest value, or a NaN.
    fn arg_max(&mut self, input: TensorId, axis: usize, ty: &TensorType) -> TensorId {
        let extent = self.ty(input).shape[axis];
        self.generic(ty, |lowering, body, at| {
            let mut along_axis = |body: &mut BodyBuilder| {
                let binder = lowering.binder(extent);
                (binder, lowering.read(body, input, [&at[..axis], &[binder.into()], &at[axis..]].concat()))
            };
            let ((first, element), (second, candidate)) = (along_axis(body), along_axis(body));
            let greatest = body.reduce(ReduceOp::Max, vec![first], element);
            let mut wins = body.compare(CompareOp::Equal, candidate, greatest);
            if body.dtype(candidate).is_float() {
                let is_nan = body.compare(CompareOp::NotEqual, candidate, candidate);
                wins = body.binary(BinaryOp::Or, wins, is_nan);
            }
            let (position, never) = (body.index_value(second.into(), DType::I32), body.constant(i32::MAX));
            let ranked = body.select(wins, position, never);
            body.reduce(ReduceOp::Min, vec![second], ranked)
        })
    }

    fn name_size(&mut self, size: Symbol, value: Expr) {
        // The greatest `i32` may be a value that has saturated.
        let most = size.max.unwrap_or((MAX_ELEMENTS - 1).into());
        let causes = [(value - size.min, format!("is under {}", size.min)), (most - value, format!("is over {most}"))];
        for (nonnegative, cause) in causes.into_iter().filter(|(room, _)| !room.is_nonnegative()) {
            let message = crate::error!("a size that depends on the data {cause}").in_nodes([&self.origin]).to_string();
            self.push(OpKind::Check(Check { nonnegative, message }), &[]);
        }
        self.push(OpKind::SetSize { symbol: size, value }, &[]);
    }
}

/// Narrow integer factors widen to the sum's type first.
fn sum_of_products(body: &mut BodyBuilder, binders: Vec<Index>, factors: [NodeId; 2], dtype: DType) -> NodeId {
    let [left, right] = factors.map(|factor| body.convert(factor, dtype));
    let product = body.binary(BinaryOp::Mul, left, right);
    body.reduce(ReduceOp::Sum, binders, product)
}
