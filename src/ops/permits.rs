//! Answering permission requests.

use crate::protocol::agent::PermitId;
use crate::protocol::turn::Permit;
use crate::protocol::wire::Identity;
use crate::store::Home;
use crate::{Error, Result};

/// Only the operator may: an agent must not grant its own requests, or a colleague's.
pub fn answer(home: &Home, identity: &Identity, id: &PermitId, allow: bool) -> Result<Permit> {
    super::identity::require_operator(identity, "permission requests cannot be answered")?;
    match home.permits()?.into_iter().find(|permit| permit.id == *id) {
        Some(permit) if home.answer_permit(id, allow)? => Ok(permit),
        _ => Err(Error::not_found(format!(
            "no request {id} is waiting: it was answered, or has expired"
        ))
        .hint("see those that are: ta permit")),
    }
}
