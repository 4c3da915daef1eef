//! What `desk hook` does when a terminal program runs it.
//!
//! Most hooks report an event and return at once: [`ReportHook`]. One stays running while the
//! program is idle, and ends when the server hands it a prompt, which wakes the program:
//! [`AwaitPrompt`].

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{find, guard};
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::programs::claude::WAKE_GAP;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::session::queue::QueueStatus;
use crate::protocol::{Run, Session, SessionName, Via};
use crate::store::{RunFiles, Socket};
use crate::terminal::hooks::{EXPENSES, EventName, HookEvent, Listener, ToolVerdict};

/// How long a turn waits, after a tool call, for a prompt that the server is sending.
const MID_TURN_TIMEOUT: Duration = Duration::from_secs(2);

/// Records an event of the program. Returns what the program is to be told in reply.
pub struct ReportHook {
    pub session: SessionName,
    pub event: HookEvent,
}

impl Operation for ReportHook {
    type Reply = Option<Value>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        if let Some(hook) = Hook::of(cx, &self.session)? {
            return hook.report(&self.event);
        }
        // A session that `desk run` did not start has no run to record events in. A headless
        // agent's hook only has its file tools checked.
        let session = find::require(cx.home, &self.session)?;
        let verdict = guard::judge_headless(cx.home, &session, &self.event)?;
        Ok(verdict.map(|verdict| self.event.reply(&verdict)))
    }
}

/// Waits for a prompt that is to start a turn. Meanwhile, messages fold into one digest.
pub struct AwaitPrompt(pub SessionName);

impl Operation for AwaitPrompt {
    type Reply = Option<String>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        match Hook::of(cx, &self.0)? {
            Some(hook) => hook.wait(),
            None => Ok(None),
        }
    }
}

/// One run of a hook.
struct Hook<'a> {
    cx: &'a Context<'a>,
    session: Session,
    run: Run,
    files: RunFiles,
    /// The least time between two wake-ups.
    gap: Duration,
}

impl<'a> Hook<'a> {
    /// `None` if `desk run` did not start this session.
    fn of(cx: &'a Context<'a>, name: &SessionName) -> Result<Option<Self>> {
        let home = cx.home;
        let session = find::require(home, name)?;
        let Some(run) = session.via.pane().and_then(|pane| pane.run) else {
            return Ok(None);
        };
        let gap = if matches!(session.via, Via::Claude(_)) {
            WAKE_GAP
        } else {
            Duration::ZERO
        };
        let files = RunFiles::open(home, &session.name)?;
        Ok(Some(Self {
            cx,
            session,
            run,
            files,
            gap,
        }))
    }

    /// Asks the server to send what is queued now. With no server, nothing is waiting to be sent.
    fn nudge(&self) -> Vec<QueueStatus> {
        let drain = EngineAction::DrainSession {
            session_id: self.session.name.clone(),
        };
        self.cx.server.act(self.cx, drain).unwrap_or_default()
    }

    /// `None` leaves a tool call to the program, which may ask the user.
    fn judge(&self, event: &HookEvent) -> Result<Option<ToolVerdict>> {
        let home = self.cx.home;
        if let Some(route) = guard::route_of(home, &self.session)? {
            return guard::judge(home, &self.session, &route, event);
        }
        let is_unasked = event.is_unasked(home.recall(&self.session.name)?.as_ref());
        Ok(is_unasked.then_some(ToolVerdict::Allow))
    }

    fn report(&self, event: &HookEvent) -> Result<Option<Value>> {
        if event.hook_event_name == EventName::PostToolUse
            && event.shell_command().is_some()
            && let Some(route) = guard::route_of(self.cx.home, &self.session)?
        {
            guard::count_command(self.cx.home, &self.session, &route)?;
        }
        let is_of_subagent = event.agent_id.is_some();
        match event.hook_event_name {
            EventName::PreToolUse | EventName::PermissionRequest => {
                Ok(self.judge(event)?.map(|verdict| event.reply(&verdict)))
            }
            // A subagent's tool calls are judged above. Its other events say nothing of the main
            // turn.
            _ if is_of_subagent => Ok(None),
            EventName::Spent => {
                if let Some(expense) = &event.expense {
                    self.files
                        .append(EXPENSES, &format!("{}\n", json!(expense)))?;
                }
                Ok(None)
            }
            EventName::PostToolUse => self.deliver_mid_turn(),
            EventName::UserPromptSubmit => self.start_turn(event),
            _ => {
                self.files.update_state(|state| event.apply(state))?;
                self.nudge();
                Ok(None)
            }
        }
    }

    /// If desk has started the turn, the reply tells the user what has woken the program.
    fn start_turn(&self, event: &HookEvent) -> Result<Option<Value>> {
        let headline = self.files.update_state(|state| {
            event.apply(state);
            state.headline.take()
        })?;
        Ok(headline.map(|headline| json!({ "systemMessage": headline })))
    }

    /// Gives the running turn what is queued for it, as context after a tool call.
    fn deliver_mid_turn(&self) -> Result<Option<Value>> {
        let name = &self.session.name;
        let runtime = crate::runtime::new()?;
        // The socket must be there before the nudge, or the server would have nowhere to send to.
        let listener =
            runtime.block_on(async { Listener::bind(self.cx.home, name, Socket::MidTurn) })?;
        let is_prompt_coming = self
            .nudge()
            .iter()
            .any(|queue| queue.session_id == *name && queue.item_being_sent().is_some());
        if !is_prompt_coming {
            return Ok(None);
        }

        let receive = async { timeout(MID_TURN_TIMEOUT, listener.receive(self.run)).await };
        match runtime.block_on(receive) {
            Ok(Some(handover)) => Ok(Some(handover.as_context())),
            _ => Ok(None),
        }
    }

    /// How long the next wake-up must still wait, to keep its gap from the last one.
    fn rest_of_gap(&self) -> Duration {
        let Some(woken_at) = self.files.state().and_then(|state| state.woken_at) else {
            return Duration::ZERO;
        };
        let elapsed = woken_at.duration_until(Timestamp::now()).unsigned_abs();
        self.gap.saturating_sub(elapsed)
    }

    /// Listens until the server hands over a prompt, and returns it. The prompt's headline is saved
    /// for [`Self::start_turn`] to show.
    fn wait(&self) -> Result<Option<String>> {
        let runtime = crate::runtime::new()?;
        let listener = runtime.block_on(async {
            sleep(self.rest_of_gap()).await;
            Listener::bind(self.cx.home, &self.session.name, Socket::Wake)
        })?;
        self.nudge();
        let Some(handover) = runtime.block_on(listener.receive(self.run)) else {
            return Ok(None);
        };
        self.files.update_state(|state| {
            state.woken_at = Some(Timestamp::now());
            state.headline = Some(handover.headline);
        })?;
        Ok(Some(handover.prompt))
    }
}
