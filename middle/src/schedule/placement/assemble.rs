//! Concatenation and padding, with each piece computed in place where it can be.

use std::collections::HashMap;

use super::{Destination, Placer, movable_results};
use crate::linalg::{Block, Body, Op, OpKind, Piece, TensorId};
use crate::schedule::View;
use crate::{Expr, Index, Result, Scalar};

/// With fewer channels, a convolution reads a picture as well in any order.
const MANY_CHANNELS: i64 = 16;

/// A convolution's padded input is a copy anyway, so it can have its channels innermost, as the fastest plans need.
pub(super) fn padded_order(body: &Body, producers: &HashMap<TensorId, &Op>) -> Option<(TensorId, Vec<usize>)> {
    let product = body.as_product()?;
    let input = body.load(body.factor(product.factors[0])?.load)?;
    let is_padded = matches!(producers.get(&input.source)?.kind, OpKind::Assemble { fill: Some(_), .. });
    let is_channel =
        |binder: &Index| input.index.last() == Some(&(*binder).into()) && binder.extent.estimate() >= MANY_CHANNELS;
    let has_taps = input.index.len() == 4 && product.binders.len() == 3;
    (is_padded && has_taps && product.binders.iter().any(is_channel)).then(|| (input.source, vec![0, 1, 2, 3]))
}

impl Placer<'_> {
    pub(super) fn place_pieces(&mut self, block: &Block) {
        let movable = movable_results(block);
        for op in &block.ops {
            let OpKind::Assemble { pieces, .. } = &op.kind else { continue };
            if !self.has_early_shape(op.results[0]) {
                continue;
            }
            for piece in pieces.iter().filter(|piece| movable.contains(&piece.source)) {
                self.destinations
                    .entry(piece.source)
                    .or_insert_with(|| Destination::PieceOf(op.results[0], piece.clone()));
            }
        }
    }

    /// Whether the tensor's shape is known before any of its pieces is computed.
    pub(super) fn has_early_shape(&self, tensor: TensorId) -> bool {
        let mut symbols = self.function.ty(tensor).shape.iter().flat_map(|extent| extent.symbols());
        symbols.all(|symbol| !self.program.data_dependent.contains(&symbol))
    }

    /// The first piece that prefers a layout chooses that of the whole. One before it that does not stays apart.
    pub(super) fn place_piece(&mut self, whole: TensorId, piece: &Piece, order: Option<&[usize]>) -> Option<View> {
        let is_settled =
            self.views.contains_key(&whole) || matches!(self.destinations.get(&whole), Some(Destination::Exact(_)));
        if order.is_none() && !is_settled {
            return None;
        }
        let order = order.map(|order| self.order_of_whole(piece, order));
        Some(self.place(whole, order).piece(piece, self.function.ty(piece.source)))
    }

    /// Follows a piece's order. An axis along which the piece has extent 1 goes outside.
    fn order_of_whole(&self, piece: &Piece, order: &[usize]) -> Vec<usize> {
        let extents = piece.extents(self.function.ty(piece.source));
        let mut axes: Vec<usize> = (0..extents.len()).collect();
        axes.sort_by_key(|&axis| {
            order.iter().position(|&own| Some(own) == piece.axes[axis] && extents[axis] != Expr::ONE)
        });
        axes
    }

    pub(super) fn assemble(&mut self, pieces: &[Piece], fill: Option<Scalar>, result: TensorId) -> Result<()> {
        let largest = pieces.iter().max_by_key(|piece| self.function.ty(piece.source).elements().estimate());
        let order = largest.map(|piece| self.order_of_whole(piece, &self.views[&piece.source].order()));
        let whole = self.place(result, order);
        // The pieces may be read again, so the whole must stay as it is.
        self.disposable.remove(&result);
        self.disposable.extend(self.padded_states.take(&result));
        for piece in pieces {
            let source = self.function.ty(piece.source);
            self.copy_part(piece.source, result, whole.piece(piece, source))?;
            if let Some(fill) = fill {
                self.fill_around(result, &piece.offset, &piece.extents(source), fill)?;
            }
        }
        Ok(())
    }

    /// Fills the slabs on both sides of a box, axis by axis from the outermost.
    fn fill_around(&mut self, tensor: TensorId, start: &[Expr], extents: &[Expr], fill: Scalar) -> Result<()> {
        let whole = self.views[&tensor].clone();
        let (mut corner, mut shape) = (vec![Expr::ZERO; start.len()], whole.shape.clone());
        for axis in whole.order() {
            let end = start[axis] + extents[axis];
            let mut slabs = Vec::new();
            for (from, to) in [(Expr::ZERO, start[axis]), (end, whole.shape[axis])] {
                (corner[axis], shape[axis]) = (from, to - from);
                slabs.push(whole.part(&corner, shape.clone()));
            }
            if slabs[0].shape == slabs[1].shape {
                // Two equal slabs are one view with an axis more.
                let distance = slabs[1].offset - slabs[0].offset;
                slabs.truncate(1);
                slabs[0].shape.push(2.into());
                slabs[0].strides.push(distance);
            }
            for slab in slabs {
                self.compute_part(Body::build(|body| body.constant(fill)), tensor, slab)?;
            }
            (corner[axis], shape[axis]) = (start[axis], extents[axis]);
        }
        Ok(())
    }
}
