//! What the end of an agent's turn means for its task.

use jiff::Timestamp;

use crate::board::turns::PromptProgress;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, TurnResult};
use crate::protocol::{MemberType, NamedAgent, Session, text};
use crate::store::ledger::{Culprit, Outage};
use crate::store::{Home, RunFiles};
use crate::{Result, programs};

pub(super) const MAX_QUOTED_CHARS: usize = 1000;

/// An ending that would come whatever the task was is an outage, and costs no attempt.
pub fn of(
    NamedAgent { name, agent, .. }: &NamedAgent,
    result: &TurnResult,
    was_interrupted: bool,
) -> (PromptProgress, Option<Outage>) {
    let error = Language::current()
        .error(name.as_str(), &result.ending)
        .map(|error| error.one_line());
    let provider = Culprit::Provider(MemberType::of_provider(&agent.provider));
    let culprit = match &result.ending {
        Ending::Cancelled if was_interrupted => {
            return (
                PromptProgress::Lost("Its turn was interrupted.".into()),
                None,
            );
        }
        Ending::SignedOut { .. } => provider,
        Ending::Failed { class, .. } if class.is_outage() => provider,
        Ending::Untrusted { .. }
        | Ending::MissingProgram { .. }
        | Ending::MissingNode
        | Ending::UnknownProvider { .. }
        | Ending::UnknownModel { .. }
        | Ending::NotRun { .. } => Culprit::Agent(name.clone()),
        _ => {
            let said =
                Some(&result.answer).filter(|answer| !answer.is_empty() && !result.is_no_reply());
            let how = error
                .or(said.map(|answer| format!("It said: {answer}")))
                .unwrap_or_default();
            return (
                PromptProgress::Ended(text::excerpt(&how, MAX_QUOTED_CHARS)),
                None,
            );
        }
    };
    let outage = Outage::new(culprit, name, &error.unwrap_or_default());
    (excused(&outage), Some(outage))
}

/// The error that has ended a terminal's turn, if one has. That turn has begun after `since`.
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

pub(super) fn excused(outage: &Outage) -> PromptProgress {
    PromptProgress::Excused(format!(
        "A turn could not be had, which costs no attempt: {}",
        outage.reason
    ))
}
