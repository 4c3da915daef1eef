//! What the end of an agent's turn means for its task.

use jiff::Timestamp;

use crate::agents::AgentError;
use crate::board::turns::PromptProgress;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, TurnResult};
use crate::protocol::{MemberType, NamedAgent, Session, text};
use crate::store::ledger::{Outage, OutageScope};
use crate::store::{Home, RunFiles};
use crate::{Result, programs};

pub(super) const MAX_QUOTED_CHARS: usize = 1000;

/// Judges a headless agent's turn on a task. An ending that would come whatever the task was, such
/// as being signed out, is returned as an outage too, and costs the task no attempt.
pub fn of_turn(
    named: &NamedAgent,
    result: &TurnResult,
    was_interrupted: bool,
) -> (PromptProgress, Option<Outage>) {
    if was_interrupted && result.ending == Ending::Cancelled {
        let progress = PromptProgress::Lost("Its turn was interrupted.".into());
        return (progress, None);
    }
    let error = Language::current()
        .error(named.name.as_str(), &result.ending)
        .map(|error| error.one_line());
    if let Some(culprit) = culprit_of_outage(named, result) {
        let mut outage = Outage::new(culprit, &named.name, &error.unwrap_or_default());
        if let Ending::Failed { resets_at, .. } = result.ending {
            outage.resets_at = resets_at;
        }
        return (excused(&outage), Some(outage));
    }

    let how = match error {
        Some(error) => error,
        None if result.answer.is_empty() || result.is_no_reply() => String::new(),
        None => format!("It said: {}", result.answer),
    };
    (
        PromptProgress::Ended(text::excerpt(&how, MAX_QUOTED_CHARS)),
        None,
    )
}

/// `None` if the ending is no outage.
fn culprit_of_outage(named: &NamedAgent, result: &TurnResult) -> Option<OutageScope> {
    let provider = OutageScope::Provider(MemberType::of_provider(&named.agent.provider));
    let agent = OutageScope::Agent(named.name.clone());
    match &result.ending {
        Ending::SignedOut { .. } => Some(provider),
        Ending::Failed { class, .. } if class.is_outage() => Some(provider),
        ending if ending.is_context_full() => Some(agent),
        Ending::Crashed { .. } | Ending::Silent { .. } if result.has_not_begun => Some(agent),
        Ending::Untrusted { .. }
        | Ending::MissingProgram { .. }
        | Ending::MissingNode
        | Ending::UnknownProvider { .. }
        | Ending::UnknownModel { .. }
        | Ending::NotRun { .. } => Some(agent),
        _ => None,
    }
}

/// The error that ended a terminal's turn, if one did. The turn must have begun after `since`.
pub(super) fn failure_of_terminal(
    home: &Home,
    session: &Session,
    since: Timestamp,
) -> Result<Option<String>> {
    let reported = RunFiles::open(home, &session.name)?
        .state()
        .and_then(|state| state.failure);
    let record = home
        .recall(&session.name)?
        .and_then(|recall| recall.conversation?.record);
    let recorded =
        || programs::records::failure_since(programs::of_type(&session.kind)?, &record?, since);
    Ok(reported.or_else(recorded))
}

/// The outage that a terminal's turn has ended with, if its error is one.
pub(super) fn outage_of_terminal(session: &Session, message: &str) -> Option<Outage> {
    let error = AgentError::saying(message);
    let culprit = if error.is_context_full() {
        OutageScope::Agent(session.name.clone())
    } else if error.is_outage() {
        OutageScope::Provider(session.kind.clone())
    } else {
        return None;
    };
    let reason = format!("the turn of {} has ended with: {message}", session.name);
    Some(Outage::new(culprit, &session.name, &reason))
}

/// The progress of a turn that an outage has stopped.
pub(super) fn excused(outage: &Outage) -> PromptProgress {
    PromptProgress::Excused(format!(
        "The agent could not work, which costs no attempt: {}",
        outage.reason
    ))
}
