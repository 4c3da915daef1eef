//! Why a turn could not start or go on, and so whether it is worth running again.

use super::process::RpcFailure;
use super::providers::Provider;
use crate::protocol::agent::turn::Ending;

pub enum Interruption {
    /// The turn is over, and another attempt would not help.
    Ended(Ending),
    /// desk killed the process to stop another agent that shares it.
    Evicted,
    /// The process no longer has the session, as when the program behind an adapter has died.
    SessionLost(Ending),
}

impl From<Ending> for Interruption {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl From<crate::Error> for Interruption {
    fn from(error: crate::Error) -> Self {
        Self::Ended(error.into())
    }
}

impl Interruption {
    pub fn from_failure(failure: RpcFailure, provider: &Provider) -> Self {
        match failure {
            RpcFailure::Exited(exit) if exit.was_killed => Self::Evicted,
            RpcFailure::Exited(exit) => Self::Ended(exit.ending),
            RpcFailure::Refused(error) if error.is_session_lost() => {
                Self::SessionLost(error.ending(provider))
            }
            RpcFailure::Refused(error) => Self::Ended(error.ending(provider)),
        }
    }

    /// The ending of a turn that is not run again.
    pub fn into_ending(self) -> Ending {
        match self {
            Self::Ended(ending) | Self::SessionLost(ending) => ending,
            Self::Evicted => Ending::failed("its process was stopped"),
        }
    }
}
