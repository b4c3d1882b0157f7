//! Operators on the geometry of images.

use tosac_middle::scalar::ReduceOp;
use tosac_middle::tosa::{Binary, Builder, Value, ops};
use tosac_middle::{DType, Expr, Result, Scalar, TensorType, ensure};

use super::Convert::One;
use super::Table;
use super::convolution::{explicit_pads, per_axis};
use super::matrix::transposed;
use super::support::{axes_or_all, dims, scaled, zeros};
use crate::node::Node;

pub const OPERATORS: Table =
    &[("AffineGrid", One(affine_grid)), ("CenterCropPad", One(center_crop_pad)), ("Col2Im", One(col2im))];

fn affine_grid(b: &mut Builder, n: &Node) -> Result<Value> {
    let (theta, size, aligned) = (n.input(0)?, b.require_sizes(n.input(1)?)?, n.flag("align_corners")?);
    ensure!(matches!(size.len(), 4 | 5), "its size must have 4 or 5 entries, not {}", size.len());
    let ([batch, _, _], extents, dtype) = (dims(b, theta)?, &size[2..], b.dtype(theta));
    let ty = TensorType::new(dtype, [batch, extents.len().into(), (extents.len() + 1).into()]);
    let theta = b.conform(theta, &ty, "its matrices and its size")?;
    let column = |b: &mut Builder, position: usize| {
        let column = b.slice_axis(theta, 2, position.into(), Expr::ONE)?;
        b.reshape(column, &[vec![batch], vec![Expr::ONE; extents.len()], vec![extents.len().into()]].concat())
    };
    let mut grid = column(b, extents.len())?;
    for (axis, &extent) in extents.iter().enumerate() {
        let steps = ops::positions(b, extent, axis, extents.len() + 1)?;
        let (steps, span) = (b.cast(steps, dtype)?, b.size(dtype, (extent - i32::from(aligned)).maximum(1))?);
        let centres = b.binary_scalar(Binary::Add, steps, if aligned { 0.0 } else { 0.5 })?;
        let share = b.div(centres, span)?;
        let doubled = scaled(b, share, 2.0)?;
        let normal = b.binary_scalar(Binary::Sub, doubled, 1.0)?;
        let factors = column(b, extents.len() - 1 - axis)?;
        let moved = b.mul(normal, factors)?;
        grid = b.add(grid, moved)?;
    }
    Ok(grid)
}

fn center_crop_pad(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, sizes) = (n.input(0)?, b.require_sizes(n.input(1)?)?);
    let (axes, mut padding) = (axes_or_all(n.get("axes")?, b.rank(x))?, vec![[Expr::ZERO; 2]; b.rank(x)]);
    ensure!(axes.len() == sizes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    for (axis, size) in axes.into_iter().zip(sizes) {
        let growth = size - b.dim(x, axis);
        let before = growth.maximum(0) / 2 - (-growth).maximum(0) / 2;
        padding[axis] = [before, growth - before];
    }
    b.pad(x, &padding, Scalar::zero(b.dtype(x)))
}

/// Adds each element of each block into its place in a padded image.
fn col2im(b: &mut Builder, n: &Node) -> Result<Value> {
    let (x, image, block) = (n.input(0)?, b.require_sizes(n.input(1)?)?, b.require_sizes(n.input(2)?)?);
    let ([batch, _, _], spatial) = (dims(b, x)?, image.len());
    ensure!(block.len() == spatial, "a block of {} axes does not fit an image of {spatial}", block.len());
    let (stride, dilation) = (per_axis(n, "strides", spatial, 1)?, per_axis(n, "dilations", spatial, 1)?);
    let pads = explicit_pads(n, spatial)?;
    let padded: Vec<Expr> =
        image.iter().zip(&pads).map(|(&extent, &[before, after])| before + extent + after).collect();

    let mut places = b.scalar(0);
    for axis in 0..spatial {
        let blocks = (padded[axis] - (block[axis] - 1) * dilation[axis] - 1) / stride[axis] + 1;
        let extent = b.size(DType::I32, padded[axis])?;
        places = b.mul(places, extent)?;
        for (count, at, step) in [(block[axis], axis, dilation[axis]), (blocks, spatial + axis, stride[axis])] {
            let steps = ops::positions(b, count, at, 2 * spatial)?;
            let offsets = scaled(b, steps, step as f64)?;
            places = b.add(places, offsets)?;
        }
    }
    let (count, channels) = (b.ty(places).elements(), b.dim(x, 1) / block.iter().copied().product::<Expr>());
    let (places, updates) = (b.reshape(places, &[count, Expr::ONE])?, b.reshape(x, &[batch * channels, count])?);
    let (updates, empty) =
        (transposed(b, updates)?, zeros(b, b.dtype(x), &[padded.iter().copied().product(), batch * channels])?);
    let sums = ops::scatter_nd(b, empty, places, updates, Some(ReduceOp::Sum))?;
    let sums = transposed(b, sums)?;
    let sums = b.reshape(sums, &[&[batch, channels], &padded[..]].concat())?;
    (0..spatial).try_fold(sums, |sums, axis| b.slice_axis(sums, axis + 2, pads[axis][0], image[axis]))
}
