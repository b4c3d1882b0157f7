//! Gathers and scatters of windows. A gather moves a window inside the operand; a scatter drops what is outside.

use tosac_middle::tosa::ops::{self, product};
use tosac_middle::tosa::{Builder, Value};
use tosac_middle::{DType, Expr, Result, ensure, error};

use super::{combiner, for_each_axis};
use crate::file::options::{StablehloGather, StablehloScatter};
use crate::importer::Importer;
use crate::node::{Node, Operand};
use crate::ops::indexing::{inverse_permutation, saturated};

/// A window of the operand for each position of a batch.
struct Windows {
    batch: Vec<Expr>,
    /// For each axis of the operand, the size of a window, and its starts as an `i32` vector where they are given.
    sizes: Vec<Expr>,
    starts: Vec<Option<Value>>,
    /// The axes that are given a start or are not whole, and then the others, which make up a row.
    order: Vec<usize>,
    placed: usize,
}

impl Windows {
    fn new(b: &mut Builder, n: &Node, sizes: Vec<Expr>, indexed: &[i64], vector_axis: i64) -> Result<Self> {
        let (shape, mut indices) = (b.shape(n.input(0)?), saturated(b, n.input(1)?)?);
        if vector_axis == b.rank(indices) as i64 {
            indices = b.unsqueeze(indices, b.rank(indices))?;
        }
        let (vector_axis, mut batch) = (b.axis(indices, vector_axis)?, b.shape(indices));
        batch.remove(vector_axis);
        let columns = ops::split(b, indices, vector_axis, &vec![Expr::ONE; indexed.len()])?;
        let mut starts = vec![None; shape.len()];
        for (axis, column) in distinct_axes(indexed, shape.len())?.into_iter().zip(columns) {
            starts[axis] = Some(b.reshape(column, &[product(&batch)])?);
        }
        for (&extent, &size) in shape.iter().zip(&sizes) {
            b.check(size.minimum(extent - size), "a window must fit in the input")?;
        }
        let (placed, whole): (Vec<_>, Vec<_>) =
            (0..shape.len()).partition(|&axis| starts[axis].is_some() || sizes[axis] != shape[axis]);
        Ok(Self { batch, sizes, starts, placed: placed.len(), order: [placed, whole].concat() })
    }

    fn ordered(&self, extents: &[Expr]) -> Vec<Expr> {
        self.order.iter().map(|&axis| extents[axis]).collect()
    }

    /// The operand as a matrix.
    fn rows(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (shape, moved) = (self.ordered(&b.shape(x)), b.transpose(x, &self.order)?);
        b.reshape(moved, &[product(&shape[..self.placed]), product(&shape[self.placed..])])
    }

    /// The rows that the windows cover in an operand of this shape, and whether each is inside it.
    fn positions(&self, b: &mut Builder, shape: &[Expr]) -> Result<[Value; 2]> {
        let (mut rows, mut is_inside) = (b.full(&[product(&self.batch)], 0.into())?, b.scalar(true));
        for (level, &axis) in self.order[..self.placed].iter().enumerate() {
            let (mut along, extent) = (b.iota(self.sizes[axis])?, b.size(DType::I32, shape[axis])?);
            (rows, is_inside) = (b.unsqueeze(rows, level + 1)?, b.unsqueeze(is_inside, b.rank(is_inside))?);
            if let Some(starts) = self.starts[axis] {
                let starts = ops::with_trailing_axes(b, starts, level + 2)?;
                let zero = b.scalar(0);
                along = b.add(starts, along)?;
                for bound in [b.greater_equal(along, zero)?, b.less(along, extent)?] {
                    is_inside = b.and(is_inside, bound)?;
                }
            }
            rows = b.mul(rows, extent)?;
            rows = b.add(rows, along)?;
        }
        Ok([rows, is_inside])
    }
}

fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let is_valid =
        |(position, axis): (usize, &i64)| (0..rank as i64).contains(axis) && !axes[..position].contains(axis);
    ensure!(axes.iter().enumerate().all(is_valid), "its axes {axes:?} do not suit rank {rank}");
    Ok(axes.iter().map(|&axis| axis as usize).collect())
}

