//! The operator's actions. Each asks for the input that it needs, and calls one operation.

mod agent;
mod channel;
mod editor;
mod message;
mod session;
mod settings;
mod steps;
mod task;
mod view;

pub use self::steps::posted;
use self::steps::{run, run_if_sure};
use super::command::{Action, QueueAction};
use super::dialog::{Dialog, DialogStep};
use super::snapshot::ChatSnapshot;
use crate::Result;
use crate::client::Client;
use crate::ops::{AnswerPermit, DismissItems, PermitAnswer, Whom};
use crate::protocol::agent::turn::Permit;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::team::task::TaskView;
use crate::protocol::{ChannelName, Conversation, Entry, Line, Member, NamedAgent, SessionName};

/// What is selected.
#[derive(Default)]
pub struct Subject {
    pub channel: Option<ChannelName>,
    pub member: Option<Member>,
    pub entry: Option<Entry>,
    pub agent: Option<NamedAgent>,
    pub session: Option<SessionName>,
    pub conversation: Option<Conversation>,
    pub task: Option<TaskView>,
    pub item: Option<InboxItem>,
    /// What is typed into the search field, and the view that it has started from.
    pub query: Option<String>,
    pub view: Option<Line>,
    /// A session, or one of its items.
    pub queue: Option<(QueueStatus, Option<u64>)>,
}

/// Starts an action. Returns `None` if nothing is selected that the action applies to.
pub fn begin(
    action: Action,
    it: Subject,
    client: &Client,
    snapshot: &ChatSnapshot,
) -> Option<Result<DialogStep>> {
    Some(Ok(match action {
        Action::NewChannel => channel::create(snapshot),
        Action::NewAgent => agent::create(client, it.channel.filter(|_| it.member.is_some())),
        Action::Serve => run(|client| {
            client
                .ensure_lasting_server()
                .map(|()| "The server is running".into())
        }),
        Action::StopAll => session::stop_all(),
        Action::ResumeAll => session::resume(Whom::All),
        Action::Attach => message::attach(it.conversation?),
        Action::SaveView => return Some(view::save(&it.query?, it.view, client)),
        Action::RemoveView => view::remove(it.view?),
        Action::Dismiss => {
            let id = it.item?.id?;
            run(move |client| {
                client
                    .call(DismissItems(vec![id]))
                    .map(|_| "Dismissed".into())
            })
        }
        Action::Task(action) => {
            action.begin(&snapshot.channels.get(&it.channel?)?.channel, it.task)?
        }
        Action::Session(action) => action.begin(it.session?, snapshot)?,
        Action::Channel(action) => {
            action.begin(&snapshot.channels.get(&it.channel?)?.channel, snapshot)
        }
        Action::Member(action) => action.begin(it.channel?, it.member?),
        Action::Message(action) => return Some(action.begin(it.entry?, snapshot)),
        Action::Agent(action) => return Some(action.begin(it.agent?, client, snapshot)),
        Action::Engine(action) => action.begin(it.queue)?,
    }))
}

impl QueueAction {
    fn begin(self, queue: Option<(QueueStatus, Option<u64>)>) -> Option<DialogStep> {
        let act = |action: EngineAction, news: &'static str| {
            move |client: &Client| client.call(action.clone()).map(|_| news.to_owned())
        };
        let chosen = queue.map(|(status, seq)| (status.session_id, status.paused, seq));
        Some(match (self, chosen) {
            (Self::Drain, _) => run(act(EngineAction::DrainReadyAll, "Trying every queue now")),
            (Self::Rebuild, _) => run(act(
                EngineAction::RebuildEngine,
                "Rebuilt the engine from its files",
            )),
            (_, None) => return None,
            (Self::Pause, Some((session_id, true, _))) => run(act(
                EngineAction::ResumeSession {
                    session_id,
                    only: None,
                },
                "Resumed",
            )),
            (Self::Pause, Some((session_id, ..))) => run(act(
                EngineAction::PauseSession {
                    session_id,
                    reason: None,
                },
                "Paused",
            )),
            (Self::Deliver, Some((session_id, _, seq))) => run(act(
                EngineAction::Revert { session_id, seq },
                "Sending it again",
            )),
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
pub fn permit(
    Permit {
        id,
        agent,
        kind,
        target,
        ..
    }: Permit,
) -> Dialog {
    // A line break is a second command, and must not pass for a line that was too long.
    let text = target.replace('\n', "␊\n");
    let answers: (&[_], _) = (
        &['y', 'a', 'n'],
        "y allow once · a always allow · n deny · Esc later",
    );
    Dialog::question(
        format!("{agent} asks to {kind}"),
        text,
        answers,
        move |letter| {
            let verdict = match letter {
                'y' => PermitAnswer::Allow,
                'a' => PermitAnswer::Always,
                _ => PermitAnswer::Deny,
            };
            let answer = AnswerPermit {
                id: id.clone(),
                verdict,
            };
            run(move |client| {
                Ok(match client.call(answer)? {
                    (permit, Some(rule)) => format!("{} is always allowed: {rule}", permit.agent),
                    (permit, None) if verdict == PermitAnswer::Deny => {
                        format!("Denied {} to {}", permit.agent, permit.kind)
                    }
                    (permit, None) => format!("Allowed {} to {}", permit.agent, permit.kind),
                })
            })
        },
    )
}
