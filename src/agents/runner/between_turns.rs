//! Handles what an agent sends while no turn is under way: a late update, or a turn of its own.

use std::time::Instant;

use serde_json::Value;

use super::{Runner, TurnSetup};
use crate::agents::dialect;
use crate::agents::inbox::Incoming;
use crate::agents::limits::TurnLimits;
use crate::agents::turn::Turn;
use crate::protocol::agent::turn::TurnStep;

impl Runner {
    pub(super) async fn receive_between_turns(&mut self, incoming: Incoming) {
        match incoming.update() {
            Some(update) if !Turn::is_started_by(update) => self.apply_late_update(update),
            _ => self.run_own_turn(incoming).await,
        }
    }

    fn apply_late_update(&mut self, update: &Value) {
        let Some(session) = &mut self.session else {
            return;
        };
        session.options.update_from(update);
        if let Some(phase) = dialect::phase(update)
            && let Some(request) = phase.request
        {
            session.earlier_requests.insert(request.to_owned());
        }

        // Only the holder of the turn lock may write the summary.
        let conversation = session.conversation;
        if update["title"].is_string()
            && let Ok(Some(_lock)) = self.turns.try_begin(None)
        {
            self.save_late_title(conversation, update);
        }
    }

    /// Runs a turn that the agent has started itself, as when a background task has finished.
    async fn run_own_turn(&mut self, first: Incoming) {
        let turns = self.turns.clone();
        let closing = self.host.closing.subscribe();
        let lock = self.host.home.or_report(turns.try_begin(None)).flatten();
        let setup = self.load_current_setup();
        // If another caller has the agent by now, this session must not act beside theirs.
        let (Some(_lock), Some(mut setup)) = (lock, setup) else {
            self.release_session().await;
            return;
        };

        let limits = TurnLimits {
            turns: &turns,
            listener: None,
            closing,
            asked_at: Instant::now(),
            timeout: None,
            idle_timeout: setup.settings.idle_timeout,
            tool_timeout: setup.settings.tool_timeout,
        };
        let Some(mut running) = self.begin_turn(&limits, &mut setup, None) else {
            return;
        };
        running.turn.add(TurnStep::Prompt { text: None });
        let ending = running.run_unprompted(first).await;
        let result = running.finish(ending, None);

        self.record_result(&mut setup, &result);
        self.background.report(&result);
        self.host.home.or_report(turns.acknowledge_stop());
    }

    /// Returns `None` unless the session has seen every turn of the agent's conversation.
    fn load_current_setup(&mut self) -> Option<TurnSetup> {
        let setup = self.load_setup().ok()?;
        let session = self.session.as_ref()?;
        let is_current = session.is_caught_up(&setup.plan, &setup.summary);
        is_current.then_some(setup)
    }
}
