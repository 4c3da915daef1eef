//! Who must answer a question, and which messages are their answers.

use super::addressees::Addressees;
use super::post;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::protocol::api::wire::Post;
use crate::protocol::channel::limits::Limit;
use crate::protocol::message::mention;
use crate::protocol::{
    Conversation, Entry, FileName, Handle, Member, MessageId, Place, SessionName,
};
use crate::store::ledger::{Wake, WakeState};
use crate::store::{Cursor, Filter, Storage, Waiter};
use crate::{Error, Result};

/// Whether `from` waits for `on`, by a chain of open questions.
fn waits_for(open: &[Waiter], from: &[SessionName], on: &SessionName) -> bool {
    let mut reached = from.to_vec();
    for _ in open {
        let next = open.iter().filter(|q| {
            q.blocked
                .as_ref()
                .is_some_and(|name| reached.contains(name))
        });
        let next: Vec<_> = next
            .flat_map(|q| &q.awaited)
            .filter(|name| !reached.contains(name))
            .cloned()
            .collect();
        reached.extend(next);
    }
    reached.contains(on)
}

/// Whom `post` would wait for, or why it is no question that can be answered.
pub fn prepare(cx: &Context<'_>, post: &Post) -> Result<(Vec<Member>, Waiter)> {
    let post::Poster {
        handle: author,
        channel,
        ..
    } = post::author(cx, &post.conversation(), post.join)?;
    let home = cx.home;
    let author = channel.require_member(&author)?;
    let message = ids::message(None, &author.handle, &post.body)?;
    let is_named = |member: &Member| mention::names(&message.body, &member.handle);
    // A post would go to everyone instead, and another's answer would pass for the one that is meant.
    let named = mention::find(&message.body);
    if let Some(stranger) = named.first()
        && !named
            .iter()
            .any(|m| channel.means_everyone(&m.handle) || channel.member(&m.handle).is_some())
    {
        return Err(channel.not_a_member(&stranger.handle));
    }
    let mut members = Addressees::in_context(cx, &channel).of_new(&FileName::Root, &message)?;
    members.retain(|member| is_named(member) || (member.is_wakeable() && !member.supervisor));

    let awaited: Vec<SessionName> = members.iter().filter_map(|m| m.session.clone()).collect();
    let blocked = author.session.clone().filter(|_| home.is_headless(author));
    let mut open = Vec::new();
    if let Some(disk) = cx.store.disk().filter(|_| blocked.is_some()) {
        for name in disk.channels()? {
            open.extend(disk.open_questions(&name)?);
        }
    }
    if (is_named(author) && !members.iter().any(|member| is_named(member)))
        || cx
            .identity
            .session_id
            .as_ref()
            .is_some_and(|own| awaited.contains(own))
        || blocked
            .as_ref()
            .is_some_and(|own| waits_for(&open, &awaited, own))
    {
        return Err(Error::refused(
            "nothing was posted: this question would wait on its own asker",
        )
        .hint("ask another member, or use post"));
    }
    if members.is_empty() {
        return Err(Error::refused(format!(
            "nothing was posted: this would wake nobody in #{}",
            channel.name
        ))
        .hint(format!(
            "name who must answer; see desk members list {}",
            channel.name
        )));
    }
    Ok((
        members.into_iter().cloned().collect(),
        Waiter { blocked, awaited },
    ))
}

/// What has come of a question, for one member.
pub enum Response {
    Answer(Box<Entry>),
    /// The agent had nothing to add.
    Silence,
    /// Its job failed or was dropped, for this reason.
    Failure(String, Option<Box<Wake>>),
    Held(Handle, Limit),
}

/// Takes out of `awaited` those from whom nothing more is to be expected, and returns what each came to.
pub fn collect(
    cx: &Context<'_>,
    root: &Conversation,
    id: &MessageId,
    awaited: &mut Vec<Member>,
) -> Result<Vec<Response>> {
    // This is read first, so that the answer of a job that it shows as closed is sure to be found.
    let wakes = cx
        .ledger_or_empty()
        .wakes_of(&root.channel, &Place::new(&FileName::Root, id))?;
    let old_ids = cx
        .store
        .disk()
        .map(|disk| disk.old_answer_ids(&root.channel, id))
        .transpose()?;
    let thread = Conversation::new(&root.channel, Some(id.clone()));
    let mut responses = Vec::new();
    cx.store.read(
        &thread,
        &Filter::default(),
        &mut Cursor::default(),
        &mut |entry| {
            if let Some(at) = awaited
                .iter()
                .position(|member| entry.message.author.is(&member.handle))
            {
                awaited.remove(at);
                responses.push(Response::Answer(entry.into()));
            }
            Ok(())
        },
    )?;
    for member in std::mem::take(awaited) {
        let wake = wakes.iter().find(|wake| wake.member == member.handle);
        let answer_id = match wake {
            Some(wake) => wake.answer.as_ref(),
            None => old_ids.as_ref().and_then(|ids| ids.get(&member.handle)),
        };
        let posted = match (answer_id, wake.and_then(|wake| wake.own_answer.clone())) {
            (Some(answer), _) if cx.store.has_after(root, answer, Some(id))? => {
                cx.store.message(root, answer)?
            }
            (_, Some(own)) => cx
                .store
                .message(&Conversation::new(&root.channel, own.file), &own.id)?,
            _ => None,
        };
        let failure = |why: String| Response::Failure(why, wake.cloned().map(Box::new));
        let dropped = || failure(format!("the job of @{} was dropped", member.handle));
        responses.push(match (posted, wake) {
            // The server has yet to enter the note, and a retry must come after that.
            (Some(note), Some(wake)) if note.message.author.is_desk() && !wake.was_asked => {
                awaited.push(member);
                continue;
            }
            (Some(note), _) if note.message.author.is_desk() => failure(note.message.body),
            (Some(answer), _) => Response::Answer(answer.into()),
            (
                None,
                Some(Wake {
                    state: WakeState::Held,
                    held_by: Some(limit),
                    ..
                }),
            ) if *limit != Limit::Missing => Response::Held(member.handle, *limit),
            (
                None,
                Some(Wake {
                    state: WakeState::Dropped,
                    ..
                }),
            ) => dropped(),
            (
                None,
                Some(Wake {
                    state: WakeState::Closed,
                    failure: Some(_),
                    ..
                }),
            ) => dropped(),
            (
                None,
                Some(Wake {
                    state: WakeState::Closed,
                    ..
                }),
            ) => Response::Silence,
            (None, _) => {
                awaited.push(member);
                continue;
            }
        });
    }
    Ok(responses)
}
