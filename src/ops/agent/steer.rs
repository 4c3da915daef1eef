//! Adds text to a turn that is under way, whichever process runs it.

use std::time::Duration;

use tokio::time::sleep;

use crate::Result;
use crate::protocol::NamedAgent;
use crate::protocol::agent::turn::{Ending, Note, TurnStep};
use crate::store::{Activity, Home, Steering, Ticket, Transcript, Turns};

const POLL: Duration = Duration::from_millis(20);

/// Withdraws an offer that nobody has taken, if we stop waiting.
struct SteeringOffer<'a>(&'a Turns, Ticket);

impl Drop for SteeringOffer<'_> {
    fn drop(&mut self) {
        let _ = self.0.redeem(&self.1, Steering::Offered);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Uptake {
    Injected,
    /// Its provider cannot be steered.
    Declined,
    TooLate,
}

/// Offers text to the turn, and waits until that has taken it, or has ended.
pub async fn offer(turns: &Turns, text: &str) -> Result<Uptake> {
    let offer = SteeringOffer(turns, turns.offer_steering(text)?);
    loop {
        let was_idle = turns.activity()? == Activity::Idle;
        if turns.redeem(&offer.1, Steering::Injected)? {
            return Ok(Uptake::Injected);
        }
        if turns.redeem(&offer.1, Steering::Declined)? {
            return Ok(Uptake::Declined);
        }
        if was_idle
            && (turns.redeem(&offer.1, Steering::Offered)?
                || turns.redeem(&offer.1, Steering::Taken)?)
        {
            return Ok(Uptake::TooLate);
        }
        sleep(POLL).await;
    }
}

/// Shows the rest of the turn, up to its result. False if the text still has to be asked.
pub async fn steer(
    home: &Home,
    named: &NamedAgent,
    text: &str,
    show: &mut dyn FnMut(TurnStep),
) -> Result<bool> {
    let turns = Turns::open(home, &named.agent.id)?;
    let is_idle = || turns.activity().map(|activity| activity == Activity::Idle);
    if is_idle()? {
        return Ok(false);
    }
    let transcript = Transcript::open(home, &named.agent.id, named.agent.conversation)?;
    let mut offset = transcript.end()?;
    let uptake = offer(&turns, text).await?;
    if uptake == Uptake::Declined {
        show(TurnStep::Note(Note::NotSteered));
    }
    if uptake != Uptake::Injected {
        return Ok(false);
    }
    let mut is_ours = false;
    let mut is_over = false;
    while !is_over {
        let was_idle = is_idle()?;
        offset = transcript.read(offset, |recorded| {
            is_ours |=
                matches!(&recorded.step, TurnStep::Steer { text: steered } if steered == text);
            if is_ours && !is_over {
                is_over = matches!(recorded.step, TurnStep::Result(_));
                show(recorded.step);
            }
            Ok(())
        })?;
        if was_idle && !is_over {
            show(TurnStep::Result(Ending::Cancelled.into()));
            break;
        }
        sleep(POLL).await;
    }
    Ok(true)
}