/// The axes of the gathered or scattered tensor: those of the batch, and then those of a window.
fn batch_first(window_axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let window_axes = distinct_axes(window_axes, rank)?;
    Ok((0..rank).filter(|axis| !window_axes.contains(axis)).chain(window_axes.iter().copied()).collect())
}

pub fn gather(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, o): (_, StablehloGather) = (n.input(0)?, n.options()?);
    let shape = b.shape(x);
    let sizes = for_each_axis("window sizes", &o.sizes, shape.len())?.iter().map(|&size| size.into()).collect();
    let mut windows = Windows::new(b, n, sizes, &o.indexed_axes, o.vector_axis)?;
    for (axis, starts) in windows.starts.iter_mut().enumerate() {
        let Some(starts) = starts else { continue };
        let (raised, latest) = (ops::relu(b, *starts)?, b.size(DType::I32, shape[axis] - windows.sizes[axis])?);
        *starts = b.minimum(raised, latest)?;
    }
    let (rows, [positions, _]) = (windows.rows(b, x)?, windows.positions(b, &shape)?);
    let picked = ops::gather(b, rows, positions, 0, 0)?;
    let picked = b.reshape(picked, &[vec![product(&windows.batch)], windows.ordered(&windows.sizes)].concat())?;
    let restored = inverse_permutation(&windows.order).into_iter().map(|axis| axis + 1);
    let picked = b.transpose(picked, &[0].into_iter().chain(restored).collect::<Vec<_>>())?;

    let dropped = distinct_axes(&o.dropped_axes, shape.len())?;
    let kept = (0..shape.len()).filter(|axis| !dropped.contains(axis)).map(|axis| windows.sizes[axis]);
    let result = b.reshape(picked, &windows.batch.iter().copied().chain(kept).collect::<Vec<_>>())?;
    b.transpose(result, &inverse_permutation(&batch_first(&o.window_axes, b.rank(result))?))
}

pub fn scatter(importer: &mut Importer, n: &Node) -> Result<Vec<Operand>> {
    let (x, updates, o): (_, _, StablehloScatter) = (n.input(0)?, n.input(2)?, n.options()?);
    let (combine, b) = (combiner(importer, o.body)?, &mut importer.b);
    let (shape, updates) = (b.shape(x), b.transpose(updates, &batch_first(&o.window_axes, b.rank(updates))?)?);
    let dropped = distinct_axes(&o.dropped_axes, shape.len())?;
    let mut kept = b.shape(updates).split_off(b.rank(updates) - o.window_axes.len()).into_iter();
    let sizes = (0..shape.len()).map(|axis| if dropped.contains(&axis) { Some(Expr::ONE) } else { kept.next() });
    let sizes = sizes.collect::<Option<_>>().ok_or_else(|| error!("its updates have too few axes"))?;
    let windows = Windows::new(b, n, sizes, &o.indexed_axes, o.vector_axis)?;

    // What falls outside goes to a spare last row.
    let (rows, [positions, is_inside]) = (windows.rows(b, x)?, windows.positions(b, &shape)?);
    let (count, width) = (b.dim(rows, 0), b.dim(rows, 1));
    let rows = ops::with_extent(b, rows, 0, count + 1)?;
    let spare = b.size(DType::I32, count)?;
    let positions = b.select(is_inside, positions, spare)?;
    let positions = b.reshape(positions, &[b.ty(positions).elements(), Expr::ONE])?;

    let updates = b.reshape(updates, &[&[product(&windows.batch)], &windows.sizes[..]].concat())?;
    let order: Vec<usize> = [0].into_iter().chain(windows.order.iter().map(|axis| axis + 1)).collect();
    let updates = b.transpose(updates, &order)?;
    let updates = b.reshape(updates, &[b.dim(positions, 0), width])?;
    let rows = ops::scatter_nd(b, rows, positions, updates, combine)?;
    let rows = b.slice_axis(rows, 0, Expr::ZERO, count)?;
    let result = b.reshape(rows, &windows.ordered(&shape))?;
    Ok(vec![Operand::Tensor(b.transpose(result, &inverse_permutation(&windows.order))?)])
}
