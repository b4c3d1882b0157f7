//! Layouts pass from layer to layer: a result is laid out in the order that its op best computes it.

use crate::linalg::{Body, Load, NodeId, iterators};
use crate::program::BufferId;
use crate::{Expr, Index};

/// The mean distance between the elements that successive values of `index` read.
pub fn typical_stride(offset: Expr, index: Index) -> f64 {
    if let Some(stride) = offset.stride(index) {
        return stride.estimate().abs() as f64;
    }
    let last = (index.extent.estimate() - 1).max(1);
    let at = |position: i64| offset.with_indices(&[(index, position.into())]).estimate();
    // A remainder can come back to where it started, so the first step counts too.
    ((at(last) - at(0)).abs() as f64 / last as f64).max((at(1) - at(0)).abs() as f64)
}

/// The axes from outermost to innermost, if what the body reads suggests an order.
pub(super) fn preferred_order(
    body: &Body<BufferId>,
    shape: &[Expr],
    is_constant: impl Fn(BufferId) -> bool,
) -> Option<Vec<usize>> {
    let iterators = iterators(shape);
    let strides = |load: NodeId| -> Vec<f64> {
        let offset = body.load(load).map_or(Expr::ZERO, |load| load.index[0]);
        iterators.iter().map(|&iterator| typical_stride(offset, iterator)).collect()
    };
    let reach = |load: NodeId| -> f64 {
        strides(load)
            .iter()
            .zip(shape)
            .filter(|(stride, _)| **stride != 0.0)
            .map(|(_, extent)| extent.estimate() as f64)
            .product()
    };
    let (constants, data): (Vec<_>, Vec<_>) = body.loads().partition(|(_, load)| is_constant(load.source));
    let factors = body.factor_loads();
    let is_factor = |id: &NodeId| factors.is_some_and(|factors| factors.contains(id));
    let data_factors: Vec<NodeId> = data.iter().map(|(id, _)| *id).filter(is_factor).collect();
    let weights = constants.iter().map(|(id, _)| *id).find(is_factor);

    let keys: Vec<f64> = match (&data_factors[..], weights) {
        // A weighted gather, as in a resize, keeps the order of its source.
        (&[input], _)
            if let Some(Load { index, lookups, .. }) = body.load(input)
                && let [(entry, position)] = lookups[..] =>
        {
            let (free, mut keys) = (body.free_indices(), strides(input));
            let picks = keys.iter_mut().zip(&iterators).filter(|(_, own)| free[position.position()].contains(own));
            picks.for_each(|(key, _)| *key += typical_stride(index[0], entry));
            keys
        }
        // Channels that only the weights have are innermost, where vectors run.
        (&[input], Some(weights)) => {
            let of_weights = |stride: f64| if stride == 0.0 { f64::INFINITY } else { -1.0 / stride };
            let in_groups =
                |k: usize| body.load(input).is_some_and(|load| load.index[0].stride(iterators[k]).is_none());
            let pairs = strides(input).into_iter().zip(strides(weights)).enumerate();
            pairs
                .map(
                    |(k, (input, weights))| {
                        if input == 0.0 || (in_groups(k) && weights != 0.0) { of_weights(weights) } else { input }
                    },
                )
                .collect()
        }
        (&[a, b], _) if strides(a).iter().zip(strides(b)).any(|(a, b)| (*a == 0.0) != (b == 0.0)) => return None,
        _ => {
            let widest = data.iter().map(|(id, _)| *id).rev().max_by(|&a, &b| reach(a).total_cmp(&reach(b)))?;
            let mut keys = strides(widest);
            if keys.iter().zip(shape).any(|(key, &extent)| *key == 0.0 && extent != Expr::ONE) {
                return None;
            }
            keys.iter_mut().filter(|key| **key == 0.0).for_each(|key| *key = f64::INFINITY);
            keys
        }
    };
    let mut order: Vec<usize> = (0..shape.len()).collect();
    order.sort_by(|&a, &b| keys[b].total_cmp(&keys[a]));
    Some(order)
}
