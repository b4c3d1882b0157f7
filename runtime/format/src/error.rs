//! The one error type: a kind for programs, the nodes that it is about, and a message for people.

use std::fmt::{self, Display};

/// What a caller may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The file is no model, or is damaged.
    ModelFile,
    /// The model cannot be compiled with these options: it is invalid, past a limit, or uses what tosac lacks.
    Unsupported,
    /// A call's inputs do not fit the model. Another call may succeed.
    Input,
    /// A compiled folder is damaged, or is of a format or a target that cannot be loaded.
    Folder,
    /// The processor or the GPU lacks what the model needs, or its driver refused.
    Device,
    /// The GPU was lost, and the model must be loaded again.
    DeviceLost,
    /// The system refused a file, memory, a thread or a build.
    System,
    /// A bug in tosac.
    Internal,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    /// What the message starts with, each followed by a colon.
    places: String,
    nodes: Vec<String>,
    cause: String,
    unbound_input: Option<String>,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self(Box::new(Details {
            kind,
            places: String::new(),
            nodes: Vec::new(),
            cause: cause.to_string(),
            unbound_input: None,
        }))
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// As the message names them, the outermost first.
    pub fn nodes(&self) -> &[String] {
        &self.0.nodes
    }

    /// The message without the places that it starts with.
    pub fn reason(&self) -> &str {
        &self.0.cause
    }

    /// The input that the compiler would need the value of, if that is the cause.
    pub fn unbound_input(&self) -> Option<&str> {
        self.0.unbound_input.as_deref()
    }

    pub fn for_want_of(mut self, input: &str) -> Self {
        self.0.unbound_input = Some(input.into());
        self
    }

    /// Says where the error happened. A place with no name adds nothing.
    pub fn within(mut self, place: impl Display) -> Self {
        let place = place.to_string();
        if !place.is_empty() {
            self.0.places = format!("{place}: {}", self.0.places);
        }
        self
    }

    /// As [`Self::within`], for a place that is made of the model's nodes.
    pub fn in_nodes(mut self, nodes: impl IntoIterator<Item: Display>) -> Self {
        let nodes: Vec<String> =
            nodes.into_iter().map(|node| node.to_string()).filter(|node| !node.is_empty()).collect();
        self.0.nodes.splice(..0, nodes.iter().cloned());
        self.within(nodes.join(", "))
    }

    /// Gives a kind to an error that has none. Code that is shared cannot know whose fault it has found.
    pub fn or_kind(mut self, kind: ErrorKind) -> Self {
        if self.0.kind == ErrorKind::Other {
            self.0.kind = kind;
        }
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0.places, self.0.cause)
    }
}

impl std::error::Error for Error {}

/// Makes an [`Error`] from a format string, which may follow a kind: `error!(Input: "{name} is empty")`.
#[macro_export]
macro_rules! error {
    ($kind:ident: $($message:tt)*) => { $crate::Error::new($crate::ErrorKind::$kind, format_args!($($message)*)) };
    ($($message:tt)*) => { $crate::error!(Other: $($message)*) };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error!($($message)*).into()) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($message)*);
        }
    };
}
