//! What a compiled folder says about itself, the interface of a loaded model, and the element types and errors
//! that compiler and runtimes share.
//!
//! This crate does not depend on the compiler, so that running a folder does not pull the compiler in.

mod arena;
mod dtype;
mod error;
mod folder;
mod instance;
mod manifest;
mod name;
mod output;
pub mod processor;
mod size;
mod solve;
mod triple;
pub mod vulkan;

pub use arena::{ArenaLayout, ArenaOffsets, Place};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Result};
pub use folder::files_under;
pub use instance::{Instance, TensorView};
pub use manifest::*;
pub use name::{LONGEST_CHARACTERS, Name, identifier};
pub use output::Output;
pub use size::{Operation, Size, Sizes};
pub use triple::{Architecture, Library, System, Triple};

/// Declares a fieldless enum whose variants have names in the text forms.
#[doc(hidden)]
#[macro_export]
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $(#[$doc])*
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
