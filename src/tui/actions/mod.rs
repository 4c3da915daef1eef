//! What the operator can have done. Each asks what it must, and calls one operation.

mod agent;
mod channel;
mod message;

use ratatui::text::Span;

use super::dialog::{Dialog, Next};
use super::snapshot::World;
use super::style::{self, DIM, span};
use super::workers::Done;
use crate::Result;
use crate::client::Client;
use crate::ops::agent::permits;
use crate::protocol::queue::Status;
use crate::protocol::turn::Permit;
use crate::protocol::wire::{Action, Identity};
use crate::protocol::{ChannelName, Entry, Member, NamedAgent, Session, SessionName};

pub use agent::AgentDeed;
pub use channel::{ChannelDeed, MemberDeed};
pub use message::MessageDeed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deed {
    NewChannel,
    NewAgent,
    Serve,
    Channel(ChannelDeed),
    Member(MemberDeed),
    Message(MessageDeed),
    Agent(AgentDeed),
    Engine(EngineDeed),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineDeed {
    Pause,
    Deliver,
    Drop,
    Idle,
    Drain,
    Rebuild,
}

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

/// `work` returns what to tell the operator.
fn run(work: impl FnOnce(&Client) -> Result<String> + Send + 'static) -> Next {
    Next::Run(Box::new(|client| work(client).map(Done::Say)))
}

/// Asks first.
fn run_if_sure(
    title: &str,
    text: String,
    work: impl Fn(&Client) -> Result<String> + Clone + Send + 'static,
) -> Next {
    Next::Show(Dialog::confirm(title, text, move || run(work.clone())))
}

fn session_option(session: &Session) -> (Vec<Span<'static>>, SessionName) {
    let name = match session.clone().into_agent() {
        Some(named) => style::badge(named.agent.face, &named.name),
        None => span(format!("◇ {}", session.name), style::BOLD),
    };
    (
        vec![name, span(format!("  {} · {}", session.kind, style::folder(&session.dir)), DIM)],
        session.name.clone(),
    )
}

/// `None` if nothing is selected that it could be done to.
pub fn begin(
    deed: Deed,
    subject: Subject,
    client: &Client,
    world: &World,
    identity: &Identity,
) -> Option<Result<Next>> {
    let Subject { channel, member, entry, agent, queue } = subject;
    Some(Ok(match deed {
        Deed::NewChannel => channel::create(world),
        Deed::NewAgent => agent::create(client, channel.filter(|_| member.is_some())),
        Deed::Serve => {
            run(|client| client.ensure_lasting_server().map(|()| "The server is running".into()))
        }
        Deed::Channel(deed) => deed.begin(&world.channels.get(&channel?)?.channel, world),
        Deed::Member(deed) => deed.begin(channel?, member?),
        Deed::Message(deed) => deed.begin(entry?, identity.clone()),
        Deed::Agent(deed) => return Some(deed.begin(agent?, client, world)),
        Deed::Engine(deed) => deed.begin(queue)?,
    }))
}

impl EngineDeed {
    fn begin(self, queue: Option<(Status, Option<u64>)>) -> Option<Next> {
        let act = |action: Action, news: &'static str| {
            move |client: &Client| client.engine_action(&action).map(|_| news.to_owned())
        };
        let chosen = queue.map(|(status, seq)| (status.session_id, status.paused, seq));
        Some(match (self, chosen) {
            (Self::Drain, _) => run(act(Action::DrainReadyAll, "Trying every queue now")),
            (Self::Rebuild, _) => {
                run(act(Action::RebuildEngine, "Rebuilt the engine from its files"))
            }
            (_, None) => return None,
            (Self::Pause, Some((session_id, true, _))) => {
                run(act(Action::ResumeSession { session_id }, "Resumed"))
            }
            (Self::Pause, Some((session_id, ..))) => {
                run(act(Action::PauseSession { session_id, reason: None }, "Paused"))
            }
            (Self::Deliver, Some((session_id, _, seq))) => {
                run(act(Action::Revert { session_id, seq }, "Sending it again"))
            }
            (Self::Idle, Some((session_id, ..))) => {
                run(act(Action::MarkIdle { session_id }, "Marked as idle"))
            }
            (Self::Drop, Some((session_id, _, seq))) => {
                let what = seq.map_or("all that is queued".into(), |seq| format!("item {seq}"));
                let text =
                    format!("Drop {what} for {session_id}? The messages stay in their channels.");
                let action = match seq {
                    Some(seq) => Action::DropMessage { session_id, seq },
                    None => Action::DropQueue { session_id },
                };
                run_if_sure("Drop", text, act(action, "Dropped"))
            }
        })
    }
}

/// The answer goes to the request that is shown, whatever the list does meanwhile.
pub fn permit(Permit { id, agent, kind, target, .. }: Permit, identity: Identity) -> Dialog {
    // A line break is a second command, and must not pass for a line that was too long.
    let text = target.replace('\n', "␊\n");
    Dialog::yes_or_no(
        format!("{agent} asks to {kind}"),
        text,
        "y allow once · n deny · Esc later",
        move |allow| {
            let (id, identity) = (id.clone(), identity.clone());
            run(move |client| {
                let permit = permits::answer(client.disk().home(), &identity, &id, allow)?;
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
