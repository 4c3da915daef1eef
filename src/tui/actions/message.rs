//! The actions on a message.

use std::fs::File;
use std::path::Path;

use clap::ValueEnum;

use super::editor;
use super::steps::{confirm_and_run, parse_optional, parse_path, post_outcome, run_and_report};
use crate::ops::{
    Delete, Edit, FileSource, FindReader, MessageStatus, NewFile, PostFiles, React, SetStar, Share,
};
use crate::protocol::api::wire::{Conditions, MessageRef};
use crate::protocol::message::marks::ReactionKind;
use crate::protocol::message::mention;
use crate::protocol::message::receipt::Receipt;
use crate::protocol::{ChannelName, Conversation, Entry, text};
use crate::tui::command::{MessageAction, TerminalRequest};
use crate::tui::dialog::{ChatEffect, ChatJobOutcome, Dialog, FormField, MenuItem};
use crate::tui::format;
use crate::tui::lines::span;
use crate::tui::snapshot::ChatSnapshot;
use crate::tui::style::PLAIN;
use crate::{Error, Result};

const MAX_QUOTED_CHARS: usize = 200;

impl MessageAction {
    pub(super) fn begin(self, entry: Entry, snapshot: &ChatSnapshot) -> Result<ChatEffect> {
        let body = &entry.message.body;
        let target = MessageRef {
            channel: entry.conversation.channel.clone(),
            thread: entry.thread.clone(),
            id: entry.message.id.clone(),
        };
        Ok(match self {
            Self::Star => toggle_star(target, snapshot.is_starred(&entry)),
            Self::Quote => ChatEffect::Compose(mention::quote(body)),
            Self::Share => ChatEffect::Show(share_menu(target, snapshot)),
            Self::OpenFile => {
                editor::open_file_of(body, &snapshot.channel_dir(Some(&target.channel)))?
            }
            Self::Copy => {
                ChatEffect::Terminal(TerminalRequest::Copy(text::inert(body).into_owned()))
            }
            Self::React => ChatEffect::Show(reaction_menu(target)),
            Self::Status => show_receipts(target),
            Self::Edit => ChatEffect::Show(edit_form(target, body)),
            Self::Delete => confirm_delete(target, &entry),
        })
    }
}

pub fn attach(conversation: Conversation) -> ChatEffect {
    let title = format!("Attach to {conversation}");
    let fields = [
        FormField::new("File").placeholder("its path"),
        FormField::new("Message").placeholder("what to say with it"),
    ];
    let form = Dialog::form(title, fields, move |[path, text]| {
        let file = open_attachment(&parse_path(&path))?;
        let post = PostFiles {
            conversation: conversation.clone(),
            text: parse_optional(&text)?,
            files: vec![file],
            join: false,
            interrupt: false,
            conditions: Conditions::default(),
            id: None,
            after: None,
        };
        Ok(ChatEffect::run(|client| {
            Ok(post_outcome(client.call(post)?, None))
        }))
    });
    ChatEffect::Show(form)
}

fn open_attachment(path: &Path) -> Result<NewFile> {
    // Only a regular file will do. A pipe or a device would never end, or would take the keys.
    let name = match path.file_name() {
        Some(name) if path.is_file() => name,
        _ => {
            return Err(Error::not_found(format!(
                "there is no file {}",
                path.display()
            )));
        }
    };
    let file = File::open(path).map_err(|cause| Error::io("read", path, cause))?;
    Ok(NewFile {
        name: name.to_string_lossy().into(),
        source: FileSource::Open(Box::new(file)),
    })
}

fn toggle_star(target: MessageRef, is_starred: bool) -> ChatEffect {
    run_and_report(move |client| {
        client.call(SetStar {
            target,
            note: None,
            tag: None,
            remove: is_starred,
        })?;
        let report = if is_starred { "Unstarred" } else { "Starred" };
        Ok(report.into())
    })
}

