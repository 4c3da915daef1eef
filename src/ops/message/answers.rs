//! Who must answer a question, and which messages are their answers.

use super::addressees::Addressees;
use super::post;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::protocol::wire::Post;
use crate::protocol::{
    ChannelName, Conversation, Entry, FileName, Member, MessageId, SessionName, mention,
};
use crate::routing::ledger::{Ledger, Place};
use crate::store::Storage;
use crate::store::{Cursor, Filter, Waiter};
use crate::{Error, Result};

/// Someone who has not answered yet.
#[derive(Clone, Debug)]
pub struct Awaited {
    pub member: Member,
    /// The id that the engine will post its answer under, once that is known.
    job: Option<MessageId>,
}

/// Whether `from` waits for `on`, by a chain of open questions.
fn waits_for(open: &[Waiter], from: &[SessionName], on: &SessionName) -> bool {
    let mut reached = from.to_vec();
    for _ in open {
        let next =
            open.iter().filter(|q| q.blocked.as_ref().is_some_and(|name| reached.contains(name)));
        let next: Vec<_> =
            next.flat_map(|q| &q.awaited).filter(|name| !reached.contains(name)).cloned().collect();
        reached.extend(next);
    }
    reached.contains(on)
}

/// Whom `post` would wait for, or why it is no question that can be answered.
pub fn prepare(cx: &Context<'_>, post: &Post) -> Result<(Vec<Awaited>, Waiter)> {
    let post::Poster { handle: author, channel, .. } =
        post::author(cx, &post.conversation(), post.join)?;
    let (home, author) = (cx.home, channel.require_member(&author)?);
    let message = ids::message(None, &author.handle, &post.body)?;
    let is_named = |member: &Member| mention::names(&message.body, &member.handle);
    // A post would go to everyone instead, and another's answer would pass for the one that is meant.
    let named = mention::find(&message.body);
    if let Some(stranger) = named.first()
        && !named.iter().any(|m| m.handle.is("channel") || channel.member(&m.handle).is_some())
    {
        return Err(channel.not_a_member(&stranger.handle));
    }
    let mut members = Addressees::new(home, cx.parts, &channel).of(
        &Ledger::default(),
        &FileName::Root,
        &message,
    )?;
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
        || cx.identity.session_id.as_ref().is_some_and(|own| awaited.contains(own))
        || blocked.as_ref().is_some_and(|own| waits_for(&open, &awaited, own))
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
        .hint(format!("name who must answer; see desk members list {}", channel.name)));
    }
    let members = members.into_iter().map(|member| Awaited { member: member.clone(), job: None });
    Ok((members.collect(), Waiter { blocked, awaited }))
}

/// Keeps the ids of jobs' answers with a keyed question, whose retry may outlast its round's record.
pub fn share_jobs(
    cx: &Context<'_>,
    channel: &ChannelName,
    id: &MessageId,
    awaited: &mut [Awaited],
) -> Result<()> {
    let Some(disk) = cx.store.disk() else { return Ok(()) };
    let (ledger, place) =
        (cx.home.ledger(channel)?, Place { file: FileName::Root, id: id.clone() });
    let wakes = ledger.round_of(&place).into_iter().flat_map(|round| &round.wakes);
    let jobs = wakes
        .filter(|wake| wake.question == place)
        .filter_map(|wake| Some((wake.member.clone(), wake.answer.clone()?)));
    let known = disk.remember_jobs(channel, id, jobs.collect())?;
    for Awaited { member, job } in awaited {
        *job = known.get(&member.handle).cloned();
    }
    Ok(())
}

/// Takes out of `awaited` those who have answered or failed to, and returns what each came to.
pub fn collect(
    cx: &Context<'_>,
    root: &Conversation,
    id: &MessageId,
    awaited: &mut Vec<Awaited>,
) -> Result<Vec<Result<Entry>>> {
    let (ledger, mut ended) = (cx.home.ledger(&root.channel)?, Vec::new());
    let thread = Conversation::new(&root.channel, FileName::Thread(id.clone()));
    cx.store.read(&thread, &Filter::default(), &mut Cursor::default(), &mut |entry| {
        let author = awaited.iter().position(|one| entry.message.author.is(&one.member.handle));
        ended.extend(author.map(|at| awaited.remove(at)).map(|_| Ok(entry)));
        Ok(())
    })?;
    let place = Place { file: FileName::Root, id: id.clone() };
    let wakes = || ledger.round_of(&place).into_iter().flat_map(|round| &round.wakes);
    for Awaited { member, job } in std::mem::take(awaited) {
        let wake = wakes().find(|wake| wake.question == place && wake.member == member.handle);
        let job = job.or(wake.and_then(|wake| wake.answer.clone()));
        let posted = match (&job, wake.and_then(|wake| wake.own_answer.clone())) {
            (Some(job), _) if cx.store.has_after(root, job, Some(id))? => {
                cx.store.message(root, job)?
            }
            (_, Some(own)) => {
                cx.store.message(&Conversation::new(&root.channel, own.file), &own.id)?
            }
            _ => None,
        };
        let failure = |why: String| Err(Error::new(Kind::NoAnswer, why));
        let outcome = match posted {
            Some(note) if note.message.author.is_desk() => failure(note.message.body),
            Some(answer) => Ok(answer),
            None if wake.is_some_and(|wake| wake.failure.is_some()) => {
                failure(format!("the job of @{} was dropped", member.handle))
            }
            None => {
                awaited.push(Awaited { member, job });
                continue;
            }
        };
        ended.push(outcome);
    }
    Ok(ended)
}
