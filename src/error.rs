//! The one error type: a kind, a message, and a hint at what to do next.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Front ends turn this into an exit code or an HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// desk will not do this, as when the input is invalid or a rule is against it.
    Refused,
    /// The caller lacks the right to do this.
    Forbidden,
    NotFound,
    TooLarge,
    /// desk has tried, and something went wrong, such as a write to a file.
    Failed,
    /// The data was written but not synced, so it may not survive a power cut.
    Unsynced,
    /// The arguments are wrong.
    Usage,
    TimedOut,
    /// desk's server, or a fleet's broker, cannot be reached.
    NoServer,
    /// A post's condition does not hold.
    Conflict,
    /// The agent gave no complete answer.
    NoAnswer,
    /// Whoever read our output has gone, so there is nothing to report.
    ClosedPipe,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
        }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Kind::Refused, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(Kind::NotFound, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Replaces the hint with the name that the user probably meant, if there is one.
    #[must_use]
    pub fn or_meant(self, name: Option<impl Display>) -> Self {
        match name {
            Some(name) => self.hint(format!("did you mean {name}?")),
            None => self,
        }
    }

    /// A file operation that failed. `verb` completes "cannot … PATH".
    pub fn io(verb: &str, path: &Path, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let error = Self::failed(format!("cannot {verb} {}: {cause}", path.display()));
        match cause.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => error.hint(
                "give this user access (chmod -R u+rwX, or the sandbox's list of writable \
                 folders), or choose another home with --home",
            ),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                error.hint("free some space on that disk, then run the command again")
            }
            _ => error,
        }
    }

    /// Returns the message and the hint on one line, for logs.
    pub fn one_line(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}; {hint}", self.message),
            None => self.message.clone(),
        }
    }
}
