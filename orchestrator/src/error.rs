//! A command's error: a cause, and what to do about it.

use std::fmt::Display;

use orch_workflows::Diagnostics;

#[derive(Debug)]
pub(crate) enum Error {
    /// Errors in the user's files, each with its location.
    Diagnostics(Diagnostics),
    Plain {
        cause: String,
        hint: Option<String>,
    },
}

impl Error {
    pub(crate) fn new(cause: impl Display) -> Self {
        Self::Plain { cause: cause.to_string(), hint: None }
    }

    /// Says what it is about, and keeps its hint.
    pub(crate) fn within(self, subject: &str) -> Self {
        match self {
            Self::Plain { cause, hint } => {
                Self::Plain { cause: format!("{subject}: {cause}"), hint }
            }
            Self::Diagnostics(found) => Self::Diagnostics(found.within(subject)),
        }
    }

    pub(crate) fn hint(self, hint: impl Display) -> Self {
        match self {
            Self::Plain { cause, .. } => Self::Plain { cause, hint: Some(hint.to_string()) },
            located @ Self::Diagnostics(_) => located,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Diagnostics(diagnostics) => f.write_str(&diagnostics.render(false)),
            Self::Plain { cause, hint: None } => f.write_str(cause),
            Self::Plain { cause, hint: Some(hint) } => write!(f, "{cause}; {hint}"),
        }
    }
}

/// Errors of orch's other crates already name their cause and the next step.
impl From<orch_git::Error> for Error {
    fn from(error: orch_git::Error) -> Self {
        Self::new(error)
    }
}

pub(crate) trait OrError<T> {
    /// Says what was being done when the underlying error happened.
    fn or_error(self, doing: impl FnOnce() -> String) -> Result<T, Error>;
}

impl<T, E: Display> OrError<T> for Result<T, E> {
    fn or_error(self, doing: impl FnOnce() -> String) -> Result<T, Error> {
        self.map_err(|error| Error::new(format!("{}: {error}", doing())))
    }
}
