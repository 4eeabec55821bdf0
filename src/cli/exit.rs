//! Exit codes. Scripts depend on the numbers.

use std::io;

use super::client;
use crate::{
    api::{Phase, Reason, Run},
    app::SettingsError,
};

pub const HELP: &str = "\
Exit codes:
  0  success
  1  runbell's own failure
  2  wrong usage or settings
  3  the run errored
  4  the run was discarded or canceled
  5  the run needs a person
  6  timed out
  7  the run ended in a status that runbell does not know";

/// A mistake on the command line that its parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Errored = 3,
    Stopped = 4,
    NeedsPerson = 5,
    TimedOut = 6,
    UnknownEnd = 7,
}

impl Exit {
    /// For a run that has ended or waits for a person.
    pub fn for_run(run: &Run) -> Self {
        match run.phase {
            Phase::Applied | Phase::PlanFinished => Self::Success,
            Phase::Errored => Self::Errored,
            Phase::Discarded | Phase::Canceled => Self::Stopped,
            _ if run.is_final => Self::UnknownEnd,
            _ if run.lost => Self::Failure,
            _ => Self::NeedsPerson,
        }
    }

    /// For an operation that has ended or waits for a person.
    pub fn for_reason(reason: Option<Reason>) -> Self {
        match reason {
            None => Self::NeedsPerson,
            Some(Reason::Applied | Reason::PlanFinished | Reason::NothingToDestroy) => {
                Self::Success
            }
            Some(Reason::RunErrored) => Self::Errored,
            Some(Reason::RunStopped | Reason::Canceled) => Self::Stopped,
            Some(Reason::DeadlinePassed | Reason::RequirementsMissing) => Self::TimedOut,
            Some(Reason::UnknownStatus) => Self::UnknownEnd,
            Some(Reason::MissingConfiguration | Reason::Refused | Reason::RunLost) => Self::Failure,
        }
    }

    /// The one that most needs looking into.
    pub fn worst(exits: impl IntoIterator<Item = Self>) -> Self {
        let exits: Vec<_> = exits.into_iter().collect();
        let order = [
            Self::Errored,
            Self::Failure,
            Self::UnknownEnd,
            Self::Stopped,
            Self::TimedOut,
            Self::NeedsPerson,
        ];
        order
            .into_iter()
            .find(|exit| exits.contains(exit))
            .unwrap_or(Self::Success)
    }

    pub fn for_error(error: &anyhow::Error) -> Self {
        let is_closed_pipe = |it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe;
        if error.downcast_ref().is_some_and(is_closed_pipe) {
            // The reader, such as `head`, has seen enough.
            Self::Success
        } else if error.is::<SettingsError>()
            || error.is::<Usage>()
            || error.downcast_ref().is_some_and(client::Error::is_usage)
        {
            Self::Usage
        } else {
            Self::Failure
        }
    }
}
