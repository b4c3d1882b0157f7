//! Gives a tensor, or raw data, an input's shape.

use bytes::Bytes;
use tosac_middle::{bail, ensure};

use super::{Extent, Fitted, InputSpec, PictureOptions};
use crate::{DType, Result, Tensor};

impl InputSpec {
    fn admits(&self, shape: &[usize]) -> bool {
        let matches = |own: &Vec<Extent>| own.len() == shape.len() && own.iter().zip(shape).all(|(a, &b)| a.admits(b));
        self.shape.as_ref().is_none_or(matches)
    }

    /// A shape that the input takes, and that differs from the given one only in axes of 1.
    pub fn shape_like(&self, given: &[usize]) -> Option<Vec<usize>> {
        let with_axes_of_one = |is_one: fn(&Extent) -> bool| {
            let mut long = given.iter().copied().filter(|&size| size != 1);
            let shape = self.shape.iter().flatten().map(|extent| if is_one(extent) { Some(1) } else { long.next() });
            shape.collect::<Option<Vec<usize>>>().filter(|_| long.next().is_none())
        };
        let candidates = [
            Some(given.to_vec()),
            Some([&[1], given].concat()),
            with_axes_of_one(|extent| extent.fixed() == Some(1)),
            with_axes_of_one(|extent| extent.usual() == Some(1)),
        ];
        candidates.into_iter().flatten().find(|shape| self.admits(shape))
    }

    pub(super) fn fit_tensor(&self, tensor: &Tensor, pictures: &PictureOptions, steps: bool) -> Result<Fitted> {
        let (leading, given) = tensor.shape().split_at(usize::from(steps).min(tensor.shape().len()));
        let mut fitted = self.convert(tensor, pictures)?;
        match self.shape_like(given) {
            Some(shape) if shape != given => {
                fitted.changes.push(format!("reshaped from {given:?} to {shape:?}"));
                fitted.tensor = fitted.tensor.reshaped([leading, &shape].concat())?;
            }
            Some(_) => {}
            None => self.refuse_moved_channels(given)?,
        }
        Ok(fitted)
    }

    /// Sizes that would fit in another order do not prove that the axes mean the same, so none are moved.
    fn refuse_moved_channels(&self, given: &[usize]) -> Result<()> {
        let &[ref leading @ .., a, b, c] = given else { return Ok(()) };
        for (moved, channels, place) in [([c, a, b], c, "first"), ([b, c, a], a, "last")] {
            ensure!(
                channels > 4 || self.shape_like(&[leading, &moved].concat()).is_none(),
                "it has shape {given:?}, but the input is {self}: transpose it, so that its channels come {place}"
            );
        }
        Ok(())
    }

    /// The number of bytes decides the size of one open axis.
    pub(super) fn fit_raw(&self, bytes: &Bytes, steps: bool) -> Result<Fitted> {
        let Some(own) = &self.shape else { bail!("raw data has no shape, nor has the input: give one with --shape") };
        let extents: Vec<&Extent> = steps.then_some(&Extent::OPEN).into_iter().chain(own).collect();
        let bytes_of = |sizes: &[Option<usize>]| {
            sizes.iter().flatten().fold(self.dtype.bytes(), |all, &size| all.saturating_mul(size))
        };
        let mut sizes: Vec<_> = extents.iter().map(|extent| extent.usual()).collect();
        if !sizes.contains(&None) && bytes_of(&sizes) != bytes.len() {
            sizes = extents.iter().map(|extent| extent.fixed()).collect();
        }
        let (open, unit, found) = (sizes.iter().filter(|size| size.is_none()).count(), bytes_of(&sizes), bytes.len());
        ensure!(open > 0 || found == unit, "it has {found} bytes, but the input, {self}, takes {unit}");
        ensure!(
            open <= 1,
            "raw data has no shape, and {self} leaves several sizes open: save it as .npy, or fix them with --shape"
        );
        ensure!(
            open == 0 || (found > 0 && found.is_multiple_of(unit)),
            "it has {found} bytes, but the input, {self}, takes a multiple of {unit}"
        );
        ensure!(self.dtype != DType::Bool || bytes.iter().all(|&byte| byte <= 1), "a raw boolean is a byte of 0 or 1");
        let shape = sizes.iter().map(|size| size.unwrap_or_else(|| found / unit)).collect();
        let tensor = Tensor::from_bytes(self.dtype, shape, bytes.clone())?;
        Ok(Fitted { changes: vec![format!("read as raw little-endian {}", tensor.ty())], tensor })
    }
}
