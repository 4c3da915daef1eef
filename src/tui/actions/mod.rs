//! The operator's actions. Each asks for the input that it needs, and then calls an operation.
//!
//! An action does not change the chat's state itself. [`begin`] returns a [`ChatEffect`], usually a
//! dialog to show or a job to run, and a dialog's answer leads to a further step.

mod agent;
mod channel;
mod editor;
mod message;
mod permit;
mod queue;
mod session;
mod settings;
mod steps;
mod task;
mod view;

pub use self::permit::permit_dialog;
pub use self::queue::QueueTarget;
pub use self::steps::post_outcome;
use self::steps::run_and_report;
use super::command::Action;
use super::dialog::ChatEffect;
use super::snapshot::ChatSnapshot;
use crate::Result;
use crate::client::Client;
use crate::ops::{DismissItems, Whom};
use crate::protocol::inbox::InboxItem;
use crate::protocol::team::task::TaskView;
use crate::protocol::{
    ChannelName, Conversation, Entry, Line, Member, MessageId, NamedAgent, SessionName,
};

/// What is selected or open, and so what an action can apply to.
#[derive(Default)]
pub struct ActionTarget {
    pub channel: Option<ChannelName>,
    pub member: Option<Member>,
    pub entry: Option<Entry>,
    pub agent: Option<NamedAgent>,
    pub session: Option<SessionName>,
    pub conversation: Option<Conversation>,
    pub task: Option<TaskView>,
    pub inbox_item: Option<InboxItem>,
    /// What is typed into the search field.
    pub query: Option<String>,
    /// The saved view that the search started from.
    pub view: Option<Line>,
    pub queue: Option<QueueTarget>,
}

/// Starts an action. Returns `None` if nothing is selected that the action applies to.
pub fn begin(
    action: Action,
    target: ActionTarget,
    client: &Client,
    snapshot: &ChatSnapshot,
) -> Option<Result<ChatEffect>> {
    let next = match action {
        Action::NewChannel => channel::create(snapshot),
        Action::NewAgent => {
            // An agent that is created from a channel's list of members joins that channel.
            let channel = if target.member.is_some() {
                target.channel
            } else {
                None
            };
            agent::create(client, channel)
        }
        Action::Serve => start_server(),
        Action::StopAll => session::stop_all(),
        Action::ResumeAll => session::resume(Whom::All),
        Action::Attach => message::attach(target.conversation?),
        Action::SaveView => return Some(view::save(&target.query?, target.view, client)),
        Action::RemoveView => view::remove(target.view?),
        Action::Dismiss => dismiss(target.inbox_item?.id?),
        Action::Task(action) => {
            let overview = snapshot.channels.get(&target.channel?)?;
            action.begin(&overview.channel, target.task)?
        }
        Action::Session(action) => action.begin(target.session?, snapshot)?,
        Action::Channel(action) => {
            let overview = snapshot.channels.get(&target.channel?)?;
            action.begin(&overview.channel, snapshot)
        }
        Action::Member(action) => action.begin(target.channel?, target.member?),
        Action::Message(action) => return Some(action.begin(target.entry?, snapshot)),
        Action::Agent(action) => return Some(action.begin(target.agent?, client, snapshot)),
        Action::Engine(action) => action.begin(target.queue)?,
    };
    Some(Ok(next))
}

fn start_server() -> ChatEffect {
    run_and_report(|client| {
        client.ensure_lasting_server()?;
        Ok("The server is running".into())
    })
}

fn dismiss(id: MessageId) -> ChatEffect {
    run_and_report(|client| {
        client.call(DismissItems(vec![id]))?;
        Ok("Dismissed".into())
    })
}
