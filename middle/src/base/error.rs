//! The one error type of the compiler: a message for the user.

use std::fmt::Display;

/// Why a model, an input or a piece of IR was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Says where the error happened, such as in which node. A place with no name adds nothing.
    pub fn within(self, place: impl Display) -> Self {
        let place = place.to_string();
        if place.is_empty() { self } else { Self(format!("{place}: {}", self.0)) }
    }
}

/// Makes an [`Error`] from a format string.
#[macro_export]
macro_rules! error {
    ($($message:tt)*) => { $crate::Error(format!($($message)*)) };
}

/// Returns an [`Error`] made from a format string.
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error!($($message)*).into()) };
}

/// Returns an [`Error`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($message)*);
        }
    };
}
