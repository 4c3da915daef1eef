//! Answers an agent's request for permission.

use super::steps::run_and_report;
use crate::ops::{AnswerPermit, PermitAnswer};
use crate::protocol::agent::turn::Permit;
use crate::tui::dialog::{AnswerKeys, ChatEffect, Dialog};

const KEYS: AnswerKeys = AnswerKeys {
    letters: &['y', 'a', 'n'],
    hint: "y allow once · a always allow · n deny · Esc later",
};

/// The answer goes to the request that is shown, however the inbox changes meanwhile.
pub fn permit_dialog(permit: &Permit) -> Dialog {
    let title = format!("{} asks to {}", permit.agent, permit.kind);
    // In a shell command, a line break starts a second command. It is marked, so that the user does
    // not mistake it for the wrapping of one long line.
    let text = permit.target.replace('\n', "␊\n");

    let id = permit.id.clone();
    Dialog::question(title, text, KEYS, move |letter| {
        let verdict = match letter {
            'y' => PermitAnswer::Allow,
            'a' => PermitAnswer::Always,
            _ => PermitAnswer::Deny,
        };
        send_answer(AnswerPermit {
            id: id.clone(),
            verdict,
        })
    })
}

fn send_answer(answer: AnswerPermit) -> ChatEffect {
    let is_denial = answer.verdict == PermitAnswer::Deny;
    run_and_report(move |client| {
        let (permit, new_rule) = client.call(answer)?;
        if let Some(rule) = new_rule {
            return Ok(format!("{} is always allowed: {rule}", permit.agent));
        }
        let verb = if is_denial { "Denied" } else { "Allowed" };
        Ok(format!("{verb} {} to {}", permit.agent, permit.kind))
    })
}
