use std::fs::File;

use clap::ValueEnum;

use super::editor;
use super::steps::{path, posted, run, run_if_sure, unless_blank};
use crate::ops::{
    Delete, Edit, FileSource, FindReader, MessageStatus, NewFile, PostFiles, React, SetStar, Share,
};
use crate::protocol::api::wire::{Conditions, MessageRef};
use crate::protocol::message::marks::{Reaction, ReactionKind};
use crate::protocol::message::mention;
use crate::protocol::message::receipt::Receipt;
use crate::protocol::{Conversation, Entry, text};
use crate::tui::command::{MessageAction, TerminalRequest};
use crate::tui::dialog::{Dialog, DialogStep, Done};
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::{self, PLAIN, span};
use crate::{Error, Result};

pub fn attach(conversation: Conversation) -> DialogStep {
    let fields = [
        ("File", "", "its path"),
        ("Message", "", "what to say with it"),
    ];
    DialogStep::Show(Dialog::form(
        format!("Attach to {conversation}"),
        fields,
        move |[file, text]| {
            let path = path(&file);
            // A pipe or a device would never end, or would take the keys.
            let name = path.file_name().filter(|_| path.is_file());
            let name = name
                .ok_or_else(|| Error::not_found(format!("there is no file {}", path.display())))?;
            let source = File::open(&path).map_err(|cause| Error::io("read", &path, cause))?;
            let post = PostFiles {
                conversation: conversation.clone(),
                text: unless_blank(&text)?,
                files: vec![NewFile {
                    name: name.to_string_lossy().into(),
                    source: FileSource::Open(Box::new(source)),
                }],
                join: false,
                interrupt: false,
                conditions: Conditions::default(),
                id: None,
                after: None,
            };
            Ok(DialogStep::Run(Box::new(|client| {
                client.call(post).map(|it| posted(it, None))
            })))
        },
    ))
}

fn share(from: MessageRef, snapshot: &ChatSnapshot) -> Dialog {
    let channels = snapshot.channels.iter();
    let options = channels.map(|(name, it)| {
        (
            vec![
                span(format!("#{name}"), PLAIN),
                style::title(&it.channel.title),
            ],
            name.clone(),
        )
    });
    Dialog::one_of("Share to", options.collect(), move |to| {
        let from = from.clone();
        let field = ("Comment", "", "what to say with it");
        Ok(DialogStep::Show(Dialog::form(
            format!("Share to #{to}"),
            [field],
            move |[comment]| {
                let news = format!("Shared to #{to}");
                let share = Share {
                    from: from.clone(),
                    to: to.clone(),
                    comment: unless_blank(&comment)?,
                    id: None,
                    after: None,
                };
                Ok(DialogStep::Run(Box::new(|client| {
                    client.call(share).map(|it| posted(it, Some(news)))
                })))
            },
        )))
    })
}

impl MessageAction {
    pub(super) fn begin(self, entry: Entry, snapshot: &ChatSnapshot) -> Result<DialogStep> {
        let is_starred = snapshot.is_starred(&entry);
        let Entry {
            conversation,
            message,
            thread,
            replies,
            ..
        } = entry;
        let target = MessageRef {
            channel: conversation.channel.clone(),
            thread,
            id: message.id,
        };
        Ok(match self {
            Self::Star => run(move |client| {
                client.call(SetStar {
                    target,
                    note: None,
                    tag: None,
                    remove: is_starred,
                })?;
                Ok(if is_starred { "Unstarred" } else { "Starred" }.into())
            }),
            Self::Quote => DialogStep::Compose(mention::quote(&message.body)),
            Self::Share => DialogStep::Show(share(target, snapshot)),
            Self::OpenFile => {
                editor::open_file_of(&message.body, &snapshot.folder_of(Some(&target.channel)))?
            }
            Self::Copy => DialogStep::Terminal(TerminalRequest::Copy(
                text::inert(&message.body).into_owned(),
            )),
            Self::React => {
                let options = ReactionKind::value_variants()
                    .iter()
                    .map(|&kind| (vec![kind.to_string().into()], kind));
                DialogStep::Show(Dialog::one_of(
                    "React, or take it back",
                    options.collect(),
                    move |kind| Ok(toggle(target.clone(), kind)),
                ))
            }
            Self::Status => DialogStep::Run(Box::new(move |client| {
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
                let text = if lines.is_empty() {
                    "It addresses nobody.".into()
                } else {
                    lines.join("\n")
                };
                Ok(Done::Show(Dialog::text(target.id.to_string(), text)))
            })),
            Self::Edit => DialogStep::Show(Dialog::form(
                "Edit the message",
                [("Text", &message.body, "")],
                move |[body]| {
                    let edit = Edit {
                        target: target.clone(),
                        body: body.parse()?,
                    };
                    Ok(run(move |client| {
                        client.call(edit).map(|_| "Edited".into())
                    }))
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
        })
    }
}

fn toggle(target: MessageRef, kind: ReactionKind) -> DialogStep {
    DialogStep::Run(Box::new(move |client| {
        let reader = client.call(FindReader(target.conversation()))?;
        let react = React {
            target,
            kind: None,
            remove: false,
        };
        let is_own = |reaction: &Reaction| {
            reaction.kind == kind
                && reader
                    .as_ref()
                    .is_some_and(|(me, _)| reaction.reactor().is(&me.handle))
        };
        let remove = client.call(react.clone())?.iter().any(is_own);
        client
            .call(React {
                kind: Some(kind),
                remove,
                ..react
            })
            .map(|_| Done::Quietly)
    }))
}
