//! Takes one agent's turns, one after another, and keeps its session warm between them.

mod between_turns;
mod prepare;
mod requested;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::background::BackgroundTasks;
use super::edits::OpenEdits;
use super::host_state::HostState;
use super::inbox::Incoming;
use super::limits::TurnLimits;
use super::permissions::Permissions;
use super::plan::AgentPlan;
use super::policy::PermissionPolicy;
use super::request::{Hosting, QueuedTurn, TurnRequest};
use super::running::RunningTurn;
use super::session::{LiveSession, title_in};
use super::turn::Turn;
use crate::environment::Environment;
use crate::error::Result;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Ending, TurnResult, TurnStep};
use crate::protocol::{Line, NamedAgent, Session};
use crate::store::{Settings, Summary, Transcript, Turns};

/// How often an idle runner checks that its session is still wanted.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// How long to wait for the reply to `session/close`.
const SESSION_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// How long to wait for a process to exit once its last session is given up.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Runner {
    host: Arc<HostState>,
    named: NamedAgent,
    turns: Arc<Turns>,
    session: Option<LiveSession>,
    /// When an idle session is given up. `None` if there is no such time.
    warm_until: Option<Instant>,
    /// The environment that was forwarded with the last request. Turns that the agent starts itself
    /// use it too.
    forwarded_env: Option<Environment>,
    background: BackgroundTasks,
    /// The tool timeout of the last turn, which also limits the wait for a background task.
    tool_timeout: Duration,
}

/// What a turn needs from the disk. It is read once the turn lock is held.
struct TurnSetup {
    plan: AgentPlan,
    settings: Settings,
    transcript: Transcript,
    summary: Summary,
}

impl Runner {
    pub fn new(
        host: Arc<HostState>,
        named: NamedAgent,
        turns: Turns,
        background: BackgroundTasks,
    ) -> Self {
        Self {
            host,
            named,
            turns: Arc::new(turns),
            session: None,
            warm_until: None,
            forwarded_env: None,
            background,
            tool_timeout: Duration::ZERO,
        }
    }

    /// Runs until the agent has neither a session nor a queued turn.
    pub async fn run(mut self, mut queue: mpsc::UnboundedReceiver<QueuedTurn>) {
        let mut closing = self.host.closing.subscribe();
        loop {
            if self.session.is_none() && self.host.try_retire(&self.named.agent.id, &queue) {
                return;
            }
            let next_message = self.session.as_mut().map(|session| session.inbox.recv());
            tokio::select! {
                biased;
                // What the agent has said already must not be taken for the next answer.
                Some(incoming) = OptionFuture::from(next_message) => match incoming {
                    Some(incoming) => self.receive_between_turns(incoming).await,
                    None => self.release_session().await,
                },
                Some(queued) = queue.recv() => self.run_requested_turn(queued).await,
                () = host_closes(&mut closing) => self.release_session().await,
                () = sleep(IDLE_CHECK_INTERVAL) => {
                    if !self.is_session_wanted() {
                        self.release_session().await;
                    }
                }
            }
        }
    }

    fn is_session_wanted(&mut self) -> bool {
        self.background.forget_older_than(self.tool_timeout);
        let is_awaited = self.background.is_awaited();
        let is_warm = self.warm_until.is_none_or(|until| Instant::now() < until);
        if !is_awaited && !is_warm {
            return false;
        }

        // The agent may have been removed, or have started a new conversation.
        if self.reload_agent().is_err() {
            return false;
        }
        self.session
            .as_ref()
            .is_some_and(|session| session.conversation == self.named.agent.conversation)
    }

    /// Reads the agent's record again. If the agent has been renamed, it is found by its id.
    fn reload_agent(&mut self) -> Result<()> {
        let home = &self.host.home;
        let is_this_agent = |named: &NamedAgent| named.agent.id == self.named.agent.id;

        let by_name = home
            .session(&self.named.name)?
            .and_then(Session::into_agent);
        let found = match by_name {
            Some(named) if is_this_agent(&named) => Some(named),
            _ => home.agents()?.into_iter().find(is_this_agent),
        };
        self.named =
            found.ok_or_else(|| Language::current().no_such_agent(&self.named.name, None))?;
        Ok(())
    }

