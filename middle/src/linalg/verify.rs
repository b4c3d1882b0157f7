//! The invariants of linalg:
//!
//! - A tensor is defined once, before its uses, in their block or one around it.
//! - An indexing map or a piece's layout has the rank of its tensor.
//! - A body depends on no index but its result's iterators, and gives its result's element type.
//! - The operands of a scalar operation have the types that it needs.
//! - Regions give results of the types that their op has, and conditions and sizes are `i32` scalars.

use super::*;
use crate::expr::Atom;
use crate::{DType, Expr, Result, TensorType, ensure};

impl Function {
    pub fn verify(&self) -> Result<()> {
        let mut verifier = Verifier { function: self, visible: vec![None; self.types.len()] };
        let arguments =
            self.inputs.iter().map(|&(_, tensor)| tensor).chain(self.states.iter().map(|state| state.current));
        let expected = self.output_names.len() + self.states.len();
        ensure!(
            self.body.results.len() == expected,
            "the function has {} results, not {expected}",
            self.body.results.len()
        );
        verifier.block(&self.body, &arguments.collect::<Vec<_>>())
    }
}

struct Verifier<'a> {
    function: &'a Function,
    /// By tensor: `None` until it is defined, and false once its block has ended.
    visible: Vec<Option<bool>>,
}

