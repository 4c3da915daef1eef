//! What `desk hook` does when a terminal program runs it.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::register;
use crate::Result;
use crate::programs::claude::WAKE_GAP;
use crate::protocol::queue::{ItemState, Status};
use crate::protocol::{Run, SessionName, Via};
use crate::store::{Home, RunFiles, Socket};
use crate::terminal::hooks::{EventName, HookEvent, Listener};

/// How long a turn waits, after a tool call, for a prompt that the server is sending.
const MID_TURN_PATIENCE: Duration = Duration::from_secs(2);

/// One run of a hook.
pub struct Hook<'a> {
    home: &'a Home,
    session: SessionName,
    run: Run,
    files: RunFiles,
    /// The least time between two wake-ups.
    gap: Duration,
    /// Asks the server to send what is queued now. Returns the state of its queues.
    nudge: &'a dyn Fn() -> Vec<Status>,
}

impl<'a> Hook<'a> {
    /// `None` if `desk run` did not start this session.
    pub fn of(
        home: &'a Home,
        name: &SessionName,
        nudge: &'a dyn Fn() -> Vec<Status>,
    ) -> Result<Option<Self>> {
        let session = register::require(home, name)?;
        let Some(run) = session.via.pane().and_then(|pane| pane.run) else { return Ok(None) };
        let gap = if matches!(session.via, Via::Claude(_)) { WAKE_GAP } else { Duration::ZERO };
        let files = RunFiles::open(home, &session.name)?;
        Ok(Some(Self { home, session: session.name, run, files, gap, nudge }))
    }

    /// Records an event. Returns what the program is to be told in reply.
    pub fn report(&self, event: &HookEvent) -> Result<Option<Value>> {
        match event.hook_event_name {
            EventName::PreToolUse | EventName::PermissionRequest => return Ok(event.approval()),
            _ if event.agent_id.is_some() => return Ok(None),
            EventName::PostToolUse => return self.join_turn(),
            _ => {}
        }
        let starts_turn = event.hook_event_name == EventName::UserPromptSubmit;
        let headline = self.files.update_state(|state| {
            event.apply(state);
            state.headline.take_if(|_| starts_turn)
        })?;
        if !starts_turn {
            (self.nudge)();
        }
        Ok(headline.map(|headline| json!({ "systemMessage": headline })))
    }

    fn join_turn(&self) -> Result<Option<Value>> {
        let runtime = crate::runtime::new()?;
        let listener = runtime
            .block_on(async { Listener::bind(self.home, &self.session, Socket::MidTurn) })?;
        let own = (self.nudge)().into_iter().filter(|status| status.session_id == self.session);
        if !own.flat_map(|status| status.items).any(|item| item.state == ItemState::Sending) {
            return Ok(None);
        }
        let handover = runtime
            .block_on(async { timeout(MID_TURN_PATIENCE, listener.receive(self.run)).await });
        Ok(handover.ok().flatten().map(|handover| handover.as_context()))
    }

    /// Waits for a prompt that is to start a turn. Meanwhile, messages fold into one digest.
    pub fn wait(&self) -> Result<Option<String>> {
        let runtime = crate::runtime::new()?;
        let woken_at = self.files.state().and_then(|state| state.woken_at);
        let since = woken_at.map(|at| at.duration_until(Timestamp::now()).unsigned_abs());
        let listener = runtime.block_on(async {
            sleep(self.gap.saturating_sub(since.unwrap_or(self.gap))).await;
            Listener::bind(self.home, &self.session, Socket::Wake)
        })?;
        (self.nudge)();
        let Some(handover) = runtime.block_on(listener.receive(self.run)) else { return Ok(None) };
        self.files.update_state(|state| {
            state.woken_at = Some(Timestamp::now());
            state.headline = Some(handover.headline);
        })?;
        Ok(Some(handover.prompt))
    }
}
