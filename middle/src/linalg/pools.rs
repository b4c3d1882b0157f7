//! Sums over whole images, in two steps.

use super::{Body, BodyBuilder, Function, Node, OpKind, TensorId, find_split, identity_map};
use crate::expr::{Atom, total_extent};
use crate::scalar::ReduceOp;
use crate::{Expr, Index, TensorType};

/// A smaller image is summed sooner than a second kernel starts.
const FEWEST_PIXELS: i64 = 256;

/// Lets each global pool sum rows first. Threads can share those, and the layer before can sum each row as it
/// computes it.
pub fn sum_rows_first(function: &mut Function) {
    function.body.insert_before(&mut |op| {
        let OpKind::Generic(body) = &mut op.kind else { return Vec::new() };
        let Some((rows, total)) = split(body.clone(), op.results[0], &mut function.types) else { return Vec::new() };
        *body = total;
        vec![(rows, TensorId::new(function.types.len() - 1))]
    });
}

/// If the body is a pool, adds a tensor for the sums of its rows. Gives that tensor's body, and the pool's new one.
fn split(body: Body, result: TensorId, types: &mut Vec<TensorType>) -> Option<(Body, Body)> {
    let [sum] = body.reductions().collect::<Vec<_>>()[..] else { return None };
    let Node::Reduce { op: ReduceOp::Sum, binders, value } = body.node(sum) else { return None };
    let (image, dtype) = (body.load(*value)?.clone(), body.dtype(sum));
    if let Some(flattened) = find_split(&image.index, binders, binders.iter().map(|binder| binder.id).max()? + 1) {
        return split(body.with_indices(&flattened.substitution()), result, types);
    }
    let as_index = |at: &Expr| if let Some(Atom::Index(index)) = at.as_atom() { Some(index) } else { None };
    let indices: Vec<Index> = image.index.iter().filter_map(as_index).collect();
    let mut shape = types[result.position()].shape.clone();
    let pixels = total_extent(binders);
    let reads_all_once = indices.len() == image.index.iter().filter(|&&at| at != Expr::ZERO).count()
        && types[image.source.position()].elements() == types[result.position()].elements() * pixels;
    let is_plain = image.is_plain();
    if binders.len() < 2 || pixels.estimate() < FEWEST_PIXELS || !reads_all_once || !is_plain {
        return None;
    }
    let row = *indices.iter().find(|index| binders.contains(index))?;
    let across: Vec<Index> = binders.iter().copied().filter(|&binder| binder != row).collect();

    let mut rows = BodyBuilder::default();
    let in_row = [(row, Index::new(shape.len() as u32, row.extent).into())];
    let pixel = rows.read(image.source, image.index.iter().map(|at| at.with_indices(&in_row)).collect(), dtype);
    let row_sum = rows.reduce(ReduceOp::Sum, across.clone(), pixel);

    let (tensor, index) = (TensorId::new(types.len()), [identity_map(&shape), vec![row.into()]].concat());
    shape.push(row.extent);
    types.push(TensorType { dtype, shape });
    let of_rows = body.map_loads(|builder, load, dtype| match load == image {
        true => builder.read(tensor, index.clone(), dtype),
        false => builder.load(load, dtype),
    });
    let unbound: Vec<(Index, Expr)> = across.into_iter().map(|binder| (binder, Expr::ZERO)).collect();
    Some((rows.finish(row_sum), of_rows.with_indices(&unbound)))
}
