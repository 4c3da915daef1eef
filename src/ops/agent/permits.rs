//! Listing and answering permission requests.

use super::change;
use super::choices::Choices;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::agent::PermitId;
use crate::protocol::agent::rule::Rule;
use crate::protocol::agent::turn::Permit;
use crate::store::Home;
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
    /// Also allows the same request from that agent in future.
    Always,
}

/// Answers a request. Returns that request, and the rule that [`PermitAnswer::Always`] has added.
pub struct AnswerPermit {
    pub id: PermitId,
    pub verdict: PermitAnswer,
}

impl Operation for AnswerPermit {
    type Reply = (Permit, Option<Rule>);

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let permits = cx.home.permits()?;
        let Some(permit) = permits.into_iter().find(|permit| permit.id == self.id) else {
            return Err(not_waiting(&self.id));
        };

        // The rule is saved first, so that the agent's next request finds it.
        let mut rule = None;
        if self.verdict == PermitAnswer::Always {
            rule = Some(save_rule(cx.home, &permit)?);
        }

        let is_allowed = self.verdict != PermitAnswer::Deny;
        let was_waiting = cx.home.answer_permit(&self.id, is_allowed)?;
        // A rule that has been saved stays, so that answer succeeds even if the request has just
        // expired.
        if !was_waiting && rule.is_none() {
            return Err(not_waiting(&self.id));
        }
        Ok((permit, rule))
    }
}

/// Gives the agent a rule that allows this request from now on.
fn save_rule(home: &Home, permit: &Permit) -> Result<Rule> {
    let rule = Rule::remembering(permit.kind, &permit.target)?;
    let choices = Choices {
        allow: vec![rule.clone()],
        ..Choices::default()
    };
    change::change(home, &permit.agent, |named| {
        choices.apply(home, &mut named.agent)
    })?;
    Ok(rule)
}

fn not_waiting(id: &PermitId) -> Error {
    Error::not_found(format!(
        "no request {id} is waiting: it was answered, or has expired"
    ))
    .hint("see those that are: ta permit")
}
