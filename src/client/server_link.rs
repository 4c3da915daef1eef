//! What an operation that runs outside the server does when it needs the server.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connection::Client;
use super::remote::Remote;
use super::remote::retry;
use crate::Error;
use crate::Result;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::Decide;
use crate::ops::ShowPresence;
use crate::ops::admin::engine;
use crate::ops::admin::queues::{self, Detail};
use crate::ops::message::{held, post, status};
use crate::ops::{
    CallFailure, Context, EngineStatus, FleetTroubles, ForwardedEnv, ListQueues, Listed,
    MessageStatus, Operation, ServerLink, table,
};
use crate::protocol::api::wire::{EngineAction, Identity, MessageRef, Post, Posted};
use crate::protocol::message::receipt::Receipt;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::team::task::{ChangeTask, TaskView};
use crate::store::host::server_lock::{self, ServerInfo};

impl Client {
    /// Sends an operation once, with no retry.
    pub(super) fn send<O>(
        &self,
        server: &Remote,
        operation: &O,
        identity: &Identity,
    ) -> Result<O::Reply, CallFailure>
    where
        O: Operation<Reply: DeserializeOwned> + Listed + Serialize,
    {
        let reply = server.call(O::ROW, &table::encode(operation, identity)?)?;
        table::decode_reply(reply).map_err(|_| server.stranger())
    }
}

impl ServerLink for Client {
    /// Most posts are appended here, and a server hears of them from the file. When the server is
    /// asked, its refusal is final, and its silence leads to an append under the same id.
    fn post(&self, cx: &Context<'_>, mut post: Post) -> Result<Posted> {
        // A sandbox may hide the server's files from us, and the append needs none of them.
        let is_needed = |server: &ServerInfo| {
            let is_shared = || {
                cx.store
                    .disk()
                    .is_none_or(|disk| disk.is_shared(&post.channel))
            };
            !server.is_standard || post.interrupt || is_shared()
        };
        let live = server_lock::live_server(cx.home)
            .ok()
            .flatten()
            .filter(is_needed);
        let server = live.and_then(|_| self.own_server().ok().flatten());
        if server.is_some() && post.id.is_none() {
            post.after = cx.store.last_id(&post.conversation())?;
            post.id = Some(ids::message_id()?);
        }
        match server.map(|server| self.send(&server, &post, &cx.identity)) {
            Some(Ok(posted)) => Ok(posted),
            Some(Err(CallFailure::Refused(error))) if error.kind != Kind::Failed => Err(error),
            _ => {
                let mut posted = post::append(cx, &post)?;
                held::warn(cx, &post.conversation(), &mut posted);
                if post.interrupt {
                    posted
                        .warnings
                        .push("no server answers, so nobody is interrupted; try desk stop".into());
                }
                Ok(posted)
            }
        }
    }

    fn change_shared_task(
        &self,
        cx: &Context<'_>,
        change: &ChangeTask,
        _: Decide<'_>,
    ) -> Result<TaskView> {
        let unserved = |error: Error| {
            let why = format!(
                "#{} is shared, and its tasks need the other hosts' agreement: {error}",
                change.channel
            );
            Error {
                message: why,
                ..error
            }
        };
        let server = self.server().map_err(unserved)?;
        Ok(retry(|| self.send(&server, change, &cx.identity))?)
    }

    fn statuses(&self) -> Result<Vec<QueueStatus>> {
        Ok(self
            .send(&self.server()?, &EngineStatus {}, &self.identity)?
            .sessions)
    }

    fn presence(&self) -> Result<Presence> {
        Ok(self.send(&self.server()?, &ShowPresence {}, &self.identity)?)
    }

    fn is_remote(&self) -> bool {
        Self::is_remote(self)
    }

    /// Pausing and resuming work on the files when no server runs.
    fn act(&self, cx: &Context<'_>, action: EngineAction) -> Result<Vec<QueueStatus>> {
        let is_pause = matches!(
            action,
            EngineAction::PauseSession { .. } | EngineAction::ResumeSession { .. }
        );
        if is_pause && !self.is_served() {
            engine::act_on_files(cx, &action)?;
            return queues::stored_statuses(cx.home, cx.store, Detail::AllItems);
        }
        Ok(self.send(&self.server()?, &action, &cx.identity)?.sessions)
    }

    fn receipts(&self, cx: &Context<'_>, target: &MessageRef) -> Result<Vec<Receipt>> {
        // Only a server can ask other hosts.
        if cx
            .store
            .disk()
            .is_some_and(|disk| disk.is_shared(&target.channel))
            && let Ok(Some(server)) = self.own_server()
            && let Ok(receipts) = self.send(&server, &MessageStatus(target.clone()), &cx.identity)
        {
            return Ok(receipts);
        }
        status::receipts(
            cx.home,
            cx.parts,
            &target.conversation(),
            &target.id,
            &cx.call(ListQueues)?,
        )
    }

    fn fleet_troubles(&self) -> Result<Vec<String>> {
        Ok(self.send(&self.server()?, &FleetTroubles {}, &self.identity)?)
    }

    fn forward_env(&self, loan: ForwardedEnv) {
        if let Ok(Some(server)) = self.own_server() {
            // A server that does not answer runs no round, and the next one is given the loan too.
            let _ = self.send(&server, &loan, &self.identity);
        }
    }

    fn ensure_running(&self) -> Result<()> {
        self.ensure_lasting_server()
    }

    fn stop(&self) -> Result<bool> {
        self.stop_server()
    }
}
