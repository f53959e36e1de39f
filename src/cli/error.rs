//! The program's errors, with their exit statuses and hints.

use crate::{Error, InvalidKind};

pub(super) type CliResult<T = ()> = Result<T, CliError>;

/// The cause of an exit status other than 0.
#[derive(Debug, thiserror::Error)]
pub(super) enum CliError {
    /// The command ran, but did not succeed.
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    InvalidInput(String),
    #[error(transparent)]
    Library(#[from] Error),
    #[error("cannot write the output: {0}")]
    Output(#[from] std::io::Error),
}

impl CliError {
    pub(super) fn exit_status(&self) -> u8 {
        match self {
            Self::Library(Error::Storage(_) | Error::Corruption { .. } | Error::NewerFormat { .. }) => 3,
            Self::Library(Error::BuildFailed { .. } | Error::IndexBuilding { .. }) => 1,
            Self::Failed(_) | Self::Output(_) => 1,
            Self::InvalidInput(_) | Self::Library(_) => 2,
        }
    }

    /// Returns a command-line remedy for a library error.
    pub(super) fn hint(&self) -> Option<&'static str> {
        let Self::Library(error) = self else { return None };
        Some(match error {
            Error::NoCollection { .. } => {
                "`mango collection list` shows the collections, and `mango import` creates one"
            }
            Error::Invalid { kind: InvalidKind::MissingKey, .. } => {
                r#"a query has the form {"selector":{"field":"value"}}"#
            }
            Error::NoIndex { .. } => "`mango index list` shows the indexes",
            Error::IndexExists { .. } => "replace it (--replace, OR REPLACE) or choose another name",
            Error::IndexBuilding { .. } => "`mango worker --once` completes the build",
            _ => return None,
        })
    }
}
