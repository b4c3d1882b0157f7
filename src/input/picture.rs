//! Makes an input from a PNG or JPEG file.

use std::io::Cursor;

use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader};
use tosac_middle::{ensure, error};

use super::layout::Frame;
use super::scaling::Scaling;
use super::{Fitted, InputSpec, Layout, PictureOptions};
use crate::{Result, Tensor};

const MOST_PIXELS: usize = 1 << 27;
const MOST_DECODED_BYTES: u64 = 512 << 20;

/// A decoded picture, the right way up.
pub struct Picture {
    image: DynamicImage,
    was_turned: bool,
}

impl Picture {
    pub fn decode(file: &[u8]) -> Result<Self> {
        let damaged = |cause: ImageError| error!("the picture is truncated or damaged: {cause}");
        ensure!(!is_cut_off_jpeg(file), "the picture is truncated: fetch or save it again");
        let reader = ImageReader::new(Cursor::new(file)).with_guessed_format().map_err(|cause| error!("{cause}"))?;
        let mut decoder = reader.into_decoder().map_err(damaged)?;
        let (width, height) = decoder.dimensions();
        ensure!(
            (1..=MOST_PIXELS as u64).contains(&(u64::from(width) * u64::from(height)))
                && decoder.total_bytes() <= MOST_DECODED_BYTES,
            "a picture of {width}x{height} is over the limit of {MOST_PIXELS} pixels and {MOST_DECODED_BYTES} bytes"
        );
        let orientation = decoder.orientation().map_err(damaged)?;
        let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
        image.apply_orientation(orientation);
        Ok(Self { image, was_turned: orientation != Orientation::NoTransforms })
    }

    /// One picture, at the input's rank.
    pub fn fit(&self, input: &InputSpec, options: &PictureOptions) -> Result<Fitted> {
        let frame = Frame::of(input, options.layout)?;
        let own = [self.image.width(), self.image.height()].map(|size| size as usize);
        let size = frame.size_for(own);
        let mut changes = vec![format!("a picture of {}x{}", own[0], own[1])];
        changes.extend(self.was_turned.then(|| "turned as its EXIF data says".into()));
        if self.image.color().has_alpha() && frame.channels < 4 {
            ensure!(
                !self.is_drawn_in_alpha(),
                "the picture has one colour, and only its transparency varies: save it on a background"
            );
            changes.push("alpha dropped".into());
        }
        let image = self.resized(size, options.crop, &mut changes)?;
        let colours = ["grey", "", if options.bgr { "BGR" } else { "RGB" }, if options.bgr { "BGRA" } else { "RGBA" }];
        changes.push(format!("laid out as {} {:?}", colours[frame.channels - 1], frame.shape(size)));

        let scaling = Scaling::choose(input, options, frame.channels, &mut changes)?;
        let value =
            |pixel: &[u16; 4], channel| scaling.apply(level(pixel, channel, frame.channels, options.bgr), channel);
        let rgba = image.into_rgba16();
        let (pixels, _) = rgba.as_chunks::<4>();
        let values = (0..pixels.len() * frame.channels).map(|at| match frame.layout {
            Layout::Nchw => value(&pixels[at % pixels.len()], at / pixels.len()),
            Layout::Nhwc => value(&pixels[at / frame.channels], at % frame.channels),
        });
        scaling.finish(&Tensor::from_vec(frame.shape(size), values.collect())?, input, changes)
    }

    fn is_drawn_in_alpha(&self) -> bool {
        let colour = self.image.color();
        let (pixel_bytes, bytes) = (usize::from(colour.bytes_per_pixel()), self.image.as_bytes());
        let colour_bytes = pixel_bytes - pixel_bytes / usize::from(colour.channel_count());
        let share_first = |count| bytes.chunks_exact(pixel_bytes).all(|pixel| pixel[..count] == bytes[..count]);
        share_first(colour_bytes) && !share_first(pixel_bytes)
    }

    /// The filter is bilinear, and widens as the picture shrinks, as Pillow's and torchvision's does.
    fn resized(&self, [width, height]: [usize; 2], crop: bool, changes: &mut Vec<String>) -> Result<DynamicImage> {
        // Rows are resized first, at the picture's own width.
        let largest = width.max(self.image.width() as usize).saturating_mul(height);
        ensure!(largest <= MOST_PIXELS, "resizing to {width}x{height} is over the limit of {MOST_PIXELS} pixels");
        let (width, height, whole) = (width as u32, height as u32, (self.image.width(), self.image.height()));
        let across = |size: u32, to: u32, from: u32| (f64::from(size) * f64::from(to) / f64::from(from)).round() as u32;
        let middle =
            (across(whole.1, width, height).clamp(1, whole.0), across(whole.0, height, width).clamp(1, whole.1));
        let part = if crop { middle } else { whole };
        if part != whole {
            changes.push(format!("cropped to its middle {}x{}", part.0, part.1));
        }
        let image = self.image.crop_imm((whole.0 - part.0) / 2, (whole.1 - part.1) / 2, part.0, part.1);
        if part == (width, height) {
            return Ok(image);
        }
        changes.push(format!("{} to {width}x{height}", if part == middle { "resized" } else { "stretched" }));
        Ok(image.resize_exact(width, height, FilterType::Triangle))
    }
}

/// From 0 to 255. Grey has the weights of ITU-R BT.601, as in Pillow and OpenCV.
fn level(pixel: &[u16; 4], channel: usize, channels: usize, bgr: bool) -> f32 {
    let sample = |channel: usize| f64::from(pixel[channel]) / 257.0;
    (match channel {
        _ if channels == 1 => (299.0 * sample(0) + 587.0 * sample(1) + 114.0 * sample(2)) / 1000.0,
        0..3 if bgr => sample(2 - channel),
        _ => sample(channel),
    }) as f32
}

/// The JPEG decoder fills in missing rows and reports nothing, so this looks for the marker that ends the picture.
fn is_cut_off_jpeg(file: &[u8]) -> bool {
    let Some(mut rest) = file.strip_prefix(b"\xff\xd8") else { return false };
    // The segments before the first scan, whose marker is 0xda, may hold a thumbnail, with an end of its own.
    while let &[0xff, 0xc0..=0xd9 | 0xdb..=0xfe, high, low, ..] = rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).rev().any(|pair| pair == b"\xff\xd9")
}
