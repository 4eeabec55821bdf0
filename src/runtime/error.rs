//! Why a service did not do what a caller asked. The text of each is fit to show the caller.

use std::fmt;

use crate::{
    domain::{
        access::Denied,
        action::Refusal,
        event::Cursor,
        names::{InvalidName, RunId},
    },
    store, tfe,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Signature(#[from] tfe::signature::BadSignature),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error("{0}")]
    Forbidden(String),
    /// Also for what lies outside the caller's workspaces, so as not to reveal that it exists.
    #[error("{0}")]
    NotFound(String),
    #[error(
        "no webhook about {0} has arrived yet, and runbell has no TFE token to look it up with"
    )]
    NotHeardOf(RunId),
    #[error(
        "retention has removed events after cursor {asked}, up to {pruned}: \
         read the runs afresh, then go on without `after`"
    )]
    CursorTooOld { asked: Cursor, pruned: Cursor },
    #[error(
        "cursor {asked} is past the end of the log, {last}: it comes from another installation, \
         or from before a backup was restored"
    )]
    CursorAhead { asked: Cursor, last: Cursor },
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("this Idempotency-Key was used for another request; choose a new one")]
    KeyReused,
    #[error("runbell has no TFE token for {0}; set tfe.token")]
    NoTfeToken(String),
    /// With the reason.
    #[error("{0}")]
    NoIndex(String),
    #[error("runbell cannot use its OpenID provider: {0}")]
    ProviderFailed(String),
    #[error("another process has taken over this work")]
    LeaseLost,
    #[error(transparent)]
    Tfe(#[from] tfe::Error),
    #[error("too many webhooks are waiting for a commit")]
    Overloaded,
    #[error("the database refuses to store this: {0}")]
    Unstorable(String),
    #[error("the database is not taking writes")]
    NotCommitted,
    #[error("{}", describe(.0))]
    Store(#[from] store::Error),
    #[error("the service is shutting down")]
    Stopping,
}

pub type Result<T> = std::result::Result<T, Error>;

/// The details of an outage can name hosts and users, so they go to the log alone.
fn describe(error: &store::Error) -> String {
    match error.is_outage() {
        true => "the database cannot be reached".to_owned(),
        false => format!("the database failed: {error}"),
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Store(error.into())
    }
}

impl From<InvalidName> for Error {
    fn from(error: InvalidName) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Error {
    /// With the causes that a caller is not shown, for the log.
    pub fn chain(&self) -> impl fmt::Display {
        fmt::from_fn(move |f| match self {
            // The database driver's errors repeat their causes already.
            Self::Store(store::Error::Record(cause)) => write!(f, "a stored record: {cause}"),
            Self::Store(cause) => write!(f, "database: {cause}"),
            _ => write!(f, "{self}"),
        })
    }
}
