//! The operators of model formats, as functions that add TOSA's operators to a [`Builder`](super::Builder).
//!
//! What more than one frontend can use is lowered here, once.

mod activation;
mod arithmetic;
mod attention;
mod blocks;
mod composite;
mod convolution;
mod dequantize;
mod fourier;
mod gather;
mod integer_products;
mod linear_fit;
mod loops;
mod pad;
mod pool;
mod quantized;
mod ragged;
mod random;
mod recurrent;
mod reduce;
mod resample;
mod resize;
mod scaled_product;
mod selection;
mod sequence;
mod shape;
mod suppression;

pub use activation::*;
pub use arithmetic::*;
pub use attention::*;
pub use blocks::*;
pub use composite::*;
pub use convolution::*;
pub use dequantize::*;
pub use fourier::*;
pub use gather::*;
pub use integer_products::*;
pub use linear_fit::*;
pub use loops::*;
pub use pad::*;
pub use pool::*;
pub use quantized::*;
pub use ragged::*;
pub use random::*;
pub use recurrent::*;
pub use reduce::*;
use resample::*;
pub use resize::*;
pub use scaled_product::*;
pub use selection::*;
pub use sequence::*;
pub use shape::*;
pub use suppression::*;
