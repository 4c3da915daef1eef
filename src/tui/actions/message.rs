use clap::ValueEnum;

use super::steps::{run, run_if_sure};
use crate::ops::{Delete, Edit, FindReader, MessageStatus, React};
use crate::protocol::marks::{Reaction, ReactionKind};
use crate::protocol::receipt::Receipt;
use crate::protocol::wire::Target;
use crate::protocol::{Entry, text};
use crate::tui::command::{MessageAction, TerminalRequest};
use crate::tui::dialog::{Dialog, Done, Next};

impl MessageAction {
    pub(super) fn begin(self, Entry { conversation, message, thread, replies, .. }: Entry) -> Next {
        let target = Target { channel: conversation.channel.clone(), thread, id: message.id };
        match self {
            Self::Copy => {
                Next::Terminal(TerminalRequest::Copy(text::inert(&message.body).into_owned()))
            }
            Self::React => {
                let options = ReactionKind::value_variants()
                    .iter()
                    .map(|&kind| (vec![kind.to_string().into()], kind));
                Next::Show(Dialog::one_of(
                    "React, or take it back",
                    options.collect(),
                    move |kind| Ok(toggle(target.clone(), kind)),
                ))
            }
            Self::Status => Next::Run(Box::new(move |client| {
                let receipts = client.call(MessageStatus(target.clone()))?;
                let line = |it: &Receipt| {
                    format!(
                        "@{:16} {:10} {}",
                        it.member.as_str(),
                        it.state.to_string(),
                        it.reason.as_deref().unwrap_or_default()
                    )
                };
                let lines: Vec<String> = receipts.iter().map(line).collect();
                let text =
                    if lines.is_empty() { "It addresses nobody.".into() } else { lines.join("\n") };
                Ok(Done::Show(Dialog::text(target.id.to_string(), text)))
            })),
            Self::Edit => Next::Show(Dialog::form(
                "Edit the message",
                [("Text", &message.body, "")],
                move |[body]| {
                    let edit = Edit { target: target.clone(), body: body.parse()? };
                    Ok(run(move |client| client.call(edit).map(|_| "Edited".into())))
                },
            )),
            Self::Delete => {
                let also = if replies > 0 {
                    format!(" and its {}", text::replies(replies))
                } else {
                    String::new()
                };
                let text = format!(
                    "Delete this message{also}?\n\n@{}: {}",
                    message.author,
                    text::excerpt(&message.body, 200)
                );
                let delete = Delete::new(target, replies > 0);
                run_if_sure("Delete", text, move |client| {
                    client.call(delete.clone()).map(|_| "Deleted".into())
                })
            }
        }
    }
}

fn toggle(target: Target, kind: ReactionKind) -> Next {
    Next::Run(Box::new(move |client| {
        let reader = client.call(FindReader(target.conversation()))?;
        let react = React { target, kind: None, remove: false };
        let is_own = |reaction: &Reaction| {
            reaction.kind == kind
                && reader.as_ref().is_some_and(|(me, _)| reaction.reactor().is(&me.handle))
        };
        let remove = client.call(react.clone())?.iter().any(is_own);
        client.call(React { kind: Some(kind), remove, ..react }).map(|_| Done::Quietly)
    }))
}
