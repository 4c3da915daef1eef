//! Runs a turn that a caller has asked for, from the wait for the turn lock to the result.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::{Runner, TurnSetup};
use crate::agents::interruption::Interruption;
use crate::agents::limits::{TICK, TurnLimits};
use crate::agents::prompt;
use crate::agents::request::{Hosting, QueuedTurn, TurnRequest};
use crate::agents::running::RunningTurn;
use crate::agents::turn_end::{self, EndOfTurn, MAX_RERUNS};
use crate::error::Result;
use crate::prompts::CUT_OFF;
use crate::protocol::agent::turn::{Ending, FailureClass, Note, TurnResult, TurnStep};
use crate::store::agent::topics::Topic;
use crate::store::{Transcript, TurnLock};

impl Runner {
    pub(super) async fn run_requested_turn(&mut self, queued: QueuedTurn) {
        let turns = self.turns.clone();
        let request = &queued.request;
        // The last two limits come from the settings, which are read once the lock is held.
        let mut limits = TurnLimits {
            turns: &turns,
            listener: Some(&queued.listener),
            closing: self.host.closing.subscribe(),
            asked_at: queued.asked_at,
            timeout: request.ask.timeout,
            idle_timeout: Duration::MAX,
            tool_timeout: Duration::MAX,
        };
        self.forwarded_env.clone_from(&request.env);

        let lock = match wait_for_lock(&limits, request).await {
            Ok(lock) => lock,
            Err(ending) => return queued.finish(ending.into()),
        };
        let result = self.run_locked(request, &mut limits).await;
        self.host.home.or_report(turns.acknowledge_stop());

        if self.host.hosting == Hosting::Once || needs_new_process(&result.ending) {
            // The next caller must find the session saved, so the lock is held until the process
            // has exited.
            queued.finish(result);
            self.release_session().await;
            drop(lock);
        } else {
            drop(lock);
            queued.finish(result);
        }
    }

    /// Runs and records the turn. The caller holds the turn lock.
    async fn run_locked(
        &mut self,
        request: &TurnRequest,
        limits: &mut TurnLimits<'_>,
    ) -> TurnResult {
        if let Some(topic) = &request.topic
            && let Err(error) = self.turn_to(topic)
        {
            return Ending::from(error).into();
        }
        let mut setup = match self.load_setup() {
            Ok(setup) => setup,
            Err(ending) => return ending.into(),
        };
        let settings = &setup.settings;
        limits.idle_timeout = request.ask.idle_timeout.unwrap_or(settings.idle_timeout);
        limits.tool_timeout = settings.tool_timeout;

        let result = self.run_with_reruns(request, limits, &mut setup).await;
        self.record_result(&mut setup, &result);
        result
    }

    /// Makes the agent's conversation on this topic its current one.
    fn turn_to(&mut self, topic: &Topic) -> Result<()> {
        let home = self.host.home.clone();
        let _lock = home.lock_sessions()?;
        self.reload_agent()?;
        let number = home.conversation_on(&self.named.agent, topic)?;
        if number == self.named.agent.conversation {
            return Ok(());
        }
        self.named.agent.conversation = number;
        home.save_session(&self.named.clone().into())
    }

    /// Sends the prompt, and sends it again if the turn loses its process or its session.
    async fn run_with_reruns(
        &mut self,
        request: &TurnRequest,
        limits: &TurnLimits<'_>,
        setup: &mut TurnSetup,
    ) -> TurnResult {
        let prompt_step = TurnStep::Prompt {
            text: Some(request.ask.text.clone()),
        };
        limits.show(prompt_step.clone());

        let mut unrecorded_prompt = Some(prompt_step);
        let mut notes = Vec::new();
        let mut was_cut_off = false;
        let mut may_hand_over = !request.is_command();
        let mut reruns = 0;
        loop {
            let prepared = tokio::select! {
                prepared = self.prepare(request, limits, setup, &mut notes) => prepared,
                ending = turn_end::wait_for_limit(limits) => Err(ending.into()),
            };
            // The prompt is recorded only now, or it would be part of its own history.
            let prompt_step = unrecorded_prompt.take();
            if let Err(error) = record_start(&setup.transcript, limits, prompt_step, &mut notes) {
                return Ending::from(error).into();
            }

            let outcome = match prepared {
                Ok(mut text) => {
                    if was_cut_off && !request.is_command() {
                        text = format!("{CUT_OFF}\n\n{text}");
                    }
                    self.send_prompt(request, limits, setup, &text).await
                }
                Err(interruption) => Err(interruption),
            };

            let may_rerun = reruns < MAX_RERUNS;
            match outcome {
                Ok(result) if may_hand_over && result.ending.is_context_full() => {
                    self.release_session().await;
                    setup.summary.session = None;
                    notes.push(Note::HandedOver);
                    was_cut_off |= !result.has_not_begun;
                    may_hand_over = false;
                }
                Ok(result) => return result,
                Err(Interruption::Evicted) if may_rerun => {
                    notes.push(Note::Rerun);
                    was_cut_off = true;
                }
                Err(Interruption::SessionLost(_)) if may_rerun => self.release_session().await,
                Err(interruption) => return interruption.into_ending().into(),
            }
            reruns += 1;
        }
    }

