//! Operators that work along one axis.

use super::elementwise::{running, total_order};
use crate::scalar::ReduceOp;
use crate::{DType, Result, Scalar, Tensor};

/// Replaces each line along `axis` by what `work` makes of it.
fn map_lanes(
    input: &Tensor,
    axis: usize,
    dtype: DType,
    shape: Vec<usize>,
    work: impl Fn(Vec<Scalar>) -> Vec<Scalar>,
) -> Result<Tensor> {
    let (outer, extent) = (input.shape()[..axis].iter().product(), input.shape()[axis]);
    let inner = input.shape()[axis + 1..].iter().product();
    let mut results = vec![Scalar::zero(dtype); shape.iter().product()];
    for (before, after) in (0..outer).flat_map(|before| (0..inner).map(move |after| (before, after))) {
        let lane = work((0..extent).map(|at| input.at((before * extent + at) * inner + after)).collect());
        for (at, &element) in lane.iter().enumerate() {
            results[(before * lane.len() + at) * inner + after] = element;
        }
    }
    Tensor::from_scalars(dtype, shape, results)
}

pub(super) fn reduce(input: &Tensor, op: ReduceOp, axis: usize, shape: Vec<usize>) -> Result<Tensor> {
    let dtype = input.dtype();
    map_lanes(input, axis, dtype, shape, |lane| {
        vec![running(op, dtype, lane.into_iter()).last().unwrap_or(op.identity(dtype))]
    })
}

pub(super) fn scan(input: &Tensor, op: ReduceOp, axis: usize) -> Result<Tensor> {
    let dtype = input.dtype();
    map_lanes(input, axis, dtype, input.shape().to_vec(), |lane| running(op, dtype, lane.into_iter()).collect())
}

pub(super) fn arg_max(input: &Tensor, axis: usize, shape: Vec<usize>) -> Result<Tensor> {
    map_lanes(input, axis, DType::I32, shape, |lane| {
        let greatest = (0..lane.len()).min_by(|&a, &b| total_order(lane[b], lane[a]));
        vec![Scalar::from(greatest.unwrap_or(0) as i32)]
    })
}

pub(super) fn arg_sort(input: &Tensor, axis: usize, descending: bool, shape: Vec<usize>) -> Result<Tensor> {
    let count = shape[axis];
    map_lanes(input, axis, DType::I32, shape, |lane| {
        let mut order: Vec<usize> = (0..lane.len()).collect();
        order.sort_by(|&a, &b| if descending { total_order(lane[b], lane[a]) } else { total_order(lane[a], lane[b]) });
        order.into_iter().take(count).map(|position| Scalar::from(position as i32)).collect()
    })
}
