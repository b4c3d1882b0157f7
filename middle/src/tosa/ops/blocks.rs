//! Moves square blocks of pixels into the channels of an `[N, H, W, C]` image, and back.

use crate::tosa::{Builder, Value};
use crate::{Expr, Result, bail, ensure};

/// The input's channels count `[block, block, C]`, or `[C, block, block]` if `channels_outermost`.
pub fn depth_to_space(b: &mut Builder, x: Value, block: usize, channels_outermost: bool) -> Result<Value> {
    let ([batch, height, width, depth], block) = image_and_block(b, x, block)?;
    let channels = depth / (block * block);
    let (parts, order) = match channels_outermost {
        true => ([channels, block, block], [0, 1, 4, 2, 5, 3]),
        false => ([block, block, channels], [0, 1, 3, 2, 4, 5]),
    };
    let split = b.reshape(x, &[[batch, height, width], parts].concat())?;
    let moved = b.transpose(split, &order)?;
    b.reshape(moved, &[batch, height * block, width * block, channels])
}

/// The result's channels count `[block, block, C]`.
pub fn space_to_depth(b: &mut Builder, x: Value, block: usize) -> Result<Value> {
    let ([batch, height, width, channels], block) = image_and_block(b, x, block)?;
    let split = b.reshape(x, &[batch, height / block, block, width / block, block, channels])?;
    let moved = b.transpose(split, &[0, 1, 3, 2, 4, 5])?;
    b.reshape(moved, &[batch, height / block, width / block, block * block * channels])
}

fn image_and_block(b: &Builder, x: Value, block: usize) -> Result<([Expr; 4], Expr)> {
    ensure!((1..=1 << 16).contains(&block), "the block size {block} is out of range");
    let Ok(shape) = b.shape(x).try_into() else { bail!("an image has rank 4, but this is {}", b.ty(x)) };
    Ok((shape, block.into()))
}