    /// Reads the agent's record, the settings and the transcript afresh, since any of them may have
    /// changed since the last turn.
    fn load_setup(&mut self) -> Result<TurnSetup, Ending> {
        self.reload_agent()?;
        let home = &self.host.home;
        let named = self.named.clone();
        let settings = home.settings()?;
        let transcript = Transcript::open(home, &named.agent.id, named.agent.conversation)?;
        let plan = AgentPlan::new(home, named, &settings, self.forwarded_env.as_ref())?;
        self.tool_timeout = settings.tool_timeout;
        let summary = transcript.summary()?;
        Ok(TurnSetup {
            plan,
            settings,
            transcript,
            summary,
        })
    }

    /// Returns `None` if there is no session. A turn that the agent started has no `request`.
    fn begin_turn<'a>(
        &'a mut self,
        limits: &'a TurnLimits<'a>,
        setup: &'a mut TurnSetup,
        request: Option<&TurnRequest>,
    ) -> Option<RunningTurn<'a>> {
        let home = &self.host.home;
        let session = self.session.as_mut()?;
        let plan = &setup.plan;

        let is_attended = request.is_some_and(|request| request.ask.attended);
        let can_ask_person = is_attended || self.host.hosting == Hosting::Server;
        let answer_timeout = can_ask_person.then_some(setup.settings.permission_timeout);
        let asking_channel = request.and_then(|request| request.channel.as_ref());
        let policy = PermissionPolicy::new(home, plan, session, asking_channel);

        let paying_channel = match request {
            Some(request) => request.channel.clone(),
            None => self.background.likely_channel(),
        };
        let sandbox_reports_before = match &session.route {
            Some(route) => route.wrappers.reports(),
            None => 0,
        };
        let earlier_requests = session.earlier_requests.clone();

        Some(RunningTurn {
            home,
            plan,
            limits,
            session,
            transcript: &setup.transcript,
            summary: &mut setup.summary,
            turn: Turn::new(plan.named.dir.clone(), earlier_requests, Instant::now()),
            permissions: Permissions::new(home, &plan.named, policy, answer_timeout),
            cost: None,
            channel: paying_channel,
            prompt_bytes: 0,
            sandbox_reports_before,
            edits: OpenEdits::default(),
            reported_slow_call: None,
            cancellation: None,
        })
    }

    /// Adds a turn's result to the transcript and to its summary, and restarts the time for which
    /// the session is kept warm.
    fn record_result(&mut self, setup: &mut TurnSetup, result: &TurnResult) {
        let summary = &mut setup.summary;
        summary.turns += 1;
        summary.usage.add(&result.usage);
        summary.last_turn_at = Some(Timestamp::now());
        if let Some(session) = &mut self.session {
            session.turns_seen = summary.turns;
        }
        self.warm_until = Instant::now().checked_add(setup.settings.keep_warm);

        let transcript = &setup.transcript;
        let recorded = transcript
            .record(&TurnStep::Result(result.clone()))
            .and_then(|()| transcript.save_summary(summary));
        self.host.home.or_report(recorded);
    }

    /// Saves the title in an update that came after its turn.
    fn save_late_title(&self, conversation: u32, update: &Value) {
        if let Some(title) = title_in(update) {
            let saved = self.save_first_title(conversation, title);
            self.host.home.or_report(saved);
        }
    }

    fn save_first_title(&self, conversation: u32, title: Line) -> Result<()> {
        let transcript = Transcript::open(&self.host.home, &self.named.agent.id, conversation)?;
        let mut summary = transcript.summary()?;
        if summary.title.is_some() {
            return Ok(());
        }
        summary.title = Some(title);
        transcript.save_summary(&summary)
    }

    /// Gives up the session, and forgets its background tasks. If no other session uses the
    /// process, this waits for the process to exit, and saves a title that the agent sent at the
    /// last moment.
    async fn release_session(&mut self) {
        self.background.clear();
        let Some(LiveSession {
            process,
            mut inbox,
            remote,
            capabilities,
            conversation,
            ..
        }) = self.session.take()
        else {
            return;
        };

        let is_shared = Arc::strong_count(&process) > 1;
        if is_shared {
            if capabilities.close {
                let closed = process.request("session/close", json!({"sessionId": remote.id}));
                let _ = timeout(SESSION_CLOSE_TIMEOUT, closed).await;
            }
            return;
        }

        let exited = process.exited();
        drop(process);
        // The wait is limited, because another agent may have just started to use the process.
        let _ = timeout(EXIT_TIMEOUT, exited).await;
        while let Ok(Incoming::Update { update, .. }) = inbox.try_recv() {
            self.save_late_title(conversation, &update);
        }
    }
}

async fn host_closes(closing: &mut watch::Receiver<bool>) {
    let _ = closing.wait_for(|is_closing| *is_closing).await;
}