fn share_menu(from: MessageRef, snapshot: &ChatSnapshot) -> Dialog {
    let items = snapshot.channels.iter().map(|(name, overview)| MenuItem {
        label: vec![
            span(format!("#{name}"), PLAIN),
            format::title_suffix(&overview.channel.title),
        ],
        value: name.clone(),
    });
    Dialog::pick_one("Share to", items.collect(), move |to| {
        Ok(ChatEffect::Show(share_form(from.clone(), to)))
    })
}

fn share_form(from: MessageRef, to: ChannelName) -> Dialog {
    let field = FormField::new("Comment").placeholder("what to say with it");
    Dialog::form(format!("Share to #{to}"), [field], move |[comment]| {
        let report = format!("Shared to #{to}");
        let share = Share {
            from: from.clone(),
            to: to.clone(),
            comment: parse_optional(&comment)?,
            id: None,
            after: None,
        };
        Ok(ChatEffect::run(|client| {
            Ok(post_outcome(client.call(share)?, Some(report)))
        }))
    })
}

fn reaction_menu(target: MessageRef) -> Dialog {
    let items = ReactionKind::value_variants().iter().map(|&kind| MenuItem {
        label: vec![kind.to_string().into()],
        value: kind,
    });
    Dialog::pick_one("React, or take it back", items.collect(), move |kind| {
        Ok(toggle_reaction(target.clone(), kind))
    })
}

fn toggle_reaction(target: MessageRef, kind: ReactionKind) -> ChatEffect {
    ChatEffect::run(move |client| {
        let reader = client.call(FindReader(target.conversation()))?;
        // With no kind, the operation only lists the reactions.
        let reactions = client.call(React {
            target: target.clone(),
            kind: None,
            remove: false,
        })?;
        let has_reacted = reader.is_some_and(|(me, _)| {
            reactions
                .iter()
                .any(|reaction| reaction.kind == kind && reaction.reactor().is(&me.handle))
        });

        client.call(React {
            target,
            kind: Some(kind),
            remove: has_reacted,
        })?;
        Ok(ChatJobOutcome::Nothing)
    })
}

fn show_receipts(target: MessageRef) -> ChatEffect {
    ChatEffect::run(move |client| {
        let title = target.id.to_string();
        let receipts = client.call(MessageStatus(target))?;
        let lines: Vec<String> = receipts.iter().map(describe_receipt).collect();
        let text = if lines.is_empty() {
            "It addresses nobody.".into()
        } else {
            lines.join("\n")
        };
        Ok(ChatJobOutcome::Show(Dialog::notice(title, text)))
    })
}

fn describe_receipt(receipt: &Receipt) -> String {
    let member = receipt.member.as_str();
    let state = receipt.state.to_string();
    let reason = receipt.reason.as_deref().unwrap_or_default();
    format!("@{member:16} {state:10} {reason}")
}

fn edit_form(target: MessageRef, body: &str) -> Dialog {
    let field = FormField::new("Text").text(body);
    Dialog::form("Edit the message", [field], move |[body]| {
        let edit = Edit {
            target: target.clone(),
            body: body.parse()?,
        };
        Ok(run_and_report(|client| {
            client.call(edit)?;
            Ok("Edited".into())
        }))
    })
}

fn confirm_delete(target: MessageRef, entry: &Entry) -> ChatEffect {
    let has_replies = entry.replies > 0;
    let what = if has_replies {
        format!("this message and its {}", text::replies(entry.replies))
    } else {
        "this message".into()
    };
    let excerpt = text::excerpt(&entry.message.body, MAX_QUOTED_CHARS);
    let question = format!("Delete {what}?\n\n@{}: {excerpt}", entry.message.author);

    let delete = Delete::new(target, has_replies);
    confirm_and_run("Delete", question, move |client| {
        client.call(delete)?;
        Ok("Deleted".into())
    })
}
