use clap::ValueEnum;

use super::steps::{run, run_if_sure};
use crate::ops::identity;
use crate::ops::message::ask::PostOffice;
use crate::ops::message::{react, status};
use crate::protocol::marks::ReactionKind;
use crate::protocol::wire::{Delete, Edit, Identity, Target};
use crate::protocol::{Entry, text};
use crate::store::Store;
use crate::tui::command::{MessageAction, TerminalRequest};
use crate::tui::dialog::{Dialog, Done, Next};

impl MessageAction {
    pub(super) fn begin(
        self,
        Entry { conversation, message, thread, replies, .. }: Entry,
        identity: Identity,
    ) -> Next {
        let target =
            Target { channel: conversation.channel.clone(), thread, id: message.id, identity };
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
                let receipts = client.receipts(&conversation, &target.id)?;
                let line = |it: &status::Receipt| {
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
                    Ok(run(move |client| client.edit(&edit).map(|_| "Edited".into())))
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
                let delete = Delete { target, with_thread: replies > 0 };
                run_if_sure("Delete", text, move |client| {
                    client.delete(&delete).map(|_| "Deleted".into())
                })
            }
        }
    }
}

fn toggle(target: Target, kind: ReactionKind) -> Next {
    Next::Run(Box::new(move |client| {
        let (disk, channel) = (client.disk(), client.disk().channel(&target.channel)?);
        let me = &identity::resolve(&channel, &target.identity)?.handle;
        let has_it = react::react(disk, &target, None, true)?
            .iter()
            .any(|it| it.kind == kind && react::reactor(it).is(me));
        react::react(disk, &target, Some(kind), !has_it).map(|_| Done::Quietly)
    }))
}
