//! Finds the next values of states and of loops that can be computed in their homes.

use super::{Destination, Placer};
use crate::linalg::{Block, Op, OpKind, State, TensorId, identity_map};
use crate::schedule::View;
use crate::{Expr, Symbol};

impl<'a> Placer<'a> {
    pub(super) fn direct_to_state(&mut self, state: &State, next: TensorId) {
        let (body, source) = (&self.function.body, self.before_retyping(next));
        let home = self.next_home(state, source);
        let is_in_body = self.producers.get(&source).is_some_and(|&op| is_in(body, op));
        if !is_in_body {
            return;
        }
        if (source == next && self.appends(next, state.current, &home, body)) || self.branches_in_place(state, source) {
            self.destinations.entry(source).or_insert(Destination::Exact(home));
        } else if let Some(first) = self.first_of_scatters(state.current, next) {
            let home = self.next_home(state, first);
            self.destinations.insert(first, Destination::Exact(home));
            self.padded_states.insert(first);
        }
    }

    /// If `next` comes from scatters into `current` once that is padded, and nothing else reads what they overwrite:
    /// the padded tensor.
    fn first_of_scatters(&self, current: TensorId, next: TensorId) -> Option<TensorId> {
        let (mut tensor, mut is_overwritten) = (next, false);
        loop {
            let op = self.producers.get(&tensor).filter(|op| is_in(&self.function.body, op))?;
            let earlier = match &op.kind {
                OpKind::Generic(body) => body.as_view()?.source,
                &OpKind::Scatter { initial, .. } => {
                    is_overwritten = true;
                    initial
                }
                OpKind::Assemble { pieces, .. } if is_overwritten => {
                    let [piece] = &pieces[..] else { return None };
                    let is_at_start = piece.offset.iter().all(|&own| own == Expr::ZERO)
                        && piece.axes.iter().enumerate().all(|(axis, &own)| own == Some(axis));
                    let fits =
                        self.function.ty(tensor).shape == self.function.ty(next).shape && self.has_early_shape(tensor);
                    let is_alone = piece.source == current && self.uses[current.position()] == 1;
                    return (is_at_start && fits && is_alone).then_some(tensor);
                }
                _ => return None,
            };
            if is_overwritten && self.uses[earlier.position()] != 1 {
                return None;
            }
            tensor = earlier;
        }
    }

    /// Whether `block` makes `next` by putting more behind `current`. That leaves the old entries as they are, so it
    /// can be done in `home` at any time.
    pub(super) fn appends(&self, next: TensorId, current: TensorId, home: &View, block: &Block) -> bool {
        let Some(op @ Op { kind: OpKind::Assemble { pieces, fill: None }, .. }) = self.producers.get(&next) else {
            return false;
        };
        is_in(block, op)
            && pieces.first().is_some_and(|first| {
                let place = home.piece(first, self.function.ty(first.source));
                self.before_retyping(first.source) == current && place.has_elements_of(&self.views[&current])
            })
    }

    /// Whether the tensor comes from an `If`, each branch of which keeps the state, appends to it, or replaces it
    /// where nothing reads it. The checks of its sizes are then set aside, to be made before it is written.
    fn branches_in_place(&mut self, state: &State, tensor: TensorId) -> bool {
        let Some(&op @ Op { kind: OpKind::If { then_block, else_block, .. }, .. }) = self.producers.get(&tensor) else {
            return false;
        };
        let position = op.results.iter().position(|&result| result == tensor).unwrap_or(0);
        let is_safe = |block: &Block, other: &Block| {
            let own = block.results[position];
            self.before_retyping(own) == state.current
                || self.appends(own, state.current, &self.next_home(state, own), block)
                || reads(other, state.current) == self.uses[state.current.position()]
        };
        let open: Vec<Symbol> =
            self.function.changed_sizes(&[tensor], &[then_block.results[position]]).into_keys().collect();
        let is_known = |size: &Expr| size.symbols().iter().all(|own| !self.program.data_dependent.contains(own));
        let is_checkable = |size: &Expr| is_known(size) || open.iter().any(|&own| *size == own.into());
        let is_checked = self.function.ty(tensor).shape.iter().all(is_checkable);
        if !(is_checked && is_safe(then_block, else_block) && is_safe(else_block, then_block)) {
            return false;
        }
        for symbol in open {
            let checks = self.function.body.ops.iter().filter_map(|op| match &op.kind {
                OpKind::Check(check) if check.nonnegative.symbols().contains(&symbol) => Some(check),
                _ => None,
            });
            let is_ready = |own: &Symbol| *own == symbol || !self.program.data_dependent.contains(own);
            let ready = checks.filter(|check| check.nonnegative.symbols().iter().all(is_ready));
            self.state_checks.insert(symbol, ready.cloned().collect());
        }
        true
    }

    /// The tensor that this one starts, element for element, as when its extents are only spelled differently.
    fn before_retyping(&self, tensor: TensorId) -> TensorId {
        let Some(Op { kind: OpKind::Generic(body), .. }) = self.producers.get(&tensor) else { return tensor };
        let same = body.as_view().filter(|load| load.index == identity_map(&self.function.ty(tensor).shape));
        same.map_or(tensor, |load| load.source)
    }
}

fn is_in(block: &Block, op: &Op) -> bool {
    block.ops.as_ptr_range().contains(&std::ptr::from_ref(op))
}

fn reads(block: &Block, tensor: TensorId) -> usize {
    let operands = block.ops.iter().flat_map(|op| op.kind.all_operands());
    operands.chain(block.results.iter().copied()).filter(|&operand| operand == tensor).count()
}
