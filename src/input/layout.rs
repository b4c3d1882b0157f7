//! Finds the axes of an input that hold a picture's rows, columns and channels.

use tosac_middle::{bail, ensure};

use super::{Extent, InputSpec};
use crate::Result;

/// Grey, RGB and RGBA.
const CHANNEL_COUNTS: [usize; 3] = [1, 3, 4];

/// The order of a picture's axes. The batch axis is optional.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Layout {
    Nchw,
    Nhwc,
}

/// How one picture fills an input.
pub struct Frame {
    pub layout: Layout,
    pub channels: usize,
    height: Extent,
    width: Extent,
    rank: usize,
}

impl Frame {
    pub fn of(input: &InputSpec, chosen: Option<Layout>) -> Result<Self> {
        let extents = input.shape.clone().unwrap_or_else(|| vec![Extent::OPEN; 4]);
        let frames = [Layout::Nchw, Layout::Nhwc].into_iter().filter(|&layout| chosen.is_none_or(|own| own == layout));
        let frames: Vec<_> = frames.filter_map(|layout| Self::with_layout(&extents, layout)).collect();
        // An axis that is known to hold channels counts before one that only could.
        let is_any_known = frames.iter().any(|(_, is_known)| *is_known);
        let mut best = frames.into_iter().filter(|(_, is_known)| *is_known == is_any_known);
        let Some((frame, _)) = best.next() else {
            bail!("it is a picture, but {input} has no rows and columns with 1, 3 or 4 channels to hold one")
        };
        ensure!(
            best.next().is_none(),
            "the channels of {input} could come first or last: choose with --layout nchw or --layout nhwc"
        );
        Ok(frame)
    }

    /// Also says whether the model fixes the number of channels.
    fn with_layout(extents: &[Extent], layout: Layout) -> Option<(Self, bool)> {
        let one = Extent::exactly(1);
        let (channels, height, width) = match (extents, layout) {
            ([height, width], Layout::Nchw) if height.usual().and(width.usual()).is_some() => (&one, height, width),
            // With three axes and a fixed size, an open first one counts grey pictures.
            ([batch, height, width], Layout::Nchw)
                if batch.fixed().is_none() && width.fixed().is_some_and(|size| !CHANNEL_COUNTS.contains(&size)) =>
            {
                (&one, height, width)
            }
            ([.., channels, height, width], Layout::Nchw) | ([.., height, width, channels], Layout::Nhwc) => {
                (channels, height, width)
            }
            _ => return None,
        };
        let count = channels.fixed().or(channels.stored.filter(|size| CHANNEL_COUNTS.contains(size))).unwrap_or(3);
        let is_picture = CHANNEL_COUNTS.contains(&count) && channels.admits(count) && height.max > 1 && width.max > 1;
        let frame = Self { layout, channels: count, height: height.clone(), width: width.clone(), rank: extents.len() };
        is_picture.then_some((frame, channels.fixed().is_some()))
    }

    /// The width and the height for a picture. Open ones keep its proportions, and its size if their ranges allow.
    pub fn size_for(&self, own: [usize; 2]) -> [usize; 2] {
        let extents = [&self.width, &self.height];
        // TFLite stores 1 for an axis that has no usual size.
        let usual = extents.map(|extent| extent.usual().filter(|&size| size > 1));
        let ratio = |size: usize, axis: usize| size as f64 / own[axis] as f64;
        let scale = (0..2).find_map(|axis| Some(ratio(usual[axis]?, axis))).unwrap_or_else(|| {
            let least = ratio(self.width.min, 0).max(ratio(self.height.min, 1));
            least.max(1.0).min(ratio(self.width.max, 0)).min(ratio(self.height.max, 1))
        });
        let [width, height] = [0, 1].map(|axis| {
            let scaled = (own[axis] as f64 * scale).round() as usize;
            usual[axis].unwrap_or(scaled.max(extents[axis].min).max(1).min(extents[axis].max))
        });
        let is_square = self.width.name.is_some() && self.width.name == self.height.name;
        if is_square { [width.min(height); 2] } else { [width, height] }
    }

    /// The shape of one picture, at the input's rank.
    pub fn shape(&self, [width, height]: [usize; 2]) -> Vec<usize> {
        let inner = match self.layout {
            Layout::Nchw => [self.channels, height, width],
            Layout::Nhwc => [height, width, self.channels],
        };
        [&vec![1; self.rank.saturating_sub(3)], &inner[3usize.saturating_sub(self.rank)..]].concat()
    }
}
