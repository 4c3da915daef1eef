//! Answering permission requests.

use super::create::{self, Choices};
use crate::protocol::agent::PermitId;
use crate::protocol::rule::Rule;
use crate::protocol::turn::Permit;
use crate::protocol::wire::Identity;
use crate::store::Home;
use crate::{Error, Result};

/// Only the operator may: an agent must not grant its own requests, or a colleague's.
pub fn answer(home: &Home, identity: &Identity, id: &PermitId, allow: bool) -> Result<Permit> {
    crate::ops::identity::require_operator(identity, "permission requests cannot be answered")?;
    match home.permits()?.into_iter().find(|permit| permit.id == *id) {
        Some(permit) if home.answer_permit(id, allow)? => Ok(permit),
        _ => Err(not_waiting(id)),
    }
}

fn not_waiting(id: &PermitId) -> Error {
    Error::not_found(format!("no request {id} is waiting: it was answered, or has expired"))
        .hint("see those that are: ta permit")
}

/// Allows a request, and each later one of that agent that is the same.
pub fn allow_always(home: &Home, identity: &Identity, id: &PermitId) -> Result<(Permit, Rule)> {
    crate::ops::identity::require_operator(identity, "permission requests cannot be answered")?;
    let permit = home.permits()?.into_iter().find(|permit| permit.id == *id);
    let permit = permit.ok_or_else(|| not_waiting(id))?;
    let rule = Rule::remembering(permit.kind, &permit.target)?;
    // First, so that the agent's next request finds it.
    create::set(home, &permit.agent, &Choices { allow: vec![rule.clone()], ..Choices::default() })?;
    home.answer_permit(id, true)?;
    Ok((permit, rule))
}
