//! The error type: a kind, a message that includes its causes, and an optional hint.

use perfbisect_core::model::CommandExit;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The user must change a file or an argument.
    BadInput,
    /// The operation could not be completed.
    Unfinished,
    /// A signal or the dashboard cancelled the operation.
    Cancelled,
}

impl Error {
    pub fn input(message: impl ToString) -> Error {
        Error {
            kind: ErrorKind::BadInput,
            message: message.to_string(),
            hint: None,
        }
    }

    pub fn unfinished(message: impl ToString) -> Error {
        Error {
            kind: ErrorKind::Unfinished,
            message: message.to_string(),
            hint: None,
        }
    }

    pub fn cancelled() -> Error {
        Error {
            kind: ErrorKind::Cancelled,
            message: "interrupted".into(),
            hint: None,
        }
    }

    pub fn hint(self, hint: impl ToString) -> Error {
        Error {
            hint: Some(hint.to_string()),
            ..self
        }
    }

    /// The message followed by the hint, as one string.
    pub fn format_with_hint(&self) -> String {
        self.hint.as_ref().map_or_else(
            || self.message.clone(),
            |hint| format!("{}; {hint}", self.message),
        )
    }

    pub fn get_exit_status(&self) -> CommandExit {
        if self.kind == ErrorKind::BadInput {
            CommandExit::BadInput
        } else {
            CommandExit::Unfinished
        }
    }
}

// Like `anyhow::Error`, this type does not implement `std::error::Error`, so that `?` can convert
// every type that does.
impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Error {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) && !cause.contains(&message) {
                message = format!("{message}: {cause}");
            }
        }
        Error::unfinished(message)
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// Prefixes an error's message with the operation that failed.
pub trait Context<T> {
    fn context(self, operation: impl std::fmt::Display) -> Result<T>;

    /// Sets the error's kind to [`ErrorKind::BadInput`], unless it is a cancellation.
    fn bad_input(self) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context(self, operation: impl std::fmt::Display) -> Result<T> {
        self.map_err(Into::into).map_err(|error| Error {
            message: format!("{operation}: {}", error.message),
            ..error
        })
    }

    fn bad_input(self) -> Result<T> {
        self.map_err(Into::into).map_err(|error| match error.kind {
            ErrorKind::Cancelled => error,
            _ => Error {
                kind: ErrorKind::BadInput,
                ..error
            },
        })
    }
}
