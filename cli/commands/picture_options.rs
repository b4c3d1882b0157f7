//! The options that say how a picture becomes an input.

use tosac::{Layout, PictureOptions};
use tosac_manifest::Normalization;

#[derive(clap::Args)]
#[command(next_help_heading = "Pictures")]
pub struct PictureArguments {
    /// Subtract this from each pixel: one number, or one for each channel between commas
    ///
    /// Pixels run from 0 to 255. Where all of --mean and --std lie from 0 to 1, and one is a fraction, they are for
    /// pixels from 0 to 1, as in PyTorch. The default is a TFLite file's own metadata.
    #[arg(long, value_name = "M", value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_finite)]
    mean: Vec<f32>,
    /// Then divide by this; 255 alone gives 0 to 1
    #[arg(long, value_name = "S", value_delimiter = ',', value_parser = parse_positive)]
    std: Vec<f32>,
    /// Cut out the picture's middle in the input's proportions, and do not stretch it
    #[arg(long)]
    crop: bool,
    /// Put blue first, as OpenCV does
    #[arg(long)]
    bgr: bool,
    /// Where the channels go, if the input's shape does not tell
    #[arg(long)]
    layout: Option<Layout>,
}

impl PictureArguments {
    pub fn are_given(&self) -> bool {
        self.normalization().is_some() || self.crop || self.bgr || self.layout.is_some()
    }

    pub fn options(&self) -> PictureOptions {
        PictureOptions { normalization: self.normalization(), layout: self.layout, bgr: self.bgr, crop: self.crop }
    }

    fn normalization(&self) -> Option<Normalization> {
        let all = || self.mean.iter().chain(&self.std);
        all().next()?;
        let is_for_unit_range =
            all().all(|number| (0.0..=1.0).contains(number)) && all().any(|number| number.fract() != 0.0);
        let unit = if is_for_unit_range { 255.0 } else { 1.0 };
        let in_levels = |numbers: &[f32], default: f32| match numbers {
            [] => vec![default * unit],
            _ => numbers.iter().map(|number| number * unit).collect(),
        };
        Some(Normalization { mean: in_levels(&self.mean, 0.0), std: in_levels(&self.std, 1.0) })
    }
}

fn parse_finite(text: &str) -> Result<f32, &'static str> {
    text.trim().parse().ok().filter(|number: &f32| number.is_finite()).ok_or("it is not a number")
}

fn parse_positive(text: &str) -> Result<f32, &'static str> {
    Some(parse_finite(text)?).filter(|&number| number > 0.0).ok_or("it is not more than 0")
}
