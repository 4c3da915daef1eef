//! Adds text to a turn that is under way, whichever process runs it.
//!
//! This is called *steering*. The turn may run in another process, so the text is left in a file
//! that the turn polls, and the turn records there what it has done with the text.

use std::time::Duration;

use tokio::time::sleep;

use crate::Result;
use crate::protocol::NamedAgent;
use crate::protocol::agent::turn::{Ending, Note, TurnStep};
use crate::store::{Activity, Home, Steering, Ticket, Transcript, Turns};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Text that waits for a turn to take it. Dropping this withdraws the text, if it is still waiting.
struct SteeringOffer<'a> {
    turns: &'a Turns,
    ticket: Ticket,
}

impl SteeringOffer<'_> {
    /// Removes the offer if it is in this state. Returns whether it was.
    fn remove_if(&self, state: Steering) -> Result<bool> {
        self.turns.redeem(&self.ticket, state)
    }
}

impl Drop for SteeringOffer<'_> {
    fn drop(&mut self) {
        let _ = self.remove_if(Steering::Offered);
    }
}

/// What has become of text that was offered to a turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SteeringOutcome {
    Injected,
    /// The agent's provider cannot be steered.
    Declined,
    /// The turn ended first.
    TooLate,
}

fn is_idle(turns: &Turns) -> Result<bool> {
    Ok(turns.activity()? == Activity::Idle)
}

/// Offers text to the running turn, and waits until the turn has taken it or has ended.
pub async fn offer(turns: &Turns, text: &str) -> Result<SteeringOutcome> {
    let ticket = turns.offer_steering(text)?;
    let offer = SteeringOffer { turns, ticket };
    loop {
        // This is read first, because a turn may take the text just before it ends.
        let was_idle = is_idle(turns)?;
        if offer.remove_if(Steering::Injected)? {
            return Ok(SteeringOutcome::Injected);
        }
        if offer.remove_if(Steering::Declined)? {
            return Ok(SteeringOutcome::Declined);
        }
        if was_idle && (offer.remove_if(Steering::Offered)? || offer.remove_if(Steering::Taken)?) {
            return Ok(SteeringOutcome::TooLate);
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Adds text to the running turn, and shows the rest of that turn. Returns false if no turn took
/// the text, so that the caller must send it as a new prompt.
pub async fn steer(
    home: &Home,
    named: &NamedAgent,
    text: &str,
    show: &mut dyn FnMut(TurnStep),
) -> Result<bool> {
    let turns = Turns::open(home, &named.agent.id)?;
    if is_idle(&turns)? {
        return Ok(false);
    }
    let transcript = Transcript::open(home, &named.agent.id, named.agent.conversation)?;
    let offset = transcript.end()?;

    match offer(&turns, text).await? {
        SteeringOutcome::Injected => {
            show_rest_of_turn(&turns, &transcript, offset, text, show).await?;
            Ok(true)
        }
        SteeringOutcome::Declined => {
            show(TurnStep::Note(Note::NotSteered));
            Ok(false)
        }
        SteeringOutcome::TooLate => Ok(false),
    }
}

/// Follows the transcript from `offset`, and shows the steps from our `text` to the turn's result.
async fn show_rest_of_turn(
    turns: &Turns,
    transcript: &Transcript,
    mut offset: u64,
    text: &str,
    show: &mut dyn FnMut(TurnStep),
) -> Result<()> {
    let mut has_reached_text = false;
    let mut is_over = false;
    while !is_over {
        let was_idle = is_idle(turns)?;
        offset = transcript.read(offset, |recorded| {
            if matches!(&recorded.step, TurnStep::Steer { text: steered } if steered == text) {
                has_reached_text = true;
            }
            if has_reached_text && !is_over {
                is_over = matches!(recorded.step, TurnStep::Result(_));
                show(recorded.step);
            }
            Ok(())
        })?;

        // A turn that was killed leaves no result.
        if was_idle && !is_over {
            show(TurnStep::Result(Ending::Cancelled.into()));
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Waits until a tool call ends after the transcript's `offset`. An agent calls its model only then,
/// so only then has the model read any text that was added. Returns false if the turn ends first.
pub async fn await_next_model_call(
    turns: &Turns,
    transcript: &Transcript,
    mut offset: u64,
) -> Result<bool> {
    let mut has_tool_ended = false;
    while !is_idle(turns)? {
        offset = transcript.read(offset, |recorded| {
            has_tool_ended |= matches!(recorded.step, TurnStep::Tool(_));
            Ok(())
        })?;
        if has_tool_ended {
            return Ok(true);
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(false)
}
