//! The running server, as operations see it.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::open_requests::OpenRequests;
use crate::Result;
use crate::agents::AgentHost;
use crate::fleet::{Bridge, FleetHost, Links};
use crate::fs::home::Home;
use crate::ops::admin::engine;
use crate::ops::admin::queues::Detail;
use crate::ops::message::{held, post, status};
use crate::ops::{Context, Decide, ForwardedEnv, Scope, ServerLink};
use crate::ports::Parts;
use crate::protocol::api::wire::{Conditions, EngineAction, Identity, MessageRef, Post, Posted};
use crate::protocol::message::receipt::Receipt;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::{Obstacle, QueueState, QueueStatus};
use crate::protocol::team::task::{ChangeTask, TaskView};
use crate::server::forwarded_envs::ForwardedEnvs;
use crate::server::mailbox::{Mail, Mailbox};
use crate::server::terminals::TerminalMonitor;
use crate::store::Change;

const PROBES_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Api {
    pub home: Home,
    pub parts: Parts,
    pub dispatcher: Mailbox,
    pub host: AgentHost,
    pub forwarded_envs: ForwardedEnvs,
    pub terminals: TerminalMonitor,
    pub stop: Arc<Notify>,
    pub bridge: Bridge,
    pub links: Links,
    pub open_requests: Arc<OpenRequests>,
}

impl Api {
    /// The caller is the operator, or the token's member, until its request says otherwise.
    pub fn context(&self, scope: Scope) -> Context<'_> {
        let identity = match &scope {
            Scope::Token(grant) => grant.member.clone().into(),
            Scope::Sandbox(session) => Identity {
                handle: None,
                session_id: Some(session.clone()),
                members_only: true,
            },
            Scope::Home => Identity::default(),
        };
        Context::new(&self.home, &self.parts, self, identity, scope)
    }

    /// The engine knows only how its last attempt went, so idle sessions are looked at now.
    async fn probed_statuses(&self) -> Result<Vec<QueueStatus>> {
        let statuses = self.dispatcher.status(Detail::AllItems).await?;
        let mut sessions = Vec::new();
        for group in statuses.chunks(PROBES_AT_ONCE) {
            let probes: JoinSet<_> = group
                .iter()
                .map(|status| probed(self.clone(), status.clone()))
                .collect();
            sessions.extend(probes.join_all().await);
        }
        sessions.sort_by(|a, b| a.session_id.cmp(&b.session_id));
        Ok(sessions)
    }
}

/// Corrects a queue's status with what its session shows right now.
async fn probed(api: Api, status: QueueStatus) -> QueueStatus {
    let transport = &api.parts.transport;
    let name = &status.session_id;
    match status.state {
        QueueState::Ready => {
            if let Some(obstacle) = api.host.obstacle(name) {
                return with_obstacle(status, &obstacle);
            }
            if let Err(obstacle) = transport.probe(name).await {
                return with_obstacle(status, &obstacle);
            }
            let state = transport.activity(name).await;
            QueueStatus { state, ..status }
        }
        // A prompt that has been handed over may be waiting behind a dialog.
        QueueState::Busy => match transport.probe(name).await {
            Err(obstacle @ (Obstacle::Held(_) | Obstacle::Asking(_))) => {
                with_obstacle(status, &obstacle)
            }
            _ => status,
        },
        _ => status,
    }
}

fn with_obstacle(status: QueueStatus, obstacle: &Obstacle) -> QueueStatus {
    let state = obstacle.state();
    let reason = match state {
        // With nothing queued, a turn under way needs no explaining.
        QueueState::Busy => None,
        _ => Some(obstacle.reason().to_owned()),
    };
    QueueStatus {
        state,
        reason,
        ..status
    }
}

/// These methods block, so they must run on a blocking thread within the runtime's context.
impl ServerLink for Api {
    fn post(&self, cx: &Context<'_>, post: Post) -> Result<Posted> {
        let conversation = post.conversation();
        let port = self.bridge.port(&post.channel);
        let append = |post: Post| {
            // In a shared channel, another host may post at the same moment. So a post with
            // conditions needs the fleet's agreement.
            if port.is_some() && post.conditions != Conditions::default() {
                let author = post::author(cx, &conversation, post.join)?.handle;
                self.links
                    .post_agreed(post, &author, |post| post::append(cx, post))
            } else {
                post::append(cx, &post)
            }
        };
        let mut posted = if post.interrupt {
            let (id, post) = post::with_id(cx, post)?;
            let mut posted = self
                .dispatcher
                .hasten((conversation.clone(), id), || append(post))?;
            held::warn_of_pauses(cx, &conversation.channel, &mut posted);
            posted
        } else {
            let posted = append(post)?;
            self.dispatcher
                .changed(Change::Conversation(conversation.clone()));
            posted
        };
        held::warn(cx, &conversation, &mut posted);
        if let Some(why) = port.and_then(|port| port.trouble()) {
            posted
                .warnings
                .push(format!("other hosts get this later: {why}"));
        }
        Ok(posted)
    }

    fn change_shared_task(
        &self,
        _: &Context<'_>,
        change: &ChangeTask,
        decide: Decide<'_>,
    ) -> Result<TaskView> {
        self.links.change_board(&change.channel, decide)
    }

    fn statuses(&self) -> Result<Vec<QueueStatus>> {
        Handle::current().block_on(self.probed_statuses())
    }

    fn presence(&self) -> Result<Presence> {
        let queues = Handle::current().block_on(self.dispatcher.status(Detail::Summary))?;
        Ok(Presence {
            queues,
            terminals: self.terminals.statuses(),
            background: self.host.with_background_work(),
        })
    }

    fn act(&self, cx: &Context<'_>, action: EngineAction) -> Result<Vec<QueueStatus>> {
        match (engine::act(cx.home, cx.store, &action)?, action) {
            (Some((session, _)), EngineAction::CancelWork { .. }) => {
                self.terminals.forget(&session);
                self.dispatcher.send(Mail::Cancel(session));
            }
            (Some((session, input)), _) => self.dispatcher.input(session, input),
            (None, EngineAction::RebuildEngine) => self.dispatcher.rebuild(),
            (None, EngineAction::DropChannel { channel }) => {
                self.dispatcher.send(Mail::DropChannel(channel));
            }
            (None, _) => self.dispatcher.nudge_all(),
        }
        self.dispatcher.statuses()
    }

    fn receipts(&self, cx: &Context<'_>, target: &MessageRef) -> Result<Vec<Receipt>> {
        let at = target.conversation();
        let mut receipts = status::receipts(
            cx.home,
            cx.parts,
            &at,
            &target.id,
            &self.dispatcher.statuses()?,
        )?;
        self.links.ask_hosts(&at, &target.id, &mut receipts);
        Ok(receipts)
    }

    fn fleet_troubles(&self) -> Result<Vec<String>> {
        Ok(self
            .bridge
            .ports()
            .filter_map(|port| port.trouble())
            .collect())
    }

    fn forward_env(&self, forwarded: ForwardedEnv) {
        self.forwarded_envs.add(&self.home, forwarded);
    }

    fn forwarded_envs(&self) -> Vec<ForwardedEnv> {
        self.forwarded_envs.all()
    }

    fn ensure_running(&self) -> Result<()> {
        Ok(())
    }

    fn stop(&self) -> Result<bool> {
        self.stop.notify_one();
        Ok(true)
    }
}
