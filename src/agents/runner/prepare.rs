//! Gets a session ready for a prompt, and composes the prompt's whole text.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::{Runner, TurnSetup};
use crate::agents::inbox::{Incoming, cancelled_reply};
use crate::agents::interruption::Interruption;
use crate::agents::limits::TurnLimits;
use crate::agents::plan::AgentPlan;
use crate::agents::process::AgentProcess;
use crate::agents::prompt;
use crate::agents::request::TurnRequest;
use crate::agents::session::LiveSession;
use crate::error::Result;
use crate::programs::route::PROOF_REQUEST;
use crate::protocol::agent::turn::{Note, TurnStep};
use crate::store::Summary;

/// How long a prompt waits for the reply to the prompt before it.
const LATE_REPLY_TIMEOUT: Duration = Duration::from_secs(15);

/// How often the caller is told that npx is still downloading.
const DOWNLOAD_REPORT_INTERVAL: Duration = Duration::from_secs(5);

impl Runner {
    /// Returns the prompt's text, once `self.session` is ready for it.
    pub(super) async fn prepare(
        &mut self,
        request: &TurnRequest,
        limits: &TurnLimits<'_>,
        setup: &mut TurnSetup,
        notes: &mut Vec<Note>,
    ) -> Result<String, Interruption> {
        let reusable = self
            .session
            .take_if(|session| session.is_reusable(&setup.plan, &setup.summary));
        let session = match reusable {
            Some(session) => session,
            None => self.replace_session(limits, setup, notes).await?,
        };
        let session = self.session.insert(session);

        if let Some(late_reply) = session.late_reply.take() {
            let _ = timeout(LATE_REPLY_TIMEOUT, late_reply).await;
        }
        let proof_request = check_sandbox_route(session, &setup.plan)?;
        session.configure(&setup.plan, notes).await?;
        drain_inbox(session, &mut setup.summary);

        if request.is_command() {
            return Ok(request.ask.text.clone());
        }
        let history = if session.remote.caught_up {
            String::new()
        } else {
            prompt::history(&setup.transcript, session.remote.heard_to)?
        };
        let role = prompt::role_change(&session.remote.role, &setup.plan.named.agent.role);
        let text = request.prompt.as_ref().unwrap_or(&request.ask.text);
        Ok(format!("{role}{history}{proof_request}{text}"))
    }

    /// Gives up the present session, if there is one, and opens one that fits the plan.
    async fn replace_session(
        &mut self,
        limits: &TurnLimits<'_>,
        setup: &mut TurnSetup,
        notes: &mut Vec<Note>,
    ) -> Result<LiveSession, Interruption> {
        let plan = &setup.plan;
        let summary = &mut setup.summary;

        // A process ends with its last session, so one that can be reused is held across the gap.
        let _kept_alive = self.process_to_keep(plan);
        self.release_session().await;
        let process = self.host.process_for(plan, &self.turns).await?;
        if let Some(package) = plan.provider.package_to_download() {
            report_download(&process, package, limits).await;
        }

        if !plan.untrusted_files.is_empty() {
            notes.push(Note::Untrusted {
                agent: plan.named.name.clone(),
                files: plan.untrusted_files.clone(),
                first: summary.session.is_none(),
            });
        }
        summary.switch_provider(&plan.provider.id, &setup.transcript)?;

        let home = &self.host.home;
        let session = LiveSession::open(home, process, plan, summary, notes).await?;
        home.or_report(home.save_models(&plan.provider.id, &session.options.models()));
        Ok(session)
    }

    /// The present session's process, if the next session can use it too. A new conversation can.
    /// The same conversation cannot, because another caller has added to it, and only a new process
    /// reads it again. A process that cannot close a session would grow with each conversation.
    fn process_to_keep(&self, plan: &AgentPlan) -> Option<Arc<AgentProcess>> {
        let old = self.session.as_ref()?;
        let is_new_conversation = old.conversation != plan.named.agent.conversation;
        let is_left_open = plan.is_team_member && !old.capabilities.close;
        if is_new_conversation && !is_left_open && old.launch == plan.launch {
            Some(old.process.clone())
        } else {
            None
        }
    }
}

/// Fails if the way into the sandbox is broken. If the route is proven, this records that for
/// desk's plugin in the program. Otherwise it returns the text that asks the agent for the proof.
/// The text is empty if no proof is needed.
fn check_sandbox_route(session: &LiveSession, plan: &AgentPlan) -> Result<String> {
    let Some(route) = &session.route else {
        return Ok(String::new());
    };
    route.wrappers.require_intact()?;
    if session.has_blanket_approval(plan) {
        route.wrappers.mark_proven()?;
    } else if plan.wants_blanket_approval {
        return Ok(format!("[desk] {PROOF_REQUEST}\n\n"));
    }
    Ok(String::new())
}

/// Handles what the agent sent before the prompt, so that none of it counts as part of the turn.
fn drain_inbox(session: &mut LiveSession, summary: &mut Summary) {
    while let Ok(incoming) = session.inbox.try_recv() {
        match incoming {
            Incoming::Update { update, .. } => {
                session.apply_update(&update, summary);
            }
            Incoming::Permission { responder, .. } => {
                let _ = responder.respond(cancelled_reply());
            }
        }
    }
}

/// Waits for a new process's handshake, which takes long if npx has to download the package.
async fn report_download(process: &AgentProcess, package: &str, limits: &TurnLimits<'_>) {
    let started = Instant::now();
    let mut handshake = std::pin::pin!(process.capabilities());
    while timeout(DOWNLOAD_REPORT_INTERVAL, &mut handshake)
        .await
        .is_err()
    {
        limits.show(TurnStep::Note(Note::Fetching {
            package: package.into(),
            seconds: started.elapsed().as_secs(),
        }));
    }
}
