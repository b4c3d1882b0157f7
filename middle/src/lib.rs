//! The intermediate representations and passes of tosac.
//!
//! A model passes through [`tosa`], then [`linalg`], then a [`program`] of [`kernel`]s.

mod backend;
mod base;
pub mod kernel;
pub mod linalg;
pub mod program;
pub mod range;
pub mod schedule;
pub mod text;
pub mod tosa;

pub use backend::{Backend, Scales};
pub use base::{expr, limits, scalar, tensor};
pub use expr::{Expr, Index, Symbol};
pub use scalar::Scalar;
pub use tensor::{Tensor, TensorType};
pub use tosac_manifest::{DType, Error, ErrorKind, Result, bail, ensure, error, named_enum};

/// Declares a typed index into a side table.
macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            pub fn new(position: usize) -> Self {
                Self(u32::try_from(position).expect("tables hold fewer than 2^32 entries"))
            }

            pub fn position(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use id_type;

/// Prints each typed index as a prefix and its number.
macro_rules! display_ids {
    ($($name:ident = $prefix:literal),*) => {
        $(impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}{}", $prefix, self.0)
            }
        })*
    };
}
pub(crate) use display_ids;
