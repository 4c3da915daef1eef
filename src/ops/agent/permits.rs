//! Listing and answering permission requests.

use super::change;
use super::choices::Choices;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::agent::PermitId;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::turn::Permit;
use crate::{Error, Result};

pub struct ListPermits;

impl Operation for ListPermits {
    type Reply = Vec<Permit>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.permits()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PermitAnswer {
    Deny,
    Allow,
    /// Also allows each later request of that agent that is the same.
    Always,
}

/// Returns the request, and the rule that [`PermitAnswer::Always`] has added.
pub struct AnswerPermit {
    pub id: PermitId,
    pub verdict: PermitAnswer,
}

impl Operation for AnswerPermit {
    type Reply = (Permit, Option<Rule>);

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let not_waiting = || {
            Error::not_found(format!(
                "no request {} is waiting: it was answered, or has expired",
                self.id
            ))
            .hint("see those that are: ta permit")
        };
        let permit = cx
            .home
            .permits()?
            .into_iter()
            .find(|permit| permit.id == self.id);
        let permit = permit.ok_or_else(not_waiting)?;
        let mut rule = None;
        // The rule is saved first, so that the agent's next request finds it.
        if self.verdict == PermitAnswer::Always {
            let allow = vec![
                rule.insert(Rule::remembering(permit.kind, &permit.target)?)
                    .clone(),
            ];
            let choices = Choices {
                allow,
                ..Choices::default()
            };
            change::change(cx.home, &permit.agent, |named| {
                choices.apply(cx.home, &mut named.agent)
            })?;
        }
        let was_waiting = cx
            .home
            .answer_permit(&self.id, self.verdict != PermitAnswer::Deny)?;
        if was_waiting || rule.is_some() {
            Ok((permit, rule))
        } else {
            Err(not_waiting())
        }
    }
}
