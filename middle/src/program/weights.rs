//! Constants in the order that a kernel reads them. They are rearranged only as they are written out.

use std::io::{self, Write};

use half::f16;

use crate::{DType, Expr, Tensor};

#[derive(Clone, Debug, PartialEq)]
pub enum Weights {
    Dense(Tensor),
    /// A strided walk over `source` that starts at `offset`, with the last axis fastest.
    Packed {
        source: Tensor,
        offset: i64,
        axes: Vec<PackedAxis>,
        columns: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedAxis {
    pub extent: usize,
    /// In elements of the source.
    pub stride: i64,
    /// How many columns one step passes. Where the column reaches `columns`, the walk gives zeros: that
    /// fills the last panel of a matrix.
    pub column_step: usize,
}

impl Weights {
    pub fn elements(&self) -> usize {
        match self {
            Self::Dense(tensor) => tensor.len(),
            Self::Packed { axes, .. } => axes.iter().map(|axis| axis.extent).product(),
        }
    }

    /// Whether the walk is a permutation of its source, but for the zeros that fill a panel.
    pub fn has_each_element_once(&self) -> bool {
        let Self::Packed { source, offset, axes, columns } = self else { return true };
        // The panels and the columns within one count as a single axis.
        let of_columns = axes.last().filter(|axis| axis.column_step != 0).map(|axis| (axis.stride, *columns));
        let others = axes.iter().filter(|axis| axis.column_step == 0).map(|axis| (axis.stride, axis.extent));
        let mut all: Vec<(i64, usize)> = others.chain(of_columns).filter(|&(_, extent)| extent != 1).collect();
        all.sort_unstable();
        let nest = |span: usize, (stride, extent): (i64, usize)| (stride == span as i64).then_some(span * extent);
        *offset == 0 && all.into_iter().try_fold(1, nest) == Some(source.len())
    }

    /// Where an element of the source goes, if [`Self::has_each_element_once`].
    pub fn place_of(&self, mut position: Expr) -> Expr {
        let Self::Packed { axes, columns, .. } = self else { return position };
        let (mut steps, mut step) = (Vec::new(), 1);
        for axis in axes.iter().rev() {
            if axis.extent > 1 && (axis.column_step == 0 || *columns > 1) {
                steps.push((axis.stride, step));
            }
            step *= axis.extent;
        }
        steps.sort_unstable();
        let along = |&(stride, step): &(i64, usize)| {
            let index = position / stride;
            position = position - index * stride;
            index * step
        };
        steps.iter().rev().map(along).sum()
    }

    /// The narrowest type that holds every element of a tensor exactly.
    pub fn narrowest_type(source: &Tensor) -> DType {
        let words = || source.bytes().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        let holds = |narrow: DType| words().all(|x| widen(narrow, narrowed(narrow, x)).to_bits() == x.to_bits());
        [DType::BF16, DType::F16]
            .into_iter()
            .find(|&narrow| source.dtype() == DType::F32 && holds(narrow))
            .unwrap_or(source.dtype())
    }

    /// Writes the elements as `dtype`: the source's own, or its [`Self::narrowest_type`]. The pieces are small,
    /// so `out` should be buffered.
    pub fn write_to(&self, dtype: DType, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Dense(tensor) => out.write_all(tensor.bytes()),
            Self::Packed { source, offset, axes, columns } => {
                let mut walk = Walk { source, dtype, columns: *columns, row: Vec::new(), out };
                walk.write(axes, *offset, 0)
            }
        }
    }
}

fn narrowed(dtype: DType, x: f32) -> u16 {
    if dtype == DType::BF16 { (x.to_bits() >> 16) as u16 } else { f16::from_f32(x).to_bits() }
}

fn widen(dtype: DType, bits: u16) -> f32 {
    if dtype == DType::BF16 { f32::from_bits(u32::from(bits) << 16) } else { f16::from_bits(bits).to_f32() }
}

struct Walk<'a> {
    source: &'a Tensor,
    dtype: DType,
    columns: usize,
    row: Vec<u8>,
    out: &'a mut dyn Write,
}

impl Walk<'_> {
    fn write(&mut self, axes: &[PackedAxis], offset: i64, column: usize) -> io::Result<()> {
        match *axes {
            [] => self.write(&[PackedAxis { extent: 1, stride: 0, column_step: 0 }], offset, column),
            [axis] => {
                match self.source.dtype().bytes() {
                    1 => self.gather::<1>(axis, offset, column),
                    2 => self.gather::<2>(axis, offset, column),
                    4 => self.gather::<4>(axis, offset, column),
                    _ => self.gather::<8>(axis, offset, column),
                }
                if self.dtype != self.source.dtype() {
                    let halves =
                        self.row.as_chunks().0.iter().map(|&bytes| narrowed(self.dtype, f32::from_le_bytes(bytes)));
                    self.row = halves.flat_map(u16::to_le_bytes).collect();
                }
                self.out.write_all(&self.row)
            }
            [axis, ..] => (0..axis.extent).try_for_each(|step| {
                self.write(&axes[1..], offset + step as i64 * axis.stride, column + step * axis.column_step)
            }),
        }
    }

    fn gather<const SIZE: usize>(&mut self, axis: PackedAxis, offset: i64, column: usize) {
        let (source, _) = self.source.bytes().as_chunks::<SIZE>();
        self.row.resize(axis.extent * SIZE, 0);
        for (step, element) in self.row.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
            let inside = column + step * axis.column_step < self.columns;
            *element = if inside { source[(offset + step as i64 * axis.stride) as usize] } else { [0; SIZE] };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_values_are_narrowed() {
        let narrowest = |x: f32| Weights::narrowest_type(&Tensor::from_vec(vec![2], vec![-0.0, x]).unwrap());
        assert_eq!([131_072.0, 1025.0, 2049.0, 0.1].map(narrowest), [DType::BF16, DType::F16, DType::F32, DType::F32]);
    }

    #[test]
    fn each_element_is_found_in_its_packed_place() {
        let source = Tensor::from_vec(vec![15], (1..=15u8).collect()).unwrap();
        let axis = |extent, stride, column_step| PackedAxis { extent, stride, column_step };
        let packed = |axes: [PackedAxis; 3]| Weights::Packed {
            source: source.clone(),
            offset: 0,
            axes: axes.into(),
            columns: 5,
        };
        for axes in [[axis(3, 6, 2), axis(3, 1, 0), axis(2, 3, 1)], [axis(3, 2, 2), axis(3, 5, 0), axis(2, 1, 1)]] {
            let (weights, mut bytes) = (packed(axes), Vec::new());
            weights.write_to(DType::U8, &mut bytes).unwrap();
            let found = (0..15).map(|position: i64| bytes[weights.place_of(position.into()).as_usize().unwrap()]);
            assert!(weights.has_each_element_once() && found.eq(1..=15));
        }
        assert!(!packed([axis(3, 6, 2), axis(2, 1, 0), axis(2, 3, 1)]).has_each_element_once());
    }

    #[test]
    fn the_last_panel_is_filled_with_zeros() {
        let source = Tensor::from_vec(vec![3, 2], vec![1u8, 2, 3, 4, 5, 6]).unwrap();
        let axis = |extent, stride, column_step| PackedAxis { extent, stride, column_step };
        let packed =
            Weights::Packed { source, offset: 0, axes: vec![axis(2, 4, 2), axis(2, 1, 0), axis(2, 2, 1)], columns: 3 };
        let mut bytes = Vec::new();
        packed.write_to(DType::U8, &mut bytes).unwrap();
        assert_eq!(bytes, [1, 3, 2, 4, 5, 0, 6, 0]);
    }
}
