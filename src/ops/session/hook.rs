//! What `desk hook` does when a terminal program runs it.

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
use crate::protocol::session::queue::{ItemState, QueueStatus};
use crate::protocol::{Run, Session, SessionName, Via};
use crate::store::{RunFiles, Socket};
use crate::terminal::hooks::{EXPENSES, EventName, HookEvent, Listener, ToolVerdict};

/// How long a turn waits, after a tool call, for a prompt that the server is sending.
const MID_TURN_PATIENCE: Duration = Duration::from_secs(2);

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
        Hook::of(cx, &self.0)?.map_or(Ok(None), |hook| hook.wait())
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
        match event.hook_event_name {
            EventName::PreToolUse | EventName::PermissionRequest => {
                return Ok(self.judge(event)?.map(|verdict| event.reply(&verdict)));
            }
            _ if event.agent_id.is_some() => return Ok(None),
            EventName::Spent => {
                let line = event
                    .expense
                    .as_ref()
                    .map(|expense| format!("{}\n", json!(expense)));
                return self
                    .files
                    .append(EXPENSES, &line.unwrap_or_default())
                    .map(|()| None);
            }
            EventName::PostToolUse => return self.join_turn(),
            _ => {}
        }
        let starts_turn = event.hook_event_name == EventName::UserPromptSubmit;
        let headline = self.files.update_state(|state| {
            event.apply(state);
            state.headline.take_if(|_| starts_turn)
        })?;
        if !starts_turn {
            self.nudge();
        }
        Ok(headline.map(|headline| json!({ "systemMessage": headline })))
    }

    fn join_turn(&self) -> Result<Option<Value>> {
        let runtime = crate::runtime::new()?;
        let listener = runtime.block_on(async {
            Listener::bind(self.cx.home, &self.session.name, Socket::MidTurn)
        })?;
        let own = self
            .nudge()
            .into_iter()
            .filter(|status| status.session_id == self.session.name);
        if !own
            .flat_map(|status| status.items)
            .any(|item| item.state == ItemState::Sending)
        {
            return Ok(None);
        }
        let handover = runtime
            .block_on(async { timeout(MID_TURN_PATIENCE, listener.receive(self.run)).await });
        Ok(handover
            .ok()
            .flatten()
            .map(|handover| handover.as_context()))
    }

    fn wait(&self) -> Result<Option<String>> {
        let runtime = crate::runtime::new()?;
        let woken_at = self.files.state().and_then(|state| state.woken_at);
        let since = woken_at.map(|at| at.duration_until(Timestamp::now()).unsigned_abs());
        let listener = runtime.block_on(async {
            sleep(self.gap.saturating_sub(since.unwrap_or(self.gap))).await;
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
