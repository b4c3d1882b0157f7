//! Convolutions, pools and resizing.

use super::{Inference, MAX_ELEMENTS, is_number};
use crate::tosa::{Op, ResizeMode, Window};
use crate::{DType, Expr, Result, bail, ensure};

impl Inference<'_> {
    pub(super) fn spatial(&mut self, op: &Op) -> Result<Vec<Expr>> {
        match op {
            Op::Conv2d { window, groups } => self.convolution(2, window, *groups),
            Op::Conv3d { window, groups } => self.convolution(3, window, *groups),
            Op::DepthwiseConv2d { window } => {
                self.ranks(&[4, 4, 1])?;
                let channels = self.unify(&[(0, 3), (1, 2)], "the channels of a convolution's input and weights")?;
                let channels = self.require(2, 0, channels * self.dim(1, 3), "a bias and its channels")?;
                self.windowed(window, &[self.dim(1, 0), self.dim(1, 1)], channels)
            }
            Op::TransposeConv2d { out_pad, stride, groups } => {
                let mut shape = vec![self.convolution_channels(2, *groups)?; 4];
                shape[0] = self.dim(0, 0);
                ensure!(!stride.contains(&0), "a stride must be positive");
                for (axis, [before, after]) in [(1, out_pad[0]), (2, out_pad[1])] {
                    shape[axis] = (self.dim(0, axis) - 1) * stride[axis - 1] + self.dim(1, axis) + before + after;
                }
                self.extents(shape)
            }
            Op::AvgPool2d { kernel, window } | Op::MaxPool2d { kernel, window } => {
                let averages: fn(DType) -> bool =
                    |dtype| dtype.is_float() || (dtype.is_integer() && dtype.bits() <= 16);
                self.dtype(&[0], if matches!(op, Op::AvgPool2d { .. }) { averages } else { is_number })?;
                self.ranks(&[4])?;
                self.windowed(window, &kernel.map(Expr::from), self.dim(0, 3))
            }
            Op::Resize { mode, axes } => {
                self.dtype(&[0], if *mode == ResizeMode::Bilinear { DType::is_float } else { |_| true })?;
                self.ranks(&[4])?;
                for (axis, along) in axes.iter().enumerate() {
                    let needed = along.size.minimum(1);
                    self.facts.nonnegative(along.scale_n - needed, &|| "a resize needs a positive scale".into())?;
                    self.facts.nonnegative(self.dim(0, axis + 1) - needed, &|| "an empty axis cannot grow".into())?;
                }
                self.extents(vec![self.dim(0, 0), axes[0].size, axes[1].size, self.dim(0, 3)])
            }
            _ => bail!("{} has no spatial axes", op.name()),
        }
    }

    /// Checks the operands of a convolution, and gives its output channels.
    fn convolution_channels(&mut self, spatial: usize, groups: usize) -> Result<Expr> {
        self.ranks(&[spatial + 2, spatial + 2, 1])?;
        let channels = self.unify(&[(1, 0), (2, 0)], "a bias and its channels")?;
        let divides = groups > 0 && channels.exact_div(groups).is_some();
        ensure!(divides, "{channels} output channels do not split into {groups} groups");
        let read = self.dim(1, spatial + 1) * groups;
        self.require(0, spatial + 1, read, "the channels of a convolution's input and weights")?;
        Ok(channels)
    }

    fn convolution(&mut self, spatial: usize, window: &Window, groups: usize) -> Result<Vec<Expr>> {
        let channels = self.convolution_channels(spatial, groups)?;
        let kernel = self.operands[1].shape[1..=spatial].to_vec();
        self.windowed(window, &kernel, channels)
    }

    fn windowed(&mut self, window: &Window, kernel: &[Expr], channels: Expr) -> Result<Vec<Expr>> {
        let Window { pad, stride, dilation } = window;
        let lengths = [pad.len(), stride.len(), dilation.len()];
        ensure!(lengths == [kernel.len(); 3], "a window must describe {} axes", kernel.len());
        let steps_fit = stride.iter().chain(dilation).all(|&step| (1..=MAX_ELEMENTS as usize).contains(&step));
        ensure!(steps_fit, "strides and dilations must lie between 1 and {MAX_ELEMENTS}");
        ensure!(!kernel.contains(&Expr::ZERO), "a window cannot be empty");
        self.padding(pad)?;
        let mut shape = vec![self.dim(0, 0)];
        for (axis, [before, after]) in pad.iter().enumerate() {
            let (padded, span) = (self.dim(0, axis + 1) + *before + *after, (kernel[axis] - 1) * dilation[axis] + 1);
            let extent = (padded - span) / stride[axis] + 1;
            self.facts.nonnegative(extent, &|| format!("a window of {span} does not fit an extent of {padded}"))?;
            shape.push(extent);
        }
        shape.push(channels);
        Ok(shape)
    }
}
