//! Turns pixels, from 0 to 255, into the values that an input takes.

use tosac_manifest::Normalization;
use tosac_middle::{bail, ensure};

use super::layout::Frame;
use super::{Fitted, InputSpec, Layout};
use crate::{DType, Result, Tensor};

#[derive(Clone, Debug, Default)]
pub struct PictureOptions {
    /// Takes the place of the model's own.
    pub normalization: Option<Normalization>,
    /// For an input whose shape does not tell.
    pub layout: Option<Layout>,
    /// Whether blue is the first channel.
    pub bgr: bool,
    /// Whether the middle is cut out in the input's proportions. If not, the whole picture is stretched.
    pub crop: bool,
}

impl PictureOptions {
    /// Whether all that is set applies to an array. One of bytes can be normalised, but is laid out already.
    pub fn apply_to(&self, array: &Tensor) -> bool {
        array.dtype() == DType::U8 && self.normalization.is_some() && !self.crop && !self.bgr
    }
}

pub struct Scaling {
    normalization: Normalization,
    /// If not, it gives the integers that the input stores.
    gives_reals: bool,
}

impl Scaling {
    /// Adds what it does to `changes`.
    pub fn choose(
        input: &InputSpec,
        options: &PictureOptions,
        channels: usize,
        changes: &mut Vec<String>,
    ) -> Result<Self> {
        let takes_reals = input.dtype.is_float() || input.quantization.is_some();
        ensure!(
            takes_reals || options.normalization.is_none(),
            "--mean and --std do not apply to {input}, which has no scale and takes the pixels as they are"
        );
        // TFLite's Task library copies pixels to a `u8` input, whose metadata only says what they stand for.
        let own = input.normalization.as_ref().filter(|_| takes_reals && input.dtype != DType::U8);
        if let Some(stated) = options.normalization.as_ref().or(own) {
            let Normalization { mean, std } = stated;
            let source = if options.normalization.is_some() { "" } else { ", as the model's metadata says" };
            ensure!(stated.is_valid(), "the mean {mean:?} and the deviation {std:?} cannot normalise a picture");
            ensure!(
                [mean, std].iter().all(|numbers| [1, channels].contains(&numbers.len())),
                "--mean and --std each need one number, or one for each channel, of which {input} has {channels}"
            );
            changes.push(format!("pixels of 0 to 255 normalised as (p - {mean:?}) / {std:?}{source}"));
            return Ok(Self { normalization: stated.clone(), gives_reals: true });
        }
        let offset = match input.dtype {
            DType::U8 => 0.0,
            DType::I8 => 128.0,
            _ if !takes_reals => 0.0,
            _ => bail!(
                "the model does not say how pixels are scaled. Give what it was trained with:\n  \
             --std 255                                         0 to 1\n  \
             --mean 127.5 --std 127.5                          -1 to 1, as most TensorFlow models\n  \
             --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225  ImageNet's, as most PyTorch models\n  \
             --std 1                                           0 to 255"
            ),
        };
        changes.push(format!("pixels stored as {} to {}", 0.0 - offset, 255.0 - offset));
        Ok(Self { normalization: Normalization { mean: vec![offset], std: vec![1.0] }, gives_reals: false })
    }

    pub fn apply(&self, level: f32, channel: usize) -> f32 {
        let own = |numbers: &[f32]| numbers[channel % numbers.len()];
        let value = (level - own(&self.normalization.mean)) / own(&self.normalization.std);
        if self.gives_reals { value } else { (value + 0.5).floor() }
    }

    /// Gives the results of [`Self::apply`] the input's type.
    pub fn finish(&self, values: &Tensor, input: &InputSpec, mut changes: Vec<String>) -> Result<Fitted> {
        let input = InputSpec { quantization: input.quantization.filter(|_| self.gives_reals), ..input.clone() };
        let converted = input.convert_numbers(values)?;
        changes.extend(converted.changes.into_iter().filter(|_| input.quantization.is_some()));
        Ok(Fitted { tensor: converted.tensor, changes })
    }
}

/// Scales an array of bytes that is laid out as the input is.
pub fn scale_array(pixels: &Tensor, input: &InputSpec, options: &PictureOptions) -> Result<Fitted> {
    let frame = Frame::of(input, options.layout).ok();
    let (channels, mut changes) = (frame.as_ref().map_or(1, |frame| frame.channels), Vec::new());
    let scaling = Scaling::choose(input, options, channels, &mut changes);
    let scaling = scaling.map_err(|cause| cause.within("the data is u8, as pixels are"))?;
    let run_of_one_channel = match frame.map(|frame| frame.layout) {
        Some(Layout::Nchw) => pixels.shape().iter().rev().take(2).fold(1usize, |all, &size| all.saturating_mul(size)),
        _ => 1,
    };
    let value = |(at, &level): (usize, &u8)| scaling.apply(level.into(), at / run_of_one_channel % channels);
    let values = pixels.bytes().iter().enumerate().map(value).collect();
    scaling.finish(&Tensor::from_vec(pixels.shape().into(), values)?, input, changes)
}
