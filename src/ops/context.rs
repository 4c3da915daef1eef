//! What an operation runs with: the home, the ports, its caller, and the server.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::identity;
use crate::Result;
use crate::board::{Board, BoardCommit};
use crate::environment::Environment;
use crate::fs::home::Home;
use crate::ports::Parts;
use crate::protocol::Place;
use crate::protocol::api::wire::{EngineAction, Identity, MessageRef, Post, Posted};
use crate::protocol::message::receipt::Receipt;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::team::task::{ChangeTask, TaskView};
use crate::protocol::{Channel, ChannelName, Member, SessionName};
use crate::store::ledger::SharedLedger;
use crate::store::{Grant, Ledger, Store};

/// Which channels a caller may reach.
#[derive(Clone, Debug)]
pub enum Scope {
    /// All of them. The caller has the home's files, or the home's own token.
    Home,
    /// Those that a member's token names.
    Token(Grant),
    /// Those that this session is a member of. The caller is a command in its sandbox.
    Sandbox(SessionName),
}

#[derive(Clone)]
pub struct Context<'a> {
    pub home: &'a Home,
    pub parts: &'a Parts,
    /// The same as `parts.store`.
    pub store: &'a dyn Store,
    pub server: &'a dyn ServerLink,
    pub identity: Identity,
    pub scope: Scope,
    pub(super) shared_ledger: SharedLedger,
}

impl<'a> Context<'a> {
    pub fn new(
        home: &'a Home,
        parts: &'a Parts,
        server: &'a dyn ServerLink,
        identity: Identity,
        scope: Scope,
    ) -> Self {
        Self {
            home,
            parts,
            store: &*parts.store,
            server,
            identity,
            scope,
            shared_ledger: SharedLedger::default(),
        }
    }

    /// The home's ledger, which is opened on first use. Ask for it again after any wait, because a
    /// server may have made the file meanwhile.
    pub fn ledger(&self) -> Result<Rc<Ledger>> {
        self.shared_ledger.get(self.home)
    }

    /// Like [`Self::ledger`], for a reader that can do without. A failure is reported.
    pub fn ledger_or_empty(&self) -> Rc<Ledger> {
        self.shared_ledger.get_or_empty(self.home)
    }

    /// The member that the caller writes as.
    pub fn author<'c>(&self, channel: &'c Channel) -> Result<&'c Member> {
        let member = identity::resolve_author(channel, &self.identity)?;
        identity::require_own_name_in_team(self.home, channel, &self.identity, member)?;
        Ok(member)
    }

    /// The member that the caller reads as.
    pub fn member<'c>(&self, channel: &'c Channel) -> Result<&'c Member> {
        identity::resolve(channel, &self.identity)
    }
}

/// A command's environment, which is forwarded to the round that it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForwardedEnv {
    pub channel: ChannelName,
    /// The message that starts the round. With none, it is for all the work of a team that is
    /// brought up.
    pub place: Option<Place>,
    pub env: Environment,
}

/// Decides on a change to a board, and applies it there. Returns the commit, unless nothing has
/// changed, and the task as it is afterwards.
pub type Decide<'a> = &'a dyn Fn(&mut Board) -> Result<(Option<BoardCommit>, TaskView)>;

/// What only a running server can do. The server implements it, and so does a client, by calling
/// the server, or by doing what it can on the files if none answers.
pub trait ServerLink {
    /// Appends the post, and sees that its recipients are woken soon.
    fn post(&self, cx: &Context<'_>, post: Post) -> Result<Posted>;

    /// Changes a task in a shared channel, once the fleet has agreed.
    fn change_shared_task(
        &self,
        cx: &Context<'_>,
        request: &ChangeTask,
        decide: Decide<'_>,
    ) -> Result<TaskView>;

    /// Fails with [`Kind::NoServer`](crate::error::Kind::NoServer) if none answers.
    fn statuses(&self) -> Result<Vec<QueueStatus>>;

    /// Fails as [`Self::statuses`] does.
    fn presence(&self) -> Result<Presence>;

    /// Whether the server is reached by token, so that this home's files may not be its own.
    fn is_remote(&self) -> bool {
        false
    }

    /// Has the delivery engine carry out an action, and returns the state of its queues.
    fn act(&self, cx: &Context<'_>, action: EngineAction) -> Result<Vec<QueueStatus>>;

    /// In a shared channel, this asks the other hosts too.
    fn receipts(&self, cx: &Context<'_>, target: &MessageRef) -> Result<Vec<Receipt>>;

    /// Why this host is cut off from its fleet, if it is.
    fn fleet_troubles(&self) -> Result<Vec<String>>;

    /// Gives the server a command's environment, for the agents that the command sets to work.
    fn forward_env(&self, env: ForwardedEnv);

    /// The environments that have been forwarded. Only the server itself has any.
    fn forwarded_envs(&self) -> Vec<ForwardedEnv> {
        Vec::new()
    }

    /// Starts a lasting server if none is running.
    fn ensure_running(&self) -> Result<()>;

    /// Stops the server. Returns false if none was running.
    fn stop(&self) -> Result<bool>;
}
