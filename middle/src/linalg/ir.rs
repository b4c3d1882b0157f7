//! Functions, blocks and operations.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Attention, Body};
use crate::expr::Atom;
use crate::scalar::ReduceOp;
use crate::tosa::{BoxForm, Check};
use crate::{Expr, Index, Scalar, Symbol, Tensor, TensorType};

crate::id_type! {
    /// A tensor, visible after its definition in its block and in blocks nested there.
    TensorId
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// By [`TensorId`].
    pub types: Vec<TensorType>,
    pub inputs: Vec<(String, TensorId)>,
    pub output_names: Vec<String>,
    pub states: Vec<State>,
    /// Its results are the outputs, and then each state's next value.
    pub body: Block,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub name: String,
    pub initial: Tensor,
    pub current: TensorId,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub ops: Vec<Op>,
    pub results: Vec<TensorId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    pub kind: OpKind,
    pub results: Vec<TensorId>,
    /// The nodes of the model that it computes.
    pub origins: Vec<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OpKind {
    Constant(Tensor),
    /// Each element is the body's value at the result's [`iterators`], which are parallel.
    Generic(Body),
    /// Concatenation and padding: disjoint pieces that cover the result, or one piece and a `fill` around it.
    Assemble {
        pieces: Vec<Piece>,
        fill: Option<Scalar>,
    },
    Attention(Attention),
    /// As [`crate::tosa::Op::Scatter`].
    Scatter {
        initial: TensorId,
        indices: TensorId,
        updates: TensorId,
        combine: Option<ReduceOp>,
    },
    /// As [`crate::tosa::Extension::Scan`].
    Scan {
        source: TensorId,
        op: ReduceOp,
        axis: usize,
    },
    /// As [`crate::tosa::Composite::Suppression`], with its operands.
    Suppress {
        operands: [TensorId; 4],
        form: BoxForm,
        keeps_least: bool,
    },
    /// As [`crate::tosa::Extension::ArgSort`]. The result's type has the count.
    ArgSort {
        source: TensorId,
        axis: usize,
        descending: bool,
    },
    Check(Check),
    /// Defines `symbol` as the value of an `i32` scalar.
    ReadSize {
        symbol: Symbol,
        count: TensorId,
    },
    SetSize {
        symbol: Symbol,
        value: Expr,
    },
    /// A condition is an `i32` scalar. Where the blocks' results differ in an extent, it defines the symbol there.
    If {
        condition: TensorId,
        then_block: Block,
        else_block: Block,
    },
    /// `carried` start as `initial`, and are visible in both blocks. `test` gives the condition, and `body`
    /// their next values. The results are their last values. Where an extent changes, it defines the symbol there.
    While {
        initial: Vec<TensorId>,
        carried: Vec<TensorId>,
        test: Block,
        body: Block,
    },
}

/// A tensor's place within a larger one.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub source: TensorId,
    /// For each axis of the result, the axis of the source that runs along it. Other axes have extent 1.
    pub axes: Vec<Option<usize>>,
    pub offset: Vec<Expr>,
}

/// Indices with an id below this are iterators. A reduction's binders and a load's lookups have higher ones.
pub const FIRST_BINDER: u32 = 64;

/// The iterators of a generic op whose result has this shape: `i0` runs along axis 0, and so on.
pub fn iterators(shape: &[Expr]) -> Vec<Index> {
    (0..).zip(shape).map(|(axis, &extent)| Index::new(axis, extent)).collect()
}

/// The indexing map that reads the element which is being computed.
pub fn identity_map(shape: &[Expr]) -> Vec<Expr> {
    iterators(shape).into_iter().map(Expr::from).collect()
}

impl Function {
    pub fn ty(&self, tensor: TensorId) -> &TensorType {
        &self.types[tensor.position()]
    }

