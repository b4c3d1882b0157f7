//! Lays weights out at compile time, in the order that a kernel reads them.

use super::ProgramBuilder;
use crate::expr::total_extent;
use crate::linalg::Load;
use crate::program::{BufferId, PackedAxis};
use crate::{DType, Index};

/// Keeps the columns of a panel out of each other's cache sets while they are interleaved.
const COLUMN_PADDING: usize = 64;

/// The layout `[outer, panel, depth, column]`: a matrix for each value of `outer`, cut into panels of `width`
/// columns. Zeros fill a matrix's last panel.
#[derive(Clone, Copy)]
pub struct Packing<'a> {
    pub outer: &'a [Index],
    pub columns: &'a [Index],
    pub width: usize,
}

impl Packing<'_> {
    /// The depth's indices alone give the order.
    pub const WITHOUT_PANELS: Self = Self { outer: &[], columns: &[], width: 1 };

    /// The constant that `load` reads, as `dtype`: its own type, or [`ProgramBuilder::narrowest_type`]. Nothing is
    /// copied until the weights are written out, and equal requests share a buffer.
    ///
    /// The columns must step as one index. `None` unless all extents and strides are fixed.
    pub fn rearrange(
        self,
        load: &Load<BufferId>,
        depth: &[Index],
        dtype: DType,
        program: &mut ProgramBuilder,
    ) -> Option<BufferId> {
        let (offset, width, columns) = (load.index[0], self.width, total_extent(self.columns).as_usize()?);
        let stride = |index: Index| offset.stride(index)?.as_constant();
        let axis = |&index: &Index| {
            Some(PackedAxis { extent: index.extent.as_usize()?, stride: stride(index)?, column_step: 0 })
        };
        let mut axes: Vec<PackedAxis> = self.outer.iter().chain(depth).map(axis).collect::<Option<_>>()?;
        if let Some(&last) = self.columns.last() {
            let step = stride(last).filter(|&step| step != 0)?;
            let panels =
                PackedAxis { extent: columns.div_ceil(width), stride: step * width as i64, column_step: width };
            axes.insert(self.outer.len(), panels);
            axes.push(PackedAxis { extent: width, stride: step, column_step: 1 });
        }
        let start = offset.at_origin(&[self.outer, self.columns, depth].concat()).as_constant()?;
        program.pack(load.source, dtype, start, axes, columns)
    }

    /// Weights that a schedule works out. `fill` gets each column's number, counted through all the matrices, and its
    /// `terms` weights, which start as zeros. Each word of `parts` weights stays together: 1, 2, 4 or 16, which must
    /// divide `terms`.
    ///
    /// `None` if an extent is open, or `fill` gives up.
    pub fn compute<T: Copy + Default>(
        self,
        terms: usize,
        parts: usize,
        mut fill: impl FnMut(usize, &mut [T]) -> Option<()>,
    ) -> Option<Vec<T>> {
        let (matrices, columns) = (total_extent(self.outer).as_usize()?, total_extent(self.columns).as_usize()?);
        let interleave = match parts {
            1 => interleave::<T, 1>,
            2 => interleave::<T, 2>,
            4 => interleave::<T, 4>,
            16 => interleave::<T, 16>,
            _ => return None,
        };
        let mut packed = vec![T::default(); matrices * columns.next_multiple_of(self.width) * terms];
        let mut staged = vec![T::default(); self.width * (terms + COLUMN_PADDING)];
        let panels = columns.div_ceil(self.width);
        for panel in 0..matrices * panels {
            let (matrix, first) = (panel / panels, panel % panels * self.width);
            staged.fill(T::default());
            for (column, weights) in (first..columns).zip(staged.chunks_exact_mut(terms + COLUMN_PADDING)) {
                fill(matrix * columns + column, &mut weights[..terms])?;
            }
            interleave(&staged, self.width, &mut packed[panel * self.width * terms..][..self.width * terms]);
        }
        Some(packed)
    }
}

/// Takes a word from each of `width` columns in turn.
fn interleave<T: Copy, const PARTS: usize>(columns: &[T], width: usize, panel: &mut [T]) {
    let (words, _) = columns.as_chunks::<PARTS>();
    for (position, line) in panel.as_chunks_mut::<PARTS>().0.chunks_exact_mut(width).enumerate() {
        line.iter_mut().zip(words[position..].iter().step_by(words.len() / width)).for_each(|(to, from)| *to = *from);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::Guard;
    use crate::{Expr, Tensor};

    #[test]
    fn computed_and_rearranged_panels_agree() {
        let [matrix, column, term] = [(0, 2), (1, 3), (2, 2)].map(|(id, extent)| Index::new(id, extent as usize));
        let packing = Packing { outer: &[matrix], columns: &[column], width: 2 };
        let expected = [1, 3, 2, 4, 5, 0, 6, 0, 7, 9, 8, 10, 11, 0, 12, 0];
        let fill = |number: usize, weights: &mut [u8]| {
            weights.copy_from_slice(&[1, 2].map(|term| 2 * number as u8 + term));
            Some(())
        };
        assert_eq!(packing.compute(2, 1, fill).unwrap(), expected);
        assert_eq!(packing.compute(2, 2, fill).unwrap(), [1, 2, 3, 4, 5, 6, 0, 0, 7, 8, 9, 10, 11, 12, 0, 0]);

        let (mut program, mut bytes) = (ProgramBuilder::default(), Vec::new());
        let source = program.constant(Tensor::from_vec(vec![12], (1..=12u8).collect()).unwrap()).buffer;
        let index = vec![Expr::from(matrix) * 6 + Expr::from(column) * 2 + term];
        let load = Load { source, index, guard: Guard::ALWAYS, lookups: Vec::new() };
        let packed = packing.rearrange(&load, &[term], DType::U8, &mut program).unwrap();
        program.weights(packed).unwrap().write_to(DType::U8, &mut bytes).unwrap();
        assert_eq!(bytes, expected);
    }
}
