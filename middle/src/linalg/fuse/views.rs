//! The first step of fusion: readers see through whatever only moves elements, across regions too.

use std::collections::{HashMap, HashSet};

use super::{FusionPolicy, cost, substitute};
use crate::expr::{Atom, Guard};
use crate::linalg::{Body, BodyBuilder, Function, Load, NodeId, Op, OpKind, Piece, TensorId};
use crate::{DType, Expr, Scalar, TensorType};

/// A concatenation of more pieces costs more in selects than it saves.
const MOST_PIECES: usize = 3;
/// A body with more nodes takes in no more pads and concatenations, whose nesting could grow without bound.
const MOST_NODES: usize = 48;
/// A view with more atoms in its map goes to memory, since a chain of reshapes and transposes may not simplify.
const MOST_ATOMS: usize = 96;

#[derive(Clone)]
enum Transparent {
    /// A view, or a small body that reads nothing.
    Body(Body),
    Assemble(Vec<Piece>, Option<Scalar>),
}

struct Views<'a> {
    types: &'a [TensorType],
    policy: FusionPolicy,
    transparent: HashMap<TensorId, Transparent>,
    /// Which tensors an op other than a generic one needs, or a block gives.
    needed_in_memory: Vec<bool>,
}

pub(super) fn inline_views(function: &mut Function, policy: FusionPolicy) {
    let mut needed_in_memory = vec![false; function.types.len()];
    let mut need = |tensors: &[TensorId]| tensors.iter().for_each(|tensor| needed_in_memory[tensor.position()] = true);
    need(&function.body.results);
    function.body.visit(&mut |op| {
        op.kind.blocks().into_iter().for_each(|block| need(&block.results));
        match &op.kind {
            OpKind::Generic(_) => {}
            OpKind::Attention(attention) => need(&[attention.query, attention.key, attention.value]),
            other => need(&other.operands()),
        }
    });
    let mut views = Views { types: &function.types, policy, transparent: HashMap::new(), needed_in_memory };
    function.body.visit_mut(&mut |op| views.op(op));
}

impl Views<'_> {
    fn op(&mut self, op: &mut Op) {
        let transparent = match &mut op.kind {
            OpKind::Constant(value) => {
                value.splat_value().map(|value| Transparent::Body(Body::build(|b| b.constant(value))))
            }
            OpKind::Generic(body) => {
                *body = self.rewrite(body);
                is_transparent(body).then(|| Transparent::Body(body.clone()))
            }
            OpKind::Assemble { pieces, fill } => {
                pieces.iter_mut().for_each(|piece| self.see_through_transpose(piece));
                let inline = pieces.len() <= MOST_PIECES && !self.needed_in_memory[op.results[0].position()];
                inline.then(|| Transparent::Assemble(pieces.clone(), *fill))
            }
            OpKind::Attention(attention) => {
                attention.mask.iter_mut().for_each(|mask| mask.body = self.rewrite(&mask.body));
                None
            }
            _ => None,
        };
        self.transparent.extend(transparent.map(|transparent| (op.results[0], transparent)));
    }

    fn rewrite(&self, body: &Body) -> Body {
        let body = body.map_loads(|builder, load, dtype| self.read(builder, load, dtype));
        // A view leaves the choice to its own readers.
        if body.as_view().is_some() || body.nodes().len() > MOST_NODES {
            return body;
        }
        // Both take whole words of their input. Integers are also padded with their zero point, which no guard gives.
        let sums_integers_or_blocks =
            body.as_product().is_some_and(|product| body.dtype(product.sum).is_integer() || product.total.is_some());
        let (reduces, contracts) =
            (body.reductions().next().is_some(), sums_integers_or_blocks || cost::is_contraction(&body));
        let through_pieces = body.map_loads(|builder, load, dtype| match self.transparent.get(&load.source) {
            Some(Transparent::Assemble(pieces, fill))
                if load.lookups.is_empty()
                    && (!reduces || fill.is_some())
                    && (!contracts || self.policy.guarded_contractions) =>
            {
                self.read_pieces(builder, &load, pieces, *fill, dtype)
            }
            _ => builder.load(load, dtype),
        });
        let operands = |body: &Body| body.loads().map(|(_, load)| load.source).collect::<HashSet<_>>().len();
        if operands(&through_pieces) <= self.policy.max_operands.max(operands(&body)) { through_pieces } else { body }
    }

    fn read(&self, builder: &mut BodyBuilder, load: Load, dtype: DType) -> NodeId {
        match self.transparent.get(&load.source) {
            Some(Transparent::Body(body)) if load.lookups.is_empty() || body.as_view().is_some() => {
                let shape = &self.types[load.source.position()].shape;
                substitute(builder, &load, body, shape, &mut BodyBuilder::load)
            }
            _ => builder.load(load, dtype),
        }
    }

    fn read_pieces(
        &self,
        builder: &mut BodyBuilder,
        load: &Load,
        pieces: &[Piece],
        fill: Option<Scalar>,
        dtype: DType,
    ) -> NodeId {
        let whole = Guard::inside(&load.index, &self.types[load.source.position()].shape);
        let mut value = fill.map(|fill| builder.constant(fill));
        for piece in pieces.iter().rev() {
            let ty = &self.types[piece.source.position()];
            let within: Vec<Expr> = load.index.iter().zip(&piece.offset).map(|(&at, &offset)| at - offset).collect();
            let inside = Guard::inside(&within, &piece.extents(ty)).given(&whole);
            let mut index = vec![Expr::ZERO; ty.rank()];
            piece
                .axes
                .iter()
                .zip(within)
                .filter_map(|(axis, at)| axis.zip(Some(at)))
                .for_each(|(axis, at)| index[axis] = at);
            let part = Load { source: piece.source, index, guard: inside.and(&load.guard), lookups: Vec::new() };
            let (element, applies) = (self.read(builder, part, dtype), builder.test(inside));
            value = Some(value.map_or(element, |otherwise| builder.select(applies, element, otherwise)));
        }
        let value = value.unwrap_or_else(|| builder.constant(Scalar::zero(dtype)));
        builder.guarded(load.guard.clone(), value)
    }

    /// Lets the tensor behind a transpose be the piece itself, so that it can be computed in place.
    fn see_through_transpose(&self, piece: &mut Piece) {
        let Some(Transparent::Body(body)) = self.transparent.get(&piece.source) else { return };
        let Some(view) = body.as_view() else { return };
        let mut source_axis_of = vec![None; self.types[piece.source.position()].rank()];
        for (axis, (at, &extent)) in view.index.iter().zip(&self.types[view.source.position()].shape).enumerate() {
            match at.as_atom() {
                Some(Atom::Index(iterator)) if iterator.extent == extent => {
                    source_axis_of[iterator.id as usize] = Some(axis)
                }
                _ if extent == Expr::ONE => {}
                _ => return,
            }
        }
        if self.types[view.source.position()].elements() == self.types[piece.source.position()].elements() {
            piece.axes.iter_mut().for_each(|axis| *axis = axis.and_then(|axis| source_axis_of[axis]));
            piece.source = view.source;
        }
    }
}

fn is_transparent(body: &Body) -> bool {
    let mut atoms = 0;
    body.expressions().into_iter().for_each(|expression| expression.visit_atoms(&mut |_| atoms += 1));
    let reads_nothing = body.loads().next().is_none() && body.reductions().next().is_none() && body.nodes().len() <= 4;
    atoms <= MOST_ATOMS && (body.as_view().is_some() || reads_nothing)
}
