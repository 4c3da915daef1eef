//! The operator's actions. Each asks for the input that it needs, and calls one operation.

mod agent;
mod channel;
mod message;
mod steps;

use self::steps::{run, run_if_sure};
use super::command::{Action, QueueAction};
use super::dialog::{Dialog, Next};
use super::snapshot::Snapshot;
use crate::Result;
use crate::client::Client;
use crate::ops::{AnswerPermit, Verdict};
use crate::protocol::queue::Status;
use crate::protocol::turn::Permit;
use crate::protocol::wire::EngineAction;
use crate::protocol::{ChannelName, Entry, Member, NamedAgent};

/// What is selected.
#[derive(Default)]
pub struct Subject {
    pub channel: Option<ChannelName>,
    pub member: Option<Member>,
    pub entry: Option<Entry>,
    pub agent: Option<NamedAgent>,
    /// A session, or one of its items.
    pub queue: Option<(Status, Option<u64>)>,
}

/// Starts an action. Returns `None` if nothing is selected that the action applies to.
pub fn begin(
    action: Action,
    subject: Subject,
    client: &Client,
    snapshot: &Snapshot,
) -> Option<Result<Next>> {
    let Subject { channel, member, entry, agent, queue } = subject;
    Some(Ok(match action {
        Action::NewChannel => channel::create(snapshot),
        Action::NewAgent => agent::create(client, channel.filter(|_| member.is_some())),
        Action::Serve => {
            run(|client| client.ensure_lasting_server().map(|()| "The server is running".into()))
        }
        Action::Channel(action) => {
            action.begin(&snapshot.channels.get(&channel?)?.channel, snapshot)
        }
        Action::Member(action) => action.begin(channel?, member?),
        Action::Message(action) => action.begin(entry?),
        Action::Agent(action) => return Some(action.begin(agent?, client, snapshot)),
        Action::Engine(action) => action.begin(queue)?,
    }))
}

impl QueueAction {
    fn begin(self, queue: Option<(Status, Option<u64>)>) -> Option<Next> {
        let act = |action: EngineAction, news: &'static str| {
            move |client: &Client| client.call(action.clone()).map(|_| news.to_owned())
        };
        let chosen = queue.map(|(status, seq)| (status.session_id, status.paused, seq));
        Some(match (self, chosen) {
            (Self::Drain, _) => run(act(EngineAction::DrainReadyAll, "Trying every queue now")),
            (Self::Rebuild, _) => {
                run(act(EngineAction::RebuildEngine, "Rebuilt the engine from its files"))
            }
            (_, None) => return None,
            (Self::Pause, Some((session_id, true, _))) => {
                run(act(EngineAction::ResumeSession { session_id }, "Resumed"))
            }
            (Self::Pause, Some((session_id, ..))) => {
                run(act(EngineAction::PauseSession { session_id, reason: None }, "Paused"))
            }
            (Self::Deliver, Some((session_id, _, seq))) => {
                run(act(EngineAction::Revert { session_id, seq }, "Sending it again"))
            }
            (Self::Idle, Some((session_id, ..))) => {
                run(act(EngineAction::MarkIdle { session_id }, "Marked as idle"))
            }
            (Self::Drop, Some((session_id, _, seq))) => {
                let what = seq.map_or("all that is queued".into(), |seq| format!("item {seq}"));
                let text =
                    format!("Drop {what} for {session_id}? The messages stay in their channels.");
                let action = match seq {
                    Some(seq) => EngineAction::DropMessage { session_id, seq },
                    None => EngineAction::DropQueue { session_id },
                };
                run_if_sure("Drop", text, act(action, "Dropped"))
            }
        })
    }
}

/// The answer goes to the request that is shown, whatever the list does meanwhile.
pub fn permit(Permit { id, agent, kind, target, .. }: Permit) -> Dialog {
    // A line break is a second command, and must not pass for a line that was too long.
    let text = target.replace('\n', "␊\n");
    Dialog::yes_or_no(
        format!("{agent} asks to {kind}"),
        text,
        "y allow once · n deny · Esc later",
        move |allow| {
            let answer = AnswerPermit {
                id: id.clone(),
                verdict: if allow { Verdict::Allow } else { Verdict::Deny },
            };
            run(move |client| {
                let (permit, _) = client.call(answer)?;
                Ok(format!(
                    "{} {} to {}",
                    if allow { "Allowed" } else { "Denied" },
                    permit.agent,
                    permit.kind
                ))
            })
        },
    )
}