impl Verifier<'_> {
    fn define(&mut self, tensors: &[TensorId]) -> Result<()> {
        for tensor in tensors {
            ensure!(self.visible.get(tensor.position()) == Some(&None), "{tensor} is defined twice, or has no type");
            self.visible[tensor.position()] = Some(true);
        }
        Ok(())
    }

    fn hide(&mut self, tensors: &[TensorId]) {
        tensors.iter().for_each(|tensor| self.visible[tensor.position()] = Some(false));
    }

    fn types(&self, tensors: &[TensorId]) -> Result<Vec<&TensorType>> {
        for tensor in tensors {
            ensure!(
                self.visible.get(tensor.position()) == Some(&Some(true)),
                "{tensor} is used where it is not defined"
            );
        }
        Ok(self.declared(tensors))
    }

    fn declared(&self, tensors: &[TensorId]) -> Vec<&TensorType> {
        tensors.iter().map(|&tensor| self.function.ty(tensor)).collect()
    }

    fn block(&mut self, block: &Block, arguments: &[TensorId]) -> Result<()> {
        self.define(arguments)?;
        for op in &block.ops {
            let place = || op.results.first().map_or("an op without results".into(), TensorId::to_string);
            self.op(op).map_err(|error| error.within(place()))?;
        }
        self.types(&block.results)?;
        block.ops.iter().for_each(|op| self.hide(&op.results));
        Ok(())
    }

    fn op(&mut self, op: &Op) -> Result<()> {
        self.types(&op.kind.operands())?;
        match &op.kind {
            OpKind::If { then_block, else_block, .. } => {
                [then_block, else_block].iter().try_for_each(|block| self.block(block, &[]))?
            }
            OpKind::Attention(Attention { mask: Some(mask), .. }) => {
                self.define(&[mask.score])?;
                self.hide(&[mask.score]);
            }
            OpKind::While { carried, test, body, .. } => {
                self.block(test, carried)?;
                self.block(body, &[])?;
                self.hide(carried);
            }
            _ => {}
        }
        self.define(&op.results)?;
        self.signature(&op.kind, &self.declared(&op.results))
    }

    fn signature(&self, kind: &OpKind, results: &[&TensorType]) -> Result<()> {
        let word = TensorType { dtype: DType::I32, shape: Vec::new() };
        let gives = |tensors: &[TensorId], expected: &[&TensorType]| -> Result<()> {
            let found = self.declared(tensors);
            ensure!(found == expected, "expected the types {expected:?}, but found {found:?}");
            Ok(())
        };
        // A symbol stands for whatever extent a region gives there.
        let fits = |tensors: &[TensorId]| -> Result<()> {
            let found = self.declared(tensors);
            let is_met = |(own, found): (&Expr, &Expr)| own == found || matches!(own.as_atom(), Some(Atom::Symbol(_)));
            let fit = |(own, found): (&&TensorType, &&TensorType)| {
                (own.dtype, own.rank()) == (found.dtype, found.rank()) && own.shape.iter().zip(&found.shape).all(is_met)
            };
            let all_fit = found.len() == results.len() && results.iter().zip(&found).all(fit);
            ensure!(all_fit, "expected the types {results:?}, but found {found:?}");
            Ok(())
        };
        match (kind, results) {
            (OpKind::Constant(value), [ty]) => {
                ensure!(value.ty() == **ty, "a constant of type {} is declared as {ty}", value.ty());
            }
            (OpKind::Generic(body), [ty]) => self.body(body, ty)?,
            (OpKind::Assemble { pieces, fill }, [ty]) => {
                ensure!(fill.is_none() || pieces.len() == 1, "a fill goes around exactly one piece");
                pieces.iter().try_for_each(|piece| self.piece(piece, ty))?;
            }
            (OpKind::Attention(attention @ Attention { query, key, value, key_ranges, mask, .. }), [_]) => {
                let mut tensors = [query, key, value].into_iter().chain(key_ranges);
                ensure!(tensors.all(|&own| self.function.ty(own).rank() == 4), "attention takes tensors of rank 4");
                let scores = TensorType::new(DType::F32, attention.scores_shape(&self.function.types));
                mask.iter().try_for_each(|mask| self.body(&mask.body, &scores))?;
            }
            (OpKind::Scatter { initial: source, .. } | OpKind::Scan { source, .. }, [_]) => gives(&[*source], results)?,
            (OpKind::ArgSort { source, axis, .. }, [ty]) => {
                let others = |shape: &[Expr]| Some([shape.get(..*axis)?, shape.get(axis + 1..)?].concat());
                let kept =
                    others(&ty.shape).filter(|own| Some(own) == others(&self.function.ty(*source).shape).as_ref());
                ensure!(kept.is_some(), "a sort keeps its other axes");
            }
            (OpKind::Suppress { operands, .. }, [ty]) => {
                let ranks = operands.map(|operand| self.function.ty(operand).rank());
                ensure!(ranks == [3, 3, 0, 0] && ty.rank() == 3, "suppression takes boxes, scores and two thresholds");
            }
            (OpKind::Check(_) | OpKind::SetSize { .. }, []) => {}
            (OpKind::ReadSize { count, .. }, []) => gives(&[*count], &[&word])?,
            (OpKind::If { condition, then_block, else_block }, _) => {
                gives(&[*condition], &[&word])?;
                fits(&then_block.results).and(fits(&else_block.results))?;
            }
            (OpKind::While { initial, carried, test, body }, _) => {
                gives(&test.results, &[&word])?;
                gives(carried, results).and(fits(initial)).and(fits(&body.results))?;
            }
            _ => crate::bail!("the op cannot have {} results", results.len()),
        }
        Ok(())
    }

    fn piece(&self, piece: &Piece, result: &TensorType) -> Result<()> {
        let source = self.function.ty(piece.source);
        for rank in [piece.axes.len(), piece.offset.len()] {
            ensure!(rank == result.rank(), "a layout of rank {rank} is given for a tensor of rank {}", result.rank());
        }
        ensure!(
            piece.axes.iter().flatten().all(|&axis| axis < source.rank()),
            "a layout names an axis that {source} lacks"
        );
        ensure!(source.dtype == result.dtype, "a piece of {} is put in a tensor of {}", source.dtype, result.dtype);
        Ok(())
    }

    fn body(&self, body: &Body, result: &TensorType) -> Result<()> {
        for (id, node) in body.nodes() {
            self.node(body, node, body.dtype(id)).map_err(|error| error.within(id))?;
        }
        let (root, iterators) = (body.root(), iterators(&result.shape));
        ensure!(body.dtype(root) == result.dtype, "the body gives {}, but the result is {result}", body.dtype(root));
        for index in &body.free_indices()[root.position()] {
            ensure!(iterators.contains(index), "{index} < {} is neither an iterator nor bound", index.extent);
        }
        Ok(())
    }

    fn node(&self, body: &Body, node: &Node, dtype: DType) -> Result<()> {
        let operands: Vec<DType> = node.operands().into_iter().map(|operand| body.dtype(operand)).collect();
        let fits = match node {
            Node::Const(value) => value.dtype() == dtype,
            Node::FromIndex(_) => dtype.is_integer(),
            Node::Test(_) => dtype == DType::Bool,
            Node::Load(load) => {
                let (source, rank) = (self.function.ty(load.source), load.index.len());
                ensure!(
                    rank == source.rank(),
                    "an indexing map of rank {rank} is given for a tensor of rank {}",
                    source.rank()
                );
                source.dtype == dtype && operands.iter().all(|lookup| lookup.is_integer())
            }
            Node::Unary(..) | Node::Binary(..) | Node::Reduce { .. } => {
                operands.iter().all(|&operand| operand == dtype)
            }
            Node::Compare(..) => operands[0] == operands[1] && dtype == DType::Bool,
            Node::Select(..) => operands == [DType::Bool, dtype, dtype],
            Node::Convert(_) => true,
            Node::Bitcast(_) => operands[0].bytes() == dtype.bytes(),
        };
        ensure!(fits, "`{node}` cannot give {dtype} from {operands:?}");
        Ok(())
    }
}
