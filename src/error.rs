//! The one error type. Its kind decides, in one place, between trying again and stopping.

/// What can be done about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The configuration is wrong, or does not fit the tables.
    Config,
    /// Another attempt would give the same answer until someone acts.
    Fatal,
    /// Resuming from the committed offset may succeed.
    Transient,
}

/// A message names the object and the remedy, and holds no secret and no row value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    /// Credentials were refused or could not be read. That is final at the start, but in a connector that
    /// has run it may be a rotation that is half done.
    pub is_of_credentials: bool,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_of_credentials: false }
    }

    #[must_use]
    pub fn of_credentials(self) -> Self {
        Self { is_of_credentials: true, ..self }
    }

    #[must_use]
    pub fn context(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// One error for all the problems found, so that they can be fixed in one go.
    pub fn all(kind: Kind, problems: &[String]) -> Result<()> {
        match problems {
            [] => Ok(()),
            [one] => Err(Self::new(kind, one)),
            many => Err(Self::new(kind, format!("{} problems:\n- {}", many.len(), many.join("\n- ")))),
        }
    }

    /// What `all` was given.
    pub fn problems(&self) -> Vec<&str> {
        match self.message.split_once(" problems:\n- ") {
            Some((count, list)) if count.parse::<usize>().is_ok() => list.split("\n- ").collect(),
            _ => vec![&self.message],
        }
    }
}

/// An error of another crate with its causes, which often hold the only useful words.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut cause = error.source();
    while let Some(inner) = cause {
        let more = inner.to_string();
        if !text.contains(&more) {
            text = format!("{text}: {more}");
        }
        cause = inner.source();
    }
    text
}

macro_rules! misconfigured {
    ($($arg:tt)*) => { $crate::error::Error::new($crate::error::Kind::Config, format!($($arg)*)) };
}
macro_rules! fatal {
    ($($arg:tt)*) => { $crate::error::Error::new($crate::error::Kind::Fatal, format!($($arg)*)) };
}
macro_rules! transient {
    ($($arg:tt)*) => { $crate::error::Error::new($crate::error::Kind::Transient, format!($($arg)*)) };
}
pub(crate) use {fatal, misconfigured, transient};
