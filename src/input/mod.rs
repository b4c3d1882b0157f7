//! Makes a model's input from a file as people have it, and says what that took.

mod convert;
mod interface;
mod layout;
mod npz;
#[cfg(feature = "pictures")]
mod picture;
mod scaling;
mod shape;

use std::path::Path;

use bytes::Bytes;
pub use interface::{Extent, InputSpec, Interface};
pub use layout::Layout;
pub use npz::Npz;
#[cfg(feature = "pictures")]
pub use picture::Picture;
pub use scaling::PictureOptions;
use tosac_middle::bail;

use crate::tensor_file::{contents, is_named};
use crate::{FileKind, Result, Tensor, npy};

#[non_exhaustive]
pub enum InputFile {
    Tensor(Tensor),
    Arrays(Npz),
    #[cfg(feature = "pictures")]
    Picture(Picture),
    /// Little-endian elements, whose type and shape only the input can tell.
    Raw(Bytes),
}

/// A tensor for one input, and each thing that was done to the file's content to make it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    pub tensor: Tensor,
    pub changes: Vec<String>,
}

impl InputFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(contents(path)?, path)
    }

    /// The content decides the format. Only raw data, which has no mark, needs a name: `.bin` or `.raw`.
    pub fn parse(file: Bytes, path: &Path) -> Result<Self> {
        let is_raw = is_named(path, "bin") || is_named(path, "raw");
        let (shown, kind) = (path.display(), FileKind::of(&file));
        let onnx_tensor = || with_feature!("onnx", tosac_onnx::parse_tensor(file.clone(), path));
        let parsed = match kind {
            FileKind::Npy => npy::read(&file[..]).map(Self::Tensor),
            FileKind::Npz => Npz::new(file).map(Self::Arrays),
            FileKind::Picture => with_feature!("pictures", Picture::decode(&file).map(Self::Picture)),
            // Bare numbers can look like a protocol buffer by chance, but hardly like a whole tensor.
            FileKind::OnnxTensor if is_raw => Ok(onnx_tensor().map_or(Self::Raw(file), Self::Tensor)),
            FileKind::Onnx | FileKind::Likely(_) | FileKind::Unknown if is_raw => Ok(Self::Raw(file)),
            FileKind::Unknown if !is_named(path, "pb") => bail!(
                "{shown} is not a .npy, .npz, .pb, PNG or JPEG file; if it holds raw elements, end its name with .bin"
            ),
            FileKind::OnnxTensor | FileKind::Unknown => return onnx_tensor().map(Self::Tensor),
            FileKind::Onnx | FileKind::Tflite | FileKind::Tosa => {
                bail!("{shown} is {}, not a tensor or a picture", kind.description().unwrap_or_default())
            }
            FileKind::Foreign(what) | FileKind::Likely(what) => {
                bail!("{shown} is not a .npy, .npz, .pb, .bin, PNG or JPEG file. It is {what}")
            }
        };
        parsed.map_err(|cause| cause.within(shown))
    }

    /// The one tensor of a file that states its own type and shape.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Arrays(arrays) => arrays.only_array(),
            #[cfg(feature = "pictures")]
            Self::Picture(_) => bail!("it is a picture, not a tensor"),
            Self::Raw(_) => bail!("raw data has no type or shape: save it as a .npy file"),
        }
    }

    /// Gives the content the input's type and, where only axes of 1 differ, its shape. Any other shape is left for
    /// the model to refuse. With `steps`, the content and the result have one more leading axis than the input.
    pub fn fit(&self, input: &InputSpec, pictures: &PictureOptions, steps: bool) -> Result<Fitted> {
        match self {
            Self::Tensor(tensor) => input.fit_tensor(tensor, pictures, steps),
            Self::Arrays(arrays) => input.fit_tensor(&arrays.array_for(&input.name)?, pictures, steps),
            #[cfg(feature = "pictures")]
            Self::Picture(_) if steps => bail!("a picture has no axis that could count steps"),
            #[cfg(feature = "pictures")]
            Self::Picture(picture) => picture.fit(input, pictures),
            Self::Raw(bytes) => input.fit_raw(bytes, steps),
        }
    }
}