    /// Sends `text` to the prepared session, and runs the turn to its end.
    async fn send_prompt(
        &mut self,
        request: &TurnRequest,
        limits: &TurnLimits<'_>,
        setup: &mut TurnSetup,
        text: &str,
    ) -> Result<TurnResult, Interruption> {
        let Some(mut running) = self.begin_turn(limits, setup, Some(request)) else {
            return Err(Interruption::Evicted);
        };
        running.prompt_bytes = text.len();

        let session = &running.session;
        let images = if session.capabilities.images {
            request.images.as_slice()
        } else {
            &[]
        };
        let blocks = if request.is_command() {
            prompt::plain_blocks(text, images)
        } else {
            prompt::message_blocks(text, images, &running.plan.provider.facts)
        };
        let params = json!({"sessionId": session.remote.id, "prompt": blocks});
        let reply = session.process.request("session/prompt", params);
        save_new_session(&running);

        let end = match running.run_prompted(reply, request.command()).await {
            Ok(end) => end,
            Err(interruption) => {
                running.finish(Ending::Cancelled, None);
                return Err(interruption);
            }
        };
        remember_session(&mut running, request, &end);
        let result = running.finish(end.ending, end.reply.as_ref());

        let started_tasks = running.turn.background_tasks;
        let listener = request.late_results.as_ref();
        self.background
            .add(listener, started_tasks, &self.host.awaited_tasks);
        Ok(result)
    }
}

async fn wait_for_lock(limits: &TurnLimits<'_>, request: &TurnRequest) -> Result<TurnLock, Ending> {
    let mut has_told_caller = false;
    loop {
        if let Some(ending) = turn_end::abandoned_or_timed_out(limits) {
            return Err(ending);
        }
        if let Some(lock) = limits.turns.try_begin(request.channel.as_ref())? {
            return Ok(lock);
        }
        if !has_told_caller {
            limits.show(TurnStep::Note(Note::Waiting));
            has_told_caller = true;
        }
        sleep(TICK).await;
    }
}

/// Records the prompt, if it is given, and then records and shows the notes.
fn record_start(
    transcript: &Transcript,
    limits: &TurnLimits<'_>,
    prompt_step: Option<TurnStep>,
    notes: &mut Vec<Note>,
) -> Result<()> {
    if let Some(step) = prompt_step {
        transcript.record(&step)?;
    }
    for note in notes.drain(..) {
        let step = TurnStep::Note(note);
        transcript.record(&step)?;
        limits.show(step);
    }
    Ok(())
}

/// Saves a session's id as its first turn begins, so that a crash in that turn does not lose it. The
/// summary in memory stays as it is, since the turn may yet end before the agent has heard it.
fn save_new_session(running: &RunningTurn<'_>) {
    let remote = &running.session.remote;
    let saved = running.summary.session.as_ref();
    if saved.is_some_and(|saved| saved.id == remote.id) {
        return;
    }
    let mut summary = running.summary.clone();
    summary.session = Some(remote.clone());
    running
        .home
        .or_report(running.transcript.save_summary(&summary));
}

/// Puts the session in the summary, so that a later process can reopen it.
fn remember_session(running: &mut RunningTurn<'_>, request: &TurnRequest, end: &EndOfTurn) {
    // A session that has heard no prompt is not worth loading, and some agents cannot load one.
    let has_finished = end
        .reply
        .as_ref()
        .is_some_and(|reply| reply["stopReason"] != "cancelled");
    if !running.turn.has_begun() && !has_finished {
        return;
    }

    let remote = &mut running.session.remote;
    // A slash command is sent without the history and the role.
    if !request.is_command() {
        remote.caught_up = true;
        remote.role = running.plan.named.agent.role.clone();
    }
    running.summary.session = Some(remote.clone());
}

/// Whether the next turn must start a new process after this ending. A new sign-in reaches only a
/// new process, and a process that timed out may have left children. After an error that desk does
/// not know, the session may be broken.
fn needs_new_process(ending: &Ending) -> bool {
    match ending {
        Ending::SignedOut { .. }
        | Ending::NotRun { .. }
        | Ending::TimedOut { .. }
        | Ending::ToolTimedOut { .. }
        | Ending::Silent { .. } => true,
        Ending::Failed { class, .. } => *class == FailureClass::Other,
        _ => false,
    }
}
