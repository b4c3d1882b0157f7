//! Attention, which stays one op, and the passes that prepare its mask.

mod finite;
mod ranges;

use std::hash::Hash;

pub use finite::flag_infinite_masks;
pub use ranges::find_key_ranges;

use super::{Body, Load, Node, NodeId, TensorId, iterators};
use crate::tosa::NanRows;
use crate::{Expr, Index, Scalar, TensorType};

/// As [`crate::tosa::Composite::Attention`].
#[derive(Clone, Debug, PartialEq)]
pub struct Attention {
    pub query: TensorId,
    pub key: TensorId,
    pub value: TensorId,
    pub scale: Scalar,
    pub mask: Option<Mask>,
    /// `i32 [B, H or 1, S, 2]`: for each query, how many keys there are from the first that may count to the end, and
    /// from the start to the last that may. The others add exactly nothing. At sizes where it is empty, all may count.
    pub key_ranges: Option<TensorId>,
    pub nan_rows: NanRows,
}

/// What the model does to each score before the softmax. That only rises or only falls with the score.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask<Source = TensorId> {
    /// Stands for the score, of rank 0, and is visible only in the body.
    pub score: Source,
    /// Its iterators are the batch, the head, the query and the key.
    pub body: Body<Source>,
}

impl Attention {
    /// `[B, H, S, T]`.
    pub fn scores_shape(&self, types: &[TensorType]) -> Vec<Expr> {
        [&types[self.query.position()].shape[..3], &types[self.key.position()].shape[2..3]].concat()
    }

    /// Those of the mask.
    pub fn iterators(&self, types: &[TensorType]) -> [Index; 4] {
        let all = iterators(&self.scores_shape(types));
        [all[0], all[1], all[2], all[3]]
    }
}

impl<S: Copy + Eq + Hash> Mask<S> {
    /// All but that of the score.
    pub fn loads(&self) -> impl Iterator<Item = &Load<S>> {
        self.body.loads().map(|(_, load)| load).filter(|load| load.source != self.score)
    }

    /// If the last step sets some scores to minus infinity: where it does, and the score elsewhere.
    pub fn hiding(&self) -> Option<[NodeId; 2]> {
        let Node::Select(is_hidden, fill, score) = *self.body.node(self.body.root()) else { return None };
        (*self.body.node(fill) == Node::Const(f32::NEG_INFINITY.into())).then_some([is_hidden, score])
    }
}

impl<S> Load<S> {
    pub fn mentions(&self, index: Index) -> bool {
        self.index.iter().any(|at| at.mentions(index))
    }
}