    /// The symbols that are extents of `results`, each with the other extent that its tensor in `sources` has there.
    pub fn changed_sizes(&self, results: &[TensorId], sources: &[TensorId]) -> BTreeMap<Symbol, Expr> {
        let shapes = results.iter().zip(sources).map(|(&result, &source)| (self.ty(result), self.ty(source)));
        let extents = shapes.flat_map(|(result, source)| result.shape.iter().zip(&source.shape));
        let changed = extents.filter(|(own, source)| own != source).filter_map(|(own, &source)| match own.as_atom() {
            Some(Atom::Symbol(symbol)) => Some((symbol, source)),
            _ => None,
        });
        changed.collect()
    }

    /// The symbols that get their values as the function runs.
    pub fn defined_sizes(&self, block: &Block) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        block.visit(&mut |op| match &op.kind {
            OpKind::ReadSize { symbol, .. } | OpKind::SetSize { symbol, .. } => symbols.push(*symbol),
            OpKind::If { then_block: Block { results, .. }, .. } | OpKind::While { initial: results, .. } => {
                symbols.extend(self.changed_sizes(&op.results, results).into_keys());
            }
            _ => {}
        });
        symbols
    }
}

impl Piece {
    /// The piece's extent along each axis of the result.
    pub fn extents(&self, source: &TensorType) -> Vec<Expr> {
        self.axes.iter().map(|axis| axis.map_or(Expr::ONE, |axis| source.shape[axis])).collect()
    }
}

impl Block {
    /// Calls `visit` on every op, those of nested blocks right after their owner.
    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Op)) {
        for op in &self.ops {
            visit(op);
            op.kind.blocks().into_iter().for_each(|block| block.visit(visit));
        }
    }

    pub fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Op)) {
        for op in &mut self.ops {
            visit(op);
            op.kind.blocks_mut().into_iter().for_each(|block| block.visit_mut(visit));
        }
    }

    /// Before each op, nested ones first, puts the generic ops that `prepare` gives for it with their results.
    pub(super) fn insert_before(&mut self, prepare: &mut impl FnMut(&mut Op) -> Vec<(Body, TensorId)>) {
        for mut op in std::mem::take(&mut self.ops) {
            op.kind.blocks_mut().into_iter().for_each(|block| block.insert_before(prepare));
            for (body, result) in prepare(&mut op) {
                self.ops.push(Op { kind: OpKind::Generic(body), results: vec![result], origins: op.origins.clone() });
            }
            self.ops.push(op);
        }
    }
}

impl OpKind {
    /// The tensors that the op reads, nested blocks aside. One may be listed more than once.
    pub fn operands(&self) -> Vec<TensorId> {
        match self {
            Self::Constant(_) | Self::Check(_) | Self::SetSize { .. } => Vec::new(),
            Self::Generic(body) => body.loads().map(|(_, load)| load.source).collect(),
            Self::Assemble { pieces, .. } => pieces.iter().map(|piece| piece.source).collect(),
            Self::Attention(a) => {
                let of_mask = a.mask.iter().flat_map(|mask| mask.loads()).map(|load| load.source);
                [a.query, a.key, a.value].into_iter().chain(a.key_ranges).chain(of_mask).collect()
            }
            Self::Scatter { initial, indices, updates, .. } => vec![*initial, *indices, *updates],
            Self::Suppress { operands, .. } => operands.to_vec(),
            Self::Scan { source, .. } | Self::ArgSort { source, .. } => vec![*source],
            Self::ReadSize { count: only, .. } | Self::If { condition: only, .. } => vec![*only],
            Self::While { initial, .. } => initial.clone(),
        }
    }

    /// The tensors that the op and its nested blocks read or give as results.
    pub fn all_operands(&self) -> Vec<TensorId> {
        let mut operands = self.operands();
        for block in self.blocks() {
            operands.extend(block.ops.iter().flat_map(|op| op.kind.all_operands()));
            operands.extend(&block.results);
        }
        operands
    }

    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::If { then_block: a, else_block: b, .. } | Self::While { test: a, body: b, .. } => vec![a, b],
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::If { then_block: a, else_block: b, .. } | Self::While { test: a, body: b, .. } => vec![a, b],
            _ => Vec::new(),
        }
    }
}
