//! The client's implementation of [`ServerLink`].
//!
//! An operation that runs in a command may need something that only a server knows or can do. These
//! methods call the server over HTTP, and some fall back to the home's files if none answers.

use super::connection::Client;
use super::remote::Remote;
use super::retry::retry;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::admin::engine;
use crate::ops::admin::queues::{self, Detail};
use crate::ops::message::{held, post, status};
use crate::ops::{
    CallFailure, Context, Decide, EngineStatus, FleetTroubles, ForwardedEnv, ListQueues,
    MessageStatus, ServerLink, ShowPresence,
};
use crate::protocol::ChannelName;
use crate::protocol::api::wire::{EngineAction, MessageRef, Post, Posted};
use crate::protocol::message::receipt::Receipt;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::team::task::{ChangeTask, TaskView};
use crate::store::host::server_lock;
use crate::{Error, Result};

impl Client {
    /// Returns the server that a post has to go through, or `None` if it can simply be appended.
    ///
    /// A running server is needed to interrupt the recipients, to post in a shared channel, and
    /// when an embedding program has replaced parts such as the store.
    fn server_for_post(&self, cx: &Context<'_>, post: &Post) -> Option<Remote> {
        // Errors are ignored: a sandbox may hide the server's files, and an append needs none of them.
        let Ok(Some(server)) = server_lock::live_server(cx.home) else {
            return None;
        };
        if server.is_standard && !post.interrupt && is_local_on_disk(cx, &post.channel) {
            return None;
        }
        self.own_server().ok().flatten()
    }
}

/// Whether the channel is kept in this home's files, and is shared with no other host.
fn is_local_on_disk(cx: &Context<'_>, channel: &ChannelName) -> bool {
    cx.store.disk().is_some_and(|disk| !disk.is_shared(channel))
}

fn is_shared(cx: &Context<'_>, channel: &ChannelName) -> bool {
    cx.store.disk().is_some_and(|disk| disk.is_shared(channel))
}

fn append_without_server(cx: &Context<'_>, post: &Post) -> Result<Posted> {
    let mut posted = post::append(cx, post)?;
    held::warn(cx, &post.conversation(), &mut posted);
    if post.interrupt {
        let warning = "no server answers, so nobody is interrupted; try desk stop";
        posted.warnings.push(warning.into());
    }
    Ok(posted)
}

impl ServerLink for Client {
    /// Most posts are appended here, and a server hears of them from the file. When the server is
    /// asked, its refusal is final. If it fails or is silent, the post is appended under the same id.
    fn post(&self, cx: &Context<'_>, mut post: Post) -> Result<Posted> {
        let Some(server) = self.server_for_post(cx, &post) else {
            return append_without_server(cx, &post);
        };
        // Choose the id now. If the server appends the post and its reply is lost, the fallback
        // below finds the id in the file, and does not post twice.
        if post.id.is_none() {
            post.after = cx.store.last_id(&post.conversation())?;
            post.id = Some(ids::message_id()?);
        }
        match server.call_once(&post, &cx.identity) {
            Ok(posted) => Ok(posted),
            // `Kind::Failed` is a fault in the server, and no verdict on the post.
            Err(CallFailure::Refused(error)) if error.kind != Kind::Failed => Err(error),
            Err(_) => append_without_server(cx, &post),
        }
    }

    /// Sends the change to the server, which alone can get the other hosts' agreement. The server
    /// decides on the change itself, so the `Decide` callback is not used.
    fn change_shared_task(
        &self,
        cx: &Context<'_>,
        change: &ChangeTask,
        _: Decide<'_>,
    ) -> Result<TaskView> {
        let server = self.server().map_err(|error| Error {
            message: format!(
                "#{} is shared, and its tasks need the other hosts' agreement: {error}",
                change.channel
            ),
            ..error
        })?;
        Ok(retry(self.deadline, || {
            server.call_once(change, &cx.identity)
        })?)
    }

    fn statuses(&self) -> Result<Vec<QueueStatus>> {
        let reply = self.server()?.call_once(&EngineStatus {}, &self.identity)?;
        Ok(reply.sessions)
    }

    fn presence(&self) -> Result<Presence> {
        Ok(self.server()?.call_once(&ShowPresence {}, &self.identity)?)
    }

    fn is_remote(&self) -> bool {
        Self::is_remote(self)
    }

    /// Has the server carry out the action. If no server runs, a pause or a resume is written to
    /// the home's files instead, and any other action fails.
    fn act(&self, cx: &Context<'_>, action: EngineAction) -> Result<Vec<QueueStatus>> {
        let works_on_files = matches!(
            action,
            EngineAction::PauseSession { .. } | EngineAction::ResumeSession { .. }
        );
        if works_on_files && !self.is_served() {
            engine::act_on_files(cx, &action)?;
            return queues::stored_statuses(cx.home, cx.store, Detail::AllItems);
        }
        Ok(self.server()?.call_once(&action, &cx.identity)?.sessions)
    }

    fn receipts(&self, cx: &Context<'_>, target: &MessageRef) -> Result<Vec<Receipt>> {
        // Only a server can ask other hosts.
        if is_shared(cx, &target.channel)
            && let Ok(Some(server)) = self.own_server()
            && let Ok(receipts) = server.call_once(&MessageStatus(target.clone()), &cx.identity)
        {
            return Ok(receipts);
        }
        let queues = cx.call(ListQueues)?;
        status::receipts(
            cx.home,
            cx.parts,
            &target.conversation(),
            &target.id,
            &queues,
        )
    }

    fn fleet_troubles(&self) -> Result<Vec<String>> {
        Ok(self
            .server()?
            .call_once(&FleetTroubles {}, &self.identity)?)
    }

    fn forward_env(&self, env: ForwardedEnv) {
        if let Ok(Some(server)) = self.own_server() {
            // A failure is ignored. A server that does not answer runs no round, and the command
            // that follows the round forwards the environment again to the next server.
            let _ = server.call_once(&env, &self.identity);
        }
    }

    fn ensure_running(&self) -> Result<()> {
        self.ensure_lasting_server()
    }

    fn stop(&self) -> Result<bool> {
        self.stop_server()
    }
}
