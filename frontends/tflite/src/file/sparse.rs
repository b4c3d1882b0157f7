//! Expands a sparse constant. It is a tree with a level for each axis, and each level is dense or compressed.

use tosac_middle::limits::Budget;
use tosac_middle::{Result, error};

use super::schema::{Integers8, Integers16, Integers32, SparseLevel, Sparsity, TensorInfo};
use tosac_frontend::flatbuffer::Table;

pub fn expand(tensor: &TensorInfo, sparsity: &Sparsity, stored: &[u8], budget: &mut Budget) -> Result<Vec<u8>> {
    let (mut dense, size) = (tensor.zero_bytes(budget)?, tensor.dtype()?.bytes());
    let positions = stored_positions(&tensor.extents()?, sparsity).filter(|found| found.len() * size == stored.len());
    let positions = positions.ok_or_else(|| error!("sparse tensor {:?} is damaged", tensor.name))?;
    for (position, element) in positions.into_iter().zip(stored.chunks(size)) {
        dense[position * size..][..size].copy_from_slice(element);
    }
    Ok(dense)
}

/// The row-major position of each stored element.
fn stored_positions(shape: &[usize], sparsity: &Sparsity) -> Option<Vec<usize>> {
    let axes = axes(shape, sparsity)?;
    let mut positions = vec![0];
    for (&axis, level) in sparsity.order.iter().zip(&sparsity.levels) {
        let (extent, stride) = axes[axis as usize];
        let mut children = Vec::new();
        if level.is_compressed {
            let segments = integers(level.segments_kind, level.segments.as_ref()?)?;
            let indices = integers(level.indices_kind, level.indices.as_ref()?)?;
            (segments.len() > positions.len() && segments.is_sorted()).then_some(())?;
            for (parent, segment) in positions.iter().zip(segments.windows(2)) {
                let indices = indices.get(segment[0]..segment[1])?;
                (indices.len() <= extent && indices.iter().all(|&index| index < extent)).then_some(())?;
                children.extend(indices.iter().map(|index| parent + index * stride));
            }
        } else {
            children.extend(positions.iter().flat_map(|parent| (0..extent).map(move |index| parent + index * stride)));
        }
        positions = children;
    }
    Some(positions)
}

/// The extent and the stride of each axis: the tensor's, counted in blocks, and then a block's.
fn axes(shape: &[usize], sparsity: &Sparsity) -> Option<Vec<(usize, usize)>> {
    (sparsity.blocked_axes.len() <= shape.len()).then_some(())?;
    let count = shape.len() + sparsity.blocked_axes.len();
    let mut order = sparsity.order.clone();
    order.sort_unstable();
    (order.into_iter().eq(0..count as i32) && sparsity.levels.len() == count && !shape.contains(&0)).then_some(())?;
    let mut axes: Vec<_> = (0..shape.len()).map(|axis| (shape[axis], shape[axis + 1..].iter().product())).collect();
    for &blocked in &sparsity.blocked_axes {
        let level: &SparseLevel =
            &sparsity.levels[sparsity.order.iter().position(|&axis| axis as usize == axes.len())?];
        let block = usize::try_from(level.dense_extent).ok()?;
        let (extent, stride): (usize, usize) = *axes[..shape.len()].get(blocked as usize)?;
        (extent.checked_rem(block)? == 0).then_some(())?;
        axes[blocked as usize] = (extent / block, stride * block);
        axes.push((block, stride));
    }
    Some(axes)
}

fn integers(kind: u8, table: &Table) -> Option<Vec<usize>> {
    match kind {
        1 => table.decode_as::<Integers32>().ok()?.values.into_iter().map(|value| value.try_into().ok()).collect(),
        2 => Some(table.decode_as::<Integers16>().ok()?.values.into_iter().map(usize::from).collect()),
        3 => Some(table.decode_as::<Integers8>().ok()?.values.into_iter().map(usize::from).collect()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_levels_are_few() {
        let expand_ones = |rank: usize, blocks: usize| {
            let levels =
                (0..rank + blocks).map(|_| SparseLevel { dense_extent: 1, ..SparseLevel::default() }).collect();
            let sparsity =
                Sparsity { order: (0..(rank + blocks) as i32).collect(), blocked_axes: vec![0; blocks], levels };
            let tensor = TensorInfo { shape: vec![1; rank], ..TensorInfo::default() };
            expand(&tensor, &sparsity, &[1, 2, 3, 4], &mut Budget::default())
        };
        assert_eq!(expand_ones(2, 2).unwrap(), [1, 2, 3, 4]);
        assert!(expand_ones(17, 0).is_err() && expand_ones(2, 3).is_err());
    }
}
