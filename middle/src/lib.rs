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
pub use base::{dtype, error, expr, limits, scalar, tensor};
pub use dtype::DType;
pub use error::{Error, Result};
pub use expr::{Expr, Index, Symbol};
pub use scalar::Scalar;
pub use tensor::{Tensor, TensorType};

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

/// Declares a fieldless enum whose variants have names in the text forms.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.name())
            }
        }
    };
}
pub(crate) use named_enum;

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
