//! Gives attention's tensors their places.

use super::Placer;
use crate::linalg::{self, Function, Load, Mask, TensorId};
use crate::schedule::{Attention, stage};
use crate::{Expr, Result};

impl Placer<'_> {
    pub(super) fn attention(&mut self, attention: &linalg::Attention, result: TensorId) -> Result<()> {
        // Heads side by side, as the next matmul takes them.
        let output = self.place(result, Some(vec![0, 2, 1, 3]));
        if output.shape.contains(&Expr::ZERO) {
            return Ok(());
        }
        let mask = attention.mask.as_ref().map(|mask| {
            // No kernel reads this buffer, so the program drops it.
            let score = self.program.temporary(self.function.ty(mask.score));
            let locate = |tensor, index: &[Expr]| {
                let view = if tensor == mask.score { &score } else { &self.views[&tensor] };
                (view.buffer, view.offset_of(index))
            };
            Mask { score: score.buffer, body: stage::resolve(&mask.body, locate) }
        });
        let (view, &linalg::Attention { scale, nan_rows, .. }) = (|tensor| self.views[&tensor].clone(), attention);
        let [query, key, value] = [attention.query, attention.key, attention.value].map(view);
        let (key_ranges, math) = (attention.key_ranges.map(view), self.scheduler.math());
        let placed = Attention { query, key, value, output, mask, key_ranges, scale, nan_rows, math };
        self.scheduler.attention(&placed, &mut self.program)
    }
}

/// Layouts for the mask's tensors of queries by keys. Attention's vectors run across queries.
pub(super) fn mask_orders(attention: &linalg::Attention, function: &Function) -> Vec<(TensorId, Vec<usize>)> {
    let [.., query, key] = attention.iterators(&function.types);
    let order = |load: &Load| {
        let mut order: Vec<usize> = (0..load.index.len()).collect();
        order.sort_by_key(|&axis| load.index[axis].mentions(query));
        (load.source, order)
    };
    let loads = attention.mask.iter().flat_map(Mask::loads);
    loads.filter(|load| load.mentions(query) && load.mentions(key)).map(order).collect()
}
